"""Each loss behind each ending of a model, against float64."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from training_reference import assert_all_close, differences

SHAPE = (3, 4, 9, 67)  # more than one piece to a sample
IGNORED = 255


def make_trainer(ending, loss, shape=SHAPE, tail=(), constants=None, **options):
    """The logits are x * scale + shift, with the classes on axis 1."""
    nodes = [make_node("Mul", ["x", "scale"], ["a"]), make_node("Add", ["a", "shift"], ["z"])]
    nodes += [make_node(ending, ["z"], ["p"], **({"axis": 1} if "Softmax" in ending else {})), *tail]
    ones = np.ones((shape[1],) + (1,) * (len(shape) - 2), "f")
    proto = make_model(nodes, {"x": ("f", shape)}, None, {"scale": ones, "shift": 0 * ones} | (constants or {}))
    return diabolo.Trainer(load(proto), loss, **options)


def log_chances(z, is_softmax):
    """The logarithms of p and of 1 - p."""
    if not is_softmax:
        return -np.logaddexp(0, -z), -np.logaddexp(0, z)
    total = np.logaddexp.reduce(z, 1, keepdims=True)
    rests = [np.logaddexp.reduce(np.delete(z, c, 1), 1) for c in range(z.shape[1])]
    return z - total, np.stack(rests, 1) - total


def expected_loss(loss, z, t, is_softmax, counts=1.0, weights=1.0):
    """`t` has z's shape, `counts` broadcasts to it, and `weights` goes along axis 1."""
    counts, positions = np.broadcast_to(counts, z.shape), tuple(range(2, z.ndim))
    weights = np.broadcast_to(weights, z.shape[1])
    hit, miss = log_chances(z, is_softmax)
    if loss == "dice":
        both, either = (counts * np.exp(hit) * t).sum(positions), (counts * (np.exp(hit) + t)).sum(positions)
        return np.average(1 - (2 * both + 1) / (either + 1), 1, weights).mean()
    terms = t * hit + (1 - t) * miss if loss == "bce" else t * hit * z.shape[1]
    return np.mean(-(counts * terms).sum(positions) @ weights / np.maximum(counts.sum((1, *positions)), 1))


def check(trainer, x, target, expected, output="p"):
    """`expected` is the loss as a function of the logits."""
    variables = {
        "scale": trainer.model.variables()["scale"].astype("d"),
        "shift": trainer.model.variables()["shift"].astype("d"),
    }
    assert trainer.evaluate({"x": x}, {output: target}) == pytest.approx(expected(x.astype("d")), rel=1e-5)
    assert trainer.accumulate({"x": x}, {output: target}) == pytest.approx(expected(x.astype("d")), rel=1e-5)
    gradients = differences(lambda v: expected(x * v["scale"] + v["shift"]), variables, variables, 1e-7)
    assert_all_close(trainer.gradients(), gradients, 1e-5 * max(1, np.abs(x).max() / 10))


def one_hot(labels, classes=SHAPE[1]):
    return np.moveaxis(labels[..., None] == np.arange(classes), -1, 1).astype("d")


@pytest.mark.parametrize("loss", ["mse", "l1"])
def test_regression_reads_the_output_itself(loss, isa, rng):
    x, t = rng.normal(size=SHAPE).astype("f"), rng.integers(0, 2, SHAPE, np.uint8)
    check(
        make_trainer("Sigmoid", loss),
        x,
        t,
        lambda z: np.mean(np.abs(1 / (1 + np.exp(-z)) - t) ** (1 + (loss == "mse"))),
    )


@pytest.mark.parametrize("spread", [2, 100])
@pytest.mark.parametrize("ending", ["Identity", "Sigmoid", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("loss", ["bce", "cross-entropy", "dice"])
def test_labels_with_weights_and_an_ignored_one(loss, ending, spread, rng):
    x, labels = rng.normal(0, spread, SHAPE).astype("f"), rng.choice([0, 1, 2, 3, IGNORED], (3, 9, 67)).astype(np.uint8)
    labels[1] = IGNORED
    is_softmax = "Softmax" in ending or loss == "cross-entropy" or (loss == "dice" and ending == "Identity")
    counts, weights = labels[:, None] != IGNORED, [1, 0.5, 0, 3]
    trainer = make_trainer(ending, loss, class_weights=weights, ignore_label=IGNORED)
    check(trainer, x, labels, lambda z: expected_loss(loss, z, one_hot(labels), is_softmax, counts, weights))


@pytest.mark.parametrize("ending", ["Sigmoid", "Softmax"])
@pytest.mark.parametrize("loss", ["bce", "cross-entropy", "dice"])
def test_soft_targets(loss, ending, rng):
    x, t = rng.normal(size=SHAPE).astype("f"), rng.random(SHAPE, "f")
    is_softmax = ending == "Softmax" or loss == "cross-entropy"
    check(make_trainer(ending, loss), x, t, lambda z: expected_loss(loss, z, t.astype("d"), is_softmax))


@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
@pytest.mark.parametrize("form", [(5,), (5, 1)])
def test_a_label_for_each_sample(ending, form, rng):
    x, labels = rng.normal(size=(5, 40)).astype("f"), rng.integers(0, 40, 5)
    trainer = make_trainer(ending, "cross-entropy", x.shape)
    check(
        trainer,
        x,
        labels.reshape(form).astype("f"),
        lambda z: expected_loss("cross-entropy", z, one_hot(labels, 40), True),
    )


@pytest.mark.parametrize("ending", ["Identity", "Softmax"])
def test_classes_last_behind_a_transpose_and_a_reshape(ending, rng):
    x, labels = rng.normal(0, 50, SHAPE).astype("f"), rng.integers(0, 4, (3, 9, 67))
    tail = [make_node("Transpose", ["p"], ["q"], perm=[0, 2, 3, 1]), make_node("Reshape", ["q", "flat"], ["y"])]
    trainer = make_trainer(ending, "cross-entropy", tail=tail, constants={"flat": np.array([3, -1, 4])})
    check(trainer, x, labels.reshape(3, -1), lambda z: expected_loss("cross-entropy", z, one_hot(labels), True), "y")


@pytest.mark.parametrize("loss", ["bce", "cross-entropy"])
def test_one_channel_stands_for_two_classes(loss, rng):
    x, mask = rng.normal(0, 40, (2, 1, 6, 6)).astype("f"), rng.choice([0, 1, IGNORED], (2, 6, 6))
    nodes = [make_node("Conv", ["x", "w"], ["z"]), make_node("Sigmoid", ["z"], ["p"])]
    model = load(make_model(nodes, {"x": x}, None, {"w": np.ones((1, 1, 1, 1), "f")}))
    z = x[:, 0].astype("d")
    terms = np.select([mask == 0, mask == 1], [np.logaddexp(0, z), 3 * np.logaddexp(0, -z)])
    trainer = diabolo.Trainer(model, loss, class_weights=[1, 3], ignore_label=IGNORED)
    expected = np.mean(terms.sum((1, 2)) / (mask != IGNORED).sum((1, 2)))
    assert trainer.step({"x": x}, {"p": mask}) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("ending", "loss"), [("Sigmoid", "bce"), ("Softmax", "cross-entropy")])
def test_probabilities_that_were_pooled(ending, loss, rng):
    x, labels = rng.normal(size=SHAPE).astype("f"), rng.integers(0, 4, (3, 1, 1))

    def expected(z):
        p = np.exp(log_chances(z, ending == "Softmax")[0]).mean((2, 3), keepdims=True)
        return expected_loss(
            loss, np.log(p if ending == "Softmax" else p / (1 - p)), one_hot(labels), ending == "Softmax"
        )

    check(make_trainer(ending, loss, tail=[make_node("GlobalAveragePool", ["p"], ["y"])]), x, labels, expected, "y")


def test_outputs_with_targets_add_up_and_others_need_no_gradient(rng):
    x = rng.normal(size=(2, 1, 3)).astype("f")
    nodes = [make_node("Mul", ["x", "w"], ["y"]), make_node("Neg", ["y"], ["z"])]
    nodes += [make_node("BitCast", ["y"], ["bits"], "reader", to=TensorProto.FLOAT)]
    weights = {"w": np.ones(3, "f")}
    trainer = diabolo.Trainer(load(make_model(nodes, {"x": x}, ["y", "z", "bits"], weights)))
    assert trainer.accumulate({"x": x}, {"y": 0 * x, "z": x}) == pytest.approx(5 * np.mean(x**2), rel=1e-6)
    assert_all_close(trainer.gradients(), {"w": 6 * np.mean(x**2, (0, 1)) / 3})
    with pytest.raises(diabolo.Error, match=r'"reader" \(BitCast\).* no gradient, since it reads bits'):
        trainer.step({"x": x}, {"bits": x})


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ([0, 4], {}, "sample 1 of the target holds 4, expected a whole label from 0 to 3"),
        ([-1, 0], {"ignore_label": 9}, "holds -1, .* or the ignored label"),
        ([0.5, 0], {}, "holds 0.5, expected a whole label"),
        (np.full((2, 4), 255), {}, "holds 255, expected a value from 0 to 1"),
        ([0, 1, 2], {}, r"shape \[3\], expected \[2, 4\], or labels of shape \[2\]"),
        ([0, 1], {"class_weights": [1, 2]}, "2 class weights, expected 4"),
        ([0, 1], {"class_axis": 2}, "axis 2 cannot hold the classes"),
    ],
)
def test_targets_out_of_range(target, options, words):
    with pytest.raises(diabolo.Error, match=words):
        make_trainer("Softmax", "cross-entropy", (2, 4), **options).step({"x": np.ones((2, 4), "f")}, {"p": target})
