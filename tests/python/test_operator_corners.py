"""Corners in which ONNX's own cases do not say what people expect."""

import os
import signal
import threading

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, run_nodes

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])


@BACKENDS
@pytest.mark.parametrize("transform", ["align_corners", "tf_crop_and_resize"])
@pytest.mark.parametrize(("scale", "expected"), [(0.5, [0, 4]), (0.7, [0, 2, 4]), (1.9, np.arange(9) / 2)])
def test_resizing_by_a_scale_aligns_the_corners_of_the_rounded_size(backend, transform, scale, expected):
    node = make_node("Resize", ["x", "roi", "scales"], ["y"], mode="linear", coordinate_transformation_mode=transform)
    stored = {"roi": np.float32([0, 0, 0, 0, 1, 1, 1, 1]), "scales": np.float32([1, 1, 1, scale])}
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    (y,) = run_nodes(node, {"x": x}, initializers=stored, backend=backend)
    np.testing.assert_allclose(y.ravel(), expected, atol=1e-6)


def unpooling(shape, has_shape, order):
    window = {"kernel_shape": [2] * (len(shape) - 2), "strides": [2] * (len(shape) - 2)}
    return [
        make_node("MaxPool", ["x"], ["pooled", "found"], storage_order=order, **window),
        make_node("Identity", ["found"], ["indices"]),
        make_node("Shape", ["x"], ["shape"]),
        make_node("MaxUnpool", ["pooled", "indices", "shape" if has_shape else ""], ["y"], **window),
    ]


@BACKENDS
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("has_shape", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 3, 5), (2, 3, 5, 5), (2, 2, 7), (1, 2, 3, 4, 5)])
def test_unpooling_puts_each_maximum_where_it_was(backend, shape, has_shape, order, rng):
    x = 1 + rng.random(shape, np.float32)
    pooled, y = run_nodes(unpooling(shape, has_shape, order), {"x": x}, ["pooled", "y"], backend=backend)
    expected = np.where(np.isin(x, pooled), x, 0)
    reached = (..., *(slice(size // 2 * 2) for size in shape[2:]))
    np.testing.assert_array_equal(y, expected if has_shape else expected[reached])


def input_gradient(nodes, x, stored=None, **options):
    trainer = diabolo.Trainer(load(make_model(nodes, {"x": x}, initializers=stored), **options))
    trainer.set_batch_norm(use_batch=False, update=False)
    outputs, tape = trainer.forward({"x": x}, variable_gradients=False, input_gradients=True)
    return outputs["y"], tape.backward({"y": np.ones_like(outputs["y"])})["x"]


def test_the_gradient_of_unpooling_reaches_the_maxima(rng):
    x = 1 + rng.random((2, 3, 5, 7), np.float32)
    y, gradient = input_gradient(unpooling(x.shape, True, 0), x)
    np.testing.assert_array_equal(gradient, y != 0)


@BACKENDS
@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(("outputs", "expected"), [(["y", ""], [0, 1, 2]), (["", "y", ""], [2, 3])])
def test_an_omitted_output_of_split_is_still_a_part(backend, opset, outputs, expected):
    node = make_node("Split", ["x"], outputs, **({"num_outputs": len(outputs)} if opset == 18 else {}))
    (y,) = run_nodes(node, {"x": np.arange(6, dtype=np.float32)}, opset=opset, backend=backend)
    assert y.tolist() == expected


@BACKENDS
@pytest.mark.parametrize("is_normalised", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 0), (0.25, 1.5)])
def test_the_gradient_of_clip_passes_at_a_bound(backend, low, high, is_normalised):
    x = np.float32([low - 1e-3, low, (low + high) / 2, high, high + 1e-3]).reshape(1, 1, 5)
    stored = {"low": np.float32(low), "high": np.float32(high), "one": np.float32([1]), "zero": np.float32([0])}
    norm = make_node("BatchNormalization", ["x", "one", "zero", "zero", "one"], ["z"], epsilon=0.0)
    nodes = [norm if is_normalised else make_node("Identity", ["x"], ["z"])]
    _, gradient = input_gradient([*nodes, make_node("Clip", ["z", "low", "high"], ["y"])], x, stored, backend=backend)
    assert gradient.ravel().tolist() == [0, 1, 1, 1, 0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_works_that_was_forked_while_another_thread_planned():
    nodes = [make_node("Relu", [f"x{i}"], [f"x{i + 1}"]) for i in range(300)]
    model = load(make_model(nodes, {"x0": (np.float32, [None])}), threads=2)
    is_done = threading.Event()

    def plan():
        while not is_done.is_set():
            for size in range(1, 20):
                model.run({"x0": np.ones(size, np.float32)})

    planner = threading.Thread(target=plan)
    planner.start()
    try:
        for _ in range(20):
            child = os.fork()
            if not child:
                signal.alarm(60)
                os._exit(int(model.run({"x0": np.ones(50, np.float32)})["x300"].sum()))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 50
    finally:
        is_done.set()
        planner.join()
