"""Layers and data that are rare in benchmarks, and layers drawn at random."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from workloads import Builder


def subnormal(g: Builder) -> None:
    """Weight decay leaves the dead channels of a trained net with subnormal weights."""
    side, channels = g.about(28), 16 * g.about(4)
    x = g.input(g.floats(1, channels, side, side))
    for kernel in (1, 3, 1, 3):
        w = g.floats(channels, channels, kernel, kernel, scale=(channels * kernel**2) ** -0.5)
        w[g.rng.random(channels) < 0.3] *= np.float32(1e-38)
        x = g.op("Relu", g.op("Conv", x, g.weight(w), kernel=kernel, pad=kernel // 2))


def masked_softmax(g: Builder) -> None:
    x = g.floats(g.about(256), g.about(1000))
    g.op("Softmax", g.input(np.where(g.rng.random(x.shape) < 0.5, np.float32(-1e4), x)))


def saturated_sigmoid(g: Builder) -> None:
    g.op("Sigmoid", g.input(g.floats(g.about(256), 1000, scale=60)))


def product(g: Builder, batch: int, rows: int, depth: int, columns: int) -> None:
    batch, depth = g.about(batch), g.about(depth)
    a, b = g.floats(batch, g.about(rows), depth), g.floats(batch, depth, g.about(columns))
    g.op("BatchMatMul", g.input(a), g.input(b))


def layer(
    g: Builder,
    batch: int,
    side: int,
    group: int,
    channels: int,
    kernel: int,
    stride: int = 1,
    kind: str = "Conv",
) -> None:
    """One convolution in NCHW, with as many `channels` in and out of each group."""
    x = g.input(g.floats(g.about(batch), group * channels, g.about(side), g.about(side)))
    w = g.weight(g.floats(group * channels, channels, kernel, kernel, scale=0.1))
    g.op(kind, x, w, kernel=kernel, stride=stride, pad=(kernel - 1) // 2, group=group)


def any_layer(g: Builder, index: int) -> str:
    """Adds a convolution whose every property comes from the seed, and returns its description."""
    rng = np.random.default_rng([g.seed, index])

    def pick(*options: int) -> int:
        return int(rng.choice(options))

    kind = ("Conv", "ConvTranspose", "Int8ConvRelu")[pick(0, 0, 0, 0, 0, 1, 2)]
    rank = 2 if kind == "Int8ConvRelu" else pick(1, 2, 2, 2, 2, 3)
    kernel = pick(1, 3, 3) if rank == 3 else pick(1, 2, 3, 3, 3, 4, 5, 7)
    stride, batch, group = pick(1, 1, 2), pick(1, 1, 4, 16), pick(1, 1, 1, 2, 8, 48)
    dilation = pick(1, 1, 1, 1, 2, 4) if kind == "Conv" and kernel > 1 else 1
    inputs, outputs = (max(1, int(2 ** rng.uniform(1, 8.5)) // group) for _ in range(2))
    pixels = 2 ** rng.uniform(21, 27) / (batch * group * inputs * outputs * kernel**rank)
    pixels = min(pixels, 2**22 / (batch * group * max(inputs, outputs)))
    sides = [max(2, math.ceil(pixels ** (1 / rank) * rng.uniform(0.8, 1.2))) for _ in range(rank)]
    pad, constant = (kernel - 1) * dilation // 2, pick(1, 1, 1, 1, 0) or kind == "Int8ConvRelu"
    if kind == "Int8ConvRelu":
        g.op(
            kind,
            g.input(g.bytes(batch, *sides, group * inputs)),
            *g.int8_weights(0.02, group * outputs, kernel, kernel, inputs),
            kernel=kernel,
            stride=stride,
            pad=pad,
            group=group,
            order="NHWC",
            Y_scale=0.02,
            Y_zero_point=0,
        )
    else:
        x = g.input(g.floats(batch, group * inputs, *sides))
        shape = (group * outputs, inputs) if kind == "Conv" else (group * inputs, outputs)
        w = (g.weight if constant else g.input)(g.floats(*shape, *[kernel] * rank, scale=0.1))
        g.op(
            kind,
            x,
            w,
            kernels=[kernel] * rank,
            strides=[stride] * rank,
            pads=[pad] * 2 * rank,
            dilations=[dilation] * rank,
            group=group,
        )
    return (
        f"{kind} of {batch} x {sides}, {group} x ({inputs} to {outputs}) channels, "
        f"kernel {kernel}, stride {stride}, dilation {dilation}"
        + ("" if constant else ", weights fed")
    )


ODD_WORKLOADS: dict[str, Callable[..., object]] = {
    "odd/subnormal": subnormal,
    "odd/masked_softmax": masked_softmax,
    "odd/saturated_sigmoid": saturated_sigmoid,
    "odd/deep_product": partial(product, batch=1, rows=4, depth=200_000, columns=4),
    "odd/vector_products": partial(product, batch=256, rows=1, depth=64, columns=200),
    "odd/pointwise_batch": partial(layer, batch=32, side=28, group=1, channels=64, kernel=1),
    "odd/one_pixel": partial(layer, batch=1, side=1, group=1, channels=256, kernel=3),
    "odd/groups_of_4": partial(layer, batch=1, side=56, group=32, channels=4, kernel=3),
    "odd/grey_filter": partial(layer, batch=1, side=512, group=1, channels=1, kernel=7),
    "odd/depthwise_transposed": partial(
        layer, batch=1, side=56, group=64, channels=1, kernel=4, stride=2, kind="ConvTranspose"
    ),
    **{f"odd/any_layer/{index}": partial(any_layer, index=index) for index in range(12)},
}
