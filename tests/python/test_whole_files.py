"""Files are written whole and leave nothing behind, reach pipes in one piece, and are found through a cache's links."""

import fcntl
import os
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import diabolo
from command_line import identity, pixels, png_bytes, wav_bytes
from conftest import load, make_model

WRITER = """
import ctypes, os, signal, sys
library = ctypes.CDLL(sys.argv[1])
library.dia_draft_new.restype = ctypes.c_void_p
draft = ctypes.c_void_p(library.dia_draft_new(b"out.png", None))
os.write(library.dia_draft_descriptor(draft), b"half")
os.kill(os.getpid(), signal.SIGKILL)
"""


def hidden(shell):
    return {path.name for path in shell.folder.glob(".*")}


@pytest.fixture(params=["run", "save"])
def write(request, shell):
    """Has the command, or the library, write a file in the folder."""
    model = shell.model(identity())
    return lambda: shell.run(pixels(2, 2)) if request.param == "run" else load(model).save(shell / "saved.onnx")


def test_a_killed_writer_leaves_the_old_file_and_no_other(shell, command):
    (shell / "out.png").write_text("old")
    killed = subprocess.run([sys.executable, "-S", "-c", WRITER, command.parent / "libdiabolo.so"], cwd=shell.folder)
    assert killed.returncode == -9 and (shell / "out.png").read_text() == "old"
    load(identity()).save(shell / "saved.onnx")
    assert not hidden(shell)


def test_the_next_run_removes_only_stale_drafts(shell, write):
    stale = {".diabolo-Zq81xA", ".diabolo-qwjzkx", ".diabolo-99999999-0.part", ".diabolo-1-17.draft"}
    live = {".diabolo-Live01", ".diabolo-99999999-1.part", ".diabolo-1-18.draft"}
    others = {".diabolo-config", ".diabolo-settings.json", ".diabolo-1-2.draft.bak"}
    for name in stale | live | others:
        (shell / name).write_bytes(b"some text\n" if name in others else png_bytes(pixels(2, 2)))
    writers = [(shell / name).open("ab") for name in live]
    for file in writers:
        if file.name.endswith(".draft"):
            fcntl.flock(file, fcntl.LOCK_EX)
    write()
    assert hidden(shell) == live | others
    for file in writers:
        file.close()
    write()
    assert hidden(shell) == others


def test_a_link_to_a_file_yet_to_be_made_stays_a_link(shell, write):
    (shell / "store").mkdir()
    for name in ("out.png", "saved.onnx"):
        (shell / name).symlink_to(f"store/{name}")
    write()
    assert len(list((shell / "store").iterdir())) == 1
    assert (shell / "out.png").is_symlink() and (shell / "saved.onnx").is_symlink()


@pytest.mark.parametrize("form", ["png", "jpg", "wav", "npy", "pb"])
def test_standard_output_receives_one_whole_file(shell, form):
    shell.model(identity((1, 1, "T")) if form == "wav" else identity())
    (shell / "in").write_bytes(wav_bytes(np.linspace(-0.5, 0.5, 50)) if form == "wav" else png_bytes(pixels(5, 6)))
    shell.ok("run", "model.onnx", "in", "-o", f"out.{form}")
    expected = (shell / f"out.{form}").read_bytes()

    def run(stdout):
        words = [shell.command, "run", "model.onnx", "in", "-o", "/dev/fd/1", "--format", form]
        return subprocess.run(words, cwd=shell.folder, stdout=stdout, check=True).stdout

    assert run(subprocess.PIPE) == expected
    with (shell / "log").open("a+b", buffering=0) as log:
        log.write(b"before")
        run(log)
        assert os.pread(log.fileno(), 1 << 16, 0) == b"before" + expected
    ours, theirs = socket.socketpair()
    with ours, theirs:
        run(theirs)
        assert ours.recv(1 << 16) == expected


@pytest.fixture
def cache(tmp_path):
    """A snapshot as the Hugging Face cache lays it out."""
    weight = {"w": np.float32([1, 2, 3])}
    model = make_model(helper.make_node("Mul", ["x", "w"], ["y"]), {"x": weight["w"]}, None, weight)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "v1" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    for name, digest in (("m.onnx", "1f"), ("m.onnx.data", "2e")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    return snapshot


def test_external_data_may_lie_beside_the_models_real_file(cache, tmp_path):
    assert diabolo.load(cache / "m.onnx").variables()["w"].tolist() == [1, 2, 3]
    (cache / "m.onnx.data").rename(tmp_path / "aside")
    (tmp_path / "blobs" / "2e").rename(tmp_path / "blobs" / "m.onnx.data")
    assert diabolo.load(cache / "m.onnx").variables()["w"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("place", ["elsewhere", "blobs2", "snapshots/data"])
def test_external_data_may_lie_nowhere_else(cache, tmp_path, place):
    (tmp_path / "blobs" / "2e").rename(tmp_path / place)
    (tmp_path / "blobs" / "2e").symlink_to(tmp_path / place)
    with pytest.raises(diabolo.Error, match="outside the model's folder"):
        diabolo.load(cache / "m.onnx")
