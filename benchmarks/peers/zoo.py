"""Times whole models beside real Caffe2 on one thread. Run it with the Python that has Caffe2.

Each folder holds predict_net.pb or .pbtxt, init_net.pb and input.safetensors. Caffe2 runs on the
fastest of its engines, and its time to the first result leaves out starting Python. Doppio's is
that of the whole process.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import time
from functools import partial
from pathlib import Path

from caffe2.proto import caffe2_pb2
from caffe2.python import utils, workspace
from graph import raw, read_tensors
from timing import median_us

AS_PUBLISHED = ("", "")
INT8_ENGINES = [AS_PUBLISHED, ("", "Int8.*"), ("DNNLOWP", "Int8.*"), ("DNNLOWP", "Int8Conv(Relu)?")]


def caffe2_times(folder: Path, engine: str, types: str) -> tuple[float, float]:
    """Milliseconds to the first result, and per run. The types that match get the engine."""
    workspace.ResetWorkspace()
    content = next(folder.glob("predict_net.*")).read_bytes()
    net = utils.TryReadProtoWithClass(caffe2_pb2.NetDef, content)
    net.name = "model"
    for op in net.op:
        op.engine = engine if re.fullmatch(types, op.type) else op.engine
    inputs = read_tensors(folder / "input.safetensors")
    start = time.perf_counter()
    workspace.RunNetOnce((folder / "init_net.pb").read_bytes())
    for name, tensor in inputs.items():
        workspace.FeedBlob(name, raw(tensor))
    workspace.CreateNet(net)
    workspace.RunNet(net.name)
    first = time.perf_counter() - start
    return first * 1e3, median_us(partial(workspace.RunNet, net.name), 0.3) / 1e3


def doppio_figures(doppio: str, folder: Path) -> tuple[float, float, float, float]:
    """The same two times; then the MB that are resident once settled, and those in tensors."""
    model = [
        str(next(folder.glob("predict_net.*"))),
        f"--init_net={folder / 'init_net.pb'}",
        f"--input={folder / 'input.safetensors'}",
        "--threads=1",
    ]
    firsts = []
    for _ in range(3):
        start = time.perf_counter()
        # With its files left open, Python spawns the program instead of forking all of Caffe2.
        subprocess.run([doppio, "run", *model], check=True, capture_output=True, close_fds=False)
        firsts.append(time.perf_counter() - start)
    bench = subprocess.Popen([doppio, "bench", *model, "--json"], stdout=subprocess.PIPE)
    time.sleep(min(firsts) + 0.7)
    (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{bench.pid}/status").read_text())
    result = json.loads(bench.communicate()[0])
    resident, tensors = int(kilobytes) * 1024 / 1e6, result["tensor_bytes"] / 1e6
    return min(firsts) * 1e3, result["median_us"] / 1e3, resident, tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--doppio", required=True, help="the doppio program")
    args = parser.parse_args()
    workspace.GlobalInit(["caffe2", "--caffe2_log_level=3", "--caffe2_omp_num_threads=1"])
    for folder in args.folders:
        is_int8 = b"Int8Conv" in next(folder.glob("predict_net.*")).read_bytes()
        times = []
        for engine, types in INT8_ENGINES if is_int8 else [AS_PUBLISHED] * 2:
            try:
                times.append(caffe2_times(folder, engine, types))
            except RuntimeError:  # An engine may lack an operator's form.
                continue
        peer_first = min(first for first, _ in times)
        peer_run = min(run for _, run in times)
        first, run, resident, tensors = doppio_figures(args.doppio, folder)
        print(
            f"{folder.name:24} run {peer_run:7.2f} / {run:6.2f} ms = {peer_run / run:4.1f}x   "
            f"first result {peer_first:5.0f} / {first:4.0f} ms = {peer_first / first:4.1f}x   "
            f"resident {resident:4.0f} MB, tensors {tensors:4.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
