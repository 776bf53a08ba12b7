"""TensorFlow, imported quietly and only when a graph is first built.

Modules take `tf` from here, so that `--help`, argument errors and workers never pay for the import.
"""

import contextlib
import functools
import gc
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

from baselines.common._machine import usable_cores
from baselines.common.errors import UsageError

__all__ = ["Tensor", "tf"]

Tensor: TypeAlias = Any
_KERAS = "keras.src.optimizers"
_VERSIONS_WITH_OUR_FLAGS = ("2.22.",)  # XLA aborts at a flag that it does not know


@contextlib.contextmanager
def _native_errors_held_back() -> Iterator[None]:
    """Native libraries write to descriptor 2 as they load. Their text matters only if loading fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _importing_quickly() -> Iterator[None]:
    """Halve the time of the import."""
    # TensorFlow loads Keras, and with it SciPy and matplotlib, only if it can. `tf.keras` still loads them on demand.
    blocks, was_collecting = _KERAS not in sys.modules, gc.isenabled()
    if blocks:
        sys.modules[_KERAS] = None  # type: ignore[assignment]
    gc.disable()
    try:
        yield
    finally:
        if blocks:
            del sys.modules[_KERAS]
        if not gc.get_freeze_count():  # to put the new modules in the oldest generation, unvisited
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()


def set_tensorflow_defaults() -> None:
    """Those that TensorFlow reads from the environment as it is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # faster convolutions; not every processor gets it unasked
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")  # or the first session sizes the threads of all
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or tracing a function maps all memory of every GPU


@functools.cache
def _import_tensorflow() -> ModuleType:
    set_tensorflow_defaults()
    try:
        with _native_errors_held_back(), _importing_quickly():
            module = importlib.import_module("tensorflow")
            module.config.list_physical_devices()  # the search for GPUs is noisy too
    except ModuleNotFoundError as error:
        raise UsageError(f"Models need TensorFlow ({error}). Run: pip install tensorflow") from error
    module.get_logger().setLevel(logging.ERROR)
    return module


@contextlib.contextmanager
def xla_flags() -> Iterator[None]:
    """For a first compilation, at which XLA reads its flags. They are not left for JAX to read too."""
    if "XLA_FLAGS" in os.environ or not tf.version.VERSION.startswith(_VERSIONS_WITH_OUR_FLAGS):
        yield
        return
    # Use AVX-512 where there is any. A program in more pieces than there are cores only takes longer to compile.
    pieces = len(usable_cores())
    os.environ["XLA_FLAGS"] = f"--xla_cpu_prefer_vector_width=512 --xla_cpu_parallel_codegen_split_count={pieces}"
    try:
        yield
    finally:
        os.environ.pop("XLA_FLAGS", None)


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not trigger the import
            raise AttributeError(name)
        return getattr(_import_tensorflow(), name)


tf: Any = _LazyTensorFlow()
