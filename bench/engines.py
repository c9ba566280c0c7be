"""Each engine at its best, in full float32 unless told otherwise. An engine is imported only in its own process."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

from compare import Array
from harness import OURS, Prepare, Run, Work, work_of
from workloads import Network

# A loaded model: from inputs by name to outputs in order.
Infer: TypeAlias = Callable[[dict[str, Array]], Any]
MODULES = {"pytorch": "torch", "pytorch-compiled": "torch", "litert": "ai_edge_litert.interpreter"}


def import_engine(engine: str) -> Any:
    """Without the usage reports that two of the peers would send."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    return import_module(MODULES.get(engine, engine))


def diabolo_model(network: Network, threads: int, **options: str) -> Any:
    return import_engine(OURS).load(network.path, threads=threads, free_shapes=network.free_shapes, **options)


def profile_network(network: Network, threads: int) -> Work:
    return work_of(diabolo_model(network, threads).profile(network.feed()))


def load_diabolo(network: Network, feed: dict[str, Array], threads: int, **options: str) -> Infer:
    model = diabolo_model(network, threads, **options)
    model.plan(feed)
    return lambda inputs: model.run(inputs).values()


def load_onnxruntime(network: Network, feed: dict[str, Array], threads: int) -> Infer:
    onnxruntime = import_engine("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(network.peer_path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, [output.name for output in session.get_outputs()])


def load_openvino(network: Network, feed: dict[str, Array], threads: int, precision: str = "f32") -> Infer:
    core = import_engine("openvino").Core()
    model = core.read_model(network.peer_path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    # Otherwise it uses one thread where two share a core.
    compiled = core.compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    request = compiled.create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).values()


ONNX_ENGINES: dict[str, Callable[..., Infer]] = {
    OURS: load_diabolo,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}


def prepare_onnx(engine: str, network: Network, threads: int, **options: str) -> list[Run]:
    feed = network.feed()
    return [partial(ONNX_ENGINES[engine](network, feed, threads, **options), feed)]


def onnx_engines(network: Network) -> dict[str, Prepare]:
    return {engine: partial(prepare_onnx, engine, network) for engine in ONNX_ENGINES}


def start_pytorch(threads: int) -> Any:
    torch = import_engine("pytorch")
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", module="torch")
    return torch


def pytorch_layouts(rank: int) -> list[Any]:
    torch = import_engine("pytorch")
    return [torch.contiguous_format, *{4: [torch.channels_last], 5: [torch.channels_last_3d]}.get(rank, [])]


def prepare_frozen(build: Callable[[], Any], x: Array, threads: int) -> list[Run]:
    """A PyTorch module, frozen in each layout. Arrays go in and come out in ONNX's order."""
    torch = start_pytorch(threads)
    torch.set_grad_enabled(False)

    def frozen_in(layout: Any) -> Run:
        example = torch.from_numpy(x).contiguous(memory_format=layout)
        module = build().eval()
        if layout != torch.contiguous_format:
            module = module.to(memory_format=layout)
        frozen = torch.jit.freeze(torch.jit.trace(module, example, check_trace=False))
        frozen(example)  # the first call profiles, and the second optimises
        return lambda: [frozen(torch.from_numpy(x).contiguous(memory_format=layout)).contiguous().numpy()]

    return [frozen_in(layout) for layout in pytorch_layouts(x.ndim)]


def pytorch_network(name: str) -> Any:
    import networks

    return networks.seeded(networks.NETWORKS[name][0])
