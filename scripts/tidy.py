"""Run clang-tidy in parallel on the project's C files, or on those named. Kernels are checked for one instruction set.

python scripts/tidy.py BUILD_FOLDER [FILE ...]
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

GCC_ONLY = re.compile(r"-mstringop-strategy=libcall|-include \S*cmake_pch\.h")


def write_database(build: Path, folder: Path) -> list[str]:
    """Keep the last of the build's commands for each file that it does not generate, and list those files."""
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {entry["file"]: entry for entry in entries if not Path(entry["file"]).is_relative_to(build)}
    for entry in commands.values():
        entry["command"] = GCC_ONLY.sub("", entry["command"])
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    return list(commands)


def is_clean(database: Path, file: str) -> bool:
    run = subprocess.run(["clang-tidy", "--quiet", "-p", database, file], capture_output=True, text=True)
    if run.returncode:
        print(run.stdout or run.stderr, end="", flush=True)
    return run.returncode == 0


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).absolute()
    all_files = write_database(build, build / "tidy")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(partial(is_clean, build / "tidy"), sys.argv[2:] or all_files))
    print(f"clang-tidy: {outcomes.count(False)} of {len(outcomes)} files have findings")
    sys.exit(not all(outcomes))
