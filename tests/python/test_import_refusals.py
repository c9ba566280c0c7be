"""Files that cannot be run say why."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import ErrorCode
from test_import import W, X, call, function, scaling_model, sparse, with_functions


def refused(code, message):
    return pytest.raises(diabolo.Error, match=message, check=lambda error: error.code == code)


def zip_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return content.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
GOOD = scaling_model().SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (zip_archive(), "PyTorch checkpoint.*torch.onnx.export"),
        (pickle.dumps({"weight": 1}, 2), "PyTorch checkpoint.*torch.onnx.export"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML.*raw file"),
        (b'{"error": "not found"}', "JSON"),
        (b'\x3c\0\0\0\0\0\0\0{"w": {}}', "safetensors"),
        (gzip.compress(GOOD), "gzip"),
        (b"\x89PNG\r\n\x1a\n", "picture"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (GOOD[:40], "cut short"),
        (GOOD + GOOD, "has its graph twice"),
        (ModelProto(ir_version=8).SerializeToString(), "holds no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with refused(ErrorCode.FORMAT, rf"m\.onnx.*not an ONNX model.*{message}"):
        diabolo.load(tmp_path / "m.onnx")


def test_no_file(tmp_path):
    os.mkfifo(tmp_path / "queue")
    for name, message in [("absent.onnx", r"absent\.onnx.*No such file"), ("", "a folder"), ("queue", "a pipe")]:
        with refused(ErrorCode.IO, message):
            diabolo.load(tmp_path / name)


def test_every_truncation_is_refused():
    for size in range(len(GOOD)):
        with refused(ErrorCode.FORMAT, "empty|cut short|no graph"):
            diabolo.load(GOOD[:size])


def wrapped(number, content):
    """A length-delimited field, with its length as a varint of three bytes."""
    size = len(content)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content


def test_deep_nesting():
    graph = b""
    for _ in range(5000):
        graph = wrapped(1, wrapped(5, wrapped(6, graph)))  # node, attribute, subgraph
    with refused(ErrorCode.LIMIT, "deeper than max_nesting, which is 100"):
        diabolo.load(wrapped(7, graph))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_node("Neg", ["absent"], ["y"], "first")], r'"first" \(Neg\) reads "absent", which nothing defines'),
        ([make_node("Neg", ["x"], ["y"])] * 2, '"y" is defined twice'),
        ([make_node("Neg", ["x"], ["x"])], '"x" is defined twice'),
        ([make_node("Neg", ["y"], ["t"]), make_node("Neg", ["t"], ["y"])], "cycle"),
        ([make_node("Neg", ["y"], ["y"])], "cycle"),
        ([make_node("Neg", ["x"], ["t"])], 'nothing defines output "y"'),
        ([make_node("Constant", [], ["y"])], "expected one of each"),
        ([make_node("Constant", [], ["y"], sparse_value=sparse([1, 6]))], "index 6 lies outside"),
    ],
)
def test_broken_graph(nodes, message):
    with refused(ErrorCode.FORMAT, message):
        load(make_model(nodes, {"x": X}, ["y"]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": b"1234"}, r"4 bytes of data, expected 12 for float32 \[3\]"),
        ({"dims": [3], "float_data": [1]}, "1 elements, expected 3"),
        ({"dims": [2**40]}, "0 bytes of data"),
        ({"dims": [2**40, 2**40]}, "large"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [1] * 9, "float_data": [1]}, "rank 9"),
    ],
)
def test_broken_tensor(fields, message):
    model = scaling_model()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    with pytest.raises(diabolo.Error, match=f'tensor "w".*{message}'):
        load(model)


def test_all_unsupported_operators_are_listed():
    nodes = [
        make_node("Blend", ["x"], ["a"], "mix"),
        make_node("Blend", ["a"], ["b"]),
        make_node("Relu", ["b"], ["y"], domain="com.example"),
    ]
    with refused(ErrorCode.UNSUPPORTED, r'Blend \(2 nodes, first "mix"\), com.example.Relu \(1 node, "y"\)'):
        load(make_model(nodes, {"x": X}))


def test_a_long_list_of_operators_is_whole():
    nodes = [make_node(f"Operator{i}", ["x"], [f"y{i}"], "/a/long/name" * 8) for i in range(30)]
    with refused(ErrorCode.UNSUPPORTED, ".*".join(f"Operator{i} " for i in range(30))):
        load(make_model(nodes, {"x": X}))


@pytest.mark.parametrize("name", ["FLOAT8E5M2", "FLOAT4E2M1"])
def test_quantised_to_small_floats(name):
    code = getattr(TensorProto, name)
    model = make_model(make_node("DequantizeLinear", ["q", "w"], ["y"]), {}, initializers={"w": W})
    model.graph.initializer.append(TensorProto(name="q", data_type=code, dims=[1], raw_data=b"1"))
    with refused(ErrorCode.UNSUPPORTED, f'tensor "q".*{name.lower()} is not supported'):
        load(model)
    model = make_model(make_node("QuantizeLinear", ["x", "x"], ["y"], output_dtype=code), {"x": X})
    with refused(ErrorCode.UNSUPPORTED, f'node "y".*{name.lower()} is not supported'):
        load(model)


@pytest.mark.parametrize("name", ["STRING", "COMPLEX64", "FLOAT8E4M3FN", "INT4"])
def test_unsupported_type(name):
    code = getattr(TensorProto, name)
    as_input, as_weight = scaling_model(), scaling_model()
    as_input.graph.input[0].type.tensor_type.elem_type = as_weight.graph.initializer[0].data_type = code
    as_weight.graph.initializer[0].raw_data = bytes((W.size + 1) // 2)
    as_cast = make_model(make_node("Cast", ["x"], ["y"], to=code), {"x": X})
    for model, place in [(as_input, 'input "x"'), (as_weight, 'tensor "w"'), (as_cast, 'node "y"')]:
        with refused(ErrorCode.UNSUPPORTED, f"{place}.*{name.lower()} is not supported"):
            load(model)


@pytest.mark.parametrize(
    ("wrap", "kind"),
    [
        (lambda tensor: helper.make_map_type_proto(TensorProto.INT64, tensor), "holds a map"),
        (lambda tensor: helper.make_sequence_type_proto(helper.make_sequence_type_proto(tensor)), "is nested"),
        (lambda tensor: helper.make_sequence_type_proto(helper.make_optional_type_proto(tensor)), "is nested"),
    ],
)
def test_container_input(wrap, kind):
    model = scaling_model()
    model.graph.input[0].type.CopyFrom(wrap(model.graph.input[0].type))
    with refused(ErrorCode.UNSUPPORTED, f'input "x": it {kind}'):
        load(model)


def test_recursive_function():
    with refused(ErrorCode.LIMIT, '"F" is recursive'):
        load(with_functions(call("F"), function("F", [call("F", ["a"], "b")])))


def test_exponential_functions():
    levels = [function(f"F{i}", [call(f"F{i + 1}", ["a"], "t"), call(f"F{i + 1}", ["t"], "b")]) for i in range(30)]
    with refused(ErrorCode.LIMIT, "too many nodes"):
        load(with_functions(call("F0"), *levels, function("F30", [make_node("Neg", ["a"], ["b"])])))


@pytest.fixture
def load_external(tmp_path):
    """Loads a model whose weight has the given external entries. Its data lies both in its folder and above it."""
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (folder / "data", tmp_path / "data", tmp_path / "model.data"):
        place.write_bytes(W.tobytes())
    (folder / "inner").symlink_to("data")
    (folder / "outer").symlink_to("../model.data")
    (folder / "up").symlink_to("..")
    (folder / "pointer").write_bytes(LFS_POINTER)

    def load_with(as_bytes=False, **entries):
        model = scaling_model()
        weight = model.graph.initializer[0]
        weight.ClearField("raw_data")
        weight.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value).format(top=tmp_path))
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return load(model) if as_bytes else diabolo.load(folder / "m.onnx")

    return load_with


@pytest.mark.parametrize("location", ["data", "./data", "inner"])
def test_external_data_inside_the_folder(load_external, location):
    np.testing.assert_array_equal(load_external(location=location).variables()["w"], W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        *(
            ({"location": place}, "outside the model's folder")
            for place in ("../data", "{top}/data", "outer", "up/data")
        ),
        ({"location": "absent"}, '"absent": it is missing'),
        ({}, "no location"),
        ({"location": "data", "offset": 4}, "expected 12 bytes at offset 4, but it has 12"),
        ({"location": "data", "offset": 2**70}, "expected 12 bytes at offset"),
        ({"location": "data", "offset": -4}, 'offset is "-4"'),
        ({"location": "data", "length": 8}, "length is 8 bytes, expected 12"),
        ({"location": "pointer", "offset": 4096}, "Git LFS pointer"),
        ({"location": "data", "as_bytes": True}, "loaded by its path"),
    ],
)
def test_bad_external_data(load_external, entries, message):
    with pytest.raises(diabolo.Error, match=f'tensor "w".*{message}'):
        load_external(**entries)
