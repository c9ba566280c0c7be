"""All of diabolo.torch but PyTorch, for which NumPy arrays stand in. bench/torch_module.py checks the rest."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import diabolo
from conftest import load
from diabolo import nn
from diabolo._autograd import Bridge, Mode, initial_values
from training_cases import segmenter, weights_of

TRAINING, EVALUATION = Mode(True, frozenset()), Mode(False, frozenset())
ALL = {"variable_gradients": True, "input_gradients": True}


def bridged(model):
    parameters, statistics = initial_values(model)
    arrays = parameters | statistics
    return Bridge(model, parameters, statistics, arrays.__getitem__, 0), arrays


@pytest.fixture
def x(rng):
    return {"x": rng.normal(size=(2, 1, 4, 4)).astype("f")}


def test_passes_give_a_trainer_s_gradients_and_statistics(x, rng):
    (bridge, arrays), twin = bridged(load(segmenter(2))), diabolo.Trainer(load(segmenter(2)))
    batches, dy = (x, {"x": 2 * x["x"]}), {"t0": rng.normal(size=(2, 2, 4, 4)).astype("f")}
    passes = [(bridge.forward(batch, TRAINING, **ALL)[1], twin.forward(batch, **ALL)[1], batch) for batch in batches]
    for done, tape, batch in passes:
        twin.clear_gradients()
        expected = tape.backward(dy) | twin.gradients()
        for _ in range(2):
            of_inputs, of_variables = bridge.backward(done, dy, batch.copy)
            np.testing.assert_equal(of_inputs | of_variables, expected)
    np.testing.assert_equal(arrays, twin.model.variables())
    np.testing.assert_equal(bridge.model.variables(), twin.model.variables())


def test_modes(x):
    bridge, arrays = bridged(load(segmenter(2)))
    for mode in (EVALUATION, Mode(True, frozenset({"mean", "var", "w0"}))):
        outputs, done = bridge.forward(x, mode, **ALL)
        np.testing.assert_allclose(outputs["t0"], bridge.model.run(x)["t0"], atol=1e-6)
        assert bridge.backward(done, outputs, x.copy)[1].keys() == set(bridge.learned) - mode.frozen
    assert not arrays["mean"].any()


def test_dropout_drops_only_in_training_and_cannot_be_repeated():
    bridge, x = bridged(nn.Dropout().model())[0], {"x": np.ones((4, 16), "f")}
    assert bridge.forward(x, EVALUATION, **ALL)[0]["y"].all()
    outputs, done = bridge.forward(x, TRAINING, **ALL)
    assert not outputs["y"].all()
    np.testing.assert_equal(bridge.backward(done, {"y": x["x"]}, x.copy)[0]["x"], outputs["y"])
    with pytest.raises(diabolo.Error, match="second backward pass"):
        bridge.backward(done, {"y": x["x"]}, x.copy)


def test_each_side_sees_the_other_s_changes(x, tmp_path):
    model = load(segmenter(2))
    (bridge, arrays), start = bridged(model), model.run(x)["t0"]
    arrays["b1"] += 1
    np.testing.assert_allclose(model.run(x)["t0"], start + 1, atol=1e-6)
    arrays["b1"] += 1
    model.set_variable("beta", np.full(8, 3))
    model.save(tmp_path / "saved.onnx")
    assert [weights_of(tmp_path / "saved.onnx")[name][0] for name in ("b1", "beta")] == [2, 3] and arrays["beta"][
        0
    ] == 3
    revision = model._revision()
    model.run(x)
    assert model._revision() == revision
    arrays["b1"] += 1
    other, _ = bridged(model)
    bridge.refresh()
    arrays["b1"] += 1
    other.close()
    bridge.close()
    arrays["b1"] += 1
    assert model.variables()["b1"][0] == 4


def test_pytorch_is_optional():
    script = "import sys, diabolo; assert 'torch' not in sys.modules; sys.modules['torch'] = None; diabolo.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "diabolo.torch needs PyTorch" in done.stderr


def test_a_blueprint_gives_a_bridge_of_its_own(x):
    bridge, arrays = bridged(load(segmenter(2, ("N", 1, 8, 8)), free_shapes=True, threads=1))
    arrays["b1"] += 1
    blueprint, copies = pickle.loads(pickle.dumps((bridge.blueprint(), arrays)))
    twin = blueprint.build(copies.__getitem__, 0)
    np.testing.assert_equal(twin.forward(x, TRAINING, **ALL)[0], bridge.forward(x, TRAINING, **ALL)[0])
    copies["b1"] += 1
    assert (twin.model.variables()["b1"][0], bridge.model.variables()["b1"][0], twin.model.threads) == (2, 1, 1)
