"""The back end "gpu" without its library or an adapter, after a fork, and on a driver that fails."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import diabolo
from command_line import FREE, conv, layers
from conftest import ROOT
from training_cases import ARRAYS, linear

LOST, FULL = -4, -2
RUN = ("run", "model.onnx", "x.npy", "-o", "y.npy")
PRELUDE = """
import os, sys, numpy as np, diabolo
x = {"x": np.ones((1, 3, 8, 8), "f")}
def error_of(use):
    try:
        use()
    except diabolo.Error as error:
        return f"{error.code.name}: {error}"
"""


def compile_library(source, path):
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], env={"PATH": os.environ["PATH"]}, check=True)
    return path


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """An environment in which the only driver is lavapipe behind faulty_driver.c."""
    folder = tmp_path_factory.mktemp("driver")
    shares = (ROOT / "build/tools/webgpu/share", Path("/usr/share"))
    manifests = [path for share in shares for path in share.glob("vulkan/icd.d/lvp_icd*.json")]
    assert manifests, "these tests need lavapipe, which `make test` installs"
    manifest = json.loads(manifests[0].read_text())
    real = manifest["ICD"]["library_path"]
    manifest["ICD"]["library_path"] = str(compile_library(Path(__file__).with_name("faulty_driver.c"), folder / "d.so"))
    (folder / "driver.json").write_text(json.dumps(manifest))
    return os.environ | {"VK_DRIVER_FILES": str(folder / "driver.json"), "REAL_DRIVER": real}


@pytest.fixture
def shell(shell):
    shell.model(layers(FREE, conv(4)))
    np.save(shell / "x.npy", np.ones((1, 3, 4, 4), np.float32))
    return shell


def run_python(shell, script, environment=None):
    """The lines that it prints. Nothing else may print."""
    words = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(words, cwd=shell.folder, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


def test_the_library_is_found_with_no_variable(shell):
    environment = without("DIABOLO_WGPU", "CONDA_PREFIX", "LD_LIBRARY_PATH")
    assert shell.call(*RUN, "--backend", "gpu", env=environment).returncode == 0
    run_python(shell, "diabolo.load('model.onnx', backend='gpu').run(x)", environment)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "which cannot be opened"),
        ("unsigned wgpuGetVersion(void) { return 29 << 24; }", "other.so has version 29"),
        ("int other;", "other.so lacks some of its functions"),
    ],
    ids=["none", "another version", "another library"],
)
def test_a_library_that_does_not_fit_is_refused_by_name(shell, source, words):
    if source:
        (shell / "other.c").write_text(source)
        compile_library(shell / "other.c", shell / "other.so")
    environment = os.environ | {"DIABOLO_WGPU": str(shell / "other.so")}
    message = shell.refused(*RUN, "--backend", "gpu", env=environment)
    assert words in message and "conda install -c conda-forge wgpu-native=27" in message
    assert shell.call(*RUN, env=environment).returncode == 0


def test_the_search_passes_a_library_that_does_not_fit(shell):
    """PyPI's package has another version here, and the conda environment the right one."""
    package = Path(diabolo._core.__file__).parent
    shutil.copytree(package, shell / "site/diabolo", ignore=shutil.ignore_patterns("libwgpu*", "__pycache__"))
    for folder in ("site/wgpu/resources", "conda/lib"):
        (shell / folder).mkdir(parents=True)
    (shell / "other.c").write_text("unsigned wgpuGetVersion(void) { return 29 << 24; }")
    compile_library(shell / "other.c", shell / "site/wgpu/resources/libwgpu_native-release.so")
    (shell / "conda/lib/libwgpu_native.so").symlink_to(package / "libwgpu_native.so")
    script = """
use = lambda: diabolo.load("model.onnx", backend="gpu").run(x)
print(error_of(use))
os.environ["CONDA_PREFIX"] = "conda"
print(error_of(use))"""
    environment = without("DIABOLO_WGPU", "CONDA_PREFIX", "LD_LIBRARY_PATH") | {"PYTHONPATH": str(shell / "site")}
    before, after = run_python(shell, script, environment)
    assert "libwgpu_native-release.so has version 29" in before and after == "None"


def test_without_an_adapter_the_error_says_what_to_install(shell):
    environment = os.environ | {"VK_DRIVER_FILES": str(shell / "none.json")}
    assert "mesa-vulkan-drivers" in shell.refused(*RUN, "--backend", "gpu", env=environment)
    script = """
import warnings, diabolo.onnxruntime as ort
with warnings.catch_warnings(record=True) as seen:
    session = ort.InferenceSession("model.onnx", providers=["WebGpuExecutionProvider"])
print(*session.get_providers(), seen[0].message)"""
    (line,) = run_python(shell, script, environment)
    assert line.startswith("CPUExecutionProvider Falling back") and "no adapter" in line


def test_a_forked_child_gets_an_error_and_keeps_the_cpu(shell):
    script = """
import signal, warnings
warnings.simplefilter("ignore")
model = diabolo.load("model.onnx", backend="gpu")
y = model.run(x)["y"]
if not os.fork():
    signal.alarm(60)
    for use in (lambda: model.run(x), lambda: model.run(x), lambda: diabolo.load("model.onnx", backend="gpu")):
        print(error_of(use))
    del model
    sys.exit(not np.allclose(diabolo.load("model.onnx").run(x)["y"], y, atol=1e-5))
sys.exit(os.wait()[1] != 0 or not np.array_equal(model.run(x)["y"], y))"""
    assert ["forked after its parent used it" in line for line in run_python(shell, script)] == [True] * 3


FAULTS = [(name, LOST) for name in ("vkQueueSubmit", "vkWaitSemaphores", "vkGetSemaphoreCounterValue")]
FAULTS += [(name, FULL) for name in ("vkQueueSubmit", "vkCreateBuffer", "vkEndCommandBuffer")]
FAULTS += [(name, FULL) for name in ("vkCreateComputePipelines", "vkCreateDescriptorPool")]


def test_whichever_call_fails_the_run_says_so_and_the_next_one_works(shell, faulty):
    """Each call of each function takes its turn at failing, from a model's first run to its freeing."""
    script = f"""
y = diabolo.load("model.onnx").run(x)["y"]
def use():
    assert np.allclose(model.run(x)["y"], y, atol=1e-5)
for name, result in {FAULTS}:
    for turn in range(1, 100):
        model = diabolo.load("model.onnx", backend="gpu")
        os.environ["FAULT"] = f"{{name}} {{result}} {{turn}} 1"
        if error := error_of(use):
            print(name, result, error)
            use()
        del model, os.environ["FAULT"]
        if not error:
            break"""
    lines = [line.split(" ", 2) for line in run_python(shell, script, faulty)]
    assert {(name, int(result)) for name, result, _ in lines} == set(FAULTS)
    for _, result, error in lines:
        assert error.startswith("DEVICE: the GPU" + (" was lost" if int(result) == LOST else "'s memory has run out"))


def test_a_full_device_refuses_a_model_or_a_large_run_and_keeps_what_it_has(shell, faulty):
    script = f"""
trainer = diabolo.Trainer(diabolo.load("model.onnx", backend="gpu"))
step = lambda: trainer.step(x, {{"y": np.zeros((1, 4, 8, 8), "f")}})
before = step()
os.environ["FAULT"] = "vkAllocateMemory {FULL} 1 100"
print(error_of(lambda: diabolo.load("model.onnx", backend="gpu")))
print(error_of(lambda: trainer.model.run({{"x": np.zeros((1, 3, 4000, 4000), "f")}})))
del os.environ["FAULT"]
assert step() < before"""
    assert [line.startswith("DEVICE: the GPU's memory") for line in run_python(shell, script, faulty)] == [True] * 2


def test_long_work_takes_several_dispatches_and_submissions(shell, faulty):
    """The driver leaves the dispatches out, as these are 0.5 TFLOP."""
    onnx.save(layers((1, 64, 256, 256), conv(64, 31, 15)), shell / "long.onnx")
    script = """
model, x = diabolo.load("long.onnx", backend="gpu"), {"x": np.zeros((1, 64, 256, 256), "f")}
model.run(x)
print(model.gpu["submissions"])
print(max(step["flops"] / step["tasks"] for step in model.profile(x) if step["flops"]))"""
    submissions, flops = run_python(shell, script, faulty | {"FAULT": "vkCmdDispatch -1 1 1000000"})
    assert int(submissions) > 1 and float(flops) < 5e9


def test_a_trainer_reports_a_loss_and_goes_on_from_its_checkpoint(shell, faulty):
    script = f"""
trainer, twin = (diabolo.Trainer(diabolo.load("model.onnx", backend="gpu")) for _ in range(2))
step = lambda each: each.step(x, {{"y": np.zeros((1, 4, 8, 8), "f")}})
step(trainer), step(twin), step(twin)
trainer.save_checkpoint("state")
step(trainer)
os.environ["FAULT"] = "vkWaitSemaphores {LOST} 1 1"
for use in (lambda: step(trainer), lambda: step(trainer), lambda: trainer.model.save("out.onnx")):
    print(error_of(use))
trainer.load_checkpoint("state")
step(trainer)
assert step(trainer) == step(twin)"""
    assert [line.startswith("DEVICE: ") and "lost" in line for line in run_python(shell, script, faulty)] == [True] * 3
    assert not (shell / "out.onnx").exists()


@pytest.fixture
def train(shell, faulty, rng):
    """Trains with a fault that comes after the first epoch."""
    shell.model(linear(rng.normal(size=(3, 2)).astype("f")))
    np.save(shell / "x.npy", rng.normal(size=(10, 3)).astype("f"))
    np.save(shell / "y.npy", rng.normal(size=(10, 2)).astype("f"))
    words = (*ARRAYS, "--epochs", 4, "--batch-size", 1, "--backend", "gpu")
    return lambda fault, *options: shell.call(
        *words, *options, env=faulty | {"FAULT": fault, "FAULT_AFTER": "out.log.csv"}
    )


def test_train_resumes_by_itself_to_the_same_model(shell, train):
    assert train("", "--checkpoint", "whole").returncode == 0
    right = (shell / "out.onnx").read_bytes()
    for name in ("out.onnx", "out.log.csv"):
        (shell / name).unlink()
    done = train(f"vkQueueSubmit {LOST} 5 1", "--checkpoint", "run")
    assert done.returncode == 0 and re.fullmatch("diabolo: warning: .*GPU was lost; resuming from run\n", done.stderr)
    assert "Resuming after step" in done.stdout and (shell / "out.onnx").read_bytes() == right


def test_train_gives_up_without_a_checkpoint_or_a_device(shell, train):
    done = train(f"vkQueueSubmit {LOST} 5 1")
    assert done.returncode == 1 and "the GPU was lost; with --checkpoint" in done.stderr
    (shell / "out.log.csv").unlink()
    done = train(f"vkQueueSubmit {LOST} 5 1000", "--checkpoint", "run")
    assert done.returncode == 1 and done.stderr.count("resuming from run") <= 3
    assert "Resuming after step" in train("", "--checkpoint", "run", "--resume").stdout
