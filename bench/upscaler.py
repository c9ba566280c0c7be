"""Halve pictures, double them again with a model and by bicubic interpolation, and compare the PSNR."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import diabolo

BICUBIC = Image.Resampling.BICUBIC


def psnr(found: Image.Image, original: Image.Image) -> float:
    """Over all pixels and the three colours."""
    return float(10 * np.log10(255**2 / np.mean((np.asarray(found, float) - np.asarray(original, float)) ** 2)))


def doubled(model: diabolo.Model, picture: Image.Image) -> Image.Image:
    (y,) = model.run({model.inputs[0].name: np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255}).values()
    return Image.fromarray((255 * y[0].transpose(1, 2, 0)).round().clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    options = parser.parse_args()
    model = diabolo.load(options.model)
    print("| Picture | Bicubic, dB | Model, dB |\n|---|---|---|")
    for path in options.pictures:
        with Image.open(path) as file:
            original = file.convert("RGB").crop((0, 0, file.width // 2 * 2, file.height // 2 * 2))
        half = original.resize((original.width // 2, original.height // 2), BICUBIC)
        scores = [psnr(found, original) for found in (half.resize(original.size, BICUBIC), doubled(model, half))]
        print(f"| `{path.name}` | {scores[0]:.2f} | {scores[1]:.2f} |")
