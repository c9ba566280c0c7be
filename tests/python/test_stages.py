"""Models in which computed data decides a shape or a branch."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import diabolo
from conftest import load, make_model, relative_error

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference", "gpu", "gl"])


def graph(nodes, inputs, outputs, stored=None):
    """A subgraph. An input or an output is a name, or a whole declaration."""

    def declare(value):
        return helper.make_empty_tensor_value_info(value) if isinstance(value, str) else value

    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (stored or {}).items()]
    return helper.make_graph(nodes, "inner", list(map(declare, inputs)), list(map(declare, outputs)), tensors)


def cropping(rng, size=16):
    """Two convolutions, whose brightest row says how many rows of their result to keep."""
    nodes = [
        make_node("Conv", ["x", "w1"], ["a"], pads=[1] * 4),
        make_node("Tanh", ["a"], ["b"]),
        make_node("Conv", ["b", "w2"], ["c"], pads=[1] * 4),
        make_node("ReduceSum", ["c", "others"], ["rows"], keepdims=0),
        make_node("ArgMax", ["rows"], ["row"]),
        make_node("Add", ["row", "one"], ["end"]),
        make_node("Slice", ["c", "zero", "end", "two"], ["y"]),
    ]
    stored = {"w1": rng.standard_normal((8, 3, 3, 3), np.float32), "w2": rng.standard_normal((4, 8, 3, 3), np.float32)}
    stored |= {"others": [0, 1, 3], "zero": [0], "one": [1], "two": [2]}
    return make_model(nodes, {"x": (np.float32, [1, 3, size, size])}, ["y", "a"], stored)


@BACKENDS
def test_data_decides_the_size_of_an_output(backend, rng):
    proto = cropping(rng)
    model, sizes = load(proto, backend=backend), set()
    for _ in range(12):
        feeds = {"x": rng.standard_normal((1, 3, 16, 16), np.float32)}
        expected = ReferenceEvaluator(proto).run(["y"], feeds)[0]
        assert relative_error(model.run(feeds)["y"], expected) < 1e-4
        sizes.add(expected.shape)
    assert len(sizes) > 3


def test_the_network_before_a_cut_runs_on_tuned_kernels(rng):
    model = load(cropping(rng, 64), max_folding_work=1000)
    steps = model.profile({"x": rng.standard_normal((1, 3, 64, 64), np.float32)})
    assert [step["backend"] for step in steps if step["op"] == "Conv"] == ["cpu", "cpu"]


def test_gradients_cross_a_cut(rng):
    """They are those of the same network with the size that it chose written out."""
    proto = cropping(rng)
    for _ in range(3):
        feeds = {"x": rng.standard_normal((1, 3, 16, 16), np.float32)}
        fixed = onnx.ModelProto.FromString(proto.SerializeToString())
        fixed.graph.node[-1].input[2] = "chosen"
        fixed.graph.initializer.append(
            numpy_helper.from_array(np.array([load(proto).run(feeds)["y"].shape[2]]), "chosen")
        )
        found = []
        for model in (proto, fixed):
            trainer = diabolo.Trainer(load(model))
            outputs, tape = trainer.forward(feeds, input_gradients=True)
            found.append(tape.backward({"y": outputs["y"]}) | trainer.gradients())
        assert found[0].keys() == {"x", "w1", "w2"}
        for name, expected in found[1].items():
            assert np.abs(expected).max() > 0 and relative_error(found[0][name], expected) < 1e-5


def test_a_float_that_decides_a_shape_keeps_its_gradient():
    nodes = [make_node("Resize", ["x", "", "scales"], ["wide"]), make_node("Mul", ["wide", "scales"], ["y"])]
    feeds = {"x": np.float32([1, 2]), "scales": np.float32([2])}
    outputs, tape = diabolo.Trainer(load(make_model(nodes, feeds))).forward(feeds, input_gradients=True)
    assert tape.backward({"y": np.ones_like(outputs["y"])})["scales"].tolist() == [6]


def test_a_few_integers_that_decide_a_shape_do_not_make_the_network_a_constant(rng):
    nodes = [
        make_node("Cast", ["tokens"], ["ids"], to=TensorProto.INT64),
        make_node("Gather", ["table", "ids"], ["vectors"]),
        make_node("MatMul", ["vectors", "w"], ["all"]),
        make_node("NonZero", ["ids"], ["places"]),
        make_node("Gather", ["all", "places"], ["y"]),
    ]
    stored = {"table": rng.standard_normal((9, 32), np.float32), "w": rng.standard_normal((32, 32), np.float32)}
    feeds = {"tokens": np.int32([3, 0, 8, 0])}
    model = load(make_model(nodes, feeds, initializers=stored))
    assert relative_error(model.run(feeds)["y"][0], stored["table"][[3, 8]] @ stored["w"]) < 1e-5
    assert ("MatMul", "cpu") in {(step["op"], step["backend"]) for step in model.profile(feeds)}


def test_only_what_the_chosen_outputs_need_is_computed(rng):
    model, feeds = load(cropping(rng)), {"x": rng.standard_normal((1, 3, 16, 16), np.float32)}
    whole = model.run(feeds)
    for names in (["a"], ["a", "y"], ["y"], []):
        chosen = model.run(feeds, outputs=names)
        assert list(chosen) == names
        for name in names:
            assert relative_error(chosen[name], whole[name]) < 1e-6
    assert [step["op"] for step in model.profile(feeds, outputs=["a"]) if step["op"] != "Copy"] == ["Conv"]
    with pytest.raises(diabolo.Error, match='no output "z"'):
        model.run(feeds, outputs=["z"])


def test_an_output_that_would_fail_can_be_left_out():
    nodes = [make_node("Relu", ["x"], ["y"]), make_node("Reshape", ["x", "shape"], ["z"])]
    feeds = {"x": np.float32([-1, 2])}
    model = load(make_model(nodes, feeds, ["y", "z"], {"shape": [3]}))
    assert model.run(feeds, outputs=["y"])["y"].tolist() == [0, 2]
    with pytest.raises(diabolo.Error, match="cannot take shape"):
        model.run(feeds)


def squeezing():
    """What PyTorch writes for squeeze(1), before a product with a weight that each branch chooses."""
    squeezed = graph([make_node("Squeeze", ["x", "one"], ["s"])], [], ["s", "w"])
    kept = graph([make_node("Neg", ["w"], ["minus"])], [], ["x", "minus"])
    nodes = [
        make_node("Shape", ["x"], ["size"], start=1, end=2),
        make_node("Equal", ["size", "one"], ["is_one"]),
        make_node("If", ["is_one"], ["z", "chosen"], then_branch=squeezed, else_branch=kept),
        make_node("Transpose", ["chosen"], ["turned"]),
        make_node("MatMul", ["z", "turned"], ["y"]),
    ]
    return make_model(
        nodes, {"x": (np.float32, [None, None, 2])}, None, {"one": [1], "w": np.float32([[1, 2], [3, 4]])}
    )


def test_a_branch_that_follows_from_shapes_is_planned_and_trained_through():
    model, w = load(squeezing()), np.float32([[1, 2], [3, 4]])
    for rows, expected in ((1, lambda x: x[:, 0] @ w.T), (3, lambda x: -x @ w.T), (1, lambda x: x[:, 0] @ w.T)):
        x = np.arange(4 * rows, dtype=np.float32).reshape(2, rows, 2)
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected(x))
        outputs, tape = diabolo.Trainer(model).forward({"x": x}, input_gradients=True)
        gradient = tape.backward({"y": np.ones_like(outputs["y"])})["x"]
        np.testing.assert_array_equal(gradient, np.broadcast_to(w.sum(0) * (1 if rows == 1 else -1), x.shape))


def branching(is_nested):
    """A layer with a BatchNorm, either plain or as the branch that a batch with a positive sum takes."""
    rng = np.random.default_rng(0)
    layer = [
        make_node("Conv", ["x", "w", "b"], ["c"]),
        make_node("BatchNormalization", ["c", "gamma", "beta", "mean", "var"], ["n"]),
    ]
    other = [make_node("BatchNormalization", ["x", "gamma2", "beta2", "mean2", "var2"], ["m"])]
    choice = [
        make_node("ReduceSum", ["x"], ["sum"], keepdims=0),
        make_node("Less", ["sum", "zero"], ["is_low"]),
        make_node("If", ["is_low"], ["z"], then_branch=graph(other, [], ["m"]), else_branch=graph(layer, [], ["n"])),
    ]
    names = ["b", "gamma", "beta", "mean", "var", "gamma2", "beta2", "mean2", "var2"]
    stored = {name: rng.random(3, np.float32) + 0.5 for name in names}
    stored |= {name: rng.standard_normal((3, 3, 1, 1), np.float32) for name in ("w", "head")} | {"zero": np.float32(0)}
    nodes = [*(choice if is_nested else layer), make_node("Conv", ["z" if is_nested else "n", "head"], ["y"])]
    return make_model(nodes, {"x": (np.float32, [None, 3, 4, 4])}, None, stored)


def test_layers_in_the_taken_branch_learn_as_they_would_outside_it():
    x, y = np.random.default_rng(1).random((2, 4, 3, 4, 4), np.float32)
    nested, plain = load(branching(True)), load(branching(False))
    before = nested.variables()
    for model in (nested, plain):
        trainer = diabolo.Trainer(model, loss="mse", optimizer=diabolo.SGD(lr=0.01))
        for _ in range(3):
            trainer.step({"x": x}, {"y": y})
    after = nested.variables()
    for name in ("w", "gamma", "beta", "mean", "var", "head"):
        assert not np.array_equal(after[name], before[name]), name
        np.testing.assert_allclose(after[name], plain.variables()[name], rtol=1e-5, err_msg=name)
    for name in ("gamma2", "beta2", "mean2", "var2"):
        np.testing.assert_array_equal(after[name], before[name])
    diabolo.Trainer(nested, loss="mse").step({"x": -x}, {"y": y})
    assert not np.array_equal(nested.variables()["mean2"], before["mean2"])
    np.testing.assert_array_equal(nested.variables()["w"], after["w"])


def test_planning_gives_up_on_a_loop_that_never_ends():
    body = graph([], ["turn", "condition", "state"], ["condition", "state"])
    loop = make_node("Loop", ["", "", "x"], ["y"], body=body)
    assert load(make_model([loop], {"x": (np.float32, [2])})).plan({"x": np.zeros(2, np.float32)}) >= 0


def counting(limit_input="count", scans=True):
    """Doubles x while its sum is under 100, and gathers the places of its positive elements' count."""
    body = graph(
        [
            make_node("Mul", ["state", "two"], ["next"]),
            make_node("ReduceSum", ["next"], ["sum"], keepdims=0),
            make_node("Less", ["sum", "bound"], ["goes_on"]),
            make_node("NonZero", ["next"], ["places"]),
            make_node("Size", ["places"], ["found"]),
            make_node("Add", ["found", "turn"], ["row"]),
        ],
        ["turn", "condition", "state"],
        ["goes_on", "next", helper.make_tensor_value_info("row", TensorProto.INT64, [])],
        {"two": np.float32(2)},
    )
    loop = make_node("Loop", [limit_input, "", "x"], ["y", "rows" if scans else ""], "doubling", body=body)
    inputs = {"x": (np.float32, [None]), "count": (np.int64, [])}
    return make_model(
        [loop, make_node("Exp", ["log"], ["bound"])], inputs, loop.output, {"log": np.log(np.float32(100))}
    )


@BACKENDS
@pytest.mark.parametrize(("count", "turns"), [(0, 0), (-1, 0), (2, 2), (50, 5)])
def test_a_loop_ends_by_its_count_or_its_condition(backend, count, turns):
    x = np.float32([1, 0, 3])
    found = load(counting(), backend=backend).run({"x": x, "count": np.array(count)})
    assert found["y"].tolist() == (x * 2**turns).tolist()
    assert (found["rows"].dtype, found["rows"].tolist()) == (np.int64, [2 + turn for turn in range(turns)])


def test_a_loop_that_never_ends_is_stopped_by_the_memory_limit():
    model = load(counting(""), max_plan_bytes=1 << 16)
    with pytest.raises(diabolo.Error, match=r"doubling.*max_plan_bytes") as refusal:
        model.run({"x": np.float32([0]), "count": np.array(0)})
    assert refusal.value.code == diabolo.ErrorCode.LIMIT


def test_a_sequence_that_grows_for_ever_is_stopped_by_the_memory_limit():
    body = graph([make_node("SequenceInsert", ["s", "x"], ["t"])], ["i", "c", "s"], ["c", "t"])
    nodes = [make_node("SequenceEmpty", [], ["none"]), make_node("Loop", ["", "", "none"], ["y"], body=body)]
    feeds = {"x": np.zeros(0, np.float32)}
    with pytest.raises(diabolo.Error, match="max_plan_bytes"):
        load(make_model(nodes, feeds), max_plan_bytes=1 << 24).run(feeds)


def test_a_loop_of_no_steps_can_be_interrupted():
    loop = make_node("Loop", ["", "", "x"], ["y"], body=graph([], ["i", "c", "s"], ["c", "s"]))
    feeds = {"x": np.float32([1])}
    model = load(make_model(loop, feeds))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model.run(feeds)
    finally:
        signal.signal(signal.SIGALRM, before)


def nested(depth, inner):
    for level in range(depth):
        other = graph([], [], ["x"])
        inner = graph(
            [make_node("If", ["flag"], [f"y{level}"], "choice", then_branch=inner, else_branch=other)],
            [],
            [f"y{level}"],
        )
    return make_model(inner.node, {"x": (np.float32, [2]), "flag": (np.bool_, [])}, initializers={"three": [3]})


def test_an_error_in_a_subgraph_names_its_path():
    model = load(nested(2, graph([make_node("Reshape", ["x", "three"], ["r"], "bad")], [], ["r"])))
    assert model.run({"x": np.float32([1, 2]), "flag": np.array(False)})["y1"].tolist() == [1, 2]
    with pytest.raises(diabolo.Error, match='"choice/then_branch/choice/then_branch/bad"'):
        model.run({"x": np.float32([1, 2]), "flag": np.array(True)})


def test_subgraphs_count_towards_the_limits():
    chain = graph([make_node("Neg", [f"n{i}" if i else "x"], [f"n{i + 1}"]) for i in range(20)], [], ["n20"])
    with pytest.raises(diabolo.Error, match="max_nodes"):
        load(nested(1, chain), max_nodes=20)
    with pytest.raises(diabolo.Error, match="max_nesting"):
        load(nested(8, chain), max_nesting=20)


def test_an_unsupported_operator_in_a_subgraph_is_named():
    with pytest.raises(diabolo.Error, match=r"Odd \(1 node, \"choice/then_branch/r\"\)"):
        load(nested(1, graph([make_node("Odd", ["x"], ["r"])], [], ["r"])))


def test_a_subgraph_may_reuse_a_name_that_is_defined_after_it():
    body = graph([make_node("Neg", ["y"], ["z"])], ["i", "c", "y"], ["c", "z"])
    nodes = [make_node("Loop", ["three", "", "x"], ["w"], body=body), make_node("Abs", ["w"], ["y"])]
    feeds = {"x": np.float32([1, -2])}
    found = load(make_model(nodes, feeds, ["w", "y"], {"three": np.array(3)})).run(feeds)
    assert (found["w"].tolist(), found["y"].tolist()) == ([-1, 2], [1, 2])


def test_carried_values_may_swap_places():
    body = graph([make_node("Add", ["a", "b"], ["sum"])], ["i", "c", "a", "b"], ["c", "b", "sum", "a"])
    loop = make_node("Loop", ["n", "", "x", "x"], ["p", "q", "all"], body=body)
    feeds = {"n": np.array(8), "x": np.array(1)}
    assert load(make_model(loop, feeds)).run(feeds)["all"].tolist() == [1, 1, 2, 3, 5, 8, 13, 21]


@pytest.mark.parametrize("direction", [0, 1])
@pytest.mark.parametrize(("axis", "output_axis"), [(0, 0), (1, -1), (-1, 1)])
def test_scan_follows_its_axes_and_directions(direction, axis, output_axis, rng):
    body = graph(
        [make_node("Add", ["s", "u"], ["t"]), make_node("Mul", ["t", "v"], ["o"])], ["s", "u", "v"], ["t", "o"]
    )
    ways = {"scan_input_axes": [axis] * 2, "scan_input_directions": [direction, 0], "scan_output_axes": [output_axis]}
    scan = make_node(
        "Scan",
        ["zero", "x", "z"],
        ["last", "y"],
        body=body,
        num_scan_inputs=2,
        scan_output_directions=[direction],
        **ways,
    )
    x, z = rng.integers(9, size=(2, 2, 3, 4))
    model = load(make_model(scan, {"x": x, "z": (np.int64, [None] * 3)}, initializers={"zero": np.array(0)}))
    step = -1 if direction else 1
    rows = np.cumsum(np.moveaxis(x, axis, 0)[::step], 0) * np.moveaxis(z, axis, 0)
    np.testing.assert_array_equal(model.run({"x": x, "z": z})["y"], np.moveaxis(rows[::step], 0, output_axis))
    with pytest.raises(diabolo.Error, match='"z"'):
        model.run({"x": x, "z": np.concatenate([z, z], axis)})


def test_the_oldest_scan_pads_its_shorter_samples():
    body = graph([make_node("Add", ["s", "u"], ["t"])], ["s", "u"], ["t", "t"])
    scan = make_node("Scan", ["lengths", "start", "x"], ["last", "y"], body=body, num_scan_inputs=1)
    feeds = {"lengths": np.array([3, 2]), "start": np.float32([[0], [10]]), "x": np.ones((2, 3, 1), np.float32)}
    found = load(make_model(scan, feeds, opset=8)).run(feeds)
    assert (found["last"].tolist(), found["y"][..., 0].tolist()) == ([[3], [12]], [[1, 2, 3], [11, 12, 0]])


def test_sequences_that_grow_from_one_do_not_disturb_each_other():
    nodes = [
        make_node("SplitToSequence", ["x"], ["s"], keepdims=0),
        make_node("SequenceInsert", ["s", "a"], ["with_a"]),
        make_node("SequenceInsert", ["s", "b"], ["with_b"]),
        make_node("SequenceErase", ["with_a"], ["again"]),
        make_node("SequenceInsert", ["again", "b", "first"], ["front"]),
    ]
    feeds = {"x": np.array([1, 2]), "a": np.array(7), "b": np.array(8)}
    model = load(make_model(nodes, feeds, ["s", "with_a", "with_b", "front"], {"first": np.array(-2)}))
    for _ in range(2):
        found = [[int(item) for item in items] for items in model.run(feeds).values()]
        assert found == [[1, 2], [1, 2, 7], [1, 2, 8], [8, 1, 2]]


def test_threads_share_a_model_whose_stages_keep_changing(rng):
    proto = cropping(rng)
    feeds = [{"x": rng.standard_normal((1, 3, 16, 16), np.float32)} for _ in range(40)]
    alone, shared = load(proto, threads=1), load(proto, threads=2)
    with ThreadPoolExecutor(4) as pool:
        for each, found in zip(feeds, pool.map(shared.run, feeds), strict=True):
            np.testing.assert_array_equal(found["y"], alone.run(each)["y"])


def test_a_model_with_subgraphs_is_saved_as_it_was(tmp_path):
    proto = counting()
    load(proto).save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx") == proto
