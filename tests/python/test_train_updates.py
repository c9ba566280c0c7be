"""Rates for patterns, and the moving average."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Adam, Trainer
from training_reference import LEARNED, assert_all_close, bytes_of, in_float64, small_batch, small_network


def moves(rng, optimizer, steps_before=0, **options):
    """How far one step moves each variable, after steps that have no gradient and only advance the schedule."""
    model = small_network()
    trainer = Trainer(model, optimizer=optimizer, **options)
    for _ in range(steps_before):
        trainer.update()
    before = in_float64(model)
    trainer.step(*small_batch(rng))
    return {name: in_float64(model)[name] - before[name] for name in LEARNED}


@pytest.mark.parametrize(
    ("optimizer", "share"),
    [(SGD(0.1), 1), (SGD(0.1, warmup_steps=4), 0.75), (SGD(0.1, total_steps=4, final_lr=0.02), 0.6)],
    ids=str,
)
def test_a_pattern_has_its_own_rate_on_the_same_schedule(optimizer, share):
    plain = moves(np.random.default_rng(0), SGD(1))
    found = moves(np.random.default_rng(0), optimizer, 2, rates={"*": 0.5, LEARNED[0]: 0.25, LEARNED[1]: 0})
    rates = dict.fromkeys(LEARNED, 0.5) | {LEARNED[0]: 0.25, LEARNED[1]: 0}
    for name in LEARNED:
        np.testing.assert_allclose(found[name], share * rates[name] * plain[name], atol=3e-7)


def test_a_pattern_learns_while_the_rest_stand_still(rng):
    found = moves(rng, Adam(0), rates={LEARNED[0]: 0.01})
    assert [name for name in LEARNED if found[name].any()] == [LEARNED[0]]
    assert np.abs(found[LEARNED[0]]).max() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"rates": {"nothing": 0.1}}, "nothing"), ({"rates": {"*": -1}}, "rate is -1"), ({"ema": 1}, "decay is 1")],
)
def test_refusals(options, words):
    with pytest.raises(diabolo.Error, match=words):
        Trainer(small_network(), **options)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_average_follows_its_formula_and_leaves_training_alone(backend, rng):
    model, plain = small_network(backend=backend), small_network(backend=backend)
    trainer, twin = Trainer(model, optimizer=Adam(0.05), ema=0.3), Trainer(plain, optimizer=Adam(0.05))
    average = in_float64(model)
    for n in range(1, 8):
        batch = small_batch(rng)
        assert trainer.step(*batch) == twin.step(*batch)
        decay, now = min(0.3, n / (n + 9)), in_float64(plain)
        average = now | {name: decay * average[name] + (1 - decay) * now[name] for name in LEARNED}
        with trainer.averaged():
            assert_all_close(model.variables(), average)
        assert bytes_of(model) == bytes_of(plain)
    with pytest.raises(diabolo.Error, match="no moving average"), twin.averaged():
        pass


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_checkpoint_made_while_the_average_shows_resumes(dtype, rng, tmp_path):
    weight = rng.normal(size=(3, 2)).astype(dtype)
    proto = make_model(make_node("MatMul", ["x", "w"], ["y"]), {"x": (dtype, ("N", 3))}, None, {"w": weight})
    first, second = (Trainer(load(proto), optimizer=Adam(0.1), ema=0.9) for _ in range(2))
    batch = {"x": rng.normal(size=(4, 3)).astype(dtype)}, {"y": rng.normal(size=(4, 2)).astype(np.float32)}
    for _ in range(3):
        first.step(*batch)
    with first.averaged():
        first.save_checkpoint(tmp_path / "state")
        first.step(*batch)
    second.load_checkpoint(tmp_path / "state")
    second.step(*batch)
    latest = bytes_of(first.model)
    assert bytes_of(second.model) == latest
    with first.averaged(), second.averaged():
        assert bytes_of(second.model) == bytes_of(first.model) != latest
