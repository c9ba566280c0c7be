"""Run damaged copies of a model through the command, and then of a file in each format.

Each must run or be refused, in 10 seconds and 4 GB.

python tests/fuzz/damage.py COMMAND MODEL INPUT [COPIES]
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "python"))
from sample_files import pictures_of_each_format, stacks_of_each_format


def structure_of(content):
    """The places of the bytes that are not weights, where damage does more than change a number."""
    model, is_structure = onnx.load_from_string(content), np.ones(len(content), bool)
    tensors = [*model.graph.initializer, *(attribute.t for node in model.graph.node for attribute in node.attribute)]
    for tensor in tensors:
        data = tensor.raw_data or np.array(tensor.float_data, np.float32).tobytes()
        if len(data) > 64 and (start := content.find(data)) >= 0:
            is_structure[start : start + len(data)] = False
    return np.flatnonzero(is_structure)


def damaged(content, places, rng):
    copy, place, kind = np.frombuffer(content, np.uint8).copy(), rng.choice(places), rng.integers(10)
    if kind == 0:
        return copy[:place]
    if kind == 1:
        return np.delete(copy, slice(place, place + rng.integers(1, 9)))
    for place in rng.choice(places, rng.integers(1, 4)):
        copy[place] = copy[place] ^ 1 << rng.integers(7) if kind < 6 else rng.integers(256)
    return copy


def damage_files(command, files, shape, copies, rng):
    """One run takes all the copies, as a folder. Each must give a file or one line, and no library may speak."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = f'<opset_import: ["" : 17]> g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}'
        onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
        (folder / "in").mkdir()
        for kind, (extension, content) in enumerate(files.items()):
            for number in range(copies):
                damaged(content, np.arange(len(content)), rng).tofile(folder / "in" / f"{kind}-{number}-{extension}")
        words = [Path(command).resolve(), "run", "model.onnx", "in", "-o", "out", "--max-pixels", "100000"]
        done = subprocess.run(words, cwd=folder, capture_output=True, timeout=120)
        lines, ran = done.stderr.splitlines(), len(list((folder / "out").iterdir()))
        strays = [line for line in lines if not line.startswith(b"diabolo: in/")]
        if done.returncode not in (0, 1) or strays or done.stdout or ran + len(lines) != copies * len(files):
            sys.exit(f"the damaged files ended with status {done.returncode}: {strays or lines[-1:]}")
        print(f"{ran} damaged files ran, {len(lines)} were refused")


def main(command, model, source, copies="400"):
    content, rng, outcomes, slowest = Path(model).read_bytes(), np.random.default_rng(0), Counter(), 0
    places = structure_of(content)
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(int(copies)):
            damaged(content, places, rng).tofile(f"{folder}/model.onnx")
            words = [command, "run", f"{folder}/model.onnx", source, "-o", f"{folder}/out.npy"]
            start = time.monotonic()
            done = subprocess.run(words, capture_output=True, timeout=10)
            slowest = max(slowest, time.monotonic() - start)
            if done.returncode not in (0, 1) or (done.returncode and not done.stderr.startswith(b"diabolo: ")):
                sys.exit(f"copy {number} ended with status {done.returncode}: {done.stderr}")
            outcomes["refused" if done.returncode else "ran"] += 1
    print(f"{outcomes['ran']} ran, {outcomes['refused']} were refused; the slowest took {slowest:.2f} s")
    damage_files(command, pictures_of_each_format(), "1,3,H,W", int(copies) // 4, rng)
    damage_files(command, stacks_of_each_format(), "1,1,D,H,W", int(copies) // 4, rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
