"""WebP, BMP and NIfTI against Pillow and nibabel, and what holds for every format: pipes, and files that are cut."""

import gzip
import io
import os
import pty
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from command_line import as_input, conv, identity, layers, pixels, run_folder
from conftest import make_model
from sample_files import bmp_bytes, nifti_bytes, pictures_of_each_format, saved, stacks_of_each_format, tiff_bytes

COLOUR, SEE_THROUGH = pixels(11, 13), pixels(11, 13, 4) | np.uint8([0, 0, 0, 1])
VOLUME = ("N", 1, "D", "H", "W")
SCAN = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 7), np.int16)
OBLIQUE = np.float64([[0, -2, 0, 30], [0.9, 0, -2.4, -20], [1.2, 0, 1.8, 10], [0, 0, 0, 1]])
SCANS = Path(nibabel.__file__).parent / "tests" / "data"


def test_webp_and_bmp_are_read_as_pillow_does(shell):
    shell.model(identity())
    colours, rows = pixels(1, 16)[0].tolist(), pixels(3, 16, 1).tobytes()
    files = {
        "lossy": saved(COLOUR, "WEBP"),
        "lossless": saved(COLOUR, "WEBP", lossless=True),
        "alpha": saved(SEE_THROUGH, "WEBP"),
        **{mode: saved(Image.fromarray(COLOUR).convert(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
        "top-down": bmp_bytes(5, -3, 24, rows),
        "nibbles": bmp_bytes(31, 3, 4, rows, palette=colours),
        "core": bmp_bytes(31, 3, 4, rows, palette=colours, header_size=12),
        "555": bmp_bytes(7, 3, 16, rows),
        "565": bmp_bytes(7, 3, 16, rows, 3, masks=(0xF800, 0x7E0, 0x1F)),
        "v4": bmp_bytes(4, 3, 32, rows, 3, masks=(0xFF000000, 0xFF0000, 0xFF00, 0xFF), header_size=108),
        "runs8": bmp_bytes(5, 2, 8, bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 1]), 1, colours),
        "runs4": bmp_bytes(7, 2, 4, bytes([3, 0x12, 0, 4, 0x34, 0x56, 0, 0, 7, 0x9A, 0, 1]), 2, colours),
    }
    written, failures = run_folder(shell, files)
    assert not failures
    for name, content in files.items():
        expected = np.asarray(Image.open(io.BytesIO(content)).convert("RGBA"), int)
        difference = np.abs(Image.open(written[name]).convert("RGBA") - expected)[expected[..., 3] > 0]
        assert difference.max() <= (name in ("555", "565")), name  # Pillow rounds those down.


@pytest.mark.parametrize("extension", ["webp", "bmp", "tif"])
def test_what_was_lossless_stays_so(shell, extension):
    shell.model(identity())
    files = {"colour": saved(COLOUR, "PNG"), "alpha": saved(SEE_THROUGH, "PNG")}
    written, _ = run_folder(shell, files, "--format", extension)
    assert np.array_equal(Image.open(written["colour"]), COLOUR)
    assert np.array_equal(Image.open(written["alpha"]), SEE_THROUGH)


def test_a_photo_gives_a_lossy_webp_and_its_mask_does_not(shell):
    shell.model(identity())
    (shell / "in.jpg").write_bytes(saved(Image.fromarray(COLOUR).resize((130, 110)), "JPEG"))
    assert np.abs(shell.run("in.jpg", to="photo.webp") - shell.run("in.jpg").astype(int)).mean() < 3
    assert b"VP8L" not in (shell / "photo.webp").read_bytes()
    shell.run("in.jpg", "--palette")
    assert np.array_equal(
        shell.run("in.jpg", "--palette", to="mask.webp"), Image.open(shell / "out.png").convert("RGB")
    )


def test_an_animation_is_frames(shell):
    shell.model(identity())
    later = [Image.fromarray(COLOUR[::-1])]
    (shell / "in.webp").write_bytes(saved(COLOUR, "WEBP", lossless=True, save_all=True, append_images=later))
    assert "2 frames" in shell.refused("run", "model.onnx", "in.webp", "-o", "out.png")
    assert np.array_equal(shell.run("in.webp", "--first-frame")[..., :3], COLOUR)


def test_scans_keep_their_values_and_their_place(shell):
    shell.model(identity(VOLUME))
    files = {
        "plain.nii": nifti_bytes(SCAN, OBLIQUE),
        "scaled.nii.gz": gzip.compress(nifti_bytes(SCAN, OBLIQUE, order=">", scaling=(0.25, -1024))),
        "second.nii": nifti_bytes(SCAN.astype(np.float64), OBLIQUE, nibabel.Nifti2Image, ">"),
        "slice.nii": nifti_bytes(SCAN[..., :1], OBLIQUE),
        "unit.nii": nifti_bytes(SCAN[..., None], OBLIQUE),
        **{name: (SCANS / name).read_bytes() for name in ("anatomical.nii", "standard.nii.gz")},
    }
    written, failures = run_folder(shell, files)
    assert not failures
    for name in files:
        assert written[name.split(".")[0]].name == name
        source, result = nibabel.load(shell / "in" / name), nibabel.load(shell / "out" / name)
        assert type(result) is type(source) and np.array_equal(
            result.get_fdata(), source.get_fdata().reshape(source.shape[:3])
        )
        assert np.array_equal(result.get_sform(), source.get_sform())
        assert np.array_equal(result.affine, source.affine)
        for field in ("qform_code", "sform_code", "xyzt_units"):
            assert result.header[field] == source.header[field]
        assert result.header.get_zooms() == source.header.get_zooms()[:3]
        assert not source.header["qform_code"] or np.array_equal(result.get_qform(), source.get_qform())


def test_a_scan_that_is_enlarged_covers_the_same_space(shell):
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"])
    shell.model(make_model(node, {"x": (np.float32, VOLUME)}, initializers={"scales": np.float32([1, 1, 2, 2, 2])}))
    (shell / "in.nii").write_bytes(nifti_bytes(SCAN, OBLIQUE))
    shell.ok("run", "model.onnx", "in.nii", "-o", "out.nii.gz")
    result, halved = nibabel.load(shell / "out.nii.gz"), nibabel.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    assert result.shape == (10, 12, 14)
    for found in (result.get_sform(), result.get_qform()):
        assert np.allclose(found, OBLIQUE @ halved, atol=1e-5)


def test_a_fourth_axis_is_the_channels_or_an_error(shell):
    both = np.stack([SCAN, -SCAN], -1)
    (shell / "in.nii").write_bytes(nifti_bytes(both))
    shell.model(identity(("N", 2, "D", "H", "W")))
    assert np.array_equal(shell.run("in.nii", to="out.npy")[0], np.moveaxis(both, 3, 0))
    shell.model(identity(VOLUME))
    assert "2 frames" in shell.refused("run", "model.onnx", "in.nii", "-o", "out.nii")
    assert np.array_equal(shell.run("in.nii", "--first-frame", to="out.npy")[0, 0], SCAN)


def test_bad_scans_are_refused(shell):
    shell.model(identity(VOLUME))
    packed, huge = gzip.compress(nifti_bytes(SCAN)), bytearray(nifti_bytes(SCAN))
    huge[42:48] = np.int16([30000] * 3).tobytes()
    causes = {
        "data check": packed[:-6] + bytes([packed[-6] ^ 1]) + packed[-5:],
        "cut-off": gzip.compress(nifti_bytes(SCAN)[:-1]),
        "--max-pixels": gzip.compress(huge),
        "no NIfTI": gzip.compress(b"words"),
        "COMPLEX64": nifti_bytes(SCAN.astype(np.complex64)),
    }
    written, failures = run_folder(shell, causes)
    assert not written and all(cause in failures[cause] for cause in causes)


@pytest.mark.parametrize(
    ("files", "shape"), [(pictures_of_each_format, (1, 3, "H", "W")), (stacks_of_each_format, VOLUME)]
)
def test_a_file_that_is_cut_anywhere_is_refused(shell, files, shape):
    shell.model(identity(shape))
    cut = {}
    for number, content in enumerate(files().values()):
        end = len(content.rstrip(b"\0"))  # tifffile leaves room for a longer description.
        for size in {*np.linspace(0, end - 1, 24, dtype=int), *range(end - 6, end)}:
            cut[f"{number}-{size}"] = content[:size]
    written, failures = run_folder(shell, cut, "--format", "npy")
    assert not written and len(failures) == len(cut)


def test_any_format_passes_through_a_pipe(shell):
    shell.model(identity())
    files = pictures_of_each_format()
    for name in ("tiled.tif", "lossless.webp", "plain.bmp"):
        (shell / name).write_bytes(files[name])
        shell.ok("run", "model.onnx", name, "-o", f"out-{name}")
        words = [shell.command, "run", "model.onnx", "-", "-o", "-"]
        done = subprocess.run(words, cwd=shell.folder, input=files[name], capture_output=True)
        assert (done.stdout, done.stderr) == ((shell / f"out-{name}").read_bytes(), b"")
    done = subprocess.run(
        [*words, "--format", "npy"], cwd=shell.folder, input=saved(COLOUR, "PNG"), capture_output=True
    )
    assert np.allclose(np.load(io.BytesIO(done.stdout)), as_input(COLOUR))
    done = subprocess.run(words, cwd=shell.folder, input=files["tiled.tif"][:-1], capture_output=True)
    assert done.stdout == b"" and done.stderr.startswith(b"diabolo: standard input: a cut-off TIFF")


def test_a_terminal_is_no_pipe(shell):
    shell.model(identity())
    (shell / "in.png").write_bytes(saved(COLOUR, "PNG"))
    screen, terminal = pty.openpty()
    for words, side in ((["in.png", "-o", "-"], "stdout"), (["-", "-o", "out.png"], "stdin")):
        options = {"cwd": shell.folder, "stderr": subprocess.PIPE, side: terminal}
        done = subprocess.run([shell.command, "run", "model.onnx", *words], **options)
        assert done.returncode == 1 and b"is a terminal" in done.stderr
    os.close(terminal)
    os.close(screen)


def test_the_other_commands_read_them_too(shell):
    case = shell / "case" / "test_data_set_0"
    case.mkdir(parents=True)
    for shape, name, content, expected in (
        ((1, 3, "H", "W"), "input_0.tif", tiff_bytes(COLOUR), as_input(COLOUR)),
        (VOLUME, "input_0.nii", nifti_bytes(SCAN, scaling=(2, 1)), np.float32(SCAN * 2 + 1)[None, None]),
    ):
        onnx.save(identity(shape), shell / "case" / "model.onnx")
        (case / name).write_bytes(content)
        np.save(case / "output_0.npy", expected)
        assert "pass" in shell.ok("check", "case")
        assert "x".join(map(str, expected.shape)) in shell.ok(
            "bench", "case/model.onnx", "--input", case / name, "--seconds", 0.001
        )
        (case / name).unlink()
    shell.model(layers((1, 3, 16, 16), conv(8), conv(3)))
    (shell / "examples").mkdir()
    for name in ("plain.tif", "lossy.webp", "lossless.webp", "palette.bmp"):
        (shell / "examples" / name).write_bytes(pictures_of_each_format()[name])
    assert shell.call("quantise", "model.onnx", "--inputs", "examples", "-o", "small.onnx").returncode == 0
