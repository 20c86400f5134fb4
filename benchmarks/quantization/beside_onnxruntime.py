"""Compares `doppio quantize`, with its default settings, with ONNX Runtime's static quantizer.

Run it with the Python that has ONNX Runtime. Models and ONNX Runtime's versions of them are made
once and kept in the cache folder. Everything runs on one thread. The exit status is 1 if a target
is missed.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization

Array = NDArray[np.generic]
TRAINED = ["inverted_residual", "transformer", "ranker"]
LEAST_SPEEDUP = {"mobilenet_v2": 1.8, "resnet50": 1.2}  # Over ONNX Runtime's int8 model.
MOST_POINTS_LOST = 0.5
METHODS = ["MinMax", "Entropy", "Percentile"]


def request_in(folder: Path) -> dict[str, Array]:
    return {file.stem: np.load(file) for file in folder.glob("*.npy") if file.stem != "labels"}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        self.requests = map(request_in, sorted(folder.iterdir()))

    def get_next(self) -> dict[str, Array] | None:
        return next(self.requests, None)


def ort_session(folder: Path, samples: str, method: str) -> ort.InferenceSession:
    model = folder / f"ort_{samples}_{method}.onnx"
    if not model.exists():
        with redirect_stdout(None):
            quantization.quantize_static(
                folder / "float.onnx",
                model,
                Samples(folder / samples),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                calibrate_method=quantization.CalibrationMethod[method],
            )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options)


def ort_us(session: ort.InferenceSession, request: dict[str, Array], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(None, request)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


class Doppio:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program.resolve(), folder

    def call(self, *arguments: str) -> str:
        command = [str(self.program), *arguments, "--threads=1"]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def quantize(self, samples: str) -> list[str]:
        """Returns the arguments that name the new model."""
        net, weights = f"{samples}.pbtxt", f"{samples}.safetensors"
        flags = [f"--samples={samples}", f"--html={samples}.html"]
        self.call("quantize", "float.onnx", net, weights, *flags)
        return [net, f"--weights={weights}"]

    def inputs(self, request: str) -> list[str]:
        return [f"--input={n}={request}/{n}.npy" for n in request_in(self.folder / request)]

    def scores(self, model: list[str]) -> Array:
        self.call("run", *model, *self.inputs("test"), "--output=scores.npy")
        return np.asarray(np.load(self.folder / "scores.npy"))

    def us(self, model: list[str], seconds: float) -> float:
        flags = [*self.inputs("clean/request0"), f"--seconds={seconds}", "--json"]
        return float(json.loads(self.call("bench", *model, *flags))["median_us"])


def points(scores: Array, labels: Array) -> float:
    """The accuracy or, for one score per example, the area under the ROC curve, in percent."""
    if scores.shape[1] > 1:
        return 100 * float(np.mean(scores.argmax(1) == labels))
    negative, positive = np.sort(scores[labels == 0, 0]), scores[labels == 1, 0]
    below = np.searchsorted(negative, positive) + np.searchsorted(negative, positive, "right")
    return 50 * float(np.mean(below)) / len(negative)


def noise(a: Array, b: Array, labels: Array) -> float:
    """Two standard errors of the difference in points, by a paired bootstrap."""
    draws = np.random.default_rng(0).integers(len(labels), size=(50, len(labels)))
    return 2 * statistics.stdev(points(a[i], labels[i]) - points(b[i], labels[i]) for i in draws)


def compare_accuracy(name: str, doppio: Doppio) -> list[str]:
    """Prints a row for each set of samples, and returns the targets that are missed."""
    misses = []
    test, labels = request_in(doppio.folder / "test"), np.load(doppio.folder / "test/labels.npy")
    exact = points(doppio.scores(["float.onnx"]), labels)
    for samples in ("clean", "outliers"):
        ours = doppio.scores(doppio.quantize(samples))
        theirs = [ort_session(doppio.folder, samples, m).run(None, test)[0] for m in METHODS]
        best = max(theirs, key=lambda scores: points(scores, labels))
        own, margin = points(ours, labels), noise(ours, best, labels)
        figures = [exact, own, *(points(scores, labels) for scores in theirs), margin]
        print(f"| {name} | {samples} |", *(f"{figure:.2f} |" for figure in figures), flush=True)
        if own < exact - MOST_POINTS_LOST:
            misses.append(f"{name}, {samples}: {exact - own:.2f} points below float")
        if own < points(best, labels) - margin:
            misses.append(f"{name}, {samples}: below ONNX Runtime by more than the noise")
    return misses


def compare_speed(name: str, doppio: Doppio, seconds: float) -> list[str]:
    """Prints a row, and returns the targets that are missed. The sides take turns."""
    model, session = doppio.quantize("clean"), ort_session(doppio.folder, "clean", "MinMax")
    request = request_in(doppio.folder / "clean/request0")
    rounds = [
        (doppio.us(["float.onnx"], seconds), doppio.us(model, seconds))
        + (ort_us(session, request, seconds),)
        for _ in range(3)
    ]
    exact, ours, theirs = np.min(rounds, axis=0)
    times = (f"{us:.0f} |" for us in (exact, ours, theirs))
    print(f"| {name} |", *times, f"{exact / ours:.2f}x | {theirs / ours:.2f}x |", flush=True)
    misses = [f"{name}: slower than in float"] if ours > exact else []
    if theirs / ours < LEAST_SPEEDUP.get(name, 0):
        misses.append(f"{name}: under {LEAST_SPEEDUP[name]} times as fast as ONNX Runtime")
    return misses


def main() -> None:
    peers = Path(os.environ.get("DOPPIO_PEERS", Path.home() / ".cache/doppio-peers"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*TRAINED, *LEAST_SPEEDUP])
    parser.add_argument("--doppio", type=Path, required=True)
    parser.add_argument("--torch", type=Path, default=peers / "export/bin/python")
    parser.add_argument("--cache", type=Path, default=peers / "quantization")
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--seconds", type=float, default=0.3, help="for each timing")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(3)
    sides = {name: Doppio(args.doppio, args.cache / name) for name in args.models}
    for name, side in sides.items():
        if not (side.folder / "float.onnx").exists():
            maker = Path(__file__).with_name("models.py")
            subprocess.run([args.torch, "-W", "ignore", maker, name, side.folder], check=True)
    misses = []
    if args.only != "speed":
        print("| Model | Samples | Float | Doppio |", *(f"{m} |" for m in METHODS), "Noise |")
        for name in filter(sides.__contains__, TRAINED):
            misses += compare_accuracy(name, sides[name])
    if args.only != "accuracy":
        print("| Model | Float, us | Int8, us | ONNX Runtime int8, us | Over float | Over it |")
        for name, side in sides.items():
            misses += compare_speed(name, side, args.seconds)
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
