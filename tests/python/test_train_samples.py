"""Files whose batch axis cannot be followed, beside twins that have a free one."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Trainer
from training_reference import assert_all_close

FLIP = np.arange(4 * 3 * 3).reshape(4, 3, 3)[..., ::-1]


def flipper(made_for, norm=False, dropout=False, decides=False):
    """Conv, a mirror, and Conv. For a fixed batch the mirror gathers from the whole flattened batch."""
    rng = np.random.default_rng(0)
    floats = {
        "w0": rng.normal(size=(4, 2, 1, 1)),
        "w1": rng.normal(size=(3, 4, 3, 3)),
        "gain": rng.normal(size=(4, 1, 1)),
    }
    constants, nodes = {}, [make_node("Conv", ["x", "w0"], ["a"]), make_node("Mul", ["a", "gain"], ["b"])]
    if made_for:
        constants |= {"flat": np.array([-1]), "order": np.stack([FLIP + FLIP.size * n for n in range(made_for)])}
        nodes += [make_node("Reshape", ["b", "flat"], ["c"]), make_node("Gather", ["c", "order"], ["d"])]
    else:
        constants |= {"order": np.array([2, 1, 0])}
        nodes += [make_node("Gather", ["b", "order"], ["d"], axis=3)]
    if norm:
        floats |= {name: rng.uniform(0.5, 1.5, 4) for name in ("gamma", "beta", "mean", "var")}
        nodes += [make_node("BatchNormalization", ["d", "gamma", "beta", "mean", "var"], ["e"])]
    elif dropout:
        constants |= {"ratio": np.float32(0.3), "trains": np.array(True)}
        nodes += [make_node("Dropout", ["d", "ratio", "trains"], ["e"])]
    elif decides:
        nodes += [
            make_node("Relu", ["d"], ["kept"]),
            make_node("Reshape", ["kept", "flat"], ["line"]),
            make_node("NonZero", ["line"], ["places"]),
            make_node("Gather", ["line", "places"], ["positive"]),
            make_node("ReduceSum", ["positive"], ["total"]),
            make_node("Div", ["d", "total"], ["e"]),
        ]
    else:
        nodes += [make_node("Tanh", ["d"], ["e"])]
    nodes += [
        make_node("Conv", ["e", "w1"], ["f"]),
        make_node("Flatten", ["f"], ["z"]),
        make_node("Softmax", ["z"], ["y"]),
    ]
    constants |= {name: value.astype(np.float32) for name, value in floats.items()}
    return load(make_model(nodes, {"x": (np.float32, (made_for or "N", 2, 3, 3))}, None, constants))


def batch(samples):
    rng = np.random.default_rng(samples)
    return {"x": rng.normal(size=(samples, 2, 3, 3)).astype(np.float32)}, {"y": rng.integers(0, 3, samples)}


def trainer_of(model):
    return Trainer(model, "cross-entropy", SGD(0.05))


def floats_of(trainer):
    return {name: value for name, value in trainer.model.variables().items() if value.dtype == np.float32}


@pytest.mark.parametrize(
    ("made_for", "options"),
    [(1, {}), (2, {}), (1, {"norm": True}), (1, {"dropout": True}), (2, {"dropout": True})],
    ids=str,
)
def test_steps_equal_those_of_a_free_batch(made_for, options):
    fixed, free = trainer_of(flipper(made_for, **options)), trainer_of(flipper(None, **options))
    for samples in (2, 5, 1, 4):
        assert fixed.step(*batch(samples)) == pytest.approx(free.step(*batch(samples)), rel=1e-5)
    assert_all_close(floats_of(fixed), floats_of(free))
    assert fixed.evaluate(*batch(3)) == pytest.approx(free.evaluate(*batch(3)), rel=1e-5)
    assert_all_close(fixed.predict(batch(3)[0]), free.predict(batch(3)[0]))


@pytest.mark.parametrize("norm", [False, True])
def test_a_tape_holds_all_the_samples(norm, rng):
    found, slope = [], {"y": rng.normal(size=(3, 3)).astype(np.float32)}
    for made_for in (1, None):
        trainer = trainer_of(flipper(made_for, norm))
        outputs, tape = trainer.forward(batch(3)[0], input_gradients=True)
        found.append(outputs | tape.backward(slope) | trainer.gradients())
    assert_all_close(*found)


def test_each_sample_makes_its_own_decisions():
    together, apart = trainer_of(flipper(1, decides=True)), trainer_of(flipper(1, decides=True))
    inputs, targets = batch(3)
    losses = [apart.accumulate({"x": inputs["x"][n : n + 1]}, {"y": targets["y"][n : n + 1]}) for n in range(3)]
    assert together.accumulate(inputs, targets) == pytest.approx(np.mean(losses), rel=1e-5)
    assert_all_close(together.gradients(), {name: total / 3 for name, total in apart.gradients().items()})


def test_errors_name_the_target_and_not_the_batch_axis():
    inputs, targets = batch(4)
    targets["y"][2] = 7
    with pytest.raises(diabolo.Error, match=r'output "y".*7'):
        trainer_of(flipper(1)).step(inputs, targets)
    with pytest.raises(diabolo.Error, match='output "y"'):
        trainer_of(flipper(1)).step(inputs, {"y": np.zeros((4, 5), np.float32)})


@pytest.mark.parametrize(
    "tail",
    [
        [make_node("Softmax", ["rows"], ["z"], axis=0)],
        [make_node("CumSum", ["rows", "zero"], ["z"])],
        [
            make_node("Transpose", ["rows"], ["columns"]),
            make_node("MatMul", ["rows", "columns"], ["gram"]),
            make_node("MatMul", ["gram", "rows"], ["z"]),
        ],
    ],
    ids=["softmax", "running sum", "gram matrix"],
)
def test_work_along_an_axis_that_holds_the_batch_keeps_samples_apart(tail, rng):
    nodes = [make_node("Conv", ["x", "w"], ["a"]), make_node("Reshape", ["a", "flat"], ["rows"]), *tail]
    constants = {"w": rng.normal(size=(4, 2, 1, 1)).astype(np.float32), "zero": np.array(0)}
    constants |= {"flat": np.array([4, 9]), "shape": np.array([1, 4, 3, 3])}
    nodes.append(make_node("Reshape", ["z", "shape"], ["y"]))
    model = load(make_model(nodes, {"x": (np.float32, (1, 2, 3, 3))}, None, constants))
    x = batch(3)[0]["x"]
    apart = np.concatenate([model.run({"x": sample[None]})["y"] for sample in x])
    assert_all_close(Trainer(model).predict({"x": x}), {"y": apart})
