"""Networks as diabolo and PyTorch train them: the same weights, batch, MSE loss and optimiser."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from compare import Array
from engines import import_engine, pytorch_network, start_pytorch
from harness import FOLDER, OURS, is_chosen, option_parser
from workloads import Network, exported_networks
from zoo import found_in_zoo
from zoo_maker import zoo_module

# Takes one step, and gives the loss from before it.
Step: TypeAlias = Callable[[], float]
RATES = {"SGD": 1e-2, "Adam": 1e-3}
# The zoo's models are fine-tuned, so they learn more slowly than a new network.
FINE_TUNING = 1e-2
ZOO_BATCHES = {
    "resnet50-ts": 4,
    "mobilenetv3-ts": 8,
    "convnext-tiny-dynamo": 4,
    "sd-unet-dynamo": 4,
    "vit-base-dynamo-op23": 2,
}
# Before PyTorch is imported, as it would choose a temporary folder.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(FOLDER / "inductor"))


def training_parser(description: str | None, *more_engines: str) -> argparse.ArgumentParser:
    parser = option_parser(description, [OURS, "pytorch", *more_engines])
    parser.add_argument("--small", action="store_true", help="halve the batch and the sizes, for a quick check")
    return parser


def training_networks(options: argparse.Namespace) -> list[Network]:
    """Each has its training shape as input "x"."""
    networks = []
    for network in exported_networks():
        shape = json.loads(network.path.with_name("shapes.json").read_text())[network.name]["training"]
        if options.small:
            shape = [size if axis == 1 else max(size // 2, min(size, 2)) for axis, size in enumerate(shape)]
        if is_chosen(network.name, options):
            networks.append(replace(network, inputs={"x": ("float32", tuple(shape))}))
    return networks


def training_zoo(options: argparse.Namespace) -> list[Network]:
    networks = []
    for network in found_in_zoo([name for name in ZOO_BATCHES if is_chosen(name, options)]):
        batch = ZOO_BATCHES[network.name] // (2 if options.small else 1)
        inputs = {name: (dtype, (batch, *shape[1:])) for name, (dtype, shape) in network.inputs.items()}
        networks.append(replace(network, inputs=inputs))
    return networks


def rate_of(network: Network, optimizer: str) -> float:
    return RATES[optimizer] * (FINE_TUNING if network.name in ZOO_BATCHES else 1)


def target_of(network: Network) -> Array:
    """The shape comes from one sample, which is all that some files take."""
    feed = network.feed()
    (y,) = import_engine(OURS).load(network.path).run({name: x[:1] for name, x in feed.items()}).values()
    return np.random.default_rng(1).random((len(next(iter(feed.values()))), *y.shape[1:]), np.float32) - 0.5


def diabolo_trainer(network: Network, optimizer: str, threads: int) -> Any:
    diabolo = import_engine(OURS)
    model = diabolo.load(network.path, threads=threads)
    return diabolo.Trainer(model, "mse", getattr(diabolo, optimizer)(rate_of(network, optimizer)))


def diabolo_step(network: Network, target: Array, optimizer: str, threads: int) -> Step:
    trainer, inputs = diabolo_trainer(network, optimizer, threads), network.feed()
    targets = {trainer.model.outputs[0].name: target}
    return lambda: float(trainer.step(inputs, targets))


def compiled(function: Callable[..., Any]) -> Any:
    """The code is kept on disk, and no pool of compilers stays running."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch = import_engine("pytorch")
    torch.compiler.reset()  # it would refuse a function's ninth version
    return torch.compile(function, fullgraph=True, dynamic=False)


def fold_batch_norms(module: Any) -> Any:
    """Each into the convolution before it, as the exporters do."""
    nn = import_engine("pytorch").nn
    for parent in list(module.modules()):
        for (name, layer), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(layer, norm))
                setattr(parent, norm_name, nn.Identity())
    return module


def load_weights(module: Any, path: Path) -> Any:
    """Those that the file names, since a seed draws other weights in another version of PyTorch."""
    import onnx

    graph, torch = onnx.load(path).graph, import_engine("pytorch")
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # A Linear is a MatMul by a nameless transpose, and then an Add of its bias.
    factors = {node.output[0]: stored.get(node.input[1]) for node in graph.node if node.op_type == "MatMul"}
    for product, bias in (node.input for node in graph.node if node.op_type == "Add"):
        if (factor := factors.get(product)) is not None and bias.endswith(".bias"):
            stored[bias.removesuffix("bias") + "weight"] = factor.T
    module.load_state_dict({name: torch.tensor(array) for name, array in stored.items()}, strict=False)
    return module


def pytorch_module(network: Network) -> Any:
    """A model of the zoo stays in the mode in which it was exported, without dropout."""
    if network.name in ZOO_BATCHES:
        return fold_batch_norms(load_weights(zoo_module(network.name), network.path))
    return pytorch_network(network.name).train()


def pytorch_step(
    network: Network,
    target: Array,
    optimizer: str,
    threads: int,
    dtype: str = "float32",
    layout: Any = None,
    is_compiled: bool = False,
) -> Step:
    torch = start_pytorch(threads)
    module = pytorch_module(network).to(getattr(torch, dtype))
    if layout not in (None, torch.contiguous_format):
        module = module.to(memory_format=layout)
    first, *others = network.feed().values()
    x, y = first.astype(dtype, copy=False), torch.from_numpy(target.astype(dtype, copy=False))
    conditions = list(map(torch.from_numpy, others))
    rule = getattr(torch.optim, optimizer)(module.parameters(), rate_of(network, optimizer), fused=optimizer == "Adam")

    def loss_of(batch: Any) -> Any:
        return torch.nn.functional.mse_loss(module(batch, *conditions), y)

    forward = compiled(loss_of) if is_compiled else loss_of

    def step() -> float:
        rule.zero_grad()
        loss = forward(torch.from_numpy(x).contiguous(memory_format=layout or torch.contiguous_format))
        loss.backward()
        rule.step()
        return float(loss.item())

    return step
