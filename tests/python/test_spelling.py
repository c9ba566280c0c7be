"""A message names the options that help as C spells them, and each front gives its own spelling."""

import re

import pytest
from PIL import Image

import diabolo
from command_line import pixels
from conftest import ROOT, load
from vision_cases import giving

LITERAL = re.compile(r"""/\*.*?\*/|'(?:\\.|[^'\\\n])'|((?:"(?:\\.|[^"\\\n])*"(?:\s|PRI\w+)*)+)""", re.S)


def texts(path):
    """A C file's string literals, with neighbours joined."""
    joined = (
        re.sub(r'(?<!\\)"(?:\s|(PRI\w+))*"', lambda gap: "d" * bool(gap[1]), found)
        for found in LITERAL.findall(path.read_text())
    )
    return [text.replace('\\"', '"') for text in joined]


def contents(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern) if path.stem != "_spelling")


@pytest.fixture(scope="module")
def library():
    shaders = [ROOT / "src" / "gl", ROOT / "src" / "gpu"]
    return [text for path in ROOT.glob("src/**/*.c") if not set(shaders) & set(path.parents) for text in texts(path)]


@pytest.fixture(scope="module")
def marks(library):
    """Each run of options that a message holds, with 7 for its numbers."""
    found = {
        re.sub(r"%[.\d]*z?[dug]", "7", mark).replace("%s", "") for mark in re.findall("`([^`]+)`", "".join(library))
    }
    assert len(found) > 50
    return sorted(mark for mark in found if not mark.startswith(("git ", "make ")))


def test_the_library_names_no_option_of_the_command(library):
    """But for the keys under which checkpoints note the options."""
    keys = texts(ROOT / "src" / "data" / "saved_settings.c")
    assert [text for text in library if re.search(r'[ "(](--[a-z]|-o |\.npy)', text) and text not in keys] == []


def test_the_headers_have_each_option(marks):
    declared = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", contents("include/diabolo/*.h"), flags=re.S)))
    names = {name for mark in marks for name in re.findall(r"(?:^|, )(\w+)", mark) + re.findall(r"DIA_\w+", mark)}
    assert names - declared == set()


def test_the_command_has_each_option(shell, marks):
    """The message about a missing file shows how the marks in its name are spelled."""
    known = "".join(shell.ok(name, "--help") for name in ("run", "train", "quantise"))
    for first in range(0, len(marks), 8):
        message = shell.refused("inspect", " ".join(f"`{mark}`" for mark in marks[first : first + 8]))
        assert not re.search("[`_]| = |true", message), message
        assert all(re.search(f"{option}[= \n]", known) for option in re.findall(r"--[a-z-]+", message)), message


def test_python_has_each_option(marks):
    known = set(re.findall(r"\w+", contents("python/diabolo/*.py*", "python/extension/*.c", "src/image/options.c")))
    for mark in marks:
        message = str(diabolo.Error(f"`{mark}`"))
        assert not re.search("`|dia_|DIA_| = |true", message), message
        assert set(re.findall(r"(?:^|, )(\w+)", message)) <= known, message


@pytest.mark.parametrize(
    ("message", "flags", "keywords"),
    [
        ("`out_scale = 1, out_offset = 0`", "--out-scale 1 --out-offset 0", "out_scale=1, out_offset=0"),
        ("`fit = DIA_FIT_PAD` or `bgr = true`", "--fit pad or --bgr", 'fit="pad" or bgr=True'),
        ('`states = "auto"`', "--state auto", 'state="auto"'),
        ("`dia_model_set_classes(3)`", "--classes 3", "load()'s classes=3"),
        ("`id` it`s `` `input_size`", "`id` it`s `` --size", "`id` it`s `` size"),
        ("`top hat` `tile, id`",) * 3,
    ],
)
def test_values_are_respelled_and_other_text_is_not(shell, message, flags, keywords):
    assert flags in shell.refused("inspect", message)
    assert str(diabolo.Error(message)) == str(diabolo.ModelWarning(message)) == keywords


def test_one_failure_in_both_fronts(shell):
    model = shell.model(giving({"y": [[[[0.0, 200.0]] * 2]]}))
    Image.fromarray(pixels(8, 8)).save(shell / "in.png")
    assert "for 0 to 255, give --out-scale 1" in shell.refused("run", "model.onnx", "in.png", "-o", "out.png")
    with pytest.raises(diabolo.Error, match="for 0 to 255, give out_scale=1"):
        load(model).run_image(pixels(8, 8))
