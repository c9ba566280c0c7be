"""The examples of Trainer.fit(), as the extension reads them."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from diabolo._errors import Error

if TYPE_CHECKING:
    from collections.abc import Sequence

    from diabolo._core import Model, TensorInfo


class Indexed(Protocol):
    """An array with examples along axis 0, a list of them, or anything else that has a length and gives one."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Examples: TypeAlias = "Indexed | Mapping[str, Indexed]"
_Part: TypeAlias = "tuple[object, int]"
_NOTHING = (None, 0)


def _by_name(examples: Examples | None, ports: Sequence[TensorInfo], what: str) -> dict[str, Any]:
    if examples is None:
        return {}
    named = dict(examples) if isinstance(examples, Mapping) else {port.name: examples for port in ports[:1]}
    names = [port.name for port in ports]
    for name, given in named.items():
        if name not in names:
            raise Error(f"{what} has {name!r}, and the model has {', '.join(map(repr, names))}")
        if isinstance(given, (str, bytes)) or not (hasattr(given, "__len__") and hasattr(given, "__getitem__")):
            raise Error(f"{what} is a {type(given).__name__}, expected an array or a sequence of examples")
        if getattr(given, "ndim", 1) == 0 or len(given) == 0:
            raise Error(f"{what} has no examples for {name!r}")
        if hasattr(given, "to_numpy") or (isinstance(given, (list, tuple, range)) and np.isscalar(given[0])):
            named[name] = np.asarray(given)
    return {name: named[name] for name in names if name in named}


def _part(given: Indexed | None, lock: Lock) -> _Part:
    """The library reads on several threads, and a sequence hears from one at a time."""
    if given is None:
        return _NOTHING
    if hasattr(given, "__dlpack__") and getattr(given, "dtype", None) != np.dtype(object):
        return given, len(given)

    def read(index: int) -> object:
        with lock:
            return given[index]

    return read, len(given)


def _number_names(parts: list[dict[str, Any]]) -> tuple[str, ...]:
    """If the first target is names of classes, replaces them by their places in the list that this returns."""
    first = next(iter(parts[0]), None)
    labels = parts[0].get(first or "")
    if first is None or not (isinstance(labels, np.ndarray) and labels.ndim == 1 and isinstance(labels[0], str)):
        return ()
    numbers = {name: number for number, name in enumerate(sorted(set(map(str, labels))))}
    for part in filter(None, parts):
        if strangers := set(map(str, part[first])) - set(numbers):
            raise Error(f"validation has the class {min(strangers)!r}, which the targets lack")
        part[first] = np.array([numbers[str(name)] for name in part[first]])
    return tuple(numbers)


def sources_of(
    model: Model, training: tuple[Examples, Examples | None], held_out: tuple[Examples | None, Examples | None]
) -> tuple[tuple[tuple[str, _Part, _Part], ...], int, tuple[str, ...]]:
    """Each input's and target's name and examples, how many are inputs, and the names of the classes.

    Without targets, the first output has a source with no examples, which stands for the inputs.
    """
    inputs = [_by_name(pair[0], model.inputs, "inputs") for pair in (training, held_out)]
    targets = [_by_name(pair[1], model.outputs, "targets") for pair in (training, held_out)]
    if not inputs[0]:
        raise Error("inputs has no examples")
    if held_out[0] is not None and (inputs[0].keys() != inputs[1].keys() or targets[0].keys() != targets[1].keys()):
        raise Error("validation must be a share, or a pair of the same inputs and targets as training has")
    for given, wanted in zip(inputs, targets, strict=True):
        counts = [f"{len(examples)} for {name!r}" for name, examples in (*given.items(), *wanted.items())]
        if len({len(examples) for examples in (*given.values(), *wanted.values())}) > 1:
            raise Error(f"the numbers of examples differ: {', '.join(counts)}")
    names, lock = _number_names(targets), Lock()
    sources = [
        (name, _part(examples, lock), _part(parts[1].get(name), lock))
        for parts in (inputs, targets)
        for name, examples in parts[0].items()
    ]
    if not targets[0]:
        sources += [(port.name, _NOTHING, _NOTHING) for port in model.outputs[:1]]
    return tuple(sources), len(inputs[0]), names
