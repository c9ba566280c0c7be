"""The way of the precision option through Python, the command and training."""

import json

import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import FAST_ROUNDS, load, make_model, relative_error
from training_cases import ARRAYS, weights_of

ROWS, WIDTH = 96, 256


@pytest.fixture
def layers(rng):
    """Two products that are large enough for 16 bits to pay."""
    weights = {name: rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32) for name in ("v", "w")}
    nodes = [
        helper.make_node("MatMul", ["x", "v"], ["hidden"]),
        helper.make_node("Tanh", ["hidden"], ["bent"]),
        helper.make_node("MatMul", ["bent", "w"], ["y"]),
    ]
    return make_model(nodes, {"x": (np.float32, ("N", WIDTH))}, initializers=weights)


@pytest.fixture
def x(rng):
    return rng.normal(size=(ROWS, WIDTH)).astype(np.float32)


def result(model, x, **options):
    return load(model, **options).run({"x": x})["y"]


@pytest.mark.usefixtures("isa")
def test_fast_stays_close_to_exact_which_is_the_default(layers, x):
    exact = result(layers, x, precision="exact")
    np.testing.assert_array_equal(result(layers, x), exact)
    assert relative_error(result(layers, x, precision="fast"), exact) < 1e-3


def test_fast_rounds_only_where_that_pays(layers, x):
    assert np.array_equal(result(layers, x, precision="fast"), result(layers, x)) != FAST_ROUNDS


def test_the_reference_back_end_never_rounds(layers, x):
    exact, fast = (result(layers, x, backend="reference", precision=name) for name in ("exact", "fast"))
    np.testing.assert_array_equal(fast, exact)


@pytest.mark.parametrize("name", ["", "half", "Fast"])
def test_another_name_is_refused(layers, name):
    with pytest.raises(diabolo.Error, match=f'exact or fast, not "{name}"'):
        load(layers, precision=name)


def test_the_command_gives_what_python_gives(shell, layers, x):
    shell.model(layers)
    np.save(shell / "x.npy", x)
    for name in ("exact", "fast"):
        found = shell.run("x.npy", "--precision", name, to="y.npy")
        np.testing.assert_array_equal(found, result(layers, x, precision=name))
    timing = shell.ok("bench", "model.onnx", "--input", "x=x.npy", "--precision", "fast", "--seconds", 0.001, "--json")
    assert json.loads(timing)["precision"] == "fast"
    plan = shell.ok("inspect", "model.onnx", "--input", "x=x.npy", "--precision", "fast")
    assert f"Instruction set: {diabolo.kernel_set()}\n  Precision: fast\n" in plan
    assert "--precision must be exact or fast" in shell.refused("inspect", "model.onnx", "--precision", "16", status=2)


def test_a_trainer_keeps_float32_weights_and_takes_a_checkpoint_of_either_precision(layers, x, tmp_path):
    exact, fast = (
        diabolo.Trainer(load(layers, precision=name), optimizer=diabolo.SGD(0.1)) for name in ("exact", "fast")
    )
    start = exact.model.variables()
    for trainer in (exact, fast):
        trainer.step({"x": x}, {"y": x})
    for name, weight in fast.model.variables().items():
        assert weight.dtype == np.float32
        assert np.array_equal(weight, exact.model.variables()[name]) != FAST_ROUNDS
        assert relative_error(weight - start[name], exact.model.variables()[name] - start[name]) < 1e-2
    fast.save_checkpoint(tmp_path / "state")
    exact.load_checkpoint(tmp_path / "state")
    np.testing.assert_equal(exact.model.variables(), fast.model.variables())


def test_the_command_resumes_at_the_precision_with_which_it_began(shell, layers, x):
    shell.model(layers)
    for name in ("x.npy", "y.npy"):
        np.save(shell / name, x)
    words = (*ARRAYS, "--batch-size", ROWS, "--resume", "--checkpoint")
    shell.ok(*words, "unbroken", "--epochs", 2, "--precision", "fast")
    expected = weights_of(shell / "out.onnx")
    shell.ok(*words, "state", "--epochs", 1, "--precision", "fast")
    assert "--precision is exact, and was fast" in shell.refused(*words, "state", "--epochs", 2)
    shell.ok(*words, "state", "--epochs", 2, "--precision", "fast")
    np.testing.assert_equal(weights_of(shell / "out.onnx"), expected)
