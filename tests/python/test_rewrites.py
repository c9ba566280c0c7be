"""Operators that exporters spell out, formulas that only look like them, and equal nodes."""

import math
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import diabolo
from conftest import load, make_model, relative_error
from training_reference import assert_all_close, fixed_noise

ROOT2, SLOPE, BEND = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715
SHAPE = (2, 4, 4)  # with equal sizes, so that a wrong axis still broadcasts


class Value:
    """Arithmetic on it appends nodes. Each number becomes a tensor of its own, named after it."""

    def __init__(self, name, nodes, stored):
        self.name, self.nodes, self.stored = name, nodes, stored

    def apply(self, op, *operands, **attributes):
        result = Value(f"t{len(self.nodes)}", self.nodes, self.stored)
        self.nodes.append(make_node(op, list(map(self.name_of, operands)), [result.name], result.name, **attributes))
        return result

    def name_of(self, operand):
        if isinstance(operand, Value):
            return operand.name
        name = f"{operand if np.isscalar(operand) else 'weight'}_{len(self.stored)}"
        self.stored[name] = np.asarray(operand, np.int64 if isinstance(operand, np.int64) else np.float32)
        return name


for method, op_type in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow"}.items():
    setattr(Value, f"__{method}__", lambda a, b, op=op_type: a.apply(op, a, b))
    setattr(Value, f"__r{method}__", lambda a, b, op=op_type: a.apply(op, b, a))


def unary(op):
    return lambda x, *more, **attributes: x.apply(op, x, *more, **attributes)


erf, tanh, sqrt, reciprocal, matmul, cumsum = map(unary, ["Erf", "Tanh", "Sqrt", "Reciprocal", "MatMul", "CumSum"])


def mean(x, axes=(-1,), keepdims=1):
    return x.apply("ReduceMean", x, axes=axes, keepdims=keepdims)


def model_of(formula):
    nodes, stored = [], {}
    result = formula(Value("x", nodes, stored))
    result.apply("Identity", result).nodes[-1].output[0] = "y"
    return make_model(nodes, {"x": (np.float32, SHAPE)}, ["y"], stored, opset=16)


def operators_in(steps):
    return Counter(op for step in steps for op in f"{step['op']}+{step['fused']}".split("+"))


def run_and_list(formula, rng):
    """The operators that run, once the result is found to be right."""
    proto, feeds = model_of(formula), {"x": rng.standard_normal(SHAPE, np.float32)}
    model = load(proto)
    assert relative_error(model.run(feeds)["y"], ReferenceEvaluator(proto).run(None, feeds)[0]) < 5e-6
    return operators_in(model.profile(feeds))


GELUS = {
    "half last": lambda x: x * (erf(x / ROOT2) + 1) * 0.5,
    "half first": lambda x: x * 0.5 * (1 + erf(x / ROOT2)),
    "half of the gate": lambda x: x * (0.5 * (erf(1 / ROOT2 * x) + 1)),
    "tanh of a power": lambda x: 0.5 * x * (1 + tanh(SLOPE * (x + BEND * x**3))),
    "tanh of a product": lambda x: 0.5 * (x * (1 + tanh(SLOPE * (x + BEND * (x * (x * x)))))),
    "tanh, factored": lambda x: 0.5 * x * (1 + tanh(x * SLOPE * (1 + BEND * x * x))),
}

NOT_GELUS = {
    "another divisor": lambda x: x * (erf(x / 1.414) + 1) * 0.5,
    "times the divisor": lambda x: x * (erf(x * ROOT2) + 1) * 0.5,
    "the quotient upside down": lambda x: x * (erf(ROOT2 / x) + 1) * 0.5,
    "another factor": lambda x: x * (erf(x / ROOT2) + 1) * 0.25,
    "another term": lambda x: x * (erf(x / ROOT2) + 2) * 0.5,
    "another value is gated": lambda x: (x + 1) * (erf(x / ROOT2) + 1) * 0.5,
    "a half that adds an axis": lambda x: x * (erf(x / ROOT2) + 1) * np.full((1, 1, 1, 1), 0.5),
    "a list that starts with a half": lambda x: x * (erf(x / ROOT2) + 1) * np.array([0.5, 1, 2, 3]),
    "a square": lambda x: 0.5 * x * (1 + tanh(SLOPE * (x + BEND * x**2))),
    "the constants exchanged": lambda x: 0.5 * x * (1 + tanh(BEND * (x + SLOPE * x**3))),
}


@pytest.mark.parametrize("name", GELUS)
def test_a_spelled_gelu_is_one_function(name, rng):
    found = run_and_list(GELUS[name], rng)
    assert found["Gelu"] == 1 and not found.keys() & {"Erf", "Tanh", "Mul"}


@pytest.mark.parametrize("name", NOT_GELUS)
def test_what_only_resembles_gelu_stays(name, rng):
    assert not run_and_list(NOT_GELUS[name], rng)["Gelu"]


def normalised(x, axes=(-1,), variance_axes=None, epsilon=1e-5, power=2, keepdims=1):
    d = x - mean(x, axes, keepdims)
    return d / sqrt(mean(d**power, variance_axes or axes, keepdims) + epsilon)


def spread(x):
    d = x - mean(x)
    return 1e-3 + mean(d * d)


LAYER_NORMS = {
    "with a scale and a bias": lambda x: normalised(x) * fixed_noise(4) + fixed_noise(4),
    "over two axes": lambda x: normalised(x, (2, -2)) * fixed_noise(4, 4),
    "with a large epsilon": lambda x: normalised(x, epsilon=0.5),
    "by a reciprocal": lambda x: reciprocal(sqrt(spread(x))) * (x - mean(x)),
    "by one over the root": lambda x: (x - mean(x)) * (1 / sqrt(spread(x))),
    "by a power": lambda x: (x - mean(x)) * spread(x) ** -0.5,
    "scaled by data": lambda x: normalised(x) * tanh(x),
    "with a scale that adds an axis": lambda x: normalised(x) * fixed_noise(3, 1, 1, 4),
    "with two readers": lambda x: (y := normalised(x)) * fixed_noise(4) + y,
    "with a difference that is read again": lambda x: (d := x - mean(x)) / sqrt(mean(d**2) + 1e-5) + d,
}

NOT_LAYER_NORMS = {
    "over channels": lambda x: normalised(x, (1,)),
    "over axes that are apart": lambda x: normalised(x, (0, 2)),
    "with a variance over another axis": lambda x: normalised(x, variance_axes=(1,)),
    "with a variance over more axes": lambda x: normalised(x, variance_axes=(1, 2)),
    "with a variance about another mean": lambda x: (x - mean(x, (1, 2))) / sqrt(mean((x - mean(x)) ** 2, (1, 2)) + 1),
    "without the reduced axis": lambda x: normalised(mean(x, (0,), 0), keepdims=0),
    "with a fourth power": lambda x: normalised(x, power=4),
    "with an epsilon for each row": lambda x: normalised(x, epsilon=np.array([[1], [2], [3], [4]])),
    "with an epsilon that adds an axis": lambda x: normalised(x, epsilon=np.ones((1, 1, 1, 1))),
    "with the epsilon outside the root": lambda x: (x - mean(x)) / (sqrt(mean((x - mean(x)) ** 2)) + 0.1),
    "with the difference reversed": lambda x: (mean(x) - x) / sqrt(spread(x)),
    "with the mean of another value": lambda x: (x - mean(tanh(x))) / sqrt(spread(x)),
    "by the root mean square": lambda x: x / sqrt(mean(x**2) + 1e-5),
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_a_spelled_layer_norm_is_one_operator(name, rng):
    found = run_and_list(LAYER_NORMS[name], rng)
    assert found["LayerNormalization"] and not found.keys() & {"Sqrt", "Pow", "Div"}


@pytest.mark.parametrize("name", NOT_LAYER_NORMS)
def test_what_only_resembles_layer_norm_stays(name, rng):
    assert not run_and_list(NOT_LAYER_NORMS[name], rng)["LayerNormalization"]


@pytest.mark.parametrize(
    ("gelu", "thawed", "rewritten"),
    [
        ("half last", [], {"Gelu", "LayerNormalization"}),
        ("tanh of a power", [], {"Gelu", "LayerNormalization"}),
        ("half last", ["0.5_"], {"LayerNormalization"}),
        ("tanh of a power", [f"{BEND}_", "0.01_"], set()),
    ],
)
def test_rewrites_keep_the_gradients_also_of_scalars_that_learn(gelu, thawed, rewritten, rng):
    def block(x):
        y = normalised(matmul(x, fixed_noise(4, 4)), epsilon=0.01) * fixed_noise(4) + fixed_noise(4)
        return matmul(GELUS[gelu](y), fixed_noise(4, 3))

    proto = model_of(block)
    scalars = [tensor.name for tensor in proto.graph.initializer if tensor.name.startswith(tuple(thawed))]
    batch = {"x": rng.standard_normal(SHAPE, np.float32)}, {"y": rng.standard_normal((2, 4, 3), np.float32)}
    tuned, plain = (diabolo.Trainer(load(proto, backend=name), loss="mse") for name in ("cpu", "reference"))
    for trainer in (tuned, plain):
        for name in scalars:
            trainer.freeze(name, frozen=False)
        trainer.accumulate(*batch)
    assert len(plain.gradients()) == 4 + len(thawed)
    assert_all_close(tuned.gradients(), plain.gradients())
    assert operators_in(tuned.profile(*batch)).keys() & {"Gelu", "LayerNormalization"} == rewritten


def summed(x, axis=1, **attributes):
    return cumsum(x, np.int64(axis), **attributes)


def after_a_layer(formula):
    return lambda x: matmul(formula(x), fixed_noise(4, 3))


@pytest.mark.parametrize(
    ("formula", "count"),
    [
        (lambda x: summed(summed(x)) + summed(summed(x)), 2),
        (lambda x: summed(x) + summed(x, 2), 2),
        (lambda x: summed(x) + summed(x, reverse=1), 2),
        (lambda x: summed(x - tanh(x)) + 2 * summed(tanh(x) - x), 2),
        (lambda x: summed(x * 2) + summed(x * 2), 2),  # either factor may be given a new value
    ],
)
def test_only_equal_nodes_with_equal_inputs_run_once(formula, count, rng):
    assert run_and_list(after_a_layer(formula), rng)["CumSum"] == count


def test_a_subgraph_reads_a_node_that_was_merged():
    def branch(op):
        nodes = [make_node("Neg", ["b"], ["c"]), make_node("Neg", ["b"], ["d"]), make_node(op, ["c", "d"], ["e"])]
        nodes.append(make_node("CumSum", ["e", "zero"], [op]))
        return helper.make_graph(nodes, op, [], [helper.make_empty_tensor_value_info(op)])

    nodes = [
        make_node("Abs", ["x"], ["a"]),
        make_node("Abs", ["x"], ["b"]),
        make_node("Greater", ["a", "limit"], ["is_large"]),
        make_node("If", ["is_large"], ["y"], then_branch=branch("Add"), else_branch=branch("Mul")),
    ]
    model = load(make_model(nodes, {"x": (np.float32, [1])}, None, {"limit": np.float32(4), "zero": 0}))
    assert [model.run({"x": np.float32([x])})["y"].item() for x in (-5, 3)] == [-10, 9]


def test_each_dropout_draws_for_itself():
    nodes = [make_node("Dropout", ["x", "", "trains"], [name]) for name in "ab"]
    nodes += [make_node("Sub", ["a", "b"], ["c"]), make_node("MatMul", ["c", "w"], ["y"])]
    x = np.ones((4, 16), np.float32)
    model = load(make_model(nodes, {"x": x}, None, {"trains": True, "w": fixed_noise(16, 2)}))
    assert diabolo.Trainer(model, loss="mse").accumulate({"x": x}, {"y": np.zeros((4, 2))}) > 0


def test_each_reader_of_a_weight_is_still_found_by_its_name():
    nodes = [make_node("MatMul", ["x", "w"], [name], name) for name in ("first", "second")]
    nodes += [make_node("Add", ["first", "second"], ["c"]), make_node("MatMul", ["c", "last"], ["y"])]
    proto = make_model(nodes, {"x": (np.float32, [1, 4])}, None, {"w": fixed_noise(4, 4), "last": fixed_noise(4, 2)})
    assert diabolo.Trainer(load(proto), freeze="second").learned == ["last"]


def test_equal_nodes_after_the_last_layer_each_take_new_classes(tmp_path):
    nodes = [make_node("MatMul", ["x", "w"], ["scores"])]
    for name in "ab":
        nodes += [
            make_node("Reshape", ["scores", f"{name} shape"], [f"{name}1"]),
            make_node("Relu", [f"{name}1"], [name]),
        ]
    stored = {"w": fixed_noise(4, 3), "a shape": [1, 3, 1], "b shape": [1, 3, 1]}
    load(make_model(nodes, {"x": (np.float32, [1, 4])}, ["a", "b"], stored), classes=5).save(tmp_path / "five.onnx")
    results = ReferenceEvaluator(onnx.load(tmp_path / "five.onnx")).run(None, {"x": fixed_noise(1, 4)})
    assert [result.shape for result in results] == [(1, 5, 1)] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_dense_block_copies_none_of_its_parts(order):
    nodes, parts, stored = [make_node("Conv", ["x", "first"], ["0"])], ["0"], {"first": fixed_noise(8, 8, 1, 1)}
    for i in range(1, 5):
        stored[f"w{i}"] = fixed_noise(8, 8 * i, 1, 1)
        nodes += [
            make_node("Concat", parts[::order], [f"all {i}"], axis=1),
            make_node("Conv", [f"all {i}", f"w{i}"], [str(i)]),
        ]
        parts.append(str(i))
    feed = {"x": fixed_noise(2, 8, 5, 6)}
    proto = make_model(nodes, feed, None, stored)
    assert relative_error(load(proto).run(feed)["4"], ReferenceEvaluator(proto).run(None, feed)[0]) < 1e-5
    assert "Concat" not in [step["op"] for step in load(proto).profile(feed)]


def test_concats_of_the_same_parts_along_other_axes_stay_apart():
    nodes = [make_node("Concat", ["a", "b"], ["wide"], axis=1), make_node("Concat", ["a", "b", "a"], ["tall"], axis=0)]
    feed = {"a": fixed_noise(2, 2), "b": -fixed_noise(2, 2)}
    found = load(make_model(nodes, feed, ["wide", "tall"])).run(feed)
    np.testing.assert_array_equal(found["tall"], np.concatenate([feed["a"], feed["b"], feed["a"]]))
