"""Plans: nets in steps that repeat, or run side by side."""

from __future__ import annotations

from typing import Any

from ..proto import caffe2_pb2
from .net import Net, UniqueNames

_step_names = UniqueNames()


class ExecutionStep:
    """Runs either nets or further steps, `num_iter` times or until its stop blob is true."""

    def __init__(self, name: str, nets: Any = None, num_iter: int | None = None) -> None:
        self._proto = caffe2_pb2.ExecutionStep(name=_step_names.take(name), num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        for net in [nets] if isinstance(nets, Net) else nets or ():
            self.AddNet(net)

    def Proto(self) -> Any:
        return self._proto

    def Name(self) -> str:
        return self._proto.name

    def Nets(self) -> list[Net]:
        """Returns its nets, and those of the steps in it."""
        return list(self._nets.values())

    def AddNet(self, net: Net) -> ExecutionStep:
        self._nets[net.Name()] = net
        self._proto.network.append(net.Name())
        return self

    def AddSubstep(self, step: ExecutionStep) -> ExecutionStep:
        """Adds the step as it is now."""
        self._nets.update(step._nets)
        self._proto.substep.append(step.Proto())
        return self

    def SetIter(self, num_iter: int) -> None:
        self._proto.num_iter = num_iter

    def SetShouldStopBlob(self, blob: Any) -> None:
        self._proto.should_stop_blob = str(blob)

    def SetConcurrentSubsteps(self, concurrent: bool) -> None:
        self._proto.concurrent_substeps = concurrent


class Plan:
    """A `PlanDef`, for `workspace.RunPlan`. It takes a name, or its first step."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._proto = caffe2_pb2.PlanDef()
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)
            name_or_step = name_or_step.Name()
        self._proto.name = name_or_step

    def Proto(self) -> Any:
        return self._proto

    def AddStep(self, step: ExecutionStep) -> None:
        """Adds the step and its nets as they are now."""
        self._proto.execution_step.append(step.Proto())
        present = {net.name for net in self._proto.network}
        self._proto.network.extend(net.Proto() for net in step.Nets() if net.Name() not in present)


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """Returns a step as it is, and makes one of a net or of a list of nets and steps."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    return execution_step(default_name or "step", step_or_nets)


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    *,
    should_stop_blob: Any = None,
    **fields: Any,
) -> ExecutionStep:
    """Returns a step of nets or steps. Keywords set its fields, such as `concurrent_substeps`."""
    step = ExecutionStep(default_name, num_iter=num_iter)
    step.Proto().MergeFrom(caffe2_pb2.ExecutionStep(**fields))
    if should_stop_blob is not None:
        step.SetShouldStopBlob(should_stop_blob)
    is_one = isinstance(steps_or_nets, (Net, ExecutionStep))
    parts: list[Any] = [steps_or_nets] if is_one else list(steps_or_nets)
    only_nets = all(isinstance(part, Net) for part in parts)
    for part in parts:
        if only_nets and not step.Proto().concurrent_substeps:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step
