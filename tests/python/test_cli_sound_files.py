"""FLAC, Ogg and MP3 through the command: whole files keep their length and tags, and others are refused."""

import struct
import subprocess

import numpy as np
import pytest

from command_line import identity, wav_bytes
from conftest import ROOT
from test_cli_sound import MONO, chunk, chunks_of, gain, noise, read_wav, riff

# ffmpeg 5.1 and LAME 3.100 made these of sweep(), the first two into a pipe. three.ogg has tones of 0.1, 0.2 and 0.3.
# LAME made stereo.mp3 of two other sweeps, at 44.1 kHz.
MADE = ROOT / "tests" / "files" / "sound"
FORMATS = ["flac", "ogg", "opus", "mp3"]


def sweep(frames=6400, rate=16000):
    time = np.arange(frames) / rate
    return np.round(0.4 * np.sin(2 * np.pi * (200 + 900 * time) * time) * 32768)[:, None] / 32768


def made(name):
    return (MADE / name).read_bytes()


@pytest.fixture
def convert(shell):
    shell.model(identity(MONO))

    def convert(content, to="wav", *options):
        (shell / "in").write_bytes(content)
        shell.ok("run", "model.onnx", "in", "-o", f"out.{to}", "--threads", 1, *options)
        return (shell / f"out.{to}").read_bytes()

    return convert


def snr(found, wanted):
    assert found.shape == wanted.shape
    return 10 * np.log10(np.sum(wanted**2) / (np.sum((found - wanted) ** 2) + 1e-30))


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("frames", [1, 5001])
def test_length_timing_and_channels_survive(convert, extension, frames):
    sound = np.hstack([sweep(frames), sweep(frames)[::-1]])
    content = convert(wav_bytes(sound), extension)
    rate, found, _ = read_wav(convert(content))
    assert rate == 16000 and found.shape == sound.shape and (frames == 1 or snr(found, sound) > 15)
    assert convert(wav_bytes(sound), extension) == content


@pytest.mark.parametrize("bits", [8, 16, 24])
def test_flac_keeps_the_depth(convert, rng, bits):
    sound = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (300, 2)) / 2 ** (bits - 1)
    assert convert(convert(wav_bytes(sound, bits=bits), "flac")) == wav_bytes(sound, bits=bits)


def test_a_depth_that_is_asked_for_must_fit(shell, convert):
    assert read_wav(convert(convert(wav_bytes(noise(9), bits=32, is_float=True), "flac")))[2] == (24, False)
    for to, name in (("x.flac", "float"), ("x.mp3", "16")):
        assert "cannot take effect" in shell.refused("run", "model.onnx", "in", "-o", to, "--sample-format", name)


@pytest.mark.parametrize(("extension", "rate", "held"), [("opus", 44100, 48000), ("mp3", 96000, 48000)])
def test_a_rate_that_a_format_lacks_is_resampled(shell, convert, extension, rate, held):
    (shell / "in.wav").write_bytes(wav_bytes(sweep(rate // 5, rate), rate))
    done = shell.call("run", "model.onnx", "in.wav", "-o", f"a.{extension}")
    assert done.returncode == 0 and f"resampled to {held} Hz" in done.stderr
    found_rate, found, _ = read_wav(convert((shell / f"a.{extension}").read_bytes()))
    assert found_rate == held and snr(found, sweep(held // 5, held)) > 15


def id3(*frames, padding=0):
    def size(count):
        return bytes(count >> shift & 127 for shift in (21, 14, 7, 0))

    body = b"".join(name + size(len(data)) + b"\0\0" + data for name, data in frames) + bytes(padding)
    return b"ID3\4\0\0" + size(len(body)) + body


TITLE = "Été 日本".encode()
COVER = b"\0image/jpeg\0\3\0" + b"\xff\xfb\x90\x00" * 300
ID3V2 = id3((b"TIT2", b"\3" + TITLE), (b"APIC", COVER), (b"TXXX", b"\3"), padding=50)
ID3V1 = b"TAG" + "Été".encode("latin-1").ljust(124, b"\0") + b"\xff"
APE = b"\1\0\0\0\0\0\0\0Title\0a" + b"APETAGEX" + struct.pack("<IIII8x", 2000, 47, 1, 0)


@pytest.mark.parametrize("name", ["piped.flac", "ffmpeg.mp3", "lame.mp3", "ffmpeg.opus"])
def test_files_of_other_programs_are_read_exactly(convert, name):
    plain = read_wav(convert(made(name)))[1]
    assert snr(plain, sweep()) > (80 if name.endswith("flac") else 15)
    before = b"" if name.endswith("opus") else ID3V2 + bytes(7)
    assert np.array_equal(read_wav(convert(before + made(name) + APE + ID3V1))[1], plain)


def test_an_mp3_without_a_header_is_read_to_its_end(convert):
    found = read_wav(convert(made("piped.mp3")))[1]
    assert len(found) % 576 == 0 and snr(found[1105:][:6400], sweep()) > 15


def test_speakers_have_one_order_in_all_formats(convert):
    for content in (made("three.ogg"), convert(made("three.ogg"), "opus")):
        assert np.allclose(read_wav(convert(content))[1].std(0) * 2**0.5, [0.1, 0.2, 0.3], atol=0.03)


@pytest.mark.parametrize("extension", FORMATS)
def test_tags_pass_between_formats(convert, extension):
    plain = chunks_of(wav_bytes(sweep(900)))
    for stored, title in ((TITLE, TITLE), ("Été".encode("latin-1"), "Été".encode())):
        tagged = riff(*map(chunk, plain, plain.values()), chunk(b"LIST", b"INFO" + chunk(b"INAM", stored + b"\0")))
        assert title in chunks_of(convert(convert(tagged, extension)))[b"LIST"]


def test_a_format_keeps_its_own_tags_whole(convert):
    assert convert(ID3V2 + made("lame.mp3"), "mp3").startswith(ID3V2)
    assert "Été".encode() in convert(made("piped.mp3") + ID3V1, "flac")
    flac, picture = made("piped.flac"), b"\6" + (32 + len(COVER)).to_bytes(3, "big") + bytes(28)
    picture += len(COVER).to_bytes(4, "big") + COVER
    copy = convert(flac[:42] + picture + flac[42:], "flac")
    assert picture in copy and np.array_equal(read_wav(convert(copy))[1], read_wav(convert(flac))[1])


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :]


@pytest.mark.parametrize("name", ["piped.flac", "lame.mp3", "ffmpeg.mp3", "ffmpeg.opus", "three.ogg"])
def test_cut_damaged_and_joined_files_are_refused(shell, name):
    shell.model(identity(MONO))
    content, kind = made(name), {"flac": "FLAC", "mp3": "MP3"}.get(name.split(".")[1], "Ogg")
    cases = [(content[:end], "cut") for end in (40, len(content) * 9 // 10, -1)]
    for broken, words in [*cases, (flipped(content, len(content) - 60), "damaged"), (content * 2, "")]:
        (shell / name).write_bytes(broken)
        message = shell.refused("run", "model.onnx", name, "-o", "out.wav")
        assert name in message and kind in message and words in message


@pytest.mark.parametrize("name", ["lame", "stereo"])
def test_an_mp3_whose_loudness_was_edited(convert, name):
    """`mp3gain -s s -g -4` made these copies, which have their old checksums and no tag."""
    loud, quiet = (read_wav(convert(made(f"{name}{end}.mp3")))[1] for end in ("", "-quiet"))
    assert snr(2 * quiet, loud) > 50


def test_a_file_cut_between_frames_is_refused(shell, convert):
    flac = convert(wav_bytes(np.zeros(9000)), "flac")
    ogg, mp3 = made("ffmpeg.opus"), made("lame.mp3")
    for content, mark in ((flac, b"\xff\xf8"), (ogg, b"OggS"), (mp3, mp3[:2])):
        (shell / "in").write_bytes(content[: content.rindex(mark)])
        assert "cut-off" in shell.refused("run", "model.onnx", "in", "-o", "new.wav")


@pytest.mark.parametrize("extension", ["flac", "mp3"])
def test_no_format_is_clipped(shell, extension):
    shell.model(gain(8))
    (shell / "in.wav").write_bytes(wav_bytes(sweep()))
    assert "in a WAV file" in shell.refused("run", "model.onnx", "in.wav", "-o", f"out.{extension}")


def test_pipes_carry_any_format(shell, convert):
    arguments = [shell.command, "run", "model.onnx", "-", "-o", "-", "--format", "mp3"]
    done = subprocess.run(arguments, cwd=shell.folder, input=made("piped.flac"), capture_output=True, check=True)
    assert done.stdout == convert(made("piped.flac"), "mp3")
