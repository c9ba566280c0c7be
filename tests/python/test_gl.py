"""What a user of the GL back end sees. tests/kernels checks its operators."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import diabolo
from command_line import pixels
from conftest import load, make_model, relative_error

FREE = {"x": (np.float32, ["n", 3, "h", "w"])}


@pytest.fixture
def network(rng):
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["wide"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["wide"], ["active"]),
        helper.make_node("ConvTranspose", ["active", "up"], ["y"], strides=[2, 2]),
    ]
    shapes = {"w": (6, 3, 3, 3), "b": (6,), "up": (6, 3, 2, 2)}
    return make_model(nodes, FREE, None, {name: rng.normal(0, 0.3, s).astype(np.float32) for name, s in shapes.items()})


@pytest.fixture
def mixed():
    nodes = [
        helper.make_node("Tanh", ["x"], ["a"], "first"),
        helper.make_node("CumSum", ["a", "axis"], ["b"], "running"),
        helper.make_node("Mul", ["a", "b"], ["y"], "last"),
    ]
    return make_model(nodes, {"x": (np.float32, [1, 3, 8, 8])}, None, {"axis": np.int64(2)})


def picture(rng, height=16, width=24):
    return {"x": rng.random((1, 3, height, width), np.float32)}


def work_done(model):
    return model.gpu["programs_compiled"], model.gpu["weights_uploaded"]


def assert_agrees(model, other, feed, bound=1e-5):
    assert relative_error(model.run(feed)["y"], other.run(feed)["y"]) <= bound


def test_programs_and_weights_serve_later_runs_and_other_sizes(network, rng):
    model, plain = load(network, backend="gl"), load(network, backend="reference")
    assert plain.gpu is None and model.gpu["precision_bits"] == 24
    assert model.plan(picture(rng)) > 0 and work_done(model) == (0, 0)
    assert_agrees(model, plain, picture(rng))
    programs, weights = work_done(model)
    assert programs > 0 and weights == 3
    for size in [(16, 24), (40, 64), (8, 16), (16, 24)]:
        assert_agrees(model, plain, picture(rng, *size))
    assert work_done(model) == (programs, weights)

    for each in (model, plain):
        each.set_variable("b", np.ones(6, np.float32))
    for _ in range(2):
        assert_agrees(model, plain, picture(rng))
        assert work_done(model) == (programs, 2 * weights)


def test_a_model_runs_with_what_it_has_learned(network, rng):
    model, plain, feed = load(network, backend="gl"), load(network), picture(rng)
    before = model.run(feed)["y"]
    with pytest.warns(diabolo.ModelWarning, match="training runs on the CPU"):
        for each in (model, plain):
            diabolo.Trainer(each, loss="mse", optimizer=diabolo.SGD(lr=0.1)).step(feed, {"y": np.zeros_like(before)})
    assert relative_error(model.run(feed)["y"], before) > 1e-3
    assert_agrees(model, plain, feed)


def test_nodes_that_differ_only_in_epsilon_share_a_program(rng):
    x, epsilons = rng.normal(size=(2, 3, 4, 5)).astype(np.float32), [1e-12, 1.001e-12]
    terms = {"one": np.ones(3, np.float32), "zero": np.zeros(3, np.float32)}
    terms |= {"mean": terms["zero"], "var": terms["zero"]}
    nodes = [helper.make_node("BatchNormalization", ["x", *terms], [str(e)], epsilon=e) for e in epsilons]
    both = load(make_model(nodes, {"x": x}, [str(e) for e in epsilons], terms), backend="gl")
    for y, epsilon in zip(both.run({"x": x}).values(), epsilons, strict=True):
        assert relative_error(y, x / np.sqrt(epsilon)) < 1e-6
    one = load(make_model(nodes[0], {"x": x}, None, terms), backend="gl")
    one.run({"x": x})
    assert both.gpu["programs_compiled"] == one.gpu["programs_compiled"]


def test_names_never_enter_a_shader(network, rng, tmp_path):
    """Mesa writes out each shader that it is given."""
    for node in network.graph.node:
        node.name = "telltale */ }\n#error"
    network.graph.initializer[0].name = network.graph.node[0].input[1] = "telltale %s %i"
    (tmp_path / "model.onnx").write_bytes(network.SerializeToString())
    run = "import diabolo, numpy; diabolo.load('model.onnx', backend='gl').run({'x': numpy.ones((1, 3, 8, 8), 'f')})"
    settings = {"MESA_SHADER_CAPTURE_PATH": str(tmp_path), "MESA_SHADER_CACHE_DISABLE": "true"}
    subprocess.run([sys.executable, "-c", run], cwd=tmp_path, env=os.environ | settings, check=True)
    shaders = [path.read_text() for path in tmp_path.glob("*.shader_test")]
    if not shaders:
        pytest.skip("the driver is not Mesa")
    assert len(shaders) > 2 and not any("telltale" in shader for shader in shaders)


def test_profile_says_what_runs_on_the_cpu_and_why(mixed, rng):
    model, feed = load(mixed, backend="gl"), picture(rng, 8, 8)
    assert_agrees(model, load(mixed), feed)
    steps = model.profile(feed)
    assert [(step["name"], step["reason"]) for step in steps if step["backend"] != "gl"] == [
        ("running", "the operator has no shader")
    ]
    assert [step["name"] for step in steps if step["backend"] == "gl" and step["flops"]] == ["first", "last"]
    assert all(step["seconds"] > 0 for step in steps)
    # Tanh's result stays on the GPU for the Mul.
    assert [step["kernel"] for step in steps].count("upload") == 2


def test_threads_share_a_model(network, rng):
    model, plain = load(network, backend="gl"), load(network)
    feeds = [picture(rng, 8 + i % 11) for i in range(44)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda feed: assert_agrees(model, plain, feed), feeds))


def test_the_texture_limit_can_be_forced_down(network, rng, monkeypatch):
    monkeypatch.setenv("DIABOLO_GL_TEXTURE_LIMIT", "256")
    model, feed = load(network, backend="gl"), picture(rng, 300, 700)
    assert model.gpu["texture_limit"] == 256
    assert_agrees(model, load(network), feed)
    assert max(step["tasks"] for step in model.profile(feed)) > 1
    monkeypatch.setenv("DIABOLO_GL_TEXTURE_LIMIT", "small")
    with pytest.raises(diabolo.Error, match='DIABOLO_GL_TEXTURE_LIMIT is "small"'):
        load(network, backend="gl")


def test_a_tensor_beyond_all_layers_is_left_to_the_cpu(network, rng, monkeypatch):
    monkeypatch.setenv("DIABOLO_GL_TEXTURE_LIMIT", "16")
    model, feed = load(network, backend="gl"), picture(rng, 100, 100)
    assert_agrees(model, load(network), feed)
    assert {step["reason"] for step in model.profile(feed)} == {None, "it has a tensor too large for the GPU"}


def test_a_half_precision_device_is_reported(network, rng, monkeypatch):
    monkeypatch.setenv("DIABOLO_GL_HALF", "1")
    with pytest.warns(diabolo.ModelWarning, match="half-precision GPU"):
        model = load(network, backend="gl")
    feed = picture(rng)
    assert model.gpu["precision_bits"] == 11
    assert 1e-5 < relative_error(model.run(feed)["y"], load(network).run(feed)["y"]) < 5e-3


def test_the_command_runs_inspects_and_profiles(shell, network, mixed):
    shell.model(network)
    on_gpu, on_cpu = (shell.run(pixels(20, 30), "--backend", name, to="out.npy") for name in ("gl", "cpu"))
    assert relative_error(on_gpu, on_cpu) < 1e-5
    assert "100.00% of the FLOPs\nOn the CPU: nothing" in shell.ok("inspect", "model.onnx", "--backend", "gl")
    shell.model(mixed)
    listed = shell.ok("inspect", "model.onnx", "--backend", "gl").split("On the CPU:")[1]
    assert " ".join(listed.split()) == "CumSum running the operator has no shader"
    report = json.loads(shell.ok("bench", "model.onnx", "--backend", "gl", "--profile", "--json", "--seconds", 0.01))
    assert report["gpu"] and {step["reason"] for step in report["steps"]} == {None, "the operator has no shader"}


@pytest.mark.parametrize("lack", ["library", "driver"])
def test_without_gl_asking_for_it_fails_and_the_cpu_works(shell, network, lack):
    shell.model(network)
    np.save(shell / "x.npy", np.ones((1, 3, 4, 4), np.float32))
    for name in ("libEGL.so", "libEGL.so.1"):
        (shell / name).touch()
    # Empty files hide the real library from the loader, and an empty list hides the drivers from that.
    hidden = {"LD_LIBRARY_PATH": str(shell.folder)} if lack == "library" else {"__EGL_VENDOR_LIBRARY_FILENAMES": ""}
    words = ("run", "model.onnx", "x.npy", "-o", "y.npy")
    message = shell.refused(*words, "--backend", "gl", env=os.environ | hidden)
    assert "needs OpenGL ES 3.0" in message and ("not installed" if lack == "library" else "no driver") in message
    assert shell.call(*words, env=os.environ | hidden).returncode == 0


FORKS = """
import os, signal, sys, numpy, diabolo
x = {"x": numpy.ones((1, 3, 16, 16), "float32")}
model = diabolo.load(sys.argv[1], backend="gl")
y = model.run(x)["y"]
if not os.fork():
    signal.alarm(60)
    other = {"x": numpy.ones((1, 3, 8, 8), "float32")}
    for use in (lambda: model.run(x), lambda: model.run(other), lambda: diabolo.load(sys.argv[1], backend="gl")):
        try:
            use()
        except diabolo.Error as error:
            print(error)
    del model
    sys.exit(not numpy.allclose(diabolo.load(sys.argv[1]).run(x)["y"], y, atol=1e-5))
sys.exit(os.wait()[1] != 0 or not numpy.array_equal(model.run(x)["y"], y))
"""


def test_a_forked_child_gets_an_error_and_keeps_the_cpu(network, tmp_path):
    path = tmp_path / "network.onnx"
    path.write_bytes(network.SerializeToString())
    done = subprocess.run([sys.executable, "-c", FORKS, path], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("forked after its parent used it") == 3
