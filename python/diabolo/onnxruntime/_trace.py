"""The file that `enable_profiling` asks for, in Chrome's trace format, with an event for each run."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any


class Trace:
    def __init__(self, prefix: str) -> None:
        self.path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self.start = time.time_ns()
        self.events: list[dict[str, Any]] = []

    def add_run(self, start: int) -> None:
        """The run began at `start`, in nanoseconds, and has just ended."""
        times = {"ts": (start - self.start) // 1000, "dur": (time.time_ns() - start) // 1000}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self.events.append({"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **times, **place})

    def write(self) -> str:
        Path(self.path).write_text(json.dumps(self.events))
        return self.path
