"""The rarer operators, where ONNX's backend suite is silent: old opsets, other types, corners and gradients."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error, run_nodes

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])
INF, NAN = np.inf, np.nan


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def case(op, *operands, opset=22, outputs=("y",), **attributes):
    """Arrays are inputs, lists are stored, and None is omitted."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    named = list(zip(names, operands, strict=True))
    return {
        "nodes": make_node(op, names, outputs, **attributes),
        "inputs": {name: operand for name, operand in named if isinstance(operand, np.ndarray)},
        "initializers": {name: operand for name, operand in named if isinstance(operand, list)},
        "opset": opset,
    }


def run(op, *operands, backend="cpu", **settings):
    return run_nodes(**case(op, *operands, **settings), backend=backend)[0]


def name_of(parameter):
    return parameter["nodes"].op_type if isinstance(parameter, dict) else None


def rnn(directions, *more, **attributes):
    weights = floats(directions, 6, 4) / 2, floats(directions, 6, 6) / 4, floats(directions, 12)
    return case("RNN", floats(5, 3, 4), *weights, *more, outputs=("y", "h"), hidden_size=6, **attributes)


PICTURE = floats(2, 3, 7, 6)
LABELS = integers(0, 3, 2, 7, 6)
FLOAT_CASES = [
    case("Celu", PICTURE, alpha=0.7),
    case("Celu", PICTURE, alpha=-1.5),
    case("Softsign", PICTURE),
    case("Shrink", PICTURE, lambd=0.4, bias=0.3),
    case("ThresholdedRelu", PICTURE, alpha=-0.3),
    case("ReduceLogSum", PICTURE + 3, opset=11, axes=[1, -1], keepdims=0),
    case("ReduceLogSumExp", PICTURE, opset=13, axes=[0, 2], keepdims=0),
    case("ReduceLogSumExp", PICTURE, [-1]),
    case("LpPool", PICTURE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    case("LpPool", PICTURE, kernel_shape=[3, 2], strides=[3, 1], pads=[1, 0, 2, 1], dilations=[1, 2], p=3),
    case("LpPool", PICTURE, opset=11, kernel_shape=[2, 2], auto_pad="SAME_LOWER", p=1),
    case("GlobalLpPool", PICTURE, opset=17),
    case("GlobalLpPool", PICTURE, opset=17, p=3),
    case("MeanVarianceNormalization", PICTURE, opset=13, axes=[1, 3]),
    case("MeanVarianceNormalization", PICTURE, opset=8, across_channels=1, normalize_variance=0),
    case("CenterCropPad", PICTURE, [9, 4], axes=[-1, 2]),
    case("AffineGrid", floats(2, 2, 3), [2, 1, 4, 5]),
    case("AffineGrid", floats(2, 3, 4), [2, 1, 2, 4, 5], align_corners=1),
    case("Col2Im", floats(2, 12, 12), [4, 6], [2, 3], strides=[1, 2], pads=[1, 2, 0, 1], dilations=[2, 1]),
    case("Scatter", PICTURE, integers(-7, 7, 2, 2, 1, 6), floats(2, 2, 1, 6), opset=10, axis=2),
    case("SoftmaxCrossEntropyLoss", PICTURE, LABELS, floats(3) + 3, ignore_index=1),
    case("NegativeLogLikelihoodLoss", PICTURE, LABELS, opset=13, reduction="none", ignore_index=2),
]
OTHER_CASES = [
    case("Hardmax", PICTURE, opset=11),
    case("Hardmax", PICTURE, opset=11, axis=2),
    case("Shrink", integers(-9, 9, 30, dtype=np.int8), lambd=2.5, bias=1.5),
    case("ReduceLogSumExp", integers(1, 30, 4, 5, dtype=np.int32), [1]),
    case("OneHot", integers(-7, 7, 3, 8), [5], np.int64([-3, 2**40]), axis=1),
    case("OneHot", integers(-7, 7, 3, 8), [5], np.float32([-1, 2]), axis=0),
    case("Trilu", integers(0, 2, 2, 4, 5, dtype=bool), np.array(-1), upper=0),
    case("ScatterElements", integers(0, 9, 3, 4), integers(-4, 4, 3, 9), integers(0, 9, 3, 9), axis=1, reduction="add"),
    case("ReverseSequence", integers(0, 99, 3, 5, 2), np.int64([5, 1, 3]), batch_axis=0, time_axis=1),
    case("BitShift", integers(0, 256, 4, 5, dtype=np.uint8), integers(0, 8, 5, dtype=np.uint8), direction="LEFT"),
    case("EyeLike", floats(3, 5, dtype=np.float16), opset=17, k=-1, dtype=TensorProto.INT64),
    case("DynamicSlice", PICTURE, [1], [-1], [2], opset=9),
    case("ParametricSoftplus", PICTURE, opset=9, alpha=0.5, beta=3.0),
    case("ScaledTanh", PICTURE, opset=9, alpha=1.7, beta=0.6),
    case("Scale", PICTURE, opset=9, scale=2.5),
    case("Det", floats(3, 6, 6)),
    case("MelWeightMatrix", *map(np.array, (40, 400, 16000, np.float32(20), np.float32(8000)))),
    case("Sinh", 40 * PICTURE),
    rnn(1, direction="reverse", activations=["Tanh", "Tanh"]),
    rnn(2, None, floats(2, 3, 6), direction="bidirectional"),
    rnn(2, np.int32([5, 2, 1]), direction="bidirectional", activations=["Relu", "Sigmoid"], clip=1.5),
]


@pytest.mark.parametrize("graph", FLOAT_CASES + OTHER_CASES, ids=name_of)
def test_like_onnx_runtime(graph):
    expected = onnxruntime.InferenceSession(make_model(**graph).SerializeToString()).run(None, graph["inputs"])
    for backend in ("cpu", "reference"):
        for actual, wanted in zip(run_nodes(**graph, backend=backend), expected, strict=True):
            assert actual.dtype == wanted.dtype
            assert relative_error(actual, wanted) <= (1e-5 if wanted.dtype.kind == "f" else 0)


def as_type(graph, dtype):
    return graph | {
        "inputs": {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in graph["inputs"].items()}
    }


@pytest.mark.parametrize("graph", [*FLOAT_CASES, case("Swish", PICTURE, opset=24, alpha=1.702)], ids=name_of)
def test_gradient_against_a_difference_in_float64(graph, rng):
    outputs, tape = diabolo.Trainer(load(make_model(**graph))).forward(
        graph["inputs"], variable_gradients=False, input_gradients=True
    )
    seed = rng.standard_normal(outputs["y"].shape).astype(np.float32)
    gradient = tape.backward({"y": seed})["x0"]
    wide = as_type(graph, np.float64)
    model, step = load(make_model(**wide)), 1e-7 * rng.standard_normal(gradient.shape)
    above, below = (model.run(wide["inputs"] | {"x0": wide["inputs"]["x0"] + sign * step})["y"] for sign in (1, -1))
    assert abs(np.sum((above - below) / 2 * seed) - np.sum(gradient * step)) < 1e-5 * np.abs(gradient * step).sum()


@pytest.mark.parametrize("graph", FLOAT_CASES, ids=name_of)
def test_half_floats_are_rounded_only_at_the_end(graph):
    narrow = as_type(graph, np.float16)
    (actual,), (exact,) = run_nodes(**narrow), run_nodes(**as_type(narrow, np.float64))
    assert actual.dtype == np.float16
    assert relative_error(actual, exact) < 2**-11 + 1e-6


@pytest.mark.parametrize(
    "graph", [graph for graph in FLOAT_CASES + OTHER_CASES if list(graph["inputs"]) == ["x0"]], ids=name_of
)
def test_an_empty_batch(graph):
    x = graph["inputs"]["x0"]
    (full,), (empty,) = run_nodes(**graph), run_nodes(**graph | {"inputs": {"x0": x[:0]}})
    keeps_batch = full.shape[0] == x.shape[0] and full.ndim > 0
    assert empty.shape[1:] == full.shape[1:]
    assert empty.shape[0] == (0 if keeps_batch else full.shape[0])


@BACKENDS
def test_log_sum_exp_of_extremes(backend):
    x = np.float32([[1000, 1000], [-1000, -INF], [-INF, -INF], [INF, 1], [NAN, 1], [3e38, -3e38]])
    y = run("ReduceLogSumExp", x, [1], keepdims=0, backend=backend)
    np.testing.assert_allclose(y, [1000 + np.log(2), -1000, -INF, INF, NAN, 3e38], rtol=1e-6)


@BACKENDS
def test_what_is_masked_leaves_no_trace(backend):
    x = np.float32([[1, 2], [NAN, INF]])
    assert run("Trilu", x, np.array(1), backend=backend).tolist() == [[0, 2], [0, 0]]
    assert run("Trilu", x, np.array(2**63 - 1), backend=backend).tolist() == [[0, 0], [0, 0]]
    assert run("NegativeLogLikelihoodLoss", x, np.int64([1, -100]), ignore_index=-100, backend=backend) == -2
    loss = run("SoftmaxCrossEntropyLoss", x, np.int32([0, 7]), np.float32([3, 4]), ignore_index=7, backend=backend)
    np.testing.assert_allclose(loss, np.log(1 + np.e), rtol=1e-6)


def test_a_norm_of_zero_has_no_gradient():
    graph = case("LpPool", np.float32([[[0, 0, 3, -4]]]), kernel_shape=[2], strides=[2])
    outputs, tape = diabolo.Trainer(load(make_model(**graph))).forward(
        graph["inputs"], variable_gradients=False, input_gradients=True
    )
    np.testing.assert_allclose(tape.backward({"y": np.ones_like(outputs["y"])})["x0"], [[[0, 0, 0.6, -0.8]]], rtol=1e-6)


@BACKENDS
def test_bit_cast_reads_the_rounded_half_float(backend):
    x = floats(9, dtype=np.float16)
    nodes = [make_node("Mul", ["x", "x"], ["square"]), make_node("BitCast", ["square"], ["y"], to=TensorProto.UINT16)]
    (y,) = run_nodes(nodes, {"x": x}, opset=26, backend=backend)
    np.testing.assert_array_equal(y, (x * x).view(np.uint16))


def test_the_first_opsets():
    a, b = integers(0, 2, 3, 4, dtype=bool), np.array([True, False, True])
    np.testing.assert_array_equal(run("Xor", a, b, opset=1, broadcast=1, axis=0), a ^ b[:, None])
    norms = np.linalg.norm(PICTURE.reshape(2, 3, 1, 1, -1), 1.5, axis=-1)
    assert relative_error(run("GlobalLpPool", PICTURE, opset=1, p=1.5), norms) < 1e-6
    assert relative_error(run("LpPool", PICTURE, opset=1, p=1.5, kernel_shape=[7, 6]), norms) < 1e-6


def test_corners_without_a_peer():
    assert run("BitShift", np.uint64([1, 1, 1]), np.uint64([63, 64, 2**63]), direction="LEFT").tolist() == [2**63, 0, 0]
    assert run("HannWindow", np.array(1), periodic=0).tolist() == [1]
    assert run("Det", np.float32([[[0, 1], [0, 2]], [[0, 1], [2, 3]]])).tolist() == [0, -2]
    assert run("Det", floats(2, 0, 0)).tolist() == [1, 1]
    assert run("CumProd", np.int32([2**16, 3, 2**16]), [0], opset=26).tolist() == [2**16, 3 * 2**16, 0]


@BACKENDS
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (case("ScatterElements", floats(3), np.int64([3]), floats(1)), "index 3 is out of range"),
        (case("ScatterElements", floats(3), np.int64([0]), floats(2)), "like the indices"),
        (case("TensorScatter", floats(1, 4, 2), floats(1, 2, 2), np.int64([3]), opset=24), "index 4 is out of range"),
        (case("TensorScatter", floats(1, 4, 2), floats(1, 5, 2), opset=24), r"expected \[1, 4, 2\]"),
        (case("SoftmaxCrossEntropyLoss", floats(1, 3), np.int64([3])), "index 3 is out of range"),
        (case("ReverseSequence", floats(3, 1), np.int64([4])), "holds length 4"),
        (case("Col2Im", floats(1, 4, 5), [3, 3], [2, 2]), "4 blocks"),
        (case("Col2Im", floats(1, 4, 4), [3, 2**62], [2, 2]), "expected values from 0"),
        (case("CenterCropPad", floats(3), [2**63 - 1]), "out of range"),
        (case("OneHot", np.int64([0]), [-1], floats(2)), "depth"),
        (case("AffineGrid", floats(1, 2, 3), [1, 1, -2, 2]), "sizes of a tensor"),
        (case("LpPool", PICTURE, kernel_shape=[2, 2], p=0), "above 0"),
        (case("Celu", PICTURE, alpha=0.0), "must not be 0"),
        (case("BitCast", PICTURE, opset=26, to=TensorProto.INT64), "not as wide"),
        (case("BitShift", np.uint8([1]), np.uint8([1])), "direction"),
        (case("MelWeightMatrix", *map(np.array, (8, 16, 100, np.float32(0), np.float32(900)))), "within 0 to 50"),
    ],
    ids=name_of,
)
def test_errors_name_the_cause(graph, message, backend):
    with pytest.raises(diabolo.Error, match=message):
        run_nodes(**graph, backend=backend)
