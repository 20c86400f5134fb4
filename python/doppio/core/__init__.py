"""Builds operators, nets and plans with the names of `caffe2.python.core`."""

from .names import BlobReference, CurrentNameScope, NameScope, ScopedBlobReference, ScopedName
from .net import Net
from .operators import (
    CreateOperator,
    DataType,
    DeviceOption,
    DeviceScope,
    IsOperator,
    MakeArgument,
)
from .plan import ExecutionStep, Plan, execution_step, to_execution_step

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CurrentNameScope",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "IsOperator",
    "MakeArgument",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "execution_step",
    "to_execution_step",
]
