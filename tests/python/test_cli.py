"""The command's usage, and `inspect`, `bench` and `check`."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import diabolo
from command_line import FREE, conv, identity, layers
from conftest import make_model


def test_version_and_help(shell):
    assert shell.ok("--version").startswith(f"diabolo {diabolo.__version__} ")
    for name in ("run", "inspect", "bench", "check"):
        assert f"  diabolo {name} " in shell.ok("--help")
        assert f"Examples:\n  diabolo {name} " in shell.ok(name, "--help")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "no command"),
        ("juggle", 'unknown command "juggle"'),
        ("run", "needs MODEL"),
        ("run model.onnx in.png", "needs -o"),
        ("run model.onnx -o out.png", "needs an input"),
        ("run model.onnx in.png -o", "missing argument"),
        ("run model.onnx in.png -o out.png --colour", "--colour: unknown option"),
        ("run model.onnx in.png -o out.png --fit squash", "--fit: expected resize, pad, tile"),
        ("run model.onnx in.png -o out.png --mean 1,2", "--mean: expected one number"),
        ("run model.onnx in.png -o out.png --scale 1/0", "--scale"),
        ("run model.onnx in.png -o out.png --std 0", "not be zero"),
        ("run model.onnx in.png -o out.png --depth 12", "8 or 16"),
        ("run model.onnx in.png -o out.png --format gif", "--format"),
        ("inspect model.onnx other.onnx", 'unexpected argument "other.onnx"'),
        ("bench model.onnx --threads 0", "--threads"),
        ("bench model.onnx --threads many", "invalid numeric value"),
        ("bench model.onnx --seconds -1", "--seconds"),
        ("bench model.onnx --shape x=1x3x", "--shape"),
        ("bench model.onnx --shape x=1x99999999999999999999", "--shape"),
        ("check", "needs DIR"),
    ],
)
def test_wrong_usage(shell, arguments, words):
    shell.model(identity())
    assert words in shell.refused(*arguments.split(), status=2)


def test_inspect_counts_parameters_and_flops(shell):
    shell.model(layers(FREE, conv(8)), {"licence": "CC0"})
    shown = " ".join(shell.ok("inspect", "model.onnx", "--shape", "x=2x3x10x20", "--steps").split())
    flops = 2 * 216 * 2 * 10 * 20
    for words in ("x float32 <N>x3x<H>x<W>", "licence CC0", "Conv 216 y", "Parameters: 216", "output y: 2x8x10x20"):
        assert words in shown
    assert f"FLOPs: {flops} " in shown and "Peak memory" in shown and "Unsupported operators: none" in shown
    assert "input x: 1x3x256x256" in shell.ok("inspect", "model.onnx")
    assert "[1, 4, 8, 8]" in shell.refused("inspect", "model.onnx", "--shape", "1x4x8x8")
    assert 'unknown input "z"' in shell.refused("inspect", "model.onnx", "--shape", "z=1")


def test_unsupported_operators_are_all_listed(shell):
    steps = [("Juggle", "x", "a"), ("Spin", "a", "b"), ("Juggle", "b", "y")]
    nodes = [helper.make_node(op, [source], [result], domain="circus") for op, source, result in steps]
    shell.model(make_model(nodes, {"x": (np.float32, FREE)}))
    shown = shell.ok("inspect", "model.onnx")
    assert "Juggle (2 layers)" in shown and "Spin (1 layer)" in shown
    message = shell.refused("bench", "model.onnx")
    assert "Juggle" in message and "Spin" in message


def test_bench_reports_what_it_measured(shell):
    shell.model(layers(FREE, conv(8), conv(2)))
    arguments = ["bench", "model.onnx", "--shape", "x=1x3x8x12", "--seconds", 0, "--threads", 3, "--profile"]
    result = json.loads(shell.ok(*arguments, "--json"))
    assert (result["threads"], result["runs"], result["inputs"]) == (3, 3, [{"name": "x", "shape": [1, 3, 8, 12]}])
    assert result["min_seconds"] <= result["median_seconds"] <= result["max_seconds"]
    assert result["flops"] == sum(step["flops"] for step in result["steps"]) == 2 * 9 * (3 * 8 + 8 * 2) * 8 * 12
    table = shell.ok(*arguments).splitlines()
    assert table[0].split()[:7] == ["ms", "share", "GFLOP/s", "peak", "GB/s", "copy", "tasks"]
    assert result["peak_flops_per_second"] > 0 and result["copy_bytes_per_second"] > 0
    assert table.index("") == 1 + len(result["steps"])


def test_names_stay_text(shell):
    name = '猫 "\x1b[2J\x9b\n%s'
    shell.model(
        make_model(helper.make_node("Relu", [name], ["y"], name), {name: np.zeros(2, np.float32)}), {name: name}
    )
    bench = ["bench", "model.onnx", "--profile", "--seconds", 0]
    for shown in (
        shell.ok("inspect", "model.onnx", "--steps"),
        shell.ok(*bench),
        shell.refused("run", "model.onnx", b"\xff\x1b=a.npy", "-o", "out.npy"),
    ):
        assert '猫 "?[2J???%s' in shown and all(line.isprintable() for line in shown.split("\n"))
    shown = shell.ok(*bench, "--json")
    assert shown.isascii() and json.loads(shown)["inputs"][0]["name"] == name


def write_case(folder, x, y, op="Relu"):
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(make_model(helper.make_node(op, ["x"], ["y"]), {"x": x}), folder / "model.onnx")
    onnx.save_tensor(numpy_helper.from_array(x), folder / "test_data_set_0" / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(y), folder / "test_data_set_0" / "output_0.pb")


X = np.float32([-1, 2, np.inf])
WRONG = {
    "1 of 3 elements differ; number 1 is 2, expected 2.25": (X, np.float32([0, 2.25, np.inf])),
    "expected nan": (X, np.float32([np.nan, 2, np.inf])),
    "is inf, expected 5": (X, np.float32([0, 2, 5])),
    "the shape is 3, expected 1x3": (X, np.float32([[0, 2, np.inf]])),
    "the type is float32, expected float64": (X, np.float64([0, 2, np.inf])),
    "1 of 1 elements differ": (np.int64([2**60]), np.int64([2**60 + 1]), "Identity"),
}


@pytest.mark.parametrize("words", WRONG)
def test_check_finds_what_is_wrong(shell, words):
    write_case(shell / "cases" / "good", X, np.float32([0, 2.001, np.inf]))
    write_case(shell / "cases" / "bad", *WRONG[words])
    assert shell.ok("check", "cases/good") == "pass cases/good\n1 passed, 0 failed, 0 unsupported\n"
    done = shell.call("check", "cases")
    assert (done.returncode, done.stderr) == (1, "diabolo: 1 of 2 cases did not pass\n")
    assert words in done.stdout and done.stdout.endswith("1 passed, 1 failed, 0 unsupported\n")


def test_check_passes_nothing_that_it_did_not_compare(shell):
    write_case(shell / "strange", X, X, "Juggle")
    write_case(shell / "partial", X, X)
    (shell / "partial" / "test_data_set_0" / "output_0.pb").unlink()
    (shell / "empty").mkdir()
    shell.model(identity())
    done = shell.call("check", "strange", "partial", "empty", "absent", ".")
    assert done.returncode == 1 and done.stdout.endswith("0 passed, 4 failed, 1 unsupported\n")
