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
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from compare import Array, Distance, relative_error
from worker import EngineError, Worker

# The call that is timed. It gives its outputs, or None if it has none to compare.
Run: TypeAlias = Callable[[], Any]
# Called in the engine's process with the thread count, so a top-level function or a partial of one.
# It gives one Run for each way in which the engine can do the work, of which the fastest counts.
Prepare: TypeAlias = Callable[[int], Sequence[Run]]

OURS = "diabolo"
FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench"
# A turn has this many calls, unless they take longer than this many seconds.
FEWEST_CALLS, LONG_TURN = 3, 2
# A way of doing the work that is this much slower than the engine's best gets no more turns.
HOPELESS = 1.5
# A peer this many times over the tolerance has computed something else.
GROSSLY = 10
# Below this speed over the best peer, a report says how near the machine's limits diabolo is.
AMPLE_LEAD = 1.5
AVX2_CAP = {
    "DIABOLO_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # also OpenVINO's and PyTorch's convolutions
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Work(NamedTuple):
    flops: float  # of the direct method; a multiply-add counts as two
    bytes: float  # read and written, by all steps


@dataclass
class Check:
    tolerance: float = 1e-3
    expected: Sequence[Array] | None = None  # by default, the first peer's outputs
    distance: Distance = relative_error
    exempt: str | None = None  # an engine that runs another model


@dataclass
class Case:
    name: str
    engines: dict[str, Prepare]
    check: Check | None = field(default_factory=Check)  # None where there are no outputs to compare
    count_work: Callable[[int], Work] | None = None  # called as a Prepare is


@dataclass
class Result:
    name: str
    values: dict[str, float] = field(default_factory=dict)  # by engine; smaller is better
    errors: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    work: Work | None = None  # diabolo's, where its lead is not ample

    @property
    def lead(self) -> float | None:
        """diabolo's speed over the best peer's."""
        peers = [value for engine, value in self.values.items() if is_peer(engine) and value > 0]
        return min(peers) / self.values[OURS] if peers and self.values.get(OURS, 0) > 0 else None


def is_peer(engine: str) -> bool:
    """diabolo's other modes have names such as diabolo-exact."""
    return not engine.startswith(OURS)


def is_stale(target: Path, *sources: Path) -> bool:
    return not target.exists() or any(target.stat().st_mtime < source.stat().st_mtime for source in sources)


def work_of(steps: Sequence[Mapping[str, Any]]) -> Work:
    return Work(sum(step["flops"] for step in steps), sum(step["bytes"] for step in steps))


def option_parser(description: str | None, engines: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument(
        "--engines", type=lambda text: text.split(","), default=engines, help=f"default: {','.join(engines)}"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes (default: 5)")
    parser.add_argument("--seconds", type=float, default=0.25, help="least length of a turn (default: 0.25)")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--avx2", action="store_true", help="cap all engines but ONNX Runtime, ncnn and LiteRT")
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
    begin = time.perf_counter()
    while not samples or time.perf_counter() - begin < max(seconds, LONG_TURN * (len(samples) < FEWEST_CALLS)):
        start = time.perf_counter()
        result = run()
        samples.append(time.perf_counter() - start)
        del result
    return statistics.median(samples)


def time_runs(seconds: float) -> float:
    times = [median_seconds(run, seconds) for run in prepared]
    prepared[:] = [run for run, own in zip(prepared, times) if own <= HOPELESS * min(times)]
    return min(times)


def check_outputs(result: Result, outputs: dict[str, list[list[Array]]], check: Check) -> set[str]:
    """Note the errors, and give the engines that earn no time. A peer that is only a little off still competes."""
    expected = check.expected or next((own[0] for engine, own in outputs.items() if is_peer(engine) and own), None)
    wrong = set()
    for engine, variants in outputs.items():
        if expected and variants and engine != check.exempt:
            error = result.errors[engine] = max(check.distance(arrays, expected) for arrays in variants)
            if error > check.tolerance:
                result.problems[engine] = f"is off by {error:.1e}, over the tolerance of {check.tolerance:.1e}"
            if error > check.tolerance * (GROSSLY if is_peer(engine) else 1):
                wrong.add(engine)
    return wrong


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
            has_outputs = case.check is not None
            outputs[engine] = workers[engine].call(prepare_runs, case.engines[engine], options.threads, has_outputs)
    wrong = check_outputs(result, outputs, case.check) if case.check else set()
    result.values = {engine: np.inf for engine in outputs if engine not in wrong}
    for _ in range(options.rounds):
        for engine, best in list(result.values.items()):
            with noting_failure(result, engine):
                result.values[engine] = min(best, workers[engine].call(time_runs, options.seconds))
    if case.count_work and result.lead and result.lead < AMPLE_LEAD:
        with noting_failure(result, OURS):
            result.work = workers[OURS].call(case.count_work, options.threads)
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
