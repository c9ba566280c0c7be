"""ConvTranspose in ONNX files: every version, the padding rules, and what is fused after it."""

import re

import numpy as np
import pytest
from onnx import helper

import batch_norm_reference
import conv_transpose_reference as reference
import diabolo
from batch_norm_reference import TOLERANCES
from conftest import load, make_model, relative_error, run_nodes
from conv_transpose_reference import Layer, large_layer, layer_of, small_layer

pytestmark = pytest.mark.usefixtures("isa")
at_each_opset = pytest.mark.parametrize("opset", [1, 11, 22])
on_each_backend = pytest.mark.parametrize("backend", ["cpu", "gpu", "gl", "reference"])


def node_of(layer, **attributes):
    parameters = {"weight": layer.weight} | ({} if layer.bias is None else {"bias": layer.bias})
    return helper.make_node("ConvTranspose", ["x", *parameters], ["y"], "up", **attributes), parameters


def run(layer, opset=22, backend="cpu", threads=2, **attributes):
    node, parameters = node_of(layer, **attributes)
    return run_nodes(node, {"x": layer.x}, None, parameters, opset, backend=backend, threads=threads)[0]


def worked_layer(bias=None):
    return Layer(np.float32([[[1, 2]]]), np.float32([[[1, 10, 100]]]), bias, {})


@at_each_opset
@on_each_backend
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"kernel_shape": [3], "auto_pad": "VALID"}, [1, 10, 102, 20, 200]),
        ({"auto_pad": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"auto_pad": "SAME_LOWER"}, [10, 102, 20, 200]),
        ({"output_shape": [4]}, [10, 102, 20, 200]),
        ({"output_shape": [1, 1, 4]}, [10, 102, 20, 200]),
        ({"output_shape": [4], "auto_pad": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"output_shape": [4], "pads": [0, 1]}, [10, 102, 20, 200]),
        ({"output_shape": [6]}, [1, 10, 102, 20, 200, 0]),
        ({"output_shape": [9]}, [1, 10, 102, 20, 200, 0, 0, 0, 0]),
        ({"dilations": [3]}, [1, 0, 2, 10, 0, 20, 100, 0, 200]),
        ({"pads": [1, 1], "output_padding": [1]}, [10, 102, 20, 200]),
        ({"pads": [2, 0]}, [102, 20, 200]),
        ({"dilations": [3], "pads": [2, 2], "output_padding": [2]}, [2, 10, 0, 20, 100, 0, 200]),
        ({"auto_pad": "SAME_UPPER", "output_padding": [1]}, [10, 102, 20, 200]),
        ({"auto_pad": "SAME_LOWER", "output_padding": [1]}, [10, 102, 20, 200]),
        ({"auto_pad": "SAME_UPPER", "strides": [5]}, [1, 10, 100, 0, 0, 2, 20, 200, 0, 0]),
        ({"auto_pad": "SAME_LOWER", "strides": [5]}, [1, 10, 100, 0, 0, 2, 20, 200, 0, 0]),
    ],
)
def test_worked_cases(opset, backend, attributes, expected):
    attributes = {"strides": [2]} | attributes
    assert run(worked_layer(), opset, backend, **attributes).tolist() == [[expected]]
    with_bias = run(worked_layer(np.float32([4])), opset, backend, **attributes)
    assert with_bias.tolist() == [[[value + 4 for value in expected]]]


@on_each_backend
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_random_layers(rng, backend, dtype):
    for _ in range(40 if dtype == np.float32 else 10):
        layer = small_layer(rng, dtype)
        y = run(layer, backend=backend, **layer.attributes())
        assert y.dtype == dtype
        assert relative_error(y, layer.expected()) <= TOLERANCES[dtype], str(layer)


def test_large_layers_have_the_same_bits_on_any_thread_count(rng):
    for _ in range(10):
        layer = large_layer(rng, np.float32)
        results = [run(layer, threads=threads, **layer.attributes()) for threads in (1, 2, 5)]
        assert relative_error(results[0], layer.expected()) <= 1e-4, str(layer)
        assert len({y.tobytes() for y in results}) == 1, str(layer)


def cropped(layer, sizes, starts):
    """`sizes` positions from `starts` of the result without padding, which has the bias past its end."""
    full = reference.forward(layer.x, layer.weight, None, **layer.geometry | {"padding": 0})
    extended = np.pad(full, [(0, 0), (0, 0), *((0, size) for size in sizes)])
    y = extended[(..., *map(slice, starts, starts + sizes))]
    return y if layer.bias is None else y + layer.bias.reshape(-1, *[1] * len(sizes))


@at_each_opset
@pytest.mark.parametrize("rule", ["pads", "output_shape", "SAME_UPPER", "SAME_LOWER"])
def test_random_padding(opset, rule):
    rng = np.random.default_rng(opset)
    for _ in range(20):
        layer = small_layer(rng, np.float32)
        layer.geometry["padding"] = [0] * (layer.x.ndim - 2)
        attributes, shape = layer.attributes(), layer.expected().shape
        full = np.array(shape[2:])
        sizes = np.multiply(layer.x.shape[2:], attributes["strides"]) if "SAME" in rule else rng.integers(1, full + 6)
        excess = np.maximum(full - sizes, 0)
        starts = excess // 2 if rule == "SAME_UPPER" else excess - excess // 2
        del attributes["pads"]
        if rule == "pads":
            sizes, starts = full - excess, rng.integers(0, excess + 1)
            attributes["pads"] = [*starts, *(excess - starts)]
        elif rule == "output_shape":
            attributes["output_shape"] = [*shape[: rng.choice([0, 2])], *sizes]
        else:
            attributes["auto_pad"] = rule
        assert relative_error(run(layer, opset, **attributes), cropped(layer, sizes, starts)) <= 1e-4, str(layer)


def with_batch_norm(rng, layer, source, *between):
    """The nodes and parameters of the layer and then a BatchNorm of `source`, and that BatchNorm's formula."""
    node, parameters = node_of(layer, **layer.attributes())
    channels = layer.weight.shape[1] * layer.geometry["groups"]
    own = {name: rng.uniform(0.5, 2, channels).astype(np.float32) for name in ("gamma", "beta", "mean", "var")}
    norm = helper.make_node("BatchNormalization", [source, *own], ["z"])
    return [node, *between, norm], parameters | own, lambda y: batch_norm_reference.forward(y, **own)


FUSED_LAYERS = [((2, 6, 5, 7), 15, 3), ((1, 20, 9, 8), 20, 20), ((2, 5, 13), 3, 1), ((1, 64, 22, 25), 48, 2)]
on_fused_layers = pytest.mark.parametrize(("shape", "outputs", "groups"), FUSED_LAYERS)


@at_each_opset
@on_fused_layers
def test_batch_norm_is_fused_without_changing_the_weights(rng, opset, shape, outputs, groups):
    layer = layer_of(rng, shape, outputs, 4, 2, 1, groups=groups)
    nodes, parameters, normalise = with_batch_norm(rng, layer, "y")
    model = load(make_model(nodes, {"x": layer.x}, None, parameters, opset))
    for _ in range(2):
        assert relative_error(model.run({"x": layer.x})["z"], normalise(layer.expected())) <= 1e-4
    assert {step["op"] for step in model.profile({"x": layer.x})} <= {"ConvTranspose", "Copy"}
    for name, value in model.variables().items():
        np.testing.assert_array_equal(value, parameters[name])


@on_fused_layers
@pytest.mark.parametrize("reader", ["output", "node", "same weight"])
def test_batch_norm_when_something_else_reads_the_convolution(rng, shape, outputs, groups, reader):
    layer = layer_of(rng, shape, outputs, 4, 2, 1, groups=groups)
    nodes, parameters, normalise = with_batch_norm(rng, layer, "y")
    if reader == "node":
        nodes.append(helper.make_node("Neg", ["y"], ["other"]))
    elif reader == "same weight":
        nodes.append(helper.make_node("ConvTranspose", nodes[0].input, ["other"], **layer.attributes()))
    z, other = run_nodes(nodes, {"x": layer.x}, ["z", "y" if reader == "output" else "other"], parameters)
    assert relative_error(z, normalise(layer.expected())) <= 1e-4
    assert relative_error(-other if reader == "node" else other, layer.expected()) <= 1e-4


@on_fused_layers
@pytest.mark.parametrize("is_residual", [False, True])
def test_add_and_then_batch_norm(rng, shape, outputs, groups, is_residual):
    layer = layer_of(rng, shape, outputs, 4, 2, 1, groups=groups)
    y = layer.expected()
    added = rng.standard_normal(y.shape if is_residual else (1, outputs, *[1] * (y.ndim - 2)), np.float32)
    nodes, parameters, normalise = with_batch_norm(rng, layer, "sum", helper.make_node("Add", ["y", "added"], ["sum"]))
    inputs = {"x": layer.x}
    (inputs if is_residual else parameters)["added"] = added
    assert relative_error(run_nodes(nodes, inputs, None, parameters)[0], normalise(y + added)) <= 1e-4


@at_each_opset
@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (
            {"strides": [2], "output_padding": [2]},
            "output padding [2] must be below the stride [2] or the dilation [1]",
        ),
        ({"kernel_shape": [2]}, "kernel_shape is [2], but the weight's kernel is [3]"),
        ({"output_shape": [1, 4]}, 'output_shape has 2 values, expected 1 for "x" of shape [1, 1, 2]'),
        ({"pads": [3, 2]}, "padding takes 5 of the 4 positions on axis 2"),
        ({"auto_pad": "SAME"}, "expected one of: NOTSET SAME_UPPER SAME_LOWER VALID"),
        ({"group": 2}, "groups (2) must divide the 1 channels"),
    ],
)
def test_errors(opset, attributes, message):
    with pytest.raises(diabolo.Error, match=f'node "up".*{re.escape(message)}'):
        run(worked_layer(), opset, **attributes)
