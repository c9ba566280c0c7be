"""Train a U-Net on the ISBI 2012 membranes with the diabolo command and with PyTorch, and then recalibrate it.

The folder holds image/N.png and label/N.png for slices 0 to 29, with membranes in black.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from networks import UNet, export
from report import markdown_table

Pixels = NDArray[np.uint8]
Masks = NDArray[np.bool_]

TRAINED, TESTED = slice(0, 24), slice(24, 30)
WIDTHS, CROP, BATCH, RATE = (16, 32, 64), 128, 4, 0.003
MANUAL_RECIPE = (
    "--loss dice+cross-entropy --crop 128 --repeat 4 --flip both --turns --batch-size 4 --lr 0.003 --schedule cosine"
    " --epochs 30"
)


def read_slices(folder: Path) -> Pixels:
    return np.stack([np.asarray(Image.open(folder / f"{i}.png")) for i in range(TESTED.stop)])


def write_slices(folder: Path, slices: Pixels) -> Path:
    folder.mkdir()
    for i, picture in enumerate(slices):
        Image.fromarray(picture).save(folder / f"{i}.png")
    return folder


def iou(found: Masks, membranes: Masks) -> float:
    return float((found & membranes).sum() / (found | membranes).sum())


def shifted(pictures: Pixels) -> Pixels:
    """As from a scanner with 0.4 of the contrast, and 130 levels brighter."""
    return np.rint(pictures * 0.4 + 130).astype(np.uint8)


def train_in_pytorch(net: nn.Module, pictures: Pixels, membranes: Masks, epochs: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    pairs = torch.from_numpy(np.stack([pictures / 255, membranes], 1)).float()
    optimizer = torch.optim.Adam(net.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(pairs) // BATCH)

    def augmented(index: int) -> torch.Tensor:
        y, x = rng.integers(0, np.array(pictures.shape[1:]) - CROP + 1)
        return pairs[index, :, y : y + CROP, x : x + CROP].flip([axis for axis in (1, 2) if rng.random() < 0.5])

    for _ in range(epochs):
        for indices in rng.permutation(len(pairs)).reshape(-1, BATCH):
            batch = torch.stack([augmented(index) for index in indices])
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(net(batch[:, :1]), batch[:, 1:]).backward()
            optimizer.step()
            schedule.step()


def compare(options: argparse.Namespace, work: Path) -> list[tuple[str, float]]:
    pictures, membranes = read_slices(options.data / "image"), read_slices(options.data / "label") < 128

    def diabolo(*words: object) -> None:
        line = [options.command, *words, "--threads", options.threads]
        subprocess.run([str(word) for word in line], check=True, stdout=subprocess.DEVNULL)

    def score(model: Path, inputs: Path) -> float:
        diabolo("run", model, inputs, "-o", f"{work}/logits/", "--format", "npy")
        logits = np.concatenate([np.load(path)[0] for path in sorted((work / "logits").iterdir())])
        return iou(logits > 0, membranes[TESTED])

    torch.manual_seed(options.seed)
    net = UNet(1, 1, WIDTHS)
    fresh, trained, recalibrated = (work / f"{name}.onnx" for name in ("fresh", "trained", "recalibrated"))
    export(net.eval(), (1, 1, CROP, CROP), fresh)
    inputs = write_slices(work / "inputs", pictures[TRAINED])
    targets = write_slices(work / "targets", membranes[TRAINED] * np.uint8(255))
    if options.recipe:
        start = time.perf_counter()
        words = ("--inputs", inputs, "--targets", targets, *MANUAL_RECIPE.split(), "--seed", options.seed)
        diabolo("train", fresh, *words, "-o", trained)
        name = f"The manual's recipe ({time.perf_counter() - start:.0f} s)"
        return [(name, score(trained, write_slices(work / "plain", pictures[TESTED])))]
    recipe = {
        "inputs": inputs,
        "targets": targets,
        "loss": "bce",
        "lr": RATE,
        "schedule": "cosine",
        "epochs": options.epochs,
        "batch-size": BATCH,
        "crop": CROP,
        "flip": "both",
        "validation": 0,
        "seed": options.seed,
    }
    start = time.perf_counter()
    diabolo("train", fresh, "-o", trained, *(f"--{name}={value}" for name, value in recipe.items()))
    middle = time.perf_counter()
    train_in_pytorch(net.train(), pictures[TRAINED], membranes[TRAINED], options.epochs, options.seed)
    end = time.perf_counter()
    with torch.no_grad():
        theirs = torch.cat([net.eval()(torch.from_numpy(p / 255).float()[None, None])[0] for p in pictures[TESTED]])

    unlabelled = write_slices(work / "unlabelled", shifted(pictures[TRAINED]))
    diabolo("recalibrate", trained, "--inputs", unlabelled, "-o", recalibrated)
    plain, other = (
        write_slices(work / "plain", pictures[TESTED]),
        write_slices(work / "other", shifted(pictures[TESTED])),
    )
    return [
        ("Best plain threshold", max(iou(pictures[TESTED] < level, membranes[TESTED]) for level in range(256))),
        (f"PyTorch ({end - middle:.0f} s)", iou(theirs.numpy() > 0, membranes[TESTED])),
        (f"diabolo ({middle - start:.0f} s)", score(trained, plain)),
        ("diabolo, shifted", score(trained, other)),
        ("diabolo, shifted and recalibrated", score(recalibrated, other)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--command", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "diabolo")
    parser.add_argument("--recipe", action="store_true", help="run the recipe of docs/training.md instead")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as work:
        rows = [(name, f"{value:.4f}") for name, value in compare(options, Path(work))]
    print("\n".join(markdown_table([("Slices 24 to 29", "Membrane IoU"), *rows])))


if __name__ == "__main__":
    main()
