"""Small classifiers and detectors, with the ports and the metadata of the published kinds."""

import numpy as np
from onnx import helper

from conftest import make_model

node = helper.make_node
WEIGHTS = np.random.default_rng(0).normal(0, 4, (3, 7)).astype(np.float32)


def color_classifier(ending=None, shape=(1, 3, 8, 8), weights=WEIGHTS, metadata=None):
    """Scores the picture's mean colour."""
    nodes = [node("GlobalAveragePool", ["x"], ["p"]), node("Flatten", ["p"], ["f"]), node("MatMul", ["f", "w"], ["z"])]
    nodes += [node(ending, ["z"], ["y"])] if ending else []
    model = make_model(nodes, {"x": (np.float32, shape)}, initializers={"w": weights})
    helper.set_model_props(model, metadata or {})
    return model


def giving(outputs, shape=(1, 3, 64, 64), metadata=None, dtype=np.float32):
    """A model whose outputs are these arrays, whatever it is shown."""
    arrays = {name: np.asarray(value) for name, value in outputs.items()}
    arrays = {name: value.astype(np.float32) if value.dtype == float else value for name, value in arrays.items()}
    nodes = [node("Identity", [f"{name}.stored"], [name]) for name in arrays]
    stored = {f"{name}.stored": value for name, value in arrays.items()}
    model = make_model(nodes, {"x": (dtype, shape)}, list(arrays), stored)
    helper.set_model_props(model, metadata or {})
    return model


def export_notes(**more):
    return {"stride": "32", "task": "detect", "imgsz": "[64, 64]", "names": "{0: 'cat', 1: \"dog's\", 2: 'é'}"} | more


def anchors(count=84):
    """Rows of centre, size and three scores: two objects, one of which is found three times, under two classes."""
    rows = np.tile([30.0, 30, 8, 8, 0.01, 0.02, 0.03], (count, 1))
    rows[3], rows[9] = [20, 30, 16, 12, 0.1, 0.875, 0.5], [21, 30, 16, 12, 0, 0.625, 0]
    rows[11], rows[40] = [20, 30, 16, 12, 0.5, 0, 0], [60, 40, 16, 8, 0, 0, 0.75]
    return rows


def yolo():
    return giving({"output0": anchors().T[None]}, metadata=export_notes())
