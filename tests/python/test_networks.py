"""Networks of layers: sharing, training, records, export and the examples."""

import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import diabolo
from conftest import ROOT
from diabolo import nn


def small():
    return nn.Sequential(nn.ConvTranspose2d(channels=(5, 2), kernel_size=(5, 5)), nn.BatchNorm(2))


def state(module):
    return {name: value.tobytes() for name, value in module.variables().items()}


class Twins(nn.Module):
    def __init__(self):
        self.encoder = nn.Sequential(nn.Conv2d((1, 4), 3, 2, 1), nn.BatchNorm(4), nn.ReLU())
        self.up = [nn.ConvTranspose2d((8, 1), 2, 2)]

    def connect(self, left, right):
        a, b = self.encoder(left), self.encoder(right)
        return self.up[0](nn.concat(a - b, nn.Sigmoid()(a * b))) + left, right


def test_a_custom_module_shares_a_layer_and_exports(rng, tmp_path):
    net, (left, right) = Twins(), rng.standard_normal((2, 3, 1, 6, 10), np.float32)
    assert list(net.variables())[::3] == ["encoder.0.weight", "encoder.1.beta", "up.0.weight"]
    net(left, right)
    a, b = net.eval().encoder(left), net.encoder(right)
    expected = [net.up[0](np.concatenate([a - b, 1 / (1 + np.exp(-a * b))], 1)) + left, right]
    net.export(tmp_path / "net.onnx", [(1, 1, 8, 8)] * 2, free_axes=(0, 2, -1))
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    feed = {"left": left, "right": right}
    np.testing.assert_allclose(net(left, right), expected, atol=1e-5)
    np.testing.assert_allclose(net.inference_copy()(left, right), expected, atol=1e-5)
    np.testing.assert_allclose(onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, feed), expected, atol=1e-5)
    assert diabolo.load(tmp_path / "net.onnx").outputs[0].shape == ("batch", 1, "y0_2", "y0_3")


def test_a_layer_has_one_state_wherever_it_is_used():
    norm, x = nn.BatchNorm(1, momentum=0.5), np.float32([[7], [9]])
    once, twice = nn.Sequential(norm), nn.Sequential(nn.Sequential(norm), norm)
    model, frozen = once.model(), once.inference_copy()
    before = model.run({"x": x})["y"]
    norm(x)
    once(x)
    diabolo.Trainer(once, optimizer=diabolo.SGD(lr=0)).step({"x": x}, {"y": x})
    assert norm.variables()["running_mean"] == 7
    twice(x)  # towards 8, and then towards the 0 of its own output
    assert list(twice.variables())[2:] == ["0.0.running_mean", "0.0.running_var"]
    assert model.variables()["0.running_mean"] == norm.variables()["running_mean"] == 3.75
    np.testing.assert_allclose(model.run({"x": x})["y"], x - 3.75, atol=1e-3)
    assert np.array_equal(frozen(x), before)


def test_modes_are_per_layer(rng):
    net = nn.Sequential(nn.BatchNorm(2), nn.BatchNorm(2))
    net[0].eval()
    net(rng.standard_normal((8, 2)) + 3)
    assert not net[0].variables()["running_mean"].any() and net[1].variables()["running_mean"].min() > 0.1


def test_a_module_trains_as_its_export_and_as_a_hand_written_loop(rng, tmp_path):
    net, by_hand = small(), small()
    net.export(tmp_path / "net.onnx", input_shape=(1, 5, 8, 8), free_axes=(0, 2, 3))
    net.save_record(tmp_path / "net.safetensors")
    by_hand.load_record(tmp_path / "net.safetensors")
    loaded, optimizer = diabolo.load(tmp_path / "net.onnx"), diabolo.SGD(lr=0.1, momentum=0.5)
    trainers = [diabolo.Trainer(subject, loss="mse", optimizer=optimizer) for subject in (net, loaded)]
    x, target = rng.standard_normal((4, 5, 6, 6), np.float32), rng.standard_normal((4, 2, 10, 10), np.float32)
    for _ in range(3):
        y, tape = by_hand.forward(x, input_gradients=False)
        assert tape.backward(2 * (y - target) / y.size) is None
        by_hand.update(optimizer)
        for trainer in trainers:
            assert trainer.step({"x": x}, {"y": target}) == pytest.approx(np.mean((y - target) ** 2), rel=1e-5)
    for name, value in net.variables().items():
        np.testing.assert_allclose(loaded.variables()[name], value, atol=1e-6)
        np.testing.assert_allclose(by_hand.variables()[name], value, atol=1e-6)
    np.testing.assert_allclose(net.eval()(x), loaded.run({"x": x})["y"], atol=1e-5)


def test_a_trainer_drops_and_a_session_does_not():
    net, x = nn.Sequential(nn.BatchNorm(4).eval(), nn.Dropout()), np.ones((64, 4), np.float32)
    trainer = diabolo.Trainer(net, batch_norm="frozen")
    assert 0.3 < np.mean(trainer.forward({"x": x})[0]["y"] == 0) < 0.7
    assert trainer.predict({"x": x})["y"].all() and trainer.model.run({"x": x})["y"].all()


def test_records_open_in_safetensors_and_load_from_halves(tmp_path):
    net, path = small(), tmp_path / "net.safetensors"
    net.save_record(path)
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"format": "diabolo record", "version": "1"}
    assert {name: value.tobytes() for name, value in load_file(path).items()} == state(net)
    for half in (np.float16, ml_dtypes.bfloat16):
        halves, other = {name: value.astype(half) for name, value in net.variables().items()}, small()
        save_file(halves, path)
        other.load_record(path)
        assert state(other) == {name: value.astype(np.float32).tobytes() for name, value in halves.items()}


def test_loading_is_strict_and_changes_nothing_when_it_fails(tmp_path):
    net, path = small(), tmp_path / "net.safetensors"
    before, tensors = state(net), small().variables()
    save_file(tensors, path, {"format": "diabolo record", "version": "2"})
    with pytest.raises(diabolo.Error, match='format version "2"'):
        net.load_record(path)
    tensors["stray"], tensors["1.beta"] = tensors.pop("0.bias"), np.zeros(3, np.float32)
    save_file(tensors, path)
    with pytest.raises(
        diabolo.Error, match=r'"0.bias" is missing; "1.beta" has shape \[3\], expected \[2\]; "stray" is'
    ):
        net.load_record(path)
    with pytest.raises(diabolo.Error, match="naming is 'keras'"):
        net.load_record(path, naming="keras")
    assert state(net) == before


def test_pytorch_names(rng, tmp_path):
    tensors = {f"1.{name}": rng.uniform(1, 2, 3) for name in ("weight", "bias", "running_mean", "running_var")}
    tensors |= {"0.weight": rng.standard_normal((3, 5)), "0.bias": rng.standard_normal(3)}
    tensors = {name: np.float32(value) for name, value in tensors.items()} | {"1.num_batches_tracked": np.array(0)}
    save_file(tensors, tmp_path / "torch.safetensors")
    net, x = nn.Sequential(nn.Linear((5, 3)), nn.BatchNorm(3)).eval(), rng.standard_normal((4, 5))
    net.load_record(tmp_path / "torch.safetensors", naming="pytorch")
    centred = x @ tensors["0.weight"].T + tensors["0.bias"] - tensors["1.running_mean"]
    expected = centred / np.sqrt(tensors["1.running_var"] + 1e-5) * tensors["1.weight"] + tensors["1.bias"]
    np.testing.assert_allclose(net(x), expected, atol=1e-5)
    net.save_record(tmp_path / "again.safetensors", naming="pytorch")
    np.testing.assert_equal(load_file(tmp_path / "again.safetensors"), tensors)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda path: small().export(path, (1, 4, 8, 8)), "expected"),
        (lambda path: small().export(path, (1, 5, 8, 8), free_axes=[4]), "expected axes from -4 to 3"),
        (lambda path: small().export(path, (0, 5, 8, 8)), "sizes of 1 or more"),
        (lambda path: Twins().export(path, (1, 1, 8, 8)), "has 2 inputs, but there are 1 shapes"),
        (lambda path: small()(), "has 1 input, not 0"),
        (lambda path: nn.Sequential(nn.Add()), "takes 2 inputs, not 1"),
        (lambda path: nn.Module().variables(), "has no connect"),
    ],
)
def test_misuse(call, words, tmp_path):
    with pytest.raises(diabolo.Error, match=words):
        call(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def run_example(command, name, *arguments):
    program = [command.parent / "examples" / name, *map(str, arguments)]
    return subprocess.run(program, capture_output=True, check=True, text=True).stdout


def test_the_unet_example_learns(command, tmp_path):
    assert float(run_example(command, "unet", tmp_path / "unet.onnx", 200).split()[-1]) > 0.7
    onnx.checker.check_model(tmp_path / "unet.onnx", full_check=True)


def test_the_dcgan_example_writes_a_sheet(command, rng, tmp_path):
    (tmp_path / "images").write_bytes(np.array([2051, 8, 28, 28], ">u4").tobytes() + rng.bytes(8 * 28 * 28))
    run_example(command, "dcgan", tmp_path / "images", tmp_path / "sheet.png", 2)
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.size == (448, 112) and np.std(sheet) > 1


def unseen_picture(kind):
    """The rounding of a smooth picture is all its detail, which must not be sharpened."""
    if kind == "photo":
        with Image.open(ROOT / "demo" / "cat.png") as cat:
            return cat.convert("RGB").crop((0, 0, 224, 150))
    y, x = np.mgrid[:128, :128]
    wave = np.sin(np.hypot(x - 40, y - 70) / (7 if kind == "smooth" else 2) + np.sin(x / 17))
    levels = 90 + 12 * wave if kind == "smooth" else 255 * np.clip(3 - 3.5 * wave, 0, 1)
    return Image.fromarray(levels.round().astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize(("kind", "share"), [("photo", 0.85), ("smooth", 0.95), ("lines", 0.5)])
def test_the_demo_model_beats_bicubic_on_a_picture_that_it_never_saw(kind, share):
    original = unseen_picture(kind)
    half = original.resize((original.width // 2, original.height // 2), Image.Resampling.BICUBIC)
    x = np.float32(half).transpose(2, 0, 1)[None] / 255
    doubled = diabolo.load(ROOT / "demo" / "upscaler.onnx").run({"picture": x})["doubled"][0].transpose(1, 2, 0) * 255
    bicubic = np.float32(half.resize(original.size, Image.Resampling.BICUBIC))
    assert np.mean((doubled.round().clip(0, 255) - original) ** 2) < share * np.mean((bicubic - original) ** 2)


def test_a_layer_cannot_be_replaced_once_the_network_has_been_used():
    class Net(nn.Module):
        def connect(self, x):
            return self.head(x)

    net = Net()
    net.head = nn.Linear((2, 2))
    net.head = nn.Linear((2, 3))
    assert net([[1, 2]]).shape == (1, 3)
    with pytest.raises(diabolo.Error, match="head cannot be replaced"):
        net.head = nn.Linear((2, 4))
