"""`diabolo run` gives a picture that is as faithful as its input, or says why it cannot."""

import re

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from command_line import FREE, as_input, as_pixels, conv, identity, layers, pixels, png_bytes, whole
from conftest import make_model

GREY = ("N", 1, "H", "W")


def chain(shape, *steps):
    """Each step is an operator, its further inputs, and perhaps a dict of attributes."""
    nodes, constants = [], {}
    for i, (op, *operands) in enumerate(steps):
        attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
        names = ["" if value is None else f"c{i}_{j}" for j, value in enumerate(operands)]
        constants |= {name: np.asarray(value, np.float32) for name, value in zip(names, operands) if name}
        source, result = f"t{i - 1}" if i else "x", "y" if i == len(steps) - 1 else f"t{i}"
        nodes.append(helper.make_node(op, [source, *names], [result], **attributes))
    return make_model(nodes, {"x": (np.float32, shape)}, None, constants)


def affine(gain, offset=0):
    return ("Mul", gain), ("Add", offset)


def enlarge(factor=2, mode="linear"):
    return "Resize", None, [1, 1, factor, factor], {"mode": mode}


TO_GREY = ("Conv", np.full((1, 3, 1, 1), 1 / 3))


def refusal(shell, picture, *options):
    Image.fromarray(picture).save(shell / "in.png")
    return shell.refused("run", "model.onnx", "in.png", "-o", "new.png", *options)


def depth_of(path):
    return path.read_bytes()[24]


@pytest.mark.parametrize("shape", [GREY, (1, 1, 8, 24)], ids=["whole", "tiled"])
def test_the_output_has_the_inputs_depth(shell, shape):
    shell.model(chain(shape, enlarge(mode="nearest")))
    ramp = np.tile(np.arange(256, dtype=np.uint16) * 16, (4, 1))
    assert np.array_equal(shell.run(ramp), ramp.repeat(2, 0).repeat(2, 1))
    assert shell.run(ramp, "--depth", 8).dtype == shell.run(pixels(4, 9, 1)).dtype == np.uint8


def test_the_deepest_of_several_pictures_gives_the_depth(shell):
    shell.model(make_model(helper.make_node("Max", ["a", "b"], ["y"]), dict.fromkeys("ab", (np.float32, FREE))))
    (shell / "a.png").write_bytes(png_bytes(pixels(4, 4)))
    (shell / "b.png").write_bytes(png_bytes(pixels(4, 4) * np.uint16(200)))
    for second, depth in (("a.png", 8), ("b.png", 16)):
        shell.ok("run", "model.onnx", "a.png", second, "-o", "out.png")
        assert depth_of(shell / "out.png") == depth


def squares(hidden):
    """A white square and a red one, on transparency that hides these colours."""
    picture = np.zeros((20, 40, 4), np.uint8)
    picture[..., :3] = hidden
    picture[5:14, 4:13], picture[5:14, 25:34] = 255, (255, 0, 0, 255)
    return picture


@pytest.mark.parametrize(
    ("shape", "options"),
    [(FREE, []), ((1, 3, 16, 16), []), ((1, 3, 14, 26), ["--fit=resize"]), (GREY, []), ((1, 4, "H", "W"), [])],
)
def test_hidden_colours_never_show(shell, shape, options):
    shell.model(chain(shape, enlarge()))
    found = shell.run(squares(0), *options)
    assert np.array_equal(found, shell.run(squares(pixels(20, 40)), *options))
    for half, colour in zip(np.hsplit(found, 2), ((255, 255, 255), (255, 0, 0))):
        assert half[0, 0, 3] == 0 and half[19, 18, 3] == 255
        assert (half[half[..., 3] > 0, :3] == colour).all()


def test_a_picture_with_nothing_visible_stays_so(shell):
    shell.model(identity())
    assert not shell.run(pixels(5, 6, 4) * np.uint8([1, 1, 1, 0])).any()


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_a_mask_is_made_from_the_picture_as_a_viewer_shows_it(shell, ink, paper):
    shell.model(chain(FREE, TO_GREY), {"diabolo.mask_values": "0=0,255=1"})
    picture = pixels(1, 3, 4)
    picture[0, 1:, :3], picture[0, :, 3] = ink, (0, 51, 255)
    assert shell.run(picture).tolist() == [[paper, paper + (ink - paper) // 5, ink]]


def test_a_grey_denoiser_keeps_transparency(shell):
    shell.model(layers(GREY, conv(1)))
    picture = pixels(9, 8, 2)
    assert np.array_equal(shell.run(picture)[..., 1], picture[..., 1])


PICTURE_MODELS = {
    "colour": (3, [("Identity",)]),
    "grey": (1, [("Identity",)]),
    "grey negative": (1, affine(-1, 1)),
    "grey through a sigmoid": (1, [*affine(4.4, -2.2), ("Sigmoid",)]),
    "colouriser": (1, [("Conv", np.reshape([1, 0.8, 0.5], (3, 1, 1, 1)))]),
    "colour to grey": (3, [TO_GREY]),
    "binariser": (3, [TO_GREY, ("Greater", 0.4993), ("Cast", {"to": 1})]),
    "with alpha": (4, [("Identity",)]),
}


@pytest.mark.parametrize("name", PICTURE_MODELS)
@pytest.mark.parametrize("size", [(45, 70), (7, 50), (18, 32)])
def test_a_picture_model_of_fixed_size_loses_no_resolution(shell, name, size):
    channels, steps = PICTURE_MODELS[name]
    model = shell.model(chain((1, channels, 18, 32), *steps))
    picture = pixels(*size, channels) | 1
    assert np.abs(np.atleast_3d(shell.run(picture)) - as_pixels(whole(model, as_input(picture)))).max() <= 1


def test_a_recorded_option_costs_no_resolution(shell):
    shell.model(identity((1, 3, 18, 32)), {"diabolo.bgr": "true"})
    assert np.array_equal(shell.run(pixels(45, 70)), pixels(45, 70))


def test_a_grey_denoiser_keeps_the_colour(shell):
    shell.model(chain(GREY, ("Add", 4 / 255)))
    assert np.array_equal(shell.run(photo()), photo() + 4)
    assert shell.run(photo(), "--no-luma").ndim == 2


def test_a_model_of_16_bits_keeps_them(shell):
    model = identity(GREY, np.uint16)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    shell.model(model)
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64) * 16 + 3
    assert np.array_equal(shell.run(ramp), ramp)
    assert np.array_equal(shell.run(pixels(5, 6, 1)), pixels(5, 6, 1).squeeze())


SEGMENTERS = {
    "odds from colour": (3, [TO_GREY, ("Sigmoid",)], {}),
    "odds from grey": (1, [*affine(20, -10), ("Sigmoid",)], {}),
    "logits from grey": (1, affine(20, -10), {}),
    "recorded logits": (1, [("Identity",)], {"diabolo.logits": "true"}),
    "softmax": (3, [("Softmax", {"axis": 1})], {}),
    "three recorded classes": (3, [("Identity",)], {"diabolo.palette": "true"}),
    "four classes from four channels": (4, affine(20, -10), {}),
    "recorded fit": (3, [("Identity",)], {"diabolo.fit": "resize"}),
}


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_of_fixed_size_sees_the_whole_picture(shell, name):
    channels, steps, metadata = SEGMENTERS[name]
    shell.model(chain((1, channels, 18, 32), *steps), metadata)
    assert shell.run(pixels(45, 70), to="out.npy").shape[2:] == (18, 32)
    assert np.array_equal(shell.run("in.png"), shell.run("in.png", "--fit", "resize"))


def test_class_numbers_are_stretched_without_mixing(shell):
    shell.model(chain((1, 3, 1, 2), ("ArgMax", {"axis": 1})))
    picture = np.uint8([[[255, 0, 0]] * 4 + [[0, 0, 255]] * 4])
    assert shell.run(picture, "--out-scale", 1).tolist() == [[0] * 4 + [2] * 4]


def test_a_fixed_size_may_enlarge_by_a_half(shell):
    model = shell.model(chain((1, 3, 32, 32), enlarge(1.5)))
    picture = pixels(50, 60)
    assert np.abs(shell.run(picture) - as_pixels(whole(model, as_input(picture))))[:-1, :-1].max() <= 1


def centred(shape):
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["mean"]), helper.make_node("Sub", ["x", "mean"], ["y"])]
    return make_model(nodes, {"x": (np.float32, shape)})


def test_padding_keeps_the_statistics_of_a_small_picture(shell):
    shell.model(centred((1, 3, 32, 32)))
    x = as_input(pixels(8, 8))
    assert np.allclose(shell.run(pixels(8, 8), to="out.npy"), x - x.mean((2, 3), keepdims=True), atol=1e-5)


def test_a_size_shows_whole_pictures_at_it(shell):
    shell.model(identity(), {"diabolo.size": "12x8"})
    assert shell.run(pixels(20, 30), to="out.npy").shape == (1, 3, 8, 12)
    assert shell.run("in.png").shape == (20, 30, 3)
    assert shell.run("in.png", "--size", "auto", to="out.npy").shape == (1, 3, 20, 30)
    assert "not 0x4" in shell.refused("run", "model.onnx", "in.png", "-o", "new.png", "--size", "0x4", status=2)
    shell.model(identity((1, 3, 8, 8)))
    assert "--free-shapes" in refusal(shell, pixels(4, 4), "--size", "12x8")


def test_logits_are_drawn_as_odds(shell):
    shell.model(chain(GREY, *affine(-20, 0.02)), {"diabolo.logits": "true"})
    assert shell.run(np.uint8([[0, 255]])).tolist() == [[129, 0]]


def photo():
    return np.linspace(10, 245, 12 * 20 * 3).astype(np.uint8).reshape(12, 20, 3)


OTHER_RANGES = {
    "0 to 255": (affine(255), {}, "10 to 245"),
    "-1 to 1": (affine(2, -1), {}, "-0.9216 to 0.9216"),
    "0 to 1, against the metadata": (affine(1 / 255), {"Image.NominalPixelRange": "NominalRange_0_255"}, "to 0.9608"),
}


@pytest.mark.parametrize("name", OTHER_RANGES)
@pytest.mark.parametrize("shape", [FREE, (1, 3, 8, 8)], ids=["whole", "tiled"])
def test_another_range_is_refused_with_the_options_that_mend_it(shell, name, shape):
    steps, metadata, seen = OTHER_RANGES[name]
    shell.model(chain(shape, *steps), metadata)
    message = refusal(shell, photo())
    assert 'output "y"' in message and seen in message
    options = [f"{name}={value}" for name, value in re.findall(r"(--out-\w+) ([\d.]+)", message)]
    assert np.array_equal(shell.run(photo(), *options), photo())


def test_other_wrong_ranges_are_refused(shell):
    stars = np.zeros((12, 20, 3), np.uint8)
    stars[3, 4] = 200
    shell.model(chain(FREE, *affine(255)))
    assert re.findall(r"--[\w-]+", refusal(shell, stars)) == ["--out-scale", "--scale", "--bgr"]
    shell.model(chain(FREE, TO_GREY, *affine(3000)))
    assert "--out-scale 0.08" in refusal(shell, photo())
    shell.model(chain(FREE, ("ArgMax", {"axis": 1})))
    assert "--out-scale 1" in refusal(shell, pixels(6, 6))
    shell.model(identity())
    np.save(shell / "x.npy", 255 * as_input(photo()))
    assert "10 to 245" in shell.refused("run", "model.onnx", "x.npy", "-o", "new.png")


SIGNED = ["--mean", 0.5, "--std", 0.5]
IMAGENET = ["--mean", ".485,.456,.406", "--std", ".229,.224,.225"]


@pytest.mark.parametrize("options", [SIGNED, IMAGENET, ["--scale", 1], ["--mean", 0.1]])
def test_an_output_in_the_inputs_units_is_denormalised(shell, options):
    shell.model(identity())
    for picture in (photo(), photo() // 4 + 190, photo() // 200):
        assert np.array_equal(shell.run(picture, *options), picture)


def test_a_tanh_has_the_range_of_a_signed_input(shell):
    shell.model(chain(FREE, ("Mul", 5), ("Tanh",)))
    bright = photo() // 4 + 128
    assert np.abs(shell.run(bright, *SIGNED) - (np.tanh(5 * (bright / 127.5 - 1)) + 1) * 127.5).max() < 0.51


def test_an_output_from_0_to_1_is_not_denormalised(shell):
    shell.model(chain(FREE, *affine(0.5, 0.5)))
    assert np.array_equal(shell.run(photo(), *SIGNED), photo())
    shell.model(identity(), {"diabolo.mean": "0.04"})
    assert np.array_equal(shell.run(photo()), photo() - 10)


def test_a_bright_picture_hides_no_wrong_range(shell):
    shell.model(chain(FREE, *affine(2, -1)))
    assert "--out-offset 127.5" in refusal(shell, photo() // 4 + 190)


def test_the_error_names_the_way_to_undo_a_mean_and_std(shell):
    shell.model(chain(FREE, ("Abs",), ("Neg",)))
    assert "--denormalize" in refusal(shell, photo(), *IMAGENET)
    dark = photo() // 3
    assert np.array_equal(shell.run(dark, *IMAGENET, "--denormalize"), dark)


def test_training_denormalises_its_targets_if_told(shell):
    shell.model(chain(FREE, ("Conv", np.eye(3).reshape(3, 3, 1, 1))))
    (shell / "x").mkdir()
    for i in range(4):
        Image.fromarray(photo() + i).save(shell / f"x/{i}.png")
    words = ["train", "model.onnx", "--inputs", "x", "--targets", "x", "--epochs", 1, "-o", "tuned.onnx", *IMAGENET]
    assert shell.call(*words, "--denormalize").returncode == 0
    (shell / "tuned.onnx").replace(shell / "model.onnx")
    assert np.abs(shell.run(photo()).astype(int) - photo()).max() <= 1


LEGITIMATE = {
    "white, with overshoot": ([*affine(0, 1.1)], []),
    "black, with undershoot": ([*affine(0, -0.05)], []),
    "more contrast": (affine(2, -0.5), []),
    "confident logits": ([TO_GREY, *affine(80, -40)], []),
    "logits of nothing": ([TO_GREY, *affine(1, -12)], []),
    "a stated scale": (affine(255), ["--out-scale", 255]),
}


@pytest.mark.parametrize("name", LEGITIMATE)
def test_legitimate_clipping_is_drawn(shell, name):
    steps, options = LEGITIMATE[name]
    model = shell.model(chain(FREE, *steps))
    assert np.abs(np.atleast_3d(shell.run(photo(), *options)) - as_pixels(whole(model, as_input(photo())))).max() <= 1


def test_a_dark_picture_is_no_wrong_range(shell):
    shell.model(identity(), {"Image.NominalPixelRange": "NominalRange_0_255"})
    assert np.array_equal(shell.run(pixels(5, 5) & 1), pixels(5, 5) & 1)


@pytest.mark.parametrize("shape", [FREE, (1, 3, 8, 8), (1, 1, 8, 8)])
@pytest.mark.parametrize("options", [[], ["--out-scale", 255]])
def test_nan_and_infinity_are_refused(shell, shape, options):
    picture = pixels(20, 20) | 1
    picture[17, 18] = 0
    shell.model(chain(shape, ("Sub", 1e-3), ("Sqrt",)))
    assert 'output "y": it holds NaN' in refusal(shell, picture, *options)
    shell.model(chain(shape, ("Reciprocal",)))
    assert "infinity" in refusal(shell, picture * np.uint8(shape[1] == 3), *options)
    assert np.isinf(shell.run("in.png", to="out.npy")).any()


def test_nan_among_class_scores_is_refused(shell):
    shell.model(chain(FREE, ("Conv", np.float32([1, 1, 1, 1, np.nan, 1]).reshape(2, 3, 1, 1))))
    assert "NaN" in refusal(shell, pixels(4, 4))


@pytest.mark.parametrize("channels", [1, 3])
def test_nan_from_a_test_pattern_is_no_error(shell, channels):
    shell.model(chain((1, channels, 16, 16), ("Sub", 0.9), ("Sqrt",)))
    assert (shell.run(np.full((30, 30, 3), 255, np.uint8), "--fit", "tile") == 81).all()


LINEAR = np.float32([0, 0.0331048, 1])
ONNX_KEYS = [
    ("image.bitmappixelformat", "BGR8", [1, 0.2, 0]),
    ("Image.BitmapPixelFormat", "Rgb8", [0, 0.2, 1]),
    ("Image.BitmapPixelFormat", "Rgba8", [0, 0.2, 1, 1]),
    ("Image.BitmapPixelFormat", "bgra8", [1, 0.2, 0, 1]),
    ("IMAGE.COLORSPACEGAMMA", "linear", LINEAR),
    ("Image.ColorSpaceGamma", "sRGB", [0, 0.2, 1]),
    ("image.nominalpixelrange", "nominalrange_0_255", [0, 51, 255]),
    ("Image.NominalPixelRange", "Normalized_0_1", [0, 0.2, 1]),
    ("Image.NominalPixelRange", "Normalized_1_1", [-1, -0.6, 1]),
    ("Image.NominalPixelRange", "NominalRange_16_235", [16, 59.8, 235]),
]


@pytest.mark.parametrize(("key", "value", "seen"), ONNX_KEYS)
def test_onnx_picture_metadata_is_honoured(shell, key, value, seen):
    shell.model(identity((1, len(seen), "H", "W")), {key: value})
    assert np.allclose(shell.run(np.uint8([[[0, 51, 255]]]), to="out.npy").ravel(), seen, atol=1e-5)
    picture = pixels(6, 7, len(seen)) | 1
    assert np.array_equal(shell.run(picture), picture)


def test_onnx_picture_metadata_settles_free_channels_and_spares_odds(shell):
    shell.model(identity((1, "C", "H", "W")), {"Image.BitmapPixelFormat": "Gray8"})
    assert shell.run(pixels(4, 5), to="out.npy").shape == (1, 1, 4, 5)
    metadata = {"Image.NominalPixelRange": "Normalized_1_1", "Image.ColorSpaceGamma": "Linear"}
    shell.model(chain(FREE, TO_GREY, *affine(0, 0.02), ("Sigmoid",)), metadata)
    assert (shell.run(pixels(4, 5)) == 129).all()


@pytest.mark.parametrize(
    ("key", "value", "dtype"),
    [
        ("Image.BitmapPixelFormat", "Yuv8", np.float32),
        ("Image.BitmapPixelFormat", "Gray8", np.float32),
        ("Image.ColorSpaceGamma", "PQ", np.float32),
        ("Image.NominalPixelRange", "Normalized_0_2", np.float32),
        ("Image.NominalPixelRange", "Normalized_1_1", np.uint8),
    ],
)
def test_onnx_picture_metadata_that_cannot_be_honoured_is_refused(shell, key, value, dtype):
    model = identity(FREE, dtype)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    shell.model(model, {key: value})
    message = refusal(shell, pixels(4, 4))
    assert key in message and value in message


@pytest.mark.parametrize("limit", [40_000, 400_000])
def test_a_picture_beyond_the_plan_limit_is_tiled(shell, limit):
    shell.model(layers(FREE, conv(4), conv(3)))
    expected = shell.run(pixels(200, 210)).astype(int)
    assert np.abs(shell.run("in.png", "--max-plan-bytes", limit) - expected).max() <= 1
    assert "--max-plan-bytes" in refusal(shell, pixels(200, 210), "--max-plan-bytes", limit, "--fit", "pad")


IDLE_OPTIONS = [
    (identity(), ["--fit=resize", "--tile=32"], "new.png"),
    (identity(), ["--fit=pad", "--overlap=2"], "new.png"),
    (identity(), ["--fit=tile", "--size=8x8"], "new.png"),
    (identity(), ["--luma"], "new.png"),
    (identity(), ["--logits"], "new.png"),
    (identity(), ["--rgba"], "new.png"),
    (identity((1, 3, 32, 32)), ["--tile=16"], "new.png"),
    (identity((1, 3, 32, 32)), ["--max-memory=16"], "new.png"),
    (identity(GREY), ["--bgr"], "new.png"),
    (identity(GREY), ["--palette"], "new.png"),
    (identity(GREY), ["--logits", "--out-scale=1"], "new.png"),
    (identity(), ["--out-offset=1"], "new.npy"),
    (identity(), ["--denormalize"], "new.npy"),
    (identity(), ["--palette", "--depth=16"], "new.png"),
    (chain((1, 3, 8, 8), TO_GREY, ("Sigmoid",)), ["--overlap=2"], "new.png"),
]


@pytest.mark.parametrize(("model", "options", "output"), IDLE_OPTIONS, ids=[" ".join(c[1]) for c in IDLE_OPTIONS])
def test_an_option_that_cannot_take_effect_is_refused(shell, model, options, output):
    shell.model(model)
    Image.fromarray(pixels(9, 9)).save(shell / "in.png")
    message = shell.refused("run", "model.onnx", "in.png", "-o", output, *options)
    assert f"{options[-1].split('=')[0]} cannot take effect" in message
