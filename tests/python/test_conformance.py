"""ONNX's own backend suite. Each case passes, unless it is out of scope: then it must be refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import diabolo
from conftest import load
from test_import import TYPES

LEFT_OUT = {"ImageDecoder", "TfIdfVectorizer"}
# Their expected values come from NumPy's random generator.
RANDOM = {f"test_training_dropout{suffix}" for suffix in ("", "_mask", "_default", "_default_mask")}
RANDOM |= {f"test_bernoulli{form}{expanded}" for form in ("", "_double", "_seed") for expanded in ("", "_expanded")}
# These align the corners of the output's length before it is rounded, so that the last pixel is not the input's last.
# PyTorch, ONNX Runtime and OpenVINO use the rounded length, and models are trained with that.
UNALIGNED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
# Their stored values hold the rounding of a float32 FFT, 1.9e-7 where the answer is 0. The reference sums in double, so
# it is held to the exact answer.
ROUNDED = {"test_dft_inverse", "test_dft_inverse_opset19"}
# Results below -128 are stored wrapped, as the values here. The specification saturates them.
WRAPPED = {f"test_qlinearmatmul_{rank}D_int8_float{bits}" for rank in (2, 3) for bits in (16, 32)}
WRAPPED_VALUES = [20, 116, 117, 119, 120]
CASES = [
    case for kind in ("node", "simple", "pytorch-converted", "pytorch-operator") for case in load_model_tests(kind=kind)
]


def model_of(case):
    return onnx.load(Path(case.model_dir) / "model.onnx")


def element_type(declared):
    kind = declared.WhichOneof("value")
    inner = getattr(declared, kind)
    return inner.elem_type if kind == "tensor_type" else element_type(inner.elem_type)


def is_in_scope(graph):
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    types = {element_type(value.type) for value in (*graph.input, *graph.output) if value.type.WhichOneof("value")}
    types |= {tensor.data_type for tensor in graph.initializer}
    types |= {attribute.t.data_type for attribute in attributes if attribute.type == AttributeProto.TENSOR}
    types |= {attribute.i for attribute in attributes if attribute.name == "to"}
    return (
        {TensorProto.DataType.Name(code) for code in types if code} <= set(TYPES)
        and not any(node.domain or node.op_type in LEFT_OUT for node in graph.node)
        and all(is_in_scope(attribute.g) for attribute in attributes if attribute.type == AttributeProto.GRAPH)
    )


def read(path, declared):
    message, convert = {
        "tensor_type": (TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[declared.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def read_all(folder, prefix, infos, declarations):
    types = {value.name: value.type for value in declarations}
    assert len(list(folder.glob(f"{prefix}_*.pb"))) == len(infos)
    return {info.name: read(folder / f"{prefix}_{i}.pb", types[info.name]) for i, info in enumerate(infos)}


def assert_matches(actual, expected, case):
    """By the rules of ONNX's test runner."""
    assert type(actual) is type(expected)
    if not isinstance(expected, np.ndarray):
        for pair in zip(actual or [], expected or [], strict=True):
            assert_matches(*pair, case)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    is_bfloat16 = expected.dtype == helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    rtol = max(case.rtol, 2**-6) if is_bfloat16 else case.rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


def inverse_dft(x):
    y = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


def check(case, proto, backend):
    model = load(proto, backend=backend, threads=1)
    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    assert folders
    for folder in folders:
        inputs = read_all(folder, "input", model.inputs, proto.graph.input)
        outputs = model.run(inputs)
        for name, stored in read_all(folder, "output", model.outputs, proto.graph.output).items():
            expected = inverse_dft(inputs["x"]) if backend == "reference" and case.name in ROUNDED else stored
            if case.name in WRAPPED:
                expected = np.where(np.isin(stored, WRAPPED_VALUES), np.int8(-128), stored)
            assert_matches(outputs[name], expected, case)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name not in RANDOM | UNALIGNED], ids=lambda case: case.name
)
def test_case(case, backend):
    proto = model_of(case)
    if is_in_scope(proto.graph):
        check(case, proto, backend)
        return
    with pytest.raises(diabolo.Error) as refusal:
        check(case, proto, backend)
    assert refusal.value.code == diabolo.ErrorCode.UNSUPPORTED, refusal.value


def test_most_cases_are_in_scope():
    assert sum(is_in_scope(model_of(case).graph) for case in CASES if case.name not in RANDOM | UNALIGNED) > 1500
