"""Time a training step beside PyTorch, eager and compiled, and measure its peak memory."""

import argparse
import sys
from functools import partial

import numpy as np

from compare import Array
from engines import import_engine, pytorch_layouts, start_pytorch
from harness import FEWEST_CALLS, OURS, Case, Prepare, Run, Work, measure, parse_options, work_of
from loading import in_new_processes, peak_resident_bytes, reset_peak
from report import report
from training_setup import (
    Step,
    diabolo_step,
    diabolo_trainer,
    pytorch_module,
    pytorch_step,
    target_of,
    training_networks,
    training_parser,
    training_zoo,
)
from workloads import Network

COMPILED = "pytorch-compiled"


def as_run(step: Step) -> Run:
    """The harness compares the first two losses, of which the second follows from the gradients and the update."""
    first = np.array(step())
    return lambda: [first, np.array(step())]


def prepare(engine: str, network: Network, target: Array, threads: int) -> list[Run]:
    if engine == OURS:
        return [as_run(diabolo_step(network, target, "Adam", threads))]
    layouts = pytorch_layouts(max(len(shape) for _, shape in network.inputs.values()))
    if engine == COMPILED:
        # The compiler itself moves convolutions to channels last.
        return [as_run(pytorch_step(network, target, "Adam", threads, layout=layouts[-1], is_compiled=True))]
    return [as_run(pytorch_step(network, target, "Adam", threads, layout=layout)) for layout in layouts]


def count_work(network: Network, target: Array, threads: int) -> Work:
    trainer = diabolo_trainer(network, "Adam", threads)
    return work_of(trainer.profile(network.feed(), {trainer.model.outputs[0].name: target}))


def case_of(network: Network, target: Array) -> Case:
    engines: dict[str, Prepare] = {e: partial(prepare, e, network, target) for e in (OURS, "pytorch", COMPILED)}
    return Case(network.name, engines, count_work=partial(count_work, network, target))


def peak_growth(target: Array, engine: str, network: Network, threads: int) -> float:
    import_engine(engine)
    if engine != OURS:
        # The first optimiser imports much of PyTorch, which is no part of a step.
        torch = start_pytorch(threads)
        torch.optim.Adam([torch.zeros(1)])
        pytorch_module(network)  # and so does the library of a module
    before = reset_peak()
    step = (diabolo_step if engine == OURS else pytorch_step)(network, target, "Adam", threads)
    for _ in range(FEWEST_CALLS):
        step()
    return peak_resident_bytes() - before


def compare(name: str, title: str, networks: list[Network], options: argparse.Namespace) -> bool:
    jobs = [(network, target_of(network)) for network in networks]
    passed = True
    if jobs and options.only != "memory":
        passed &= report(
            name, f"A training step of {title}", measure([case_of(*job) for job in jobs], options), options
        )
    if jobs and options.only != "time":
        peaks = [in_new_processes(partial(peak_growth, y), n, (OURS, "pytorch"), options) for n, y in jobs]
        passed &= report(f"{name}_memory", f"Growth of peak memory in training {title}", peaks, options, "MB")
    return passed


if __name__ == "__main__":
    parser = training_parser(__doc__, COMPILED)
    parser.add_argument("--only", choices=["time", "memory"], help="measure one of the two")
    options = parse_options(parser)
    seven, zoo = training_networks(options), training_zoo(options)
    if not seven + zoo:
        sys.exit(f"no workload matches {' '.join(options.workloads)}")
    passed = compare("training", "the seven networks", seven, options)
    passed &= compare("training_zoo", "the zoo's models", zoo, options)
    sys.exit(not passed)
