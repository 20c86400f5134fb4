"""Cases for the segments and evaluation families, and the lookups by segment ids."""

from __future__ import annotations

import numpy as np
from cases import Case, case
from sparse_cases import bits_in

POOLS = ("Sum", "Mean", "WeightedSum")


def sorted_ids(g: Case, count: int) -> np.ndarray:
    return np.cumsum(g.rng.random(count) < 0.1 * (np.arange(count) > 0)).astype(np.int32)


@case(
    " ".join(
        f"{a}{b}Segment{c}" for a in ("", "Sparse") for b in ("Sorted", "Unsorted") for c in POOLS
    ),
    wide=64,
    scalars=1,
)
@case(
    " ".join(f"SortedSegmentRange{c}" for c in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")),
    wide=64,
    scalars=1,
)
def by_segment(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    rows //= 4 if width == 1 else 1
    inputs = [g.x(rows, width)] + [g.x(rows)] * ("Weighted" in op)
    inputs += [g.input(g.rng.integers(0, rows, rows))] * ("Sparse" in op)
    ids = sorted_ids(g, rows)
    g.op(op, *inputs, g.input(g.rng.permutation(ids) if "Unsorted" in op else ids))


@case(
    " ".join(f"SparseLengths{pool}{bits}BitRowwiseSparse" for pool in POOLS for bits in (2, 4, 8))
)
@case("SparseLengthsSumSparseLookup")
def pruned(g: Case, op: str, _: None) -> None:
    rows = lookups = g.count // 32
    mapping = g.weight(g.rng.permutation(np.arange(-rows // 4, rows).clip(-1)).astype(np.int32))
    bags = g.input(g.rng.integers(0, rows, lookups)), g.input(g.lengths(lookups, 20))
    if op.endswith("Lookup"):
        g.op(op, *bags, mapping, results=2)
    else:
        table = g.weight(g.fused_rows(rows, 64, bits_in(op)))
        g.op(op, table, *[g.x(lookups)] * ("Weighted" in op), *bags, mapping)


@case("LengthsMax LengthsPad LengthsTile", wide=64, scalars=1)
def rows_by_lengths(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    lengths = g.lengths(rows // 4, 5)
    args = {"target_length": int(lengths.max())} if op == "LengthsPad" else {}
    x = g.x(len(lengths) if op == "LengthsTile" else rows // 4, width)
    g.op(op, x, g.input(lengths), results=1, **args)


@case("LengthsSplit LengthsToShape LengthsToWeights SegmentIdsToRanges")
def from_lengths(g: Case, op: str, _: None) -> None:
    special = {
        "LengthsToShape": np.full(g.count, 3, np.int32),
        "SegmentIdsToRanges": sorted_ids(g, g.count),
    }
    args = {"n_split": 3} if op == "LengthsSplit" else {}
    g.op(op, g.input(special.get(op, g.lengths(g.count, 10))), results=1, **args)


@case("LengthsTopK FlexibleTopK")
def top_k(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(100)
    if op == "LengthsTopK":
        g.op(op, g.x(rows * width), g.input(g.lengths(rows * width, width)), results=2, k=5)
    else:
        g.op(op, g.x(rows, width), g.input(g.rng.integers(1, 10, rows)), results=2)


@case("FloatToRowwiseQuantized8Bits Rowwise8BitQuantizedToFloat")
@case(" ".join(f"{a}ToFused{b}BitFakeRowwiseQuantized" for a in ("Float", "Half") for b in (2, 4)))
def rowwise(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(64)
    if op.startswith("Rowwise"):
        g.op(op, g.x(rows, width, dtype="uint8"), g.x(rows, 2))
    else:
        x = g.x(rows, width, dtype="float16" if "Half" in op else "float32")
        g.op(op, x, results=1 + op.endswith("Bits"))


@case("Scatter ScatterAssign ScatterWeightedSum", wide=64, scalars=1)
def scatter(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    data, updates = g.op("Copy", g.x(rows, width)), g.x(rows // 4, width)
    chosen = g.rng.permutation(rows)[: rows // 4]
    half = g.weight(np.array([0.5], np.float32))
    if op == "Scatter":
        g.op(op, data, g.input(np.repeat(chosen[:, None], width, 1)), updates, axis=0)
    elif op == "ScatterAssign":
        g.op(op, data, g.input(chosen), updates)
    else:
        g.op(op, data, half, g.input(chosen), updates, half)
    g.ops[-1].outputs = [data]


@case(
    "ReduceFrontWeightedSum RowMul SquareRootDivide ReduceTailSum SumReduceLike",
    wide=256,
    rows_of_3=3,
)
def by_rows(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    second = g.uniform(1, 9, width if op == "SumReduceLike" else rows)
    g.op(op, g.x(rows, width), *[g.input(second)] * (op != "ReduceTailSum"))


@case("Accuracy LabelCrossEntropy CrossEntropy", wide=256, rows_of_3=3)
@case("MultiClassAccuracy SoftmaxWithLoss", wide=256, rows_of_3=3)
def classes(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    labels = g.rng.integers(0, width, rows).astype(np.int32)
    truth = g.uniform(0, 1, rows, width) if op == "CrossEntropy" else labels
    results = 1 + (op in ("MultiClassAccuracy", "SoftmaxWithLoss"))
    g.op(op, g.input(g.uniform(0, 1, rows, width)), g.input(truth), results=results)


@case("SpatialSoftmaxWithLoss")
def spatial_loss(g: Case, op: str, _: None) -> None:
    shape = g.image("NCHW", 8)
    labels = g.rng.integers(0, 8, (1, *shape[2:])).astype(np.int32)
    g.op(op, g.x(*shape), g.input(labels), results=2)


@case("SigmoidCrossEntropyWithLogits", plain=2)
@case("WeightedSigmoidCrossEntropyWithLogits", plain=3)
@case("AveragedLoss Summarize", plain=1)
def losses(g: Case, op: str, inputs: int) -> None:
    shape = g.matrix()
    g.op(op, *(g.input(g.uniform(0, 1, *shape)) for _ in range(inputs)))


@case("Perplexity", "small", plain={})
@case("Histogram", plain={"bin_edges": [i / 20 for i in range(21)]})
@case("Quantile", plain={"quantile": 0.3})
def distribution(g: Case, op: str, args: dict[str, object]) -> None:
    g.op(op, g.input(g.uniform(0, 1, g.count)), results=1, **args)


@case("Moments", last={"axes": [2]}, first={"axes": [0]}, both_ends={"axes": [0, 2]})
@case("BatchMoments ChannelStats", nchw={"order": "NCHW"}, nhwc={"order": "NHWC"})
def moments(g: Case, op: str, args: dict[str, object]) -> None:
    g.op(op, g.x(*g.cube()), results=2, **args)


@case("DotProductWithPadding", padded=0, replicated=1)
def padded_dot(g: Case, op: str, replicate: int) -> None:
    rows, width = g.matrix(64)
    g.op(op, g.x(rows, width), g.x(rows, 2 * width), replicate=replicate)
