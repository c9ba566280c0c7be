"""diabolo-mpi does what diabolo does. `make test-mpi` runs these, with the helpers of tests/python on the path."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import diabolo
from command_line import Shell
from conftest import make_model
from launching import BUILD, TRANSPORTS, Job, finish, mpirun, process_of_rank
from training_cases import ARRAYS, PAIRS, read_log, save_folder, save_pairs, segmenter, weights_of
from vision_cases import color_classifier

# 13 examples are left to train on, so the last batch of an epoch has one.
RECIPE = (*PAIRS, "--crop", 8, "--batch-size", 4, "--validation", 0.25, "--lr", 0.01)
RESUMABLE = (*RECIPE, "--checkpoint", "state", "--resume")


def unet():
    """Two levels with a skip, BatchNorm and Dropout, and enough weights for several buckets."""
    rng, weights, nodes = np.random.default_rng(0), {"ratio": np.float32(0.2), "trains": np.array(True)}, []

    def block(op, source, name, shape, **attributes):
        width, fan = shape[op == "ConvTranspose"], np.prod(shape[1:])
        values = {"w": rng.normal(0, fan**-0.5, shape), "gamma": 1, "beta": 0, "mean": 0, "var": 1}
        names = [f"{name}.{key}" for key in values]
        for key, value in zip(names, values.values()):
            weights[key] = (value if key == names[0] else np.full(width, value)).astype(np.float32)
        nodes.append(helper.make_node(op, [source, names[0]], [f"{name}.a"], **attributes))
        nodes.append(helper.make_node("BatchNormalization", [f"{name}.a", *names[1:]], [f"{name}.b"], name=name))
        nodes.append(helper.make_node("Tanh", [f"{name}.b"], [name]))

    block("Conv", "x", "top", (8, 1, 3, 3), pads=[1] * 4)
    block("Conv", "top", "down", (176, 8, 2, 2), strides=[2, 2])
    block("Conv", "down", "bottom", (176, 176, 3, 3), pads=[1] * 4)
    nodes.append(helper.make_node("Dropout", ["bottom", "ratio", "trains"], ["dropped"]))
    block("ConvTranspose", "dropped", "up", (176, 8, 2, 2), strides=[2, 2])
    nodes.append(helper.make_node("Concat", ["top", "up"], ["both"], axis=1))
    nodes.append(helper.make_node("Conv", ["both", "head", "bias"], ["y"]))
    weights |= {"head": rng.normal(0, 0.3, (2, 16, 1, 1)).astype(np.float32), "bias": np.zeros(2, np.float32)}
    return make_model(nodes, {"x": (np.float32, ("N", 1, "H", "W"))}, None, weights)


def lone_norm():
    names = {"gamma": 1, "beta": 0, "mean": 0, "var": 1}
    node = helper.make_node("BatchNormalization", ["x", *names], ["y"])
    return make_model(node, {"x": (np.float32, ("N", 1))}, None, {k: np.float32([v]) for k, v in names.items()})


@pytest.fixture
def shell(tmp_path):
    shell = Shell(BUILD / "diabolo", tmp_path)
    shell.model(unet())
    save_pairs(shell, 17)
    return shell


@pytest.fixture
def job(shell):
    return Job(shell.folder)


def outcome(shell):
    return weights_of(shell / "out.onnx"), read_log(shell)


def distance(found, expected):
    assert found.keys() == expected.keys()
    return np.max([np.abs(found[name].astype(float) - expected[name]).max() for name in expected])


def assert_alike(found, expected):
    assert distance(found[0], expected[0]) < 1e-3
    assert found[1] == [pytest.approx(row, rel=1e-3) for row in expected[1]]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("rule", [("--optimizer", "sgd", "--momentum", 0.9), ("--lr", 1e-3)], ids=["sgd", "adam"])
def test_ranks_train_the_model_that_one_process_does(shell, job, count, transport, rule):
    shell.ok(*RECIPE, *rule, "--epochs", 2)
    expected = outcome(shell)
    assert distance(expected[0], weights_of(shell / "model.onnx")) > 0.1
    for file in shell.folder.glob("out.*"):
        file.unlink()
    output = job.ok(count, *RECIPE, *rule, "--epochs", 2, transport=transport)
    assert_alike(outcome(shell), expected)
    assert output.count("epoch 2/2") == 1 and f"{count} ranks share" in output
    # One for each of four layers and two directions, and five to keep in step.
    assert "13 awaited" in output and "2 overlapped" in output
    assert (shell / "out.preview.png").exists()


def test_ranks_train_on_the_gpu(shell, job):
    shell.model(segmenter(2))
    words = (*RECIPE, "--optimizer", "sgd", "--epochs", 1)
    shell.ok(*words)
    expected = outcome(shell)
    assert "The GPU is " in job.ok(2, *words, "--backend", "gpu")
    assert_alike(outcome(shell), expected)


def test_ranks_agree_on_adapters(shell, job):
    words = (*RECIPE, "--lora", 2, "--optimizer", "sgd", "--lr", 0.1, "--epochs", 1)
    shell.ok(*words)
    expected = outcome(shell)
    assert distance(expected[0], weights_of(shell / "model.onnx")) > 0.01
    job.ok(2, *words)
    assert_alike(outcome(shell), expected)


def test_one_rank_gives_the_same_bytes(shell, job):
    shell.ok(*RECIPE, "--epochs", 1)
    expected = (shell / "out.onnx").read_bytes()
    job.ok(1, *RECIPE, "--epochs", 1)
    assert (shell / "out.onnx").read_bytes() == expected


def test_local_statistics_are_an_option(shell, job):
    shell.ok(*RECIPE, "--epochs", 1)
    whole = outcome(shell)
    assert "5 awaited" in job.ok(2, *RECIPE, "--epochs", 1, "--batch-norm", "local")
    assert distance(outcome(shell)[0], whole[0]) > 1e-2


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A prefix with what `make install` installs, and a program built against it."""
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True)
    found = next(prefix.rglob("diabolo-mpi.pc")).parent
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "diabolo-mpi"], env=os.environ | {"PKG_CONFIG_PATH": found}, text=True
    )
    source = Path(__file__).with_name("shards.c")
    subprocess.run(["mpicc", source, "-o", prefix / "shards", *flags.split(), f"-Wl,-rpath,{found.parent}"], check=True)
    return prefix


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_program_passes_its_own_communicator_and_uneven_shards(installed, transport):
    onnx.save(lone_norm(), installed / "norm.onnx")
    words = mpirun(*[[installed / "shards", installed / "norm.onnx"]] * 4, transport=transport)
    status, output, _ = finish(subprocess.Popen(words, stdout=subprocess.PIPE, text=True))
    expected = [f"rank {rank} of 3: mean 3, variance 5" for rank in range(3)]
    assert (status, sorted(output.splitlines())) == (0, [*expected, "the communicator is null, or joins two groups"])


def test_only_the_installed_mpi_parts_link_mpi(installed):
    def links_mpi(name):
        return "libmpi" in subprocess.check_output(["ldd", next(installed.rglob(name))], text=True)

    assert [links_mpi(name) for name in ("libdiabolo.so", "bin/diabolo", "bin/diabolo-mpi")] == [False, False, True]
    words = mpirun(*[[installed / "bin/diabolo-mpi", "--version"]] * 2)
    assert finish(subprocess.Popen(words, stdout=subprocess.PIPE, text=True))[1].count("diabolo") == 1


def start_training(job, count, *arguments, **options):
    """The launcher, once the ranks have finished an epoch."""
    launcher = job.start(*[arguments] * count, **options)
    assert any(line.startswith("epoch") for line in launcher.stdout), finish(launcher)
    return launcher


@pytest.mark.parametrize(("transport", "victim"), [("memory", 2), ("tcp", 0)])
def test_a_killed_rank_ends_the_job_which_resumes_on_fewer(shell, job, transport, victim):
    words = (*RESUMABLE, "--optimizer", "sgd", "--checkpoint-every", 3)
    launcher = start_training(job, 3, *words, "--epochs", 100000, transport=transport)
    processes = [process_of_rank(launcher, rank) for rank in range(3)]
    os.kill(processes[victim], signal.SIGKILL)
    deadline = time.monotonic() + 30
    assert finish(launcher, seconds=30)[0] != 0
    while any(map(is_running, processes)):  # The launcher does not wait for those that it has killed.
        assert time.monotonic() < deadline
        time.sleep(0.01)
    epochs = ("--epochs", checkpoint_steps(shell) // 4 + 2)
    assert "Resuming after step" in job.ok(2, *words, *epochs, transport=transport)
    resumed = outcome(shell)
    shell.ok(*RECIPE, "--optimizer", "sgd", *epochs)
    assert_alike(resumed, outcome(shell))


def checkpoint_steps(shell):
    file = (shell / "state/checkpoint.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    return int(np.frombuffer(file, "<i8", 1, start + json.loads(file[8:start])["counters"]["data_offsets"][0])[0])


def is_running(process):
    try:
        return "(zombie)" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


def test_a_signal_to_one_rank_stops_all_and_one_process_goes_on(shell, job):
    launcher = start_training(job, 2, *RESUMABLE, "--epochs", 100000)
    os.kill(process_of_rank(launcher, 1), signal.SIGTERM)
    status, _, errors = finish(launcher)
    assert status == 1 and errors.count("interrupted after step") == 1
    assert "Resuming after step" in shell.ok(*RESUMABLE, "--epochs", len(read_log(shell)) + 2)


def test_ranks_resume_from_the_lead_s_checkpoint_and_only_it_writes(shell, job):
    shell.ok(*RECIPE, "--epochs", 2)
    expected = outcome(shell)
    shell.ok(*RESUMABLE, "--epochs", 1)
    shutil.copytree(shell / "x", shell / "copy", copy_function=shutil.copy)
    words = (*RESUMABLE, "--epochs", 2)
    apart = [{"x": "copy/", "state": "no/state", "out.onnx": "no/out.onnx"}.get(word, word) for word in words]
    assert job.call(words, [*apart, "--threads", 2, "--cache", 0])[0] == 0
    assert_alike(outcome(shell), expected)
    assert not (shell / "no").exists()


def test_ranks_agree_on_levels_crops_accumulation_and_the_average(shell, job):
    words = (*RECIPE, "--optimizer", "sgd", "--epochs", 2, "--accumulate", 3, "--ema", 0.9, "--normalise")
    words += ("--oversample", 0.5, "--rotate", 30, "--brightness", 0.2, "--max-memory", 200)
    shell.ok(*words)
    expected = outcome(shell)
    job.ok(3, *words)
    assert_alike(outcome(shell), expected)


def swap(words, old, new):
    return [new if word == old else word for word in words]


def test_ranks_with_other_options_or_models_are_refused(shell, job):
    assert "rank 1: --lr is 0.5, and 0.01 on rank 0" in job.refused(RECIPE, swap(RECIPE, 0.01, 0.5))
    assert "rank 1: --checkpoint is given, and not given on" in job.refused(RECIPE, (*RECIPE, "--checkpoint", "s"))
    assert "rank 1: the command is inspect" in job.refused(RECIPE, ("inspect", "model.onnx"))
    assert "rank 1: --colour" in job.refused(RECIPE, (*RECIPE, "--colour"), status=2)
    assert "rank 1: absent.onnx" in job.refused(RECIPE, swap(RECIPE, "model.onnx", "absent.onnx"))
    onnx.save(segmenter(2), shell / "other.onnx")
    assert "rank 1: the model's checksum" in job.refused(RECIPE, swap(RECIPE, "model.onnx", "other.onnx"))
    assert not list(shell.folder.glob("out.*"))


def test_ranks_with_other_data_are_refused(shell, job):
    for name in "xy":
        shutil.copytree(shell / name, shell / f"{name}2")
        (shell / f"{name}2/16.png").rename(shell / f"{name}2/99.png")
    other = swap(swap(RECIPE, "x", "x2"), "y", "y2")
    assert "rank 1: x2/99.png differs from rank 0's file in its name" in job.refused(RECIPE, other)
    x = np.random.default_rng(0).random((6, 1, 4, 4), np.float32)
    np.save(shell / "x.npy", x)
    np.save(shell / "y.npy", np.zeros((6, 4, 4), np.int64))
    x[1, 0, 3, 3] += 1
    np.save(shell / "x2.npy", x)
    assert "rank 1: x2.npy differs from rank 0's file in its content" in job.refused(
        ARRAYS, swap(ARRAYS, "x.npy", "x2.npy")
    )


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_nan_on_one_rank_stops_all_with_its_message(shell, job, transport):
    model = segmenter(1)
    model.graph.node.insert(0, helper.make_node("Log", ["x"], ["logged"], name="risky"))
    model.graph.node[1].input[0] = "logged"
    shell.model(model)
    x = np.random.default_rng(0).uniform(1, 2, (6, 1, 4, 4)).astype(np.float32)
    x[4, 0, 0, 0] = -1
    np.save(shell / "x.npy", x)
    np.save(shell / "y.npy", np.zeros_like(x))
    message = job.refused(*[(*ARRAYS, "--no-shuffle", "--batch-size", 3)] * 3, transport=transport)
    assert 'epoch 1: rank 1: node "risky" (Log): a NaN' in message and "the last good model is in out.onnx" in message
    assert all(np.isfinite(values).all() for values in weights_of(shell / "out.onnx").values())


def test_a_damaged_example_or_an_unwritable_output_stops_all(shell, job):
    assert "rank 0: cannot write absent/out.onnx" in job.refused(*[swap(RECIPE, "out.onnx", "absent/out.onnx")] * 2)
    (shell / "x/3.png").write_bytes((shell / "x/3.png").read_bytes()[:60])
    assert "rank 1: x/3.png: a damaged" in job.refused(*[(*RECIPE, "--threads", 1)] * 2)


def test_recalibrating_is_shared_out(shell, job):
    words = ("recalibrate", "model.onnx", "--inputs", "x", "--batch-size", 2, "-o", "out.onnx")
    shell.ok(*words)
    expected = weights_of(shell / "out.onnx")
    assert distance(expected, weights_of(shell / "model.onnx")) > 0.1
    (shell / "out.onnx").unlink()
    assert job.ok(3, *words).count("Wrote") == 1
    assert distance(weights_of(shell / "out.onnx"), expected) < 1e-5


def test_a_folder_is_shared_out_and_the_lead_reports_each_failure(shell, job):
    shell.ok("run", "model.onnx", "x", "-o", "alone/")
    (shell / "x/4.png").write_bytes(b"not a picture")
    status, _, errors = job.call(*[("run", "model.onnx", "x", "-o", f"{rank}/") for rank in range(3)])
    assert status == 1 and errors.count("\n") == 1 and "x/4.png" in errors
    written = [{file.name: file.read_bytes() for file in (shell / str(rank)).iterdir()} for rank in range(3)]
    assert [len(files) for files in written] == [6, 5, 5]
    expected = {file.name: file.read_bytes() for file in (shell / "alone").iterdir() if file.name != "4.png"}
    assert written[0] | written[1] | written[2] == expected


def test_ranks_make_one_table_of_a_folder(shell, job):
    onnx.save(color_classifier(), shell / "colors.onnx")
    (shell / "x/4.png").write_bytes(b"not a picture")
    alone = shell.call("run", "colors.onnx", "x").stdout
    assert alone.count("\n") == len(list(shell.folder.glob("x/*.png")))
    status, printed, errors = job.call(*[("run", "colors.onnx", "x")] * 3)
    assert (status, printed) == (1, alone) and errors.count("\n") == 1
    job.call(*[("run", "colors.onnx", "x", "-o", f"{rank}.csv") for rank in range(2)])
    assert [file.read_text() for file in shell.folder.glob("*.csv")] == [alone]


def test_ranks_share_a_tree_and_skip_what_is_done(shell, job):
    save_folder(shell / "x" / "below", [Image.new("L", (8, 8))] * 3)
    (shell / "x/out").mkdir()
    (shell / "x/out/0.png").write_text("kept")
    status, _, errors = job.call(*[("run", "model.onnx", "x", "-o", "x/out", "--recursive", "--skip-existing")] * 2)
    assert (status, errors) == (0, "") and (shell / "x/out/0.png").read_text() == "kept"
    assert len(list(shell.folder.glob("x/out/**/*.png"))) == len(list(shell.folder.glob("x/*.png"))) + 3


def test_the_lead_alone_runs_one_file_and_the_other_commands(shell, job):
    save_folder(shell / "one", [Image.new("L", (8, 8))])
    assert job.call(*[("run", "model.onnx", "one/0.png", "-o", f"{rank}.png") for rank in range(2)])[0] == 0
    assert [file.name for file in shell.folder.glob("*.png")] == ["0.png"]
    words = ("inspect", "model.onnx", "--threads", 1)
    assert job.ok(2, *words) == shell.ok(*words)


def test_threads_follow_the_binding(shell, job):
    cpus = diabolo.get_num_threads()
    assert f"rank 0 has {max(cpus // 2, 1)} thread" in job.ok(2, *RECIPE, "--epochs", 1)
    status, _, errors = job.call((*RECIPE, "--epochs", 1), binding="hwthread")
    assert status == 0
    assert (f"bound to 1 of its {cpus} CPUs" in errors and "--bind-to none" in errors) == (cpus > 1)
