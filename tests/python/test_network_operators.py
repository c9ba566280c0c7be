"""Attributes that ONNX's backend suite leaves out, against ONNX Runtime and against values worked out by hand."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import diabolo
from conftest import make_model, relative_error, run_nodes


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def assert_like_runtime(node, inputs, initializers=None, opset=20, tolerance=1e-5):
    model = make_model(node, inputs, initializers=initializers, opset=opset)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for actual, wanted in zip(run_nodes(node, inputs, None, initializers, opset), expected, strict=True):
        assert relative_error(actual, wanted) <= tolerance


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "cubic", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_resize_to_sizes(rng, mode, transform):
    how = {"mode": mode} if mode in ("linear", "cubic") else {"nearest_mode": mode}
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], coordinate_transformation_mode=transform, **how)
    for sizes in ([1, 2, 20, 3], [1, 2, 4, 18], [1, 2, 25, 13]):
        assert_like_runtime(node, {"x": floats(rng, 1, 2, 10, 9)}, {"sizes": sizes})


@pytest.mark.parametrize(
    ("mode", "padding", "aligns"),
    list(itertools.product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1])),
)
def test_grid_sample(rng, mode, padding, aligns):
    node = helper.make_node("GridSample", ["x", "grid"], ["y"], mode=mode, padding_mode=padding, align_corners=aligns)
    assert_like_runtime(node, {"x": floats(rng, 2, 3, 5, 4), "grid": 3 * floats(rng, 2, 6, 7, 2)})


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@pytest.mark.parametrize("variant", ["usual", "lengths", "clip", "activations", "flag"])
def test_recurrences(rng, op, variant):
    gates = 4 if op == "LSTM" else 3
    inputs = {
        "x": floats(rng, 5, 3, 4),
        "w": floats(rng, 2, gates * 6, 4),
        "r": floats(rng, 2, gates * 6, 6) / 2,
        "b": floats(rng, 2, gates * 12),
    }
    inputs |= {"lengths": np.int32([5, 2, 0] if variant == "lengths" else [5, 5, 5]), "h": floats(rng, 2, 3, 6)}
    if op == "LSTM":
        inputs |= {"c": floats(rng, 2, 3, 6)} | ({} if variant == "usual" else {"peepholes": floats(rng, 2, 18)})
    extra = ["Tanh"] * (gates - 3)
    attributes = {
        "clip": {"clip": 0.7},
        "activations": {
            "activations": ["HardSigmoid", "Softsign", *extra, "Sigmoid", "LeakyRelu", *extra],
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4],
        },
        "flag": {"input_forget" if op == "LSTM" else "linear_before_reset": 1},
    }.get(variant, {})
    node = helper.make_node(
        op, list(inputs), ["y", "y_h", "y_c"][: gates - 1], direction="bidirectional", hidden_size=6, **attributes
    )
    assert_like_runtime(node, {"x": inputs.pop("x")}, inputs)


@pytest.mark.parametrize(("rounds_up", "flag"), list(itertools.product([0, 1], [0, 1])))
def test_pooling_at_the_edges(rng, rounds_up, flag):
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": rounds_up}
    inputs = {"x": floats(rng, 2, 3, 9, 8)}
    assert_like_runtime(helper.make_node("AveragePool", ["x"], ["y"], count_include_pad=flag, **window), inputs)
    assert_like_runtime(
        helper.make_node("MaxPool", ["x"], ["y", "at"], storage_order=flag, **window), inputs, tolerance=0
    )


def test_integers_are_exact():
    x = np.int64([[2**62 + 1, 2**62 + 2, -5]])
    for op, expected in [("ReduceMax", 2**62 + 2), ("ReduceSum", 2**63 - 2)]:
        assert run_nodes(helper.make_node(op, ["x"], ["y"]), {"x": x})[0].item() == expected
    assert run_nodes(helper.make_node("MatMul", ["x", "w"], ["y"]), {"x": x, "w": np.int64([-1, 1, 1])})[0].item() == -4
    values, places = run_nodes(
        helper.make_node("TopK", ["x", "k"], ["y", "at"]), {"x": np.uint64([1, 2**63, 1, 2**63 + 1])}, None, {"k": [3]}
    )
    assert (values.tolist(), places.tolist()) == ([2**63 + 1, 2**63, 1], [3, 1, 0])


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "words"),
    [
        ("Resize", [np.float32([]), np.float32([1, 1, 0])], {}, "scale 2 is 0"),
        ("Resize", [np.float32([]), np.float32([1, 1, 1e30])], {}, "too large"),
        ("Resize", [np.float32([]), np.float32([1, 2])], {}, "expected 3 values"),
        ("MaxUnpool", [np.full((1, 4, 3), 99)], {"kernel_shape": [2]}, "holds index 99, expected 0 to 15"),
        ("TopK", [[4]], {}, "K is 4, expected 0 to 3"),
        ("GroupNormalization", [np.ones(4, np.float32)] * 2, {"num_groups": 3}, "must divide the 4 channels"),
        ("MatMul", [np.ones((2, 2), np.float32)], {}, "cannot be multiplied"),
        ("ReduceSum", [[3]], {}, "axis 3 is out of range"),
    ],
)
def test_bad_nodes_are_named(op, constants, attributes, words):
    named = {f"c{i}": value for i, value in enumerate(constants)}
    node = helper.make_node(op, ["x", *named], ["y"], name="culprit", **attributes)
    with pytest.raises(diabolo.Error, match=f"culprit.*{words}"):
        run_nodes(node, {"x": np.ones((1, 4, 3), np.float32)}, None, named, 21)


@pytest.mark.parametrize("outputs", [24, 32, 64])
def test_one_long_row_times_a_matrix_is_the_same_on_any_threads(isa, rng, outputs):
    x, w = rng.standard_normal((1, 12000), np.float32), rng.standard_normal((outputs, 12000), np.float32)
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    one, two, five = (run_nodes(node, {"x": x}, initializers={"w": w}, threads=n)[0] for n in (1, 2, 5))
    assert relative_error(one, x.astype(np.float64) @ w.T) < 1e-4
    assert one.tobytes() == two.tobytes() == five.tobytes()


def test_the_exported_phase_of_a_real_bin_is_that_of_atan2(isa):
    """As a vocoder takes it of its source, which is constant where the speech is unvoiced."""
    nodes = [
        helper.make_node("STFT", ["x", "step", "", "length"], ["spectra"]),
        helper.make_node("Split", ["spectra"], ["real", "imaginary"], axis=-1),
        helper.make_node("Div", ["imaginary", "real"], ["slope"]),
        helper.make_node("Atan", ["slope"], ["angle"]),
        helper.make_node("Greater", ["imaginary", "zero"], ["is_above"]),
        helper.make_node("Less", ["real", "zero"], ["is_left"]),
        helper.make_node("Add", ["angle", "pi"], ["more"]),
        helper.make_node("Sub", ["angle", "pi"], ["less"]),
        helper.make_node("Where", ["is_above", "more", "less"], ["turned"]),
        helper.make_node("Where", ["is_left", "turned", "angle"], ["phase"]),
    ]
    x = np.float32([[1, 1, 1, 1], [-2, -1, -2, -1], [0, 0, 0, 0]])
    stored = {"step": 4, "length": 4, "zero": np.float32(0), "pi": np.float32(np.pi)}
    spectra, phase = run_nodes(nodes, {"x": x.reshape(1, -1, 1)}, ["spectra", "phase"], stored)
    np.testing.assert_allclose(phase[0, :2, :, 0], [[0, 0, 0], [np.pi, 0, np.pi]], atol=1e-6)
    np.testing.assert_allclose(spectra[0] @ [1, 1j], np.fft.rfft(x), atol=1e-12)
    assert not spectra[0, 2].any()
