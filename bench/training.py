"""Time a training step beside PyTorch, and measure its peak memory."""

import sys
from functools import partial

import numpy as np

from engines import import_engine, pytorch_layouts, start_pytorch
from harness import FEWEST_CALLS, OURS, Array, Case, Run, measure
from loading import in_new_processes, peak_resident_bytes, reset_peak
from report import report
from training_setup import Step, diabolo_step, pytorch_step, target_of, training_networks, training_options
from workloads import Network


def as_run(step: Step) -> Run:
    """The first loss is what the harness compares."""
    return lambda: [np.array(step())]


def prepare(engine: str, network: Network, target: Array, threads: int) -> list[Run]:
    if engine == OURS:
        return [as_run(diabolo_step(network, target, "Adam", threads))]
    layouts = pytorch_layouts(len(network.inputs["x"][1]))
    return [as_run(pytorch_step(network, target, "Adam", threads, layout=layout)) for layout in layouts]


def peak_growth(target: Array, engine: str, network: Network, threads: int) -> float:
    import_engine(engine)
    if engine != OURS:
        # The first optimiser imports much of PyTorch, which is no part of a step.
        torch = start_pytorch(threads)
        torch.optim.Adam([torch.zeros(1)])
    before = reset_peak()
    step = (diabolo_step if engine == OURS else pytorch_step)(network, target, "Adam", threads)
    for _ in range(FEWEST_CALLS):
        step()
    return peak_resident_bytes() - before


if __name__ == "__main__":
    options = training_options(__doc__)
    jobs = [(network, target_of(network)) for network in training_networks(options)]
    cases = [Case(n.name, {engine: partial(prepare, engine, n, y) for engine in options.engines}) for n, y in jobs]
    passed = report("training", "A training step", measure(cases, options), options)
    peaks = [in_new_processes(partial(peak_growth, y), n, options.engines, options) for n, y in jobs]
    passed &= report("training_memory", "Growth of peak memory in training", peaks, options, "MB")
    sys.exit(not passed)
