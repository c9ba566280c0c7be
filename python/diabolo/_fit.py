"""Trainer.fit(): the command's options as keywords."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING

from diabolo._errors import Error
from diabolo._examples import sources_of
from diabolo._reports import Fitted, Listener

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from os import PathLike

    from diabolo._examples import Examples
    from diabolo._reports import Report
    from diabolo._training import Trainer

_FREE = -1
_FLIPS = {"none": (0, 0, 0), "horizontal": (0, 0, 1), "vertical": (0, 1, 0), "both": (0, 1, 1), "all": (1, 1, 1)}
_DEGRADATIONS = (None, "noise", "downscale")
_PICTURE_OPTIONS = {"scale", "mean", "std", "out_scale", "out_offset", "denormalize", "bgr", "luma", "palette"}
_PICTURE_OPTIONS |= {"logits", "rgba", "linear", "raw", "fit", "size", "layout"}
_USUAL_CACHE = 32 << 20


def _count(name: str, value: object, otherwise: int, least: int = 1) -> int:
    if value is None:
        return otherwise
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= sys.maxsize:
        raise Error(f"{name} is {value!r}, expected a whole number of {least} or more")
    return int(value)


def _amount(name: str, value: object, otherwise: float) -> float:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise Error(f"{name} is {value!r}, expected a number of 0 or more")
    return float(value) if isinstance(value, Real) else otherwise


def _check_word(name: str, value: object, words: Iterable[str | None]) -> None:
    if value is not None and not (isinstance(value, str) and value in words):
        raise Error(f"{name} is {value!r}, expected one of {', '.join(filter(None, words))}")


def _crop(crop: int | Sequence[int] | None) -> tuple[int, ...]:
    """The depth, the height and the width."""
    given = tuple(crop) if isinstance(crop, (list, tuple)) else (crop,)
    if not 1 <= len(given) <= 3:
        raise Error(f"crop is {crop!r}, expected one to three sizes")
    sides = tuple(_count("crop", side, _FREE) for side in given)
    return sides * 3 if len(sides) == 1 else (_FREE, *sides)[-3:]


def _text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return str(value)
    return ("x" if name == "size" else ",").join(map(str, value))


def _rule(
    trainer: Trainer, lr: float | None, schedule: str | None, warmup: int | None, ema: float | None, resume: bool
) -> tuple[object, ...] | None:
    """What replaces the optimiser's options and the average's decay, if anything does."""
    _check_word("schedule", schedule, ("constant", "cosine"))
    asked = (_amount("lr", lr, math.nan), schedule == "cosine", _count("warmup", warmup, _FREE, 0))
    given = (lr, schedule, warmup, ema)
    if trainer.steps:
        if given != (None,) * 4 and not (resume and given == trainer._fitted_with):
            raise Error("lr, schedule, warmup and ema can be given only before the trainer's first step")
        return None
    trainer._fitted_with = given
    optimizer = trainer._optimizer if lr is None else replace(trainer._optimizer, lr=asked[0])
    suits = trainer._suits_rate and lr is None
    return (optimizer._fields(), suits, trainer._has_adapters, *asked[1:], _amount("ema", ema, trainer._ema))


def fit(
    self: Trainer,
    inputs: Examples,
    targets: Examples | None = None,
    *,
    epochs: int = 10,
    batch_size: int | None = None,
    validation: float | tuple[Examples, Examples | None] | None = None,
    patience: int | None = None,
    accumulate: int = 1,
    ema: float | None = None,
    max_memory: int | None = None,
    lr: float | None = None,
    schedule: str | None = None,
    warmup: int | None = None,
    crop: int | Sequence[int] | None = None,
    repeat: int | None = None,
    oversample: float | None = None,
    flip: str | None = None,
    turns: bool = False,
    rotate: float = 0,
    zoom: float = 0,
    brightness: float = 0,
    normalise: bool = False,
    degrade: str | None = None,
    noise: float | None = None,
    mask_values: str | Mapping[int | str, int | str] | None = None,
    sample_rate: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    cache: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    callback: Callable[[Report], object] | None = None,
    **picture_options: object,
) -> Fitted:
    """Train as `diabolo train` does, and leave the model that scored best.

    Inputs and targets are each an array with examples along axis 0, a sequence of examples of any sizes, or a dict of
    those by name. The keywords are the command's options, with memory in bytes. `validation` is a share to hold out,
    or a pair of other inputs and targets. `callback` hears of each update and epoch, and stops by returning False.
    """
    _check_word("flip", flip, _FLIPS)
    _check_word("degrade", degrade, _DEGRADATIONS)
    is_apart = isinstance(validation, (list, tuple)) and len(validation) == 2
    share = math.nan if is_apart else _amount("validation", validation, math.nan)
    strangers = sorted(set(picture_options) - _PICTURE_OPTIONS)
    for is_wrong, problem in (
        (strangers, f"fit() has no option {', '.join(strangers)}: see also those of Trainer()"),
        (targets is None and not degrade, "fit() needs targets, or degrade"),
        (share >= 1, f"validation is a share below 1, not {share}"),
        (noise is not None and degrade != "noise", 'noise needs degrade="noise"'),
        (checkpoint_every is not None and checkpoint is None, "checkpoint_every needs checkpoint"),
        (callback is not None and not callable(callback), "callback must be a function"),
    ):
        if is_wrong:
            raise Error(problem)
    held_out = (validation[0], validation[1]) if isinstance(validation, (list, tuple)) else (None, None)
    examples = sources_of(self.model, (inputs, targets), held_out)
    if isinstance(mask_values, Mapping):
        mask_values = ",".join(f"{value}={label}" for value, label in mask_values.items())
    budget = _count("max_memory", max_memory, self._max_memory)
    options = (
        _crop(crop),
        _FLIPS[flip or ("horizontal" if targets is None else "none")],
        turns,
        *(_amount(name, value, 0) for name, value in (("rotate", rotate), ("zoom", zoom), ("brightness", brightness))),
        _amount("oversample", oversample, _FREE),
        normalise,
        _DEGRADATIONS.index(degrade),
        _amount("noise", noise, 25),
        mask_values,
        _count("repeat", repeat, _FREE),
        shuffle,
        self._seed if seed is None else seed,
        min(_count("cache", cache, _USUAL_CACHE, 0), budget // 8),
        share,
        _count("sample_rate", sample_rate, 0),
        {name: _text(name, value) for name, value in picture_options.items()},
    )
    counts = (_count("epochs", epochs, 10), _count("batch_size", batch_size, 0), _count("patience", patience, 0))
    loop = (
        *counts,
        _count("accumulate", accumulate, 1),
        0 if budget == sys.maxsize else budget,
        resume,
        checkpoint is not None,
    )
    folder = None if checkpoint is None else Path(checkpoint)
    listener = Listener(self, callback, folder, _count("checkpoint_every", checkpoint_every, 0), resume)
    with self._lock:
        if self._is_fitting:
            raise Error("fit() cannot be called from its own callback")
        rule = _rule(self, lr, schedule, warmup, ema, resume)
        self._is_fitting = True
        try:
            with listener.keeping():
                result = self._core.fit(examples, options, loop, rule, listener)
        finally:
            self._is_fitting = False
        return Fitted(listener.history, *result)
