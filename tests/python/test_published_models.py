"""The models that DIABOLO_MODELS lists in models.json, against ONNX Runtime without its optimisations.

Inputs are real pictures and speech where a folder `data` lies beside that folder, and smooth noise otherwise.
"""

import json
import os
import re
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import diabolo
from conftest import relative_error

LISTING = Path(os.environ.get("DIABOLO_MODELS", "")) / "models.json"
ENTRIES = json.loads(LISTING.read_text()) if os.environ.get("DIABOLO_MODELS") else []

# These networks amplify rounding, or compute in float16.
BOUNDS = {"ppocrv3-det-en": 1e-2, "selfie-seg": 1e-2, "fns-candy": 1e-2, "meshnet-3d": 1e-2, "squeezenet-fp16": 2e-2}
# Sound, volumes, and one that takes minutes on a software renderer.
NOT_ON_GL = {"gtcrn-simple", "swiftf0", "flashsr-audio", "meshnet-3d", "fns-candy"}
ON_GL = [entry for entry in ENTRIES if entry["name"] not in NOT_ON_GL]
# These would take long on a software adapter. The sizes of fns-candy are fixed within its layers.
SMALL = {"meshnet-3d": [1, 1, 24, 24, 24], "flashsr-audio": [1, 1, 2000]}
SMALL |= {"waifu2x-upconv7": [1, 3, 48, 48], "ppocrv3-det-en": [1, 3, 192, 384]}
RECURRENT_OR_SPECTRAL = {"gtcrn-simple", "swiftf0"}


def shrunk(entry):
    if entry["name"] not in SMALL:
        return entry
    return entry | {"free_shapes": True, "inputs": [entry["inputs"][0] | {"shape_to_test": SMALL[entry["name"]]}]}


def each_of(runs):
    return pytest.mark.parametrize(("entry", "backend"), runs, ids=[f"{entry['name']}-{name}" for entry, name in runs])


RUNS = [(entry, "cpu") for entry in ENTRIES] + [(entry, "gl") for entry in ON_GL]
RUNS += [(shrunk(entry), "gpu") for entry in ENTRIES]
PICTURES = {
    "twinlitenet-road-seg": "road/test1.jpg",
    "ppocrv3-det-en": "photos/page.png",
    "ppocr-cls": "photos/text.png",
    "sed-unet": "sed-pairs/input/*",
    "meshnet-3d": "isbi2012/image/*",
}
# From channels-last RGB in 0 to 1.
PREPARE = {
    "ppocrv3-det-en": lambda x: (x[..., ::-1] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "ppocr-cls": lambda x: x * 2 - 1,
    "fns-candy": lambda x: x[..., ::-1] * 255,
    "ultraface-rfb320": lambda x: (x * 255 - 127) / 128,
    "mnist-bn": lambda x: (x - 0.1307) / 0.3081,
    "squeezenet-fp16": lambda x: x[..., ::-1] * 255 - [104, 117, 123],
}


def picture_input(name, shape, data, rng):
    is_channels_last = shape[-1] == 3
    channels, (*outer, height, width) = (3, shape[:-1]) if is_channels_last else (shape[1], shape[:1] + shape[2:])
    paths = sorted(data.glob(PICTURES.get(name, "photos/astronaut.png")))
    sources = [Image.open(path) for path in paths[: np.prod(outer)]]
    sources = sources or [Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8))]
    planes = [np.atleast_3d(s.convert("RGB" if channels == 3 else "L").resize((width, height))) for s in sources]
    x = np.resize(np.stack(planes), (*outer, height, width, channels)) / 255
    x = PREPARE.get(name, np.asarray)(x)
    return x if is_channels_last else np.moveaxis(x, -1, 1)


def speech(data, rng):
    """Two seconds at 16 kHz."""
    path = data / "speech" / "mix.wav"
    if not path.exists():
        return np.sin(np.arange(32000) * 0.09) * 0.3 + np.convolve(rng.normal(0, 0.01, 32000), np.hanning(9), "same")
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(48000), "<i2")[16000:] / 32768


def make_input(name, spec, data, rng):
    shape = spec["shape_to_test"]
    if spec["preprocessing"].startswith("zeros"):
        return np.zeros(shape)
    if "STFT" in spec["preprocessing"]:
        size = 2 * (shape[1] - 1)
        spectrum = np.fft.rfft(speech(data, rng)[:size] * np.sqrt(np.hanning(size)))
        return np.stack([spectrum.real, spectrum.imag], -1).reshape(shape)
    if "waveform" in spec["preprocessing"]:
        return np.resize(speech(data, rng), shape)
    return picture_input(name, shape, data, rng)


def run_onnxruntime(proto, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)


def without_declared_shapes(proto):
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.ClearField("shape")
    del proto.graph.value_info[:]
    return proto


@each_of(RUNS)
def test_matches_onnxruntime(entry, backend, models, rng, record_property):
    name, free_shapes = entry["name"], entry.get("free_shapes", False)
    path = models / f"{name}.onnx"
    feed = {
        spec["name"]: np.ascontiguousarray(make_input(name, spec, models.parent / "data", rng), spec["dtype"])
        for spec in entry["inputs"]
    }
    proto = onnx.load(path)
    expected = run_onnxruntime(without_declared_shapes(proto) if free_shapes else proto, feed)
    actual = diabolo.load(path, backend=backend, free_shapes=free_shapes).run(feed)
    assert list(actual) == [spec["name"] for spec in entry["outputs"]]
    assert [y.dtype for y in actual.values()] == [y.dtype for y in expected]
    error = np.max([relative_error(y, right) for y, right in zip(actual.values(), expected)])
    record_property("error", float(error))
    assert error <= BOUNDS.get(name, 1e-3)


@each_of([(entry, name) for entry, name in RUNS if name != "cpu" and entry["name"] not in RECURRENT_OR_SPECTRAL])
def test_the_gpu_does_the_arithmetic(entry, backend, models, shell):
    options = [f"--shape={spec['name']}={'x'.join(map(str, spec['shape_to_test']))}" for spec in entry["inputs"]]
    options += ["--free-shapes"] if entry.get("free_shapes") else []
    report = shell.ok("inspect", models / f"{entry['name']}.onnx", "--backend", backend, *options)
    assert float(re.search(r"On the GPU: ([\d.]+)%", report)[1]) >= 95


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["name"])
def test_saving_changes_only_how_tensors_are_stored(entry, models, tmp_path):
    path = models / f"{entry['name']}.onnx"
    diabolo.load(path).save(tmp_path / "saved.onnx")
    original, saved = onnx.load(path), onnx.load(tmp_path / "saved.onnx")
    for graph in (original.graph, saved.graph):
        constants = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        for tensor in (*graph.initializer, *constants):
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    assert saved == original
