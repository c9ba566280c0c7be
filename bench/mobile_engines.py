"""ncnn and LiteRT (XNNPACK), as peers for the networks that were made for phones. Each needs a converted file."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from compare import Array
from engines import import_engine
from harness import FOLDER, Prepare, Run, is_stale
from workloads import Network, resized_model

Shapes: TypeAlias = Sequence[tuple[int, ...]]
# Both converters give wrong results for the old opsets of selfie-seg and squeezenet-fp16.
MOBILE_NETWORKS = (
    "mobile",
    "mobilenetv3-ts",
    "ppocr-cls",
    "ppocrv3-det-en",
    "ppocrv6-det",
    "ppocrv6-rec",
    "ultraface-rfb320",
)
# The environment that has pnnx and onnx2tf, whose pinned packages are not the peers'.
CONVERTERS = Path(os.environ.get("DIABOLO_CONVERTERS") or FOLDER.parent / "bench-converters").resolve()
SOURCE, INPUT = "model.onnx", "x"


def write_source(network: Network, path: Path) -> None:
    """With fixed sizes, and an input whose name onnx2tf does not rewrite."""
    import onnx

    model, (name,) = resized_model(network), network.inputs
    next(port for port in model.graph.input if port.name == name).name = INPUT
    for node in model.graph.node:
        node.input[:] = [INPUT if given == name else given for given in node.input]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def converted(network: Network, result: str, *command: str | Path) -> Path:
    """The file `result` that `command` makes of the network. A failure is not tried again while its log stays."""
    path = FOLDER / "converted" / network.name / result
    log = path.with_suffix(".log")
    if is_stale(log, network.path):
        write_source(network, path.with_name(SOURCE))
        path.unlink(missing_ok=True)
        environment = os.environ | {"PATH": f"{CONVERTERS / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        said = subprocess.run(command, cwd=path.parent, env=environment, capture_output=True)
        log.write_bytes(said.stdout + said.stderr)
    if not path.exists():
        raise RuntimeError(f"the conversion failed: see {log.relative_to(FOLDER)}")
    return path


def prepare_ncnn(network: Network, shapes: Shapes, threads: int) -> list[Run]:
    ncnn, (x,) = import_engine("ncnn"), network.feed().values()
    # The program itself, since its launcher imports PyTorch.
    pnnx = next(CONVERTERS.glob("lib/python*/site-packages/pnnx/pnnx"))
    path = converted(network, "model.ncnn.param", pnnx, SOURCE, "fp16=0")
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("it cannot load what pnnx wrote")

    def run() -> list[Array]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x, batch_index=0).clone())
            found = (extractor.extract(f"out{index}")[1] for index in range(len(shapes)))
            return [np.array(mat.numpy(batch_index=0)).reshape(shape) for mat, shape in zip(found, shapes)]

    return [run]


def prepare_litert(network: Network, shapes: Shapes, threads: int) -> list[Run]:
    (x,) = network.feed().values()
    options = ("-i", SOURCE, "-o", ".", "--keep_shape_absolutely_input_names", INPUT)
    path = converted(network, "model_float32.tflite", CONVERTERS / "bin" / "onnx2tf", *options)
    interpreter = import_engine("litert").Interpreter(model_path=str(path), num_threads=threads)
    interpreter.allocate_tensors()
    (port,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run() -> list[Array]:
        interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        found = (interpreter.get_tensor(output["index"]) for output in outputs)
        return [y if y.shape == shape else np.moveaxis(y, -1, 1).copy() for y, shape in zip(found, shapes)]

    return [run]


MOBILE_ENGINES = {"ncnn": prepare_ncnn, "litert": prepare_litert}


def mobile_engines(network: Network, expected: Sequence[Array]) -> dict[str, Prepare]:
    if network.name not in MOBILE_NETWORKS:
        return {}
    if not CONVERTERS.exists():
        print(f"{CONVERTERS} is missing: {network.name} is not measured in ncnn and LiteRT", file=sys.stderr)
        return {}
    shapes = [array.shape for array in expected]
    return {engine: partial(prepare, network, shapes) for engine, prepare in MOBILE_ENGINES.items()}
