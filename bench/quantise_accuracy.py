"""Quantise models with the diabolo command's defaults, and measure what they lose on pictures that it has not seen.

The folder of data holds isbi2012/image and isbi2012/label as for membranes.py, and any other pictures in folders.
"""

import argparse
import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

import diabolo

Floats = NDArray[np.float32]

MEAN, STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
TRAINED_SLICES, TESTED_SLICES = range(24), range(24, 30)
CALIBRATION_CROPS, UPSCALER_CROPS = 64, 16
UPSCALER_SIDE, UPSCALER_BORDER = 156, 14


def crops(paths: list[Path], side: int, count: int, seed: int, *, is_resized: bool) -> list[Image.Image]:
    """From each picture in turn: a random square of this side, or of half to all of the picture and then resized."""
    rng = np.random.default_rng(seed)
    pictures = [Image.open(path).convert("RGB") for path in paths]
    pictures = [picture for picture in pictures if is_resized or min(picture.size) >= side]
    found = []
    for i in range(count):
        picture = pictures[i % len(pictures)]
        size = int(min(picture.size) * rng.uniform(0.5, 1)) if is_resized else side
        x, y = (int(rng.integers(0, whole - size + 1)) for whole in picture.size)
        found.append(picture.crop((x, y, x + size, y + size)).resize((side, side), Image.Resampling.BICUBIC))
    return found


def planes(pictures: list[Image.Image]) -> Floats:
    pixels = np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])
    return np.asarray(pixels.transpose(0, 3, 1, 2) / 255, np.float32)


def normalised(values: Floats) -> Floats:
    return ((values - MEAN[:, None, None]) / STD[:, None, None]).astype(np.float32)


def run(path: Path, inputs: Floats) -> Floats:
    model = diabolo.load(path, threads=1, free_shapes=True)
    return np.concatenate([next(iter(model.run({model.inputs[0].name: x[None]}).values())) for x in inputs])


def run_peer(path: Path, inputs: Floats, *, optimises: bool = True) -> Floats:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in inputs])


def snr(found: Floats, wanted: Floats) -> float:
    return float(10 * np.log10(wanted.var() / max(np.mean((found - wanted) ** 2), 1e-30)))


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        folders = sorted({path.parent for path in options.data.rglob("*") if path.suffix in (".png", ".jpg")})
        self.folders = {folder.name: sorted(folder.glob("*.*g")) for folder in folders}

    def quantise(self, model: Path, inputs: Floats | list[Path]) -> Path:
        place, result = self.work / f"{model.stem}-inputs", self.work / f"{model.stem}-int8.onnx"
        if isinstance(inputs, list):
            place.mkdir(exist_ok=True)
            for path in inputs:
                (place / path.name).write_bytes(path.read_bytes())
        else:
            np.save(place := place.with_suffix(".npy"), inputs)
        line = [self.options.command, "quantise", model, "--inputs", place, "-o", result]
        line += ["--epochs", self.options.epochs, "--threads", self.options.threads]
        subprocess.run([str(word) for word in line], check=True)
        return result

    def compare(self, model: Path, quantised: Path, inputs: Floats) -> tuple[Floats, Floats]:
        wanted, found = run(model, inputs), run(quantised, inputs)
        few = inputs[:2]
        peer = snr(run_peer(quantised, few), run(quantised, few))
        print(f"{model.stem}: SNR {snr(found, wanted):.2f} dB; ONNX Runtime's results are {peer:.1f} dB from diabolo's")
        return wanted, found

    def membranes(self, model: Path) -> None:
        def slices(kind: str, numbers: range) -> list[Path]:
            return [self.options.data / "isbi2012" / kind / f"{i}.png" for i in numbers]

        quantised = self.quantise(model, slices("image", TRAINED_SLICES))
        membranes = planes([Image.open(path) for path in slices("label", TESTED_SLICES)]) < 0.5
        results = self.compare(model, quantised, planes([Image.open(path) for path in slices("image", TESTED_SLICES)]))
        before, after = (((y > 0) & membranes).sum() / ((y > 0) | membranes).sum() for y in results)
        print(f"Membrane IoU: {before:.4f} in float, {after:.4f} in int8\n")

    def upscaler(self, model: Path) -> None:
        photos = self.folders["photos"]
        quantised = self.quantise(model, photos[1::2])
        large = crops(photos[::2], 2 * UPSCALER_SIDE, UPSCALER_CROPS, 1, is_resized=False)
        small = planes([crop.resize((UPSCALER_SIDE, UPSCALER_SIDE), Image.Resampling.BICUBIC) for crop in large])
        truth = planes(large)[..., UPSCALER_BORDER:-UPSCALER_BORDER, UPSCALER_BORDER:-UPSCALER_BORDER]
        errors = [np.mean((y.clip(0, 1) - truth) ** 2, (1, 2, 3)) for y in self.compare(model, quantised, small)]
        before, after = (-10 * np.log10(error.mean()) for error in errors)
        worst = np.max(10 * np.log10(errors[1] / errors[0]))
        print(f"PSNR: {before:.2f} dB in float, {after:.2f} dB in int8; the worst crop loses {worst:.2f} dB\n")

    def classifier(self, model: Path) -> None:
        paths = [*self.folders["photos"], *self.folders["road"], *self.folders["image"][:2], *self.folders["input"][:2]]
        known, unseen = (
            normalised(planes(crops(paths, 224, count, seed, is_resized=True)))
            for seed, count in enumerate((CALIBRATION_CROPS, self.options.crops))
        )
        wanted, found = self.compare(model, self.quantise(model, known), unseen)
        print(f"Best class kept: {np.mean(found.argmax(1) == wanted.argmax(1)):.1%}")
        if not self.options.without_peer:
            theirs = run_peer(self.quantise_with_peer(model, known), unseen, optimises=False)
            kept = np.mean(theirs.argmax(1) == wanted.argmax(1))
            print(f"After ONNX Runtime's quantiser: SNR {snr(theirs, wanted):.2f} dB, best class kept {kept:.1%}\n")

    def quantise_with_peer(self, model: Path, inputs: Floats) -> Path:
        name, result = diabolo.load(model).inputs[0].name, self.work / f"{model.stem}-peer.onnx"
        feeds = iter({name: x[None]} for x in inputs)
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
        logging.disable(logging.WARNING)
        quantization.quantize_static(model, result, reader(), per_channel=True)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--membranes", type=Path, nargs="*", default=[], help="a U-Net trained as in membranes.py")
    parser.add_argument("--upscaler", type=Path, nargs="*", default=[], help="waifu2x's upconv7")
    parser.add_argument("--classifier", type=Path, nargs="*", default=[], help="ImageNet models")
    parser.add_argument("--crops", type=int, default=320, help="on which each classifier is tested")
    parser.add_argument("--without-peer", action="store_true", help="leave out ONNX Runtime's quantiser")
    parser.add_argument("--epochs", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--command", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "diabolo")
    parser.add_argument("--keep", type=Path, help="a folder for the quantised files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options, options.keep or Path(work))
        for kind in ("membranes", "upscaler", "classifier"):
            for model in getattr(options, kind):
                getattr(bench, kind)(model)


if __name__ == "__main__":
    main()
