"""The timed nets. Seed 0 gives round shapes; any other seed moves every free dimension."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from graph import Graph, Quantized


class Builder(Graph):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def about(self, size: int) -> int:
        return size if self.seed == 0 else max(1, round(size * self.rng.uniform(0.75, 1.3)))

    def floats(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32) * np.float32(scale)

    def bytes(self, *shape: int, scale: float = 0.02) -> Quantized:
        return Quantized(self.rng.integers(0, 256, shape, np.uint8), [scale], [128])

    def fused_rows(self, rows: int, width: int, bits: int) -> np.ndarray:
        codes = self.rng.integers(0, 256, (rows, width * bits // 8), np.uint8)
        scale = self.rng.uniform(0.1, 0.3, (rows, 1)) / (2**bits - 1)
        tail = np.hstack([scale, -scale * 2 ** (bits - 1)])
        return np.hstack(
            [codes, tail.astype(np.float32 if bits == 8 else np.float16).view(np.uint8)]
        )

    def fc(self, x: str, width_in: int, width_out: int) -> str:
        return self.op(
            "FC",
            x,
            self.weight(self.floats(width_out, width_in, scale=width_in**-0.5)),
            self.weight(self.floats(width_out, scale=0.1)),
        )

    def int8_weights(self, x_scale: float, *shape: int) -> list[str]:
        """Seven-bit weights: 8-bit ones saturate the peers' kernels on CPUs without VNNI."""
        scale = float(np.prod(shape[1:])) ** -0.5 / 26  # keeps activations alive through a deep net
        values = self.rng.integers(65, 192, shape, np.uint8)
        bias = self.rng.integers(-100, 100, shape[0], np.int32)
        return [
            self.weight(Quantized(values, [scale], [128])),
            self.weight(Quantized(bias, [x_scale * scale], [0])),
        ]

    def bags(self, table_rows: int, bags: int, lookups: int) -> list[str]:
        return [
            self.input(self.rng.integers(0, table_rows, bags * lookups, np.int32)),
            self.input(np.full(bags, lookups, np.int32)),
        ]


def rand_quantize(g: Builder, rows: int, bits: int) -> None:
    g.op(
        "FloatToFusedRandRowwiseQuantized",
        g.input(g.floats(g.about(rows), g.about(1024))),
        bitwidth=bits,
        random=1,
    )


def rand_dequantize(g: Builder, rows: int, bits: int) -> None:
    rows = g.about(rows)
    head = np.frombuffer(bytes([bits, 0]) + np.array([-1, 1], np.float32).tobytes(), np.uint8)
    codes = g.rng.integers(0, 256, (rows, g.about(1024) * bits // 8), np.uint8)
    g.op("FusedRandRowwiseQuantizedToFloat", g.input(np.hstack([np.tile(head, (rows, 1)), codes])))


def fused_quantize(g: Builder, rows: int, bits: int) -> None:
    g.op(
        f"FloatToFused{bits}BitRowwiseQuantized",
        g.input(g.floats(g.about(rows * 8), 2 * g.about(64))),
    )


def fused_dequantize(g: Builder, rows: int, bits: int) -> None:
    g.op(
        f"Fused{bits}BitRowwiseQuantizedToFloat",
        g.input(g.fused_rows(g.about(rows * 8), 2 * g.about(64), bits)),
    )


def per_channel(g: Builder, rows: int, axis: int) -> str:
    x = g.floats(g.about(rows), g.about(32), g.about(32))
    scales = g.rng.uniform(0.01, 0.05, x.shape[axis]).astype(np.float32)
    zero_points = g.rng.integers(100, 156, x.shape[axis], np.int64)
    return g.op(
        "QuantizePerChannel",
        g.input(x),
        g.weight(scales),
        g.weight(zero_points),
        axis=axis,
        dtype="uint8",
    )


def dequantize_per_channel(g: Builder, rows: int, axis: int) -> None:
    values = g.bytes(g.about(rows), g.about(32), g.about(32)).values
    count = values.shape[axis]
    scales = g.rng.uniform(0.01, 0.05, count).astype(np.float32).tolist()
    g.op("Dequantize", g.input(Quantized(values, scales, [128] * count, axis)))


def pad(g: Builder, rows: int, dims: int) -> None:
    shape = [g.about(32), g.about(128)] if dims == 1 else [1, g.about(64), g.about(64)]
    g.op(
        "Int8Pad",
        g.input(g.bytes(g.about(rows), *shape)),
        mode="reflect",
        pads=[3] * (2 * dims),
        axes=list(range(-dims, 0)),
    )


def hardtanh(g: Builder, rows: int, quantized: bool) -> None:
    x: Any = g.bytes(g.about(rows), 4096) if quantized else g.floats(g.about(rows), 1024)
    g.op("HardTanh", g.input(x), min_val=-1.0, max_val=1.0)


def pipeline(g: Builder, rows: int) -> None:
    x = g.input(g.floats(g.about(rows), g.about(8), g.about(128)))
    x = g.op("QuantizePerTensor", x, scale=0.02, zero_point=128, dtype="uint8")
    x = g.op("Int8Pad", x, mode="reflect", pads=[3, 3], axes=[-1])
    g.op("Dequantize", g.op("HardTanh", x, min_val=-1.0, max_val=1.0))


def chain(g: Builder) -> None:
    """Tiny operators in a row, hard to fuse: the cost of running one."""
    x, step = g.input(g.floats(1, 4)), g.input(g.floats(1, 4))
    order = g.input(np.array([1, 2, 3, 0], np.int32))
    for _ in range(g.about(500)):
        x = g.op("BatchGather", g.op("Sum", x, step), order)


def towers(g: Builder, width: int) -> None:
    """Independent branches of uneven length: the gain from running operators side by side."""
    width = g.about(width)
    x = g.input(g.floats(8, width))
    ends = []
    for tower in range(g.about(24)):
        y = x
        for _ in range(1 + tower % 4):
            y = g.op("Relu", g.fc(y, width, width))
        ends.append(y)
    g.op("Sum", *ends)


def embedding(g: Builder, rows: int, bits: int) -> None:
    width = 8 * g.about(8)
    table = g.floats(rows, width) if bits == 32 else g.fused_rows(rows, width, bits)
    g.op(
        "SparseLengthsSum" + ("" if bits == 32 else f"Fused{bits}BitRowwise"),
        g.weight(table),
        *g.bags(rows, g.about(max(64, rows // 256)), g.about(40)),
    )


def fc(g: Builder, batch: int) -> None:
    width = g.about(512)
    g.fc(g.input(g.floats(g.about(batch), width)), width, g.about(512))


def int8_fc(g: Builder, batch: int) -> None:
    width = g.about(1024)
    g.op(
        "Int8FC",
        g.input(g.bytes(g.about(batch), width)),
        *g.int8_weights(0.02, g.about(1024), width),
        Y_scale=0.05,
        Y_zero_point=128,
    )


def dlrm(g: Builder, batch: int) -> None:
    batch, tables, width, rows = g.about(batch), g.about(26), 32, 100_000
    x = g.input(g.floats(batch, 13))
    for width_in, width_out in [(13, 256), (256, 64), (64, width)]:
        x = g.op("Relu", g.fc(x, width_in, width_out))
    pooled = [
        g.op(
            "SparseLengthsSumFused8BitRowwise",
            g.weight(g.fused_rows(rows, width, 8)),
            *g.bags(rows, batch, 20),
        )
        for _ in range(tables)
    ]
    features = g.op("Concat", x, *pooled, axis=1, add_axis=1)
    pairs = g.op("Flatten", g.op("BatchMatMul", features, features, trans_b=1))
    lower = np.array([i * (tables + 1) + j for i in range(tables + 1) for j in range(i)], np.int32)
    x = g.op("Concat", x, g.op("BatchGather", pairs, g.weight(lower)), axis=1)
    for width_in, width_out in [(width + len(lower), 256), (256, 128)]:
        x = g.op("Relu", g.fc(x, width_in, width_out))
    g.op("Sigmoid", g.fc(x, 128, 1))


def resnet50(g: Builder) -> None:
    def conv(x: str, c_in: int, c_out: int, kernel: int, stride: int = 1) -> str:
        w = g.floats(c_out, c_in, kernel, kernel, scale=(c_in * kernel**2) ** -0.5)
        x = g.op("Conv", x, g.weight(w), kernel=kernel, stride=stride, pad=kernel // 2)
        stats = [
            g.rng.uniform(0.8, 1.2, c_out),
            g.floats(c_out, scale=0.1),
            g.floats(c_out, scale=0.1),
            g.rng.uniform(0.8, 1.2, c_out),
        ]
        return g.op("SpatialBN", x, *(g.weight(s.astype(np.float32)) for s in stats), is_test=1)

    side = g.about(224)
    x = g.op("Relu", conv(g.input(g.floats(1, 3, side, side)), 3, 64, 7, 2))
    x, channels = g.op("MaxPool", x, kernel=3, stride=2, pad=1), 64
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            inner, stride = 64 << stage, 2 if stage and not block else 1
            y = g.op("Relu", conv(x, channels, inner, 1))
            y = conv(g.op("Relu", conv(y, inner, inner, 3, stride)), inner, 4 * inner, 1)
            skip = x if block else conv(x, channels, 4 * inner, 1, stride)
            x, channels = g.op("Relu", g.op("Sum", y, skip)), 4 * inner
    g.fc(g.op("Flatten", g.op("AveragePool", x, global_pooling=1)), channels, 1000)


def int8_mobilenet(g: Builder) -> None:
    def conv(x: str, c_in: int, c_out: int, kernel: int, stride: int = 1, group: int = 1) -> str:
        return g.op(
            "Int8ConvRelu",
            x,
            *g.int8_weights(0.02, c_out, kernel, kernel, c_in // group),
            kernel=kernel,
            stride=stride,
            pad=kernel // 2,
            group=group,
            order="NHWC",
            Y_scale=0.02,
            Y_zero_point=0,
        )

    side = g.about(224)
    x, channels = conv(g.input(g.bytes(1, side, side, 3)), 3, 32, 3, 2), 32
    for c_out, stride in [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]:
        x, channels = (
            conv(conv(x, channels, channels, 3, stride, channels), channels, c_out, 1),
            c_out,
        )


def _sizes(
    name: str, build: Callable[..., object], **args: int
) -> dict[str, Callable[..., object]]:
    """A kernel at about 256 KiB of input (in cache) and at about 64 MiB (in memory)."""
    return {
        f"kernel/{name}/{size}": partial(build, rows=rows, **args)
        for size, rows in [("small", 64), ("large", 16384)]
    }


WORKLOADS: dict[str, Callable[..., object]] = {
    **_sizes("rand_quantize_1bit", rand_quantize, bits=1),
    **_sizes("rand_quantize_2bit", rand_quantize, bits=2),
    **_sizes("rand_quantize_8bit", rand_quantize, bits=8),
    **_sizes("rand_dequantize_2bit", rand_dequantize, bits=2),
    **_sizes("fused_quantize_8bit", fused_quantize, bits=8),
    **_sizes("fused_quantize_4bit", fused_quantize, bits=4),
    **_sizes("fused_dequantize_8bit", fused_dequantize, bits=8),
    **_sizes("per_channel_first_axis", per_channel, axis=0),
    **_sizes("per_channel_last_axis", per_channel, axis=2),
    **_sizes("per_channel_dequantize", dequantize_per_channel, axis=1),
    **_sizes("int8_reflect_pad1d", pad, dims=1),
    **_sizes("int8_reflect_pad2d", pad, dims=2),
    **_sizes("hardtanh_float", hardtanh, quantized=False),
    **_sizes("hardtanh_int8", hardtanh, quantized=True),
    **_sizes("quantize_pad_clamp", pipeline),
    "executor/chain": chain,
    "executor/towers_narrow": partial(towers, width=32),
    "executor/towers_wide": partial(towers, width=192),
    **{
        f"embedding/{bits}bit/{size}": partial(embedding, rows=rows, bits=bits)
        for bits in (32, 8, 4)
        for size, rows in [("small", 4096), ("large", 2_000_000)]
    },
    **{f"dense/fc/batch{batch}": partial(fc, batch=batch) for batch in (1, 16, 256)},
    **{f"dense/int8_fc/batch{batch}": partial(int8_fc, batch=batch) for batch in (1, 16, 256)},
    **{f"dlrm/batch{batch}": partial(dlrm, batch=batch) for batch in (1, 16, 256)},
    "cnn/resnet50": resnet50,
    "cnn/int8_mobilenet": int8_mobilenet,
}
