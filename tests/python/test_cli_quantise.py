"""diabolo quantise: its files, its report and its refusals."""

import re

import nibabel
import numpy as np
import onnx
from onnx.helper import make_node as node
from PIL import Image

import diabolo
from command_line import conv, layers, pixels, wav_bytes
from conftest import load, make_model
from training_cases import save_folder

FREE = ("N", 3, "H", "W")


def quantise(shell, *arguments, name="quantise"):
    done = shell.call(name, "model.onnx", "-o", "int8.onnx", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_pictures_of_any_size_and_their_options(shell):
    shell.model(layers(FREE, conv(8), conv(3)), {"diabolo.bgr": "true"})
    save_folder(shell / "photos", [pixels(10 + i, 20 - i, seed=i) for i in range(8)])
    report = quantise(shell, "--inputs", "photos", "--scale", "1/256", name="quantize")
    size, whole = (shell / "int8.onnx").stat().st_size, (shell / "model.onnx").stat().st_size
    assert "Calibrated on 6 examples, of 8 given" in report and "on 2 examples that it did not" in report
    assert re.search(rf"Wrote int8.onnx: {size} bytes, [\d.]+% of the float model's {whole}\n", report)
    assert set(diabolo.load(shell / "int8.onnx").metadata) == {"diabolo.bgr", "diabolo.scale"}
    wanted = shell.run(pixels(12, 12, seed=9), "--scale", "1/256")
    shell.ok("run", "int8.onnx", "in.png", "-o", "found.png")
    assert np.abs(np.asarray(Image.open(shell / "found.png"), int) - wanted).max() <= 2


def test_several_inputs_and_external_data(shell, rng):
    nodes = [node("MatMul", ["x", "w"], ["t"]), node("Mul", ["t", "gain"], ["u"]), node("Add", ["u", "z"], ["y"])]
    inputs = {"x": (np.float32, ("N", 64)), "z": (np.float32, ("N", 16)), "gain": (np.float32, ())}
    model = make_model(nodes, inputs, None, {"w": rng.normal(size=(64, 16)).astype(np.float32)})
    onnx.save(model, shell / "model.onnx", save_as_external_data=True, location="weights")
    for name, shape in {"x": (12, 64), "z": (12, 16), "short": (11, 16), "gain": ()}.items():
        np.save(shell / f"{name}.npy", rng.normal(size=shape))
    given = ["--inputs", "gain=gain.npy", "--inputs", "x.npy"]
    assert "SNR untuned" in quantise(shell, *given, "--inputs", "z=z.npy", "--epochs", 1)
    (shell / "int8.onnx").rename(shell / "kept.onnx")
    assert 'nothing for input "z"' in shell.refused("quantise", "model.onnx", "-o", "int8.onnx", *given)
    message = shell.refused("quantise", "model.onnx", "-o", "int8.onnx", *given, "--inputs", "short.npy")
    assert "x.npy holds 12 examples, and short.npy holds 11" in message
    (shell / "weights").unlink()
    assert diabolo.load(shell / "kept.onnx").variables()["w_q"].dtype == np.int8


def test_sounds(shell, rng):
    weights = {"w": rng.normal(size=(1, 1, 5)).astype(np.float32)}
    model = make_model(node("Conv", ["x", "w"], ["y"], pads=[2, 2]), {"x": (np.float32, (1, 1, "T"))}, None, weights)
    shell.model(model, {"diabolo.sample_rate": "8000"})
    (shell / "sounds").mkdir()
    for i in range(4):
        (shell / f"sounds/{i}.wav").write_bytes(wav_bytes(rng.uniform(-0.5, 0.5, (200 + i, 2)), 8000))
    assert "1 of 1 layers run in int8" in quantise(shell, "--inputs", "sounds")
    (shell / "sounds/4.wav").write_bytes(wav_bytes(np.zeros(100), 16000))
    assert "1 of 1 layers run in int8" in quantise(shell, "--inputs", "sounds")
    (shell / "sounds/4.wav").write_bytes(wav_bytes(np.zeros(100), 1))
    assert "sounds/4.wav" in shell.refused("quantise", "model.onnx", "--inputs", "sounds", "-o", "int8.onnx")


def test_a_failure_leaves_the_earlier_file(shell, rng):
    def refused(*arguments, output="int8.onnx", **options):
        return shell.refused("quantise", "model.onnx", "-o", output, *arguments, **options)

    shell.model(layers(FREE, conv(4)))
    (shell / "int8.onnx").write_text("earlier")
    inputs = rng.random((6, 3, 8, 8), np.float32)
    np.save(shell / "good.npy", inputs)
    np.save(shell / "few.npy", inputs[:3])
    inputs[4, 1, 2, 3] = np.nan
    np.save(shell / "nan.npy", inputs)
    assert "too few inputs" in refused("--inputs", "few.npy")
    assert 'nan.npy[4]: input "x" holds a NaN' in refused("--inputs", "nan.npy")
    assert "--mean cannot take effect" in refused("--inputs", "good.npy", "--mean", 1)
    assert "would replace the float model" in refused("--inputs", "good.npy", output="model.onnx")
    assert "would replace the input" in refused("--inputs", "good.npy", output="good.npy")
    assert "--inputs" in refused(status=2)
    assert "--epochs" in refused("--inputs", "good.npy", "--epochs", -1, status=2)
    assert (shell / "int8.onnx").read_text() == "earlier"


def test_scans_give_windows_that_the_model_takes(shell, rng):
    nodes = [
        node("Conv", ["x", "down"], ["t"], strides=[2] * 3),
        node("ConvTranspose", ["t", "up"], ["u"], strides=[2] * 3),
        node("Add", ["x", "u"], ["y"]),
    ]
    weights = {name: rng.normal(size=(8, 1, 2, 2, 2)).astype(np.float32) for name in ("down", "up")}
    model = shell.model(make_model(nodes, {"x": (np.float32, ("N", 1, "D", "H", "W"))}, None, weights))
    scans = [rng.normal(300, 100, (9 + i, 7, 70)).astype(np.int16) for i in range(5)]
    (shell / "scans").mkdir()
    for i, scan in enumerate(scans):
        nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), shell / f"scans/{i}.nii")
    quantise(shell, "--inputs", "scans", "--mean", 300, "--std", 100)
    made = diabolo.quantise(load(model), scans, mean=300, std=100)
    assert made.calibration_samples + made.held_out_samples == 2 * len(scans)
    wanted = load(model).run_volume(scans[0], mean=300, std=100)
    for file in (shell / "int8.onnx", made.file):
        assert np.abs(diabolo.load(file).run_volume(scans[0]) - wanted).max() < 0.05 * np.abs(wanted).max()
