"""Masks are learned as classes however they were saved, are drawn back so, and are never guessed at."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from command_line import pixels
from training_cases import ARRAYS, PAIRS, metadata_of, read_log, save_folder, save_pairs, segmenter, weights_of

ONCE = (*PAIRS, "--epochs", 1, "--threads", 1)
RGB = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)
VOC = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], *[[9, 9, 9]] * 252, [224, 224, 192]], np.uint8)


def with_palette(indices, colours):
    picture = Image.fromarray(np.asarray(indices, np.uint8))
    picture.putpalette(np.asarray(colours, np.uint8).tobytes())
    return picture


def reordered(labels, i):
    order = np.roll(np.arange(3), i)
    return with_palette(np.argsort(order)[labels], RGB[order])


def layer(colours):
    return lambda m, _: np.array(colours, np.uint8)[m]


def mask_values(shell):
    return metadata_of(shell / "out.onnx").get("diabolo.mask_values")


def losses(shell):
    return [row["loss"] for row in read_log(shell)]


def drawn(shell, mode=None):
    shell.ok("run", "out.onnx", "x/0.png", "-o", "mask.png")
    picture = Image.open(shell / "mask.png")
    return np.asarray(picture.convert(mode) if mode else picture)


def scores(shell):
    shell.fitted("run", "out.onnx", "x/0.png", "-o", "scores.npy")
    return np.load(shell / "scores.npy")[0]


TWO_CLASSES = {
    "0/255": (lambda m, _: m * 255, "0=0,255=1"),
    "one bit": (lambda m, _: m.astype(bool), "0=0,255=1"),
    "0/65535": (lambda m, _: m.astype(np.uint16) * 65535, "0=0,65535=1"),
    "0/255 in 16 bits": (lambda m, _: m.astype(np.uint16) * 255, "0=0,255=1"),
    "mixed depths": (lambda m, i: m.astype(np.uint16) * 65535 if i % 2 else m * 255, "0=0,255=1,65535=1"),
    "1/2": (lambda m, _: m + 1, "1=0,2=1"),
    "opaque rgba": (layer([[0, 0, 0, 255], [255] * 4]), "0=0,255=1"),
    "red on black": (layer(RGB), "0=0,#ff0000=1"),
    "red on white": (layer([[255] * 3, [255, 0, 0]]), "255=0,#ff0000=1"),
    "alpha alone": (layer([[0, 0, 0, 0], [0, 0, 0, 255]]), "transparent=0,0=1"),
    "overlay": (layer([[9, 8, 7, 0], [0, 0, 255, 100]]), "transparent=0,#0000ff64=1"),
    "green palette": (lambda m, _: with_palette(m, RGB[::2]), "0=0,#00ff00=1"),
    "white first": (lambda m, _: with_palette(1 - m, [[255] * 3, [0] * 3]), "0=0,255=1"),
    "black palette": (lambda m, _: with_palette(m, [[0] * 3] * 2), "0=0,1=1"),
    "a colour to each file": (lambda m, i: with_palette(m, [[0, 0, 0], [200, i, 0]]), "0=0,1=1"),
}
THREE_CLASSES = {
    "0/128/255": (layer([0, 128, 255]), "0=0,128=1,255=2"),
    "colours": (layer(RGB), "0=0,#ff0000=1,#00ff00=2"),
    "palettes in any order": (reordered, "0=0,#ff0000=1,#00ff00=2"),
    "grey palette": (lambda m, _: Image.fromarray(m * 100).convert("P"), "0=0,100=1,200=2"),
    "voc as colours": (layer(VOC), "0=0,#800000=1,#008000=2"),
}


@pytest.mark.parametrize(("channels", "styles"), [(1, TWO_CLASSES), (2, TWO_CLASSES), (3, THREE_CLASSES)])
def test_masks_mean_the_same_however_they_are_saved(shell, channels, styles):
    shell.model(segmenter(channels))
    labels = save_pairs(shell, classes=max(channels, 2))[1]
    labels[:, :4] = 0
    labels[1] = 0  # A file that lacks classes.
    save_folder(shell / "y", labels)
    shell.ok(*ONCE)
    expected = losses(shell), weights_of(shell / "out.onnx")
    for name, (style, values) in styles.items():
        save_folder(shell / "y", [style(mask, i) for i, mask in enumerate(labels)])
        printed = shell.ok(*ONCE, "--cache", 0)
        assert mask_values(shell) == values and f"read as {values}" in printed, name
        assert f"1 {100 * (labels == 1).mean():.1f}%" in printed, name
        np.testing.assert_equal((losses(shell), weights_of(shell / "out.onnx")), expected, name)


@pytest.mark.parametrize(
    ("values", "mode"),
    [
        (np.array([0, 128, 255], np.uint8), None),
        (np.array([0, 1000, 65535], np.uint16), None),
        (RGB, "RGB"),
        (np.array([[0, 0, 0, 0], [0, 0, 255, 100]], np.uint8), None),
        (RGB[:2], "RGB"),
    ],
)
def test_run_draws_the_values_of_the_masks(shell, values, mode):
    shell.model(segmenter(3 if len(values) == 3 else 1))
    save_folder(shell / "y", values[save_pairs(shell, classes=len(values))[1]])
    shell.ok(*PAIRS, "--lr", 0.03, "--batch-size", 2, "--threads", 1)
    found = scores(shell).argmax(0) if len(values) == 3 else (scores(shell)[0] > 0).astype(int)
    assert len(np.unique(found)) == len(values)
    np.testing.assert_equal(drawn(shell, mode), values[found])


@pytest.mark.parametrize("tail", [(), ("Sigmoid",), ("Sigmoid", "Identity")])
def test_one_channel_is_drawn_as_its_probability(shell, tail):
    shell.model(segmenter(tail=tail))
    save_pairs(shell)
    shell.ok(*ONCE)
    assert ("diabolo.logits" in metadata_of(shell / "out.onnx")) == (not tail)
    probability = scores(shell)[0] if tail else 1 / (1 + np.exp(-scores(shell)[0]))
    np.testing.assert_allclose(drawn(shell), 255 * probability, atol=0.51)


def test_void_is_ignored(shell):
    shell.model(segmenter(3))
    labels = save_pairs(shell, classes=3)[1]
    labels[:, :4] = 255
    save_folder(shell / "y", labels)
    shell.ok(*ONCE, "--ignore-label", 255)
    expected = losses(shell)
    colours = "0=0,#800000=1,#008000=2,#e0e0c0=ignore"
    for masks, options, values in [
        (labels, (), "0=0,1=1,2=2,255=ignore"),
        ([with_palette(mask, VOC) for mask in labels], (), colours),
        (VOC[labels], (), colours),
        (labels ^ 7, ("--mask-values", "7=0, 6=1, 5=2, #f8f8f8=ignore"), "7=0,6=1,5=2,248=ignore"),
    ]:
        save_folder(shell / "y", masks)
        assert "ignored 25.0%" in shell.ok(*ONCE, *options)
        assert (mask_values(shell), losses(shell)) == (values, expected)


def test_masks_in_arrays(shell):
    shell.model(segmenter())
    pictures, labels = save_pairs(shell)
    shell.ok(*ONCE)
    expected = losses(shell)
    for x in (pictures, pictures[:, None] / np.float32(255)):
        np.save(shell / "x.npy", x)
        for y in (labels * 255, labels.astype(bool), labels * np.int64(255), labels[:, None].astype(np.float32)):
            np.save(shell / "y.npy", y)
            assert "cross-entropy" in shell.ok(*ARRAYS, "--epochs", 1, "--threads", 1)
            assert losses(shell) == pytest.approx(expected, rel=1e-5)


def test_one_hot_arrays_are_classes(shell):
    shell.model(segmenter(3))
    pictures, labels = save_pairs(shell, classes=3)
    shell.ok(*ONCE)
    expected = losses(shell)
    np.save(shell / "x.npy", pictures)
    np.save(shell / "y.npy", np.eye(3, dtype=np.float32)[labels].transpose(0, 3, 1, 2))
    shell.ok(*ARRAYS, "--epochs", 1, "--threads", 1)
    assert losses(shell) == pytest.approx(expected, rel=1e-5)


def shapes(values, i, scale=1):
    """Two ellipses on a background, drawn `scale` times as large and then shrunk."""
    picture = Image.fromarray(np.tile(values[0], (48 * scale, 48 * scale, *[1] * (values.ndim - 1))))
    for box, value in zip([(3 + i, 4, 26, 28 + i), (20, 18 + i, 44 - i, 43)], values[1:], strict=False):
        ImageDraw.Draw(picture).ellipse([scale * n for n in box], fill=tuple(np.atleast_1d(value).tolist()))
    return picture.resize((48, 48), Image.BOX)


def shares_in(printed):
    line = next(line for line in printed.splitlines() if line.startswith("Classes"))
    return [float(word.strip("%,")) / 100 for word in line.split() if "%" in word]


@pytest.mark.parametrize("kind", ["jpg", "smooth", "once a jpg"])
@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.array([0, 255], np.uint8), "0=0,255=1"),
        (np.array([0, 128, 255], np.uint8), "0=0,128=1,255=2"),
        (RGB[:2], "0=0,#ff0000=1"),
        (RGB, "0=0,#ff0000=1,#00ff00=2"),
    ],
)
def test_blurred_edges_go_to_the_classes_beside_them(shell, kind, values, text):
    shell.model(segmenter(3 if len(values) == 3 else 1))
    save_folder(shell / "x", [pixels(48, 48, 1, i) for i in range(4)])
    masks = [shapes(values, i, 4 if kind == "smooth" else 1) for i in range(4)]
    for i, mask in enumerate(masks if kind == "once a jpg" else []):
        mask.save(file := io.BytesIO(), "jpeg", quality=95)
        masks[i] = Image.open(file)
    save_folder(shell / "y", masks, "jpg" if kind == "jpg" else "png")
    printed = shell.ok(*ONCE)
    assert mask_values(shell) == text or (kind == "once a jpg" and mask_values(shell).count("=") == len(values))
    numbers = np.eye(len(values), dtype=np.uint8) * 255
    areas = [np.mean([shapes(row, i, 4 if kind == "smooth" else 1) for i in range(4)]) / 255 for row in numbers]
    assert shares_in(printed) == pytest.approx(areas, abs=0.004)


def strokes(i, ink=(0, 0, 0)):
    picture = Image.new("RGB", (96, 96), "white")
    ImageDraw.Draw(picture).line([(4, 8 + i), (90, 60), (20 + i, 90)], ink, 4)
    return picture


RAMP = np.add.outer(np.arange(48), np.arange(48))
PICTURES = {
    "noise": (3, "png", lambda i: pixels(48, 48, 3, i)),
    "a smooth jpeg": (1, "jpg", lambda i: (RAMP * (1 + i / 2)).astype(np.uint8)),
    "depth": (1, "png", lambda i: (RAMP * 300 + 99 * i).astype(np.uint16) * (RAMP > 20)),
    "a dark ramp": (1, "png", lambda _: np.tile(np.arange(48, dtype=np.uint8) // 2, (48, 1))),
    "a matte": (1, "png", lambda i: shapes(np.array([0, 255], np.uint8), i).filter(ImageFilter.GaussianBlur(2.5))),
    "a drawing": (3, "png", lambda i: strokes(i).resize((48, 48), Image.NEAREST)),
    "a smooth drawing": (3, "png", lambda i: strokes(i, (20, 40, 200)).resize((48, 48), Image.BOX)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_pictures_are_not_taken_for_masks(shell, name):
    channels, extension, make = PICTURES[name]
    shell.model(segmenter(channels))
    save_folder(shell / "x", [pixels(48, 48, 1, i) for i in range(3)])
    save_folder(shell / "y", map(make, range(3)), extension)
    assert "Objective mse" in shell.ok(*ONCE)
    assert metadata_of(shell / "out.onnx") == {"diabolo.out_scale": "255"}


def test_a_tuned_model_keeps_its_values(shell):
    shell.model(segmenter(3))
    labels = save_pairs(shell, classes=3)[1]
    save_folder(shell / "y", RGB[labels])
    shell.ok(*ONCE, "--mask-values", "#00ff00=0,#000000=1,#ff0000=2")
    (shell / "out.onnx").replace(shell / "model.onnx")
    save_folder(shell / "y", RGB[labels & 1])
    assert f"2 {100 * (labels == 1).mean():.1f}%; 1 of the 3 classes has no examples" in shell.ok(*ONCE)
    assert mask_values(shell) == "#00ff00=0,0=1,#ff0000=2"
    save_folder(shell / "y", np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)[labels])
    assert "--mask-values" in shell.refused(*ONCE)
    shell.ok(*ONCE, "--classes", 3)
    assert mask_values(shell) == "0=0,#ff0000=1,#0000ff=2"


def spoil(masks, value):
    masks[7, 3, 3] = value
    return masks


@pytest.mark.parametrize(
    ("channels", "change", "options", "words"),
    [
        (2, lambda m: m[:-1], (), "x/11.png has no file of the same name in y"),
        (2, lambda m: [*m, m[0]], (), "y/12.png has no file of the same name in x"),
        (2, lambda m: [*m[:-1], m[-1][:9]], (), "y/11.png: it is 16x9, and an input of 16x16"),
        (2, lambda m: spoil(m, 2), (), "y/7.png: it holds 2, one of 3 values"),
        (1, lambda m: spoil(m * 255, 128), (), "--classes 3 for a class each, or --loss mse"),
        (2, lambda m: [*m[:-1], m[-1] * 255], (), "y/11.png: it holds 255"),
        (1, lambda m: [*m[:-1], pixels(16, 16, 1)], (), "y/11.png: it is a picture"),
        (3, lambda m: np.pad(m[:, :8, :8] * 0 + 255, [(0, 0), (0, 8), (0, 8)]), (), "--classes 2"),
        (2, lambda m: m, ("--size", "8x8", "--crop", 8), "exclude each other"),
        (3, lambda m: RGB[m], (), "--mask-values"),
        (3, lambda m: spoil(m, 255), (), "--mask-values"),
        (5, lambda m: m * 255, (), "--classes 2"),
        (2, lambda m: spoil(m, 9), ("--mask-values", "0=0,1=1"), "y/7.png: it holds 9, which --mask-values"),
        (2, lambda m: m, ("--mask-values", "0=0,1=2"), "give --classes 3"),
        (2, lambda m: m, ("--mask-values", "0=0,red=1"), 'found "red=1"'),
        (2, lambda m: m, ("--mask-values", "0=0,#000000=1"), "0 is listed twice"),
        (1, lambda m: m * 255, ("--ignore-label", 255), "only one class"),
        (1, lambda m: m * 0, (), "only one class"),
        (1, lambda m: m * 0 + 255, (), "only one class"),
    ],
)
def test_what_is_unclear_is_refused_before_training(shell, channels, change, options, words):
    shell.model(segmenter(channels))
    labels = save_pairs(shell, 12)[1]
    (shell / "y/11.png").unlink()
    save_folder(shell / "y", change(labels))
    assert words in shell.refused(*ONCE, *options)


def test_class_numbers_in_jpeg_are_refused(shell):
    shell.model(segmenter(3))
    save_folder(shell / "z", save_pairs(shell, classes=3)[1], "jpg")
    assert "save them as PNG" in shell.refused(*PAIRS[:5], "z", *PAIRS[6:])
