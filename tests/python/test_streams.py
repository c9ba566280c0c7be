"""Models that run frame by frame, from Python and through the command."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import diabolo
from command_line import identity, wav_bytes
from conftest import load, make_model
from test_cli_sound import graph, noise, read_wav

node = helper.make_node
F32 = np.float32


def streamed(stream, sound, piece):
    """Checks the latency on the way."""
    parts, given = [], 0
    for start in range(0, len(sound), piece):
        parts.append(stream.process(sound[start : start + piece]))
        given += len(parts[-1])
        assert not stream.rate or given + stream.latency >= min(start + piece, len(sound))
    return np.concatenate([*parts, stream.flush()])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 33, 1, 2), {"stft": (64, 32), "window": "sqrt-hann"}),
        ((1, 2, 1, 33), {"stft": (64, 16)}),
        (("N", 1, 31, 2), {"stft": "61,25"}),
        ((1, 33, "T", 2), {"stft": (64, 48)}),
        ((1, 2, 8, 33), {"stft": (64, 32)}),
        ((1, "T"), {"frame": 50}),
        (("N", 50), {"hop": 20}),
        ((1, 2, "T"), {"frame": 50, "hop": 25, "window": "hann"}),
    ],
)
def test_an_identity_gives_the_sound_back(shape, options):
    model = load(identity(shape), threads=1)
    for sound in (noise(1), noise(333, 2)):
        expected = sound.repeat(2, 1) if shape == (1, 2, "T") and len(sound) == 1 else sound
        found, rate = model.run_sound(sound, 8000, **options)
        assert rate == 8000 and found.shape == expected.shape and np.abs(found - expected).max() < 1e-5
    if shape != (1, 2, 8, 33):
        stream = model.stream(8000, 2, **options)
        results = [streamed(stream, sound, piece) for piece in (1, 47, 1000)]
        assert np.abs(results[0] - sound).max() < 1e-5 and all(np.array_equal(own, results[0]) for own in results)


def spectra(sound, size, hop, window):
    padded = np.pad(sound, (size - hop, size))
    return np.array([np.fft.rfft(padded[at : at + size] * window) for at in range(0, len(sound) + size - hop, hop)])


def sound_of(frames, length, size, hop, window):
    sums, cover = np.zeros((2, len(frames) * hop + size))
    for i, frame in enumerate(frames):
        sums[i * hop :][:size] += np.fft.irfft(frame) * window
        cover[i * hop :][:size] += window**2
    return sums[size - hop :][:length] / cover[size - hop :][:length]


def smoother(shape=(1, 17, 1, 2), state_shape=None):
    """A running mean of spectra, whose state looks like its result."""
    nodes = [node("Mean", ["x", "h"], ["y"]), node("Identity", ["y"], ["next"])]
    return make_model(nodes, {"x": (F32, shape), "h": (F32, state_shape or shape)}, ["y", "next"])


def test_each_channel_has_its_own_state(shell):
    shell.model(smoother(state_shape=("N", "F", 1, 2)))
    sound, window = noise(200, 2) / 2, np.hanning(33)[:-1] ** 0.5
    (shell / "in.wav").write_bytes(wav_bytes(sound, bits=32, is_float=True))
    for state in ("auto", "h=next"):
        shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav", "--stft=32,8", "--window=sqrt-hann", "--state", state)
        for found, channel in zip(read_wav((shell / "out.wav").read_bytes())[1].T, sound.T, strict=True):
            mean = 0
            means = [mean := (mean + frame) / 2 for frame in spectra(channel, 32, 8, window)]
            assert np.abs(found - sound_of(means, 200, 32, 8, window)).max() < 1e-5


def test_a_model_of_spectrograms_sees_its_neighbours():
    pool = node("AveragePool", ["x"], ["y"], kernel_shape=[3, 1], pads=[1, 0, 1, 0], count_include_pad=1)
    sound, window = noise(3000)[:, 0], np.hanning(9)[:-1]
    frames = np.pad(spectra(sound, 8, 4, window), [(1, 1), (0, 0)])
    expected = sound_of((frames[:-2] + frames[1:-1] + frames[2:]) / 3, len(sound), 8, 4, window)
    found, _ = load(graph(pool, (1, 5, "T", 2))).run_sound(sound, 8000, stft=(8, 4), max_memory=1)
    assert np.abs(found - expected).max() < 1e-5


def detector():
    """The running total of its frames' sums, over the rate. The state comes first."""
    nodes = [
        node("ReduceSum", ["x"], ["sum"]),
        node("Add", ["sum", "h"], ["total"]),
        node("Cast", ["sr"], ["rate"], to=1),
        node("Div", ["total", "rate"], ["y"]),
    ]
    return make_model(nodes, {"h": (F32, ("N", 1)), "x": (F32, ("N", "T")), "sr": (np.int64, ())}, ["y", "total"])


def test_values_have_a_row_for_each_hop(shell):
    shell.model(detector())
    sound = noise(100, 2)
    (shell / "in.wav").write_bytes(wav_bytes(sound, 8000))
    arguments = ["run", "model.onnx", "in.wav", "--frame", 40, "--hop", 32, "--state", "h=total", "-o"]
    done = shell.call(*arguments, "y.npy")
    assert done.returncode == 0 and "mean of them all" in done.stderr
    padded = np.pad(sound.mean(1), (8, 32))
    expected = np.cumsum([padded[at : at + 40].sum() for at in range(0, 100, 32)])[:, None] / 8000
    assert np.load(shell / "y.npy").shape == (4, 1) and np.allclose(np.load(shell / "y.npy"), expected)
    assert "ask for its values" in shell.refused(*arguments, "y.wav")
    stream = load(detector()).stream(8000, 2, input="x", state="auto", frame=40, hop=32)
    assert stream.rate == 0 and np.allclose(streamed(stream, sound, 7), expected)


def test_a_model_that_branches_on_its_rate_gets_no_higher_one():
    nodes = [node("Equal", ["sr", "known"], ["y"]), node("Neg", ["x"], ["unused"])]
    inputs = {"x": (F32, (1, 16)), "sr": (np.int64, (1,))}
    model = load(make_model(nodes, inputs, ["y", "unused"], {"known": np.int64(16000)}))
    for rate, rows in ((48000, [True] * 2), (16000, [True] * 6), (8000, [False] * 6)):
        assert model.run_sound(noise(96), rate, hop=16)[0].tolist() == rows


def cached(*nodes, **weights):
    nodes = [node("Concat", ["cache", "x"], ["all"], axis=1), *nodes]
    return make_model(nodes, {"x": (F32, (1, 16)), "cache": (F32, (1, "K"))}, ["y", "next"], weights)


def test_a_free_cache_takes_the_length_that_it_keeps():
    def part(start, end, name):
        return node("Slice", ["all", start, end, "axis"], [name])

    bounds = {"a": np.int64([-40]), "b": np.int64([-24]), "end": np.int64([2**40]), "axis": np.int64([1])}
    model = cached(node("Identity", ["x"], ["y"]), part("a", "end", "next"), **bounds)
    assert np.array_equal(load(model).run_sound(noise(99), 8000, state="auto")[0], noise(99))
    with pytest.raises(diabolo.Error, match="grows with every frame"):
        load(cached(node("Identity", ["x"], ["y"]), node("Identity", ["all"], ["next"]))).stream(8000, state="auto")


def test_context_is_heard_and_not_given_again():
    nodes = [node("Slice", ["x", "start", "end", "axis"], ["new"]), node("Tile", ["new", "times"], ["y"])]
    bounds = {"start": np.int64([10]), "end": np.int64([26]), "axis": np.int64([1])}
    for times in (1, 3):
        model = load(graph(nodes, (1, 26), times=np.int64([1, times]), **bounds))
        found, rate = model.run_sound(noise(64)[:, 0], 8000, hop=16)
        assert rate == 8000 * times and np.array_equal(found, np.tile(noise(64).reshape(4, 16), times).ravel())


def test_two_sounds_run_side_by_side():
    model = load(make_model(node("Sub", ["x", "echo"], ["y"]), dict.fromkeys(("x", "echo"), (F32, (1, 16)))))
    sound, echo = noise(50, 2), noise(40, seed=1)
    found, _ = model.run_sound(sound, 8000, inputs={"echo": (echo, 8000)}, frame=16)
    assert np.array_equal(found, sound - np.pad(echo, [(0, 10), (0, 0)]))
    assert np.array_equal(streamed(model.stream(8000, input=["x", "echo"]), sound, 9), sound[:, :1] - sound[:, 1:])


def test_a_stream_resamples():
    sound = np.sin(np.arange(9001) / 9) * np.hanning(9001)
    stream = load(identity((1, 33, 1, 2))).stream(44100, model_rate=16000, stft=(64, 32))
    stream.process(sound[:5000])
    stream.reset()
    found = streamed(stream, sound, 31)
    assert stream.rate == 44100 and np.abs(found - sound).max() < 1e-4
    assert np.array_equal(streamed(stream, sound, 9001), found)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("", 1, "--state auto"),
        ("--stft 32,16", 1, 'input "h" is given nothing'),
        ("--state auto", 1, "--stft"),
        ("--stft 64,16 --state auto", 1, "33 bins"),
        ("--stft 32,32 --state auto", 1, "leave gaps"),
        ("--stft 32,16 --state h=nothing", 1, '"nothing"'),
        ("--stft 32,16 --state h=y --state h=next", 1, "two states"),
        ("--stft 32,16 --state x=y --state h=next", 1, "no input is left"),
        ("--stft 32,16 --state h=y", 1, "it is a state"),
        ("--stft 32", 2, "512,256"),
        ("--stft 32,33", 2, "hop"),
        ("--stft 32,16 --hop 8", 2, "--hop cannot take effect"),
        ("--frame 0", 2, "--frame must be positive"),
        ("--window square", 2, "sqrt-hann"),
        ("--state h", 2, "INPUT=OUTPUT"),
    ],
)
def test_mistakes_are_named(shell, options, status, words):
    shell.model(smoother())
    (shell / "in.wav").write_bytes(wav_bytes(noise(50)))
    assert words in shell.refused("run", "model.onnx", "in.wav", "-o", "out.wav", *options.split(), status=status)


def test_gtcrn_follows_a_loop_over_onnx_runtime(models):
    time = np.arange(4000) / 16000
    sound = sum(np.sin(2 * np.pi * 150 * k * time) / k for k in range(1, 9)) / 8 + noise(4000)[:, 0] / 50
    peer, window = onnxruntime.InferenceSession(models / "gtcrn-simple.onnx"), np.hanning(513)[:-1] ** 0.5
    states, cleaned = {port.name: np.zeros(port.shape, F32) for port in peer.get_inputs()[1:]}, []
    for frame in spectra(sound, 512, 256, window):
        result, *values = peer.run(None, {"mix": F32(np.stack([frame.real, frame.imag], 1))[None, :, None], **states})
        states = dict(zip(states, values, strict=True))
        cleaned.append(result[0, :, 0] @ [1, 1j])
    model = diabolo.load(models / "gtcrn-simple.onnx", threads=1)
    found, _ = model.run_sound(sound, 16000, stft=(512, 256), window="sqrt-hann", state="auto")
    assert np.abs(found - sound_of(cleaned, 4000, 512, 256, window)).max() < 1e-4
