"""Attention and normalisations as exporters spell them, against the reference back end, which rewrites nothing."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from test_rewrites import Value, matmul, mean, normalised, operators_in, reciprocal, sqrt, tanh, unary
from training_reference import fixed_noise

sigmoid, is_nan = unary("Sigmoid"), unary("IsNaN")


def typed(x, array):
    x.stored[name := f"list_{len(x.stored)}"] = np.asarray(array)
    return Value(name, x.nodes, x.stored)


def reshape(x, *shape):
    return x.apply("Reshape", x, typed(x, shape))


def transpose(x, *perm):
    return x.apply("Transpose", x, perm=perm)


def softmax(x, axis=-1):
    return x.apply("Softmax", x, axis=axis)


def where(condition, *choices):
    return condition.apply("Where", condition, *choices)


def run_both(nodes, feeds, stored=None, opset=16, tolerance=5e-6):
    """The profile, once the result is found to be right, with its NaN in the same places."""
    proto = make_model(nodes, feeds, ["y"], stored, opset)
    model, expected = load(proto), load(proto, backend="reference").run(feeds)["y"]
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=0, atol=tolerance * largest)
    return model.profile(feeds)


def run_formula(formula, feeds, **options):
    nodes, stored = [], {}
    result = formula(*(Value(name, nodes, stored) for name in feeds))
    result.apply("Identity", result).nodes[-1].output[0] = "y"
    return run_both(nodes, feeds, stored, **options)


def heads(rng, shape=(4, 4, 4, 4)):
    """By default all sizes are equal, so that a wrong axis still fits."""
    return {name: rng.standard_normal(shape, np.float32) for name in "qkv"}


def flip(x):
    return transpose(x, 0, 1, 3, 2)


def dots(q, k):
    return matmul(q, flip(k))


def edited(edit, after=lambda weights: weights):
    return lambda q, k, v: matmul(after(softmax(edit(dots(q, k)))), v)


def guarded(weights, fill=0):
    return where(is_nan(weights), fill, weights)


def einsum(equation, a, b):
    return a.apply("Einsum", a, b, equation=equation)


def cast(x, to):
    return x.apply("Cast", x, to=to)


BELOW = np.tri(4, k=-1, dtype=bool)  # which leaves the first query no key
HIDING, LOWEST = np.where(BELOW, 0, -np.inf), np.where(BELOW, 0, np.finfo("f").min)

ATTENTIONS = {
    "scaled on both sides": lambda q, k, v: matmul(softmax(matmul(q * 0.6 + 0, flip(k / -1.5))), v),
    "with its keys turned in three axes": lambda q, k, v: matmul(
        softmax(matmul(q, reshape(transpose(reshape(k, 16, 4, 4), 0, 2, 1), 4, 4, 4, 4) * 0.5)), v
    ),
    "in two axes": lambda q, k, v: matmul(softmax(matmul(reshape(q, 64, 4), reshape(k, 4, 64))), reshape(v, 64, 4)),
    "with the values first": lambda q, k, v: matmul(v, flip(softmax(matmul(flip(q), k) * 0.5))),
    "with keys in rows": lambda q, k, v: matmul(v, softmax(dots(k, q) + fixed_noise(4, 4), 2)),
    "by Einsum": lambda q, k, v: einsum("bhij,bjhd->bihd", softmax(einsum("bihd,bjhd->bhij", q, k) / 2), v),
    "with values for all heads": lambda q, k, v: matmul(softmax(dots(q, k)), mean(v, (1,), 0)),
    "with heads that share keys": lambda q, k, v: matmul(
        softmax(reshape(dots(reshape(q, 4, 1, 16, 4), mean(k, (1,))), 4, 4, 4, 4) + fixed_noise(4, 1, 4)), v
    ),
    "in windows": edited(
        lambda s: reshape(reshape(s + fixed_noise(4, 4, 4), 2, 2, 4, 4, 4) + fixed_noise(2, 1, 4, 4), 4, 4, 4, 4)
    ),
    "with a scale for each head": edited(lambda s: (s - fixed_noise(4)) * fixed_noise(4, 1, 1) / 2),
    "capped": edited(lambda s: 2 * tanh(s / 2)),
    "less its peak": edited(lambda s: s - s.apply("ReduceMax", s, axes=[-1])),
    "with a mask of infinities": edited(lambda s: s.apply("Add", HIDING, s)),
    "with a mask of the lowest float": edited(lambda s: s + LOWEST),
    "filled where hidden": edited(lambda s: where(typed(s, ~BELOW), -1e4, s)),
    "kept where seen": edited(lambda s: where(typed(s, BELOW), s / 2, -np.inf)),
    "guarded": edited(lambda s: s + HIDING, guarded),
}

NOT_ATTENTIONS = {
    "normalised over queries": lambda q, k, v: matmul(softmax(dots(q, k), 2), v),
    "normalised over heads": lambda q, k, v: matmul(softmax(dots(q, k), 1), v),
    "summed over queries": lambda q, k, v: matmul(v, softmax(dots(q, k))),
    "whose weights are read again": lambda q, k, v: matmul(w := softmax(dots(q, k)), v) + w,
    "whose scores are read again": lambda q, k, v: matmul(softmax(s := dots(q, k)), v) + s,
    "whose values add an axis": lambda q, k, v: matmul(softmax(dots(q, k)), reshape(v, 4, 4, 1, 4, 4)),
    "with values for each query": lambda q, k, v: matmul(transpose(softmax(dots(q, k)), 0, 2, 1, 3), v),
    "with keys and queries mixed": lambda q, k, v: matmul(softmax(reshape(dots(q, k), 4, 8, 8)), reshape(v, 4, 8, 8)),
    "with a bias that adds an axis": edited(lambda s: s + fixed_noise(2, 1, 1, 1, 4)),
    "with scores subtracted": edited(lambda s: 1 - s),
    "less the peak of each key": edited(lambda s: s - s.apply("ReduceMax", s, axes=[2])),
    "filled with NaN": edited(lambda s: where(typed(s, BELOW.T), np.nan, s)),
    "guarded by ones": edited(lambda s: s + HIDING, lambda weights: guarded(weights, 1)),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_spelled_attention_is_one_operator_with_the_same_nan(name, rng):
    feeds = heads(rng)
    found = operators_in(run_formula(ATTENTIONS[name], feeds))
    assert found["Attention"] == 1 and not found.keys() & {"MatMul", "Softmax"}
    feeds["q"][0, 1, 2, 3] = feeds["k"][1, 2, 3, 0] = feeds["v"][2, 3, 0, 1] = np.nan
    feeds["v"][0, 1, 1, 1] = np.nan
    run_formula(ATTENTIONS[name], feeds)


@pytest.mark.parametrize("name", NOT_ATTENTIONS)
def test_what_only_resembles_attention_stays(name, rng):
    assert not operators_in(run_formula(NOT_ATTENTIONS[name], heads(rng)))["Attention"]


def test_half_floats_with_a_wider_softmax(rng):
    feeds = {name: x.astype(np.float16) for name, x in heads(rng).items()}
    formula = edited(lambda s: cast(s, TensorProto.FLOAT), lambda weights: cast(weights, TensorProto.FLOAT16))
    assert operators_in(run_formula(formula, feeds, tolerance=3e-3))["Attention"] == 1


@pytest.mark.parametrize("spoiled", ["", "k", "v"])
@pytest.mark.parametrize("attributes", [{"is_causal": 1}, {"left_window_size": 30, "right_window_size": 3}])
def test_keys_out_of_reach_are_skipped_unless_they_hold_a_nan(attributes, spoiled, rng):
    feeds = heads(rng, (1, 1, 210, 2))
    if spoiled:
        feeds[spoiled][0, 0, 150, 1] = np.nan
    steps = run_both(make_node("Attention", [*feeds], ["y"], **attributes), feeds, opset=24)
    assert [step["op"] for step in steps] == ["Attention"]


def test_attention_needs_no_memory_for_its_scores(rng):
    def run(nodes):
        return load(make_model(nodes, feeds, ["y"], opset=23), threads=1, max_plan_bytes=1 << 19).run(feeds)["y"]

    feeds = heads(rng, (1, 1, 512, 1)) | {"v": np.ones((1, 1, 512, 1), np.float32)}
    np.testing.assert_allclose(run(make_node("Attention", [*feeds], ["y"], is_causal=1)), 1, rtol=1e-5)
    nodes = [make_node("Transpose", ["k"], ["t"], perm=[0, 1, 3, 2]), make_node("MatMul", ["q", "t"], ["s"], "dots")]
    last = make_node("MatMul", ["w", "v"], ["y"])
    np.testing.assert_allclose(run([*nodes, make_node("Softmax", ["s"], ["w"]), last]), 1, rtol=1e-5)
    with pytest.raises(diabolo.Error, match=r"dots.*takes 1048576 bytes, and max_plan_bytes"):
        run([*nodes, make_node("Sigmoid", ["s"], ["w"]), last])


def in_groups(x, groups=4, shape=(2, 16, 8, 16), batch=2):
    scale, bias = fixed_noise(groups), fixed_noise(groups)[::-1]
    return reshape(x.apply("InstanceNormalization", reshape(x, batch, groups, -1), scale, bias), *shape)


def by_rms(x, axis=-1):
    return x / sqrt(mean(x**2, (axis,)) + 0.1)


def silu(x):
    return x * sigmoid(x)


CHANNELS, COLUMNS = fixed_noise(16, 1, 1), fixed_noise(16)

# Each has the operator that it becomes, and the work that is left to fuse after it.
NORMS = {
    "in groups": (lambda x: silu(in_groups(x) * CHANNELS + CHANNELS), "GroupNormalization", "Sigmoid+Mul"),
    "in groups, scaled by column": (lambda x: in_groups(x) * COLUMNS + x, "GroupNormalization", "Mul+Add"),
    "in groups of another shape": (lambda x: in_groups(x, shape=(2, 8, 16, 16)), "InstanceNormalization", ""),
    "in groups that cut a channel": (lambda x: in_groups(x, 32), "InstanceNormalization", ""),
    "in groups across samples": (lambda x: in_groups(x, 2, batch=1), "InstanceNormalization", ""),
    "over channels": (lambda x: tanh(normalised(x, (1,)) * CHANNELS + CHANNELS), "LayerNormalization", "Tanh"),
    "over channels, scaled by column": (lambda x: normalised(x, (1,)) * COLUMNS, "LayerNormalization", "Mul"),
    "over columns": (lambda x: (normalised(x) + COLUMNS) * 2 + x, "LayerNormalization", "Add"),
    "modulated": (lambda x: (normalised(x) + CHANNELS) * mean(x, (1, 2)), "LayerNormalization", "Add+Mul"),
    "scaled by data": (lambda x: normalised(x) * mean(x, (1, 2)) + CHANNELS, "LayerNormalization", "Add"),
    "over space, adaptively": (
        lambda x: normalised(x, (2, 3)) * (m := mean(x, (2, 3))) + m,
        "LayerNormalization",
        "Add",
    ),
    "by the RMS of columns": (lambda x: by_rms(x) * COLUMNS, "RMSNormalization", ""),
    "by the RMS of channels": (lambda x: x * reciprocal(sqrt(mean(x * x, (1,)) + 1)) + 1, "RMSNormalization", ""),
    "by the RMS of two axes": (lambda x: x / sqrt(mean(x**2, (2, 3)) + 0.1), None, None),
    "by the RMS of another value": (lambda x: x / sqrt(mean(tanh(x) ** 2) + 0.1), None, None),
    "with a variance over columns": (lambda x: normalised(x, (1,), (3,)), "RMSNormalization", ""),
}


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_a_spelled_norm_takes_in_its_neighbours(name, is_channels_last, rng):
    formula, operator, fused = NORMS[name]
    feeds = {"x": rng.standard_normal((2, 16, 8, 16), np.float32) + 2}
    if is_channels_last:
        feeds["x"] = feeds["x"].transpose(0, 2, 3, 1).copy()
    steps = run_formula(lambda x: formula(transpose(x, 0, 3, 1, 2) if is_channels_last else x), feeds)
    norms = [step for step in steps if step["op"].endswith("Normalization")]
    assert {step["op"] for step in norms} == ({operator} if operator else set())
    assert "".join(step["fused"] for step in norms) == (fused or "")


def test_the_rms_operator_is_one_step(rng):
    feeds = {"x": rng.standard_normal((5, 12), np.float32)}
    steps = run_both(make_node("RMSNormalization", ["x", "w"], ["y"]), feeds, {"w": fixed_noise(12)}, opset=23)
    assert [step["kernel"] for step in steps] == ["rows"]


def layer(x):
    return matmul(x, fixed_noise(4, 4)) + fixed_noise(4)


def channels_first(x):
    return transpose(x, 0, 3, 1, 2)


# Each has the work that fuses after its product.
VIEWS = {
    "a scale and a residual": (lambda q, k, v: channels_first(layer(q)) * fixed_noise(4, 1, 1) + k, "Add+Mul+Add"),
    "a table of positions": (lambda q, k, v: flip(layer(q)) - fixed_noise(4, 4), "Add+Sub"),
    "the second operand": (lambda q, k, v: mean(k) - flip(layer(q)) / 2, "Add+Div+Sub"),
    "two views": (lambda q, k, v: unary("Relu")(transpose(reshape(layer(q), 4, 16, 4), 0, 2, 1) + 1), "Add+Add+Relu"),
    "an operand across axes": (lambda q, k, v: reshape(layer(q), 32, 8) + fixed_noise(8), "Add"),
    "a result that is read again": (lambda q, k, v: flip(y := layer(q)) * 2 + y, "Add"),
    "an operand that adds an axis": (lambda q, k, v: flip(layer(q)) * fixed_noise(2, 1, 1, 1, 1), "Add"),
}


@pytest.mark.parametrize("name", VIEWS)
def test_elementwise_nodes_fuse_across_views(name, rng):
    formula, fused = VIEWS[name]
    assert [step["fused"] for step in run_formula(formula, heads(rng)) if step["flops"] and step["op"] == "MatMul"] == [
        fused
    ]


@pytest.mark.parametrize("perm", [(0, 2, 1), (1, 0, 2), (2, 1, 0)])
def test_a_transpose_between_reshapes_copies_nothing(perm, rng):
    def formula(q, k, v):
        return tanh(reshape(transpose(reshape(transpose(q, 0, 2, 1, 3), 16, 4, 4), *perm), 4, 4, 4, 4))

    assert "Reshape" not in operators_in(run_formula(formula, heads(rng)))
