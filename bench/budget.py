"""Time a training step within a memory budget, beside the same step without one."""

import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from engines import import_engine
from harness import OURS, Case, Result, Run, is_chosen, measure, option_parser, parse_options
from loading import peak_resident_bytes, reset_peak
from report import report
from training_setup import training_networks
from worker import Worker
from workloads import Network
from zoo import found_in_zoo

HELD = "diabolo-held"
SHARES = {"resnet50-ts": 0.5, "unet3d": 0.75}
ZOO_BATCH = 16


def stepper(network: Network, threads: int, max_memory: int | None) -> tuple[Any, Run]:
    diabolo = import_engine(OURS)
    model = diabolo.load(network.path, threads=threads)
    trainer, inputs = diabolo.Trainer(model, max_memory=max_memory), network.feed()
    targets = {name: np.zeros_like(output) for name, output in trainer.predict(inputs).items()}
    return trainer, partial(trainer.step, inputs, targets)


def prepare(network: Network, max_memory: int | None, threads: int) -> list[Run]:
    return [stepper(network, threads, max_memory)[1]]


def memory_of(network: Network, threads: int, max_memory: int | None) -> tuple[int, int]:
    """As the trainer counts it, and as the growth of the process's peak."""
    import_engine(OURS)
    before = reset_peak()
    trainer, step = stepper(network, threads, max_memory)
    step()
    return trainer.memory, peak_resident_bytes() - before


def in_a_batch(network: Network) -> Network:
    inputs = {name: (dtype, (ZOO_BATCH, *shape[1:])) for name, (dtype, shape) in network.inputs.items()}
    return replace(network, inputs=inputs, kinds={})


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [OURS, HELD]))
    seven = training_networks(type(options)(workloads=["unet3d"], small=False))
    cases, peaks = [], []
    for network in (*map(in_a_batch, found_in_zoo(["resnet50-ts"])), *seven):
        if not is_chosen(network.name, options):
            continue
        with closing(Worker()) as free, closing(Worker()) as held:
            usual, peak = free.call(memory_of, network, options.threads, None)
            budget = int(SHARES[network.name] * usual)
            held_peak = held.call(memory_of, network, options.threads, budget)[1]
        name = f"{network.name}, {budget / 1e6:.0f} of {usual / 1e6:.0f} MB"
        peaks.append(Result(name, {OURS: peak, HELD: held_peak}))
        cases.append(
            Case(network.name, {OURS: partial(prepare, network, None), HELD: partial(prepare, network, budget)}, None)
        )
    passed = report("budget", "A step of Adam, free and within a budget", measure(cases, options), options)
    sys.exit(not (report("budget_memory", "Growth of peak memory", peaks, options, "MB") and passed))
