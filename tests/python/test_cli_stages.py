"""The command on models in which data decides a shape or a branch."""

import json
import shutil
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from command_line import FREE, pixels, wav_bytes
from conftest import make_model
from test_stages import graph

BACKEND_CASES = "if_opt if_seq loop13_seq loop16_seq_none identity_opt optional_has_element_empty_optional_input"


def choosing(shape):
    """Inverts what is bright on average. Its other output always fails."""
    inverted, kept = graph([make_node("Sub", ["one", "x"], ["i"])], [], ["i"]), graph([], [], ["x"])
    nodes = [
        make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        make_node("Greater", ["mean", "level"], ["is_bright"]),
        make_node("If", ["is_bright"], ["y"], then_branch=inverted, else_branch=kept),
        make_node("Reshape", ["x", "seven"], ["bad"]),
    ]
    stored = {"one": np.float32(1), "level": np.float32(0.4), "seven": [7]}
    return make_model(nodes, {"x": (np.float32, shape)}, ["y", "bad"], stored)


def cutting(shape, axis):
    """Keeps what comes before the largest sum."""
    nodes = [
        make_node("ReduceSum", ["x", "others"], ["sums"], keepdims=0),
        make_node("ArgMax", ["sums"], ["end"]),
        make_node("Slice", ["x", "zero", "end", "axis"], ["y"]),
    ]
    stored = {"others": [other for other in range(len(shape)) if other != axis], "zero": [0], "axis": [axis]}
    return make_model(nodes, {"x": (np.float32, shape)}, None, stored)


def halving(shape):
    body = graph([make_node("Mul", ["s", "half"], ["t"])], ["i", "c", "s"], ["c", "t"], {"half": np.float32(0.5)})
    return make_model(
        make_node("Loop", ["two", "", "x"], ["y"], body=body), {"x": (np.float32, shape)}, None, {"two": np.array(2)}
    )


def read_wav(path):
    with wave.open(str(path)) as sound:
        return sound.getframerate(), np.frombuffer(sound.readframes(sound.getnframes()), "<i2").tolist()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_takes_the_branch_that_its_pixels_choose(shell, channels):
    shell.model(choosing(("N", channels, "H", "W")))
    picture = pixels(20, 24, channels)
    np.testing.assert_array_equal(shell.run(picture), 255 - picture)
    np.testing.assert_array_equal(shell.run(picture // 2, "--out-scale", 255), picture // 2)
    assert "data decides" in shell.refused("run", "model.onnx", "in.png", "-o", "tiled.png", "--fit", "tile")


def test_items_that_data_decides_are_not_lost(shell):
    nodes = [
        make_node("ReduceMax", ["x", "others"], ["peaks"], keepdims=0),
        make_node("Cast", ["peaks"], ["is_lit"], to=TensorProto.BOOL),
        make_node("Transpose", ["x"], ["planes"], perm=[1, 0, 2, 3]),
        make_node("Compress", ["planes", "is_lit"], ["y"], axis=0),
    ]
    shell.model(make_model(nodes, {"x": (np.float32, FREE)}, None, {"others": [0, 2, 3]}))
    picture = pixels(8, 8) * np.uint8([1, 1, 0])
    assert shell.run(picture, to="out.npy").shape == (2, 1, 8, 8)
    assert "2 items" in shell.refused("run", "model.onnx", "in.png", "-o", "new.png")
    np.testing.assert_array_equal(shell.run(picture * np.uint8([0, 1, 0])), picture[..., 1])


def test_items_of_a_sound_become_its_channels(shell):
    shell.model(make_model(make_node("Concat", ["x"] * 3, ["y"], axis=0), {"x": (np.float32, (1, 1, "T"))}))
    (shell / "in.wav").write_bytes(wav_bytes(np.arange(50) / 2**15))
    shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav")
    assert (shell / "out.wav").read_bytes().endswith(np.arange(50, dtype="<i2").repeat(3).tobytes())


def test_inspect_says_that_it_counts_no_parameters_in_subgraphs(shell):
    for model in (halving(FREE), choosing(FREE)):
        shell.model(model)
        assert "MB), not counting what is stored inside" in shell.ok("inspect", "model.onnx")
    shell.model(cutting(FREE, 2))
    assert "Parameters: 0 (0.00 MB)\n" in shell.ok("inspect", "model.onnx")


def test_a_picture_that_the_model_crops_keeps_its_scale(shell):
    picture = pixels(20, 24) // 2
    picture[7] = 255
    shell.model(cutting(FREE, 2))
    np.testing.assert_array_equal(shell.run(picture), picture[:7])
    assert shell.run(picture, to="out.npy").shape == (1, 3, 7, 24)
    shell.model(cutting((1, 3, 20, 24), 2))
    assert shell.run(picture.repeat(2, 0).repeat(2, 1)).shape == (14, 48, 3)


def test_a_loop_of_constant_count_can_be_tiled_and_heard(shell):
    shell.model(halving((1, 3, 16, 16)))
    picture = pixels(40, 24) // 4 * 4
    np.testing.assert_array_equal(shell.run(picture), picture // 4)
    shell.model(halving((1, 1, 64)))
    levels = np.arange(200) * 4
    (shell / "in.wav").write_bytes(wav_bytes(levels / 32768))
    shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav")
    assert read_wav(shell / "out.wav") == (16000, list(range(200)))


def test_data_may_decide_a_sound(shell):
    levels = np.r_[np.arange(50), 900, np.arange(49)]
    (shell / "in.wav").write_bytes(wav_bytes(levels / 32768))
    shell.model(choosing((1, 1, "T")))
    shell.ok("run", "model.onnx", "in.wav", "-o", "out.wav")
    assert read_wav(shell / "out.wav") == (16000, levels.tolist())
    shell.model(cutting((1, 1, "T"), 2))
    assert shell.run("in.wav", to="out.npy").shape == (1, 1, 50)
    assert "--sample-rate" in shell.refused("run", "model.onnx", "in.wav", "-o", "cut.wav")
    shell.ok("run", "model.onnx", "in.wav", "-o", "cut.wav", "--sample-rate", 8000)
    assert read_wav(shell / "cut.wav") == (8000, list(range(50)))
    shell.model(cutting((1, 1, 64), 2))
    assert "expected [1, 1, 64]" in shell.refused("run", "model.onnx", "in.wav", "-o", "other.npy")


def test_inspect_and_bench_follow_the_values_that_they_are_given(shell):
    shell.model(cutting((1, "T"), 1))
    np.save(shell / "x.npy", np.float32([[1, 2, 3, 9, 4]]))
    assert "output y: decided by data" in shell.ok("inspect", "model.onnx")
    assert "output y: 1x3\n" in shell.ok("inspect", "model.onnx", "--input", "x.npy")
    report = json.loads(shell.ok("bench", "model.onnx", "--input", "x=x.npy", "--seconds", 0, "--json"))
    assert report["inputs"] == [{"name": "x", "shape": [1, 5]}]


def test_no_file_holds_a_sequence_or_an_absent_value(shell):
    none = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    nodes = [
        make_node("SequenceConstruct", ["x", "x"], ["items"]),
        make_node("Optional", [], ["none"], type=none),
        make_node("Neg", ["x"], ["y"]),
    ]
    shell.model(make_model(nodes, {"x": (np.float32, [2])}, ["items", "none", "y"]))
    np.save(shell / "x.npy", np.float32([1, 2]))
    assert "sequence" in shell.refused("run", "model.onnx", "x.npy", "-o", "items=out.npy")
    assert "absent" in shell.refused("run", "model.onnx", "x.npy", "-o", "none=out.npy")
    shell.ok("run", "model.onnx", "x.npy", "-o", "y=out.npy")
    assert np.load(shell / "out.npy").tolist() == [-1, -2]
    assert "output items: a sequence of 2" in shell.ok("inspect", "model.onnx")


def test_check_reads_sequences_and_optionals(shell):
    cases = Path(onnx.__file__).parent / "backend/test/data/node"
    assert "6 passed" in shell.ok("check", *(cases / f"test_{name}" for name in BACKEND_CASES.split()))
    data = shutil.copytree(cases / "test_sequence_insert_at_back", shell / "case") / "test_data_set_0"
    whole = (data / "input_0.pb").read_bytes()
    for content, words in ((whole, "it has 4 tensors, expected 3"), (whole[:-1], "not a sequence of tensors")):
        (data / "output_0.pb").write_bytes(content)
        assert words in shell.call("check", "case").stdout


def test_the_seed_decides_the_random_numbers(shell):
    shell.model(make_model(make_node("RandomNormalLike", ["x"], ["y"]), {"x": (np.float32, [8])}))
    np.save(shell / "x.npy", np.zeros(8, np.float32))
    first, again, other = (shell.run("x.npy", "--seed", seed, to="y.npy").tolist() for seed in (1, 1, 2))
    assert first == again != other
