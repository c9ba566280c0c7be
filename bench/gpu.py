"""Check and time the back ends gpu and gl beside ONNX Runtime's WebGPU provider, on whatever adapter there is."""

import argparse
import math
import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

from compare import relative_error, spectral_error
from engines import diabolo_model, import_engine, prepare_onnx
from expected import expected_outputs
from gpu_roofline import adapter_limits
from harness import OURS, Case, Check, Prepare, Run, Work, measure, option_parser, parse_options, work_of
from inference import TOLERANCES
from report import figure, markdown_table, report
from worker import EngineError, Worker
from workloads import Network, chosen_networks, exported_networks, published_networks
from zoo import found_in_zoo

Step: TypeAlias = Mapping[str, Any]
GL, PEER = "diabolo-gl", "ort-webgpu"
ZOO = ["resnet18-dynamo", "resnet50-ts", "mobilenetv3-ts", "convnext-tiny-dynamo", "vit-base-dynamo-op23"]
ZOO += ["sd-unet-dynamo", "piper-ljspeech"]
# In software, larger networks would take minutes each. In GFLOP.
MOST_IN_SOFTWARE, MOST_ON_GL_IN_SOFTWARE = 4, 1


def prepare_peer(network: Network, threads: int) -> list[Run]:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime, provider = import_engine("onnxruntime"), import_engine("onnxruntime_ep_webgpu")

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]

    if not devices():
        onnxruntime.set_default_logger_severity(3)
        onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its idle threads would take a software adapter's cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_provider_for_devices(devices()[:1], {"powerPreference": "high-performance"})
    session = onnxruntime.InferenceSession(network.peer_path, options)
    if session.get_providers()[0] != provider.get_ep_name():
        raise RuntimeError("it has no adapter, and would run on the CPU")
    return [partial(session.run, None, network.feed())]


def adapter_of(network: Network, backend: str) -> dict[str, Any]:
    return dict(diabolo_model(network, 1, backend=backend).gpu)


def gflop_of(network: Network, threads: int) -> float:
    return work_of(diabolo_model(network, threads).profile(network.feed())).flops / 1e9


def profile(network: Network, threads: int, precision: str, runs: int) -> list[Step]:
    """Each step with its least time. The first run also uploads the weights."""
    model, feed = diabolo_model(network, threads, backend="gpu", precision=precision), network.feed()
    return [min(same, key=lambda step: step["seconds"]) for same in zip(*(model.profile(feed) for _ in range(runs)))]


def case_of(network: Network, options: argparse.Namespace, runs_on_gl: bool) -> Case:
    engines: dict[str, Prepare] = {
        OURS: partial(prepare_onnx, OURS, network, backend="gpu", precision=options.precision),
        PEER: partial(prepare_peer, network),
    }
    if runs_on_gl:
        engines[GL] = partial(prepare_onnx, OURS, network, backend="gl")
    is_fast, tolerance = options.precision == "fast", TOLERANCES.get(network.name, 1e-3)
    if is_fast and network.name == "piper-ljspeech":
        return Case(network.name, engines, Check(5e-2, expected_outputs(network), spectral_error))
    return Case(network.name, engines, Check(max(tolerance, 2e-2 * is_fast), expected_outputs(network), relative_error))


SHARE_HEADINGS = ["ms", "GFLOP/s", "of the peak", "GB/s", "of a copy"]


def shares(steps: Sequence[Step], most: Work) -> list[str]:
    seconds = max(sum(step["seconds"] for step in steps), 1e-9)
    rates = [(amount / seconds, limit) for amount, limit in zip(work_of(steps), most)]
    cells = [cell for rate, limit in rates for cell in (figure(rate / 1e9), f"{rate / limit:.0%}")]
    return [figure(1e3 * seconds), *cells]


def table_of_networks(profiles: Mapping[str, Sequence[Step]], most: Work) -> list[str]:
    rows = [["workload", "FLOPs on the device", "steps", *SHARE_HEADINGS, "slowest kernels"]]
    for name, steps in profiles.items():
        times: dict[str, float] = defaultdict(float)
        for step in steps:
            times[f"{step['kernel']}{' (CPU)' * bool(step['reason'])}"] += step["seconds"]
        slowest = sorted(times, key=times.__getitem__, reverse=True)[:3]
        kernels = ", ".join(f"{kernel} {times[kernel] / sum(times.values()):.0%}" for kernel in slowest)
        on_device = work_of([step for step in steps if not step["reason"]]).flops / (work_of(steps).flops or 1)
        rows.append([name, f"{on_device:.1%}", str(len(steps)), *shares(steps, most), kernels])
    return markdown_table(rows)


def table_of_steps(steps: Sequence[Step], most: Work) -> list[str]:
    rows = [["step", "operator", "kernel", "shape", *SHARE_HEADINGS]]
    for step in steps:
        kernel = f"{step['kernel']} (CPU: {step['reason']})" if step["reason"] else step["kernel"]
        shape = "×".join(map(str, step["shape"]))
        rows.append([step["name"][-40:], step["op"], kernel, shape, *shares([step], most)])
    return markdown_table(rows)


def report_steps(networks: Sequence[Network], gpu: Mapping[str, Any], options: argparse.Namespace) -> None:
    with closing(Worker()) as worker:
        most = worker.call(adapter_limits, gpu["name"], gpu["is_software"])
    runs = 2 if gpu["is_software"] else 5
    with closing(Worker()) as worker:
        profiles = {n.name: worker.call(profile, n, options.threads, options.precision, runs) for n in networks}
    limits = f"a float32 peak of {most.flops / 1e9:.0f} GFLOP/s and a large copy's {most.bytes / 1e9:.1f} GB/s"
    summary = [f"## Steps on {gpu['name']}", "", f"Each is timed alone, with a wait for it, beside {limits}.", ""]
    summary += table_of_networks(profiles, most)
    details = [
        line for name, steps in profiles.items() for line in ("", f"### {name}", "", *table_of_steps(steps, most))
    ]
    path = options.output / "gpu_steps.md"
    path.write_text("\n".join(summary + details) + "\n")
    print("\n".join(summary + (details if options.steps else ["", f"{path} has every step."])))


def main() -> bool:
    parser = option_parser(__doc__, [OURS, GL, PEER])
    parser.add_argument("--precision", choices=["exact", "fast"], default="exact", help="of gpu (default: exact)")
    parser.add_argument("--steps", action="store_true", help="print every step's share of the peaks")
    parser.add_argument(
        "--most-gflop",
        type=float,
        help=f"leave out larger networks (default: {MOST_IN_SOFTWARE} on a software adapter, unless some are named)",
    )
    parser.set_defaults(rounds=2)
    options = parse_options(parser)
    networks = chosen_networks(options, exported_networks() + published_networks() + found_in_zoo(ZOO))
    if not networks:
        sys.exit(f"no workload matches {' '.join(options.workloads)}")
    with closing(Worker()) as worker:
        gpu = worker.call(adapter_of, networks[0], "gpu")
        sizes = {network.name: worker.call(gflop_of, network, options.threads) for network in networks}
    title = f"Inference on {gpu['name']}"
    if GL in options.engines:
        with closing(Worker()) as worker:
            try:
                title += f", and gl on {worker.call(adapter_of, networks[0], 'gl')['name']}"
            except EngineError as error:
                print(f"gl is left out: {error}", file=sys.stderr)
                options.engines = [engine for engine in options.engines if engine != GL]

    is_abridged = gpu["is_software"] and options.workloads == ["*"]
    most = options.most_gflop or (MOST_IN_SOFTWARE if is_abridged else math.inf)
    if left_out := [name for name, size in sizes.items() if size > most]:
        listed = ", ".join(f"{name} ({sizes[name]:.1f})" for name in left_out)
        print(f"Left out, as over {most} GFLOP: {listed}", file=sys.stderr)
    networks = [network for network in networks if network.name not in left_out]
    cases = [case_of(n, options, not is_abridged or sizes[n.name] <= MOST_ON_GL_IN_SOFTWARE) for n in networks]
    results = measure(cases, options)
    if gpu["is_software"]:
        title += ". These figures are of a software adapter, and say nothing of hardware"
    report("gpu", title, results, options)
    if OURS in options.engines:
        report_steps([network for network, result in zip(networks, results) if OURS in result.values], gpu, options)
    return not any(engine != PEER for result in results for engine in result.problems)


if __name__ == "__main__":
    try:
        sys.exit(not main())
    except EngineError as error:
        sys.exit(str(error))
