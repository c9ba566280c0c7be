"""What a user of the back end "gpu" sees. tests/kernels checks its operators."""

import json
import os
import pty
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_empty_tensor_value_info, make_graph, make_node

import diabolo
import diabolo.onnxruntime as ort
from command_line import FREE, as_input, conv, layers, pixels, up
from conftest import load, make_model, relative_error
from training_cases import PAIRS, blocks, read_log, save_pairs, segmenter
from training_reference import assert_all_close


@pytest.fixture
def network():
    return layers(FREE, conv(8), up(3))


def picture(height=16, width=24):
    return {"x": as_input(pixels(height, width))}


def assert_agrees(model, other, feed, bound=1e-5):
    assert relative_error(model.run(feed)["y"], other.run(feed)["y"]) <= bound


def test_a_later_run_compiles_nothing_and_moves_only_its_tensors(network):
    model, plain, feed = load(network, backend="gpu"), load(network), picture()
    assert model.plan(feed) > 0 and model.gpu["programs_compiled"] == 0
    assert_agrees(model, plain, feed)
    before, y = model.gpu, model.run(feed)["y"]
    change = {key: model.gpu[key] - before[key] for key in before if key != "name" and model.gpu[key] != before[key]}
    assert change == {"submissions": 1, "bytes_uploaded": feed["x"].nbytes, "bytes_downloaded": y.nbytes}


def test_names_never_enter_a_shader():
    """Shaders are shared by their text, so nodes that differ only in their names must add none."""

    def compiled(*names):
        nodes = [make_node("Conv", ["x", f"w {name}"], [name], name) for name in names]
        weights = {f"w {name}": np.full((4, 3, 3, 3), i + 1, np.float32) for i, name in enumerate(names)}
        model = load(make_model(nodes, picture(), names, weights), backend="gpu")
        model.run(picture())
        return model.gpu["programs_compiled"]

    assert compiled("*/ }\n fn main", "%s %n", "plain") == compiled("plain")


def test_a_tensor_past_the_binding_limit_is_split():
    """It has 134 MB, and WebGPU promises bindings of 128 MiB."""
    feed = {"rows": np.arange(8200, dtype="f")[:, None], "columns": np.arange(4096, dtype="f")[None] / 4096}
    nodes = [make_node("Add", list(feed), ["table"]), make_node("Gather", ["table", "at"], ["y"])]
    feed["at"] = np.array([0, 8191, 8192, 8199])
    model = load(make_model(nodes, feed), backend="gpu")
    np.testing.assert_array_equal(model.run(feed)["y"], feed["rows"][feed["at"]] + feed["columns"])
    assert model.gpu["bytes_downloaded"] < 1e6


def test_threads_share_models_and_load_their_own(network):
    shared, plain = load(network, backend="gpu"), load(network)

    def work(i):
        assert_agrees(shared if i % 8 else load(network, backend="gpu"), plain, picture(8 + i % 3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))


def test_a_callback_may_use_the_model_and_cancel_the_run():
    """Python calls back only once a run has taken a while, so this one has no end."""
    ports = [make_empty_tensor_value_info(name) for name in ("i", "go", "a", "b")]
    body = make_graph([make_node("Tanh", ["a"], ["b"])], "body", ports[:3], [ports[1], ports[3]])
    feed = {"turns": np.array(2), "x": np.ones(4, "f")}
    model, seen = load(make_model(make_node("Loop", ["turns", "", "x"], ["y"], body=body), feed), backend="gpu"), []
    with pytest.raises(diabolo.Error, match="cancelled"):
        model.run(feed | {"turns": np.array(2**62)}, cancel=lambda: not seen.append(model.run(feed)["y"]))
    np.testing.assert_allclose(seen, [np.tanh(np.tanh(feed["x"]))], rtol=1e-5)


def test_fast_precision_stays_close():
    network = layers(("N", 3, "H", "W"), conv(64), conv(64))
    assert_agrees(load(network, backend="gpu", precision="fast"), load(network), picture(), 1e-2)


def test_the_commands_run_on_it_and_name_the_adapter(shell, network):
    gpu = load(shell.model(network), backend="gpu").gpu
    assert gpu["is_software"] == gpu["name"].endswith(" (software)") == ("llvmpipe" in gpu["name"])
    on_gpu, on_cpu = (shell.run(pixels(20, 30), "--backend", name, to="out.npy") for name in ("gpu", "cpu"))
    assert relative_error(on_gpu, on_cpu) < 1e-5
    bench = ("bench", "model.onnx", "--backend", "gpu", "--seconds", 0.01, "--shape", "1x3x8x8")
    assert gpu["name"] in shell.ok(*bench)
    report = json.loads(shell.ok(*bench, "--profile", "--json"))
    assert report["gpu"] == gpu["name"] and {step["backend"] for step in report["steps"]} == {"gpu"}

    (shell / "test_data_set_0").mkdir()
    for name, value in (("input_0", as_input(pixels(20, 30))), ("output_0", on_cpu)):
        (shell / "test_data_set_0" / f"{name}.pb").write_bytes(numpy_helper.from_array(value).SerializeToString())
    ours, theirs = pty.openpty()
    subprocess.run([shell.command, "check", shell.folder, "--backend", "gpu"], stdout=theirs, stderr=theirs, check=True)
    assert (gpu["name"] in os.read(ours, 4096).decode()) == gpu["is_software"]
    assert "--backend gpu cannot" in shell.refused(
        "quantise", "model.onnx", "--inputs", ".", "-o", "small.onnx", "--backend", "gpu", status=2
    )


def test_inspect_says_what_runs_on_the_cpu_and_why(shell):
    nodes = [make_node("Tanh", ["x"], ["a"]), make_node("Det", ["a"], ["b"], "odd"), make_node("Exp", ["b"], ["y"])]
    feed = {"x": np.eye(3, dtype="f")[None]}
    model = load(shell.model(make_model(nodes, feed)), backend="gpu")
    assert_agrees(model, load(make_model(nodes, feed)), feed)
    report, listed = shell.ok("inspect", "model.onnx", "--backend", "gpu").split("On the CPU:")
    assert f"GPU: {model.gpu['name']}\nOn the GPU: " in report
    assert " ".join(listed.split()) == "Det odd the operator has no shader"


def test_the_command_trains_as_on_the_cpu(shell):
    shell.model(segmenter(2))
    save_pairs(shell)
    losses = []
    for backend in ("cpu", "gpu"):
        told = shell.ok(*PAIRS, "--epochs", 2, "--backend", backend)
        losses.append([row["loss"] for row in read_log(shell)])
    assert "The GPU is " in told and losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_fit_trains_as_on_the_cpu():
    pictures, labels = blocks(6, 2, 16)
    models = [load(segmenter(2), backend=backend) for backend in ("gpu", "cpu")]
    for model in models:
        diabolo.Trainer(model, optimizer=diabolo.SGD(0.1), loss="cross-entropy").fit(
            list(pictures), list(labels), epochs=2
        )
    assert models[0].gpu["submissions"] > 0
    assert_all_close(*(model.variables() for model in models), 1e-4)


def test_it_is_onnx_runtimes_webgpu_provider(network):
    cpu, gpu = "CPUExecutionProvider", "WebGpuExecutionProvider"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        session = ort.InferenceSession(network.SerializeToString(), providers=[gpu, cpu])
    assert gpu in ort.get_available_providers() and session.get_providers() == [gpu, cpu]
    (y,) = session.run(None, picture())
    assert session._diabolo.gpu["submissions"] > 0
    session.set_providers(ort.get_available_providers())
    assert session.get_providers() == [cpu] and relative_error(y, session.run(None, picture())[0]) < 1e-5
