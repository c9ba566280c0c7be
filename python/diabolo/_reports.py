"""What Trainer.fit() reports, and the checkpoints that it keeps meanwhile."""

from __future__ import annotations

import json
import os
import time
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from diabolo._errors import Error, ErrorCode

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from pathlib import Path

    from diabolo._training import Trainer

_CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Report:
    """Where training stands after an update, or at the end of an epoch. Only the end of an epoch has scores."""

    epoch: int
    step: int
    step_count: int
    loss: float
    validation_loss: float
    metric: float
    best_epoch: int
    ends_epoch: bool
    lr: float


@dataclass(frozen=True)
class Fitted:
    """The score of the model that fit() left, which is that of `epoch`, and a report for each epoch."""

    history: list[Report]
    metric_name: str
    start_metric: float
    metric: float
    start_loss: float
    loss: float
    epoch: int
    examples: int
    is_held_out: bool


@dataclass
class Listener:
    """Hears the library's loop. The history lies in the trainer's notes, so that checkpoints hold it."""

    trainer: Trainer
    callback: Callable[[Report], object] | None
    folder: Path | None
    every: int | None
    resumes: bool
    is_saved: bool = True
    due: float = 0.0

    @property
    def history(self) -> list[Report]:
        return [Report(*row) for row in json.loads(self.trainer.note("history") or "[]")]

    def begin(self) -> bytes | None:
        """The trainer is set up as for a new run by now. Returns the path of the checkpoint to resume from, if any."""
        self.due = time.monotonic() + _CHECKPOINT_SECONDS
        if not self.resumes:
            self.trainer._core.set_note("history", "[]")
        elif self.folder and (self.folder / "checkpoint.safetensors").exists():
            return os.fsencode(self.folder / "checkpoint.safetensors")
        return None

    def hear(
        self,
        epoch: int,
        step: int,
        step_count: int,
        loss: float,
        validation_loss: float,
        metric: float,
        best_epoch: int,
        ends_epoch: bool,
        pending: int,
    ) -> bool:
        """Returns whether to go on."""
        self.is_saved &= not epoch
        report = Report(epoch, step, step_count, loss, validation_loss, metric, best_epoch, ends_epoch, self.trainer.lr)
        if ends_epoch and epoch:
            rows = json.loads(self.trainer.note("history") or "[]")
            self.trainer._core.set_note("history", json.dumps([*rows, astuple(report)]))
        if self.folder and ends_epoch and best_epoch == epoch:
            self.trainer.model.save(self.folder / "best.onnx")
        if pending or not epoch:
            return True
        if not ends_epoch and step % self.every == 0 if self.every else ends_epoch or time.monotonic() >= self.due:
            self.save()
        return self.callback is None or self.callback(report) is not False

    def save(self) -> None:
        if self.folder and not self.is_saved:
            self.trainer.save_checkpoint(self.folder / "checkpoint.safetensors")
        self.is_saved, self.due = True, time.monotonic() + _CHECKPOINT_SECONDS

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Locks the folder as the command does, and saves the checkpoint however training ends."""
        if not self.folder:
            yield
            return
        with _locked(self.folder):
            if not self.resumes and (self.folder / "checkpoint.safetensors").exists():
                raise Error(f"{self.folder} holds a checkpoint: give resume=True to go on from it, or another folder")
            try:
                yield
            finally:
                self.save()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    import fcntl

    path = folder / "lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", ErrorCode.IO) from None
    with os.fdopen(descriptor) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_taken = not os.path.samestat(os.fstat(descriptor), path.stat())
        except OSError as error:  # Any other is that of a file system without locks.
            is_taken = isinstance(error, (BlockingIOError, FileNotFoundError))
        if is_taken:
            raise Error(f"{folder} is in use by another run: wait for that to end, or give another", ErrorCode.IO)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
