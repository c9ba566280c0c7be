"""ONNX Runtime's other name for its compiled module."""

from diabolo.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
