"""Time whole networks beside ONNX Runtime, OpenVINO and PyTorch."""

import sys
from functools import partial

from engines import ONNX_ENGINES, onnx_engines, prepare_frozen, pytorch_network
from harness import Case, Run, measure, option_parser, parse_options
from report import report
from workloads import Network, chosen_networks


def prepare_pytorch(network: Network, threads: int) -> list[Run]:
    return prepare_frozen(partial(pytorch_network, network.name), network.feed()["x"], threads)


def case_of(network: Network) -> Case:
    engines = onnx_engines(network)
    if network.is_from_pytorch:
        engines["pytorch"] = partial(prepare_pytorch, network)
    return Case(network.name, engines, network.tolerance)


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [*ONNX_ENGINES, "pytorch"]))
    results = measure([case_of(network) for network in chosen_networks(options)], options)
    sys.exit(not report("inference", "Inference", results, options))
