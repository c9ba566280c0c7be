"""Runs and trains vision and audio networks from ONNX files."""

from importlib import import_module
from typing import TYPE_CHECKING

from diabolo import nn
from diabolo._core import (
    Model,
    Tape,
    TensorInfo,
    __version__,
    batch_norm,
    batch_norm_backward,
    batch_norm_train,
    conv_transpose,
    conv_transpose_backward,
    get_num_threads,
    instruction_set,
    kernel_set,
    load,
    measure_limits,
    set_num_threads,
)
from diabolo._errors import Error, ErrorCode, ModelWarning
from diabolo._quantise import Quantised, QuantisedLayer, QuantisedOutput, quantise, quantize
from diabolo._reports import Fitted, Report
from diabolo._sound import Stream
from diabolo._training import SGD, Adam, AdamW, Optimizer, Trainer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Error",
    "ErrorCode",
    "Fitted",
    "Model",
    "ModelWarning",
    "Optimizer",
    "Quantised",
    "QuantisedLayer",
    "QuantisedOutput",
    "Report",
    "Stream",
    "Tape",
    "TensorInfo",
    "Trainer",
    "__version__",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_train",
    "conv_transpose",
    "conv_transpose_backward",
    "get_num_threads",
    "instruction_set",
    "kernel_set",
    "load",
    "measure_limits",
    "nn",
    "quantise",
    "quantize",
    "set_num_threads",
]

if TYPE_CHECKING:
    from diabolo import backend as backend
    from diabolo import onnxruntime as onnxruntime
    from diabolo import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Import these on first use. Only the back end needs the onnx package, and only `torch` needs PyTorch."""
        if name in ("backend", "onnxruntime", "torch"):
            return import_module(f"diabolo.{name}")
        raise AttributeError(f"module 'diabolo' has no attribute {name!r}")
