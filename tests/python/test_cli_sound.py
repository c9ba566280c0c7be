"""Sound through the command: an output has its input's rate, length, timing, channels and sample format."""

import struct
import subprocess

import numpy as np
import pytest
from onnx import helper

from command_line import identity, pixels, png_bytes, wav_bytes, whole
from conftest import make_model
from training_cases import metadata_of

node = helper.make_node
MONO = (1, 1, "T")
FORMATS = [(8, False), (16, False), (24, False), (32, False), (32, True), (64, True)]


def noise(frames, channels=1, seed=0):
    """Levels that every sample format holds."""
    return np.random.default_rng(seed).integers(-128, 128, (frames, channels)) / 128


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def riff(*chunks):
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


def chunks_of(content):
    assert content[:4] == b"RIFF" and struct.unpack_from("<I", content, 4)[0] == len(content) - 8
    found, at = {}, 12
    while at < len(content):
        name, size = struct.unpack_from("<4sI", content, at)
        found[name] = content[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    return found


def read_wav(content):
    """The rate, the samples as [frames, channels], and (bits, is_float)."""
    chunks = chunks_of(content)
    tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
    if tag == 3:
        samples = np.frombuffer(chunks[b"data"], f"<f{bits // 8}")
    else:
        levels = np.frombuffer(chunks[b"data"], np.uint8).reshape(-1, bits // 8) ^ np.uint8(128 * (bits == 8))
        samples = np.pad(levels, [(0, 0), (4 - bits // 8, 0)]).view("<i4") / 2**31
    return rate, samples.reshape(-1, channels), (bits, tag == 3)


def play(shell, sound, *options, **form):
    """read_wav() of what model.onnx makes of a file's content or of samples."""
    (shell / "in.wav").write_bytes(sound if isinstance(sound, bytes) else wav_bytes(sound, **form))
    shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav", "--threads", 1, *options)
    return read_wav((shell / "out.wav").read_bytes())


def refusal(shell, content, *options, to="out.wav"):
    (shell / "in.wav").write_bytes(content)
    return shell.refused("run", "model.onnx", "in.wav", "-o", to, *options)


def graph(nodes, shape=MONO, outputs=None, **weights):
    return make_model(nodes, {"x": (np.float32, shape)}, outputs, weights)


def tap(length, at=None):
    """A kernel that passes one sample, by default the middle one."""
    return np.eye(1, length, (length - 1) // 2 if at is None else at, np.float32)[None]


def gain(factor, shape=MONO):
    return graph(node("Mul", ["x", "k"], ["y"]), shape, k=np.float32(factor))


def filtered(taps, shape=MONO, **attributes):
    return graph(node("Conv", ["x", "w"], ["y"], **attributes), shape, w=tap(taps))


def codec(stride, rim=0, skip=False, shape=MONO, added=0):
    """Frames and their inverse, which together are the identity. The first loses `rim`, and the second adds `added`."""
    nodes = [
        node("Conv", ["x", "down"], ["frames"], strides=[stride]),
        node("ConvTranspose", ["frames", "up"], ["decoded"], strides=[stride]),
        node("Mean", ["decoded", "x" if skip else "decoded"], ["y"]),
    ]
    basis = np.eye(stride, dtype=np.float32)[:, None]
    down, up = (np.pad(basis, [(0, 0), (0, 0), (side, side)]) for side in (rim, added))
    return graph(nodes, shape, down=down, up=up)


def baked(model, length):
    """With its length in a constant, as exporters leave it."""
    model.graph.node[0].input[0] = "held"
    model.graph.node.insert(0, node("Reshape", ["x", "length"], ["held"]))
    model.graph.initializer.append(helper.make_tensor("length", 7, [3], [1, 1, length]))
    return model


def padded_codec():
    """Rounds an odd length up."""
    nodes = [
        node("Conv", ["x", "a"], ["t"], strides=[2], pads=[1, 1]),
        node("ConvTranspose", ["t", "b"], ["y"], strides=[2], pads=[1, 1]),
    ]
    return graph(nodes, a=np.concatenate([tap(3, 1), tap(3, 2)]), b=np.concatenate([tap(4, 1), tap(4, 2)]))


def odd_lengths():
    """Takes only 16k + 5 samples."""
    nodes = [
        node("Conv", ["x", "w"], ["t"], strides=[16]),
        node("ConvTranspose", ["t", "w"], ["u"], strides=[16]),
        node("Add", ["u", "x"], ["y"]),
    ]
    return graph(nodes, w=np.zeros((1, 1, 21), np.float32))


IDENTITIES = {
    "lost borders": filtered(6139),
    "an even kernel": filtered(10),
    "causal": graph(node("Conv", ["x", "w"], ["y"], pads=[8, 0]), w=tap(9, 8)),
    "an added rim": graph(node("ConvTranspose", ["x", "w"], ["y"]), w=tap(33)),
    "causal, losing its start": graph(node("Conv", ["x", "w"], ["y"]), w=tap(65, 64)),
    "causal, with an untrimmed end": graph(node("Conv", ["x", "w"], ["y"], pads=[64, 64]), w=tap(65, 64)),
    "an uneven rim": graph(node("ConvTranspose", ["x", "w"], ["y"]), w=tap(33, 5)),
    "fixed and causal": graph(node("Conv", ["x", "w"], ["y"]), (1, 1, 256), w=tap(65, 64)),
    "four axes": identity((1, 1, 1, "T")),
    "a skip": codec(64, skip=True),
    "a skip at an odd stride": codec(49, skip=True),
    "a dropped tail": codec(49),
    "a dropped tail and lost borders": codec(12, rim=7),
    "a dropped tail and an added rim": codec(14, added=5),
    "an added tail": padded_codec(),
    "lengths that are no multiples": odd_lengths(),
    "a least length": graph(
        [node("Conv", ["x", "w"], ["t"]), node("ConvTranspose", ["t", "w"], ["u"]), node("Add", ["u", "x"], ["y"])],
        w=np.zeros((1, 1, 300), np.float32),
    ),
    "fixed": identity((1, 1, 256)),
    "fixed, losing most": filtered(201, (1, 1, 256)),
    "fixed, losing half": filtered(129, (1, 1, 256)),
    "fixed, with strides": codec(12, rim=7, shape=(1, 1, 200)),
    "fixed in a constant": baked(filtered(31, (1, 1, 256)), 256),
    "fixed only in a constant": baked(identity(MONO), 16000),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_rate_length_and_timing_are_kept(shell, name):
    shell.model(IDENTITIES[name])
    sounds = {f"{frames}.wav": noise(frames, 1 + frames % 2) for frames in (1, 50, 256, 1023)}
    (shell / "in").mkdir()
    for file, sound in sounds.items():
        (shell / "in" / file).write_bytes(wav_bytes(sound))
    shell.ok("run", "model.onnx", "in", "-o", "out", "--threads", 1)
    for file, sound in sounds.items():
        assert (shell / "out" / file).read_bytes() == wav_bytes(sound), file


def stretch(up, down, rim=0, shape=MONO):
    """Takes every `down`th sample, and holds it for `up`."""
    nodes = [node("Conv", ["x", "a"], ["t"], strides=[down]), node("ConvTranspose", ["t", "b"], ["y"], strides=[up])]
    return graph(nodes, shape, a=tap(down, 0), b=np.pad(np.ones((1, 1, up), np.float32), [(0, 0), (0, 0), (rim, rim)]))


@pytest.mark.parametrize(
    ("up", "down", "rim", "shape"),
    [(3, 1, 0, MONO), (3, 1, 4, MONO), (1, 2, 0, MONO), (441, 160, 0, MONO), (3, 2, 0, MONO), (2, 1, 3, (1, 1, 90))],
)
def test_the_rate_changes_by_the_models_factor(shell, up, down, rim, shape):
    shell.model(stretch(up, down, rim, shape))
    sound = noise(1001)
    rate, found, _ = play(shell, sound)
    assert rate == 16000 * up // down
    assert np.array_equal(found, sound[::down].repeat(up, 0)[: -(-1001 * up // down)])


def test_a_cropped_filter_keeps_its_timing(shell):
    nodes = [node("Conv", ["x", "w"], ["t"], pads=[2, 2]), node("Slice", ["t", "start", "end", "axis"], ["y"])]
    bounds = {"start": np.int64([0]), "end": np.int64([-256]), "axis": np.int64([2])}
    shell.model(graph(nodes, w=np.full((1, 1, 5), 0.125, np.float32), **bounds))
    assert np.array_equal(play(shell, noise(300))[1].ravel(), np.convolve(noise(300).ravel(), [0.125] * 5, "same"))


def test_only_what_cannot_be_joined_is_too_long_for_memory(shell):
    shell.model(codec(4, skip=True))
    assert np.array_equal(play(shell, noise(64000), "--max-plan-bytes", 100_000)[1], noise(64000))
    shell.model(graph([node("Relu", ["x"], ["t"]), node("ReduceSum", ["t"], ["y"])]))
    assert "of 4 s, is too long" in refusal(shell, wav_bytes(noise(64000)), "--max-plan-bytes", 100_000, to="y.npy")


def test_a_decimating_filter_is_centred(shell):
    shell.model(filtered(31, strides=[2]))
    rate, found, _ = play(shell, noise(401))
    assert rate == 8000 and np.array_equal(found, noise(401)[::2])


def test_windows_join_to_one_whole_run(shell, rng):
    nodes = [
        node("Conv", ["x", "a"], ["t"], strides=[4], pads=[4, 4]),
        node("Tanh", ["t"], ["u"]),
        node("ConvTranspose", ["u", "b"], ["y"], strides=[4], pads=[2, 2]),
    ]
    a, b = (rng.normal(0, 0.2, (3, 1, taps)).astype(np.float32) for taps in (9, 8))
    model = shell.model(graph(nodes, (1, 1, 200), a=a, b=b))
    sound = noise(900)
    expected = whole(model, np.pad(np.float32(sound.T[None]), [(0, 0), (0, 0), (0, 100)]))[0].T[:900]
    assert np.abs(play(shell, sound, bits=32, is_float=True)[1] - expected).max() < 1e-5
    assert np.abs(shell.run("in.wav", to="out.npy")[0].T - expected).max() < 1e-5


def analyser(shape=MONO):
    """Gives the sound, a track of frames, and a summary."""
    nodes = [
        node("Conv", ["x", "w"], ["y"]),
        node("AveragePool", ["x"], ["track"], kernel_shape=[64], strides=[32]),
        node("ReduceSum", ["x"], ["sum"]),
    ]
    return graph(nodes, shape, ["y", "track", "sum"], w=tap(41))


def test_arrays_are_those_of_a_plain_run(shell):
    shell.model(analyser())
    sound = noise(500, 2)
    (shell / "in.wav").write_bytes(wav_bytes(sound))
    done = shell.call("run", "model.onnx", "in.wav", "-o", "y.wav", "track.npy", "sum.npy")
    assert done.returncode == 0 and "mean of them all" in done.stderr
    assert np.array_equal(read_wav((shell / "y.wav").read_bytes())[1], sound)
    mean = sound.mean(1)
    assert np.allclose(np.load(shell / "track.npy"), [[[mean[i : i + 64].mean() for i in range(0, 437, 32)]]])
    assert np.load(shell / "sum.npy").tolist() == [[[mean.sum()]]]
    assert np.array_equal(shell.run("in.wav", to="y.npy"), sound.T[:, None, 20:-20])
    assert "cancel" in refusal(shell, wav_bytes(noise(500) * [0.5, -0.5]), to="sum=sum.npy")
    assert "does not follow" in refusal(shell, wav_bytes(sound), to="sum=sum.wav")


def test_arrays_lose_what_padding_added(shell):
    shell.model(analyser((1, 1, 640)))
    (shell / "in.wav").write_bytes(wav_bytes(noise(320)))
    shell.ok("run", "model.onnx", "in.wav", "-o", "y.npy", "track.npy", "sum.npy")
    assert np.array_equal(np.load(shell / "y.npy"), noise(320).T[None])
    assert np.load(shell / "track.npy").shape == (1, 1, 9) and np.load(shell / "sum.npy").item() == noise(320).sum()
    assert "takes 640 samples and the sound has 641" in refusal(shell, wav_bytes(noise(641)), to="sum=sum.npy")


@pytest.mark.parametrize("shape", [(1, 2, "T"), ("N", "T", 2), ("T", 2), (1, "T"), ("T",), (1, 400, 1), None])
def test_stereo_is_kept(shell, shape):
    shell.model(identity(shape))
    assert np.array_equal(play(shell, noise(400, 2))[1], noise(400, 2))


def test_a_stereo_model_takes_mono_but_no_more(shell):
    shell.model(identity((1, 2, "T")))
    assert np.array_equal(play(shell, noise(40))[1], noise(40).repeat(2, 1))
    assert "takes 2 channels, and the sound has 6" in refusal(shell, wav_bytes(noise(40, 6)))


def test_speakers_and_tags_are_kept(shell):
    shell.model(identity(MONO))
    plain = chunks_of(wav_bytes(noise(40, 6), bits=24))
    pcm = bytes.fromhex("0100000000001000800000aa00389b71")
    form = b"\xfe\xff" + plain[b"fmt "][2:] + struct.pack("<HHI", 22, 24, 0x60F) + pcm
    tags = [chunk(b"INAM", "Été 1\0".encode()), chunk(b"ICOP", b"CC0\0")]
    play(shell, riff(chunk(b"fmt ", form), chunk(b"data", plain[b"data"]), chunk(b"LIST", b"INFO" + b"".join(tags))))
    found = chunks_of((shell / "out.wav").read_bytes())
    assert (found[b"fmt "], found[b"data"]) == (form, plain[b"data"]) and all(tag in found[b"LIST"] for tag in tags)


def timed_chunks(factor):
    return {
        b"id3 ": b"ID3 odd",
        b"bext": b"take 1".ljust(338, b"\0") + struct.pack("<QH", 2**33 * factor, 1) + bytes(254),
        b"cue ": struct.pack("<III4sIII", 1, 7, 10 * factor, b"data", 0, 0, 10 * factor),
        b"smpl": struct.pack("<15I", 0, 0, 62500 // factor, 60, 0, 0, 0, 1, 0, 7, 0, 4 * factor, 20 * factor - 1, 0, 0),
        b"LIST": b"adtl" + chunk(b"ltxt", struct.pack("<II12x", 7, 5 * factor)),
    }


@pytest.mark.parametrize("factor", [1, 2])
def test_chunks_that_stay_true_are_kept(shell, factor):
    shell.model(stretch(factor, 1))
    given = chunks_of(wav_bytes(noise(40))) | timed_chunks(1) | {b"iXML": b"<BWFXML/>"}
    assert np.array_equal(play(shell, riff(*map(chunk, given, given.values())))[1], noise(40).repeat(factor, 0))
    found = chunks_of((shell / "out.wav").read_bytes())
    assert timed_chunks(factor).items() <= found.items() and (b"iXML" in found) == (factor == 1)


def test_sounds_of_one_length_are_padded_together(shell):
    nodes = [node("Sub", ["x", "echo"], ["t"]), node("Conv", ["t", "w"], ["y"])]
    shell.model(make_model(nodes, dict.fromkeys(("x", "echo"), (np.float32, MONO)), None, {"w": tap(9)}))
    (shell / "echo.wav").write_bytes(wav_bytes(noise(90, seed=1) / 2))
    (shell / "in.wav").write_bytes(wav_bytes(noise(90, 2) / 2))
    arguments = ["run", "model.onnx", "in.wav", "echo.wav", "-o", "out.wav"]
    shell.ok(*arguments)
    assert np.array_equal(read_wav((shell / "out.wav").read_bytes())[1], (noise(90, 2) - noise(90, seed=1)) / 2)
    (shell / "echo.wav").write_bytes(wav_bytes(noise(90), 8000))
    assert '16000 Hz, and input "echo" at 8000' in shell.refused(*arguments)


def test_a_sound_may_go_beside_a_picture(shell):
    inputs = {"face": (np.float32, (1, 3, 4, 4)), "x": (np.float32, MONO)}
    shell.model(make_model(node("Identity", ["x"], ["y"]), inputs))
    (shell / "face.png").write_bytes(png_bytes(pixels(4, 4)))
    (shell / "in.wav").write_bytes(wav_bytes(noise(40), 8000, 24))
    shell.ok("run", "model.onnx", "face.png", "in.wav", "-o", "out.wav")
    assert (shell / "out.wav").read_bytes() == (shell / "in.wav").read_bytes()


@pytest.mark.parametrize(("bits", "is_float"), FORMATS)
def test_the_sample_format_is_kept_exactly(shell, rng, bits, is_float):
    is_wide = (bits, is_float) in ((32, False), (64, True))
    shell.model(identity(MONO, np.float64 if is_wide else np.float32))
    full = 2 ** (bits - 1)
    sound = rng.normal(0, 9, 301) if is_float else np.append(rng.integers(-full, full, 299), [-full, full - 1]) / full
    content = wav_bytes(sound, bits=bits, is_float=is_float)
    _, found, form = play(shell, content)
    assert form == (bits, is_float) and chunks_of((shell / "out.wav").read_bytes())[b"data"] == content[44:]
    assert np.array_equal(shell.run("in.wav", to="out.npy"), found.T[None])


def test_channels_that_are_the_same_give_the_array_of_one(shell):
    shell.model(identity(MONO))
    (shell / "in.wav").write_bytes(wav_bytes(noise(40).repeat(2, 1)))
    assert np.array_equal(shell.run("in.wav", to="out.npy"), noise(40).T[None])


@pytest.mark.parametrize("bits", [8, 16, 24])
def test_samples_are_rounded(shell, bits):
    shell.model(gain(0.9))
    step = 2.0 ** (1 - bits)
    assert (play(shell, np.array([1, -1, 6, -6]) * step, bits=bits)[1].ravel() / step).tolist() == [1, -1, 5, -5]


def test_peaks_are_clipped_until_that_distorts(shell):
    shell.model(gain(1.0625))
    assert np.array_equal(play(shell, noise(99))[1], np.clip(noise(99) * 1.0625, -1, 32767 / 32768))
    shell.model(gain(2))
    assert "--sample-format float" in refusal(shell, wav_bytes(noise(999) ** 7))
    shell.model(gain(32768))
    sound = np.pad(noise(99), [(0, 900), (0, 0)])
    assert "--sample-format float" in refusal(shell, wav_bytes(sound))
    assert np.array_equal(play(shell, sound, "--sample-format", "float")[1], sound * 32768)


def test_an_int16_output_is_pcm(shell):
    nodes = [node("Mul", ["x", "k"], ["t"]), node("Cast", ["t"], ["y"], to=5)]
    shell.model(graph(nodes, k=np.float32(32768)))
    assert np.array_equal(play(shell, noise(99))[1], noise(99))


@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.parametrize(("op", "words"), [("Div", "NaN"), ("Reciprocal", "infinity")])
def test_one_bad_output_stops_all(shell, op, words, is_float):
    nodes = [node("Identity", ["x"], ["good"]), node(op, ["x"] * (1 + (op == "Div")), ["bad"])]
    shell.model(graph(nodes, outputs=["good", "bad"]))
    message = refusal(shell, wav_bytes(np.zeros(50), bits=32, is_float=is_float), "bad.wav", to="good.wav")
    assert words in message and '"bad"' in message
    np.save(shell / "x.npy", np.zeros((1, 1, 50)))
    assert words in shell.refused("run", "model.onnx", "x.npy", "-o", "good.npy", "bad.wav", "--sample-rate", 8000)


def test_an_output_that_cannot_be_written_stops_all(shell):
    shell.model(graph([node("Identity", ["x"], ["a"]), node("Mul", ["x", "k"], ["b"])], MONO, "ab", k=np.float32(99)))
    assert "clipped" in refusal(shell, wav_bytes(noise(50)), "b.wav", to="a.wav")


SOUND = noise(101, 1)
FORM, DATA = (chunk(*entry) for entry in chunks_of(riff(wav_bytes(SOUND, bits=24)[12:] + b"\0")).items())
TAGS = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"a long enough title\0"))


def streamed(size, file_size=None, data=DATA[8:-1]):
    head = b"RIFF" + struct.pack("<I", min(size + 36, 2**32 - 1) if file_size is None else file_size) + b"WAVE"
    return head + FORM + b"data" + struct.pack("<I", size) + data


def rf64(file_size, size):
    sizes = chunk(b"ds64", struct.pack("<QQQI", file_size, size, size // 3, 0))
    return b"RF64\xff\xff\xff\xffWAVE" + sizes + FORM + b"data\xff\xff\xff\xff" + DATA[8:]


def rifx():
    form = struct.pack(">4sIHHIIHH", *struct.unpack("<4sIHHIIHH", FORM))
    data = np.frombuffer(DATA[8:-1], np.uint8).reshape(-1, 3)[:, ::-1].tobytes()
    return struct.pack(">4sI4s", b"RIFX", 340, b"WAVE") + form + struct.pack(">4sI", b"data", 303) + data + b"\0"


WHOLE_FILES = {
    "odd chunks": riff(chunk(b"JUNK", b"abc"), FORM, DATA, TAGS),
    "no padding": riff(FORM, DATA[:-1]),
    "an ID3 tag": riff(FORM, DATA) + b"TAG" + b"x" * 125,
    "zeros after": riff(FORM, DATA) + bytes(500),
    "RF64": rf64(376, 303),
    "RIFX": rifx(),
    "streamed, zeros": streamed(0, 0),
    "streamed, an empty file's header": streamed(0),
    "streamed, signed": streamed(0x7FFFFFFF),
    "streamed by ffmpeg": streamed(0xFFFFFFFF),
    "streamed by ffmpeg as RF64": rf64(0, 0),
    "streamed by sox": streamed(0x7FFFEFFF, data=DATA[8:]),
    "streamed by arecord": streamed(0x80000000),
    "streamed, then tags": streamed(0x7FFF0000) + TAGS,
}
BROKEN_FILES = [
    ("303 bytes, and 150", riff(FORM, DATA)[:194]),
    ("303 bytes, and 300", riff(FORM, DATA)[:-4]),
    ("303 bytes, and 150", rf64(376, 303)[:230]),
    ("303 bytes, and 150", rifx()[:194]),
    ("cut off before", riff(FORM, DATA)[:42]),
    ("within a sample", streamed(0xFFFFFFFF)[:-1]),
    ("unfinished", streamed(30)),
    ("several WAV files", riff(FORM, DATA) * 2),
    ("without samples", riff(FORM, chunk(b"data", b""), TAGS)),
    ("NaN", wav_bytes(np.array([0, np.nan]), bits=32, is_float=True)),
]


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_whole_and_streamed_files_are_read(shell, name):
    shell.model(identity(MONO))
    assert np.array_equal(play(shell, WHOLE_FILES[name])[1], SOUND)


@pytest.mark.parametrize(("words", "content"), BROKEN_FILES, ids=range(len(BROKEN_FILES)))
def test_broken_files_are_refused(shell, words, content):
    shell.model(identity(MONO))
    assert words in refusal(shell, content)


def test_the_padding_of_a_stream_is_no_sample(shell):
    shell.model(identity(MONO))
    content = wav_bytes(SOUND, bits=8)
    assert np.array_equal(play(shell, content[:40] + struct.pack("<I", 0x7FFFF000) + content[44:] + b"\0")[1], SOUND)


def test_pipes_carry_one_valid_file(shell):
    shell.model(identity(MONO))
    arguments = [shell.command, "run", "model.onnx", "/dev/stdin", "-o", "/dev/stdout", "--format", "wav"]
    done = subprocess.run(arguments, cwd=shell.folder, input=streamed(0xFFFFFFFF), capture_output=True, check=True)
    assert done.stdout.count(b"RIFF") == 1 and np.array_equal(read_wav(done.stdout)[1], SOUND)


@pytest.mark.parametrize("recorded", ["8000", "8000.0", "8 kHz"])
def test_sound_is_resampled_to_a_recorded_rate(shell, recorded):
    shell.model(identity((1, "T")), {"sample_rate": recorded})
    low, high = (np.sin(np.arange(999) * turn)[:, None] * np.hanning(999)[:, None] / 4 for turn in (0.3, 2.5))
    rate, found, _ = play(shell, low + high)
    assert rate == 16000 and np.abs(found - low).max() < 1e-3
    assert np.abs(play(shell, low + high, "--model-rate", 16000)[1] - low - high).max() < 1e-4
    assert np.array_equal(play(shell, SOUND, rate=8000)[1], SOUND)


def test_a_rate_can_be_stated(shell):
    shell.model(identity((1, "T")))
    assert play(shell, SOUND, "--sample-rate", 11025)[0] == 11025
    np.save(shell / "x.npy", SOUND.T)
    assert "--sample-rate" in shell.refused("run", "model.onnx", "x.npy", "-o", "out.wav")
    shell.ok("run", "model.onnx", "x.npy", "-o", "out.wav", "--sample-rate", 22050)
    assert (shell / "out.wav").read_bytes() == wav_bytes(SOUND, 22050)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in.wav -o out.wav --fit pad", "--fit cannot take effect"),
        ("in.wav -o out.wav --depth 16", "--depth cannot take effect"),
        ("in.wav -o out.wav --first-frame", "--first-frame cannot take effect"),
        ("x.npy -o out.npy --mean 1", "--mean cannot take effect"),
        ("in.wav -o out.npy --sample-rate 8000", "--sample-rate cannot take effect"),
        ("x.npy -o out.pb --sample-format 24", "--sample-format cannot take effect"),
        ("x.npy -o out.npy --model-rate 8000", "--model-rate cannot take effect"),
        ("x.npy -o out.npy --state auto", "--state cannot take effect"),
        ("in.wav -o out.npy --format wav", "contradicts"),
        ("in.wav -o out.flac --format wav", "contradicts"),
    ],
)
def test_what_cannot_take_effect_is_an_error(shell, arguments, words):
    shell.model(identity((1, "T")))
    (shell / "in.wav").write_bytes(wav_bytes(SOUND))
    np.save(shell / "x.npy", SOUND.T)
    assert words in shell.refused("run", "model.onnx", *arguments.split())


def test_train_resamples_as_run_does(shell):
    def save(folder, frames, *rates):
        (shell / folder).mkdir(exist_ok=True)
        for i, rate in enumerate(rates):
            (shell / folder / f"{i}.wav").write_bytes(wav_bytes(noise(frames, seed=i), rate))

    model = shell.model(stretch(2, 1, shape=("N", 1, "T")), {"sample_rate": "16000"})
    arguments = ["train", "model.onnx", "--inputs", "x", "--targets", "y", "--epochs", 1, "-o", "tuned.onnx"]
    save("x", 60, 48000, 48000)
    save("y", 20, 16000, 16000)
    assert 'y/0.wav: the sound is at 16000 Hz, and so lacks what output "y" is to add' in shell.refused(*arguments)
    save("y", 60, 48000, 48000)
    assert shell.call(*arguments).returncode == 0
    shell.model(model)
    save("y", 120, 96000, 96000)
    assert shell.call(*arguments).returncode == 0
    assert metadata_of(shell / "tuned.onnx")["diabolo.sample_rate"] == "48000"
