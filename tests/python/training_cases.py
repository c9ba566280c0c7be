"""Tiny models and data sets for the tests of `diabolo train`."""

import csv

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from conftest import make_model

PAIRS = ("train", "model.onnx", "--inputs", "x", "--targets", "y", "-o", "out.onnx")
ARRAYS = ("train", "model.onnx", "--inputs", "x.npy", "--targets", "y.npy", "-o", "out.onnx")


def segmenter(classes=1, shape=("N", 1, "H", "W"), tail=()):
    """Conv, BatchNorm, Relu and Conv, and then each operator of `tail`."""
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["a"], pads=[1] * 4),
        helper.make_node("BatchNormalization", ["a", "gamma", "beta", "mean", "var"], ["b"]),
        helper.make_node("Relu", ["b"], ["c"]),
        helper.make_node("Conv", ["c", "w1", "b1"], ["t0"]),
        *(helper.make_node(op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(tail)),
    ]
    weights = {
        "w0": rng.normal(0, 0.3, (8, shape[1], 3, 3)),
        "w1": rng.normal(0, 0.3, (classes, 8, 1, 1)),
        "b1": np.zeros(classes),
        **{name: np.full(8, value) for name, value in {"gamma": 1, "beta": 0, "mean": 0, "var": 1}.items()},
    }
    return make_model(nodes, {"x": (np.float32, shape)}, None, {k: v.astype(np.float32) for k, v in weights.items()})


def linear(weight):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return make_model(node, {"x": (np.float32, (1, len(weight)))}, None, {"w": weight.astype(np.float32)})


def pointwise(axes, gains, biases):
    """One channel to a channel for each gain and bias, along so many free axes."""
    weights = {"w": np.float32(gains).reshape(-1, 1, *[1] * axes), "b": np.float32(biases)}
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"])
    return make_model(node, {"x": (np.float32, ("N", 1, *"DHW"[-axes:]))}, None, weights)


def blocks(count, classes=2, side=16):
    """Noisy pictures of blocks whose brightness tells their class, and those classes."""
    rng = np.random.default_rng(1)
    labels = rng.integers(0, classes, (count, side // 4, side // 4)).repeat(4, 1).repeat(4, 2).astype(np.uint8)
    return (30 + labels * (180 // (classes - 1)) + rng.integers(0, 20, labels.shape)).astype(np.uint8), labels


def save_folder(folder, pictures, extension="png", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for i, picture in enumerate(pictures):
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
            folder / f"{i}.{extension}", **options
        )


def save_pairs(shell, count=6, classes=2, white=1, side=16):
    pictures, labels = blocks(count, classes, side)
    save_folder(shell / "x", pictures)
    save_folder(shell / "y", labels * np.uint8(white))
    return pictures, labels


def read_log(shell, name="out"):
    """The rows, without their times."""
    with (shell / f"{name}.log.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v and k != "seconds"} for row in csv.DictReader(file)]


def weights_of(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}
