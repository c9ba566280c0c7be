"""`make install` and FetchContent give C programs what they need, away from the checkout."""

import re
import shlex
from pathlib import Path

import pytest

from programs import ROOT, assert_command_runs, assert_example_runs, blocks, run, text

HEADERS = sorted(path.name for path in (ROOT / "include" / "diabolo").iterdir() if path.name != "mpi.h")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    run("make", "-C", ROOT, "install", f"PREFIX={folder / 'first'}")
    return (folder / "first").rename(folder / "second")


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_installed_command(prefix, backend):
    assert_command_runs(prefix / "bin" / "diabolo", backend=backend)


@pytest.mark.parametrize(("asked", "linked"), [("", ""), ("--static", ""), ("--static", "-static")])
def test_pkg_config(prefix, asked, linked):
    libraries = prefix / "lib"
    options = f"--cflags --libs {asked} diabolo".split()
    flags = text("pkg-config", *options, PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    run("cc", *linked.split(), "run_model.c", *shlex.split(flags), "-o", "program")
    assert ("libdiabolo.so" in text("readelf", "--dynamic", "program")) == (not asked)
    assert_example_runs("./program", LD_LIBRARY_PATH="" if asked else str(libraries))


@pytest.mark.parametrize("target", ["diabolo", "diabolo_static"])
def test_find_package(prefix, target):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(program C)
        find_package(diabolo 0.1 REQUIRED)
        add_executable(program run_model.c)
        target_link_libraries(program diabolo::{target})""")
    run("cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "out")
    assert_example_runs("out/program")


def test_fetch_content_without_training_or_gpu():
    (project,) = blocks("cmake")
    Path("CMakeLists.txt").write_text(project.replace("${CMAKE_SOURCE_DIR}/diabolo", str(ROOT)))
    Path("run_model.c").rename("main.c")
    run("cmake", "-B", "out", "-G", "Ninja", "-DDIABOLO_WERROR=ON", "-DCMAKE_SHARED_LINKER_FLAGS=-Wl,--no-undefined")
    run("cmake", "--build", "out")
    assert_example_runs("out/program")
    run("strip", "-o", "stripped.so", "out/_deps/diabolo-build/libdiabolo.so")
    assert Path("stripped.so").stat().st_size <= 2_000_000


def test_the_demo_installs_what_pip_needs():
    """test_wheel.py shows that pip builds the package where these are installed."""
    commands = text("make", "-C", ROOT, "--dry-run", "demo")
    assert {"build", "python"} <= set(re.findall(r"install-packages (\w+)", commands))


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11"])
def test_each_header_compiles_alone(prefix, compiler):
    for name in HEADERS:
        Path("alone").write_text(f"#include <diabolo/{name}>\n")
        run(
            *compiler.split(),
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-fsyntax-only",
            f"-I{prefix}/include",
            "alone",
        )


def test_just_the_headers_functions_are_exported(prefix):
    exported = text("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib" / "libdiabolo.so").split()
    headers = "".join((prefix / "include" / "diabolo" / name).read_text() for name in HEADERS)
    assert set(exported) == set(re.findall(r"^DIA_API [^(]*\b(dia_\w+)\(", headers, re.MULTILINE))


def test_the_library_is_small(prefix):
    run("strip", "-o", "stripped.so", prefix / "lib" / "libdiabolo.so")
    assert Path("stripped.so").stat().st_size <= 3_500_000


def test_each_command_has_a_man_page_and_completes(prefix):
    def complete(*words):
        script = 'source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _diabolo; echo "${COMPREPLY[@]}"'
        completion = prefix / "share" / "bash-completion" / "completions" / "diabolo"
        return text("bash", "-c", script, "bash", completion, prefix / "bin" / "diabolo", *words).split()

    commands = [word for word in complete("") if word[0] != "-"]
    assert {"run", "train", "check"} < set(commands)
    for command in commands:
        assert r"\-\-threads" in (prefix / "share" / "man" / "man1" / f"diabolo-{command}.1").read_text()
        assert complete(command, "--thr") == ["--threads"]
    assert complete("run", "--outp") == ["--output"] and complete("run", "model") == []
