"""Times reading and writing weights beside real Caffe2. Run it with the Python that has Caffe2.

Both sides read Caffe2's files from the page cache, and Caffe2 must read Doppio's back unchanged.
A minidb goes through Load and Save. To read a net is to parse and run it; to write one is to
serialize a net that is already built; to export one is to build it from blobs as well, which
Caffe2 does in Python, as it does all work on text.

Doppio flushes what it writes to the disk, and Caffe2 does not. So Caffe2's writers are timed both
with an fsync after them and without. Every write makes a new file and renames it over the last.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace
from caffe2.python.predictor import mobile_exporter
from google.protobuf import text_format

ROUNDS = 5
# The syntax of the nets, the number of tensors, and the elements in each.
SIZES = {
    "large": ("binary", 4, 2_000_000),
    "tiny": ("binary", 10_000, 16),
    "text": ("text", 200, 100),
}
MAKERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "float": lambda random, size: random.standard_normal(size, np.float32),
    "uint8": lambda random, size: random.integers(0, 256, size, np.uint8),
    "int32": lambda random, size: random.integers(-1000, 1_000_000, size, np.int32),
}
Times = tuple[float, float]  # Milliseconds with an fsync, and without.


def time_reader(read: Callable[[], object]) -> Times:
    times = []
    for _ in range(ROUNDS):
        workspace.ResetWorkspace()
        start = time.perf_counter()
        read()
        times.append((time.perf_counter() - start) * 1e3)
    return min(times), min(times)


def time_writer(write: Callable[[], object], path: str, rounds: int = ROUNDS) -> Times:
    """`write` makes the file "new"."""
    flushed, cached = [], []
    for _ in range(rounds):
        start = time.perf_counter()
        write()
        cached.append((time.perf_counter() - start) * 1e3)
        with open("new", "rb") as file:
            os.fsync(file)
        os.replace("new", path)
        flushed.append((time.perf_counter() - start) * 1e3)
    return min(flushed), min(cached)


def minidb_operator(kind: str, inputs: list[str], path: str, **args: int) -> Callable[[], object]:
    op = core.CreateOperator(kind, inputs, [], db=path, db_type="minidb", **args)
    return partial(workspace.RunOperatorOnce, op.SerializeToString())


def build_net(names: list[str]) -> caffe2_pb2.NetDef:
    net = caffe2_pb2.NetDef()
    for name in names:
        mobile_exporter.add_tensor(net, name, workspace.FetchBlob(name))
    return net


def write_net(net: caffe2_pb2.NetDef, is_text: bool) -> None:
    Path("new").write_bytes(str(net).encode() if is_text else net.SerializeToString())


def read_net(path: str) -> None:
    content = Path(path).read_bytes()
    is_text = path.endswith(".pbtxt")
    workspace.RunNetOnce(text_format.Parse(content, caffe2_pb2.NetDef()) if is_text else content)


def caffe2_times(names: list[str], is_text: bool) -> dict[str, Times]:
    kind, path = ("text net", "caffe2.pbtxt") if is_text else ("init net", "caffe2.pb")
    net = build_net(names)
    return {
        "minidb write": time_writer(minidb_operator("Save", names, "new"), "caffe2.minidb"),
        f"{kind} write": time_writer(lambda: write_net(net, is_text), path),
        f"{kind} export": time_writer(lambda: write_net(build_net(names), is_text), path, rounds=1),
        "minidb read": time_reader(minidb_operator("Load", [], "caffe2.minidb", load_all=1)),
        f"{kind} read": time_reader(partial(read_net, path)),
    }


def check_doppios_files(tensors: dict[str, np.ndarray]) -> None:
    for path in map(str, Path().glob("doppio.*")):
        workspace.ResetWorkspace()
        if path.endswith(".minidb"):
            minidb_operator("Load", [], path, load_all=1)()
        else:
            read_net(path)
        for name, tensor in tensors.items():
            loaded = workspace.FetchBlob(name)
            assert loaded.dtype == tensor.dtype and np.array_equal(loaded, tensor), (path, name)


def compare(program: Path, size: str, dtype: str) -> None:
    syntax, count, elements = SIZES[size]
    random = np.random.default_rng(0)
    tensors = {f"layer{i}_w": MAKERS[dtype](random, elements) for i in range(count)}
    workspace.ResetWorkspace()
    for name, tensor in tensors.items():
        workspace.FeedBlob(name, tensor)
    theirs = caffe2_times(list(tensors), syntax == "text")
    lines = subprocess.check_output([program, syntax], text=True, close_fds=False).splitlines()
    check_doppios_files(tensors)
    for job, number in (line.split(": ") for line in lines):
        ours, (flushed, cached) = float(number), theirs[job]
        row = f"{size + '/' + dtype:12} {job:16} {flushed:7.1f} / {ours:5.1f} ms"
        unflushed = "" if job.endswith("read") else f"   Caffe2 without fsync {cached:7.1f} ms"
        print(f"{row} = {flushed / ours:5.1f}x{unflushed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file_speed", type=Path, help="the program of that name")
    parser.add_argument("rows", nargs="?", default="*", help="a pattern such as 'large/*'")
    args = parser.parse_args()
    program = args.file_speed.resolve()
    workspace.GlobalInit(["caffe2", "--caffe2_log_level=3"])
    for size in SIZES:
        for dtype in MAKERS:
            if fnmatch(f"{size}/{dtype}", args.rows):
                with tempfile.TemporaryDirectory() as folder:
                    os.chdir(folder)
                    compare(program, size, dtype)


if __name__ == "__main__":
    main()
