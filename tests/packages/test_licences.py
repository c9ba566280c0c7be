"""Whatever a package holds of other people's work comes with its licence, and with the address of its source."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from programs import ROOT, built, run, text

BINARY = re.compile(r".*\.(so(\.\d+)*|dll|ttf)")
OWN = re.compile(r"(lib)?diabolo\..*|_core\..*")


def unpack(pattern):
    package = built(pattern)
    if package.suffix == ".deb":
        run("dpkg-deb", "--extract", package, "package")
    else:
        shutil.unpack_archive(package, "package", "zip" if package.suffix == ".whl" else None)
    return [file for file in Path("package").rglob("*") if file.is_file()]


@pytest.mark.parametrize("pattern", ["*-linux-*.tar.gz", "*.whl", "*.deb", "*.tgz"])
def test_each_bundled_file_has_a_licence(pattern):
    files = unpack(pattern)
    (origins,) = (file for file in files if file.name == "origins.txt")
    covered = set()
    for name, _, source, *parts in map(str.split, origins.read_text().splitlines()):
        notices = "".join(file.read_text(errors="replace") for file in files if origins.parent / name in file.parents)
        assert re.search("licen[sc]e|copyright", notices, re.I) and source.startswith("https://"), name
        for common in re.findall(r"common-licenses/(L?GPL-[\d.]*\d|Apache-2.0)", notices):
            assert (origins.parent / "common-licenses" / common).exists()
        covered.update(parts)
    bundled = {file.name for file in files if BINARY.fullmatch(file.name) and not OWN.fullmatch(file.name)}
    assert bundled | {"onnx.proto"} <= covered
    assert (ROOT / "LICENSE").read_text() in [file.read_text() for file in files if file.name == "LICENSE"]


def test_a_library_of_unknown_origin_is_refused():
    Path("libstray.so").touch()
    done = subprocess.run([ROOT / "packaging" / "licences.py", "out", "libstray.so"], capture_output=True, text=True)
    assert done.returncode and "libstray.so belongs to no package" in done.stderr


def test_only_the_command_loads_code_under_the_gpl(archive, environment):
    for library in (archive / "lib" / "libdiabolo.so", *environment.rglob("_core.abi3.so")):
        assert "jbig" not in text("ldd", library)
    assert "libjbig" in (archive / "licences" / "README.txt").read_text()
