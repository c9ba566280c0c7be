"""Every published picture model trains in batches, and is saved as a file that ONNX Runtime runs alike."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import diabolo
from conftest import relative_error

# By model: the shape of a sample, as small as the model allows, and the loss.
CASES = {
    "espcn-3x": ((1, 224, 224), "l1"),
    "fns-candy": ((3, 44, 44), "mse"),
    "meshnet-3d": ((1, 12, 12, 12), "cross-entropy"),
    "mnist-bn": ((1, 28, 28), "cross-entropy"),
    "mnist-cntk": ((1, 28, 28), "cross-entropy"),
    "ppocr-cls": ((3, 48, 64), "cross-entropy"),
    "ppocrv3-det-en": ((3, 64, 64), "bce"),
    "sed-unet": ((1, 32, 32), "mse"),
    "selfie-seg": ((144, 256, 3), "dice"),
    "squeezenet-fp16": ((3, 64, 64), "cross-entropy"),
    "twinlitenet-road-seg": ((3, 360, 640), "cross-entropy"),
    "ultraface-rfb320": ((3, 240, 320), "mse"),
    "waifu2x-upconv7": ((3, 24, 24), "mse"),
}
# ONNX Runtime refuses any other size, for a ConvTranspose that spells out its output's.
ONLY_SIZES = {"fns-candy": (3, 720, 720)}
# It reads 0 to 255, and its normalisations make little but rounding error of a picture that is almost black.
BRIGHTEST = {"fns-candy": 255}
WITH_CLASSES = [name for name, (_, loss) in CASES.items() if loss in ("cross-entropy", "bce")]


def load(models, name, **options):
    if name not in [entry["name"] for entry in json.loads((models / "models.json").read_text())]:
        pytest.skip(f"{name} is not among the extra models")
    return diabolo.load(models / f"{name}.onnx", free_shapes=True, **options)


def run_in_onnxruntime(path, inputs):
    proto = onnx.load(path)
    for port in [*proto.graph.output, *(port for port in proto.graph.input if port.name in inputs)]:
        port.type.tensor_type.ClearField("shape")
    del proto.graph.value_info[:]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def assert_saves_alike(model, inputs, path, original):
    model.save(path)
    for ours, theirs in zip(model.run(inputs).values(), run_in_onnxruntime(path, inputs), strict=True):
        assert relative_error(ours, theirs) < (2e-2 if ours.dtype == np.float16 else 2e-3)
    assert [node.op_type for node in onnx.load(path).graph.node] == [n.op_type for n in onnx.load(original).graph.node]
    try:
        onnx.checker.check_model(original, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize("name", CASES)
def test_trains_in_batches_and_saves(models, name, rng, tmp_path):
    shape, loss = CASES[name]
    model = load(models, name)
    port = model.inputs[0]
    x = rng.random((2, *shape), np.float32).astype(port.dtype)
    trainer = diabolo.Trainer(model, loss, diabolo.Adam(1e-4))
    together = trainer.predict({port.name: x})
    for output, alone in model.run({port.name: x[1:]}).items():
        assert np.abs(together[output][1:] - alone).max() < 2e-3 * max(np.abs(alone).max(), 1)

    def target_for(y):
        return np.ones((2, *y.shape[2:]), np.int64) if loss == "cross-entropy" else np.ones_like(y)

    before = model.variables()
    losses = [trainer.step({port.name: x}, {key: target_for(y) for key, y in together.items()}) for _ in range(3)]
    assert losses[-1] < losses[0]
    after = model.variables()
    changed = [key for key in trainer.learned if not np.array_equal(before[key], after[key])]
    assert len(changed) > len(trainer.learned) / 2
    sample = rng.random((1, *ONLY_SIZES.get(name, shape)), np.float32).astype(port.dtype) * BRIGHTEST.get(name, 1)
    assert_saves_alike(model, {port.name: sample}, tmp_path / "tuned.onnx", models / f"{name}.onnx")


@pytest.mark.parametrize("name", WITH_CLASSES)
def test_takes_another_number_of_classes(models, name, rng, tmp_path):
    model = load(models, name, classes=5)
    port = model.inputs[0]
    inputs = {port.name: rng.random((1, *CASES[name][0]), np.float32).astype(port.dtype)}
    assert {y.shape[1] for y in model.run(inputs).values()} == {info.shape[1] for info in model.outputs} == {5}
    assert_saves_alike(model, inputs, tmp_path / "five.onnx", models / f"{name}.onnx")
