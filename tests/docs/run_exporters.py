#!/usr/bin/env python3
"""Follows docs/walkthrough.md along each route that needs Caffe2 or PyTorch.

Usage: run_exporters.py PROGRAM

`benchmarks/peers/setup caffe2 export` installs the two frameworks.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

from run_blocks import BLOCK, ROOT, Shell

PEERS = Path(os.environ.get("DOPPIO_PEERS", Path.home() / ".cache/doppio-peers"))
# Each route's heading, and the environment whose Python it needs.
ROUTES = {
    "From Caffe2's mobile_exporter": "caffe2",
    "From Caffe2's predictor_exporter": "caffe2",
    "From PyTorch": "export",
}


def follow(route, page, shell):
    """Saves all the Python files, and runs the route with the common steps. Returns any fault."""
    assert f"\n### {route}\n" in page, f"the page has no route {route!r}"
    for section in re.split(r"^(?=##+ )", page, flags=re.MULTILINE):
        on_route = section.startswith(f"### {route}\n")
        for runner, language, text in BLOCK.findall(section):
            if language == "python":
                shell.save(text)
            common = not runner and not section.startswith("###")
            if language == "sh" and (on_route or common) and (fault := shell.run(text)):
                return f"{text}{fault}"
    return None


def main(program):
    page = (ROOT / "docs/walkthrough.md").read_text()
    failed = False
    for route, peer in ROUTES.items():
        with tempfile.TemporaryDirectory() as scratch:
            fault = follow(route, page, Shell(scratch, program, PEERS / peer / "bin/python"))
        print(f"{route}: {fault or 'passed'}")
        failed |= fault is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
