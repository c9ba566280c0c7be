"""`diabolo run` on pictures: values in and out, and fitting a picture to a model."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from command_line import FREE, as_input, as_pixels, conv, identity, layers, pixels, up, whole
from conftest import ROOT, make_model, relative_error


def assert_same_picture(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).max() <= 1


def resized(picture, height, width, how=Image.Resampling.BILINEAR):
    planes = np.atleast_3d(picture).astype(np.float32).transpose(2, 0, 1)
    return np.dstack([Image.fromarray(plane).resize((width, height), how) for plane in planes])


def padded(picture, rows, columns):
    return np.pad(picture, (rows, columns, (0, 0)), mode="edge")


def test_a_picture_comes_back_through_identity(shell):
    shell.model(identity())
    picture = pixels(7, 9)
    assert np.array_equal(shell.run(picture), picture)
    assert np.array_equal(shell.run(picture, "--bgr"), picture)
    assert np.array_equal(shell.run(picture, to="out.npy"), as_input(picture))


def test_scale_mean_and_std_follow_the_tensors_order(shell):
    shell.model(identity())
    picture = pixels(5, 6)
    found = shell.run(picture, "--bgr", "--scale", "1/2", "--mean", "1,2,3", "--std", "4,5,6", to="out.npy")
    assert np.allclose(found[0].transpose(1, 2, 0), (picture[..., ::-1] / 2 - [1, 2, 3]) / [4, 5, 6])


def test_outputs_are_scaled_rounded_and_clipped(shell):
    shell.model(identity((1, 1, 1, 5)))
    np.save(shell / "x.npy", np.float32([[[[-9, 0.24, 0.26, 100, 500]]]]))
    assert shell.run("x.npy", "--out-scale", 2, "--out-offset", 10).tolist() == [[0, 10, 11, 210, 255]]
    assert shell.run("x.npy", "--out-scale", 1, "--depth", 16).tolist() == [[0, 62, 67, 25700, 65535]]


def test_metadata_gives_defaults_that_options_override(shell):
    shell.model(identity(), {"diabolo.scale": "1", "diabolo.mean": "10", "diabolo.bgr": "true"})
    picture = np.uint8([[[20, 30, 40]]])
    assert shell.run(picture, to="out.npy").ravel().tolist() == [30, 20, 10]
    assert shell.run(picture, "--no-bgr", "--mean", 0, to="out.npy").ravel().tolist() == [20, 30, 40]
    shell.model(identity(), {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"})
    assert shell.run(picture, to="out.npy").ravel().tolist() == [40, 30, 20]
    assert np.array_equal(shell.run(picture), picture)
    shell.model(identity(), {"diabolo.std": "wide"})
    assert 'metadata "diabolo.std"' in shell.refused("run", "model.onnx", "in.png", "-o", "new.png")


@pytest.mark.parametrize("shape", [(1, 6, 8, 3), ("N", "H", "W", 3), (3, 6, 8), (6, 8, 3), (2, 3, 6, 8), None])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_any_layout_and_type_of_input(shell, shape, dtype):
    model = identity(shape, dtype)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    shell.model(model)
    assert np.array_equal(shell.run(pixels(6, 8)), pixels(6, 8))


def test_an_output_may_have_the_other_layout(shell):
    node = helper.make_node("Transpose", ["x"], ["y"], perm=[0, 3, 1, 2])
    shell.model(make_model(node, {"x": (np.float32, (1, "H", "W", 3))}))
    assert np.array_equal(shell.run(pixels(6, 8)), pixels(6, 8))


def test_free_channels_are_found_from_the_layers(shell):
    model = layers((1, 1, "H", "W"), conv(3))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "C"
    shell.model(model)
    assert_same_picture(shell.run(pixels(9, 8, 1)), as_pixels(whole(model, as_input(pixels(9, 8, 1)))))


def test_channels_are_converted(shell):
    shell.model(identity((1, 1, "H", "W")))
    assert_same_picture(shell.run(pixels(6, 8), "--no-luma"), np.asarray(Image.fromarray(pixels(6, 8)).convert("L")))
    shell.model(identity((1, 4, "H", "W")))
    assert np.array_equal(shell.run(pixels(6, 8, 4), to="out.npy"), as_input(pixels(6, 8, 4)))


@pytest.mark.parametrize(("classes", "options"), [(2, []), (3, ["--palette"]), (21, [])])
def test_class_scores_give_a_palette_picture(shell, classes, options):
    model = shell.model(layers(FREE, conv(classes, 1, 0)))
    found = shell.run(pixels(12, 10), *options)
    assert np.array_equal(found, whole(model, as_input(pixels(12, 10)))[0].argmax(0))
    assert len(np.unique(found)) > 1
    with Image.open(shell / "out.png") as picture:
        assert picture.getpalette()[:6] == [0, 0, 0, 128, 0, 0]
        colours = np.asarray(picture.convert("RGB"))
    assert np.abs(shell.run("in.png", *options, to="out.jpg") - colours.astype(int)).mean() < 5


def test_more_classes_than_a_palette_holds_give_colours(shell):
    shell.model(identity((1, 300, 1, 2)))
    np.save(shell / "x.npy", np.eye(300, dtype=np.float32)[[1, 257]].T.reshape(1, 300, 1, 2))
    assert shell.run("x.npy").tolist() == [[[128, 0, 0], [128, 0, 32]]]


@pytest.mark.parametrize("size", [(50, 70), (9, 11)])
def test_a_picture_can_be_resized_to_and_back(shell, size):
    shell.model(identity((1, 3, 20, 24)))
    picture = pixels(*size)
    seen = resized(picture, 20, 24)
    assert np.allclose(shell.run(picture, "--fit", "resize", to="out.npy"), as_input(seen), atol=1e-5)
    assert_same_picture(shell.run(picture, "--fit", "resize"), resized(seen, *size))


def test_pad_keeps_the_proportions(shell):
    shell.model(identity((1, 3, 20, 24)))
    assert np.array_equal(shell.run(pixels(9, 11), "--fit", "pad"), pixels(9, 11))
    wide = pixels(20, 48)
    assert np.allclose(shell.run(wide, "--fit", "pad", to="out.npy"), as_input(resized(wide, 10, 24)), atol=1e-5)
    assert shell.run(wide, "--fit", "pad").shape == wide.shape


def with_skip(model):
    """Adds the input to the output, so that only sizes that the strides divide will do."""
    model.graph.node[-1].output[0] = "inner"
    model.graph.node.append(helper.make_node("Mean", ["inner", "x"], ["y"]))
    return model


@pytest.mark.parametrize("wrap", [with_skip, lambda model: model])
@pytest.mark.parametrize("size", [(21, 30), (1, 1), (24, 32)])
def test_a_free_size_is_padded_to_one_that_the_model_takes(shell, wrap, size):
    model = shell.model(wrap(layers(FREE, conv(4, 2, 0, 2), conv(4, 4, 0, 4), up(3, 8, 0, 8))))
    picture = pixels(*size)
    expected = whole(model, as_input(padded(picture, (0, -size[0] % 8), (0, -size[1] % 8))))
    assert_same_picture(shell.run(picture), as_pixels(expected)[: size[0], : size[1]])


# Layers, scale, and the input pixels that they lose on each side.
TILED = {
    "cropping upscaler": ([conv(4, pad=0), conv(4, pad=0), up(3, pad=3)], 2, 3),
    "zero-padded upscaler": ([conv(4, 5, 2), conv(4), up(3, 3, 0, 3)], 3, 0),
    "same size": ([conv(4, 5, 2), conv(3)], 1, 0),
    "cropping": ([conv(4, 5, 0), conv(3, pad=0)], 1, 3),
    "strided": ([conv(4, stride=2), conv(4, stride=2), up(4), up(3)], 1, 0),
    "crop that hides the scale": ([conv(3, 21, 0), up(3, 4, 0, 4)], 4, 10),
}


@pytest.mark.parametrize("name", TILED)
@pytest.mark.parametrize("tile", [48, None], ids=["fixed", "free"])
def test_tiles_give_what_one_run_gives(shell, name, tile):
    specs, scale, lost = TILED[name]
    model = shell.model(layers((1, 3, tile, tile), *specs))
    picture = pixels(100, 132)
    expected = whole(model, as_input(padded(picture, (lost, lost), (lost, lost))))
    assert expected.shape[2:] == (100 * scale, 132 * scale)
    options = ["--fit", "tile", "--tile", 48]
    assert_same_picture(shell.run(picture, *options), as_pixels(expected))
    assert relative_error(shell.run(picture, *options, to="out.npy"), expected) < 1e-4


@pytest.mark.parametrize("size", [(1, 1), (5, 90), (26, 26), (27, 33), (32, 32)])
def test_an_upscaler_tiles_by_default_whatever_the_size(shell, size):
    model = shell.model(layers((1, 3, 32, 32), *TILED["cropping upscaler"][0]))
    picture = pixels(*size)
    assert_same_picture(shell.run(picture), as_pixels(whole(model, as_input(padded(picture, (3, 3), (3, 3))))))


def test_an_array_from_a_picture_of_the_models_size_is_a_plain_run(shell):
    model = shell.model(layers((1, 3, 32, 32), *TILED["cropping upscaler"][0]))
    assert relative_error(shell.run(pixels(32, 32), to="out.npy"), whole(model, as_input(pixels(32, 32)))) < 1e-6


def test_too_little_overlap_shows_seams(shell):
    shell.model(layers(FREE, *TILED["same size"][0]))
    seamless = shell.run(pixels(64, 64)).astype(int)
    assert np.abs(shell.run("in.png", "--fit", "tile", "--tile", 32, "--overlap", 0) - seamless).max() > 20


def test_a_shrinking_model_gives_the_pictures_size_tiled_or_not(shell):
    shell.model(layers(FREE, conv(4, stride=2), conv(3, stride=2)))
    untiled = shell.run(pixels(90, 101))
    assert untiled.shape == (90, 101, 3)
    assert_same_picture(shell.run("in.png", "--fit", "tile", "--tile", 48), untiled)


def test_a_picture_beyond_the_memory_limit_is_tiled_and_blended(shell):
    """Subtracting the mean is global, so each tile differs: that shows the tiling, and must not show seams."""
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["mean"]), helper.make_node("Sub", ["x", "mean"], ["y"])]
    shell.model(make_model(nodes, {"x": (np.float32, FREE)}))
    ramp = np.broadcast_to(np.linspace(0, 255, 1024).astype(np.uint8)[None, :, None], (300, 1024, 3))
    assert np.ptp(shell.run(ramp, to="out.npy")) == pytest.approx(1)
    tiled = shell.run(ramp, "--max-memory", 1, to="out.npy")
    assert tiled.shape == (1, 3, 300, 1024) and np.ptp(tiled) < 0.5
    assert all(np.abs(np.diff(tiled, axis=axis)).max() < 0.01 for axis in (2, 3))


def nearest_upscaler(channels):
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"])
    return make_model(node, {"x": (np.float32, (1, channels, 16, 16))}, None, {"scales": np.float32([1, 1, 2, 2])})


def test_luma_takes_brightness_from_the_model_and_colour_from_the_picture(shell):
    shell.model(nearest_upscaler(1))
    picture = pixels(20, 30) // 4 + 96
    colour = resized(picture, 40, 60, Image.Resampling.BICUBIC)
    weights = [0.299, 0.587, 0.114]
    change = (picture @ weights).repeat(2, 0).repeat(2, 1) - colour @ weights
    assert_same_picture(shell.run(picture), colour + change[..., None])
    assert shell.run(picture, "--no-luma").shape == shell.run(picture[..., 0]).shape == (40, 60)
    shell.model(nearest_upscaler(1), {"diabolo.luma": "false"})
    assert shell.run(picture).shape == (40, 60)
    shell.model(identity((1, 1, "H", "W")))
    assert np.array_equal(shell.run(picture, "--luma"), picture)


def test_an_upscaler_keeps_transparency(shell):
    shell.model(nearest_upscaler(3))
    picture = pixels(20, 30, 4)
    found = shell.run(picture)
    doubled = picture.repeat(2, 0).repeat(2, 1)
    assert np.array_equal(found[doubled[..., 3] > 0, :3], doubled[doubled[..., 3] > 0, :3])
    assert_same_picture(found[..., 3:], resized(picture[..., 3], 40, 60, Image.Resampling.BICUBIC).clip(0, 255))
    assert shell.run(picture, to="out.jpg").shape == (40, 60, 3)


def test_several_inputs_and_outputs(shell):
    nodes = [helper.make_node("Max", ["a", "b"], ["most"]), helper.make_node("Mul", ["a", "gain"], ["scaled"])]
    inputs = {"a": (np.float32, FREE), "b": (np.float32, FREE), "gain": (np.float32, ())}
    shell.model(make_model(nodes, inputs, ["most", "scaled"]))
    a, b = pixels(20, 30), pixels(20, 30, seed=1)
    Image.fromarray(a).save(shell / "a.png")
    Image.fromarray(b).save(shell / "b.png")
    np.save(shell / "gain.npy", 2.0)
    shell.ok(
        "run", "model.onnx", "gain=gain.npy", "a.png", "b.png", "-o", "scaled=s.npy", "m.png", "--fit=tile", "--tile=8"
    )
    assert np.array_equal(Image.open(shell / "m.png"), np.maximum(a, b))
    assert np.array_equal(np.load(shell / "s.npy"), 2 * as_input(a))


def test_a_classifier_gives_an_array_and_no_picture(shell):
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["mean"]), helper.make_node("Flatten", ["mean"], ["y"])]
    shell.model(make_model(nodes, {"x": (np.float32, (1, 3, 8, 8))}))
    assert np.allclose(shell.run(np.full((30, 20, 3), 51, np.uint8), to="out.npy"), [[0.2] * 3])
    assert 'output "y" has shape [1, 3]' in shell.refused("run", "model.onnx", "in.png", "-o", "out.png")
    assert "join tiles" in shell.refused("run", "model.onnx", "in.png", "-o", "new.npy", "--fit", "tile")


def test_free_shapes_runs_the_picture_at_its_own_size(shell):
    shell.model(identity((1, 3, 4, 4)))
    assert np.array_equal(shell.run(pixels(9, 7), "--free-shapes"), pixels(9, 7))


def test_the_demo_doubles_and_sharpens(shell):
    shell.model(onnx.load(ROOT / "demo" / "upscaler.onnx"))
    with Image.open(ROOT / "demo" / "cat.png") as cat:
        smooth = resized(np.asarray(cat), 2 * cat.height, 2 * cat.width, Image.Resampling.BICUBIC)
    found = shell.run(ROOT / "demo" / "cat.png").astype(int)
    assert np.abs(found - smooth).mean() < 3
    assert np.diff(found, axis=1).std() > 1.1 * np.diff(smooth, axis=1).std()


def test_the_c_example_gives_a_picture(command):
    example = [command.parent / "examples" / "run_model", ROOT / "demo" / "upscaler.onnx"]
    header, data = subprocess.run(example, capture_output=True, check=True).stdout.split(b"\n", 1)
    assert header == b"P6 320 240 255" and len(data) == 320 * 240 * 3
    assert all(abs(value - 40) <= 2 for value in data[:3]) and max(data) >= 220


@pytest.mark.parametrize("shape", [FREE, (1, 3, 8, 8), (2, 3, 8, 8)])
def test_items_beyond_those_fed_are_not_lost(shell, shape):
    shell.model(make_model(helper.make_node("Concat", ["x"] * 3, ["y"], axis=0), {"x": (np.float32, shape)}))
    picture, count = pixels(8, 8), 6 if shape[0] == 2 else 3
    for options in ([], ["--fit", "pad"]):
        assert np.array_equal(shell.run(picture, *options, to="out.npy"), as_input(picture).repeat(count, 0))
        message = shell.refused("run", "model.onnx", "in.png", "-o", "new.png", *options)
        assert f"{count} items" in message and ".npy" in message
    shell.refused("run", "model.onnx", "in.png", "-o", "new.npy", "--fit", "tile")
    shell.model(identity(shape))
    assert np.array_equal(shell.run(picture), picture)


def test_arrays_come_with_the_size_that_they_refer_to(shell):
    def notes(source, to, *options):
        return shell.fitted("run", "model.onnx", source, "-o", to, *options)

    (shell / "in").mkdir()
    for name, size in {"a": (8, 32), "b": (8, 32), "c": (12, 16), "d": (6, 16)}.items():
        Image.fromarray(pixels(*size)).save(shell / "in" / f"{name}.png")
    shell.model(make_model(helper.make_node("Flatten", ["x"], ["y"]), {"x": (np.float32, (1, 3, 12, 16))}))
    end = "; coordinates in arrays refer to 16x12"
    assert notes("in", "out", "--format", "npy") == [f"resized from {own} to 16x12{end}" for own in ("32x8", "16x6")]
    end = f"to 16x12, with its corner at 0,0{end}"
    assert notes("in/a.png", "y.pb", "--fit", "pad") == [f"resized from 32x8 to 16x4 and padded {end}"]
    assert notes("in/d.png", "y.npy", "--fit", "pad") == [f"padded from 16x6 {end}"]
    shell.model(identity((1, 3, 12, 16)))
    assert not notes("in/a.png", "y.png", "--fit", "resize")
    assert not notes("in/a.png", "y.npy", "--fit", "tile")
    assert not notes("in/d.png", "y.npy", "--fit", "pad")
