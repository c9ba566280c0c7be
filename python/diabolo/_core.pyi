from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from diabolo import _sound

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Input: TypeAlias = ArrayLike | _SupportsDLPack
_Array: TypeAlias = NDArray[Any]
_Feed: TypeAlias = Mapping[str, _Input | Sequence[_Input] | None]
_Cancel: TypeAlias = Callable[[], object] | None
_Entry: TypeAlias = tuple[str, _Array, str, int]
_SoundEntry: TypeAlias = tuple[str, _Array, int]
_SoundSettings: TypeAlias = tuple[int, int, int, bool, int, int, str | None, tuple[str, ...]]

_Labels: TypeAlias = str | bytes | PathLike[str] | Sequence[str] | None
_Class = TypedDict("_Class", {"score": float, "class": int, "name": str})
_Box = TypedDict("_Box", {"box": list[float], "score": float, "class": int, "name": str})

__version__: str

def instruction_set() -> str: ...
def kernel_set() -> str: ...
def set_num_threads(threads: int, /) -> None: ...
def get_num_threads() -> int: ...
def measure_limits() -> tuple[float, float]: ...
def resample(samples: _Array, from_rate: int, to_rate: int, /) -> _Array: ...
def recorded_rate(model: Model, /) -> int: ...
def run_sound(
    model: Model,
    entries: tuple[_SoundEntry, ...],
    output: str | None,
    form: int,
    as_pcm: bool,
    settings: _SoundSettings,
    /,
) -> tuple[_Array, int, bool]: ...
def open_stream(
    model: Model,
    rate: int,
    channels: int,
    entries: tuple[_SoundEntry, ...],
    output: str | None,
    form: int,
    settings: _SoundSettings,
    /,
) -> Stream: ...

@final
class Stream:
    def process(self, samples: _Array, /) -> tuple[_Array, int]: ...
    def flush(self) -> tuple[_Array, int]: ...
    def reset(self) -> None: ...
    def describe(self) -> tuple[int, int]: ...

def quantise(
    model: Model,
    examples: Iterator[list[_Entry]],
    picture_options: dict[str, str],
    epochs: int,
    min_snr: float,
    keep_float: tuple[str, ...],
    /,
) -> tuple[bytes, tuple[int, int, int, int, int, int, int], list[tuple[Any, ...]], list[tuple[Any, ...]]]: ...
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
    @property
    def is_sequence(self) -> bool: ...
    @property
    def is_optional(self) -> bool: ...

class _Header(TypedDict):
    producer: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int | None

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
    reason: str | None

class _Counts(TypedDict):
    learned: int
    frozen: int
    fixed: int
    statistics: int
    untied_tensors: int

class _Gpu(TypedDict):
    name: str
    texture_limit: int
    precision_bits: int
    programs_compiled: int
    weights_uploaded: int
    bytes_uploaded: int
    bytes_downloaded: int
    submissions: int
    is_software: bool

@final
class Model:
    _keeper: Callable[[str | None], None] | None
    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    @property
    def overridable(self) -> list[TensorInfo]: ...
    @property
    def header(self) -> _Header: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def threads(self) -> int: ...
    @property
    def gpu(self) -> _Gpu | None: ...
    # An output is an array, unless the model declares a sequence (a list of arrays) or an optional (perhaps None).
    def run(
        self, inputs: _Feed, /, outputs: Iterable[str] | None = None, *, cancel: _Cancel = None
    ) -> dict[str, _Array | Any]: ...
    def run_image(
        self,
        pixels: _Input | Mapping[str, _Input],
        /,
        *,
        output: str | None = None,
        class_: int | str | None = None,
        labels: _Labels = None,
        **options: float | str | Sequence[float] | None,
    ) -> _Array: ...
    def classify(
        self,
        pixels: _Input | Mapping[str, _Input],
        /,
        *,
        labels: _Labels = None,
        top: int | None = None,
        **options: float | str | Sequence[float] | None,
    ) -> list[_Class]: ...
    def detect(
        self,
        pixels: _Input | Mapping[str, _Input],
        /,
        *,
        labels: _Labels = None,
        confidence: float | None = None,
        iou: float | None = None,
        **options: float | str | Sequence[float] | None,
    ) -> list[_Box]: ...
    def run_volume(
        self,
        voxels: _Input | Mapping[str, _Input],
        /,
        *,
        output: str | None = None,
        slice_axis: int = 0,
        **options: float | str | Sequence[float] | None,
    ) -> _Array: ...
    def plan(self, inputs: _Feed, /, outputs: Iterable[str] | None = None, *, cancel: _Cancel = None) -> int: ...
    def profile(
        self, inputs: _Feed, /, outputs: Iterable[str] | None = None, *, cancel: _Cancel = None
    ) -> list[_Step]: ...
    def run_sound(
        self,
        samples: ArrayLike,
        rate: int,
        *,
        sample_format: str | int | None = None,
        **options: Unpack[_sound.SoundOptions],
    ) -> tuple[_Array, int]: ...
    def stream(
        self, rate: int | None = None, channels: int = 1, **options: Unpack[_sound.SoundOptions]
    ) -> _sound.Stream: ...
    def variables(self) -> dict[str, _Array]: ...
    def set_variable(self, name: str, value: _Input, /) -> None: ...
    def reinitialize(self, seed: int = 0) -> None: ...
    def count_parameters(self) -> _Counts: ...
    def set_metadata(self, key: str, value: str, /) -> None: ...
    def save(self, path: str | PathLike[str], /) -> None: ...
    def _snapshot(self) -> tuple[bytes, dict[str, Any]]: ...
    def _revision(self) -> int: ...
    def _roles(self) -> dict[str, int]: ...
    def _read_variable(self, name: str, to: _Array, /) -> None: ...

def load(
    path_or_bytes: str | PathLike[str] | bytes | bytearray | memoryview,
    threads: int | None = None,
    backend: str = "cpu",
    free_shapes: bool = False,
    *,
    classes: int | None = None,
    per_position: bool = False,
    seed: int = 0,
    winograd: bool = True,
    precision: str = "exact",
    max_file_bytes: int = ...,
    max_nesting: int = ...,
    max_rank: int = ...,
    max_nodes: int = ...,
    max_plan_bytes: int = ...,
    max_folding_work: int = ...,
) -> Model: ...

@final
class Tape:
    def backward(self, gradients: Mapping[str, _Input], /) -> dict[str, _Array]: ...

@final
class Trainer:
    def __new__(
        cls,
        model: Model,
        optimizer: tuple[Any, ...],
        options: tuple[Any, ...],
        limits: tuple[float, int],
        choice: tuple[tuple[str, ...], int],
        /,
    ) -> Trainer: ...
    def step(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def accumulate(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def evaluate(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> float: ...
    def outputs(self) -> dict[str, _Array]: ...
    def profile(self, inputs: Mapping[str, _Input], targets: Mapping[str, _Input], /) -> list[_Step]: ...
    def observe(self, inputs: Mapping[str, _Input], /) -> None: ...
    def recalibrate(self) -> None: ...
    def forward(self, inputs: Mapping[str, _Input], gradients: int, /) -> tuple[dict[str, _Array], Tape]: ...
    def update(self) -> None: ...
    def fit(
        self, examples: object, options: object, loop: object, rule: object, listener: object, /
    ) -> tuple[str, float, float, float, float, int, int, bool]: ...
    def clear_gradients(self) -> None: ...
    def freeze(self, pattern: str, frozen: bool, /) -> None: ...
    def set_batch_norm(self, pattern: str | None, switches: int, /) -> None: ...
    def set_dropout(self, drops: bool, /) -> None: ...
    def learners(self, with_gradients: bool, /) -> dict[str, Any]: ...
    def count_parameters(self) -> _Counts: ...
    def progress(self) -> tuple[int, float]: ...
    def set_rate(self, rate: float, /) -> None: ...
    def set_pattern_rate(self, pattern: str, rate: float, /) -> None: ...
    def use_average(self, is_used: bool, /) -> None: ...
    def memory(self) -> int: ...
    def set_note(self, key: str, value: str, /) -> None: ...
    def note(self, key: str, /) -> str | None: ...
    def save(self, path: str | PathLike[str], /) -> None: ...
    def load(self, path: str | PathLike[str], /) -> None: ...

@final
class Module:
    @staticmethod
    def layer(config: str, seed: int, /) -> Module: ...
    @staticmethod
    def network(type: str, steps: tuple[tuple[str | None, Module | None, tuple[int, ...]], ...], /) -> Module: ...
    def inference_copy(self) -> Module: ...
    def display(self) -> str: ...
    def config(self) -> str: ...
    def outputs(self) -> int: ...
    def set_training(self, is_training: bool, /) -> None: ...
    def variables(self, of_gradients: bool, /) -> dict[str, _Array]: ...
    def set_variable(self, name: str, value: _Input, /) -> None: ...
    def record(self, path: str | PathLike[str], naming: int, saves: bool, /) -> None: ...
    def model(self, shapes: tuple[tuple[tuple[int, ...], int], ...], threads: int, /) -> Model: ...
    def run(self, *inputs: _Input) -> list[_Array]: ...
    def forward(self, inputs: tuple[_Input, ...], gradients: int, /) -> tuple[dict[str, _Array], object]: ...
    def backward(self, tape: object, gradients: tuple[_Input, ...], /) -> dict[str, _Array]: ...
    def update(self, optimizer: tuple[Any, ...], /) -> None: ...
    def clear_gradients(self) -> None: ...
