"""Naming a picture: from the command and from Python."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import diabolo
from command_line import as_input, identity, pixels
from conftest import load, make_model
from sample_files import y4m_bytes
from vision_cases import WEIGHTS, color_classifier, export_notes, giving, node

NAMES = ["n01440764 tench, Tinca tinca", "crème brûlée", "猫", "ox 🐂", "e", "f", "g"]
PICTURE = pixels(8, 8) // np.array([1, 2, 4], np.uint8)


def odds(picture=PICTURE):
    logits = as_input(picture).mean((0, 2, 3)) @ WEIGHTS
    return np.exp(logits) / np.exp(logits).sum()


def printed(shell, *options):
    Image.fromarray(PICTURE).save(shell / "in.png")
    lines = [line.split("  ") for line in shell.ok("run", "model.onnx", "in.png", *options).splitlines()]
    return [name for _, name in lines], [float(score) for score, _ in lines]


@pytest.mark.parametrize("ending", [None, "Softmax", "LogSoftmax"])
def test_the_best_five_have_one_softmax(shell, ending):
    shell.model(color_classifier(ending))
    names, scores = printed(shell)
    best = np.argsort(-odds())[:5]
    assert names == list(map(str, best)) and scores == pytest.approx(odds()[best], abs=1e-4)


def test_scores_that_are_no_softmax():
    logits = as_input(PICTURE).mean((0, 2, 3)) @ WEIGHTS
    for found in (
        load(color_classifier("Sigmoid")).classify(PICTURE),
        load(color_classifier()).classify(PICTURE, logits=True),
    ):
        assert found[0]["score"] == pytest.approx(1 / (1 + np.exp(-logits.max())), abs=1e-5)
    single = load(color_classifier(weights=WEIGHTS[:, :1])).classify(PICTURE, labels=["no", "yes"])
    yes = 1 / (1 + np.exp(-logits[0]))
    assert {one["name"]: one["score"] for one in single} == pytest.approx({"no": 1 - yes, "yes": yes}, abs=1e-5)
    assert load(giving({"y": [[0.25, 0.75]]})).classify(PICTURE)[0]["score"] == pytest.approx(0.62246, abs=1e-5)
    assert [one["class"] for one in load(giving({"y": [[-900.0, 900, 0]]})).classify(PICTURE)] == [1, 2, 0]
    with pytest.raises(diabolo.Error, match="NaN"):
        load(giving({"y": [[np.nan, 1]]})).classify(PICTURE)


def test_scores_are_told_from_features(shell):
    model = shell.model(giving({"features": [[9.0, 0, 0]], "logits": [[0.0, 1]]}))
    assert printed(shell)[0] == ["1", "0"] and len(load(model).classify(PICTURE, output="features")) == 3
    shell.ok("run", "model.onnx", "in.png", "-o", "features=out.json")
    assert [one["class"] for one in json.loads((shell / "out.json").read_text())] == [0, 1, 2]


@pytest.mark.parametrize(
    ("encoding", "start", "between", "end"),
    [
        ("utf-8", "", "\n", ""),
        ("utf-8", "\ufeff", "\r\n", "\r\n\r\n"),
        ("utf-8", "", " \r", "\r"),
        ("utf-8", "", "\r\r\n", "\n \n"),
        ("utf-16-le", "\ufeff", "\r\n", "\r\n"),
        ("utf-16-be", "\ufeff", "\n", ""),
    ],
)
def test_labels_as_people_save_them(tmp_path, encoding, start, between, end):
    (tmp_path / "names").write_bytes((start + between.join(NAMES) + end).encode(encoding))
    found = load(color_classifier()).classify(PICTURE, labels=tmp_path / "names", top=9)
    assert [one["name"] for one in found] == [NAMES[i] for i in np.argsort(-odds())]


def test_labels_from_a_spreadsheet(tmp_path):
    names = ["tabby, cat", '5" nail', "\u201cq\u201d \u2013 \u20ac", "\u0153uf", "plain", '"a" or "b"', "z"]
    with (tmp_path / "names.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file).writerows([name] for name in names)
    (tmp_path / "names.txt").write_text("\n".join(names), "utf-8")
    for name in ("names.csv", "names.txt"):
        found = load(color_classifier()).classify(PICTURE, labels=tmp_path / name, top=9)
        assert [one["name"] for one in found] == [names[i] for i in np.argsort(-odds())]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a\nb\n", "scores 7 classes, and there are names for 2"),
        (b"\r\n", "names.txt: it holds no names"),
        ("a\nb".encode("utf-16-le"), "not text"),
        (json.dumps(NAMES[:5], indent=1).encode(), "JSON"),
    ],
)
def test_labels_that_do_not_fit(shell, content, words):
    shell.model(color_classifier())
    Image.fromarray(PICTURE).save(shell / "in.png")
    (shell / "names.txt").write_bytes(content)
    assert words in shell.refused("run", "model.onnx", "in.png", "--labels", "names.txt", "-o", "out.json")


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": str(dict(enumerate(NAMES)))},
        {"id2label": json.dumps(dict(enumerate(NAMES)))},
        {"diabolo.classes": json.dumps(NAMES), "names": str(list("abcdefg"))},
    ],
)
def test_names_from_the_metadata(shell, metadata):
    shell.model(color_classifier(), metadata)
    assert printed(shell, "--top", 7)[0] == [NAMES[i] for i in np.argsort(-odds())]


def test_names_stay_text(shell):
    shell.model(giving({"y": [np.arange(8.0, 0, -1)]}))
    names = ["=1+1", "+a", "-b", "@c", 'say "x",\ty', "\x1b[2Jz\x9b", "caf\xe9"]
    (shell / "names").write_bytes("\n".join(names).encode() + b"\ncaf\xe9\x81")
    (shell / "in").mkdir()
    Image.fromarray(PICTURE).save(shell / "in" / "=\udcff\x1b.png")
    options = ("--labels", "names", "--top", 8)
    _, row = csv.reader(io.StringIO(shell.ok("run", "model.onnx", "in", *options)))
    assert row[0] == "'=??.png"
    assert row[2::3] == ["'=1+1", "'+a", "'-b", "'@c", names[4], "?[2Jz?", "café", "café\ufffd"]
    assert printed(shell, *options)[0][5] == "?[2Jz??"
    text = shell.ok("run", "model.onnx", "in.png", "-o", "-", "--format", "json", *options)
    assert text.isascii() and [one["name"] for one in json.loads(text)] == [*names, "café\ufffd"]


def test_a_folder_gives_one_table(shell):
    shell.model(color_classifier())
    (shell / "in" / "below").mkdir(parents=True)
    pictures = {"2.png": PICTURE, "10.png": PICTURE[..., ::-1], "below/a.png": 255 - PICTURE}
    for name, picture in pictures.items():
        Image.fromarray(picture).save(shell / "in" / name)
    text = shell.ok("run", "model.onnx", "in", "--recursive")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["file"], int(row["class"]), int(row["class_5"])) for row in rows] == [
        (name, *np.argsort(-odds(picture))[[0, 4]]) for name, picture in pictures.items()
    ]
    (shell / "in" / "1.png").write_text("damaged")
    done = shell.call("run", "model.onnx", "in", "--recursive", "-o", "all.csv")
    assert (done.returncode, done.stdout, (shell / "all.csv").read_text()) == (1, "", text) and "1.png" in done.stderr
    assert "--skip-existing" in shell.refused("run", "model.onnx", "in", "--skip-existing")


def test_frames_and_arrays(shell):
    shell.model(color_classifier())
    frames = [[np.full((8, 8), level, np.uint8)] for level in (16, 235)]
    (shell / "in.y4m").write_bytes(y4m_bytes(frames, "F25:1 Cmono XCOLORRANGE=LIMITED"))
    rows = list(csv.DictReader(io.StringIO(shell.ok("run", "model.onnx", "in.y4m"))))
    assert [row["frame"] for row in rows] == ["0", "1"]
    assert [float(row["score"]) for row in rows] == pytest.approx([1 / 7, odds(PICTURE | 255).max()], abs=1e-5)
    np.save(shell / "in.npy", as_input(PICTURE))
    assert shell.ok("run", "model.onnx", "in.npy", "--top", 1).split()[1] == str(odds().argmax())


def test_crop_takes_the_centre(shell):
    picture = pixels(40, 67)
    shell.model(identity((1, 3, 16, 16)))
    expected = np.asarray(Image.fromarray(picture).resize((26, 16), Image.Resampling.BILINEAR))[:, 5:21]
    assert np.abs(shell.run(picture, "--fit", "crop", to="out.npy") - as_input(expected)).max() < 1.1 / 255
    assert "and cropped to 16x16" in shell.fitted("run", "model.onnx", "in.png", "-o", "out.npy", "--fit", "crop")[0]
    clear = pixels(16, 24, 4) | np.array([0, 0, 0, 1], np.uint8)
    assert np.array_equal(shell.run(clear, "--fit", "crop"), clear[:, 4:20])
    exported = color_classifier(shape=("N", 3, "H", "W"), metadata=export_notes(task="classify", imgsz="[16, 16]"))
    assert load(exported).classify(clear[..., :3])[0]["score"] == pytest.approx(
        odds(clear[:, 4:20, :3]).max(), abs=1e-5
    )


def test_training_crops_as_running_does():
    picture = np.zeros((8, 24, 3), np.uint8)
    picture[:, 8:16] = PICTURE
    losses = []
    for shown, options in ((picture, {"fit": "crop"}), (PICTURE, {})):
        model = load(color_classifier())
        diabolo.Trainer(model, loss="cross-entropy").fit([shown] * 2, [1, 2], epochs=1, **options)
        losses.append(model.classify(shown))
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--iou 0.5", "--iou cannot take effect"),
        ("--tile 64", "--tile cannot take effect"),
        ("--cutout", "--cutout cannot take effect"),
        ("--fit tile", "--fit cannot be tile"),
        ("--fit crop", "give --size"),
        ("--top 0", "at least 1"),
        ("--confidence -1", "from 0 to 1"),
        ("--class 7", "no class 7"),
        ("--format csv", "give -o -"),
        ("--top 3 -o out.npy", "--top cannot take effect"),
    ],
)
def test_options_without_effect(shell, options, words):
    shell.model(color_classifier(shape=(1, 3, "H", "W")))
    Image.fromarray(PICTURE).save(shell / "in.png")
    assert words in shell.refused("run", "model.onnx", "in.png", *options.split())


def test_python_says_which_call_suits():
    with pytest.raises(diabolo.Error, match=r"call classify\(\)"):
        load(color_classifier()).run_image(PICTURE)
    with pytest.raises(diabolo.Error, match=r"call classify\(\)"):
        load(color_classifier()).detect(PICTURE)
    with pytest.raises(diabolo.Error, match="neither"):
        load(make_model(node("Neg", ["x"], ["y"]), {"x": as_input(PICTURE)})).classify(PICTURE)
