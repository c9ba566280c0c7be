"""What `diabolo train` assumes of its examples is right by default, and the saved file runs by it."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import diabolo
from command_line import conv, layers, pixels
from training_cases import ARRAYS, PAIRS, linear, metadata_of, read_log, save_folder, save_pairs, segmenter

FOLDERS = ("train", "model.onnx", "--inputs", "x", "-o", "out.onnx", "--epochs", 1, "--threads", 1)
ONCE = (*PAIRS, "--epochs", 1, "--threads", 1)
NAMES = ["T-shirt", "pullover", "coat", "ankle boot", 'a "sneaker" \U0001f45f']


def classifier(classes, shape=(1, 1, 8, 8)):
    return segmenter(classes, shape, ("GlobalAveragePool", "Flatten"))


def save_classes(shell, names, count=2, side=8):
    for i, name in enumerate(names):
        save_folder(shell / "x" / name, [pixels(side, side, 1, 9 * i + j) for j in range(count)])


def first_loss(shell, *words):
    shell.ok(*words, "--lr", 0, "--batch-norm", "frozen")
    return read_log(shell)[0]["loss"]


def test_nothing_is_flipped_unless_asked_or_harmless(shell):
    shell.model(segmenter())
    save_pairs(shell)
    assert "not flipped" in shell.ok(*ONCE)
    plain = first_loss(shell, *ONCE)
    assert plain == first_loss(shell, *ONCE, "--no-flip") != first_loss(shell, *ONCE, "--flip", "horizontal")
    assert "flipped left to right" in shell.ok(*FOLDERS, "--degrade", "noise")
    assert "not flipped" in shell.ok(*ONCE, "--degrade", "noise")


def test_folders_of_classes_are_flipped_if_asked(shell):
    shell.model(classifier(2))
    save_classes(shell, "ab", 4)
    assert first_loss(shell, *FOLDERS) != first_loss(shell, *FOLDERS, "--flip", "both")


@pytest.mark.parametrize(
    "words", [("--flip", "both"), ("--mean", 0.5), ("--fit", "pad"), ("--mask-values", "0=0,1=1"), ("--crop", 2)]
)
def test_options_that_cannot_take_effect_on_arrays_are_refused(shell, words):
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", np.ones((4, 3), np.float32))
    np.save(shell / "y.npy", np.arange(4) % 2)
    assert words[0].strip("-") in shell.refused(*ARRAYS, *words)


@pytest.mark.parametrize(
    "metadata",
    [
        {"diabolo.classes": json.dumps(NAMES)},
        {"names": repr(dict(enumerate(NAMES)))},
        {"id2label": json.dumps(dict(reversed(list(enumerate(NAMES)))), ensure_ascii=False)},
        {"labels": "\n".join(NAMES)},
    ],
)
def test_folders_keep_the_numbers_that_the_model_records(shell, metadata):
    shell.model(classifier(5), metadata)
    folders = {"Ankle_Boot": 3, NAMES[4]: 4, "pullover": 1}
    save_classes(shell, folders, 1)
    expected = 0
    for folder, number in folders.items():
        scores = shell.run(np.asarray(Image.open(shell / "x" / folder / "0.png")), to="s.npy")[0]
        expected += (np.log(np.exp(scores).sum()) - scores[number]) / 3
    assert first_loss(shell, *FOLDERS) == pytest.approx(expected, rel=1e-5)
    assert json.loads(metadata_of(shell / "out.onnx")["diabolo.classes"]) == NAMES


def test_two_renamed_folders_are_not_guessed_at(shell):
    shell.model(classifier(3), {"diabolo.classes": '["a", "b", "c"]'})
    save_classes(shell, ["b", "y", "z"])
    assert 'named "y" or "z"' in (message := shell.refused(*FOLDERS)) and "--classes 3" in message


@pytest.mark.parametrize("names", [None, list("abcdefghij")])
def test_folders_named_by_numbers_are_those_classes(shell, names):
    shell.model(classifier(10), {"diabolo.classes": json.dumps(names)} if names else {})
    save_classes(shell, ["3", "07"])
    names = names or list("0123456789")
    output = shell.ok(*FOLDERS)
    assert "numbers of classes" in output and f'3 "{names[3]}" 50.0%, 7 "{names[7]}" 50.0%' in output
    assert json.loads(metadata_of(shell / "out.onnx")["diabolo.classes"]) == names
    save_classes(shell, ["10"])
    assert "--classes 3" in shell.refused(*FOLDERS)


def test_counts_of_classes_that_do_not_fit_are_refused(shell):
    shell.model(classifier(3), {"diabolo.classes": '["c", "b", "a"]'})
    save_classes(shell, "a")
    assert "only one class" in shell.refused(*FOLDERS)
    save_classes(shell, "z")
    assert 'plainly "z": give --classes 2' in shell.refused(*FOLDERS)
    assert "--classes is 3, and x holds 2 folders" in shell.refused(*FOLDERS, "--classes", 3)
    save_classes(shell, "c")
    assert '0 "c" 33.3%, 1 "z" 33.3%, 2 "a" 33.3%' in shell.ok(*FOLDERS)
    assert '0 "a" 33.3%, 1 "c" 33.3%, 2 "z" 33.3%' in shell.ok(*FOLDERS, "--classes", 3)
    shell.model(classifier(7))
    assert "give --classes 3" in shell.refused(*FOLDERS)


def declared(shell):
    model = onnx.load(shell / "out.onnx")
    onnx.checker.check_model(model, full_check=True)
    ports = (*model.graph.input, *model.graph.output)
    return [[dim.dim_value or None for dim in port.type.tensor_type.shape.dim] for port in ports]


@pytest.mark.parametrize("shape", [(1, 1, 32, 32), ("N", 1, "H", "W")])
def test_a_classifier_runs_at_the_size_that_it_was_trained(shell, shape):
    shell.model(onnx.shape_inference.infer_shapes(classifier(2, shape)))
    save_classes(shell, "ab", side=12)
    shell.ok(*FOLDERS, "--free-shapes")
    assert declared(shell) == ([[1, 1, 12, 12], [1, 2]] if shape[0] == 1 else [[None, 1, None, None], [None, 2]])
    assert metadata_of(shell / "out.onnx")["diabolo.size"] == "12x12"
    large = pixels(24, 24, 1)
    Image.fromarray(large).save(shell / "large.png")
    shell.fitted("run", "out.onnx", "large.png", "-o", "s.npy")
    small = np.asarray(Image.fromarray(large / np.float32(255)).resize((12, 12), Image.BILINEAR))
    expected = diabolo.load(shell / "out.onnx").run({"x": small[None, None]})
    np.testing.assert_allclose(np.load(shell / "s.npy"), *expected.values(), atol=1e-5)


def test_a_model_that_learned_from_crops_takes_any_size(shell):
    shell.model(onnx.shape_inference.infer_shapes(segmenter(2, (1, 1, 32, 32))))
    pictures = save_pairs(shell)[0]
    shell.ok(*ONCE, "--free-shapes", "--crop", 8)
    assert declared(shell) == [[1, 1, None, None], [1, 2, None, None]]
    shell.fitted("run", "out.onnx", "x/0.png", "-o", "s.npy")
    expected = diabolo.load(shell / "out.onnx").run({"x": pictures[:1, None] / np.float32(255)})
    np.testing.assert_allclose(np.load(shell / "s.npy"), *expected.values(), atol=1e-5)


@pytest.mark.parametrize(("channels", "framing", "fit"), [(3, "cropped", "tile"), (1, "resized", "resize")])
def test_a_fixed_model_keeps_the_resolution_of_pictures_only(shell, channels, framing, fit):
    shell.model(layers((1, 3, 8, 8), conv(channels)))
    save_folder(shell / "x", [pixels(20, 20, 3)])
    save_folder(shell / "y", [pixels(20, 20, channels)])
    assert f"{framing} to 8x8" in shell.ok(*ONCE)
    assert metadata_of(shell / "out.onnx") == {"diabolo.fit": fit, "diabolo.out_scale": "255"}


def test_colours_that_hide_under_transparency_are_not_learned(shell):
    shell.model(segmenter(3, ("N", 3, "H", "W")))
    found = set()
    for seed in range(2):
        picture = np.dstack([pixels(12, 12, 3, seed), np.zeros((12, 12), np.uint8)])
        picture[3:9, 3:9] = np.dstack([pixels(6, 6, 3, 5), np.full((6, 6), 255, np.uint8)])
        save_folder(shell / "x", [picture])
        found.add(first_loss(shell, *FOLDERS, "--degrade", "noise"))
    assert len(found) == 1
