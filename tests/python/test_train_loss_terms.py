"""Sums of losses, and the focal, SSIM, spectral and ONNX terms, against float64."""

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from test_train_losses import IGNORED, expected_loss, log_chances, one_hot
from training_cases import PAIRS, read_log, save_pairs, segmenter

SHAPE = (3, 2, 4, 5)
FREE = ("N", *SHAPE[1:])


def make_trainer(shape, loss, ending="Identity", backend="cpu", **options):
    """The gradient of "shift" is that of the logits."""
    nodes = [make_node("Add", ["x", "shift"], ["z"])]
    nodes += [make_node(ending, ["z"], ["y"], **({"axis": 1} if "Softmax" in ending else {}))]
    proto = make_model(nodes, {"x": ("f", shape)}, None, {"shift": np.zeros(shape, "f")})
    trainer = diabolo.Trainer(load(proto, backend=backend, threads=2), loss, **options)
    trainer.freeze("shift", False)
    return trainer


def check(loss, x, target, expected, tolerance=2e-5, **options):
    """The value, and the slope along the gradient and along another direction."""
    trainer, z = make_trainer(x.shape, loss, **options), x.astype("d")
    assert trainer.evaluate({"x": x}, {"y": target}) == pytest.approx(expected(z), rel=tolerance)
    assert trainer.accumulate({"x": x}, {"y": target}) == pytest.approx(expected(z), rel=tolerance)
    gradient = trainer.gradients()["shift"].astype("d")
    size, step = np.linalg.norm(gradient), 1e-7 * np.abs(z).max()
    for way in (gradient / size, np.random.default_rng(1).normal(size=z.shape)):
        slope = (expected(z + step * way) - expected(z - step * way)) / (2 * step)
        assert np.sum(gradient * way) == pytest.approx(slope, abs=10 * tolerance * size)


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def focal(z, t, is_softmax, counts=1.0, weights=1.0):
    hit, miss = log_chances(z, is_softmax)
    counts = np.broadcast_to(counts, z.shape)
    if is_softmax:
        terms = -t * (1 - np.exp(hit)) ** 2 * hit * z.shape[1]
    else:
        terms = -(t * hit + (1 - t) * miss) * (t * np.exp(miss) + (1 - t) * np.exp(hit)) ** 2
    return np.mean((terms * counts * weights).sum((1, 2, 3)) / np.maximum(counts.sum((1, 2, 3)), 1))


@pytest.mark.parametrize("spread", [2, 60])
@pytest.mark.parametrize("ending", ["Identity", "Sigmoid", "Softmax"])
def test_focal_with_labels(ending, spread, rng):
    x, labels = rng.normal(0, spread, (3, 4, 5, 6)).astype("f"), rng.choice([0, 1, 2, 3, IGNORED], (3, 5, 6))
    labels[1] = IGNORED
    weights = np.array([1, 0.5, 0, 3])
    rest = (one_hot(labels), ending != "Sigmoid", labels[:, None] != IGNORED, weights[:, None, None])
    check("focal", x, labels, lambda z: focal(z, *rest), ending=ending, class_weights=weights, ignore_label=IGNORED)


@pytest.mark.parametrize("classes", [1, 3])
def test_binary_focal(classes, rng):
    x, t = rng.normal(0, 3, (2, classes, 5, 6)).astype("f"), rng.choice([0, 0.3, 1], (2, classes, 5, 6))
    check("focal", x, t, lambda z: focal(z, t, False))


@pytest.mark.parametrize("loss", ["bce", "cross-entropy"])
def test_a_class_that_is_ruled_out_costs_nothing(loss):
    x, t = np.array([[0, -np.inf, 1]], "f"), np.array([[1, 0, 0]], "f")
    trainer = make_trainer(x.shape, loss)
    expected = np.log(1 + np.e) if loss == "cross-entropy" else np.log(2 * (1 + np.e)) / 3
    assert trainer.accumulate({"x": x}, {"y": t}) == pytest.approx(expected, rel=1e-6)
    assert trainer.gradients()["shift"][0, 1] == 0


def ssim(x, y, axes, data_range=1):
    def blurred(u):
        for axis in axes:
            taps = min(u.shape[axis], 11)
            window = np.exp(-((np.arange(taps) - (taps - 1) / 2) ** 2) / 4.5)
            u = sliding_window_view(u, taps, axis) @ (window / window.sum())
        return u

    y, c1, c2 = y.astype("d"), (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    mx, my = blurred(x), blurred(y)
    variances, covariance = blurred(x * x) - mx * mx + blurred(y * y) - my * my, blurred(x * y) - mx * my
    return 1 - np.mean((2 * mx * my + c1) * (2 * covariance + c2) / ((mx * mx + my * my + c1) * (variances + c2)))


@pytest.mark.parametrize(
    ("shape", "axes", "peak", "options"),
    [
        ((2, 3, 14, 19), (2, 3), 1, {}),
        ((2, 3, 12, 12), (2, 3), 1, {"backend": "reference"}),
        ((2, 14, 19, 3), (1, 2), 255, {}),
        ((2, 13, 12, 6), (1, 2), 1, {"class_axis": -1}),
        ((3, 1, 4, 7), (2, 3), 2, {"data_range": 2}),
        ((2, 12, 15), (1, 2), 1, {}),
        ((2, 2, 30), (2,), 1, {}),
        ((1, 2, 12, 5, 13), (2, 3, 4), 1, {}),
    ],
)
def test_ssim(shape, axes, peak, options, rng):
    t = (peak * rng.random(shape)).astype("f")
    x = (0.8 * t + peak * rng.normal(0, 0.1, shape)).astype("f")
    check("ssim", x, t, lambda z: ssim(z, t, axes, peak), **options)
    assert make_trainer(shape, "ssim", **options).evaluate({"x": t}, {"y": t}) == 0


def spectral(x, y):
    """Time is the last axis."""
    total = 0
    for size, hop, length in ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240)):
        window = np.pad(np.hanning(length + 1)[:-1], (size - length) // 2)
        both = np.pad(np.stack([x, y]), [(0, 0)] * x.ndim + [(size // 2, size // 2)], "reflect")
        spectra = np.fft.rfft(sliding_window_view(both, size, -1)[..., ::hop, :] * window)
        found, wanted = np.sqrt(np.maximum(np.abs(spectra) ** 2, 1e-7)).reshape(2, len(x), -1)
        convergence = np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        total += convergence.mean() + np.abs(np.log(found / wanted)).mean()
    return total / 3


@pytest.mark.parametrize(("shape", "time"), [((2, 1, 1300), 2), ((2, 513), 1), ((1, 650, 2), 1)])
def test_spectral(shape, time, rng):
    x, t = rng.normal(0, 0.3, (2, *shape)).astype("f")
    check("spectral", x, t, lambda z: spectral(np.moveaxis(z, time, -1), np.moveaxis(t, time, -1)), 2e-4)


def test_spectral_takes_short_clips_and_silence(rng):
    x, t = rng.normal(0, 0.3, (2, 2, 1, 90)).astype("f")
    x[0] = t[0] = 0
    trainer = make_trainer(x.shape, "spectral")
    assert trainer.accumulate({"x": x}, {"y": t}) == pytest.approx(spectral(x, t), rel=1e-3)
    gradient = trainer.gradients()["shift"]
    assert not gradient[0].any() and gradient[1].all()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_each_term_of_a_sum_reads_what_it_needs(backend, rng):
    x, labels = rng.normal(size=(3, 4, 5, 6)).astype("f"), rng.choice([0, 1, 2, 3, IGNORED], (3, 5, 6))
    t, counts = one_hot(labels), labels[:, None] != IGNORED

    def expected(z):
        dice, entropy = (expected_loss(name, z, t, True, counts) for name in ("dice", "cross-entropy"))
        return dice + 0.5 * entropy + 20 * np.mean((counts * np.exp(log_chances(z, True)[0]) - t) ** 2)

    for ending in ("Identity", "Softmax"):
        text = " dice+.5 * cross-entropy + 2e+1*mse "
        check(text, x, labels, expected, ending=ending, backend=backend, ignore_label=IGNORED)


def quartic(last, batch="N", dtype="f", constants=None, **attributes):
    """A loss file that computes d^4 for d = w p - t, and then `last` of that."""
    nodes = [make_node("Mul", ["p", "w"], ["wp"]), make_node("Sub", ["wp", "t"], ["d"])]
    nodes += [make_node("Mul", ["d", "d"], ["e"]), make_node("Mul", ["e", "e"], ["q"])]
    nodes += [make_node(last, ["q"], ["loss"], **attributes)] if isinstance(last, str) else last
    port = (dtype, (batch, *SHAPE[1:]))
    return make_model(nodes, {"p": port, "t": port}, None, {"w": np.full((2, 1, 1), 0.75, dtype)} | (constants or {}))


def branch(name, op):
    output = [helper.make_empty_tensor_value_info(name)]
    return helper.make_graph([make_node(op, ["q"], [name])], name, [], output)


ROW = [make_node("Reshape", ["q", "row"], ["r"]), make_node("ReduceMean", ["r"], ["loss"], keepdims=0)]
CHOICE = [make_node("Size", ["q"], ["size"]), make_node("Greater", ["size", "one"], ["is_many"])]
CHOICE += [make_node("If", ["is_many"], ["loss"], then_branch=branch("a", "Relu"), else_branch=branch("b", "Neg"))]
TURN = helper.make_graph(
    [make_node("Identity", ["on"], ["still"]), make_node("Gather", ["q", "i"], ["part"], axis=1)],
    "turn",
    [helper.make_tensor_value_info(*port, []) for port in (("i", TensorProto.INT64), ("on", TensorProto.BOOL))],
    [helper.make_empty_tensor_value_info(name) for name in ("still", "part")],
)
LAYERS = [make_node("BatchNormalization", ["q", "ones", "zeros", "zeros", "var"], ["n", "m", "v"], training_mode=1)]
LAYERS += [make_node("Dropout", ["n", "half", "yes"], ["loss"])]
STORED = {"ones": np.ones(2, "f"), "zeros": np.zeros(2, "f"), "var": np.full(2, 1 - 1e-5, "f")}
FILES = {
    "scalar": quartic("ReduceMean", keepdims=0),
    "for each sample": quartic("ReduceMean", axes=[1, 2, 3], keepdims=0),
    "for each element": quartic("Identity"),
    "batch last": quartic("Transpose"),
    "batch 1": quartic(ROW, 1, constants={"row": np.array([1, 40])}),
    "batch 2": quartic(ROW, 2, constants={"row": np.array([2, 40])}),
    "batch 1, undeclared": quartic(ROW, constants={"row": np.array([1, 40])}),
    "float16": quartic("ReduceMean", dtype="e"),
    "float64": quartic("ReduceMean", dtype="d"),
    "If": quartic(CHOICE, constants={"one": np.array(1)}),
    "Loop": quartic([make_node("Loop", ["two", ""], ["loss"], body=TURN)], constants={"two": np.array(2)}),
    "training modes": quartic(LAYERS, constants=STORED | {"half": np.float32(0.5), "yes": np.array(True)}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_model_as_the_loss(name, rng):
    x, t = rng.normal(size=(2, *SHAPE)).astype("f")
    check(load(FILES[name]), x, t, lambda z: np.mean((0.75 * sigmoid(z) - t) ** 4), ending="Sigmoid")


def test_a_model_for_one_sample_never_sees_two(rng):
    x, t = rng.normal(size=(2, *SHAPE)).astype("f")
    proto = quartic([make_node("Reshape", ["q", "row"], ["r"]), make_node("ReduceL2", ["r"], ["loss"])], 1)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, -1]), "row"))
    check(load(proto), x, t, lambda z: np.sqrt(((0.75 * z - t) ** 8).sum((1, 2, 3))).mean())


def test_a_model_that_takes_labels_or_their_one_hot_form(rng):
    x, labels = rng.normal(size=SHAPE).astype("f"), rng.integers(0, 2, (3, 4, 5))
    t, node = one_hot(labels, 2), make_node("SoftmaxCrossEntropyLoss", ["p", "t"], ["loss"])
    entropy = load(make_model(node, {"p": ("f", FREE), "t": (np.int64, ("N", 4, 5))}))
    for given in (labels, labels[:, None].astype("f")):
        check(entropy, x, given, lambda z: expected_loss("cross-entropy", z, t, True))
    mix = ["dice", load(FILES["scalar"])]
    check(mix, x, labels, lambda z: expected_loss("dice", z, t, True) + np.mean((0.75 * z - t) ** 4))
    labels[0] = IGNORED
    trainer = make_trainer(SHAPE, mix[1], ignore_label=IGNORED)
    trainer.accumulate({"x": x}, {"y": labels})
    assert not trainer.gradients()["shift"][0].any() and trainer.gradients()["shift"][1].all()


def test_files_in_sums(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    for name in ("q.onnx", "a+b*2.ONNX", "mse+2*q.onnx"):
        (tmp_path / name).write_bytes(FILES["scalar"].SerializeToString())
    x, t = rng.normal(size=(2, *SHAPE)).astype("f")
    model = diabolo.load("q.onnx")
    forms = ["l1+0.1*q.onnx", "0.1 * a+b*2.ONNX + l1", "l1+0.1*mse+2*q.onnx", f"l1+0.1*{tmp_path}/a+b*2.ONNX"]
    for loss in (*forms, ["l1", (0.1, model)], {"0.5*l1": 2, tmp_path / "q.onnx": 0.1}):
        check(loss, x, t, lambda z: np.abs(z - t).mean() + 0.1 * np.mean((0.75 * z - t) ** 4))


def test_the_weights_of_a_loss_stay_fixed(rng):
    x, t = rng.normal(size=(2, *SHAPE)).astype("f")
    model = load(FILES["scalar"])
    trainer = make_trainer(SHAPE, model)
    losses = [trainer.step({"x": x}, {"y": t}) for _ in range(2)]
    assert losses[1] < losses[0] and trainer.learned == ["shift"] and (model.variables()["w"] == 0.75).all()


@pytest.mark.parametrize(
    ("loss", "options", "words"),
    [
        ("dise+l1", {}, 'no loss "dise": expected mse, l1, bce, cross-entropy, dice, focal, ssim, spectral, a file'),
        ("dise+absent.onnx", {}, 'no loss "dise"'),
        ("l1+", {}, "an empty term"),
        ("l1*2", {}, r'no loss "l1\*2".* dice\+0.5\*cross-entropy'),
        ("l1+-1*mse", {}, "weight of the loss is -1"),
        ("1e99*l1", {}, r"weight of the loss is 1e\+99"),
        ("0*l1", {}, "no term with a weight above 0"),
        ("+".join(17 * ["l1"]), {}, "at most 16 terms"),
        ("l1+absent.onnx", {}, "absent.onnx"),
        (3, {}, "expected a text, a path or a model"),
        ("l1+ssim", {"ignore_label": 1}, r"for classes, such as cross-entropy, not with l1\+ssim"),
        ("l1", {"data_range": 1}, "goes with the loss ssim"),
        ("ssim", {"data_range": 0}, "data range is 0"),
        ("ssim", {"class_axis": 4}, "axis 4 cannot hold the channels"),
        (make_model(make_node("Relu", ["p"], ["q"]), {"p": ("f", FREE)}), {}, "has two inputs, .* this model has 1"),
        (quartic("Identity"), {"class_weights": [1, 2]}, "class weights have no effect"),
        (quartic("Cast", to=TensorProto.INT32), {}, "the loss model: no gradient leads"),
        (quartic([make_node("Log", ["d"], ["loss"], "risky")]), {}, r'"loss/risky" \(Log\): a NaN'),
        (
            make_model(make_node("Sub", ["p", "t"], ["q"]), {"p": ("f", (1, 2, 4, 4)), "t": ("f", FREE)}),
            {},
            r'output "y": the loss model: input "p" has shape \[3, 2, 4, 5\], expected \[1, 2, 4, 4\]',
        ),
    ],
)
def test_refusals(loss, options, words):
    x = -np.ones(SHAPE, "f")
    with pytest.raises(diabolo.Error, match=words):
        make_trainer(SHAPE, load(loss) if isinstance(loss, onnx.ModelProto) else loss, **options).step(
            {"x": x}, {"y": 0 * x}
        )


def test_the_command_takes_sums_and_resuming_notices_a_change(shell):
    def save_loss(name, power):
        nodes = [make_node("Sub", ["p", "t"], ["d"]), make_node("Pow", ["d", "power"], ["loss"])]
        port = ("f", ("N", 2, "H", "W"))
        onnx.save(make_model(nodes, {"p": port, "t": port}, None, {"power": np.float32(power)}), shell / name)

    shell.model(segmenter(2))
    save_pairs(shell, 4)
    for name, power in (("own.onnx", 2), ("moved.onnx", 2), ("other.onnx", 4)):
        save_loss(name, power)
    values = []
    for loss in ("dice", "own.onnx", "dice + 0.5*own.onnx"):
        saves = ("--checkpoint", "state") if "+" in loss else ()
        assert loss.replace(" ", "") in shell.ok(*PAIRS, "--epochs", 1, "--loss", loss, *saves)
        values.append(read_log(shell)[0]["loss"])
    assert values[2] == pytest.approx(values[0] + values[1] / 2, rel=1e-5)
    again = (*PAIRS, "--epochs", 2, "--checkpoint", "state", "--resume", "--loss")
    for loss in ("dice", "dice+0.4*own.onnx", "dice+0.5*other.onnx"):
        assert "cannot resume: --loss is" in shell.refused(*again, loss)
    shell.ok(*again, "dice+.5*moved.onnx")
    assert "absent.onnx" in shell.refused(*PAIRS, "--loss", "absent.onnx")
