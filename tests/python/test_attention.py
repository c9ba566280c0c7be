"""Attention, RotaryEmbedding and RMSNormalization, beyond ONNX's backend suite."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import diabolo
from conftest import load, make_model, relative_error, run_nodes
from test_network_operators import floats


def attention(inputs, **attributes):
    names = [name if name in inputs else "" for name in ("q", "k", "v", "mask", "past_k", "past_v", "counts")]
    return run_nodes(make_node("Attention", names, ["y"], **attributes), inputs, opset=24)[0]


def operands(rng, batch=2):
    return {"q": floats(rng, batch, 4, 5, 8), "k": floats(rng, batch, 2, 7, 8), "v": floats(rng, batch, 2, 7, 3)}


def attend(q, k, v, is_visible, cap=None):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores) * is_visible
    return weights / np.maximum(weights.sum(3, keepdims=True), 1e-300) @ v


QUERY, KEY = np.ogrid[:5, :7]
COUNTS = np.array([0, 4])


@pytest.mark.parametrize("cap", [0.0, 0.5])
@pytest.mark.parametrize(
    ("more", "attributes", "is_visible"),
    [
        ({"mask": KEY > 2 * QUERY}, {}, KEY > 2 * QUERY),
        ({"mask": np.where(KEY > 2 * QUERY, 0, -np.inf).astype("f")}, {}, KEY > 2 * QUERY),
        ({"mask": KEY > 0}, {"is_causal": 1}, (KEY > 0) & (KEY <= QUERY)),
        ({"mask": QUERY > 1}, {}, QUERY > 1),
        ({"mask": np.ones(3, bool)}, {}, KEY < 3),
        ({"mask": np.array(True)}, {}, True),
        ({"counts": COUNTS}, {}, COUNTS.reshape(2, 1, 1, 1) > KEY),
        ({}, {"left_window_size": 1, "right_window_size": 2}, (KEY >= QUERY - 1) & (KEY <= QUERY + 2)),
    ],
)
def test_hidden_keys_do_not_count_and_a_query_without_keys_gives_zeros(rng, more, attributes, is_visible, cap):
    x = operands(rng)
    assert relative_error(attention(x | more, softcap=cap, **attributes), attend(*x.values(), is_visible, cap)) < 1e-6


def test_gradients_pass_a_query_without_keys(rng):
    x, is_visible, seed = operands(rng), KEY > 2 * QUERY, floats(rng, 2, 4, 5, 3)
    model = load(make_model(make_node("Attention", [*x, "mask"], ["y"]), x, None, {"mask": is_visible}, opset=23))
    _, tape = diabolo.Trainer(model).forward(x, input_gradients=True)
    for name, gradient in tape.backward({"y": seed}).items():
        step = 1e-6 * rng.normal(size=gradient.shape)
        ahead, behind = (attend(*(x | {name: x[name] + side * step}).values(), is_visible) for side in (1, -1))
        assert np.vdot(gradient, step) == pytest.approx(np.vdot(seed, ahead - behind) / 2, rel=1e-4)


def test_no_samples_and_no_keys(rng):
    assert attention(operands(rng, batch=0), is_causal=1).shape == (0, 4, 5, 3)
    x = operands(rng)
    y = attention(x | {"k": x["k"][:, :, :0], "v": x["v"][:, :, :0], "mask": np.ones((5, 0), bool)})
    np.testing.assert_array_equal(y, np.zeros((2, 4, 5, 3)))


@pytest.mark.parametrize(
    ("shapes", "attributes", "cause"),
    [
        ({"k": (2, 3, 7, 8), "v": (2, 3, 7, 3)}, {}, "do not go together"),
        ({"v": (2, 2, 6, 3)}, {}, "do not go together"),
        ({"mask": (3, 5, 7)}, {}, '"mask" as shape .* does not broadcast'),
        ({"past_k": (2, 2, 1, 8)}, {}, "given together"),
        ({}, {"q_num_heads": 3}, '"q_num_heads" is 3'),
        ({}, {"qk_matmul_output_mode": 4}, "expected 0 to 3"),
        (dict.fromkeys("qkv", (2, 5, 8)), {}, 'need attribute "q_num_heads"'),
        (dict.fromkeys("qkv", (2, 5, 8)), {"q_num_heads": -2, "kv_num_heads": 2}, "its -2 heads"),
    ],
)
def test_wrong_attention(rng, shapes, attributes, cause):
    with pytest.raises(diabolo.Error, match=cause):
        attention(operands(rng) | {name: floats(rng, *shape) for name, shape in shapes.items()}, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 5, 6), (2, 5, 18)])
def test_rotation_by_angles_that_all_samples_share(rng, shape, interleaved):
    x = {"x": floats(rng, *shape), "cos": floats(rng, 1, 5, 1), "sin": floats(rng, 1, 5, 1)}
    node = make_node("RotaryEmbedding", x, ["y"], num_heads=3, interleaved=interleaved, rotary_embedding_dim=2)
    expected = ReferenceEvaluator(make_model(node, x, opset=23)).run(None, x)[0]
    assert relative_error(run_nodes(node, x, opset=23)[0], expected) < 1e-6
    with pytest.raises(diabolo.Error, match=r'"sin" gives angles of shape \[1, 4, 1\], expected \[2, 5, 1\]'):
        run_nodes(node, x | {"sin": x["sin"][:, :4]}, opset=23)


def test_half_floats_keep_their_squares_and_their_epsilon():
    x = {"x": np.float16([[0, 0], [3000, -3000]]), "scale": np.float16([1, 2])}
    (y,) = run_nodes(make_node("RMSNormalization", x, ["y"], epsilon=1e-12), x, opset=23)
    assert (y.dtype, y.tolist()) == (np.float16, [[0, 0], [1, -2]])
