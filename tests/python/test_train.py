"""Steps, optimisers, hand-written loops and failures."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Adam, AdamW, Trainer
from training_reference import (
    LEARNED,
    MOMENTUM,
    assert_all_close,
    bytes_of,
    differences,
    forward,
    in_float64,
    mse_and_gradients,
    small_batch,
    small_network,
    tracked,
)


def descend(o, v, gradients, state, step):
    """One update, as PyTorch's manual states it."""
    rate = o.lr * (step + 1) / o.warmup_steps if step < o.warmup_steps else o.lr
    if o.total_steps and step >= o.warmup_steps:
        progress = min((step - o.warmup_steps) / (o.total_steps - o.warmup_steps), 1)
        rate = o.final_lr + (o.lr - o.final_lr) * (1 + np.cos(np.pi * progress)) / 2
    norm = np.sqrt(sum((g**2).sum() for g in gradients.values()))
    for name, g in gradients.items():
        g = g * min((o.clip_norm or np.inf) / (norm + 1e-6), 1)
        if isinstance(o, AdamW):
            v[name] = v[name] * (1 - rate * o.weight_decay)
        else:
            g = g + o.weight_decay * v[name]
        if isinstance(o, SGD):
            move = state[name] = o.momentum * state.get(name, 0) + g
        else:
            state[name] = [b * old + (1 - b) * new for b, old, new in zip(o.betas, state.get(name, (0, 0)), (g, g**2))]
            first, second = (moment / (1 - b ** (step + 1)) for b, moment in zip(o.betas, state[name]))
            move = first / (np.sqrt(second) + o.eps)
        v[name] = v[name] - rate * move


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "optimizer",
    [
        SGD(0.1),
        SGD(0.1, 0.9, weight_decay=0.1, clip_norm=0.3),
        SGD(0.1, warmup_steps=2, total_steps=5, final_lr=0.01),
        Adam(),
        Adam(0.01, (0.8, 0.9), 1e-3, weight_decay=0.1),
        AdamW(0.02),
    ],
    ids=str,
)
def test_steps_follow_float64(optimizer, backend, rng):
    model = small_network(backend=backend)
    trainer, v, state = Trainer(model, loss="mse", optimizer=optimizer), in_float64(model), {}
    for step in range(6):
        inputs, targets = small_batch(rng, samples=3 + step % 2)
        loss, gradients = mse_and_gradients(v, inputs, targets)
        assert trainer.step(inputs, targets) == pytest.approx(loss, rel=2e-5)
        v |= tracked(v, inputs["x"])
        descend(optimizer, v, gradients, state, step)
    assert trainer.steps == 6
    assert_all_close(model.variables(), v)
    assert_all_close(model.run(inputs), {"y": forward(v, inputs["x"], use_batch=False)[0]})


def test_evaluation_changes_nothing(rng):
    model, (inputs, targets) = small_network(), small_batch(rng)
    trainer, before = Trainer(model), bytes_of(model)
    expected = mse_and_gradients(in_float64(model), inputs, targets, use_batch=False)[0]
    assert trainer.evaluate(inputs, targets) == pytest.approx(expected, rel=1e-5)
    assert_all_close(trainer.predict(inputs), model.run(inputs))
    assert bytes_of(model) == before


def test_any_strides_and_thread_count_give_the_same_bytes(isa, rng):
    inputs, targets = small_batch(rng, size=40)
    results = []
    for threads in (1, 3):
        model = small_network(width=3000, threads=threads)
        trainer = Trainer(model, optimizer=Adam(clip_norm=0.1))
        x, y = (array[:, :, :4] for array in (inputs["x"], targets["y"]))
        x, y = (x, y) if threads == 1 else (x.copy(), np.asfortranarray(y))
        results.append(([trainer.step({"x": x}, {"y": y}) for _ in range(2)], bytes_of(model)))
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["out.bias", "in.weight"])
def test_a_step_sees_variables_written_meanwhile(name, rng):
    model, batch = small_network(), small_batch(rng)
    trainer = Trainer(model, freeze="in.*")
    trainer.step(*batch)
    model.set_variable(name, model.variables()[name] + 1)
    expected = mse_and_gradients(in_float64(model), *batch)[0]
    assert trainer.step(*batch) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-5)])
def test_other_float_types_train_in_float32(dtype, tolerance, rng, tmp_path):
    narrow, wide = small_network(dtype), small_network()
    for name, value in narrow.variables().items():
        wide.set_variable(name, value)
    (inputs, targets), start = small_batch(rng), narrow.variables()["norm.gamma"]
    x = inputs["x"].astype(dtype)
    # Each update of gamma is far below what float16 can add to it.
    trainers = [Trainer(model, optimizer=Adam(5e-5)) for model in (narrow, wide)]
    for _ in range(40):
        losses = [trainer.step({"x": x.astype(t)}, targets) for trainer, t in zip(trainers, (dtype, "f"))]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert_all_close(narrow.variables(), wide.variables(), tolerance)
    assert (narrow.variables()["norm.gamma"] != start).all()
    narrow.save(tmp_path / "tuned.onnx")
    assert {onnx.numpy_helper.to_array(t).dtype for t in onnx.load(tmp_path / "tuned.onnx").graph.initializer} == {
        np.dtype(dtype)
    }


def test_accumulated_gradients_join_the_next_step(rng):
    model, batches = small_network(), [small_batch(rng) for _ in range(3)]
    trainer, v = Trainer(model, optimizer=SGD(0.1)), in_float64(model)
    gradients = [mse_and_gradients(v, *batch)[1] for batch in batches]
    trainer.accumulate(*batches[2])
    trainer.clear_gradients()
    trainer.accumulate(*batches[0])
    trainer.accumulate(*batches[1])
    assert_all_close(trainer.gradients(), {name: gradients[0][name] + gradients[1][name] for name in LEARNED})
    trainer.step(*batches[2])
    assert_all_close(model.variables(), {name: v[name] - 0.1 * sum(g[name] for g in gradients) for name in LEARNED})
    assert not any(gradient.any() for gradient in trainer.gradients().values())


def test_a_tape_keeps_its_inputs_and_variables(rng):
    model, (inputs, _) = small_network(), small_batch(rng, size=2)
    trainer, v = Trainer(model, optimizer=SGD(0.5)), in_float64(model) | {"x": inputs["x"].astype(np.float64)}
    outputs, tape = trainer.forward(inputs, input_gradients=True)
    assert_all_close(outputs | model.variables(), {"y": forward(v, v["x"])[0]} | tracked(v, v["x"]))
    inputs["x"][...] = 0
    trainer.step(*small_batch(rng, size=2))
    dy = rng.normal(size=outputs["y"].shape)
    with pytest.raises(diabolo.Error, match=r'gradient of output "y" has shape \[2, 2, 2\], expected \[4, 2, 2, 2\]'):
        tape.backward({"y": dy[0]})
    found = tape.backward({"y": dy}) | trainer.gradients()
    assert_all_close(found, differences(lambda w: (forward(w, w["x"])[0] * dy).sum(), v, [*LEARNED, "x"]), 1e-4)
    with pytest.raises(diabolo.Error, match="has run already"):
        tape.backward({"y": dy})


def test_a_generator_learns_through_a_critic_that_does_not(rng):
    generator, (inputs, _) = small_network(), small_batch(rng)
    critic = load(
        make_model(
            make_node("Conv", ["y", "w"], ["score"]),
            {"y": ("f", (1, 2, 5, 5))},
            None,
            {"w": np.ones((1, 2, 5, 5), "f")},
        )
    )
    for_generator, for_critic = Trainer(generator, optimizer=Adam(0.05)), Trainer(critic)
    scores = []
    for _ in range(10):
        fake, making = for_generator.forward(inputs)
        verdict, judging = for_critic.forward(fake, variable_gradients=False, input_gradients=True)
        making.backward(judging.backward({"score": -np.ones_like(verdict["score"])}))
        for_generator.update()
        scores.append(verdict["score"].mean())
    assert (np.diff(scores) > 0).all()
    assert not for_critic.gradients()["w"].any()


def test_threads_lose_no_gradient_and_no_statistic(rng):
    model, (inputs, targets) = small_network(), small_batch(rng, size=16)
    trainer, v = Trainer(model), in_float64(model)

    def work(_):
        trainer.forward(inputs)[1].backward(targets)

    work(0)
    once = trainer.gradients()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(19)))
    assert_all_close(trainer.gradients(), {name: 20 * gradient for name, gradient in once.items()})
    mean = forward(v, inputs["x"])[1]
    assert_all_close(model.variables(), {"norm.mean": mean + MOMENTUM**20 * (v["norm.mean"] - mean)})


def test_dropout_is_a_function_of_seed_and_pass():
    nodes = [make_node("Mul", ["x", "w"], ["a"])] + [make_node("Dropout", ["a", "ratio", "on"], [y]) for y in "yz"]
    x = {"x": np.ones((2, 64), "f")}
    proto = make_model(nodes, x, ["y", "z"], {"w": np.ones(64, "f"), "ratio": np.float32(0.5), "on": True})
    first, again, other = (Trainer(load(proto), seed=seed) for seed in (1, 1, 2))
    drawn, tape = first.forward(x)
    assert set(drawn["y"].flat) == {0, 2}
    assert np.array_equal(drawn["y"], again.forward(x)[0]["y"])
    for different in (drawn["z"], other.forward(x)[0]["y"], first.forward(x)[0]["y"]):
        assert not np.array_equal(drawn["y"], different)
    tape.backward({"y": x["x"]})
    assert np.array_equal(first.gradients()["w"], drawn["y"].sum(0))
    assert (first.predict(x)["y"] == 1).all()


def test_the_profile_covers_a_whole_step(rng):
    trainer = Trainer(small_network(), optimizer=AdamW())
    steps = trainer.profile(*small_batch(rng))
    names = [step["name"] for step in steps]
    assert names.index("last") < names.index("loss") < names.index("first/gradient") < names.index("update")
    assert (steps[-1]["kernel"], steps[-1]["shape"], trainer.steps) == ("adamw", (18 + 6 + 6 + 12 + 2,), 1)


@pytest.mark.parametrize(
    ("function", "value", "target", "words"),
    [
        ("Log", -1, 0, r'node "culprit" \(Log\): a NaN or an infinity first arose here; the loss'),
        ("Sqrt", 0, 1, r'node "culprit/gradient" .* first arose here; the gradient of "w"'),
        ("Tanh", np.nan, 0, 'input "x" holds a NaN'),
        ("Tanh", 1, np.nan, 'output "y": the loss is not finite: the target holds a NaN'),
    ],
)
def test_a_nan_is_traced_and_changes_nothing(function, value, target, words):
    nodes = [
        make_node("Mul", ["x", "w"], ["a"]),
        make_node(function, ["a"], ["b"], "culprit"),
        make_node("Neg", ["b"], ["y"]),
    ]
    good = {"x": np.ones((2, 3), "f")}, {"y": np.ones((2, 3), "f")}
    troubled, calm = (Trainer(load(make_model(nodes, good[0], None, {"w": np.ones(3, "f")}))) for _ in range(2))
    troubled.step(*good)
    with pytest.raises(diabolo.Error, match=words) as caught:
        troubled.step({"x": good[0]["x"] * value}, {"y": good[1]["y"] * target})
    assert caught.value.code == diabolo.ErrorCode.NUMERIC
    assert troubled.step(*good) == [calm.step(*good) for _ in range(2)][1]
    assert bytes_of(troubled.model) == bytes_of(calm.model)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda t, x, y: t.step(x, {}), "there is no target"),
        (lambda t, x, y: t.step({}, y), 'input "x" is missing'),
        (lambda t, x, y: t.step(x["x"], y), "inputs must be a dict"),
        (lambda t, x, y: t.step(x, {"z": y["y"]}), 'no output "z"; it has "y"'),
        (lambda t, x, y: t.step(x, {"y": y["y"][:3]}), r"shape \[3, 2, 5, 5\], expected \[4, 2, 5, 5\]"),
        (lambda t, x, y: t.step({"x": x["x"].astype("d")}, y), "has type float64, expected float32"),
        (lambda t, x, y: (t.freeze("*"), t.step(x, y)), "nothing to learn"),
        (lambda t, x, y: t.freeze("encoder*"), r'"encoder\*" matches no variable'),
        (lambda t, x, y: t.set_batch_norm("first"), "matches no BatchNorm"),
        (lambda t, x, y: Trainer(t.model, "hinge"), "expected mse, l1"),
        (lambda t, x, y: Trainer(t.model, optimizer=Adam), "expected an instance"),
        (lambda t, x, y: Trainer(t.model, optimizer=SGD(-1)), "learning rate is -1"),
        (lambda t, x, y: Trainer(t.model, optimizer=Adam(betas=(1, 0))), "beta1 is 1"),
        (lambda t, x, y: Trainer(t.model, class_weights=[1, 2]), "not with mse"),
    ],
)
def test_refusals(call, words, rng):
    model = small_network()
    before = bytes_of(model)
    with pytest.raises(diabolo.Error, match=words):
        call(Trainer(model), *small_batch(rng))
    assert bytes_of(model) == before
