"""ONNX Runtime's Python interface, on diabolo.

Either `import diabolo.onnxruntime as ort`, or call `install()`, after which `import onnxruntime` gives this package.
"""

from diabolo.onnxruntime import capi
from diabolo.onnxruntime._binding import IOBinding
from diabolo.onnxruntime._description import ModelMetadata, NodeArg
from diabolo.onnxruntime._environment import (
    __version__,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from diabolo.onnxruntime._install import install
from diabolo.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from diabolo.onnxruntime._session import InferenceSession
from diabolo.onnxruntime._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
