"""Normalisations on the back end "gpu"."""

import numpy as np
import pytest
from onnx.helper import make_node

from conftest import load, make_model
from test_train_memory import batch, network, train
from training_reference import bytes_of


def test_statistics_of_millions_of_values_about_a_large_mean(rng):
    x = (1e5 + 0.1 * rng.standard_normal((2, 1, 1024, 1024), np.float32)).astype(np.float32)
    x[0, 0, 0, 0] += 100
    ones, zeros = np.ones(1, np.float32), np.zeros(1, np.float32)
    norm = make_node(
        "BatchNormalization", ["x", "g", "b", "m", "v"], ["y", "mean", "var"], training_mode=1, momentum=0.0
    )
    model = load(make_model(norm, {"x": x}, None, {"g": ones, "b": zeros, "m": zeros, "v": ones}), backend="gpu")
    found, wide = model.run({"x": x}), x.astype(np.float64)
    assert {step["backend"] for step in model.profile({"x": x})} == {"gpu"}
    assert found["var"] == pytest.approx(wide.var(), rel=1e-6)
    right = (wide - wide.mean()) / np.sqrt(wide.var() + 1e-5)
    assert np.max(np.abs(found["y"] - right) / (1 + np.abs(right))) < 1e-6


def test_a_recomputed_batch_norm_gives_the_same_bytes():
    proto, data = network("BatchNormalization", blocks=3), batch(2, 32)
    free, losses = train(proto, data=data, backend="gpu")
    held, same_losses = train(proto, data=data, backend="gpu", max_memory=int(0.85 * free.memory))
    assert (same_losses, bytes_of(held.model)) == (losses, bytes_of(free.model))
    steps = [step for step in held.profile(*data) if step["name"].endswith("/recomputed")]
    assert {step["backend"] for step in steps if step["op"] == "BatchNormalization"} == {"gpu"}
