"""The BatchNorm functions: worked cases, properties against float64, and the same bits on any thread count."""

import math
import tracemalloc

import numpy as np
import pytest

import batch_norm_reference as reference
import diabolo
from batch_norm_reference import BFLOAT16, TOLERANCES, channels_last, laid_out, random_layout, tolerance_of
from conftest import relative_error

LAYOUTS = pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])


@pytest.fixture(autouse=True)
def _threads_restored():
    before = diabolo.get_num_threads()
    yield
    diabolo.set_num_threads(before)


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def assert_close(found, expected, tolerance):
    assert relative_error(found, np.reshape(expected, found.shape)) <= tolerance


@LAYOUTS
@pytest.mark.parametrize("shape", [(3, 2), (5, 2, 7, 7), (8, 2, 100, 100)])
def test_a_constant_channel_gives_exactly_beta(isa, layout, shape):
    beta = np.float32([0.25, -0.1])
    y, mean, var = diabolo.batch_norm_train(layout(np.full(shape, 12345678, np.float32)), np.float32([3, 1]), beta)
    assert (np.moveaxis(y, 1, -1) == beta).all()
    assert (mean.tolist(), var.tolist()) == ([12345678] * 2, [0, 0])


@LAYOUTS
def test_noise_far_from_zero_keeps_its_accuracy(isa, rng, layout):
    x = layout(rng.standard_normal((8, 4, 256, 256), np.float32) + 1000)
    y, mean, var = diabolo.batch_norm_train(x)
    expected_mean, expected_var = reference.statistics(x)
    assert np.abs(y - reference.forward(x, expected_mean, expected_var)).max() < 1e-5
    assert_close(mean, expected_mean, 1e-7)
    assert_close(var, expected_var, 1e-6)


@LAYOUTS
def test_outliers_at_every_pivot_cost_no_accuracy(isa, rng, layout):
    """Each channel has three, a step further on than the last, so one holds them where the pivot is drawn."""
    x = rng.standard_normal((1, 100, 1000), np.float32)
    for channel in range(100):
        x[0, channel, [140 + channel, 480 + channel, 780 + channel]] = 1e4
    assert_close(diabolo.batch_norm_train(layout(x))[2], reference.statistics(x)[1], 2e-6)


def test_float16_whose_squares_overflow(isa):
    y, _, var = diabolo.batch_norm_train(column(-300, 300, dtype=np.float16))
    assert (y.dtype, y.ravel().tolist(), var.dtype, var.tolist()) == (np.float16, [-1, 1], np.float32, [90000])


@pytest.mark.parametrize("size", [1e30, 3e38])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("pairs", [1, 40000])
def test_float32_whose_squares_overflow(isa, size, dtype, pairs):
    y, mean, var = diabolo.batch_norm_train(column(*[-size, size] * pairs, dtype=dtype))
    assert y.ravel().tolist() == [-1, 1] * pairs
    assert abs(mean[0]) < 1e-12 * size
    assert var[0] == np.inf


def test_float32_whose_squares_underflow(isa):
    assert diabolo.batch_norm_train(column(-1e-30, 1e-30), epsilon=0)[0].ravel().tolist() == [-1, 1]


def test_gradient_sums_that_overflow_float32(isa, rng):
    x, dy = (np.float32(size) * rng.standard_normal((50, 3), np.float32) for size in (1e12, 1e30))
    arguments = (dy, x, *reference.statistics(x))
    for found, expected in zip(diabolo.batch_norm_backward(*arguments), reference.backward(*arguments)):
        assert_close(found, expected, 1e-6)


def test_inference_subtracts_the_mean_before_scaling(isa):
    y = diabolo.batch_norm(1e6 + column(-1, 0, 1), np.float32([1e6]), np.float32([0.5]))
    np.testing.assert_allclose(y.ravel(), [-1.4142, 0, 1.4142], atol=1e-5)


def test_a_float64_mean_is_not_rounded_to_float32(isa):
    y = diabolo.batch_norm(1e6 + column(0, 1), [1e6 + 0.01], [1.0], epsilon=0)
    np.testing.assert_allclose(y.ravel(), [-0.01, 0.99], rtol=1e-6)


def test_float16_with_a_variance_beyond_its_range(isa):
    y = diabolo.batch_norm(column(100, 300, dtype=np.float16), np.float32([0]), np.float32([1e5]))
    assert y.ravel().tolist() == np.float16([0.3162, 0.9487]).tolist()


def test_one_value_per_channel(isa):
    x, beta = np.float32([[3, -7e8]]), np.float32([0.5, 2])
    y, mean, var = diabolo.batch_norm_train(x, beta=beta)
    assert (y.tolist(), mean.tolist(), var.tolist()) == ([beta.tolist()], x[0].tolist(), [0, 0])
    dx, dgamma, dbeta = diabolo.batch_norm_backward(y, x, mean, var)
    assert (dx.tolist(), dgamma.tolist(), dbeta.tolist()) == ([[0, 0]], [0, 0], beta.tolist())


@pytest.mark.parametrize("shape", [(0, 3), (0, 3, 4, 4), (2, 3, 0), (2, 0, 5), (0, 0)])
def test_an_empty_batch(isa, shape):
    x, zeros = np.empty(shape, np.float32), [0] * shape[1]
    y, mean, var = diabolo.batch_norm_train(x)
    dx, dgamma, dbeta = diabolo.batch_norm_backward(x, x, mean, var)
    assert y.shape == dx.shape == diabolo.batch_norm(x, mean, var).shape == shape
    assert mean.tolist() == var.tolist() == dgamma.tolist() == dbeta.tolist() == zeros


@LAYOUTS
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_stays_in_its_channel(isa, rng, layout, bad):
    x = layout(rng.standard_normal((4, 3, 37), np.float32))
    x[2, 1, 36] = bad
    y, _, var = diabolo.batch_norm_train(x)
    assert np.isnan(y[:, 1]).all()
    assert np.isnan(var[1])
    assert_close(y[:, ::2], reference.forward(x[:, ::2], *reference.statistics(x[:, ::2])), 1e-6)
    assert np.isfinite(diabolo.batch_norm(x, np.zeros(3), np.ones(3))).sum() == x.size - 1


def random_shape(rng, most):
    """Sizes on both sides of every vector width, with now and then a long axis."""
    sizes = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 49, 64, 100, 257, 1030, 5000]
    shape = rng.choice(sizes, rng.integers(1, 9)).tolist()
    while math.prod(shape) > most:
        shape[rng.integers(len(shape))] = int(rng.integers(1, 4))
    return shape


class RandomCase:
    """Tensors that share a type and a layout more often than not, since those reach other loops."""

    def __init__(self, rng, most):
        self.rng, self.shape = rng, random_shape(rng, most)
        rank = len(self.shape)
        spanned = rng.permutation(rank)[: rng.choice([0, 1, 1, 1, 1, 2, 3, rank])]
        self.axes = [int(axis - rank * rng.integers(2)) for axis in spanned]
        self.dtype, self.layout = self.any_dtype(), random_layout(rng, rank)
        self.x = laid_out(rng.normal(rng.choice([0, 5]), 2, self.shape), self.dtype, self.layout)
        self.gamma, self.beta = (self.parameter(-2, 2) if rng.random() < 0.7 else None for _ in range(2))

    def any_dtype(self):
        return list(TOLERANCES)[self.rng.choice([0, 0, 1, 2, 3])]

    def tensor(self):
        dtype = self.dtype if self.rng.random() < 0.8 else self.any_dtype()
        layout = self.layout if self.rng.random() < 0.7 else random_layout(self.rng, len(self.shape))
        return laid_out(self.rng.standard_normal(self.shape), dtype, layout)

    def parameter(self, low, high):
        values = self.rng.uniform(low, high, reference.padded_shape(self.x, self.axes))
        if self.rng.random() < 0.7:
            values = values.squeeze(reference.reduced_axes(self.x, self.axes))
        return laid_out(values, self.any_dtype(), random_layout(self.rng, values.ndim))

    def check(self, function, arguments, expected, **options):
        """Into an array of its own, whose gaps must stay NaN, and in place."""
        for out in (self.tensor(), arguments[0]):
            results = function(*arguments, axes=self.axes, out=out, **options)
            results = results if isinstance(results, tuple) else (results,)
            assert results[0] is out
            assert np.isnan(out.base).sum() == out.base.size - out.size
            for found, wanted in zip(results, expected, strict=True):
                assert_close(found, wanted, tolerance_of(found))
            assert {found.dtype.type for found in results[1:]} <= {
                np.float64 if self.dtype == np.float64 else np.float32
            }


def check_inference(case):
    arguments = (case.x, case.parameter(-1, 1), case.parameter(0.1, 3), case.gamma, case.beta)
    case.check(diabolo.batch_norm, arguments, [reference.forward(*arguments, case.axes, 1e-3)], epsilon=1e-3)


def check_training(case):
    mean, var = reference.statistics(case.x, case.axes)
    y = reference.forward(case.x, mean, var, case.gamma, case.beta, case.axes)
    case.check(diabolo.batch_norm_train, (case.x, case.gamma, case.beta), [y, mean, var])


def check_backward(case):
    arguments = (case.tensor(), case.x, *map(np.asarray, reference.statistics(case.x, case.axes)), case.gamma)
    case.check(diabolo.batch_norm_backward, arguments, reference.backward(*arguments, case.axes, 1e-2), epsilon=1e-2)


def check_stored_backward(case):
    arguments = (case.tensor(), case.x, case.parameter(-1, 1), case.parameter(0.1, 3), case.gamma)
    expected = reference.backward(*arguments, case.axes, stored_statistics=True)
    case.check(diabolo.batch_norm_backward, arguments, expected, stored_statistics=True)


@pytest.mark.parametrize("check", [check_inference, check_training, check_backward, check_stored_backward])
@pytest.mark.parametrize(("count", "most"), [(200, 3000), (15, 200000)])
def test_random_views_against_float64(isa, check, count, most):
    for seed in range(count):
        print("seed", seed)
        check(RandomCase(np.random.default_rng([seed, most]), most))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("axes", [(1,), (0, 2), (-1,), ()])
def test_gradients_against_finite_differences(isa, rng, stored, axes):
    x, dy = rng.standard_normal((2, 3, 4, 5))
    mean, var = map(np.asarray, reference.statistics(x, axes))
    inputs = [x, rng.standard_normal(mean.shape), rng.standard_normal(mean.shape)]

    def loss():
        y = (
            diabolo.batch_norm(x, mean, var, *inputs[1:], axes)
            if stored
            else diabolo.batch_norm_train(*inputs, axes)[0]
        )
        return (y * dy).sum()

    gradients = diabolo.batch_norm_backward(dy, x, mean, var, inputs[1], axes, stored_statistics=stored)
    for array, gradient in zip(inputs, gradients):
        differences = np.empty_like(array)
        for index, value in np.ndenumerate(array):
            array[index] = value + 1e-5
            above = loss()
            array[index] = value - 1e-5
            differences[index] = (above - loss()) / 2e-5
            array[index] = value
        assert_close(gradient, differences, 1e-8)


def all_results(x, dy, gamma):
    y, mean, var = diabolo.batch_norm_train(x, gamma, gamma)
    gradients = diabolo.batch_norm_backward(dy, x, mean, var, gamma)
    return [y, mean, var, diabolo.batch_norm(x, mean, var, gamma, gamma), *gradients]


@LAYOUTS
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(4, 3, 150, 151), (9, 70, 14, 14), (2100, 130), (40, 1500, 2, 2), (1, 1, 300001)])
def test_the_same_bits_on_any_thread_count(isa, rng, layout, dtype, shape):
    x, dy = (layout(rng.standard_normal(shape, np.float32).astype(dtype)) for _ in range(2))
    gamma = rng.standard_normal(shape[1])
    runs = []
    for threads in (1, 2, 5):
        diabolo.set_num_threads(threads)
        runs.append([result.tobytes() for result in all_results(x, dy, gamma)])
    assert runs[0] == runs[1] == runs[2]


@LAYOUTS
def test_an_output_too_large_for_the_cache(isa, layout):
    """A sample repeated has the statistics of the sample."""
    rng = np.random.default_rng(1)
    x, dy = rng.standard_normal((2, 1, 5, 4099), np.float32)
    mean, var = reference.statistics(x)
    many_x, many_dy = (layout(np.repeat(array, 320, 0)) for array in (x, dy))
    y = diabolo.batch_norm_train(many_x)[0]
    assert np.abs(y - reference.forward(x, mean, var).astype(np.float32)).max() < 1e-5
    dx = diabolo.batch_norm_backward(many_dy, many_x, mean, var, out=y)[0]
    assert np.abs(dx - reference.backward(dy, x, mean, var)[0].astype(np.float32)).max() < 1e-5


def test_inputs_may_repeat_their_elements(isa, rng):
    x = np.broadcast_to(rng.standard_normal((6, 1, 20), np.float32), (6, 5, 20))
    dy, gamma = np.broadcast_to(np.float32(2), x.shape), np.broadcast_to(np.float32(3), 5)
    y, mean, var = diabolo.batch_norm_train(x, gamma)
    assert_close(y, reference.forward(x, *reference.statistics(x), gamma), 1e-6)
    assert diabolo.batch_norm_backward(dy, x, mean, var, gamma)[2].tolist() == [240] * 5


@LAYOUTS
def test_results_keep_the_order_of_x_and_copy_nothing(rng, layout):
    x = layout(rng.standard_normal((4, 8, 50, 50), np.float32))
    y, mean, var, inferred, dx, _, _ = all_results(x, x, None)
    assert y.strides == inferred.strides == dx.strides == x.strides
    tracemalloc.start()
    diabolo.batch_norm(x[::-1], mean, var, out=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000


def test_statistics_are_shaped_as_gamma():
    x = np.ones((2, 3, 4, 5), np.float32)
    assert diabolo.batch_norm_train(x, axes=(-1, 1))[1].shape == (3, 5)
    assert diabolo.batch_norm_train(x, np.ones((1, 3, 1, 5)), axes=(-1, 1))[1].shape == (1, 3, 1, 5)
    assert diabolo.batch_norm_train(x, axes=2)[1].shape == (4,)
