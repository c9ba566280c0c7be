"""Nothing is lost: refusals before training, interruptions, and resuming to the same bytes."""

import os
import resource
import signal
import subprocess
import time

import numpy as np
import pytest

from training_cases import ARRAYS, PAIRS, linear, read_log, save_folder, save_pairs, segmenter, weights_of

RECIPE = (*PAIRS, "--crop", "8", "--batch-size", "3", "--validation", "0.25", "--lr", "0.05")
RESUMABLE = (*RECIPE, "--checkpoint", "state", "--resume")


@pytest.fixture
def labels(shell):
    shell.model(segmenter(2))
    return save_pairs(shell, 12)[1]


def outcome(shell):
    return [(shell / f"out.{ending}").read_bytes() for ending in ("onnx", "loss.svg", "preview.png")], read_log(shell)


def start(shell, *words):
    """The command, once it has finished an epoch."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    child = subprocess.Popen([shell.command, *words], cwd=shell.folder, text=True, **pipes)
    next((line for line in child.stdout if line.startswith("epoch")), None)
    return child


def spoil(labels, value):
    labels[7, 3, 3] = value
    return labels


@pytest.mark.usefixtures("labels")
def test_bad_files_and_places_are_refused_before_training(shell):
    assert "cannot write absent/out.onnx" in shell.refused(*PAIRS[:-1], "absent/out.onnx")
    assert "--freeze" in shell.refused(*PAIRS, "--freeze", "nothing*")
    assert "needs --targets" in shell.refused("train", "model.onnx", "--inputs", "x", "-o", "out.onnx")
    (shell / "x/5.png").write_bytes((shell / "x/5.png").read_bytes()[:60])
    assert "x/5.png: a damaged" in shell.refused(*PAIRS)
    (shell / "x/5.jpg").write_bytes(b"")
    assert "differ only in their extensions" in shell.refused(*PAIRS)


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (np.ones((4, 3)), np.ones((5, 2)), "x.npy holds 4 examples, and y.npy holds 5"),
        (np.ones((4, 3)), np.ones((4, 5)), "y.npy[0]: its shape is [5]"),
        (np.ones((4, 2)), np.ones((4, 2)), "x.npy[0]"),
        (np.ones((4, 3)), np.array([0, 1, 2, 0]), "y.npy[2]: label 2 is out of range"),
        (np.array([[1, 1, 1], [1, np.nan, 1]]), np.ones((2, 2)), "x.npy[1]: it holds NaN"),
        (np.ones((0, 3)), np.ones((0, 2)), "holds no examples"),
    ],
)
def test_bad_arrays_are_refused_before_training(shell, x, y, words):
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", x)
    np.save(shell / "y.npy", y)
    assert words in shell.refused(*ARRAYS)


@pytest.mark.parametrize(
    "words",
    [
        ("--loss", "hinge"),
        ("--epochs", 0),
        ("--lr", -1),
        ("--resume",),
        ("--crop", "8by8"),
        ("--class-weights", "1,,2"),
        ("--momentum", 0.9),
        ("--validation", 1),
    ],
)
def test_wrong_usage(shell, words):
    assert words[0] in shell.refused(*PAIRS, *words, status=2)


@pytest.mark.usefixtures("labels")
def test_killed_and_resumed_runs_end_in_the_same_bytes(shell, rng):
    longer = ("--epochs", "30", "--repeat", "8", "--schedule", "cosine")
    shell.ok(*RECIPE, *longer, "--threads", 1)
    expected = outcome(shell)
    assert max(expected[1], key=lambda row: (row["iou"], -row["validation_loss"]))["epoch"] > 1
    (shell / "out.onnx").unlink()
    for attempt in range(8):
        with start(shell, *RESUMABLE, *longer, "--checkpoint-every", "5", "--threads", str(1 + attempt % 3)) as child:
            time.sleep(rng.uniform(0, 0.01))
            child.kill()
    assert "Resuming after step" in shell.ok(*RESUMABLE, *longer, "--threads", 2, "--cache", 0)
    assert outcome(shell) == expected
    (shell / "out.onnx").unlink()
    shell.ok(*RESUMABLE, *longer)
    assert outcome(shell) == expected


@pytest.mark.usefixtures("labels")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_and_goes_on(shell, how):
    with start(shell, *RESUMABLE, "--epochs", "1000000") as child:
        child.send_signal(how)
        assert "interrupted after step" in child.communicate()[1] and child.returncode == 1
    assert weights_of(shell / "out.onnx")["b1"].any()
    epochs = len(read_log(shell)) + 2
    shell.ok(*RESUMABLE, "--epochs", epochs)
    resumed = outcome(shell)
    shell.ok(*RECIPE, "--epochs", epochs)
    assert outcome(shell) == resumed


def test_resuming_refuses_what_has_changed(shell, labels):
    shell.ok(*RESUMABLE, "--epochs", 2)
    assert "--lr is 0.01, and was 0.05" in shell.refused(*RESUMABLE, "--lr", 0.01)
    assert "--seed is 1, and was 0" in shell.refused(*RESUMABLE, "--seed", 1)
    assert "picture options" in shell.refused(*RESUMABLE, "--mean", 0.5)
    assert "already past epoch 1" in shell.refused(*RESUMABLE, "--epochs", 1)
    assert "add --resume" in shell.refused(*RESUMABLE[:-1])
    save_folder(shell / "y", spoil(labels, 1 - labels[7, 3, 3]))
    assert "the examples have changed" in shell.refused(*RESUMABLE)


@pytest.mark.usefixtures("labels")
def test_a_full_disk_leaves_the_checkpoint_whole(shell):
    shell.ok(*RECIPE, "--epochs", 4)
    expected = outcome(shell)
    shell.ok(*RESUMABLE, "--epochs", 2)
    state = (shell / "state/checkpoint.safetensors").read_bytes()
    limit = (len(state) // 2,) * 2
    done = shell.call(*RESUMABLE, "--epochs", 4, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert done.returncode == 1 and "cannot write" in done.stderr and done.stderr.count("\n") == 1
    assert (shell / "state/checkpoint.safetensors").read_bytes() == state
    assert sorted(path.name for path in (shell / "state").iterdir()) == ["best.onnx", "checkpoint.safetensors"]
    shell.ok(*RESUMABLE, "--epochs", 4)
    assert outcome(shell) == expected


def test_a_nan_leaves_the_last_good_state(shell):
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", np.ones((4, 3)))
    np.save(shell / "y.npy", np.zeros((4, 2)))
    for kept in ("out.onnx", "out.stopped.onnx"):
        done = shell.call(*ARRAYS, "--optimizer", "sgd", "--lr", 1e6, "--epochs", 100)
        assert done.returncode == 1 and f"the last good model is in {kept}" in done.stderr
        assert (weights_of(shell / kept)["w"] == 1).all() and "the starting model" in done.stdout


@pytest.mark.usefixtures("labels")
def test_a_second_run_is_refused_until_the_first_has_ended(shell):
    with start(shell, *RESUMABLE, "--epochs", "1000000") as child:
        child.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(child.pid, os.WUNTRACED)
            same_state = shell.call(*RESUMABLE, "-o", "other.onnx")
            same_output = shell.call(*RECIPE)
        finally:
            child.kill()
    assert same_state.returncode == 1 and "give another --checkpoint" in same_state.stderr
    assert same_output.returncode == 1 and "out.onnx is in use by another run" in same_output.stderr
    (shell / "state/checkpoint.safetensors").unlink()
    shell.ok(*RESUMABLE, "--epochs", 1)
    assert sorted(path.name for path in (shell / "state").iterdir()) == ["best.onnx", "checkpoint.safetensors"]
