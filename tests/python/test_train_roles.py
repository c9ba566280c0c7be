"""Which constants stay fixed, which tables learn, and how patterns change that."""

import numpy as np
import pytest

import diabolo
from conftest import load
from diabolo import SGD, Trainer
from role_cases import MEAN, MIXED_BATCH, STD, graph, mixed_network, node
from training_reference import bytes_of, fixed_noise

PICTURE, SOUND, TOKENS = ("N", 3, 4, 4), ("N", 1, 32), ("N", 5, 8)


def check(lines, shape, learned, fixed, dtype="f"):
    """Just the tensors of `learned` change, in a step and in reinitialising."""
    model = load(graph(lines, shape, learned | fixed, dtype))
    trainer, before = Trainer(model, optimizer=SGD(0.1)), bytes_of(model)
    x = {"x": (np.abs(fixed_noise(2, *shape[1:])) * (1 if dtype == "f" else 6)).astype(dtype)}
    trainer.step(x, {"y": trainer.predict(x)["y"] * 0.5 + 1})
    assert set(trainer.learned) == {k for k, v in bytes_of(model).items() if v != before[k]} == set(learned)
    model.reinitialize()
    assert {k for k, v in bytes_of(model).items() if v == before[k]} == set(before) - set(learned)


def convolution(matrix):
    return np.float32(matrix)[:, :, None, None]


HALF, ONES = np.full_like(MEAN, 0.5), np.ones_like(MEAN)
YUV = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
RGB = [[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]]
PREPARATIONS = {
    "plain": (["a = Sub x m", "p = Div a s"], ["r = Mul q s", "y = Add r m"], {"m": MEAN, "s": STD}),
    "folded": (
        ["a = Mul k x", "p = Add a b"],
        ["r = Mul q s", "y = Add r m"],
        {"k": 1 / STD, "b": -MEAN / STD, "m": MEAN, "s": STD},
    ),
    "bytes": (
        ["a = Div x top", "b = Add a n", "p = Mul b k"],
        ["r = Mul q s", "y = Add r m"],
        {"top": np.float32(255), "n": -MEAN, "k": 1 / STD, "s": 255 * STD, "m": 255 * MEAN},
    ),
    "mean only": (["p = Sub x m"], ["r = Div q top", "y = Add r m"], {"m": MEAN, "top": np.float32(255)}),
    "halves": (["a = Sub x h", "p = Div a h"], ["r = Mul q h", "y = Add r h"], {"h": HALF}),
    "unit deviation": (["a = Sub x m", "p = Div a s"], ["r = Mul q s", "y = Add r m"], {"m": MEAN, "s": ONES}),
    "reshaped": (
        ["r = Reshape k column", "p = Mul x r"],
        ["y = Identity q"],
        {"k": STD.ravel(), "column": [3, 1, 1]},
    ),
    "computed": (
        ["n = Neg m", "k = Div one s", "a = Add x n", "p = Mul a k"],
        ["r = Mul q s", "y = Add r m"],
        {"m": fixed_noise(3, 1, 1) + 2, "s": STD * 9, "one": np.float32(1)},
    ),
    "by the caller": (["p = Identity x"], ["r = Mul q s", "y = Add r m"], {"m": MEAN, "s": STD}),
    "filtered": (
        ["f = Conv x edges", "a = Sub f m", "p = Div a s"],
        ["r = Mul q s", "y = Add r m"],
        {"edges": fixed_noise(3, 3, 2, 2), "m": MEAN, "s": STD},
    ),
    "blurred": ([node("p = Conv x box", group=3)], ["y = Identity q"], {"box": np.full((3, 1, 2, 2), 0.25, "f")}),
    "mean picture": (["p = Add x m"], ["y = Identity q"], {"m": fixed_noise(1, 3, 4, 4)}),
    "mean shift": (
        ["p = Conv x eye n"],
        ["y = Conv q eye m"],
        {"eye": convolution(np.eye(3)), "n": -MEAN.ravel(), "m": MEAN.ravel()},
    ),
    "colours": (["p = Conv x to"], ["y = Conv q back"], {"to": convolution(YUV), "back": convolution(RGB)}),
}


@pytest.mark.parametrize("name", PREPARATIONS)
def test_preparing_the_input_and_undoing_that_stay_fixed(name):
    before, after, fixed = PREPARATIONS[name]
    layers = ["c = Conv p w", "q = Add c bias"]
    check(before + layers + after, PICTURE, {"w": fixed_noise(3, 3, 1, 1), "bias": fixed_noise(3, 1, 1)}, fixed)


@pytest.mark.parametrize(
    "lines",
    [
        ["c = Conv p w", "g = Mul c gamma", "y = Add g beta"],
        ["b = Conv p w", "c = Add b beta", "g = Mul c gamma", "y = Add p g"],
        ["s = ReduceL2 p", "n = Div p s", "g = Mul n gamma", "b = Add g beta", "y = Conv b w"],
        ["c = Conv p w", "s = ReduceL2 c", "n = Div c s", "g = Mul n gamma", "y = Add g beta"],
    ],
)
def test_scales_and_biases_of_layers_learn(lines):
    lines = [node(line, axes=[1]) if "ReduceL2" in line else line for line in ["p = Sub x m", *lines]]
    learned = {"w": fixed_noise(3, 3, 1, 1), "gamma": 2 + fixed_noise(3, 1, 1), "beta": fixed_noise(1, 3, 1, 1)}
    check(lines, PICTURE, learned, {"m": MEAN})


def test_a_normalisation_over_several_axes_learns():
    lines = ["c = Conv x w", node("s = ReduceL2 c", axes=[1, 2]), "n = Div c s", "g = Mul n gamma", "b = Add g beta"]
    learned = {"w": fixed_noise(3, 3, 1, 1), "gamma": np.ones((3, 4, 4), "f"), "beta": fixed_noise(3, 4, 4)}
    check([*lines, "y = Conv b w"], PICTURE, learned, {})


def test_a_recurrent_layer_learns_and_so_does_the_embedding_before_it():
    lines = ["e = Gather words x", node("h = GRU e w r", hidden_size=2, layout=1), "y = MatMul h head"]
    learned = {"words": fixed_noise(6, 3), "w": fixed_noise(1, 6, 3), "r": fixed_noise(1, 6, 2)}
    check(lines, ("N", 4), learned | {"head": fixed_noise(2, 2)}, {}, np.int64)


@pytest.mark.parametrize("names", [("/norm/Constant_output_0", "/norm/Constant_1_output_0"), ("val_3", "val_4")])
def test_a_normalisation_without_parameters_gains_none(names):
    lines = ["c = Conv x w", "n = InstanceNormalization c {} {}".format(*names), "y = Conv n v"]
    learned = {"w": fixed_noise(2, 3, 1, 1), "v": fixed_noise(1, 2, 1, 1)}
    check(lines, PICTURE, learned, dict(zip(names, np.float32([[1, 1], [0, 0]]))))


def test_a_model_that_has_nothing_else_learns_its_scale():
    check(["y = Mul x k"], PICTURE, {"k": STD}, {})
    check(["c = Conv x w", "y = Abs c"], PICTURE, {"w": fixed_noise(2, 3, 1, 1)}, {})


SPECTRUM = np.fft.rfft(np.eye(16)).T
PARTS = np.concatenate([SPECTRUM.real, SPECTRUM.imag])
BASIS = np.float32(PARTS * np.hanning(16))[:, None]
MEL = np.float32(np.maximum(0, 1 - np.abs(np.arange(9) - np.arange(1, 8, 2)[:, None]) / 1.7))
TINY = {"tiny": np.float32(1e-3)}


@pytest.mark.parametrize("by_formula", [True, False])
def test_spectral_transforms_stay_fixed(by_formula):
    lines = ["z = Conv x basis", "halves = Reshape z pairs", "squares = Mul halves halves"]
    lines += [node("power = ReduceSum squares one", keepdims=0), "bands = MatMul mel power", "floor = Add bands tiny"]
    lines += ["log = Log floor", "scaled = Mul log gain", "mask = Conv scaled w", "masked = Mul z mask"]
    lines += ["y = ConvTranspose masked inverse"]
    basis, mel = (BASIS, MEL) if by_formula else (fixed_noise(18, 1, 16), np.abs(fixed_noise(4, 9)))
    fixed = {"basis": basis, "inverse": basis / 16, "mel": mel, "gain": fixed_noise(4, 1), "pairs": [0, 2, 9, -1]}
    check(lines, SOUND, {"w": fixed_noise(18, 4, 1) / 99}, fixed | TINY | {"one": [1]})


def test_a_vocoder_keeps_its_inverse_basis_and_window():
    lines = [
        "c = Conv x w",
        node("frames = Transpose c", perm=[0, 2, 1]),
        "t = MatMul frames inverse",
        "y = Mul t hann",
    ]
    fixed = {"inverse": np.float32(np.linalg.pinv(PARTS).T), "hann": np.float32(np.hanning(16))}
    check(lines, SOUND, {"w": fixed_noise(18, 1, 3)}, fixed)


@pytest.mark.parametrize(
    "activation", [["r = Relu c"], ["a = Abs c", "r = Add c a"], ["s = ReduceL2 c", "r = Div c s"]]
)
def test_a_learned_filterbank_learns(activation):
    activation = [node(line, axes=[1]) if "ReduceL2" in line else line for line in activation]
    lines = ["c = Conv x encoder", *activation, "y = ConvTranspose r decoder"]
    check(lines, SOUND, {"encoder": fixed_noise(18, 1, 16), "decoder": fixed_noise(18, 1, 16)}, {})


ANGLES = np.arange(5)[:, None] / 100 ** (np.arange(4) / 4)
TABLES = {
    "trained": (fixed_noise(1, 5, 8) / 50, True),
    "without a batch axis": (fixed_noise(5, 8), True),
    "fresh": (np.zeros((1, 5, 8), "f"), True),
    "sinusoids": (np.float32(np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], 1)), False),
    "mask": (np.triu(np.full((5, 8), -100, "f"), 1), False),
    "grid": (np.float32(np.linspace(-1, 1, 8) + np.linspace(0, 0.3, 5)[:, None]), False),
}


@pytest.mark.parametrize("name", TABLES)
def test_position_tables(name):
    table, learns = TABLES[name]
    weights = {"w": fixed_noise(8, 8), "v": fixed_noise(8, 2)}
    learned, fixed = (weights | {"table": table}, {}) if learns else (weights, {"table": table})
    check(["a = MatMul x w", "b = Add a table", "y = MatMul b v"], TOKENS, learned, fixed)


@pytest.mark.parametrize("token", [np.zeros((1, 1, 8), "f"), fixed_noise(1, 1, 8)])
def test_a_transformer_learns_its_embeddings_and_not_its_masks(token):
    lines = ["e = Gather words x", node("n = Shape x", end=1), node("shape = Concat n rest", axis=0)]
    lines += [
        "tokens = Expand token shape",
        node("t = Concat tokens e", axis=1),
        node("k = Transpose t", perm=[0, 2, 1]),
    ]
    lines += ["scores = MatMul t k", "offsets = Gather relative distances", "a = Add scores offsets"]
    lines += ["b = Add a causal", "c = Add b empty", "p = Softmax c", "mixed = MatMul p t", "y = MatMul mixed w"]
    learned = {"words": fixed_noise(6, 8), "token": token, "relative": fixed_noise(9), "w": fixed_noise(8, 2)}
    fixed = {"rest": [1, 8], "distances": np.arange(5) - np.arange(5)[:, None] + 4, "empty": np.zeros((1, 5, 5), "f")}
    check(lines, ("N", 4), learned, fixed | {"causal": np.triu(np.full((5, 5), -np.inf, "f"), 1)}, np.int64)


def test_anchors_and_strides_stay_fixed():
    lines = ["c = Conv x w", "boxes = Reshape c flat", "moved = Add boxes anchors", "y = Mul moved strides"]
    fixed = {"flat": [0, 2, 16], "anchors": fixed_noise(1, 2, 16), "strides": np.float32([[8] * 12 + [16] * 4])}
    check(lines, PICTURE, {"w": fixed_noise(2, 3, 1, 1)}, fixed)


def test_a_sampling_grid_stays_fixed():
    lines = ["c = Conv x w", node("flow = Transpose c", perm=[0, 2, 3, 1]), "scaled = Mul flow size"]
    lines += ["grid = Add scaled base", "warped = GridSample x grid", "y = Conv warped v"]
    fixed = {"size": np.float32([0.1, 0.2]), "base": fixed_noise(1, 4, 4, 2)}
    check(lines, PICTURE, {"w": fixed_noise(2, 3, 1, 1), "v": fixed_noise(1, 3, 1, 1)}, fixed)


def test_fixed_tensors_learn_when_they_are_meant():
    trainer = Trainer(load(mixed_network()))
    counts = {"learned": 92, "frozen": 0, "fixed": 6, "statistics": 8, "untied_tensors": 3}
    assert trainer.count_parameters() == trainer.model.count_parameters() == counts
    trainer.freeze("*")
    assert trainer.count_parameters() == counts | {"learned": 0, "frozen": 92}
    trainer.freeze("*", frozen=False)
    assert trainer.count_parameters() == counts
    for pattern in ("mean", "gai?"):
        trainer.freeze(pattern, frozen=False)
    trainer.step(*MIXED_BATCH)
    assert (trainer.model.variables()["mean"] != MEAN).all() and (trainer.model.variables()["gain"] != 1 / STD).all()
    trainer.freeze("mean")
    assert trainer.count_parameters() == counts | {"learned": 95, "fixed": 3}


@pytest.mark.parametrize(("name", "words"), [("scales", "decides a shape"), ("limit", "no gradient reaches")])
def test_what_cannot_learn_is_refused(name, words):
    resize = node("r = Resize c none scales")
    resize.input[1] = ""
    lines = ["c = Conv x w", resize, "is_low = Less r limit", "y = Where is_low r r"]
    constants = {"w": fixed_noise(2, 3, 1, 1), "scales": np.float32([1, 1, 2, 2]), "limit": np.float32(1)}
    with pytest.raises(diabolo.Error, match=f'"{name}" cannot learn: .*{words}'):
        Trainer(load(graph(lines, PICTURE, constants))).freeze(name, frozen=False)


@pytest.mark.parametrize("operands", ["p bank", "bank p"])
def test_a_filterbank_in_an_einsum_stays_fixed(operands):
    bank = np.float32(np.maximum(1 - np.abs(np.arange(32)[:, None] - np.arange(4, 30, 4)) / 4, 0))
    equation = "nct,tm->ncm" if operands[0] == "p" else "tm,nct->ncm"
    lines = ["p = Mul x x", node(f"m = Einsum {operands}", equation=equation), "f = Add m one", "l = Log f"]
    lines.append(node("y = Einsum l w", equation="ncm,mk->nck"))
    check(lines, SOUND, {"w": fixed_noise(7, 3)}, {"bank": bank, "one": np.float32(1)})
