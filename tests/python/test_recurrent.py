"""Recurrent layers that are wide enough for threads to share a step, and for precision="fast" to round R."""

import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import load, make_model, relative_error

UNITS, GATES = 147, {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(rng, op, batch=2, directions=1, has_state=False, **attributes):
    rows = GATES[op] * UNITS
    shapes = {"w": (directions, rows, 5), "r": (directions, rows, UNITS), "b": (directions, 2 * rows)}
    weights = {name: rng.normal(0, 0.07, shape).astype(np.float32) for name, shape in shapes.items()}
    inputs = {"x": rng.normal(size=(30, batch, 5)).astype(np.float32)}
    if has_state:
        inputs["h"] = rng.normal(size=(directions, batch, UNITS)).astype(np.float32)
    direction = "forward" if directions == 1 else "bidirectional"
    names = ["x", "w", "r", "b", *["", "h"] * has_state]
    return helper.make_node(op, names, ["y"], hidden_size=UNITS, direction=direction, **attributes), inputs, weights


def result(node, inputs, weights, **options):
    return load(make_model(node, inputs, initializers=weights), **options).run(inputs)["y"]


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(
    ("op", "settings"),
    [("LSTM", {}), ("LSTM", {"directions": 2}), ("GRU", {"linear_before_reset": 1}), ("GRU", {}), ("RNN", {})],
)
def test_fast_rounds_r_a_little_and_alike_on_any_threads(rng, op, settings):
    case = layer(rng, op, **settings)
    fast = result(*case, precision="fast", threads=1)
    error = relative_error(fast, result(*case))
    assert error < 5e-4
    assert (error > 0) == diabolo.instruction_set().startswith("avx")
    np.testing.assert_array_equal(result(*case, precision="fast", threads=4), fast)


def test_fast_is_exact_from_a_given_state(rng):
    case = layer(rng, "LSTM", has_state=True)
    np.testing.assert_array_equal(result(*case, precision="fast"), result(*case))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["x", "r"])
def test_fast_spreads_what_is_not_finite_as_exact_does(rng, name, value):
    node, inputs, weights = layer(rng, "LSTM")
    (inputs | weights)[name][0, 1, 3] = value
    fast, exact = (result(node, inputs, weights, precision=precision) for precision in ("fast", "exact"))
    np.testing.assert_allclose(fast, exact, atol=5e-4)


def test_threads_share_the_steps_of_a_wide_layer(rng):
    node, inputs, weights = layer(rng, "LSTM")
    steps = load(make_model(node, inputs, initializers=weights), threads=2).profile(inputs)
    assert [step["kernel"] for step in steps] == ["recurrent cells, by units"]
