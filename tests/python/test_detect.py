"""Finding objects: each kind of detector gives the same boxes, in the picture's own pixels."""

import csv
import io
import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import diabolo
from command_line import as_input, identity, pixels
from conftest import ROOT, load, make_model
from sample_files import y4m_bytes
from vision_cases import anchors, export_notes, giving, node, yolo

ESPRESSO = 967
PICTURE = pixels(64, 128)
# What anchors() leaves in a frame of 64 x 64, and then in that picture: letterboxed, and stretched.
LEFT = np.array([[12, 24, 28, 36, 0.875, 1], [52, 36, 68, 44, 0.75, 2], [12, 24, 28, 36, 0.5, 0]])
BOXED = np.array([[24, 16, 56, 40, 0.875, 1], [104, 40, 128, 56, 0.75, 2], [24, 16, 56, 40, 0.5, 0]])
STRETCHED = np.minimum(LEFT * [2, 1, 2, 1, 1, 1], 128)
CORNERS, SCORES, LABELS = LEFT[:, :4], LEFT[:, 4], LEFT[:, 5].astype(np.int64)
CENTRES = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])


def table(found):
    return np.array([[*one["box"], one["score"], one["class"]] for one in found])


def padded(rows, count=20, filler=0.0):
    return np.vstack([rows[::-1], np.full((count - len(rows), rows.shape[1]), filler)])[None]


def with_objectness(rows):
    return np.hstack([rows[:, :4], np.full((len(rows), 1), 0.875), rows[:, 4:] / 0.875])[None]


def with_extras(rows, count):
    return np.hstack([rows, np.full((len(rows), count), 5.0)])


V5 = {"stride": "32", "names": "['a', 'b', 'c']"}


@pytest.mark.parametrize(
    ("outputs", "metadata"),
    [
        ({"y": anchors().T[None]}, export_notes()),
        ({"y": anchors().T[None].astype(np.float16)}, export_notes(end2end="False", args="{'nms': False}")),
        ({"y": with_objectness(anchors(252))}, V5),
        ({"y": with_extras(with_objectness(anchors(252))[0], 32)[None], "p": np.ones((1, 32, 16, 16))}, V5),
        ({"y": with_extras(anchors(), 32).T[None], "p": np.ones((1, 32, 16, 16))}, export_notes(task="segment")),
        ({"y": with_extras(anchors(), 51).T[None]}, export_notes(task="pose")),
        ({"y": padded(LEFT)}, export_notes()),
        ({"y": padded(LEFT, 7)}, export_notes(end2end="True")),
        ({"y": padded(with_extras(LEFT, 51))}, export_notes(task="pose", args="{'nms': True}")),
    ],
)
def test_ultralytics_exports(outputs, metadata):
    assert table(load(giving(outputs, metadata=metadata)).detect(PICTURE)) == pytest.approx(BOXED)


def logits(background):
    """Twenty queries, of which three have an object."""
    odds = np.full((20, 3), 1e-6)
    odds[np.arange(3), LABELS] = SCORES
    return np.log(np.hstack([odds, 1 - odds.sum(1, keepdims=True)])) + 6 if background else np.log(odds / (1 - odds))


QUERIES = padded(CENTRES[::-1] / 64, filler=0.5)


@pytest.mark.parametrize(
    ("outputs", "how"),
    [
        ({"y": anchors().T[None]}, {}),
        ({"y": with_objectness(anchors(252))}, {}),
        ({"y": padded(LEFT)}, {}),
        ({"y": padded(np.hstack([CENTRES / 64, LEFT[:, 4:]]))}, {"metadata": export_notes(head="RTDETRDecoder")}),
        ({"boxes": CORNERS, "labels": LABELS, "scores": SCORES}, {"shape": (3, 64, 64)}),
        ({"a": SCORES[None], "b": LABELS[None], "c": CORNERS[None] / 64}, {}),
        ({"dets": LEFT[None, :, :5], "labels": LABELS[None]}, {}),
        ({"logits": logits(True)[None], "pred_boxes": QUERIES}, {}),
        ({"logits": logits(False)[None], "pred_boxes": QUERIES}, {}),
        ({"dets": QUERIES, "labels": logits(False)[None]}, {}),
        (
            {
                "detection_boxes": CORNERS[None, [0, 1, 2, 0]][..., [1, 0, 3, 2]] / 64,
                "detection_classes": [[1.0, 2, 0, 0]],
                "detection_scores": [[*SCORES, 1]],
                "num_detections": [3.0],
                "raw_detection_boxes": np.zeros((1, 4, 4)),
            },
            {"shape": (1, 64, 64, 3), "dtype": np.uint8},
        ),
    ],
)
def test_other_detectors(outputs, how):
    assert table(load(giving(outputs, **how)).detect(PICTURE)) == pytest.approx(STRETCHED, abs=1e-4)


@pytest.mark.parametrize("count", range(6))
def test_a_list_of_any_length(count):
    rows = np.tile(LEFT[0], (count, 1))
    outputs = {"0": rows[:, :4], "1": np.ones(count), "2": rows[:, 5].astype(np.int64)}
    model = giving(outputs)
    model.graph.node.extend([node("NonZero", ["x"], ["decided"])])
    model.graph.output[0].name = model.graph.node[0].output[0] = "boxes"
    assert [one["box"] for one in load(model).detect(PICTURE)] == [list(STRETCHED[0, :4])] * count


def test_scores_by_class_with_a_background():
    faces = np.array([0.9, 0.8, 0.6, 0.1])
    boxes = np.array([[8, 8, 24, 24], [12, 8, 28, 24], [40, 40, 48, 48], [0, 0, 8, 8]]) / 64
    model = load(giving({"scores": np.stack([1 - faces, faces], 1)[None], "boxes": boxes[None]}))
    for labels in (["BACKGROUND", "face"], ["face"]):
        found = model.detect(PICTURE, labels=labels, class_="Face")
        assert table(found) == pytest.approx(np.array([[16, 8, 48, 24, 0.9, 1], [80, 40, 96, 48, 0.6, 1]]))
        assert found[0]["name"] == "face"
    assert len(model.detect(PICTURE, iou=0.7)) == 3
    assert model.detect(PICTURE, background="last")[0]["box"] == [0, 0, 16, 8]


def test_the_model_is_told_its_size(shell):
    nodes = [
        node("Cast", ["orig_target_sizes"], ["sizes"], to=1),
        node("Concat", ["sizes", "sizes"], ["factors"], axis=1),
        node("Mul", ["shares", "factors"], ["boxes"]),
        node("Identity", ["l"], ["labels"]),
        node("Identity", ["s"], ["scores"]),
    ]
    stored = {"shares": CORNERS[None].astype(np.float32) / 64, "l": LABELS[None], "s": SCORES[None].astype(np.float32)}
    inputs = {"orig_target_sizes": (np.int64, ("N", 2)), "images": (np.float32, ("N", 3, 32, 48))}
    model = shell.model(make_model(nodes, inputs, ["labels", "boxes", "scores"], stored))
    assert table(load(model).detect(PICTURE)) == pytest.approx(STRETCHED)
    assert shell.run(PICTURE).shape == PICTURE.shape
    assert shell.ok("run", "model.onnx", "in.png").splitlines()[0] == "0.8750  1  24 24 56 36"


def test_a_letterbox_is_grey_and_not_smoothed(shell):
    picture = pixels(30, 48)
    shell.model(identity((1, 3, 17, 16)))
    shown = np.full((17, 16, 3), 114)
    shown[3:13] = picture[1::3, 1::3]
    assert np.array_equal(
        shell.run(picture, "--fit", "letterbox", to="out.npy").round(4), as_input(shown[3:13]).round(4)
    )
    shell.model(make_model(node("Flatten", ["x"], ["y"]), {"x": as_input(shown)}))
    assert shell.run(picture, "--fit", "letterbox", to="out.npy")[0] == pytest.approx(as_input(shown).ravel(), abs=1e-6)


@pytest.mark.parametrize(("options", "frame"), [({}, (32, 64)), ({"size": (90, 128)}, (128, 96))])
def test_an_export_of_free_size_takes_its_own(options, frame):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["sides"], to=1),
        node("MatMul", ["sides", "w"], ["scores"]),
        node("Add", ["scores", "rows"], ["y"]),
    ]
    weights = np.zeros((4, 6), np.float32)
    weights[2:, 4] = 1 / 256, 1 / 65536
    stored = {"w": weights, "rows": np.float32([[[0, 0, 999, 999, 0.25, 0]]])}
    model = make_model(nodes, {"x": (np.float32, ("N", 3, "H", "W"))}, None, stored)
    helper.set_model_props(model, export_notes())
    found = load(model).detect(pixels(90, 300), **options)
    assert table(found).tolist() == [[0, 0, 300, 90, 0.25 + frame[0] / 256 + frame[1] / 65536, 0]]


def test_thresholds():
    model = load(yolo())
    for options, scores in (
        ({"confidence": 0.5}, [7, 6]),
        ({"iou": 0.9}, [7, 6, 5, 4]),
        ({"top": 1}, [7]),
        ({"class_": "é"}, [6]),
    ):
        assert [8 * one["score"] for one in model.detect(PICTURE, **options)] == scores


def test_json_in_upright_pixels(shell):
    shell.model(yolo(), export_notes())
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(shell / "in.jpg", exif=exif)
    assert shell.ok("run", "model.onnx", "in.jpg", "-o", "boxes.json") == ""
    found = json.loads((shell / "boxes.json").read_text())
    assert found[0] == {"box": [24, 16, 56, 40], "score": 0.875, "class": 1, "name": "dog's"}
    assert np.array_equal(table(found), BOXED)
    shell.ok("run", "model.onnx", "in.jpg", "-o", "boxes.json", "--confidence", 0.9)
    assert json.loads((shell / "boxes.json").read_text()) == []


def test_boxes_are_drawn_with_their_names(shell):
    shell.model(yolo(), export_notes())
    drawn = shell.run(np.full((256, 512), 7, np.uint8), "--top", 1).copy()
    color = drawn[160 - 1, 96].copy()
    assert drawn.shape == (256, 512, 3) and color.max() > 200
    assert (drawn[64:160, [96, 97, 222, 223]] == color).all() and (drawn[66:158, 98:222] == 7).all()
    assert len(np.unique(drawn[51:64, 96:140].reshape(-1, 3), axis=0)) > 10
    drawn[51:160, 96:224] = 7
    assert (drawn == 7).all()


def test_one_run_lists_and_draws(shell):
    shell.model(yolo(), export_notes())
    (shell / "in").mkdir()
    Image.fromarray(PICTURE).save(shell / "in/a.png")
    (shell / "in.y4m").write_bytes(y4m_bytes([[pixels(64, 128, 1)] * 3] * 2, "F25:1 C444"))
    for source, names in (("in/a.png", ["json", "png", "csv"]), ("in.y4m", ["y4m", "json", "csv"])):
        shell.ok("run", "model.onnx", source, "-o", *(f"all.{name}" for name in names))
        for name in names:
            shell.ok("run", "model.onnx", source, "-o", f"one.{name}")
            assert (shell / f"all.{name}").read_bytes() == (shell / f"one.{name}").read_bytes()
    shell.ok("run", "model.onnx", "in", "-o", "drawn", "table.csv")
    assert (shell / "drawn/a.png").read_bytes() == (shell / "one.png").read_bytes()
    assert (shell / "table.csv").read_text() == shell.ok("run", "model.onnx", "in")
    assert "give their folder" in shell.refused("run", "model.onnx", "one.png", "all.png")


def test_folders_and_videos(shell):
    shell.model(yolo(), export_notes())
    (shell / "in").mkdir()
    for name in "ab":
        Image.fromarray(PICTURE).save(shell / f"in/{name}.png")
    rows = list(csv.DictReader(io.StringIO(shell.ok("run", "model.onnx", "in"))))
    assert [(row["file"], float(row["left"])) for row in rows] == [(f"{n}.png", x) for n in "ab" for x in BOXED[:, 0]]
    shell.ok("run", "model.onnx", "in", "-o", "out", "--format", "json")
    assert np.array_equal(table(json.loads((shell / "out/b.json").read_text())), BOXED)
    (shell / "in.y4m").write_bytes(
        y4m_bytes([[np.full((64, 128), y, np.uint8) for y in (16, 128, 128)]] * 2, "F25:1 C444")
    )
    shell.ok("run", "model.onnx", "in.y4m", "-o", "boxes.json")
    assert [one["frame"] for one in json.loads((shell / "boxes.json").read_text())] == [0, 0, 0, 1, 1, 1]
    shell.ok("run", "model.onnx", "in.y4m", "-o", "out.y4m")
    last = np.frombuffer((shell / "out.y4m").read_bytes()[-3 * 64 * 128 :], np.uint8).reshape(3, 64, 128)
    assert last[0, 39, 30] > 40 and last[0, 30, 40] == 16


@pytest.mark.parametrize(
    ("outputs", "metadata", "words"),
    [
        ({"y": anchors()[None]}, {}, "give labels"),
        ({"y": anchors().T[None, :6]}, export_notes(), "does not score the 3 classes"),
        ({"y": anchors().T[None]}, export_notes(task="obb"), "rotated"),
        ({"y": anchors().T[None] * np.nan}, export_notes(), "NaN"),
        ({"a": CORNERS[None], "b": SCORES[None], "c": SCORES[None]}, {}, '"b" and "c" could both be the scores'),
        ({"a": CORNERS[None], "b": CORNERS[None], "c": SCORES[None]}, {}, "could both be the boxes"),
        ({"boxes": CENTRES, "scores": SCORES, "labels": LABELS}, {}, "give boxes"),
        ({"boxes": CORNERS, "scores": SCORES * 100, "labels": LABELS}, {}, "logits=True"),
        ({"boxes": CORNERS, "labels": LABELS}, {}, "no other has a score"),
    ],
)
def test_doubts_are_named(outputs, metadata, words):
    with pytest.raises(diabolo.Error, match=words):
        load(giving(outputs, metadata=metadata)).detect(PICTURE)


def test_what_a_detector_refuses(shell):
    model = shell.model(giving({"boxes": CENTRES, "scores": SCORES, "labels": LABELS}))
    assert table(load(model).detect(PICTURE, boxes="cxcywh")) == pytest.approx(STRETCHED)
    with pytest.raises(diabolo.Error, match="found class 2, and there are names for only 2"):
        load(model).detect(PICTURE, boxes="cxcywh", labels=["a", "b"])
    Image.fromarray(PICTURE).save(shell / "in.png")
    assert "a run of its own" in shell.refused("run", "model.onnx", "in.png", "-o", "a.json", "b.npy")
    assert "--stretch cannot" in shell.refused("run", "model.onnx", "in.png", "-o", "a.png", "--stretch")


def test_published_models_on_the_manuals_picture(models):
    with Image.open(ROOT / "docs/images/vision.jpg") as picture:
        portrait, coffee = np.asarray(picture)[:, :300], np.asarray(picture)[:, 612:]
    (face,) = diabolo.load(models / "ultraface-rfb320.onnx").detect(portrait, scale=1, mean=127, std=128)
    assert face["box"] == pytest.approx([105, 36, 157, 102], abs=8)
    alpha = diabolo.load(models / "selfie-seg.onnx").run_image(portrait, cutout=True)[..., 3]
    assert alpha[70, 130] > 240 and alpha[20, 280] < 16
    best = diabolo.load(models / "squeezenet-fp16.onnx").classify(coffee, scale=1, bgr=True, mean=(104, 117, 123))
    assert ESPRESSO in [one["class"] for one in best]
