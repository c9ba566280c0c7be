"""Steps within a memory budget."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Adam, Trainer
from training_reference import assert_all_close, bytes_of


def network(norm=None, dropout=False, width=8, blocks=6):
    """Residual blocks, and a skip around all of them into a Concat."""
    rng, nodes, weights = np.random.default_rng(0), [], {}

    def add(op, *inputs, **attributes):
        nodes.append(make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(values):
        weights[f"w{len(weights)}"] = values.astype(np.float32)
        return f"w{len(weights) - 1}"

    def layer(x, inputs, outputs, activation):
        x = add("Conv", x, weight(rng.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))), pads=[1] * 4)
        if norm:
            count = 4 if norm == "BatchNormalization" else 2
            x = add(norm, x, *(weight(rng.uniform(0.5, 1.5, outputs)) for _ in range(count)))
        return add(activation, x)

    x = skip = layer("x", 1, width, "Relu")
    for i in range(blocks):
        inner = layer(x, width, width, ("Relu", "HardSwish")[i % 2])
        if dropout:
            weights["ratio"], weights["trains"] = np.float32(0.2), np.array(True)
            inner = add("Dropout", inner, "ratio", "trains")
        x = add("Add", x, layer(inner, width, width, "Tanh"))
    head = weight(rng.normal(0, 0.1, (1, 2 * width, 1, 1)))
    nodes.append(make_node("Conv", [add("Concat", x, skip, axis=1), head], ["y"]))
    return make_model(nodes, {"x": (np.float32, ("N", 1, "H", "W"))}, None, weights)


def batch(samples=5, side=64):
    x, y = np.random.default_rng(1).normal(size=(2, samples, 1, side, side)).astype(np.float32)
    return {"x": x}, {"y": y}


def train(proto, optimizer=None, data=None, backend="cpu", **options):
    trainer = Trainer(load(proto, backend=backend), optimizer=optimizer or Adam(), **options)
    losses = [trainer.step(*(data or batch())) for _ in range(2)]
    return trainer, losses


def least_for(proto, **options):
    model = load(proto)
    before = bytes_of(model)
    with pytest.raises(diabolo.Error, match="max_memory is 1000 bytes") as refusal:
        Trainer(model, max_memory=1000, **options).step(*batch())
    assert bytes_of(model) == before
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("norm", [None, "BatchNormalization", "InstanceNormalization"])
def test_recomputing_gives_the_same_bytes(norm, dropout):
    proto = network(norm, dropout)
    free, losses = train(proto)
    for share in (0.8, 0.6):
        held, same_losses = train(proto, max_memory=int(share * free.memory))
        assert held.memory <= share * free.memory
        assert same_losses == losses
        assert bytes_of(held.model) == bytes_of(free.model)
        assert any(step["name"].endswith("/recomputed") for step in held.profile(*batch()))


def test_recomputing_on_the_reference_back_end():
    proto, data = network("BatchNormalization", width=4, blocks=3), batch(2, 12)
    free, _ = train(proto, data=data, backend="reference")
    held, _ = train(proto, data=data, backend="reference", max_memory=int(0.85 * free.memory))
    assert bytes_of(held.model) == bytes_of(free.model)


def test_a_generous_budget_recomputes_nothing():
    free, _ = train(network())
    held, _ = train(network(), max_memory=free.memory)
    assert not any("recomputed" in step["name"] for step in held.profile(*batch()))


@pytest.mark.parametrize("norm", [None, "BatchNormalization"])
def test_the_least_budget_is_named_and_suffices(norm):
    proto = network(norm)
    least = least_for(proto)
    assert train(proto, max_memory=least)[0].memory <= least
    with pytest.raises(diabolo.Error, match=f"at least {least} bytes"):
        train(proto, max_memory=least - 1)


def test_a_batch_is_split_only_where_no_batch_norm_needs_it():
    proto = network("BatchNormalization")
    least = least_for(proto)
    assert bytes_of(train(proto, max_memory=least)[0].model) == bytes_of(train(proto)[0].model)
    assert least_for(proto, batch_norm="frozen") < 0.6 * least


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_parts_add_up_to_the_batch(factor):
    proto = network(dropout=True)
    free, losses = train(proto, SGD(0.1))
    held, close_losses = train(proto, SGD(0.1), max_memory=factor * least_for(proto, optimizer=SGD(0.1)))
    assert close_losses == pytest.approx(losses, rel=1e-5)
    assert_all_close(held.model.variables(), free.model.variables())
    assert held.evaluate(*batch(19)) == pytest.approx(free.evaluate(*batch(19)), rel=1e-5)
    assert_all_close(held.predict(batch(19)[0]), free.predict(batch(19)[0]))


def test_a_failure_in_a_late_part_changes_nothing():
    proto = network()
    held, _ = train(proto, max_memory=least_for(proto))
    before, (inputs, targets) = bytes_of(held.model), batch()
    inputs["x"][3, 0, 0, 0] = np.nan
    with pytest.raises(diabolo.Error, match='input "x" holds a NaN'):
        held.step(inputs, targets)
    assert bytes_of(held.model) == before
    free, _ = train(proto)
    assert held.step(*batch()) == pytest.approx(free.step(*batch()), rel=1e-5)
