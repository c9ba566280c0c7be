"""The elements of large initialisers are moved out of a file's bytes before those are parsed."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import diabolo
from conftest import make_model


@pytest.fixture
def lists(rng):
    sizes = {"small": 5, "huge": 1_700_000, "listed": 20_000, "under": 16_383, "large": 16_384, "last": 600_000}
    return {name: rng.standard_normal(size, np.float32) for name, size in sizes.items()}


def model_of(lists):
    nodes = [helper.make_node("Mul", ["x", name], [f"{name}_y"]) for name in lists]
    model = make_model(nodes, {"x": np.ones(1, np.float32)}, [node.output[0] for node in nodes], lists)
    model.graph.initializer[2].CopyFrom(helper.make_tensor("listed", onnx.TensorProto.FLOAT, [20_000], lists["listed"]))
    model.graph.initializer[1].doc_string = "after the elements"
    return model


def test_they_arrive_whole_and_are_saved_again(lists, tmp_path):
    onnx.save(model_of(lists), tmp_path / "model.onnx")
    model = diabolo.load(tmp_path / "model.onnx")
    found = model.run({"x": np.ones(1, np.float32)})
    assert all(np.array_equal(found[f"{name}_y"], values) for name, values in lists.items())
    model.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx").graph.initializer
    assert [tensor.name for tensor in saved] == list(lists)
    assert all(np.array_equal(numpy_helper.to_array(tensor), lists[tensor.name]) for tensor in saved)


@pytest.mark.parametrize("fault", ["cut short", "bad tensor"])
def test_a_damaged_file_is_refused(lists, tmp_path, fault):
    whole = model_of(lists).SerializeToString()
    damaged = whole[:-100_000] if fault == "cut short" else whole.replace(b"\x42\x04last", b"\x47\x04last")
    (tmp_path / "model.onnx").write_bytes(damaged)
    with pytest.raises(diabolo.Error, match="damaged"):
        diabolo.load(tmp_path / "model.onnx")
