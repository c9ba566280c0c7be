"""Check three training steps of each of the seven networks on the back end gpu against the CPU's, and time the last."""

import argparse
import json
import sys
import time
from typing import Any, NamedTuple

import numpy as np

import diabolo
from compare import Array
from harness import is_chosen
from report import figure, markdown_table
from workloads import Network, exported_networks

STEPS, RATE = 3, 1e-3
# Where a rounding turns a ReLU over, a whole term of a gradient comes or goes.
LOSS_TOLERANCE, CHANGE_TOLERANCE = 1e-3, 1e-2


class Training(NamedTuple):
    losses: Array
    change: Array  # of all variables
    seconds: float  # of the last step, as are the counts
    counts: dict[str, int]


def flat(model: diabolo.Model) -> Array:
    return np.concatenate([value.ravel() for value in model.variables().values() if value.dtype.kind == "f"])


def train(network: Network, backend: str, x: Array, y: Array) -> Training:
    model = diabolo.load(network.path, backend=backend)
    start, trainer, losses = flat(model), diabolo.Trainer(model, loss="mse", optimizer=diabolo.SGD(RATE)), []
    for _ in range(STEPS):
        before: Any = model.gpu
        began = time.perf_counter()
        losses.append(trainer.step({"x": x}, {"y": y}))
        seconds = time.perf_counter() - began
    after: Any = model.gpu
    counts = {key: after[key] - before[key] for key in before or () if key != "name"}
    return Training(np.array(losses), flat(model) - start, seconds, counts)


def check(network: Network, is_small: bool) -> tuple[list[str], bool]:
    batch, channels, *sizes = json.loads(network.path.with_name("shapes.json").read_text())[network.name]["training"]
    shape = (2, channels, *(max(size // 2, 1) for size in sizes)) if is_small else (batch, channels, *sizes)
    if network.name == "pose":  # it halves its picture five times
        shape = (*shape[:2], *(-(-size // 32) * 32 for size in shape[2:]))
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    y = rng.random(diabolo.load(network.path).run({"x": x})["y"].shape, np.float32)
    gpu, cpu = (train(network, backend, x, y) for backend in ("gpu", "cpu"))
    loss = np.abs(gpu.losses / cpu.losses - 1).max()
    change = np.linalg.norm(gpu.change - cpu.change) / np.linalg.norm(cpu.change)
    crossed = [
        gpu.counts["submissions"],
        gpu.counts["bytes_uploaded"] - x.nbytes - y.nbytes,
        gpu.counts["bytes_downloaded"],
    ]
    row = [network.name, "×".join(map(str, shape)), f"{loss:.1e}", f"{change:.1e}", *map(str, crossed)]
    is_right = loss <= LOSS_TOLERANCE and change <= CHANGE_TOLERANCE and crossed[0] == 1
    return [*row, figure(1e3 * gpu.seconds), figure(1e3 * cpu.seconds)], bool(is_right)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names or patterns (default: all)")
    options = parser.parse_args()
    networks = [network for network in exported_networks() if is_chosen(network.name, options)]
    adapter = diabolo.load(networks[0].path, backend="gpu").gpu if networks else None
    if not adapter:
        sys.exit(f"no workload matches {' '.join(options.workloads)}")
    rows, verdicts = zip(*(check(network, adapter["is_software"]) for network in networks))
    headings = ["workload", "batch", "error of the losses", "of the weights' change", "submissions"]
    headings += ["bytes up, beyond the batch", "down", "gpu, ms", "cpu, ms"]
    print(f"## Training on {adapter['name']}", "", *markdown_table([headings, *rows]), sep="\n")
    sys.exit(not all(verdicts))
