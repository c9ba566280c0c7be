"""Einsum against NumPy's."""

import numpy as np
import pytest
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error, run_nodes


def einsum(equation, *operands):
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(operands)}
    return run_nodes(make_node("Einsum", inputs, ["y"], equation=equation), inputs)[0]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqc, bchw -> bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b...->...a", [(2, 3, 4, 5), (5, 4)]),
        ("bA", [(2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ijji", [(2, 3, 3, 2)]),
        (",i,->i", [(), (3,), ()]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ij,jk", [(2, 1), (4, 3)]),
        ("abcdefgh,hgfedcba->ah", [(2,) * 8] * 2),
        ("abcde,fghij,abcde,fghij", [(2,) * 5] * 4),
    ],
)
def test_equations(rng, equation, shapes):
    operands = [rng.uniform(-1, 1, shape).astype("f") for shape in shapes]
    assert relative_error(einsum(equation, *operands), np.einsum(equation, *operands, dtype="d")) < 1e-5


def test_random_equations_of_integers_are_exact(rng):
    for _ in range(100):
        sizes = dict(zip("abcDE", rng.choice(5, 5, p=[0.04, 0.16, 0.3, 0.3, 0.2])))
        terms = ["".join(rng.choice(list(sizes), rng.integers(5))) for _ in range(rng.integers(1, 5))]
        used = sorted(set("".join(terms)))
        output = "->" + "".join(rng.permutation(used)[: rng.integers(len(used) + 1)]) if rng.integers(3) else ""
        operands = [rng.integers(-9, 9, [sizes[letter] for letter in term]) for term in terms]
        equation = ",".join(terms) + output
        np.testing.assert_array_equal(
            einsum(equation, *operands), np.einsum(equation, *operands), equation, strict=True
        )


def test_a_chain_of_products_starts_where_it_is_cheap(rng):
    inputs = {name: rng.normal(size=shape).astype("f") for name, shape in {"a": (50, 2), "b": (2, 50), "c": 50}.items()}
    steps = load(make_model(make_node("Einsum", inputs, ["y"], equation="ij,jk,k"), inputs)).profile(inputs)
    assert [step["flops"] for step in steps if step["flops"]] == [200, 200]
    assert {step["backend"] for step in steps} == {"cpu"}


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("ij", "a term for each input"),
        ("ij,jk,k", "more terms"),
        ("ij,jk->ii", "repeated"),
        ("ij,jk->z", "no input has"),
        ("ij,jk-ik", "stray"),
        ("......,jk", "two ellipses"),
        ("abcdefghi,jk", "more axes"),
        ("ij,kj", r'"x1" of shape \[3, 4\] does not fit term 2'),
        ("ii,jk", "does not fit term 1"),
        ("i,jk", "does not fit term 1"),
    ],
)
def test_wrong_equations(equation, cause):
    with pytest.raises(diabolo.Error, match=cause):
        einsum(equation, np.ones((2, 3)), np.ones((3, 4)))


def test_a_constant_factor_learns(rng):
    x, w, seed = (rng.normal(size=shape).astype("f") for shape in [(2, 3, 4), (5, 4, 3), (2, 3, 5)])
    model = load(make_model(make_node("Einsum", ["x", "w"], ["y"], equation="bhi,oih->bho"), {"x": x}, None, {"w": w}))
    trainer = diabolo.Trainer(model)
    trainer.forward({"x": x})[1].backward({"y": seed})
    assert relative_error(trainer.gradients()["w"], np.einsum("bhi,bho->oih", x, seed)) < 1e-6
