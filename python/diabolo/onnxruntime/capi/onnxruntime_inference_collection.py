"""Where ONNX Runtime defines its classes."""

from diabolo.onnxruntime._binding import IOBinding
from diabolo.onnxruntime._session import InferenceSession
from diabolo.onnxruntime._values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
