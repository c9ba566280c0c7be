"""A value affects only the outputs that read it. tests/kernels checks each method of convolution for this."""

from itertools import pairwise

import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import load, make_model

VALUES = [np.nan, np.inf, -3.4e38, 1e9, 1e6, -9999]


def convolutions(rng, layers, size=64):
    names = ["x", *(f"h{i}" for i in range(1, layers)), "y"]
    nodes = [helper.make_node("Conv", [a, "w"], [b], pads=[1, 1, 1, 1]) for a, b in pairwise(names)]
    weight = rng.normal(0, 0.06, (32, 32, 3, 3)).astype(np.float32)
    return make_model(nodes, {"x": (np.float32, [1, 32, size, size])}, None, {"w": weight}), weight


def changed_pixels(before, after):
    return ~(np.abs(after - before) <= 0.01).all(axis=(0, 1))


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("scale", [1, 0])
def test_one_value_changes_nine_pixels(rng, value, scale):
    graph, weight = convolutions(rng, 1)
    model, x = load(graph), scale * rng.normal(size=(1, 32, 64, 64)).astype(np.float32)
    assert "Winograd" in [step["kernel"] for step in model.profile({"x": x})]
    before = model.run({"x": x})["y"]
    x[0, 5, 30, 33] = value
    after, readers = model.run({"x": x})["y"], np.zeros((64, 64), bool)
    readers[29:32, 32:35] = True
    assert np.array_equal(changed_pixels(before, after), readers)
    np.testing.assert_allclose(after[0, :, 29:32, 32:35], value * weight[:, 5, ::-1, ::-1], 1e-3, 20)


@pytest.mark.parametrize("value", [np.nan, 1e9])
def test_nine_layers_lose_361_pixels(rng, value):
    model, x = load(convolutions(rng, 9, 40)[0]), rng.normal(size=(1, 32, 40, 40)).astype(np.float32)
    before = model.run({"x": x})["y"]
    x[0, 5, 18, 21] = value
    assert changed_pixels(before, model.run({"x": x})["y"]).sum() == 361


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_size_of_ordinary_data_does_not_change_the_method(rng, scale):
    model, x = load(convolutions(rng, 1)[0]), rng.normal(size=(1, 32, 64, 64)).astype(np.float32).clip(0)
    assert np.array_equal(model.run({"x": x * scale})["y"], model.run({"x": x})["y"] * scale)


@pytest.mark.parametrize("inputs, outputs, kernel, stride", [(32, 32, 4, 2), (8, 1, 3, 2), (16, 3, 4, 2), (4, 1, 2, 3)])
def test_conv_transpose_and_its_input_gradient(rng, inputs, outputs, kernel, stride):
    x = rng.normal(size=(2, inputs, 24, 24)).astype(np.float32)
    weight = rng.normal(size=(inputs, outputs, kernel, kernel)).astype(np.float32)
    dy = rng.normal(size=diabolo.conv_transpose(x, weight, stride=stride, padding=1).shape).astype(np.float32)
    x[1, 2, 9, 14] = dy[1, 0, 20, 20] = np.inf

    def results(dtype):
        own = [array.astype(dtype) for array in (dy, x, weight)]
        dx = diabolo.conv_transpose_backward(*own, stride=stride, padding=1)[0]
        return diabolo.conv_transpose(*own[1:], stride=stride, padding=1), dx

    for found, right in zip(results(np.float32), results(np.float64)):
        np.testing.assert_allclose(found, right, 0, 0.01, equal_nan=False)


@pytest.mark.parametrize("backend", ["cpu", "reference", "gpu", "gl"])
@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("op, mode", [("Resize", "cubic"), ("Resize", "linear"), ("GridSample", "bilinear")])
def test_a_tap_of_weight_zero_reads_nothing(rng, backend, channels, op, mode):
    """Every other output, and each point of the grid, falls on a pixel."""
    if op == "Resize":
        node = helper.make_node(op, ["x", "", "a"], ["y"], mode=mode, coordinate_transformation_mode="asymmetric")
        argument, step = np.float32([1, 1, 2, 2]), 2
    else:
        node = helper.make_node(op, ["x", "a"], ["y"], align_corners=1)
        argument, step = np.stack(np.meshgrid(*2 * [np.linspace(-1, 1, 9, dtype=np.float32)]), -1)[None], 1
    x = rng.normal(size=(1, channels, 9, 9)).astype(np.float32)
    x[0, 0, 4, 5] = np.nan
    model = load(make_model([node], {"x": (np.float32, x.shape)}, None, {"a": argument}), backend=backend)
    np.testing.assert_allclose(model.run({"x": x})["y"][:, :, ::step, ::step], x, 0, 1e-6)
