"""Rebuild PyTorch networks from layers: check their weights and exports, and time them beside the loaded ONNX file."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import save_file

import diabolo
import networks
from diabolo import nn

TOLERANCE = 1e-4
# For each of our fields, the attribute of a PyTorch layer that holds it.
WINDOW = {"kernel_size": "kernel_size", "stride": "stride", "padding": "padding"}
CONV = {**WINDOW, "dilation": "dilation", "groups": "groups"}
FIELDS = {
    "Conv": CONV,
    "ConvTranspose": {**CONV, "padding_out": "output_padding"},
    "BatchNorm": {"num_features": "num_features", "epsilon": "eps"},
    "MaxPool": WINDOW,
    "AvgPool": WINDOW,
    "GroupNorm": {"groups": "num_groups", "num_features": "num_channels"},
    "LayerNorm": {"normalized_shape": "normalized_shape", "epsilon": "eps", "affine": "elementwise_affine"},
    "PReLU": {"num_parameters": "num_parameters"},
    "PixelShuffle": {"upscale_factor": "upscale_factor"},
    "LeakyReLU": {"negative_slope": "negative_slope"},
}


class UNet(nn.Module):
    def __init__(self, source: Any) -> None:
        self.pool, self.head = rebuilt(source.pool), rebuilt(source.head)
        self.down, self.up, self.merge = (list(map(rebuilt, part)) for part in (source.down, source.up, source.merge))

    def connect(self, x: Any) -> Any:
        skips = []
        for depth, block in enumerate(self.down):
            x = block(self.pool(x) if depth else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1]):
            x = merge(nn.concat(skip, up(x)))
        return self.head(x)


def rebuilt(source: Any) -> nn.Module:
    name = type(source).__name__
    if name == "Sequential":
        return nn.Sequential(*map(rebuilt, source))
    if name == "UNet":
        return UNet(source)
    if name == "Linear":
        return nn.Linear((source.in_features, source.out_features))
    if name == "InstanceNorm2d":
        return nn.InstanceNorm(source.num_features, affine=source.affine)
    if name == "Upsample":
        return nn.Upsample2d(int(source.scale_factor), source.mode.removeprefix("bi"))
    kind = name[:-2] if name[-2].isdigit() else name
    fields = {ours: getattr(source, theirs) for ours, theirs in FIELDS.get(kind, {}).items()}
    if kind.startswith("Conv"):
        fields |= {"channels": (source.in_channels, source.out_channels), "bias": source.bias is not None}
    layer: nn.Module = getattr(nn, name)(**fields)
    return layer


def assorted() -> Any:
    """The layers that the benchmark networks lack."""
    t = torch.nn
    return t.Sequential(
        *(t.ConvTranspose2d(4, 16, 3, 2, 1, 1, groups=2, dilation=2), t.GroupNorm(4, 16), t.SiLU(), t.PixelShuffle(2)),
        *(t.AvgPool2d(3, 2, 1), t.InstanceNorm2d(4, affine=True), t.GELU(), t.Upsample(scale_factor=2), t.Mish()),
        *(t.Upsample(scale_factor=2, mode="bilinear"), t.LeakyReLU(0.2), t.Upsample(scale_factor=2, mode="bicubic")),
        *(
            t.MaxPool2d(8),
            t.PReLU(4),
            t.LayerNorm((18, 18)),
            t.ELU(),
            t.Flatten(),
            t.Linear(4 * 18 * 18, 10),
            t.BatchNorm1d(10),
        ),
    )


NETWORKS = {name: networks.NETWORKS[name] for name in ("dcgan", "unet", "autoencoder", "unet3d")}
NETWORKS["assorted"] = (assorted, (8, 4, 8, 8), (8, 4, 8, 8))


def time_ratio(built: Callable[[], object], loaded: Callable[[], object], seconds: float) -> str:
    """The two take turns, and the ratio is the median over those pairs."""
    pairs: list[list[float]] = []
    built()
    loaded()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(pairs) < 5:
        pairs.append([0, 0])
        for side in (0, 1) if len(pairs) % 2 else (1, 0):
            start = time.perf_counter()
            (built, loaded)[side]()
            pairs[-1][side] = time.perf_counter() - start
    return f"{statistics.median(a / b for a, b in pairs):.3f} ({1e3 * statistics.median(b for _, b in pairs):.1f} ms)"


def measure(name: str, folder: Path, options: argparse.Namespace) -> bool:
    builder, shape, batch_shape = NETWORKS[name]
    source, rng = networks.seeded(builder), np.random.default_rng(0)
    x, batch = rng.standard_normal(shape, np.float32), rng.standard_normal(batch_shape, np.float32)
    save_file(source.state_dict(), folder / "record")
    net = rebuilt(source).eval()
    net.load_record(folder / "record", naming="pytorch")
    net.export(folder / "net.onnx", shape, free_axes=[axis for axis in range(len(shape)) if axis != 1])
    onnx.checker.check_model(folder / "net.onnx", full_check=True)
    expected = source(torch.from_numpy(x)).detach().numpy()
    exported = onnxruntime.InferenceSession(folder / "net.onnx").run(None, {"x": x})[0]
    errors = [np.abs(found - expected).max() for found in (net(x), exported)]
    cells = [name, *(f"{error:.1e}" for error in errors)]
    if options.seconds:
        model = diabolo.load(folder / "net.onnx", threads=options.threads)
        cells.append(time_ratio(partial(net, x), partial(model.run, {"x": x}), options.seconds))
        data = {"x": batch}, {"y": np.zeros_like(net(batch))}
        built, loaded = (partial(diabolo.Trainer(subject).step, *data) for subject in (net, model))
        cells.append(time_ratio(built, loaded, options.seconds))
    print("|", " | ".join(cells), "|", flush=True)
    return all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--seconds", type=float, default=3, help="for each timing; 0 only checks")
    parser.add_argument("--threads", type=int, default=diabolo.get_num_threads())
    options = parser.parse_args()
    diabolo.set_num_threads(options.threads)
    print("| Network | Error | Of the export | Run, built / loaded | Step, built / loaded |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        passed = [measure(name, Path(folder), options) for name in options.names]
    sys.exit(not all(passed))
