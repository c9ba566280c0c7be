"""Configs, initialisers, and each layer on its own."""

import json
import math

import numpy as np
import onnx
import onnxruntime
import pytest

import diabolo
from conftest import ROOT
from diabolo import nn

FILES = ROOT / "tests" / "files"
CASES = json.loads((FILES / "batch_norm_layer.json").read_text())["cases"]


@pytest.mark.parametrize(("unbiased", "tolerance"), [(True, 1e-3), (False, 1e-2)])
@pytest.mark.parametrize("case", CASES)
def test_batch_norm_gives_the_published_vectors(case, unbiased, tolerance):
    norm, x = nn.BatchNorm(3, epsilon=1e-5, momentum=0.1, unbiased_variance=unbiased), np.float32(case["x"])
    y, tape = norm.forward(x)
    np.testing.assert_allclose(y, case["train_y"], atol=1e-3)
    np.testing.assert_allclose(tape.backward(np.ones_like(x)), 0, atol=1e-4)
    np.testing.assert_allclose(norm.eval()(x), case["inference_y"], atol=tolerance)
    if "running_mean" in case:
        for name in ("running_mean", "running_var"):
            np.testing.assert_allclose(norm.variables()[name], case[name], atol=tolerance)
        for name in ("gamma", "beta"):
            np.testing.assert_allclose(norm.gradients()[name], case[f"d{name}"], atol=1e-3)


def test_displays():
    up = (
        "ConvTranspose2d {channels: [5, 2], stride: [1, 1], kernel_size: [5, 5], dilation: [1, 1], groups: 1, "
        "padding: [0, 0], padding_out: [0, 0], params: 252}"
    )
    assert str(nn.BatchNorm(3)) == "BatchNorm {num_features: 3, momentum: 0.1, epsilon: 0.00001, params: 12}"
    net = nn.Sequential(nn.ConvTranspose2d(channels=(5, 2), kernel_size=(5, 5)), nn.Sequential(nn.ReLU()))
    assert str(net[0]) == up
    assert (
        str(net) == f"Sequential {{\n  0: {up}\n  1: Sequential {{\n    0: ReLU\n    params: 0\n  }}\n  params: 252\n}}"
    )


@pytest.mark.parametrize(("unbiased", "variance"), [(False, 1.0), (True, 1.1)])
def test_running_variance(unbiased, variance):
    norm = nn.BatchNorm(1, unbiased_variance=unbiased)
    np.testing.assert_allclose(norm([[1], [3]]), [[-1], [1]], atol=1e-4)
    np.testing.assert_allclose(norm.variables()["running_var"], variance, rtol=1e-6)


@pytest.mark.parametrize(("x", "words"), [([[5.0]], "more than one value"), ([[1.0], [math.nan]], "BatchNorm.*NaN")])
def test_a_refused_batch_leaves_the_state(x, words):
    norm = nn.BatchNorm(1, unbiased_variance=True)
    with pytest.raises(diabolo.Error, match=words):
        norm(x)
    assert [v.item() for v in norm.variables().values()] == [1, 0, 0, 1]


def test_one_value_gives_beta_and_an_empty_batch_changes_nothing():
    norm = nn.BatchNorm(1)
    y, tape = norm.forward(np.zeros((0, 1, 4)))
    assert y.shape == tape.backward(y).shape == (0, 1, 4)
    assert [v.item() for v in (*norm.variables().values(), *norm.gradients().values())] == [1, 0, 0, 1, 0, 0]
    norm.set_variable("beta", [2.5])
    assert norm([[7]]) == 2.5


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("form", "ranks"), [(nn.BatchNorm1d, (2, 3)), (nn.BatchNorm2d, (4,)), (nn.BatchNorm3d, (5,))])
def test_batch_norm_forms_refuse_other_ranks(form, ranks, training):
    norm = form(2).train(training)
    for rank in range(2, 7):
        if rank in ranks:
            assert norm(np.ones((2,) * rank)).ndim == rank
        else:
            with pytest.raises(diabolo.Error, match=f"expected rank {ranks[0]}"):
                norm(np.ones((2,) * rank))


def test_gradients_flow_through_inference_mode(rng):
    norm, (x, dy) = nn.BatchNorm(3, epsilon=0), rng.standard_normal((2, 4, 3, 5))
    norm.set_variable("running_var", [4, 4, 4])
    _, tape = norm.eval().forward(x)
    np.testing.assert_allclose(tape.backward(dy), dy / 2, atol=1e-6)
    np.testing.assert_allclose(norm.gradients()["gamma"], (dy * x / 2).sum((0, 2)), atol=1e-5)
    assert not norm.variables()["running_mean"].any()
    norm.train()(x)
    assert norm.variables()["running_mean"].all()


def test_default_weights_and_zeros():
    weights = nn.ConvTranspose2d((5, 1), (5, 5)).variables()
    assert 0.19 < np.abs(weights["weight"]).max() <= 0.2 and 0 < abs(weights["bias"]) <= 0.2
    assert not any(v.any() for v in nn.ConvTranspose2d((5, 1), (5, 5), initializer="Zeros").variables().values())
    assert list(nn.ConvTranspose2d((5, 1), 5, bias=False).variables()) == ["weight"]


# Each has 200 as fan_in and 600 as fan_out.
FANS = [
    lambda **fields: nn.ConvTranspose2d((48, 16), 5, groups=2, **fields),
    lambda **fields: nn.Conv1d((40, 120), 10, groups=2, **fields),
    lambda **fields: nn.Linear((200, 600), **fields),
]
DRAWS = [
    ({"type": "Constant", "value": 2.5}, 2.5, 0),
    ({"type": "Zeros"}, 0, 0),
    ({"type": "Ones"}, 1, 0),
    ({"type": "Uniform", "min": -1, "max": 3}, 1, 2),
    ({"type": "Normal", "mean": 2, "std": 0.5}, 2, 0.5),
    ({"type": "KaimingUniform", "gain": 2}, 0, 2 * math.sqrt(3 / 200)),
    ({"type": "KaimingUniform", "gain": 2, "fan_out_only": True}, 0, 2 * math.sqrt(3 / 600)),
    ({"type": "KaimingNormal", "gain": 2}, 0, 2 / math.sqrt(200)),
    ({"type": "KaimingNormal", "gain": 2, "fan_out_only": True}, 0, 2 / math.sqrt(600)),
    ({"type": "XavierUniform", "gain": 2}, 0, 2 * math.sqrt(6 / 800)),
    ({"type": "XavierNormal", "gain": 2}, 0, 2 * math.sqrt(2 / 800)),
]


@pytest.mark.parametrize("make", FANS)
@pytest.mark.parametrize(("initializer", "centre", "spread"), DRAWS)
def test_initialisers(make, initializer, centre, spread):
    offsets = make(initializer=initializer, seed=1).variables()["weight"].astype(float) - centre
    is_normal = "Normal" in initializer["type"]
    assert abs(offsets.mean()) <= 0.04 * spread
    assert offsets.std() == pytest.approx(spread if is_normal else spread / math.sqrt(3), rel=0.03)
    if is_normal:
        assert np.mean(offsets**4) == pytest.approx(3 * spread**4, rel=0.15)
    else:
        assert 0.99 * spread <= np.abs(offsets).max() <= spread * (1 + 1e-6)


@pytest.mark.parametrize("channels", [(6, 4), (40, 2), (18, 2)])
def test_orthogonal(channels):
    variables = nn.ConvTranspose2d(channels, 3, initializer={"type": "Orthogonal", "gain": 2}).variables()
    matrix = variables["weight"].reshape(channels[0], -1)
    products = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(products, 4 * np.eye(len(products)), atol=1e-5)
    assert not variables["bias"].any()


def test_seeds_decide_the_values():
    def weight(**seed):
        return nn.Linear((3, 3), **seed).variables()["weight"].tobytes()

    assert weight(seed=5) == weight(seed=5) != weight(seed=6)
    nn.manual_seed(1)
    first = [weight(), weight()]
    nn.manual_seed(1)
    assert first == [weight(), weight()] and first[0] != first[1]


LAYERS = [
    (lambda: nn.Conv1d((4, 6), 3, 2, 1, groups=2), (9,)),
    (lambda: nn.Conv2d((4, 3), (3, 2), dilation=(1, 2), bias=False), (6, 7)),
    (lambda: nn.Conv3d((4, 2), 2, padding=(1, 0, 1)), (3, 4, 3)),
    (lambda: nn.ConvTranspose1d((4, 2), 4, 2, 1), (5,)),
    (lambda: nn.ConvTranspose2d((4, 6), (3, 2), (2, 3), (1, 0), padding_out=(1, 2), dilation=(2, 1), groups=2), (4, 3)),
    (lambda: nn.ConvTranspose3d((4, 2), 2, 2, bias=False), (2, 3, 2)),
    (lambda: nn.Linear((4, 1)), ()),
    (lambda: nn.Linear((5, 3), bias=False), (5,)),
    (lambda: nn.BatchNorm2d(4, unbiased_variance=True), (3, 3)),
    (lambda: nn.InstanceNorm(4), (3, 3)),
    (lambda: nn.InstanceNorm(4, affine=False), (6,)),
    (lambda: nn.GroupNorm(2, 4), (3, 3)),
    (lambda: nn.LayerNorm(5), (5,)),
    (lambda: nn.LayerNorm((4, 3), bias=False), (3,)),
    (lambda: nn.LayerNorm((2, 3), affine=False), (2, 3)),
    (nn.PReLU, (3,)),
    (lambda: nn.PReLU(4), ()),
    (lambda: nn.PReLU(4), (3, 4)),
    (lambda: nn.MaxPool2d(3, 2, 1), (6, 7)),
    (lambda: nn.MaxPool3d(), (2, 4, 4)),
    (lambda: nn.AvgPool1d(3, padding=1), (8,)),
    (nn.GlobalAvgPool, (3, 3)),
    (lambda: nn.Upsample1d(3), (4,)),
    (lambda: nn.Upsample2d((2, 3), "linear"), (3, 3)),
    (lambda: nn.Upsample2d(mode="cubic"), (4, 3)),
    (nn.PixelShuffle, (2, 3)),
    (nn.Dropout, (3,)),
    (nn.Flatten, (2, 3)),
    (lambda: nn.Unflatten2d(2, (1, 2)), ()),
    (lambda: nn.LeakyReLU(0.3), (3,)),
    (lambda: nn.ELU(0.5), (3,)),
    *[(kind, (3,)) for kind in (nn.ReLU, nn.GELU, nn.SiLU, nn.Mish, nn.HardSwish, nn.Sigmoid, nn.Tanh, nn.Softplus)],
    (nn.Softmax, (3,)),
    (lambda: nn.LogSoftmax(-1), (3,)),
]
each_layer = pytest.mark.parametrize(("make", "sizes"), LAYERS, ids=[str(make()).split()[0] for make, _ in LAYERS])


@each_layer
def test_each_layer_exports_and_has_json(make, sizes, rng, tmp_path):
    layer, x = make().eval(), rng.standard_normal((2, 4, *sizes), np.float32)
    for name, value in layer.variables().items():
        layer.set_variable(name, rng.uniform(0.5, 1.5, value.shape))
    layer.export(tmp_path / "layer.onnx", x.shape)
    onnx.checker.check_model(tmp_path / "layer.onnx", full_check=True)
    (expected,) = onnxruntime.InferenceSession(tmp_path / "layer.onnx").run(None, {"x": x})
    np.testing.assert_allclose(layer(x), expected, atol=2e-5)
    np.testing.assert_allclose(diabolo.load(tmp_path / "layer.onnx").run({"x": x})["y"], expected, atol=2e-5)
    again = nn.from_json(layer.to_json())
    assert (str(again), again.to_json()) == (str(layer), layer.to_json())


@each_layer
def test_each_layer_has_the_slopes_that_differences_give(make, sizes, rng):
    layer, (x, direction) = make(), rng.standard_normal((2, 2, 4, *sizes))
    y, tape = layer.train(not isinstance(layer, nn.Dropout)).forward(x)
    dy, step = rng.standard_normal(y.shape), 1e-3

    def slope(run):
        return pytest.approx(np.sum(dy * (run(step) - run(-step))) / (2 * step), rel=1e-2, abs=1e-2)

    def with_variable(name, value):
        layer.set_variable(name, value)
        return layer(x)

    assert np.sum(tape.backward(dy) * direction) == slope(lambda t: layer(x + t * direction))
    for name, gradient in layer.gradients().items():
        value, change = layer.variables()[name], rng.standard_normal(gradient.shape)
        assert np.sum(gradient * change) == slope(lambda t, n=name, v=value, c=change: with_variable(n, v + t * c))
        layer.set_variable(name, value)


def test_slopes_go_with_the_channels_and_layer_norm_with_the_last_axes(rng):
    x, slopes, prelu = rng.standard_normal((2, 3, 3, 3), np.float32), np.float32([0.1, 0.2, 0.3]), nn.PReLU(3)
    np.testing.assert_equal(prelu.variables(), {"weight": [0.25] * 3})
    prelu.set_variable("weight", slopes)
    np.testing.assert_allclose(prelu(x), np.where(x > 0, x, x * slopes[:, None, None]))
    expected = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(nn.LayerNorm((3, 3))(x), expected, atol=1e-5)
    for layer in (prelu, nn.LayerNorm(3)):
        with pytest.raises(diabolo.Error, match="shape"):
            layer(np.ones((2, 4)))


def test_conv_transpose_passes_every_field_on(rng):
    fields = {"stride": (2, 3), "padding": (1, 0), "padding_out": (1, 2), "dilation": (2, 1), "groups": 2}
    up, x = nn.ConvTranspose2d((4, 6), (3, 2), **fields), rng.standard_normal((2, 4, 4, 3), np.float32)
    np.testing.assert_allclose(up(x), diabolo.conv_transpose(x, **up.variables(), **fields), atol=1e-6)


def test_dropout_follows_its_mode():
    drop, x = nn.Dropout(0.25, seed=0), np.ones((4, 1000), np.float32)
    y, tape = drop.forward(x)
    assert np.allclose(y[y != 0], 4 / 3) and np.mean(y == 0) == pytest.approx(0.25, abs=0.03)
    assert np.array_equal(tape.backward(x), y) and not np.array_equal(drop(x), y)
    assert np.array_equal(drop.eval()(x), x) and np.array_equal(drop.forward(x)[0], x)
    assert not drop.train()(x).all() and drop.model().run({"x": x})["y"].all()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            lambda: nn.ConvTranspose2d((128, 64), 4, groups=3),
            r"groups \(3\) must divide both channel counts \(128, 64\)",
        ),
        (lambda: nn.ConvTranspose2d((4, 3), 4, groups=2), "must divide both"),
        (lambda: nn.ConvTranspose2d((1, 1), 3, 2, padding_out=2), "must be below the stride"),
        (lambda: nn.Conv2d((1, 1), (3, 3, 3)), r"kernel_size is \[3, 3, 3\], expected a list of 2"),
        (lambda: nn.Conv2d(3, 3), "channels is 3, expected a list of 2"),
        (lambda: nn.Conv2d((1, 1), 3, stride=0), r"stride is \[0, 0\], expected values from 1"),
        (lambda: nn.Conv3d((1 << 24, 1 << 24), 1 << 24), "too large"),
        (lambda: nn.Conv2d((1, 1), 3, strides=2), 'has no field "strides"'),
        (lambda: nn.Linear((1, 1), initializer="He"), "initializer is"),
        (lambda: nn.Linear((1, 1), initializer={"type": "Uniform", "min": 2}), "is above max"),
        (lambda: nn.Linear(1, 1), "by position"),
        (lambda: nn.BatchNorm(), "num_features is 0"),
        (lambda: nn.BatchNorm(3, momentum=1.5), "momentum is 1.5, expected 0 to 1"),
        (lambda: nn.GroupNorm(3, 4), "must divide num_features"),
        (lambda: nn.LayerNorm(), r"normalized_shape is \[0\]"),
        (lambda: nn.LayerNorm((4, 0)), "a list of 1 to 4 sizes"),
        (lambda: nn.LayerNorm((1 << 24,) * 4, affine=False), "too large"),
        (lambda: nn.PReLU(0), "num_parameters is 0"),
        (lambda: nn.Dropout(1), "probability is 1"),
        (lambda: nn.Upsample1d(mode="cubic"), "needs 2 dimensions"),
        (lambda: nn.from_json("{"), "not JSON"),
        (lambda: nn.from_json('{"type": "ReLU"}'), "version is missing"),
        (lambda: nn.from_json('{"version": 2, "type": "ReLU"}'), "format version 2"),
        (lambda: nn.from_json('{"version": 1, "type": "Conv"}'), "the name of a layer"),
    ],
)
def test_wrong_configs(make, words):
    with pytest.raises(diabolo.Error, match=words):
        make()


def test_a_config_and_a_record_of_version_1_load():
    config = (FILES / "layer-1.json").read_text()
    layer = nn.from_json("\ufeff" + config.replace("\n", "\r\n"))
    layer.load_record(FILES / "layer-1.safetensors")
    assert json.loads(layer.to_json()) == json.loads(config)
    assert layer([[[1, 2]]]).tolist() == [[[1.5, 10.5, 102.5, 20.5, 200.5]]]
