"""Sensible inputs, each described as KIND or KIND:ARGUMENT. Photographs are those of scikit-image's package."""

import json
from collections.abc import Callable, Sequence
from importlib import metadata

import numpy as np

from compare import Array

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SAMPLE_RATE = 16000
PIXELS: dict[str, Callable[[Array], Array]] = {
    "image01": lambda x: x,
    "image01_shifted": lambda x: np.roll(x, 3, 1),
    "image_pm1": lambda x: 2 * x - 1,
    "imagenet": lambda x: (x - MEAN) / DEVIATION,
}


def picture(kind: str, file: str, shape: Sequence[int]) -> Array:
    from PIL import Image

    channels, height, width = shape[-3:]
    path = str(metadata.distribution("scikit-image").locate_file(f"skimage/data/{file}"))
    photo = Image.open(path).convert("RGB" if channels == 3 else "L")
    x = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR), np.float32) / 255
    return np.broadcast_to(PIXELS[kind](x.reshape(height, width, channels)).transpose(2, 0, 1), shape)


def voice(shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Harmonics of a wavering pitch, in three syllables a second, over noise."""
    time = np.arange(np.prod(shape)) / SAMPLE_RATE
    phase = 2 * np.pi * 140 * time + 10 * np.sin(2 * np.pi * 2 * time)
    tone = np.sum([np.sin(harmonic * phase) / harmonic for harmonic in range(1, 24)], 0)
    return np.reshape(0.1 * tone * np.cos(3 * np.pi * time) ** 2 + 0.01 * rng.standard_normal(time.size), shape)


def described_input(description: str, shape: Sequence[int], seed: int, photo: str = "astronaut.png") -> Array:
    kind, _, argument = description.partition(":")
    rng = np.random.default_rng(seed)
    if kind in PIXELS:
        return picture(kind, argument or photo, shape)
    makers: dict[str, Callable[[], Array]] = {
        "int": lambda: rng.choice(range(*json.loads(argument)), tuple(shape)),
        "const": lambda: np.broadcast_to(json.loads(argument), shape),
        "normal": lambda: rng.standard_normal(shape) * float(argument or 1),
        "voice": lambda: voice(shape, rng),
    }
    return makers[kind]()
