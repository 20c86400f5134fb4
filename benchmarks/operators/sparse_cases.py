"""Cases for the embedding, fused_rowwise and quantize families."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from cases import WIDTHS, Case, case, each
from graph import Quantized
from workloads import rand_dequantize

# The width of a table's rows, and the mean number of them in a bag.
BAGS: dict[str, Any] = {"wide": (64, 20), "tiny_bags": (16, 2)}
NARROW: dict[str, Any] = {"odd": (67, 20), "rows_of_3": (3, 5), "scalars": (1, 20)}


def bits_in(op: str) -> int:
    return int(re.findall(r"\d", op)[0])


@case("SparseLengthsSum LengthsSum", **BAGS, **NARROW)
@case("SparseLengthsSum", float16=(64, 20, "f2"))
@case("SparseLengthsMean SparseLengthsWeightedSum LengthsMean LengthsWeightedSum", **BAGS)
@case("SparseLengthsPositionalWeightedSum", **BAGS)
@case(
    " ".join(
        f"SparseLengths{pool}{rows}Rowwise"
        for pool in ("Sum", "Mean", "WeightedSum")
        for rows in ("8Bits", "Fused8Bit", "Fused4Bit", "Fused2Bit")
    ),
    **BAGS,
)
@case("SparseLengthsWeightedMean8BitsRowwise", **BAGS)
def pooled(g: Case, op: str, variant: tuple[Any, ...]) -> None:
    width, bag, dtype = (*variant, "u1" if "8Bits" in op else "f4")[:3]
    width = 4 * g.about(width // 4) if width % 4 == 0 else width
    rows, lookups = g.count // max(width, 8), 2 * g.count // max(width, 32)
    if op.startswith("Lengths"):
        inputs = [g.x(lookups, width)]
    elif "Fused" in op:
        inputs = [g.weight(g.fused_rows(rows, width, bits_in(op)))]
    else:
        inputs = [g.weight(g.array(dtype, rows, width))]
    if "Weighted" in op:
        inputs.append(g.x(lookups))
    if op.startswith("Sparse"):
        inputs.append(g.input(g.rng.integers(0, rows, lookups)))
    inputs.append(g.input(g.lengths(lookups, bag)))
    if "8Bits" in op:
        inputs.append(g.weight(g.uniform(0.01, 0.1, rows, 2)))
    g.op(op, *inputs)


@case("Gather", wide=64, rows_of_3=3, scalars=1)
@case("GatherFused8BitRowwise", wide=64, rows_of_3=3)
def gather(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    table = g.floats(rows, width) if op == "Gather" else g.fused_rows(rows, width, 8)
    g.op(op, g.weight(table), g.input(g.rng.integers(0, rows, rows // 2)))


@case("BatchGather", wide=256, rows_of_3=3)
def batch_gather(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    g.op(op, g.x(rows, width), g.input(g.rng.integers(0, width, width // 2 + 1, np.int32)))


@case("GatherRanges LengthsGather", long=50, tiny=2)
def gather_segments(g: Case, op: str, mean: int) -> None:
    x, lengths = g.x(g.count // 4), g.lengths(g.count // 4, mean)
    order = g.rng.permutation(len(lengths))
    if op == "LengthsGather":
        g.op(op, x, g.input(lengths), g.input(order))
    else:
        ranges = np.stack([lengths.cumsum(dtype=np.int32) - lengths, lengths], 1)[order]
        g.op(op, x, g.input(ranges[:, None]), results=2)


@case("LengthsRangeFill LengthsToSegmentIds SegmentIdsToLengths", long=50, tiny=2)
@case("LengthsToOffsets LengthsToRanges", tiny=2)
def segments(g: Case, op: str, mean: int) -> None:
    lengths = g.lengths(g.count // 4, mean)
    ids = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    g.op(op, g.input(ids if op == "SegmentIdsToLengths" else lengths))


@case("BatchSparseToDense BatchDenseToSparse SparseToDenseMask")
def sparse_features(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(64)
    present = g.uniform(0, 1, rows, width) < 0.2
    ids = np.nonzero(present)[1]
    indices, lengths = g.input(ids), present.sum(1)
    if op == "SparseToDenseMask":
        default = g.weight(np.array(0, np.float32))
        mask = list(range(0, width, 2))
        g.op(op, indices, g.x(len(ids)), default, g.input(lengths.astype(np.int32)), mask=mask)
    elif op == "BatchSparseToDense":
        g.op(op, g.input(lengths), indices, g.x(len(ids)), dense_last_dim=width)
    else:
        g.op(op, g.input(lengths), indices, g.x(rows, width))


@case("SparseToDense", wide=64, rows_of_3=3)
def sparse_to_dense(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    indices = g.input(g.rng.integers(0, rows, rows // 2))
    g.op(op, indices, g.x(rows // 2, width), output_first_dim=rows)


@case("OneHot", odd=67, rows_of_3=3)
def one_hot(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    g.op(op, g.input(g.rng.integers(0, width, rows)), g.weight(np.array(width, np.int64)))


@case("BatchOneHot", **each("int32 int64"))
def batch_one_hot(g: Case, op: str, dtype: str) -> None:
    features, choices = g.about(12), 5
    x = g.rng.integers(0, choices, (g.count // features // choices, features)).astype(dtype)
    values = np.tile(np.arange(choices, dtype=dtype), features)
    g.op(op, g.input(x), g.weight(np.full(features, choices, np.int32)), g.weight(values))


@case("Bucketize", few=7, many=200)
def bucketize(g: Case, op: str, count: int) -> None:
    g.op(op, g.x(g.count // 4), boundaries=np.linspace(-2, 2, g.about(count)).tolist())


@case("ReplaceNaN")
def replace_nan(g: Case, op: str, _: None) -> None:
    x = g.floats(g.count)
    g.op(op, g.input(np.where(x > 1, np.float32("nan"), x)), value=0.5)


ROWS: dict[str, Any] = {"wide": 128, "rows_of_12": 12}


@case("FloatToFused8BitRowwiseQuantized", **WIDTHS)
@case("FloatToFused2BitRowwiseQuantized FloatToFused4BitRowwiseQuantized", **ROWS)
@case("HalfToFused2BitRowwiseQuantized HalfToFused4BitRowwiseQuantized", **ROWS)
@case("FloatToFused8BitRowwiseQuantizedHalfScaleBias HalfFloatToFused8BitRowwiseQuantized", **ROWS)
@case("HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias", **ROWS)
def encode_rows(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    width -= width % (8 // bits_in(op))
    g.op(op, g.x(rows, width, dtype="f2" if op.startswith("Half") else "f4"))


@case("FloatToFusedRandRowwiseQuantized", **{f"{bits}bit": bits for bits in (1, 2, 4, 8)})
def encode_randomly(g: Case, op: str, bits: int) -> None:
    rows, width = g.matrix()
    g.op(op, g.x(rows // (4 if g.large else 1), width), bitwidth=bits, random=1)


@case("FusedRandRowwiseQuantizedToFloat", **{f"{bits}bit": bits for bits in (1, 2, 4, 8)})
def decode_random_rows(g: Case, _: str, bits: int) -> None:
    rand_dequantize(g, g.count // 1024, bits)


@case("Fused8BitRowwiseQuantizedToFloat", **WIDTHS)
@case("Fused2BitRowwiseQuantizedToFloat Fused2BitRowwiseQuantizedToHalf", **ROWS)
@case("Fused4BitRowwiseQuantizedToFloat Fused4BitRowwiseQuantizedToHalf", **ROWS)
@case("Fused8BitRowwiseQuantizedHalfScaleBiasToFloat Fused8BitRowwiseQuantizedToHalfFloat", **ROWS)
@case("Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat", **ROWS)
def decode_rows(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    bits = bits_in(op)
    # Rows of 4-bit codes end in a float16 scale and bias too.
    width, bits = (2 * width, 4) if "HalfScaleBias" in op else (width, bits)
    g.op(op, g.input(g.fused_rows(rows, width, bits)))


@case("Int8Quantize", plain={"Y_scale": 0.02, "Y_zero_point": 128})
@case("QuantizePerTensor", plain={"scale": 0.02, "zero_point": 128, "dtype": "uint8"})
@case("ChooseQuantizationParams", per_tensor={"results": 2})
@case("ChooseQuantizationParams", per_row={"results": 2, "axis": 0})
def quantize(g: Case, op: str, args: dict[str, Any]) -> None:
    g.op(op, g.x(*g.matrix()), **args)


@case("Int8Dequantize Dequantize", per_tensor=None)
def dequantize(g: Case, op: str, _: None) -> None:
    g.op(op, g.x(g.count, dtype="quint8"))


@case("QuantizePerChannel Dequantize", per_row=(67, 0), per_column=(67, 1), rows_of_3=(3, 1))
def per_channel(g: Case, op: str, variant: tuple[int, int]) -> None:
    shape, axis = g.matrix(variant[0]), variant[1]
    scales, zero_points = g.uniform(0.01, 0.05, shape[axis]), np.full(shape[axis], 128)
    if op == "Dequantize":
        codes = g.bytes(*shape).values
        g.op(op, g.input(Quantized(codes, scales.tolist(), zero_points.tolist(), axis)))
    else:
        g.op(op, g.x(*shape), g.weight(scales), g.weight(zero_points), axis=axis, dtype="uint8")
