"""DFT against NumPy's transforms."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import relative_error, run_nodes
from test_network_operators import floats

TRANSFORMS = {(0, 0): np.fft.fft, (0, 1): np.fft.rfft, (1, 0): np.fft.ifft, (1, 1): np.fft.irfft}


def dft(x, length, axis, opset=20, backend="cpu", **attributes):
    settings = {"length": length} | ({"axis": axis} if opset >= 20 else {})
    attributes |= {} if opset >= 20 or axis is None else {"axis": axis}
    node = make_node("DFT", ["x", *("" if v is None else k for k, v in settings.items())], ["y"], **attributes)
    return run_nodes(
        node, {"x": x}, None, {k: v for k, v in settings.items() if v is not None}, opset, backend=backend
    )[0]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("inverse", "onesided"), TRANSFORMS)
def test_lengths_that_cut_and_pad(rng, inverse, onesided, backend):
    x = floats(rng, 2, 7, 3, 1 if onesided and not inverse else 2)
    signal = x[..., 0].astype("d") + (1j * x[..., 1] if x.shape[3] == 2 else 0)
    for opset, axis, length in [(17, None, None), (20, None, None), (17, -4, 1), (20, 1, 4), (20, 1, 13), (20, 1, 101)]:
        y = TRANSFORMS[inverse, onesided](signal, length, {None: 1 if opset < 20 else 2, -4: 0}.get(axis, axis))
        expected = np.stack([y] if inverse and onesided else [y.real, y.imag], -1)
        assert relative_error(dft(x, length, axis, opset, backend, inverse=inverse, onesided=onesided), expected) < 1e-6


def test_a_long_prime_length(rng):
    x = floats(rng, 1, 10007, 1)
    y = np.fft.rfft(x[..., 0].astype("d"))
    assert relative_error(dft(x, None, 1, onesided=1), np.stack([y.real, y.imag], -1)) < 1e-6


def test_an_empty_signal_is_padded():
    np.testing.assert_array_equal(dft(np.ones((2, 0, 1), "f"), 3, 1), np.zeros((2, 3, 2)))


@pytest.mark.parametrize(
    ("shape", "length", "axis", "cause"),
    [
        ((1, 4, 3), None, 1, "size 1 or 2"),
        ((1, 4, 2), None, -1, "after axis 2"),
        ((1, 4, 2), None, 3, "axis 3 is out of range"),
        ((1, 4, 2), 0, 1, "length 0"),
        ((1, 4, 2), 2**63 - 1, 1, "too large|limit"),
    ],
)
def test_wrong_transforms(shape, length, axis, cause):
    with pytest.raises(diabolo.Error, match=cause):
        dft(np.ones(shape, "f"), length, axis)
