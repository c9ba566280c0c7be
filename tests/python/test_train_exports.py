"""What PyTorch's exporters do to parameters: they rename some, and merge those that are equal."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import diabolo
from conftest import load
from diabolo import SGD, Trainer
from role_cases import graph, node
from training_reference import assert_all_close, fixed_noise

SHAPE = ("N", 4, 4)
BATCH = {"x": fixed_noise(2, 4, 4)}, {"y": -np.ones((2, 4, 4))}


def dynamo(line, *scopes, parameter=None):
    made = node(line, name=f"node_{line[0]}")
    made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", *scopes, "operation"]))
    if parameter:
        made.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"%a = call_function(args = (%p_{parameter}, %x))")
    return made


@pytest.mark.parametrize(
    "lines",
    [
        [
            dynamo("a = MatMul x val_1", "m", "m.stage", "m.stage.0"),
            dynamo("b = MatMul a val_2", "m", "m.stage", "m.stage.1"),
            dynamo("y = MatMul b val_3", "more"),
        ],
        [
            node("a = MatMul x val_1", name="/m/stage/stage.0/MatMul"),
            node("b = MatMul a val_2", name="/m/stage/stage.1/MatMul"),
            node("y = MatMul b val_3", name="/more/MatMul"),
        ],
    ],
)
def test_patterns_match_module_paths(lines):
    model = load(graph(lines, SHAPE, {f"val_{i}": fixed_noise(4, 4) * i for i in (1, 2, 3)}))
    cases = {"m.*": [3], "m": [3], "m.stage.1.*": [1, 3], "*.0": [2, 3], "more.weight": [1, 2], "*.weight": []}
    for pattern, left in cases.items():
        assert Trainer(model, freeze=pattern).learned == [f"val_{i}" for i in left]
    with pytest.raises(diabolo.Error, match="matches no variable"):
        Trainer(model, freeze="stage")


PRELUS = ["a = PRelu x s", "b = PRelu a s", "y = PRelu b s"]
QUARTER, ZEROS = {"s": np.full((4, 1), 0.25, "f")}, {"s": np.zeros((4, 4), "f")}
W = {"w": fixed_noise(4, 4)}
MERGED = {
    "directly": (PRELUS, QUARTER, 2),
    "by identities": (["t = Identity s", "u = Identity s", PRELUS[0], "b = PRelu a t", "y = PRelu b u"], QUARTER, 2),
    "in a constant": ([node("s = Constant", value=numpy_helper.from_array(QUARTER["s"])), *PRELUS], {}, 2),
    "in a list": ([node("s = Constant", value_floats=[0.25] * 4), *PRELUS], {}, 2),
    "matrices": (["a = MatMul x s", "b = Add a x", "t = Transpose s", "c = MatMul b t", "y = Add c b"], ZEROS, 1),
    "trained": (PRELUS, {"s": fixed_noise(4, 1)}, 0),
    "scalars": (["a = Mul x s", "b = MatMul a w", "y = Mul b s"], W | {"s": np.float32(2)}, 0),
    "one linear layer": (["a = MatMul x w", "b = Add a s", "c = MatMul b w", "y = Add c s"], W | QUARTER, 0),
    "one module": ([dynamo(line, path) for line, path in zip(PRELUS, "pqp")], QUARTER, 1),
    "a second call": ([node(n, name=f"/{p}/PRelu") for n, p in zip(PRELUS, ("p", "q_1", "p_1"))], QUARTER, 1),
    "two parameters": ([dynamo(line, "p", parameter=p) for line, p in zip(PRELUS, "ghh")], QUARTER, 1),
}


@pytest.mark.parametrize("name", MERGED)
def test_merged_weights_are_untied_for_each_layer(name, tmp_path):
    lines, constants, copies = MERGED[name]
    file = graph(lines, SHAPE, constants)
    file.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, SHAPE))
    trainer = Trainer(load(file), optimizer=SGD(0.1))
    assert trainer.count_parameters()["untied_tensors"] == copies
    for _ in range(2):
        trainer.model.save(tmp_path / "saved.onnx")
        onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
        again = diabolo.load(tmp_path / "saved.onnx")
        assert again.count_parameters() == trainer.count_parameters() | {"untied_tensors": 0}
        assert_all_close(again.run(BATCH[0]), trainer.model.run(BATCH[0]), 0)
        for _ in range(2):
            trainer.step({"x": fixed_noise(2, 4, 4) - 0.3}, BATCH[1])
    apart = [v for k, v in trainer.model.variables().items() if k == "s" or k.endswith(".untied")]
    assert len(apart) == copies + 1
    assert name not in ("matrices", "one module") or not np.array_equal(*apart)


def test_an_old_file_stays_valid(tmp_path):
    file = graph(PRELUS, SHAPE, QUARTER)
    file.ir_version, file.opset_import[0].version = 3, 8
    file.graph.input.append(onnx.helper.make_tensor_value_info("s", onnx.TensorProto.FLOAT, (4, 1)))
    file.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, SHAPE))
    load(file).save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    assert len(diabolo.load(tmp_path / "saved.onnx").variables()) == 3


@pytest.mark.parametrize("size", [(1000,), (1000, 1)])
def test_copies_count_towards_the_limit(size):
    lines = [line for i in range(20) for line in (f"s{i} = Identity s", f"x{i + 1} = PRelu x{i or ''} s{i}")]
    file = graph(lines, ("N", 1000, 1000), {"s": np.ones(size, "f")})
    assert load(file, max_file_bytes=99_000).count_parameters()["untied_tensors"] == 19
    with pytest.raises(diabolo.Error, match="max_file_bytes"):
        load(file, max_file_bytes=50_000)


def test_inspect_counts_the_copies(shell):
    shell.model(graph(PRELUS, SHAPE, QUARTER))
    assert "Untied: 2 tensors" in shell.ok("inspect", "model.onnx")
