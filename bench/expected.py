"""The outputs that an engine must give: those of ONNX Runtime without its optimisations, kept on disk."""

from pathlib import Path

import numpy as np

from compare import Array
from engines import import_engine
from harness import FOLDER, is_stale
from workloads import Network

INPUT_SOURCES = [Path(__file__).with_name(name) for name in ("inputs.py", "workloads.py", "zoo.json")]


def expected_outputs(network: Network, input_scale: float = 1) -> list[Array]:
    path = FOLDER / "expected" / f"{network.name}-{input_scale}.npz"
    if is_stale(path, network.path, *INPUT_SOURCES):
        onnxruntime = import_engine("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(network.peer_path, options, providers=["CPUExecutionProvider"])
        feed = {name: x * input_scale if x.dtype.kind == "f" else x for name, x in network.feed().items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, *session.run(None, feed))
    with np.load(path) as arrays:
        return list(arrays.values())
