"""Runs nets in Caffe2, for compare.py. It reads a folder's name from each line of standard input,
writes the net's outputs to expected.safetensors there, and answers "ran" or "cannot"."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks/peers"))

import numpy as np
from graph import Graph, write_tensors
from peer_caffe2 import fetch, variants
from timing import Unsupported

for line in sys.stdin:
    folder = Path(line.rstrip("\n"))
    graph = Graph.load(folder)
    try:
        next(variants(graph, threads=1))
        outputs = {name: np.asarray(fetch(name)) for name in graph.outputs}
        write_tensors(folder / "expected.safetensors", outputs)
        print("ran", flush=True)
    except (Unsupported, StopIteration, KeyError):  # The last is a type that the file cannot hold.
        print("cannot", flush=True)
