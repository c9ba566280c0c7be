"""Runs that began under version 0.1.0, whose checkpoints have format version 1, go on as they began.

That version wrote each folder of tests/files/training-1 from its model.onnx, with the examples and words below: state/
after two epochs, and finished.safetensors and tuned.onnx after four. ran.* is what its `run` made of the first input.
"""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from conftest import ROOT
from training_cases import read_log, save_folder, weights_of

FILES = ROOT / "tests/files/training-1"
WORDS = {
    "masks": ("--targets", "y", "--crop", 8, "--mean", 0.25),
    "levels": ("--targets", "y"),
    "colours": ("--targets", "y", "--validation", 0.25, "--mean", 0.125),
    "singles": ("--batch-size", 9),
    "classes": ("--classes", 3, "--reinit", "--free-shapes"),
}


def pattern(index, *shape):
    """Levels that depend on no generator of random numbers."""
    steps = np.arange(np.prod(shape)).reshape(shape) + 31 * index
    return (steps * steps // 7 % 256).astype(np.uint8)


def save_examples(folder, case):
    if case in ("classes", "singles"):
        for label, name in enumerate(("b", "c", "a")):
            save_folder(folder / "x" / name, [pattern(i, 10, 12) // 2 + np.uint8(60 * label) for i in range(7)])
        return "x/a/0.png"
    inputs = [pattern(i, 12, 14, *[3] * (case == "colours")) for i in range(21 if case == "masks" else 8)]
    targets = {"masks": lambda x: x // 128, "levels": lambda x: np.uint8([0, 128, 255])[x // 86], "colours": np.invert}
    save_folder(folder / "x", inputs)
    save_folder(folder / "y", map(targets[case], inputs))
    return "x/0.png"


def words_of(case):
    return ("train", "model.onnx", "--inputs", "x", *WORDS[case], "--checkpoint", "state", "--resume", "-o", "out.onnx")


def learned_in(path):
    """The variables of a checkpoint that the optimiser has updated."""
    file = path.read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:start])
    names = [key.removeprefix("steps/") for key in header if key.startswith("steps/")]
    places = {name: header[f"variable/{name}"]["data_offsets"] for name in names}
    return {name: np.frombuffer(file[start + first : start + end], "<f4") for name, (first, end) in places.items()}


def lay_out(shell, case):
    shutil.copytree(FILES / case, shell.folder, dirs_exist_ok=True)
    return save_examples(shell.folder, case)


@pytest.mark.parametrize("case", WORDS)
def test_resuming_reaches_the_same_weights(shell, case):
    lay_out(shell, case)
    for epochs in (3, 4):
        output = shell.ok(*words_of(case), "--epochs", epochs)
    assert "adam at 0.001," in output and len(read_log(shell)) == 4
    found, expected = learned_in(shell / "state/checkpoint.safetensors"), learned_in(shell / "finished.safetensors")
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5, err_msg=name)
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", output).groups())
    assert after >= before


def test_the_best_model_so_far_still_competes(shell):
    lay_out(shell, "colours")
    shutil.copy(shell / "tuned.onnx", shell / "state/best.onnx")
    shell.ok(*words_of("colours"), "--epochs", 3)
    np.testing.assert_equal(weights_of(shell / "out.onnx"), weights_of(shell / "tuned.onnx"))
    assert {entry.key: entry.value for entry in onnx.load(shell / "out.onnx").metadata_props}["diabolo.fit"] == "resize"


def test_changes_are_still_refused(shell):
    lay_out(shell, "masks")
    words = words_of("masks")
    assert "--lr is 0.0001, and was 0.001" in shell.refused(*words, "--lr", 1e-4)
    assert "--flip is" in shell.refused(*words, "--no-flip")
    assert "picture options" in shell.refused(*words, "--std", 0.5)
    model = onnx.load(shell / "model.onnx")
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Tanh"
    shell.model(model)
    assert "the checksum of the model" in shell.refused(*words)


@pytest.mark.parametrize("case", WORDS)
def test_tuned_files_run_as_they_did(shell, case):
    source = lay_out(shell, case)
    ending, read = (
        ("npy", np.load)
        if case in ("classes", "singles")
        else ("png", lambda path: np.asarray(Image.open(path), float))
    )
    # A picture model of fixed size that records no fit is tiled.
    fit = ["--fit", "resize"] * (case == "colours")
    shell.fitted("run", "tuned.onnx", source, "-o", f"now.{ending}", *fit)
    rounding = {"classes": 1e-5, "singles": 1e-5, "masks": 0}.get(case, 1)
    np.testing.assert_allclose(read(shell / f"now.{ending}"), read(shell / f"ran.{ending}"), atol=rounding, rtol=0)
