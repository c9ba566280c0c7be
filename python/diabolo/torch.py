"""An ONNX file as a torch.nn.Module. Only this module needs PyTorch."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from diabolo._autograd import Bridge, Mode, initial_values
from diabolo._core import Model, load
from diabolo._errors import Error
from diabolo._modules import Module as _Layers

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("diabolo.torch needs PyTorch: pip install torch", name="torch") from None

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    from diabolo._core import _Array

    # By variable: the table of the module that has its tensor, and its key there. No module is kept alive.
    _Homes = Mapping[str, tuple[dict[str, Any], str]]

__all__ = ["Module"]


def _tensor(homes: _Homes, name: str) -> Any:
    table, key = homes[name]
    return table[key]


def _view(homes: _Homes, name: str) -> _Array:
    tensor = _tensor(homes, name)
    if tensor.device.type != "cpu" or tensor.dtype == torch.bfloat16:
        raise Error(f'"{name}" is {tensor.dtype} on {tensor.device}, expected float32 on the CPU')
    array: _Array = tensor.detach().numpy()
    return array


class _Run(torch.autograd.Function):
    """Takes the model's inputs, and then the parameters."""

    @staticmethod
    def forward(ctx: Any, bridge: Bridge, mode: Mode, wanted: dict[str, bool], *tensors: Any) -> tuple[Any, ...]:
        ctx.bridge, ctx.inputs = bridge, [info.name for info in bridge.model.inputs]
        inputs = {name: x.detach() for name, x in zip(ctx.inputs, tensors)}
        arrays, ctx.done = bridge.forward(inputs, mode, **wanted)
        ctx.outputs = [info.name for info in bridge.model.outputs]
        outputs = tuple(torch.from_numpy(arrays[name]) for name in ctx.outputs)
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        ctx.set_materialize_grads(False)
        if any(wanted.values()):
            ctx.save_for_backward(*tensors)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        given = {name: dy.detach() for name, dy in zip(ctx.outputs, gradients) if dy is not None}
        of_inputs, of_variables = ctx.bridge.backward(
            ctx.done, given, lambda: {name: x.detach() for name, x in zip(ctx.inputs, ctx.saved_tensors)}
        )
        found = [*map(of_inputs.get, ctx.inputs), *map(of_variables.get, ctx.bridge.learned)]
        needed = zip(found, ctx.needs_input_grad[3:])
        return None, None, None, *(torch.from_numpy(dx) if wants and dx is not None else None for dx, wants in needed)


class _Part(torch.nn.Module):
    """The variables whose names begin alike."""


class Module(torch.nn.Module):
    """A model with autograd. Calling it takes the inputs in order, and gives a tensor or a tuple of them.

    Its parameters are the variables that learn, and its buffers are BatchNorm's statistics, under the file's names.
    The model sees their present values whenever it is run, read or saved.
    """

    def __init__(self, model: Model | _Layers | str | PathLike[str]) -> None:
        super().__init__()
        model = model if isinstance(model, Model) else model.model() if isinstance(model, _Layers) else load(model)
        parameters, statistics = initial_values(model)
        homes: dict[str, tuple[dict[str, Any], str]] = {}
        self._holders: dict[str, Any] = {}
        for name, value in (parameters | statistics).items():
            *path, key = name.split(".")
            holder = self
            for part in path:
                holder = holder._modules.setdefault(part, _Part())
            table = holder._parameters if name in parameters else holder._buffers
            table[key] = torch.nn.Parameter(torch.from_numpy(value)) if name in parameters else torch.from_numpy(value)
            homes[name] = table, key
            if name in statistics and path:
                self._holders[name] = holder
        self._homes = homes
        self._adopt(Bridge(model, parameters, statistics, partial(_view, homes), torch.initial_seed()))

    def _adopt(self, bridge: Bridge) -> None:
        self._bridge = bridge
        weakref.finalize(self, self._bridge.close).atexit = False  # type: ignore[misc, unused-ignore]

    @property
    def onnx_model(self) -> Model:
        """The diabolo.Model, to run or save."""
        return self._bridge.model

    def _ordered(self, values: tuple[Any, ...], by_name: dict[str, Any]) -> list[Any]:
        names = [info.name for info in self._bridge.model.inputs]
        if len(values) > len(names) or by_name.keys() != set(names[len(values) :]):
            given = f"{len(values)} by position" + "".join(f", {name}" for name in by_name)
            raise Error(f"the model takes {', '.join(names) or 'no input'}, and was given {given}")
        return [torch.as_tensor(x) for x in (*values, *(by_name[name] for name in names[len(values) :]))]

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        bridge, tensors = self._bridge, self._ordered(inputs, named)
        parameters = [_tensor(self._homes, name) for name in bridge.learned]
        has_graph = torch.is_grad_enabled()
        # Frozen weights are packed once, which suits validation. In training they would be stale at each step.
        frozen = {
            n for n, p in zip(bridge.learned, parameters) if not (p.requires_grad and (has_graph or self.training))
        }
        frozen |= {name for name, holder in self._holders.items() if self.training and not holder.training}
        wanted = {
            "variable_gradients": has_graph and any(p.requires_grad for p in parameters),
            "input_gradients": has_graph and any(x.requires_grad for x in tensors),
        }
        outputs = _Run.apply(bridge, Mode(self.training, frozenset(frozen)), wanted, *tensors, *parameters)
        return outputs[0] if len(outputs) == 1 else outputs

    def _save_to_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._bridge.refresh()
        super()._save_to_state_dict(*arguments, **keywords)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._bridge.refresh()
        super()._load_from_state_dict(*arguments, **keywords)

    def __getstate__(self) -> Any:
        return self.__dict__ | {"_bridge": self._bridge.blueprint()}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._adopt(state["_bridge"].build(partial(_view, self._homes), torch.initial_seed()))

    def __repr__(self) -> str:
        model = self._bridge.model
        inputs, outputs = (", ".join(info.name for info in side) for side in (model.inputs, model.outputs))
        return f"{type(self).__name__}({inputs} -> {outputs}, {sum(p.numel() for p in self.parameters())} parameters)"
