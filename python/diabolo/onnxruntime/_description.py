"""A model's inputs, outputs and metadata, as ONNX Runtime spells them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diabolo._core import Model, TensorInfo

# NumPy's names, by ONNX's numbers.
ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}


def tensor_type(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({name})"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def describe_port(info: TensorInfo, sizes: Mapping[str, int]) -> NodeArg:
    """A sequence, and a tensor of free rank, have an empty shape."""
    kind = f"seq({tensor_type(info.dtype)})" if info.is_sequence else tensor_type(info.dtype)
    shape = () if info.is_sequence else info.shape or ()
    return NodeArg(
        info.name,
        f"optional({kind})" if info.is_optional else kind,
        [sizes.get(size, size) if isinstance(size, str) else size for size in shape],
    )


def describe_model(model: Model) -> ModelMetadata:
    header = model.header
    return ModelMetadata(
        dict(model.metadata),
        header["description"],
        header["domain"],
        header["graph_description"],
        header["graph_name"],
        header["producer"],
        2**63 - 1 if header["version"] is None else header["version"],
    )
