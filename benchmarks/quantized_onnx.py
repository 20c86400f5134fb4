"""Has ONNX Runtime quantize a MobileNet v2, and compares Doppio's results and times with its own.

    PYTHON benchmarks/quantized_onnx.py --doppio build/release/bin/doppio

PYTHON needs the packages onnx and onnxruntime, and sympy, which the quantizer imports. The exit
status is 1 if a result is more than two steps off, or if Doppio is slower. With --samples, it
writes the small models that tests/onnx_import/quantized_test.cc reads instead.
"""

from __future__ import annotations

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

FORMS: dict[str, dict[str, Any]] = {
    "qdq": {"quant_format": QuantFormat.QDQ, "per_channel": True},
    "qlinear": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}
# For each stage: its channels, its blocks, and the first one's stride.
STAGES = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def mobilenet(x: np.ndarray, stages: list[tuple[int, int, int]], stem: int) -> onnx.ModelProto:
    rng = np.random.default_rng(1)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def weight(values: Any) -> str:
        weights.append(numpy_helper.from_array(np.float32(values), f"w{len(weights)}"))
        return str(weights[-1].name)

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def layer(op: str, source: str, *shape: int, **attributes: Any) -> str:
        w = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return node(op, source, weight(w), weight(rng.normal(0, 0.1, shape[0])), **attributes)

    def conv(source: str, c_in: int, c_out: int, side: int, step: int, group: int = 1) -> str:
        shape = (c_out, c_in // group, side, side)
        y = layer("Conv", source, *shape, pads=[side // 2] * 4, strides=[step] * 2, group=group)
        return node("Clip", y, weight(0), weight(6))

    y, channels = conv("x", 3, stem, 3, 2), stem
    for c_out, count, stride in stages:
        for step in [stride] + [1] * (count - 1):
            wide = 6 * channels
            z = conv(conv(y, channels, wide, 1, 1), wide, wide, 3, step, wide)
            z = layer("Conv", z, c_out, wide, 1, 1)
            y, channels = node("Add", y, z) if step == 1 and channels == c_out else z, c_out
    y = node("Flatten", node("GlobalAveragePool", conv(y, channels, 4 * channels, 1, 1)))
    layer("Gemm", y, 3 * channels, 4 * channels, transB=1)
    nodes[-1].output[0] = "y"
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", x.shape), ("y", (1, 3 * channels)))
    ]
    graph = helper.make_graph(nodes, "mobilenet", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class OneSample:
    def __init__(self, x: np.ndarray) -> None:
        self.left = [{"x": x}]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self.left.pop() if self.left else None


def quantize(model: onnx.ModelProto, x: np.ndarray, path: Path, threads: int) -> Any:
    """Writes the form that the file's name gives, and returns ONNX Runtime's session for it."""
    quantize_static(model, path, OneSample(x), **FORMS[path.stem])
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(path, options)


def write_samples(folder: Path) -> None:
    x = np.random.default_rng(2).standard_normal((1, 3, 16, 16), np.float32)
    np.save(folder / "x.npy", x)
    for form in FORMS:
        session = quantize(mobilenet(x, [(4, 2, 2)], 4), x, folder / f"{form}.onnx", 1)
        np.save(folder / f"{form}.npy", session.run(None, {"x": x})[0])


def holds(path: Path, args: argparse.Namespace) -> bool:
    x = np.random.default_rng(2).standard_normal((1, 3, 224, 224), np.float32)
    session = quantize(mobilenet(x, STAGES, 16), x, path, args.threads)
    want = session.run(None, {"x": x})[0]
    times = timeit.repeat(lambda: session.run(None, {"x": x}), number=1, repeat=300)
    theirs = statistics.median(times) * 1e6

    np.save(path.with_name("x.npy"), x)
    flags = [path.name, "--input=x=x.npy", f"--threads={args.threads}"]
    doppio = args.doppio.resolve()
    subprocess.check_output([doppio, "run", *flags, "--output=y.npy"], cwd=path.parent)
    report = subprocess.check_output([doppio, "bench", *flags, "--json"], cwd=path.parent)
    ours = json.loads(report)["median_us"]
    step = np.diff(np.unique(want)).min()
    steps = round(float(np.abs(np.load(path.with_name("y.npy")) - want).max() / step))
    print(f"{path.stem}: {steps} steps apart; {ours:.0f} us, and {theirs:.0f} us in ONNX Runtime")
    return bool(steps <= 2 and ours < theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doppio", type=Path, default=Path("doppio"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--samples", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.samples:
        return write_samples(args.samples)
    with tempfile.TemporaryDirectory() as folder:
        results = [holds(Path(folder) / f"{form}.onnx", args) for form in FORMS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
