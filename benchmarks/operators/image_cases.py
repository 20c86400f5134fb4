"""Cases for the conv, image, int8 and detection families."""

from __future__ import annotations

from typing import Any

import numpy as np
from cases import KEPT, LAYOUTS, Case, case

RESCALED: dict[str, Any] = {"Y_scale": 0.05, "Y_zero_point": 128}
FRACTIONS: dict[str, Any] = {"Y_scale": 1 / 256, "Y_zero_point": 0}
ORDERS: dict[str, Any] = {"nchw": "NCHW", "nhwc": "NHWC"}
# Input channels, output channels, kernel, stride and groups.
CONVOLUTIONS: dict[str, Any] = {
    "3x3": (32, 32, 3, 1, 1),
    "1x1": (64, 48, 1, 1, 1),
    "first_layer": (3, 32, 3, 2, 1),
    "depthwise": (48, 48, 3, 1, 48),
    "grouped": (32, 32, 3, 1, 4),
}


def in_both_orders(variants: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{k}_{name}": (order, v) for k, v in variants.items() for name, order in ORDERS.items()
    }


def rescaled(op: str) -> dict[str, Any]:
    """DNNLOWP's fused Relu is right only for the zero point 0."""
    return {**RESCALED, "Y_zero_point": 0} if op.endswith("Relu") else RESCALED


def laid_out(order: str, first: int, channels: int, *sides: int) -> tuple[int, ...]:
    return (first, channels, *sides) if order == "NCHW" else (first, *sides, channels)


@case("Conv", **in_both_orders(CONVOLUTIONS))
@case("Conv1D Conv2D Conv3D ConvRelu", nchw=("NCHW", (16, 16, 3, 1, 1)))
def convolution(g: Case, op: str, variant: tuple[str, tuple[int, ...]]) -> None:
    order, (channels, filters, kernel, stride, group) = variant
    rank = {"Conv1D": 1, "Conv3D": 3}.get(op, 2)
    side = round((g.count / (8 if g.large else 1) / max(channels, 8)) ** (1 / rank))
    weights = g.floats(*laid_out(order, filters, channels // group, *[kernel] * rank))
    window: dict[str, Any] = {"kernel": kernel, "stride": stride, "pad": kernel // 2}
    if rank != 2:
        window = {f"{k}s": [v] * rank * (2 if k == "pad" else 1) for k, v in window.items()}
    x = g.x(*laid_out(order, 1, channels, *[side] * rank))
    g.op(op, x, g.weight(weights), g.weight(g.floats(filters)), group=group, order=order, **window)


@case("ConvTranspose", **ORDERS)
def transposed_convolution(g: Case, op: str, order: str) -> None:
    weights = g.weight(g.floats(*laid_out(order, 32, 32, 4, 4))), g.weight(g.floats(32))
    g.op(op, g.x(*g.image(order, 32, 16)), *weights, kernel=4, stride=2, pad=1, order=order)


@case("Int8Conv", **CONVOLUTIONS)
@case("Int8ConvRelu", **{"3x3": CONVOLUTIONS["3x3"]})
@case("Int8ConvTranspose", plain=(32, 32, 4, 2, 1))
def int8_convolution(g: Case, op: str, layer: tuple[int, ...]) -> None:
    channels, filters, kernel, stride, group = layer
    x = g.x(*g.image("NHWC", channels, 8 if g.large else 1), dtype="quint8")
    weights = g.int8_weights(0.02, filters, kernel, kernel, channels // group)
    window: dict[str, Any] = {"kernel": kernel, "stride": stride, "pad": (kernel - 1) // 2}
    g.op(op, x, *weights, group=group, order="NHWC", **window, **rescaled(op))


@case("Int8FC Int8FCRelu", batch_1=1, batch_64=64)
def int8_fully_connected(g: Case, op: str, batch: int) -> None:
    depth, width = (g.about(768 if g.large else 64) for _ in range(2))
    g.op(op, g.x(batch, depth, dtype="quint8"), *g.int8_weights(0.02, width, depth), **rescaled(op))


@case("Int8Add Int8AddRelu Int8Sum Int8SumRelu", plain=(2, {}))
@case("Int8Relu", plain=(1, KEPT))
@case("Int8LeakyRelu", plain=(1, RESCALED))
@case("Int8Sigmoid", plain=(1, FRACTIONS))
def int8_elementwise(g: Case, op: str, variant: tuple[int, dict[str, Any]]) -> None:
    g.op(
        op,
        *(g.x(g.count, dtype="quint8") for _ in range(variant[0])),
        **(variant[1] or rescaled(op)),
    )


@case("Int8Softmax", wide=256, rows_of_3=3)
def int8_softmax(g: Case, op: str, width: int) -> None:
    g.op(op, g.x(*g.matrix(width), dtype="quint8"), **FRACTIONS)


@case("Int8Concat", channels_32=32, channels_3=3)
def int8_concat(g: Case, op: str, channels: int) -> None:
    shape = g.image("NHWC", channels, 3)
    g.op(op, *(g.x(*shape, dtype="quint8") for _ in range(3)), axis=3, **KEPT)


WINDOWS: dict[str, Any] = {
    "2x2": {"kernel": 2, "stride": 2},
    "3x3": {"kernel": 3, "stride": 2, "pad": 1},
    "global": {"global_pooling": 1},
}


@case("MaxPool AveragePool", **in_both_orders(WINDOWS))
@case("LpPool", **{"3x3_nchw": ("NCHW", WINDOWS["3x3"])})
@case("Int8MaxPool Int8AveragePool", **{k: ("NHWC", v) for k, v in WINDOWS.items()})
@case("Int8MaxPoolRelu Int8AveragePoolRelu", **{"2x2": ("NHWC", WINDOWS["2x2"])})
def pool(g: Case, op: str, variant: tuple[str, dict[str, Any]]) -> None:
    order, window = variant
    shape = g.image(order, g.about(32))
    if "global_pooling" in window:
        shape = laid_out(order, 1, g.count // 49, 7, 7)
    if op.startswith("Int8Average"):  # Caffe2's two engines disagree on whether padding counts.
        window = {**window, "pad": 0}
    if op.startswith("Int8"):
        g.op(op, g.x(*shape, dtype="quint8"), order=order, **window, **KEPT)
    else:
        g.op(op, g.x(*shape), order=order, **window)


@case("AffineChannel InstanceNorm SpatialBN", **LAYOUTS)
@case("GroupNorm", nchw=LAYOUTS["nchw"], nhwc=LAYOUTS["nhwc"])
def normalization(g: Case, op: str, layout: tuple[str, int]) -> None:
    count = 4 if op == "SpatialBN" else 2
    weights = (g.weight(g.uniform(0.5, 1.5, layout[1])) for _ in range(count))
    args: dict[str, Any] = {"SpatialBN": {"is_test": 1}, "GroupNorm": {"group": 8}}
    g.op(op, g.x(*g.image(*layout)), *weights, order=layout[0], **args.get(op, {}))


@case("LRN", **ORDERS)
def local_response(g: Case, op: str, order: str) -> None:
    g.op(op, g.x(*g.image(order, g.about(32), 4)), size=5, alpha=1e-4, beta=0.75, order=order)


@case("ResizeNearest", **LAYOUTS)
@case("UpsampleBilinear UpsampleNearest", nchw=LAYOUTS["nchw"])
@case("Int8ResizeNearest", nhwc=LAYOUTS["nhwc"], nhwc_3=LAYOUTS["nhwc_3"])
def resize(g: Case, op: str, layout: tuple[str, int]) -> None:
    shape = g.image(*layout, 4)
    args: dict[str, Any] = {"height_scale": 2.0, "width_scale": 2.0, "order": layout[0]}
    if op.startswith("Int8"):
        g.op(op, g.x(*shape, dtype="quint8"), **args, **KEPT)
    else:
        g.op(op, g.x(*shape), **({"scale": 2} if op == "UpsampleNearest" else args))


@case("PackedInt8BGRANHWCToNCHWCStylizerPreprocess BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def stylizer(g: Case, op: str, _: None) -> None:
    mean = g.weight(g.uniform(100, 120, 3))
    if op.startswith("Packed"):
        g.op(op, g.x(*g.image("NHWC", 4), dtype="uint8"), mean, noise_std=0.0)
    else:
        g.op(op, g.input(g.uniform(-130, 160, *g.image("NCHW", 3))), mean)


def boxes(g: Case, count: int) -> np.ndarray:
    """Boxes in an image of 800 by 800, each after the index of that image."""
    corners = g.uniform(0, 500, count, 2)
    image = np.zeros((count, 1), np.float32)
    return np.hstack([image, corners, corners + g.uniform(20, 290, count, 2)])


IMAGE_INFO = np.array([[800, 800, 1]], np.float32)


@case("RoIAlign", **ORDERS)
@case("RoIPool", nchw="NCHW")
@case("Int8RoIAlign", nhwc="NHWC")
def regions(g: Case, op: str, order: str) -> None:
    channels, count = (g.about(128), g.about(50)) if g.large else (g.about(16), 4)
    args: dict[str, Any] = {"is_test": 1} if op == "RoIPool" else {"sampling_ratio": 2}
    args |= KEPT if op.startswith("Int8") else {}
    x = g.x(*laid_out(order, 1, channels, 50, 50), dtype="quint8" if "Y_scale" in args else "f4")
    rois = g.input(boxes(g, count))
    g.op(op, x, rois, order=order, spatial_scale=1 / 16, pooled_h=7, pooled_w=7, **args)


@case("BBoxTransform BoxWithNMSLimit")
def detections(g: Case, op: str, _: None) -> None:
    count, classes = (g.about(1000), 81) if g.large else (g.about(50), 5)
    if op == "BBoxTransform":
        inputs = boxes(g, count), g.floats(count, 4 * classes), IMAGE_INFO
        g.op(op, *map(g.input, inputs), weights=[10.0, 10.0, 5.0, 5.0])
    else:
        corners = boxes(g, count * classes)[:, 1:].reshape(count, -1)
        g.op(op, g.input(g.uniform(0, 1, count, classes) ** 30), g.input(corners), results=3)


@case("GenerateProposals")
def proposals(g: Case, op: str, _: None) -> None:
    side = g.about(50 if g.large else 8)
    anchors = np.array([[-w, -h, w, h] for w in (32, 64, 128) for h in (32, 64, 128)], np.float32)
    scores = g.rng.permutation(9 * side**2).astype(np.float32).reshape(1, 9, side, side)
    inputs = scores, g.floats(1, 36, side, side, scale=0.2), IMAGE_INFO
    g.op(op, *map(g.input, inputs), g.weight(anchors), spatial_scale=side / 800, results=2)


@case("CollectAndDistributeFpnRpnProposals", plain=6)
@case("CollectRpnProposals", plain=1)
@case("DistributeFpnProposals", plain=5)
def pyramid(g: Case, op: str, results: int) -> None:
    count = g.about(1000 if g.large else 30)
    if op.startswith("Distribute"):
        g.op(op, g.input(boxes(g, count)), results=results)
    else:
        scores = g.rng.permutation(5 * count).astype(np.float32).reshape(5, count)
        inputs = [*(boxes(g, count) for _ in scores), *scores]
        g.op(op, *map(g.input, inputs), rpn_post_nms_topN=count, results=results)


@case("HeatmapMaxKeypoint")
def keypoints(g: Case, op: str, _: None) -> None:
    count, side = (g.about(20), 56) if g.large else (1, g.about(14))
    g.op(op, g.x(count, 17, side, side), g.input(boxes(g, count)[:, 1:]))


@case("BatchPermutation", wide=256, rows_of_3=3)
def permutation(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    g.op(op, g.x(rows, width), g.input(g.rng.permutation(rows).astype(np.int32)))
