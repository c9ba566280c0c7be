"""Time int8 models beside the peers' integer kernels, and beside diabolo on the float models that they come from."""

import sys
from functools import partial

from compare import relative_error
from engines import ONNX_ENGINES, onnx_engines, prepare_onnx, profile_network
from expected import expected_outputs
from harness import OURS, Case, Check, is_chosen, measure, option_parser, parse_options
from quantiser import quantised, with_unsigned_weights
from report import report
from workloads import Network, exported_networks
from zoo import int8_zoo

FLOAT = f"{OURS}-float32"


def case_of(network: Network, original: Network) -> Case:
    # Without its optimisations, ONNX Runtime runs the QDQ form in float.
    reference = with_unsigned_weights(network) if network.name.endswith("qoperator") else network
    expected = expected_outputs(reference)
    # One flipped rounding spreads through an int8 model, as a slightly larger input shows.
    tolerance = max(5e-2, 2 * relative_error(expected_outputs(reference, 1.001), expected))
    engines = onnx_engines(network)
    if original.path.exists():
        engines[FLOAT] = partial(prepare_onnx, OURS, original)
    return Case(network.name, engines, Check(tolerance, expected, exempt=FLOAT), partial(profile_network, network))


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [*ONNX_ENGINES, FLOAT]))
    pairs = [(quantised(n), n) for n in exported_networks() if is_chosen(f"{n.name}-int8", options)]
    pairs += [(network, original) for network, original in int8_zoo() if is_chosen(network.name, options)]
    sys.exit(not report("int8", "int8", measure([case_of(*pair) for pair in pairs], options), options))
