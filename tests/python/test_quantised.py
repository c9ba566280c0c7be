"""Quantised models: their results against ONNX Runtime's, and which of their products run in integers."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error
from test_conformance import CASES, model_of
from test_microsoft import session_of

U8, I8 = np.uint8, np.int8
STEP = np.float32(0.05)


def integers(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


class Net:
    """Each method appends nodes and returns a name. An array becomes an initialiser."""

    def __init__(self, dtype=U8):
        self.rng, self.dtype, self.nodes, self.stored, self.inputs = np.random.default_rng(0), dtype, [], {}, {}

    def name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.stored[f"c{len(self.stored)}"] = value
        return f"c{len(self.stored) - 1}"

    def input(self, value):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.floats(*value) if isinstance(value, tuple) else value
        return name

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def scales(self, *shape):
        return self.rng.uniform(0.001, 0.003, shape).astype(np.float32)

    def integers(self, *shape, dtype=None):
        return integers(self.rng, dtype or self.dtype, *shape)

    def zero(self, offset=0):
        return self.dtype((np.iinfo(self.dtype).max + np.iinfo(self.dtype).min) // 2 + offset)

    def __call__(self, op, *inputs, outputs=1, **attributes):
        domain, _, op = op.rpartition(".")
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(
            make_node(op, list(map(self.name, inputs)), names, domain=domain and "com.microsoft", **attributes)
        )
        return names[0] if outputs == 1 else names

    def pair(self, x, scale=STEP, offset=3):
        parameters = self.name(np.float32(scale)), self.name(self.zero(offset))
        return self("DequantizeLinear", self("QuantizeLinear", x, *parameters), *parameters)

    def start(self, *shape):
        return self.pair(self.input(shape), 0.023)

    def weight(self, *shape, axis=0, dtype=I8):
        sizes = () if axis is None else (shape[axis],)
        zeros = np.zeros(sizes, dtype) if dtype == I8 else self.rng.integers(100, 150, sizes, dtype)
        return self("DequantizeLinear", self.integers(*shape, dtype=dtype), self.scales(*sizes), zeros, axis=axis or 0)

    def conv(self, x, *shape, op="Conv", axis=0, dtype=I8, **attributes):
        channels = shape[0] if op == "Conv" else shape[1] * attributes.get("group", 1)
        bias = self("DequantizeLinear", self.rng.integers(-999, 999, channels, np.int32), np.float32(3e-4))
        return self(op, x, self.weight(*shape, axis=axis, dtype=dtype), bias, **attributes)

    def model(self):
        return make_model(self.nodes, self.inputs, initializers=self.stored, opset=21)

    def run(self, **options):
        return list(load(self.model(), **options).run(self.inputs).values())

    def steps(self):
        return load(self.model()).profile(self.inputs)

    def expected(self):
        return session_of(self.model()).run(None, self.inputs)


def assert_same_levels(found, expected, step=STEP):
    """A rounding that falls the other way is rare, and moves a result by a step or two."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    steps = np.abs(found.astype(np.float64) - expected) / step
    assert steps.max() < 2.01
    assert np.mean(steps > 0.01) < 0.02


SAME = {"pads": [1, 1, 1, 1]}


def residual(n):
    x = n.start(2, 24, 7, 9)
    y = n.pair(n.conv(n.pair(n("Relu", n.conv(x, 20, 24, 3, 3, **SAME)), 0.03, -127), 24, 20, 1, 1), 0.04)
    return n("Add", y, x)


def two_branches(n):
    x = n.start(1, 16, 8, 8)
    return n(
        "Add",
        n.pair(n.conv(x, 40, 16, 1, 1, strides=[2, 2])),
        n.pair(n.conv(x, 40, 16, 3, 3, strides=[2, 2], **SAME), 0.07),
    )


def skip_connection(n):
    skip = n.pair(n.conv(n.start(1, 3, 8, 8), 16, 3, 3, 3, **SAME), 0.02)
    small = n.pair(n("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), 0.02)
    up = n.pair(n.conv(small, 16, 8, 2, 2, op="ConvTranspose", axis=1, strides=[2, 2]), 0.013, 9)
    return n.conv(n.pair(n("Concat", up, skip, axis=1), 0.031), 5, 24, 3, 3, **SAME)


def excitation(n):
    x = n.pair(n("HardSwish", n.pair(n.conv(n.start(2, 20, 9, 8), 20, 1, 5, 5, group=20, pads=[2] * 4), 0.02)), 0.011)
    gate = n.pair(n("Sigmoid", n.pair(n.conv(n.pair(n("GlobalAveragePool", x), 0.003), 20, 20, 1, 1), 0.01)), 0.008)
    return n("Mul", x, gate)


def swish(n):
    x = n.pair(n.conv(n.start(1, 8, 30), 12, 8, 5, dilations=[2]), 0.031)
    return n("Mul", x, n.pair(n("Sigmoid", x), 0.0081))


def normalised(n):
    statistics = n.floats(6), n.floats(6), n.floats(6), 1 + n.scales(6)
    return n.conv(n.pair(n("Relu", n("BatchNormalization", n.start(1, 6, 5, 5), *statistics))), 9, 6, 1, 1)


def moved(n):
    x = n("Pad", n.start(1, 6, 5, 8), np.int64([0, 0, 0, 1, 1, 0, 2, 0]))
    x = n("Resize", n("Transpose", x, perm=[0, 3, 1, 2]), None, np.float32([1, 1, 2, 1]))
    x = n("Concat", *reversed(n("Split", x, axis=1, num_outputs=2, outputs=2)), axis=1)
    return n.conv(n("Reshape", x, np.int64([2, 9, 6, -1])), 4, 9, 1, 1)


def linear(n):
    return n("MatMul", n.start(2, 5, 33), n("Transpose", n.weight(18, 33)))


# Each has the number of its products that run in integers, and of those that do not.
NETWORKS = {
    "residual": (residual, 2, 0),
    "two branches": (two_branches, 2, 0),
    "skip connection": (skip_connection, 3, 0),
    "excitation": (excitation, 2, 0),
    "swish": (swish, 1, 0),
    "normalised": (normalised, 1, 0),
    "moved": (moved, 1, 0),
    "linear": (linear, 1, 0),
    "strided depthwise": (lambda n: n.conv(n.start(1, 11, 9, 21), 11, 1, 3, 3, group=11, strides=[2, 2], **SAME), 1, 0),
    "unsigned groups": (lambda n: n.conv(n.start(1, 10, 4, 5, 3), 6, 5, 2, 2, 2, dtype=U8, group=2), 1, 0),
    "transposed groups": (
        lambda n: n.conv(n.start(1, 8, 9), 8, 5, 4, op="ConvTranspose", axis=1, dtype=U8, group=2, strides=[2]),
        1,
        0,
    ),
    "gemm": (
        lambda n: n("Gemm", n.start(20, 3), n.weight(7, 20), n.floats(7), alpha=2.0, beta=0.5, transA=1, transB=1),
        1,
        0,
    ),
    "two activations": (lambda n: n("MatMul", n.start(3, 2, 6), n.start(3, 6, 17)), 1, 0),
    "weight on the left": (lambda n: n("MatMul", n.weight(9, 12, axis=None, dtype=U8), n.start(2, 12, 5)), 1, 0),
    "scales by input": (lambda n: n.conv(n.start(1, 4, 5, 5), 4, 4, 1, 1, axis=1), 0, 1),
    "scales by row": (lambda n: n("MatMul", n.start(6, 6), n.weight(6, 6, axis=0)), 0, 1),
    "transposed scales by input": (lambda n: n.conv(n.start(1, 4, 6), 4, 4, 2, op="ConvTranspose", axis=0), 0, 1),
    "weights alone": (lambda n: n("MatMul", n.input((3, 20)), n("Transpose", n.weight(7, 20))), 0, 1),
    "a clip that matters": (
        lambda n: n("Clip", n.conv(n.start(1, 9, 4), 9, 9, 1), np.float32(-0.3), np.float32(1)),
        1,
        0,
    ),
}


def built(name, dtype=U8):
    n = Net(dtype)
    n.pair(NETWORKS[name][0](n))
    return n


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("name", NETWORKS)
def test_network(name, dtype):
    n = built(name, dtype)
    (expected,), (found,) = n.expected(), n.run(threads=1)
    assert_same_levels(found, expected)
    assert_same_levels(*n.run(backend="reference"), expected)
    np.testing.assert_array_equal(*n.run(threads=3), found)
    steps = n.steps()
    products = {(step["name"], step["op"]) for step in steps if step["flops"] and step["op"].endswith(PRODUCTS)}
    integer = sum(op.startswith("Integer") for _, op in products)
    assert (integer, len(products) - integer) == NETWORKS[name][1:]
    assert all(step["backend"] == "cpu" for step in steps)


PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


@pytest.mark.parametrize("name", ["residual", "skip connection", "excitation"])
def test_on_each_instruction_set(name, isa):
    n = built(name)
    assert_same_levels(*n.run(), *n.expected())


def test_on_the_gpu():
    n = built("skip connection")
    try:
        found = n.run(backend="gl")
    except diabolo.Error as error:
        pytest.skip(str(error))
    assert_same_levels(*found, *n.expected())


def test_a_residual_block_is_its_two_products():
    steps = [step for step in built("residual").steps() if step["flops"]]
    assert [step["op"] for step in steps] == ["Elementwise", "IntegerConv", "IntegerConv"]


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_sixteen_bits(dtype):
    n = Net(dtype)
    n.pair(residual(n))
    assert_same_levels(*n.run(), *n.expected())


@pytest.mark.parametrize("dtype", [U8, I8, np.int16])
@pytest.mark.parametrize(("shape", "block"), [((), 0), ((5,), 0), ((2, 3, 11), 2)])
@pytest.mark.parametrize("is_given", [False, True])
def test_quantisers_are_exact(dtype, shape, block, is_given):
    n = Net(dtype)
    parameters = np.float32(2) ** n.rng.integers(-7, -3, shape).astype(np.float32), n.integers(*shape) // 2
    parameters = [(n.input if is_given else n.name)(np.asarray(value)) for value in parameters]
    x = n.input(n.rng.integers(-400, 400, (2, 5, 11)).astype(np.float32) / 128)
    q = n("QuantizeLinear", x, *parameters, block_size=block)
    y = n("DequantizeLinear", q, *parameters, block_size=block)
    model = make_model(n.nodes, n.inputs, [q, y], n.stored, opset=21)
    for pair in zip(load(model).run(n.inputs).values(), session_of(model).run(None, n.inputs), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_half_scales():
    n = Net()
    x = n("QuantizeLinear", n.input(n.floats(4, 16).astype(np.float16)), np.float16(2**-5), U8(120))
    weight = n("DequantizeLinear", n.integers(16, 9, dtype=I8), n.scales(9).astype(np.float16))
    n("MatMul", n("DequantizeLinear", x, np.float16(2**-5), U8(120)), weight)
    (found,), (expected,) = n.run(), n.run(backend="reference")
    assert found.dtype == np.float16
    assert relative_error(found, expected) < 2e-3
    assert "IntegerMatMul" in {step["op"] for step in n.steps()}


@pytest.mark.parametrize("depth", [200, 3000, 40000])
@pytest.mark.parametrize("as_floats", [False, True])
def test_extreme_sums_are_exact(depth, as_floats):
    n = Net()
    x, weight = np.full((2, depth), 255, U8), np.full((depth, 3), -128, I8)
    x[1], weight[:, 1], weight[0, 2] = n.integers(depth), 127, 1
    sums = n("MatMulInteger", n.input(x), weight, U8(1))
    expected = (x.astype(np.int64) - 1) @ weight
    if as_floats:
        n("Cast", sums, to=TensorProto.FLOAT)
    np.testing.assert_array_equal(*n.run(), expected.astype(np.float32 if as_floats else np.int32), strict=True)


@pytest.mark.parametrize(("dtype", "middle"), [(I8, 0), (U8, 128)])
@pytest.mark.parametrize("last", [64, -64, 65, -65, 127])
def test_weights_of_seven_bits_are_exact(dtype, middle, last, isa):
    """x86 has a faster product for them, which saturates if two neighbours are larger."""
    n = Net()
    x, weight = np.full((7, 130), 255, U8), np.tile([64, -64], (130, 9))
    weight[-2:, -1] = last
    n("MatMulInteger", n.input(x), (weight + middle).astype(dtype), U8(3), dtype(middle))
    np.testing.assert_array_equal(*n.run(), (x.astype(np.int64) - 3) @ weight)
    if isa in ("avx2", "avx512"):
        assert ("int8" in {step["kernel"] for step in n.steps()}) == (abs(last) == 64)


def test_sums_that_could_overflow_are_made_in_float():
    n, depth = Net(), 70000
    x = n("DequantizeLinear", n.input(np.full((1, depth), 255, U8)), np.float32(1))
    n("MatMul", x, n("DequantizeLinear", np.full((depth, 2), -128, I8), np.float32(1)))
    assert relative_error(*n.run(), [[-255 * 128 * depth] * 2]) < 1e-3


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 16, 13, 70), (3, 3), SAME),
        ((1, 83, 20, 15), (5, 4), {"strides": [3, 2], "pads": [2, 0, 1, 3]}),
        ((1, 133, 12, 13), (3, 3), {"dilations": [2, 3], "strides": [1, 2], "pads": [4] * 4}),
        ((1, 20, 600), (7,), {"dilations": [5], "pads": [20, 3]}),
    ],
)
@pytest.mark.parametrize("dtype", [U8, I8])
def test_depthwise_sums_are_exact(shape, kernel, attributes, dtype, isa):
    n, channels = Net(dtype), shape[1]
    x = n(
        "Transpose",
        n.input(np.moveaxis(n.integers(*shape), 1, -1).copy()),
        perm=[0, -1 % len(shape), 1, 2][: len(shape)],
    )
    zeros = n.input(np.asarray(n.integers())), n.integers(channels)
    n("ConvInteger", x, n.integers(channels, 1, *kernel), *zeros, group=channels, **attributes)
    np.testing.assert_array_equal(*n.run(), *n.run(backend="reference"))
    assert "depthwise, int16" in {step["kernel"] for step in n.steps()}


@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
def test_dynamic_quantisation(op):
    n = Net()
    is_conv = op == "ConvInteger"
    q, scale, zero = n("DynamicQuantizeLinear", n.input((2, 6, 7, 40)), outputs=3)
    weight = (n.integers(5, 6, 3, 3), zero, U8(131)) if is_conv else (n.integers(40, 9), zero, n.integers(9))
    sums = n(op, q, *weight, **(SAME if is_conv else {}))
    n("Mul", n("Cast", sums, to=TensorProto.FLOAT), n("Mul", scale, n.scales()))
    assert relative_error(*n.run(), *n.expected()) < 1e-6
    assert all(step["backend"] == "cpu" for step in n.steps())


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_nan_shows_in_a_dynamic_scale(backend):
    n = Net()
    x = n.floats(300, 100)
    x[7, 7] = np.nan
    n("ms.DynamicQuantizeMatMul", n.input(x), n.integers(100, 2), n.scales())
    assert np.isnan(*n.run(backend=backend)).all()


def operand(n, *shape):
    return n.input(n.integers(*shape)), np.float32(0.0213), n.zero(5)


def weights(n, *shape, axis=0):
    return n.integers(*shape, dtype=I8) // 2, n.scales(shape[axis]), np.zeros(shape[axis], I8)


def result(n):
    return np.float32(0.0371), n.zero(-4)


def bias(n, count):
    return n.rng.integers(-9999, 9999, count, np.int32)


POOL = {"kernel_shape": [3, 2], "strides": [2, 1]}
QOPERATORS = [
    lambda n: n("QLinearConv", *operand(n, 1, 4, 6, 5), *weights(n, 6, 4, 3, 3), *result(n), bias(n, 6), **SAME),
    lambda n: n("ms.QLinearConv", *operand(n, 1, 9, 4), *weights(n, 6, 4, 3), *result(n), channels_last=1),
    lambda n: n("QLinearMatMul", *operand(n, 2, 3, 20), *weights(n, 20, 9, axis=1), *result(n)),
    lambda n: n("ms.QGemm", *operand(n, 3, 20), *weights(n, 9, 20), bias(n, 9), *result(n), alpha=0.5, transB=1),
    lambda n: n("ms.QLinearAdd", *operand(n, 3, 20), *operand(n, 20), *result(n)),
    lambda n: n("ms.QLinearMul", *operand(n, 3, 20), *operand(n, 3, 1), np.float32(0.11), n.zero()),
    lambda n: n("ms.QLinearSigmoid", *operand(n, 60), np.float32(0.008), n.zero()),
    lambda n: n("ms.QLinearLeakyRelu", *operand(n, 60), *result(n), alpha=0.3),
    lambda n: n("ms.QLinearConcat", *result(n), *(x for i in range(7) for x in operand(n, 4, i + 1)), axis=-1),
    lambda n: n("ms.QLinearWhere", n.input(n.floats(60) > 0), *operand(n, 60), *operand(n, 60), *result(n)),
    lambda n: n("ms.QLinearAveragePool", *operand(n, 1, 3, 7, 6), *result(n), **POOL),
    lambda n: n("ms.QLinearAveragePool", *operand(n, 1, 3, 7, 6), *result(n), channels_last=1, **POOL),
    lambda n: n("ms.QLinearGlobalAveragePool", *operand(n, 2, 9, 3, 4), *result(n), channels_last=0),
    lambda n: n("ms.QLinearGlobalAveragePool", *operand(n, 2, 3, 9), *result(n), channels_last=1),
    lambda n: n("ms.NhwcMaxPool", n.input(n.integers(1, 7, 6, 19)), **POOL),
    lambda n: n("ms.QuantizeLinear", n.input((3, 20)), *result(n)),
    *(
        lambda n, opset=opset: n(
            "ms.QLinearSoftmax", *operand(n, 2, 5, 6), np.float32(1 / 256), n.zero(-127), axis=1, opset=opset
        )
        for opset in (11, 13)
    ),
]


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("build", QOPERATORS)
def test_qoperator(build, dtype):
    n = Net(dtype)
    build(n)
    assert_same_levels(*n.run(), *n.expected(), step=1)


def test_qoperators_that_onnx_runtime_cannot_run():
    fused, spelled = Net(), Net()
    x = fused("ms.QLinearConvTranspose", *operand(fused, 1, 4, 5), *weights(fused, 4, 6, 3, axis=1), *result(fused))
    fused("ms.QLinearReduceMean", x, *result(fused), STEP, fused.zero(), axes=[1], keepdims=0)
    x = spelled("DequantizeLinear", *operand(spelled, 1, 4, 5))
    x = spelled("ConvTranspose", x, spelled("DequantizeLinear", *weights(spelled, 4, 6, 3, axis=1)))
    x = spelled("ReduceMean", spelled.pair(x, result(spelled)[0], -4), np.int64([1]), keepdims=0)
    spelled("QuantizeLinear", x, STEP, spelled.zero())
    assert_same_levels(*fused.run(), *spelled.expected(), step=1)


def matmul_bits(n, bits, zeros=None, blocks=None, depth=40):
    packed = n.integers(6, 3, 2 * bits)
    inputs = n.input((2, 5, depth)), packed, n.scales(18), zeros, blocks, n.floats(6)
    return n("ms.MatMulNBits", *inputs, K=depth, N=6, bits=bits, block_size=16)


def embedding(n):
    tables = n.integers(9, 8), n.integers(5, 8), n.integers(2, 8), n.integers(8), n.integers(8)
    ids = n.input(np.int32([[1, 8, 0]])), n.input(np.int32([[0, 1, 1]]))
    parameters = *(n.scales() for _ in tables), *(n.zero(i) for i in range(5))
    return n("ms.QEmbedLayerNormalization", *ids, *tables, n.input(np.int32([[1, 1, 0]])), *parameters, outputs=2)


def attention(n):
    (x, *of_x), (weight, *of_weight) = operand(n, 2, 5, 8), weights(n, 8, 24, axis=1)
    return n("ms.QAttention", x, weight, n.floats(24), of_x[0], of_weight[0], None, of_x[1], of_weight[1], num_heads=2)


def matmul_to_float(n):
    factors = zip(operand(n, 2, 3, 20), weights(n, 20, 9, axis=1), strict=True)
    return n("ms.MatMulIntegerToFloat", *(x for pair in factors for x in pair), n.floats(9))


def gather_blocks(n, zeros):
    inputs = n.integers(7, 24), n.input(np.int64([[6, 0], [-2, 3]])), n.scales(7, 3), zeros
    return n("ms.GatherBlockQuantized", *inputs, block_size=16, bits=4)


TO_FLOATS = [
    lambda n: n("ms.DequantizeLinear", n.input(n.integers(3, 4)), n.scales(3), n.integers(3), axis=0),
    lambda n: n("ms.QGemm", *operand(n, 20, 3), *weights(n, 20, 9, axis=1), transA=1),
    lambda n: n("ms.DynamicQuantizeMatMul", n.input((2, 3, 20)), *weights(n, 20, 9, axis=1), n.floats(9)),
    lambda n: matmul_bits(n, 4),
    lambda n: matmul_bits(n, 4, n.integers(12)),
    lambda n: matmul_bits(n, 8, n.integers(6, 3)),
    lambda n: matmul_bits(n, 4, 8 + n.floats(18), depth=48),
    lambda n: matmul_bits(n, 4, blocks=n.rng.integers(0, 3, 48, np.int32), depth=48),
    lambda n: gather_blocks(n, None),
    lambda n: gather_blocks(n, n.integers(7, 2)),
    embedding,
    attention,
    matmul_to_float,
]


@pytest.mark.parametrize("build", TO_FLOATS)
def test_operator_that_gives_floats(build):
    n = Net()
    build(n)
    for found, expected in zip(n.run(), n.expected(), strict=True):
        assert found.dtype == expected.dtype
        assert relative_error(found, expected) < 1e-5


def test_dynamic_lstm():
    """ONNX Runtime also rounds the input and the state to 8 bits."""
    n = Net()
    matrices = n.integers(2, 6, 16, dtype=I8) // 2, n.integers(2, 4, 16, dtype=I8) // 2
    parameters = n.scales(2, 16), np.zeros((2, 16), I8), n.scales(2), np.zeros(2, I8)
    inputs = n.input((5, 1, 6)), *matrices, n.floats(2, 32), *[None] * 4, *parameters
    n("ms.DynamicQuantizeLSTM", *inputs, hidden_size=4, direction="bidirectional")
    assert relative_error(*n.run(), *n.expected()) < 1e-2


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2"])
def test_packed_integers(name, tmp_path):
    """ONNX's own cases, with their packed inputs stored in the file, and a result that is not packed."""
    for op in ("dequantizelinear", "quantizelinear"):
        (case,) = (case for case in CASES if case.name == f"test_{op}_{name}")
        model = model_of(case)
        graph = model.graph
        for i, declared in enumerate(graph.input):
            graph.initializer.append(onnx.load_tensor(f"{case.model_dir}/test_data_set_0/input_{i}.pb"))
            graph.initializer[-1].name = declared.name
        del graph.input[:]
        graph.output[0].ClearField("type")
        loaded = load(model)
        expected = numpy_helper.to_array(onnx.load_tensor(f"{case.model_dir}/test_data_set_0/output_0.pb"))
        np.testing.assert_array_equal(*loaded.run({}).values(), expected.astype(np.float32))
        loaded.save(tmp_path / "saved.onnx")
        saved = onnx.load(tmp_path / "saved.onnx").graph
        assert saved.node == graph.node
        for pair in zip(saved.initializer, graph.initializer, strict=True):
            np.testing.assert_array_equal(*map(numpy_helper.to_array, pair), strict=True)


def test_four_bit_activations():
    n = Net()
    n("DequantizeLinear", n("QuantizeLinear", n.input((40,)), np.float32(0.2), "zero"), np.float32(0.2), "zero")
    model = n.model()
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.INT4, [], [-3]))
    np.testing.assert_array_equal(*load(model).run(n.inputs).values(), *session_of(model).run(None, n.inputs))


def test_a_dequantised_constant_can_decide_a_shape():
    n = Net()
    sizes = n("Transpose", n("DequantizeLinear", U8([[4], [6]]), np.float32(0.5)))
    n("Reshape", n.input((6,)), n("Cast", n("Squeeze", sizes), to=TensorProto.INT64))
    assert n.run()[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n: n("QuantizeLinear", n.input((2, 3)), n.scales(2)), r"has shape \[2\].*\[3\]"),
        (lambda n: n("QuantizeLinear", n.input((2, 3)), n.scales(3), axis=2), "axis"),
        (lambda n: n("QuantizeLinear", n.input((2, 3)), n.scales(2, 1), block_size=-1), "block_size is -1"),
        (lambda n: n("QuantizeLinear", n.input((2, 3)), STEP, np.int32(0)), "8 or 16 bits"),
        (lambda n: n("DequantizeLinear", n.input((2, 3)), STEP), "float32, expected an integer"),
        (lambda n: n("DequantizeLinear", n.input(n.integers(3)), STEP, I8(0)), "int8"),
        (lambda n: n("MatMulInteger", n.input(n.integers(2, 3)), n.integers(3, 4), None, n.integers(3)), "zero point"),
        (lambda n: n("ConvInteger", n.input((1, 2, 3)), n.integers(1, 2, 1)), "expected int8 or uint8"),
        (lambda n: n("ms.QLinearAdd", *operand(n, 3)), "input 0 is required"),
        (lambda n: matmul_bits(n, 3), "bits is 3"),
    ],
)
def test_refusal(build, message):
    n = Net()
    build(n)
    with pytest.raises(diabolo.Error, match=message):
        n.run()
