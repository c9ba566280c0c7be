"""Time precision="fast" beside "exact" on the zoo's float models of over 1 GFLOP, and beside OpenVINO's bfloat16."""

import re
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from compare import error_of_box_sets, relative_error, spectral_error
from engines import prepare_onnx, profile_network
from expected import expected_outputs
from harness import OURS, Case, Check, Prepare, measure, option_parser, parse_options
from report import report
from worker import Worker
from workloads import Network, chosen_networks
from zoo import float_zoo

EXACT, BFLOAT16 = f"{OURS}-exact", "openvino-bfloat16"
DISTANCES = {"piper-ljspeech": spectral_error, "kokoro-82m": spectral_error, "maskrcnn-ts": error_of_box_sets}


def has_bfloat16() -> bool:
    return bool(re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text()))


def case_of(network: Network, is_capped: bool) -> Case:
    engines: dict[str, Prepare] = {
        OURS: partial(prepare_onnx, OURS, network, precision="fast"),
        EXACT: partial(prepare_onnx, OURS, network),
    }
    if has_bfloat16() and not is_capped:
        engines[BFLOAT16] = partial(prepare_onnx, "openvino", network, precision="bf16")
    distance = DISTANCES.get(network.name, relative_error)
    check = Check(5e-2 if distance is spectral_error else 1e-2, expected_outputs(network), distance)
    return Case(network.name, engines, check)


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [OURS, EXACT, BFLOAT16]))
    with closing(Worker()) as worker:
        networks = chosen_networks(options, float_zoo())
        large = [n for n in networks if worker.call(profile_network, n, options.threads).flops > 1e9]
    results = measure([case_of(network, options.avx2) for network in large], options)
    sys.exit(not report("fast", 'precision="fast"', results, options))
