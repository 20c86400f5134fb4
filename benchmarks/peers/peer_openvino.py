"""OpenVINO through its C API, tuned for latency, in full float precision and with static shapes."""

from __future__ import annotations

import ctypes
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from graph import Graph, raw
from onnx_model import export
from timing import Unsupported, Variant, median_us, repeated, serve

library = ctypes.CDLL(str(next(Path(sys.prefix, "lib").glob("libopenvino_c.so.*"))))
DTYPES = {4: np.float32, 8: np.int8, 16: np.uint8}  # of ov_element_type_e


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int64), ("dims", ctypes.POINTER(ctypes.c_int64)))


def call(name: str, *args: object) -> None:
    if getattr(library, f"ov_{name}")(*args):
        raise Unsupported


def make(name: str, *args: object, after: tuple[bytes, ...] = ()) -> ctypes.c_void_p:
    made = ctypes.c_void_p()
    call(name, *args, ctypes.byref(made), *after)
    return made


def memory(tensor: ctypes.c_void_p) -> np.ndarray:
    size = ctypes.c_size_t()
    call("tensor_get_byte_size", tensor, ctypes.byref(size))
    data = ctypes.cast(make("tensor_data", tensor), ctypes.POINTER(ctypes.c_uint8))
    return np.ctypeslib.as_array(data, (size.value,))


def result(request: ctypes.c_void_p) -> np.ndarray:
    tensor = make("infer_request_get_output_tensor_by_index", request, ctypes.c_size_t(0))
    shape, kind = Shape(), ctypes.c_int()
    call("tensor_get_shape", tensor, ctypes.byref(shape))
    call("tensor_get_element_type", tensor, ctypes.byref(kind))
    return memory(tensor).view(DTYPES[kind.value]).reshape(shape.dims[: shape.rank])


def variants(graph: Graph, threads: int) -> Iterator[Variant]:
    model = export(graph, portable=True)
    settings = (
        b"PERFORMANCE_HINT",
        b"LATENCY",
        b"INFERENCE_NUM_THREADS",
        str(threads).encode(),
        b"INFERENCE_PRECISION_HINT",
        b"f32",
        b"ENABLE_CPU_PINNING",
        b"NO",
    )
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model)
        file.flush()
        compiled = make(
            "core_compile_model_from_file",
            core,
            file.name.encode(),
            b"CPU",
            ctypes.c_size_t(len(settings)),
            after=settings,
        )
    request = make("compiled_model_create_infer_request", compiled)
    for value in onnx.load_from_string(model).graph.input:
        tensor = make("infer_request_get_tensor", request, value.name.encode())
        memory(tensor)[:] = raw(graph.inputs[value.name]).reshape(-1).view(np.uint8)
        library.ov_tensor_free(tensor)
    call("infer_request_infer", request)
    yield (
        "latency",
        repeated(lambda: library.ov_infer_request_infer(request)),
        lambda: result(request),
    )
    library.ov_infer_request_free(request)
    library.ov_compiled_model_free(compiled)


core = make("core_create")
serve("openvino", variants, median_us(repeated(lambda: library.ov_get_last_err_msg()), 0.1))
