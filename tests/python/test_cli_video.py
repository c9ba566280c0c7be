"""Y4M through the command."""

import subprocess

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from command_line import FREE, identity, run_folder
from conftest import make_model
from sample_files import y4m_bytes

STEPS = {"420": (2, 2), "411": (1, 4), "422": (1, 2), "444": (1, 1)}


def frames_of(space="420jpeg", size=(9, 13), count=5, bits=8):
    """Noise that stays among the colours that RGB can show."""
    rng, steps = np.random.default_rng(0), STEPS.get(space[:3], (1, 1))
    chroma = [-(-side // step) for side, step in zip(size, steps)]
    shapes = [size] if "mono" in space else [size, chroma, chroma, size][: 3 + ("alpha" in space)]
    unit, dtype = 2 ** (bits - 8), np.uint8 if bits == 8 else np.uint16
    return [[rng.integers(110 * unit, 146 * unit, shape, dtype) for shape in shapes] for _ in range(count)]


def flat(size, y, cb, cr):
    return [[np.full(size, level, np.uint8) for level in (y, cb, cr)]]


def resizer(down, across):
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"])
    return make_model(node, {"x": (np.float32, FREE)}, initializers={"scales": np.float32([1, 1, down, across])})


def start(shell):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([shell.command, "run", "model.onnx", "-", "-o", "-"], cwd=shell.folder, bufsize=0, **pipes)


def test_an_identity_gives_the_file_back(shell):
    shell.model(identity())
    spaces = dict.fromkeys(["420jpeg", "420mpeg2", "420paldv", "411", "422", "444", "444alpha"], 8)
    files = {}
    for space, bits in {**spaces, "420p10": 10, "422p12": 12}.items():
        for size, levels in (((9, 13), "LIMITED"), ((8, 12), "FULL")):
            parameters = f"F30000:1001 It A4:3 C{space} XCOLORRANGE={levels} XOWN=1"
            files[f"{space}{levels}"] = y4m_bytes(frames_of(space, size, bits=bits), parameters, b"FRAME Xnote\n")
    files["bare"] = y4m_bytes(frames_of(), "F25:1")
    written, failures = run_folder(shell, files)
    assert not failures
    for name, content in files.items():
        assert written[name].suffix == ".y4m" and written[name].read_bytes() == content, name


def test_grey_stays_grey(shell):
    shell.model(identity((1, 1, "H", "W")))
    files = {
        space: y4m_bytes(frames_of(space, bits=bits), f"F25:1 C{space}")
        for space, bits in (("mono", 8), ("mono16", 16))
    }
    written, _ = run_folder(shell, files)
    assert all(written[name].read_bytes() == content for name, content in files.items())


def test_the_model_sees_the_colours_that_a_player_shows(shell):
    shell.model(identity())
    reds = {
        "601": y4m_bytes(flat((2, 2), 81, 90, 240) * 3, "C444"),
        "709": y4m_bytes(flat((2, 1280), 63, 102, 240) * 3, "C444"),
        "full": y4m_bytes(flat((2, 2), 76, 85, 255) * 3, "C444 XCOLORRANGE=FULL"),
    }
    written, _ = run_folder(shell, reds, "--format", "npy")
    for name in reds:
        assert np.allclose(np.load(written[name])[:, :, 1, 1], [[1, 0, 0]] * 3, atol=0.005), name


def test_the_header_follows_the_size(shell):
    shell.model(resizer(2, 2))
    files = {"plain": y4m_bytes(flat((3, 5), 100, 120, 140), "F24:1 A1:1 C444"), "fields": y4m_bytes(frames_of(), "It")}
    written, failures = run_folder(shell, files)
    assert written["plain"].read_bytes() == y4m_bytes(flat((6, 10), 100, 120, 140), "F24:1 A1:1 C444")
    assert "deinterlace" in failures["fields"]


def test_a_mask_is_a_video_in_its_classes_colours(shell):
    shell.model(identity())
    (shell / "in.y4m").write_bytes(y4m_bytes(flat((2, 2), 81, 90, 240) + flat((2, 2), 145, 54, 34), "C444"))
    shell.ok("run", "model.onnx", "in.y4m", "-o", "out.y4m", "--palette")
    assert (shell / "out.y4m").read_bytes() == y4m_bytes(
        flat((2, 2), 16, 128, 128) + flat((2, 2), 49, 109, 184), "C444"
    )


def test_frames_do_not_fit_in_a_picture(shell):
    shell.model(identity())
    (shell / "in.y4m").write_bytes(y4m_bytes(frames_of()))
    assert "--first-frame" in shell.refused("run", "model.onnx", "in.y4m", "-o", "out.png")
    assert shell.run("in.y4m", "--first-frame").shape == (9, 13, 3)
    assert "only the frames of a video" in shell.refused("run", "model.onnx", "out.png", "-o", "out.y4m")


@pytest.mark.parametrize("target", ["-", "out.y4m"])
def test_a_cut_last_frame_is_an_error(shell, target):
    shell.model(identity())
    words, frames = [shell.command, "run", "model.onnx", "-", "-o", target], frames_of()
    done = subprocess.run(words, cwd=shell.folder, input=y4m_bytes(frames)[:-1], capture_output=True)
    assert done.returncode == 1 and b"standard input: a damaged or cut-off Y4M file: frame 5" in done.stderr
    assert done.stdout == (y4m_bytes(frames[:4]) if target == "-" else b"") and not (shell / "out.y4m").exists()


def test_each_frame_is_answered_at_once_until_the_reader_leaves(shell):
    shell.model(identity())
    first, both = y4m_bytes(frames_of(count=1)), y4m_bytes(frames_of(count=2))
    with start(shell) as process:
        process.stdin.write(first)
        assert process.stdout.read(len(first)) == first
        process.stdout.close()
        process.stdin.write(both[len(first) :])
        assert process.wait(60) == 1  # Although its input stays open.
        assert process.stderr.read().endswith(b"cannot write standard output: Broken pipe\n")


def test_a_published_upscaler_treats_frames_as_pictures(shell, models):
    grey = np.asarray(Image.fromarray(frames_of()[0][0]).resize((40, 30)))
    Image.fromarray(grey).save(shell / "in.tif")
    (shell / "in.y4m").write_bytes(y4m_bytes([[grey]], "F25:1 Cmono"))
    for extension in ("tif", "y4m"):
        shell.ok("run", models / "espcn-3x.onnx", f"in.{extension}", "-o", f"out.{extension}")
    picture = np.asarray(Image.open(shell / "out.tif"), int)
    assert np.abs(picture[1::3, 1::3] - grey).mean() < 3
    header, _, frame = (shell / "out.y4m").read_bytes().split(b"\n", 2)
    assert header == b"YUV4MPEG2 W120 H90 F25:1 Cmono"
    assert np.abs(np.frombuffer(frame, np.uint8).reshape(90, 120) - picture).max() <= 1
