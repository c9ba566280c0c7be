"""How far outputs are from those expected. Each measure is 0 for equal outputs, and infinite for a NaN."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Distance: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], float]
FRAME, HOP = 512, 128


def have_same_shapes(outputs: Sequence[Array], expected: Sequence[Array]) -> bool:
    return [array.shape for array in outputs] == [array.shape for array in expected]


def worst_of(errors: Sequence[float]) -> float:
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def relative_error(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest error over the largest value, of the worst output."""
    if not have_same_shapes(outputs, expected):
        return np.inf
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(outputs, expected)]
    return worst_of([np.abs(a - b).max(initial=0) / (np.abs(b).max(initial=0) or 1) for a, b in pairs])


def log_spectra(sound: Array) -> Array:
    frames = sliding_window_view(sound.ravel(), FRAME)[::HOP]
    return np.log(np.abs(np.fft.rfft(frames * np.hanning(FRAME))).ravel() + 1e-4)


def spectral_error(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """One less the correlation of the log spectra, for sound whose phases follow rounding noise."""
    if not have_same_shapes(outputs, expected):
        return np.inf
    return worst_of([1 - np.corrcoef(log_spectra(outputs[0]), log_spectra(expected[0]))[0, 1]])


def error_of_box_sets(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The relative error of boxes, labels and scores, each box beside the nearest that was found."""
    if not have_same_shapes(outputs, expected):
        return np.inf
    nearest = [np.abs(outputs[0] - box).max(1).argmin() for box in expected[0]]
    return relative_error([array[nearest] for array in outputs[:3]], expected[:3])
