"""The half of diabolo.torch that needs no PyTorch: passes through a model whose variables a framework keeps."""

from __future__ import annotations

import itertools
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np

from diabolo._core import load
from diabolo._errors import Error
from diabolo._training import Trainer

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from diabolo._core import Model, Tape, _Array, _Input

_LEARNED, _STATISTIC = 1, 2  # the roles of the C library
_KEPT_TRAINERS = 4


@dataclass(frozen=True)
class Mode:
    """What decides a trainer. BatchNorms whose statistics are frozen normalise with them."""

    trains: bool
    frozen: frozenset[str]


@dataclass
class Pass:
    """A forward pass, as its backward passes need it."""

    trainer: Trainer
    gradients: dict[str, bool]
    tape: Tape | None
    checksum: int


@dataclass(frozen=True)
class Blueprint:
    """A bridge's model as plain data, which can be copied or pickled."""

    file: bytes
    options: dict[str, Any]
    learned: tuple[str, ...]
    statistics: tuple[str, ...]

    def build(self, view: Callable[[str], _Array], seed: int) -> Bridge:
        return Bridge(load(self.file, **self.options), self.learned, self.statistics, view, seed)


def _checksum(arrays: Iterable[_Array]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total


def initial_values(model: Model) -> tuple[dict[str, _Array], dict[str, _Array]]:
    """Copies of the float variables that learn, and of the running statistics, in float32 or wider."""
    roles = model._roles()
    values = {
        name: value.astype(np.float64 if value.dtype == np.float64 else np.float32, copy=False)
        for name, value in model.variables().items()
        if value.dtype.kind not in "iu"
    }
    return (
        {name: value for name, value in values.items() if roles[name] == _LEARNED},
        {name: value for name, value in values.items() if roles[name] == _STATISTIC},
    )


class Bridge:
    """Keeps a model and a framework's tensors equal. `view` gives the present memory of the tensor for a variable.

    The model asks for the tensors whenever it is used, and copies those that differ. So they hold all of the
    framework's changes by the time that anything else changes the model, whose values then hold.
    """

    def __init__(
        self, model: Model, learned: Iterable[str], statistics: Iterable[str], view: Callable[[str], _Array], seed: int
    ) -> None:
        self.model, self.learned, self.statistics, self._view = model, tuple(learned), tuple(statistics), view
        self._names = dict.fromkeys(self.learned + self.statistics)
        self._revision = model._revision()
        self._seeds = itertools.count(seed % 2**63)
        self._trainers: dict[Mode, Trainer] = {}
        self._lock, self._is_busy = RLock(), False
        self._keep()

    def _keep(self) -> None:
        """Of several bridges to one model, it asks the one that was used last."""
        other = self.model._keeper
        if other is not self:
            if other is not None:
                other(None)
            self.model._keeper = self

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        with self._lock:
            self._is_busy = True
            try:
                if self.model._revision() != self._revision:
                    self._pull(self._names)
                try:
                    yield
                finally:
                    self._revision = self.model._revision()
            finally:
                self._is_busy = False

    def _pull(self, names: Iterable[str]) -> None:
        for name in names:
            self.model._read_variable(name, self._view(name))

    def _push(self, names: Iterable[str]) -> None:
        for name in names:
            self.model.set_variable(name, self._view(name))

    def __call__(self, name: str | None) -> None:
        """Bring one variable of the model up to date, or all."""
        with self._lock:
            if not self._is_busy:
                with self._own_work():
                    self._push(self._names if name is None else self._names.keys() & {name})

    def refresh(self) -> None:
        """Give the tensors what others have written to the model."""
        self._keep()
        with self._own_work():
            pass

    def blueprint(self) -> Blueprint:
        """The tensors are then up to date too."""
        self.refresh()
        return Blueprint(*self.model._snapshot(), self.learned, self.statistics)

    def close(self) -> None:
        """Leave the last values with the model."""
        if self.model._keeper is self:
            self(None)
            self.model._keeper = None

    def _new_trainer(self, mode: Mode) -> Trainer:
        trainer = Trainer(self.model, batch_norm="batch" if mode.trains else "frozen", seed=next(self._seeds))
        trainer._core.set_dropout(mode.trains)
        wanted = set(self.learned) - mode.frozen
        for name in mode.frozen | (set(trainer.learned) - wanted):
            trainer.freeze(name)
        # A name is a pattern, and may have matched more.
        for name in wanted - set(trainer.learned):
            trainer.freeze(name, False)
        return trainer

    def _trainer(self, mode: Mode) -> Trainer:
        self._trainers[mode] = self._trainers.pop(mode) if mode in self._trainers else self._new_trainer(mode)
        if len(self._trainers) > _KEPT_TRAINERS:
            del self._trainers[next(iter(self._trainers))]
        return self._trainers[mode]

    def forward(
        self, inputs: Mapping[str, _Input], mode: Mode, *, variable_gradients: bool, input_gradients: bool
    ) -> tuple[dict[str, _Array], Pass]:
        """The outputs. In training, the tensors of the statistics move too."""
        gradients = {"variable_gradients": variable_gradients, "input_gradients": input_gradients}
        self._keep()
        with self._own_work():
            self._push(self._names)
            trainer = self._trainer(mode)
            outputs, tape = trainer.forward(inputs, **gradients)
            self._pull(self.statistics if mode.trains else ())
        goes_back = variable_gradients or input_gradients
        return outputs, Pass(trainer, gradients, tape, _checksum(outputs.values()) if goes_back else 0)

    def _replay(self, done: Pass, inputs: Mapping[str, _Input]) -> Tape:
        """The statistics move again in the model, but not in their tensors, which it next takes."""
        self._push(self._names)
        outputs, tape = done.trainer.forward(inputs, **done.gradients)
        if _checksum(outputs.values()) != done.checksum:
            raise Error(
                "a second backward pass repeats the forward one, which now gives other outputs, as Dropout or new "
                "weights make it: add the losses, and go back once"
            )
        return tape

    def backward(
        self, done: Pass, gradients: Mapping[str, _Input], inputs: Callable[[], Mapping[str, _Input]]
    ) -> tuple[dict[str, _Array], dict[str, _Array]]:
        """The gradients of the inputs and of the variables. Only a repeated call asks for the inputs."""
        with self._own_work():
            tape, done.tape = done.tape or self._replay(done, inputs()), None
            try:
                found = tape.backward(gradients)
                return found, done.trainer.gradients() if done.gradients["variable_gradients"] else {}
            finally:
                done.trainer.clear_gradients()
