"""Checks that includes point one way between the folders of the product. tools/lint calls it."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each may include those of a lower rank, and itself.
RANKS = {
    "proto": 0,
    "core": 1,
    "kernels": 2,
    "operators": 3,
    "passes": 4,
    "interop": 5,
    "cli": 6,
    "python": 6,
}
# The layers whose folders a selective build may leave out.
OPTIONAL = ("kernels", "operators", "passes")


def folder_of(path: str) -> str:
    """Returns the layer, with the folder directly in it if there is one."""
    if path.startswith("doppio/"):
        return "proto" if path.startswith("doppio/proto/") else "core/include"
    return "/".join(path.split("/")[:-1][:2])


def includes() -> Iterator[tuple[str, str]]:
    for layer in RANKS:
        for file in sorted((ROOT / layer).rglob("*")):
            if file.suffix in (".cc", ".h"):
                for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                    yield file.relative_to(ROOT).as_posix(), header


def listed(family: str, variable: str) -> list[str]:
    """Returns the value of a variable in the family's family.cmake."""
    text = "".join(file.read_text() for file in ROOT.glob(f"*/{family}/family.cmake"))
    return " ".join(re.findall(rf"set\({variable} (.*?)\)", text)).split()


def built_with(family: str) -> set[str]:
    """Returns the folders that every build with this family has."""
    folders = {"passes"}
    families = ["common", family]
    for name in families:
        families += [other for other in listed(name, "needs") if other not in families]
        folders |= {f"{layer}/{name}" for layer in OPTIONAL}
        folders |= {f"kernels/{other}" for other in listed(name, "kernels")}
    return folders


def faults() -> Iterator[str]:
    folders: TopologicalSorter[str] = TopologicalSorter()
    for file, header in includes():
        source, target = folder_of(file), folder_of(header)
        if source == target:
            continue
        (own, _, family), other = source.partition("/"), target.split("/")[0]
        if other != own and RANKS.get(other, len(RANKS)) >= RANKS[own]:
            yield f"{file}: {own}/ must not include {header}"
        elif own in OPTIONAL and other in OPTIONAL and target not in built_with(family):
            yield f"{file}: add the folder of {header} to `needs` or `kernels` in family.cmake"
        else:
            folders.add(source, target)
    try:
        folders.prepare()
    except CycleError as error:
        yield f"folders include each other: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
