"""The seven networks as diabolo and PyTorch train them: the same weights, batch, MSE loss and optimiser."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from compare import Array
from engines import import_engine, pytorch_network, start_pytorch
from harness import FOLDER, OURS, is_chosen, option_parser
from workloads import Network, exported_networks

# Takes one step, and gives the loss from before it.
Step: TypeAlias = Callable[[], float]
RATES = {"SGD": 1e-2, "Adam": 1e-3}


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
    return networks or sys.exit(f"no workload matches {' '.join(options.workloads)}")


def target_of(network: Network) -> Array:
    shape: tuple[int, ...] = import_engine(OURS).load(network.path).run(network.feed())["y"].shape
    return np.random.default_rng(1).random(shape, np.float32) - 0.5


def diabolo_trainer(network: Network, optimizer: str, threads: int) -> Any:
    diabolo = import_engine(OURS)
    model = diabolo.load(network.path, threads=threads)
    return diabolo.Trainer(model, "mse", getattr(diabolo, optimizer)(RATES[optimizer]))


def diabolo_step(network: Network, target: Array, optimizer: str, threads: int) -> Step:
    trainer, inputs = diabolo_trainer(network, optimizer, threads), network.feed()
    return lambda: float(trainer.step(inputs, {"y": target}))


def compiled(function: Callable[[Any], Any]) -> Any:
    """The code is kept on disk, and no pool of compilers stays running."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(FOLDER / "inductor"), TORCHINDUCTOR_COMPILE_THREADS="1")
    torch = import_engine("pytorch")
    torch.compiler.reset()  # it would refuse a function's ninth version
    return torch.compile(function, fullgraph=True, dynamic=False)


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
    module = pytorch_network(network.name).train().to(getattr(torch, dtype))
    if layout not in (None, torch.contiguous_format):
        module = module.to(memory_format=layout)
    x, y = network.feed()["x"].astype(dtype, copy=False), torch.from_numpy(target.astype(dtype, copy=False))
    rule = getattr(torch.optim, optimizer)(module.parameters(), RATES[optimizer], fused=optimizer == "Adam")

    def loss_of(batch: Any) -> Any:
        return torch.nn.functional.mse_loss(module(batch), y)

    forward = compiled(loss_of) if is_compiled else loss_of

    def step() -> float:
        rule.zero_grad()
        loss = forward(torch.from_numpy(x).contiguous(memory_format=layout or torch.contiguous_format))
        loss.backward()
        rule.step()
        return float(loss.item())

    return step
