"""A small driver for oneDNN 3's C API, in this Python's environment. Objects live as long as the process."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from compare import Array

# From dnnl_types.h.
FORWARD_TRAINING, FORWARD_INFERENCE, BACKWARD = 64, 96, 128
USE_GLOBAL_STATS, USE_SCALE, USE_SHIFT = 1, 2, 4
DECONVOLUTION_DIRECT = 0xA
SRC, DST, WEIGHTS, BIAS, MEAN, VARIANCE, SCALE, SHIFT = 1, 17, 33, 41, 49, 50, 51, 52
DIFF_SRC, DIFF_DST, DIFF_SCALE, DIFF_SHIFT = 129, 145, 255, 256
DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3}
CPU, IN_ORDER, FORMAT_ANY, QUERY_ARGUMENT, MAX_RANK = 1, 1, 1, 255, 12
MEMORY_ALLOCATE = c_void_p(-1)

library = ctypes.CDLL(str(Path(sys.base_prefix, "lib", "libdnnl.so.3")))
library.dnnl_primitive_desc_query_md.restype = c_void_p
library.dnnl_version.restype = POINTER(c_int)
__version__ = ".".join(map(str, library.dnnl_version()[:3]))


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def create(function: str, *arguments: Any) -> c_void_p:
    """Call a dnnl_ function whose first parameter receives a new object."""
    handle = c_void_p()
    if status := getattr(library, f"dnnl_{function}")(byref(handle), *arguments):
        raise RuntimeError(f"dnnl_{function} gave status {status}")
    return handle


engine = create("engine_create", CPU, c_size_t(0))
stream = create("stream_create", engine, c_uint(IN_ORDER))


def dims(values: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * MAX_RANK)(*values)


def layout_of(array: Array) -> c_void_p:
    strides = dims([stride // array.itemsize for stride in array.strides])
    return create(
        "memory_desc_create_with_strides", array.ndim, dims(array.shape), DATA_TYPES[array.dtype.name], strides
    )


def any_layout(array: Array) -> c_void_p:
    """The array's shape and type, in whichever layout a primitive prefers."""
    return create(
        "memory_desc_create_with_tag", array.ndim, dims(array.shape), DATA_TYPES[array.dtype.name], FORMAT_ANY
    )


class Memory:
    """An array that oneDNN works on in place, or else memory of its own."""

    def __init__(self, layout: c_void_p, array: Array | None = None) -> None:
        self.layout, self.array = layout, array
        data = MEMORY_ALLOCATE if array is None else c_void_p(array.ctypes.data)
        self.handle = create("memory_create", layout, engine, data)


def memory_of(array: Array) -> Memory:
    return Memory(layout_of(array), array)


class Primitive:
    """`arguments` are those of dnnl_KIND_primitive_desc_create(), between the result and the attributes."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self.description = create(f"{kind}_primitive_desc_create", *arguments, None)
        self.handle = create("primitive_create", self.description)

    def preferred(self, role: int, given: Memory) -> Memory:
        """`given` if it has the layout that the primitive wants, or else new memory that has."""
        layout = c_void_p(library.dnnl_primitive_desc_query_md(self.description, QUERY_ARGUMENT, role))
        return given if library.dnnl_memory_desc_equal(layout, given.layout) else Memory(layout)

    def bind(self, memories: dict[int, Memory]) -> Callable[[], None]:
        """A call that runs the primitive on memories by role, and keeps them alive."""
        arguments = (Argument * len(memories))(*(Argument(role, memory.handle) for role, memory in memories.items()))
        execute = library.dnnl_primitive_execute

        def run() -> None:
            if status := execute(self.handle, stream, len(memories), arguments):
                raise RuntimeError(f"dnnl_primitive_execute gave status {status}")

        return run


def reorder(source: Memory, target: Memory) -> Callable[[], None]:
    if source is target:
        return lambda: None
    return Primitive("reorder", source.layout, engine, target.layout, engine).bind({SRC: source, DST: target})
