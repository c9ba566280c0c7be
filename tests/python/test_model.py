"""The Python front: arrays, errors, threads and signals."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import diabolo
from conftest import load, make_model, relative_error
from diabolo import ErrorCode

IDENTITY = helper.make_node("Identity", ["x"], ["y"])
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1)


@pytest.fixture
def proto():
    """y = Relu(Conv(x, weight)) and a = y + offset, with `y` first."""
    nodes = [
        helper.make_node("Conv", ["x", "weight"], ["mixed"], name="mix"),
        helper.make_node("Relu", ["mixed"], ["y"]),
        helper.make_node("Add", ["y", "offset"], ["a"]),
    ]
    inputs = {"x": (np.float32, ["batch", 3, None, None]), "offset": (np.float32, [])}
    model = make_model(nodes, inputs, ["y", "a"], {"weight": WEIGHT})
    helper.set_model_props(model, {"größe": "zwölf"})
    return model


@pytest.fixture
def model(proto):
    return load(proto, threads=2)


def feed(rng, width=5):
    return {"x": rng.standard_normal((2, 3, 4, width), np.float32), "offset": np.float32(2)}


def assert_right(outputs, inputs, weight=WEIGHT):
    y = np.maximum(np.einsum("nchw,oc->nohw", inputs["x"], weight[:, :, 0, 0]), 0)
    assert list(outputs) == ["y", "a"]
    assert relative_error(outputs["y"], y) < 1e-6
    assert relative_error(outputs["a"], y + inputs["offset"]) < 1e-6


def assert_fails(code, words, function, *arguments, **options):
    with pytest.raises(diabolo.Error, match=words) as caught:
        function(*arguments, **options)
    assert caught.value.code == code


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def test_runs_on_each_instruction_set(isa, model, rng):
    inputs = feed(rng)
    assert diabolo.kernel_set() == isa
    assert diabolo.instruction_set() == {"avx_vnni": "avx2"}.get(isa, isa.partition("_")[0])
    assert_right(model.run(MappingProxyType(inputs)), inputs)


def test_loads_paths_and_bytes(proto, rng, tmp_path):
    path, data, inputs = tmp_path / "ein modèle.onnx", proto.SerializeToString(), feed(rng)
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data)):
        assert_right(diabolo.load(source).run(inputs), inputs)


def test_describes_itself(model):
    assert model.inputs == [("x", np.float32, ("batch", 3, None, None)), ("offset", np.float32, ())]
    assert [(info.name, info.shape) for info in model.outputs] == [("y", None), ("a", None)]
    assert model.metadata == {"größe": "zwölf"}
    assert model.threads == 2


def test_outputs_belong_to_the_caller(proto, rng):
    model, feeds = load(proto), [feed(rng, width) for width in (5, 5, 300, 2)]
    results = [model.run(inputs) for inputs in feeds]
    del model
    for outputs, inputs in zip(results, feeds):
        assert_right(outputs, inputs)
        assert all(array.flags.c_contiguous and array.flags.writeable for array in outputs.values())


def test_keeps_no_array_alive(model, rng):
    inputs = feed(rng)
    references = [weakref.ref(array) for array in (inputs["x"], *model.run(inputs).values())]
    assert_fails(ErrorCode.TYPE, "float64", model.run, {"x": OnlyDLPack(inputs["x"]), "offset": 2.0})
    del inputs
    gc.collect()
    assert all(reference() is None for reference in references)


FORMS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "spaced": lambda x: x.repeat(3, axis=-1)[..., ::3],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "field": lambda x: np.rec.fromarrays([x, x.astype(np.int8)])["f0"],
    "buffer": memoryview,
    "dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
}


@pytest.mark.parametrize("form", FORMS)
def test_takes_arrays_in_any_form(model, rng, form):
    inputs = feed(rng)
    assert_right(model.run(inputs | {"x": FORMS[form](inputs["x"])}), inputs)


def test_the_front_does_not_copy_views():
    terabytes = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20, 16))
    model = load(make_model(IDENTITY, {"x": terabytes}), max_plan_bytes=terabytes.nbytes)
    assert model.plan({"x": terabytes}) >= terabytes.nbytes


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefd", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_types_and_shapes_pass_through(dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    model = load(make_model(IDENTITY, {"x": x}))
    for given in [x] if dtype is ml_dtypes.bfloat16 else [x, OnlyDLPack(x)]:
        y = model.run({"x": given})["y"]
        np.testing.assert_array_equal(y, x, strict=True)
        assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"z": np.float32(1)}, ErrorCode.ARGUMENT, '"z"'),
        ({"x\0y": np.float32(1)}, ErrorCode.ARGUMENT, "not the name"),
        ({1: np.float32(1)}, ErrorCode.ARGUMENT, "not the name"),
        ({"x": np.zeros((1, 3, 2, 2))}, ErrorCode.TYPE, '"x".*float64'),
        ({"x": np.zeros(3, complex)}, ErrorCode.TYPE, '"x".*complex128'),
        ({"x": np.zeros(3, ml_dtypes.float8_e4m3fn)}, ErrorCode.TYPE, '"x".*float8'),
        ({"x": None}, ErrorCode.TYPE, '"x".*object'),
        ({"x": [[1], [1, 2]]}, ErrorCode.TYPE, '"x"'),
        ({"x": OnlyDLPack(np.zeros(3, complex))}, ErrorCode.TYPE, '"x".*DLPack'),
        ({"x": np.zeros((1, 4, 2, 2), np.float32)}, ErrorCode.SHAPE, r'"x".*\[1, 4, 2, 2\]'),
        ({"x": np.zeros([1] * 9, np.float32)}, ErrorCode.SHAPE, '"x" has rank 9'),
    ],
)
def test_refuses_wrong_inputs_and_goes_on(model, rng, change, code, words):
    inputs = feed(rng)
    assert_fails(code, words, model.run, inputs | change)
    assert_right(model.run(inputs), inputs)


def test_forgets_the_inputs_of_the_last_run(model, rng):
    model.run(feed(rng))
    assert_fails(ErrorCode.ARGUMENT, '"x" is missing', model.run, {"offset": np.float32(1)})
    assert_fails(ErrorCode.ARGUMENT, "dict of arrays", model.run, feed(rng)["x"])


def test_refuses_wrong_files_and_options(proto, tmp_path):
    assert_fails(ErrorCode.IO, "absent.onnx", diabolo.load, tmp_path / "absent.onnx")
    assert_fails(ErrorCode.FORMAT, "ONNX", diabolo.load, proto.SerializeToString()[:40])
    assert_fails(ErrorCode.ARGUMENT, "path_or_bytes", diabolo.load, 3)
    assert_fails(ErrorCode.ARGUMENT, "thread", load, proto, threads=0)
    assert_fails(ErrorCode.UNSUPPORTED, "abacus", load, proto, backend="abacus")


def test_warnings_are_pythons():
    from_the_future = make_model(IDENTITY, {"x": (np.float32, [1])}, opset=999)
    with pytest.warns(diabolo.ModelWarning, match="999"):
        load(from_the_future)
    with warnings.catch_warnings(), pytest.raises(diabolo.ModelWarning):
        warnings.simplefilter("error")
        load(from_the_future)


def test_errors_cross_processes():
    error = pickle.loads(pickle.dumps(diabolo.Error("wrong", ErrorCode.SHAPE)))
    assert (str(error), error.code) == ("wrong", ErrorCode.SHAPE)


def test_free_shapes():
    proto, x = make_model(IDENTITY, {"x": (np.float32, [4])}), np.ones(7, np.float32)
    assert_fails(ErrorCode.SHAPE, r"\[7\]", load(proto).run, {"x": x})
    np.testing.assert_array_equal(load(proto, free_shapes=True).run({"x": x})["y"], x)


def test_variables_are_copies_that_can_be_set(model, rng):
    inputs = feed(rng)
    np.testing.assert_equal(model.variables(), {"weight": WEIGHT})
    model.variables()["weight"][:] = 0
    assert_right(model.run(inputs), inputs)
    model.set_variable("weight", WEIGHT[::-1])
    assert_right(model.run(inputs), inputs, WEIGHT[::-1])
    assert_fails(ErrorCode.SHAPE, "weight", model.set_variable, "weight", WEIGHT[0])


def test_plans_and_profiles(model, rng):
    inputs = feed(rng, 100)
    assert model.plan(inputs) >= sum(array.nbytes for array in model.run(inputs).values())
    step = next(step for step in model.profile(inputs) if step["op"] == "Conv")
    assert (step["name"], step["shape"]) == ("mix", (2, 2, 4, 100))
    assert step["flops"] >= 2 * 2 * inputs["x"].size
    assert step["seconds"] > 0
    assert step["backend"] in ("cpu", "reference")


def test_threads_share_a_model(model):
    def run_many(seed):
        rng = np.random.default_rng(seed)
        for width in rng.integers(1, 200, 100):
            inputs = feed(rng, width)
            assert_right(model.run(inputs), inputs)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_many, range(4)))


def test_another_thread_can_interrupt_a_long_run():
    """The timer's thread needs the GIL, and the last node would fail if the run got that far."""
    nodes = [helper.make_node("MatMul", [f"x{i}", "x0"], [f"x{i + 1}"]) for i in range(4000)]
    nodes.append(helper.make_node("Gather", ["x4000", "row"], ["y"]))
    model = load(make_model(nodes, {"x0": (np.float32, ["n", "n"]), "row": (np.int64, [])}), backend="reference")
    small = {"x0": np.eye(2, dtype=np.float32), "row": np.int64(1)}
    large = {"x0": np.eye(100, dtype=np.float32), "row": np.int64(100)}
    model.plan(large)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run(large)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert caught.value.__context__ is None
    np.testing.assert_array_equal(model.run(small)["y"], [0, 1])


def test_the_pool_can_be_replaced_while_in_use(rng):
    before, x = diabolo.get_num_threads(), rng.standard_normal((8, 16, 64, 64), np.float32)
    expected = diabolo.batch_norm_train(x)
    with ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(diabolo.batch_norm_train, x) for _ in range(40)]
        for turn, call in enumerate(calls):
            diabolo.set_num_threads(2 + turn % 2)
            np.testing.assert_equal(call.result(), expected)
    assert_fails(ErrorCode.ARGUMENT, "thread count", diabolo.set_num_threads, 0)
    assert diabolo.get_num_threads() == 3
    diabolo.set_num_threads(before)


def test_backend(proto, rng):
    inputs = feed(rng)
    for given in (inputs, list(inputs.values())):
        outputs = diabolo.backend.run_model(proto, given)
        assert_right({"y": outputs[0], "a": outputs["a"]}, inputs)
    (y,) = diabolo.backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [inputs["x"]])
    np.testing.assert_array_equal(y, -inputs["x"])
    assert_fails(ErrorCode.ARGUMENT, "2 inputs", diabolo.backend.run_model, proto, inputs["x"])
    assert_fails(ErrorCode.UNSUPPORTED, "CUDA", diabolo.backend.prepare, proto, "CUDA")


def test_only_the_backend_imports_onnx():
    subprocess.run([sys.executable, "-c", "import sys, diabolo; assert 'onnx' not in sys.modules"], check=True)


def test_limits_are_two_rates():
    flops, copied = diabolo.measure_limits()
    assert 0 < flops < np.inf and 0 < copied < np.inf


def test_changes_and_keywords_that_could_take_no_effect_are_refused():
    file = make_model(helper.make_node("Mul", ["x", "w"], ["y"]), {"x": ("e", (2,))}, None, {"w": np.float16([1, 2])})
    model, layer = load(file), diabolo.nn.Linear((2, 2))
    trainer = diabolo.Trainer(model)
    attempts = {
        "set_metadata": lambda: model.metadata.__setitem__("key", "value"),
        "read-only": lambda: model.metadata.update(key="value"),
        "cannot hold 100000": lambda: model.set_variable("w", np.float32([1, 1e5])),
        "without total_steps": lambda: diabolo.Adam(final_lr=1e-5),
        "class axis": lambda: diabolo.Trainer(model, class_axis=1),
        "trainer's optimizer": lambda: setattr(trainer, "optimizer", diabolo.SGD()),
        "setting weight": lambda: setattr(layer, "weight", np.eye(2)),
        "setting training": lambda: setattr(layer, "training", False),
        "complex": lambda: layer(np.complex64([[1j, 2]])),
        "max_file_bytes": lambda: diabolo.backend.prepare(file, max_file_bytes=9),
    }
    for words, attempt in attempts.items():
        with pytest.raises(diabolo.Error, match=words):
            attempt()
    assert model.metadata.copy() | {"key": "value"} == {"key": "value"}
