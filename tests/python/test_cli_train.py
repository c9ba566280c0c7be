"""What `diabolo train` and `diabolo recalibrate` make of each kind of data."""

import json
import os
import pty
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from command_line import conv, layers, pixels, up
from conftest import make_model
from training_cases import (
    ARRAYS,
    PAIRS,
    blocks,
    linear,
    metadata_of,
    read_log,
    save_folder,
    save_pairs,
    segmenter,
    weights_of,
)

QUICK = ("--lr", 0.03, "--batch-size", 2)


def run_tuned(shell, source, to):
    shell.fitted("run", "out.onnx", source, "-o", to)
    return np.load(shell / to) if to.endswith(".npy") else np.asarray(Image.open(shell / to))


@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda array: array.astype(">f8")])
def test_sgd_on_arrays_does_just_what_was_asked(shell, rng, stored):
    x, y, w = (rng.normal(size=shape).astype(np.float32) for shape in ((25, 3), (25, 2), (3, 2)))
    shell.model(linear(w))
    np.save(shell / "x.npy", stored(x))
    np.save(shell / "y.npy", stored(y))
    shell.ok(*ARRAYS, "--optimizer", "sgd", "--lr", 0.1, "--batch-size", 10, "--epochs", 2, "--no-shuffle")
    for row in read_log(shell):
        total = 0
        for part in (slice(0, 10), slice(10, 20), slice(20, 25)):
            error = x[part] @ w - y[part]
            total += (error**2).mean(1).sum()
            w = w - 0.1 * 2 * x[part].T @ error / error.size
        assert row["loss"] == pytest.approx(total / 25, rel=1e-5)
    np.testing.assert_allclose(weights_of(shell / "out.onnx")["w"], w, atol=1e-5)
    assert metadata_of(shell / "out.onnx") == {}


@pytest.mark.parametrize(
    ("classes", "tail", "loss"), [(1, (), "bce"), (1, ("Sigmoid",), "dice"), (2, (), None), (3, (), None)]
)
def test_masks_are_learned_and_the_metric_is_the_best_models(shell, classes, tail, loss):
    shell.model(segmenter(classes, tail=tail))
    _, labels = save_pairs(shell, classes=max(classes, 2))
    apart = ("--validation-inputs", "x", "--validation-targets", "y")
    shell.ok(*PAIRS, *QUICK, *apart, "--epochs", 15, *(("--loss", loss) if loss else ()))
    scores = np.concatenate([run_tuned(shell, f"x/{i}.png", "s.npy") for i in range(len(labels))])
    found = scores.argmax(1) if classes > 1 else scores[:, 0] > (0.5 if tail else 0)
    counted = range(3) if classes == 3 else [1]
    iou = np.mean([((found == c) & (labels == c)).sum() / ((found == c) | (labels == c)).sum() for c in counted])
    assert iou > 0.7
    assert max(row["iou"] for row in read_log(shell)) == pytest.approx(iou, abs=2e-3)
    if classes > 1:
        assert (run_tuned(shell, "x/0.png", "classes.png") == found[0]).all()


def test_what_file_managers_leave_in_folders_is_skipped(shell):
    shell.model(segmenter())
    save_pairs(shell)
    shell.ok(*PAIRS, "--epochs", 1)
    expected = (shell / "out.onnx").read_bytes()
    for name in ("x/.DS_Store", "y/Thumbs.db", "x/._0.png", "y/._1.png"):
        (shell / name).write_bytes(b"\0\5\26\7")
    shell.ok(*PAIRS, "--epochs", 1)
    assert (shell / "out.onnx").read_bytes() == expected


def test_names_reach_neither_the_log_nor_the_curve(shell):
    model = segmenter()
    model.graph.output[0].name = model.graph.node[-1].output[0] = '=cmd(),"<script>\x1b[2J\n'
    shell.model(model)
    save_pairs(shell)
    assert all(line.isprintable() for line in shell.ok(*PAIRS, "--epochs", 2).split("\n"))
    assert [row["epoch"] for row in read_log(shell)] == [1, 2]
    assert not any("script" in part.tag for part in ElementTree.parse(shell / "out.loss.svg").iter())


def test_soft_masks_and_pictures_equal_their_arrays(shell, rng):
    shell.model(segmenter())
    pictures, soft = blocks(4)[0], rng.integers(0, 256, (4, 16, 16), np.uint8)
    save_folder(shell / "x", pictures)
    save_folder(shell / "y", soft)
    shell.ok(*PAIRS, "--loss", "bce", "--no-flip", "--mean", 0.5, "--std", 0.25)
    from_pictures = read_log(shell)
    assert metadata_of(shell / "out.onnx") == {
        "diabolo.mean": "0.5",
        "diabolo.std": "0.25",
        "diabolo.logits": "true",
        "diabolo.mask_values": "0=0,255=1",
    }
    np.save(shell / "x.npy", (pictures / 255 - 0.5) / 0.25)
    np.save(shell / "y.npy", soft / 255)
    shell.ok(*ARRAYS, "--loss", "bce")
    assert [row["loss"] for row in read_log(shell)] == pytest.approx([row["loss"] for row in from_pictures], rel=1e-5)


def test_ignored_label_and_class_weights_reach_the_loss(shell):
    shell.model(segmenter(3))
    pictures, labels = save_pairs(shell, classes=3)
    labels[:, :5] = 255
    save_folder(shell / "y", labels)
    options = ("--ignore-label", 255, "--class-weights", "1,0,2", "--batch-norm", "frozen", "--no-flip")
    shell.ok(*PAIRS, *options, "--epochs", 1)
    scores = np.concatenate([shell.run(picture, to="s.npy") for picture in pictures])[:, :, 5:]
    logs = np.take_along_axis(scores - np.log(np.exp(scores).sum(1, keepdims=True)), labels[:, None, 5:], 1)[:, 0]
    assert read_log(shell)[0]["loss"] == pytest.approx(-(np.array([1, 0, 2])[labels[:, 5:]] * logs).mean(), rel=1e-4)
    assert (weights_of(shell / "out.onnx")["var"] == 1).all()


def cropping_upscaler(shape):
    """Repeats each pixel twice, and loses two pixels of its input on each side."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("ConvTranspose", ["a", "u"], ["y"], strides=[2, 2]),
    ]
    centre = np.pad(np.ones((1, 1, 1, 1), np.float32), [(0, 0), (0, 0), (2, 2), (2, 2)])
    return make_model(nodes, {"x": (np.float32, shape)}, None, {"w": centre, "u": np.ones((1, 1, 2, 2), np.float32)})


@pytest.mark.parametrize("lost", [0, 4])
@pytest.mark.parametrize("shape", [(1, 1, 12, 12), ("N", 1, "H", "W")])
def test_crops_and_flips_keep_both_sides_in_register(shell, shape, lost):
    shell.model(cropping_upscaler(shape))
    small = [pixels(20 + i, 31 - i, 1, i) for i in range(5)]
    large = [picture.repeat(2, 0).repeat(2, 1) for picture in small]
    save_folder(shell / "x", small)
    save_folder(shell / "y", [picture[lost : -lost or None, lost : -lost or None] for picture in large])
    shell.ok(*PAIRS, "--lr", 0, "--flip", "both", "--validation", 0.2)
    assert max(row["loss"] + row["validation_loss"] for row in read_log(shell)) < 1e-10


def test_downscaling_is_bicubic_and_in_register(shell):
    shell.model(cropping_upscaler((1, 1, 20, 20)))
    clean = pixels(33, 32, 1) // 2 + 64
    save_folder(shell / "x", [clean])
    shell.ok("train", "model.onnx", "--inputs", "x", "--degrade", "downscale", "--lr", 0, "-o", "out.onnx")
    small = np.asarray(Image.fromarray(clean[:32].astype(np.float32)).resize((16, 16), Image.BICUBIC))
    expected = (((small.repeat(2, 0).repeat(2, 1) - clean[:32]) / 255) ** 2).mean()
    assert [row["loss"] for row in read_log(shell)] == pytest.approx([expected] * 10, rel=5e-3)


def test_noise_has_the_deviation_asked_for(shell):
    one = {"w": np.ones((1, 1, 1, 1), np.float32)}
    shell.model(make_model(helper.make_node("Conv", ["x", "w"], ["y"]), {"x": (np.float32, (1, 1, 64, 64))}, None, one))
    save_folder(shell / "x", [pixels(80, 90, 1, i) // 4 + 96 for i in range(4)])
    options = ("--degrade", "noise", "--noise", 10, "--lr", 0, "--epochs", 2, "--validation", 0.25)
    shell.ok("train", "model.onnx", "--targets", "x", "-o", "out.onnx", *options)
    first, second = read_log(shell)
    assert first["loss"] == pytest.approx((10 / 255) ** 2, rel=0.05) and first["loss"] != second["loss"]
    assert first["psnr"] == second["psnr"] == pytest.approx(20 * np.log10(25.5), abs=0.2)
    assert metadata_of(shell / "out.onnx") == {"diabolo.fit": "tile", "diabolo.out_scale": "255"}


def test_crops_are_of_a_size_that_the_model_takes(shell):
    model = layers(("N", 1, "H", "W"), conv(4, 4, 0, 4), up(1, 4, 0, 4))
    model.graph.node.append(helper.make_node("Add", ["x", "y"], ["z"]))
    model.graph.output[0].name = "z"
    shell.model(model)
    for folder in "xy":
        save_folder(shell / folder, [pixels(22, 300, 1), pixels(40, 270, 1)])
    assert "cropped to 20x256" in shell.ok(*PAIRS, "--epochs", 1)
    assert "the next that fits is 12" in shell.refused(*PAIRS, "--crop", 10)


def test_folders_of_classes_with_a_fresh_head(shell):
    shell.model(segmenter(7, (1, 1, 8, 8), ("GlobalAveragePool", "Flatten")))
    for name, level in {"dark": 20, "grey": 110, "hell ü": 200}.items():
        save_folder(shell / "x" / name, [pixels(9 + i, 12, 1, i) // 8 + np.uint8(level) for i in range(8)], "jpg")
    shell.ok("train", "model.onnx", "--inputs", "x", "--classes", 3, "--lr", 0.03, "--epochs", 40, "-o", "out.onnx")
    names = json.loads(metadata_of(shell / "out.onnx")["diabolo.classes"])
    assert [names[run_tuned(shell, f"x/{name}/0.jpg", "s.npy").argmax()] for name in names] == [
        "dark",
        "grey",
        "hell ü",
    ]
    assert read_log(shell)[-1]["accuracy"] == 1


def test_arrays_of_pixels_are_pictures(shell):
    shell.model(segmenter(2))
    pictures, labels = save_pairs(shell)
    shell.ok(*PAIRS, "--no-flip")
    expected = (shell / "out.onnx").read_bytes()
    np.save(shell / "x.npy", pictures[:, None])
    for dtype in (np.uint8, np.int64):
        np.save(shell / "y.npy", labels.astype(dtype))
        shell.ok(*ARRAYS)
        assert (shell / "out.onnx").read_bytes() == expected


def test_freezing_and_what_inspect_says_of_learning(shell):
    shell.model(segmenter())
    save_pairs(shell)
    assert "Learns: 97 parameters, beside 16 running statistics" in shell.ok("inspect", "model.onnx")
    assert "Training 17 parameters" in shell.ok(*PAIRS, "--freeze", "w*")
    before, after = weights_of(shell / "model.onnx"), weights_of(shell / "out.onnx")
    assert {name for name in before if (before[name] == after[name]).all()} == {"w0", "w1"}


def test_weights_that_an_exporter_merged_learn_apart(shell):
    model = shell.model(segmenter())
    save_pairs(shell)
    shell.ok(*PAIRS)
    expected = weights_of(shell / "out.onnx")
    for name, equal in {"var": "gamma", "mean": "beta"}.items():
        model.graph.initializer.remove(next(tensor for tensor in model.graph.initializer if tensor.name == name))
        model.graph.node.insert(0, helper.make_node("Identity", [equal], [name]))
    shell.model(model)
    assert "Learns: 97 parameters" in shell.ok("inspect", "model.onnx")
    shell.ok(*PAIRS)
    found = {name.removesuffix(".untied"): value for name, value in weights_of(shell / "out.onnx").items()}
    np.testing.assert_equal(found, expected)


def test_what_a_person_watches(shell):
    shell.model(segmenter())
    pictures, labels = blocks(20)
    save_folder(shell / "x", pictures, "jpeg")
    save_folder(shell / "y", labels * 255)
    lines = shell.ok(*PAIRS, "--epochs", 3).splitlines()
    assert "18 examples (2 more are held out)" in lines[0]
    assert [line.split()[1] for line in lines if line.startswith("epoch")] == ["1/3", "2/3", "3/3"]
    curves = [path for path in ElementTree.parse(shell / "out.loss.svg").iter() if path.get("fill") == "none"]
    assert [path.get("d").count("L") for path in curves] == [2, 2]
    sheet = np.asarray(Image.open(shell / "out.preview.png"))
    assert sheet.shape == (36, 56, 3) and any((sheet[:16, 40:, 0] == 255 * mask).all() for mask in labels)


def test_a_terminal_gets_a_bar(shell):
    shell.model(segmenter())
    save_pairs(shell)
    ours, theirs = pty.openpty()
    words = [shell.command, *PAIRS, "--repeat", "1000000"]
    with subprocess.Popen(words, cwd=shell.folder, stdout=subprocess.DEVNULL, stderr=theirs) as child:
        os.close(theirs)
        seen = b""
        while b"loss" not in seen:
            seen += os.read(ours, 1000)
        child.kill()
    os.close(ours)
    assert b"\r[" in seen and b"epoch 1/10" in seen


def test_memory_does_not_grow_with_the_array(shell, monkeypatch):
    # AddressSanitizer would hold on to what is freed.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0")
    shell.model(linear(np.zeros((1 << 14, 1))))
    peaks = []
    for count in (100, 1600):
        np.lib.format.open_memmap(shell / "x.npy", "w+", np.float32, (count, 1 << 14)).flush()
        np.save(shell / "y.npy", np.zeros((count, 1), np.float32))
        words = [shell.command, *ARRAYS, "--cache", "1", "--epochs", "1000000"]
        with subprocess.Popen(words, cwd=shell.folder, stdout=subprocess.PIPE, text=True) as child:
            next(line for line in child.stdout if line.startswith("epoch"))
            status = Path(f"/proc/{child.pid}/status").read_text()
            peaks.append(int(status.split("VmHWM:")[1].split()[0]))
            child.kill()
    assert peaks[1] - peaks[0] < 20_000  # kB, of 100,000 more in the file


def test_recalibrating_gives_the_statistics_of_all_inputs(shell):
    shell.model(segmenter())
    pictures = blocks(7)[0]
    save_folder(shell / "x", pictures)
    shell.ok("recalibrate", "model.onnx", "--inputs", "x", "--batch-size", 3, "-o", "out.onnx")
    before, after = weights_of(shell / "model.onnx"), weights_of(shell / "out.onnx")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(pictures / 255, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    features = np.einsum("nyxij,cij->cnyx", windows, before["w0"][:, 0]).reshape(8, -1)
    np.testing.assert_allclose(after["mean"], features.mean(1), atol=1e-5)
    np.testing.assert_allclose(after["var"], features.var(1), rtol=1e-4)
    assert {name for name in before if (before[name] != after[name]).any()} == {"mean", "var"}
    shell.model(linear(np.ones((2, 2))))
    assert "no BatchNorm" in shell.refused("recalibrate", "model.onnx", "--inputs", "x", "-o", "other.onnx")
