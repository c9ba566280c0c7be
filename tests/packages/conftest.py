import shutil
import signal

import pytest

from programs import ROOT, built, make_root, run

# A shell starts a background job with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    for name in ("demo/upscaler.onnx", "demo/cat.png", "examples/run_model.c"):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "DIABOLO_WGPU", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def only_glibc(tmp_path_factory):
    return make_root(tmp_path_factory.mktemp("root"))


@pytest.fixture(scope="session")
def python_root(tmp_path_factory):
    """With what pip's scripts and the wheel of ml_dtypes need."""
    return make_root(tmp_path_factory.mktemp("root"), ["libc6", "dash", "libstdc++6", "libgcc-s1"])


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked") / "my tools"
    folder.mkdir()
    run("tar", "-xf", built("*-linux-*.tar.gz"), "-C", folder, "--strip-components=1")
    return folder


@pytest.fixture(scope="session")
def oldest_python():
    return (ROOT / "build" / "tools" / "oldest-python").resolve()


@pytest.fixture(scope="session")
def environment(tmp_path_factory, oldest_python):
    """A virtual environment of the oldest Python and NumPy, with the wheel, installed with no compiler at hand."""
    folder = tmp_path_factory.mktemp("python") / "my environment"
    run(oldest_python / "bin" / "python", "-m", "venv", folder)
    run(
        folder / "bin" / "pip",
        "install",
        "--only-binary=:all:",
        "--no-compile",
        built("*.whl"),
        "numpy==1.23.0",
        PATH="",
    )
    return folder
