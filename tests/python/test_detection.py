"""The operators of detectors, against ONNX Runtime and their formulas."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import diabolo
from conftest import load, make_model, relative_error, run_nodes
from test_stages import graph


def assert_like_runtime(proto, *all_feeds, tolerance=0):
    """Returns the outputs for each of the feeds."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    expected = [peer.run(None, feeds) for feeds in all_feeds]
    for backend in ("cpu", "reference"):
        model = load(proto, backend=backend, threads=2)
        for feeds, outputs in zip(all_feeds, expected, strict=True):
            for found, wanted in zip(model.run(feeds).values(), outputs, strict=True):
                assert found.dtype == wanted.dtype and relative_error(found, wanted) <= tolerance
    return expected


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    "settings", [(), (0,), (-1, 0.5), (3,), (2**63 - 1, 0.5), (2**63 - 1, 0.25, 0.5), (20, 1, -1), (20, 0.5, 9)]
)
def test_suppression_with_ties_and_flipped_or_empty_boxes(rng, centres, is_constant, settings):
    feeds = {"boxes": rng.integers(-1, 7, (2, 90, 4)), "scores": rng.integers(-4, 5, (2, 3, 90)) / 4}
    feeds = {name: np.float32(value) for name, value in feeds.items()}
    given = {f"s{i}": np.array([value], np.float32 if i else np.int64) for i, value in enumerate(settings)}
    node = make_node("NonMaxSuppression", [*feeds, *given], ["y"], center_point_box=centres)
    feeds |= {} if is_constant else given
    assert_like_runtime(make_model(node, feeds, initializers=given if is_constant else None), feeds)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_compress(rng, axis):
    x = rng.standard_normal((4, 5), np.float32)
    proto = make_model(make_node("Compress", ["x", "keep"], ["y"], axis=axis), {"x": x, "keep": (bool, [None])})
    masks = [[1, 0, 1], [0, 0, 0, 0], [], [0, 1] * 15]
    assert_like_runtime(proto, *({"x": x, "keep": np.array(mask, bool)} for mask in masks))


def test_compress_has_a_gradient():
    feeds = {"x": np.float32([[1, -2], [3, 4], [-5, 6]])}
    nodes = [
        make_node("ReduceMin", ["x"], ["least"], axes=[1], keepdims=0),
        make_node("Less", ["least", "zero"], ["keep"]),
        make_node("Compress", ["x", "keep"], ["y"], axis=0),
    ]
    trainer = diabolo.Trainer(load(make_model(nodes, feeds, initializers={"zero": np.float32(0)})))
    outputs, tape = trainer.forward(feeds, input_gradients=True)
    assert tape.backward(outputs)["x"].tolist() == [[1, -2], [0, 0], [-5, 6]]


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
@pytest.mark.parametrize(("axis", "is_sorted"), list(itertools.product([None, 1, -1], [0, 1])))
def test_unique(rng, dtype, axis, is_sorted):
    feeds = {"x": rng.integers(-1, 1, (1, 19, 3)).astype(dtype)}
    node = make_node("Unique", ["x"], ["y", "firsts", "inverse", "counts"], axis=axis, sorted=is_sorted)
    assert_like_runtime(make_model(node, feeds), feeds)


def test_unique_of_nothing_and_of_nan():
    node = make_node("Unique", ["x"], ["y", "", "", "counts"])
    assert [y.shape for y in run_nodes(node, {"x": np.zeros((2, 0), np.float32)})] == [(0,), (0,)]
    y, counts = run_nodes(node, {"x": np.float32([np.nan, 0, -0.0, np.nan, -1])})
    np.testing.assert_array_equal([y, counts], [[-1, 0, np.nan], [1, 2, 2]])


def regions(rng, count=12):
    """Some reach beyond a picture of 9 x 13 at half their scale."""
    corners = rng.uniform(-8, 24, (count, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(0.1, 30, (count, 2))]))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 1, 3])
@pytest.mark.parametrize(("opset", "transform"), [(10, None), (16, None), (16, "output_half_pixel")])
def test_roi_align(rng, mode, samples, opset, transform):
    feeds = {"x": rng.standard_normal((2, 11, 9, 13), np.float32), "rois": regions(rng), "n": rng.integers(0, 2, 12)}
    feeds["rois"][0] = [-900, -700, 500, 800]
    how = {"mode": mode, "sampling_ratio": samples, "coordinate_transformation_mode": transform}
    node = make_node("RoiAlign", list(feeds), ["y"], output_height=3, output_width=2, spatial_scale=0.5, **how)
    proto = make_model(node, feeds | {"rois": (np.float32, [None, 4]), "n": (np.int64, [None])}, opset=opset)
    assert_like_runtime(proto, feeds, feeds | {name: feeds[name][:0] for name in ("rois", "n")}, tolerance=2e-5)


def test_max_roi_pool(rng):
    feeds = {"x": rng.standard_normal((2, 11, 9, 13), np.float32)}
    feeds["rois"] = np.float32(np.hstack([rng.integers(0, 2, (12, 1)), regions(rng)]))
    node = make_node("MaxRoiPool", list(feeds), ["y"], pooled_shape=[3, 2], spatial_scale=0.5)
    assert_like_runtime(make_model(node, feeds), feeds)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_wild_regions_take_no_longer_than_the_picture(backend):
    rois = np.float32(list(itertools.product([np.nan, np.inf, -np.inf, 3e38, -3e38, -1e9, 2], repeat=2))).repeat(2, 1)
    feeds = {"x": np.ones((1, 1, 4, 4), np.float32), "rois": rois, "n": np.zeros(len(rois), np.int64)}
    feeds["numbered"] = np.pad(rois, [(0, 0), (1, 0)])
    nodes = [make_node("RoiAlign", ["x", "rois", "n"], [mode], mode=mode) for mode in ("avg", "max")]
    nodes.append(make_node("MaxRoiPool", ["x", "numbered"], ["pooled"], pooled_shape=[2, 2]))
    for y in run_nodes(nodes, feeds, ["avg", "max", "pooled"], backend=backend):
        assert ((y >= 0) & (y <= 1)).all()


def deformation(rng, rank, group, offset_group, dtype=np.float32):
    sizes, kernel, out = [6, 5, 4][:rank], [3, 2, 2][:rank], [3, 4, 4][:rank]
    taps = offset_group * int(np.prod(kernel))
    shapes = {"x": [2, 4, *sizes], "w": [2, 4 // group, *kernel], "offset": [2, taps * rank, *out], "b": [2]}
    feeds = {
        name: rng.standard_normal(shape).astype(dtype) for name, shape in (shapes | {"m": [2, taps, *out]}).items()
    }
    how = {"strides": [2, 1, 1][:rank], "dilations": [1, 2, 1][:rank], "pads": [1] * rank + [0] * rank}
    return make_node("DeformConv", list(feeds), ["y"], group=group, offset_group=offset_group, **how), feeds, how


def plain_deform_conv(x, w, offset, b, m, strides, dilations, pads):
    """Linear interpolation as a product of triangles around each position."""
    rank, out, taps = x.ndim - 2, offset.shape[2:], w[0, 0].size
    offset, m = offset.reshape(len(x), -1, taps, rank, *out), m.reshape(len(x), -1, taps, *out)
    pixels, y = np.indices(x.shape[2:]).reshape(rank, -1, 1), np.zeros((len(x), len(w), *out))
    for n, c, (k, tap) in itertools.product(range(len(x)), range(x.shape[1]), enumerate(np.ndindex(w.shape[2:]))):
        g, outputs = c * m.shape[1] // x.shape[1], len(w) * w.shape[1] // x.shape[1]
        at = np.indices(out).reshape(rank, -1).T * strides + np.multiply(tap, dilations) - pads[:rank]
        weights = np.maximum(1 - abs((at.T + offset[n, g, k].reshape(rank, -1))[:, None] - pixels), 0).prod(0)
        for o in range(c // w.shape[1] * outputs, (c // w.shape[1] + 1) * outputs):
            y[n, o] += np.float64(w[o, c % w.shape[1]][tap]) * m[n, g, k] * (x[n, c].ravel() @ weights).reshape(out)
    return y + b.reshape(-1, *[1] * rank)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 1), (1, 2), (2, 4)])
def test_deform_conv(rng, rank, group, offset_group):
    node, feeds, how = deformation(rng, rank, group, offset_group)
    assert relative_error(run_nodes(node, feeds, opset=19)[0], plain_deform_conv(**feeds, **how)) < 2e-6


def test_deform_conv_has_gradients_and_tuned_kernels(rng):
    node, feeds, how = deformation(rng, 2, 1, 2)
    model = load(make_model(node, feeds, opset=19))
    assert {step["backend"] for step in model.profile(feeds)} == {"cpu"}
    outputs, tape = diabolo.Trainer(model).forward(feeds, input_gradients=True)
    gradients, y = tape.backward(outputs), plain_deform_conv(**feeds, **how)
    assert gradients.keys() == feeds.keys()
    for name, gradient in gradients.items():
        step = 1e-7 * rng.standard_normal(gradient.shape)
        change = plain_deform_conv(**feeds | {name: feeds[name] + step}, **how) - y
        assert (gradient * step).sum() == pytest.approx((change * y).sum(), rel=1e-3)


ONES = {
    "x": (1, 2, 4, 4),
    "rois": (1, 4),
    "numbered": (1, 5),
    "boxes": (1, 3, 4),
    "scores": (1, 2, 3),
    "w": (2, 2, 3, 3),
}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("NonMaxSuppression", "boxes boxes", {}, r"expected \[1, 3, 3\]"),
        ("NonMaxSuppression", "boxes scores n two", {}, "iou_threshold is 2"),
        ("NonMaxSuppression", "boxes scores", {"center_point_box": 2}, "center_point_box is 2"),
        ("RoiAlign", "x rois n", {}, "batch index 1, but the batch size is 1"),
        ("RoiAlign", "x numbered n", {}, r"expected \[1, 4\]"),
        ("RoiAlign", "x rois n", {"sampling_ratio": 2**40}, "sampling_ratio"),
        ("RoiAlign", "x rois n", {"output_width": 0}, "width is 0"),
        ("MaxRoiPool", "x numbered", {}, "pooled_shape"),
        ("MaxRoiPool", "x numbered", {"pooled_shape": [1, 1]}, "batch index 1"),
        ("DeformConv", "x w x", {}, r"expected \[1, 18, 2, 2\]"),
        ("DeformConv", "x w x", {"offset_group": 0}, "offset_group"),
        ("DeformConv", "x w x", {"group": 2}, "group"),
        ("DeformConv", "x w x", {"dilations": [2, 2]}, "does not fit"),
        ("Compress", "x", {}, "Compress.*expected 2 inputs"),
        ("Compress", "x two", {}, "Compress.*expected bool"),
        ("Compress", "x yes", {"axis": 4}, "Compress.*axis 4"),
        ("Unique", "x", {"axis": 4}, "axis 4"),
    ],
)
def test_errors_name_the_cause(backend, op, inputs, attributes, message):
    feeds = {name: np.ones(shape, np.float32) for name, shape in ONES.items()} | {"n": np.int64([1])}
    feeds |= {"two": np.float32([2]), "yes": np.array([True])}
    with pytest.raises(diabolo.Error, match=message):
        run_nodes(make_node(op, inputs.split(), ["y"], **attributes), feeds, backend=backend)


def test_a_detector_with_masks_finds_any_number_of_things(rng):
    """As torchvision's: a threshold, NonMaxSuppression under an If, RoiAlign, a head, and a Loop over what is found."""
    suppressed = graph(
        [
            make_node("Unsqueeze", ["boxes", "zero"], ["all_boxes"]),
            make_node("Unsqueeze", ["good", "first_two"], ["all_scores"]),
            make_node("NonMaxSuppression", ["all_boxes", "all_scores", "most", "half"], ["rows"]),
            make_node("Gather", ["rows", "two"], ["column"], axis=1),
        ],
        [],
        ["column"],
    )
    nothing = graph([make_node("Slice", ["places", "zero", "zero"], ["none"])], [], ["none"])
    scalars = [
        helper.make_tensor_value_info(*entry, []) for entry in (("i", TensorProto.INT64), ("c", TensorProto.BOOL))
    ]
    pasting = graph(
        [
            make_node("Gather", ["masks", "i"], ["mask"]),
            make_node("Concat", ["so_far", "mask"], ["more"], axis=0),
            make_node("Identity", ["c"], ["goes_on"]),
        ],
        [*scalars, helper.make_tensor_value_info("so_far", TensorProto.FLOAT, [None, 6, 6])],
        ["goes_on", "more"],
    )
    nodes = [
        make_node("Conv", ["x", "w"], ["features"]),
        make_node("ReduceMean", ["features"], ["scores"], axes=[0, 1, 2], keepdims=0),
        make_node("TopK", ["scores", "k"], ["best", "order"]),
        make_node("Greater", ["best", "half"], ["is_good"]),
        make_node("NonZero", ["is_good"], ["row"]),
        make_node("Squeeze", ["row", "zero"], ["places"]),
        make_node("Gather", ["best", "places"], ["good"]),
        make_node("Gather", ["order", "places"], ["chosen"]),
        make_node("Gather", ["anchors", "chosen"], ["boxes"]),
        make_node("Size", ["boxes"], ["size"]),
        make_node("Cast", ["size"], ["has_any"], to=TensorProto.BOOL),
        make_node("If", ["has_any"], ["kept"], then_branch=suppressed, else_branch=nothing),
        make_node("Gather", ["boxes", "kept"], ["found"]),
        make_node("Sub", ["kept", "kept"], ["pictures"]),
        make_node("RoiAlign", ["features", "found", "pictures"], ["pooled"], output_height=3, output_width=3),
        make_node("ConvTranspose", ["pooled", "up"], ["masks"], strides=[2, 2]),
        make_node("Size", ["kept"], ["count"]),
        make_node("Loop", ["count", "yes", "no_masks"], ["pasted"], body=pasting),
    ]
    stored = {"w": rng.random((8, 3, 1, 1), np.float32), "up": rng.random((8, 1, 2, 2), np.float32), "yes": True}
    stored |= {"anchors": regions(rng, 13) / 2, "half": np.float32([0.5]), "no_masks": np.zeros((0, 6, 6), np.float32)}
    stored |= {"zero": [0], "first_two": [0, 1], "two": 2, "k": [10], "most": [2**63 - 1]}
    x = rng.standard_normal((1, 3, 9, 13), np.float32)
    proto = make_model(nodes, {"x": x}, ["found", "pasted"], stored)
    outputs = assert_like_runtime(proto, *({"x": x + np.float32(shift)} for shift in (9, -9, 0.3, 9)), tolerance=1e-5)
    counts = [len(found) for found, _ in outputs]
    assert counts[0] > counts[2] > counts[1] == 0


@pytest.mark.parametrize(("op", "shape"), [("ScatterElements", (0, 3)), ("ScatterND", (0, 1))])
def test_a_scatter_of_nothing_keeps_the_data(rng, op, shape):
    x = rng.normal(size=(4, 3)).astype(np.float32)
    inputs = {"x": x, "indices": np.zeros(shape, np.int64), "updates": np.zeros((0, 3), np.float32)}
    model = load(make_model(make_node(op, list(inputs), ["y"]), inputs))
    np.testing.assert_array_equal(model.run(inputs)["y"], x)
    assert op not in [step["op"] for step in model.profile(inputs)]
