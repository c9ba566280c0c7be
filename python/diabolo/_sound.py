"""Model.run_sound() and Model.stream()."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from diabolo import _core
from diabolo._errors import Error, ErrorCode, ModelWarning

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack

    from diabolo._core import Model, _SoundEntry, _SoundSettings

_UNSET = -1
_SAMPLES, _VALUES, _EITHER = range(3)
_SAMPLE_FORMATS = {"16": np.int16, "float": np.float32, "double": np.float64}
# An array with more channels than this, and than frames, has its axes the wrong way round.
_MOST_USUAL_CHANNELS = 16


class SoundOptions(TypedDict, total=False):
    input: str | Iterable[str] | None
    inputs: Mapping[str, Any] | None
    output: str | None
    values: bool
    model_rate: int | None
    sample_rate: int | None
    max_memory: int | None
    state: str | Iterable[str] | Mapping[str, str] | None
    frame: int | None
    hop: int | None
    stft: tuple[int, int] | str | None
    window: str | None


def _positive(name: str, value: Any, most: int = 2**31 - 1) -> int:
    if value is None:
        return _UNSET
    number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    if not 0 < number <= most:
        raise Error(f"{name} is {number}, expected 1 to {most}")
    return number


def _states(state: str | Iterable[str] | Mapping[str, str] | None) -> tuple[str, ...]:
    if isinstance(state, Mapping):
        return tuple(f"{name}={output}" for name, output in state.items())
    return (state,) if isinstance(state, str) else tuple(state or ())


def _frames(options: SoundOptions) -> tuple[Any, Any]:
    frames, stft = (options.get("frame"), options.get("hop")), options.get("stft")
    if stft is None:
        return frames
    if frames != (None, None):
        raise Error("stft has its own size and hop, so frame and hop cannot take effect")
    try:
        size, hop = map(int, stft.split(",")) if isinstance(stft, str) else stft
    except (TypeError, ValueError):
        raise Error(f"stft must be a size and a hop, such as (512, 256), not {stft!r}") from None
    return size, hop


def _settings(options: SoundOptions) -> _SoundSettings:
    if unknown := options.keys() - SoundOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    frame, hop = _frames(options)
    return (
        _positive("sample_rate", options.get("sample_rate")),
        _positive("model_rate", options.get("model_rate")),
        _positive("max_memory", options.get("max_memory"), 2**63 - 1),
        options.get("stft") is not None,
        _positive("frame", frame),
        _positive("hop", hop),
        options.get("window"),
        _states(options.get("state")),
    )


def _form(options: SoundOptions, wants_sound: bool = False) -> int:
    wants_sound |= options.get("sample_rate") is not None
    if options.get("values") and wants_sound:
        raise Error("values have no sample rate or sample format")
    return _VALUES if options.get("values") else _SAMPLES if wants_sound else _EITHER


def as_sound(samples: ArrayLike) -> NDArray[Any]:
    """Floats from -1 to 1, as frames x channels."""
    array = np.asarray(samples)
    if array.ndim not in (1, 2):
        raise Error(f"a sound is frames or frames x channels, not of shape {array.shape}", ErrorCode.SHAPE)
    if array.dtype.kind == "i" and array.itemsize == 2:
        array = array / np.float32(32768)
    elif array.dtype.kind != "f":
        raise Error(f"samples are floats or int16, not {array.dtype}", ErrorCode.TYPE)
    return array[:, None] if array.ndim == 1 else array


def _sound_entry(name: str, samples: ArrayLike, rate: int) -> _SoundEntry:
    sound = as_sound(samples)
    if sound.shape[1] > max(len(sound), _MOST_USUAL_CHANNELS):
        raise Error(f"a sound is frames x channels, and this is {sound.shape}: transpose it", ErrorCode.SHAPE)
    return name, sound, _positive("the rate", 0 if rate is None else rate)


def _other_entries(model: Model, options: SoundOptions) -> Iterable[_SoundEntry]:
    types = {port.name: np.dtype(port.dtype) for port in model.inputs}
    for name, value in (options.get("inputs") or {}).items():
        if isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]) > 0 and np.ndim(value[1]) == 0:
            yield _sound_entry(name, *value)
        else:
            array = np.asarray(value)
            is_akin = name in types and types[name].kind == array.dtype.kind
            yield name, array.astype(types[name], copy=False) if is_akin else array, 0


def _sound_inputs(model: Model, options: SoundOptions) -> list[str]:
    """Those that are named, or else the first that has no other source."""
    if (named := options.get("input")) is not None:
        return [named] if isinstance(named, str) else list(named)
    states, given = _states(options.get("state")), options.get("inputs") or {}
    for port in model.inputs:
        if port.name not in given and not any(state.startswith(f"{port.name}=") for state in states):
            return [port.name]
    raise Error("the model has no input left for the sound")


def run_sound(
    model: Model,
    samples: ArrayLike,
    rate: int,
    *,
    sample_format: str | int | None = None,
    **options: Unpack[SoundOptions],
) -> tuple[NDArray[Any], int]:
    settings, given = _settings(options), np.asarray(samples)
    if sample_format is not None and str(sample_format) not in _SAMPLE_FORMATS:
        raise Error(f"sample_format must be 16, 'float' or 'double', not {sample_format!r}")
    dtype = np.dtype(given.dtype.type if sample_format is None else _SAMPLE_FORMATS[str(sample_format)])
    sounds = [_sound_entry(name, given, rate) for name in _sound_inputs(model, options)]
    entries, form = (*sounds, *_other_entries(model, options)), _form(options, sample_format is not None)
    result, result_rate, is_mixed = _core.run_sound(
        model, entries, options.get("output"), form, dtype == np.int16, settings
    )
    if is_mixed:
        warnings.warn("the model takes one channel of sound, so it receives the mean of them all", ModelWarning, 2)
    if not result_rate:
        return result, 0
    result = result.astype(np.float32 if dtype == np.float16 else dtype, copy=False)
    return result[:, 0] if given.ndim == 1 and result.shape[1] == 1 else result, result_rate


class Stream:
    """A model that runs frame by frame on sound that arrives in pieces, from Model.stream(). For one thread at a time.

    `rate` is that of the resulting sound, or 0 for values. At most `latency` frames have gone in without their results
    having come out.
    """

    def __init__(
        self, model: Model, rate: int | None = None, channels: int = 1, **options: Unpack[SoundOptions]
    ) -> None:
        settings = _settings(options)
        if options.get("max_memory") is not None:
            raise Error("max_memory cannot take effect on a stream")
        rate = rate if rate is not None else options.get("model_rate") or _core.recorded_rate(model) or None
        if rate is None:
            raise Error("the model records no sample rate: give that of the sound")
        others = tuple(_other_entries(model, options))
        if any(own_rate for _, _, own_rate in others):
            raise Error("a stream takes several sounds as the channels of one: name their inputs with input=[...]")
        entries = (*((name, np.zeros(0), 1) for name in _sound_inputs(model, options)), *others)
        shape = _positive("the rate", rate), _positive("channels", channels)
        self._stream = _core.open_stream(model, *shape, entries, options.get("output"), _form(options), settings)
        self.latency, self.rate = self._stream.describe()
        self._is_flat = channels == 1

    def _cut(self, rows: NDArray[Any], count: int) -> NDArray[Any]:
        return rows[:count, 0] if self.rate and self._is_flat and rows.shape[1] == 1 else rows[:count]

    def process(self, samples: ArrayLike) -> NDArray[Any]:
        """Take any number of frames, and return the float32 frames, or the rows of values, that are finished."""
        rows = self._stream.process(np.ascontiguousarray(as_sound(samples), np.float32))
        self._is_flat = np.ndim(samples) == 1
        return self._cut(*rows)

    def flush(self) -> NDArray[Any]:
        """End the sound: return the rest of the result, and reset the stream."""
        return self._cut(*self._stream.flush())

    def reset(self) -> None:
        """Drop what is under way, and zero the states."""
        self._stream.reset()
