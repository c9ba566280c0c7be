"""Trainer.fit(), and through it what the library's loop and data sets do with arrays."""

import math
import os
import re
import signal

import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import load, make_model
from training_cases import blocks, linear, pointwise, segmenter

STILL = {"lr": 0, "epochs": 1, "validation": 0}


def regression(count=11):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 3)).astype(np.float32), rng.normal(size=(count, 2)).astype(np.float32)


def sgd(**options):
    return diabolo.Trainer(load(linear(np.ones((3, 2))), threads=2), "mse", diabolo.SGD(0.05), **options)


def step_losses(model, *examples, loss=None, **options):
    """The loss of each sample of an epoch in which nothing is learned."""
    means = []
    trainer = diabolo.Trainer(load(model), loss)
    trainer.fit(*examples, batch_size=1, callback=lambda report: means.append(report.loss), **STILL | options)
    return np.diff(np.array(means[:-1]) * np.arange(1, len(means)), prepend=0)


def test_plain_arrays_train_as_steps_do():
    x, y = regression()
    trainer, by_hand = sgd(), sgd()
    result = trainer.fit(x, y, epochs=3, batch_size=8, shuffle=False)
    for rows in [slice(8), slice(8, None)] * 3:
        by_hand.step({"x": x[rows]}, {"y": y[rows]})
    np.testing.assert_array_equal(trainer.model.variables()["w"], by_hand.model.variables()["w"])
    assert [(report.epoch, report.step) for report in result.history] == [(1, 2), (2, 4), (3, 6)]
    assert (result.metric_name, result.epoch, result.is_held_out) == ("psnr", 3, False)
    assert result.metric == pytest.approx(-10 * np.log10(np.mean((x @ trainer.model.variables()["w"] - y) ** 2)))


def test_accumulating_equals_the_large_batch():
    small, large = sgd(), sgd()
    small.fit(*regression(), epochs=3, batch_size=2, accumulate=3, schedule="cosine")
    large.fit(*regression(), epochs=3, batch_size=6, schedule="cosine")
    assert small.steps == large.steps == 6
    np.testing.assert_allclose(small.model.variables()["w"], large.model.variables()["w"], rtol=1e-5)


def test_the_average_is_left_and_the_raw_weights_learn():
    x, y = regression(4)
    averaged, by_hand = sgd(), sgd(ema=0.9)
    result = averaged.fit(x, y, epochs=4, ema=0.9, shuffle=False)
    assert [report.loss for report in result.history] == [by_hand.step({"x": x}, {"y": y}) for _ in range(4)]
    with by_hand.averaged() as model:
        np.testing.assert_array_equal(averaged.model.variables()["w"], model.variables()["w"])


def test_patience_counts_epochs_after_the_best():
    x, y = regression()
    result = sgd().fit(x, y, validation=(x, x @ np.full((3, 2), 0.7, np.float32)), epochs=50, patience=3)
    assert 0 < result.epoch == len(result.history) - 3 and result.is_held_out


@pytest.mark.parametrize("how", ["returning", "raising", "signalling"])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, how):
    pictures, labels = blocks(5, side=12)
    options = {"epochs": 3, "batch_size": 2, "accumulate": 2, "ema": 0.9, "crop": 8, "rotate": 20, "turns": True}

    def fit(**more):
        trainer = diabolo.Trainer(load(segmenter(2)))
        history = trainer.fit(list(pictures), list(labels), **options | more).history
        return [report.loss for report in history], {k: v.tobytes() for k, v in trainer.model.variables().items()}

    def stop(report):
        if report.step == 3 and how == "raising":
            raise KeyboardInterrupt
        if report.step == 3 and how == "signalling":
            os.kill(os.getpid(), signal.SIGINT)
        return report.step != 3 or how != "returning"

    if how == "returning":
        fit(checkpoint=tmp_path, callback=stop)
    else:
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=tmp_path, callback=stop)
    with pytest.raises(diabolo.Error, match="give resume=True"):
        fit(checkpoint=tmp_path)
    with pytest.raises(diabolo.Error, match="cannot resume: rotate is 10, and was 20"):
        fit(checkpoint=tmp_path, resume=True, rotate=10)
    assert fit(checkpoint=tmp_path, resume=True) == fit()


@pytest.mark.parametrize("shapes", [[(5,), (9,)], [(3, 8), (6, 4)], [(3, 4, 5), (6, 2, 7)]])
def test_padding_does_not_count(rng, shapes):
    labels = [rng.integers(0, 2, shape) for shape in shapes]
    inputs = [rng.random(shape, np.float32) for shape in shapes]
    losses = step_losses(pointwise(len(shapes[0]), [0, 0], [0, 2]), inputs, labels, crop=10, shuffle=False)
    assert losses == pytest.approx([np.logaddexp(0, 2) - 2 * each.mean() for each in labels], rel=1e-5)


def test_crops_seek_out_a_rare_class():
    labels = np.zeros((40, 30, 20), np.uint8)
    labels[31, 7, 12] = 1
    model, examples = pointwise(3, [0, 0], [0, -30]), ([labels.astype(np.float32)], [labels])
    for options, least, most in [({}, 10, 30), ({"oversample": 0}, 0, 3), ({"oversample": 1, "turns": True}, 60, 60)]:
        assert least <= np.sum(step_losses(model, *examples, crop=4, repeat=60, **options) > 0.1) <= most


EFFECTS = [{"turns": True, "flip": "all"}, {"rotate": 180}, {"zoom": 0.5}]


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize(("shape", "dtype"), [((41, 50), np.uint8), ((41, 50), np.float32), ((9, 41, 50), np.float32)])
def test_masks_follow_their_inputs(rng, shape, dtype, effect):
    labels = rng.integers(0, 2, (3, 4), np.uint8).repeat(14, 0).repeat(14, 1)[:41, :50] * np.ones(shape, np.uint8)
    inputs = labels.astype(dtype) * dtype(255 if dtype == np.uint8 else 1)
    model = pointwise(len(shape), [0, 400], [0, -200])
    assert step_losses(model, [inputs], [labels], crop=(16, 21), repeat=12, **effect).mean() < 0.05
    shifted = np.roll(labels, 1, -1)
    assert step_losses(model, [inputs], [shifted], crop=(16, 21), repeat=12, **effect).mean() > 1


@pytest.mark.parametrize("effect", [*EFFECTS, {"brightness": 0.3}])
def test_enlarged_targets_follow_their_inputs(effect):
    def waves(scale):
        y, x = (np.indices((90 * scale, 100 * scale)) + 0.5) / scale
        fade = np.clip(np.minimum(np.minimum(y, 90 - y), np.minimum(x, 100 - x)) / 10 - 0.2, 0, 1)
        return np.rint(25000 + 20000 * fade * np.sin(x / 5) * np.cos(y / 4)).astype(np.uint16)

    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Resize", ["a", "", "scales"], ["y"], mode="linear"),
    ]
    weights = {"w": np.ones((1, 1, 1, 1), np.float32), "scales": np.float32([1, 1, 2, 2])}
    model = make_model(nodes, {"x": (np.float32, ("N", 1, "H", "W"))}, None, weights)
    options = {"loss": "l1", "crop": 32, "repeat": 6} | effect
    aligned = step_losses(model, [waves(1)], [waves(2)], **options).mean()
    assert aligned < 0.25 * step_losses(model, [waves(1)], [np.roll(waves(2), 1, 1)], **options).mean()


def test_effects_change_the_samples(rng):
    picture = rng.random((1, 8, 8), np.float32)
    for effect in [*EFFECTS, {"brightness": 0.3}]:
        weights = {"w": rng.normal(size=(2, 1, 8, 8)).astype(np.float32)}
        nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), helper.make_node("Flatten", ["a"], ["y"])]
        model = make_model(nodes, {"x": (np.float32, ("N", 1, 8, 8))}, None, weights)
        assert len(set(step_losses(model, [picture] * 2, [0, 1], repeat=8, **effect).round(5))) > 4


def test_sounds_of_different_lengths_learn_their_names(rng):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Abs", ["a"], ["b"]),
        helper.make_node("GlobalMaxPool", ["b"], ["c"]),
        helper.make_node("Flatten", ["c"], ["y"]),
    ]
    weights = {"w": rng.normal(0, 0.1, (2, 1, 4)).astype(np.float32)}
    model = load(make_model(nodes, {"x": (np.float32, ("N", 1, "T"))}, None, weights))
    sounds = [np.sin(np.arange(30 + 7 * i) * (3 if i % 2 else 0.2)) for i in range(8)]
    sounds[0] = np.stack([sounds[0]] * 2, 1)
    result = diabolo.Trainer(model).fit(sounds, ["low", "high"] * 4, sample_rate=8000, lr=0.1)
    assert (result.metric_name, result.metric) == ("accuracy", 1)
    assert (model.metadata["diabolo.classes"], model.metadata["diabolo.sample_rate"]) == ('["high", "low"]', "8000")


def test_a_target_that_resembles_its_input_is_normalised_with_it(rng):
    scans = [rng.normal(-500, 300, (6, 7, 8 + i)).astype(np.float32) for i in range(3)]
    model = load(pointwise(3, [1], [0.1]))
    result = diabolo.Trainer(model, "mse").fit(scans, scans, normalise=True, **STILL)
    low, high = np.percentile(np.concatenate(scans, 2), [0.5, 99.5])
    assert float(model.metadata["diabolo.mean"]) == pytest.approx(low, rel=0.1)
    assert float(model.metadata["diabolo.std"]) == pytest.approx(high - low, rel=0.1)
    assert result.metric == pytest.approx(20, abs=1e-3) and model.metadata["diabolo.denormalize"] == "true"


def test_a_lazy_sequence_is_read_on_demand_and_its_errors_pass():
    x, y = regression()

    class Rows:
        reads, broken = 0, math.inf

        def __len__(self):
            return len(x)

        def __getitem__(self, index):
            self.reads += 1
            if self.reads > self.broken:
                raise OSError("the disk is gone")
            return x[index]

    rows, lazy, eager = Rows(), sgd(), sgd()
    assert lazy.fit(rows, y, epochs=2, cache=0).metric == eager.fit(x, y, epochs=2).metric
    rows.broken = 1.6 * rows.reads
    with pytest.raises(OSError, match="the disk is gone"):
        lazy.fit(rows, y, epochs=2, cache=0)


def test_a_budget_is_refused_with_the_least_that_does():
    with pytest.raises(diabolo.Error, match="max_memory is too small") as refusal:
        sgd(max_memory=1000).fit(*regression())
    least = int(re.search(r"at least (\d+) MiB", str(refusal.value))[1])
    assert sgd().fit(*regression(), max_memory=least << 20).metric == sgd().fit(*regression()).metric


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"turns": True}, "turns needs inputs that are pictures or volumes"),
        ({"crop": 2}, "crop needs"),
        ({"oversample": 0.5}, "oversample needs masks"),
        ({"mean": 0.5}, "cannot take effect"),
        ({"epoch": 3}, "no option epoch"),
        ({"patience": 0}, "patience is 0"),
        ({"validation": 1}, "share below 1"),
        ({"targets": np.zeros((3, 2))}, "numbers of examples differ"),
        ({"targets": {"z": np.zeros((11, 2))}}, "the model has 'y'"),
        ({"inputs": [np.zeros(3)] * 10 + [np.zeros(4)]}, "example 10 .* first example's is"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(diabolo.Error, match=words):
        sgd().fit(**dict(zip(("inputs", "targets"), regression(), strict=True)) | options)


def test_a_perceptual_loss_chooses_the_best_model():
    x, _ = regression()
    nodes = [helper.make_node("Neg", ["t"], ["n"]), helper.make_node("Sub", ["p", "n"], ["d"])]
    opposite = load(
        make_model([*nodes, helper.make_node("Abs", ["d"], ["y"])], dict.fromkeys("pt", (np.float32, ("N", 2))))
    )
    result = diabolo.Trainer(load(linear(np.ones((3, 2)))), opposite).fit(x, x @ np.full((3, 2), 1.1), epochs=2)
    assert result.epoch == 2 and result.loss < result.start_loss and result.metric < result.start_metric


@pytest.mark.parametrize("change", [{"count": 12}, {"batch_size": 3}, {"epochs": 1}])
def test_a_refused_resume_loads_nothing(tmp_path, change):
    sgd().fit(*regression(), epochs=2, checkpoint=tmp_path)
    trainer, options = sgd(), {"epochs": 3, "count": 11} | change
    with pytest.raises(diabolo.Error, match="cannot resume"):
        trainer.fit(*regression(options.pop("count")), checkpoint=tmp_path, resume=True, **options)
    assert (trainer.steps, trainer.note("history")) == (0, None)
    assert (trainer.model.variables()["w"] == 1).all()


def test_bands_of_floats_may_be_laid_out_as_pictures():
    pictures = blocks(2)[0]
    targets = np.stack([pictures / 255, pictures / -255], -1)
    model = pointwise(2, [1, -1], [0, 0])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, ["N", 2, "H", "W"]))
    assert step_losses(model, pictures, targets, crop=8) == pytest.approx([0, 0], abs=1e-10)
