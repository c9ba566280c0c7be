"""A process for one engine. It is stopped between calls, because idle thread pools spin."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

T = TypeVar("T")
PR_SET_PDEATHSIG = 1


class EngineError(Exception):
    """An engine raised, or its process ended."""


def serve(connection: Connection) -> None:
    # A stopped process would not notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        function, arguments = connection.recv()
        try:
            connection.send(function(*arguments))
        except Exception as error:
            connection.send(EngineError(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


class Worker:
    """Starts at the first call, and again after a crash."""

    def __init__(self) -> None:
        self.process: multiprocessing.process.BaseProcess | None = None

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def send_signal(self, number: int) -> None:
        assert self.process and self.process.pid
        os.kill(self.process.pid, number)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a top-level function in the process."""
        if not self.process:
            self.start()
        self.send_signal(signal.SIGCONT)
        try:
            self.connection.send((function, arguments))
            result = self.connection.recv()
        except (EOFError, ConnectionError):
            raise EngineError(f"the process ended with status {self.close()}") from None
        self.send_signal(signal.SIGSTOP)
        if isinstance(result, EngineError):
            raise result
        return cast(T, result)

    def close(self) -> int | None:
        """End the process, and give its exit status."""
        process, self.process = self.process, None
        if not process:
            return None
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode
