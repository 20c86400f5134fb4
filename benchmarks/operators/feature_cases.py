"""Cases for the features family, but for its strings and indexes."""

from __future__ import annotations

import numpy as np
from cases import Case, case


def ids(g: Case, count: int, limit: int, dtype: type = np.int64) -> str:
    return g.input(g.rng.integers(0, limit, count).astype(dtype))


def rising(g: Case, columns: int, points: int) -> np.ndarray:
    """Each column's distinct boundaries, around those of random floats."""
    return (np.cumsum(g.uniform(0.5, 1.5, columns, points), 1) * 4 / points - 2).ravel()


@case("BatchBucketOneHot BatchBucketize Percentile BisectPercentile", few=5, many=60)
@case("PiecewiseLinearTransform", few=5, many=60)
def column_search(g: Case, op: str, points: int) -> None:
    rows, columns = g.matrix(16)
    x = g.x(max(1, rows // (points if op == "BatchBucketOneHot" else 4)), columns)
    bounds, lengths = rising(g, columns, points), np.full(columns, points, np.int32)
    shares = np.tile(np.linspace(0, 1, points, dtype=np.float32), columns)
    if op == "BisectPercentile":
        tables = {f"percentile_{name}": shares.tolist() for name in ("mapping", "lower", "upper")}
        g.op(op, x, results=1, percentile_raw=bounds.tolist(), lengths=lengths.tolist(), **tables)
        return
    pieces = g.floats(columns * (points - 1))
    weights = {
        "BatchBucketOneHot": [lengths, bounds],
        "BatchBucketize": [np.arange(columns, dtype=np.int32), bounds, lengths],
        "Percentile": [np.stack([bounds, shares], 1), lengths],
        "PiecewiseLinearTransform": [bounds, pieces, pieces],
    }
    g.op(op, x, *map(g.weight, weights[op]))


@case("Unique FindDuplicateElements Find IsMemberOf IndexHash")
def sets(g: Case, op: str, _: None) -> None:
    count = g.count // 8
    x = ids(g, count, count)
    if op == "Find":
        g.op(op, x, ids(g, count, count))
    elif op == "IsMemberOf":
        g.op(op, x, value=list(range(0, count, max(1, count // 100))))
    elif op == "IndexHash":
        g.op(op, x, modulo=100003)
    else:
        g.op(op, x, results=1 + (op == "Unique"))


@case("MergeIdLists")
def id_lists(g: Case, op: str, _: None) -> None:
    count = g.count // 16
    g.op(
        op,
        *(v for _ in "ab" for v in (g.input(g.lengths(count, 10)), ids(g, count, 99))),
        results=2,
    )


@case("BooleanMask RemoveDataBlocks PadEmptySamples", wide=64, scalars=1)
def rows_by_mask(g: Case, op: str, width: int) -> None:
    rows, width = g.matrix(width)
    x = g.x(rows, width)
    if op == "PadEmptySamples":
        g.op(op, g.input(g.lengths(rows, 3)), x, results=2)
    else:
        g.op(op, x, g.x(rows, dtype="bool") if op == "BooleanMask" else ids(g, rows // 4, rows))


@case("BooleanMaskLengths")
def mask_lengths(g: Case, op: str, _: None) -> None:
    g.op(op, g.input(g.lengths(g.count, 10)), g.x(g.count, dtype="bool"))


@case("BooleanUnmask")
def unmask(g: Case, op: str, _: None) -> None:
    mask = g.array("bool", g.count // 4)
    g.op(op, *(v for part in (mask, ~mask) for v in (g.input(part), g.x(int(part.sum())))))


@case("StumpFunc MakeTwoClass", plain=1)
@case("StumpFuncIndex DenseVectorToIdList", plain=2)
def thresholds(g: Case, op: str, results: int) -> None:
    args = {"low_value": -1.0, "high_value": 1.0} if op == "StumpFunc" else {}
    g.op(op, g.input(g.uniform(-1, 1, *g.matrix(64))), results=results, **args)


@case("Partition LengthsPartition GatherByKey KeySplit")
def shards(g: Case, op: str, _: None) -> None:
    keys = g.rng.integers(0, 3 if op == "KeySplit" else 1000, g.count // 8)
    if op == "KeySplit":
        g.op(op, g.input(keys), results=3, categorical_limit=3)
    elif op == "GatherByKey":
        g.op(op, g.input(keys), *(g.x(int((keys % 3 == i).sum()), 4) for i in range(3)))
    else:
        inputs = [g.input(g.lengths(len(keys), 10))] * (op == "LengthsPartition")
        inputs += [g.input(keys), g.x(len(keys))]
        g.op(op, *inputs, results=3 * len(inputs))


@case(
    " ".join(
        f"Merge{a}{b}FeatureTensors" for a in ("Single", "Multi") for b in ("Scalar", "List", "Map")
    )
)
def merge(g: Case, op: str, _: None) -> None:
    examples, inputs = g.count // 64, []
    tensors = 1 + ("Scalar" not in op) + ("Map" in op)
    for _group in range(4):
        counts = g.rng.integers(0, 4, examples).astype(np.int32)
        present = counts > 0
        slots = int(counts.sum()) if "Multi" in op else examples
        lengths = g.rng.integers(0, 5, slots).astype(np.int32) * ("Multi" in op or present)
        size = int(lengths.sum()) if tensors > 1 else slots
        value = [g.input(lengths)] * (tensors > 1) + [g.x(size) for _ in range(1 + (tensors > 2))]
        if "Multi" in op:
            inputs += [g.input(counts), ids(g, slots, 1000), *value]
        else:
            inputs += [*value, g.input(present)]
    args = {} if "Multi" in op else {"feature_ids": [3, 1, 4, 15]}
    g.op(op, *inputs, results=2 + tensors, **args)


@case("MergeDenseFeatureTensors")
def merge_dense(g: Case, op: str, _: None) -> None:
    shape = g.matrix(64)
    g.op(op, g.x(*shape), g.x(*shape, dtype="bool"), results=3, feature_ids=list(range(shape[1])))


@case("NGramFromCategorical")
def ngrams(g: Case, op: str, _: None) -> None:
    x = g.input(g.rng.integers(0, 12, g.matrix(8)).astype(np.float32))
    g.op(op, x, col_ids=[0, 3, 5], categorical_limits=[10] * 3, vals=list(range(10)) * 3)


@case("SegmentOneHot")
def segment_one_hot(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(64)
    size = g.weight(np.array([width], np.int64))
    g.op(op, g.input(g.lengths(5 * rows, 5)), ids(g, 5 * rows, width), size)


@case("GatherRangesToDense", plain=False, by_keys=True)
def dense_ranges(g: Case, op: str, by_keys: bool) -> None:
    examples = g.count // 64
    starts = g.rng.integers(0, g.count - 8, (examples, 2))
    ranges = g.input(np.stack([starts, np.full_like(starts, 8)], 2).astype(np.int32))
    keys = [g.input(g.rng.permutation(g.count))] * by_keys
    g.op(op, g.x(g.count), ranges, *keys, results=2, lengths=[8, 8])


@case("WeightedSample")
def weighted_sample(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(16)  # One weight in each row, so that both sides draw the same.
    g.op(op, g.input(np.eye(width, dtype=np.float32)[g.rng.integers(0, width, rows)]))


@case("Append")
def append(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix()
    old = g.op("Copy", g.x(rows // 2, width))
    g.op(op, old, g.x(rows // 2, width))
    g.ops[-1].outputs = [old]
