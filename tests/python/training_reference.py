"""A small network for the tests of training, and its plain float64 twin."""

import numpy as np
from onnx.helper import make_node

from conftest import load, make_model

LEARNED = ["in.weight", "norm.gamma", "norm.beta", "out.weight", "out.bias"]
EPSILON, MOMENTUM = float(np.float32(1e-5)), float(np.float32(0.9))


def fixed_noise(*shape):
    """Values in [-1, 1] that no version of NumPy draws differently."""
    return np.sin(np.arange(1.0, np.prod(shape) + 1) ** 2 + len(shape)).reshape(shape).astype(np.float32)


def small_network(dtype=np.float32, width=6, **options):
    """x [N, 3, H, W] -> Conv -> BatchNormalization -> Tanh -> Conv -> y [N, 2, H, W], with 1 x 1 kernels."""
    nodes = [
        make_node("Conv", ["x", "in.weight"], ["a"], "first"),
        make_node("BatchNormalization", ["a", "norm.gamma", "norm.beta", "norm.mean", "norm.var"], ["b"], "bn"),
        make_node("Tanh", ["b"], ["c"]),
        make_node("Conv", ["c", "out.weight", "out.bias"], ["y"], "last"),
    ]
    gamma, beta, mean, var = fixed_noise(4, width) / 2
    variables = {"in.weight": fixed_noise(width, 3, 1, 1), "out.weight": fixed_noise(2, width, 1, 1) / 2}
    variables |= {"norm.gamma": 1 + gamma, "norm.beta": beta, "norm.mean": mean, "norm.var": 1 + var}
    variables = {name: value.astype(dtype) for name, value in (variables | {"out.bias": fixed_noise(2)}).items()}
    return load(make_model(nodes, {"x": (dtype, ("N", 3, "H", "W"))}, initializers=variables), **options)


def small_batch(rng, samples=4, size=5):
    shape = (size, size)
    return {"x": rng.normal(0.5, 1, (samples, 3, *shape)).astype("f")}, {"y": rng.random((samples, 2, *shape), "f")}


def in_float64(model):
    return {name: value.astype(np.float64) for name, value in model.variables().items()}


def forward(v, x, use_batch=True):
    """y, and the mean and variance of what the BatchNorm reads."""
    a = np.einsum("oi,nihw->nhwo", v["in.weight"][..., 0, 0], x.astype(np.float64))
    statistics = a.mean((0, 1, 2)), a.var((0, 1, 2))
    mean, var = statistics if use_batch else (v["norm.mean"], v["norm.var"])
    c = np.tanh((a - mean) / np.sqrt(var + EPSILON) * v["norm.gamma"] + v["norm.beta"])
    return (c @ v["out.weight"][..., 0, 0].T + v["out.bias"]).transpose(0, 3, 1, 2), *statistics


def differences(function, variables, names, step=1e-6):
    """The gradients of function(variables), by central differences."""
    gradients = {name: np.zeros(variables[name].shape) for name in names}
    for name, gradient in gradients.items():
        for index in np.ndindex(gradient.shape):
            nudge = np.zeros(gradient.shape)
            nudge[index] = step
            above, below = (function(variables | {name: variables[name] + sign * nudge}) for sign in (1, -1))
            gradient[index] = (above - below) / (2 * step)
    return gradients


def mse_and_gradients(v, inputs, targets, use_batch=True):
    def mse(variables):
        return np.mean((forward(variables, inputs["x"], use_batch)[0] - targets["y"]) ** 2)

    return mse(v), differences(mse, v, LEARNED)


def tracked(v, x):
    """The running statistics after a batch."""
    batch = dict(zip(["norm.mean", "norm.var"], forward(v, x)[1:]))
    return {name: MOMENTUM * v[name] + (1 - MOMENTUM) * value for name, value in batch.items()}


def assert_all_close(found, expected, tolerance=2e-5):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def bytes_of(model):
    return {name: value.tobytes() for name, value in model.variables().items()}
