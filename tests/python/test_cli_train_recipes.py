"""The options of the loop, and training from scans, stacks, deep pictures and sounds."""

import re

import nibabel
import numpy as np
import pytest
import tifffile
from onnx import helper
from PIL import Image

from command_line import wav_bytes
from training_cases import (
    ARRAYS,
    PAIRS,
    blocks,
    linear,
    metadata_of,
    pointwise,
    read_log,
    save_folder,
    save_pairs,
    segmenter,
    weights_of,
)

SUFFIXED = ("train", "model.onnx", "--inputs", "x", "--target-suffix", "_mask", "-o", "out.onnx")


def score_in(output):
    return float(re.search(r"([-\d.]+) after", output)[1])


def iou(found, wanted):
    return (found & wanted).sum() / (found | wanted).sum()


def save(path, array):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".gz":
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, photometric="minisblack")
    elif path.suffix == ".npy":
        np.save(path, array)
    else:
        Image.fromarray(array).save(path)


@pytest.mark.parametrize("extension", ["nii.gz", "tif", "npy"])
def test_scans_of_different_sizes_are_scored_as_run_segments_them(shell, rng, extension):
    shell.model(pointwise(3, [0, 0.1], [0, 0]))
    for folder, count in (("x", 3), ("held", 1)):
        for i in range(count):
            mask = np.zeros((9 + i, 14 - 3 * i, 11), np.uint8)
            mask[2:7, 1:6, 3:9] = 1
            scan = (rng.normal(-900, 150, mask.shape) + 600.0 * mask).astype(np.int16)
            save(shell / f"{folder}/ct.{i}.{extension}", scan[None] if extension == "npy" and i else scan)
            save(shell / f"{folder}/ct.{i}_mask.{extension}", mask)
    output = shell.ok(
        *SUFFIXED, "--validation-inputs", "held", "--normalise", "--crop", 10, "--lr", 0.5, "--epochs", 15
    )
    assert "cropped or padded to 10x10x10" in output and "on 1 held-out example" in output
    shell.ok("run", "out.onnx", f"held/ct.0.{extension}", "-o", "mask.nii.gz")
    drawn = np.asarray(nibabel.load(shell / "mask.nii.gz").dataobj)
    assert 0.7 < score_in(output) == pytest.approx(iou(drawn == 1, mask == 1), abs=1e-4)


def test_the_scale_of_pictures_is_recorded_when_it_is_stated_for_scans(shell, rng):
    shell.model(pointwise(3, [0, 1], [0, -0.5]))
    scan = rng.integers(0, 256, (6, 6, 6), np.uint8)
    save(shell / "x/ct.nii.gz", scan)
    save(shell / "x/ct_mask.nii.gz", (scan > 127).astype(np.uint8))
    shell.ok(*SUFFIXED, "--scale", "1/255", "--epochs", 1)
    shell.ok("run", "out.onnx", "x/ct.nii.gz", "-o", "mask.nii.gz")
    assert iou(np.asarray(nibabel.load(shell / "mask.nii.gz").dataobj) == 1, scan > 127) > 0.95


@pytest.mark.parametrize(("extension", "dtype"), [("png", np.uint16), ("tif", np.float32), ("npy", np.float32)])
def test_a_normalised_model_runs_on_the_same_values_in_any_file(shell, extension, dtype):
    shell.model(segmenter(2))
    pictures, labels = blocks(4)
    deep = 3000 + 4 * pictures.astype(np.uint16)
    for i in range(4):
        save(shell / f"x/{i}.{extension}", deep[i].astype(dtype))
        save(shell / f"x/{i}_mask.{'npy' if extension == 'npy' else 'png'}", labels[i])
    assert score_in(shell.ok(*SUFFIXED, "--normalise", "--lr", 0.05, "--epochs", 20)) > 0.95
    results = []
    for name, values in (("a.png", deep[0]), ("a.tif", deep[0].astype(np.float32)), ("a.npy", deep[0][None, None])):
        save(shell / name, values)
        shell.ok("run", "out.onnx", name, "-o", "scores.npy")
        results.append(np.load(shell / "scores.npy"))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-4)
    assert iou(results[0][0].argmax(0) == 1, labels[0] == 1) > 0.9


def test_suffixes_pair_files_across_folders(shell):
    shell.model(segmenter(2))
    save_pairs(shell, 12)
    shell.ok(*PAIRS, "--epochs", 1)
    expected = weights_of(shell / "out.onnx")
    for path in list((shell / "y").iterdir()):
        path.rename(path.with_stem(path.stem + "_mask"))
    assert "--target-suffix" in shell.refused(*PAIRS)
    assert 'y holds no file whose name ends in "_seg"' in shell.refused(*PAIRS, "--target-suffix", "_seg")
    shell.ok(*PAIRS, "--epochs", 1, "--target-suffix", "_mask")
    np.testing.assert_equal(weights_of(shell / "out.onnx"), expected)
    (shell / "y/3_mask.png").unlink()
    assert "x/3.png has no file" in shell.refused(*PAIRS, "--target-suffix", "_mask")


def test_sounds_of_different_lengths_are_scored_whole(shell, rng):
    shell.model(pointwise(1, [1], [0]))
    sounds = [rng.uniform(-0.5, 0.5, length).astype(np.float32) for length in (40, 300, 77)]
    for folder, gain in (("x", 1), ("y", 0.5)):
        (shell / folder).mkdir()
        for i, sound in enumerate(sounds):
            (shell / f"{folder}/{i}.wav").write_bytes(wav_bytes(sound * gain, bits=32, is_float=True))
    output = shell.ok(*PAIRS, "--crop", 64, "--lr", 0.02, "--epochs", 3)
    weights = weights_of(shell / "out.onnx")
    error = np.concatenate(sounds) * (weights["w"].item() - 0.5) + weights["b"].item()
    assert weights["w"].item() < 1 and score_in(output) == pytest.approx(-10 * np.log10(np.mean(error**2)), abs=1e-3)


def test_rates_by_pattern(shell):
    shell.model(segmenter(2))
    save_pairs(shell)
    assert "w0 learns at 0" in shell.ok(*PAIRS, "--lr", 0.05, "--lr", "w0=0")
    before, after = weights_of(shell / "model.onnx"), weights_of(shell / "out.onnx")
    assert (before["w0"] == after["w0"]).all() and (before["w1"] != after["w1"]).any()
    assert "--lr" in shell.refused(*PAIRS, "--lr", "absent=0.1")


def test_patience_stops_and_stays_stopped(shell, rng):
    shell.model(linear(np.ones((3, 2))))
    np.save(shell / "x.npy", x := rng.normal(size=(6, 3)).astype(np.float32))
    np.save(shell / "y.npy", x @ np.ones((3, 2), np.float32) + 0.01)
    words = (*ARRAYS, "--lr", 5, "--patience", 2, "--checkpoint", "state", "--resume")
    for _ in range(2):
        assert "Stopped after epoch 2" in shell.ok(*words)
        assert len(read_log(shell)) == 2


def test_all_options_resume_to_the_same_bytes_and_changes_are_refused(shell):
    shell.model(segmenter(2))
    save_pairs(shell, 7)
    changes = {
        "--ema": 0.8,
        "--accumulate": 3,
        "--patience": 9,
        "--zoom": 0.1,
        "--brightness": 0.1,
        "--oversample": 0.2,
    }
    words = (*PAIRS, "--batch-size", 2, "--crop", 8, "--lr", 0.02, "--turns", "--rotate", 9, "--normalise")
    words += ("--ema", 0.9, "--accumulate", 2, "--patience", 5, "--zoom", 0.2, "--brightness", 0.2, "--oversample", 0.5)
    shell.ok(*words, "--epochs", 4, "--threads", 2)
    expected = (shell / "out.onnx").read_bytes(), read_log(shell)
    assert [row["step"] for row in expected[1]] == [2, 4, 6, 8]
    words += ("--checkpoint", "state", "--resume", "--threads", 1)
    shell.ok(*words, "--epochs", 2)
    for option, value in [*changes.items(), ("--lr", "w0=0.1")]:
        assert f"cannot resume: {option}" in shell.refused(*words, option, value)
    shell.ok(*words, "--epochs", 4)
    assert ((shell / "out.onnx").read_bytes(), read_log(shell)) == expected
    assert (shell / "state/best.onnx").read_bytes() == expected[0]


def test_a_budget_is_refused_at_once_with_the_least_that_does(shell):
    shell.model(segmenter(2))
    save_pairs(shell, 4, side=96)
    words = (*PAIRS, "--epochs", 2, "--lr", 0.02)
    assert "--max-memory" in shell.refused(*words, "--max-memory", 1, "--checkpoint", "state")
    refusal = shell.refused(*words, "--max-memory", 1)
    least = int(re.fullmatch(r"diabolo: --max-memory .* at least (\d+) MiB\n", refusal)[1])
    assert shell.refused(*words, "--max-memory", least - 1) == refusal
    shell.ok(*words, "--max-memory", least)
    within = (shell / "out.onnx").read_bytes()
    shell.ok(*words)
    assert (shell / "out.onnx").read_bytes() == within


def test_a_budget_does_not_change_the_score_of_a_model_that_sees_all(shell):
    model = segmenter(2)
    model.graph.node[1].CopyFrom(helper.make_node("InstanceNormalization", ["a", "gamma", "beta"], ["b"]))
    shell.model(model)
    pictures, labels = blocks(1, side=400)
    save_folder(shell / "x", (pictures * np.linspace(0.2, 1, 400)).astype(np.uint8))
    save_folder(shell / "y", labels)
    words = (*PAIRS, "--epochs", 1, "--crop", 16, "--lr", 0.1)
    least = re.search(r"whole examples, .* least (\d+) MiB", shell.refused(*words, "--max-memory", 1))[1]
    assert shell.ok(*words, "--max-memory", least).splitlines()[-1] == shell.ok(*words).splitlines()[-1]


def test_each_band_has_a_range_of_its_own(shell, rng):
    shell.model(segmenter(2, ("N", 9, "H", "W")))
    units = 7.0 ** np.arange(-4, 5)
    for i, mask in enumerate(blocks(2)[1]):
        save(shell / f"x/{i}.tif", np.float32(rng.uniform(1, 2, (9, 16, 16)) * units[:, None, None]))
        save(shell / f"x/{i}_mask.png", mask)
    for _ in range(2):  # The second time, the recorded ranges give way.
        shell.ok(*SUFFIXED, "--normalise", "--epochs", 1)
        for key in ("diabolo.mean", "diabolo.std"):
            np.testing.assert_allclose(np.float64(metadata_of(shell / "out.onnx")[key].split(",")), units, rtol=0.05)
        (shell / "out.onnx").replace(shell / "model.onnx")
    shell.ok("run", "model.onnx", "x/0.tif", "-o", "mask.png")


@pytest.mark.parametrize(
    ("bands", "dtype", "peak"), [(1, "f", 1), (2, "f", 1), (4, "f", 1), (5, "f", 1), (5, "B", 255)]
)
def test_targets_of_any_bands_are_learned_and_run_as_values(shell, bands, dtype, peak):
    shell.model(pointwise(2, [0.5] * bands, [0] * bands))
    picture = blocks(1)[0][0]
    target = (picture[..., None] / 255 * np.linspace(0.8, 0.3, bands) * peak).astype(dtype)
    save(shell / "x/0.png", picture)
    tifffile.imwrite(
        shell / "x/0_mask.tif", target.squeeze(), photometric="minisblack", planarconfig="contig" if bands > 1 else None
    )
    output = shell.ok(*SUFFIXED, "--lr", 0.03, "--crop", 8, "--turns", "--rotate", 5)
    save(shell / "new/0.png", picture)
    shell.ok("run", "out.onnx", "new", "-o", "values")
    error = np.mean((tifffile.imread(shell / "values/0.tif") - target.squeeze() / peak) ** 2)
    assert 20 < score_in(output) == pytest.approx(-10 * np.log10(error), abs=1e-3)


def test_a_volume_of_several_values_is_not_run_as_classes(shell, rng):
    shell.model(pointwise(3, [1, 2], [0, 0]))
    scan = rng.random((6, 7, 8), np.float32)
    save(shell / "x/0.nii.gz", scan)
    save(shell / "x/0_mask.nii.gz", target := np.stack([scan, 2 * scan], -1))
    shell.ok(*SUFFIXED, "--epochs", 1)
    shell.ok("run", "out.onnx", "x/0.nii.gz", "-o", "values.nii.gz")
    np.testing.assert_allclose(nibabel.load(shell / "values.nii.gz").dataobj, target, atol=0.01)


@pytest.mark.parametrize(("extension", "axis", "stacks"), [("tif", 0, 1), ("tif", 0, 5), ("nii.gz", 2, 5)])
def test_a_model_of_two_axes_learns_from_slices(shell, extension, axis, stacks):
    shell.model(segmenter(2))
    pictures, labels = (np.moveaxis(part[..., :12], 0, axis) for part in blocks(25))
    for i, pair in enumerate(zip(np.split(pictures, stacks, axis), np.split(labels, stacks, axis))):
        save(shell / f"x/{i}.{extension}", pair[0])
        save(shell / f"x/{i}_mask.{extension}", pair[1])
    output, held = shell.ok(*SUFFIXED, "--epochs", 2, "--lr", 0.02), 3 if stacks == 1 else 5
    assert f"{25 - held} slices ({held} more are held out)" in output
    shell.ok("run", "out.onnx", f"x/{i}.{extension}", "-o", f"mask.{extension}")
    path = shell / f"mask.{extension}"
    drawn = np.asarray(nibabel.load(path).dataobj) if axis else tifffile.imread(path)
    found, wanted = (part.take(range(-held, 0), axis) > 0 for part in (drawn, labels))
    assert 0.5 < score_in(output) == pytest.approx(iou(found, wanted), abs=1e-4)
    save(shell / f"x/0_mask.{extension}", labels.take(range(7), axis))
    assert "it holds 7 slices, and its input holds" in shell.refused(*SUFFIXED)


def test_options_that_would_do_nothing_are_refused(shell):
    shell.model(segmenter(2))
    save_pairs(shell)
    assert '"w0" matches only what is frozen' in shell.refused(*PAIRS, "--only", "w1", "--lr", "w0=0.1")
    assert "--lora 8 has no effect" in shell.refused(*PAIRS, "--lora", 8)
    assert "w0 learns at 0.1" in shell.ok(*PAIRS, "--lora", 2, "--lr", "w0=0.1", "--epochs", 1)
