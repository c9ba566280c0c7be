"""Write pairs of a small and a large picture, on which the bundled upscaler learns.

A network learns only the cases that it sees. So the pairs are sharp and soft, strong and faint, photos and drawings,
halved by each of the usual filters, and rounded to 8 bits as a file is.
"""

import argparse
import io
import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIDE, MARGIN = 96, 8
WIDE = SIDE + 2 * MARGIN
FILTER = Image.Resampling
HALVINGS = {FILTER.BICUBIC: 0.4, FILTER.LANCZOS: 0.25, FILTER.BOX: 0.25, FILTER.BILINEAR: 0.1}
rng = np.random.default_rng(0)


def colour() -> tuple[int, ...]:
    return tuple(int(level) for level in rng.integers(0, 256, 3))


def part_of(photo: Image.Image) -> Image.Image:
    """Half keep their pixels. The others are shrunk, which makes them sharper, or enlarged."""
    side = min(WIDE if rng.random() < 0.5 else round(WIDE * 2 ** rng.uniform(-0.7, 1.3)), *photo.size)
    left, top = (int(rng.integers(size - side + 1)) for size in photo.size)
    return photo.resize((WIDE, WIDE), FILTER.LANCZOS, (left, top, left + side, top + side))


def drawing() -> Image.Image:
    """Discs, polygons, strokes or print, with smooth edges."""
    scale, kind = int(rng.integers(1, 5)), rng.integers(3)
    is_ink, side = kind > 0 and rng.random() < 0.6, scale * WIDE
    page = Image.new("RGB", (side, side), (255, 255, 255) if is_ink else colour())
    pen = ImageDraw.Draw(page)
    if kind == 2:
        size = scale * int(rng.integers(9, 32))
        letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 15)
        lines = "\n".join("".join(rng.choice(letters, 3 * side // size)) for _ in range(side // size + 1))
        font, boldness = ImageFont.load_default(size), int(rng.integers(1 + size // 30))
        pen.text((0, 0), lines, (0, 0, 0) if is_ink else colour(), font, stroke_width=boldness)
    for _ in range(0 if kind == 2 else int(rng.integers(5, 60))):
        centre, radius = rng.uniform(0, side, 2), side * 2 ** rng.uniform(-5, -0.5)
        box = [*(centre - radius * rng.uniform(0.3, 1, 2)), *(centre + radius)]
        if kind == 1:
            start, width = rng.uniform(0, 360), max(round(scale * 2 ** rng.uniform(-1, 2)), 1)
            pen.arc(box, start, start + rng.uniform(30, 300), (0, 0, 0) if is_ink else colour(), width)
        elif rng.random() < 0.5:
            pen.ellipse(box, colour())
        elif rng.random() < 0.5:
            pen.rectangle(box, colour())
        else:
            pen.polygon([tuple(centre + radius * rng.normal(size=2)) for _ in range(3)], colour())
    return page.resize((WIDE, WIDE), FILTER.LANCZOS if rng.random() < 0.5 else FILTER.BOX)


def softened(picture: Image.Image) -> np.ndarray:
    """In floats, so that what is smooth has only one rounding."""
    side = round(WIDE / 2 ** rng.uniform(0.7, 3.5))
    bands = [band.convert("F").resize((side, side), FILTER.BILINEAR) for band in picture.split()]
    return np.stack([np.asarray(band.resize(picture.size, FILTER.LANCZOS)) for band in bands], -1)


def varied(picture: Image.Image) -> Image.Image:
    picture = picture.transpose(Image.Transpose.TRANSPOSE) if rng.random() < 0.5 else picture
    picture = picture.convert("L").convert("RGB") if rng.random() < 0.2 else picture
    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1))) if rng.random() < 0.15 else picture
    levels = (softened(picture) if rng.random() < 0.25 else np.asarray(picture, np.float32))[..., rng.permutation(3)]
    if rng.random() < 0.35:
        contrast = 2 ** rng.uniform(-3.5, 0)
        levels = contrast * levels + (1 - contrast) * rng.uniform(0, 255, 1 if rng.random() < 0.6 else 3)
    picture = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if rng.random() < 0.15:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(rng.integers(70, 96)))
        return Image.open(file)
    return picture


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("photos", type=Path, nargs="+")
    options = parser.parse_args()
    photos = [Image.open(path).convert("RGB") for path in options.photos]
    options.folder.mkdir(parents=True, exist_ok=True)
    for index in range(options.count):
        large = varied(drawing() if rng.random() < 0.25 else part_of(photos[rng.integers(len(photos))]))
        small = large.resize((WIDE // 2, WIDE // 2), FILTER(rng.choice(list(HALVINGS), p=list(HALVINGS.values()))))
        for name, picture, margin in (("input", small, MARGIN // 2), ("target", large, MARGIN)):
            inside = picture.crop((margin, margin, picture.width - margin, picture.height - margin))
            inside.save(options.folder / f"{index:05}-{name}.png", compress_level=0)
