"""What learns in a graph, files made for one sample, and fresh weights and classes."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model
from diabolo import SGD, Trainer
from training_reference import LEARNED, assert_all_close, bytes_of, fixed_noise, small_batch, small_network

X = {"x": ("f", (1, 4, 3, 3))}


def chain(*steps):
    """Nodes from x to y, of (operator, further inputs, attributes). Nodes among the steps are put first."""
    links = [step for step in steps if not isinstance(step, onnx.NodeProto)]
    names = ["x", *(f"t{i}" for i in range(1, len(links))), "y"]
    nodes = [
        make_node(op, [a, *more], [b], op, **attributes)
        for (op, more, attributes), a, b in zip(links, names, names[1:])
    ]
    return [step for step in steps if isinstance(step, onnx.NodeProto)] + nodes


def test_weights_are_found_by_their_use():
    nodes = chain(
        make_node("Constant", [], ["kernel"], value=numpy_helper.from_array(fixed_noise(4, 4).astype("e"))),
        make_node("Cast", ["kernel"], ["k1"], to=onnx.TensorProto.FLOAT),
        make_node("Transpose", ["k1"], ["k2"]),
        make_node("Unsqueeze", ["k2", "ends"], ["k3"]),
        make_node("Reshape", ["shift", "column"], ["s1"]),
        make_node("ReduceL2", ["direction"], ["length"]),
        make_node("Add", ["length", "tiny"], ["safe"]),
        make_node("Div", ["direction", "safe"], ["unit"]),
        ("Sub", ["centre"], {}),
        ("Conv", ["k3"], {}),
        ("Add", ["s1"], {}),
        ("Mul", ["gain"], {}),
        ("Add", ["three"], {}),
        ("Clip", ["low"], {}),
        ("Add", ["grid"], {}),
        ("PRelu", ["slope"], {}),
        ("Resize", ["", "scales"], {}),
        ("Conv", ["unit"], {}),
        ("Add", ["bias"], {}),
        ("Conv", ["single"], {}),
        ("Add", ["single_bias"], {}),
    )
    learned = {
        "shift": fixed_noise(4),
        "gain": fixed_noise(4, 1, 1),
        "slope": np.float32([0.3]),
        "direction": fixed_noise(2, 4, 1, 1),
    }
    learned |= {"bias": fixed_noise(1, 2, 1, 1), "single": fixed_noise(1, 2, 1, 1), "single_bias": np.float32([1])}
    fixed = {
        "ends": [2, 3],
        "column": [4, 1, 1],
        "tiny": np.float32([1e-6]),
        "three": np.float32([0.1]),
        "low": np.float32(-9),
    }
    fixed |= {"centre": fixed_noise(4, 1, 1), "grid": fixed_noise(3, 3), "scales": np.float32([1, 1, 2, 2])}
    trainer = Trainer(load(make_model(nodes, X, None, learned | fixed)), optimizer=SGD(0.1))
    before = bytes_of(trainer.model)
    trainer.step({"x": fixed_noise(2, 4, 3, 3)}, {"y": np.zeros((2, 1, 6, 6))})
    changed = {name for name, value in bytes_of(trainer.model).items() if value != before[name]}
    assert set(trainer.learned) == changed == {"kernel", *learned}
    trainer.freeze("Conv")
    assert set(trainer.learned) == changed - {"kernel", "direction", "single"}


@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [("last", LEARNED[3:]), (["*.weight", "norm.beta"], ["in.weight", "out.weight", "norm.beta"])],
)
def test_freezing_and_thawing(patterns, frozen, rng):
    model = small_network()
    trainer, before = Trainer(model, optimizer=diabolo.AdamW(), freeze=patterns), bytes_of(model)
    trainer.step(*small_batch(rng))
    assert {name for name, value in bytes_of(model).items() if value == before[name]} == set(frozen)
    trainer.freeze("*", frozen=False)
    trainer.step(*small_batch(rng))
    assert all(value != before[name] for name, value in bytes_of(model).items())


MADE_FOR_ONE = {
    "flat": ([("Reshape", ["a"], {})], {"a": [1, 36]}),
    "inferred": ([("Reshape", ["a"], {}), ("Softmax", [], {})], {"a": [1, -1]}),
    "shuffle": (
        [("Reshape", ["a"], {}), ("Transpose", [], {"perm": [0, 3, 1, 4, 2]}), ("Reshape", ["b"], {})],
        {"a": [1, 2, 2, 3, 3], "b": [1, 1, 6, 6]},
    ),
    "rows": ([("Reshape", ["a"], {}), ("Softmax", [], {}), ("Reshape", ["b"], {})], {"a": [-1, 9], "b": [1, 4, 9]}),
    "time first": (
        [("Transpose", [], {"perm": [1, 0, 2, 3]}), ("Reshape", ["a"], {}), ("Transpose", [], {"perm": [1, 0, 2]})],
        {"a": [4, 1, 9]},
    ),
    "squeezed": ([("GlobalMaxPool", [], {}), ("Squeeze", [], {}), ("Unsqueeze", ["a"], {})], {"a": [0]}),
    "resized": ([("Resize", ["", "", "a"], {})], {"a": [1, 4, 5, 7]}),
    "expanded": ([("GlobalMaxPool", [], {}), ("Expand", ["a"], {})], {"a": [1, 4, 2, 2]}),
    "sliced": ([("Slice", ["a", "b"], {})], {"a": [0, 1], "b": [1, 3]}),
    "joined": ([("Concat", ["a"], {"axis": 1})], {"a": fixed_noise(1, 2, 3, 3)}),
}


@pytest.mark.parametrize("name", MADE_FOR_ONE)
def test_a_file_made_for_one_sample_trains_in_batches(name, rng):
    steps, constants = MADE_FOR_ONE[name]
    model = load(make_model(chain(("Conv", ["w"], {}), *steps), X, None, constants | {"w": fixed_noise(4, 4, 1, 1)}))
    trainer, x = Trainer(model), rng.random((3, 4, 3, 3), "f")
    y = np.concatenate([model.run({"x": sample[None]})["y"] for sample in x])
    assert_all_close(trainer.predict({"x": x}), {"y": y})
    for sample, target in zip(x, -y):
        trainer.accumulate({"x": sample[None]}, {"y": target[None]})
    separately = trainer.gradients()["w"]
    trainer.clear_gradients()
    trainer.accumulate({"x": x}, {"y": -y})
    assert_all_close(trainer.gradients(), {"w": separately / 3})


@pytest.mark.parametrize("mode", ["CRD", "DCR"])
@pytest.mark.parametrize("channels", [3, 6])
@pytest.mark.parametrize("frozen", [[], ["w"]])
def test_a_pixel_shuffle_that_joins_its_convolution_keeps_the_gradients(mode, channels, frozen, rng):
    nodes = chain(
        ("Conv", ["w", "b"], {"pads": [1] * 4}),
        ("DepthToSpace", [], {"blocksize": 2, "mode": mode}),
        ("PRelu", ["slope"], {}),
        ("Conv", ["last"], {}),
    )
    weights = {"w": fixed_noise(4 * channels, 4, 3, 3), "b": fixed_noise(4 * channels), "slope": np.float32([0.3])}
    file = make_model(nodes, X, None, weights | {"last": fixed_noise(2, channels, 1, 1)})
    batch = {"x": rng.random((2, 4, 3, 3), "f")}, {"y": rng.random((2, 2, 6, 6), "f")}
    tuned, plain = (Trainer(load(file, backend=backend), freeze=frozen) for backend in ("cpu", "reference"))
    for trainer in (tuned, plain):
        trainer.accumulate(*batch)
    assert set(tuned.gradients()) == {"w", "b", "slope", "last"} - set(frozen)
    assert_all_close(tuned.gradients(), plain.gradients())


def test_a_nan_is_traced_to_a_convolution_before_a_pixel_shuffle():
    nodes = chain(("Conv", ["w"], {}), ("DepthToSpace", [], {"blocksize": 2}))
    trainer = Trainer(load(make_model(nodes, X, None, {"w": np.full((4, 4, 1, 1), 3e38, "f")})))
    with pytest.raises(diabolo.Error, match=r"Conv.*first arose here"):
        trainer.step({"x": np.ones((1, 4, 3, 3), "f")}, {"y": np.zeros((1, 1, 6, 6))})


def test_a_file_that_would_mix_samples_keeps_them_apart():
    model = load(
        make_model(chain(("Conv", ["w"], {}), ("ReduceMean", [], {})), X, None, {"w": fixed_noise(4, 4, 1, 1)})
    )
    x = fixed_noise(2, 4, 3, 3)
    apart = np.concatenate([model.run({"x": sample[None]})["y"] for sample in x])
    assert_all_close(Trainer(model).predict({"x": x}), {"y": apart})


def test_reinitialising_follows_the_seed():
    models = [small_network(width=500) for _ in range(3)]
    for model, seed in zip(models, (1, 1, 2)):
        model.reinitialize(seed)
    assert bytes_of(models[0]) == bytes_of(models[1]) != bytes_of(models[2])
    v = models[0].variables()
    assert_all_close(v, {"norm.gamma": 1, "norm.beta": 0, "norm.mean": 0, "norm.var": 1, "out.bias": 0}, 0)
    assert [v["in.weight"].var(), v["out.weight"].var()] == pytest.approx([2 / 3, 2 / 500], rel=0.1)


ENDINGS = {
    "norm": (
        [
            ("ConvTranspose", ["w"], {}),
            ("Add", ["b"], {}),
            ("BatchNormalization", "gsmv", {}),
            ("PRelu", ["p"], {}),
            ("Resize", ["", "", "a"], {}),
        ],
        {"w": fixed_noise(4, 2, 1, 1), "b": fixed_noise(1, 2, 1, 1), "p": fixed_noise(2, 1, 1), "a": [1, 2, 6, 6]}
        | {key: np.ones(2, "f") for key in "gsmv"},
        (1, 2, 6, 6),
        (1, 7, 6, 6),
    ),
    "last": (
        [("Conv", "wb", {}), ("Transpose", [], {"perm": [0, 2, 3, 1]}), ("Sigmoid", [], {})],
        {"w": fixed_noise(1, 4, 1, 1), "b": fixed_noise(1)},
        (1, 3, 3, 1),
        (1, 3, 3, 7),
    ),
    "pooled": (
        [("Conv", ["w"], {}), ("GlobalAveragePool", [], {}), ("Reshape", ["a"], {}), ("Softmax", [], {})],
        {"w": fixed_noise(5, 4, 1, 1), "a": [1, 5]},
        (1, 5),
        (1, 7),
    ),
    "dense": (
        [("Flatten", [], {}), ("Gemm", "wb", {"transB": 1})],
        {"w": fixed_noise(5, 36), "b": fixed_noise(5)},
        (1, 5),
        (1, 7),
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_another_number_of_classes(name, tmp_path):
    steps, constants, old_shape, new_shape = ENDINGS[name]
    proto = make_model(chain(("Conv", ["kept"], {}), *steps), X, None, constants | {"kept": fixed_noise(4, 4, 1, 1)})
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, old_shape))
    model, x = load(onnx.shape_inference.infer_shapes(proto), classes=7), {"x": fixed_noise(1, 4, 3, 3)}
    y = model.run(x)["y"]
    assert y.shape == model.outputs[0].shape == new_shape
    assert y.std() > 0
    assert np.array_equal(model.variables()["kept"], fixed_noise(4, 4, 1, 1))
    model.save(tmp_path / "seven.onnx")
    onnx.checker.check_model(tmp_path / "seven.onnx", full_check=True)
    assert np.array_equal(diabolo.load(tmp_path / "seven.onnx").run(x)["y"], y)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([("Conv", ["w"], {}), ("DepthToSpace", [], {"blocksize": 2})], "DepthToSpace.* cannot take another number"),
        ([("Conv", ["w"], {}), ("Conv", ["w"], {})], "shares a tensor with the last layer"),
        ([("Relu", [], {})], "no convolution or matrix product"),
    ],
)
def test_classes_that_cannot_change(steps, words):
    with pytest.raises(diabolo.Error, match=words):
        load(make_model(chain(*steps), X, None, {"w": fixed_noise(4, 4, 1, 1)}), classes=3)
