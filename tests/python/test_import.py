"""What published ONNX files do."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, run_nodes

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.array([1.5, -2, 4], np.float32)
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES = ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", *INTEGERS]


def scaling_model():
    return make_model(make_node("Mul", ["x", "w"], ["y"]), {"x": X}, initializers={"w": W})


def run(model, x=X):
    return load(model).run({"x": x})["y"]


@pytest.mark.parametrize("count", [0, 3, 700])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_typed_fields_and_raw_data(name, raw, count):
    code = getattr(TensorProto, name)
    values = (np.arange(count) % 50 - 2).astype(helper.tensor_dtype_to_np_dtype(code))
    model = make_model(make_node("Identity", ["w"], ["y"]), {})
    model.graph.initializer.append(helper.make_tensor("w", code, [count], values.tobytes() if raw else values, raw))
    np.testing.assert_array_equal(load(model).run({})["y"], values, strict=True)


def sparse(indices):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])


DENSE = np.array([[0, 5, 0], [0, 0, 7]], np.float32)


@pytest.mark.parametrize(
    ("form", "value", "expected"),
    [
        ("value", numpy_helper.from_array(W), W),
        ("value_float", 2.5, np.array(2.5, np.float32)),
        ("value_floats", W.tolist(), W),
        ("value_int", -3, np.array(-3)),
        ("value_ints", [1, 2], np.array([1, 2])),
        ("sparse_value", sparse([1, 5]), DENSE),
    ],
)
def test_constant_forms(form, value, expected):
    model = load(make_model(make_node("Constant", [], ["y"], **{form: value}), {}))
    np.testing.assert_array_equal(model.run({})["y"], expected, strict=True)
    assert list(model.variables()) == (["y"] if expected.dtype == np.float32 else [])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initialiser(indices):
    model = make_model(make_node("Add", ["x", "w"], ["y"]), {"x": X})
    model.graph.sparse_initializer.append(sparse(indices))
    np.testing.assert_array_equal(run(model), X + DENSE)


def test_initialiser_listed_as_input():
    model = make_model(make_node("Mul", ["x", "w"], ["y"]), {"w": W, "x": X}, initializers={"w": W})
    assert [info.name for info in load(model).inputs] == ["x"]
    np.testing.assert_array_equal(run(model), X * W)


@pytest.mark.parametrize("size", [-1, 0, None, "None", "?"])
def test_free_sizes_are_independent(size):
    model = make_model(make_node("Neg", ["x"], ["y"]), {"x": (np.float32, [size, size])})
    np.testing.assert_array_equal(run(model), -X)


def test_recorded_shapes_are_hints():
    model = make_model([make_node("Neg", ["x"], ["t"]), make_node("Abs", ["t"], ["y"])], {"x": X})
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [9]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [7, 7, 7]))
    np.testing.assert_array_equal(run(model), abs(X))


def test_omitted_inputs_and_outputs():
    nodes = [make_node("Clip", ["x", "", "top"], ["t"]), make_node("Dropout", ["t", "", ""], ["y", ""])]
    (y,) = run_nodes(nodes, {"x": X}, initializers={"top": np.float32(1)})
    np.testing.assert_array_equal(y, np.minimum(X, 1))


def test_outputs_that_no_node_computes():
    model = make_model(make_node("Neg", ["x"], ["unused"]), {"x": X}, ["x", "w"], {"w": W})
    outputs = load(model).run({"x": X})
    np.testing.assert_array_equal(outputs["x"], X)
    np.testing.assert_array_equal(outputs["w"], W)


def test_a_long_chain_in_reverse_order():
    nodes = [make_node("Add", [f"t{i}", "one"], [f"t{i + 1}"]) for i in range(5000)]
    (y,) = run_nodes(nodes[::-1], {"t0": X}, ["t5000"], {"one": np.float32(1)})
    np.testing.assert_array_equal(y, X + 5000)


def test_the_highest_of_repeated_opsets_counts():
    model = make_model(make_node("Softmax", ["x"], ["y"], axis=0, domain="ai.onnx"), {"x": X}, opset=9)
    model.opset_import.extend([helper.make_opsetid(*entry) for entry in [("", 13), ("", 11), ("unused", 4)]])
    np.testing.assert_allclose(run(model), np.exp(X) / np.exp(X).sum(0), rtol=1e-6)


def test_a_later_opset_runs_with_a_warning():
    with pytest.warns(diabolo.ModelWarning, match="opset 99"):
        (y,) = run_nodes(make_node("Neg", ["x"], ["y"]), {"x": X}, opset=99)
    np.testing.assert_array_equal(y, -X)


def test_the_oldest_files_have_no_opset_or_attribute_types():
    model = make_model(make_node("Clip", ["x"], ["y"], max=1.0), {"x": X})
    model.ir_version = 2
    del model.opset_import[:]
    model.graph.node[0].attribute[0].ClearField("type")
    np.testing.assert_array_equal(run(model), np.minimum(X, 1))


def test_an_unused_tensor_may_have_any_type():
    model = scaling_model()
    model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))
    np.testing.assert_array_equal(run(model), X * W)


def referring(node, **references):
    for name, (reference, kind) in references.items():
        node.attribute.append(AttributeProto(name=name, ref_attr_name=reference, type=kind))
    return node


def function(name, nodes, inputs=("a",), opset=17, **rest):
    return helper.make_function("local", name, inputs, ["b"], nodes, [helper.make_opsetid("", opset)], **rest)


def call(name, inputs=("x",), output="y", **rest):
    return make_node(name, inputs, [output], domain="local", **rest)


def with_functions(nodes, *functions):
    model = make_model(nodes, {"x": X}, initializers={"w": W})
    model.functions.extend(functions)
    return model


LEAKY = [referring(make_node("LeakyRelu", ["a"], ["b"]), alpha=("slope", AttributeProto.FLOAT))]


@pytest.mark.parametrize(
    ("given", "defaults", "slope"),
    [({"slope": 0.5}, {"slope": 0.25}, 0.5), ({}, {"slope": 0.25}, 0.25), ({}, {}, 0.01)],
)
def test_function_attributes_pass_through_nested_calls(given, defaults, slope):
    inner = function("Inner", LEAKY, attribute_protos=[helper.make_attribute(*item) for item in defaults.items()])
    outer = function("Outer", [referring(call("Inner", ["a"], "b"), slope=("slope", AttributeProto.FLOAT))])
    model = with_functions(call("Outer", **given), outer, inner)
    np.testing.assert_allclose(run(model), np.maximum(X, X * slope), rtol=1e-6)


def test_function_overloads():
    negate = function("F", [make_node("Neg", ["a"], ["b"])])
    rectify = function("F", [make_node("Relu", ["a"], ["b"])], overload="relu")
    model = with_functions([call("F", output="b"), call("F", ["b"], overload="relu")], negate, rectify)
    np.testing.assert_array_equal(run(model), np.maximum(-X, 0))


def test_function_constants_are_shared_between_calls():
    nodes = [
        make_node("Constant", [], ["w"], value=numpy_helper.from_array(W + 1)),
        make_node("Add", ["a", "w"], ["b"]),
    ]
    model = with_functions([call("F", output="t"), call("F", ["t"])], function("F", nodes))
    np.testing.assert_array_equal(run(model), X + 2 * (W + 1))


def test_functions_have_their_own_opset_and_optional_inputs():
    nodes = [make_node("Clip", ["a", "low", "high"], ["t"]), make_node("Softmax", ["t"], ["b"], axis=0)]
    model = with_functions(call("F"), function("F", nodes, ["a", "low", "high"], opset=11))
    np.testing.assert_allclose(run(model), np.exp(X) / np.exp(X).sum(), rtol=1e-6)


def test_external_data(tmp_path, monkeypatch):
    nodes = [
        make_node("Constant", [], ["b"], value=numpy_helper.from_array(X)),
        make_node("Mul", ["x", "w"], ["t"]),
        make_node("Add", ["t", "b"], ["y"]),
    ]
    (tmp_path / "sub folder").mkdir()
    options = {"location": "sub folder/weights", "size_threshold": 0, "convert_attribute": True}
    model = make_model(nodes, {"x": X}, initializers={"w": W})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert (tmp_path / "sub folder/weights").stat().st_size >= X.nbytes + W.nbytes
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "m.onnx", "m.onnx"):
        np.testing.assert_array_equal(diabolo.load(path).run({"x": X})["y"], X * W + X)
