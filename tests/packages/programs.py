"""Running programs, also in a root that holds nothing but what the test puts there."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
BUILD, DIST = ROOT / "build", ROOT / "dist"
FIRST_PAGE = (ROOT / "docs" / "start.md").read_text()


def run(*words, **environment):
    done = subprocess.run(list(map(str, words)), capture_output=True, env=os.environ | environment)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


def text(*words, **environment):
    return run(*words, **environment).decode()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", FIRST_PAGE, re.M | re.S)


def built(pattern):
    (path,) = DIST.glob(pattern)
    return path


def assert_example_runs(*program, **environment):
    assert run(*program, "upscaler.onnx", **environment) == run(BUILD / "examples" / "run_model", "upscaler.onnx")


def assert_command_runs(*command, backend="cpu"):
    run(*command, "run", "upscaler.onnx", "cat.png", "-o", "large.png", "--backend", backend)
    with Image.open("cat.png") as small, Image.open("large.png") as large:
        doubled = small.convert("RGB").resize((2 * small.width, 2 * small.height), Image.Resampling.BICUBIC)
        assert np.abs(np.asarray(large, float) - np.asarray(doubled)).mean() < 4


def with_dependencies(depends):
    """The packages that a Debian `Depends` field brings in, given those that are installed here."""
    rows = text("dpkg-query", "--show", "--showformat=${Package}|${db:Status-Status}|${Pre-Depends},${Depends}\n")
    fields = (row.split("|", 2) for row in rows.splitlines())
    needs = {name: needed for name, status, needed in fields if status == "installed"}
    found, waiting = set(), [depends]
    while waiting:
        for choices in waiting.pop().split(","):
            names = [name for name in re.findall(r"(?:^|\|)\s*([\w.+-]+)", choices) if name in needs]
            if names and names[0] not in found:
                found.add(names[0])
                waiting.append(needs[names[0]])
    return found


def make_root(folder, packages=("libc6",)):
    """A system with only the files of these Debian packages."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (folder / "usr" / name).mkdir(parents=True)
        (folder / name).symlink_to(f"usr/{name}")
    for file in map(Path, text("dpkg-query", "--listfiles", *packages).splitlines()):
        if file.is_absolute() and file.is_file() and not {"doc", "man", "locale", "gconv"}.intersection(file.parts):
            copy = folder / file.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy, follow_symlinks=False)
    return folder


def within(root, *shown):
    """The words before a program that is to see only `root`, the paths that are shown, and the current folder."""
    mounts = ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    mounts += [word for path in shown for word in ("--ro-bind", path, path)]
    return [
        "bwrap",
        "--clearenv",
        "--setenv",
        "HOME",
        "/tmp",
        *mounts,
        "--bind",
        Path.cwd(),
        Path.cwd(),
        "--chdir",
        Path.cwd(),
    ]
