"""The int8 files that ONNX Runtime's quantiser gives its users, with a scale for each channel of a weight."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from compare import Array
from engines import import_engine
from harness import FOLDER, is_stale
from workloads import Network


def quantise(source: Path, target: Path, feeds: Sequence[dict[str, Array]], form: str, activations: str) -> None:
    tools = import_engine("onnxruntime.quantization")
    reader = SimpleNamespace(get_next=partial(next, iter(feeds), None))
    types = {"activation_type": tools.QuantType[activations], "weight_type": tools.QuantType.QInt8}
    tools.quantize_static(source, target, reader, quant_format=tools.QuantFormat[form], per_channel=True, **types)


def quantised(network: Network) -> Network:
    """One of the seven networks in QDQ form, with unsigned activations. It is calibrated on other noise."""
    name, shape = f"{network.name}-int8", network.inputs["x"][1]
    path = network.path.with_stem(name)
    if is_stale(path, network.path):
        prepared = path.with_suffix(".prepared")
        import_engine("onnxruntime.quantization").quant_pre_process(network.path, prepared, skip_symbolic_shape=True)
        feeds = [{"x": np.random.default_rng(seed).standard_normal(shape, np.float32)} for seed in range(2)]
        quantise(prepared, path, feeds, "QDQ", "QUInt8")
        prepared.unlink()
    return replace(network, name=name, path=path, kinds={"x": "normal"}, is_from_pytorch=False)


def with_unsigned_weights(network: Network) -> Network:
    """The same model, with 128 added to each signed weight and zero point.

    Without VNNI, ONNX Runtime's integer kernels saturate on signed weights. On unsigned ones their sums are exact.
    """
    name = f"{network.name}-unsigned"
    path = FOLDER / "expected" / f"{name}.onnx"
    if is_stale(path, network.path):
        import onnx

        model = onnx.load(network.path)
        for stored in model.graph.initializer:
            if stored.data_type == onnx.TensorProto.INT8:
                shifted = np.asarray(onnx.numpy_helper.to_array(stored).view(np.uint8) ^ 128)
                stored.CopyFrom(onnx.numpy_helper.from_array(shifted, stored.name))
        del model.graph.value_info[:]
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    return replace(network, name=name, path=path)
