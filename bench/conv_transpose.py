"""Time single transposed convolutions beside ONNX Runtime, OpenVINO, PyTorch and oneDNN.

Weights are prepared outside the timing: the ONNX engines, diabolo among them, run a model of one node.
"""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compare import Array
from engines import ONNX_ENGINES, import_engine, onnx_engines, prepare_frozen, profile_network
from harness import FOLDER, Case, Check, Run, is_chosen, measure, option_parser, parse_options
from report import report
from workloads import Network


@dataclass
class Layer:
    batch: int
    inputs: int
    outputs: int
    size: tuple[int, ...]
    kernel: int
    stride: int
    groups: int = 1

    @property
    def name(self) -> str:
        shape = "x".join(map(str, (self.batch, self.inputs, *self.size)))
        return f"{shape}-to{self.outputs}-k{self.kernel}s{self.stride}" + (f"g{self.groups}" if self.groups > 1 else "")

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride + 1) // 2

    @property
    def network(self) -> Network:
        shape = (self.batch, self.inputs, *self.size)
        return Network(self.name, FOLDER / "conv_transpose" / f"{self.name}.onnx", {"x": ("float32", shape)})

    def on_each_axis(self, value: int) -> list[int]:
        return [value] * len(self.size)

    def weight_and_bias(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(1)
        shape = (self.inputs, self.outputs // self.groups, *self.on_each_axis(self.kernel))
        return rng.standard_normal(shape, np.float32), rng.standard_normal(self.outputs, np.float32)


LAYERS = (
    Layer(16, 512, 256, (4, 4), 4, 2),
    Layer(16, 128, 64, (16, 16), 4, 2),
    Layer(16, 64, 3, (32, 32), 4, 2),
    Layer(1, 256, 256, (32, 32), 4, 2),
    Layer(1, 128, 64, (64, 64), 2, 2),
    Layer(1, 64, 32, (128, 128), 3, 2),
    Layer(1, 56, 1, (128, 128), 9, 3),
    Layer(1, 64, 64, (64, 64), 4, 2, groups=64),
    Layer(1, 32, 16, (16, 16, 16), 2, 2),
    Layer(1, 1026, 1, (224,), 1024, 256),
)


def write_model(layer: Layer) -> None:
    import onnx
    from onnx import helper, numpy_helper

    network = layer.network
    node = helper.make_node(
        "ConvTranspose",
        ["x", "weight", "bias"],
        ["y"],
        kernel_shape=layer.on_each_axis(layer.kernel),
        strides=layer.on_each_axis(layer.stride),
        pads=2 * layer.on_each_axis(layer.padding),
        group=layer.groups,
    )
    graph = helper.make_graph(
        [node],
        layer.name,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, network.inputs["x"][1])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        list(map(numpy_helper.from_array, layer.weight_and_bias(), ("weight", "bias"))),
    )
    network.path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), network.path)


def pytorch_module(layer: Layer) -> Any:
    torch = import_engine("pytorch")
    kind = getattr(torch.nn, f"ConvTranspose{len(layer.size)}d")
    module = kind(layer.inputs, layer.outputs, layer.kernel, layer.stride, layer.padding, groups=layer.groups)
    module.load_state_dict(dict(zip(("weight", "bias"), map(torch.from_numpy, layer.weight_and_bias()))))
    return module


def prepare_pytorch(layer: Layer, threads: int) -> list[Run]:
    return prepare_frozen(partial(pytorch_module, layer), layer.network.feed()["x"], threads)


def prepare_onednn(layer: Layer, threads: int) -> list[Run]:
    """Between reorders from and to ONNX's order: in its preferred layout, in channels last, and without them."""
    import onednn

    x, (weight, bias) = layer.network.feed()["x"], layer.weight_and_bias()
    weight = weight.reshape(layer.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    weight = np.ascontiguousarray(weight if layer.groups > 1 else weight[0])
    size = [layer.stride * (length - 1) + layer.kernel - 2 * layer.padding for length in layer.size]
    y = np.empty((layer.batch, layer.outputs, *size), np.float32)
    geometry = [onednn.dims(layer.on_each_axis(value)) for value in (layer.stride, 0, layer.padding, layer.padding)]
    given = {onednn.SRC: x, onednn.WEIGHTS: weight, onednn.BIAS: bias, onednn.DST: y}
    plain = {role: onednn.memory_of(array) for role, array in given.items()}

    def channels_last(array: Array) -> Any:
        return onednn.layout_of(np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1))

    def run_in(layout: Any) -> Run:
        layouts = (layout(x), onednn.any_layout(weight), onednn.layout_of(bias), layout(y))
        method = (onednn.engine, onednn.FORWARD_INFERENCE, onednn.DECONVOLUTION_DIRECT)
        primitive = onednn.Primitive("deconvolution_forward", *method, *layouts, *geometry)
        own = {role: primitive.preferred(role, memory) for role, memory in plain.items()}
        onednn.reorder(plain[onednn.WEIGHTS], own[onednn.WEIGHTS])()
        steps = (
            onednn.reorder(plain[onednn.SRC], own[onednn.SRC]),
            primitive.bind(own),
            onednn.reorder(own[onednn.DST], plain[onednn.DST]),
        )

        def run() -> list[Array]:
            for step in steps:
                step()
            return [y]

        return run

    return [run_in(layout) for layout in (onednn.any_layout, channels_last, onednn.layout_of)]


def case_of(layer: Layer) -> Case:
    write_model(layer)
    others = {"pytorch": partial(prepare_pytorch, layer), "onednn": partial(prepare_onednn, layer)}
    return Case(
        layer.name, {**onnx_engines(layer.network), **others}, Check(1e-4), partial(profile_network, layer.network)
    )


if __name__ == "__main__":
    options = parse_options(option_parser(__doc__, [*ONNX_ENGINES, "pytorch", "onednn"]))
    results = measure([case_of(layer) for layer in LAYERS if is_chosen(layer.name, options)], options)
    sys.exit(not report("conv_transpose", "ConvTranspose", results, options))
