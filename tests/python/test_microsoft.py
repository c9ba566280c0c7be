"""ONNX Runtime's own operators, against its kernels, and the files that its optimiser writes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error, run_nodes
from test_network_operators import floats

LEVELS = onnxruntime.GraphOptimizationLevel


def session_of(model, level=LEVELS.ORT_DISABLE_ALL, path=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def microsoft(op, inputs, outputs="y", **attributes):
    """Names are separated by commas. The one operator of ONNX Runtime's that has no domain gets none."""
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    return make_node(op, inputs.split(","), outputs.split(","), domain=domain, **attributes)


def arrays(rng, operands):
    return {name: floats(rng, *x) if isinstance(x, tuple) else x for name, x in operands.items()}


def assert_all_match(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert relative_error(actual, wanted) < 1e-5


def case(op, inputs, operands, outputs="y", **attributes):
    return pytest.param(microsoft(op, inputs, outputs, **attributes), operands, id=f"{op}({inputs})")


PICTURE = {"x": (2, 4, 5, 6), "w": (6, 2, 3, 3), "b": (6,), "z": (2, 6, 3, 4)}
MATRICES = {"a": (4, 3), "b": (5, 4), "c": (5,)}
TOKENS = {"x": (2, 3, 8), "skip": (3, 8), "gamma": (8,), "beta": (8,), "bias": (8,)}
TABLES = {"words": (9, 8), "places": (5, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}
IDS = {"ids": np.int32([[1, 8, 0], [2, 2, 5]]), "kinds": np.int32([[0, 1, 1], [1, 0, 0]])}
MASK = np.int32([[1, 1, 0], [1, 0, 0]])
IDS |= {"mask": MASK, "positions": np.int32([[4, 0, 2]])}
SELF = {"x": (2, 3, 5), "w": (5, 24), "b": (24,), "past": (2, 2, 2, 4, 4), "scores": (1, 2, 3, 3)}
CROSS = {"q": (2, 4, 8), "k": (2, 3, 8), "v": (2, 3, 6), "b": (22,), "scores": (2, 1, 4, 3)}
CACHED = dict.fromkeys("qkv", (2, 3, 8)) | {"past_k": (2, 2, 5, 4), "past_v": (2, 2, 5, 4)}
ANGLES = {"cos": (9, 2), "sin": (9, 2)}
MASKS = [MASK, np.int32([2, 0]), np.int32([3, 2, 1, 0]), np.int32(np.arange(18).reshape(2, 3, 3) % 4 > 1)]
CONV_ACTIVATIONS = {"Relu": [], "Tanh": [], "Sigmoid": [], "HardSwish": [], "LeakyRelu": [0.3]}
CONV_ACTIVATIONS |= {"Clip": [-0.2, 0.5], "HardSigmoid": [0.4, 0.3]}
GEMM_ACTIVATIONS = dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], ())
GEMM_ACTIVATIONS |= dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)) | {"Selu": ("alpha", "gamma")}
GEMM_ACTIVATIONS |= dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta"))

KERNELS = [
    case("FusedConv", "x,w,,z", PICTURE, group=2),
    *(
        case("FusedConv", "x,w,b,z", PICTURE, group=2, activation=name, activation_params=values or None)
        for name, values in CONV_ACTIVATIONS.items()
    ),
    *(
        case(
            "FusedGemm",
            "a,b,c",
            MATRICES,
            transA=1,
            transB=1,
            alpha=2.0,
            beta=0.5,
            activation=name,
            **{f"activation_{key}": value for key, value in zip(keys, (0.3, 0.7))},
        )
        for name, keys in GEMM_ACTIVATIONS.items()
    ),
    case("TransposeMatMul", "a,b", MATRICES, transA=1, transB=1, alpha=0.3),
    case("FusedMatMul", "a,b", {"a": (4,), "b": (2, 5, 4)}, transA=1, transB=1),
    case("FusedMatMul", "a,b", {"a": (5, 2, 3, 4), "b": (4, 2, 3, 6)}, transBatchA=1, transBatchB=1),
    case("FusedMatMul", "a,b", {"a": (4, 2, 3, 5), "b": (2, 3, 4, 6)}, transBatchA=1, transA=1, alpha=2.0),
    case("Gelu", "x", TOKENS),
    case("BiasGelu", "x,bias", TOKENS),
    case("FastGelu", "x", TOKENS),
    case("FastGelu", "x,bias", TOKENS),
    case("QuickGelu", "x", TOKENS),
    case("QuickGelu", "x", TOKENS, alpha=1.0),
    case("SimplifiedLayerNormalization", "x,skip", TOKENS, "y,gain", axis=1, epsilon=0.1),
    case("SkipLayerNormalization", "x,skip,gamma", TOKENS),
    case("SkipLayerNormalization", "x,skip,gamma,beta,bias", TOKENS, "y,,,sum", epsilon=0.1),
    case("SkipLayerNormalization", "x,skip,gamma,beta", TOKENS, "y,mean,gain", epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", "x,skip,gamma,bias", TOKENS, "y,mean,gain,sum", epsilon=0.1),
    case("EmbedLayerNormalization", "ids,,words,places,,gamma,beta", IDS | TABLES, "y,counts"),
    case(
        "EmbedLayerNormalization",
        "ids,kinds,words,places,segments,gamma,beta,mask,positions",
        IDS | TABLES,
        "y,counts,sum",
        epsilon=0.1,
    ),
    *(case("Attention", "x,w,b,mask", SELF | {"mask": mask}, num_heads=2, mask_filter_value=-3.0) for mask in MASKS),
    case("Attention", "x,w,b,,,scores", SELF, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.7),
    case("Attention", "x,w,b,,past", SELF, "y,present", num_heads=2, unidirectional=1),
    case("MultiHeadAttention", "q,k,v,b,,scores", CROSS, "y,keys,values,qk", num_heads=2, scale=0.7),
    *(
        case("MultiHeadAttention", "q,k,v,,mask", CROSS | {"mask": mask}, num_heads=2)
        for mask in (MASK, MASK.sum(1, "i"))
    ),
    case("MultiHeadAttention", "q,past_k,past_v,b", CACHED | {"b": (24,)}, num_heads=2),
    case("MultiHeadAttention", "q,k,v,,,,past_k,past_v", CACHED, "y,keys,values", num_heads=2, unidirectional=1),
    case("RotaryEmbedding", "x,at,cos,sin", TOKENS | ANGLES | {"at": np.array([4])}, interleaved=1),
    case(
        "RotaryEmbedding",
        "x,at,cos,sin",
        ANGLES | {"x": (2, 5, 3, 6), "at": IDS["ids"].astype(np.int64)},
        num_heads=5,
        rotary_embedding_dim=4,
    ),
    case("GridSample", "x,grid", PICTURE | {"grid": (2, 3, 3, 2)}, mode="bicubic", padding_mode="border"),
]


@pytest.mark.parametrize(("node", "operands"), KERNELS)
def test_against_its_kernels(rng, node, operands):
    x = arrays(rng, {name: operands[name] for name in node.input if name})
    model = make_model(node, x)
    for output in model.graph.output:
        if output.name == "qk":  # ONNX Runtime does not infer its type
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_all_match(load(model, threads=1).run(x).values(), session_of(model).run(None, x))


# ONNX Runtime has kernels for the rest on GPUs alone.


def run(rng, node, **operands):
    x = arrays(rng, operands)
    return run_nodes(node, x), *x.values()


def standard(op, *inputs, **attributes):
    x = {f"x{i}": np.ascontiguousarray(value) for i, value in enumerate(inputs)}
    return session_of(make_model(make_node(op, x, ["y"], **attributes), x, opset=21)).run(None, x)[0]


def test_biases_and_gelus(rng):
    found, x, bias, skip = run(rng, microsoft("BiasAdd", "x,b,skip"), x=(2, 3, 8), b=(8,), skip=(2, 3, 8))
    assert_all_match(found, [x + bias + skip])
    found, x, bias = run(rng, microsoft("BiasSplitGelu", "x,b"), x=(2, 3, 8), b=(8,))
    assert_all_match(found, [(x + bias)[..., :4] * standard("Gelu", (x + bias)[..., 4:])])
    found, x, w, bias = run(rng, microsoft("GemmFastGelu", "x,w,b"), x=(2, 3, 8), w=(8, 5), b=(5,))
    assert_all_match(found, [standard("Gelu", x @ w + bias, approximate="tanh")])


@pytest.mark.parametrize(("is_inner", "shape"), [(1, (2, 1, 4, 5)), (0, (1, 3, 4, 5))])
def test_bias_softmax(rng, is_inner, shape):
    found, x, bias = run(
        rng, microsoft("BiasSoftmax", "x,b", axis=2, is_inner_broadcast=is_inner), x=(2, 3, 4, 5), b=shape
    )
    assert_all_match(found, [np.exp(x + bias) / np.exp(x + bias).sum((2, 3), keepdims=True)])


def test_convolutions_with_channels_last(rng):
    found, x, w, b = run(rng, microsoft("NhwcConv", "x,w,b", strides=[2, 1]), x=(2, 7, 6, 4), w=(5, 3, 2, 4), b=(5,))
    w = np.moveaxis(w, 3, 1)
    y = np.moveaxis(standard("Conv", np.moveaxis(x, 3, 1), w, b, strides=[2, 1]), 1, 3)
    assert_all_match(found, [y])
    node = microsoft("NhwcFusedConv", "x,w,b,z", strides=[2, 1], activation="Relu")
    found, *_, z = run(rng, node, x=x, w=w, b=b, z=y.shape)
    assert_all_match(found, [np.maximum(y + z, 0)])


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 1, 1), (2, 6, 3, 4)])
def test_group_norms(rng, shape, channels_last):
    def laid_out(x):
        return np.moveaxis(x, 1, -1) if channels_last else x

    x, skip, (gamma, beta, bias) = floats(rng, 2, 6, 3, 4), floats(rng, *shape), floats(rng, 3, 6)
    total = x + skip.reshape(*shape, *[1] * (4 - len(shape))) + bias[:, None, None]
    y = laid_out(standard("GroupNormalization", total, gamma, beta, num_groups=2, epsilon=0.1))
    attributes = {"groups": 2, "epsilon": 0.1, "channels_last": channels_last}
    node = microsoft("GroupNorm", "x,gamma,beta", activation=0, **attributes)
    assert_all_match(run(rng, node, x=laid_out(total), gamma=gamma, beta=beta)[0], [y])
    node = microsoft("SkipGroupNorm", "x,gamma,beta,skip,bias", "y,sum", activation=1, **attributes)
    found = run(rng, node, x=laid_out(x), gamma=gamma, beta=beta, skip=laid_out(skip), bias=bias)[0]
    assert_all_match(found, [y / (1 + np.exp(-y)), laid_out(total)])


def test_packed_queries_keys_and_values(rng):
    packed, bias = floats(rng, 2, 5, 2, 3, 4), floats(rng, 24)
    apart = {name: packed[:, :, :, i].reshape(2, 5, 8) for i, name in enumerate("qkv")} | {"b": bias}
    expected = session_of(make_model(microsoft("MultiHeadAttention", "q,k,v,b", num_heads=2), apart)).run(None, apart)
    assert_all_match(run(rng, microsoft("MultiHeadAttention", "q,,,b", num_heads=2), q=packed, b=bias)[0], expected)
    node = microsoft("MultiHeadAttention", "q,k,,b", num_heads=2)
    assert_all_match(run(rng, node, q=apart["q"], k=packed[:, :, :, 1:], b=bias)[0], expected)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (microsoft("Gelu", "x", approximate="tanh"), 'attribute "approximate" is not supported'),
        (microsoft("Gelu", "x,x"), "expected 1 inputs"),
        (microsoft("QuickGelu", "x", alpha=2), '"alpha" must be'),
        (microsoft("FusedConv", "x,x", activation="Swirl"), 'activation "Swirl" is not supported'),
        (microsoft("FusedConv", "x,x", activation="Clip"), "Clip needs two parameters"),
        (microsoft("FusedConv", "x,x", activation="Relu", activation_params=[1.0]), "Relu takes 0"),
        (microsoft("Attention", "x,x", num_heads=1, do_rotary=1), '"do_rotary" is not supported'),
        (microsoft("Attention", "x,x", num_heads=1, qkv_hidden_sizes=[1, 1, 2]), "not the sum of three"),
        (microsoft("MultiHeadAttention", "x,x,x,,,,,,x", num_heads=1), "share is not supported"),
        (microsoft("MultiHeadAttention", "x,x", num_heads=1), "input 2 must be given"),
        (microsoft("MultiHeadAttention", "x,x,x"), "its 0 heads"),
        (microsoft("RotaryEmbedding", "x,x,x,x", scale=2.0), '"scale" other than 1'),
        (microsoft("EmbedLayerNormalization", "x"), "expected tables"),
        (microsoft("GroupNorm", "x,x,x", groups=1, activation=2), "1 for SiLU"),
        (make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc"), "original file, or .* extended level"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(node, cause):
    with pytest.raises(diabolo.Error, match=cause):
        run_nodes(node, {"x": np.ones((1, 3, 3), "f")})


def small_hybrid(rng):
    """A convolution, attention over its pixels and a classifier, as exporters spell them."""
    steps = [
        ("Conv", "x,w0,b0", {"pads": [1] * 4}),
        ("LeakyRelu", ".", {"alpha": 0.2}),
        ("Reshape", ".,flat", {}),
        ("Transpose", ".", {"perm": [0, 2, 1]}),
        ("MatMul", ".,w1", {}),
        ("Add", ".,b1", {}),
        ("Div", ".,root", {}),
        ("Erf", ".", {}),
        ("Add", ".,one", {}),
        ("Mul", ".,t5", {}),
        ("Mul", ".,half", {}),
        ("Transpose", ".", {"perm": [0, 2, 1]}),
        ("MatMul", "t10,.", {}),
        ("Div", ".,root", {}),
        ("Softmax", ".", {}),
        ("MatMul", ".,t10", {}),
        ("Sigmoid", ".", {}),
        ("Mul", "t15,.", {}),
        ("LayerNormalization", ".,gamma,beta", {}),
        ("Flatten", ".", {}),
        ("Gemm", ".,w2,b2", {"transB": 1}),
        ("Tanh", ".", {}),
    ]
    nodes = [
        make_node(op, x.replace(".", f"t{i - 1}").split(","), [f"t{i}"], **a) for i, (op, x, a) in enumerate(steps)
    ]
    shapes = {"w0": (8, 3, 3, 3), "w1": (8, 8), "w2": (2, 128), "b2": (2,)} | dict.fromkeys(
        ("b0", "b1", "gamma", "beta"), (8,)
    )
    weights = {name: x / 3 for name, x in arrays(rng, shapes).items()}
    fixed = {"flat": [0, 8, 16], "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = make_model(nodes, {"x": ("f", ("N", 3, 4, 4))}, None, weights | fixed)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, ("N", 2)))
    return model, set(weights)


def test_an_optimised_file_runs_trains_and_saves_as_its_original(rng, tmp_path):
    (original, weights), x = small_hybrid(rng), {"x": floats(rng, 2, 3, 4, 4)}
    expected = session_of(original, LEVELS.ORT_ENABLE_EXTENDED, tmp_path / "optimised.onnx").run(None, x)
    optimised = onnx.load(tmp_path / "optimised.onnx")
    assert {node.op_type for node in optimised.graph.node} >= {"FusedConv", "FusedGemm", "FusedMatMul", "BiasGelu"}
    results = []
    for proto in (original, optimised):
        model = load(proto)
        assert_all_match(model.run(x).values(), expected)
        trainer = diabolo.Trainer(model, optimizer=diabolo.SGD(0.1))
        assert set(trainer.learned) == weights
        trainer.step(x, {"t21": np.ones((2, 2), "f")})
        model.save(tmp_path / "tuned.onnx")
        results.append(session_of(onnx.load(tmp_path / "tuned.onnx")).run(None, x))
    assert_all_match(*results)
    assert relative_error(results[1], expected) > 0.1


@pytest.mark.parametrize(
    ("node", "operands"),
    [
        case("Attention", "x,w,b", SELF, num_heads=2),
        case("SkipLayerNormalization", "t,x,gamma,beta,bias", TOKENS),
        case("SkipSimplifiedLayerNormalization", "t,x,gamma,bias", TOKENS),
        case("MultiHeadAttention", "x,x,x,b", TOKENS | {"b": (24,)}, num_heads=2),
        case("FusedMatMul", "x,w", TOKENS | {"w": (5, 8)}, transB=1),
        case("NhwcConv", "x,w,b", {"x": (2, 4, 4, 3), "w": (5, 2, 2, 3), "b": (5,)}),
        case("GroupNorm", "x,gamma,beta", TOKENS | {"x": (2, 3, 3, 8)}, groups=2, activation=1),
    ],
)
def test_their_weights_learn(rng, node, operands):
    weights = arrays(rng, {name: operands[name] for name in node.input if name != "t"})
    x, nodes = {"x": weights.pop("x")}, [node]
    if "t" in node.input:  # What is added straight to an input is taken for its normalisation.
        weights["w"] = floats(rng, 8, 8)
        nodes.insert(0, make_node("MatMul", ["x", "w"], ["t"]))
    model = load(make_model(nodes, x, None, weights))
    trainer, target = diabolo.Trainer(model, optimizer=diabolo.SGD(0.1)), {"y": np.ones_like(model.run(x)["y"])}
    assert set(trainer.learned) == set(weights)
    assert trainer.step(x, target) > trainer.evaluate(x, target)
