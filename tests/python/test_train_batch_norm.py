"""BatchNorm nodes under a trainer: modes, switches, running statistics and recalibration."""

import itertools
import re

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Trainer
from training_reference import (
    LEARNED,
    assert_all_close,
    bytes_of,
    forward,
    in_float64,
    mse_and_gradients,
    small_batch,
    small_network,
    tracked,
)

pytestmark = pytest.mark.filterwarnings("error::diabolo.ModelWarning")
PAIR = np.float32([[1], [3]])


def norm(x="x", outputs=("y",), statistics=("mean", "var"), **attributes):
    return make_node("BatchNormalization", [x, "gamma", "beta", *statistics], outputs, f"bn_{x}", **attributes)


def trainer_of(*nodes, opset=15, outputs=("y",), **options):
    variables = dict(zip(["gamma", "beta", "mean", "var"], np.float32([[1], [0], [0], [1]])))
    return Trainer(load(make_model(nodes, {"x": ("f", ("N", 1))}, outputs, variables, opset)), "mse", SGD(0), **options)


def statistics_after(trainer, x):
    trainer.step({"x": x}, {"y": x})
    return [trainer.model.variables()[name].item() for name in ("mean", "var")]


@pytest.mark.parametrize(("use_batch", "update", "learn"), list(itertools.product([False, True], repeat=3)))
def test_the_three_switches(use_batch, update, learn, rng):
    model, (inputs, targets) = small_network(), small_batch(rng)
    trainer, v = Trainer(model, optimizer=SGD(0.1)), in_float64(model)
    trainer.set_batch_norm("b?", use_batch=use_batch, update=update, learn=learn)
    loss, gradients = mse_and_gradients(v, inputs, targets, use_batch)
    assert trainer.step(inputs, targets) == pytest.approx(loss, rel=1e-5)
    moved = {name: v[name] - 0.1 * gradients[name] for name in LEARNED if learn or not name.startswith("norm")}
    assert_all_close(model.variables(), v | moved | (tracked(v, inputs["x"]) if update else {}))


@pytest.mark.parametrize(
    "options", [{"freeze": "bn"}, {"freeze": "norm.*"}, {"batch_norm": "frozen"}, {"batch_norm": "as-given"}], ids=str
)
def test_frozen_statistics_normalise(options, rng):
    model, batch = small_network(), small_batch(rng)
    v = in_float64(model)
    assert Trainer(model, **options).step(*batch) == pytest.approx(mse_and_gradients(v, *batch, False)[0], rel=1e-5)
    assert np.array_equal(model.variables()["norm.var"], v["norm.var"])


@pytest.mark.parametrize(
    ("nodes", "opset", "expected"),
    [
        ([norm()], 9, [0.2, 1]),
        ([norm(momentum=0.0)], 15, [2, 1]),
        ([norm(outputs=["y", "m", "v"], training_mode=1, momentum=0.5)], 15, [1, 1]),
        ([norm(outputs=["y", "m", "v", "a", "b"], domain="ai.graphcore")], 9, [0.2, 1.1]),
        (
            [
                make_node("Identity", ["mean"], ["m"]),
                make_node("Detach", ["var"], ["v"], domain="ai.graphcore"),
                norm(statistics="mv"),
            ],
            9,
            [0.2, 1],
        ),
        (
            [norm(outputs=["a"]), make_node("Identity", ["x"], ["b"]), norm("b", ["c"]), make_node("Add", "ac", "y")],
            15,
            [0.38, 1],
        ),
    ],
    ids=["inference", "momentum 0", "training", "unbiased", "copied", "shared"],
)
def test_statistics_are_copied_back(nodes, opset, expected):
    assert statistics_after(trainer_of(*nodes, opset=opset), PAIR) == pytest.approx(expected)


def test_outputs_with_the_running_statistics_keep_their_meaning():
    trainer = trainer_of(norm(outputs=["y", "m", "v"], training_mode=1, momentum=0.5), outputs="ym")
    assert [trainer.forward({"x": PAIR})[0]["m"].item() for _ in range(2)] == [1, 1.5]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([norm(momentum=1.0)], '"bn_x" has momentum 1'),
        (
            [make_node("Abs", ["var"], ["v"]), norm(statistics=["mean", "v"])],
            '"bn_x" stays in inference mode: .* computed',
        ),
        ([make_node("Abs", ["var"], ["v"]), norm(statistics=["mean", "v"], training_mode=1)], "cannot update"),
        (
            [norm(outputs=["a"], training_mode=1, momentum=1.0), norm("a")],
            '"bn_a" stays in inference mode, as the file',
        ),
    ],
)
def test_warnings(nodes, words):
    trainer = trainer_of(*nodes)
    with pytest.warns(diabolo.ModelWarning) as caught:
        assert statistics_after(trainer, PAIR) == [0, 1]
    assert re.search(words, str(caught[-1].message))
    statistics_after(trainer, PAIR)
    statistics_after(trainer_of(*nodes, batch_norm="frozen"), PAIR)


def test_a_trained_statistic_that_is_also_a_weight_stays():
    variables = {"gamma": np.float32([1, 2]), "beta": np.float32([3, 4]), "var": np.float32([5, 6])}
    trainer = Trainer(load(make_model(norm(statistics=["beta", "var"]), {"x": ("f", ("N", 2))}, None, variables)))
    with pytest.warns(diabolo.ModelWarning, match="stays in inference mode: .* shared"):
        trainer.step({"x": PAIR.repeat(2, 1)}, {"y": PAIR.repeat(2, 1)})
    assert trainer.learned == ["gamma"]


def test_fresh_tensors_that_an_exporter_merged_are_untied():
    merged = [make_node("Identity", ["beta"], ["m"]), make_node("Identity", ["gamma"], ["v"])]
    trainer = trainer_of(*merged, norm(statistics=["m", "v"], momentum=0.5))
    trainer.step({"x": 2 * PAIR}, {"y": PAIR})
    found = {name: value.item() for name, value in trainer.model.variables().items()}
    assert found == {"gamma": 1, "beta": 0, "mean": 0, "var": 1, "m.untied": 2, "v.untied": 2.5}


@pytest.mark.parametrize("options", [{}, {"training_mode": 1}, {"domain": "ai.graphcore"}])
def test_one_value_per_channel_is_normalised_with_the_stored_statistics(options):
    trainer, one = trainer_of(norm(**options)), {"x": PAIR[1:]}
    assert trainer.forward(one)[0]["y"] == pytest.approx(PAIR[1:], rel=1e-3)
    trainer.accumulate(one, {"y": -PAIR[1:]})
    assert trainer.gradients()["gamma"] == pytest.approx(36, rel=1e-3)
    trainer.recalibrate([one, one])
    v = trainer.model.variables()
    assert (v["mean"], v["var"]) == (0, 1)
    assert statistics_after(trainer, PAIR) != [0, 1]


def test_an_empty_batch_leaves_statistics_and_gives_no_gradient(rng):
    model = small_network()
    trainer, before = Trainer(model), bytes_of(model)
    assert trainer.accumulate(*small_batch(rng, samples=0)) == 0
    assert not any(gradient.any() for gradient in trainer.gradients().values())
    assert bytes_of(model) == before


@pytest.mark.parametrize("call", [Trainer.step, lambda trainer, inputs, _: trainer.forward(inputs)])
def test_a_nan_names_the_layer(call, rng):
    model, (inputs, targets) = small_network(), small_batch(rng)
    before = bytes_of(model)
    inputs["x"][1, 2, 3, 4] = np.nan
    with pytest.raises(diabolo.Error, match=r'input "x" holds a NaN.*node "bn" \(BatchNormalization\)'):
        call(Trainer(model), inputs, targets)
    assert bytes_of(model) == before


@pytest.mark.parametrize("call", [Trainer.step, Trainer.accumulate, lambda trainer, x, _: trainer.recalibrate([x])])
def test_a_variance_that_cannot_be_stored_changes_nothing(call, rng):
    model, (inputs, targets) = small_network(), small_batch(rng)
    before = bytes_of(model)
    inputs["x"][1, 2, 3, 4] = 1e25
    with pytest.raises(diabolo.Error, match=r'node "bn".*variance is beyond float32'):
        call(Trainer(model), inputs, targets)
    assert bytes_of(model) == before


def test_recalibration_merges_uneven_batches_exactly(rng):
    model = small_network()
    trainer, v = Trainer(model), in_float64(model)
    for offset in (100, 0):
        xs = [small_batch(rng, samples)[0]["x"] + offset + samples for samples in (1, 5, 0, 2)]
        trainer.recalibrate({"x": x} for x in xs)
        _, mean, var = forward(v, np.concatenate(xs))
        assert_all_close(model.variables(), v | {"norm.mean": mean, "norm.var": var})
    with pytest.raises(diabolo.Error, match="no sample has been observed"):
        trainer.recalibrate([])
