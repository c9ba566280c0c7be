"""ConvTranspose in float64 NumPy, straight from its definition, and the layers that the tests try it on."""

from dataclasses import dataclass

import numpy as np

from batch_norm_reference import laid_out, random_layout


def grouped(array, axis, groups):
    shape = array.shape
    return array.astype(np.float64).reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def taps(x, weight, stride, dilation):
    """For each tap, its index in the weight and the positions that it reaches in the uncropped result."""
    stride, dilation = (np.broadcast_to(value, x.ndim - 2) for value in (stride, dilation))
    for tap in np.ndindex(weight.shape[2:]):
        reached = (slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilation, x.shape[2:], stride))
        yield (..., *tap), (..., *reached)


def uncropped(x, weight, stride, padding, padding_out, dilation, groups):
    """Zeros for the result before its padding is taken off, and the part that stays."""
    sizes, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
    full = (sizes - 1) * stride + (kernel - 1) * dilation + 1 + np.array(padding_out)
    kept = (slice(pad, size - pad) for pad, size in zip(np.broadcast_to(padding, len(full)), full))
    return np.zeros((len(x), groups * weight.shape[1], *full)), (..., *kept)


def forward(x, weight, bias=None, stride=1, padding=0, padding_out=0, dilation=1, groups=1):
    y, kept = uncropped(x, weight, stride, padding, padding_out, dilation, groups)
    xs, weights = grouped(x, 1, groups), grouped(weight, 0, groups)
    for tap, reached in taps(x, weight, stride, dilation):
        part = np.einsum("ngi...,gio->ngo...", xs, weights[tap], optimize=xs.size > 5000)
        y[reached] += part.reshape(*y.shape[:2], *x.shape[2:])
    return y[kept] + (0 if bias is None else bias.astype(np.float64).reshape(-1, *[1] * (x.ndim - 2)))


def backward(dy, x, weight, stride=1, padding=0, padding_out=0, dilation=1, groups=1):
    whole, kept = uncropped(x, weight, stride, padding, padding_out, dilation, groups)
    whole[kept] = dy
    xs, weights = grouped(x, 1, groups), grouped(weight, 0, groups)
    dx, dweight, axes = np.zeros_like(xs), np.zeros_like(weights), "dhw"[: x.ndim - 2]
    for tap, reached in taps(x, weight, stride, dilation):
        part = grouped(whole[reached], 1, groups)
        dx += np.einsum("ngo...,gio->ngi...", part, weights[tap], optimize=xs.size > 5000)
        dweight[tap] = np.einsum(f"ngi{axes},ngo{axes}->gio", xs, part, optimize=xs.size > 5000)
    return dx.reshape(x.shape), dweight.reshape(weight.shape), whole.sum((0, *range(2, x.ndim)))


@dataclass
class Layer:
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    geometry: dict

    def expected(self):
        return forward(self.x, self.weight, self.bias, **self.geometry)

    def attributes(self):
        names = {"strides": "stride", "output_padding": "padding_out", "dilations": "dilation", "group": "groups"}
        return {onnx: self.geometry[own] for onnx, own in names.items()} | {"pads": 2 * self.geometry["padding"]}

    def __str__(self):
        return f"{self.x.dtype} {self.x.shape} {self.x.strides} by {self.weight.shape}, {self.geometry}"


def random_view(rng, shape, dtype):
    return laid_out(rng.standard_normal(shape), dtype, random_layout(rng, len(shape)))


def layer_of(rng, shape, outputs, kernel, stride, padding=0, padding_out=0, dilation=1, groups=1, dtype=np.float32):
    """Random values in random layouts. `outputs` counts the channels of all groups."""
    lists = {"stride": stride, "padding": padding, "padding_out": padding_out, "dilation": dilation, "kernel": kernel}
    geometry = {name: np.broadcast_to(value, len(shape) - 2).tolist() for name, value in lists.items()}
    weight = random_view(rng, (shape[1], outputs // groups, *geometry.pop("kernel")), dtype)
    bias = random_view(rng, (outputs,), dtype) if rng.random() < 0.7 else None
    return Layer(random_view(rng, shape, dtype), weight, bias, geometry | {"groups": int(groups)})


def small_layer(rng, dtype, channels=(1, 1, 2, 3, 5, 8, 15, 17, 33)):
    """Any rank and geometry, with channel counts on both sides of a vector."""
    rank = rng.integers(1, 4)
    sizes, kernel = rng.integers(1, [40, 12, 6][rank - 1], rank), rng.integers(1, [10, 6, 4][rank - 1], rank)
    stride, dilation = rng.integers(1, 5, rank), rng.choice([1, 1, 1, 2, 3], rank)
    padding_out = rng.integers(0, np.maximum(stride, dilation))
    full = stride * (sizes - 1) + dilation * (kernel - 1) + 1 + padding_out
    padding = rng.integers(0, np.minimum((full + 1) // 2, kernel * dilation + 2))
    groups, (inputs, outputs) = rng.choice([1, 1, 1, 2, 3]), rng.choice(channels, 2)
    if rng.random() < 0.2:
        groups, inputs, outputs = rng.choice(channels), 1, rng.choice([1, 1, 2])
    shape = (rng.integers(1, 4), groups * inputs, *sizes)
    return layer_of(rng, shape, groups * outputs, kernel, stride, padding, padding_out, dilation, groups, dtype)


def large_layer(rng, dtype):
    """A usual kernel, with enough channels and pixels for tiled transforms and for many tasks."""
    kernel, stride = [(4, 2), (4, 2), (4, 2), (3, 1), (3, 2), (2, 2), (6, 3), (6, 2), (5, 2)][rng.integers(9)]
    groups, (inputs, outputs) = rng.choice([1, 1, 1, 2]), rng.choice([16, 19, 32, 40, 64, 70], 2)
    shape = (rng.integers(1, 3), groups * inputs, *rng.integers(20, 38, 2))
    padding, padding_out = rng.integers(0, kernel, 2), rng.integers(0, stride, 2)
    return layer_of(rng, shape, groups * outputs, kernel, stride, padding, padding_out, 1, groups, dtype)
