"""Training through what the rules put together, against the reference back end, which rewrites nothing."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from test_rewrites import Value, matmul, operators_in, tanh
from test_spelled_layers import ATTENTIONS, NORMS, VIEWS, heads, layer, reshape, run_both, typed
from training_reference import fixed_noise


def spell(formula, feeds):
    nodes, stored = [], {}
    result = formula(*(Value(name, nodes, stored) for name in feeds))
    result.apply("Identity", result).nodes[-1].output[0] = "y"
    return nodes, stored


def train_both(nodes, feeds, stored=None, opset=16):
    """The profile of a step, once the gradients of all inputs and variables are found to be right."""
    proto, found = make_model(nodes, feeds, ["y"], stored, opset), []
    for backend in ("reference", "cpu"):
        trainer = diabolo.Trainer(load(proto, backend=backend), "mse", diabolo.SGD(0.1))
        outputs, tape = trainer.forward(feeds, input_gradients=True)
        seed = {"y": fixed_noise(*outputs["y"].shape)}
        found.append(outputs | tape.backward(seed) | trainer.gradients())
    largest = max(np.abs(array).max() for array in found[0].values())
    for name, expected in found[0].items():
        bound = 2e-5 * np.abs(expected).max() + 1e-6 * largest
        np.testing.assert_allclose(found[1][name], expected, rtol=0, atol=bound, equal_nan=False, err_msg=name)
    return trainer.profile(feeds, seed) if trainer.learned else None


def train_formula(formula, feeds):
    """Its first input has a factor that learns."""
    nodes, stored = spell(
        lambda x, *rest: formula(x * (fixed_noise(next(iter(feeds.values())).shape[-1]) + 2), *rest), feeds
    )
    return train_both(nodes, feeds, stored)


# The formula itself gives NaN for a query without keys, and its gradient does even behind a guard.
@pytest.mark.parametrize(
    "name", sorted(ATTENTIONS.keys() - {"with a mask of infinities", "kept where seen", "guarded"})
)
def test_spelled_attention(name, rng):
    found = operators_in(train_formula(ATTENTIONS[name], heads(rng)))
    assert found["AttentionGradient"] and not found.keys() & {"MatMul", "Softmax"}


def test_a_guarded_query_without_keys_has_no_gradient(rng):
    feeds = heads(rng)
    nodes, stored = spell(ATTENTIONS["guarded"], feeds)
    _, tape = diabolo.Trainer(load(make_model(nodes, feeds, ["y"], stored))).forward(feeds, input_gradients=True)
    gradients = tape.backward({"y": feeds["v"]})
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    assert not gradients["q"][:, :, 0].any() and gradients["q"][:, :, 2].all()


@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1, "softcap": 1.5}, {"left_window_size": 1}])
def test_the_operator_with_grouped_heads_and_a_mask_that_has_a_gradient(attributes, rng):
    shapes = {"q": (2, 4, 9, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 3), "mask": (4, 9, 7)}
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["mask"][1, 2] = feeds["mask"][2, :, 3] = -np.inf
    train_both(make_node("Attention", [*feeds], ["y"], **attributes), feeds, opset=24)


def test_the_operator_of_onnx_runtime(rng):
    feeds = {"x": rng.standard_normal((2, 6, 8), np.float32)}
    node = make_node("Attention", ["x", "w", "b"], ["y"], domain="com.microsoft", num_heads=2, unidirectional=1)
    nodes = [make_node("Mul", ["x", "gain"], ["scaled"]), node]
    node.input[0] = "scaled"
    stored = {"gain": fixed_noise(8), "w": fixed_noise(8, 24), "b": fixed_noise(24)}
    assert operators_in(train_both(nodes, feeds, stored))["AttentionGradient"]


@pytest.mark.parametrize("name", ["scaled on both sides", "capped"])
def test_attention_trains_without_memory_for_its_scores(name, rng):
    feeds = heads(rng, (1, 1, 512, 1))
    nodes, stored = spell(ATTENTIONS[name], feeds)
    model = load(make_model(nodes, feeds, ["y"], stored), threads=1, max_plan_bytes=1 << 19)
    _, tape = diabolo.Trainer(model).forward(feeds, input_gradients=True)
    # Each query's weights sum to one.
    assert tape.backward({"y": np.ones_like(feeds["v"])})["v"].sum() == pytest.approx(512, rel=1e-5)


@pytest.mark.parametrize("name", NORMS)
def test_spelled_norms(name, rng):
    train_formula(NORMS[name][0], {"x": rng.standard_normal((2, 16, 8, 16), np.float32) + 2})


@pytest.mark.parametrize("name", VIEWS)
def test_elementwise_nodes_across_views(name, rng):
    train_formula(VIEWS[name][0], heads(rng))


def block(x):
    x = layer(x) + x * fixed_noise(6, 1)
    return layer(tanh(layer(x.apply("LayerNormalization", x, fixed_noise(4))))) + x


def token(x, index=0, axis=1):
    return x.apply("Gather", x, typed(x, index), axis=axis)


def rows(x, *bounds):
    return x.apply("Slice", x, *(typed(x, [bound]) for bound in bounds))


# Each has the rows that its last product computes.
SELECTIONS = {
    "the first token": (lambda x: token(block(x)), 1),
    "the last token, as a list": (lambda x: token(block(x), [-1]), 1),
    "a slice": (lambda x: rows(block(x), 2, 5, 1), 3),
    "a slice with gaps": (lambda x: rows(block(x), 0, 6, 1, 2), 6),
    "a channel": (lambda x: token(block(x), axis=2), 6),
    "two tokens": (lambda x: token(y := block(x)) + token(y, 1), 6),
    "a token beside all": (lambda x: token(y := block(x), [2]) * y, 6),
    "a token of a softmax over them": (lambda x: token(x.apply("Softmax", block(x), axis=1)), 6),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_only_selected_rows_are_computed(name, rng):
    formula, count = SELECTIONS[name]
    feeds = {"x": rng.standard_normal((2, 6, 4), np.float32)}
    nodes, stored = spell(formula, feeds)
    train_both(nodes, feeds, stored, opset=17)
    products = [step for step in run_both(nodes, feeds, stored, opset=17) if step["op"] == "MatMul" and step["flops"]]
    assert products[-1]["shape"] == (2, count, 4)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_the_batch_passes_a_gather_that_only_reshapes(is_in_order, rng):
    def formula(x):
        flat = reshape(matmul(x, fixed_noise(4, 4)), -1)
        return flat.apply("Gather", flat, typed(x, np.arange(4)[:: 1 if is_in_order else -1].reshape(1, 4)))

    nodes, stored = spell(formula, ["x"])
    x = rng.standard_normal((3, 4), np.float32)
    trainer = diabolo.Trainer(load(make_model(nodes, {"x": x[:1]}, ["y"], stored)), "mse", diabolo.SGD(0.1))
    expected = (x @ fixed_noise(4, 4))[:, :: 1 if is_in_order else -1]
    assert trainer.step({"x": x}, {"y": x}) == pytest.approx(np.mean((expected - x) ** 2), rel=1e-5)
    if is_in_order:
        assert (3, 4) in [step["shape"] for step in trainer.profile({"x": x}, {"y": x})]
