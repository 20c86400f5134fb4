"""Takes a photograph through a classifier and a detector, and draws the labels, boxes and masks.

It needs the doppio package and Pillow. The defaults suit two models of Caffe2's zoo, the int8
MobileNet v2 and Mask R-CNN2Go:

    python annotate.py cat.jpg annotated.png \\
        --classifier mobilenet/predict_net.pb mobilenet/init_net.pb \\
        --detector mask_rcnn_2go/model.pb mask_rcnn_2go/model_init.pb
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageOps

import doppio

CLASSIFIER_SIDE = 224
DETECTOR_SHORT_SIDE, DETECTOR_LONG_SIDE = 320, 640
# The order of the channels, and the mean and deviation of red, green and blue.
COLORS = {
    "bgr": ([2, 1, 0], (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)),
    "rgb": ([0, 1, 2], (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)),
    "caffe": ([2, 1, 0], (123, 117, 104), (1, 1, 1)),
    "raw": ([2, 1, 0], (0, 0, 0), (1, 1, 1)),
}


class Detection(NamedTuple):
    category: int
    score: float
    box: tuple[int, int, int, int]  # Left, top, right and bottom, in the photograph's pixels.
    mask: np.ndarray | None  # Probabilities on a small grid that covers the box.


def to_batch(image: Image.Image, colors: str) -> np.ndarray:
    """Returns the image as a float batch of one, in NCHW order."""
    order, mean, deviation = COLORS[colors]
    pixels = (np.asarray(image) - np.array(mean)) / np.array(deviation)
    return pixels[:, :, order].transpose(2, 0, 1)[np.newaxis].astype(np.float32)


def classify(model: doppio.Predictor, photo: Image.Image, colors: str) -> list[tuple[int, float]]:
    """Returns the five best classes of the photograph's central square, with their scores."""
    square = ImageOps.fit(photo, (CLASSIFIER_SIDE, CLASSIFIER_SIDE), Image.BILINEAR)
    output = model.run([to_batch(square, colors)])[model.outputs[0].name]
    scores = (output.dequantize() if isinstance(output, doppio.QuantizedArray) else output).ravel()
    return [(int(i), float(scores[i])) for i in np.argsort(-scores, kind="stable")[:5]]


def detect(model: doppio.Predictor, photo: Image.Image, colors: str) -> list[Detection]:
    """Runs a model that has the inputs and outputs of Detectron's exports."""
    scale = min(DETECTOR_SHORT_SIDE / min(photo.size), DETECTOR_LONG_SIDE / max(photo.size))
    width, height = (max(1, round(side * scale)) for side in photo.size)
    batch = to_batch(photo.resize((width, height), Image.BILINEAR), colors)
    # With a scale of 1 in im_info, the boxes are in the resized image's pixels.
    outputs = model.run({"data": batch, "im_info": np.array([[height, width, 1]], np.float32)})
    masks = outputs.get("mask_fcn_probs")  # For each box, one mask for each class.
    detections = []
    for i, score in enumerate(outputs["score_nms"]):
        category = int(outputs["class_nms"][i])
        left, top, right, bottom = (round(float(x) / scale) for x in outputs["bbox_nms"][i])
        mask = None if masks is None else masks[i, category]
        detections.append(Detection(category, float(score), (left, top, right, bottom), mask))
    return detections


def write_text(image: Image.Image, corner: tuple[int, int], text: str) -> None:
    draw = ImageDraw.Draw(image)
    draw.rectangle(draw.textbbox(corner, text), fill="black")
    draw.text(corner, text, fill="white")


def draw_detection(image: Image.Image, found: Detection, label: str) -> None:
    color = ImageColor.getrgb(f"hsv({found.category * 137 % 360}, 100%, 100%)")
    left, top, right, bottom = found.box
    if found.mask is not None:
        size = (right - left + 1, bottom - top + 1)
        inside = np.asarray(Image.fromarray(found.mask).resize(size, Image.BILINEAR)) > 0.5
        image.paste(color, (left, top), Image.fromarray(inside * np.uint8(110)))
    ImageDraw.Draw(image).rectangle(found.box, outline=color, width=2)
    write_text(image, (left + 4, max(top, bottom - 16)), label)


def read_names(path: Path | None) -> dict[int, str]:
    return dict(enumerate(path.read_text("utf-8-sig").splitlines())) if path else {}


def make_label(names: dict[int, str], category: int, score: float) -> str:
    return f"{names.get(category, f'class {category}')}: {score:.3f}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photograph", type=Path)
    parser.add_argument("output", type=Path, help="the picture to write")
    for model, colors in (("classifier", "bgr"), ("detector", "raw")):
        parser.add_argument(f"--{model}", nargs=2, metavar=("PREDICT_NET", "INIT_NET"))
        parser.add_argument(
            f"--{model}-names", type=Path, help="a file with a name on each line, from class 0 on"
        )
        parser.add_argument(
            f"--{model}-colors",
            choices=COLORS,
            default=colors,
            help="bgr and rgb are standardized, caffe is BGR less its means, and raw is BGR from "
            "0 to 255 (default: %(default)s)",
        )
    parser.add_argument("--threshold", type=float, default=0.5, help="the least score of a box")
    arguments = parser.parse_args()
    if not arguments.classifier and not arguments.detector:
        parser.error("give --classifier, --detector or both")
    if arguments.output.exists() and arguments.output.samefile(arguments.photograph):
        parser.error("the output would overwrite the photograph")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    photo = ImageOps.exif_transpose(Image.open(arguments.photograph)).convert("RGB")
    picture = photo.copy()
    if arguments.detector:
        names = read_names(arguments.detector_names)
        detector = doppio.Predictor(*arguments.detector)
        for found in detect(detector, photo, arguments.detector_colors):
            if found.score >= arguments.threshold:
                label = make_label(names, found.category, found.score)
                print(f"{label} at {found.box}")
                draw_detection(picture, found, label)
    if arguments.classifier:
        names = read_names(arguments.classifier_names)
        classifier = doppio.Predictor(*arguments.classifier)
        best = classify(classifier, photo, arguments.classifier_colors)
        text = "\n".join(make_label(names, category, score) for category, score in best)
        print(text)
        write_text(picture, (4, 4), text)
    picture.save(arguments.output)


if __name__ == "__main__":
    try:
        main()
    except (doppio.Error, OSError) as error:
        sys.exit(str(error))
