"""What the tests of the command share: a way to call it in a scratch folder, and small models."""

import re
import struct
import subprocess
import zlib

import numpy as np
import onnx
from onnx import helper
from PIL import Image

from conftest import load, make_model

FREE = ("N", 3, "H", "W")


class Shell:
    def __init__(self, command, folder):
        self.command, self.folder = command, folder

    def __truediv__(self, name):
        return self.folder / name

    def call(self, *arguments, **options):
        words = [self.command, *(word if isinstance(word, bytes) else str(word) for word in arguments)]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=120, **options)

    def ok(self, *arguments):
        """Standard output, after checking for success in silence."""
        done = self.call(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def fitted(self, *arguments):
        """The notes on pictures that were resized or padded, after checking for success and for no other message."""
        done = self.call(*arguments)
        assert done.returncode == 0 and re.fullmatch("(diabolo: note: the picture was .*\n)*", done.stderr), done.stderr
        return [line.removeprefix("diabolo: note: the picture was ") for line in done.stderr.splitlines()]

    def refused(self, *arguments, status=1, **options):
        """The one line on standard error, after checking that no file came or went."""
        before = set(self.folder.rglob("*"))
        done = self.call(*arguments, **options)
        assert done.returncode == status, done.stderr
        assert done.stderr.startswith("diabolo: ") and done.stderr.count("\n") == 1, done.stderr
        assert set(self.folder.rglob("*")) == before
        return done.stderr

    def model(self, model, metadata=None):
        helper.set_model_props(model, metadata or {})
        onnx.save(model, self / "model.onnx")
        return model

    def run(self, source, *options, to="out.png"):
        """What model.onnx makes of a file, or of an array of pixels."""
        if isinstance(source, np.ndarray):
            Image.fromarray(source).save(self / "in.png")
            source = "in.png"
        (self.fitted if to.endswith(".npy") else self.ok)("run", "model.onnx", source, "-o", to, *options)
        if to.endswith(".npy"):
            return np.load(self / to)
        with Image.open(self / to) as picture:
            return np.asarray(picture)


def pixels(height, width, channels=3, seed=0):
    array = np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)
    return array[..., 0] if channels == 1 else array


def as_input(picture):
    return (np.atleast_3d(picture).transpose(2, 0, 1)[None] / 255).astype(np.float32)


def as_pixels(values):
    return np.clip(np.rint(values[0].transpose(1, 2, 0) * 255), 0, 255)


def whole(model, x):
    """One plain run, whatever size the model declares."""
    return next(iter(load(model, free_shapes=True).run({"x": x}).values()))


def identity(shape=FREE, dtype=np.float32):
    return make_model(helper.make_node("Identity", ["x"], ["y"]), {"x": (dtype, shape)})


def layers(shape, *specs):
    """A chain of (op, output channels, kernel, attributes) with positive weights that keep values near 0 to 1."""
    rng, nodes, weights, channels = np.random.default_rng(1), [], {}, shape[1]
    for i, (op, width, kernel, attributes) in enumerate(specs):
        sides = (width, channels) if op == "Conv" else (channels, width)
        taps = channels * kernel**2 / (1 if op == "Conv" else attributes["strides"][0] ** 2)
        weights[f"w{i}"] = (rng.uniform(0, 2, (*sides, kernel, kernel)) / taps).astype(np.float32)
        source, result = f"t{i - 1}" if i else "x", "y" if i == len(specs) - 1 else f"t{i}"
        nodes.append(helper.make_node(op, [source, f"w{i}"], [result], **attributes))
        channels = width
    return make_model(nodes, {"x": (np.float32, shape)}, initializers=weights)


def conv(width, kernel=3, pad=1, stride=1):
    return "Conv", width, kernel, {"pads": [pad] * 4, "strides": [stride] * 2}


def up(width, kernel=4, pad=1, stride=2):
    return "ConvTranspose", width, kernel, {"pads": [pad] * 4, "strides": [stride] * 2}


def png_bytes(array, interlaced=False, size=None):
    """A PNG of any depth and channel count, which Pillow cannot always write."""
    array = np.atleast_3d(array)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    passes = [array[y::dy, x::dx] for y, dy, x, dx in adam7] if interlaced else [array]
    rows = b"".join(b"\0" + row.astype(f">u{array.itemsize}").tobytes() for part in passes if part.size for row in part)
    height, width = size or array.shape[:2]
    header = struct.pack(
        ">IIBBBBB", width, height, 8 * array.itemsize, (0, 4, 2, 6)[array.shape[2] - 1], 0, 0, interlaced
    )
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def wav_bytes(samples, rate=16000, bits=16, is_float=False):
    """`samples` is [frames] or [frames, channels], from -1 to 1."""
    samples = samples.reshape(len(samples), 1 if samples.ndim == 1 else samples.shape[1])
    if is_float:
        data = samples.astype(f"<f{bits // 8}").tobytes()
    else:
        levels = (samples * 2.0 ** (bits - 1) + (128 if bits == 8 else 0)).astype("<i4")
        data = levels.reshape(-1, 1).view(np.uint8)[:, : bits // 8].tobytes()
    frame = samples.shape[1] * bits // 8
    form = struct.pack("<HHIIHH", 3 if is_float else 1, samples.shape[1], rate, rate * frame, frame, bits)
    body = b"WAVEfmt " + struct.pack("<I", 16) + form + b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body)) + body


def run_folder(shell, files, *options):
    """Runs model.onnx on a folder of these contents. Gives the outputs' paths and the failures' messages, by stem."""
    (shell / "in").mkdir()
    for name, content in files.items():
        (shell / "in" / str(name)).write_bytes(content)
    done = shell.call("run", "model.onnx", "in", "-o", "out", *options)
    failures = dict(re.findall(r"^diabolo: in/([^.:]*)[^:]*: (.*)", done.stderr, re.M))
    assert done.stderr.count("\n") == len(failures) and done.returncode == bool(failures), done.stderr
    return {path.name.split(".")[0]: path for path in (shell / "out").iterdir()}, failures
