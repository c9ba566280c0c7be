"""Layers and networks. Each layer takes the fields of its config as keywords; docs/layers.md lists them."""

from __future__ import annotations

import itertools
import json
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from diabolo import _core
from diabolo._errors import Error
from diabolo._modules import Module as Module
from diabolo._modules import Symbol as Symbol
from diabolo._modules import Tape as Tape

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

_seeds: Iterator[int] = itertools.count()


def manual_seed(seed: int) -> None:
    """Start the series of seeds for the layers that are given none. At first it is that of 0."""
    global _seeds
    _seeds = itertools.count(seed << 32)


def _plain(value: object) -> object:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    raise Error(f"{value!r} is not a number, a list or a name")


class Layer(Module):
    """A module made from a config. The C library has the fields, their defaults and their checks.

    One integer stands for the same on each axis. An initializer is a name, such as "Zeros", or a dict
    such as {"type": "Normal", "std": 0.02}.
    """

    _positional: ClassVar[Sequence[str]] = ()
    _type: ClassVar[str]

    def __init_subclass__(cls, positional: str | None = None) -> None:
        if cls.__module__ == __name__:
            cls._type = cls.__name__
        if positional is not None:
            cls._positional = positional.split()

    def __init__(self, *values: Any, seed: int | None = None, **fields: Any) -> None:
        first = dict(zip(self._positional, values))
        if len(first) < len(values) or first.keys() & fields.keys():
            raise Error(
                f"{self._type} takes by position, and once each, only: {', '.join(self._positional) or 'nothing'}"
            )
        if isinstance(fields.get("initializer"), str):
            fields["initializer"] = {"type": fields["initializer"]}
        self._make(json.dumps({**first, **fields, "version": 1, "type": self._type}, default=_plain), seed)

    def _make(self, config: str, seed: int | None) -> None:
        self._built = _core.Module.layer(config, next(_seeds) if seed is None else seed)

    def _built_in_names(self) -> Iterable[str]:
        if type(self).__module__ != __name__:
            return super()._built_in_names()
        return ("training", "weight", "bias", *self.variables(), *json.loads(self.to_json()))

    def to_json(self) -> str:
        """The config, with all its fields and a format version."""
        return self._core.config()


def from_json(config: str, seed: int | None = None) -> Layer:
    """The layer of a config. If load_record() follows, no values are drawn."""
    layer = Layer.__new__(Layer)
    layer._make(config, seed)
    return layer


class Sequential(Module):
    """Modules one after another, named "0", "1" and so on."""

    def __init__(self, *modules: Module) -> None:
        for module in modules:
            if not isinstance(module, Module):
                raise Error(f"Sequential takes modules, not {type(module).__name__}")
        self._modules = modules
        steps = [(str(i), module._core, (i + 1,)) for i, module in enumerate(modules)]
        if any(core.outputs() != 1 for _, core, _ in steps):
            raise Error("each module of a Sequential must have one output")
        self._built = _core.Module.network("Sequential", (("x", None, ()), *steps, ("y", None, (len(steps) + 1,))))

    def __getitem__(self, index: int) -> Module:
        return self._modules[index]

    def __len__(self) -> int:
        return len(self._modules)


def concat(first: Symbol, *others: Symbol, axis: int = 1) -> Symbol:
    """Join symbols, within Module.connect()."""
    for other in others:
        first = Concat(axis, seed=0)(first, other)
    return first


# fmt: off
class Conv1d(Layer, positional="channels kernel_size stride padding"): ...
class Conv2d(Layer, positional="channels kernel_size stride padding"): ...
class Conv3d(Layer, positional="channels kernel_size stride padding"): ...
class ConvTranspose1d(Layer, positional="channels kernel_size stride padding"): ...
class ConvTranspose2d(Layer, positional="channels kernel_size stride padding"): ...
class ConvTranspose3d(Layer, positional="channels kernel_size stride padding"): ...
class Linear(Layer, positional="channels"): ...
class BatchNorm(Layer, positional="num_features epsilon momentum"): ...
class BatchNorm1d(Layer, positional="num_features epsilon momentum"): ...
class BatchNorm2d(Layer, positional="num_features epsilon momentum"): ...
class BatchNorm3d(Layer, positional="num_features epsilon momentum"): ...
class InstanceNorm(Layer, positional="num_features epsilon"): ...
class GroupNorm(Layer, positional="groups num_features epsilon"): ...
class MaxPool1d(Layer, positional="kernel_size stride padding"): ...
class MaxPool2d(Layer, positional="kernel_size stride padding"): ...
class MaxPool3d(Layer, positional="kernel_size stride padding"): ...
class AvgPool1d(Layer, positional="kernel_size stride padding"): ...
class AvgPool2d(Layer, positional="kernel_size stride padding"): ...
class AvgPool3d(Layer, positional="kernel_size stride padding"): ...
class GlobalAvgPool(Layer): ...
class Upsample1d(Layer, positional="scale_factor mode"): ...
class Upsample2d(Layer, positional="scale_factor mode"): ...
class Upsample3d(Layer, positional="scale_factor mode"): ...
class PixelShuffle(Layer, positional="upscale_factor"): ...
class Dropout(Layer, positional="probability"): ...
class Flatten(Layer): ...
class Unflatten1d(Layer, positional="num_features sizes"): ...
class Unflatten2d(Layer, positional="num_features sizes"): ...
class Unflatten3d(Layer, positional="num_features sizes"): ...
class ReLU(Layer): ...
class LeakyReLU(Layer, positional="negative_slope"): ...
class ELU(Layer, positional="alpha"): ...
class GELU(Layer): ...
class SiLU(Layer): ...
class Mish(Layer): ...
class HardSwish(Layer): ...
class Sigmoid(Layer): ...
class Tanh(Layer): ...
class Softplus(Layer): ...
class Softmax(Layer, positional="axis"): ...
class LogSoftmax(Layer, positional="axis"): ...
class Concat(Layer, positional="axis"): ...
class Add(Layer): ...
class Subtract(Layer): ...
class Multiply(Layer): ...
# fmt: on
