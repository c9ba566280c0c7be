"""`train` saves no model worse than its start, prints the saved file's score, and prints what it assumed."""

import re
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from conftest import load, make_model
from role_cases import graph, node
from training_cases import ARRAYS, PAIRS, blocks, linear, read_log, save_folder, save_pairs, segmenter, weights_of

APART = ("--validation-inputs", "x", "--validation-targets", "y")


def scores_in(output):
    """Before and after, from the last line."""
    return tuple(map(float, re.search(r"(\S+) before, (\S+) after", output.splitlines()[-1]).groups()))


def psnr(found, wanted, peak=1):
    return 10 * np.log10(peak**2 / np.mean((np.float64(found) - wanted) ** 2))


def iou(found, wanted):
    return (found & wanted).sum() / (found | wanted).sum()


def drawn_by(shell, model, count):
    shell.ok("run", model, "x", "-o", "drawn/", "--format", "png")
    return np.stack([np.asarray(Image.open(shell / f"drawn/{i}.png")) for i in range(count)])


def random_network(rng, dtype):
    """Dense layers from four values to three, some with BatchNorm."""
    nodes, weights, width, source = [], {}, 4, "x"
    for i, next_width in enumerate(rng.integers(3, 9, rng.integers(1, 4))):
        weights[f"w{i}"], width = rng.normal(0, width**-0.5, (width, next_width)), next_width
        nodes.append(helper.make_node("MatMul", [source, f"w{i}"], [source := f"a{i}"]))
        if rng.random() < 0.5:
            values = {f"{name}{i}": rng.uniform(0.5, 1.5, width) for name in ("gamma", "beta", "mean", "var")}
            weights |= values
            momentum = rng.choice([0.1, 0.9, 0.9997])
            nodes.append(
                helper.make_node("BatchNormalization", [source, *values], [source := f"b{i}"], momentum=momentum)
            )
        nodes.append(helper.make_node(rng.choice(["Relu", "Tanh"]), [source], [source := f"c{i}"]))
    weights["head"] = rng.normal(0, width**-0.5, (width, 3))
    nodes.append(helper.make_node("MatMul", [source, "head"], ["y"]))
    return make_model(nodes, {"x": (dtype, ("N", 4))}, None, {k: v.astype(dtype) for k, v in weights.items()})


@pytest.mark.parametrize(("seed", "rate"), list(enumerate(np.geomspace(1e-6, 10, 29))))
def test_the_saved_model_never_scores_below_the_start(shell, seed, rate):
    rng = np.random.default_rng(seed)
    dtype, classifies, is_held_out = (np.float16 if seed % 5 == 0 else np.float32), seed % 2, seed % 3 == 0
    shell.model(random_network(rng, dtype))
    x = rng.normal(size=(2, 25, 4)).astype(dtype)

    def run(name, inputs):
        model = load(onnx.load(shell / name))
        return np.concatenate([model.run({"x": one[None]})["y"] for one in inputs])

    y = np.stack([run("model.onnx", part) for part in x]) + rng.normal(0, 0.3, (2, 25, 3))
    y = y.argmax(-1) if classifies else y.astype(np.float32)
    for name, array in {"x": x[0], "y": y[0], "vx": x[1], "vy": y[1]}.items():
        np.save(shell / f"{name}.npy", array)
    apart = ("--validation-inputs", "vx.npy", "--validation-targets", "vy.npy") * is_held_out
    rule = ("--lr", rate, "--optimizer", rng.choice(["sgd", "adam"]), "--batch-size", rng.choice([2, 5, 32]))
    done = shell.call(*ARRAYS, *apart, *rule, "--epochs", 3)
    assert done.returncode == 0 or "the last good model is in out.onnx" in done.stderr

    def score(name):
        found, wanted = run(name, x[int(is_held_out)]), y[int(is_held_out)]
        return np.mean(found.argmax(1) == wanted) if classifies else psnr(found, wanted)

    before, after = score("model.onnx"), score("out.onnx")
    assert after >= before
    assert scores_in(done.stdout) == pytest.approx((before, after), abs=1e-4)


def test_a_rate_that_only_harms_leaves_the_start(shell):
    model = segmenter(2)
    pictures = blocks(6)[0]
    scores = load(model).run({"x": pictures[:, None] / np.float32(255)})["t0"]
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "b1")
    bias.raw_data = (-scores.mean((0, 2, 3))).tobytes()
    shell.model(model)
    save_folder(shell / "x", pictures)
    save_folder(shell / "y", drawn_by(shell, "model.onnx", 6))
    output = shell.ok(*PAIRS, "--lr", 1, "--epochs", 1)
    assert "start, as epoch 0  iou 1.0000" in output and "best" not in output
    assert output.endswith("which no epoch beat: iou 1.0000 before, 1.0000 after, on 6 training examples\n")
    np.testing.assert_equal(weights_of(shell / "out.onnx"), weights_of(shell / "model.onnx"))


@pytest.mark.parametrize("classes", [1, 2])
@pytest.mark.parametrize(("shape", "words"), [(("N", 1, "H", "W"), ("--crop", 4)), ((1, 1, 12, 12), ())])
def test_iou_is_that_of_the_whole_masks_that_run_draws(shell, classes, shape, words):
    shell.model(segmenter(classes, shape))
    _, labels = save_pairs(shell, white=255, side=28)
    after = scores_in(shell.ok(*PAIRS, *APART, *words, "--lr", 0.03, "--epochs", 5))[1]
    assert 0.5 < after < 1
    assert after == pytest.approx(iou(drawn_by(shell, "out.onnx", 6) > 127, labels == 1), abs=1e-4)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_psnr_is_that_of_rounded_and_clipped_pixels(shell, rng, depth):
    weights = {"w": np.full((1, 1, 1, 1), 1.5, np.float32)}
    shell.model(
        make_model(helper.make_node("Conv", ["x", "w"], ["y"]), {"x": (np.float32, (1, 1, 8, 8))}, None, weights)
    )
    white = np.iinfo(depth).max
    pictures = rng.integers(0, white, (3, 21, 30), depth)
    targets = np.minimum(pictures * 1.49, white).astype(depth)
    save_folder(shell / "x", pictures)
    save_folder(shell / "y", targets)
    printed = scores_in(shell.ok(*PAIRS, "--fit", "tile", "--epochs", 8))
    assert printed[1] == pytest.approx(psnr(drawn_by(shell, "out.onnx", 3), targets, white), abs=2e-3)
    assert printed[1] >= printed[0] > 40


def test_held_out_masks_with_no_object_give_no_score(shell):
    shell.model(segmenter(2))
    pictures, labels = save_pairs(shell)
    save_folder(shell / "vx", pictures[:2] * 0 + 40)
    save_folder(shell / "vy", labels[:2] * 0)
    output = shell.ok(*PAIRS, "--validation-inputs", "vx", "--validation-targets", "vy", "--epochs", 1)
    assert "hold no object" in output and "on 6 training examples" in output
    assert scores_in(output)[1] == pytest.approx(iou(drawn_by(shell, "out.onnx", 6) == 1, labels == 1), abs=1e-4)


@pytest.mark.parametrize(("momentum", "batch"), [(0.9997, 4), (0.9, 1), (0, 8)])
def test_stored_statistics_fit_the_saved_weights(shell, momentum, batch):
    model = segmenter(2)
    model.graph.node[1].attribute.append(helper.make_attribute("momentum", float(momentum)))
    shell.model(model)
    pictures, labels = blocks(9)
    np.save(shell / "x.npy", pictures[:, None] / np.float32(255))
    np.save(shell / "y.npy", labels.astype(np.int64))
    assert scores_in(shell.ok(*ARRAYS, "--lr", 0.05, "--batch-size", batch, "--epochs", 6))[1] > 0.8
    saved = weights_of(shell / "out.onnx")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(pictures / 255, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    features = np.einsum("nyxij,cij->cnyx", windows, saved["w0"][:, 0]).reshape(8, -1)
    np.testing.assert_allclose(saved["mean"], features.mean(1), atol=1e-5)
    np.testing.assert_allclose(saved["var"], features.var(1), rtol=1e-4)


@pytest.mark.parametrize("words", [("--batch-norm", "frozen"), ("--freeze", "mean")])
def test_frozen_statistics_stay(shell, words):
    shell.model(segmenter(2))
    save_pairs(shell)
    shell.ok(*PAIRS, *words, "--lr", 0.03)
    saved = weights_of(shell / "out.onnx")
    assert saved["b1"].any() and not saved["mean"].any() and (saved["var"] == 1).all()


@pytest.mark.parametrize(("rate", "which"), [(0.03, "the model of step"), (0, "the starting model")])
def test_an_unfinished_epoch_competes(shell, rate, which):
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", np.ones((4, 3)))
    np.save(shell / "y.npy", np.zeros((4, 2)))
    words = (*ARRAYS, "--lr", rate, "--repeat", 10**9, "--checkpoint", "state", "--checkpoint-every", 1)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([shell.command, *map(str, words)], cwd=shell.folder, **pipes) as child:
        while child.poll() is None and not (shell / "state/checkpoint.safetensors").exists():
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        output = child.communicate()[0]
    assert child.returncode == 1 and which in output
    assert scores_in(output)[1] == pytest.approx(psnr(weights_of(shell / "out.onnx")["w"].sum(0), 0), abs=1e-3)


def classifier(rng, is_trained):
    """Training leaves the rows of a matrix unequal."""
    weights = {name: rng.normal(0, 0.003, shape) for name, shape in {"w": (1000, 32), "head": (32, 16)}.items()}
    for values in weights.values():
        values *= rng.lognormal(0, is_trained, (len(values), 1))
    weights["v"] = weights["w"][::-1]
    nodes = [node(line) for line in ("a = MatMul x w", "b = MatMul x v", "c = Add a b", "y = MatMul c head")]
    return make_model(nodes, {"x": (np.float32, ("N", 1000))}, None, {k: np.float32(v) for k, v in weights.items()})


@pytest.mark.parametrize(
    ("is_trained", "words", "printed", "steps"),
    [
        (False, (), "at 0.001 (the weights look fresh),", (1e-3, 1e-3)),
        (True, (), "at 0.0001 (the weights look trained),", (1e-5, 1e-5)),
        (True, ("--classes", 4), "trained) and fresh last layers at 0.001,", (1e-5, 1e-4)),
        (True, ("--reinit",), "at 0.001 (the weights look fresh),", (1e-3, 1e-3)),
        (True, ("--classes", 4, "--lr", 5e-4), "at 0.0005,", (5e-4, 5e-4)),
    ],
)
def test_the_default_rate_suits_the_weights(shell, rng, is_trained, words, printed, steps):
    shell.model(classifier(rng, is_trained))
    np.save(shell / "x.npy", rng.normal(size=(8, 1000)))
    np.save(shell / "y.npy", np.arange(8) % 4)
    shell.ok(*ARRAYS, *words, "--lr", 0, "--epochs", 1)
    start = weights_of(shell / "out.onnx")
    assert printed in shell.ok(*ARRAYS, *words, "--epochs", 1)
    saved = weights_of(shell / "out.onnx")
    # Adam's first step moves each weight by the rate.
    assert [np.median(np.abs(saved[name] - start[name])) for name in ("w", "head")] == pytest.approx(steps, rel=0.01)


def test_adapters_have_a_rate_of_their_own(shell, rng):
    shell.model(classifier(rng, True))
    np.save(shell / "x.npy", rng.normal(size=(8, 1000)))
    np.save(shell / "y.npy", np.arange(8) % 4)
    words = (*ARRAYS, "--classes", 4, "--lora", 2)
    assert "at 0.0003 (the weights look trained) and fresh last layers at 0.001," in shell.ok(*words, "--epochs", 3)
    expected = (shell / "out.onnx").read_bytes()
    for epochs in (1, 3):
        shell.ok(*words, "--epochs", epochs, "--checkpoint", "state", "--resume")
    assert (shell / "out.onnx").read_bytes() == expected


def test_one_wide_dense_layer_does_not_set_the_rate(shell, rng):
    weights = {"w": rng.normal(0, 0.01, (2000, 200)) * rng.lognormal(0, 1, (2000, 1)), "v": rng.normal(size=(200, 4))}
    shell.model(
        graph(["a = MatMul x w", "y = MatMul a v"], ("N", 2000), {k: np.float32(v) for k, v in weights.items()})
    )
    np.save(shell / "x.npy", rng.normal(size=(8, 2000)))
    np.save(shell / "y.npy", np.arange(8) % 4)
    assert "at 0.0005 (the weights look trained)," in shell.ok(*ARRAYS, "--epochs", 1)


@pytest.mark.parametrize(("classes", "deviation"), [(16, 0.2), (64, 0.2), (4, 0.01)])
def test_a_trained_head_is_not_taken_for_fresh_because_it_is_even(shell, rng, classes, deviation):
    model = classifier(rng, True)
    head = np.float32(rng.normal(0, deviation, (32, classes)))
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(head, "head"))
    shell.model(model)
    np.save(shell / "x.npy", rng.normal(size=(8, 1000)))
    np.save(shell / "y.npy", np.arange(8) % 4)
    assert "at 0.0001 (the weights look trained)," in shell.ok(*ARRAYS, "--epochs", 1)


@pytest.mark.parametrize(("line", "shape"), [("m = Reshape w matrix", (10, 100, 4)), ("m = Transpose w", (4, 1000))])
def test_the_fan_in_is_that_of_the_matrix_however_it_is_stored(shell, rng, line, shape):
    weights = {"w": np.float32(rng.normal(size=shape) * np.geomspace(0.01, 1, 4000).reshape(shape))}
    shell.model(graph([line, "y = MatMul x m"], ("N", 1000), weights | {"matrix": [1000, 4]}))
    np.save(shell / "x.npy", rng.normal(size=(8, 1000)))
    np.save(shell / "y.npy", np.arange(8) % 4)
    assert "at 0.0001 (the weights look trained)," in shell.ok(*ARRAYS, "--epochs", 1)


def test_default_rates_resume_to_the_same_bytes(shell, rng):
    shell.model(classifier(rng, True))
    np.save(shell / "x.npy", rng.normal(size=(20, 1000)))
    np.save(shell / "y.npy", np.arange(20) % 4)
    shell.ok(*ARRAYS, "--classes", 4, "--epochs", 5)
    expected = (shell / "out.onnx").read_bytes()
    for epochs in (2, 5):
        shell.ok(*ARRAYS, "--classes", 4, "--epochs", epochs, "--checkpoint", "state", "--resume")
    assert (shell / "out.onnx").read_bytes() == expected


def test_float16_resumes_from_its_latest_weights_while_an_earlier_model_is_best(shell, rng):
    shell.model(random_network(rng, np.float16))
    x = rng.normal(size=(12, 4)).astype(np.float16)
    np.save(shell / "x.npy", x)
    np.save(shell / "y.npy", load(onnx.load(shell / "model.onnx")).run({"x": x})["y"] + np.float32(0.01))
    words = (*ARRAYS, "--lr", 0.1, "--checkpoint-every", 1000, "--resume", "--checkpoint")
    shell.ok(*words, "unbroken", "--epochs", 4)
    expected = read_log(shell)
    assert "the starting model" in shell.ok(*words, "state", "--epochs", 2)
    shell.ok(*words, "state", "--epochs", 4)
    assert read_log(shell) == expected


def test_a_batch_of_one_value_to_a_channel_keeps_its_statistics(shell, rng):
    weights = {name: np.full(2, value, "f") for name, value in {"gamma": 1, "beta": 0, "mean": 0, "var": 1}.items()}
    node = helper.make_node("BatchNormalization", ["x", *weights], ["y"])
    shell.model(make_model(node, {"x": (np.float32, ("N", 2))}, None, weights))
    np.save(shell / "x.npy", x := rng.normal(size=(6, 2)))
    np.save(shell / "y.npy", 2 * x)
    shell.ok(*ARRAYS, "--batch-size", 1, "--epochs", 2)
    saved = weights_of(shell / "out.onnx")
    assert (saved["gamma"] > 1).all() and not saved["mean"].any() and (saved["var"] == 1).all()


def test_what_learns_is_printed(shell):
    shell.model(segmenter())
    save_pairs(shell)
    output = shell.ok(*PAIRS, "--freeze", "w*", "--freeze", "b1", "--unfreeze", "w1", "--epochs", 1)
    assert "Training 24 parameters (73 frozen, 0 fixed, 0 tensors untied)" in output
    assert "--freeze w* keeps 80; --freeze b1 keeps 1; --unfreeze w1 adds 8" in output


def test_options_that_cannot_take_effect_are_refused(shell):
    shell.model(segmenter())
    save_pairs(shell)
    assert "--batch-norm local has no effect" in shell.refused(*PAIRS, "--batch-norm", "local")
    assert "--schedule cosine has no effect" in shell.refused(*PAIRS, "--schedule", "cosine", "--warmup", 10)
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", np.ones((4, 3)))
    np.save(shell / "y.npy", np.zeros((4, 2)))
    assert "the model has no BatchNorm" in shell.refused(*ARRAYS, "--batch-norm", "frozen")


def test_trained_weights_of_another_range_are_not_tuned_to_the_assumed_one(shell, rng):
    weights = {"a": np.float32(rng.lognormal(0, 1, (64, 1, 1, 1)) * np.ones((3, 3))), "b": np.ones((1, 64, 1, 1), "f")}
    weights["b"] *= 255 / weights["a"].sum()
    nodes = [helper.make_node("Conv", ["x", "a"], ["h"], pads=[1] * 4), helper.make_node("Conv", ["h", "b"], ["y"])]
    shell.model(make_model(nodes, {"x": (np.float32, ("N", 1, "H", "W"))}, None, weights))
    save_folder(shell / "x", blocks(4)[0])
    words = ("train", "model.onnx", "--inputs", "x", "--degrade", "noise", "--epochs", 1, "-o", "out.onnx")
    assert "--out-scale" in shell.refused(*words)
    assert scores_in(shell.ok(*words, "--out-scale", 1))[0] > 10


def stretcher(shell, rng, gain, shift):
    """A model that gives gain * x + shift, and pictures for it."""
    shell.model(
        graph(["y = Conv x w b"], ("N", 1, "H", "W"), {"w": np.full((1,) * 4, gain, "f"), "b": np.full(1, shift, "f")})
    )
    save_folder(shell / "x", pictures := rng.integers(0, 256, (4, 16, 16), np.uint8))
    return pictures


@pytest.mark.parametrize(("gain", "shift", "rate"), [(2, -0.9, 3), (1, 0, 0.05)])
def test_a_model_that_overshoots_competes_and_runs(shell, rng, gain, shift, rate):
    targets = np.uint8(np.clip(np.round(stretcher(shell, rng, gain, shift) * 2.0 - 230), 0, 255))
    save_folder(shell / "y", targets)
    before, after = scores_in(shell.ok(*PAIRS, "--lr", rate))
    assert after >= before > (40 if shift else 0)
    assert psnr(drawn_by(shell, "out.onnx", 4), targets, 255) == pytest.approx(after, abs=1e-3)


def test_a_start_that_fits_its_targets_in_another_range_is_refused(shell, rng):
    save_folder(shell / "y", stretcher(shell, rng, 2, -1))
    assert "--out-scale 127.5 --out-offset 127.5" in shell.refused(*PAIRS)
    assert not (shell / "out.onnx").exists()


@pytest.mark.parametrize("ink", [0, 255])
def test_drawing_the_commoner_class_everywhere_scores_nothing(shell, rng, ink):
    pictures = stretcher(shell, rng, 0, -5 if ink else 5)
    save_folder(shell / "y", np.uint8(np.where(pictures < 25, ink, 255 - ink)))
    output = shell.ok(*PAIRS, "--epochs", 1, "--mask-values", "0=0,255=1")
    assert f"the IoU of class {ink // 255}" in output and scores_in(output) == (0, 0)


def test_a_failure_that_free_shapes_causes_names_it(shell):
    weights = {"w": np.ones((1,) * 4, "f"), "shape": [-1, 1, 24, 24]}
    shell.model(graph(["a = Conv x w", "y = Reshape a shape"], (1, 1, 24, 24), weights))
    save_pairs(shell)
    assert "--free-shapes" in shell.refused(*PAIRS, "--free-shapes", "--crop", 16)
    assert "resized to 24x24" in shell.ok(*PAIRS, "--free-shapes", "--epochs", 1)


def test_an_output_in_the_inputs_units_learns_in_them(shell, rng):
    targets = np.uint8(stretcher(shell, rng, 1, 0) * 0.97)
    save_folder(shell / "y", targets)
    before, after = scores_in(shell.ok(*PAIRS, "--mean", 0.5, "--std", 0.25, "--lr", 0.005))
    assert after > before + 5 > 35
    assert psnr(drawn_by(shell, "out.onnx", 4), targets, 255) == pytest.approx(after, abs=1e-3)
