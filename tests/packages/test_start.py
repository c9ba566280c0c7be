"""The page for newcomers works as it is written: its shell lines run in their order, on its programs."""

import os
import re
import sys
from pathlib import Path

from programs import FIRST_PAGE, ROOT, blocks, run, text

# The system stays as it is. test_wheel.py lets pip do the compiling, which takes minutes.
SHELL = """set -e
make() { command make -C "$CHECKOUT" "$@"; }
sudo() { if [ "$1" = apt ]; then "$@" --simulate; else "$@"; fi; }
pip() { if [ "$*" = "install ." ]; then set -- "$@" --dry-run; fi; command pip "$@" --no-deps; }
. new/bin/activate
"""


def save(language, name):
    (code,) = blocks(language)
    Path(name).write_text(code)


def test_the_shell_lines(tmp_path):
    for entry in ROOT.iterdir():
        if entry.name != "build":
            Path(entry.name).symlink_to(entry)
    save("js", "main.mjs")
    save("c", "main.c")
    run(sys.executable, "-m", "venv", "new")
    prefix = tmp_path / "local"
    printed = text(
        *("bash", "-c", SHELL + "".join(blocks("sh"))),
        CHECKOUT=str(ROOT),
        PREFIX=str(prefix),
        PATH=f"{prefix}/bin:{os.environ['PATH']}",
        PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig",
        LD_LIBRARY_PATH=f"{prefix}/lib",
    )
    outputs = re.findall(r"^```sh\n[^`]*```\n\n```text\n(.*?)^```", FIRST_PAGE, re.M | re.S)
    assert outputs and all(output in printed for output in outputs), printed
    assert "Wrote tuned.onnx, the model of epoch" in printed
