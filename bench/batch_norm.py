"""Time BatchNorm's inference, training and backward beside oneDNN, PyTorch and the memory floor.

The floor is a copy of the tensor on the same threads, times 1, 1.5 and 2.5 (2, 3 and 5 passes over
memory), plus 5 µs. Every engine writes into an array that exists already, except in PyTorch's backward.
Workloads are named like train-32x256x14x14-last-float32. --shapes times others, such as ten times the batch.
"""

import argparse
import ctypes
import itertools
import re
import sys
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import ml_dtypes
import numpy as np

from compare import Array
from engines import import_engine
from harness import OURS, Case, Check, Result, Run, measure, option_parser, parse_options
from report import report
from roofline import build_library, ways_to_copy

SHAPES = "32x64x112x112,32x256x14x14,64x512x7x7,8x32x128x128,16x3x224x224,1x64x32x32,4096x512"
COPIES = {"infer": 1.0, "train": 1.5, "backward": 2.5}
CALL_SECONDS = 5e-6
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
TOLERANCES = {"float32": 1e-3, "float16": 4e-3, "bfloat16": 3e-2}
EPSILON = 1e-5


@dataclass(frozen=True)
class Work:
    job: str
    shape: tuple[int, ...]
    layout: str
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.job}-{'x'.join(map(str, self.shape))}-{self.layout}-{self.dtype}"

    def tensor(self, seed: int) -> Array:
        axis = 1 if self.layout == "first" else len(self.shape) - 1
        shape = [self.shape[0], *self.shape[2:]]
        shape.insert(axis, self.shape[1])
        values = np.random.default_rng(seed).random(shape, np.float32)
        return np.moveaxis(values.astype(DTYPES[self.dtype], copy=False), axis, 1)

    def arrays(self) -> list[Array]:
        """x, dy, the output, mean, var, gamma and beta."""
        x = self.tensor(0)
        dy = self.tensor(1) if self.job == "backward" else x
        return [
            x,
            dy,
            np.zeros_like(x),
            *np.random.default_rng(2).uniform(0.5, 1, (4, self.shape[1])).astype(np.float32),
        ]


def prepare_diabolo(work: Work, threads: int) -> list[Run]:
    import diabolo

    diabolo.set_num_threads(threads)
    x, dy, out, mean, var, gamma, beta = work.arrays()
    runs: dict[str, Run] = {
        "infer": lambda: [diabolo.batch_norm(x, mean, var, gamma, beta, out=out)],
        "train": lambda: diabolo.batch_norm_train(x, gamma, beta, out=out)[:1],
        "backward": lambda: diabolo.batch_norm_backward(dy, x, mean, var, gamma, out=out)[:1],
    }
    return [runs[work.job]]


def prepare_onednn(work: Work, threads: int) -> list[Run]:
    import onednn

    x, dy, out, mean, var, gamma, beta = work.arrays()
    layout, settings = onednn.layout_of(x), (ctypes.c_float(EPSILON), onednn.USE_SCALE | onednn.USE_SHIFT)
    arrays = {onednn.SRC: x, onednn.MEAN: mean, onednn.VARIANCE: var, onednn.SCALE: gamma}
    forward = partial(onednn.Primitive, "batch_normalization_forward", onednn.engine)
    if work.job == "infer":
        primitive = forward(
            onednn.FORWARD_INFERENCE, layout, layout, settings[0], settings[1] | onednn.USE_GLOBAL_STATS
        )
    else:
        primitive = forward(onednn.FORWARD_TRAINING, layout, layout, *settings)
    if work.job == "backward":
        method = (onednn.engine, onednn.BACKWARD, layout, layout, layout)
        primitive = onednn.Primitive("batch_normalization_backward", *method, *settings, primitive.description)
        arrays |= {onednn.DIFF_DST: dy, onednn.DIFF_SRC: out, onednn.DIFF_SCALE: gamma.copy(), onednn.DIFF_SHIFT: beta}
    else:
        arrays |= {onednn.SHIFT: beta, onednn.DST: out}
    execute = primitive.bind({role: onednn.memory_of(array) for role, array in arrays.items()})

    def run() -> list[Array]:
        execute()
        return [out]

    return [run]


def prepare_pytorch(work: Work, threads: int) -> list[Run]:
    torch = import_engine("pytorch")
    torch.set_num_threads(threads)
    arrays = work.arrays()
    x, dy, out = (torch.from_numpy(a.view(f"i{a.itemsize}")).view(getattr(torch, work.dtype)) for a in arrays[:3])
    mean, var, gamma, beta = map(torch.from_numpy, arrays[3:])
    reciprocal, results = (var + EPSILON).rsqrt(), (out, torch.empty(0), torch.empty(0))
    stored = (mean, var) if work.job == "infer" else (None, None)

    def forward() -> list[Array]:
        torch.native_batch_norm(x, gamma, beta, *stored, work.job == "train", 0.1, EPSILON, out=results)
        return [arrays[2]]

    def backward() -> list[Array]:
        differentiate = torch.ops.aten.native_batch_norm_backward.default
        dx = differentiate(dy, x, gamma, None, None, mean, reciprocal, True, EPSILON, [True] * 3)[0]
        return [dx.view(torch.uint16).numpy().view(ml_dtypes.bfloat16) if work.dtype == "bfloat16" else dx.numpy()]

    return [backward if work.job == "backward" else forward]


def prepare_copy(work: Work, threads: int) -> list[Run]:
    x, _, out, *_ = work.arrays()
    return ways_to_copy(out, x, threads)


ENGINES = {OURS: prepare_diabolo, "pytorch": prepare_pytorch, "onednn": prepare_onednn, "floor": prepare_copy}


def summary(title: str, ratios: dict[str, float]) -> None:
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        print(f"{title}: {geometric_mean(ratios.values()):.2f}× on average, and at most {ratios[worst]:.2f}× ({worst})")


def summarise(results: list[Result]) -> None:
    ours = {result.name: result.values[OURS] for result in results if OURS in result.values}
    floors = {result.name: result.values["floor"] for result in results if "floor" in result.values}
    summary("float32, over the floor", {n: ours[n] / floors[n] for n in floors if n in ours and n.endswith("32")})
    for dtype in ("float16", "bfloat16"):
        twins = {name: name.replace(f"-{dtype}", "-float32") for name in ours if name.endswith(f"-{dtype}")}
        summary(
            f"{dtype}, over float32", {name: ours[name] / ours[twin] for name, twin in twins.items() if twin in ours}
        )


def main() -> bool:
    parser = option_parser(__doc__, list(ENGINES))
    parser.add_argument("--shapes", default=SHAPES, help="default: %(default)s")
    options = parse_options(parser)
    if not re.fullmatch(r"(\d+(x\d+)+(,|$))+", options.shapes):
        parser.error(f"--shapes is {options.shapes}, expected shapes such as 8x3x32x32,4096x512")
    shapes = [tuple(map(int, text.split("x"))) for text in options.shapes.rstrip(",").split(",")]
    works = [
        Work(job, shape, layout, dtype)
        for dtype, shape, layout, job in itertools.product(DTYPES, shapes, ("first", "last"), COPIES)
        if layout == "first" or len(shape) > 2
    ]
    cases = [
        Case(w.name, {name: partial(f, w) for name, f in ENGINES.items()}, Check(TOLERANCES[w.dtype])) for w in works
    ]
    build_library(options)
    results = measure(cases, options)
    for result in results:
        if "floor" in result.values:
            result.values["floor"] = COPIES[result.name.split("-")[0]] * result.values["floor"] + CALL_SECONDS
    beside_peers = argparse.Namespace(**vars(options) | {"engines": [e for e in options.engines if e != "floor"]})
    is_right = report("batch_norm", "BatchNorm", results, beside_peers, "µs")
    if "floor" in options.engines:
        floors = [Result(result.name, result.values) for result in results if result.name.endswith("float32")]
        beside_floor = argparse.Namespace(**vars(options) | {"engines": [OURS, "floor"]})
        report("batch_norm_floor", "BatchNorm and the memory floor", floors, beside_floor, "µs")
    summarise(results)
    return is_right


if __name__ == "__main__":
    sys.exit(not main())
