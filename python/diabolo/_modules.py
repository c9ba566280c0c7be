"""What all layers and networks can do."""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass, field
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from diabolo import _core
from diabolo._errors import Error, ErrorCode
from diabolo._read_only import ReadOnlyError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from os import PathLike

    from diabolo._core import Model, _Array, _Input
    from diabolo._training import Optimizer

    Shapes = Sequence[int] | Sequence[Sequence[int]]

_Self = TypeVar("_Self", bound="Module")
_NAMINGS = ("diabolo", "pytorch")  # in the order of the C library
_tracing = RLock()


@dataclass
class _Trace:
    """The steps of a network, as its connect() takes them."""

    names: dict[int, str]
    steps: list[tuple[str | None, _core.Module | None, tuple[int, ...]]] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def add(self, name: str | None, core: _core.Module | None, inputs: Sequence[object], outputs: int) -> list[Symbol]:
        symbols = [x for x in inputs if isinstance(x, Symbol) and x.trace is self]
        if len(symbols) != len(inputs):
            raise Error("connect() can pass on and return only the symbols that it was given or has made")
        self.steps.append((name, core, tuple(x.number for x in symbols)))
        return [Symbol(self, next(self.numbers)) for _ in range(outputs)]


@dataclass(frozen=True)
class Symbol:
    """A tensor within Module.connect(). Layers take it, and so do +, - and *."""

    trace: _Trace = field(repr=False)
    number: int

    def _join(self, kind: str, other: Symbol) -> Symbol:
        return self.trace.add(None, _core.Module.layer(f'{{"version": 1, "type": "{kind}"}}', 0), (self, other), 1)[0]

    def __add__(self, other: Symbol) -> Symbol:
        return self._join("Add", other)

    def __sub__(self, other: Symbol) -> Symbol:
        return self._join("Subtract", other)

    def __mul__(self, other: Symbol) -> Symbol:
        return self._join("Multiply", other)


def _float_array(x: Any) -> _Array:
    if np.iscomplexobj(x):
        raise Error("an array is complex, expected real numbers", ErrorCode.TYPE)
    return np.asarray(x, np.float32)


def _holds_modules(value: object) -> bool:
    return any(isinstance(item, Module) for item in (value if isinstance(value, (list, tuple)) else [value]))


def _floats(arrays: Iterable[_Input]) -> tuple[_Input, ...]:
    return tuple(_float_array(x) if isinstance(x, (np.ndarray, list, tuple)) else x for x in arrays)


def _unpacked(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _naming(naming: str) -> int:
    if naming not in _NAMINGS:
        raise Error(f"naming is {naming!r}, expected one of {', '.join(_NAMINGS)}")
    return _NAMINGS.index(naming)


def _declared(input_shape: Shapes, free_axes: Iterable[int]) -> tuple[tuple[tuple[int, ...], int], ...]:
    given: Any = input_shape
    try:
        shapes = [tuple(shape) for shape in (given if np.ndim(given[0]) else [given])]
        axes = [operator.index(axis) for axis in free_axes]
    except (TypeError, IndexError):
        raise Error(
            f"input_shape is {input_shape!r} and free_axes is {free_axes!r}, expected lists of integers"
        ) from None
    rank = max(map(len, shapes))
    if any(not -rank <= axis < rank for axis in axes):
        raise Error(f"free_axes is {tuple(axes)}, expected axes from {-rank} to {rank - 1}")
    return tuple((s, sum({1 << axis % len(s) for axis in axes if -len(s) <= axis < len(s)})) for s in shapes)


class Tape:
    """All that the backward pass of one Module.forward() needs."""

    def __init__(self, core: _core.Module, tape: object) -> None:
        self._core, self._tape, self._lock = core, tape, Lock()

    def backward(self, *gradients: _Input) -> Any:
        """From the outputs' gradients, add to the module's gradients(), and return those of the inputs."""
        with self._lock:
            return _unpacked(list(self._core.backward(self._tape, _floats(gradients)).values()))


class Module:
    """A layer or a network. Calling it takes arrays, converted to float32, and gives an array or a tuple of them.

    For a network of your own, subclass it, keep the layers in attributes or in lists there, and write connect().
    """

    _built: _core.Module | None = None

    def connect(self, *inputs: Any) -> Any:
        """Apply layers to the symbols, and return a symbol or a tuple. It runs once; its parameters name the inputs."""
        raise Error(f"{type(self).__name__} has no connect()")

    def __setattr__(self, name: str, value: object) -> None:
        if self._built is not None and not name.startswith("_"):
            old = vars(self).get(name)
            if value is not old and _holds_modules(old):
                raise ReadOnlyError(f"{name} cannot be replaced once the network has been used")
            if name in self._built_in_names():
                raise ReadOnlyError(
                    f"setting {name} has no effect: call set_variable(), train() or eval(), or make a new layer"
                )
        super().__setattr__(name, value)

    def _built_in_names(self) -> Iterable[str]:
        """Names under which the C library, and no attribute, holds the module's state."""
        return ("training",)

    def _input_names(self) -> Sequence[str]:
        code = type(self).connect.__code__
        return code.co_varnames[1 : code.co_argcount]

    def _children(self) -> Iterator[tuple[str, object]]:
        for name, value in vars(self).items():
            if isinstance(value, (list, tuple)):
                yield from ((f"{name}.{i}", item) for i, item in enumerate(value))
            else:
                yield name, value

    def _trace(self) -> _core.Module:
        trace = _Trace({id(child): name for name, child in reversed(list(self._children()))})
        results = self.connect(*(trace.add(name, None, (), 1)[0] for name in self._input_names()))
        outputs = results if isinstance(results, (tuple, list)) else [results]
        for i, output in enumerate(outputs):
            trace.add(f"y{i}" if len(outputs) > 1 else "y", None, [output], 0)
        return _core.Module.network(type(self).__name__, tuple(trace.steps))

    @property
    def _core(self) -> _core.Module:
        with _tracing:
            self._built = self._built or self._trace()
            return self._built

    def __call__(self, *inputs: _Input | Symbol) -> Any:
        core = self._core
        arrays = [x for x in inputs if not isinstance(x, Symbol)]
        for x in inputs:
            if isinstance(x, Symbol):
                return _unpacked(x.trace.add(x.trace.names.get(id(self)), core, inputs, core.outputs()))
        return _unpacked(core.run(*_floats(arrays)))

    def __repr__(self) -> str:
        return self._core.display()

    def train(self: _Self, mode: bool = True) -> _Self:
        """Have BatchNorm use and track the batch's statistics, and Dropout drop. New layers are in this mode."""
        self._core.set_training(bool(mode))
        return self

    def eval(self: _Self) -> _Self:
        """Have BatchNorm use its running statistics, and Dropout do nothing."""
        return self.train(False)

    def inference_copy(self) -> Module:
        """A module in inference mode, with the variables as they now stand."""
        copy = Module()
        copy._built = self._core.inference_copy()
        return copy

    def variables(self) -> dict[str, _Array]:
        """Copies of the parameters and running statistics, under dotted names."""
        return self._core.variables(False)

    def set_variable(self, name: str, value: _Input) -> None:
        self._core.set_variable(name, value)

    def forward(
        self, *inputs: _Input, variable_gradients: bool = True, input_gradients: bool = True
    ) -> tuple[Any, Tape]:
        """What a call returns, and a tape whose backward() takes its gradients."""
        outputs, tape = self._core.forward(_floats(inputs), bool(variable_gradients) + 2 * bool(input_gradients))
        return _unpacked(list(outputs.values())), Tape(self._core, tape)

    def gradients(self) -> dict[str, _Array]:
        """Copies of the gradients that backward passes have added up."""
        return self._core.variables(True)

    def update(self, optimizer: Optimizer) -> None:
        """Use up the gradients. The module keeps the optimiser's state for as long as it is given an equal one."""
        self._core.update(optimizer._fields())

    def clear_gradients(self) -> None:
        self._core.clear_gradients()

    def save_record(self, path: str | PathLike[str], naming: str = "diabolo") -> None:
        """Write the variables as a safetensors file, under diabolo's names or those of "pytorch"."""
        self._core.record(path, _naming(naming), True)

    def load_record(self, path: str | PathLike[str], naming: str = "diabolo") -> None:
        """Load all variables, or none. The error lists each missing, extra or misshapen tensor."""
        self._core.record(path, _naming(naming), False)

    def model(
        self, input_shape: Shapes | None = None, free_axes: Iterable[int] = (), threads: int | None = None
    ) -> Model:
        """A model that shares this module's variables, and otherwise behaves as one that was loaded."""
        shapes = () if input_shape is None else _declared(input_shape, free_axes)
        return self._core.model(shapes, _core.get_num_threads() if threads is None else threads)

    def export(self, path: str | PathLike[str], input_shape: Shapes, free_axes: Iterable[int] | None = None) -> None:
        """Write an ONNX file for inference that keeps BatchNorm. With several inputs, give a shape for each."""
        self._core.model(_declared(input_shape, () if free_axes is None else free_axes), 1).save(path)
