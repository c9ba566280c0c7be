"""Long sounds run in windows, which join to one whole run; and sounds at another rate are resampled."""

import numpy as np
import pytest
from onnx import helper

import diabolo
from command_line import identity, wav_bytes
from conftest import load
from test_cli_sound import IDENTITIES, MONO, gain, graph, noise, read_wav, stretch

node = helper.make_node
LENGTH = 30011


def weights(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def run_in_windows(model, sound, rate=16000, **options):
    return load(model, threads=1).run_sound(sound, rate, max_memory=1, **options)


def one_run(model, sound):
    """Each channel in turn, as frames x channels."""
    loaded = load(model, threads=1)
    return np.stack([loaded.run({"x": np.float32(channel[None, None])})["y"].ravel() for channel in sound.T], 1)


def network(*after, x="x", **more):
    """A strided and dilated filter that ends in "u", and then further nodes."""
    nodes = [
        node("Conv", [x, "a"], ["s"], strides=[4], pads=[4, 4]),
        node("Conv", ["s", "b"], ["t"], dilations=[9], pads=[18, 0]),
        node("Tanh", ["t"], ["v"]),
        node("ConvTranspose", ["v", "c"], ["u"], strides=[12], pads=[2, 2]),
    ]
    return nodes + list(after), {"a": weights(3, 1, 9), "b": weights(3, 3, 3), "c": weights(3, 1, 16), **more}


def test_a_bounded_reach_leaves_no_seams():
    nodes, constants = network(node("Identity", ["u"], ["y"]))
    model, sound = graph(nodes, **constants), noise(LENGTH, 2)
    found, rate = run_in_windows(model, sound)
    assert rate == 48000 and np.abs(found - one_run(model, sound)[: 3 * LENGTH]).max() < 1e-5


@pytest.mark.parametrize("name", [name for name in IDENTITIES if "fixed" not in name])
def test_windows_keep_the_timing(name):
    assert np.abs(run_in_windows(IDENTITIES[name], noise(LENGTH))[0] - noise(LENGTH)).max() < 1e-6


def test_values_are_joined_too():
    model = graph(node("Conv", ["x", "w"], ["y"], strides=[160]), w=weights(20, 1, 400))
    found, rate = run_in_windows(model, noise(LENGTH))
    expected = load(model).run({"x": np.float32(noise(LENGTH).T[None])})["y"]
    assert rate == 0 and found.shape == expected.shape and np.abs(found - expected).max() < 1e-4


def by_peak():
    peak = [node("Abs", ["u"], ["size"]), node("ReduceMax", ["size"], ["peak"])]
    nodes, constants = network(*peak, node("Div", ["u", "peak"], ["y"]))
    return graph(nodes, **constants)


def by_deviation():
    before = [
        node("ReduceMean", ["x"], ["mean"], axes=[2]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("ReduceL2", ["centred"], ["norm"], axes=[2]),
        node("Div", ["centred", "norm"], ["unit"]),
        node("Mul", ["unit", "k"], ["scaled"]),
    ]
    nodes, constants = network(node("Identity", ["u"], ["y"]), x="scaled", k=np.float32(50))
    return graph(before + nodes, **constants)


@pytest.mark.parametrize("make", [by_peak, by_deviation])
def test_a_model_that_normalises_hears_the_whole_sound(make):
    sound = noise(32000, 2) * np.linspace(0.01, 1, 32000)[:, None] * [1, 0.2] + 0.05
    assert np.abs(run_in_windows(make(), sound)[0] - one_run(make(), sound)).max() < 1e-4


def test_an_unbounded_reach_is_blended_unless_the_sound_fits():
    nodes = [node("InstanceNormalization", ["x", "one", "zero"], ["y"])]
    model, sound = graph(nodes, one=np.ones(1, np.float32), zero=np.zeros(1, np.float32)), noise(LENGTH)
    assert np.array_equal(load(model, threads=1).run_sound(sound, 16000)[0], one_run(model, sound))
    assert 0 < np.abs(run_in_windows(model, sound)[0] - one_run(model, sound)).max() < 0.1


def tone(frames, rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(frames) / rate) * np.sin(np.pi * np.arange(frames) / frames) ** 2


def test_a_model_that_keeps_the_rate_gives_the_sounds_own():
    found, rate = run_in_windows(identity(MONO), tone(88201, 44100), 44100, model_rate=16000)
    assert rate == 44100 and np.abs(found - tone(88201, 44100)).max() < 1e-4


def test_a_model_that_changes_the_rate_gives_its_own():
    found, rate = load(stretch(3, 1)).run_sound(tone(4411, 44100), 44100, model_rate=16000)
    assert rate == 48000 and len(found) == 4802 and np.abs(found[:4800:3] - tone(1600, 16000)).max() < 1e-3


def test_the_command_reads_and_writes_in_pieces_to_the_same_effect(shell):
    model, sound = shell.model(by_peak()), noise(150000, 2)
    (shell / "in.wav").write_bytes(wav_bytes(sound, 22050, 32, True))
    shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav", "--model-rate", 16000, "--max-memory", 1)
    rate, found, _ = read_wav((shell / "out.wav").read_bytes())
    expected = load(model).run_sound(sound, 22050, model_rate=16000)[0]
    assert rate == 48000 and np.abs(found - expected).max() < 1e-4


def test_samples_keep_their_kind():
    levels = np.arange(-300, 300, dtype=np.int16) * 100
    found, _ = load(gain(0.5)).run_sound(levels, 8000)
    assert found.dtype == np.int16 and np.array_equal(found, levels // 2)
    with pytest.raises(diabolo.Error, match="clipped"):
        load(gain(4)).run_sound(levels, 8000)
    assert np.array_equal(load(gain(4)).run_sound(levels, 8000, sample_format="float")[0], levels / 8192)


@pytest.mark.parametrize(
    ("samples", "rate", "options", "words"),
    [
        (np.zeros((2, 500)), 8000, {}, "transpose"),
        (np.zeros(9, np.int32), 8000, {}, "int32"),
        (np.zeros(0), 8000, {}, "some samples"),
        (np.full(9, np.nan), 8000, {}, "NaN"),
        (np.zeros(9), 0, {}, "the rate"),
        (np.zeros(9), 8000, {"model_rate": 1}, "factor of 256"),
    ],
)
def test_bad_sounds_are_refused(samples, rate, options, words):
    with pytest.raises(diabolo.Error, match=words):
        load(identity(MONO)).run_sound(samples, rate, **options)


def test_quantising_resamples(shell):
    nodes, constants = network(node("Identity", ["u"], ["y"]))
    shell.model(graph(nodes, **constants))
    (shell / "in").mkdir()
    for seed in range(4):
        (shell / "in" / f"{seed}.wav").write_bytes(wav_bytes(noise(900, seed=seed), 44100))
    done = shell.call("quantise", "model.onnx", "--inputs", "in", "-o", "int8.onnx", "--model-rate", 8000)
    assert done.returncode == 0, done.stderr
    assert diabolo.load(shell / "int8.onnx").metadata["diabolo.sample_rate"] == "8000"
    model = diabolo.load(shell / "model.onnx")
    model.set_metadata("sample_rate", "8000")
    assert diabolo.quantise(model, [(noise(900, seed=seed), 44100) for seed in range(4)]).examples == 4
