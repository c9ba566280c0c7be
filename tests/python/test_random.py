"""The random operators: their distributions, and what their draws follow from."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, run_nodes
from test_stages import graph

COUNT = 20001
TYPES = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def assert_distributed(masses):
    """Kolmogorov and Smirnov's test at a level of 1e-3, of draws that have passed through their distribution."""
    assert np.abs(np.sort(masses) - (np.arange(COUNT) + 0.5) / COUNT).max() < 1.95 / math.sqrt(COUNT)
    for lag in (1, 2, 512):
        assert abs(np.corrcoef(masses[lag:], masses[:-lag])[0, 1]) < 4 / math.sqrt(COUNT)


def draw(op, dtype, **attributes):
    if op.endswith("Like"):
        (y,) = run_nodes(make_node(op, ["x"], ["y"], **attributes), {"x": np.zeros(COUNT, dtype)})
    else:
        (y,) = run_nodes(make_node(op, [], ["y"], shape=[COUNT], dtype=code_of(dtype), **attributes), {})
    assert (y.dtype, y.shape) == (dtype, (COUNT,))
    return y.astype(np.float64)


@TYPES
@pytest.mark.parametrize("op", ["RandomUniform", "RandomUniformLike"])
def test_uniform(op, dtype):
    assert_distributed((draw(op, dtype, low=-1.0, high=3.0) + 1) / 4)
    unit = draw(op, dtype)
    assert unit.min() >= 0 and unit.max() < 1


@TYPES
@pytest.mark.parametrize("op", ["RandomNormal", "RandomNormalLike"])
def test_normal(op, dtype):
    standard = (draw(op, dtype, mean=2.0, scale=3.0) - 2) / 3
    assert_distributed(np.array([(1 + math.erf(z / math.sqrt(2))) / 2 for z in standard]))


@TYPES
@pytest.mark.parametrize("result", [None, np.bool_, np.int64])
def test_bernoulli(dtype, result):
    chances = np.array([0, 0.125, 0.75, 1], dtype)
    node = make_node("Bernoulli", ["x"], ["y"], dtype=result and code_of(result))
    (y,) = run_nodes(node, {"x": np.tile(chances, (COUNT, 1))})
    assert y.dtype == (result or dtype) and set(np.unique(y)) == {0, 1}
    assert not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(0, np.float64), chances, atol=2 / math.sqrt(COUNT))


@pytest.mark.parametrize("result", [None, np.int64])
def test_multinomial(result):
    chances = np.float32([[0, 0.2, 0, 0.8, 0], [0.1, 0.1, 0.3, 0.1, 0.4]])
    logits = np.log(chances, np.full_like(chances, -np.inf), where=chances > 0) + 1000
    node = make_node("Multinomial", ["x"], ["y"], sample_size=COUNT, dtype=result and code_of(result))
    (y,) = run_nodes(node, {"x": logits})
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    assert y.dtype == (result or np.int32) and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=2 / math.sqrt(COUNT))


def noises(**attributes):
    """Each operator twice, on a constant."""
    ops = ["RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"] * 2
    nodes = [make_node(op, ["p"], [f"y{i}"], **attributes) for i, op in enumerate(ops)]
    return make_model(nodes, {}, [node.output[0] for node in nodes], {"p": np.full((99, 101), 0.5, np.float32)})


def two_runs(proto, **options):
    model = load(proto, **options)
    return [y for _ in range(2) for y in model.run({}).values()]


def test_one_seed_gives_one_sequence_on_any_number_of_threads(isa):
    first = two_runs(noises(), seed=7, threads=1)
    for options in ({"threads": 3}, {"backend": "reference"}):
        for found, expected in zip(two_runs(noises(), seed=7, **options), first, strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=5e-6 if "backend" in options else 0)


def test_draws_differ_by_node_run_and_seed():
    found = two_runs(noises(), seed=7) + two_runs(noises(), seed=8)
    assert len({y.tobytes() for y in found}) == len(found)


def test_nodes_with_one_seed_share_their_draws():
    one, other, reseeded = (two_runs(noises(seed=own), seed=seed) for own, seed in ((1.0, 0), (1.5, 0), (1.0, 1)))
    assert all(np.array_equal(a, b) for a, b in zip(one[:4], one[4:8], strict=True))
    assert len({y.tobytes() for y in one[4:12] + other[4:12] + reseeded[4:12]}) == 24


def test_each_turn_of_a_loop_draws_anew():
    body = graph([make_node("RandomUniform", [], ["noise"], shape=[3], seed=1.0)], ["i", "c"], ["c", "noise"])
    (y,) = run_nodes(make_node("Loop", ["turns", ""], ["y"], body=body), {}, initializers={"turns": 5})
    assert len(np.unique(y)) == 15


def test_training_passes_through_noise():
    nodes = [make_node("RandomNormalLike", ["x"], ["noise"]), make_node("Mul", ["x", "noise"], ["y"])]
    feeds = {"x": np.ones((2, 5), np.float32)}
    trainer, seen = diabolo.Trainer(load(make_model(nodes, feeds))), set()
    for _ in range(2):
        outputs, tape = trainer.forward(feeds, input_gradients=True)
        np.testing.assert_array_equal(tape.backward({"y": feeds["x"]})["x"], outputs["y"])
        seen |= set(outputs["y"].flat)
    assert len(seen) == 20


def test_nothing_is_drawn_for_an_empty_tensor():
    for op in ("RandomNormalLike", "Bernoulli", "Multinomial"):
        assert run_nodes(make_node(op, ["x"], ["y"]), {"x": np.zeros((0, 1), np.float32)})[0].shape == (0, 1)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (make_node("RandomNormal", [], ["y"]), '"shape" is required'),
        (make_node("RandomNormal", [], ["y"], shape=[-1]), "-1"),
        (make_node("RandomNormal", [], ["y"], shape=[1] * 9), "rank 9"),
        (make_node("RandomUniform", ["x"], ["y"], shape=[1]), "at most 0 inputs"),
        (make_node("RandomUniformLike", ["x"], ["y"], dtype=TensorProto.INT32), "expected a float type"),
        (make_node("Bernoulli", ["x"], ["y"], dtype=TensorProto.STRING), "dtype is 8"),
        (make_node("Bernoulli", [], ["y"]), "input 0 is required"),
        (make_node("Multinomial", ["x"], ["y"], sample_size=-1), "sample_size is -1"),
        (make_node("Multinomial", ["x"], ["y"]), "row 1 .* no distribution"),
    ],
)
def test_errors_name_the_cause(node, message):
    with pytest.raises(diabolo.Error, match=message):
        run_nodes(node, {"x": np.float32([[0, 0], [0, np.nan]])})
