"""`diabolo run` on files as people save them, on folders, and on everything that can be wrong with either."""

import io
import os
import pty
import re
import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image, ImageOps

from command_line import FREE, as_input, identity, pixels, png_bytes, wav_bytes
from conftest import make_model
from sample_files import saved

COLOUR = pixels(11, 13, seed=2) // 128 * 255
GREY = pixels(11, 13, 1)
SAMPLES = np.random.default_rng(0).integers(-128, 128, 400) / 128


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def opaque(picture):
    return np.dstack([picture, np.full(picture.shape[:2], 255, np.uint8)])


def as_rgb(picture):
    return np.asarray(Image.fromarray(picture).convert("RGB"))


PNG_FORMS = {
    "grey": (GREY, png_bytes(GREY)),
    "grey as RGB": (GREY, png_bytes(as_rgb(GREY))),
    "grey and alpha": (GREY, png_bytes(opaque(GREY))),
    "16-bit grey": (GREY, png_bytes(GREY * np.uint16(257))),
    "1-bit": (GREY // 128 * 255, saved(Image.fromarray(GREY > 127), "PNG")),
    "palette": (COLOUR, saved(Image.fromarray(COLOUR).quantize(8), "PNG")),
    "alpha": (COLOUR, png_bytes(opaque(COLOUR))),
    "16-bit with alpha": (COLOUR, png_bytes(opaque(COLOUR) * np.uint16(257))),
    "interlaced": (COLOUR, png_bytes(COLOUR, interlaced=True)),
}


@pytest.mark.parametrize("form", PNG_FORMS)
@pytest.mark.parametrize("channels", [1, 3])
def test_png_forms_give_the_clean_result(shell, form, channels):
    clean, content = PNG_FORMS[form]
    shell.model(identity((1, channels, "H", "W")))
    (shell / "form.png").write_bytes(content)
    assert np.array_equal(as_rgb(shell.run("form.png", "--depth", 8)), as_rgb(shell.run(clean)))
    assert np.array_equal(shell.run("form.png", to="out.npy"), shell.run(clean, to="out.npy"))


def test_sixteen_bits_are_kept(shell):
    shell.model(identity((1, 1, "H", "W")))
    deep = np.uint16([[1, 300, 65534]])
    (shell / "deep.png").write_bytes(png_bytes(deep))
    assert np.allclose(shell.run("deep.png", to="out.npy"), deep / 65535)
    assert np.array_equal(shell.run("deep.png", "--depth", 16), deep)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"progressive": True}), ("RGB", {"subsampling": 0}), ("L", {}), ("CMYK", {})],
)
def test_jpeg_forms(shell, mode, options):
    shell.model(identity())
    source = Image.frombytes("CMYK", (24, 16), pixels(16, 24, 4).tobytes()).convert(mode)
    (shell / "in.jpg").write_bytes(saved(source, "JPEG", **options))
    expected = np.asarray(Image.open(shell / "in.jpg").convert("RGB"), int)
    assert np.abs(shell.run("in.jpg") - expected).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_exif_turns_a_picture_upright(shell, orientation, form):
    shell.model(identity())
    exif = Image.Exif()
    exif[0x0112] = orientation
    (shell / "turned").write_bytes(saved(pixels(16, 24), form, exif=exif))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(shell / "turned")), int)
    assert np.abs(shell.run("turned") - expected).max() <= 1


@pytest.mark.parametrize("name", ["really a png.jpg", "PHOTO.PNG", "été 猫.png", "lr=0.1.png", "bare"])
def test_names_and_extensions_do_not_matter(shell, name):
    shell.model(identity())
    (shell / name).write_bytes(png_bytes(COLOUR))
    assert np.array_equal(shell.run(name, to="süß 猫.PNG"), COLOUR)


ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 8
ARRAY_FORMS = {
    "float16": npy_bytes(ARRAY.astype("<f2")),
    "float64": npy_bytes(ARRAY.astype("<f8")),
    "big-endian": npy_bytes(ARRAY.astype(">f4")),
    "Fortran": npy_bytes(np.asfortranarray(ARRAY)),
    "Fortran, big-endian float64": npy_bytes(np.asfortranarray(ARRAY.astype(">f8"))),
    "version 2": npy_bytes(ARRAY, (2, 0)),
    "version 3": npy_bytes(ARRAY, (3, 0)),
    "TensorProto": numpy_helper.from_array(ARRAY).SerializeToString(),
}


@pytest.mark.parametrize("form", ARRAY_FORMS)
def test_array_forms_give_the_clean_result(shell, form):
    shell.model(identity((2, 3, 4)))
    (shell / "x.npy").write_bytes(ARRAY_FORMS[form])
    found = shell.run("x.npy", to="out.npy")
    assert found.dtype == np.float32 and np.array_equal(found, ARRAY)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 0)])
def test_arrays_are_written_as_they_are(shell, dtype, shape):
    shell.model(identity(shape, dtype))
    array = np.ones(shape, dtype)
    np.save(shell / "x.npy", array)
    shell.ok("run", "model.onnx", "x.npy", "-o", "y.pb")
    proto = onnx.load_tensor(shell / "y.pb")
    assert proto.name == "y"
    for found in (numpy_helper.to_array(proto), shell.run("y.pb", to="y.npy")):
        np.testing.assert_array_equal(found, array, strict=True)


BAD_FILES = {
    "empty": b"",
    "not a PNG, JPEG": b"hello\n",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "ZIP archive": b"PK\3\4....",
    "GIF picture": saved(COLOUR, "GIF"),
    "cut-off PNG": png_bytes(pixels(30, 30))[:1500],
    "900000x900000 passes the limit": png_bytes(COLOUR, size=(900000, 900000)),
    "premature end of data": saved(pixels(60, 60), "JPEG")[:-700],
    "JPEG file": b"\xff\xd8\xff\xe0\0\x10JFIF",
    "damaged WAV": wav_bytes(SAMPLES)[:30],
    "without samples": wav_bytes(SAMPLES[:0]),
    "not a waveform": wav_bytes(SAMPLES),
    "cut off in its header": npy_bytes(ARRAY)[:40],
    "96 bytes, and 92": npy_bytes(ARRAY)[:-4],
    "damaged header": npy_bytes(ARRAY).replace(b"shape", b"shame"),
    "'<c8'": npy_bytes(ARRAY.astype(np.complex64)),
    "[2, 3, 4]": npy_bytes(ARRAY),
    "uint8": npy_bytes(np.zeros((1, 3, 4, 4), np.uint8)),
    "ONNX tensor": numpy_helper.from_array(ARRAY).SerializeToString()[:-9],
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(shell, words):
    shell.model(identity())
    (shell / "bad.png").write_bytes(BAD_FILES[words])
    message = shell.refused("run", "model.onnx", "bad.png", "-o", "out.npy")
    assert "bad.png" in message and words in message


@pytest.mark.parametrize(
    "content", [png_bytes(COLOUR), saved(COLOUR, "JPEG"), wav_bytes(SAMPLES), npy_bytes(ARRAY)], ids=len
)
def test_damaged_files_run_or_are_refused(shell, rng, content):
    shell.model(identity(None))
    (shell / "in").mkdir()
    for i in range(100):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, min(len(content), 200), 2)] = rng.integers(0, 256, 2)
        (shell / "in" / str(i)).write_bytes(damaged.tobytes())
    done = shell.call("run", "model.onnx", "in", "-o", "out", "--format", "npy", "--max-pixels", 10**5)
    failures = [line for line in done.stderr.splitlines() if line.startswith("diabolo: in/")]
    assert done.returncode == 1 and len(failures) + len(list((shell / "out").iterdir())) == 100


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.onnx in.png -o out.png", "absent.onnx"),
        ("in.png in.png -o out.png", "in.png"),
        ("model.onnx absent.png -o out.png", "absent.png: No such file"),
        ("model.onnx z=in.png -o out.png", 'unknown input "z"; the model\'s inputs are "x"'),
        ("model.onnx in.png -o z=out.png", 'unknown output "z"; the model\'s outputs are "y"'),
        ("model.onnx x=in.png x=in.png -o out.png", "given twice"),
        ("model.onnx in.png in.png -o out.png", "no input is left"),
        ("model.onnx in.png -o a.png -o b.png", "no output is left"),
        ("model.onnx absent.png -o out.gif", "extension must be png"),
        ("model.onnx absent.png -o absent/out.png", "cannot write absent/out.png"),
        ("model.onnx in.png -o in.png/out.png", "Not a directory"),
        ("model.onnx in.png -o out.wav", "not a waveform"),
        ("model.onnx in.png -o out.jpg --depth 16", "8 bits"),
        ("model.onnx in.png -o out.png --luma", "one channel"),
        ("model.onnx in.png -o out.png --max-pixels 100", "--max-pixels"),
        ("model.onnx in.png -o out.png --fit tile --tile 8 --overlap 4", "too small"),
        ("model.onnx in.png -o out.png --backend abacus", "abacus"),
        ("model.onnx . -o out.png", "needs a folder"),
        ("model.onnx . -o .", "could replace"),
        ("model.onnx in.png -o .", "could replace"),
    ],
)
def test_a_failure_is_one_clear_line(shell, arguments, words):
    shell.model(identity())
    (shell / "in.png").write_bytes(png_bytes(COLOUR))
    assert words in shell.refused("run", *arguments.split())


def test_a_failed_write_leaves_the_old_file_whole(shell):
    shell.model(identity())
    (shell / "in.png").write_bytes(png_bytes(pixels(100, 100)))
    for name in ("out.png", "out.jpg", "out.tif", "out.webp", "out.bmp", "out.nii", "out.nii.gz", "out.npy", "out.pb"):
        (shell / name).write_text("old")
        small_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # noqa: E731
        assert "File too large" in shell.refused("run", "model.onnx", "in.png", "-o", name, preexec_fn=small_disk)
        assert (shell / name).read_text() == "old"


def test_replacing_a_file_keeps_its_link_and_permissions(shell):
    shell.model(identity())
    (shell / "real.png").touch(0o600)
    (shell / "out.png").symlink_to("real.png")
    assert np.array_equal(shell.run(COLOUR), COLOUR)
    assert (shell / "out.png").is_symlink() and (shell / "real.png").stat().st_mode & 0o777 == 0o600


def test_a_folder_runs_as_a_batch_past_a_bad_file(shell):
    shell.model(identity())
    (shell / "in" / "nested").mkdir(parents=True)
    pictures = {name: pixels(5 + i, 6, seed=i) for i, name in enumerate(["a.png", "c.jpg", "c.png", "d e.v2.PNG"])}
    for name, picture in pictures.items():
        (shell / "in" / name).write_bytes(png_bytes(picture))
    for name in (".DS_Store", "Thumbs.db", "._a.png", "b.png"):
        (shell / "in" / name).write_text("litter")
    done = shell.call("run", "model.onnx", "in", "-o", "deep/out")
    assert done.returncode == 1 and re.fullmatch("diabolo: in/b.png: not a PNG, JPEG, .* file\n", done.stderr)
    written = sorted((shell / "deep" / "out").iterdir())
    assert [path.name for path in written] == ["a.png", "c.jpg.png", "c.png.png", "d e.v2.png"]
    assert all(np.array_equal(Image.open(path), picture) for path, picture in zip(written, pictures.values()))
    (shell / "in" / "b.png").unlink()
    shell.ok("run", "model.onnx", "in/", "-o", "arrays", "--format", "npy")
    assert np.array_equal(np.load(shell / "arrays" / "a.npy"), as_input(pictures["a.png"]))
    assert "holds no files" in shell.refused("run", "model.onnx", "in/nested", "-o", "arrays")


def test_folders_pair_by_name(shell):
    shell.model(make_model(helper.make_node("Max", ["a", "b"], ["y"]), dict.fromkeys("ab", (np.float32, FREE))))
    for folder, picture in (("left", COLOUR), ("right", as_rgb(GREY))):
        (shell / folder).mkdir()
        (shell / folder / "one.png").write_bytes(png_bytes(picture))
    shell.ok("run", "model.onnx", "left", "right", "-o", "out")
    assert np.array_equal(Image.open(shell / "out" / "one.png"), np.maximum(COLOUR, as_rgb(GREY)))
    assert 'no file is given for input "b"' in shell.refused("run", "model.onnx", "left", "-o", "out")


def test_progress_shows_on_a_terminal(shell):
    """The input comes through a pipe that is kept waiting, which makes the work long."""
    shell.model(make_model(helper.make_node("Relu", ["x"], ["y"]), {"x": ARRAY}))
    os.mkfifo(shell / "slow")
    screen, terminal = pty.openpty()
    arguments = [shell.command, "run", "model.onnx", "slow", "-o", "out.npy"]
    with subprocess.Popen(arguments, cwd=shell.folder, stderr=terminal) as process:
        with (shell / "slow").open("wb") as pipe:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.4)
            pipe.write(npy_bytes(ARRAY))
        assert process.wait() == 0
    os.close(terminal)
    shown = os.read(screen, 4096)
    os.close(screen)
    assert b"%" in shown and shown.endswith(b"\r\x1b[K")
