"""Old versions of operators, against ONNX Runtime where it has them and against their formulas otherwise."""

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, run_nodes

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


X = normal(2, 3, 4, 5)
CHANNELS = normal(3)
STATISTICS = [normal(3), normal(3), normal(3), normal(3) ** 2 + 0.1]


def case(op, opset, inputs, expected=None, outputs=1, **attributes):
    names = [f"x{i}" for i in range(len(inputs))]
    node = make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    return pytest.param(node, opset, dict(zip(names, inputs)), expected, id=f"{op}-{opset}-{'-'.join(attributes)}")


def along_channels(values):
    return values.reshape(-1, 1, 1)


def batch_norm(gamma, beta, mean, var):
    return along_channels(gamma / np.sqrt(var + 1e-5)) * (X - along_channels(mean)) + along_channels(beta)


def group_norm(x, scale, bias):
    groups = x.reshape(len(x), len(scale), -1)
    normalised = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    return (normalised * scale[:, None] + bias[:, None]).reshape(x.shape)


WIDE, GROUP_SCALE, GROUP_BIAS = normal(2, 6, 5), normal(2), normal(2)
MEAN, VAR = X.mean((0, 2, 3)), X.var((0, 2, 3))
RECURRENT = [normal(4, 2, 3), normal(1, 15, 3), normal(1, 15, 5)]
BROADCASTING = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
BROADCASTING |= {"Greater": np.greater, "Less": np.less, "Equal": np.equal}
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"]

CASES = [
    *(
        case(op, 6, [X, CHANNELS], [f(X, along_channels(CHANNELS))], broadcast=1, axis=1)
        for op, f in BROADCASTING.items()
    ),
    case("Add", 6, [X, X[0, :, :, 0]], [X + X[0, :, :, :1]], broadcast=1, axis=1),
    case("Add", 6, [X, X[0, 0]], [X + X[0, 0]], broadcast=1),
    case("Mul", 1, [X, floats([2])], [X * 2], broadcast=1, axis=3, consumed_inputs=[0, 0]),
    case("Pow", 6, [X**2, CHANNELS], [(X**2) ** along_channels(CHANNELS)], broadcast=1, axis=1),
    case("And", 6, [X > 0, CHANNELS > 0], [(X > 0) & along_channels(CHANNELS > 0)], broadcast=1, axis=1),
    case("Or", 6, [X > 0, CHANNELS > 0], [(X > 0) | along_channels(CHANNELS > 0)], broadcast=1, axis=1),
    case("PRelu", 6, [X[..., :3], CHANNELS], [np.where(X > 0, X, X * along_channels(CHANNELS))[..., :3]]),
    case("PRelu", 6, [X, along_channels(CHANNELS)], [np.where(X > 0, X, X * along_channels(CHANNELS))]),
    case("PRelu", 6, [X, floats(0.5)], [np.maximum(X, X / 2)]),
    case("PRelu", 7, [X[..., :3], CHANNELS]),
    case("Gemm", 6, [X[0, 0].T, X[0, 1], X[1, 0, 0]], [X[0, 0].T @ X[0, 1] + X[1, 0, 0]], broadcast=1),
    *(case(op, opset, [X]) for op in ("Softmax", "LogSoftmax") for opset in (7, 12, 13)),
    *(case("Softmax", 11, [X], axis=axis) for axis in (0, 2, 3, -1, -2)),
    case("Softmax", 11, [X[:0]], [X[:0]]),
    *(case(f"Reduce{name}", 12, [X], axes=[1, -1], keepdims=0) for name in REDUCTIONS),
    case("ReduceMean", 17, [X], axes=[2]),
    case("ReduceSum", 7, [X]),
    case("Clip", 7, [X], min=-0.5, max=0.25),
    case("Clip", 7, [X], max=0.25),
    case("Clip", 1, [X.astype(np.float16)], [X.astype(np.float16).clip(0)], min=0.0),
    case("Clip", 6, [X.astype(np.float64)], [X.astype(np.float64).clip(-1, 1)], min=-1.0, max=1.0),
    case("Pad", 1, [X[0, 0]], [np.pad(X[0, 0], ((1, 0), (2, 3)), constant_values=7)], paddings=[1, 2, 0, 3], value=7.0),
    case("Pad", 10, [X], pads=[0, 0, 1, 2, 0, 0, -1, 1], value=1.5),
    case("Pad", 7, [X], pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
    case("Slice", 9, [X], starts=[1, -3], ends=[1000, -1], axes=[1, 3]),
    case("Slice", 9, [X], starts=[0, 1], ends=[1, 2]),
    case("Split", 11, [X], outputs=2, axis=-1, split=[2, 3]),
    case("Split", 13, [X], outputs=2, axis=2),
    case("Split", 1, [X, floats(1, 2)], [X[:, :1], X[:, 1:]], outputs=2, axis=1),
    case("Squeeze", 11, [X[:1, :1]], axes=[1]),
    case("Squeeze", 11, [X[:1, :1]]),
    case("Unsqueeze", 11, [X], axes=[-1, 0]),
    case("Reshape", 4, [X], [X.reshape(2, -1)], shape=[0, -1]),
    case("Concat", 3, [X, X], [np.concatenate([X, X], 1)]),
    case("Tile", 5, [X, np.array(3), np.array(2)], [np.tile(X, (1, 1, 3, 1))]),
    case("Tile", 1, [X, np.float32(2), np.float32(-1)], [np.tile(X, 2)]),
    case("TopK", 9, [X], outputs=2, k=2, axis=2),
    case("Cast", 5, [X * 9], [(X * 9).astype(np.int32)], to="INT32"),
    case("Selu", 5, [X], [1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))]),
    case("Dropout", 6, [X], [X, np.ones_like(X)], outputs=2, is_test=1, ratio=0.3),
    case("Dropout", 10, [X], [X, np.ones(X.shape, bool)], outputs=2, ratio=0.3),
    case("Upsample", 1, [X], [X.repeat(2, 2).repeat(3, 3)], height_scale=2.0, width_scale=3.0),
    *(case("Upsample", 7, [X], mode=mode, scales=[1.0, 1.0, 2.0, 2.5]) for mode in ("nearest", "linear")),
    *(case("Upsample", 9, [X, floats(1, 1, 1.5, 3)], mode=mode) for mode in ("nearest", "linear")),
    *(
        case("Resize", 10, [X, floats(1, 1, *scales)], mode=mode)
        for mode in ("nearest", "linear")
        for scales in ((2, 2.5), (0.6, 0.7), (0.6, 2.5))
    ),
    case("Resize", 11, [X, floats(), floats(), np.array([2, 3, 7, 3])], mode="linear"),
    case("Resize", 11, [X, floats(), floats(1, 1, 1.5, 0.8)], coordinate_transformation_mode="tf_half_pixel_for_nn"),
    *(case("GridSample", 16, [X, normal(2, 3, 3, 2)], mode=mode) for mode in ("bilinear", "bicubic", "nearest")),
    case(
        "GroupNormalization",
        18,
        [WIDE, GROUP_SCALE, GROUP_BIAS],
        [group_norm(WIDE, GROUP_SCALE, GROUP_BIAS)],
        num_groups=2,
    ),
    case("GRU", 7, RECURRENT, outputs=2, hidden_size=5, linear_before_reset=1),
    case("LSTM", 7, [RECURRENT[0], normal(1, 20, 3), normal(1, 20, 5)], outputs=3, hidden_size=5),
    case("ImageScaler", 7, [X], [X * 0.5 + along_channels(CHANNELS)], scale=0.5, bias=CHANNELS.tolist()),
    case("ImageScaler", 7, [X], [X * 0.5], scale=0.5),
    case("Affine", 7, [X], [X * 2 - 3], alpha=2.0, beta=-3.0),
    case("Crop", 7, [X], [X[:, :, 2:, 1:-2]], border=[1, 2, 2, 0]),
    case("Crop", 7, [X], [X[:, :, 1:3, 2:5]], border=[2, 1, 0, 0], scale=[2, 3]),
    case("BatchNormalization", 6, [X, *STATISTICS], [batch_norm(*STATISTICS)]),
    case("BatchNormalization", 6, [X, *STATISTICS], [batch_norm(*STATISTICS), STATISTICS[2]], outputs=2, is_test=1),
    *(
        case(
            "BatchNormalization",
            opset,
            [X, *STATISTICS],
            [batch_norm(*STATISTICS[:2], MEAN, VAR), STATISTICS[2] * 0.9 + MEAN * 0.1, STATISTICS[3] * 0.9 + VAR * 0.1],
            outputs=3,
        )
        for opset in (1, 6, 7, 9)
    ),
]


@pytest.mark.parametrize("stored", [False, True], ids=["fed", "stored"])
@pytest.mark.parametrize(("node", "opset", "inputs", "expected"), CASES)
def test_old_version(node, opset, inputs, expected, stored):
    inputs = {name: np.array(value) for name, value in inputs.items()}
    feed = {"x0": inputs.pop("x0")} if stored else inputs
    model = make_model(node, feed, initializers=inputs if stored else None, opset=opset)
    if expected is None:
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for actual, right in zip(load(model).run(feed).values(), expected, strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-5, atol=2e-6, strict=True)


def test_graphcore_tracks_the_unbiased_variance():
    inputs = {"x": floats([1], [3]), "g": floats(1), "b": floats(0), "m": floats(0), "v": floats(1)}
    outputs = ["y", "mean", "var", "saved_mean", "saved_var"]
    nodes = [
        make_node("Detach", ["x"], ["d"], domain="ai.graphcore"),
        make_node("BatchNormalization", ["d", *"gbmv"], outputs, domain="ai.graphcore", unbiased_variance=0),
    ]
    results = np.concatenate([y.ravel() for y in run_nodes(nodes, inputs)])
    np.testing.assert_allclose(results, [-1, 1, 0.2, 1.1, 2, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        (make_node("Crop", ["x"], ["y"], border=[1, 2]), 7, 'four sizes in "border"'),
        (make_node("Upsample", ["x"], ["y"]), 7, r"\(Upsample\): it has no scales"),
        (make_node("Cast", ["x"], ["y"], to="REAL"), 1, '"REAL" is not the name of a type'),
        (make_node("Clip", ["x"], ["y"], min=0), 6, '"min" must be a float, not an integer'),
        (make_node("Softmax", [], ["y"]), 6, r"\(Softmax\): input 0 is required"),
        (make_node("Add", ["x", "x"], ["y"], broadcast=1, axis=1), 6, r"does not fit shape \[2, 3, 4, 5\]"),
        (make_node("BatchNormalization", ["x"] * 5, list("abcde")), 15, "1 to 3 outputs, found 5"),
    ],
)
def test_wrong_old_node(node, opset, message):
    with pytest.raises(diabolo.Error, match=message):
        run_nodes(node, {"x": X}, opset=opset)
