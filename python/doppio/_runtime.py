"""What holds for the whole process: plug-ins and the instruction set."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._loader import native, share_symbols

_simd_target = os.environ.get("DOPPIO_SIMD", "")
if _simd_target:
    native.use_simd_target(_simd_target)


def simd_targets() -> list[str]:
    """Returns the instruction sets that kernels can use on this processor, the best first."""
    return native.simd_targets()


@contextmanager
def simd_target(name: str) -> Iterator[None]:
    """Holds the kernels of all threads to one of `simd_targets()`.

    Weights are packed for a target, so a net must be loaded and run under the same one.
    """
    global _simd_target
    native.use_simd_target(name)
    previous, _simd_target = _simd_target, name
    try:
        yield
    finally:
        _simd_target = previous
        native.use_simd_target(previous)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Loads a shared library of operators. Call it while no other thread loads a net."""
    share_symbols()
    native.load_plugin(os.fspath(path))


def include_folder() -> str:
    """Returns the folder with the C++ headers that a plug-in is compiled against."""
    return str(Path(__file__).with_name("include"))


def memory_in_use() -> int:
    """Returns the bytes that Doppio's tensors and buffers hold, results included."""
    return native.memory_in_use()
