"""diabolo.quantise(): the files that it writes, as the checker, ONNX Runtime and diabolo see them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import diabolo
from conftest import load, make_model

SAME = {"pads": [1] * 4}


def normal(*shape, seed=0, deviation=1.0):
    return np.random.default_rng([seed, *shape]).normal(0, deviation, shape).astype(np.float32)


def weight(*shape, seed=0):
    return normal(*shape, seed=seed, deviation=np.prod(shape[1:]) ** -0.5)


def declared(nodes, inputs, outputs, weights, opset=17):
    """The checker wants the type and the rank of each output."""
    model = make_model(nodes, inputs, list(outputs), weights, opset)
    for port, (dtype, rank) in zip(model.graph.output, outputs.values(), strict=True):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        port.CopyFrom(helper.make_tensor_value_info(port.name, kind, [None] * rank))
    return model


def unet(width=24, opset=17, dtype=np.float32):
    nodes = [
        node("Conv", ["x", "w0"], ["c0"], name="first", **SAME),
        node("BatchNormalization", ["c0", "gamma", "beta", "mean", "var"], ["n0"]),
        node("Relu", ["n0"], ["skip"]),
        node("MaxPool", ["skip"], ["small"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["small", "w1", "b1"], ["c1"], name="middle", **SAME),
        node("Add", ["c1", "small"], ["sum"]),
        node("Relu", ["sum"], ["r1"]),
        node("ConvTranspose", ["r1", "w2", "b2"], ["up"], name="up", strides=[2, 2]),
        node("Concat", ["up", "skip"], ["both"], axis=1),
        node("Conv", ["both", "w3", "b3"], ["y"], name="last", **SAME),
    ]
    weights = {"w0": weight(width, 3, 3, 3), "w1": weight(width, width, 3, 3), "w2": weight(width, width, 2, 2)}
    weights |= {"w3": weight(8, 2 * width, 3, 3), "b3": normal(8), "var": 1 + normal(width) ** 2}
    weights |= {name: normal(width, seed=i) / 4 for i, name in enumerate(["b1", "b2", "beta", "mean"])}
    weights |= {"gamma": 1 + normal(width, seed=9) / 8}
    weights = {name: array.astype(dtype) for name, array in weights.items()}
    return declared(nodes, {"x": (dtype, ("N", 3, "H", "W"))}, {"y": (dtype, 4)}, weights, opset)


def examples(count=16, shape=(3, 8, 8), seed=0):
    return normal(count, *shape, seed=seed)


def quantise(model, inputs, **options):
    result = diabolo.quantise(load(model, threads=1), inputs, **options)
    onnx.checker.check_model(onnx.load_from_string(result.file), full_check=True)
    return result


def run(file, feed):
    return next(iter(diabolo.load(file, threads=1).run(feed).values()))


def run_peer(file, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options).run(None, feed)[0]


def snr(found, wanted):
    found, wanted = np.float64(found), np.float64(wanted)
    return 10 * np.log10(wanted.var() / max(np.mean((found - wanted) ** 2), 1e-30))


def check(model, result, feed, least=28):
    found = run(result.file, feed)
    assert snr(found, run(model.SerializeToString(), feed)) > least
    assert snr(run_peer(result.file, feed), found) > 45


def operators(result):
    return [each.op_type for each in onnx.load_from_string(result.file).graph.node]


def stored(file):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(file).graph.initializer}


def test_a_network_becomes_small_and_stays_right():
    model = unet(48)
    helper.set_model_props(model, {"diabolo.bgr": "true", "author": "someone"})
    result = quantise(model, examples())
    check(model, result, {"x": examples(4, seed=1)})
    assert len(result.file) < 0.4 * result.float_bytes
    assert (result.examples, result.calibration_examples, result.held_out_examples) == (16, 12, 4)
    assert [layer.name for layer in result.layers if layer.is_integer] == ["first", "middle", "up", "last"]
    assert "BatchNormalization" not in operators(result)
    assert dict(diabolo.load(result.file).metadata) == {"diabolo.bgr": "true", "author": "someone"}


def test_values_stay_narrow_between_convolutions():
    graph = onnx.load_from_string(quantise(unet(), examples()).file).graph
    makers = {each.output[0]: each for each in graph.node}
    scales = set()
    for each in graph.node:
        if each.op_type in ("Conv", "ConvTranspose", "MaxPool", "Concat"):
            assert {makers[name].op_type for name in each.input} == {"DequantizeLinear"}
        if each.op_type in ("MaxPool", "Concat"):
            scales |= {makers[name].input[1] for name in each.input}
    assert len(scales) == 1
    assert makers[makers["sum"].input[1]].op_type == "DequantizeLinear"


def test_the_printed_comparison_is_of_held_out_examples():
    model, inputs = unet(), examples(4)
    result = quantise(model, inputs)
    each = [snr(run(result.file, {"x": x[None]}), run(model.SerializeToString(), {"x": x[None]})) for x in inputs]
    held_out = int(np.argmin(np.abs(np.subtract(each, result.outputs[0].snr))))
    assert result.outputs[0].snr == pytest.approx(each[held_out], abs=1e-3)
    assert (result.calibration_examples, result.held_out_examples) == (3, 1)


def test_the_file_depends_on_neither_order_nor_threads():
    model, inputs = unet(), examples()
    assert diabolo.quantize(load(model, threads=3), inputs[::-1]).file == quantise(model, inputs).file


@pytest.mark.parametrize("channels", [3, 16])
def test_no_pair_of_products_can_saturate(channels):
    """Weights that are all alike and inputs at the top of their range are the worst case."""
    weights = {"w": 1 + normal(8, channels, 3, 3) / 100, "v": weight(4, 8, 1, 1)}
    nodes = [node("Conv", ["x", "w"], ["t"]), node("Conv", ["t", "v"], ["y"])]
    model = declared(nodes, {"x": (np.float32, (1, channels, 6, 6))}, {"y": (np.float32, 4)}, weights)
    inputs = (np.sign(examples(8, (channels, 6, 6)) + 1) + 1) / 2
    result = quantise(model, inputs)
    rows = stored(result.file)["w_q"].astype(int).transpose(0, 2, 3, 1).reshape(8, -1)
    assert np.abs(rows[:, :-1] + rows[:, 1:])[:, :: 2 - channels % 2].max() == 128
    assert snr(run_peer(result.file, {"x": inputs[:1]}), run(result.file, {"x": inputs[:1]})) > 45


def product(weights, bias=None):
    given = {"w": weights} | ({} if bias is None else {"b": bias})
    nodes = [node("Gemm", ["x", *given], ["y"])]
    return declared(nodes, {"x": (np.float32, ("N", len(weights)))}, {"y": (np.float32, 2)}, given)


def test_rounding_makes_up_for_its_errors():
    weights, bias = normal(32, 16), normal(16)
    inputs = 3 + normal(400, 3) @ normal(3, 32) + normal(400, 32) / 20
    found = stored(quantise(product(weights, bias), inputs).file)
    scales = next(array for array in found.values() if array.shape == (16,) and array.dtype == np.float32)
    centred = inputs - inputs.mean(0)
    compensated, nearest = (centred @ (q * scales - weights) for q in (found["w_q"], np.rint(weights / scales)))
    assert compensated.std() < nearest.std() / 2


def test_channels_of_very_different_sizes_are_equalised():
    sizes = np.float32(10) ** np.linspace(-1, 1, 16, dtype=np.float32)
    weights = {
        "w": weight(16, 3, 1, 1) * sizes[:, None, None, None],
        "v": weight(16, 1, 3, 3) / sizes[:, None, None, None],
    }
    nodes = [node("Conv", ["x", "w"], ["t"]), node("Relu", ["t"], ["r"]), node("Conv", ["r", "v"], ["y"], group=16)]
    model = declared(nodes, {"x": (np.float32, ("N", 3, 8, 8))}, {"y": (np.float32, 4)}, weights)
    result = quantise(model, examples(32))
    assert all(layer.is_integer for layer in result.layers) and "Mul" not in operators(result)
    check(model, result, {"x": examples(4, seed=1)}, least=27)


@pytest.mark.parametrize("has_exit", [False, True])
def test_a_residual_path_is_equalised_as_one(has_exit):
    sizes = (np.float32(10) ** np.linspace(-1, 1, 16, dtype=np.float32))[:, None, None, None]
    weights = {"w": weight(16, 3, 1, 1) * sizes, "u": weight(16, 1, 3, 3), "v": weight(16, 1, 1, 1) / sizes}
    weights["undo"] = 1 / sizes[..., 0]
    nodes = [
        node("Conv", ["x", "w"], ["t"]),
        node("Conv", ["t", "u"], ["branch"], group=16, **SAME),
        node("Add", ["t", "branch"], ["sum"]),
        node("Relu", ["sum"], ["r"]),
        node("Mul", ["r", "undo"], ["y"]) if has_exit else node("Conv", ["r", "v"], ["y"], group=16),
    ]
    model = declared(nodes, {"x": (np.float32, ("N", 3, 8, 8))}, {"y": (np.float32, 4)}, weights)
    result = quantise(model, examples(32))
    assert operators(result).count("Mul") == 2 * has_exit
    check(model, result, {"x": examples(4, seed=1)}, least=22)


def test_channels_that_only_some_inputs_stir_keep_their_room():
    inputs = examples(9, (64, 32)) / 200
    for i, example in enumerate(inputs):
        example[:4, i] = 1
    weights = normal(32, 8)
    weights[:8] /= 8
    result = quantise(product(weights), inputs[:8])
    check(product(weights), result, {"x": inputs[8]})


def test_a_range_leaves_out_rare_extremes():
    inputs = np.random.default_rng(0).uniform(0, 1, (4, 1 << 20, 1)).astype(np.float32)
    inputs[:, 0] = 2
    found = stored(quantise(product(normal(1, 1)), inputs).file)
    scale = next(array for array in found.values() if array.ndim == 0)
    assert 1 < scale * 255 < 1.9


def fragile():
    """The second layer reads a small signal on a large offset, and takes that off."""
    nodes = [
        node("Conv", ["x", "w0"], ["t"], name="large", **SAME),
        node("Conv", ["t", "w1", "offset"], ["u"], name="small"),
        node("Conv", ["u", "w2", "back"], ["y"], name="fragile"),
    ]
    last = weight(2, 2, 1, 1)
    weights = {"w0": weight(32, 16, 3, 3), "w1": weight(2, 32, 1, 1), "w2": last}
    weights |= {"offset": np.float32([300, 300]), "back": -300 * last.sum((1, 2, 3))}
    return declared(nodes, {"x": (np.float32, ("N", 16, 8, 8))}, {"y": (np.float32, 4)}, weights)


def test_the_layer_that_does_the_damage_stays_in_float():
    result = quantise(fragile(), examples(shape=(16, 8, 8)))
    assert result.layers[0].is_integer and result.layers[2][:4] == ("fragile", "Conv", False, "float32")
    assert result.layers[2].snr < 15
    check(fragile(), result, {"x": examples(2, (16, 8, 8), 1)})


def test_options_keep_more_in_float():
    assert [layer.is_integer for layer in quantise(unet(), examples(), keep_float="mid*").layers] == [1, 0, 1, 1]
    assert quantise(unet(), examples(), min_snr=55).outputs[0].snr >= 55
    with pytest.raises(diabolo.Error, match='"nothing" matches no layer'):
        quantise(unet(), examples(), keep_float=["nothing"])


def test_tuning_is_never_worse():
    model, inputs = unet(8), examples(32)
    plain, tuned = quantise(model, inputs), quantise(model, inputs, epochs=3)
    assert tuned.outputs[0].untuned_snr == plain.outputs[0].snr
    assert tuned.outputs[0].snr >= plain.outputs[0].snr
    assert (tuned.file == plain.file) == (tuned.best_epoch == 0)
    check(model, tuned, {"x": examples(4, seed=1)})


def test_attention_with_embeddings_and_several_inputs():
    nodes = [
        node("Gather", ["table", "ids"], ["tokens"]),
        node("LayerNormalization", ["tokens", "gamma", "beta"], ["n"]),
        *(node("MatMul", ["n", f"w{name}"], [name]) for name in "qkv"),
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["scores"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["shares"]),
        node("MatMul", ["shares", "v"], ["mixed"]),
        node("Transpose", ["wo"], ["wot"]),
        node("MatMul", ["mixed", "wot"], ["projected"]),
        node("Add", ["bias", "projected"], ["biased"]),
        node("Add", ["biased", "tokens"], ["y"]),
    ]
    weights = {f"w{name}": weight(64, 64, seed=i) / 2 for i, name in enumerate("qkvo")}
    weights |= {
        "table": normal(200, 64),
        "gamma": 1 + normal(64) / 4,
        "beta": normal(64) / 4,
        "bias": normal(64, seed=1),
    }
    inputs = {"ids": (np.int64, (1, "T")), "mask": (np.float32, (1, 1, "T"))}
    model, rng = declared(nodes, inputs, {"y": (np.float32, 3)}, weights), np.random.default_rng(0)
    feeds = [{"ids": rng.integers(0, 200, (1, n)), "mask": normal(1, 1, n)} for n in range(4, 20)]
    result = quantise(model, iter(feeds))
    assert len(result.file) < 0.4 * result.float_bytes
    assert [layer.op for layer in result.layers if layer.is_integer] == ["MatMul"] * 4
    check(model, result, feeds[5])


def test_a_shared_weight_is_stored_once():
    nodes = [
        node("Conv", ["x", "w"], ["t"], **SAME),
        node("Mul", ["t", "factor"], ["u"]),
        node("Conv", ["u", "w"], ["y"], **SAME),
    ]
    weights = {"w": weight(3, 3, 3, 3), "factor": 1 + normal(3, 1, 1) / 4}
    model = declared(nodes, {"x": (np.float32, ("N", 3, 8, 8))}, {"y": (np.float32, 4)}, weights)
    result = quantise(model, examples())
    assert sum(array.shape == (3, 3, 3, 3) for array in stored(result.file).values()) == 1
    check(model, result, {"x": examples(2, seed=1)})


@pytest.mark.parametrize("shape", [(8,), (1, 1, 8, 1), (2, 8, 1, 1)])
def test_a_constant_along_another_axis_is_not_folded(shape):
    nodes = [node("Conv", ["x", "w"], ["t"], **SAME), node("Mul", ["t", "factor"], ["y"])]
    weights = {"w": weight(8, 3, 3, 3), "factor": normal(*shape)}
    model = declared(nodes, {"x": (np.float32, (1, 3, 8, 8))}, {"y": (np.float32, 4)}, weights)
    check(model, quantise(model, examples()), {"x": examples(1, seed=1)})


OLD_NODES = [
    (6, node("Add", ["t", "four"], ["y"], broadcast=1, axis=1)),
    (6, node("PRelu", ["t", "four"], ["y"])),
    (7, node("Upsample", ["t"], ["y"], scales=[1.0, 1, 2, 2], mode="linear")),
    (7, node("ImageScaler", ["t"], ["y"], scale=2.0, bias=[1.0, 2, 3, 4])),
    (7, node("Crop", ["t"], ["y"], border=[1, 2, 0, 3])),
    (9, node("Pad", ["t"], ["y"], pads=[0, 0, 1, 2, 0, 0, 3, 0], value=2.0)),
    (9, node("Slice", ["t"], ["y"], starts=[1], ends=[5], axes=[3])),
    (10, node("Clip", ["t"], ["y"], max=1.0)),
    (11, node("Softmax", ["t"], ["y"], axis=2)),
    (12, node("ReduceSum", ["t"], ["y"], axes=[1])),
]


@pytest.mark.parametrize(("opset", "old"), OLD_NODES, ids=lambda value: getattr(value, "op_type", value))
def test_old_opsets_are_raised(opset, old):
    weights = {"w": weight(4, 3, 3, 3), "four": normal(4)}
    nodes = [node("Conv", ["x", "w"], ["t"], **SAME), old]
    model = declared(nodes, {"x": (np.float32, ("N", 3, 8, 8))}, {"y": (np.float32, 4)}, weights, opset)
    check(model, quantise(model, examples()), {"x": examples(2, seed=1)}, least=25)


def test_float16_keeps_its_ports():
    model = unet(dtype=np.float16)
    result = quantise(model, examples())
    feed = {"x": examples(2, seed=1).astype(np.float16)}
    assert run(result.file, feed).dtype == np.float16
    check(model, result, feed)


def test_subgraphs_read_what_they_did():
    def branch(name, *nodes):
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

    first = branch("a", node("Conv", ["t", "inner"], ["c"]), node("ReduceSum", ["c"], ["a"], axes=[1]))
    nodes = [
        node("Conv", ["x", "w"], ["t"]),
        node("Mul", ["t", "factor"], ["u"]),
        node("If", ["flag"], ["chosen"], then_branch=first, else_branch=branch("b", node("Neg", ["t"], ["b"]))),
        node("Add", ["chosen", "u"], ["y"]),
    ]
    weights = {"w": weight(4, 3, 3, 3), "inner": weight(4, 4, 1, 1), "factor": normal(4, 1, 1)}
    inputs = {"x": (np.float32, (1, 3, 8, 8)), "flag": (np.bool_, ())}
    model = declared(nodes, inputs, {"y": (np.float32, 4)}, weights, 11)
    with pytest.warns(diabolo.ModelWarning, match="1 Conv or Gemm node is left in float"):
        result = quantise(model, {"x": examples(), "flag": np.arange(16) % 2 == 0})
    for flag in (True, False):
        check(model, result, {"x": examples(1, seed=1), "flag": np.array(flag)})


def test_functions_and_fused_operators_are_expanded():
    slope = node("LeakyRelu", ["c"], ["out"])
    slope.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    body = [node("Conv", ["in", "weight", "bias"], ["c"], **SAME), slope]
    fused = {"domain": "com.microsoft", "activation": "Clip", "activation_params": [-1.0, 2.0]}
    nodes = [
        node("Block", ["x", "w0", "b"], ["t"], domain="own", alpha=0.5),
        node("Block", ["t", "w1"], ["u"], domain="own"),
        node("FusedConv", ["u", "w2", "", "t"], ["y"], **fused),
    ]
    weights = {"w0": weight(8, 3, 3, 3), "b": normal(8), "w1": weight(8, 8, 3, 3), "w2": weight(8, 8, 1, 1)}
    model = declared(nodes, {"x": (np.float32, ("N", 3, 8, 8))}, {"y": (np.float32, 4)}, weights)
    own = [helper.make_opsetid("", 17)]
    model.functions.append(
        helper.make_function("own", "Block", ["in", "weight", "bias"], ["out"], body, own, ["alpha"])
    )
    del model.opset_import[:]
    model.opset_import.extend([*own, helper.make_opsetid("own", 1), helper.make_opsetid("com.microsoft", 1)])
    result = quantise(model, examples())
    assert [layer.is_integer for layer in result.layers] == [True] * 3
    check(model, result, {"x": examples(2, seed=1)})


def test_choices_are_compared_as_such():
    model = product(normal(8, 4))
    model.graph.node.append(node("ArgMax", ["y"], ["best"], axis=1))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("best", TensorProto.INT64, [None, 1]))
    result = quantise(model, normal(200, 8))
    assert result.layers[0].is_integer and 0.9 <= result.outputs[0].agreement <= 1


def test_pictures_and_sounds():
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (9 + i, 300 if i else 11, 3), np.uint8) for i in range(4)]
    result = quantise(unet(8), pictures, mean=(0.5, 0.4, 0.3), bgr=True)
    assert result.calibration_samples + result.held_out_samples == 7
    assert dict(diabolo.load(result.file).metadata) == {"diabolo.mean": "0.5,0.4,0.3", "diabolo.bgr": "true"}
    nodes = [node("Conv", ["x", "w"], ["y"], pads=[2, 2])]
    model = declared(nodes, {"x": (np.float32, (1, 1, 100))}, {"y": (np.float32, 3)}, {"w": weight(1, 1, 5)})
    result = quantise(model, [(normal(frames) / 4, 8000) for frames in (60, 100, 150, 300)])
    assert result.calibration_samples + result.held_out_samples == 7


def test_many_examples_are_all_checked_and_few_are_kept():
    result = quantise(product(normal(8, 4)), normal(1500, 8))
    assert result.examples == 1500 and result.calibration_examples + result.held_out_examples <= 1024
    with pytest.raises(diabolo.Error, match="NaN"):
        quantise(product(normal(8, 4)), np.concatenate([normal(1500, 8), np.full((1, 8), np.nan)]))


def test_refusals():
    def refused(message, model, inputs, **options):
        with pytest.raises(diabolo.Error, match=message):
            quantise(model, inputs, **options)

    refused("too few inputs.* has 3", unet(), examples(3))
    refused("too few inputs.* has 1", unet(), examples(1).repeat(8, 0))
    refused("too few inputs.* has 0", unet(), [])
    refused("only the command reads folders", unet(), "photos")
    refused("without their labels", unet(), [(x, 3) for x in examples()])
    refused('example 0: input "x" holds an infinity', unet(), examples() * np.inf)
    refused(r"has shape \[1, 4, 8, 8\]", unet(), examples(shape=(4, 8, 8)))
    refused("already quantised", onnx.load_from_string(quantise(unet(), examples()).file), examples())
    refused(
        "no convolution or matrix product", make_model(node("Relu", ["x"], ["y"]), {"x": normal(1, 8)}), normal(8, 8)
    )
    refused("not all finite", product(normal(8, 4) * np.inf), normal(8, 8))
    refused("epochs is -1", unet(), examples(), epochs=-1)
    model = product(normal(8, 4))
    model.graph.node.insert(0, node("Sqrt", ["x"], ["root"]))
    model.graph.node[1].input[0] = "root"
    refused('the float model has a NaN or an infinity in "root"', model, normal(8, 8))
