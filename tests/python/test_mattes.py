"""--cutout, --class and --stretch, and that run_image gives what the command does."""

import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import diabolo
from command_line import FREE, as_input, conv, identity, layers, pixels, png_bytes, up, whole
from conftest import load, make_model
from sample_files import y4m_bytes
from vision_cases import giving, node

PICTURE = pixels(24, 36)


def scorer(classes, *endings, shape=FREE, gain=3):
    """A 3 x 3 convolution and then some operators, each as (name, attributes)."""
    weights = np.random.default_rng(2).normal(0, gain / 3, (classes, 3, 3, 3)).astype(np.float32)
    nodes = [node("Conv", ["x", "w"], ["t0"], pads=[1] * 4)]
    nodes += [node(op, [f"t{i}"], [f"t{i + 1}"], **attributes) for i, (op, attributes) in enumerate(endings)]
    return make_model(nodes, {"x": (np.float32, shape)}, None, {"w": weights})


def odds(classes):
    powers = np.exp(whole(scorer(classes), as_input(PICTURE))[0])
    return powers / powers.sum(0) if classes > 1 else powers / (1 + powers)


def near(levels, shares, white=255):
    return levels.shape == shares.shape and np.abs(levels - white * shares).max() <= 0.5 + white * 1e-5


SIGMOID = ("Sigmoid", {})


@pytest.mark.parametrize("endings", [[], [("Softmax", {"axis": 1})], [("LogSoftmax", {"axis": 1})]])
def test_one_class_is_its_probability(endings):
    model = load(scorer(3, *endings))
    assert near(model.run_image(PICTURE, class_=2), odds(3)[2])
    assert near(model.run_image(PICTURE, class_="Sky", labels=["road", "air, sky", "car"], depth=16), odds(3)[1], 65535)
    weights = 1 - odds(3)[0]
    assert near(model.run_image(PICTURE, cutout=True, palette=True)[..., 3], weights * (weights >= 0.01))


def test_classes_of_one_channel(shell):
    assert near(load(scorer(1, SIGMOID)).run_image(PICTURE, class_=0), 1 - odds(1)[0])
    assert near(load(scorer(1)).run_image(PICTURE, class_=1, logits=True), odds(1)[0])
    numbers = load(scorer(5, ("ArgMax", {"axis": 1, "keepdims": 0})))
    assert near(numbers.run_image(PICTURE, class_=3), odds(5).argmax(0) == 3)
    assert near(numbers.run_image(PICTURE, cutout=True)[..., 3], odds(5).argmax(0) > 0)
    shell.model(scorer(2), {"diabolo.mask_values": "0=0,128=1", "names": "['wall', 'door']"})
    assert near(shell.run(PICTURE, "--class", "door"), odds(2)[1])


def test_a_cutout_keeps_the_photo(shell):
    shell.model(scorer(1, SIGMOID, shape=(1, 3, 8, 8)))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(PICTURE).save(shell / "photo.png", icc_profile=profile)
    expected = np.dstack([PICTURE, shell.run("photo.png", "--fit", "resize")])
    assert expected[..., 3].min() > 3
    for name in ("out.png", "out.tif", "out.webp"):
        assert np.array_equal(shell.run("photo.png", "--cutout", to=name)[..., 3], expected[..., 3])
        with Image.open(shell / name) as written:
            assert written.info["icc_profile"] == profile
    assert np.array_equal(shell.run("photo.png", "--cutout"), expected)
    assert "JPEG has no alpha" in shell.refused("run", "model.onnx", "photo.png", "-o", "out.jpg", "--cutout")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_cutout_holds_nothing_of_the_background(dtype, channels):
    white, picture = np.iinfo(dtype).max, np.atleast_3d(pixels(6, 4, channels) | 128).astype(dtype)
    picture *= white // 255
    model = load(giving({"y": np.broadcast_to([0, 0.009, 0.02, 1], (1, 1, 6, 4))}, (1, 3, 6, 4)))
    cut = model.run_image(picture, cutout=True)
    assert (cut[:, :2, :-1] == white).all() and not cut[:, :2, -1].any()
    assert np.array_equal(cut[:, 2:, :-1], picture[:, 2:, :3]) and cut[:, 2:, -1].all()


@pytest.mark.parametrize(("options", "form"), [(["--cutout"], "PNG"), ([], "PNG"), (["--format", "jpg"], "JPEG")])
def test_a_piped_jpeg_gives_an_exact_mask(shell, options, form):
    shell.model(scorer(2))
    Image.fromarray(PICTURE).save(shell / "in.jpg")
    words = [shell.command, "run", "model.onnx", "-", "-o", "-", *options]
    done = subprocess.run(words, cwd=shell.folder, input=(shell / "in.jpg").read_bytes(), capture_output=True)
    shell.ok("run", "model.onnx", "in.jpg", "-o", f"out.{form}", *options)
    assert done.stdout == (shell / f"out.{form}").read_bytes()


@pytest.mark.parametrize(
    "options", [{}, {"cutout": True, "class_": 1}, {"stretch": True, "class_": 1, "size": (90, 70)}]
)
def test_large_pictures_are_the_same_on_any_threads(options):
    picture, model = pixels(259, 270, 4), layers(FREE, conv(3, 1, 0))
    alone, shared = (load(model, threads=threads).run_image(picture, **options) for threads in (1, 3))
    assert np.array_equal(alone, shared)


def test_a_pillow_image_gives_its_colours():
    for picture in (Image.fromarray(PICTURE).quantize(9), Image.fromarray(PICTURE).convert("CMYK")):
        assert np.array_equal(load(identity()).run_image(picture), picture.convert("RGB"))


def test_a_cutout_multiplies_alpha():
    model = load(giving({"y": np.full((1, 1, 4, 4), 0.25)}))
    for picture in (pixels(9, 7, 4) | 4, pixels(9, 7, 2) | 4, (pixels(9, 7, 4) | 4).astype(np.uint16) * 251):
        cut = model.run_image(picture, cutout=True)
        assert np.array_equal(cut[..., :-1], picture[..., :-1]) and near(cut[..., -1], picture[..., -1] / 4, 1)


@pytest.mark.parametrize("shape", [(1, 1, 6, 9), (1, 6, 9), (1, 5, 11), (5, 11), (1, 48, 80)])
def test_a_map_of_any_range_and_size(shell, shape):
    depths = np.random.default_rng(0).normal(-300, 900, shape).astype(np.float32)
    shell.model(giving({"depth": depths}, (1, 3, 12, 18)))
    resized = np.asarray(Image.fromarray(depths.squeeze()).resize((36, 24), Image.Resampling.BILINEAR))
    assert near(shell.run(PICTURE, "--stretch", "--depth", 16), (resized - resized.min()) / np.ptp(resized), 65535)


def test_stretching_a_channel_an_array_and_a_flat_map(shell):
    model = shell.model(scorer(2))
    values = whole(model, as_input(PICTURE))[0, 1]
    np.save(shell / "in.npy", as_input(PICTURE))
    for source in (PICTURE, "in.npy"):
        assert near(shell.run(source, "--stretch", "--class", 1), (values - values.min()) / np.ptp(values))
    assert not load(giving({"y": np.full((1, 4, 4), 7.0)})).run_image(PICTURE, stretch=True).any()


@pytest.mark.parametrize("options", [{"cutout": True}, {"class_": 1}, {"stretch": True, "class_": 0, "cutout": True}])
def test_tiles_give_what_one_run_does(options):
    model, picture = load(layers(FREE, conv(4, stride=2), conv(2))), pixels(70, 90, 4) | 1
    tiled = model.run_image(picture, fit="tile", tile=32, **options)
    assert np.abs(tiled.astype(int) - model.run_image(picture, **options)).max() <= 1


def test_tiled_files_and_videos(shell):
    model = shell.model(scorer(1, SIGMOID))
    picture = pixels(48, 64, 4)
    tifffile.imwrite(shell / "in.tif", picture, tile=(16, 16), extrasamples=["unassalpha"])
    assert np.array_equal(shell.run("in.tif", "--cutout", to="out.tif"), load(model).run_image(picture, cutout=True))
    (shell / "in.y4m").write_bytes(y4m_bytes([[pixels(8, 8, 1)] * 3] * 2, "F25:1 C444"))
    shell.ok("run", "model.onnx", "in.y4m", "-o", "out.y4m", "--cutout")
    assert b"C444alpha" in (shell / "out.y4m").read_bytes()


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (identity(), "--cutout", "choose one with --class, or give --palette"),
        (identity((1, 1, "T")), "", "for a sound and not for a picture"),
        (identity(), "more.png", 'no output is left for "more.png"'),
        (scorer(2), "--stretch", "choose one with --class"),
        (giving({"y": np.ones((1, 5, 11))}), "", "if it is a map, give --stretch"),
        (scorer(2), "--class 2", "no class 2"),
        (scorer(2), "--class cat", "no names"),
        (scorer(2), "--class b --labels names", "names for 3"),
        (scorer(2), "--class 1 --out-scale 9", "--out-scale cannot take effect"),
        (scorer(1), "--stretch --logits", "--logits cannot take effect"),
        (scorer(1), "--labels names", "--labels cannot take effect"),
        (giving({"y": np.full((1, 1, 4, 4), 200.0)}), "--cutout", "for 0 to 255"),
        (giving({"y": np.full((1, 1, 4, 4), np.inf)}), "--stretch", "infinity"),
    ],
)
def test_refusals(shell, model, options, words):
    shell.model(model)
    Image.fromarray(PICTURE).save(shell / "in.png")
    (shell / "names").write_text("a\nb\nc\n")
    assert words in shell.refused("run", "model.onnx", "in.png", "-o", "out.png", *options.split())


@pytest.mark.parametrize(
    ("model", "picture", "words", "options"),
    [
        (layers((1, 3, 16, 16), up(3)), pixels(20, 30, 4), "", {}),
        (layers((1, 1, "H", "W"), conv(1)), pixels(20, 30, 1), "--fit tile --tile 16", {"fit": "tile", "tile": 16}),
        (
            scorer(5),
            PICTURE,
            "--bgr --mean .1,.2,.3 --size 20x12",
            {"bgr": True, "mean": (0.1, 0.2, 0.3), "size": (20, 12)},
        ),
    ],
)
def test_run_image_gives_the_commands_bytes(shell, model, picture, words, options):
    (shell / "in.png").write_bytes(png_bytes(picture))
    made = load(shell.model(model)).run_image(np.asfortranarray(picture), **options)
    assert made.dtype == np.uint8 and np.array_equal(made, shell.run("in.png", *words.split()))


def test_run_image_with_several_inputs_and_bad_arguments():
    inputs = {"x": (np.float32, FREE), "gain": (np.float32, (1,))}
    model = load(make_model(node("Mul", ["x", "gain"], ["y"]), inputs))
    assert np.array_equal(model.run_image({"x": PICTURE, "gain": np.float32([1])}), PICTURE)
    for options, words in (
        ({"colour": 1}, "colour"),
        ({"fit": "resize", "tile": 64}, "tile cannot"),
        ({"labels": 3}, "labels"),
    ):
        with pytest.raises(diabolo.Error, match=words):
            load(identity()).run_image(PICTURE, **options)
    with pytest.raises(diabolo.Error, match="height, width, channels"):
        load(identity()).run_image(PICTURE[None])


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_a_pillow_image_is_turned_upright_as_its_file_is(shell, name):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(PICTURE).save(shell / name, exif=tags)
    model = load(shell.model(identity()))
    with Image.open(shell / name) as picture:
        assert np.array_equal(model.run_image(picture), np.rot90(PICTURE, -1))
    assert np.array_equal(shell.run(name), np.rot90(PICTURE, -1))
    with pytest.raises(diabolo.Error, match="found a path"):
        model.run_image(shell / name)


def test_a_mean_in_levels_needs_its_scale():
    with pytest.raises(diabolo.Error, match="give scale=1"):
        load(identity()).run_image(PICTURE, mean=127, std=128)
    found = load(identity()).run_image(PICTURE, scale=1, mean=127, std=128, denormalize=True)
    assert np.array_equal(found, PICTURE)


def test_a_scale_is_not_taken_for_the_enlargement(shell):
    shell.model(layers(FREE, up(3)), {"diabolo.out_scale": "255"})
    Image.fromarray(PICTURE).save(shell / "in.png")
    assert "is not the enlargement" in shell.refused("run", "model.onnx", "in.png", "-o", "out.png", "--scale", 2)
