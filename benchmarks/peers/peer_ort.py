"""ONNX Runtime with all graph optimisations and with inputs and outputs bound in advance."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnxruntime as ort
from graph import Graph, raw
from onnx_model import export
from timing import Variant, median_us, repeated, serve


def variants(graph: Graph, threads: int) -> Iterator[Variant]:
    model = export(graph)
    for mode in ["sequential"] + (["parallel"] if threads > 1 and len(graph.ops) > 1 else []):
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads if mode == "sequential" else 1
        if mode == "parallel":
            options.execution_mode, options.inter_op_num_threads = (
                ort.ExecutionMode.ORT_PARALLEL,
                threads,
            )
        session = ort.InferenceSession(model, options)
        feeds = {i.name: raw(graph.inputs[i.name]) for i in session.get_inputs()}
        result = session.run(None, feeds)[0]
        binding = session.io_binding()
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        binding.bind_ortvalue_output(
            session.get_outputs()[0].name, ort.OrtValue.ortvalue_from_numpy(result)
        )
        yield mode, repeated(partial(session.run_with_iobinding, binding)), result.copy


trivial = Graph()
trivial.op("Relu", trivial.input(np.zeros(1, np.float32)))
serve("ort", variants, median_us(next(variants(trivial, 1))[1], 0.1))
