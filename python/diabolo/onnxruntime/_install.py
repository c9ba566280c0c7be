"""Standing in for the package `onnxruntime`."""

import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from os import PathLike
from pathlib import Path
from typing import Any

from diabolo.onnxruntime._environment import __version__

_NAME = "onnxruntime"
_MODULES = (
    "",
    ".capi",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
)


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parents[1] / path


class _Finder(metadata.DistributionFinder):
    """Answers `importlib.metadata.version("onnxruntime")`."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if (getattr(context, "name", None) or "").lower() == _NAME:
            yield _Distribution()


def install() -> None:
    """Make `import onnxruntime` give this package. Modules that have imported ONNX Runtime already keep it."""
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    for module in _MODULES:
        sys.modules[_NAME + module] = import_module(f"diabolo.{_NAME}{module}")
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
