"""Small graphs with the structures that exporters write, for the tests of what learns."""

import numpy as np
from onnx.helper import make_node

from conftest import make_model
from training_reference import fixed_noise

MEAN, STD = (np.float32(values).reshape(1, 3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def node(line, **attributes):
    """From a line such as "y = Conv x w"."""
    output, _, op, *inputs = line.split()
    return make_node(op, inputs, [output], **attributes)


def graph(lines, shape, constants, dtype="f"):
    """Each line is a text for node(), or a node. The input is x, and the output the last node's."""
    nodes = [node(line) if isinstance(line, str) else line for line in lines]
    return make_model(nodes, {"x": (dtype, shape)}, None, constants)


def mixed_network():
    """A normalising prologue, a position embedding, three PReLUs in one tensor, and a BatchNorm whose scale and
    variance are one tensor."""
    lines = ["a = Sub x mean", "b = Mul a gain", "c = Conv b w0", "d = Add c position", "e = PRelu d slope"]
    lines += ["f = Conv e w1", "alias = Identity slope", "g = PRelu f alias", "h = PRelu g slope"]
    lines += [node("i = BatchNormalization h ones beta centre ones"), node("y = Conv i w2", name="/head/Conv")]
    constants = {"mean": MEAN, "gain": 1 / STD, "position": fixed_noise(1, 4, 3, 3), "ones": np.ones(4, "f")}
    constants |= {"slope": np.full((4, 1, 1), 0.25, "f"), "beta": fixed_noise(4), "centre": fixed_noise(4) / 2}
    constants |= {"w0": fixed_noise(4, 3, 1, 1), "w1": fixed_noise(4, 4, 1, 1), "w2": fixed_noise(2, 4, 1, 1)}
    return graph(lines, ("N", 3, 3, 3), constants)


MIXED_BATCH = {"x": fixed_noise(2, 3, 3, 3)}, {"y": fixed_noise(2, 2, 3, 3)}
