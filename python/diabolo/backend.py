"""diabolo as an ONNX back end. The module itself can stand for the class, as ONNX's test runner expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from diabolo._core import Model, load
from diabolo._errors import Error, ErrorCode

# What ONNX's test runner and run_node() pass along for their own use.
_RUNNER_KEYWORDS = ("rtol", "atol", "opset_version")


def _is_sequence(value: Any) -> bool:
    """A list of arrays is one. A list of numbers, or of lists, is a tensor."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, np.ndarray) for item in value)


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if _is_sequence(value):
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(value[0].dtype), None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


class BackendRep(base.BackendRep):
    """A loaded model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take inputs by name, in order, or as one array. The outputs can be indexed by position or name."""
        if kwargs:
            raise Error(f"run() takes no options, but was given {', '.join(kwargs)}")
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [info.name for info in self.model.inputs]
            if len(arrays) != len(names):
                raise Error(f"the model has {len(names)} inputs ({', '.join(names)}), but {len(arrays)} were given")
            inputs = dict(zip(names, arrays))
        outputs = self.model.run(inputs)
        names = [info.name for info in self.model.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):
    """Keyword arguments go to `diabolo.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f"the device is {device!r}, but only 'CPU' is supported", ErrorCode.UNSUPPORTED)
        options = {key: value for key, value in kwargs.items() if key not in _RUNNER_KEYWORDS}
        return BackendRep(load(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the latest."""
        feed = {
            name: value if _is_sequence(value) else np.asarray(value)
            for name, value in zip(filter(None, node.input), inputs)
        }
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
