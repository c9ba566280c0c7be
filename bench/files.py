"""What reading and writing files costs the command, with a model that does next to nothing.

python bench/files.py COMMAND [SIDE]

It runs on a tiled TIFF of SIDE² (20,000) colour pixels, on one with a tenth of the pixels, and on 1080p video.
It needs the packages of scripts/packages/test.pip.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tifffile

FRAMES, TILE = 50, 256
MODEL = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,3,H,W] x) => (float[1,3,H,W] y) { y = Relu(x) }'


def measure(words: list[str | Path]) -> str:

    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def main(command: str, side: str = "20000") -> None:
    ramp = np.add.outer(np.arange(TILE), np.arange(TILE)).astype(np.uint8)
    tile = np.dstack([ramp, ramp.T // 2, ramp[::-1]])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
        run: list[str | Path] = [command, "run", folder / "model.onnx"]
        for size in (round(int(side) / 10**0.5), int(side)):
            tiles = (tile for _ in range((-(-size // TILE)) ** 2))
            shape = (size, size, 3)
            tifffile.imwrite(
                folder / "in.tif", tiles, shape=shape, dtype=np.uint8, tile=(TILE, TILE), compression="zlib"
            )
            print(f"A TIFF of {size}²: {measure([*run, folder / 'in.tif', '-o', folder / 'out.tif'])}", flush=True)
        frame = b"FRAME\n" + np.resize(ramp // 4 + 96, 1920 * 1080 * 3 // 2).tobytes()
        (folder / "in.y4m").write_bytes(b"YUV4MPEG2 W1920 H1080 F25:1 C420mpeg2\n" + frame * FRAMES)
        print(f"{FRAMES} frames of 1080p: {measure([*run, folder / 'in.y4m', '-o', '-'])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
