"""`only` and low-rank adapters."""

import numpy as np
import onnx
import pytest

import diabolo
from conftest import load
from diabolo import nn
from role_cases import graph, node
from training_cases import ARRAYS, segmenter, weights_of

RANK = 2
PICTURES = (3, 6, 5, 4)

# The nodes, and the shapes of the input and of the weight.
PRODUCTS = {
    "matmul": (["y = MatMul x w"], (3, 4, 6), (6, 5)),
    "from the left": (["y = MatMul w x"], (3, 6, 4), (5, 6)),
    "transposed": (["t = Transpose w", "u = Identity t", "y = MatMul x u"], (3, 6), (6, 6)),
    "gemm": ([node("y = Gemm x w b", alpha=0.5)], (3, 6), (6, 5)),
    "gemm b": ([node("y = Gemm x w b", transB=1)], (3, 6), (5, 6)),
    "gemm a": (["t = Transpose x", "u = Transpose w", node("y = Gemm t u", transA=1, transB=1)], (3, 6), (6, 5)),
    "gemm first": ([node("t = Gemm w x", transA=1, transB=1), "y = Transpose t"], (3, 6), (6, 5)),
    "einsum": ([node("y = Einsum x w", equation="ni,oi->no")], (3, 6), (5, 6)),
    "conv": ([node("y = Conv x w b", pads=[1, 0, 1, 2], strides=[2, 1])], PICTURES, (5, 6, 3, 3)),
    "conv 1d": ([node("y = Conv x w", dilations=[2])], (3, 6, 9), (5, 6, 3)),
    "depthwise": ([node("y = Conv x w", group=6)], PICTURES, (6, 1, 3, 3)),
    "conv transpose": ([node("y = ConvTranspose x w b", strides=[2, 2], pads=[1] * 4)], PICTURES, (6, 5, 4, 4)),
    "computed": (["n = ReduceL2 w", "u = Div w n", "y = Conv x u"], PICTURES, (5, 6, 1, 1)),
    "used twice": (["t = MatMul x w", "u = Transpose w", "y = MatMul t u"], (3, 6), (6, 5)),
}


def rank_of(change, noise=1e-5):
    return int(np.sum(np.linalg.svd(change.reshape(len(change), -1).astype("d"), compute_uv=False) > noise))


def product(name, rng, dtype="f"):
    lines, shape, weight = PRODUCTS[name]
    constants = {"w": rng.normal(0, 0.3, weight).astype(dtype), "b": rng.normal(size=5).astype(dtype)}
    model = load(graph(lines, ("N", *shape[1:]), constants, dtype))
    x = {"x": rng.normal(size=shape).astype(dtype)}
    return model, x, {"y": rng.normal(size=model.run(x)["y"].shape).astype("f")}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "f") for name in PRODUCTS), ("transposed", "e"), ("conv", "e"), ("gemm", "d")]
)
def test_the_merged_weight_is_what_learned(name, dtype, rng):
    model, x, y = product(name, rng, dtype)
    before, noise = model.variables(), 5e-3 if dtype == "e" else 1e-5
    trainer = diabolo.Trainer(model, optimizer=diabolo.Adam(0.02), lora=RANK)
    first = diabolo.Trainer(model).evaluate(x, y)
    assert trainer.step(x, y) == pytest.approx(first, rel=1e-6)
    for _ in range(8):
        trainer.step(x, y)
    last = np.mean((model.run(x)["y"] - y["y"]) ** 2)
    assert trainer.evaluate(x, y) == pytest.approx(last, rel=noise) and last < 0.99 * first
    assert rank_of(model.variables()["w"] - before["w"], noise) == RANK
    assert np.array_equal(model.variables()["b"], before["b"])
    assert sorted(trainer.gradients()) == ["w.lora_A", "w.lora_B"]


def network(rng):
    lines = [node("a = Conv x stem.weight stem.bias", name="/stem/Conv")]
    lines += [node("b = BatchNormalization a bn.weight bn.bias bn.mean bn.var", name="/bn/BatchNormalization")]
    lines += ["c = Relu b", node("d = Conv c onnx::Conv_7", name="/body/body.0/Conv"), "e = GlobalAveragePool d"]
    lines += ["f = Flatten e", node("y = Gemm f fc.weight fc.bias", transB=1)]
    shapes = {"stem.weight": (8, 3, 3, 3), "onnx::Conv_7": (9, 8, 1, 1), "fc.weight": (2, 9), "fc.bias": (2,)}
    shapes |= dict.fromkeys(("stem.bias", "bn.weight", "bn.bias", "bn.mean"), (8,))
    constants = {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    proto = graph(lines, ("N", 3, 5, 5), constants | {"bn.var": rng.uniform(0.5, 1, 8).astype("f")})
    return proto, {"x": rng.normal(size=(4, 3, 5, 5)).astype("f")}, {"y": rng.normal(size=(4, 2)).astype("f")}


NORM = "bn.weight bn.bias bn.mean bn.var"


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"only": "fc.*"}, "fc.weight fc.bias"),
        ({"only": ["fc", "body"]}, "fc.weight fc.bias onnx::Conv_7"),
        ({"only": "body.0.weight"}, "onnx::Conv_7"),
        ({"only": "bn"}, NORM),
        ({"only": "*.bias", "freeze": "stem"}, "bn.bias fc.bias"),
        ({"lora": RANK}, "stem.weight onnx::Conv_7 fc.weight"),
        ({"lora": RANK, "only": "body.*"}, "onnx::Conv_7"),
        ({"lora": RANK, "only": ["stem", "bn"]}, f"stem.weight {NORM}"),
        ({"lora": RANK, "freeze": "stem.weight"}, "onnx::Conv_7 fc.weight"),
    ],
)
def test_what_changes(options, changed, rng):
    proto, x, y = network(rng)
    model = load(proto)
    before = model.variables()
    diabolo.Trainer(model, **options).step(x, y)
    assert {name for name, value in model.variables().items() if (value != before[name]).any()} == {*changed.split()}


@pytest.mark.parametrize("options", [{"only": "stem"}, {"only": "stem", "lora": 1}, {"lora": 1}])
def test_a_new_head_learns_whole(options, rng):
    trainer = diabolo.Trainer(load(network(rng)[0], classes=5), **options)
    assert {"fc.weight", "fc.bias"} < set(trainer.learned)
    trainer.freeze("fc")
    assert not any(name.startswith("fc") for name in trainer.learned)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"only": "ody"}, r'"ody" matches no variable.*"\*ody\*" would'),
        ({"only": []}, "only is empty"),
        ({"only": 3}, "only"),
        ({"lora": 0}, "rank of 1 or more"),
        ({"lora": 2.5}, "rank of 1 or more"),
        ({"lora": 2**40}, "expected 1 to 65536"),
    ],
)
def test_wrong_choices(options, words, rng):
    with pytest.raises(diabolo.Error, match=words):
        diabolo.Trainer(load(network(rng)[0]), **options)


def test_lora_needs_a_float_matrix():
    constants = {"w": np.ones((4, 4), np.int8), "s": np.float32(0.1), "b": np.float32([1, 2, 3, 4])}
    with pytest.raises(diabolo.Error, match="needs a convolution or matrix product"):
        diabolo.Trainer(load(graph(["y = Add x b"], ("N", 4), constants)), lora=RANK)
    with pytest.raises(diabolo.Error, match='"w" is quantised'):
        diabolo.Trainer(load(graph(["v = DequantizeLinear w s", "y = MatMul x v"], ("N", 4), constants)), lora=RANK)


def test_saving_and_resuming_change_nothing(rng, tmp_path):
    proto, x, y = network(rng)

    def start(seed=0):
        return diabolo.Trainer(load(proto), optimizer=diabolo.Adam(0.01), lora=RANK, seed=seed)

    unbroken, broken, resumed, other = start(), start(), start(), start(1)
    for _ in range(3):
        broken.step(x, y)
        broken.model.save(tmp_path / "early.onnx")
    broken.save_checkpoint(tmp_path / "state")
    resumed.model.reinitialize()
    resumed.load_checkpoint(tmp_path / "state")
    files = []
    for trainer, steps in ((unbroken, 5), (broken, 2), (resumed, 2), (other, 5)):
        for _ in range(steps):
            trainer.step(x, y)
        trainer.model.save(tmp_path / "tuned.onnx")
        files.append((tmp_path / "tuned.onnx").read_bytes())
    assert files[0] == files[1] == files[2] != files[3]
    saved = onnx.load_from_string(files[0]).graph
    assert saved.node == proto.graph.node
    assert [(t.name, t.dims) for t in saved.initializer] == [(t.name, t.dims) for t in proto.graph.initializer]
    with pytest.raises(diabolo.Error, match="lora_A"):
        diabolo.Trainer(load(proto)).load_checkpoint(tmp_path / "state")


def test_rates_and_averages_are_those_of_the_adapters(rng):
    proto, x, y = network(rng)
    before, trainer = load(proto).variables(), diabolo.Trainer(load(proto), lora=RANK, rates={"stem": 0}, ema=0.9)
    for _ in range(3):
        trainer.step(x, y)
    latest = trainer.model.variables()
    with trainer.averaged() as model:
        averaged = model.variables()
    np.testing.assert_equal(trainer.model.variables(), latest)
    assert np.array_equal(latest["stem.weight"], before["stem.weight"])
    changes = [np.abs(values["onnx::Conv_7"] - before["onnx::Conv_7"]).sum() for values in (averaged, latest)]
    assert 0 < changes[0] < changes[1]


def test_others_may_change_the_model_meanwhile(rng):
    model, x, y = product("matmul", rng)
    first, second, whole = (diabolo.Trainer(model, optimizer=diabolo.SGD(0.1), lora=r) for r in (RANK, 1, None))
    for trainer in (first, second, whole, first, second):
        trainer.step(x, y)
        losses = [other.evaluate(x, y) for other in (first, second, whole)]
        assert losses == pytest.approx([np.mean((model.run(x)["y"] - y["y"]) ** 2)] * 3, rel=1e-5)
    model.set_variable("w", np.zeros((6, 5)))
    assert first.step(x, y) == pytest.approx(np.mean(y["y"] ** 2), rel=1e-5)
    first.freeze("w")
    loss = first.evaluate(x, y)
    del trainer, first
    assert whole.evaluate(x, y) == pytest.approx(loss, rel=1e-5) and loss < np.mean(y["y"] ** 2)


def test_the_layers_of_a_module_see_their_adapters(rng):
    net, x = nn.Linear((6, 5)), rng.normal(size=(3, 6)).astype("f")
    before = net.variables()["weight"]
    trainer = diabolo.Trainer(net, optimizer=diabolo.SGD(0.1), lora=RANK)
    trainer.step({"x": x}, {"y": np.ones((3, 5), "f")})
    assert rank_of(net.variables()["weight"] - before) > 0
    np.testing.assert_allclose(net(x), trainer.predict({"x": x})["y"], atol=1e-6)


def test_nothing_of_a_weight_s_size_learns(rng):
    lines, sizes = ["a = Conv x k", "b = Flatten a", node("y = Gemm b w", transB=1)], {}
    constants = {"k": rng.normal(size=(128, 64, 3, 3)).astype("f"), "w": rng.normal(size=(512, 128)).astype("f")}
    x, y = {"x": np.ones((2, 64, 3, 3), "f")}, {"y": np.ones((2, 512), "f")}
    for rank in (None, RANK):
        trainer = diabolo.Trainer(load(graph(lines, ("N", 64, 3, 3), constants)), lora=rank)
        trainer.step(x, y)
        sizes[rank] = trainer.memory
    assert sizes[RANK] < 0.7 * sizes[None]
    assert trainer.count_parameters()["learned"] == RANK * (128 + 64 * 9 + 512 + 128)
    assert max(np.prod(step["shape"]) for step in trainer.profile(x, y) if "lora" in step["name"]) < 512 * 128 / 8


def test_the_command_resumes_to_the_same_bytes(shell, rng):
    proto = shell.model(segmenter(3, ("N", 1, 4, 4)))
    np.save(shell / "x.npy", x := rng.normal(size=(12, 1, 4, 4)).astype("f"))
    np.save(shell / "y.npy", np.concatenate([x, -x, x], 1))
    words = (*ARRAYS, "--lora", RANK, "--only", "w?", "--batch-size", 4)
    assert "LoRA of rank 2 adapts 2 weights, and 0 other" in shell.ok(*words, "--epochs", 4)
    expected, tuned = (shell / "out.onnx").read_bytes(), weights_of(shell / "out.onnx")
    for tensor in proto.graph.initializer:
        change = tuned[tensor.name] - onnx.numpy_helper.to_array(tensor)
        assert rank_of(change, 1e-6) == (RANK if tensor.name[0] == "w" else 0)
    resuming = ("--checkpoint", "state", "--resume", "--batch-size", 4)
    for epochs in (2, 4):
        shell.ok(*words, *resuming, "--epochs", epochs)
    assert (shell / "out.onnx").read_bytes() == expected
    assert "needs --lora 2" in shell.refused(*ARRAYS, *resuming, "--lora", 1, "--only", "w?")
    assert "--only is none, and was" in shell.refused(*ARRAYS, *resuming, "--lora", RANK)
    assert "matches no variable" in shell.refused(*ARRAYS, "--only", "nothing")
    assert "--unfreeze" in shell.refused(*ARRAYS, "--lora", RANK, "--batch-norm", "batch", status=2)
    assert "--reinit" in shell.refused(*words, "--reinit", status=2)
