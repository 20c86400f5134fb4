"""Running a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from ._arrays import TensorSpec, make_specs
from ._loader import native
from ._model import Model, Path, Request, Source, checked_request
from ._reports import Report


class Predictor:
    """A compiled model. Any number of threads may run it at once, also after a fork.

    It takes a `Model`, or the arguments of one:

        model = doppio.Predictor("predict_net.pb", init_net="init_net.pb", threads=2)
        scores = model.run({"data": batch})["prob"]

    Attributes:
        inputs: What a request must supply.
        outputs: What it gets back.
    """

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]

    def __init__(
        self,
        net: Model | Source,
        init_net: Source | None = None,
        weights: Path | Iterable[Path] | Mapping[str, Any] = (),
        **options: Any,
    ) -> None:
        if not isinstance(net, Model):
            # Nothing else has this model, so each weight can be freed as soon as it is packed.
            self._native = native.Predictor(Model(net, init_net, weights, **options)._native, True)
        elif init_net is not None or weights or options:
            raise TypeError("a Model has its weights and options already; give them to Model")
        else:
            self._native = native.Predictor(net._native, False)
        self.inputs, self.outputs = map(make_specs, self._native.signature())

    def run(self, inputs: Request | None = None, *, timeout: float | None = None) -> dict[str, Any]:
        """Runs one request without holding the GIL, and returns arrays that the caller owns.

        Args:
            inputs: Arrays by name, or in the order of `self.inputs`. They are never written, and
                must not be changed until this returns. A contiguous one of the right type is not
                copied.
            timeout: The seconds after which the run raises `Cancelled`.

        Raises:
            InvalidInput: An input is missing, unknown or unfit.
        """
        if type(inputs) is not dict:
            inputs = {} if inputs is None else checked_request(inputs)
        return self._native.run(inputs, inf if timeout is None else timeout)

    def profile(self, inputs: Request | None = None, *, runs: int = 10) -> Report:
        """Returns the mean time of each operator and each type, as `doppio bench --profile` does.

        The report's `trace` is a timeline of the first runs, for Perfetto.
        """
        request = {} if inputs is None else checked_request(inputs)
        text, json_text, trace = self._native.profile(request, runs)
        return Report(text, json_text, trace=trace)
