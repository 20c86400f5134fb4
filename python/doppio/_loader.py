"""Imports the extension module so that it and other packages' libraries leave each other alone."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["native", "share_symbols"]


def _malloc_is_replaced() -> bool:
    # Not malloc itself, for which a program that takes its address has a stub of its own.
    functions = [ctypes.CDLL(library).posix_memalign for library in (None, "libc.so.6")]
    return len({ctypes.cast(function, ctypes.c_void_p).value for function in functions}) > 1


@contextmanager
def _own_libraries_first() -> Iterator[None]:
    """Caffe2 and PyTorch make their Protobuf and cpuinfo global, and those must not replace ours.

    RTLD_DEEPBIND would also bypass a preloaded allocator, which is worse. Only glibc has the flag.
    """
    if sys.platform != "linux" or not hasattr(os, "RTLD_DEEPBIND") or _malloc_is_replaced():
        yield
        return
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_DEEPBIND)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)


def share_symbols() -> None:
    """Lets plug-ins find the library, which is inside the extension module."""
    ctypes.CDLL(native.__file__, ctypes.RTLD_GLOBAL)


from . import _arrays  # noqa: E402, F401 (NumPy must be loaded with the usual flags)

with _own_libraries_first():
    from . import _native as native

native.set_main_thread(threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: native.set_main_thread(threading.get_ident()))
