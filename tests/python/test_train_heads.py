"""New heads for models that give features."""

import numpy as np
import onnx
import onnxruntime
import pytest

import diabolo
from conftest import load, make_model
from role_cases import node
from training_cases import PAIRS, blocks, save_folder, save_pairs, weights_of

SHAPES = {"k": (8, 1, 2, 2), "p": (8, 8, 1, 1), "d": (8, 1, 1, 1), "m": (8, 8), "n": (8,), "token": (1, 1, 8)}
STEM = [node("a = Conv x k", strides=[2, 2]), "b = Relu a"]
POOL = ["g = GlobalAveragePool c", "y = Flatten g"]
TOKENS = [*STEM, "r = Reshape b flat", node("t = Transpose r", perm=[0, 2, 1])]
BLOCK = ["u = MatMul t m", "y = Add t u"]
VIT = [*TOKENS, node("s = Shape x", end=1), node("z = Concat s ones", axis=0), "e = Expand token z"]
VIT += [node("j = Concat e t", axis=1), "u = MatMul j m", "v = Add j u", "y = LayerNormalization v n"]

# The nodes, the opset, and the shape of the scores for each position of two pictures of 8 by 6.
BACKBONES = {
    "activated": ([*STEM, "q = Conv b p", "c = Relu q", *POOL], 6, None),
    "bottleneck": ([*STEM, node("q = Conv b d", group=8), "c = Conv q p", *POOL], 13, None),
    "embedding": ([*STEM, "g = GlobalAveragePool b", "f = Flatten g", "embedding = MatMul f m"], 21, None),
    "maps": ([*STEM, "q = Conv b p", "y = Add b q"], 11, (2, 3, 8, 6)),
    "old maps": ([*STEM], 9, (2, 3, 4, 3)),
    "channels last": ([*STEM, node("y = Transpose b", perm=[0, 2, 3, 1])], 18, (2, 3, 8, 6)),
    "tokens": ([*TOKENS, *BLOCK], 14, (2, 3, 8, 6)),
    "class token": (VIT, 17, (2, 3, 8, 6)),
}


def backbone(lines, opset=17, outputs=None, dtype="f", shape=("N", 1, "H", "W")):
    rng, nodes = np.random.default_rng(0), [node(line) if isinstance(line, str) else line for line in lines]
    constants = {name: rng.normal(0, 0.5, size).astype(dtype) for name, size in SHAPES.items()}
    constants |= {"flat": np.int64([0, 8, -1]), "ones": np.int64([1, 1])}
    used = {name: value for name, value in constants.items() if any(name in n.input for n in nodes)}
    return onnx.shape_inference.infer_shapes(make_model(nodes, {"x": (dtype, shape)}, outputs, used, opset))


def check_saved(model, proto, x, path):
    """The outputs, once the file has proved valid and to have lost nothing."""
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert onnx.load(path).opset_import == proto.opset_import
    saved = weights_of(path)
    assert all(np.array_equal(saved[t.name], onnx.numpy_helper.to_array(t)) for t in proto.graph.initializer)
    outputs = list(model.run({"x": x}).values())
    if proto.opset_import[0].version >= 7:
        for ours, theirs in zip(outputs, onnxruntime.InferenceSession(path).run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-2 if x.dtype == "e" else 1e-5)
    return outputs


@pytest.mark.parametrize(("name", "dtype"), [*((name, "f") for name in BACKBONES), ("class token", "e")])
def test_features_gain_a_head(name, dtype, rng, tmp_path):
    lines, opset, dense_shape = BACKBONES[name]
    proto, x = backbone(lines, opset, dtype=dtype), rng.normal(size=(2, 1, 8, 6)).astype(dtype)
    model = load(proto, classes=3)
    assert check_saved(model, proto, x, tmp_path / "head.onnx")[0].shape == (2, 3)
    (output,) = model.outputs
    assert (output.name, output.shape[1:]) == (proto.graph.output[0].name, (3,))
    trainer = diabolo.Trainer(model, "cross-entropy", only="head.*")
    assert trainer.learned == ["head.weight", "head.bias"]
    assert trainer.step({"x": x}, {output.name: [0, 2]}) > trainer.evaluate({"x": x}, {output.name: [0, 2]})
    again = diabolo.load(tmp_path / "head.onnx", classes=16).variables()
    assert again.keys() == model.variables().keys() and again["head.weight"].shape == (16, 8)
    if dense_shape:
        dense = load(proto, classes=3, per_position=True)
        assert check_saved(dense, proto, x, tmp_path / "dense.onnx")[0].shape == dense_shape
    else:
        with pytest.raises(diabolo.Error, match="without its pooling"):
            load(proto, classes=3, per_position=True)


def test_the_other_outputs_stay(rng, tmp_path):
    lines = [*TOKENS, *BLOCK, node("mean = ReduceMean y", axes=[1], keepdims=0), "o = MatMul mean m", "pooler = Tanh o"]
    proto, x = backbone(lines, outputs=["y", "pooler"]), rng.normal(size=(2, 1, 8, 6)).astype("f")
    scores, pooler = check_saved(load(proto, classes=3), proto, x, tmp_path / "head.onnx")
    assert scores.shape == (2, 3)
    np.testing.assert_allclose(pooler, load(proto).run({"x": x})["pooler"], atol=1e-6)


def test_a_pyramid_is_read_at_its_top(rng):
    proto = backbone([*STEM, node("q = Conv b p", strides=[2, 2]), "c = Relu q"], outputs=["b", "c"])
    model = load(proto, classes=3)
    scores, top = model.run({"x": rng.normal(size=(2, 1, 8, 6)).astype("f")}).values()
    np.testing.assert_allclose(scores, top.mean((2, 3)) @ model.variables()["head.weight"].T, atol=1e-6)


def test_a_head_beside_features_is_replaced():
    lines = [*STEM, "g = GlobalAveragePool b", "f = Flatten g", "y = MatMul f m"]
    model = load(backbone(lines, outputs=["f", "y"]), classes=3)
    assert [info.shape[1] for info in model.outputs] == [8, 3] and list(model.variables()) == ["k", "m"]


def test_the_command_s_targets_choose_the_head(shell):
    shell.model(backbone([*STEM, "y = Conv b p"], shape=(1, 1, 16, 16)))
    for name, picture in {"dark": blocks(4)[0] // 4, "light": blocks(4)[0] // 4 + 150}.items():
        save_folder(shell / "classes" / name, picture)
    words = ("--classes", 2, "--lr", 0.03, "--batch-size", 2)
    output = shell.ok("train", "model.onnx", "--inputs", "classes", *words, "-o", "out.onnx")
    assert "a new head reads them" in output and "1.0000 after" in output
    shell.model(backbone(BACKBONES["maps"][0], shape=(1, 1, 16, 16)))
    _, labels = save_pairs(shell)
    shell.ok(*PAIRS, *words)
    (shell / "out.onnx").replace(shell / "model.onnx")
    assert np.mean((shell.run("x/0.png") != 0) == labels[0]) > 0.9


def test_a_table_of_positions_tells_the_size_of_a_transformer(shell, rng):
    nodes = [node("a = Conv x k", strides=[5, 5]), node("r = Reshape a flat"), node("t = Transpose r", perm=[0, 2, 1])]
    nodes += [node("v = Add t table"), node("y = LayerNormalization v n")]
    shapes = {"k": (8, 1, 5, 5), "table": (1, 9, 8), "n": (8,)}
    weights = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    shell.model(
        make_model(nodes, {"x": (np.float32, ("N", 1, "H", "W"))}, None, weights | {"flat": np.array([0, 8, -1])})
    )
    for name in "ab":
        save_folder(shell / f"x/{name}", blocks(2, side=24)[0])
    words = ("train", "model.onnx", "--inputs", "x", "--classes", 2, "--epochs", 1, "-o", "out.onnx")
    assert "resized to 15x15" in shell.ok(*words)
