"""Time whole networks and the zoo beside ONNX Runtime, OpenVINO, PyTorch, ncnn and LiteRT."""

import sys
from functools import partial

from compare import relative_error, spectral_error
from engines import ONNX_ENGINES, onnx_engines, prepare_frozen, profile_network, pytorch_network
from expected import expected_outputs
from harness import Case, Check, Run, measure, option_parser, parse_options
from mobile_engines import MOBILE_ENGINES, mobile_engines
from report import report
from workloads import Network, chosen_networks
from zoo import float_zoo

# These amplify rounding, or compute in float16.
TOLERANCES = {
    "ppocrv3-det-en": 1e-2,
    "selfie-seg": 1e-2,
    "fns-candy": 1e-2,
    "meshnet-3d": 1e-2,
    "squeezenet-fp16": 2e-2,
    "resnet50-fp16": 1e-2,
    "kokoro-82m": 5e-2,
}


def prepare_pytorch(network: Network, threads: int) -> list[Run]:
    return prepare_frozen(partial(pytorch_network, network.name), network.feed()["x"], threads)


def case_of(network: Network) -> Case:
    expected = expected_outputs(network)
    engines = onnx_engines(network) | mobile_engines(network, expected)
    if network.is_from_pytorch:
        engines["pytorch"] = partial(prepare_pytorch, network)
    distance = spectral_error if network.name == "kokoro-82m" else relative_error
    check = Check(TOLERANCES.get(network.name, 1e-3), expected, distance)
    return Case(network.name, engines, check, partial(profile_network, network))


if __name__ == "__main__":
    parser = option_parser(__doc__, [*ONNX_ENGINES, "pytorch", *MOBILE_ENGINES])
    parser.add_argument("--only", choices=["networks", "zoo"], help="measure one of the two sets")
    options = parse_options(parser)
    zoo = chosen_networks(options, float_zoo()) if options.only != "networks" else []
    networks = chosen_networks(options) if options.only != "zoo" else []
    results = measure(list(map(case_of, networks + zoo)), options)
    parts = (("inference", "Inference", results[: len(networks)]), ("zoo", "The zoo", results[len(networks) :]))
    verdicts = [report(name, title, own, options) for name, title, own in parts if own]
    sys.exit(not all(verdicts))
