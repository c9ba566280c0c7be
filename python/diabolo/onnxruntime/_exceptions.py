"""ONNX Runtime's exceptions, and which of them stands for each of the library's failures."""

from diabolo._errors import Error, ErrorCode


class Fail(Exception):
    """A node could not run, or the run was terminated."""


class InvalidArgument(Exception):
    """A name, a type, a shape or an index does not suit the model."""


class NoSuchFile(Exception):
    """The model's file cannot be read."""


class InvalidProtobuf(Exception):
    """The file is not an ONNX model."""


class InvalidGraph(Exception):
    """The model breaks ONNX's rules."""


class NotImplemented(Exception):
    """The model or an option asks for something that diabolo does not have."""


class RuntimeException(Exception):
    """Memory ran out, or a limit was passed."""


# These are never raised, but programs name them in their handlers.
class EngineError(Exception): ...


class EPFail(Exception): ...


class ModelLoaded(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


_ANYWHERE: dict[ErrorCode, type[Exception]] = {
    ErrorCode.ARGUMENT: InvalidArgument,
    ErrorCode.UNSUPPORTED: NotImplemented,
    ErrorCode.MEMORY: RuntimeException,
    ErrorCode.LIMIT: RuntimeException,
}


def of_loading(error: Error) -> Exception:
    if error.code == ErrorCode.IO:
        return NoSuchFile(str(error))
    kind = InvalidProtobuf if "not an ONNX model" in str(error) else _ANYWHERE.get(error.code, InvalidGraph)
    return kind(str(error))


def of_running(error: Error) -> Exception:
    """A wrong type or shape is the caller's fault in an input, and a failure in a node."""
    if error.code == ErrorCode.CANCELLED:
        return terminated()
    is_of_input = error.code == ErrorCode.TYPE or str(error).startswith('input "')
    return (InvalidArgument if is_of_input else _ANYWHERE.get(error.code, Fail))(str(error))


def terminated() -> Fail:
    return Fail("Exiting due to terminate flag being set to true.")
