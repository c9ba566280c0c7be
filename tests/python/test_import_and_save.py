"""Saving writes the file that was loaded, with new values."""

import resource
import signal

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from test_import import LEAKY, W, X, call, function, scaling_model, sparse, with_functions


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.onnx"


def test_structure_and_newer_fields_survive(path):
    leaky = function("F", LEAKY, overload="v2", attribute_protos=[helper.make_attribute("slope", 0.5)])
    proto = with_functions(
        [call("F", ["t"], overload="v2"), make_node("Mul", ["x", "w"], ["t"], doc_string="é")], leaky
    )
    for message in (proto, proto.graph, proto.graph.node[0], proto.graph.initializer[0], proto.functions[0]):
        message.metadata_props.add(key="origin", value="test")
    model = load(proto)
    model.set_variable("w", W * 2)
    model.save(path)
    proto.graph.initializer[0].raw_data = (W * 2).tobytes()
    assert onnx.load(path) == proto


def test_every_kind_of_variable_is_saved(path):
    nodes = [
        make_node("Constant", [], ["tensor"], value=numpy_helper.from_array(W)),
        make_node("Constant", [], ["scalar"], value_float=1.0),
        make_node("Constant", [], ["list"], value_floats=W.tolist()),
        make_node("Constant", [], ["few"], sparse_value=sparse([0, 2])),
        make_node("Sum", ["x", "tensor", "scalar", "list", "few", "w", "typed"], ["y"]),
    ]
    proto = make_model(nodes, {"x": X})
    proto.graph.sparse_initializer.append(sparse([1, 5]))
    proto.graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [3], W))
    model = load(proto)
    values = {name: value + 1 + i for i, (name, value) in enumerate(model.variables().items())}
    assert len(values) == 6
    for name, value in values.items():
        model.set_variable(name, value)
    model.save(path)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_array_equal(y, X + sum(values.values()))


def test_external_data_becomes_inline(tmp_path, path):
    unused = function("F", [make_node("Constant", [], ["b"], value=numpy_helper.from_array(W))])
    proto = with_functions(make_node("Reshape", ["w", "shape"], ["y"]), unused)
    proto.graph.initializer.append(numpy_helper.from_array(np.array([3, 1]), "shape"))
    inline = proto.SerializeToString()
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, **options)
    model = diabolo.load(tmp_path / "m.onnx")
    (tmp_path / "data").unlink()
    model.save(path)
    assert onnx.load(path, load_external_data=False) == onnx.load_from_string(inline)


def test_metadata_is_added_and_replaced(path):
    proto = scaling_model()
    helper.set_model_props(proto, {"kept": "1", "replaced": "2"})
    model = load(proto)
    entries = {"replaced": "naïve\n"} | {f"key {i}": str(i) for i in range(20)}
    for key, value in entries.items():
        model.set_metadata(key, value)
    model.save(path)
    expected = {"kept": "1"} | entries
    assert model.metadata == expected
    assert [(entry.key, entry.value) for entry in onnx.load(path).metadata_props] == list(expected.items())


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path, path):
    path.write_text("old")
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path.name)
    load(scaling_model()).save(tmp_path / "link")
    assert onnx.load(path) == scaling_model()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file(tmp_path, path):
    path.write_text("old")
    model = load(scaling_model())
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        with pytest.raises(diabolo.Error, match=r"saved\.onnx.*File too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize(("name", "message"), [("", "folder"), ("absent/m.onnx", "No such file")])
def test_unwritable_path(tmp_path, name, message):
    with pytest.raises(diabolo.Error, match=f"cannot write.*{message}"):
        load(scaling_model()).save(tmp_path / name)
