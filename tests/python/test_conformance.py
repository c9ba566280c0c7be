"""ONNX's own backend suite. A case within the supported operators and types passes; any other is right or refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import diabolo
from conftest import load
from test_import import TYPES

OPERATORS = """
    Conv ConvTranspose BatchNormalization InstanceNormalization GroupNormalization LayerNormalization LRN
    LpNormalization MaxPool AveragePool GlobalAveragePool GlobalMaxPool MaxUnpool Resize Upsample DepthToSpace
    SpaceToDepth GridSample Pad Gemm MatMul GRU LSTM STFT Relu LeakyRelu PRelu Elu Selu Gelu Sigmoid HardSigmoid
    HardSwish Mish Softplus Tanh Clip Softmax LogSoftmax Dropout Identity Add Sub Mul Div Pow Mod Neg Abs Sign Sqrt
    Reciprocal Exp Log Erf Sin Cos Atan Floor Ceil Round Min Max Sum Mean Equal Greater GreaterOrEqual Less
    LessOrEqual And Or Not Where IsNaN ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2
    ReduceSumSquare ArgMax ArgMin CumSum TopK Constant ConstantOfShape Shape Size Range Cast CastLike Reshape Flatten
    Squeeze Unsqueeze Transpose Concat Split Slice Expand Tile Gather GatherElements GatherND ScatterND
"""
# Their expected values come from NumPy's random generator.
RANDOM = {f"test_training_dropout{suffix}" for suffix in ("", "_mask", "_default", "_default_mask")}
# These align the corners of the output's length before it is rounded, so that the last pixel is not the input's last.
# PyTorch, ONNX Runtime and OpenVINO use the rounded length, and models are trained with that.
UNALIGNED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
CASES = [
    case for kind in ("node", "simple", "pytorch-converted", "pytorch-operator") for case in load_model_tests(kind=kind)
]


def model_of(case):
    return onnx.load(Path(case.model_dir) / "model.onnx")


def is_required(model):
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor in graph.initializer}
    types |= {attribute.t.data_type for attribute in attributes if attribute.type == AttributeProto.TENSOR}
    types |= {attribute.i for attribute in attributes if attribute.name == "to"}
    names = {TensorProto.DataType.Name(code) for code in types}
    return names <= set(TYPES) and all(node.op_type in OPERATORS.split() and not node.domain for node in graph.node)


def tensors(folder, prefix):
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{prefix}_{i}.pb")) for i in range(count)]


def assert_matches(actual, expected, case):
    """By the rules of ONNX's test runner."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    is_bfloat16 = expected.dtype == helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    rtol = max(case.rtol, 2**-6) if is_bfloat16 else case.rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


def check(case, proto, backend):
    model = load(proto, backend=backend, threads=1)
    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    assert folders
    for folder in folders:
        outputs = model.run(dict(zip((info.name for info in model.inputs), tensors(folder, "input"), strict=True)))
        for info, expected in zip(model.outputs, tensors(folder, "output"), strict=True):
            assert_matches(outputs[info.name], expected, case)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name not in RANDOM | UNALIGNED], ids=lambda case: case.name
)
def test_case(case, backend):
    proto = model_of(case)
    try:
        check(case, proto, backend)
    except diabolo.Error as error:
        if is_required(proto):
            raise
        assert error.code == diabolo.ErrorCode.UNSUPPORTED, error


def test_most_cases_are_required():
    assert sum(is_required(model_of(case)) for case in CASES) > 1000
