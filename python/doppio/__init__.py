"""Doppio runs Caffe2 nets and ONNX models on CPUs.

`Predictor` serves a model, and `Model` checks, draws, converts and quantizes one. `doppio.core` and
`doppio.workspace` take the place of the modules of `caffe2.python`. `doppio.testing` is for the
unit tests of operators.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from ._arrays import FusedRows, QuantizedArray, TensorSpec
from ._errors import (
    Cancelled,
    Error,
    InvalidInput,
    InvalidModel,
    IoError,
    OutOfResources,
    Unsupported,
)
from ._files import convert, parse_net, read_net, read_tensors, write_net, write_tensors
from ._loader import native
from ._model import Model
from ._predictor import Predictor
from ._reports import Drawing, Report
from ._runtime import include_folder, load_plugin, memory_in_use, simd_target, simd_targets

__version__: str = native.version

__all__ = [
    "Cancelled",
    "Drawing",
    "Error",
    "FusedRows",
    "InvalidInput",
    "InvalidModel",
    "IoError",
    "Model",
    "OutOfResources",
    "Predictor",
    "QuantizedArray",
    "Report",
    "TensorSpec",
    "Unsupported",
    "convert",
    "include_folder",
    "load_plugin",
    "memory_in_use",
    "parse_net",
    "read_net",
    "read_tensors",
    "simd_target",
    "simd_targets",
    "write_net",
    "write_tensors",
]

for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = __name__  # Tracebacks then show the public names.


def __getattr__(name: str) -> ModuleType:
    # These need protobuf, whose import a service that only runs models is spared.
    if name in ("core", "proto", "testing", "workspace"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
