"""Checks that includes point one way between the folders of the product. tools/lint calls it."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each may include those before it.
LAYERS = ["proto", "core", "operators", "backends", "tools"]


def folder_of(path: str) -> str:
    """Returns the layer, with the folder directly in it if there is one."""
    if path.startswith("doppio/"):
        return "proto" if path.startswith("doppio/proto/") else "core/include"
    return "/".join(path.split("/")[:-1][:2])


def includes() -> Iterator[tuple[str, str]]:
    for layer in LAYERS:
        for file in sorted((ROOT / layer).rglob("*")):
            if file.suffix in (".cc", ".h"):
                for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                    yield file.relative_to(ROOT).as_posix(), header


def needs(family: str) -> list[str]:
    file = ROOT / family / "family.cmake"
    listed = re.findall(r"set\(needs (.*?)\)", file.read_text() if file.exists() else "")
    return [f"operators/{name}" for name in ["common", *" ".join(listed).split()]]


def faults() -> Iterator[str]:
    folders: TopologicalSorter[str] = TopologicalSorter()
    for file, header in includes():
        source, target = folder_of(file), folder_of(header)
        if source == target:
            continue
        own, other = source.split("/")[0], target.split("/")[0]
        if other not in LAYERS[: LAYERS.index(own) + 1]:
            yield f"{file}: {own}/ must not include {header}"
        elif own == other == "operators" and target not in needs(source):
            yield f"{file}: {header} is of a family that `needs` in its family.cmake does not list"
        else:
            folders.add(source, target)
    try:
        folders.prepare()
    except CycleError as error:
        yield f"folders include each other: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
