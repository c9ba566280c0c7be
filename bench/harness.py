"""The method that every benchmark follows.

Each engine has a process of its own. Outputs are compared before anything is timed. The engines then
take turns over several rounds, and each is credited with its best median.

A benchmark is a list of Case: see conv_transpose.py.
"""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worker import EngineError, Worker

Array: TypeAlias = NDArray[Any]
# The call that is timed. It gives its outputs, or None if it has none to compare.
Run: TypeAlias = Callable[[], Any]
# Called in the engine's process with the thread count, so a top-level function or a partial of one.
# It gives one Run for each way in which the engine can do the work, of which the fastest counts.
Prepare: TypeAlias = Callable[[int], Sequence[Run]]

OURS = "diabolo"
FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench"
FEWEST_CALLS = 3
AVX2_CAP = {
    "DIABOLO_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # also OpenVINO's and PyTorch's convolutions
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass
class Case:
    name: str
    engines: dict[str, Prepare]
    # On the largest error over the largest output. None where there are no outputs to compare.
    tolerance: float | None = 1e-3


@dataclass
class Result:
    name: str
    values: dict[str, float] = field(default_factory=dict)  # by engine; smaller is better
    errors: dict[str, float] = field(default_factory=dict)  # against the first peer
    problems: dict[str, str] = field(default_factory=dict)


def option_parser(description: str | None, engines: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument(
        "--engines", type=lambda text: text.split(","), default=engines, help=f"default: {','.join(engines)}"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes (default: 5)")
    parser.add_argument("--seconds", type=float, default=0.25, help="least length of a turn (default: 0.25)")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--avx2", action="store_true", help="cap each engine that allows it: all but ONNX Runtime")
    parser.add_argument(
        "--output", type=Path, default=FOLDER, help="folder for JSON and Markdown (default: build/bench)"
    )
    return parser


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the command line, and set the environment that the engines' processes inherit."""
    options = parser.parse_args()
    known = parser.get_default("engines")
    if unknown := set(options.engines) - set(known):
        parser.error(f"unknown engine {', '.join(sorted(unknown))}: expected some of {', '.join(known)}")
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    if options.avx2:
        os.environ.update(AVX2_CAP)
    return options


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in options.workloads)


# What an engine's process has ready to be timed.
prepared: list[Run] = []


def prepare_runs(prepare: Prepare, threads: int, has_outputs: bool) -> list[list[Array]]:
    """Call each run once, and give its outputs."""
    prepared.clear()
    prepared.extend(prepare(threads))
    outputs = (run() for run in prepared)
    return [[np.array(array) for array in arrays] for arrays in outputs if has_outputs and arrays is not None]


def median_seconds(run: Run, seconds: float) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < FEWEST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = run()
        samples.append(time.perf_counter() - start)
        del result
    return statistics.median(samples)


def time_runs(seconds: float) -> float:
    return min(median_seconds(run, seconds) for run in prepared)


def relative_error(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst of the outputs' errors. Infinite for a NaN or a wrong shape."""
    if [array.shape for array in outputs] != [array.shape for array in expected]:
        return np.inf
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(outputs, expected)]
    errors = [np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def check_outputs(result: Result, outputs: dict[str, list[list[Array]]], tolerance: float) -> None:
    peer = next((engine for engine in outputs if engine != OURS and outputs[engine]), None)
    if not peer:
        return
    for engine, variants in outputs.items():
        if variants:
            error = result.errors[engine] = max(relative_error(arrays, outputs[peer][0]) for arrays in variants)
            if error > tolerance:
                result.problems[engine] = f"differs from {peer} by {error:.1e}, over the tolerance of {tolerance:.0e}"


@contextmanager
def noting_failure(result: Result, engine: str) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        result.problems[engine] = str(error)
        result.values.pop(engine, None)


def measure_case(case: Case, workers: dict[str, Worker], options: argparse.Namespace) -> Result:
    result = Result(case.name)
    outputs = {}
    for engine in filter(case.engines.__contains__, options.engines):
        with noting_failure(result, engine):
            has_outputs = case.tolerance is not None
            outputs[engine] = workers[engine].call(prepare_runs, case.engines[engine], options.threads, has_outputs)
    if case.tolerance is not None:
        check_outputs(result, outputs, case.tolerance)
    # A wrong answer earns diabolo no time. A peer's is noted, and it still competes.
    result.values = {engine: np.inf for engine in outputs if engine != OURS or engine not in result.problems}
    for _ in range(options.rounds):
        for engine, best in list(result.values.items()):
            with noting_failure(result, engine):
                result.values[engine] = min(best, workers[engine].call(time_runs, options.seconds))
    return result


def measure(cases: Sequence[Case], options: argparse.Namespace) -> list[Result]:
    """The seconds that each chosen engine takes on each chosen case."""
    workers: dict[str, Worker] = defaultdict(Worker)
    results = []
    try:
        for case in cases:
            if is_chosen(case.name, options):
                results.append(measure_case(case, workers, options))
                times = ", ".join(f"{engine} {1e3 * value:.3f} ms" for engine, value in results[-1].values.items())
                print(f"{case.name}: {times}", file=sys.stderr, flush=True)
    finally:
        for worker in workers.values():
            worker.close()
    if not results:
        sys.exit(f"no workload matches {' '.join(options.workloads)}")
    return results
