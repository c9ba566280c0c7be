"""Fixtures for all the Python tests, and helpers that they import with `from conftest import ...`."""

import ctypes
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import diabolo

ROOT = Path(__file__).resolve().parents[2]
# Each with its extensions, which differ only in their narrow products.
INSTRUCTION_SETS = (("portable",), ("avx2", "avx_vnni"), ("avx512", "avx512_vnni"), ("neon", "neon_dot", "neon_i8mm"))
# Whether precision="fast" rounds anything here: 16 bits do not pay on every processor.
FAST_ROUNDS = diabolo.kernel_set() in ("avx2", "avx_vnni", "avx512_vnni")
# A shell starts a background job with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Most shaders here run once, so llvmpipe is quicker if it does not optimise them.
os.environ.setdefault("GALLIVM_PERF", "nopt")
# conda's lavapipe needs its own, newer libxcb, so it is loaded before a test of "gl" can bring in the system's.
for driver in ROOT.glob("build/tools/webgpu/lib/libvulkan_lvp.so"):
    ctypes.CDLL(str(driver.resolve()))


def make_model(nodes, inputs, outputs=None, initializers=None, opset=17):
    """A ModelProto of one node or a list of them.

    `inputs` maps each name to an example array, or to (dtype, shape) with names or None for free
    sizes. `outputs` are names, by default the last node's; their types are left to be inferred.
    """
    nodes = [nodes] if isinstance(nodes, onnx.NodeProto) else list(nodes)

    def declare(name, value):
        dtype, shape = value if isinstance(value, tuple) else (value.dtype, value.shape)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, value) for name, value in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (initializers or {}).items()],
    )
    opsets = {node.domain: 1 for node in nodes} | {"": opset}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()], ir_version=10
    )


def load(model, **options):
    """A diabolo.Model of a ModelProto."""
    return diabolo.load(model.SerializeToString(), **options)


def run_nodes(nodes, inputs, outputs=None, initializers=None, opset=17, **options):
    """The list of outputs that diabolo gives for make_model() on its example arrays."""
    return list(load(make_model(nodes, inputs, outputs, initializers, opset), **options).run(inputs).values())


def relative_error(actual, expected):
    """The largest error over the largest expected value. NaN, which passes no bound, if either holds one."""
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)


def can_run(instruction_set):
    with mock.patch.dict(os.environ, DIABOLO_ISA=instruction_set):
        return diabolo.kernel_set() == instruction_set


def pytest_report_header():
    absent = [name for family in INSTRUCTION_SETS for name in family if not can_run(name)]
    return f"diabolo: {Path(diabolo.__file__).parent}; skipping what this processor lacks: {', '.join(absent)}"


def pytest_collection_modifyitems(items):
    """Shaders do not depend on the instruction set, so a test of them runs on one."""

    def repeats(parameters):
        return parameters.get("backend") in ("gpu", "gl") and parameters.get("isa", "portable") != "portable"

    items[:] = [item for item in items if not (hasattr(item, "callspec") and repeats(item.callspec.params))]


@pytest.fixture(params=[name for family in INSTRUCTION_SETS for name in list(filter(can_run, family))[-1:]])
def isa(request, monkeypatch):
    """Runs the test once on each instruction set that the processor has, with its best extension."""
    monkeypatch.setenv("DIABOLO_ISA", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def command():
    """The path of the diabolo command."""
    return Path(os.environ.get("DIABOLO_COMMAND", ROOT / "build" / "diabolo")).resolve()


@pytest.fixture
def shell(command, tmp_path):
    """Calls the command in a scratch folder."""
    from command_line import Shell  # It imports this module.

    return Shell(command, tmp_path)


@pytest.fixture(scope="session")
def models():
    """The folder of published models, with their models.json. Skips the test if there is none."""
    if not os.environ.get("DIABOLO_MODELS"):
        pytest.skip("DIABOLO_MODELS names no folder of extra models")
    return Path(os.environ["DIABOLO_MODELS"]).resolve()
