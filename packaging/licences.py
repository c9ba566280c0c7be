#!/usr/bin/env python3
"""Gather the licences of what a package holds of other people's work, from those people's own files.

licences.py FOLDER PATH...

Each PATH went into the package, as it is or compiled. It is a file that apt, conda or pip installed, or a folder from
scripts/fetch-source. One that has no licence is an error.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

COMMON = Path("/usr/share/common-licenses")

README = """\
diabolo itself has the MIT licence. This package also holds other people's work, under the licences in this folder.
Each line of origins.txt gives a package's name, its version, where to get its source, and the files that come from it
or were compiled in. Where a notice refers to /usr/share/common-licenses, that text is in common-licenses here.

Libraries under the LGPL or the GPL are shared libraries, which you may replace with your own builds. Their code is
unchanged; only their names and the paths on which they look for each other may differ. Whoever passes this package on
must keep this folder with it, and keep the source of those libraries available.
"""

# What these licences ask of every program that holds the library.
NOTICES = {
    "freetype": "Portions of this software are copyright The FreeType Project (https://freetype.org).",
    "libjpeg-turbo": "This software is based in part on the work of the Independent JPEG Group.",
    "jbigkit": "The command loads libtiff, which loads libjbig, whose licence is the GPL, version 2 or later.\n"
    "Together with libjbig, the command is therefore passed on under the terms of the GPL, version 3. Its source is\n"
    "diabolo's source package. Neither diabolo's library nor its Python module loads libjbig.",
}


@dataclass(frozen=True)
class Origin:
    name: str
    version: str
    source: str
    licences: Path  # a file or a folder


def of_debian(name: str, version: str, notice: Path) -> Origin:
    return Origin(name, version, f"https://snapshot.debian.org/package/{name}/{quote(version)}/", notice)


def of_debian_source(folder: Path) -> Origin:
    name, version = (folder / "debian" / "changelog").read_text().split()[:2]
    return of_debian(name, version.strip("()"), folder / "debian" / "copyright")


def of_conda(path: Path) -> Origin | None:
    for prefix in path.parents:
        for file in prefix.glob("conda-meta/*.json"):
            record = json.loads(file.read_text())
            if str(path.relative_to(prefix)) in record["files"]:
                source = f"https://anaconda.org/conda-forge/{record['name']}"
                licences = Path(record["extracted_package_dir"]) / "info" / "licenses"
                return Origin(record["name"], record["version"], source, licences)
    return None


def of_pip(path: Path) -> Origin | None:
    for folder in path.parents:
        for record in folder.glob("*.dist-info/RECORD"):
            if f"\n{path.relative_to(folder)}," in f"\n{record.read_text()}":
                name, version = record.parent.stem.split("-")
                return Origin(name, version, f"https://pypi.org/project/{name}/{version}/", record.parent / "licenses")
    return None


def query(*words: str) -> list[str]:
    return subprocess.run(["dpkg-query", *words], capture_output=True, text=True).stdout.splitlines()


def installed_owners(paths: Iterable[Path]) -> dict[str, str]:
    """The Debian package of each path that has one. It may list /usr/lib as /lib."""
    names = [name for path in paths for name in (str(path), str(path).removeprefix("/usr"))]
    pairs = (line.partition(": ") for line in query("--search", *names))
    return {str(Path(name).resolve()): owner for owner, _, name in pairs if " " not in owner}


def of_installed(package: str) -> Origin:
    name, version = query("--show", "--showformat=${source:Package}\n${source:Version}\n", package)
    return of_debian(name, version, Path("/usr/share/doc", package.partition(":")[0], "copyright"))


def copy_licences(origin: Origin, folder: Path) -> None:
    files = [file for file in (origin.licences, *sorted(origin.licences.rglob("*"))) if file.is_file()]
    if not any(file.stat().st_size for file in files):
        sys.exit(f"{origin.name} has no licence in {origin.licences}")
    for file in files:
        copy = folder / origin.name / (file.name if file == origin.licences else file.relative_to(origin.licences))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        for name in re.findall(r"common-licenses/([\w.-]*\w)", file.read_text(errors="replace")):
            if (COMMON / name).exists():
                (folder / COMMON.name).mkdir(exist_ok=True)
                shutil.copyfile(COMMON / name, folder / COMMON.name / name)


def collect(folder: Path, parts: Mapping[str, Path]) -> None:
    """`parts` gives, for each name in the package, the path that it comes from."""
    real = {name: path.resolve() for name, path in parts.items()}
    owners = installed_owners(real.values())
    lines: dict[str, str] = {}
    for name, path in sorted(real.items()):
        if str(path) in owners and path.is_file():
            origin: Origin | None = of_installed(owners[str(path)])
        else:
            origin = of_debian_source(path) if (path / "debian").is_dir() else of_conda(path) or of_pip(path)
        if not origin:
            sys.exit(f"{path} belongs to no package of apt, conda or pip, so its licence is unknown")
        copy_licences(origin, folder)
        lines[origin.name] = lines.get(origin.name, f"{origin.name} {origin.version} {origin.source}") + f" {name}"
    (folder / "origins.txt").write_text("".join(f"{line}\n" for line in sorted(lines.values())))
    (folder / "README.txt").write_text(README + "".join(f"\n{NOTICES[name]}\n" for name in NOTICES if name in lines))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    collect(Path(sys.argv[1]), {path.name: path for path in map(Path, sys.argv[2:])})
