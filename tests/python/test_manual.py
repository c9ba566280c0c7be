"""The manual's examples run: each Python block, each C block, and each shell line that calls the command.

A fragment takes its surroundings from the tables below.
"""

import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import nibabel
import numpy as np
import onnx
import pytest
from PIL import Image

import diabolo
from command_line import identity, pixels, wav_bytes
from conftest import ROOT, make_model
from diabolo import nn
from sample_files import y4m_bytes
from training_cases import pointwise, save_folder
from vision_cases import color_classifier, giving, yolo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language, keep=bool):
    """For each page that has any, its blocks in that language."""
    found = {page.name: re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES}
    kept = {name: list(filter(keep, blocks)) for name, blocks in found.items()}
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
    (folder / "names.txt").write_text("\n".join("abcdefg"))
    stand_ins = {
        "resnet": color_classifier(),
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
    (tmp_path / "build").mkdir()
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
    for name in ("pictures", "scans", "new-scanner", "docs/images"):
        save_folder(tmp_path / name, pictures)
    for label in range(10):
        save_folder(tmp_path / "clothes" / f"kind-{label}", pictures[:1])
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
    return tmp_path


COMMAND_LINE = re.compile(r"^(?:build/)?diabolo ((?:.*\\\n)*.*)", re.M)


@pytest.mark.parametrize(("page", "blocks"), examples("sh", COMMAND_LINE.search))
def test_commands(folder, command, page, blocks):
    for arguments in COMMAND_LINE.findall("".join(blocks)):
        arguments = re.sub(r"--epochs \d+", "--epochs 2", arguments)
        arguments = re.sub(r"--repeat \d+", "--repeat 2", arguments)
        done = subprocess.run(f"'{command}' {arguments}", shell=True, capture_output=True, text=True)
        assert done.returncode == 0, f"{arguments}\n{done.stderr}"


# Stands in for a decoder that writes to its pipe, and for an encoder that reads from its own.
FFMPEG = """set -e -o pipefail
ffmpeg() { case "$*" in "-i - "*) cat > "${@: -1}";; *"-f wav -") cat speech.wav;; *) cat clip.y4m;; esac; }
"""


@pytest.mark.parametrize(("page", "blocks"), examples("sh", lambda block: block.startswith("ffmpeg ")))
def test_pipelines(folder, command, page, blocks):
    for block in blocks:
        script = FFMPEG + block.replace("| diabolo ", f"| '{command}' ")
        subprocess.run(["bash", "-c", script], check=True)
        assert (folder / block.split()[-1]).read_bytes().startswith((b"YUV4MPEG2", b"fLaC"))


def python_surroundings(page):
    def values(*shape):
        return np.random.default_rng(0).random(shape, np.float32)

    x, layer = values(2, 3, 16, 16), nn.Conv2d((3, 3), 1)
    names = SimpleNamespace(diabolo=diabolo, np=np, onnx=onnx, x=x, target=values(2, 2, 16, 16), noisy=x, clean=x)
    if page == "batch-norm.md":
        names.gamma, names.beta, names.dy = values(16), values(16), x.copy()
    if page == "conv-transpose.md":
        names.weight, names.dy = values(3, 5, 2, 2), values(2, 5, 17, 17)
    if page == "training.md":
        names.pictures = [pixels(16 + i, 20, seed=i) for i in range(4)]
        names.masks = [picture[..., 0] // 128 for picture in names.pictures]
    if page == "training-api.md":
        names.batches, names.noise = [(x, (x[:, 0] > 0.5).astype(np.int64))], x
        model = layer.model()
        onnx.save(
            make_model(onnx.helper.make_node("Mul", ["z", "w"], ["y"]), {"z": x}, None, {"w": x[0, :, :1, :1]}), "g"
        )
        names.generator, names.critic = diabolo.Trainer(diabolo.load("g")), diabolo.Trainer(model)
    return vars(names)


@pytest.mark.parametrize(("page", "blocks"), examples("python"))
def test_python(folder, page, blocks):
    names = python_surroundings(page)
    for block in blocks:
        exec(compile(block, page, "exec"), names)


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
# What comes before a page's fragment, and what is true after it.
C_SURROUNDINGS = {
    "README.md": ("static float pixels[3 * 256 * 256];", "model"),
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
    "vision.md": (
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
    "training-api.md": (
        UNET + "double value; dia_tensor x = ZEROS(2, 3, 8, 8), mask = ZEROS(2, 8, 8);",
        "status == DIA_OK && value > 0",
    ),
    "training.md": (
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
        if "int main(" not in block:
            before, after = C_SURROUNDINGS[page]
            block = f"{C_HEAD}int main(void) {{\n{before}\n{block}\nreturn !({after});\n}}\n"
        compiler = ["cc"]
        if page == "mpi.md":
            compiler = [
                "mpicc",
                "-include",
                "diabolo/mpi.h",
                "-Wl,--no-as-needed",
                command.parent / "libdiabolo-mpi.so",
            ]
        (folder / "example.c").write_text(block)
        flags = [f"-I{ROOT}/include", str(command.parent / "libdiabolo.so"), f"-Wl,-rpath,{command.parent}"]
        flags += ["-lsoxr"] if "soxr.h" in block else []
        unsanitised = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run(
            [*compiler, "-std=c11", "-Werror", "example.c", *flags, "-o", "example"], check=True, env=unsanitised
        )
        done = subprocess.run("./example", stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
