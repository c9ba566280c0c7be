"""The Windows zip, unpacked and run under Wine, beside the Linux command. `make test-windows` runs these."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from command_line import Shell, identity, pixels, wav_bytes
from conftest import ROOT
from sample_files import nifti_bytes, noise, y4m_bytes
from training_cases import PAIRS, read_log, save_folder, save_pairs, segmenter

UNPACKED = Path(os.environ["DIABOLO_WINDOWS"])
UPSCALER = ROOT / "demo" / "upscaler.onnx"
RESUMABLE = ("--checkpoint", "途中", "--resume")


def shell_in(folder, command):
    folder.mkdir()
    shutil.copy(UPSCALER, folder / "拡大.onnx")
    return Shell(command, folder)


@pytest.fixture
def windows(tmp_path):
    return shell_in(tmp_path / "windows", Path(__file__).with_name("diabolo"))


@pytest.fixture
def linux(tmp_path):
    return shell_in(tmp_path / "linux", ROOT / "build" / "diabolo")


def timeless(path):
    """A file's content, but for the seconds that end each row of a log, of which a checkpoint holds a copy."""
    if path.suffix == ".tif":  # Its bytes follow the version of libdeflate.
        return tifffile.imread(path).tobytes()
    content = path.read_bytes()
    if path.suffix == ".safetensors":
        end = 8 + int.from_bytes(content[:8], "little")
        return re.sub(rb",[\d.]+\\n", b"\n", content[8:end]).rstrip() + content[end:]
    return re.sub(rb",[\d.]+\n", b"\n", content) if path.name.endswith(".log.csv") else content


def files_of(shell):
    return {str(path.relative_to(shell.folder)): timeless(path) for path in shell.folder.rglob("*") if path.is_file()}


def assert_same_files(windows, linux):
    ours, theirs = files_of(windows), files_of(linux)
    assert sorted(ours) == sorted(theirs)
    assert [name for name in ours if ours[name] != theirs[name]] == []


def start(shell, *words):
    """The command, once it has finished an epoch."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    child = subprocess.Popen([shell.command, *words], cwd=shell.folder, text=True, **pipes)
    assert any(line.startswith("epoch") for line in child.stdout)
    return child


@pytest.mark.parametrize("options", [(), ("--linear", "--tile", 24, "--depth", 16, "--threads", 3)])
def test_a_folder_with_japanese_names_is_upscaled_to_the_same_bytes(windows, linux, options):
    for shell in windows, linux:
        (shell / "写真/旅行").mkdir(parents=True)
        shutil.copy(ROOT / "demo" / "cat.png", shell / "写真/猫 その１.png")
        for seed, name in enumerate(
            ("桜.png", "旅行/𠮷野家.png", "旅行/ソ表.tif", *(() if options else ("山.jpg", "海.bmp")))
        ):
            Image.fromarray(pixels(30, 41, seed=seed)).save(shell / "写真" / name)
        shell.ok("run", "拡大.onnx", "写真", "--recursive", "-o", "結果/大", *options)
    assert "結果/大/旅行/𠮷野家.png" in files_of(windows)
    assert_same_files(windows, linux)


def upscaler_recipe(shell):
    save_folder(shell / "写真", [pixels(24, 24, seed=seed) for seed in range(12)])
    words = ("--degrade", "downscale", "--rotate", 20, "--zoom", 0.2, "--ema", 0.9, "--loss", "l1+0.1*ssim")
    return "train", "拡大.onnx", "--inputs", "写真", "-o", "out.onnx", *words


def segmenter_recipe(shell):
    shell.model(segmenter(2))
    save_pairs(shell, 12)
    return *PAIRS, "--reinit", "--lr", 0.05, "--lr", "w[1-9]*=0.01", "--optimizer", "adamw", "--warmup", 3


@pytest.mark.parametrize("recipe", [upscaler_recipe, segmenter_recipe])
def test_training_and_resuming_give_the_same_bytes(windows, linux, recipe):
    common = ("--crop", 8, "--batch-size", 3, "--validation", 0.25, *RESUMABLE)
    recipe(linux)
    words = (*recipe(windows), *common)
    linux.ok(*words, "--epochs", 2)
    windows.ok(*words, "--epochs", 2)
    assert (windows / "out.onnx").read_bytes() == (linux / "out.onnx").read_bytes()
    assert "Resuming after step" in windows.ok(*words, "--epochs", 4, "--threads", 3)
    linux.ok(*words, "--epochs", 4)
    assert_same_files(windows, linux)


def test_ctrl_c_saves_and_a_second_run_is_locked_out(windows, linux):
    segmenter_recipe(linux)
    words = [*map(str, segmenter_recipe(windows)), "--validation", "0.25"]
    with start(windows, *words, *RESUMABLE, "--epochs", "1000000") as child:
        same_state, same_output = windows.call(*words, *RESUMABLE, "-o", "other.onnx"), windows.call(*words)
        child.send_signal(signal.SIGINT)  # Wine makes Ctrl-C of it.
        assert "interrupted after step" in child.communicate()[1] and child.returncode == 1
    assert "give another --checkpoint" in same_state.stderr and "out.onnx is in use" in same_output.stderr
    epochs = len(read_log(windows)) + 2
    assert "Resuming after step" in windows.ok(*words, *RESUMABLE, "--epochs", epochs)
    linux.ok(*words, *RESUMABLE, "--epochs", epochs)
    assert_same_files(windows, linux)


def test_a_killed_run_leaves_no_draft(windows):
    frames = y4m_bytes([[noise(8, 8), noise(4, 4), noise(4, 4)]] * 800)
    words = [windows.command, "run", "拡大.onnx", "-", "-o", "out.y4m"]
    (windows / "out.y4m").write_bytes(b"old")
    with subprocess.Popen(words, cwd=windows.folder, stdin=subprocess.PIPE) as child:
        child.stdin.write(frames)  # More than a pipe holds, so the run is under way.
        child.stdin.flush()
        child.kill()
    windows.ok("run", "拡大.onnx", ROOT / "demo" / "cat.png", "-o", "next.png")
    assert sorted(files_of(windows)) == ["next.png", "out.y4m", "拡大.onnx"]
    assert (windows / "out.y4m").read_bytes() == b"old"


def test_paths_as_windows_spells_them(windows, linux):
    deep = Path(*["長い名前のフォルダー" * 3] * 10)
    for shell in windows, linux:
        (shell / deep).mkdir(parents=True)
        shutil.copy(UPSCALER, shell / deep / "m.onnx")
        Image.fromarray(pixels(5, 7)).save(shell / deep / "a.png")
    linux.ok("run", "拡大.onnx", deep / "a.png", "-o", "a.png")
    backward, drive = str(deep).replace("/", "\\"), "Z:" + str(windows.folder).replace("/", "\\")
    for model, source, target, written in [
        (f"{backward}\\m.onnx", f"{backward}\\a.png", f"{backward}/b.png", deep / "b.png"),
        (f"{drive}\\拡大.onnx", f"{drive}\\{backward}\\a.png", f"{drive}\\新\\規\\", "新/規/a.png"),
        ("拡大.onnx", f"{backward}\\a.png", f"{drive}\\a=b.png", "a=b.png"),
        ("Z:拡大.onnx", f"\\\\?\\{drive}\\{backward}\\a.png", ".\\lr=1.png", "lr=1.png"),
    ]:
        windows.ok("run", model, source, "-o", target)
        assert (windows / written).read_bytes() == (linux / "a.png").read_bytes()
    windows.ok("run", "拡大.onnx", "lr=1.png", "-o", "NUL", "--format", "png")
    assert "無い.png: No such file" in windows.refused("run", "拡大.onnx", "無い.png", "-o", "b.png")


def test_names_that_differ_only_in_case_keep_their_outputs(windows):
    (windows / "in").mkdir()
    for name in "É.png", "é.jpg":
        Image.fromarray(pixels(4, 4)).save(windows / "in" / name)
    windows.ok("run", "拡大.onnx", "in", "-o", "out", "--format", "png")
    assert sorted(path.name for path in (windows / "out").iterdir()) == ["É.png.png", "é.jpg.png"]


@pytest.mark.parametrize("extension", ["png", "y4m"])
def test_pipes_are_binary(windows, linux, extension):
    awkward = np.resize(np.uint8([10, 13, 26, 0, 13, 10]), (8, 8))
    Image.fromarray(awkward).save(linux / "in.png", compress_level=0)
    (linux / "in.y4m").write_bytes(y4m_bytes([[awkward, awkward[:4, :4], awkward[:4, :4]]] * 3))
    piped = {"input": (linux / f"in.{extension}").read_bytes(), "capture_output": True, "check": True}
    ours, theirs = (
        subprocess.run([shell.command, "run", UPSCALER, "-", "-o", "-"], **piped).stdout for shell in (windows, linux)
    )
    assert ours == theirs


def test_a_reader_that_leaves_ends_the_run(windows):
    frame = [noise(8, 8), noise(4, 4), noise(4, 4)]
    first, both = y4m_bytes([frame]), y4m_bytes([frame] * 2)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    source, piped = Path(__file__).with_name("piped.c"), windows / "piped.exe"
    subprocess.run(["x86_64-w64-mingw32-gcc-posix", source, "-o", piped], check=True)
    line = f'"Z:{UNPACKED}/bin/diabolo.exe" run "{UPSCALER}" - -o -'
    with subprocess.Popen(["wine", piped, line], bufsize=0, **pipes) as child:
        child.stdin.write(first)
        assert child.stdout.readline().startswith(b"YUV4MPEG2 W16 H16")
        child.stdout.close()
        child.stdin.write(both[len(first) :])
        assert child.wait(60) == 1  # Although its input stays open.
        assert child.stderr.read().endswith(b"cannot write standard output: Broken pipe\n")


def test_volumes_arrays_and_lossless_sound_give_the_same_bytes(windows, linux):
    sound = wav_bytes(np.random.default_rng(0).uniform(-0.5, 0.5, 4000))
    for shell in windows, linux:
        (shell / "in.nii").write_bytes(nifti_bytes(noise(4, 5, 6)))
        (shell / "in.wav").write_bytes(sound)
        shell.model(identity(("N", 1, "D", "H", "W")))
        for extension in "nii", "nii.gz", "npy", "tif", "nii":
            shell.ok("run", "model.onnx", "in.nii", "-o", f"volume.{extension}")
        shell.model(identity(("N", 1, "T")))
        for extension in "wav", "flac":
            shell.ok("run", "model.onnx", "in.wav", "-o", f"sound.{extension}")
    assert_same_files(windows, linux)


def test_wgpu_is_looked_for_beside_the_library(windows, tmp_path, monkeypatch):
    monkeypatch.delenv("DIABOLO_WGPU", raising=False)
    monkeypatch.setenv("DIABOLO_WINDOWS", str(tmp_path / "展開"))
    folder = shutil.copytree(UNPACKED / "bin", tmp_path / "展開" / "bin")
    (folder / "wgpu_native.dll").unlink()
    words = ("bench", "拡大.onnx", "--backend", "gpu")
    shutil.copy(folder / "zlib.dll", windows / "wgpu_native.dll")
    assert "wgpu_native.dll was not found" in windows.refused(*words)
    shutil.copy(folder / "zlib.dll", folder / "wgpu_native.dll")
    assert "wgpu_native.dll lacks some of its functions" in windows.refused(*words)


@pytest.mark.parametrize(("language", "standard"), [("c", "c11"), ("c++", "c++14")])
def test_a_program_built_as_by_msvc_uses_the_dll(windows, language, standard):
    for name in "猫.onnx", "犬.onnx":
        shutil.copy(UPSCALER, windows / name)
    shutil.copy(UNPACKED / "bin" / "diabolo.dll", windows.folder)
    strict = [
        "-pedantic",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-ffreestanding",
        f"-std={standard}",
        "-I",
        UNPACKED / "include",
    ]
    source = Path(__file__).with_name("client.c")
    compiler = ["clang", "--target=x86_64-pc-windows-msvc", *strict, "-x", language, "-c", source, "-o", "client.obj"]
    linker = [
        "lld-link",
        "-entry:start",
        "-subsystem:console",
        "-nodefaultlib",
        "client.obj",
        UNPACKED / "lib/diabolo.lib",
    ]
    for words in compiler, linker:
        subprocess.run(words, cwd=windows.folder, check=True)
    assert (
        subprocess.run(["wine", "client.exe"], cwd=windows.folder, env=os.environ | {"LC_ALL": "C.UTF-8"}).returncode
        == 8
    )


def test_each_dll_has_an_origin():
    origins = (UNPACKED / "licences/origins.txt").read_text()
    assert {path.stem for path in UNPACKED.glob("bin/*.dll") if f" {path.stem}" not in origins} == {"diabolo"}


def test_the_zip_is_whole():
    def listed(option, pattern, *files):
        text = subprocess.run(["llvm-readobj", option, *files], capture_output=True, text=True, check=True).stdout
        return set(re.findall(pattern, text))

    programs = [path for path in (UNPACKED / "bin").iterdir() if path.name != "wgpu_native.dll"]
    needed = {name.lower() for name in listed("--coff-imports", r"Name: (\S+)", *programs)}
    foreign = {
        name for name in needed - {path.name.lower() for path in programs} if not name.startswith("api-ms-win-crt")
    }
    assert foreign <= {f"{name}.dll" for name in ("advapi32", "gdi32", "kernel32", "shlwapi")}
    on_linux = subprocess.run(["nm", "-D", ROOT / "build/libdiabolo.so"], capture_output=True, text=True).stdout
    assert listed("--coff-exports", r"Name: (\S+)", UNPACKED / "bin/diabolo.dll") == set(
        re.findall(r" T (\w+)", on_linux)
    )
    origins = [line.split()[0] for line in (UNPACKED / "licences/origins.txt").read_text().splitlines()]
    assert {"libsndfile", "libpng", "vc14_runtime"} < set(origins)
    assert all(any((UNPACKED / "licences" / name).iterdir()) for name in origins)


def test_the_lines_of_the_manual(windows):
    shutil.copytree(ROOT / "demo", windows / "demo")
    (lines,) = re.findall(r"^```bat\n(.*?)^```", (ROOT / "docs" / "start.md").read_text(), re.M | re.S)
    for program, *words in map(str.split, lines.splitlines()):
        assert program == r"bin\diabolo"
        windows.ok(*words)
    with Image.open(windows / "large.png") as large:
        assert large.size == (450, 300)
