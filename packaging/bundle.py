"""Make an installation or a wheel self-contained: give it a font, every shared library but glibc, and their licences.

bundle.py PREFIX_OR_WHEEL OUTPUT_FOLDER PATH...

Each PATH is other people's work that the build has already put in, as for licences.py.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import licences

FONT = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")
GLIBC = re.compile(r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util)\.so\.\d+")
# GPU drivers load these too, and may need newer ones than ours. So ours, in lib/diabolo/fallback, serve only a system
# that has none. Every system that a manylinux tag stands for has them.
COMMON = {"libstdc++.so.6", "libgcc_s.so.1", "libexpat.so.1"}


def run(*words: str | Path) -> str:
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(words, env={"PATH": path}, stdout=subprocess.PIPE, text=True, check=True).stdout


def binaries(root: Path) -> list[Path]:
    files = [file for file in sorted(root.rglob("*")) if file.is_file() and not file.is_symlink()]
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


def foreign_libraries(files: list[Path], root: Path) -> dict[str, Path]:
    """By name, all that these load, directly or not, from outside `root` and glibc."""
    found = {name: Path(path) for name, path in re.findall(r"\t(\S+) => (.+?)(?: \(0x\w+\))?\n", run("ldd", *files))}
    if missing := [name for name, path in found.items() if not path.exists()]:
        sys.exit(f"These libraries were not found: {' '.join(missing)}")
    outside = {name: path for name, path in found.items() if not path.resolve().is_relative_to(root)}
    return {name: path for name, path in outside.items() if not GLIBC.fullmatch(name)}


def link(file: Path, places: dict[str, Path]) -> None:
    """Has the file load each library that it needs from its place."""
    needed = [name for name in run("patchelf", "--print-needed", file).split() if name in places]
    for name in needed:
        if places[name].name != name:
            run("patchelf", "--replace-needed", name, places[name].name, file)
    folders = {name: f"$ORIGIN/{os.path.relpath(places[name].parent, file.parent)}" for name in needed}
    first = sorted({folders[name] for name in needed if name not in COMMON})
    last = sorted({folders[name] for name in needed if name in COMMON})
    if last:
        run("patchelf", "--set-rpath", ":".join([*first, "/usr/$LIB", *last]), file)
    elif first:
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(first), file)  # before LD_LIBRARY_PATH


def bundle(root: Path) -> dict[str, Path]:
    """Gives the path that each added file comes from, by its name."""
    own, folder = binaries(root), root / "lib" / "diabolo"
    libraries = [file for file in own if ".so" in file.name]
    sources = foreign_libraries(own, root)
    # What is loaded into other people's programs gets a name of its own, so as not to stand in for their copy.
    private = foreign_libraries(libraries, root)
    places = {name: folder / (name.replace(".so", "-diabolo.so") if name in private else name) for name in sources}
    places |= {name: folder / "fallback" / name for name in COMMON.intersection(sources)}
    for name, place in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sources[name], place)
        if place.name != name:
            run("patchelf", "--set-soname", place.name, place)
    known = places | {file.name: file for file in root.rglob("*.so*") if file.resolve() in libraries}
    for file in [*own, *places.values()]:
        link(file, known)
    (root / "share" / "diabolo").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(FONT, root / "share" / "diabolo" / FONT.name)
    return {places[name].name: path for name, path in sources.items()} | {FONT.name: FONT}


def oldest_glibc(root: Path) -> int:
    """N, if the files run on glibc 2.N and later."""
    files = [file for file in binaries(root) if file.name not in COMMON]
    return max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", run("readelf", "--version-info", *files))))


def make_archive(prefix: Path, output: Path, parts: dict[str, Path]) -> None:
    licences.collect(prefix / "licences", parts | bundle(prefix))
    archive = output / f"{prefix.name}.tar.gz"
    run("tar", "--owner=0", "--group=0", "--sort=name", "-czf", archive, "-C", prefix.parent, prefix.name)


def replace_field(file: Path, name: str, pattern: str, value: str) -> None:
    file.write_text(re.sub(rf"^({name}: .*){pattern}$", rf"\g<1>{value}", file.read_text(), count=1, flags=re.M))


def make_wheel(wheel: Path, output: Path, parts: dict[str, Path]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run("wheel", "unpack", "--dest", scratch, wheel)
        (root,) = Path(scratch).resolve().iterdir()
        (info,) = root.glob("*.dist-info")
        licences.collect(info / "licenses" / "bundled", parts | bundle(root / "diabolo"))
        replace_field(info / "METADATA", "License-Expression", "", " AND LicenseRef-bundled")
        machine = os.uname().machine
        replace_field(info / "WHEEL", "Tag", f"linux_{machine}", f"manylinux_2_{oldest_glibc(root)}_{machine}")
        run("wheel", "pack", "--dest-dir", output, root)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    given, destination, *others = map(Path, sys.argv[1:])
    destination.mkdir(exist_ok=True)
    make = make_archive if given.is_dir() else make_wheel
    make(given.resolve(), destination, {path.name: path for path in others})
