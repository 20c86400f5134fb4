"""Cases for the shape, pad, reduce and matmul families."""

from __future__ import annotations

from typing import Any

import numpy as np
from cases import KEPT, LAYOUTS, WIDTHS, Case, case, each

AXES: dict[str, Any] = {"first_axis": 0, "middle_axis": 1, "last_axis": 2}


def moved(g: Case, op: str, shape: tuple[int, ...], /, **args: Any) -> None:
    """An operator that moves elements; its Int8 twin takes them quantized."""
    if op.startswith("Int8"):
        g.op(op, g.x(*shape, dtype="quint8"), **args, **KEPT)
    else:
        g.op(op, g.x(*shape), **args)


# These take Doppio no time for each element, so a large input would only inflate the mean.
@case("Alias Copy Flatten FlattenToVec HasElements Int8Flatten IsEmpty", "small", plain={})
@case("MergeDim Shape Size StopGradient", "small", plain={})
@case("Dropout", "small", plain={"is_test": 1})
@case("ExpandDims Squeeze", "small", plain={"dims": [0]})
@case("PrependDim", "small", plain={"dim_size": 1})
@case("Reshape Int8Reshape", "small", plain={"shape": [-1], "results": 2})
def view(g: Case, op: str, args: dict[str, Any]) -> None:
    moved(g, op, (1, *g.matrix()), **args)


@case("ResizeLike", "small")
def resize_like(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix()
    g.op(op, g.x(rows, width), g.x(width, rows))


@case("Transpose Int8Transpose", wide=256, odd=67, rows_of_3=3)
def transpose(g: Case, op: str, width: int) -> None:
    moved(g, op, g.matrix(width), axes=[1, 0])


@case("Transpose", outer_axes=[1, 0, 2], inner_axes=[0, 2, 1], reversed=[2, 1, 0])
def permute(g: Case, op: str, axes: list[int]) -> None:
    moved(g, op, g.cube(), axes=axes)


@case("NCHW2NHWC NHWC2NCHW", channels_32=32, channels_3=3)
def reorder(g: Case, op: str, channels: int) -> None:
    moved(g, op, g.image(op[:4], channels))


@case("ChannelShuffle", nchw="NCHW", nhwc="NHWC")
@case("Int8ChannelShuffle", nhwc="NHWC")
def shuffle(g: Case, op: str, order: str) -> None:
    moved(g, op, g.image(order, 4 * g.about(24)), group=4, kernel=1, order=order)


@case("Slice Int8Slice", wide=256, rows_of_3=3)
def slice_columns(g: Case, op: str, width: int) -> None:
    moved(g, op, g.matrix(width), starts=[0, 1], ends=[-1, -1])


@case("Concat", **WIDTHS)
def concat(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    g.op(op, *(g.x(-(-rows // 4), width) for _ in range(4)), axis=1)


@case("Split SplitByLengths", wide=64, rows_of_3=3)
def split(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    lengths = [g.input(np.full(4, width, np.int32))] if op == "SplitByLengths" else []
    g.op(op, g.x(rows // 4, 4 * width), *lengths, axis=1, results=4)


@case("Tile NumpyTile Expand", odd=67, rows_of_3=3)
def repeat(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    x = g.x(rows // 4, 1, width)
    if op == "Tile":
        g.op(op, x, tiles=4, axis=1)
    else:
        g.op(op, x, g.weight(np.array([1, 4, 1], np.int64)))


@case(
    "PadImage",
    **{f"{m}_{k}": (m, v) for m in ("constant", "reflect", "edge") for k, v in LAYOUTS.items()},
)
def pad_image(g: Case, op: str, variant: tuple[str, tuple[str, int]]) -> None:
    mode, layout = variant
    g.op(op, g.x(*g.image(*layout)), mode=mode, pad=2, order=layout[0])


@case("Pad", **each("constant reflect edge wrap"))
@case("Int8Pad", **each("constant reflect"))
def pad(g: Case, op: str, mode: str) -> None:
    x = g.x(*g.image("NCHW", 32), dtype="float32" if op == "Pad" else "quint8")
    g.op(op, x, mode=mode, pads=[1, 2, 3, 1], axes=[2, 3])


@case("ReduceSum ReduceMax ReduceMean ReduceMin ReduceL1 ReduceL2", **AXES)
def reduce_axis(g: Case, op: str, axis: int) -> None:
    g.op(op, g.x(*g.cube()), axes=[axis])


@case("ReduceSum ReduceMax", **each("float64 int32 int64"))
def reduce_type(g: Case, op: str, dtype: str) -> None:
    g.op(op, g.x(*g.matrix(), dtype=dtype), axes=[1])


@case("ArgMax ArgMin Normalize NormalizeL1", **AXES)
def along_axis(g: Case, op: str, axis: int) -> None:
    g.op(op, g.x(*g.cube()), axis=axis)


@case(
    "ArgMax Normalize Softmax ReduceBackSum ReduceBackMax ReduceFrontSum ReduceFrontMax", **WIDTHS
)
@case("ReduceBackMean ReduceFrontMean LpNorm SumElements SumSqrElements", odd=67)
def by_rows(g: Case, op: str, width: int) -> None:
    g.op(op, g.x(*g.matrix(width)))


@case("SumElementsInt")
def sum_of_integers(g: Case, op: str, _: None) -> None:
    g.op(op, g.x(g.count, dtype="int32"))


@case("RowwiseMax ColwiseMax")
def batch_of_matrices(g: Case, op: str, _: None) -> None:
    g.op(op, g.x(*g.cube()))


@case("CosineSimilarity DotProduct L1Distance SquaredL2Distance", **WIDTHS)
def distance(g: Case, op: str, width: int) -> None:
    shape = g.matrix(width)
    g.op(op, g.x(*shape), g.x(*shape))


@case("LayerNorm RMSNorm ElementwiseLinear", **WIDTHS)
def scaled_rows(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    args: dict[str, Any] = {
        "LayerNorm": {"results": 3, "elementwise_affine": 1},
        "RMSNorm": {"results": 2, "eps": 1e-5},
    }
    weights = (g.weight(g.floats(width)) for _ in range(2))
    g.op(op, g.x(rows, width), *weights, **args.get(op, {}))


@case(
    "TopK", top_1=(256, 1), top_10=(256, 10), top_half=(256, 96), one_row=(0, 100), rows_of_3=(3, 2)
)
def top_k(g: Case, op: str, variant: tuple[int, int]) -> None:
    g.op(op, g.x(*g.matrix(variant[0])), k=variant[1], results=2)


@case("FC FCTransposed", batch_1=1, batch_7=7, batch_64=64)
def fully_connected(g: Case, op: str, batch: int) -> None:
    depth, width = (g.about(512 if g.large else 48) for _ in range(2))
    weights = g.floats(width, depth) if op == "FC" else g.floats(depth, width)
    g.op(op, g.x(batch, depth), g.weight(weights), g.weight(g.floats(width)))


@case("MatMul", **each("square trans_a trans_b matrix_vector vector_matrix rows_of_3"))
def matmul(g: Case, op: str, kind: str) -> None:
    side, (rows, width) = g.about(256 if g.large else 32), g.matrix()
    shapes = {
        "matrix_vector": [(rows, width), (width, 1)],
        "vector_matrix": [(1, rows), (rows, width)],
        "rows_of_3": [g.matrix(3), (3, 3)],
    }.get(kind, [(side, side)] * 2)
    g.op(
        op, *(g.x(*shape) for shape in shapes), trans_a=kind == "trans_a", trans_b=kind == "trans_b"
    )


@case("BatchMatMul", plain=(32, 0), trans_b=(27, 1), rows_of_3=(3, 0))
def batch_matmul(g: Case, op: str, variant: tuple[int, int]) -> None:
    side = g.matrix(variant[0])[1]
    batch = max(2, g.count // 4 // side**2)
    g.op(op, g.x(batch, side, side), g.x(batch, side, side), trans_b=variant[1])
