"""Make a classifier of a pretrained backbone with one `diabolo train` command, and test it in ONNX Runtime.

It learns from a few Fashion-MNIST pictures of each class (Zalando, MIT; Debian's dataset-fashion-mnist), and is
tested on 1,000 others. The backbone, the pictures and the last model stay in the folder.
"""

import argparse
import gzip
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from report import markdown_table

BACKBONES = {"resnet18": 64, "dinov2-small": 56}  # with the sides of their pictures
CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TESTED = 1000


def export(name: str, path: Path) -> None:
    import torch

    if name == "resnet18":
        import timm

        net, outputs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0), ["features"]
    else:
        import transformers

        net = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        outputs = ["last_hidden_state", "pooler_output"]
    x = torch.zeros(1, 3, BACKBONES[name], BACKBONES[name])
    torch.onnx.export(net.eval(), (x,), path, input_names=["x"], output_names=outputs, dynamo=False)


def read_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    pictures, labels = (
        gzip.decompress((folder / f"{split}-{part}-ubyte.gz").read_bytes()) for part in ("images-idx3", "labels-idx1")
    )
    return np.frombuffer(pictures, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def enlarged(picture: NDArray[np.uint8], side: int) -> Image.Image:
    return Image.fromarray(picture).resize((side, side), Image.Resampling.BILINEAR)


def write_classes(folder: Path, data: Path, count: int, side: int) -> None:
    pictures, labels = read_split(data, "train")
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for i, picture in enumerate(pictures[labels == label][:count]):
            enlarged(picture, side).save(folder / name / f"{i}.png")


def accuracy(model: Path, data: Path, side: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, names, right = onnxruntime.InferenceSession(model, options), sorted(CLASSES), 0
    for picture, label in zip(*(part[:TESTED] for part in read_split(data, "t10k"))):
        x = (np.asarray(enlarged(picture, side))[None, ..., None] / 255 - MEAN) / STD
        scores = session.run(None, {"x": x.transpose(0, 3, 1, 2).astype(np.float32)})[0]
        right += names[scores.argmax()] == CLASSES[label]
    return right / TESTED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", choices=BACKBONES, default="resnet18")
    parser.add_argument("--options", action="append", help="of one run, such as --options='--lora 8'; may be repeated")
    parser.add_argument("--pictures", type=int, default=30, help="of each class")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--command", default="build/diabolo")
    given = parser.parse_args()
    side, backbone = BACKBONES[given.backbone], given.folder / f"{given.backbone}.onnx"
    pictures, tuned = given.folder / f"clothes-{side}-{given.pictures}", given.folder / "classifier.onnx"
    if not pictures.exists():
        write_classes(pictures, given.data, given.pictures, side)
    if not backbone.exists():
        export(given.backbone, backbone)
    rows = []
    for options in given.options or ("", "--lora 8", "--only head"):
        words = ["train", backbone, "--inputs", pictures, "--classes", len(CLASSES), *shlex.split(options)]
        words += ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD)), "-o", tuned]
        start = time.perf_counter()
        subprocess.run([given.command, *map(str, words)], check=True)
        seconds = time.perf_counter() - start
        rows.append([options or "None", f"{accuracy(tuned, given.data, side):.3f}", f"{seconds:.0f}"])
    print(*markdown_table([["Options", "Test accuracy", "Seconds"], *rows]), sep="\n")


if __name__ == "__main__":
    main()
