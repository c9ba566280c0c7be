"""The wheel serves every Python, its command is the native one, and pip can also build it from source."""

import os
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from programs import BUILD, ROOT, assert_command_runs, built, run, text, within

PROGRAM = """
import numpy as np, ml_dtypes, diabolo
model = diabolo.load(open("upscaler.onnx", "rb").read())
small, large = np.full((1, 3, 8, 8), 0.5, "f"), np.full((1, 3, 16, 16), 0.25, "f")
assert abs(model.run({"picture": small})["doubled"] - 0.5).max() < 0.02
assert model.run_image(np.zeros((4, 6, 3), np.uint8)).shape == (8, 12, 3)
trainer = diabolo.Trainer(model, loss="mse", optimizer=diabolo.Adam(lr=1e-4))
first, second = (trainer.step({"picture": small}, {"doubled": large}) for _ in range(2))
assert second < first
assert diabolo.batch_norm_train(small.astype(ml_dtypes.bfloat16))[0].dtype == ml_dtypes.bfloat16
"""


def install(*what, **environment):
    """Into a new virtual environment of this Python, which sees the packages of the tests."""
    run(sys.executable, "-m", "venv", "new")
    run("new/bin/pip", "install", "--no-deps", *what, **environment)
    (packages,) = Path("new").glob("lib/*/site-packages")
    (packages / "tests.pth").write_text(str(Path(pytest.__file__).parents[1]))


def test_it_keeps_to_the_stable_abi():
    assert "-cp310-abi3-manylinux_2_" in built("*.whl").name
    module = zipfile.ZipFile(built("*.whl")).extract("diabolo/_core.abi3.so")
    run(sys.executable, "-m", "abi3audit", "--strict", "--assume-minimum-abi3", "3.10", module)
    assert Path(module).stat().st_size < 500_000, "it should share the command's library"


def test_the_oldest_python_on_a_bare_system(environment, oldest_python, python_root):
    run(*within(python_root, environment, oldest_python), environment / "bin" / "python", "-c", PROGRAM)


def test_its_native_program_needs_only_glibc(environment, only_glibc):
    (program,) = environment.glob("lib/python3.10/site-packages/diabolo/bin/diabolo")
    assert_command_runs(*within(only_glibc, environment), program)


def test_this_python_passes_the_tests_of_models():
    install(built("*.whl"))
    run("new/bin/python", "-m", "pytest", "-p", "no:cacheprovider", ROOT / "tests" / "python" / "test_model.py")
    run("new/bin/python", "-c", "import diabolo; diabolo.load('upscaler.onnx', backend='gpu')")


def test_pip_builds_it_from_a_git_url(tmp_path):
    """The repository holds the source package. With this layout, ccache has nearly every object."""
    run("tar", "-xf", built("diabolo-*.[0-9].tar.gz"), "--strip-components=1", "--one-top-level=source")
    git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=all"]):
        run(*git, *words)
    install(f"git+file://{tmp_path}/source", TMPDIR=str(tmp_path), CCACHE_BASEDIR=str(tmp_path))
    assert_command_runs("new/bin/diabolo")
    run("new/bin/python", "-c", PROGRAM + "diabolo.load('upscaler.onnx', backend='gpu')")


def test_the_source_package_holds_every_file():
    with tarfile.open(built("diabolo-*.[0-9].tar.gz")) as package:
        packed = {name.partition("/")[2] for name in package.getnames()}
    listed = text("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    assert packed == {name for name in listed if (ROOT / name).is_file()} | {"PKG-INFO"}


@pytest.mark.parametrize(
    "line",
    [
        "diabolo run upscaler.onnx - -o - <cat.png",
        "diabolo run upscaler.onnx $'\\xff absent.png' -o out.png",
        "diabolo run --nonsense",
        "diabolo --help >&$closed",
        "diabolo run upscaler.onnx cat.png -o - >&$closed",
        "ulimit -f 0; diabolo --help >help.txt",
    ],
)
def test_the_command_ends_as_the_native_one(environment, line):
    reader, writer = os.pipe()
    os.close(reader)

    def outcome(folder):
        variables = {"PATH": str(folder), "closed": str(writer)}
        words = ["/bin/bash", "-c", line.replace("diabolo", "exec diabolo")]
        done = subprocess.run(words, env=variables, pass_fds=[writer], capture_output=True)
        return done.returncode, done.stdout, done.stderr

    assert outcome(environment / "bin") == outcome(BUILD)
    os.close(writer)


def test_ctrl_c_saves_what_was_trained(environment):
    Path("pictures").mkdir()
    Image.open("cat.png").crop((0, 0, 16, 16)).save("pictures/cat.png")
    words = ["train", "upscaler.onnx", "--inputs", "pictures", "--degrade", "downscale", "--epochs", "5000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([environment / "bin" / "diabolo", *words, "-o", "tuned.onnx"], **pipes) as child:
        next(line for line in child.stdout if line.startswith("epoch"))
        child.send_signal(signal.SIGINT)
        assert "interrupted after step" in child.communicate()[1] and child.returncode == 1
    assert Path("tuned.onnx").exists()
