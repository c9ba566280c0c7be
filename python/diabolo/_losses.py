"""The ways to name a loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import TypeAlias

from diabolo._core import Model, load
from diabolo._errors import Error
from diabolo._modules import Module

Term: TypeAlias = "str | PathLike[str] | Model | Module"
Loss: TypeAlias = "Term | Mapping[Term, float] | Sequence[Term | tuple[float, Term]]"


def _weighted(item: object) -> tuple[float, str | Model]:
    weight, term = item if isinstance(item, tuple) and len(item) == 2 else (1, item)
    if isinstance(term, PathLike):
        term = load(term, threads=1)
    elif isinstance(term, Module):
        term = term.model()
    if not isinstance(term, (str, Model)) or not isinstance(weight, Real):
        raise Error(f"loss has {item!r}, expected a text, a path or a model, or a pair of a weight and one of those")
    return float(weight), term


def terms_of(loss: Loss) -> tuple[tuple[float, str | Model], ...]:
    """Each text or model with its weight."""
    if isinstance(loss, Mapping):
        return tuple(_weighted((weight, term)) for term, weight in loss.items())
    is_list = isinstance(loss, (list, tuple)) and not (loss and isinstance(loss[0], Real))
    return tuple(map(_weighted, loss if is_list and isinstance(loss, Sequence) else [loss]))
