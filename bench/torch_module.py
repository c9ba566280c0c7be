"""Check diabolo.torch.Module against the PyTorch network that its file was exported from. It fails on a difference."""

import copy
import gc
import io
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import diabolo


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU())
        self.head = nn.Linear(8, 4)

    def forward(self, x: Any, gain: Any) -> Any:
        maps = self.body(x) * gain
        scores = self.head(maps.mean((2, 3)))
        return scores, maps, scores.argmax(1)


def pair() -> tuple[Any, Any]:
    torch.manual_seed(0)
    theirs, file = Network(), io.BytesIO()
    for tensor in theirs.body[1].state_dict().values():
        tensor += torch.rand(8) if tensor.ndim else 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": ["x", "gain"], "output_names": ["scores", "maps", "best"]}
        torch.onnx.export(theirs.eval(), batch(), file, do_constant_folding=False, dynamo=False, **names)
    return diabolo.torch.Module(diabolo.load(file.getvalue())), theirs.train()


def batch(seed: int = 1, size: int = 4) -> tuple[Any, Any]:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(size, 3, 16, 16, generator=generator), torch.rand(size, 8, 1, 1, generator=generator)


def loss_of(net: Any, seed: int = 1) -> Any:
    scores, maps, _ = net(*batch(seed))
    return scores.square().mean() + maps.sum() / 1000


def state_of(net: Any) -> Any:
    return {name: value.clone() for name, value in net.state_dict().items() if value.ndim}


def gradients_of(net: Any) -> Any:
    return {name: parameter.grad for name, parameter in net.named_parameters()}


def optimisers(net: Any) -> Any:
    for optimizer in (torch.optim.SGD(net.parameters(), 0.1, 0.9), torch.optim.AdamW(net.parameters(), fused=True)):
        for seed in range(3):
            optimizer.zero_grad()
            loss_of(net, seed).backward()
            optimizer.step()
    return state_of(net)


def input_gradients(net: Any) -> Any:
    x, gain = (tensor.requires_grad_() for tensor in batch(size=3))
    scores, _, best = net.eval().requires_grad_(False)(x, gain=gain)
    scores.relu_().sum().backward()
    return x.grad, gain.grad, best, gradients_of(net), state_of(net)


def several_passes(net: Any) -> Any:
    first, second = loss_of(net, 1), loss_of(net, 2)
    (first + second).backward(retain_graph=True)
    second.backward()
    return gradients_of(net), state_of(net)


def frozen_parts(net: Any) -> Any:
    net.get_submodule("body.1").eval()
    net.get_parameter("body.0.weight").requires_grad_(False)
    loss_of(net).backward()
    return gradients_of(net), state_of(net)


def without_gradients(net: Any) -> Any:
    with torch.no_grad():
        trained = net(*batch())
    with torch.inference_mode():
        evaluated = net.eval()(*batch(size=1))
    return trained, evaluated, [y.requires_grad for y in trained]


def writes(net: Any) -> Any:
    net.load_state_dict({name: 2 * value for name, value in copy.deepcopy(net.state_dict()).items()})
    net.head.bias.data += 1
    net.head.weight.data = -net.head.weight.data
    return net.eval()(*batch())


def copies(net: Any) -> Any:
    optimisers(net)
    twins, file = [copy.deepcopy(net)], io.BytesIO()
    torch.save(net, file)
    twins.append(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    return [optimisers(twin) for twin in twins], state_of(net), net.eval()(*batch())[0]


def the_model_follows() -> None:
    ours, theirs = pair()
    model, (x, gain) = ours.onnx_model, batch()
    for _ in range(2):
        for net in (ours, theirs):
            optimisers(net.train())
        found = model.run({"x": x, "gain": gain})["scores"]
        torch.testing.assert_close(torch.from_numpy(found), theirs.eval()(x, gain)[0], rtol=1e-3, atol=1e-3)
    model.set_variable("head.bias", torch.ones(4))
    ours.state_dict()["head.bias"].add_(1)
    del ours, net
    gc.collect()
    torch.testing.assert_close(torch.from_numpy(model.variables()["head.bias"]), torch.full((4,), 2.0))


CHECKS: list[Callable[[Any], Any]] = [
    optimisers,
    input_gradients,
    several_passes,
    frozen_parts,
    without_gradients,
    writes,
    copies,
]

if __name__ == "__main__":
    # ONNX's running variance is the biased one, which here differs from PyTorch's by one part in a thousand.
    for check in CHECKS:
        torch.testing.assert_close(*map(check, pair()), rtol=1e-3, atol=1e-4)
        print(f"{check.__name__}: agrees")
    the_model_follows()
    print("the_model_follows: agrees")
