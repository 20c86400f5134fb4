"""OperatorDefs and their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._loader import native
from .._model import serialized
from ..proto import caffe2_pb2
from .names import references

# The element types, as in `DataType.FLOAT`.
DataType: Any = type("DataType", (), dict(caffe2_pb2.TensorProto.DataType.items()))

_device_scope: ContextVar[Any] = ContextVar("device_scope", default=None)


def IsOperator(op_type: str) -> bool:
    """Returns whether Doppio or a loaded plug-in has the operator."""
    return native.describe_operator(op_type) is not None


def DeviceOption(device_type: int, device_id: int = 0, random_seed: int | None = None) -> Any:
    """Returns a `DeviceOption`. The device is only a hint, but the seed counts."""
    return caffe2_pb2.DeviceOption(
        device_type=device_type, device_id=device_id, random_seed=random_seed
    )


@contextmanager
def DeviceScope(option: Any) -> Iterator[None]:
    """Gives the option to the operators that this thread makes without one."""
    token = _device_scope.set(option)
    try:
        yield
    finally:
        _device_scope.reset(token)


def _encoded(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


def _is_net(value: Any) -> bool:
    return hasattr(type(value), "Proto") or type(value).__name__ == "NetDef"


def MakeArgument(name: str, value: Any) -> Any:
    """Returns an `Argument` for a number, a string, a net, or a list or array of them."""
    arg = caffe2_pb2.Argument(name=name)
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f":
            arg.floats.extend(value.ravel().tolist())
            return arg
        value = value.ravel().tolist()
    elif isinstance(value, np.generic):
        value = value.item()

    if isinstance(value, Integral):
        arg.i = int(value)
    elif isinstance(value, Real):
        arg.f = float(value)
    elif isinstance(value, (str, bytes)):
        arg.s = _encoded(value)
    elif _is_net(value):
        arg.n.SetInParent()
        arg.n.MergeFromString(serialized(value))
    elif hasattr(type(value), "SerializeToString"):
        arg.s = serialized(value)
    elif isinstance(value, Iterable):
        _set_list(arg, [item.item() if isinstance(item, np.generic) else item for item in value])
    else:
        raise TypeError(f"the argument {name!r} cannot hold a {type(value).__name__}")
    return arg


def _set_list(arg: Any, items: list[Any]) -> None:
    if all(isinstance(item, int) for item in items):
        arg.ints.extend(map(int, items))
    elif all(isinstance(item, (int, float)) for item in items):
        arg.floats.extend(map(float, items))
    elif all(isinstance(item, (str, bytes)) for item in items):
        arg.strings.extend(map(_encoded, items))
    elif all(map(_is_net, items)):
        for net in items:
            arg.nets.add().MergeFromString(serialized(net))
    else:
        raise TypeError(f"the argument {arg.name!r} needs a flat list of numbers, strings or nets")


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: Any = None,
    arg: Iterable[Any] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **arguments: Any,
) -> Any:
    """Returns an `OperatorDef`. Further keywords are its arguments, unless their value is None."""
    op = caffe2_pb2.OperatorDef(type=operator_type, name=name, engine=engine, debug_info=debug_info)
    op.input.extend(map(str, references(inputs)))
    op.output.extend(map(str, references(outputs)))
    op.control_input.extend(map(str, references(control_input)))
    device_option = _device_scope.get() if device_option is None else device_option
    if device_option is not None:
        op.device_option.MergeFromString(serialized(device_option))
    if (seed := arguments.pop("random_seed", None)) is not None:
        op.device_option.random_seed = seed
    for given in arg or ():
        op.arg.add().MergeFromString(serialized(given))
    op.arg.extend(MakeArgument(key, value) for key, value in arguments.items() if value is not None)
    return op
