"""The seven networks as diabolo and PyTorch train them: the same weights, batch, MSE loss and optimiser."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from engines import import_engine, pytorch_network, start_pytorch
from harness import OURS, Array, is_chosen, option_parser, parse_options
from workloads import Network, exported_networks

# Takes one step, and gives the loss from before it.
Step: TypeAlias = Callable[[], float]
RATES = {"SGD": 1e-2, "Adam": 1e-3}


def training_options(description: str | None) -> argparse.Namespace:
    parser = option_parser(description, [OURS, "pytorch"])
    parser.add_argument("--small", action="store_true", help="halve the batch and the sizes, for a quick check")
    return parse_options(parser)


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


def diabolo_step(network: Network, target: Array, optimizer: str, threads: int) -> Step:
    diabolo = import_engine(OURS)
    model, inputs = diabolo.load(network.path, threads=threads), network.feed()
    trainer = diabolo.Trainer(model, "mse", getattr(diabolo, optimizer)(RATES[optimizer]))
    return lambda: float(trainer.step(inputs, {"y": target}))


def pytorch_step(
    network: Network, target: Array, optimizer: str, threads: int, dtype: str = "float32", layout: Any = None
) -> Step:
    torch = start_pytorch(threads)
    module = pytorch_network(network.name).train().to(getattr(torch, dtype))
    if layout not in (None, torch.contiguous_format):
        module = module.to(memory_format=layout)
    x, y = network.feed()["x"].astype(dtype, copy=False), torch.from_numpy(target.astype(dtype, copy=False))
    rule = getattr(torch.optim, optimizer)(module.parameters(), RATES[optimizer], fused=optimizer == "Adam")

    def step() -> float:
        rule.zero_grad()
        output = module(torch.from_numpy(x).contiguous(memory_format=layout or torch.contiguous_format))
        loss = torch.nn.functional.mse_loss(output, y)
        loss.backward()
        rule.step()
        return float(loss.item())

    return step
