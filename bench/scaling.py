"""How networks of over 1 GFLOP scale with threads, beside a busy core, and with size; and what Winograd rounds."""

import argparse
import math
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import diabolo
from compare import Array, relative_error
from harness import OURS, median_seconds, option_parser, parse_options
from report import markdown_table
from workloads import Network, chosen_networks

MANY_THREADS = 64
HEADINGS = [
    "workload",
    "1 thread, ms",
    "speed on 2",
    "time beside a busy core",
    f"bound on {MANY_THREADS} threads",
    "time for 10× the pixels",
    "Winograd against direct",
]


def load(network: Network, threads: int, winograd: bool = True) -> diabolo.Model:
    return diabolo.load(network.path, threads=threads, free_shapes=True, winograd=winograd)


def flops_of(model: diabolo.Model, feed: Mapping[str, Array]) -> float:
    return sum(step["flops"] for step in model.profile(feed))


def speed_bound(network: Network, alone: diabolo.Model) -> float:
    """The speed-up that the plan's task counts allow, with each node weighted by its time on one thread."""
    feed = network.feed()
    seconds: dict[str, float] = {}
    for step in alone.profile(feed):
        seconds[step["name"]] = seconds.get(step["name"], 0) + step["seconds"]
    shares: dict[str, float] = {}
    for step in sorted(load(network, MANY_THREADS).profile(feed), key=lambda step: step["flops"]):
        shares[step["name"]] = math.ceil(step["tasks"] / MANY_THREADS) / step["tasks"]
    return sum(seconds.values()) / sum(time * shares.get(name, 1) for name, time in seconds.items())


def enlarged(network: Network) -> Network:
    """Ten times the last size, or the batch where there is a single pixel."""
    ((name, (dtype, shape)),) = network.inputs.items()
    axis = len(shape) - 1 if shape[-1] > 1 else 0
    return replace(network, inputs={name: (dtype, (*shape[:axis], 10 * shape[axis], *shape[axis + 1 :]))})


def seconds_beside_busy_core(model: diabolo.Model, feed: Mapping[str, Array], seconds: float) -> float:
    with subprocess.Popen(
        [sys.executable, "-Ic", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as busy:
        try:
            assert busy.stdout
            busy.stdout.readline()
            return median_seconds(partial(model.run, feed), seconds)
        finally:
            busy.kill()


def measure(network: Network, options: argparse.Namespace) -> list[str]:
    feed, large_feed = network.feed(), enlarged(network).feed()
    one, two = load(network, 1), load(network, 2)
    timers = {
        "one": partial(median_seconds, partial(one.run, feed)),
        "two": partial(median_seconds, partial(two.run, feed)),
        "busy": partial(seconds_beside_busy_core, two, feed),
        "large": partial(median_seconds, partial(two.run, large_feed)),
    }
    try:
        two.plan(large_feed)
    except diabolo.Error:  # its sizes are built into its graph
        del timers["large"]
    best = dict.fromkeys(timers, math.inf)
    for _ in range(options.rounds):
        best = {name: min(best[name], timer(options.seconds)) for name, timer in timers.items()}
    direct = load(network, 2, winograd=False).run(feed)
    return [
        network.name,
        f"{1e3 * best['one']:.1f}",
        f"{best['one'] / best['two']:.2f}×",
        f"{best['busy'] / best['one']:.2f}×",
        f"{speed_bound(network, one):.0f}×",
        f"{best['large'] / best['two']:.1f}×" if "large" in best else "fixed size",
        f"{relative_error(list(two.run(feed).values()), list(direct.values())):.0e}",
    ]


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [OURS]))
    networks = [n for n in chosen_networks(options) if flops_of(load(n, 2), n.feed()) > 1e9]
    text = "\n".join(markdown_table([HEADINGS, *(measure(network, options) for network in networks)])) + "\n"
    print(text)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "scaling.md").write_text(text)
