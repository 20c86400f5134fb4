"""The Python of the README, and the walk-through's server."""

import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from nets import ROOT

import doppio

MLP = ("examples/mlp/predict_net.pbtxt", "examples/mlp/init_net.pbtxt")


@pytest.fixture(autouse=True)
def examples(fresh_workspace):
    shutil.copytree(ROOT / "examples", "examples")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_readme(in_new_process):
    [code] = blocks("README.md", "python")
    assert in_new_process(f"{code}print(prob.shape)") == "(1, 3)"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_walkthrough_serves_a_model():
    model = doppio.Model(*MLP)
    model.save("int8.pbtxt", "int8.safetensors")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    [script] = [text for text in blocks("docs/walkthrough.md", "sh") if "serve.py" in text]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    answer = subprocess.check_output(
        ["bash", "-c", script.replace("8000", str(port))],
        env={**os.environ, "PATH": path, "no_proxy": "*"},
    )
    expected = doppio.Predictor(model).run({"data": [[1, 0, -1, 0, 1, 0, -1, 0]]})["prob"]
    assert json.loads(answer) == {"prob": expected.tolist()}


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"7", b"null", b"{}", b'{"data": [[1]]}', b'{"data": [[1], [1, 2]]}']
    + [b'{"data": null}', b'{"data": {"a": 1}}', b'{"data": "text"}', b'{"data": [[null]]}'],
)
def test_the_server_blames_bad_requests_on_the_client(body):
    answer = runpy.run_path("examples/serve.py")["answer"]
    status, content = answer(doppio.Predictor(*MLP), body)
    assert status == 400
    assert "examples/" not in content["error"]
