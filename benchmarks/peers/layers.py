#!/usr/bin/python3 -B
"""Draws convolutions at random, and lists those on which Doppio does worst beside its peers."""

from __future__ import annotations

import argparse
import statistics
import sys

from compare import PEERS, measure, print_header
from odd_workloads import any_layer
from sides import add_flags, save_table, start_peer
from workloads import Builder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doppio", required=True, help="the doppio program")
    add_flags(parser, seconds=0.05)
    parser.add_argument("--rounds", type=int, default=2, help="each side keeps its best median")
    parser.add_argument("--layers", type=int, default=100, help="how many to draw")
    parser.add_argument("--worst", type=int, default=10, help="how many to list")
    parser.add_argument("--each", type=float, default=0, help="fail if a layer is below this")
    args = parser.parse_args()

    peers = {name: start_peer(name, args) for name in PEERS}
    print_header(args)
    rows = {}
    for index in range(args.layers):
        graph = Builder(args.seed)
        description = any_layer(graph, index)
        rows[f"{index}: {description}"] = measure(f"layer {index}", graph, peers, args)
    if args.json:
        save_table(args, {name: row._asdict() for name, row in rows.items()})
    for name in sorted(rows, key=lambda name: rows[name].speed_up)[: args.worst]:
        print(f"{rows[name].speed_up:.2f}x  layer {name}")
    speed_ups = [row.speed_up for row in rows.values()]
    mean = statistics.geometric_mean(speed_ups) if all(speed_ups) else 0.0
    print(f"over the fastest peer: geomean {mean:.2f}x of {len(rows)} layers")
    sys.exit(not mean or min(speed_ups) < args.each)


if __name__ == "__main__":
    main()
