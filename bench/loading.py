"""Measure what surrounds a run: loading and planning, peak memory, and the cost of a new input size."""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from engines import ONNX_ENGINES, import_engine, pytorch_network, start_pytorch
from harness import FEWEST_CALLS, OURS, Case, Result, Run, measure, noting_failure, option_parser, parse_options
from report import report
from worker import Worker
from workloads import Network, chosen_networks
from zoo import float_zoo

# Changes to the last size: growing and shrinking, in steps that suit a network with five halvings.
WIDTH_CHANGES = (32, -32, 64, -64, 96, -96, 128, -128, 160)


def prepare_loading(engine: str, network: Network, threads: int) -> list[Run]:
    return [partial(ONNX_ENGINES[engine], network, network.feed(), threads)]


def load_times(networks: Sequence[Network], options: argparse.Namespace) -> list[Result]:
    cases = [Case(n.name, {e: partial(prepare_loading, e, n) for e in ONNX_ENGINES}, None) for n in networks]
    return measure(cases, options)


def peak_resident_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def reset_peak() -> int:
    """Bring the peak down to the present size, and give that."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_resident_bytes()


def peak_growth(engine: str, network: Network, threads: int) -> float:
    """How far loading and running raise the peak resident size of a process that has imported the engine."""
    import_engine(engine)
    feed = network.feed()
    before = reset_peak()
    if engine == "pytorch":
        torch = start_pytorch(threads)
        torch.set_grad_enabled(False)
        run = partial(pytorch_network(network.name), torch.from_numpy(feed["x"]))
    else:
        run = partial(ONNX_ENGINES[engine](network, feed, threads), feed)
    for _ in range(FEWEST_CALLS):
        run()
    return peak_resident_bytes() - before


def new_size_cost(engine: str, network: Network, threads: int) -> float:
    """What the first run at a size takes beyond the next, as a share of the next: the median over sizes."""
    feed = network.feed()
    infer = ONNX_ENGINES[engine](network, feed, threads)
    infer(feed)
    ((name, (dtype, shape)),) = network.inputs.items()
    shares = []
    for change in WIDTH_CHANGES:
        feed = replace(network, inputs={name: (dtype, (*shape[:-1], shape[-1] + change))}).feed()
        start = time.perf_counter()
        infer(feed)
        middle = time.perf_counter()
        infer(feed)
        shares.append((middle - start) / (time.perf_counter() - middle) - 1)
    return statistics.median(shares)


def in_new_processes(
    probe: Callable[[str, Network, int], float], network: Network, engines: Sequence[str], options: argparse.Namespace
) -> Result:
    result = Result(network.name)
    for engine in filter(engines.__contains__, options.engines):
        with noting_failure(result, engine), closing(Worker()) as worker:
            result.values[engine] = worker.call(probe, engine, network, options.threads)
    return result


def peak_memory(networks: Sequence[Network], options: argparse.Namespace) -> list[Result]:
    return [
        in_new_processes(peak_growth, n, options.engines if n.is_from_pytorch else list(ONNX_ENGINES), options)
        for n in networks
    ]


def new_sizes(networks: Sequence[Network], options: argparse.Namespace) -> list[Result]:
    # With the static shapes that it runs best with, OpenVINO would have to compile again.
    return [in_new_processes(new_size_cost, n, (OURS, "onnxruntime"), options) for n in networks if n.has_free_width]


PARTS = {
    "load": (load_times, "Loading and planning", "ms"),
    "memory": (peak_memory, "Growth of peak memory", "MB"),
    "new_size": (new_sizes, "Cost of a new input size, as a share of a run", "%"),
}

if __name__ == "__main__":
    parser = option_parser(__doc__, [*ONNX_ENGINES, "pytorch"])
    parser.add_argument("--only", choices=PARTS, help="measure one of the three")
    options = parse_options(parser)
    networks = chosen_networks(options) + chosen_networks(options, float_zoo())
    passed = True
    for part in [options.only] if options.only else PARTS:
        measure_part, title, unit = PARTS[part]
        if results := measure_part(networks, options):
            passed &= report(part, title, results, options, unit)
    sys.exit(not passed)
