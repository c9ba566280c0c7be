"""BatchNormalization in ONNX files: every version, ai.graphcore, worked cases and errors."""

import re

import numpy as np
import pytest
from onnx import helper

import batch_norm_reference as reference
import diabolo
from batch_norm_reference import BFLOAT16, TOLERANCES
from conftest import load, make_model, relative_error

INPUTS = ["x", "gamma", "beta", "mean", "var"]
OUTPUTS = ["y", "running_mean", "running_var", "saved_mean", "saved_var"]
GRAPHCORE = {"domain": "ai.graphcore"}

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(params=["cpu", "gpu", "gl", "reference"])
def backend(request):
    return request.param


def defaults(shape, dtype=np.float32):
    return {name: np.full(shape, value, dtype) for name, value in zip(INPUTS[1:], (1, 0, 0, 1))}


def random_parameters(rng, shape, dtype=np.float32):
    return {name: rng.uniform(0.5, 2, shape).astype(dtype) for name in INPUTS[1:]}


def model_of(x, parameters=None, outputs=1, opset=15, backend="cpu", **attributes):
    node = helper.make_node("BatchNormalization", INPUTS, OUTPUTS[:outputs], "norm", **attributes)
    parameters = defaults(x.shape[1:2] or 1) | (parameters or {})
    return load(make_model(node, {"x": x}, None, parameters, opset), backend=backend)


def run(x, *arguments, **options):
    return list(model_of(x, *arguments, **options).run({"x": x}).values())


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def inferred(x, p, axes=(1,), epsilon=1e-5):
    return reference.forward(x, p["mean"], p["var"], p["gamma"], p["beta"], axes, epsilon)


def trained(x, p, axes=(1,), epsilon=1e-5, momentum=0.9, unbiased=False):
    mean, var = reference.statistics(x, axes)
    count = x.size // mean.size
    tracked = var * count / (count - 1) if unbiased else var
    return [
        inferred(x, p | {"mean": mean, "var": var}, axes, epsilon),
        momentum * p["mean"].astype(np.float64) + (1 - momentum) * mean,
        momentum * p["var"].astype(np.float64) + (1 - momentum) * tracked,
        mean,
        tracked if unbiased else 1 / np.sqrt(var + epsilon),
    ]


def assert_all_close(found, expected, tolerance=1e-5):
    assert found
    for array, wanted in zip(found, expected):
        assert relative_error(array, wanted) <= tolerance


@pytest.mark.parametrize(
    ("opset", "outputs", "attributes", "trains"),
    [
        (1, 1, {"consumed_inputs": [0, 0, 0, 1, 1], "is_test": 1}, False),
        (1, 1, {"consumed_inputs": [0, 0, 0, 1, 1]}, False),
        (1, 5, {"consumed_inputs": [0, 0, 0, 1, 1]}, True),
        (6, 1, {"is_test": 0}, False),
        (6, 5, {"is_test": 1}, False),
        (6, 5, {"is_test": 0}, True),
        (7, 1, {}, False),
        (7, 5, {}, True),
        (9, 1, {}, False),
        (9, 3, {}, True),
        (9, 5, {}, True),
        (14, 1, {}, False),
        (14, 3, {"training_mode": 1}, True),
        (15, 1, {"training_mode": 0}, False),
        (15, 1, {"training_mode": 1}, True),
        (15, 3, {"training_mode": 1}, True),
        (11, 1, GRAPHCORE, False),
        (11, 5, GRAPHCORE, True),
        (15, 5, GRAPHCORE | {"unbiased_variance": 0}, True),
        (11, 3, GRAPHCORE | {"unbiased_variance": 1}, True),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"epsilon": 0.125, "momentum": 0.25}])
def test_every_version(rng, backend, opset, outputs, attributes, trains, settings):
    x, p = rng.normal(1, 2, (3, 5, 4, 6)).astype(np.float32), random_parameters(rng, 5)
    found = run(x, p, outputs, opset, backend, **attributes, **settings)
    if trains:
        assert_all_close(found, trained(x, p, unbiased="domain" in attributes, **settings))
    else:
        assert_all_close(found, [inferred(x, p, epsilon=settings.get("epsilon", 1e-5)), p["mean"], p["var"]])


@pytest.mark.parametrize(("opset", "domain"), [(6, {}), (7, {}), (9, {}), (9, GRAPHCORE)])
@pytest.mark.parametrize(("shape", "axes"), [((3, 4, 5), (1, 2, 3)), ((3,), (1,))])
def test_spatial_0(rng, backend, opset, domain, shape, axes):
    x, p = rng.standard_normal((6, 3, 4, 5), np.float32), random_parameters(rng, shape)
    assert_all_close(run(x, p, 1, opset, backend, spatial=0, **domain), [inferred(x, p, axes)])
    assert_all_close(run(x, p, 5, opset, backend, spatial=0, **domain), trained(x, p, axes, unbiased=bool(domain)))


@pytest.mark.parametrize("rank", range(1, 9))
def test_every_rank(rng, backend, rank):
    x = rng.standard_normal((9, 3, 2, 1, 2, 3, 1, 2)[:rank], np.float32)
    p, columns = random_parameters(rng, x.shape[1:2] or 1), x if rank > 1 else x[:, None]
    assert_all_close(run(x, p, backend=backend), [inferred(columns, p).reshape(x.shape)])
    y, *statistics = trained(columns, p)
    assert_all_close(run(x, p, 3, backend=backend, training_mode=1), [y.reshape(x.shape), *statistics])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("others", [(np.float32, np.float32), (np.float16, np.float64), (np.float64, BFLOAT16)])
def test_mixed_types(rng, backend, dtype, others):
    """Sums are float32 unless x is float64."""
    x = rng.standard_normal((4, 3, 21)).astype(dtype)
    p = {name: array.astype(others[name in ("mean", "var")]) for name, array in random_parameters(rng, 3).items()}
    found = run(x, p, backend=backend, epsilon=0.125)
    found += run(x, p, 3, backend=backend, training_mode=1, epsilon=0.125, momentum=0.5)
    assert [array.dtype for array in found] == [dtype, dtype, others[1], others[1]]
    for array, wanted in zip(found, [inferred(x, p, epsilon=0.125), *trained(x, p, epsilon=0.125, momentum=0.5)]):
        assert relative_error(array, wanted) <= max(TOLERANCES[array.dtype.type], 0 if dtype == np.float64 else 1e-6)


def test_graphcore_with_detach(rng, backend):
    x, p = rng.standard_normal((4, 3, 5), np.float32), random_parameters(rng, 3)
    nodes = [
        helper.make_node("Detach", ["mean"], ["m"], **GRAPHCORE),
        helper.make_node("Identity", ["var"], ["v"]),
        helper.make_node("BatchNormalization", [*INPUTS[:3], "m", "v"], OUTPUTS, **GRAPHCORE),
        helper.make_node("Detach", ["running_var"], ["kept"], **GRAPHCORE),
    ]
    model = load(make_model(nodes, {"x": x}, ["y", "running_mean", "kept"], p, 11), backend=backend)
    assert_all_close(list(model.run({"x": x}).values()), trained(x, p, unbiased=True))


def test_statistics_computed_in_the_graph_after_gemm(rng, backend):
    x, p = rng.standard_normal((8, 4), np.float32), random_parameters(rng, 3)
    p = {"gamma": p["gamma"], "beta": p["beta"], "w": rng.standard_normal((4, 3), np.float32)}
    nodes = [
        helper.make_node("Gemm", ["x", "w"], ["h"]),
        helper.make_node("ReduceMean", ["h"], ["mean"], axes=[0], keepdims=0),
        helper.make_node("ReduceSumSquare", ["h"], ["var"], axes=[0], keepdims=0),
        helper.make_node("BatchNormalization", ["h", *INPUTS[1:]], ["y"]),
    ]
    h = x.astype(np.float64) @ p["w"]
    y = load(make_model(nodes, {"x": x}, None, p), backend=backend).run({"x": x})["y"]
    assert_all_close([y], [inferred(h, p | {"mean": h.mean(0), "var": (h * h).sum(0)})])


def test_running_never_changes_the_model(backend):
    x = column(1, 3)
    model = model_of(x, outputs=3, backend=backend, training_mode=1)
    for _ in range(3):
        assert_all_close(list(model.run({"x": x}).values()), [column(-1, 1), [0.2], [1]])
    assert (model.variables()["mean"], model.variables()["var"]) == (0, 1)


def test_worked_cases_of_inference(backend):
    assert_all_close(run(column(1, 3), opset=9, backend=backend), [column(1, 3)])
    far = {"mean": np.float32([1e6]), "var": np.float32([0.5])}
    assert_all_close(run(1e6 + column(-1, 0, 1), far, backend=backend), [column(-1.4142, 0, 1.4142)])
    y = run(column(100, 300, dtype=np.float16), {"var": np.float32([1e5])}, backend=backend)[0]
    assert y.tolist() == column(0.3162, 0.9487, dtype=np.float16).tolist()


def test_worked_cases_of_training(rng, backend):
    def train(x, parameters=None, **attributes):
        return run(x, parameters, 3, backend=backend, training_mode=1, **attributes)

    beta = {"beta": np.float32([0.3])}
    assert (train(np.full((4, 1, 50), 12345678, np.float32), beta)[0] == beta["beta"]).all()
    assert train(column(7), beta)[0] == beta["beta"]
    assert train(column(-300, 300, dtype=np.float16))[0].tolist() == [[-1], [1]]
    if backend == "gpu":  # It has no float64 for such a variance.
        with pytest.raises(diabolo.Error, match="infinity in channel 0"):
            train(column(-1e30, 1e30))
    else:
        y, _, running_var = train(column(-1e30, 1e30))
        assert (y.tolist(), running_var) == ([[-1], [1]], np.inf)
        assert train(column(-1e30, 1e30), momentum=1.0)[2] == 1
    assert_all_close(run(column(1, 3), None, 3, 9, backend, **GRAPHCORE), [column(-1, 1), [0.2], [1.1]])
    x = rng.standard_normal((8, 4, 256, 256), np.float32) + 1000
    assert np.abs(train(x)[0] - trained(x, defaults(4))[0]).max() < 1e-5


def test_an_empty_batch_leaves_the_statistics(rng, backend):
    x, p = np.empty((0, 3, 4), np.float32), random_parameters(rng, 3)
    y, mean, var = run(x, p, 3, backend=backend, training_mode=1)
    assert (y.shape, mean.tolist(), var.tolist()) == (x.shape, p["mean"].tolist(), p["var"].tolist())
    assert run(x, p, backend=backend)[0].shape == x.shape


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_nan_in_training_names_the_node(backend, bad):
    x = np.ones((2, 3, 40), np.float32)
    model = model_of(x, outputs=3, backend=backend, training_mode=1)
    x[1, 2, 7] = bad
    with pytest.raises(diabolo.Error, match=r"norm.*NaN or an infinity in channel 2") as caught:
        model.run({"x": x})
    assert caught.value.code == diabolo.ErrorCode.NUMERIC
    assert model.variables()["mean"].tolist() == [0] * 3
    assert model.run({"x": np.ones_like(x)})["y"].max() == 0


def test_an_unbiased_variance_of_one_value_is_refused(backend):
    with pytest.raises(diabolo.Error, match=r"norm.*more than one value per channel.*\[1, 3, 1\]"):
        run(np.ones((1, 3, 1), np.float32), None, 5, 9, backend, **GRAPHCORE)


@pytest.mark.parametrize("name", INPUTS[1:])
@pytest.mark.parametrize(("spatial", "expected"), [(1, [3]), (0, [3, 4])])
def test_a_wrong_parameter_shape(name, spatial, expected):
    message = f'input "{name}" has shape [4], expected {expected} for "x" of shape [2, 3, 4]'
    with pytest.raises(diabolo.Error, match=re.escape(message)):
        run(np.ones((2, 3, 4), np.float32), defaults(expected) | {name: np.ones(4, np.float32)}, 1, 7, spatial=spatial)


@pytest.mark.parametrize("name", INPUTS)
def test_a_type_that_is_not_float(name):
    x = np.ones((2, 3), np.int32 if name == "x" else np.float32)
    with pytest.raises(diabolo.Error, match=f'input "{name}" has type int32, expected a float type'):
        run(x, {} if name == "x" else {name: np.ones(3, np.int32)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (INPUTS[:4], "expected 5 inputs, found 4"),
        ([*INPUTS, "var"], "expected 5 inputs, found 6"),
        (["x", "", *INPUTS[2:]], "input 1 is required"),
    ],
)
def test_not_five_inputs(inputs, message):
    x = {"x": np.ones((2, 3), np.float32)}
    with pytest.raises(diabolo.Error, match=message):
        load(make_model(helper.make_node("BatchNormalization", inputs, ["y"]), x, None, defaults(3))).run(x)
