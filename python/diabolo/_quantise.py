"""Making int8 models."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diabolo import _core
from diabolo._errors import Error

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from diabolo._core import Model, TensorInfo, _Entry

_PICTURE_CHANNELS = (1, 2, 3, 4)
_PICTURE_OPTIONS = "scale mean std out_scale out_offset fit layout size bgr luma palette logits rgba linear denormalize"


class QuantisedLayer(NamedTuple):
    """A layer with weights. `work` is its share of the time, and `snr` that of the outputs if only it is quantised."""

    name: str
    op: str
    is_integer: bool
    weight_type: str
    work: float
    snr: float


class QuantisedOutput(NamedTuple):
    """An output beside the float model's, on the held-out examples. `agreement` is the share that keep their class."""

    name: str
    snr: float
    untuned_snr: float
    largest_error: float
    largest_value: float
    agreement: float
    reshaped: int


@dataclass(frozen=True)
class Quantised:
    """The bytes of a quantised ONNX file, which diabolo.load() takes, and how it compares with the float model."""

    file: bytes = field(repr=False)
    float_bytes: int
    examples: int
    calibration_examples: int
    calibration_samples: int
    held_out_examples: int
    held_out_samples: int
    best_epoch: int
    layers: tuple[QuantisedLayer, ...] = field(repr=False)
    outputs: tuple[QuantisedOutput, ...]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the file whole, or not at all."""
        _core.load(self.file, threads=1).save(path)


def _entry(port: TensorInfo, value: Any, model_rate: int) -> _Entry:
    if isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]) > 0 and np.ndim(value[1]) == 0:
        samples, rate = np.asarray(value[0]), int(value[1])
        if samples.ndim > 2 or samples.dtype.kind != "f":
            raise Error("a pair must be a sound's float samples and its rate: give examples without their labels")
        if rate < 1:
            raise Error(f"the sample rate is {rate}, expected a positive one")
        sound = samples[:, None] if samples.ndim == 1 else samples
        if model_rate in (0, rate):
            return port.name, sound, "sound", rate
        return port.name, _core.resample(sound, rate, model_rate), "sound", model_rate
    array = np.asarray(value)
    if array.ndim == 3 and len(port.shape or ()) == 5:
        return port.name, array, "volume", 0
    takes_floats = np.dtype(port.dtype).kind == "f"
    if takes_floats and array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] not in _PICTURE_CHANNELS:
        array = np.moveaxis(array, 0, 2) if len(array) in _PICTURE_CHANNELS else array
    is_flat = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _PICTURE_CHANNELS)
    if takes_floats and is_flat and array.dtype in (np.uint8, np.uint16):
        return port.name, np.atleast_3d(array), "picture", 0
    if array.dtype.kind == np.dtype(port.dtype).kind:
        array = array.astype(port.dtype, copy=False)
    return port.name, array, "tensor", 0


def _examples(model: Model, inputs: Iterable[Any] | Mapping[str, Iterable[Any]]) -> Iterator[list[_Entry]]:
    ports = {port.name: port for port in model.inputs}
    if isinstance(inputs, Mapping):
        names = list(inputs)
        inputs = (dict(zip(names, row, strict=True)) for row in zip(*inputs.values(), strict=True))
    first = None
    for example in inputs:
        named = example if isinstance(example, Mapping) else {next(iter(ports)): example}
        if unknown := named.keys() - ports.keys():
            raise Error(f"the model has no input {min(unknown)!r}")
        first = set(named) if first is None else first
        if set(named) != first:
            raise Error(f"one example has the inputs {sorted(first)}, and another {sorted(named)}")
        yield [_entry(ports[name], value, _core.recorded_rate(model)) for name, value in named.items()]


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ("x" if name == "size" else ",").join(map(str, np.atleast_1d(value).tolist()))


def quantise(
    model: Model,
    inputs: Iterable[Any] | Mapping[str, Iterable[Any]],
    *,
    epochs: int = 0,
    min_snr: float | None = None,
    keep_float: str | Iterable[str] = (),
    **picture_options: Any,
) -> Quantised:
    """Calibrate on examples, and make a standard ONNX file whose products run in 8 bits.

    `inputs` gives the examples one after another, as the rows of an array do. Each is a dict by input, or the value of
    the only input. A dict of such lists will do too. A value is an array with or without the batch axis; a picture,
    as uint8 or uint16 of height x width [x channels], for an input of floats; a volume of three axes, for an input of
    five; or a sound, as (samples, rate).

    `epochs` tunes the weights to follow the float model. `min_snr`, in decibels, and the globs of `keep_float` keep
    more layers in float. The other keywords are the command's picture options, such as `mean=(0.485, 0.456, 0.406)`.
    """
    if unknown := picture_options.keys() - _PICTURE_OPTIONS.split():
        raise TypeError(f"quantise() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(inputs, str | bytes | PathLike):
        raise Error("inputs must be the examples themselves: only the command reads folders and files")
    texts = {f"diabolo.{name}": _text(name, value) for name, value in picture_options.items()}
    patterns = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    least = -math.inf if min_snr is None else min_snr
    file, counts, layers, outputs = _core.quantise(model, _examples(model, inputs), texts, epochs, least, patterns)
    return Quantised(
        file, *counts, tuple(map(QuantisedLayer._make, layers)), tuple(map(QuantisedOutput._make, outputs))
    )


quantize = quantise
