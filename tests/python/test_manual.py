"""The manual's examples run, and print what it shows: each Python block, each C block, and each call of the command.

A fragment of C takes its surroundings from a table below. A text block straight after an example holds lines of its
output, in which `...` stands for anything. In a "text approximate" block the numbers may differ. A "text recorded"
block comes from data that the tests lack, and is not compared.
"""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

import nibabel
import numpy as np
import onnx
import pytest
from PIL import Image

from command_line import identity, pixels, wav_bytes
from conftest import ROOT, make_model
from diabolo import nn
from sample_files import y4m_bytes
from training_cases import pointwise, save_folder
from vision_cases import giving, yolo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```\n(?:\n```text([^\n]*)\n(.*?)^```\n)?", re.M | re.S)


class Example(NamedTuple):
    language: str
    manner: str
    code: str
    output_manner: str
    output: str

    def assert_printed(self, printed):
        if self.output_manner == " recorded":
            return
        lines = iter(printed.splitlines())
        for line in self.output.splitlines():
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
            if self.output_manner == " approximate":
                pattern = re.sub(r"(\\-)?\d+(\\\.\d+)?", lambda _: r"-?[\d.]+(e-\d+)?", pattern)
            if line.strip(". "):
                assert any(re.fullmatch(pattern, found.strip()) for found in lines), f"{line}\nis not in\n{printed}"


def blocks_of(page):
    return [Example(*found) for found in BLOCK.findall(page.read_text())]


def examples(language, keep=bool):
    """For each page that has any, its blocks in that language."""
    kept = {page.name: [b for b in blocks_of(page) if b.language == language and keep(b.code)] for page in PAGES}
    return [pytest.param(name, blocks, id=name) for name, blocks in kept.items() if blocks]


class Segmenter(nn.Module):
    def __init__(self):
        self.encoder = nn.Sequential(nn.Conv2d((3, 4), 3, 1, 1), nn.BatchNorm(4), nn.ReLU())
        self.head = nn.Conv2d((4, 2), 1)

    def connect(self, x):
        return self.head(self.encoder(x))


def save_sound_examples(folder):
    """The published models where they are at hand, and otherwise small ones with their ports."""
    node, sounds = onnx.helper.make_node, ROOT / "tests" / "files" / "sound"
    for name in ("speech.wav", "noisy.wav"):
        (folder / name).write_bytes(wav_bytes(np.sin(np.arange(400) / 9) / 2))
    shutil.copy(sounds / "piped.flac", "talk.flac")
    shutil.copy(sounds / "lame.mp3", "podcast.mp3")
    taps, state = {"w": np.ones((1, 1, 3), np.float32)}, (np.float32, (2, "N", 4))
    carry = node("Neg", ["state"], ["next"])
    stand_ins = {
        "flashsr-audio": make_model(
            node("ConvTranspose", ["x", "w"], ["y"], strides=[3]), {"x": (np.float32, (1, 1, "T"))}, None, taps
        ),
        "gtcrn-simple": make_model(
            [node("Neg", ["x"], ["y"]), carry], {"x": (np.float32, (1, 257, 1, 2)), "state": state}, ["y", "next"]
        ),
        "silero-vad": make_model(
            [node("ReduceMax", ["x"], ["y"]), carry],
            {"x": (np.float32, ("N", "T")), "state": state, "sr": (np.int64, ())},
            ["y", "next"],
        ),
    }
    for name, model in stand_ins.items():
        published = ROOT / os.environ.get("DIABOLO_MODELS", "") / f"{name}.onnx"
        (folder / f"{name}.onnx").write_bytes(
            published.read_bytes() if published.exists() else model.SerializeToString()
        )


def save_vision_examples(folder):
    for name in ("cat.jpg", "street.jpg", "portrait.jpg"):
        Image.fromarray(pixels(20, 24)).save(name)
    names = ["Egyptian cat", "tabby, tabby cat", "tiger cat", "lynx, catamount", "rule, ruler", "cup"]
    (folder / "names.txt").write_text("\n".join(names))
    (folder / "faces.txt").write_text("background\nface\n")
    stand_ins = {
        "resnet": giving({"logits": [[5.0, 4, 3, 2, 1, 0]]}),
        "fns-candy": giving({"outputImage": np.linspace(-44, 273, 192).reshape(1, 3, 8, 8)}, (1, 3, 8, 8)),
        "yolo": yolo(),
        "ultraface": giving({"scores": [[[0.1, 0.9], [1, 0]]], "boxes": [[[0, 0, 0.5, 0.5]] * 2]}),
        "selfie-seg": giving({"mask": np.full((1, 1, 8, 8), 0.5)}),
        "depth": giving({"depth": np.arange(64.0).reshape(1, 8, 8)}),
    }
    for name, model in stand_ins.items():
        onnx.save(model, f"{name}.onnx")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "demo", "demo")
    shutil.copy("demo/upscaler.onnx", "upscaler.onnx")
    (tmp_path / "docs").mkdir()
    for name in ("model", "unet", "detector"):
        Segmenter().export(f"{name}.onnx", input_shape=(1, 3, 16, 16), free_axes=(0, 2, 3))
    nn.Sequential(nn.Conv2d((3, 8), 3), nn.ReLU()).export("backbone.onnx", input_shape=(1, 3, 16, 16))
    heads = [onnx.helper.make_node("Relu", ["x"], [name]) for name in ("area", "lanes")]
    onnx.save(make_model(heads, {"x": (np.float32, (1, 3, 16, 16))}, ["area", "lanes"]), "road.onnx")
    nodes = [onnx.helper.make_node("Sub", ["y", "t"], ["d"]), onnx.helper.make_node("Abs", ["d"], ["loss"])]
    onnx.save(make_model(nodes, dict.fromkeys("yt", (np.float32, ("N", 3, "H", "W")))), "perceptual.onnx")
    onnx.save(identity((1, 1, "T")), "vocoder.onnx")
    save_sound_examples(tmp_path)
    save_vision_examples(tmp_path)
    for name in ("photo.jpg", "frame.jpg", "slide.tif", "new-scan.png"):
        Image.fromarray(pixels(20, 24)).save(name)
    (tmp_path / "clip.y4m").write_bytes(y4m_bytes([[pixels(side, side, 1) for side in (16, 8, 8)]] * 2))
    pictures = [pixels(16, 16, seed=seed) for seed in range(4)]
    for name in ("pictures", "scans", "new-scanner"):
        save_folder(tmp_path / name, pictures)
    (tmp_path / "docs" / "images").mkdir()
    with Image.open(ROOT / "docs" / "images" / "demo.png") as picture:
        picture.crop((100, 100, 132, 132)).save("docs/images/demo.png")
    for label in ("boot", *"abcdefghi"):
        save_folder(tmp_path / "clothes" / label, pictures[:1])
    shutil.copy(next(tmp_path.glob("clothes/a/*")), "clothes/boot/0.png")
    save_folder(tmp_path / "photos", [pixels(64, 64)])
    save_folder(tmp_path / "masks", [picture[..., 0] // 128 for picture in pictures])
    for name, pages in (("volume", pictures), ("labels", [picture[..., 0] // 128 for picture in pictures])):
        first, *rest = map(Image.fromarray, pages)
        first.save(f"train-{name}.tif", save_all=True, append_images=rest)
    onnx.save(pointwise(3, [0, 1], [0, 0]), "unet3d.onnx")
    (tmp_path / "ct").mkdir()
    for i, picture in enumerate(pictures):
        for name, volume in ((i, picture.astype(np.int16)), (f"{i}_mask", picture // 128)):
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), f"ct/{name}.nii.gz")
    shutil.copy("ct/0.nii.gz", "ct.nii.gz")
    shutil.copy("cat.jpg", "pictures")
    (tmp_path / "cases" / "copy" / "test_data_set_0").mkdir(parents=True)
    onnx.save(identity((2,)), "cases/copy/model.onnx")
    for name in ("input", "output"):
        np.save(f"cases/copy/test_data_set_0/{name}_0.npy", np.ones(2, np.float32))
    return tmp_path


COMMAND_LINE = re.compile(r"^(?:diabolo|cat) (?:.*\\\n)*.*", re.M)


@pytest.mark.parametrize(("page", "blocks"), examples("sh", COMMAND_LINE.search))
def test_commands(folder, command, page, blocks):
    for block in blocks:
        printed = ""
        for line in COMMAND_LINE.findall(block.code):
            line = re.sub(r"(--epochs|--repeat) \d+", r"\1 2", line).replace("diabolo", f"'{command}'", 1)
            done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert done.returncode == (block.manner == " fails"), f"{line}\n{done.stdout}"
            printed += done.stdout
        block.assert_printed(printed)


# Stands in for a decoder that writes to its pipe, and for an encoder that reads from its own.
FFMPEG = """set -e -o pipefail
ffmpeg() { case "$*" in "-i - "*) cat > "${@: -1}";; *"-f wav -") cat speech.wav;; *) cat clip.y4m;; esac; }
"""


@pytest.mark.parametrize(("page", "blocks"), examples("sh", lambda block: block.startswith("ffmpeg ")))
def test_pipelines(folder, command, page, blocks):
    for block in blocks:
        script = FFMPEG + block.code.replace("| diabolo ", f"| '{command}' ")
        subprocess.run(["bash", "-c", script], check=True)
        assert (folder / block.code.split()[-1]).read_bytes().startswith((b"YUV4MPEG2", b"fLaC"))


@pytest.mark.parametrize(("page", "blocks"), examples("python"))
def test_python(folder, capsys, page, blocks):
    names = {}
    for block in blocks:
        exec(compile(block.code, page, "exec"), names)
        block.assert_printed(capsys.readouterr().out)


C_HEAD = """
#include <diabolo/diabolo.h>
#include <stdio.h>
#define ZEROS(...) (*dia_tensor_new(DIA_F32, sizeof((int64_t[]){__VA_ARGS__}) / 8, (int64_t[]){__VA_ARGS__}, NULL))
#define show(tensor) (void)(tensor)
#define READER(name, channels) dia_tensor *name(void *user, int64_t index, dia_error *error) \\
    { dia_tensor *read = dia_tensor_new(DIA_U8, 3, (int64_t[]){16, 16, channels}, error); \\
      *(uint8_t *)read->data = 1; return read; }
READER(read_picture, 3)
READER(read_mask, 1)
"""
UNET = 'dia_error error; dia_model *model = dia_model_load("unet.onnx", NULL, &error);'
# What comes before a page's fragment, and what is true after it. A word after its name tells fragments apart.
C_SURROUNDINGS = {
    "batch-norm.md": (
        "dia_error error; dia_pool *pool = NULL; dia_tensor x = ZEROS(2, 4, 3), y = ZEROS(2, 4, 3);"
        "dia_tensor gamma = ZEROS(3), beta = ZEROS(3), mean = ZEROS(3), var = ZEROS(3); *(float *)beta.data = 2;",
        "*(float *)y.data == 2",
    ),
    "conv-transpose.md": (
        "dia_tensor x = ZEROS(1, 2, 3, 3), weight = ZEROS(2, 1, 4, 4), bias = ZEROS(1), y = ZEROS(1, 1, 6, 6);"
        "*(float *)bias.data = 2;",
        "*(float *)y.data == 2",
    ),
    "layers.md": ("dia_error error; uint64_t seed = 1;", "net"),
    "classify-and-detect.md": (
        'dia_error error; dia_model *model = dia_model_load("yolo.onnx", NULL, &error);'
        "dia_tensor picture = *read_picture(NULL, 0, NULL), *drawn = NULL;",
        "drawn && drawn->shape[0] == 16",
    ),
    "losses.md": (
        UNET + "dia_trainer *trainer = dia_trainer_new(model, NULL, NULL, &error);",
        "dia_trainer_loss(trainer)->kind == DIA_LOSS_L1",
    ),
    "mpi.md": (
        UNET + "MPI_Init(NULL, NULL); MPI_Comm communicator = MPI_COMM_WORLD; int steps = 2, batch_size = 2;"
        "double loss; dia_optimizer *optimizer = dia_optimizer_new(NULL, &error);\n"
        "#define inputs(step, first, count) ZEROS(count, 3, 8, 8)\n"
        "#define targets(step, first, count) ZEROS(count, 2, 8, 8)",
        "MPI_Finalize() == MPI_SUCCESS && dia_optimizer_steps(optimizer) == steps",
    ),
    "quantisation.md": (
        UNET + "enum { count = 4 }; dia_tensor pictures[count]; for (int i = 0; i < count; i++)"
        "{ pictures[i] = *read_picture(NULL, i, NULL); ((uint8_t *)pictures[i].data)[i] = 200; }",
        'dia_model_load("unet-int8.onnx", NULL, NULL)',
    ),
    "volumes.md": (
        UNET.replace("unet", "unet3d") + "dia_tensor voxels = ZEROS(9, 8, 7);",
        "mask && mask->classes == 2 && mask->tensor.shape[2] == 7",
    ),
    "training-from-code.md:dia_trainer_step": (
        UNET + "double value; dia_tensor x = ZEROS(2, 3, 8, 8), mask = ZEROS(2, 8, 8);",
        "status == DIA_OK && value > 0",
    ),
    "training-from-code.md:dia_dataset_new": (
        UNET + "int64_t count = 10; dia_loss_options loss;"
        "dia_loss_options_init(&loss, sizeof loss, DIA_LOSS_CROSS_ENTROPY);"
        "dia_trainer_options own; dia_trainer_options_init(&own, sizeof own); own.loss = &loss;"
        "dia_optimizer *adam = dia_optimizer_new(NULL, &error);"
        "dia_trainer *trainer = dia_trainer_new(model, adam, &own, &error);",
        "dia_optimizer_steps(adam) > 0",
    ),
}


@pytest.mark.parametrize(("page", "blocks"), examples("c"))
def test_c(folder, command, page, blocks):
    for block in blocks:
        code = block.code
        if "int main(" not in code:
            keys = [page, *(f"{page}:{word}" for word in re.findall(r"\w+", code))]
            before, after = next(C_SURROUNDINGS[key] for key in keys if key in C_SURROUNDINGS)
            code = f"{C_HEAD}int main(void) {{\n{before}\n{code}\nreturn !({after});\n}}\n"
        compiler = ["cc"]
        if page == "mpi.md":
            compiler = [
                "mpicc",
                "-include",
                "diabolo/mpi.h",
                "-Wl,--no-as-needed",
                command.parent / "libdiabolo-mpi.so",
            ]
        (folder / "example.c").write_text(code)
        flags = [f"-I{ROOT}/include", str(command.parent / "libdiabolo.so"), f"-Wl,-rpath,{command.parent}"]
        flags += ["-lsoxr"] if "soxr.h" in code else []
        unsanitised = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run(
            [*compiler, "-std=c11", "-Werror", "example.c", *flags, "-o", "example"], check=True, env=unsanitised
        )
        done = subprocess.run("./example", stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        block.assert_printed(done.stdout)


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[bd]*/README.md")], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs" / "start.md"], ids=lambda page: page.name)
def test_nothing_on_the_first_pages_goes_untested(page):
    """tests/packages runs the second page's JavaScript, CMake and shell lines, and tests/windows its batch file."""
    targets = re.findall(r"[\w-]+", (ROOT / ".ci" / "run").read_text().partition("\nin_turn ")[2])
    languages = [block.language for block in blocks_of(page)]
    if page.name == "start.md":
        assert set(languages) <= {"sh", "python", "c", "cmake", "js", "bat"}
        assert languages.count("c") == languages.count("cmake") == languages.count("js") == 1
        return
    assert set(languages) <= {"sh", "python", "c"}
    for block in blocks_of(page):
        for line in COMMAND_LINE.sub("", block.code).splitlines() if block.language == "sh" else ():
            assert not line or (line.split()[0] == "make" and line.split()[1] in targets), line


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in index] == []
