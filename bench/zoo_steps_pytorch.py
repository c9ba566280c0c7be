"""PyTorch's side of zoo_steps.py, for the models that are named. It needs the packages that made the zoo."""

import sys
import warnings
from importlib import import_module as use
from typing import Any
from unittest import mock

import numpy as np

from harness import FOLDER
from zoo import zoo_network

KEPT, STEPS = FOLDER / "zoo_steps", 3


def fold_normalisations(module: Any, inputs: list[Any], stored: set[str]) -> None:
    """Those of weights, and each BatchNorm that is not among the file's tensors into the convolution before it."""
    torch = use("torch")
    made: list[tuple[Any, Any]] = []
    pairs: dict[Any, Any] = {}

    def pair(norm: Any, given: tuple[Any, ...]) -> None:
        pairs.update((norm, conv) for conv, y in made if y is given[0])

    hooks = []
    for name, layer in list(module.named_modules()):
        if torch.nn.utils.parametrize.is_parametrized(layer):
            with torch.enable_grad():  # or else the weight becomes a buffer
                torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")
        if isinstance(layer, torch.nn.modules.conv._ConvNd):
            hooks.append(layer.register_forward_hook(lambda conv, _, y: made.append((conv, y))))
        elif isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and f"{name}.running_mean" not in stored:
            hooks.append(layer.register_forward_pre_hook(pair))
    module(*inputs)
    for hook in hooks:
        hook.remove()
    for norm, conv in pairs.items():
        fused = torch.nn.utils.fusion.fuse_conv_bn_eval(conv, norm, conv.transposed)
        conv.weight, conv.bias, norm.forward = fused.weight, fused.bias.requires_grad_(), lambda x: x


def set_batch_norms(module: Any, trains: bool) -> None:
    """Those that are left use the batch's statistics in training. Dropout stays off, as it is in the file."""
    for layer in module.modules():
        if isinstance(layer, use("torch").nn.modules.batchnorm._BatchNorm):
            layer.train(trains)


def take_steps(name: str) -> None:
    torch, task = use("torch"), np.load(KEPT / f"{name}.npz")
    network = zoo_network(name)
    module = use("zoo_maker").zoo_module(name)
    inputs = [torch.from_numpy(task[f"arr_{i}"]) for i in range(len(network.inputs))]
    stored = use("onnx").load(network.path, load_external_data=False).graph.initializer
    with torch.no_grad():
        fold_normalisations(module, inputs, {tensor.name for tensor in stored})
        before = module(*inputs)
    optimizer, losses = torch.optim.SGD(module.parameters(), float(task["rate"])), []
    set_batch_norms(module, True)
    for _ in range(STEPS):
        optimizer.zero_grad()
        # ONNX cannot say where gradients stop.
        with mock.patch.object(torch.Tensor, "detach", lambda x: x):
            loss = torch.nn.functional.mse_loss(module(*inputs), torch.from_numpy(task["target"]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    set_batch_norms(module, False)
    with torch.no_grad():
        change = (module(*inputs) - before).numpy()
    learned = sum(weight.numel() for weight in module.parameters() if weight.grad is not None)
    np.savez(KEPT / f"{name}.pytorch.npz", losses=losses, change=change, learned=learned)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        take_steps(name)
