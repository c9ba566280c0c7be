"""Training on two ranks of one thread: its speed, its difference from one rank's, and a projection for many."""

import argparse
import math
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

import diabolo
from compare import Array
from harness import FOLDER, OURS, option_parser, parse_options
from report import describe_setup, markdown_table
from training_setup import target_of, training_networks
from workloads import Network

COMMAND = FOLDER.parent / "diabolo-mpi"
STEPS, EPOCHS = 3, 4
MEMORY, APART = "shared memory", "nothing: two separate runs"
TRANSPORTS = {
    MEMORY: {"btl": "self,vader"},
    "TCP on loopback": {"btl": "self,tcp", "btl_tcp_if_include": "lo"},
}
TRAFFIC = re.compile(r"(\d+) awaited \((\d+) bytes\), (\d+) overlapped \((\d+) bytes\)")

# The projection's assumptions. A link is its seconds for a message and its bytes in a second.
MACHINES = (8, 64, 512)
LINKS = {"1 Gb/s Ethernet": (100e-6, 0.12e9), "10 Gb/s Ethernet": (30e-6, 1.2e9), "100 Gb/s InfiniBand": (2e-6, 12e9)}
MACHINE_SPEED = 8  # times one measured thread
BACKWARD_SHARE = 2 / 3
ROLL_BYTES = 16  # for each rank


@dataclass
class Timing:
    seconds: float  # of a step
    traffic: tuple[int, ...]  # awaited collectives and their bytes, overlapped ones and theirs


def train(network: Network, folder: Path, ranks: int, *options: object, transport: str = MEMORY) -> str:
    """Train on x.npy and y.npy into out.onnx, and give what was printed."""
    settings = TRANSPORTS[transport] | {"pml": "ob1", "oob_tcp_if_include": "lo"}
    words: list[object] = ["mpirun", "--allow-run-as-root", "-n", ranks]
    words += ["--bind-to", "core"] if ranks == 2 else ["--bind-to", "none", "--oversubscribe"]
    words += [word for setting in settings.items() for word in ("--mca", *setting)]
    words += [COMMAND, "train", network.path, "--inputs", "x.npy", "--targets", "y.npy", "-o", "out.onnx"]
    done = subprocess.run(
        list(map(str, [*words, "--threads", 1, *options])), cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def time_step(network: Network, folder: Path, ranks: int, batch: int, transport: str) -> Timing:
    """The command's own time for an epoch's steps, with its reading and reporting: the median of all but the first."""
    output = train(network, folder, ranks, "--batch-size", batch, "--epochs", EPOCHS, transport=transport)
    seconds = [float(time) for time in re.findall(r"(\S+) s \+ ", output)]
    found = TRAFFIC.search(output)
    return Timing(statistics.median(seconds[1:]) / STEPS, tuple(map(int, found.groups())) if found else ())


def time_apart(network: Network, folders: list[Path], batch: int) -> Timing:
    """The slower of two runs at once, each with half the batch: the most that this machine lets two ranks do."""
    with ThreadPoolExecutor(len(folders)) as pool:
        timings = pool.map(lambda folder: time_step(network, folder, 1, batch // 2, MEMORY), folders)
        return max(timings, key=lambda timing: timing.seconds)


def save_examples(network: Network, folder: Path, count: int) -> Path:
    """A new folder in `folder`."""
    dtype, shape = network.inputs["x"]
    whole, folder = replace(network, inputs={"x": (dtype, (count, *shape[1:]))}), Path(mkdtemp(dir=folder))
    np.save(folder / "x.npy", whole.feed()["x"])
    np.save(folder / "y.npy", target_of(whole))
    return folder


def agreement(network: Network, scratch: Path) -> list[str]:
    """Two epochs of seven examples in batches of three, so the last batch leaves ranks empty."""
    folder = save_examples(network, scratch, 7)

    def trained(ranks: int, *options: str) -> Array:
        train(network, folder, ranks, "--batch-size", 3, "--epochs", 2, *options)
        return np.concatenate([values.ravel() for values in diabolo.load(folder / "out.onnx").variables().values()])

    rows = [["largest difference from one rank", "2 ranks", "3 ranks", "1 rank, --no-winograd"]]
    for rule in (("--optimizer", "sgd"), ("--optimizer", "adam")):
        alone, others = trained(1, *rule), (trained(2, *rule), trained(3, *rule), trained(1, *rule, "--no-winograd"))
        rows.append([rule[1], *(f"{np.abs(other - alone).max():.0e}" for other in others)])
    return [*markdown_table(rows), ""]


def efficiency(alone: Timing, traffic: tuple[int, ...], machines: int, link: tuple[float, float]) -> float:
    """Awaited collectives double recursively. Buckets are halved and doubled again, beside the backward pass."""
    waits, wait_bytes, sums, sum_bytes = traffic
    (latency, bandwidth), rounds, compute = link, math.log2(machines), alone.seconds / MACHINE_SPEED
    waiting = rounds * (waits * latency + (wait_bytes + ROLL_BYTES * (machines - 2)) / bandwidth)
    summing = 2 * (rounds * sums * latency + (1 - 1 / machines) * sum_bytes / bandwidth)
    return compute / (compute + waiting + max(summing / sums, summing - BACKWARD_SHARE * compute))


def measure(network: Network, scratch: Path, rounds: int) -> list[str]:
    shape = network.inputs["x"][1]
    batch = shape[0]
    runs = [(1, batch, MEMORY), *((2, size, way) for size in (2 * batch, batch) for way in TRANSPORTS)]
    folders = {size: save_examples(network, scratch, STEPS * size) for size in (batch, 2 * batch)}
    halves = [save_examples(network, scratch, STEPS * (batch // 2)) for _ in range(2)]
    turns = [
        [*(time_step(network, folders[run[1]], *run) for run in runs), time_apart(network, halves, batch)]
        for _ in range(rounds)
    ]
    runs.append((2, batch // 2 * 2, APART))
    best = [min(timings, key=lambda timing: timing.seconds) for timings in zip(*turns)]
    rows = [["ranks", "batch", "through", "step, ms", "throughput over ranks × one rank's"]]
    for (ranks, size, way), timing in zip(runs, best):
        share = size / timing.seconds / (ranks * batch / best[0].seconds)
        rows.append([str(ranks), str(size), way if ranks > 1 else "", f"{1e3 * timing.seconds:.1f}", f"{share:.2f}"])
    projection = [["link", *(f"{count} machines" for count in MACHINES)]]
    for label, link in LINKS.items():
        projection.append([label, *(f"{efficiency(best[0], best[1].traffic, n, link):.2f}" for n in MACHINES)])
    return [
        f"## {network.name}, {'×'.join(map(str, shape[1:]))}\n",
        *markdown_table(rows),
        "\nA step has {} awaited collectives of {} bytes in all, and {} overlapped ones of {}.".format(
            *best[1].traffic
        ),
        f"Projected, not measured: the efficiency with {batch} samples on each machine, which is {MACHINE_SPEED} "
        "times as fast as one thread.\n",
        *markdown_table(projection),
        "",
    ]


def main(options: argparse.Namespace) -> None:
    lines = ["; ".join(f"{key}: {value}" for key, value in describe_setup([OURS], options).items()), ""]
    for network in training_networks(options):
        with TemporaryDirectory() as scratch:
            lines += measure(network, Path(scratch), options.rounds) + agreement(network, Path(scratch))
    print("\n".join(lines))
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "ranks.md").write_text("\n".join(lines))


if __name__ == "__main__":
    parser = option_parser(__doc__, [OURS])
    parser.set_defaults(workloads=["unet"], small=False, threads=1)
    main(parse_options(parser))
