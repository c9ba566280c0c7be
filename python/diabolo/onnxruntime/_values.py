"""OrtValue, in the CPU's memory."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from diabolo.onnxruntime._description import ELEMENT_TYPES, tensor_type


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"the device is {device_type!r}, but only 'cpu' is available")


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in ELEMENT_TYPES:
        raise RuntimeError(f"ONNX's element type {element_type} is not supported")
    name = ELEMENT_TYPES[element_type]
    found: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    return found


class OrtValue:
    """An array, whose memory it shares; a list of arrays; or None for an absent optional."""

    def __init__(self, content: NDArray[Any] | list[NDArray[Any]] | None) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._content, np.ndarray):
            raise RuntimeError("the OrtValue holds no tensor")
        return self._content

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        own, new = self.numpy(), data.numpy() if isinstance(data, OrtValue) else data
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise RuntimeError(f"the OrtValue holds {own.dtype} {own.shape}, and cannot take {new.dtype} {new.shape}")
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._content, list):
            return f"seq({tensor_type(self._content[0].dtype if self._content else None)})"
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        return {name: number for number, name in ELEMENT_TYPES.items()}[self.numpy().dtype.name]

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
