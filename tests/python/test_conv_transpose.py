"""ConvTranspose as plain functions: worked cases, seeded properties, gradients, threads and errors."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import conv_transpose_reference as reference
import diabolo
from batch_norm_reference import BFLOAT16, TOLERANCES, channels_last
from conftest import relative_error
from conv_transpose_reference import large_layer, layer_of, random_view, small_layer
from diabolo import ErrorCode

on_each_isa = pytest.mark.usefixtures("isa")
in_each_type = pytest.mark.parametrize("dtype", TOLERANCES)

# x's shape, output channels, kernel, stride, padding, padding_out, dilation and groups.
CORNERS = {
    "three channels out": ((2, 64, 20, 21), 3, 4, 2, 1),
    "three channels in": ((2, 3, 30, 31), 24, 4, 2, 1),
    "one channel out": ((1, 56, 20, 23), 1, 9, 3, 3),
    "stride above the kernel": ((2, 20, 17, 19), 18, 2, 5, 0, 3),
    "depthwise": ((2, 40, 24, 25), 40, 4, 2, 1, 0, 1, 40),
    "kernel of 1024": ((1, 34, 12), 1, 1024, 256, 384),
    "volume": ((1, 32, 8, 9, 10), 16, 2, 2),
    "overlapping volume": ((1, 16, 4, 20, 21), 16, 4, 2, 1),
    "one pixel in": ((5, 100, 1, 1), 70, 4, 1),
    "many channels": ((4, 300, 4, 4), 130, 4, 2, 1),
}


def run(layer, **options):
    return diabolo.conv_transpose(layer.x, layer.weight, layer.bias, **layer.geometry, **options)


def run_backward(layer, dy):
    return diabolo.conv_transpose_backward(dy, layer.x, layer.weight, **layer.geometry)


def check(layer, rng):
    dtype, expected = layer.x.dtype.type, layer.expected()
    out, dy = random_view(rng, expected.shape, dtype), random_view(rng, expected.shape, dtype)
    assert run(layer, out=out) is out
    results = run(layer), out, *run_backward(layer, dy)
    wanted = expected, expected, *reference.backward(dy, layer.x, layer.weight, **layer.geometry)
    for name, result, right in zip(("y", "out", "dx", "dweight", "dbias"), results, wanted):
        assert result.dtype == dtype
        assert relative_error(result, right) <= TOLERANCES[dtype], f"{name} of {layer}"


@on_each_isa
@in_each_type
@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"dilation": 3}, [1, 0, 2, 10, 0, 20, 100, 0, 200]),
        ({"padding": 1, "padding_out": 1}, [10, 102, 20, 200]),
        ({"padding_out": 1}, [1, 10, 102, 20, 200, 0]),
        ({"dilation": 3, "padding": 2, "padding_out": 2}, [2, 10, 0, 20, 100, 0, 200]),
    ],
)
def test_worked_cases(dtype, geometry, expected):
    x, weight = np.array([[[1, 2]]], dtype), np.array([[[1, 10, 100]]], dtype)
    assert diabolo.conv_transpose(x, weight, stride=2, **geometry).tolist() == [[expected]]
    with_bias = diabolo.conv_transpose(x, weight, np.array([4], dtype), 2, **geometry)
    assert with_bias.tolist() == [[[value + 4 for value in expected]]]


@on_each_isa
def test_worked_gradients():
    x, weight, dy = np.float32([[[1, 2]]]), np.float32([[[1, 10, 100]]]), np.float32([[[1, 2, 3, 4, 5]]])
    dx, dweight, dbias = diabolo.conv_transpose_backward(dy, x, weight, 2)
    assert (dx.tolist(), dweight.tolist(), dbias.tolist()) == ([[[321, 543]]], [[[7, 10, 13]]], [15])


@on_each_isa
@in_each_type
def test_random_layers(dtype):
    rng = np.random.default_rng(list(TOLERANCES).index(dtype))
    for _ in range(150 if dtype == np.float32 else 30):
        check(small_layer(rng, dtype), rng)


@on_each_isa
@in_each_type
def test_large_layers(dtype):
    rng = np.random.default_rng(list(TOLERANCES).index(dtype))
    for _ in range(12 if dtype == np.float32 else 1):
        check(large_layer(rng, dtype), rng)


@on_each_isa
@pytest.mark.parametrize("corner", CORNERS)
def test_corners(rng, corner):
    layer = layer_of(rng, *CORNERS[corner])
    for arrange in (np.ascontiguousarray, channels_last):
        layer.x = arrange(layer.x)
        check(layer, rng)


@on_each_isa
def test_repeated_elements(rng):
    layer = layer_of(rng, (3, 6, 5, 7), 4, 3, 2)
    layer.x = np.broadcast_to(layer.x[:1, :, :, :1], layer.x.shape)
    layer.weight = np.broadcast_to(layer.weight[:1], layer.weight.shape)
    check(layer, rng)


@on_each_isa
@in_each_type
@pytest.mark.parametrize(
    "arguments",
    [((0, 4, 3, 3), 2, 3, 2), ((2, 0, 3, 3), 2, 3, 2), ((2, 4, 3, 3), 0, 3, 2), ((2, 4, 1, 3), 2, 2, 2, 1)],
    ids=["batch", "inputs", "outputs", "positions"],
)
def test_empty(rng, dtype, arguments):
    check(layer_of(rng, *arguments, dtype=dtype), rng)


@on_each_isa
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_half_floats_are_rounded_once(dtype):
    """Sums of small integers are exact in float32, and not in the type itself."""
    rng = np.random.default_rng(0)
    shapes = (2, 37, 9), (37, 5, 3), (5,), (2, 5, 19)
    x, weight, bias, dy = (rng.integers(0, 24, shape).astype(dtype) for shape in shapes)
    results = diabolo.conv_transpose(x, weight, bias, 2), *diabolo.conv_transpose_backward(dy, x, weight, 2)
    for result, exact in zip(results, (reference.forward(x, weight, bias, 2), *reference.backward(dy, x, weight, 2))):
        assert result.tolist() == exact.astype(dtype).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_gradients_against_finite_differences(seed):
    rng = np.random.default_rng(seed)
    layer = small_layer(rng, np.float64, channels=(1, 2, 3))
    dy = rng.standard_normal(run(layer).shape)
    layer.bias = rng.standard_normal(dy.shape[1])
    for array, gradient in zip((layer.x, layer.weight, layer.bias), run_backward(layer, dy)):
        for index in zip(*(rng.integers(0, size, 12) for size in array.shape)):
            losses, value = [], array[index]
            for step in (0.125, -0.125, 0):
                array[index] = value + step
                losses.append((run(layer) * dy).sum())
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 0.25, abs=1e-10), str(layer)


@pytest.fixture
def restored_threads():
    threads = diabolo.get_num_threads()
    yield
    diabolo.set_num_threads(threads)


@on_each_isa
@pytest.mark.usefixtures("restored_threads")
def test_same_bits_on_any_thread_count(rng):
    layers = [layer_of(rng, *arguments) for arguments in CORNERS.values()]
    layers += [large_layer(rng, dtype) for dtype in [np.float32] * 8 + [np.float16, BFLOAT16]]
    layers += [small_layer(rng, dtype) for dtype in [np.float32] * 40 + [np.float64] * 2]
    for layer in layers:
        dy, results = random_view(rng, run(layer).shape, layer.x.dtype), set()
        for threads in (1, 2, 5):
            diabolo.set_num_threads(threads)
            results.add(b"".join(array.tobytes() for array in (run(layer), *run_backward(layer, dy))))
        assert len(results) == 1, str(layer)


def test_calls_from_several_threads(rng):
    layers = [small_layer(rng, np.float32) for _ in range(12)]
    alone = [run(layer).tobytes() for layer in layers]
    with ThreadPoolExecutor(4) as executor:
        assert [y.tobytes() for y in executor.map(run, 10 * layers)] == 10 * alone


def test_writes_only_the_elements_of_out(rng):
    layer = layer_of(rng, (2, 3, 4, 5), 6, 2, 2)
    whole = np.full((2, 8, 8, 21), 7, np.float32)
    run(layer, out=whole[:, 1:7, ::-1, 1::2])
    assert relative_error(whole[:, 1:7, ::-1, 1::2], layer.expected()) <= 1e-4
    whole[:, 1:7, :, 1::2] = 7
    assert (whole == 7).all()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def assert_refused(code, message, function, **arguments):
    with pytest.raises(diabolo.Error, match=re.escape(message)) as caught:
        function(**{"x": ones(2, 4, 5, 6), "weight": ones(4, 3, 3, 3)} | arguments)
    assert caught.value.code == code


FOR_X = 'for "x" of shape [2, 4, 5, 6]'


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ({"weight": ones(3, 4, 3, 3)}, "SHAPE", f'"weight" has shape [3, 4, 3, 3], expected [4, 4, 3, 3] {FOR_X}'),
        ({"weight": ones(4, 3, 3)}, "SHAPE", f'"weight" has shape [4, 3, 3], expected rank 4 {FOR_X}'),
        ({"weight": ones(4, 3, 0, 3)}, "SHAPE", "the kernel's shape is [0, 3], expected sizes from 1"),
        ({"bias": ones(4)}, "SHAPE", f'"bias" has shape [4], expected [3] {FOR_X}'),
        ({"bias": ones(3), "groups": 2}, "SHAPE", f'"bias" has shape [3], expected [6] {FOR_X}'),
        ({"stride": 2}, "SHAPE", f'"y" has shape [2, 3, 7, 8], expected [2, 3, 11, 13] {FOR_X}'),
        ({"x": ones(2, 4)}, "SHAPE", '"x" has shape [2, 4], expected rank 3 to 5'),
        ({"x": ones(2, 4, 1, 1, 1, 1), "stride": 2}, "SHAPE", "expected rank 3 to 5"),
        ({"x": ones(2, 4, 5, 6, dtype=np.int32)}, "TYPE", '"x" has type int32, expected a float type'),
        ({"weight": ones(4, 3, 3, 3, dtype=float)}, "TYPE", '"weight" has type float64, expected float32'),
        ({"bias": ones(3, dtype=np.float16)}, "TYPE", '"bias" has type float16, expected float32'),
        ({"out": ones(2, 3, 7, 8, dtype=float)}, "TYPE", '"y" has type float64, expected float32'),
        ({"groups": 3}, "SHAPE", 'groups (3) must divide the 4 channels of "x" of shape [2, 4, 5, 6]'),
        ({"groups": 0}, "SHAPE", "groups (0) must divide"),
        ({"stride": (2, 0)}, "ARGUMENT", "stride is [2, 0], expected values from 1"),
        ({"dilation": 2**31}, "ARGUMENT", "dilation is [2147483648, 2147483648], expected values from 1 to 2147483647"),
        ({"padding": -1}, "ARGUMENT", "padding is [-1, -1], expected values from 0"),
        ({"padding_out": -1}, "ARGUMENT", "padding_out is [-1, -1], expected values from 0"),
        ({"stride": 2, "padding_out": (0, 2)}, "ARGUMENT", "output padding [0, 2] must be below the stride [2, 2]"),
        ({"padding": 4}, "SHAPE", "padding takes 8 of the 7 positions on axis 2"),
        ({"stride": (1, 1, 1)}, "SHAPE", "stride has 3 values, expected one, or one for each of x's 2 spatial axes"),
        ({"stride": 1.5}, "ARGUMENT", '"stride": '),
        ({"padding": "same"}, "SHAPE", "padding has 4 values"),
        ({"groups": 2**64}, "ARGUMENT", '"groups": '),
        ({"stride": 2**31 - 1}, "LIMIT", "too large"),
        ({"x": np.broadcast_to(ones(1), (1, 4, 1, 2**40)), "stride": 2**30}, "LIMIT", "too large"),
    ],
)
def test_errors(arguments, code, message):
    arguments = {"out": ones(2, 3, 7, 8)} | arguments
    assert_refused(ErrorCode[code], message, diabolo.conv_transpose, **arguments)
    assert (arguments["out"] == 1).all()


def test_backward_errors():
    message = f'"dy" has shape [2, 3, 7, 7], expected [2, 3, 7, 8] {FOR_X}'
    assert_refused(ErrorCode.SHAPE, message, diabolo.conv_transpose_backward, dy=ones(2, 3, 7, 7))
    message = '"dy" has type float64, expected float32'
    assert_refused(ErrorCode.TYPE, message, diabolo.conv_transpose_backward, dy=ones(2, 3, 7, 8, dtype=float))


def test_overlap_is_refused():
    out = ones(2, 3, 7, 8)
    for name, shape in {"x": (2, 4, 5, 6), "weight": (4, 3, 3, 3), "bias": (3,)}.items():
        inside = {name: out.ravel()[-np.prod(shape) :].reshape(shape)}
        assert_refused(ErrorCode.ARGUMENT, f'"y" overlaps "{name}"', diabolo.conv_transpose, out=out, **inside)
    repeated = np.lib.stride_tricks.as_strided(out, strides=(0, *out.strides[1:]))
    assert_refused(ErrorCode.ARGUMENT, '"y" overlaps itself', diabolo.conv_transpose, out=repeated)
    assert (out == 1).all()
