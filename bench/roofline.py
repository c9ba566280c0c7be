"""The machine's limits, measured without diabolo: its arithmetic peak, and the speed of a copy."""

import argparse
import ctypes
import os
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compare import Array
from harness import FOLDER, Run, Work, median_seconds
from worker import Worker

LIBRARY = FOLDER / "roofline.so"
COPIED_BYTES, TURNS, TRIALS = 128 << 20, 1 << 20, 5


def build_library(options: argparse.Namespace) -> None:
    LIBRARY.parent.mkdir(parents=True, exist_ok=True)
    flags = [
        "-O3",
        "-fno-tree-loop-distribute-patterns",
        "-march=native",
        *["-mno-avx512f"] * options.avx2,
        "-ffp-contract=fast",
        "-fopenmp",
    ]
    subprocess.run(["cc", *flags, "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", LIBRARY], check=True)


def open_library() -> Any:
    # Two spinning threads that met on one core would be far too slow.
    os.environ.update(OMP_PROC_BIND="true", OMP_WAIT_POLICY="active")
    library = ctypes.CDLL(str(LIBRARY))
    library.copy_in_shares.restype = library.copy_by_vectors.restype = None
    library.multiply_add.restype = ctypes.c_size_t
    return library


def ways_to_copy(target: Array, source: Array, threads: int) -> list[Run]:
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (target, source)]  # these keep their arrays alive
    library, sizes = open_library(), (ctypes.c_size_t(source.nbytes), ctypes.c_size_t(threads))
    return [partial(copy, *pointers, *sizes) for copy in (library.copy_in_shares, library.copy_by_vectors)]


def time_limits(threads: int) -> Work:
    compute: Run = partial(open_library().multiply_add, ctypes.c_size_t(TURNS), ctypes.c_size_t(threads))
    copies = ways_to_copy(np.ones(COPIED_BYTES, np.uint8), np.ones(COPIED_BYTES, np.uint8), threads)
    seconds = [min(median_seconds(run, 0) for _ in range(TRIALS)) for run in (compute, *copies)]
    return Work(compute() / seconds[0], 2 * COPIED_BYTES / min(seconds[1:]))


def most_work_in_a_second(options: argparse.Namespace) -> Work:
    build_library(options)
    with closing(Worker()) as worker:
        return worker.call(time_limits, options.threads)
