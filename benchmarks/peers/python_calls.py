"""Times whole calls from Python, arrays in and out, in Doppio, Caffe2 and ONNX Runtime.

Run it with a Python that has the package doppio. It fails if a target is missed.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from graph import Graph, raw
from sides import peer_python
from timing import median_us, repeated

# Each runs one request, and returns its first output.
Calls = Iterator[Callable[[], np.ndarray]]


def inputs_of(graph: Graph) -> dict[str, np.ndarray]:
    return {name: raw(tensor) for name, tensor in graph.inputs.items()}


def doppio_calls(folder: Path, graph: Graph) -> Calls:
    doppio = importlib.import_module("doppio")
    model = doppio.Predictor(
        folder / "net.pbtxt", weights=folder / "weights.safetensors", threads=1
    )
    inputs, output = inputs_of(graph), graph.outputs[0]
    yield lambda: model.run(inputs)[output]


def ort_calls(folder: Path, graph: Graph) -> Calls:
    import onnxruntime as ort
    from onnx_model import export

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(export(graph), options)
    inputs = {spec.name: raw(graph.inputs[spec.name]) for spec in session.get_inputs()}
    yield lambda: session.run(None, inputs)[0]


def caffe2_calls(folder: Path, graph: Graph) -> Calls:
    """Caffe2's Predictor, and its workspace without the Python wrappers."""
    from peer_caffe2 import caffe2_pb2, core, utils, workspace

    net = utils.TryReadProtoWithClass(caffe2_pb2.NetDef, graph.prototxt())
    inputs = inputs_of(graph)
    init = core.Net("init")
    for name, tensor in graph.weights.items():
        weight = raw(tensor)
        if weight.dtype == np.uint8:
            values = [weight.tobytes()]
            init.GivenTensorByteStringToUInt8Fill([], name, shape=weight.shape, values=values)
        else:
            init.Const(weight, name, weight.dtype)
    for name in inputs:
        init.ConstantFill([], name, shape=[1])
    predictor = workspace.Predictor(init.Proto(), net)
    arrays = list(inputs.values())
    yield lambda: predictor.run(arrays)[0]

    for name, tensor in {**graph.inputs, **graph.weights}.items():
        workspace.FeedBlob(name, tensor)
    workspace.CreateNet(net)
    feed, run, fetch = workspace.C.feed_blob, workspace.C.run_net, workspace.C.fetch_blob

    def call() -> np.ndarray:
        for name, array in inputs.items():
            feed(name, array)
        run("workload", 1, False)
        return fetch(graph.outputs[0])

    yield call


SIDES = {"doppio": doppio_calls, "caffe2": caffe2_calls, "ort": ort_calls}


def time_here(side: str, folder: Path, seconds: float) -> None:
    times = []
    for call in SIDES[side](folder, Graph.load(folder)):
        times.append(min(median_us(repeated(call), seconds / 3) for _ in range(3)))
        np.save(folder / f"{side}.npy", call())
    print(min(times))


def time_sides(graph: Graph, folder: Path, seconds: float) -> dict[str, float]:
    """Returns the microseconds of each side, and of `doppio bench` as "c++"."""

    def output_of(*command: Any) -> str:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        flag = f"--seconds={seconds}"
        return subprocess.check_output([*command, flag], cwd=folder, env=environment, text=True)

    graph.save(folder)
    script, times = Path(__file__).resolve(), {}
    for side in SIDES:
        python = [sys.executable] if side == "doppio" else peer_python(side)
        times[side] = float(output_of(*python, script, "--side", side).split()[-1])
        got, want = (np.load(folder / f"{who}.npy") for who in (side, "doppio"))
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, err_msg=side)
    program = Path(sysconfig.get_path("scripts")) / "doppio"
    files = ["net.pbtxt", "--weights=weights.safetensors", "--input=input.safetensors"]
    bench = output_of(program, "bench", *files, "--threads=1", "--json")
    return {**times, "c++": json.loads(bench)["median_us"]}


def requests_per_second(call: Callable[[], object], threads: int, seconds: float) -> float:
    rates = []

    def serve() -> None:
        call()
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            count += 1
        rates.append(count / elapsed)

    workers = [threading.Thread(target=serve) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sum(rates)


def holds(what: str, figure: str, met: bool) -> bool:
    print(f"{what:58}{figure:>9}  {'' if met else 'MISSED'}".rstrip(), flush=True)
    return met


def compare(folder: Path, seconds: float) -> bool:
    from compare import build

    relu = Graph()
    relu.op("Relu", relu.input(np.random.default_rng(0).standard_normal((1, 64), np.float32)))
    results = []
    for name, graph, least in [("one operator", relu, 2), ("DLRM", build("dlrm/batch1", 0), 3)]:
        us = time_sides(graph, folder, seconds)
        print(f"{name}: " + ", ".join(f"{side} {time:.2f} us" for side, time in us.items()))
        speed_up = min(us["caffe2"], us["ort"]) / us["doppio"]
        what = f"  speed-up over the faster peer, at least {least}"
        results.append(holds(what, f"{speed_up:.2f}x", speed_up >= least))
        if graph is relu:
            cost = us["doppio"] - us["c++"]
            results.append(holds("  cost beyond C++, under 2 us", f"{cost:.2f} us", cost < 2))

    resnet = build("cnn/resnet50", 0)
    resnet.save(folder)
    call = next(doppio_calls(folder, resnet))
    one, two = (
        max(requests_per_second(call, threads, seconds) for _ in range(3)) for threads in (1, 2)
    )
    print(f"ResNet-50: {one:.1f} requests a second from one thread, {two:.1f} from two")
    results.append(
        holds("  throughput of two, at least 1.8", f"{two / one:.2f}x", two >= 1.8 * one)
    )
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="per measurement")
    parser.add_argument("--side", choices=SIDES, help="only time the net in the current folder")
    args = parser.parse_args()
    if args.side:
        time_here(args.side, Path.cwd(), args.seconds)
        return
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not compare(Path(scratch), args.seconds))


if __name__ == "__main__":
    main()
