"""BatchNorm in float64 NumPy, straight from its definition, and the views that the tests try it on."""

import math

import ml_dtypes
import numpy as np

BFLOAT16 = ml_dtypes.bfloat16
TOLERANCES = {np.float32: 1e-4, np.float16: 4e-3, BFLOAT16: 3e-2, np.float64: 1e-11}


def tolerance_of(*arrays):
    return max(TOLERANCES[array.dtype.type] for array in arrays)


def reduced_axes(x, axes):
    return tuple(set(range(x.ndim)) - {axis % x.ndim for axis in axes})


def padded_shape(x, axes):
    return [1 if axis in reduced_axes(x, axes) else size for axis, size in enumerate(x.shape)]


def spread(parameter, x, axes, absent=None):
    return absent if parameter is None else np.asarray(parameter).astype(np.float64).reshape(padded_shape(x, axes))


def statistics(x, axes=(1,)):
    x = x.astype(np.float64)
    return x.mean(reduced_axes(x, axes)), x.var(reduced_axes(x, axes))


def forward(x, mean, var, gamma=None, beta=None, axes=(1,), epsilon=1e-5):
    normalised = (x.astype(np.float64) - spread(mean, x, axes)) / np.sqrt(spread(var, x, axes) + epsilon)
    return spread(gamma, x, axes, 1) * normalised + spread(beta, x, axes, 0)


def backward(dy, x, mean, var, gamma=None, axes=(1,), epsilon=1e-5, stored_statistics=False):
    dy, reduced, normalised = (
        dy.astype(np.float64),
        reduced_axes(x, axes),
        forward(x, mean, var, None, None, axes, epsilon),
    )
    through = dy - dy.mean(reduced, keepdims=True) - normalised * (dy * normalised).mean(reduced, keepdims=True)
    scale = spread(gamma, x, axes, 1) / np.sqrt(spread(var, x, axes) + epsilon)
    return scale * (dy if stored_statistics else through), (dy * normalised).sum(reduced), dy.sum(reduced)


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def random_layout(rng, rank):
    """An order of axes, and for each a step and a gap. Half of all layouts are dense."""
    if rng.random() < 0.5:
        return rng.permutation(rank), [1] * rank, [0] * rank
    return rng.permutation(rank), rng.choice([1, 1, 1, 1, -1, 2, -3], rank), rng.choice([0, 0, 0, 1], rank)


def laid_out(values, dtype, layout):
    """`values` in a view of a larger array, whose other elements are NaN."""
    order, steps, gaps = layout
    extents = [size * abs(step) + gap for size, step, gap in zip(values.shape, steps, gaps)]
    if math.prod(extents) > 16 * values.size + 100:
        return laid_out(values, dtype, (order, np.sign(steps), [0] * values.ndim))
    whole = np.full([extents[axis] for axis in order], np.nan, dtype).transpose(np.argsort(order))
    view = whole[(*(slice(gap, None) for gap in gaps), ...)][(*(slice(None, None, step) for step in steps), ...)]
    view[...] = values
    return view
