"""Each limit lets a model through at exactly its need, refuses it by name just below, and stops a huge one at once."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import diabolo
from command_line import FREE, identity, pixels, png_bytes
from conftest import load, make_model

X = {"x": np.ones((1, 2, 8, 8), np.float32)}


def filled(*shape):
    """Adds to x the sum of a constant of this shape, which folding computes."""
    one = numpy_helper.from_array(np.ones(1, np.float32))
    nodes = [
        make_node("ConstantOfShape", ["shape"], ["ones"], "fill", value=one),
        make_node("ReduceSum", ["ones"], ["sum"], keepdims=0),
        make_node("Add", ["x", "sum"], ["y"]),
    ]
    return make_model(nodes, X, initializers={"shape": np.array(shape)})


def assert_bounds(name, need, attempt):
    attempt(**{name: need})
    with pytest.raises(diabolo.Error, match=rf"{name}\b.* {need - 1}\b") as caught:
        attempt(**{name: need - 1})
    assert caught.value.code == diabolo.ErrorCode.LIMIT


@pytest.mark.parametrize(
    ("name", "need"),
    [("max_nodes", 3), ("max_nesting", 7), ("max_rank", 5), ("max_folding_work", 200000), ("max_plan_bytes", 400064)],
)
def test_a_limit_is_exact(name, need):
    def run(**limit):
        assert (load(filled(100, 100, 10, 1, 1), **limit).run(X)["y"] == 100001).all()

    assert_bounds(name, need, run)


def test_the_rank_of_an_input_counts():
    assert_bounds("max_rank", 4, lambda **limit: load(filled(1), **limit))


def test_the_file_counts_with_its_external_data(tmp_path):
    model, path = make_model(make_node("Add", ["x", "w"], ["y"]), X, initializers={"w": X["x"]}), tmp_path / "m.onnx"
    onnx.save(model, path)
    assert_bounds("max_file_bytes", path.stat().st_size, lambda **limit: diabolo.load(path, **limit))
    assert_bounds("max_file_bytes", path.stat().st_size, lambda **limit: load(model, **limit))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    assert_bounds("max_file_bytes", path.stat().st_size + X["x"].nbytes, lambda **limit: diabolo.load(path, **limit))


def test_a_sparse_tensor_counts_as_dense():
    model = make_model(make_node("Add", ["x", "w"], ["y"]), X)
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 31]))
    with pytest.raises(diabolo.Error, match="max_file_bytes"):
        load(model)


def test_working_memory_counts_in_running_and_in_training():
    weight = {"w": np.ones((2, 2, 1, 1), np.float32)}
    model = make_model([make_node("Conv", ["x", "w"], ["t"]), make_node("Softmax", ["t"], ["y"])], X, None, weight)
    need = load(model).plan(X)
    assert_bounds("max_plan_bytes", need, lambda **limit: load(model, **limit).run(X))
    with pytest.raises(diabolo.Error, match=r"the run needs .* max_plan_bytes"):
        diabolo.Trainer(load(model, max_plan_bytes=X["x"].nbytes)).step(X, {"y": X["x"]})


@pytest.mark.parametrize(("shape", "name"), [((1 << 20, 1 << 20), "max_plan_bytes"), ((1 << 31,), "max_folding_work")])
def test_a_small_file_cannot_ask_for_everything(shape, name):
    with pytest.raises(diabolo.Error, match=f'node "fill".*{name}'):
        load(filled(*shape)).run(X)


@pytest.mark.parametrize("limit", [{"max_nodes": 0}, {"max_rank": 9}, {"max_nesting": 201}, {"max_plan_bytes": -1}])
def test_a_limit_has_a_range(limit):
    with pytest.raises(diabolo.Error, match=f"{next(iter(limit))} must be from 1"):
        load(filled(1), **limit)


@pytest.mark.parametrize("name", ["file-bytes", "nesting", "rank", "nodes", "plan-bytes", "folding-work"])
def test_the_command_sets_each_limit(shell, name):
    shell.model(filled(100))
    np.save(shell / "x.npy", X["x"])
    message = shell.refused("run", "model.onnx", "x.npy", "-o", "y.npy", f"--max-{name}", 2)
    assert f"--max-{name}" in message


def with_memory(mebibytes):
    return {"env": os.environ | {"DIABOLO_MEMORY_MIB": str(mebibytes)}}


def widening():
    """Needs 16 kB for each pixel, all at once, and gives nothing that windows could join."""
    nodes = [
        make_node("Conv", ["x", "w"], ["wide"]),
        make_node("Softmax", ["wide"], ["shares"], axis=2),
        make_node("GlobalMaxPool", ["shares"], ["y"]),
    ]
    return make_model(nodes, {"x": (np.float32, FREE)}, None, {"w": np.ones((4096, 3, 1, 1), np.float32)})


def test_a_run_is_refused_before_it_would_be_killed(shell):
    shell.model(widening())
    np.save(shell / "x.npy", np.zeros((1, 3, 200, 200), np.float32))
    message = shell.refused("run", "model.onnx", "x.npy", "-o", "y.npy", **with_memory(400))
    assert 100 << 20 < int(re.search(r"--max-plan-bytes is (\d+)", message)[1]) <= 300 << 20


def test_a_training_step_is_refused_before_it_would_be_killed(monkeypatch):
    held = int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    monkeypatch.setenv("DIABOLO_MEMORY_MIB", str(held + 100))
    x = np.zeros((1, 3, 64, 64), np.float32)
    with pytest.raises(diabolo.Error, match="max_plan_bytes"):
        diabolo.Trainer(load(widening())).step({"x": x}, {"y": np.zeros((1, 4096, 1, 1), np.float32)})


def test_an_input_is_refused_before_it_would_be_killed(shell):
    shell.model(identity())
    (shell / "huge.png").write_bytes(png_bytes(pixels(2, 2), size=(16000, 16000)))
    np.lib.format.open_memmap(shell / "huge.npy", "w+", np.float32, (1, 3, 8000, 8000))
    for name in ("huge.png", "huge.npy"):
        assert "needs 733 MiB" in shell.refused("run", "model.onnx", name, "-o", "y.npy", **with_memory(400))
