"""Long sounds through the command, for time and memory; and a streaming denoiser beside a loop over ONNX Runtime."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import diabolo
from harness import OURS, is_chosen, option_parser, parse_options
from report import markdown_table

Sound = NDArray[Any]
Rows = list[list[str]]

COMMAND = Path(os.environ.get("DIABOLO_COMMAND", Path(__file__).resolve().parents[1] / "build" / "diabolo"))
MODELS = Path(os.environ.get("DIABOLO_MODELS", ""))
RATE, SIZE, HOP = 16000, 512, 256


def save_chain(path: Path, nodes: list[onnx.NodeProto], **weights: Sound) -> Path:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, name]) for name in "xy")
    stored = [onnx.numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
    graph = onnx.helper.make_graph(nodes, path.stem, [x], [y], stored)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return path


def small_upsampler(folder: Path) -> Path:
    """Two layers that triple the rate, so cheap that reading and writing count."""
    nodes = [
        onnx.helper.make_node("Conv", ["x", "a"], ["t"], pads=[4, 4]),
        onnx.helper.make_node("Tanh", ["t"], ["u"]),
        onnx.helper.make_node("ConvTranspose", ["u", "b"], ["y"], strides=[3], pads=[3, 3]),
    ]
    rng = np.random.default_rng(0)
    return save_chain(folder / "small.onnx", nodes, a=rng.normal(0, 0.1, (16, 1, 9)), b=rng.normal(0, 0.1, (16, 1, 9)))


def make_talk(folder: Path, minutes: int) -> Path:
    """A FLAC file of a wavering tone over noise."""
    path, seconds = folder / f"{minutes}.flac", np.arange(60 * RATE) / RATE
    if path.exists():
        return path
    minute = 0.2 * np.sin(900 * seconds + 10 * np.sin(12 * seconds))
    minute += np.random.default_rng(0).normal(0, 0.01, len(minute))
    with wave.open(str(folder / "talk.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for _ in range(minutes):
            file.writeframes((minute * 32768).astype("<i2").tobytes())
    copier = save_chain(folder / "copy.onnx", [onnx.helper.make_node("Identity", ["x"], ["y"])])
    subprocess.run([COMMAND, "run", copier, folder / "talk.wav", "-o", path], check=True)
    return path


def watch(*arguments: str | Path) -> tuple[float, float]:
    """The command's seconds, and its peak resident megabytes. wait4() would count this process's too."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([COMMAND, *arguments]) as process:
        while process.poll() is None:
            with suppress(OSError):
                found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak = int(found[1]) * 1024e-6 if found else peak
            time.sleep(0.01)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak


def long_sounds(model: Path, lengths: list[int], folder: Path, threads: int) -> Rows:
    rows = []
    for minutes in lengths:
        talk = make_talk(folder, minutes)
        seconds, peak = watch("run", model, talk, "-o", folder / "wide.flac", "--threads", str(threads))
        rows.append([model.stem, str(minutes), f"{seconds:.2f}", f"{peak:.0f}"])
    return rows


def si_sdr(found: Sound, clean: Sound) -> float:
    found, clean = found - found.mean(), clean - clean.mean()
    target = clean * (found @ clean) / (clean @ clean)
    return float(10 * np.log10((target @ target) / np.sum((found - target) ** 2)))


def numpy_loop(session: onnxruntime.InferenceSession, sound: Sound) -> Sound:
    window = np.hanning(SIZE + 1)[:-1] ** 0.5
    padded = np.pad(sound, (SIZE - HOP, SIZE))
    result = np.zeros_like(padded)
    states = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()[1:]}
    for at in range(0, len(sound) + SIZE - HOP, HOP):
        spectrum = np.fft.rfft(padded[at : at + SIZE] * window).astype(np.complex64)
        cleaned, *values = session.run(None, {"mix": spectrum.view(np.float32).reshape(1, -1, 1, 2), **states})
        states = dict(zip(states, values))
        result[at : at + SIZE] += np.fft.irfft(cleaned.view(np.complex64).ravel()) * window
    return result[SIZE - HOP :][: len(sound)]


def denoising(path: Path, speech: Path, threads: int, rounds: int) -> Rows:
    """The model's author has denoised the speech once. That is the clean sound, and gets white noise at 5 dB."""
    with wave.open(str(speech)) as file:
        clean = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    noisy = clean + np.random.default_rng(0).normal(0, clean.std() * 10 ** (-5 / 20), len(clean))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session, model = onnxruntime.InferenceSession(path, settings), diabolo.load(path, threads)
    engines: dict[str, Callable[[], Sound]] = {
        OURS: lambda: model.run_sound(noisy, RATE, stft=(SIZE, HOP), window="sqrt-hann", state="auto")[0],
        "NumPy and ONNX Runtime": lambda: numpy_loop(session, noisy),
    }
    rows = [[f"The noisy {len(noisy) / RATE:.1f} s", f"{si_sdr(noisy, clean):.3f}", ""]]
    for name, run in engines.items():
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - start)
        rows.append([name, f"{si_sdr(result, clean):.3f}", f"{min(times):.3f}"])
    return rows


def main() -> None:
    parser = option_parser(__doc__, [OURS])
    parser.add_argument("--minutes", type=lambda text: list(map(int, text.split(","))), default=[6, 60])
    options = parse_options(parser)
    tables: dict[str, Rows] = {"Long sounds": [["Model", "Minutes", "Seconds", "Peak, MB"]]}
    with tempfile.TemporaryDirectory() as name:
        for model in (small_upsampler(Path(name)), MODELS / "flashsr-audio.onnx"):
            if model.exists() and is_chosen(model.stem, options):
                tables["Long sounds"] += long_sounds(model, options.minutes, Path(name), options.threads)
    denoiser, speech = MODELS / "gtcrn-simple.onnx", MODELS.parent / "data" / "speech" / "enh_stream.wav"
    if denoiser.exists() and speech.exists() and is_chosen(denoiser.stem, options):
        rows = denoising(denoiser, speech, options.threads, options.rounds)
        tables["A streaming denoiser"] = [["gtcrn-simple", "SI-SDR, dB", "Seconds"], *rows]
    text = "".join(f"## {title}\n\n" + "\n".join(markdown_table(rows)) + "\n\n" for title, rows in tables.items())
    print(text, end="")
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "sound.md").write_text(text)
    (options.output / "sound.json").write_text(json.dumps(tables, indent=1) + "\n")


if __name__ == "__main__":
    main()
