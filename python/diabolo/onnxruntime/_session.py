"""InferenceSession."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diabolo._core import Model, TensorInfo, load
from diabolo._errors import Error
from diabolo.onnxruntime import _environment, _exceptions
from diabolo.onnxruntime._binding import IOBinding
from diabolo.onnxruntime._description import ModelMetadata, NodeArg, describe_model, describe_port
from diabolo.onnxruntime._environment import CPU, GPU, ProviderOptions, Providers, choose_provider
from diabolo.onnxruntime._options import RunOptions, SessionOptions
from diabolo.onnxruntime._trace import Trace
from diabolo.onnxruntime._values import OrtValue

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def _as_input(info: TensorInfo | None, value: Any) -> Any:
    """Lists and Python's numbers have no type of their own, so they take the model's."""
    if isinstance(value, OrtValue):
        return value._content
    if info is None or not isinstance(value, list | tuple | int | float) or isinstance(value, np.generic):
        return value
    try:
        if info.is_sequence and isinstance(value, list | tuple):
            return [np.asarray(item, info.dtype if isinstance(item, list) else None) for item in value]
        return np.array(value, info.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise RuntimeError(f"Could not create tensor from given input list for '{info.name}': {error}") from error


class InferenceSession:
    """A model, which any number of threads may run at once.

    The attributes that ONNX Runtime's class has keep their names, since programs read them.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        provider = choose_provider(providers, provider_options)
        self._source = os.fspath(path_or_bytes)
        self._model_path = self._source if isinstance(self._source, str) else None
        self._model_bytes = self._source if isinstance(self._source, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()

        self._threads, self._seed = max(options.intra_op_num_threads, 0) or None, _environment.seed
        self._sizes, self._initializers = dict(options._sizes), dict(options._initializers)
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._use(provider)
        self._input_infos = {info.name: info for info in self._diabolo.inputs}
        self._output_names = [info.name for info in self._diabolo.outputs]
        self._required = {name for name, info in self._input_infos.items() if not info.is_optional}
        self._scalars = [name for name, info in self._input_infos.items() if info.shape == () and not info.is_sequence]
        self._overridable = {info.name: info for info in self._diabolo.overridable}
        # Runs that override initialisers take turns on a model of their own, which remembers what they replaced.
        self._override_lock = threading.Lock()
        self._overridden: Model | None = None
        self._stored: dict[str, Any] = {}
        self._replaced: set[str] = set()
        if options.optimized_model_filepath:
            self._save(options)

    def _use(self, provider: str) -> None:
        try:
            self._diabolo = self._load(provider)
        except Exception as failure:
            if provider == CPU:
                raise
            self._diabolo, provider = self._load(CPU), CPU
            warnings.warn(f"Falling back to {CPU}: {failure}", stacklevel=3)
        self._providers = [GPU, CPU] if provider == GPU else [CPU]
        self._provider_options: dict[str, dict[str, str]] = {name: {} for name in self._providers}

    def _load(self, provider: str) -> Model:
        try:
            model = load(self._source, self._threads, "gpu" if provider == GPU else "cpu", seed=self._seed)
        except Error as error:
            if _DATA_FOLDER in self._sess_options._entries and "loaded by its path" in str(error):
                raise _exceptions.NotImplemented(
                    f"{error}: {_DATA_FOLDER} has no effect, so put the model's file in that folder and give "
                    "InferenceSession its path instead of its bytes"
                ) from error
            raise _exceptions.of_loading(error) from error
        try:
            for name, value in self._initializers.items():
                model.set_variable(name, value.numpy())
        except Error as error:
            raise _exceptions.InvalidArgument(f"cannot replace an initialiser: {error}") from error
        return model

    def _save(self, options: SessionOptions) -> None:
        path = os.fspath(options.optimized_model_filepath)
        if options._entries.get("session.save_model_format", "ORT" if path.endswith(".ort") else "") == "ORT":
            raise _exceptions.NotImplemented(f"diabolo writes ONNX files, and cannot write {path} in the ORT format")
        try:
            self._diabolo.save(path)
        except Error as error:
            raise _exceptions.Fail(str(error)) from error

    def _run_overriding(
        self, feed: dict[str, Any], names: Sequence[str], cancel: Callable[[], bool] | None
    ) -> dict[str, Any]:
        given = {name: feed.pop(name) for name in self._overridable if name in feed}
        for name, value in given.items():
            found, expected = np.asarray(value).dtype, self._overridable[name].dtype
            if found != expected:
                raise _exceptions.InvalidArgument(f'input "{name}" has type {found}, expected {expected}')
        with self._override_lock:
            if self._overridden is None:
                self._stored = {k: v for k, v in self._diabolo.variables().items() if k in self._overridable}
                self._overridden = self._load(self._providers[0])
            changes = {name: self._stored[name] for name in self._replaced} | given
            self._replaced |= given.keys()
            for name, value in changes.items():
                self._overridden.set_variable(name, value)
            self._replaced = set(given)
            return self._overridden.run(feed, names, cancel=cancel)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or else all of them."""
        if not self._required <= input_feed.keys():
            missing = [name for name in self._input_infos if name in self._required and name not in input_feed]
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(input_feed)}).")
        if run_options and run_options.terminate:
            raise _exceptions.terminated()
        feed = {
            name: value
            if type(value) is np.ndarray
            else _as_input(self._input_infos.get(name) or self._overridable.get(name), value)
            for name, value in input_feed.items()
        }
        for name in self._scalars:  # ONNX Runtime does not check their rank, and programs give them as [value].
            if isinstance(value := feed.get(name), np.ndarray) and value.ndim and value.size == 1:
                feed[name] = value.reshape(())
        names = output_names or self._output_names
        cancel = (lambda: run_options.terminate) if run_options else None
        trace = self._trace
        start = time.time_ns() if trace else 0
        try:
            if self._overridable.keys().isdisjoint(feed):
                outputs = self._diabolo.run(feed, output_names or None, cancel=cancel)
            else:
                outputs = self._run_overriding(feed, names, cancel)
        except Error as error:
            raise _exceptions.of_running(error) from error
        if trace:
            trace.add_run(start)
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error_message)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._places:
            raise RuntimeError("At least one output should be requested.")
        try:
            outputs = InferenceSession.run(self, list(iobinding._places), iobinding._inputs, run_options)
        except Exception as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        iobinding._deliver(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return [describe_port(info, self._sizes) for info in self._input_infos.values()]

    def get_outputs(self) -> list[NodeArg]:
        return [describe_port(info, self._sizes) for info in self._diabolo.outputs]

    @cached_property
    def _inputs_meta(self) -> list[NodeArg]:
        return InferenceSession.get_inputs(self)

    @cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return InferenceSession.get_outputs(self)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [describe_port(info, {}) for info in self._overridable.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return describe_model(self._diabolo)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        provider = choose_provider(providers, provider_options)
        if provider != self._providers[0]:
            with self._override_lock:
                self._use(provider)
                self._overridden, self._replaced = None, set()

    def disable_fallback(self) -> None:
        """A run that fails is never repeated on another provider."""

    def enable_fallback(self) -> None:
        """A run that fails is never repeated on another provider."""

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start if self._trace else 0

    def end_profiling(self) -> str:
        """Write the trace and give its path, which is empty without `enable_profiling`."""
        trace, self._trace = self._trace, None
        return trace.write() if trace else ""
