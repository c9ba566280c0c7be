"""Take three SGD steps on the zoo's float32 models in a batch of two, and compare them with PyTorch's."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import diabolo
from compare import Array, relative_error
from harness import FOLDER, is_chosen, is_stale, option_parser, parse_options
from inputs import described_input
from report import markdown_table
from workloads import Network
from zoo import ENTRIES, found_in_zoo
from zoo_steps_pytorch import KEPT, STEPS

EXPORTERS = Path(os.environ.get("DIABOLO_EXPORTERS") or FOLDER.parent / "bench-exporters")
PEER = Path(__file__).with_name("zoo_steps_pytorch.py")
# Their outputs' sizes or their branches follow from the data, or they are not float32.
LEFT_OUT = ("piper-ljspeech", "kokoro-82m", "silero-vad", "maskrcnn-ts", "resnet50-fp16")
HEADINGS = ["model", "first loss", "last loss", "values that learn", "in PyTorch", "losses", "change of the output"]
FALL, LOSS_TOLERANCE, CHANGE_TOLERANCE = 0.02, 1e-4, 2e-2


def batch_of(network: Network) -> dict[str, Array]:
    """Two different samples. A model whose inputs disagree on their first size takes a sequence, and gets two."""
    first = network.feed()
    rows = None if len({len(x) for x in first.values()}) > 1 else 1
    batch = {}
    for seed, (name, x) in enumerate(first.items(), len(first)):
        second = described_input(network.kinds[name], x.shape, seed, "chelsea.png")
        batch[name] = np.concatenate([x[:rows], np.asarray(second[:rows], x.dtype)])
    return batch


def trainer_of(network: Network, rate: float, threads: int) -> diabolo.Trainer:
    return diabolo.Trainer(diabolo.load(network.path, threads=threads), "mse", diabolo.SGD(rate))


def make_task(network: Network, path: Path, threads: int) -> None:
    """A noisy copy of the first output as the target, and the rate at which a step would take FALL off the loss."""
    batch, trainer = batch_of(network), trainer_of(network, 1, threads)
    name, y = next(iter(trainer.predict(batch).items()))
    target = np.float32(0.5 * y + 0.5 * y.std() * np.random.default_rng(0).standard_normal(y.shape))
    loss = trainer.accumulate(batch, {name: target})
    squares = sum(float(np.square(gradient, dtype=float).sum()) for gradient in trainer.gradients().values())
    np.savez(path, *batch.values(), target=target, rate=FALL * loss / squares)


def source_of(network: Network) -> str | None:
    """The model of the zoo that PyTorch exported, if this is one or was made from one."""
    name: str = ENTRIES[network.name]["source"].get("from", network.name)
    return name if "exporter" in ENTRIES[name]["source"] else None


def compare(network: Network, threads: int) -> tuple[list[str], bool]:
    source = source_of(network)
    task = np.load(KEPT / f"{source or network.name}.npz")
    batch = {name: task[f"arr_{i}"] for i, name in enumerate(network.inputs)}
    trainer = trainer_of(network, float(task["rate"]), threads)
    name, before = next(iter(trainer.predict(batch).items()))
    losses = np.array([trainer.step(batch, {name: task["target"]}) for _ in range(STEPS)])
    learned, learns = trainer.count_parameters()["learned"], bool(losses[-1] < losses[0])
    row = [network.name, f"{losses[0]:.5g}", f"{losses[-1]:.5g}", f"{learned:,}"]
    if not source:
        return [*row, "", "", ""], learns
    peer = np.load(KEPT / f"{source}.pytorch.npz")
    loss_error = np.abs(losses / peer["losses"] - 1).max()
    change_error = relative_error([trainer.predict(batch)[name] - before], [peer["change"]])
    row += [f"{peer['learned']:,}", f"{loss_error:.1e}", f"{change_error:.1e}"]
    is_close = loss_error <= LOSS_TOLERANCE and change_error <= CHANGE_TOLERANCE
    return row, learns and is_close and learned == peer["learned"]


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, ["diabolo"]))
    names = [name for name, entry in ENTRIES.items() if not {"int8_of", "is_twin"} & entry.keys()]
    networks = found_in_zoo([name for name in names if name not in LEFT_OUT and is_chosen(name, options)])
    KEPT.mkdir(parents=True, exist_ok=True)
    for original in found_in_zoo(sorted({source_of(network) or network.name for network in networks})):
        if is_stale(KEPT / f"{original.name}.npz", original.path):
            make_task(original, KEPT / f"{original.name}.npz", options.threads)
    sources = sorted({source for network in networks if (source := source_of(network))})
    if stale := [name for name in sources if is_stale(KEPT / f"{name}.pytorch.npz", KEPT / f"{name}.npz")]:
        subprocess.run([EXPORTERS / "bin" / "python", PEER, *stale], check=True)
    results = [compare(network, options.threads) for network in networks]
    title = "## Three SGD steps in a batch of two, and their largest relative differences from PyTorch's"
    text = "\n".join([title, "", *markdown_table([HEADINGS, *(row for row, _ in results)]), ""])
    print(text)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "zoo_steps.md").write_text(text)
    sys.exit(not all(passed for _, passed in results))
