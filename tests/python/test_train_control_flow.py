"""Gradients through branches, loops, sequences and recurrent layers, against differences of the model's own runs."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error
from test_stages import graph


def nodes(*lines):
    """Each is a node, or "outputs = Operator inputs", alone or with its attributes. A dash is an omitted name."""

    def parse(line, attributes=None):
        outputs, (op, *inputs) = (part.split() for part in line.split("="))
        outputs, inputs = ([name.strip("-") for name in names] for names in (outputs, inputs))
        return make_node(op, inputs, outputs, **(attributes or {}))

    return [parse(line) if isinstance(line, str) else parse(*line) for line in lines]


def check(build, weights, *feeds, learned=None):
    """`build` makes the nodes and the stored tensors of the weights. One trainer takes all the feeds in turn."""
    rng = np.random.default_rng(1)

    def model_of(values, dtype):
        ports = {k: (dtype if v.dtype.kind == "f" else v.dtype, [None] * v.ndim) for k, v in feeds[0].items()}
        made, stored = build({name: value.astype(dtype) for name, value in values.items()})
        return load(make_model(made, ports, ["y"], stored))

    trainer = diabolo.Trainer(model_of(weights, np.float32))
    assert sorted(trainer.learned) == sorted(learned or weights)
    for feed in feeds:
        narrow = {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in feed.items()}
        outputs, tape = trainer.forward(narrow, input_gradients=True)
        assert relative_error(outputs["y"], model_of(weights, np.float64).run(feed)["y"]) < 1e-5
        seed = rng.standard_normal(outputs["y"].shape)
        found = tape.backward({"y": seed.astype(np.float32)})
        found |= trainer.gradients()
        trainer.clear_gradients()
        for name in ["x", *(learned or weights)]:
            both = weights | feed
            direction, sums = rng.standard_normal(both[name].shape), []
            for step in (1e-6, -1e-6):
                moved = both | {name: both[name] + step * direction}
                model = model_of({k: moved[k] for k in weights}, np.float64)
                sums.append(np.sum(model.run({k: moved[k] for k in feed})["y"] * seed))
            slope = np.sum(found.get(name, 0) * direction)
            assert slope == pytest.approx((sums[0] - sums[1]) / 2e-6, rel=1e-4, abs=1e-5), name


def matrices(rng, names):
    return {name: rng.uniform(-0.7, 0.7, (3, 3)) for name in names.split()}


def branches(line, then, otherwise):
    return line, {"then_branch": then, "else_branch": otherwise}


def is_positive(name, of):
    """Lines that say whether the first element of a tensor is above zero."""
    lines = [f"{name}1 = Reshape {of} flat", f"{name}2 = Gather {name}1 zero", f"{name}3 = Sub {name}2 {name}2"]
    return [*lines, f"{name} = Greater {name}2 {name}3"]


INTEGERS = {"flat": [-1], "zero": 0, "one": 1, "two": 2, "three": 3, "axes": [1]}


def test_nested_branches_follow_the_data_from_step_to_step(rng):
    def build(w):
        first = graph(nodes("p = MatMul h b"), [], ["p"], {"b": w["b"]})
        second = graph(nodes("q1 = MatMul h c", "q = Sin q1"), [], ["q"])
        inner = nodes("h = Mul x a", *is_positive("rises", "h"), branches("r = If rises", first, second))
        plain = graph(nodes("s = MatMul x d"), [], ["s"], {"d": w["d"]})
        outer = branches("t = If starts", graph(inner, [], ["r"], {"c": w["c"]}), plain)
        made = nodes("u = Gather x one", *is_positive("starts", "u"), outer, "y = MatMul t e")
        return made, INTEGERS | {"a": w["a"], "e": w["e"]}

    feeds = [{"x": rng.uniform(0.2, 1, (2, 3)) * [[first], [second]]} for first in (1, -1) for second in (1, -1)]
    weights = matrices(rng, "b c d e") | {"a": rng.uniform(0.5, 1, 3)}
    check(build, weights, *feeds, feeds[0], learned=list("bcde"))


def test_a_branch_that_follows_from_shapes_holds_one_that_follows_from_data(rng):
    def build(w):
        inner = branches("r = If rises", graph(nodes("p = Tanh h"), [], ["p"]), graph(nodes("q = Sin h"), [], ["q"]))
        long = graph(nodes("h = MatMul x a", *is_positive("rises", "h"), inner), [], ["r"], {"a": w["a"]})
        short = graph(nodes("s = MatMul x b"), [], ["s"], {"b": w["b"]})
        lines = ["shape = Shape x", "rows = Gather shape zero", "is_long = Greater rows two"]
        return nodes(*lines, branches("y = If is_long", long, short)), INTEGERS

    x = rng.standard_normal((3, 3))
    check(build, matrices(rng, "a b"), {"x": x}, {"x": x[:2]}, {"x": -x})


def test_weights_inside_branches_are_saved_and_may_share_a_name(rng, tmp_path):
    inner = [graph(nodes("p = MatMul x w"), [], ["p"], {"w": np.float32(w)}) for w in matrices(rng, "a b").values()]
    made = nodes(*is_positive("rises", "x"), branches("y = If rises", *inner))
    x = np.float32(rng.uniform(0.2, 1, (2, 3)))
    model = load(make_model(made, {"x": x}, ["y"], INTEGERS))
    trainer = diabolo.Trainer(model, optimizer=diabolo.SGD(0.1, weight_decay=0.1))
    for sign, name in zip((1, -1), ("w", "y/else_branch/w")):
        before = model.variables()
        trainer.step({"x": sign * x}, {"y": x})
        assert [k for k, v in model.variables().items() if not np.array_equal(v, before[k])] == [name]
    model.save(tmp_path / "tuned.onnx")
    for sign in (1, -1):
        found = diabolo.load(tmp_path / "tuned.onnx").run({"x": sign * x})["y"]
        assert relative_error(found, trainer.predict({"x": sign * x})["y"]) < 1e-6


def test_a_scan_learns_its_own_weights_and_those_from_outside(rng):
    def build(w):
        lines = ["p = MatMul row a", "q = MatMul h b", "r = Add p q", "next = Tanh r", "out = Sin next"]
        body = graph(nodes(*lines), ["h", "row"], ["next", "out"], {"b": w["b"]})
        axes = {"scan_input_axes": [1], "scan_output_axes": [1], "scan_input_directions": [1]}
        scan = "last rows = Scan first x", {"body": body, "num_scan_inputs": 1} | axes
        lines = [("first = Gather x zero", {"axis": 1}), scan, "wide = Unsqueeze last axes", "y = Mul rows wide"]
        return nodes(*lines), INTEGERS | {"a": w["a"]}

    check(build, matrices(rng, "a b"), *({"x": rng.standard_normal((2, steps, 3))} for steps in (4, 1)))


def repeating(w, count="n", condition="more = Identity going"):
    """A layer, applied again and again. Each turn's result joins a sequence."""
    lines = ["p = MatMul h a", "next = Tanh p", "longer = SequenceInsert list next", condition]
    body = graph(nodes(*lines), ["turn", "going", "h", "list"], ["more", "next", "longer"])
    loop = f"last all = Loop {count} yes x start", {"body": body}
    made = nodes("start = SequenceConstruct x", loop, ("y = ConcatFromSequence all", {"axis": 1, "new_axis": 1}))
    return made, INTEGERS | {"a": w["a"], "yes": True}


def test_a_loop_takes_the_turns_that_an_input_or_its_counter_says(rng):
    x = rng.standard_normal((2, 3))
    check(repeating, matrices(rng, "a"), *({"x": x, "n": np.array(n)} for n in (3, 0, 1)))
    check(lambda w: repeating(w, "-", "more = Less turn two"), matrices(rng, "a"), {"x": x})


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (("more = Cast next", {"to": TensorProto.BOOL}), "depends on data inside a loop"),
        ("more = Identity going", "max_nodes"),
    ],
)
def test_a_loop_whose_turns_cannot_be_counted_is_refused(condition, words):
    made, stored = repeating({"a": np.ones((1, 1), "f")}, "-", condition)
    x = {"x": np.ones((1, 1), "f")}
    with pytest.raises(diabolo.Error, match=words):
        diabolo.Trainer(load(make_model(made, x, ["y"], stored), max_nodes=200)).forward(x)


def test_sequences_and_optionals(rng):
    def build(w):
        lines = ["h = MatMul x a", ("parts = SplitToSequence h", {"axis": 1, "keepdims": 0})]
        lines += [
            "pairs = SplitToSequence h two",
            "pair = SequenceAt pairs zero",
            ("row = Gather pair one", {"axis": 1}),
        ]
        lines += ["count = SequenceLength parts", "end = Sub count one", "last = SequenceAt parts end"]
        lines += ["maybe = Optional last", "there = OptionalGetElement maybe", "product = Mul there row"]
        lines += ["fewer = SequenceErase parts one", "more = SequenceInsert fewer product zero"]
        lines += [
            "others = SequenceInsert fewer there",
            "extra = SequenceAt others two",
            "all = SequenceInsert more extra",
        ]
        return nodes(*lines, ("y = ConcatFromSequence all", {"axis": -1})), INTEGERS | {"a": w["a"]}

    check(build, matrices(rng, "a"), {"x": rng.standard_normal((2, 4, 3))})


def test_a_sequence_is_no_output_to_train_on():
    x = {"x": np.ones((2, 3), "f")}
    model = load(make_model(nodes("h = MatMul x a", "y = SplitToSequence h"), x, ["y"], {"a": np.eye(3, dtype="f")}))
    with pytest.raises(diabolo.Error, match="sequence"):
        diabolo.Trainer(model).forward(x)


def reordering(w):
    """An LSTM as PyTorch exports it without folding: its gates are cut apart, and joined in ONNX's order."""
    lines, stored = [], INTEGERS | {"front": [0]} | w
    for name in ("ih", "hh", "bias_ih", "bias_hh"):
        lines += [f"{name}{k} = Slice {name} from{k} to{k} front" for k in range(3)]
        lines += [(f"{name}_gates = Concat {name}0 {name}1 {name}2", {"axis": 0})]
    for k, (start, end) in enumerate([(0, 2), (6, 8), (2, 6)]):
        stored |= {f"from{k}": [start], f"to{k}": [end]}
    lines += [("biases = Concat bias_ih_gates bias_hh_gates", {"axis": 0}), "B = Unsqueeze biases front"]
    lines += ["W = Unsqueeze ih_gates front", "R = Unsqueeze hh_gates front"]
    lines += ["h0 = Expand start size", "c0 = Expand zeros size", ("- y = LSTM x W R B - h0 c0", {"hidden_size": 2})]
    return nodes(*lines), stored | {"size": [1, 3, 2]}


def test_a_recurrent_layer_learns_reordered_weights_and_a_state_but_not_zeros(rng):
    shapes = {"ih": (8, 3), "hh": (8, 2), "bias_ih": 8, "bias_hh": 8, "start": (1, 1, 2)}
    weights = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()} | {"zeros": np.zeros((1, 1, 2))}
    x = rng.standard_normal((5, 3, 3))
    check(reordering, weights, {"x": x}, learned=list(shapes))
    made, stored = reordering(weights)
    model = load(make_model(made, {"x": x}, ["y"], stored))
    model.reinitialize()
    assert all(0 < np.ptp(model.variables()[name]) < 2 / np.sqrt(2) for name in shapes)


def test_runs_of_a_model_with_states_join_into_a_batch(rng):
    lines = ["steps = Unsqueeze x axes", ("all h = GRU steps w r - - h0", {"hidden_size": 2}), "y = Squeeze all ones"]
    stored = {"w": np.float32(rng.uniform(-1, 1, (1, 6, 3))), "r": np.float32(rng.uniform(-1, 1, (1, 6, 2)))}
    ports = {"x": (np.float32, ["steps", 3]), "h0": (np.float32, [1, 1, 2])}
    model = load(make_model(nodes(*lines), ports, ["y", "h"], stored | INTEGERS | {"ones": [1, 2]}))
    runs = [{"x": rng.standard_normal((4, 3), "f"), "h0": rng.standard_normal((1, 1, 2), "f")} for _ in range(2)]
    batch = {name: np.concatenate([run[name] for run in runs]) for name in ports}
    whole, apart = diabolo.Trainer(model), diabolo.Trainer(model)
    for name, found in whole.predict(batch).items():
        assert relative_error(found, np.concatenate([model.run(run)[name] for run in runs])) < 1e-6
    loss = whole.accumulate(batch, {"y": np.ones((8, 2), "f"), "h": np.ones((2, 1, 2), "f")})
    losses = [apart.accumulate(run, {"y": np.ones((4, 2), "f"), "h": np.ones((1, 1, 2), "f")}) for run in runs]
    assert loss == pytest.approx(np.mean(losses), rel=1e-6)
    for name, gradient in whole.gradients().items():
        assert relative_error(gradient, apart.gradients()[name] / 2) < 1e-5
