"""Signals, forks, threads at exit, plug-ins and the module's symbols, each in a new process."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
from nets import ROOT

import doppio

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's tools")

START = f"""
    import os, signal, sys, threading
    sys.path.insert(0, {str(Path(__file__).parent)!r})
    import numpy as np
    import doppio
    from doppio import core, workspace
    from nets import *
    yes, no = {{"go": np.array(True)}}, {{"go": np.array(False)}}
    model = doppio.Predictor(endless())
    workspace.FeedBlob("go", np.array(True))
    workspace.FeedBlob("x", floats(4))
    relu = one_operator("Relu")
    workspace.CreateNet(relu)
"""


@pytest.mark.parametrize(
    "run",
    [
        "model.run(yes)",
        "model.run(no), model.run(yes)",
        "workspace.RunNetOnce(endless())",
        "workspace.RunNet(relu, 2**60)",
        "workspace.RunPlan(core.execution_step('s', relu, num_iter=2**60))",
        "workspace.RunPlan(core.execution_step('s', [endless(), relu], concurrent_substeps=True))",
    ],
)
def test_ctrl_c_ends_a_run(in_new_process, run):
    # The timer's thread also proves that a run does not hold the GIL.
    script = f"""{START}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        {run}
    except KeyboardInterrupt:
        print(workspace.RunNet(relu), model.run(no)["x"].sum())
    """
    assert in_new_process(script) == "True 4.0"


def test_a_handler_that_does_not_raise_lets_the_run_go_on(in_new_process):
    script = f"""{START}
    calls = []
    def handler(*_):
        calls.append(1)
        if len(calls) == 3:
            raise SystemExit(print("third"))
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        model.run(yes)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert in_new_process(script) == "third"


def test_works_after_a_fork(in_new_process):
    script = f"""{START}
    net, weights, reference = dense(256, 256)
    wide, x = doppio.Predictor(net, weights=weights, threads=3), floats(256, 256)
    want = wide.run([x])["y"]
    if os.fork() == 0:
        sys.exit(not np.array_equal(wide.run([x])["y"], want))
    print(os.wait()[1], np.array_equal(wide.run([x])["y"], want))
    """
    assert in_new_process(script) == "0 True"


def test_exits_cleanly_while_daemon_threads_run(in_new_process):
    script = f"""{START}
    running = threading.Event()
    def serve():
        while True:
            model.run(no)
            running.set()
    for _ in range(3):
        threading.Thread(target=serve, daemon=True).start()
    print(running.wait())
    """
    assert in_new_process(script) == "True"


def test_loads_a_plugin(in_new_process):
    source = ROOT / "examples/custom_operator/soft_shrink.cc"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{doppio.include_folder()}"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", "shrink.so"], check=True)
    script = f"""{START}
    print(core.IsOperator("SoftShrink"))
    doppio.load_plugin("shrink.so")
    op = core.CreateOperator("SoftShrink", "x", "y", threshold=0.25)
    doppio.testing.assert_operator(op, [floats(99)], lambda x: x - x.clip(-0.25, 0.25))
    try:
        predictor_of("SoftShrink", threshold=-1.0)
    except doppio.Error as error:
        print("at least 0" in str(error))
    """
    assert in_new_process(script).split() == ["False", "True"]


def test_the_module_exports_only_doppio_and_needs_no_flags_library(in_new_process):
    listing = ["nm", "--dynamic", "--defined-only", doppio._native.__file__]
    symbols = subprocess.check_output(listing, text=True).splitlines()
    assert [line for line in symbols if "6doppio" not in line][0].endswith("PyInit__native")
    assert sum("6doppio" not in line for line in symbols) == 1
    mapped = in_new_process("import doppio; print(open('/proc/self/maps').read())")
    assert "_native" in mapped and "libglog" not in mapped and "libgflags" not in mapped


def test_another_package_s_global_symbols_do_not_replace_its_libraries(in_new_process):
    Path("other.c").write_text("#include <stdlib.h>\nint cpuinfo_initialize() { abort(); }")
    subprocess.run(["cc", "-shared", "-fPIC", "other.c", "-o", "other.so"], check=True)
    script = f"""
    import ctypes
    ctypes.CDLL("./other.so", ctypes.RTLD_GLOBAL)
    {START}
    print(model.run(no)["x"].sum())
    """
    assert in_new_process(script) == "4.0"


def test_the_stub_lists_what_the_module_has():
    stub = ast.parse(Path(doppio.__file__).with_name("_native.pyi").read_text())

    def public(names):
        return {name for name in names if not name.startswith("_")}

    listed = {node.name: node for node in stub.body if hasattr(node, "name")}
    assert set(listed) == public(dir(doppio._native)) - {"version"}
    for name, node in listed.items():
        if isinstance(node, ast.ClassDef):
            methods = public(item.name for item in node.body if hasattr(item, "name"))
            assert methods == public(dir(getattr(doppio._native, name)))
