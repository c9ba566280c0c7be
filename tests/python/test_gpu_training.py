"""Training on the back end "gpu", beside the CPU."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Adam, Trainer
from test_train_memory import batch, network
from training_reference import LEARNED, assert_all_close, bytes_of, small_batch, small_network

TOLERANCE = 1e-4


def pair(**options):
    return [Trainer(small_network(backend=backend), **options) for backend in ("gpu", "cpu")]


def assert_alike(gpu, cpu):
    assert_all_close(gpu.model.variables(), cpu.model.variables(), TOLERANCE)


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.9, weight_decay=0.1, clip_norm=0.3), Adam(0.01, eps=1e-3)], ids=str)
def test_steps_equal_the_cpus(optimizer, rng):
    gpu, cpu = pair(optimizer=optimizer, ema=0.5)
    for step in range(6):
        data = small_batch(rng, samples=3 + step % 2)
        take = "accumulate" if step % 3 == 1 else "step"
        assert getattr(gpu, take)(*data) == pytest.approx(getattr(cpu, take)(*data), rel=TOLERANCE)
        if step == 2:
            assert_all_close(gpu.model.run(data[0]), cpu.model.run(data[0]), TOLERANCE)
    assert_alike(gpu, cpu)
    with gpu.averaged(), cpu.averaged():
        assert_alike(gpu, cpu)
    for trainer in (gpu, cpu):
        trainer.recalibrate([data[0]])
        trainer.freeze(LEARNED[0])
        trainer.model.set_variable(LEARNED[1], np.ones_like(trainer.model.variables()[LEARNED[1]]))
        trainer.step(*data)
    assert gpu.evaluate(*data) == pytest.approx(cpu.evaluate(*data), rel=TOLERANCE)
    assert_alike(gpu, cpu)


def test_a_step_is_one_submission_and_only_the_batch_crosses():
    trainer = Trainer(load(network("BatchNormalization", width=32, blocks=1), backend="gpu"), ema=0.9)
    data = batch(2, 8)
    for _ in range(2):
        trainer.step(*data)
    before = trainer.model.gpu
    trainer.step(*data)
    change = {key: trainer.model.gpu[key] - before[key] for key in before if key != "name"}
    assert change["submissions"] == 1
    assert change["bytes_uploaded"] < data[0]["x"].nbytes + data[1]["y"].nbytes + 1000
    assert change["bytes_downloaded"] < 100
    assert change["programs_compiled"] == 0


@pytest.mark.parametrize(("side", "words"), [(0, 'input "x" holds a NaN'), (1, "the target holds a NaN")])
def test_a_failed_step_changes_nothing(side, words, rng):
    gpu, twin = (Trainer(small_network(backend="gpu"), ema=0.5) for _ in range(2))
    data, spoilt = small_batch(rng), small_batch(rng)
    next(iter(spoilt[side].values())).flat[0] = np.nan
    for trainer in (gpu, twin):
        trainer.step(*data)
        trainer.accumulate(*data)
    with pytest.raises(diabolo.Error, match=words):
        gpu.step(*spoilt)
    assert gpu.step(*data) == twin.step(*data)
    assert (gpu.steps, bytes_of(gpu.model)) == (twin.steps, bytes_of(twin.model))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["to the CPU", "to the GPU"])
def test_a_checkpoint_moves_between_back_ends(order, rng, tmp_path):
    trainers = pair(optimizer=Adam(0.01, eps=1e-3), ema=0.5)
    first, second = (trainers[i] for i in order)
    data = small_batch(rng)
    second.step(*small_batch(rng))
    for take in (first.step, first.step, first.accumulate):
        take(*data)
    first.save_checkpoint(tmp_path / "first")
    second.load_checkpoint(tmp_path / "first")
    second.save_checkpoint(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert first.step(*data) == pytest.approx(second.step(*data), rel=TOLERANCE)
    assert_alike(first, second)


def test_a_tape_keeps_the_weights_that_it_ran_with(rng):
    found, data = [], small_batch(rng)
    for trainer in pair(optimizer=SGD(0.5)):
        trainer.step(*data)
        outputs, tape = trainer.forward(data[0], input_gradients=True)
        trainer.step(*data)
        found.append(outputs | tape.backward(data[1]) | trainer.gradients())
    assert_all_close(*found, TOLERANCE)


def test_a_budget_splits_the_batch():
    proto, data = network(blocks=1), batch(3, 32)
    free, held = (Trainer(load(proto, backend="gpu"), optimizer=SGD(0.1), max_memory=most) for most in (None, 400_000))
    for _ in range(2):
        assert held.step(*data) == pytest.approx(free.step(*data), rel=TOLERANCE)
    assert held.memory <= 400_000 < free.memory / 1.5
    assert_alike(held, free)


@pytest.mark.parametrize(("dtype", "options"), [(np.float16, {}), (np.float32, {"lora": 2})], ids=["float16", "LoRA"])
def test_weights_that_the_host_derives(dtype, options, rng):
    weight = rng.normal(size=(24, 20)).astype(dtype)
    proto = make_model(make_node("MatMul", ["x", "w"], ["y"]), {"x": (dtype, ("N", 24))}, None, {"w": weight})
    data = {"x": rng.normal(size=(4, 24)).astype(dtype)}, {"y": rng.normal(size=(4, 20)).astype(np.float32)}
    models = [load(proto, backend=backend) for backend in ("gpu", "cpu")]
    for model in models:
        trainer = Trainer(model, optimizer=SGD(0.1), **options)
        for _ in range(3):
            trainer.step(*data)
        del trainer
    found, right = (model.variables()["w"].astype(np.float32) for model in models)
    assert np.abs(right - weight).max() > 0.01
    np.testing.assert_allclose(found, right, atol=2e-3 if dtype == np.float16 else 1e-5)
