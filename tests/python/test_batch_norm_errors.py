"""What the BatchNorm functions refuse, and that they have written nothing when they do."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import diabolo
from diabolo import ErrorCode

ONES = np.ones(3, np.float32)
FUNCTIONS = {
    diabolo.batch_norm: ("x", "mean", "var", "gamma", "beta"),
    diabolo.batch_norm_train: ("x", "gamma", "beta"),
    diabolo.batch_norm_backward: ("dy", "x", "mean", "var", "gamma"),
}
EACH_FUNCTION = pytest.mark.parametrize("function", FUNCTIONS)


def arguments_of(function):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    return {name: (x if name in ("x", "dy") else ONES).copy() for name in FUNCTIONS[function]}


def assert_refused(function, code, message, **changes):
    arguments = arguments_of(function) | {"out": np.full((2, 3, 4), 7, np.float32)} | changes
    before = arguments["out"].copy()
    with pytest.raises(diabolo.Error, match=re.escape(message)) as caught:
        function(**arguments)
    assert caught.value.code == code
    assert np.array_equal(arguments["out"], before)


@EACH_FUNCTION
@pytest.mark.parametrize("shape", [(4,), (3, 1), (), (1, 1, 3), (1, 1, 1)])
def test_a_wrong_parameter_shape(function, shape):
    for name in set(FUNCTIONS[function]) - {"x", "dy"}:
        message = f"{name} has shape {list(shape)}, expected [3] or [1, 3, 1] for x of shape [2, 3, 4]"
        assert_refused(function, ErrorCode.SHAPE, message, **{name: np.ones(shape)})


@EACH_FUNCTION
def test_a_type_that_is_not_float(function):
    for name, array in arguments_of(function).items():
        message = f"{name} has type int32, expected float16, bfloat16, float32 or float64"
        assert_refused(function, ErrorCode.TYPE, message, **{name: array.astype(np.int32)})
    assert_refused(function, ErrorCode.TYPE, "has type int64", out=np.zeros((2, 3, 4), np.int64))


@EACH_FUNCTION
@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        ({"axes": (3,)}, ErrorCode.SHAPE, "axis 3 is out of range, expected -3 to 2 for x of shape [2, 3, 4]"),
        ({"axes": (-4,)}, ErrorCode.SHAPE, "axis -4 is out of range"),
        ({"axes": (1, -2)}, ErrorCode.ARGUMENT, "axes name axis 1 twice"),
        ({"axes": range(20)}, ErrorCode.ARGUMENT, "there are 20 axes, expected 0 to 3"),
        ({"axes": (1.5,)}, ErrorCode.ARGUMENT, '"axes"'),
        ({"axes": (2**40,)}, ErrorCode.ARGUMENT, '"axes"'),
        ({"epsilon": -1}, ErrorCode.ARGUMENT, "epsilon is -1, expected a finite number of 0 or more"),
        ({"epsilon": np.nan}, ErrorCode.ARGUMENT, "epsilon is nan"),
        ({"epsilon": "small"}, ErrorCode.ARGUMENT, '"epsilon"'),
        ({"x": np.float32(1)}, ErrorCode.SHAPE, "x has shape [], expected rank 1 to 8"),
        ({"x": np.ones((1,) * 9)}, ErrorCode.SHAPE, '"x" has rank 9'),
        ({"x": None}, ErrorCode.TYPE, '"x"'),
        ({"x": np.broadcast_to(np.float32(1), (2**24, 3, 2**24))}, ErrorCode.LIMIT, "too large to address"),
        ({"out": np.zeros((2, 3, 5))}, ErrorCode.SHAPE, "has shape [2, 3, 5], expected [2, 3, 4], the shape of x"),
        ({"out": np.broadcast_to(np.float32(1), (2, 3, 4))}, ErrorCode.ARGUMENT, '"out" must be an array that is writ'),
        ({"out": as_strided(np.zeros(24), (2, 3, 4), (96, 0, 8))}, ErrorCode.ARGUMENT, "overlaps itself"),
        ({"out": as_strided(np.zeros(24), (2, 3, 4), (96, 24, 8))}, ErrorCode.ARGUMENT, "overlaps itself"),
    ],
)
def test_a_wrong_argument(function, changes, code, message):
    assert_refused(function, code, message, **changes)


def test_dy_of_another_shape():
    message = "dy has shape [2, 3], expected [2, 3, 4], the shape of x"
    assert_refused(diabolo.batch_norm_backward, ErrorCode.SHAPE, message, dy=np.ones((2, 3)))


@EACH_FUNCTION
def test_an_unknown_instruction_set(function, monkeypatch):
    monkeypatch.setenv("DIABOLO_ISA", "mmx")
    assert_refused(function, ErrorCode.ARGUMENT, "DIABOLO_ISA must be")


@EACH_FUNCTION
def test_an_output_that_overlaps_an_input(function):
    whole = np.arange(48, dtype=np.float32)
    x = whole[:24].reshape(2, 3, 4)
    for out in (
        whole[1:25].reshape(x.shape),
        whole[23:47].reshape(x.shape),
        x[::-1],
        whole.view(np.float64).reshape(x.shape),
    ):
        assert_refused(function, ErrorCode.ARGUMENT, "overlaps x without being the same view", x=x, out=out)
    assert_refused(function, ErrorCode.ARGUMENT, "overlaps gamma", gamma=whole[22:25], out=x)


def test_exactly_the_views_that_share_memory_are_refused(rng):
    whole = np.zeros((6, 7, 9), np.float32)

    def random_view():
        view = whole.transpose(rng.permutation(3))
        steps = rng.choice([1, 2, -1, -2], 3)
        return view[tuple(slice(rng.integers(2), None) for _ in steps)][:: steps[0], :: steps[1], :: steps[2]][
            :2, :3, :2
        ]

    outcomes = set()
    for _ in range(500):
        x, out = random_view(), random_view()
        clashes = np.shares_memory(x, out) and (x.ctypes.data, x.strides) != (out.ctypes.data, out.strides)
        outcomes.add(clashes)
        if clashes:
            assert_refused(diabolo.batch_norm, ErrorCode.ARGUMENT, "y overlaps x", x=x, out=out)
        else:
            diabolo.batch_norm(x, ONES, ONES, out=out)
    assert outcomes == {False, True}


def test_halves_of_one_buffer_that_only_interleave(isa, rng):
    whole = rng.standard_normal((50, 40), np.float32)
    for x, out in ((whole[:, :20], whole[:, 20:]), (whole[:, ::2], whole[:, 1::2])):
        before = x.copy()
        diabolo.batch_norm_train(x, out=out)
        assert np.array_equal(x, before)
        np.testing.assert_allclose(out, diabolo.batch_norm_train(before)[0], atol=1e-6)


def test_dx_may_be_x(isa, rng):
    x, dy = rng.standard_normal((2, 9, 3, 70), np.float32)
    expected = diabolo.batch_norm_backward(dy, x, ONES, ONES)[0]
    assert np.array_equal(diabolo.batch_norm_backward(dy, x, ONES, ONES, out=x)[0], expected)
