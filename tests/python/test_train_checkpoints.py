"""Checkpoints, and the safetensors files that hold them."""

import json
import resource
import signal
import struct

import numpy as np
import pytest
import safetensors.numpy

import diabolo
from conftest import ROOT, load
from diabolo import SGD, Adam, AdamW, Trainer
from role_cases import MIXED_BATCH, mixed_network
from training_reference import assert_all_close, bytes_of, fixed_noise, small_batch, small_network

FIXED_BATCH = {"x": fixed_noise(2, 3, 4, 4)}, {"y": fixed_noise(2, 2, 4, 4)}


@pytest.fixture
def saved(tmp_path):
    trainer = Trainer(small_network())
    trainer.step(*FIXED_BATCH)
    trainer.save_checkpoint(tmp_path / "state.safetensors", {"place": "épreuve 3"})
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("optimizer", [SGD(0.1), SGD(0.1, 0.9), AdamW(0.01, warmup_steps=2, total_steps=6)], ids=str)
def test_resuming_gives_the_bytes_of_an_unbroken_run(optimizer, dtype, rng, tmp_path):
    batches = [small_batch(rng, size=30) for _ in range(7)]
    unbroken, resumed = (
        Trainer(small_network(dtype, threads=n), optimizer=optimizer, freeze="out.bias") for n in (1, 3)
    )
    for batch in batches[:3]:
        unbroken.step(*batch)
    unbroken.accumulate(*batches[3])
    unbroken.save_checkpoint(tmp_path / "middle", {"next": "4"})
    resumed.model.set_variable("out.bias", np.zeros(2))
    resumed.step(*batches[0])
    resumed.load_checkpoint(tmp_path / "middle")
    assert (resumed.note("next"), resumed.note("other"), resumed.steps) == ("4", None, 3)
    for name, trainer in {"unbroken": unbroken, "resumed": resumed}.items():
        for batch in batches[4:]:
            trainer.step(*batch)
        trainer.save_checkpoint(tmp_path / name)
    assert bytes_of(resumed.model) == bytes_of(unbroken.model)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_version_1_still_loads():
    """The file is what `saved` wrote at that version."""
    old, new = Trainer(small_network()), Trainer(small_network())
    old.load_checkpoint(ROOT / "tests" / "files" / "checkpoint-1.safetensors")
    assert old.note("place") == "épreuve 3"
    for trainer in (new, new, old):
        trainer.step(*FIXED_BATCH)
    assert_all_close(old.model.variables(), new.model.variables())


@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.01)], ids=str)
def test_a_run_of_version_1_goes_on_as_it_began(optimizer, tmp_path):
    """The files are what this trainer wrote at that version, after two steps and after four. "*d" then matched only
    the node that is named after its output d, and not module "head"."""
    stem = f"mixed-1-{type(optimizer).__name__.lower()}"
    path = ROOT / "tests" / "files" / f"{stem}-2.safetensors"
    for _ in range(2):
        trainer = Trainer(load(mixed_network()), optimizer=optimizer, freeze="*d")
        trainer.freeze("position", frozen=False)
        trainer.load_checkpoint(path)
        with pytest.warns(diabolo.ModelWarning, match="stays in inference mode"):
            trainer.step(*MIXED_BATCH)
        trainer.save_checkpoint(path := tmp_path / "next")
    reached = safetensors.numpy.load_file(ROOT / "tests" / "files" / f"{stem}-4.safetensors")
    origins = {"alias.untied": "slope", "h.untied": "slope", "i.untied": "ones"}
    found = trainer.model.variables()
    assert_all_close(found, {name: reached[f"variable/{origins.get(name, name)}"] for name in found})
    assert trainer.count_parameters()["untied_tensors"] == 0


def test_a_run_keeps_its_roles_whatever_the_values_at_loading(tmp_path):
    first, file = Trainer(load(mixed_network())), mixed_network()
    first.save_checkpoint(tmp_path / "state")
    next(t for t in file.graph.initializer if t.name == "position").raw_data = np.arange(36, dtype="f").tobytes()
    second = Trainer(load(file))
    assert "position" not in second.learned
    second.load_checkpoint(tmp_path / "state")
    assert second.learned == first.learned


def test_the_safetensors_package_reads_and_rewrites_it(saved):
    tensors = safetensors.numpy.load_file(saved)
    safetensors.numpy.save_file(tensors, saved, split(saved)[0]["__metadata__"])
    trainer = Trainer(small_network())
    trainer.load_checkpoint(saved)
    assert bytes_of(trainer.model) == {
        name: tensors[f"variable/{name}"].tobytes() for name in trainer.model.variables()
    }


def split(path):
    content = path.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    return json.loads(content[8:end]), content[end:]


def joined(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def with_bias(**changes):
    return lambda h, data: joined(h | {"variable/out.bias": h["variable/out.bias"] | changes}, data)


def with_note(**changes):
    return lambda h, data: joined(h | {"__metadata__": h["__metadata__"] | changes}, data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda h, data: b"", "not a safetensors file"),
        (lambda h, data: joined(h, data)[:100], "cut short"),
        (lambda h, data: joined(h, data)[:-1], "cut short"),
        (lambda h, data: joined(h, data + b"x"), "bytes of tensors, expected"),
        (lambda h, data: joined(h, data).replace(b":", b";", 1), "header is damaged"),
        (with_bias(data_offsets=[0, 8]), "overlap or leave a gap"),
        (with_bias(data_offsets=[-8, 0]), "lies from byte -8"),
        (with_bias(shape=[2**62, 4]), '"variable/out.bias"'),
        (with_bias(shape=[1, 2]), r'"variable/out.bias" has shape \[1, 2\], expected \[2\]'),
        (with_bias(dtype="F8_E4M3"), "F8_E4M3 is not supported"),
        (with_bias(dtype="I32"), "has type int32"),
        (
            lambda h, data: joined(h, data).replace(b"first/in.", b"first/on."),
            '"first/in.weight" is missing; "first/on.weight" is extra',
        ),
        (with_note(version="3"), 'format version "3"'),
        (with_note(format="pt"), "not a checkpoint"),
        (with_note(optimizer="sgd"), 'optimiser is "sgd", expected "adam"'),
        (with_note(version=1), "is not a text"),
    ],
)
def test_a_damaged_file_changes_nothing(saved, damage, words):
    saved.write_bytes(damage(*split(saved)))
    trainer = Trainer(small_network(), optimizer=Adam())
    with pytest.raises(diabolo.Error, match=f"state.safetensors: .*{words}"):
        trainer.load_checkpoint(saved)
    assert (bytes_of(trainer.model), trainer.steps) == (bytes_of(small_network()), 0)


def test_random_damage_is_refused_or_harmless(saved, rng):
    content, trainer, refusals = np.fromfile(saved, np.uint8), Trainer(small_network()), 0
    for _ in range(300):
        damaged = content.copy()
        damaged[rng.integers(len(content))] = rng.choice(list(b'0189-,]"\0\xff'))
        damaged.tofile(saved)
        try:
            trainer.load_checkpoint(saved)
        except diabolo.Error:
            refusals += 1
    assert 150 < refusals < 300


def test_a_write_that_runs_out_of_room_leaves_the_earlier_file(saved):
    earlier, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    trainer, handler = Trainer(small_network()), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(diabolo.Error, match=r"cannot write .*state\.safetensors"):
            trainer.save_checkpoint(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved.read_bytes() == earlier
    assert list(saved.parent.iterdir()) == [saved]
