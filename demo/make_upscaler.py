"""Write upscaler.onnx, a sharpening 2x upscaler whose weights are designed, not trained.

Conv splits each colour into itself, its bright detail and its dark detail. BatchNormalization and
Relu amplify the detail and drop what is as faint as noise. ConvTranspose adds the three up again
while it interpolates with Lanczos's kernel.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

DETAIL_GAIN = 0.9
NOISE_LEVEL = 1 / 255
EPSILON = 1e-5
LOBES = 3


def for_each_colour(kernels: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Weights [feature, colour, y, x], in which feature 3 * k + c joins colour c through kernel k."""
    return np.concatenate([np.einsum("fc,yx->fcyx", np.eye(3), kernel) for kernel in kernels])


def lanczos() -> NDArray[np.float64]:
    distance = (np.arange(4 * LOBES) - (4 * LOBES - 1) / 2) / 2
    taps = np.sinc(distance) * np.sinc(distance / LOBES)
    return np.asarray(np.outer(taps, taps) * (2 / taps.sum()) ** 2)


def make_model() -> onnx.ModelProto:
    same = np.pad([[1.0]], 1)
    detail = same - np.outer([1, 2, 1], [1, 2, 1]) / 16
    weights: dict[str, ArrayLike] = {
        "split.weight": for_each_colour([same, detail, -detail]),
        "gain.gamma": np.repeat([1, DETAIL_GAIN, DETAIL_GAIN], 3),
        "gain.beta": np.zeros(9),
        "gain.mean": np.repeat([0, NOISE_LEVEL, NOISE_LEVEL], 3),
        "gain.var": np.full(9, 1 - EPSILON),
        "enlarge.weight": for_each_colour([lanczos(), lanczos(), -lanczos()]),
    }
    stored = [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()]
    # The edges repeat as far as the two kernels reach, and ConvTranspose cuts that border off again.
    stored.append(numpy_helper.from_array(np.array([0, 0, LOBES + 1, LOBES + 1] * 2, np.int64), "border"))
    statistics = ["gain.gamma", "gain.beta", "gain.mean", "gain.var"]
    nodes = [
        helper.make_node("Pad", ["picture", "border"], ["padded"], "pad", mode="edge"),
        helper.make_node("Conv", ["padded", "split.weight"], ["parts"], "split"),
        helper.make_node("BatchNormalization", ["parts", *statistics], ["scaled"], "gain", epsilon=EPSILON),
        helper.make_node("Relu", ["scaled"], ["kept"], "threshold"),
        helper.make_node(
            "ConvTranspose", ["kept", "enlarge.weight"], ["large"], "enlarge", strides=[2, 2], pads=[4 * LOBES - 1] * 4
        ),
    ]
    graph = helper.make_graph(
        nodes,
        "upscaler",
        [helper.make_tensor_value_info("picture", TensorProto.FLOAT, ["batch", 3, "height", "width"])],
        [helper.make_tensor_value_info("large", TensorProto.FLOAT, ["batch", 3, "2*height", "2*width"])],
        stored,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"description": "A sharpening 2x upscaler. Its weights are designed, not trained."})
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    onnx.save(make_model(), Path(__file__).with_name("upscaler.onnx"))
