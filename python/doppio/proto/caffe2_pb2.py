"""Caffe2's messages under their names, such as `NetDef`, `OperatorDef` and `TensorProto`.

The classes are made at import from the C++ library's descriptor. Unlike generated code, that works
with every version of the protobuf runtime. Their package is `doppio`, so they live beside Caffe2's.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from .._loader import native

_file = descriptor_pb2.FileDescriptorProto.FromString(native.proto_descriptor())
_names: dict[str, Any] = {}
for _class in message_factory.GetMessages([_file]).values():
    _class.__module__ = __name__  # For pickle.
    _names[_class.DESCRIPTOR.name] = _class
_names["Argument"] = _names["ArgumentDef"]
for _device in _file.enum_type[0].value:
    _names[_device.name] = _names[_device.name.removeprefix("PROTO_")] = _device.number


def __getattr__(name: str) -> Any:
    if name not in _names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _names[name]


def __dir__() -> list[str]:
    return sorted(_names)
