"""What concerns the whole process, and the choice of providers."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from diabolo import _core

# The release of ONNX Runtime whose interface this is. Programs compare it with the least that they need.
__version__ = "1.32.0"

CPU, GPU = "CPUExecutionProvider", "WebGpuExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]

seed = 0


def set_seed(value: int, /) -> None:
    """Seed the random operators of the sessions that are made from now on."""
    global seed
    seed = value


def get_available_providers() -> list[str]:
    """The CPU is first, so that a program that passes them all on does not end up on a software adapter."""
    return [CPU, GPU]


def get_all_providers() -> list[str]:
    return [CPU, GPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"diabolo {_core.__version__} ({_core.instruction_set()})"


def set_default_logger_severity(severity: int, /) -> None:
    """There is no log: the library's warnings go through `warnings`."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """There is no log."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """There are no libraries to load."""


def choose_provider(providers: Providers | None, options: ProviderOptions | None) -> str:
    """The first that is available. As in ONNX Runtime, each of the others gets a warning."""
    if providers and options and len(providers) != len(options):
        raise ValueError("'providers' and 'provider_options' should be the same length if both are given.")
    known = []
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise ValueError("'providers' values must be either strings or (string, dict) tuples.")
        if name in (CPU, GPU):
            known.append(name)
        else:
            message = f"Specified provider '{name}' is not in available provider names."
            warnings.warn(f"{message} Available providers: '{CPU}, {GPU}'", stacklevel=3)
    return known[0] if known else CPU
