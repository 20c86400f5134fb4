"""The example that annotates a photograph, on models whose answers are known."""

import runpy
import sys

import numpy as np
import pytest
from nets import ROOT

import doppio

Image = pytest.importorskip("PIL.Image")

CLASSIFIER = """
op { type: "AveragePool" input: "data" output: "scores" arg { name: "global_pooling" i: 1 } }
"""
DETECTOR = """
op { type: "Copy" input: "score" output: "score_nms" }
op { type: "Copy" input: "box" output: "bbox_nms" }
op { type: "Copy" input: "category" output: "class_nms" }
op { type: "Copy" input: "mask" output: "mask_fcn_probs" }
op { type: "Shape" input: "data" output: "shape" }
op { type: "Copy" input: "im_info" output: "info" }
"""


def test_draws_the_box_and_its_mask_at_the_photographs_scale(tmp_path, monkeypatch, capsys):
    Image.new("RGB", (160, 160), "blue").save("photo.png")
    masks = np.zeros((2, 3, 4, 4), np.float32)
    masks[0, 2, :, :2] = 1
    weights = {
        "score": np.float32([0.75, 0.25]),
        "box": np.float32([[80, 160, 240, 300], [0, 0, 9, 9]]),
        "category": np.float32([2, 1]),
        "mask": masks,
    }
    doppio.write_tensors("weights.safetensors", weights)
    doppio.convert("weights.safetensors", "init.pb")
    (tmp_path / "classifier.pbtxt").write_text(CLASSIFIER)
    (tmp_path / "detector.pbtxt").write_text(DETECTOR)
    (tmp_path / "names.txt").write_text("blue\ngreen\nred\n")
    command = (
        "annotate.py photo.png out.png --classifier classifier.pbtxt init.pb "
        "--classifier-names names.txt --detector detector.pbtxt init.pb"
    )
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "examples/photograph/annotate.py"), run_name="__main__")

    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["class 2: 0.750 at (40, 80, 120, 150)", "blue: 2.639"]
    picture = Image.open("out.png")
    assert picture.getpixel((55, 100)) != (0, 0, 255)
    assert picture.getpixel((105, 100)) == (0, 0, 255)
