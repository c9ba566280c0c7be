"""Results as a Markdown table and as JSON. A ratio above 1 is in diabolo's favour."""

import argparse
import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path
from statistics import geometric_mean

from harness import AMPLE_LEAD, OURS, Result, is_peer
from roofline import most_work_in_a_second

UNITS = {"ms": 1e3, "µs": 1e6, "MB": 1e-6, "%": 1e2}
BEST_PEER = "best peer"
PACKAGES = {"pytorch": "torch", "litert": "ai-edge-litert", "openvino-bfloat16": "openvino"}
PACKAGES["ort-webgpu"] = "onnxruntime-ep-webgpu"


def version_of(engine: str) -> str:
    if engine in (OURS, "onednn"):
        return str(import_module(engine).__version__)
    return next((found.version for found in metadata.distributions(name=PACKAGES.get(engine, engine))), "")


def describe_setup(engines: Sequence[str], options: argparse.Namespace) -> dict[str, object]:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    setup: dict[str, object] = {"processor": name[1] if name else platform.machine()}
    if OURS in engines:
        setup["instruction set"] = import_module(OURS).kernel_set()
    if options.avx2:
        setup["cap"] = "AVX2, except for onnxruntime, ncnn and litert"
    setup |= {"threads": options.threads, "rounds": options.rounds}
    return setup | {engine: version for engine in engines if (version := version_of(engine))}


def ratios_of(result: Result, others: Sequence[str]) -> dict[str, float]:
    ours = result.values.get(OURS, 0)
    ratios = {other: result.values[other] / ours for other in others if ours > 0 and result.values.get(other, 0) > 0}
    return ratios | {BEST_PEER: result.lead} if result.lead and sum(map(is_peer, others)) > 1 else ratios


def markdown_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (rows[0], rule, *rows[1:])]
    return [f"| {' | '.join(row)} |" for row in padded]


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def comparison(results: Sequence[Result], engines: Sequence[str], unit: str) -> list[str]:
    # Shares lie around zero, where a ratio means nothing.
    peers = [engine for engine in engines if engine != OURS and unit != "%"]
    ratios = {result.name: ratios_of(result, peers) for result in results}
    columns = {
        peer: found for peer in (*peers, BEST_PEER) if (found := [r[peer] for r in ratios.values() if peer in r])
    }
    rows = [["workload", *(f"{engine}, {unit}" for engine in engines), *(f"× {peer}" for peer in columns)]]
    for result in results:
        values = [figure(UNITS[unit] * result.values[name]) if name in result.values else "" for name in engines]
        own = ratios[result.name]
        rows.append([result.name, *values, *(f"{own[peer]:.2f}" if peer in own else "" for peer in columns)])
    if not columns:
        return markdown_table(rows)
    rows.append(["geometric mean", *[""] * len(engines), *(f"{geometric_mean(c):.2f}" for c in columns.values())])
    rows.append(["worst", *[""] * len(engines), *(f"{min(c):.2f}" for c in columns.values())])
    if errors := {result.name: f"{result.errors[OURS]:.1e}" for result in results if OURS in result.errors}:
        rows = [[*rows[0], "error"], *([*row, errors.get(row[0], "")] for row in rows[1:])]
    losses = sorted((min(own.values()), name) for name, own in ratios.items() if own and min(own.values()) < 1)
    return [*markdown_table(rows), "", f"Losses: {', '.join(f'{n} ({r:.2f}×)' for r, n in losses) or 'none'}."]


def shares_of_limits(results: Sequence[Result], options: argparse.Namespace) -> list[str]:
    """How near diabolo is to the machine's limits, wherever its work was counted."""
    counted = [(r.name, r.lead, r.work, r.values[OURS]) for r in results if r.work]
    if not counted:
        return []
    most = most_work_in_a_second(options)
    rows = [["workload", f"× {BEST_PEER}", "GFLOP/s", "of the peak", "GB/s", "of a copy"]]
    for name, lead, work, seconds in counted:
        rates = [(amount / seconds, limit) for amount, limit in zip(work, most)]
        cells = [cell for rate, limit in rates for cell in (figure(rate / 1e9), f"{rate / limit:.0%}")]
        rows.append([name, f"{lead:.2f}", *cells])
    limits = f"a float32 peak of {most.flops / 1e9:.0f} GFLOP/s and a large copy's {most.bytes / 1e9:.0f} GB/s"
    return ["", f"Those under {AMPLE_LEAD}×, beside {limits}:", "", *markdown_table(rows)]


def report(name: str, title: str, results: Sequence[Result], options: argparse.Namespace, unit: str = "ms") -> bool:
    """Print the table and write NAME.md and NAME.json. False if diabolo failed on any workload."""
    engines = [engine for engine in options.engines if any(engine in result.values for result in results)]
    setup = describe_setup(engines, options)
    problems = [f"- {r.name}, {engine}: {problem}" for r in results for engine, problem in r.problems.items()]
    lines = [f"## {title}", "", "; ".join(f"{key}: {value}" for key, value in setup.items()), ""]
    lines += comparison(results, engines, unit) + (["", *problems] if problems else [])
    lines += shares_of_limits(results, options)
    text = "\n".join(lines) + "\n"
    print(text, flush=True)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / f"{name}.md").write_text(text)
    record = {"title": title, "setup": setup, "results": [asdict(result) for result in results]}
    (options.output / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
    return not any(OURS in result.problems for result in results)
