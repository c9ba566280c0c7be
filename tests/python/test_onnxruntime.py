"""diabolo.onnxruntime behaves as ONNX Runtime does, which these tests run beside it."""

import json
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import diabolo
import diabolo.onnxruntime as ort
from conftest import load, make_model
from diabolo.onnxruntime.capi import onnxruntime_pybind11_state as errors

BOTH = pytest.mark.parametrize("runtime", [ort, onnxruntime], ids=["diabolo", "onnxruntime"])
FEED = {"x": np.float32([[1, 2]]), "shape": np.array([2]), "items": [np.array([3, 4])]}


def example(ir_version=8):
    tensor, sequence = helper.make_tensor_value_info, helper.make_tensor_sequence_value_info
    maybe = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.DOUBLE, [2]))
    graph = helper.make_graph(
        [
            make_node("Add", ["x", "w"], ["y"]),
            make_node("Reshape", ["y", "shape"], ["z"]),
            make_node("SequenceInsert", ["items", "shape"], ["more"]),
            make_node("OptionalHasElement", ["maybe"], ["has"]),
        ],
        "example",
        [
            tensor("x", TensorProto.FLOAT, ["n", 2]),
            tensor("w", TensorProto.FLOAT, [2]),
            tensor("shape", TensorProto.INT64, [1]),
            sequence("items", TensorProto.INT64, [None]),
            helper.make_value_info("maybe", maybe),
        ],
        [
            tensor("y", TensorProto.FLOAT, ["n", 2]),
            tensor("z", TensorProto.FLOAT, [None]),
            sequence("more", TensorProto.INT64, None),
            tensor("has", TensorProto.BOOL, []),
        ],
        [numpy_helper.from_array(np.float32([10, 20]), "w")],
        doc_string="of the graph",
    )
    opsets = [helper.make_opsetid("", 18)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="me", doc_string="all")
    helper.set_model_props(model, {"key": "value"})
    return model.SerializeToString()


def plain(value):
    return [plain(item) for item in value] if isinstance(value, list) else (value.dtype, value.tolist())


def test_a_session_describes_itself_as_onnx_runtime_does(tmp_path):
    (tmp_path / "m.onnx").write_bytes(example())

    def describe(runtime):
        options = runtime.SessionOptions()
        options.add_free_dimension_override_by_name("n", 1)
        session = runtime.InferenceSession(tmp_path / "m.onnx", options, ["CPUExecutionProvider"])
        ports = session.get_inputs() + session.get_outputs()[:1] + session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return (
            [(port.name, port.type, port.shape) for port in ports],
            [port.type for port in session.get_outputs()],
            [getattr(meta, name) for name in dir(meta) if name[0] != "_"],
            (session.get_providers(), session.get_provider_options(), session._model_path),
        )

    assert describe(ort) == describe(onnxruntime)


@pytest.mark.parametrize("names", [None, [], ["z", "y", "z"]])
def test_results_are_those_of_onnx_runtime(names):
    sessions = [runtime.InferenceSession(example()) for runtime in (ort, onnxruntime)]
    for more in ({}, {"x": [[3, 4]], "shape": [-1]}, {"w": np.float32([5, 6])}, {"maybe": np.ones(2)}, {}):
        ours, theirs = (plain(session.run(names, FEED | more)) for session in sessions)
        assert ours == theirs


@BOTH
def test_a_scalar_may_come_as_an_array_of_one(runtime):
    model = make_model(make_node("Mul", ["x", "rate"], ["y"]), {"x": np.array([1, 2]), "rate": np.array(0)})
    session = runtime.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": [1, 2], "rate": np.array([8])})[0].tolist() == [8, 16]


def test_threads_may_override_an_initialiser_at_once():
    session = ort.InferenceSession(example())

    def first(number):
        return session.run(["y"], FEED | ({"w": [number, 0]} if number % 2 else {}))[0][0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first, range(40))) == [1 + (number if number % 2 else 10) for number in range(40)]


@pytest.mark.parametrize(("runtime", "kinds"), [(ort, errors), (onnxruntime, their_errors)], ids=["diabolo", "theirs"])
def test_failures_raise_what_onnx_runtime_raises(runtime, kinds, tmp_path):
    session, stopped = runtime.InferenceSession(example()), runtime.RunOptions()
    stopped.terminate = True
    for kind, attempt in [
        (ValueError, lambda: session.run(None, {})),
        (kinds.InvalidArgument, lambda: session.run(None, FEED | {"other": FEED["x"]})),
        (kinds.InvalidArgument, lambda: session.run(["other"], FEED)),
        (kinds.InvalidArgument, lambda: session.run(None, FEED | {"x": np.ones((1, 2))})),
        (kinds.InvalidArgument, lambda: session.run(None, FEED | {"w": np.ones(2)})),
        (kinds.InvalidArgument, lambda: session.run(None, FEED | {"x": np.float32([1, 2])})),
        (kinds.Fail, lambda: session.run(None, FEED | {"shape": [5]})),
        (kinds.Fail, lambda: session.run(None, FEED, stopped)),
        (kinds.NoSuchFile, lambda: runtime.InferenceSession(tmp_path / "absent.onnx")),
        (kinds.InvalidProtobuf, lambda: runtime.InferenceSession(b"not a model")),
        (TypeError, lambda: runtime.InferenceSession(3)),
        (AttributeError, lambda: setattr(runtime.SessionOptions(), "threads", 2)),
    ]:
        with pytest.raises(kind):
            attempt()


def test_terminate_ends_a_run_under_way():
    names = [helper.make_empty_tensor_value_info(name) for name in "ics"]
    loop = make_node("Loop", ["", "", "x"], ["y"], body=helper.make_graph([], "body", names, names[1:]))
    feed, options = {"x": np.float32([1])}, ort.RunOptions()
    session = ort.InferenceSession(make_model(loop, feed).SerializeToString())
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, feed, options)


@BOTH
def test_values_and_bindings_share_the_callers_memory(runtime):
    session, x, y = runtime.InferenceSession(example()), np.float32([[1, 2]]), np.zeros((1, 2), np.float32)
    (z,) = session.run_with_ort_values(
        ["z"],
        {name: runtime.OrtValue.ortvalue_from_numpy(FEED[name]) for name in ("x", "shape")}
        | {"items": sequence_value(runtime)},
    )
    assert (z.shape(), z.data_type(), z.element_type(), z.numpy().tolist()) == ([2], "tensor(float)", 1, [11, 22])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("shape", FEED["shape"])
    binding.bind_ortvalue_input("items", sequence_value(runtime))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
    assert y.tolist() == [[13, 24]]
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[13, 24], [[13, 24]]]


def sequence_value(runtime):
    feed = {"x": np.array([3, 4])}
    model = make_model(make_node("SequenceConstruct", ["x"], ["s"]), feed).SerializeToString()
    values = {"x": runtime.OrtValue.ortvalue_from_numpy(feed["x"])}
    return runtime.InferenceSession(model).run_with_ort_values(None, values)[0]


def test_options_are_honoured_or_refused(tmp_path):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([1, 1])))
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(example(), options, [("CUDAExecutionProvider", {"device_id": 0})])
    session.run_async(["z"], FEED, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=60)
    assert (outputs[0].tolist(), rest) == ([2, 3], ["mine", ""])
    assert [event["name"] for event in json.loads((tmp_path / session.end_profiling()).read_text())] == ["model_run"]
    assert ort.InferenceSession(tmp_path / "saved.onnx").run(["z"], FEED)[0].tolist() == [2, 3]
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    for attempt in (
        lambda: ort.InferenceSession(example(), options),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: ort.RunOptions().add_active_adapter(None),
    ):
        with pytest.raises(errors.NotImplemented):
            attempt()


def test_ports_say_what_kind_they_are_and_unpack_as_three():
    model = diabolo.load(example())
    assert [(name, info.is_sequence, info.is_optional) for info in model.inputs[1:] for name, _, _ in [info]] == [
        ("shape", False, False),
        ("items", True, False),
        ("maybe", False, True),
    ]
    assert diabolo.load(example(ir_version=3)).overridable == []
    with pytest.raises(diabolo.Error, match="cancel must be a function"):
        load(onnx.load_from_string(example())).run(FEED, cancel=True)


def test_the_back_end_runs_a_node_on_a_sequence():
    items = [np.float32([1]), np.float32([2, 3])]
    assert diabolo.backend.run_node(make_node("SequenceAt", ["s", "i"], ["y"]), [items, 1])[0].tolist() == [2, 3]


# The voice detector is installed without the packages that serve transcription. It hears two seconds of vowels.
CLIENT = """
import importlib.metadata, importlib.util, json, sys
from unittest.mock import MagicMock
import numpy as np

if sys.argv[1] == "diabolo":
    import diabolo.onnxruntime
    diabolo.onnxruntime.install()
    import onnxruntime.capi._pybind_state
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    assert importlib.util.find_spec("onnxruntime")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
for name in ("av", "ctranslate2", "huggingface_hub", "tokenizers", "tqdm", "tqdm.auto"):
    sys.modules[name] = MagicMock()
from faster_whisper import vad

t = np.arange(32000) / 16000
pitch = 130 + 25 * np.sin(5 * t) - 10 * t
formants = (550 + 220 * np.sin(17 * t), 1500 + 500 * np.sin(11 * t), 2600)
phase = 2 * np.pi * np.cumsum(pitch) / 16000
voice = sum(np.sin(k * phase) / k * sum(1 / (1 + ((k * pitch - f) / 70) ** 2) for f in formants) for k in range(1, 30))
sound = np.pad(voice * np.sin(11 * t) ** 2, (16384, 17152)).astype(np.float32)
model = vad.get_vad_model()
spans = vad.get_speech_timestamps(sound, min_silence_duration_ms=200, speech_pad_ms=0)
print(json.dumps([type(model.session).__module__, model(sound).ravel().tolist(), spans]))
"""


def test_faster_whispers_voice_detector_runs_unmodified():
    ours, theirs = (
        json.loads(subprocess.run([sys.executable, "-c", CLIENT, name], check=True, stdout=subprocess.PIPE).stdout)
        for name in ("diabolo", "onnxruntime")
    )
    assert (ours[0].partition(".")[0], theirs[0].partition(".")[0]) == ("diabolo", "onnxruntime")
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)
    assert ours[2] == theirs[2] != []


@BOTH
def test_the_private_descriptions_are_there(runtime):
    session = runtime.InferenceSession(example())
    assert [port.name for port in session._inputs_meta] == ["x", "shape", "items", "maybe"]
    assert [port.name for port in session._outputs_meta] == ["y", "z", "more", "has"]


def test_bytes_with_a_folder_of_external_data_name_the_remedy(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(example()), path, save_as_external_data=True, size_threshold=0)
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    with pytest.raises(errors.NotImplemented, match="its path instead of its bytes"):
        ort.InferenceSession(path.read_bytes(), options)
    assert ort.InferenceSession(path, options).run(["y"], FEED)[0].tolist() == [[11, 22]]
