"""Halve pictures, double them again with a model and by bicubic interpolation, and compare the PSNR."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import diabolo
from compare import Array

FILTERS = ("bicubic", "lanczos", "box", "bilinear")


def psnr(found: Image.Image, original: Image.Image) -> float:
    """Over all pixels and the three colours."""
    return float(10 * np.log10(255**2 / np.mean((np.asarray(found, float) - np.asarray(original, float)) ** 2)))


def as_input(picture: Image.Image) -> Array:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / np.float32(255)


def doubled(model: diabolo.Model, picture: Image.Image) -> Image.Image:
    (y,) = model.run({model.inputs[0].name: as_input(picture)}).values()
    return Image.fromarray((255 * y[0].transpose(1, 2, 0)).round().clip(0, 255).astype(np.uint8))


def distance(loss: diabolo.Model, found: Image.Image, original: Image.Image) -> float:
    feed = {port.name: as_input(picture) for port, picture in zip(loss.inputs, (found, original), strict=True)}
    return float(loss.run(feed)[loss.outputs[0].name].mean())


def halved(picture: Image.Image, halving: str) -> Image.Image:
    return picture.resize((picture.width // 2, picture.height // 2), Image.Resampling[halving.upper()])


def scores(model: diabolo.Model, original: Image.Image, halving: str) -> tuple[float, float]:
    """Of bicubic interpolation and of the model."""
    half = halved(original, halving)
    return psnr(half.resize(original.size, Image.Resampling.BICUBIC), original), psnr(doubled(model, half), original)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--loss", type=Path, help="an ONNX loss, to give in place of the gains")
    options = parser.parse_args()
    model = diabolo.load(options.model)
    loss = diabolo.load(options.loss) if options.loss else None
    more = ["Bicubic's loss", "Model's loss"] if loss else [f"Gain after {name}" for name in FILTERS]
    print("| Picture | Bicubic, dB | Model, dB |", " | ".join(more), "|")
    print("|---" * (3 + len(more)) + "|")
    for path in options.pictures:
        with Image.open(path) as file:
            original = file.convert("RGB").crop((0, 0, file.width // 2 * 2, file.height // 2 * 2))
        pairs = [scores(model, original, name) for name in (FILTERS[:1] if loss else FILTERS)]
        cells = [f"{own - plain:+.2f}" for plain, own in pairs]
        if loss:
            half = halved(original, FILTERS[0])
            results = half.resize(original.size, Image.Resampling.BICUBIC), doubled(model, half)
            cells = [f"{distance(loss, found, original):.4f}" for found in results]
        print(f"| `{path.name}` | {pairs[0][0]:.2f} | {pairs[0][1]:.2f} | {' | '.join(cells)} |")
