"""Each package of `make dist` works on a system that has no compiler, and no library that it does not ask for."""

import re
import shlex
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

from programs import (
    BUILD,
    assert_command_runs,
    assert_example_runs,
    built,
    make_root,
    run,
    text,
    with_dependencies,
    within,
)

DETECTOR = """detector (float[1, 3, 64, 64] x) => (float[1, 2, 2] scores, float[1, 2, 4] boxes) {
    scores = Constant <value = float[1, 2, 2] {0.1, 0.9, 1, 0}> ()
    boxes = Constant <value = float[1, 2, 4] {0.1, 0.3, 0.9, 0.9, 0, 0, 0.5, 0.5}> ()
}"""
INVERTER = "inverter (float[1, 1, T] x) => (float[1, 1, T] y) { y = Neg(x) }"


def save_model(graph, name):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), name)


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    """A system with the .deb, and just what it depends on."""
    packages = with_dependencies(text("dpkg-deb", "--field", built("*.deb"), "Depends"))
    assert not [name for name in packages if name.endswith("-dev") or "mpi" in name]
    root = make_root(tmp_path_factory.mktemp("debian"), packages)
    run("dpkg-deb", "--extract", built("*.deb"), root)
    return root


@pytest.fixture(params=["archive", "deb", "wheel"])
def command(request, elsewhere, only_glibc):
    """The words that start it on its bare system. The last alone starts it on this one."""
    fixture = request.getfixturevalue
    if request.param == "deb":
        return [*within(fixture("debian"), fixture("debian")), fixture("debian") / "usr/bin/diabolo"]
    if request.param == "archive":
        return [*within(only_glibc, fixture("archive")), fixture("archive") / "bin/diabolo"]
    return [
        *within(fixture("python_root"), fixture("environment"), fixture("oldest_python")),
        fixture("environment") / "bin/diabolo",
    ]


def test_pictures(command):
    assert_command_runs(*command)
    run(*command, "run", "upscaler.onnx", "cat.png", "-o", "large.tif")
    assert np.array_equal(Image.open("large.tif"), Image.open("large.png"))


def test_sound_is_resampled_and_encoded_as_in_the_build(command):
    save_model(INVERTER, "model.onnx")
    with wave.open("tone.wav", "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(np.arange(9000) / 9)).astype("<i2").tobytes())
    words = ["run", "model.onnx", "tone.wav", "--model-rate", "16000", "--format", "mp3", "-o", "-"]
    assert run(*command, *words) == run(BUILD / "diabolo", *words)


def test_the_names_of_boxes_are_drawn(command):
    save_model(DETECTOR, "model.onnx")
    for name in ("cat", "dog"):
        Path("names.txt").write_text(f"background\n{name}\n")
        words = [*command, "run", "model.onnx", "cat.png", "--labels", "names.txt", "-o", f"{name}-box.png"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 0 and "font" not in done.stderr.lower(), done.stderr
    assert not np.array_equal(Image.open("cat-box.png"), Image.open("dog-box.png"))


def test_the_gpu_needs_only_a_driver(command):
    np.save("x.npy", np.random.default_rng(0).random((1, 3, 8, 8), np.float32))
    words = ["run", "upscaler.onnx", "x.npy", "--backend"]
    bare = subprocess.run([*command, *words, "gpu", "-o", "gpu.npy"], capture_output=True, text=True)
    assert bare.returncode == 1 and "apt install libvulkan1" in bare.stderr
    for backend in ("cpu", "gpu"):
        run(command[-1], *words, backend, "-o", f"{backend}.npy", GALLIVM_PERF="nopt")
    assert np.abs(np.load("gpu.npy") - np.load("cpu.npy")).max() < 1e-4


def test_the_archive_takes_from_the_system_only_what_drivers_share(archive):
    """A GPU's driver may need newer ones than the archive's."""
    loaded = dict(re.findall(r"\t(\S+) => (.+) \(", text("ldd", archive / "bin" / "diabolo")))
    outside = {name for name, path in loaded.items() if not Path(path).is_relative_to(archive)}
    assert outside == {"libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libexpat.so.1"}


def test_a_missing_library_would_be_noticed(archive, only_glibc):
    shutil.copytree(archive, "copy", symlinks=True, ignore=shutil.ignore_patterns("libz.so.1", "*.a"))
    done = subprocess.run([*within(only_glibc), "copy/bin/diabolo", "--version"], capture_output=True, text=True)
    assert done.returncode and "libz.so.1" in done.stderr


def test_a_program_builds_against_the_archive_alone(archive, only_glibc):
    flags = text("pkg-config", "--cflags", "--libs", "diabolo", PKG_CONFIG_LIBDIR=str(archive / "lib" / "pkgconfig"))
    run("cc", "run_model.c", *shlex.split(flags), f"-Wl,-rpath,{archive}/lib", "-o", "program")
    assert_example_runs(*within(only_glibc, archive), "./program")
    assert (archive / "share" / "doc" / "diabolo" / "docs" / "start.md").exists()


def test_the_npm_package(only_glibc):
    Path("package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", built("*.tgz"))
    Path("main.js").write_text("""
        import { load } from 'diabolo';
        const model = await load('upscaler.onnx');
        const picture = { shape: [1, 3, 8, 8], data: new Float32Array(192).fill(0.5) };
        const { doubled } = await model.run({ picture });
        console.log(doubled.data[100]);""")
    node = text("node", "--print", "process.execPath").strip()
    libraries = [path for path in re.findall(r"=> (\S+)", text("ldd", node)) if not re.search(r"/lib[cm]\.so", path)]
    shown = [node, *libraries, *Path("/usr/share").glob("nodejs")]
    root = shutil.copytree(only_glibc, "root", symlinks=True)
    assert float(text(*within(Path(root).resolve(), *shown), node, "main.js")) == pytest.approx(0.5, abs=0.02)
