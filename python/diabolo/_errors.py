"""What the extension raises."""

from enum import IntEnum

from diabolo._spelling import respelled


class ErrorCode(IntEnum):
    """The kind of a failure. The numbers are those of the C library's dia_status."""

    ARGUMENT = 1
    SHAPE = 2
    TYPE = 3
    IO = 4
    FORMAT = 5
    UNSUPPORTED = 6
    MEMORY = 7
    LIMIT = 8
    CANCELLED = 9
    NUMERIC = 10
    DEVICE = 11


class Error(Exception):
    """A failure: one line that names the cause, and its kind in `code`."""

    __module__ = "diabolo"

    def __init__(self, message: str, code: int = ErrorCode.ARGUMENT) -> None:
        super().__init__(respelled(message))
        self.code = ErrorCode(code)


class ModelWarning(UserWarning):
    """Something that is suspect but does not stop the work."""

    __module__ = "diabolo"

    def __init__(self, message: str) -> None:
        super().__init__(respelled(message))
