from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Input: TypeAlias = ArrayLike | _SupportsDLPack
_Array: TypeAlias = NDArray[Any]

__version__: str

def instruction_set() -> str: ...
def set_num_threads(threads: int, /) -> None: ...
def get_num_threads() -> int: ...
def batch_norm(
    x: _Input,
    mean: _Input,
    var: _Input,
    gamma: _Input | None = None,
    beta: _Input | None = None,
    axes: int | Sequence[int] = (1,),
    epsilon: float = 1e-5,
    out: _Array | _SupportsDLPack | None = None,
) -> _Array: ...
def batch_norm_train(
    x: _Input,
    gamma: _Input | None = None,
    beta: _Input | None = None,
    axes: int | Sequence[int] = (1,),
    epsilon: float = 1e-5,
    out: _Array | _SupportsDLPack | None = None,
) -> tuple[_Array, _Array, _Array]: ...
def batch_norm_backward(
    dy: _Input,
    x: _Input,
    mean: _Input,
    var: _Input,
    gamma: _Input | None = None,
    axes: int | Sequence[int] = (1,),
    epsilon: float = 1e-5,
    out: _Array | _SupportsDLPack | None = None,
    *,
    stored_statistics: bool = False,
) -> tuple[_Array, _Array, _Array]: ...
def conv_transpose(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    padding_out: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    out: _Array | _SupportsDLPack | None = None,
) -> _Array: ...
def conv_transpose_backward(
    dy: _Input,
    x: _Input,
    weight: _Input,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    padding_out: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> tuple[_Array, _Array, _Array]: ...

class TensorInfo(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None

class _Step(TypedDict):
    name: str
    op: str
    fused: str
    backend: str
    kernel: str
    shape: tuple[int, ...]
    flops: float
    bytes: float
    tasks: int
    seconds: float

@final
class Model:
    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def threads(self) -> int: ...
    def run(self, inputs: Mapping[str, _Input], /) -> dict[str, _Array]: ...
    def plan(self, inputs: Mapping[str, _Input], /) -> int: ...
    def profile(self, inputs: Mapping[str, _Input], /) -> list[_Step]: ...
    def variables(self) -> dict[str, _Array]: ...
    def set_variable(self, name: str, value: _Input, /) -> None: ...
    def reinitialise(self, seed: int = 0) -> None: ...
    def set_metadata(self, key: str, value: str, /) -> None: ...
    def save(self, path: str | PathLike[str], /) -> None: ...

def load(
    path_or_bytes: str | PathLike[str] | bytes | bytearray | memoryview,
    threads: int | None = None,
    backend: str = "cpu",
    free_shapes: bool = False,
    *,
    classes: int | None = None,
    seed: int = 0,
    winograd: bool = True,
) -> Model: ...

@final
class Tape:
    def backward(self, gradients: Mapping[str, _Input], /) -> dict[str, _Array]: ...

@final
class Trainer:
    def __new__(cls, model: Model, optimizer: tuple[Any, ...], options: tuple[Any, ...], /) -> Trainer: ...
    def step(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def accumulate(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def evaluate(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def outputs(self) -> dict[str, _Array]: ...
    def profile(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> list[_Step]: ...
    def observe(self, inputs: Mapping[str, _Input], /) -> None: ...
    def recalibrate(self) -> None: ...
    def forward(self, inputs: Mapping[str, _Input], gradients: int, /) -> tuple[dict[str, _Array], Tape]: ...
    def update(self) -> None: ...
    def clear_gradients(self) -> None: ...
    def freeze(self, pattern: str, frozen: bool, /) -> None: ...
    def set_batch_norm(self, pattern: str | None, switches: int, /) -> None: ...
    def learners(self, with_gradients: bool, /) -> dict[str, Any]: ...
    def progress(self) -> tuple[int, float]: ...
    def set_rate(self, rate: float, /) -> None: ...
    def set_note(self, key: str, value: str, /) -> None: ...
    def note(self, key: str, /) -> str | None: ...
    def save(self, path: str | PathLike[str], /) -> None: ...
    def load(self, path: str | PathLike[str], /) -> None: ...
