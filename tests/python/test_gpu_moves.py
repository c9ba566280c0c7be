"""Training steps on the back end "gpu" with operators that move, choose and draw, and with each loss."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Trainer
from training_reference import assert_all_close


def assert_trains_in_one_submission(proto, inputs, target, loss):
    gpu, cpu = (Trainer(load(proto, backend=backend), loss, SGD(0.01)) for backend in ("gpu", "cpu"))
    for _ in range(3):
        before = gpu.model.gpu
        assert gpu.step(inputs, {"y": target}) == pytest.approx(cpu.step(inputs, {"y": target}), rel=1e-4)
    change = {key: gpu.model.gpu[key] - before[key] for key in before if key != "name"}
    assert change["submissions"] == 1
    assert change["bytes_uploaded"] < sum(x.nbytes for x in inputs.values()) + 4 * target.size + 1000
    assert change["bytes_downloaded"] < 100
    assert_all_close(gpu.model.variables(), cpu.model.variables(), 1e-4)


def test_pooling_resizing_embedding_and_dropout(rng):
    nodes = [
        make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        make_node("Pad", ["floats", "pads"], ["padded"], mode="reflect"),
        make_node("Conv", ["padded", "w"], ["features"]),
        make_node("MaxPool", ["features"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Gather", ["table", "kind"], ["embedded"]),
        make_node("Add", ["pooled", "embedded"], ["joined"]),
        make_node("Dropout", ["joined", "ratio", "trains"], ["dropped"]),
        make_node("Resize", ["dropped", "", "scales"], ["y"], mode="linear"),
    ]
    inputs = {"x": rng.integers(0, 4, (3, 1, 8, 8), np.uint8), "kind": np.array([2, -1, 2])}
    constants = {
        "pads": np.array([0, 0, 1, 1] * 2),
        "w": rng.normal(size=(4, 1, 3, 3)).astype(np.float32),
        "table": rng.normal(size=(5, 4, 1, 1)).astype(np.float32),
        "ratio": np.float32(0.25),
        "trains": np.True_,
        "scales": np.float32([1, 1, 2, 2]),
    }
    proto = make_model(nodes, inputs, None, constants)
    assert_trains_in_one_submission(proto, inputs, rng.random((3, 4, 8, 8), np.float32), "l1")
    with pytest.raises(diabolo.Error, match="index 5 is out of range"):
        load(proto, backend="gpu").run(inputs | {"kind": np.array([0, 5, 0])})


@pytest.mark.parametrize("loss", ["mse+ssim", "bce+dice+focal", "cross-entropy+dice+focal", "spectral"])
def test_losses(loss, rng):
    shape = (2, 1, 1100) if loss == "spectral" else (2, 3, 12, 12)
    inputs = {"x": rng.normal(size=shape).astype(np.float32)}
    weight = rng.normal(size=(shape[1], shape[1]) + (1,) * (len(shape) - 2)).astype(np.float32)
    proto = make_model(make_node("Conv", ["x", "w"], ["y"]), inputs, None, {"w": weight})
    target = rng.integers(0, 3, (2, 12, 12)) if "entropy" in loss else rng.random(shape, np.float32)
    assert_trains_in_one_submission(proto, inputs, target, loss)
