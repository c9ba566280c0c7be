"""Winograd's method with 16-bit points. tests/kernels checks it with floats."""

from itertools import cycle

import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import load, make_model, relative_error

# The operator, the input's shape, the outputs, the kernel and the other attributes.
LAYERS = {
    "two runs": ("Conv", (1, 264, 15, 16), 72, (3, 3), {"pads": [1, 1, 1, 1]}),
    "strided": ("Conv", (2, 93, 32, 30), 128, (4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "transposed": ("ConvTranspose", (1, 128, 16, 15), 93, (4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "groups": ("Conv", (1, 192, 16, 16), 128, (3, 3), {"group": 2, "dilations": [2, 2], "pads": [2, 2, 2, 2]}),
    "volume": ("Conv", (2, 64, 5, 8, 12), 96, (3, 3, 3), {"strides": [2, 1, 1], "pads": [1] * 6}),
    "signal": ("Conv", (1, 160, 300), 128, (3,), {"dilations": [3], "pads": [3, 3]}),
    "long kernel": ("Conv", (1, 96, 300), 64, (11,), {"pads": [5, 5]}),
}


def weight_shape(name):
    op, shape, outputs, kernel, attributes = LAYERS[name]
    inputs = shape[1] // attributes.get("group", 1)
    return (outputs, inputs, *kernel) if op == "Conv" else (inputs, outputs, *kernel)


def kernels_of(model, x):
    return " ".join(step["kernel"] for step in model.profile({"x": x}))


def float_layer(rng, name):
    op, shape, _, _, attributes = LAYERS[name]
    x, weight = (rng.standard_normal(own, np.float32) for own in (shape, weight_shape(name)))
    graph = make_model(helper.make_node(op, ["x", "w"], ["y"], **attributes), {"x": x}, None, {"w": weight})
    fast = load(graph, precision="fast", threads=1)
    if "int16" not in kernels_of(fast, x):
        pytest.skip("16-bit operands do not pay on this processor")
    assert "Winograd" in kernels_of(fast, x)
    return graph, fast, x


@pytest.mark.parametrize("name", LAYERS)
def test_fast_is_close_at_any_scale_and_the_same_on_any_threads(rng, name):
    graph, fast, x = float_layer(rng, name)
    expected = load(graph, winograd=False).run({"x": x})["y"]
    for scale in (1, 2.0**-80, 2.0**80):
        assert relative_error(fast.run({"x": x * scale})["y"], expected * scale) < 2e-3
    assert np.array_equal(load(graph, precision="fast", threads=5).run({"x": x})["y"], fast.run({"x": x})["y"])


@pytest.mark.parametrize("name", LAYERS)
def test_fast_keeps_a_nan_or_an_infinity_to_its_readers(rng, name):
    graph, fast, x = float_layer(rng, name)
    x.flat[rng.choice(x.size, 3)] = np.nan, np.inf, -np.inf
    found, expected = fast.run({"x": x})["y"], load(graph, winograd=False).run({"x": x})["y"]
    np.testing.assert_allclose(found, expected, 0, 2e-3 * np.abs(expected[np.isfinite(expected)]).max())


def integer_layer(name, x_zero, weight, weight_zero):
    """The sums, which a scale of 1 leaves as they are."""
    op, shape, _, _, attributes = LAYERS[name]
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "one", "x_zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "ones", "w_zero"], ["b"], axis=int(op != "Conv")),
        helper.make_node(op, ["a", "b"], ["y"], **attributes),
    ]
    constants = {"one": np.float32(1), "ones": np.ones(weight_zero.shape, np.float32)}
    constants |= {"x_zero": x_zero, "w": weight, "w_zero": weight_zero}
    return make_model(nodes, {"x": (x_zero.dtype, shape)}, None, constants)


def exact_sums(name, x, weight):
    """Of integers whose partial sums stay below 2^24, as random ones do."""
    op, _, _, _, attributes = LAYERS[name]
    x, weight = x.astype(np.float32), weight.astype(np.float32)
    graph = make_model(helper.make_node(op, ["x", "w"], ["y"], **attributes), {"x": x}, None, {"w": weight})
    return load(graph, winograd=False).run({"x": x})["y"]


def has_integer_winograd():
    """Elsewhere dot products of bytes, or floats, may be faster."""
    return diabolo.kernel_set() == "avx2"


@pytest.mark.parametrize("name, dtype", list(zip(LAYERS, cycle([np.uint8, np.int8]))))
def test_integer_sums_are_exact(rng, name, dtype):
    low, outputs = np.iinfo(dtype).min, LAYERS[name][2]
    x = rng.choice(np.array([low, low + 1, low + 254, low + 255], dtype), LAYERS[name][1])
    weight = rng.integers(low, low + 256, weight_shape(name)).astype(dtype)
    x_zero, weight_zero = dtype(low + 3), rng.integers(low + 110, low + 146, outputs).astype(dtype)
    model = load(integer_layer(name, x_zero, weight, weight_zero), threads=3)
    assert "Winograd" in kernels_of(model, x) or not has_integer_winograd()
    along_outputs = weight_zero.reshape(-1, *[1] * (weight.ndim - 1 - (name == "transposed")))
    expected = exact_sums(name, x.astype(int) - x_zero, weight.astype(int) - along_outputs)
    assert np.array_equal(model.run({"x": x})["y"], expected)


@pytest.mark.parametrize("size", [55, -55, 56, -56])
def test_sums_too_large_for_winograd_go_directly(size):
    """255 * 264 * 9 * 55 is just under 2^25."""
    x, weight = np.full(LAYERS["two runs"][1], 255, np.uint8), np.full(weight_shape("two runs"), size, np.int8)
    model = load(integer_layer("two runs", np.uint8(0), weight, np.zeros(len(weight), np.int8)))
    assert ("Winograd" in kernels_of(model, x)) == (abs(size) == 55) or not has_integer_winograd()
    products = exact_sums("two runs", np.ones_like(x), np.ones_like(weight))
    assert np.array_equal(model.run({"x": x})["y"], products * np.float32(255 * size))
