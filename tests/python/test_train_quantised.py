"""Training QDQ files, through straight-through gradients."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

import diabolo
from conftest import load, make_model

X_SCALE, X_ZERO = np.float32(0.02), 100
W_SCALE = np.float32([0.01, 0.002, 0.03])


def rounding(name, result, scale="x_scale", zero="x_zero"):
    return [
        node("QuantizeLinear", [name, scale, zero], [f"{name}_levels"]),
        node("DequantizeLinear", [f"{name}_levels", scale, zero], [result]),
    ]


def network(rng, dtype=np.int8, head=None, tail=()):
    """As ONNX Runtime's quantiser spells a Gemm."""
    zero = 128 if dtype == np.uint8 else 0
    weights = {
        "x_scale": np.array(X_SCALE),
        "x_zero": np.array(X_ZERO, np.uint8),
        "w": (rng.integers(-100, 100, (6, 3)) + zero).astype(dtype),
        "w_scale": W_SCALE,
        "w_zero": np.full(3, zero, dtype),
        "b": rng.integers(-1000, 1000, 3).astype(np.int32),
        "b_scale": W_SCALE * X_SCALE,
        "p_scale": np.array(1 / 255, np.float32),
        "p_zero": np.array(0, np.uint8),
    }
    nodes = [
        *(head or rounding("x", "rounded")),
        node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["weight"], axis=1),
        node("DequantizeLinear", ["b", "b_scale"], ["bias"], axis=0),
        node("Gemm", ["rounded", "weight", "bias"], ["scores" if tail else "y"]),
        *tail,
    ]
    model = make_model(nodes, {"x": (np.float32, ("N", 6))}, ["y"], weights)
    return model, (weights["w"].astype(int) - zero) * W_SCALE


MOVED = [
    node("QuantizeLinear", ["x", "x_scale", "x_zero"], ["levels"]),
    node("Flatten", ["levels"], ["moved"]),
    node("DequantizeLinear", ["moved", "x_scale", "x_zero"], ["rounded"]),
]


@pytest.mark.parametrize("head", [None, MOVED], ids=["plain", "moved"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_gradients_pass_straight_through(rng, backend, dtype, head):
    proto, weight = network(rng, dtype, head)
    model = load(proto, backend=backend)
    x, dy = rng.normal(0, 2, (5, 6)).astype(np.float32), rng.normal(size=(5, 3)).astype(np.float32)
    trainer = diabolo.Trainer(model)
    outputs, tape = trainer.forward({"x": x}, input_gradients=True)
    np.testing.assert_allclose(outputs["y"], model.run({"x": x})["y"], atol=1e-5)
    dx = tape.backward({"y": dy})["x"]
    levels = np.clip(np.rint(x / X_SCALE), -X_ZERO, 255 - X_ZERO)
    is_within = (x / X_SCALE >= -X_ZERO) & (x / X_SCALE <= 255 - X_ZERO)
    assert not is_within.all()
    np.testing.assert_allclose(dx, dy @ weight.T * is_within, atol=1e-5)
    gradients = trainer.gradients()
    assert set(gradients) == {"w", "b"}
    np.testing.assert_allclose(gradients["w"], (levels * X_SCALE).T @ dy, atol=1e-4)
    np.testing.assert_allclose(gradients["b"], dy.sum(0), atol=1e-4)


def test_integers_learn_by_steps_smaller_than_a_level_and_resume(rng, tmp_path):
    proto, weight = network(rng)
    x = rng.uniform(-2, 2, (64, 6)).astype(np.float32)
    batch = {"x": x}, {"y": (x @ (weight + 8 * W_SCALE)).astype(np.float32)}

    def train(steps, resumes=False):
        model = load(proto)
        trainer = diabolo.Trainer(model, optimizer=diabolo.Adam(9e-4))
        if resumes:
            trainer.load_checkpoint(tmp_path / "state")
        losses = [trainer.step(*batch) for _ in range(steps)]
        trainer.save_checkpoint(tmp_path / "state")
        model.save(tmp_path / "saved.onnx")
        return losses, (tmp_path / "saved.onnx").read_bytes()

    losses, whole = train(300)
    assert losses[-1] < losses[0] / 10
    train(130)
    assert train(170, resumes=True) == (losses[130:], whole)
    saved = onnx.load_from_string(whole).graph
    assert saved.node == proto.graph.node
    for before, after in zip(proto.graph.initializer, saved.initializer, strict=True):
        assert before.data_type == after.data_type
        assert (before.raw_data != after.raw_data) == (before.name in ("w", "b"))


def test_weights_stop_at_the_ends_of_their_range(rng):
    model = load(network(rng)[0])
    x = np.ones((4, 6), np.float32)
    trainer = diabolo.Trainer(model, optimizer=diabolo.SGD(1.0))
    trainer.step({"x": x}, {"y": np.full((4, 3), 1e3, np.float32)})
    assert (model.variables()["w"] == 127).all()


def test_a_loss_reads_the_logits_behind_rounded_probabilities(rng):
    tail = [node("Softmax", ["scores"], ["p"]), *rounding("p", "y", "p_scale", "p_zero")]
    batch = {"x": rng.normal(size=(8, 6)).astype(np.float32)}, {"y": rng.integers(0, 3, 8)}
    models = [load(network(np.random.default_rng(1), tail=end)[0]) for end in (tail, ())]
    squashed, plain = (diabolo.Trainer(model, loss="cross-entropy").step(*batch) for model in models)
    assert squashed == pytest.approx(plain)


def test_fresh_weights_are_refused(rng):
    with pytest.raises(diabolo.Error, match="the model is quantised"):
        load(network(rng)[0]).reinitialize()


def test_what_cannot_learn_is_named(rng):
    head = [
        node("DynamicQuantizeLinear", ["x"], ["levels", "scale", "zero"]),
        node("DequantizeLinear", ["levels", "scale", "zero"], ["rounded"]),
    ]
    with pytest.raises(diabolo.Error, match="quantised dynamically"):
        diabolo.Trainer(load(network(rng, head=head)[0]))
    tail = [node("DequantizeLinear", ["w", "p_scale"], ["again"]), node("Gemm", ["scores", "again"], ["y"], transB=1)]
    with pytest.warns(diabolo.ModelWarning, match="2 of the quantised weights cannot learn"):
        diabolo.Trainer(load(network(rng, tail=tail)[0])).forward({"x": np.ones((1, 6), np.float32)})
