"""Folders of several formats, and trees of them."""

import numpy as np
from onnx.helper import make_node as node
from PIL import Image

from command_line import identity, pixels
from conftest import make_model
from sample_files import saved

PICTURE = pixels(5, 6)


def plant(shell, *names):
    shell.model(identity())
    for name in names:
        (shell / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURE).save(shell / name)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_tiff_stays_tiff_and_other_pictures_give_png(shell):
    plant(shell, "in/a.tif", "in/b.TIFF", "in/c.webp", "in/d.bmp", "in/below/e.png")
    shell.ok("run", "model.onnx", "in", "-o", "out")
    assert files_in(shell / "out") == ["a.tif", "b.tiff", "c.png", "d.png"]
    assert [Image.open(shell / "out" / name).format for name in ("b.tiff", "c.png")] == ["TIFF", "PNG"]


def test_a_tree_is_mirrored_without_its_outputs_or_its_loops(shell):
    plant(shell, "in/a.jpg", "in/a.png/b.png", "in/x/a.bmp", "in/x/y/c.tif", "in/.hidden/d.png", "far/e.png")
    (shell / "in/x/y/up").symlink_to("../..")
    (shell / "in/link").symlink_to("../far")
    for _ in range(2):
        shell.ok("run", "model.onnx", "in", "-o", "in/out", "--recursive")
        assert files_in(shell / "in/out") == ["a.jpg.png", "a.png/b.png", "link/e.png", "x/a.png", "x/y/c.tif"]
    assert np.array_equal(Image.open(shell / "in/out/x/y/c.tif"), PICTURE)


def test_a_mirror_may_not_fall_on_inputs(shell):
    plant(shell, "in/a.png", "in/in/a.png")
    assert "could replace" in shell.refused("run", "model.onnx", "in", "-o", ".", "--recursive")
    assert "no input is a folder" in shell.refused("run", "model.onnx", "in/a.png", "-o", "b.png", "--recursive")
    assert "needs a folder" in shell.refused("run", "model.onnx", "in", "-o", "-")


def test_an_output_may_not_fall_on_its_input(shell):
    plant(shell, "a.png")
    (shell / "link.png").symlink_to("a.png")
    np.save(shell / "x.npy", np.ones((1, 3, 2, 2), np.float32))
    for source, target in (("a.png", "a.png"), ("a.png", "link.png"), ("x.npy", "./x.npy")):
        assert "would replace the input" in shell.refused("run", "model.onnx", source, "-o", target)
    assert "FFmpeg" in shell.refused("run", "model.onnx", "a.png", "-o", "film.mp4")


def test_a_state_may_be_replaced_by_the_next(shell):
    shell.model(make_model(node("Add", ["x", "state"], ["y"]), dict.fromkeys(["x", "state"], (np.float32, (2,)))))
    for name in ("x.npy", "state.npy"):
        np.save(shell / name, np.ones(2, np.float32))
    shell.ok("run", "model.onnx", "x.npy", "state.npy", "-o", "state.npy")
    assert np.load(shell / "state.npy").tolist() == [2, 2]


def test_existing_outputs_are_skipped_unread(shell):
    plant(shell, "in/new.png", "in/x/old.tif", "out/x/old.tif", "out/cut.png", "out/new.tif")
    (shell / "in/cut.png").write_bytes(saved(PICTURE, "PNG")[:50])
    (shell / "out/x/old.tif").write_text("kept")
    shell.ok("run", "model.onnx", "in", "-o", "out", "--recursive", "--skip-existing")
    shell.ok("run", "model.onnx", "in/new.png", "-o", "out/x/old.tif", "--skip-existing")
    assert (shell / "out/x/old.tif").read_text() == "kept"
    assert np.array_equal(Image.open(shell / "out/new.png"), PICTURE)
