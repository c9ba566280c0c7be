"""Trainers and optimisers."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from diabolo import _core, _fit
from diabolo._errors import Error
from diabolo._losses import terms_of
from diabolo._modules import Module
from diabolo._read_only import ReadOnlyError

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from os import PathLike

    from diabolo._core import Model, Tape, _Array, _Counts, _Input, _Step
    from diabolo._losses import Loss

    Batch = Mapping[str, _Input]

_BATCH_NORM_MODES = ("batch", "frozen", "as-given")
_SETTINGS = (
    "loss",
    "optimizer",
    "freeze",
    "only",
    "lora",
    "batch_norm",
    "class_weights",
    "ignore_label",
    "class_axis",
    "data_range",
    "seed",
    "rates",
    "ema",
    "max_memory",
)


@dataclass(frozen=True)
class _Rate:
    lr: float = 1e-3


@dataclass(frozen=True, kw_only=True)
class Optimizer(_Rate):
    """What all optimisers take. Each trainer keeps its own state, so one may be given to several.

    The rate rises linearly over `warmup_steps`. With `total_steps` it then falls along half a cosine to
    `final_lr`. `clip_norm` scales the gradients down to at most that joint L2 norm.
    """

    _kind: ClassVar[int]
    weight_decay: float = 0.0
    warmup_steps: int = 0
    total_steps: int | None = None
    final_lr: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        if self.final_lr and not self.total_steps:
            raise Error("final_lr has no effect without total_steps")

    def _rule(self) -> tuple[float, tuple[float, float], float]:
        """The momentum, the betas and epsilon."""
        raise NotImplementedError

    def _fields(self) -> tuple[Any, ...]:
        schedule = (self.warmup_steps, self.total_steps or 0, self.final_lr)
        clip_norm = math.inf if self.clip_norm is None else self.clip_norm
        return (self._kind, self.lr, self.weight_decay, *self._rule(), *schedule, clip_norm)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    _kind = 1
    momentum: float = 0.0

    def _rule(self) -> tuple[float, tuple[float, float], float]:
        return self.momentum, (0.0, 0.0), 1.0


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    _kind = 2
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _rule(self) -> tuple[float, tuple[float, float], float]:
        return 0.0, self.betas, self.eps


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with a weight decay that shrinks the weights directly."""

    _kind = 3
    weight_decay: float = field(default=0.01, kw_only=True)


def _check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{name} is {value!r}, expected one of {', '.join(choices)}")


def _choice(only: str | Iterable[str] | None, lora: int | None) -> tuple[tuple[str, ...], int]:
    patterns = (
        () if only is None else tuple(only) if isinstance(only, Iterable) and not isinstance(only, str) else (only,)
    )
    if only is not None and not patterns:
        raise Error("only is empty, so nothing would learn")
    if lora is not None and (isinstance(lora, bool) or not isinstance(lora, Integral) or lora < 1):
        raise Error(f"lora is {lora!r}, expected a rank of 1 or more")
    return patterns, 0 if lora is None else int(lora)


class Trainer:
    """Changes the variables of a model or module. Inputs and targets are dicts of arrays by input and output name.

    `loss` is a name or a sum such as "dice+0.5*cross-entropy", a model or its path, or a list of those and of
    (weight, loss) pairs. Without one it is "mse", until fit() lets the targets choose. Without an `optimizer` it is
    Adam, whose rate fit() suits to the weights.
    `freeze` is a glob on the names of variables, nodes or modules, or several. `batch_norm` is "batch" to use
    and track batch statistics, "frozen" to keep the stored ones, or "as-given" for each node's own mode.
    `only` freezes all that its globs do not match. `lora` is the rank of adapters through which the weights learn;
    the model runs and saves with them merged.
    `rates` gives patterns learning rates of their own. `ema` is the decay of a moving average of the weights, for
    averaged(). With `max_memory`, in bytes, a step recomputes activations where it would otherwise need more.
    """

    def __init__(
        self,
        model: Model | Module,
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        *,
        freeze: str | Iterable[str] = (),
        only: str | Iterable[str] | None = None,
        lora: int | None = None,
        batch_norm: str = "batch",
        class_weights: Sequence[float] | None = None,
        ignore_label: int | None = None,
        class_axis: int | None = None,
        data_range: float | None = None,
        seed: int = 0,
        rates: Mapping[str, float] | None = None,
        ema: float | None = None,
        max_memory: int | None = None,
    ) -> None:
        self._suits_rate = optimizer is None
        self._optimizer = optimizer = Adam() if optimizer is None else optimizer
        _check_choice("batch_norm", batch_norm, _BATCH_NORM_MODES)
        if not isinstance(optimizer, (SGD, Adam)):
            raise Error(f"optimizer is {optimizer!r}, expected an instance of SGD, Adam or AdamW")
        weights = np.asarray(() if class_weights is None else class_weights, np.float32).tobytes()
        span = math.nan if data_range is None else data_range
        labels = (class_axis or 0, weights, ignore_label is not None, ignore_label or 0, span)
        self.model = model = model.model() if isinstance(model, Module) else model
        self._lock = RLock()
        if max_memory is not None and not max_memory >= 0:
            raise Error(f"max_memory is {max_memory!r}, expected a number of bytes")
        limits = (ema or 0.0, sys.maxsize if max_memory is None else int(min(max_memory, sys.maxsize)))
        self._ema, self._max_memory = limits
        self._seed, self._has_adapters, self._is_fitting = seed, lora is not None, False
        self._fitted_with: tuple[object, ...] = ()
        self._core = _core.Trainer(
            model,
            optimizer._fields(),
            (None if loss is None else terms_of(loss), *labels, seed, batch_norm == "as-given"),
            limits,
            _choice(only, lora),
        )
        for pattern, rate in (rates or {}).items():
            self.set_rate(pattern, rate)
        if batch_norm == "frozen":
            self.set_batch_norm(use_batch=False, update=False)
        for pattern in [freeze] if isinstance(freeze, str) else freeze:
            self.freeze(pattern)

    def __setattr__(self, name: str, value: object) -> None:
        is_setting = type(self) is Trainer and name in (*_SETTINGS, "learning_rate")
        if "_core" in vars(self) and (is_setting or (name == "model" and value is not self.model)):
            raise ReadOnlyError(
                f"setting a trainer's {name} has no effect: set lr, call freeze(), or make a new trainer"
            )
        super().__setattr__(name, value)

    fit = _fit.fit

    def step(self, inputs: Batch, targets: Batch) -> float:
        """Update the model, and return the loss from before. A failure changes nothing."""
        with self._lock:
            return self._core.step(inputs, targets)

    def accumulate(self, inputs: Batch, targets: Batch) -> float:
        """Add the batch's gradients to those that the next step() or update() uses, and return its loss."""
        with self._lock:
            return self._core.accumulate(inputs, targets)

    def evaluate(self, inputs: Batch, targets: Batch) -> float:
        """The loss with stored statistics and without Dropout. Nothing changes."""
        with self._lock:
            return self._core.evaluate(inputs, targets)

    def predict(self, inputs: Batch) -> dict[str, _Array]:
        """The outputs as evaluate() sees them, for a batch of any size."""
        with self._lock:
            self._core.evaluate(inputs, {})
            return self._core.outputs()

    def profile(self, inputs: Batch, targets: Batch) -> list[_Step]:
        """Take one step, and return a dict for each of its parts, as Model.profile() does."""
        with self._lock:
            return self._core.profile(inputs, targets)

    def recalibrate(self, batches: Iterable[Batch]) -> None:
        """Replace the running statistics by the mean and variance over all these inputs."""
        with self._lock:
            for inputs in batches:
                self._core.observe(inputs)
            self._core.recalibrate()

    def forward(
        self, inputs: Batch, *, variable_gradients: bool = True, input_gradients: bool = False
    ) -> tuple[dict[str, _Array], Tape]:
        """Run as in training. Return the outputs, and a tape whose backward() takes their gradients."""
        return self._core.forward(inputs, bool(variable_gradients) + 2 * bool(input_gradients))

    def gradients(self) -> dict[str, _Array]:
        """Copies of the gradients that have accumulated, for all that learns."""
        with self._lock:
            return self._core.learners(True)

    def update(self) -> None:
        """Let the optimiser use up the gradients that have accumulated."""
        with self._lock:
            self._core.update()

    def clear_gradients(self) -> None:
        self._core.clear_gradients()

    def freeze(self, pattern: str, frozen: bool = True) -> None:
        """Freeze, or thaw, the variables whose names match, and those of the nodes and modules that match.

        Thawing makes a fixed variable learn if the pattern is its name, or matches only fixed ones.
        """
        with self._lock:
            self._core.freeze(pattern, frozen)

    def set_batch_norm(
        self, pattern: str | None = None, *, use_batch: bool = True, update: bool = True, learn: bool = True
    ) -> None:
        """Set whether matching nodes normalise with the batch, update their statistics, and learn gamma and beta."""
        with self._lock:
            self._core.set_batch_norm(pattern, bool(use_batch) + 2 * bool(update) + 4 * bool(learn))

    def set_rate(self, pattern: str, lr: float) -> None:
        """Give what the pattern matches a learning rate of its own, which follows the schedule in proportion."""
        with self._lock:
            self._core.set_pattern_rate(pattern, lr)

    @contextmanager
    def averaged(self) -> Iterator[Model]:
        """Give the model the moving average of its weights, to run or save, until the block ends."""
        with self._lock:
            self._core.use_average(True)
            try:
                yield self.model
            finally:
                self._core.use_average(False)

    @property
    def memory(self) -> int:
        """The bytes that the model, the optimiser and the last step hold together, as `max_memory` counts them."""
        with self._lock:
            return self._core.memory()

    def count_parameters(self) -> _Counts:
        """How many values learn, are frozen, are fixed and are statistics, and how many tensors were untied."""
        with self._lock:
            return self._core.count_parameters()

    @property
    def learned(self) -> list[str]:
        """The names of the variables that the optimiser may change. An adapter's end in .lora_A and .lora_B."""
        with self._lock:
            return list(self._core.learners(False))

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        with self._lock:
            return self._core.progress()[0]

    @property
    def lr(self) -> float:
        """The rate of the next update. Setting it replaces the optimiser's `lr`, to which a schedule applies."""
        with self._lock:
            return self._core.progress()[1]

    @lr.setter
    def lr(self, value: float) -> None:
        with self._lock:
            self._core.set_rate(value)
            self._optimizer, self._suits_rate = replace(self._optimizer, lr=value), False

    def save_checkpoint(self, path: str | PathLike[str], notes: Mapping[str, str] | None = None) -> None:
        """Write the variables, the optimiser's state and the notes so far as a safetensors file."""
        with self._lock:
            for key, value in (notes or {}).items():
                self._core.set_note(key, value)
            self._core.save(path)

    def load_checkpoint(self, path: str | PathLike[str]) -> None:
        """Load all of a checkpoint, or nothing."""
        with self._lock:
            self._core.load(path)

    def note(self, key: str) -> str | None:
        """A note of the checkpoint that was last saved or loaded."""
        with self._lock:
            return self._core.note(key)
