"""Unit tests of operators, for pytest or unittest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ._arrays import QuantizedArray
from ._loader import native
from ._model import serialized
from ._predictor import Predictor
from ._runtime import simd_target, simd_targets
from .proto import caffe2_pb2

# 0, 1, and sizes around each vector width and beyond a parallel loop's grain.
AWKWARD_SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 1000, 70001)


def assert_operator(
    op: Any,
    inputs: Sequence[Any],
    reference: Callable[..., Any],
    *,
    atol: float = 0,
    rtol: float = 0,
) -> None:
    """Asserts that an operator gives what `reference(*inputs)` does.

    The operator runs on every SIMD target: on one thread, again over poisoned outputs, on three
    threads with its inputs as constants, and in place where it may. No other thread may use Doppio
    meanwhile.

    Args:
        op: An `OperatorDef`, as from `core.CreateOperator`.
        inputs: An array or a `QuantizedArray` for each of its inputs.
        reference: Returns the first output, or a tuple or list of the first few. Shapes, scales
            and dtypes must match too, but a float64 result stands for any float.
        atol, rtol: Numbers must satisfy `|got - want| <= atol + rtol * |want|`. NaN equals NaN.
    """
    __tracebackhide__ = True
    op = caffe2_pb2.OperatorDef.FromString(serialized(op))
    wanted = reference(*inputs)
    wanted = list(wanted) if isinstance(wanted, (list, tuple)) else [wanted]
    if len(inputs) != len(op.input) or not 0 < len(wanted) <= len(op.output):
        raise ValueError(
            f"{op.type} has {len(op.input)} inputs and {len(op.output)} outputs, but the test "
            f"has {len(inputs)} and {len(wanted)}"
        )
    for target in simd_targets():
        with simd_target(target):
            for how, results in _runs(op, dict(zip(op.input, inputs)), len(wanted)):
                for name, got, want in zip(op.output, results, wanted):
                    _assert_close(got, want, atol, rtol, f"{op.type}'s {name} on {target}, {how}")


def _runs(op: Any, feeds: dict[str, Any], count: int) -> Iterator[tuple[str, list[Any]]]:
    """Yields the first `count` outputs of each way to run the operator."""

    def run(op: Any, blobs: dict[str, Any]) -> list[Any]:
        workspace = native.Workspace(native.WorkspaceOptions(1, 1, ".", False, False))
        for name, value in blobs.items():
            workspace.feed(name, value)
        workspace.run_operator_once(serialized(op))
        return [workspace.fetch(name) for name in op.output[:count]]

    first = run(op, feeds)
    yield "on one thread", first
    poison = {name: _poisoned(result) for name, result in zip(op.output, first)}
    yield "over old outputs", run(op, {**poison, **feeds})

    net = caffe2_pb2.NetDef(op=[op], external_output=op.output[:count])
    threaded = Predictor(net, weights=feeds, threads=3, seed=1)
    results = threaded.run({spec.name: feeds[spec.name] for spec in threaded.inputs})
    yield "on three threads, from constants", list(results.values())

    _, in_place = native.describe_operator(op.type) or ("", [])
    for source, output in in_place:
        if source < len(op.input) and output < count and op.input[source] not in op.output:
            changed = caffe2_pb2.OperatorDef.FromString(serialized(op))
            changed.output[output] = op.input[source]
            yield "in place", run(changed, feeds)


def _poisoned(value: Any) -> Any:
    """Returns a value of the same type in which every element differs."""
    if isinstance(value, QuantizedArray):
        return QuantizedArray(_poisoned(value.data), value.scale, value.zero_point, value.axis)
    if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
        return value
    flipped = value.reshape(-1).view(np.uint8) ^ (1 if value.dtype.kind == "b" else 0x7B)
    return flipped.view(value.dtype).reshape(value.shape)


def _assert_close(got: Any, want: Any, atol: float, rtol: float, where: str) -> None:
    __tracebackhide__ = True
    if isinstance(got, QuantizedArray) != isinstance(want, QuantizedArray):
        raise AssertionError(f"{where}: only one of the result and the reference is quantized")
    if isinstance(got, QuantizedArray):
        np.testing.assert_equal(
            (got.scale, got.zero_point, got.axis),
            (np.asarray(want.scale, np.float32), want.zero_point, want.axis),
            f"{where}: the scale, zero point and axis",
        )
        got, want = got.data, want.data
    got = np.asarray(got)
    want = np.asarray(want, object if got.dtype.kind == "O" else None)
    if got.dtype.kind == "f" and want.dtype == np.float64:
        want = want.astype(got.dtype)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(
            f"{where}: expected {want.dtype}{list(want.shape)} but got {got.dtype}{list(got.shape)}"
        )
    if got.dtype.kind in "fiu" and (atol or rtol):
        np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol, atol, err_msg=where)
    else:
        np.testing.assert_array_equal(got, want, where)
