"""Arrays reach a model with their values, or not at all."""

import io

import numpy as np
import pytest
from onnx import helper, numpy_helper

from command_line import conv, identity, layers


@pytest.mark.parametrize(
    ("dtype", "kept", "changed"),
    [
        (np.int32, np.int64([-5, 7]), np.int64([1, 2**40])),
        (np.uint64, np.int64([0, 2**63 - 1]), np.int64([1, -1])),
        (np.uint64, np.int8([0, 127]), np.int8([1, -1])),
        (np.int64, np.uint64([0, 2**63 - 1]), np.uint64([1, 2**63])),
        (np.int8, np.uint64([0, 127]), np.uint64([1, 2**64 - 1])),
        (np.bool_, np.int64([0, 1]), np.int64([0, 2])),
        (np.float32, np.float64([0.1, -np.inf]), np.float64([1, -1e39])),
        (np.float16, np.float32([65504, np.nan]), np.float32([1, 65520])),
        (np.float16, np.float64([1, 1e-9]), np.float64([0, 1e-9])),
    ],
)
def test_a_type_is_converted_only_if_the_values_survive(shell, dtype, kept, changed):
    shell.model(identity((2,), dtype))
    np.save(shell / "x.npy", kept)
    np.testing.assert_array_equal(shell.run("x.npy", to="y.npy"), kept.astype(dtype), strict=True)
    np.save(shell / "x.npy", changed)
    assert f"{np.dtype(dtype)} cannot hold" in shell.refused("run", "model.onnx", "x.npy", "-o", "z.npy")


def test_train_converts_by_the_same_rule(shell):
    shell.model(layers(("N", 1, 2, 2), conv(1)))
    np.save(shell / "x.npy", np.full((2, 1, 2, 2), 1e39))
    np.save(shell / "y.npy", np.zeros((2, 1, 2, 2)))
    message = shell.refused("train", "model.onnx", "--inputs", "x.npy", "--targets", "y.npy", "-o", "tuned.onnx")
    assert "x.npy[0]" in message and "float32 cannot hold" in message


def saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
FILES = {
    "npy": saved(ARRAY),
    "raw": numpy_helper.from_array(ARRAY, "x").SerializeToString(),
    "typed": helper.make_tensor("", 1, (2, 3), ARRAY.ravel()).SerializeToString().removesuffix(b"B\0"),
}


@pytest.mark.parametrize("form", FILES)
def test_a_file_that_is_cut_anywhere_is_refused(shell, form):
    shell.model(identity(None))
    (shell / "in").mkdir()
    for size in range(len(FILES[form]) + 1):
        (shell / "in" / str(size)).write_bytes(FILES[form][:size])
    assert shell.call("run", "model.onnx", "in", "-o", "out").stderr.count("\n") == len(FILES[form])
    assert [np.load(path).tolist() for path in (shell / "out").iterdir()] == [ARRAY.tolist()]


def test_a_file_of_several_arrays_is_refused(shell):
    shell.model(identity(None))
    (shell / "x.npy").write_bytes(saved(ARRAY) * 2)
    assert "several arrays" in shell.refused("run", "model.onnx", "x.npy", "-o", "y.npy")
