"""The command's peak memory and time on a tiled colour TIFF of 20,000², and on one with a tenth of the pixels.

All settings are the defaults. The models are tiny, so that the time is that of reading, tiling, joining and writing.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import tifffile

from harness import OURS, is_chosen, option_parser, parse_options

TILE = 256
MOST_BYTES, MOST_RATIO = 500e6, 11
SHAPES = {"a": (4, 3, 3, 3), "b": (2, 4, 3, 3), "c": (12, 4, 1, 1), "one": (4,)}
FIRST = "t = Conv<pads = [1, 1, 1, 1]>(x, a)"
MODELS = {
    "upscaler": f"{FIRST} u = Relu(t) v = Conv(u, c) y = DepthToSpace<blocksize = 2>(v)",
    "segmenter": f"{FIRST} u = Relu(t) y = Conv<pads = [1, 1, 1, 1]>(u, b)",
    "blended-segmenter": f"{FIRST} u = InstanceNormalization(t, one, one) y = Conv<pads = [1, 1, 1, 1]>(u, b)",
}


def save_model(body: str, path: Path) -> None:
    head = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,3,H,W] x) => (float[1,C,h,w] y)'
    model, rng = onnx.parser.parse_model(f"{head} {{ {body} }}"), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        weight = rng.uniform(0.9, 1.1, shape) / np.prod(shape[1:])
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    onnx.save(model, path)


def save_slide(side: int, path: Path) -> None:
    ramp = np.add.outer(np.arange(TILE), np.arange(TILE)) // 32 * 16
    tile = np.dstack([ramp, ramp // 2, ramp[::-1]]).astype(np.uint8)
    tiles = (tile for _ in range((-(-side // TILE)) ** 2))
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=np.uint8, tile=(TILE, TILE), compression="zlib")


def measure(words: list[str | Path]) -> tuple[float, float, float]:
    """Seconds, seconds of the processor, and the peak resident bytes."""
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(words).pid, 0)
    assert status == 0
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> bool:
    parser = option_parser(__doc__, [OURS])
    parser.add_argument("--command", default=Path(__file__).resolve().parents[1] / "build" / "diabolo")
    parser.add_argument("--side", type=int, default=20_000, help="default: 20,000")
    options = parse_options(parser)
    sides = (round(options.side / 10**0.5), options.side)
    lines = [f"| Model | {sides[0]}², s | {sides[1]}², s | Ratio | In processor time | Peak, MB |", "|---" * 6 + "|"]
    holds = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in sides:
            save_slide(side, folder / f"{side}.tif")
        for model in (model for model in MODELS if is_chosen(model, options)):
            save_model(MODELS[model], folder / "model.onnx")
            run = [options.command, "run", "--threads", str(options.threads), folder / "model.onnx"]
            small, large = (measure([*run, folder / f"{side}.tif", "-o", folder / "out.tif"]) for side in sides)
            ratios, peak = np.divide(large, small), max(small[2], large[2])
            cells = [f"{figure:.1f}" for figure in (small[0], large[0], *ratios[:2])]
            lines.append(f"| {model} | {' | '.join(cells)} | {peak / 1e6:.0f} |")
            holds &= peak < MOST_BYTES and min(ratios[:2]) <= MOST_RATIO
    print(*lines, sep="\n")
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "slides.md").write_text("\n".join(lines) + "\n")
    return holds


if __name__ == "__main__":
    sys.exit(not main())
