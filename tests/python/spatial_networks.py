"""Networks of any number of spatial axes, built from the blocks that exporters write."""

import numpy as np
from onnx import TensorProto, helper

from conftest import make_model

CHANNELS = 2


class Network:
    """Each block takes and gives the name of a value with CHANNELS channels. Weights are drawn from the seed."""

    def __init__(self, rank, seed=0):
        self.rank, self.rng, self.nodes, self.stored = rank, np.random.default_rng(seed), [], {}
        self.space = list(range(2, 2 + rank))

    def name(self, value):
        if isinstance(value, str):
            return value
        self.stored[f"c{len(self.stored)}"] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return f"c{len(self.stored) - 1}"

    def add(self, op, *inputs, **attributes):
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.name(value) for value in inputs], [output], **attributes))
        return output

    def model(self, y, size=None, channels=CHANNELS, inputs=None):
        self.nodes.append(helper.make_node("Identity", [y], ["y"]))
        shape = (1, channels, *(size or "DHW"[-self.rank :]))
        return make_model(self.nodes, {"x": (np.float32, shape), **(inputs or {})}, ["y"], self.stored)

    def weight(self, *shape):
        return (self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, x):
        return self.add("Slice", self.add("Shape", x), [2], [2 + self.rank])

    def conv(self, x, kernel=3, taken=CHANNELS, given=CHANNELS, **attributes):
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [kernel // 2] * 2 * self.rank)
        return self.add("Conv", x, self.weight(given, taken, *[kernel] * self.rank), self.weight(given), **attributes)

    def valid(self, x, **options):
        return self.conv(x, pads=[0] * 2 * self.rank, **options)

    def resize(self, x, factor, mode="linear", transform="half_pixel"):
        scales = np.float32([1, 1] + [factor] * self.rank)
        return self.add("Resize", x, "", scales, mode=mode, coordinate_transformation_mode=transform)

    def pool(self, x, op="MaxPool"):
        return self.add(op, x, kernel_shape=[2] * self.rank, strides=[2] * self.rank)

    def last(self, x):
        return self.add("Transpose", x, perm=[0, *self.space, 1])

    def first(self, x):
        return self.add("Transpose", x, perm=[0, self.rank + 1, *range(1, self.rank + 1)])

    # Blocks that keep the size.

    def residual(self, x):
        return self.add("Add", x, self.add("Tanh", self.conv(x)))

    def dilated(self, x):
        return self.conv(x, dilations=[2] * self.rank, pads=[2] * 2 * self.rank)

    def causal(self, x):
        return self.conv(x, pads=[2] * self.rank + [0] * self.rank)

    def reflected(self, x):
        return self.valid(self.add("Pad", x, [0, 0, *[1] * self.rank] * 2, mode=self.pick("reflect", "edge")))

    def quantised(self, x):
        grid = (0.125, np.uint8(128))
        return self.add("DequantizeLinear", self.add("QuantizeLinear", self.add("Sign", x), *grid), *grid)

    def tokens(self, x):
        """LayerNorm and a product over the channels of a flat sequence."""
        flat = self.add("Transpose", self.add("Reshape", x, [1, CHANNELS, -1]), perm=[0, 2, 1])
        wide = self.add("MatMul", flat, self.weight(CHANNELS, 4))
        normal = self.add("LayerNormalization", wide, np.ones(4, np.float32), epsilon=0.1)
        back = self.add("Transpose", self.add("MatMul", normal, self.weight(4, CHANNELS)), perm=[0, 2, 1])
        return self.add("Reshape", back, self.add("Shape", x))

    def windows(self, x, side=2):
        """Attention within windows, after padding that is computed from the size."""
        size, n = self.size(x), self.rank
        extra = self.add("Mod", self.add("Neg", size), [side])
        padded = self.add("Pad", x, self.add("Concat", [0] * (n + 4), extra, axis=0))
        counts = self.add("Div", self.size(padded), [side])
        parts = [part for axis in range(n) for part in (self.add("Slice", counts, [axis], [axis + 1]), [side])]
        cut = self.add("Reshape", padded, self.add("Concat", [CHANNELS], *parts, axis=0))
        order = [*range(1, 2 * n, 2), *range(2, 2 * n + 1, 2), 0]
        grouped = self.add("Transpose", cut, perm=order)
        rows = self.add("Reshape", grouped, [-1, side**n, CHANNELS])
        scores = self.add("Softmax", self.add("MatMul", rows, self.add("Transpose", rows, perm=[0, 2, 1])))
        mixed = self.add("Reshape", self.add("MatMul", scores, rows), self.add("Shape", grouped))
        whole = self.add("Transpose", mixed, perm=np.argsort(order).tolist())
        return self.add("Slice", self.add("Reshape", whole, self.add("Shape", padded)), [0] * n, size, self.space)

    def chunks(self, x):
        items = self.add("SplitToSequence", x, np.int64(1), axis=1)
        halves = [self.add("SequenceAt", items, np.int64(i)) for i in (1, 0)]
        return self.conv(self.add("ConcatFromSequence", self.add("SequenceConstruct", *halves), axis=1))

    def looped(self, x):
        inner = f"loop{len(self.nodes)}"
        weight = self.name(self.weight(CHANNELS, CHANNELS, *[3] * self.rank))
        node = helper.make_node("Conv", [f"{inner}x", weight], [f"{inner}y"], pads=[1] * 2 * self.rank)
        ports = [("i", TensorProto.INT64, []), ("c", TensorProto.BOOL, []), ("x", 1, None), ("y", 1, None)]
        turn, condition, before, after = (helper.make_tensor_value_info(inner + n, *rest) for n, *rest in ports)
        body = helper.make_graph([node], inner, [turn, condition, before], [condition, after])
        return self.add("Loop", np.int64(2), "", x, body=body)

    def block(self, x):
        names = ("residual", "dilated", "causal", "reflected", "tokens", "windows", "chunks", "looped")
        return getattr(self, self.pick(*names))(x)

    # Halving and doubling.

    def down(self, x):
        twos = [2] * self.rank
        return self.pick(
            lambda: self.pool(x, self.pick("MaxPool", "AveragePool")),
            lambda: self.conv(x, strides=twos),
            lambda: self.conv(x, strides=twos, auto_pad="SAME_UPPER"),
            lambda: self.resize(x, 0.5, self.pick("nearest", "linear")),
        )()

    def shuffle(self, x):
        n, size = self.rank, self.size(x)
        wide = self.conv(x, 1, given=CHANNELS * 2**n)
        cut = self.add("Reshape", wide, self.add("Concat", [CHANNELS, *[2] * n], size, axis=0))
        woven = self.add("Transpose", cut, perm=[0, *(axis + at for axis in range(1, n + 1) for at in (n, 0))])
        return self.add("Reshape", woven, self.add("Concat", [1, CHANNELS], self.add("Mul", size, [2]), axis=0))

    def up(self, x):
        kernel = self.pick(2, 4)
        weight = self.weight(CHANNELS, CHANNELS, *[kernel] * self.rank)
        pads = [kernel // 2 - 1] * 2 * self.rank
        return self.pick(
            lambda: self.add("ConvTranspose", x, weight, strides=[2] * self.rank, pads=pads),
            lambda: self.resize(x, 2, self.pick("nearest", "linear"), self.pick("half_pixel", "asymmetric")),
            lambda: self.shuffle(x),
        )()

    def fitted(self, x, like):
        """Pads or crops to the size of another value, so that a U-Net takes odd sizes."""
        extra = self.add("Sub", self.size(like), self.size(x))
        return self.add("Pad", x, self.add("Concat", [0] * (self.rank + 4), extra, axis=0))

    def unet(self, x, depth):
        skip = self.block(x)
        if not depth:
            return skip
        inner = self.fitted(self.up(self.unet(self.down(skip), depth - 1)), skip)
        return self.conv(self.add("Concat", skip, inner, axis=1), 1, 2 * CHANNELS)

    def instance_norm(self, x):
        return self.add("InstanceNormalization", x, np.ones(CHANNELS, np.float32), np.zeros(CHANNELS, np.float32))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sliding_window(run, x, side):
    """MONAI's sliding_window_inference with an overlap of a quarter and Gaussian weights, for [1, channels, ...]."""
    size = np.array(x.shape[2:])
    before = np.maximum(side - size, 0) // 2
    x = np.pad(x, [(0, 0)] * 2 + [(b, max(side - n, 0) - b) for b, n in zip(before, size)])
    bell = np.exp(-((np.arange(side) - (side - 1) / 2) ** 2) / (2 * (side / 8) ** 2))
    weights = np.maximum(np.prod(np.meshgrid(*[bell] * len(size), indexing="ij"), axis=0), 1e-3)
    starts = [[*range(0, n - side, side * 3 // 4), n - side] for n in x.shape[2:]]
    sums, total = 0, np.zeros(x.shape[2:])
    for index in np.ndindex(*map(len, starts)):
        box = (..., *(slice(along[i], along[i] + side) for along, i in zip(starts, index)))
        values = run(x[box])
        sums = sums + np.zeros((*values.shape[:2], *x.shape[2:]))
        sums[box] += weights * values
        total[box] += weights
    return (sums / total)[(..., *(slice(b, b + n) for b, n in zip(before, size)))]
