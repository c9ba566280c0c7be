"""Windows join to what one run gives if the reach is bounded, and are blended as MONAI blends them if it is not."""

import numpy as np
import pytest
from onnx import helper

from conftest import load, relative_error
from spatial_networks import CHANNELS, Network, noise, sliding_window


def whole(model, x, **others):
    return load(model, free_shapes=True).run({"x": x, **others})["y"]


def tiled(model, x, **options):
    """In the model's layout."""
    return np.moveaxis(load(model).run_volume(x, values=True, **options), -1, 0)[None]


# By rank: the depth of the U-Net, the side of a window, and the least size.
SETTINGS = {1: (3, 192, [700]), 2: (2, 72, [110, 120]), 3: (1, 28, [33, 8, 42])}


@pytest.mark.parametrize(("rank", "seed"), [(rank, seed) for rank in SETTINGS for seed in range(24 // rank)])
def test_random_networks_join_exactly_at_any_size(rank, seed):
    depth, tile, least = SETTINGS[rank]
    net = Network(rank, seed)
    y = net.unet("x", depth)
    model = net.model(net.up(y) if seed % 3 == 0 else y)
    x = noise(1, CHANNELS, *(least + net.rng.integers(0, 8, rank)))
    assert relative_error(tiled(model, x, tile=tile), whole(model, x)) < 1e-4


def spectral(net, x):
    """A mask on an STFT, and overlap-add."""
    frames = net.add("STFT", net.add("Reshape", x, [CHANNELS, -1, 1]), np.int64(4), "", np.int64(8))
    columns = net.add("Transpose", net.add("Reshape", frames, [CHANNELS, -1, 10]), perm=[0, 2, 1])
    columns = net.add("Reshape", net.add("Slice", columns, [0], [8], [1]), [1, 8 * CHANNELS, -1])
    return net.add("Col2Im", columns, net.size(x), [8], strides=[4])


def interpolated(net, x):
    """Three times as long, as PyTorch's dynamo exporter spells it."""
    length = net.add("Squeeze", net.size(x))
    places = net.add("Range", np.int64(0), net.add("Mul", length, np.int64(3)), np.int64(1))
    source = net.add("Relu", net.add("Sub", net.add("Mul", net.add("Cast", places, to=1), 1 / 3), 1 / 3))
    low = net.add("Div", net.add("Max", net.add("Sub", places, np.int64(1)), np.int64(0)), np.int64(3))
    high = net.add("Min", net.add("Add", low, np.int64(1)), net.add("Sub", length, np.int64(1)))
    rows = net.add("Transpose", x, perm=[2, 0, 1])
    left, right = (
        net.add("Transpose", net.add("GatherND", rows, net.add("Unsqueeze", i, [1])), perm=[1, 2, 0])
        for i in (low, high)
    )
    share = net.add("Sub", source, net.add("Cast", low, to=1))
    return net.add("Add", left, net.add("Mul", net.add("Sub", right, left), share))


def over_frequency(net, x):
    """A recurrent layer along the channels, with time as its batch."""
    steps = net.add("Transpose", net.conv(x), perm=[1, 2, 0])
    states = net.add("GRU", steps, net.weight(1, 3, 1), net.weight(1, 3, 1), hidden_size=1)
    return net.add("Reshape", states, [1, CHANNELS, -1])


def spread(net, x):
    """A constant that is spread to the input's size."""
    level = net.add("Expand", np.float32([0.5]), net.add("Shape", x))
    return net.conv(net.add("Concat", x, level, axis=1), taken=2 * CHANNELS)


def padded_to_chunks(net, x):
    """Nothing but the padding shows that the sizes go in steps of 16."""
    extra = net.add("Mod", net.add("Neg", net.size(x)), [16])
    padded = net.add("Pad", x, net.add("Concat", [0] * 5, extra, axis=0))
    return net.add("Slice", net.conv(net.conv(padded)), [0], net.size(x), [2])


def branched(net, x):
    """The size chooses a branch."""
    far, near = net.dilated(x), net.conv(x)
    is_long = net.add("Greater", net.add("Size", x), np.int64(9))
    then, otherwise = (
        helper.make_graph(
            [helper.make_node("Neg", [v], [f"{v}b"])], v, [], [helper.make_empty_tensor_value_info(f"{v}b")]
        )
        for v in (far, near)
    )
    return net.add("If", is_long, then_branch=then, else_branch=otherwise)


BOUNDED = {
    "branched": (1, branched),
    "cubic": (2, lambda net, x: net.resize(net.conv(x), 3, "cubic")),
    "by a half": (2, lambda net, x: net.resize(net.conv(x), 1.5)),
    "by three quarters": (1, lambda net, x: net.conv(net.resize(x, 0.75))),
    "space to depth": (2, lambda net, x: net.conv(net.add("SpaceToDepth", x, blocksize=2), taken=4 * CHANNELS)),
    "quantised": (2, lambda net, x: net.conv(net.quantised(x))),
    "windows of three": (2, lambda net, x: net.conv(net.windows(net.conv(x), 3))),
    "spectral": (1, spectral),
    "interpolated": (1, interpolated),
    "recurrent over frequency": (1, over_frequency),
    "spread": (2, spread),
    "padded to chunks": (1, padded_to_chunks),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_operators_as_exporters_spell_them_join_exactly(name):
    rank, build = BOUNDED[name]
    net = Network(rank)
    model = net.model(build(net, "x"))
    x = noise(1, CHANNELS, *[76, 52][:rank])
    assert relative_error(tiled(model, x, tile=32), whole(model, x)) < 1e-4


@pytest.mark.parametrize("size", [None, (36, 36)], ids=["free", "fixed"])
def test_a_unet_without_padding_covers_its_input_by_mirroring(size):
    net = Network(2)
    skip = net.valid("x")
    inner = net.resize(net.valid(net.pool(skip)), 2, "nearest")
    model = net.model(net.valid(net.add("Add", inner, net.add("Slice", skip, [2, 2], [-2, -2], [2, 3]))), size)
    x = noise(1, CHANNELS, 70, 58)
    expected = whole(model, np.pad(x, [(0, 0), (0, 0), (4, 4), (4, 4)], "reflect"))
    assert relative_error(tiled(model, x, tile=36), expected) < 1e-4


def test_shifted_windows_join_exactly_but_for_what_rolls_around():
    def rolled(x, by):
        return net.add("Concat", net.add("Slice", x, [by], [2**31], [2]), net.add("Slice", x, [0], [by], [2]), axis=2)

    net = Network(1)
    model = net.model(rolled(net.windows(rolled(net.conv("x"), 2), 4), -2))
    x = noise(1, CHANNELS, 120)
    assert relative_error(tiled(model, x, tile=32)[..., 2:-2], whole(model, x)[..., 2:-2]) < 1e-4


def test_inputs_may_differ_in_scale():
    net = Network(2)
    y = net.conv(net.add("Mul", net.add("Add", "x", net.resize("coarse", 2)), "gain"))
    model = net.model(y, inputs={"coarse": (np.float32, (1, CHANNELS, "h", "w")), "gain": (np.float32, ())})
    x, others = noise(1, CHANNELS, 50, 46), {"coarse": noise(1, CHANNELS, 25, 23, seed=1), "gain": np.float32(3)}
    assert relative_error(tiled(model, {"x": x, **others}, tile=20), whole(model, x, **others)) < 1e-4


def positions(net, x):
    ramp = net.add("Range", np.int64(0), net.add("Gather", net.size(x), np.int64(-1)), np.int64(1))
    return net.add("Add", x, net.add("Cast", ramp, to=1))


UNBOUNDED = {
    "instance norm": lambda net, x: net.instance_norm(net.conv(x)),
    "global pooling": lambda net, x: net.add("Mul", x, net.add("GlobalAveragePool", x)),
    "aligned corners": lambda net, x: net.resize(net.pool(x), 2, transform="align_corners"),
    "positions": positions,
    "scaled by the size": lambda net, x: net.add("Div", x, net.add("Cast", net.add("Size", x), to=1)),
    "too far": lambda net, x: net.conv(x, dilations=[11] * net.rank, pads=[11] * 2 * net.rank),
}


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("size", [(74,), (30, 42), (18, 12, 30)], ids=len)
def test_other_networks_are_blended_as_monai_does(name, size):
    net = Network(len(size))
    model = net.model(UNBOUNDED[name](net, "x"))
    x, plain = noise(1, CHANNELS, *size), load(model)
    expected = sliding_window(lambda window: plain.run({"x": window})["y"], x, 16)
    assert relative_error(tiled(model, x, tile=16), expected) < 1e-4
    assert relative_error(tiled(model, x), whole(model, x)) < 1e-6


def test_a_fixed_size_is_blended_with_windows_at_any_position():
    net = Network(3)
    model = net.model(net.instance_norm(net.resize(net.pool(net.conv("x")), 2)), (8, 8, 8))
    x, plain = noise(1, CHANNELS, 15, 5, 21), load(model)
    assert relative_error(tiled(model, x), sliding_window(lambda window: plain.run({"x": window})["y"], x, 8)) < 1e-4
