"""The direct method with 16-bit operands, beside itself in float32."""

import numpy as np
import pytest
from onnx import helper

from conftest import FAST_ROUNDS, load, make_model, relative_error

# The operator, the input's shape, the weight's, and the attributes.
LAYERS = {
    "rows": ("MatMul", (50, 131), (131, 70), {}),
    "several runs": ("MatMul", (13, 1100), (1100, 45), {}),
    "several blocks": ("MatMul", (130, 300), (300, 500), {}),
    "pointwise": ("Conv", (2, 96, 9, 7), (72, 96, 1, 1), {}),
    "strided": ("Conv", (1, 80, 11, 10), (64, 80, 3, 2), {"strides": [2, 3], "pads": [1, 0, 1, 1]}),
    "grouped": ("Conv", (1, 192, 40), (128, 96, 3), {"group": 2, "pads": [1, 1]}),
    "zones": ("Conv", (1, 96, 8, 8), (64, 96, 3, 3), {"dilations": [6, 6], "pads": [6] * 4}),
    "transposed": ("ConvTranspose", (1, 96, 5, 6), (96, 64, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
    "gaps": ("ConvTranspose", (1, 128, 20), (128, 64, 2), {"strides": [3]}),
}


@pytest.fixture(params=LAYERS)
def layer(request, rng):
    op, x_shape, w_shape, attributes = LAYERS[request.param]
    return op, rng.normal(size=x_shape).astype(np.float32), rng.normal(size=w_shape).astype(np.float32), attributes


def model_of(op, x, w, attributes, **options):
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node(op, ["negated", "w"], ["sum"], **attributes),
        helper.make_node("LeakyRelu", ["sum"], ["y"]),
    ]
    return load(make_model(nodes, {"x": (np.float32, x.shape)}, initializers={"w": w}), winograd=False, **options)


def results(op, x, w, attributes):
    return [model_of(op, x, w, attributes, precision=name).run({"x": x})["y"] for name in ("fast", "exact")]


@pytest.mark.usefixtures("isa")
def test_is_close_and_the_same_on_any_threads(layer):
    x = layer[1]
    fast, exact = results(*layer)
    assert relative_error(fast, exact) < 5e-4
    for threads in (1, 2, 5):
        np.testing.assert_array_equal(model_of(*layer, precision="fast", threads=threads).run({"x": x})["y"], fast)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_needs_no_particular_range(layer, size):
    op, x, w, attributes = layer
    fast, exact = results(op, x * np.float32(size), w, attributes)
    assert relative_error(fast / size, exact / size) < 5e-4


def test_a_huge_value_costs_only_the_outputs_that_read_it_their_accuracy(layer):
    op, x, w, attributes = layer
    before = results(*layer)[1]
    x.flat[x.size // 3] = 1e20
    fast, exact = results(op, x, w, attributes)
    assert relative_error(fast[exact == before], exact[exact == before]) < 5e-4


@pytest.mark.parametrize("values", [[np.nan], [np.inf], [np.inf, -np.inf, np.nan]])
def test_nan_and_infinities_go_where_they_go_in_float32(layer, values, rng):
    op, x, w, attributes = layer
    x.flat[rng.choice(x.size, 3 * len(values), replace=False)] = values * 3
    fast, exact = results(op, x, w, attributes)
    finite = np.isfinite(exact)
    assert finite.any()
    assert not finite.all()
    np.testing.assert_array_equal(fast[~finite], exact[~finite])
    assert relative_error(fast[finite], exact[finite]) < 5e-4


def test_an_infinite_weight_gives_infinities(rng):
    x, w = (rng.normal(size=shape).astype(np.float32) for shape in LAYERS["rows"][1:3])
    w[5, 40] = np.inf
    fast, exact = results("MatMul", x, w, {})
    assert np.isinf(exact[:, 40]).all()
    np.testing.assert_array_equal(fast[:, 40], exact[:, 40])
    assert relative_error(np.delete(fast, 40, 1), np.delete(exact, 40, 1)) < 5e-4


@pytest.mark.skipif(not FAST_ROUNDS, reason="16 bits do not pay on every processor")
def test_these_layers_are_rounded(layer):
    fast, exact = results(*layer)
    assert relative_error(fast, exact) > 1e-5
