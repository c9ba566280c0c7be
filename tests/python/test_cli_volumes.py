"""`diabolo run` and `run_volume` on scans, stacks and arrays, and on pictures that hold measurements."""

import nibabel
import numpy as np
import pytest
import tifffile
from onnx import helper

import diabolo
from command_line import FREE, conv, identity, layers, pixels, up, whole
from conftest import load, make_model, relative_error
from spatial_networks import Network, noise

AFFINE = np.array([[0, -2, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 7], [0, 0, 0, 1]])


def scorer(classes, size=None, channels=1, rank=3):
    net = Network(rank)
    return net.model(net.conv("x", taken=channels, given=classes), size, channels)


def scores(model, volume):
    """Of [channels, ...]."""
    return whole(model, volume[None].astype(np.float32))[0]


def through(shell, volume, *options, name="nii.gz", **saving):
    source, result = shell / f"in.{name}", shell / f"out.{name}"
    if name == "tif":
        tifffile.imwrite(source, volume, **saving)
    else:
        nibabel.Nifti1Image(volume, AFFINE).to_filename(source)
    shell.ok("run", "model.onnx", source, "-o", result, *options)
    if name == "tif":
        return tifffile.imread(result)
    assert np.array_equal(nibabel.load(result).affine, AFFINE)
    return np.asarray(nibabel.load(result).dataobj)


SCAN = np.int16(100 * noise(20, 13, 17))


@pytest.mark.parametrize("name", ["nii.gz", "tif"])
@pytest.mark.parametrize(("size", "options"), [(None, []), ((8, 8, 8), []), ((32, 32, 32), ["--tile", 8])])
def test_a_scan_gives_class_numbers(shell, name, size, options):
    model = shell.model(scorer(3, size))
    found = through(shell, SCAN, *options, name=name)
    assert found.dtype == np.uint8 and np.array_equal(found, scores(model, SCAN[None]).argmax(0))


def test_options_and_metadata_say_what_enters_and_leaves(shell):
    model = shell.model(scorer(2), {"diabolo.mean": "40", "diabolo.std": "50", "diabolo.mask_values": "0=0,300=1"})
    expected = scores(model, (SCAN[None] - 40) / 50)
    assert np.array_equal(through(shell, SCAN), 300 * expected.argmax(0))
    assert relative_error(through(shell, SCAN, "--values"), np.moveaxis(expected, 0, 3)) < 1e-5
    model = shell.model(scorer(1))
    logits = scores(model, SCAN[None] / 100)[0]
    assert relative_error(through(shell, SCAN, "--scale", 0.01), logits) < 1e-5
    assert relative_error(through(shell, SCAN, "--scale", 0.01, "--logits"), 1 / (1 + np.exp(-logits))) < 1e-5
    assert np.array_equal(through(shell, SCAN, "--scale", 0.01, "--palette"), logits > 0)
    for option in ("--luma", "--depth=16", "--fit=resize", "--bgr"):
        assert "cannot take effect" in shell.refused("run", "model.onnx", "in.nii.gz", "-o", "new.nii", option)
    assert "cannot hold a volume" in shell.refused("run", "model.onnx", "in.nii.gz", "-o", "new.png")


def test_modalities_come_first_or_last_and_each_has_its_mean():
    model, volume = scorer(4, channels=5), noise(5, 9, 7, 8)
    means = np.arange(5.0)
    expected = scores(model, volume - means[:, None, None, None]).argmax(0)
    for given in (volume, np.moveaxis(volume, 0, 3), volume[None]):
        assert np.array_equal(load(model).run_volume(given, mean=means, tile=8), expected)
    refusals = {
        "5 channels": lambda: load(model).run_volume(volume[:4]),
        "each of 5": lambda: load(model).run_volume(volume, mean=(1, 2)),
        "hue": lambda: load(model).run_volume(volume, hue=1),
        "luma cannot take effect": lambda: load(model).run_volume(volume, luma=True),
        "NaN": lambda: load(model).run_volume(volume * np.nan),
    }
    for words, call in refusals.items():
        with pytest.raises(diabolo.Error, match=words):
            call()


def test_a_model_may_have_its_channels_last():
    model = make_model(helper.make_node("Neg", ["x"], ["y"]), {"x": (np.float32, (2, 8, 8, 8, 2))})
    volume = noise(2, 9, 5, 11)
    assert np.array_equal(load(model).run_volume(volume), volume.argmin(0))


def test_a_model_of_two_axes_takes_slices(shell):
    model = shell.model(scorer(2, rank=2))
    expected = np.stack([scores(model, SCAN[None, :, :, z]).argmax(0) for z in range(SCAN.shape[2])], -1)
    assert np.array_equal(through(shell, SCAN), expected)
    assert np.array_equal(load(model).run_volume(SCAN, slice_axis=2), expected)
    assert shell.run("in.nii.gz", to="out.npy").shape == (17, 2, 20, 13)
    shell.model(layers(FREE, up(3)))
    pages = np.stack([pixels(9, 7, seed=seed) for seed in range(5)])
    assert np.array_equal(through(shell, pages, name="tif"), [shell.run(page) for page in pages])
    assert shell.run("in.tif", to="out.npy").shape == (5, 3, 18, 14)


@pytest.mark.parametrize("size", [(101,), (45, 38), (21, 9, 30)], ids=len)
def test_arrays_give_a_plain_runs_values_with_or_without_unit_axes(shell, size):
    net = Network(len(size))
    strided = net.conv("x", taken=1, strides=[2] * net.rank)
    model = shell.model(net.model(net.resize(net.valid(strided), 2, "nearest"), channels=1))
    x = noise(1, 1, *size)
    for given, options in ((x, []), (x, ["--tile", 16]), (x[0, 0], []), (x[0], ["--tile", 16])):
        np.save(shell / "x.npy", given)
        assert relative_error(shell.run("x.npy", *options, to="y.npy"), whole(model, x)) < 1e-5


def test_a_batch_of_arrays_is_tiled_for_a_fixed_size(shell):
    model = shell.model(scorer(2, (16, 16), rank=2))
    x = noise(3, 1, 40, 21)
    np.save(shell / "x.npy", x)
    assert relative_error(shell.run("x.npy", to="y.npy"), whole(model, x)) < 1e-5


def test_a_row_of_features_is_not_tiled(shell):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    shell.model(make_model(node, {"x": (np.float32, (1, 16))}, None, {"w": noise(16, 16)}))
    np.save(shell / "x.npy", noise(1, 20))
    assert "expected [1, 16]" in shell.refused("run", "model.onnx", "x.npy", "-o", "y.npy")


@pytest.mark.parametrize(("dtype", "channels"), [("f4", 1), ("i2", 3), ("u4", 1), ("f4", 2), ("f8", 4), ("u2", 7)])
def test_a_picture_of_any_type_and_channels_comes_back(shell, dtype, channels):
    shell.model(identity((1, channels, 8, 8)))
    picture = (9000 * abs(noise(12, 21, channels)) - (300 if dtype[0] != "u" else 0)).astype(dtype).squeeze()
    saving = {"photometric": "rgb" if channels == 3 else "minisblack", "planarconfig": "contig"}
    found = through(shell, picture, name="tif", **saving)
    assert found.dtype == (np.uint16 if dtype == "u2" else np.float32) and relative_error(found, picture) < 1e-6
    options = ["--scale", "1/255" if dtype == "u2" else 0.001, "--mean", ",".join(["0.5"] * channels)]
    options += ["--denormalize"] * (dtype == "u2")
    assert relative_error(through(shell, picture, *options, name="tif", **saving), picture) < 1e-6


def test_bands_give_classes_or_their_scores(shell):
    model, picture = shell.model(scorer(2, channels=5, rank=2)), noise(9, 11, 5)
    expected = scores(model, np.moveaxis(picture, 2, 0))
    saving = {"name": "tif", "photometric": "minisblack", "planarconfig": "contig"}
    assert np.array_equal(through(shell, picture, **saving), expected.argmax(0))
    assert relative_error(through(shell, picture, "--values", **saving), np.moveaxis(expected, 0, 2)) < 1e-5
    shell.model(identity())
    assert "5 channels" in shell.refused("run", "model.onnx", "in.tif", "-o", "new.tif")
    assert relative_error(through(shell, pixels(4, 5), "--depth", 32, name="tif"), pixels(4, 5) / 255) < 1e-6
    tifffile.imwrite(shell / "in.tif", np.float32(pixels(4, 5) / 255), photometric="rgb")
    assert np.array_equal(shell.run("in.tif"), pixels(4, 5))


STREAMED = {
    "enlarged": (layers(FREE, conv(4), up(3)), []),
    "shrunk": (layers(FREE, conv(4, stride=2), conv(3, stride=2)), []),
    "classes": (layers(FREE, conv(5, stride=2)), []),
    "grey": (layers((1, 1, "H", "W"), conv(1)), []),
    "resized": (layers((1, 3, 24, 24), conv(3)), ["--fit", "resize"]),
}


@pytest.mark.parametrize("name", STREAMED)
def test_a_picture_that_is_read_and_written_in_pieces_gives_what_a_whole_one_does(shell, name):
    model, options = STREAMED[name]
    shell.model(model)
    picture = pixels(300, 277, 4) | np.uint8([0, 0, 0, 128])
    expected = shell.run(picture, *options).astype(int)
    options = options or ["--max-memory", 1]
    found = through(shell, picture, *options, name="tif", tile=(32, 32), extrasamples=["unassalpha"])
    assert found.shape == expected.shape and np.abs(found - expected).max() <= (name != "classes")


@pytest.mark.parametrize(("classes", "wanted", "size"), [(3, 2, None), (3, 0, (8, 8, 8)), (1, 1, None), (1, 0, None)])
def test_one_class_of_a_scan_is_its_probability(shell, classes, wanted, size):
    model, scan = shell.model(scorer(classes, size)), np.float32(SCAN / 100)
    powers = np.exp(scores(model, scan[None]))
    powers = powers if classes > 1 else np.stack([np.ones(scan.shape), powers[0]])
    found = through(shell, scan, "--class", wanted)
    assert found.dtype == np.float32 and np.allclose(found, (powers / powers.sum(0))[wanted], atol=1e-5)
    assert np.array_equal(load(model).run_volume(scan, class_=wanted), found)
    assert "no class 3" in shell.refused("run", "model.onnx", "in.nii.gz", "-o", "new.nii", "--class", 3)
