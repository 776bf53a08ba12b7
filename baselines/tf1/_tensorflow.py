"""What the user's modules get as `tensorflow`: `compat.v1`, and what survives of `contrib`."""

import functools as _functools
import importlib as _importlib
import importlib.util
import sys as _sys
import typing as _typing

from baselines.common._old_graphs import unless_of_a_model as _unless_of_a_model
from baselines.common.graph.tensorflow import tf as _tf

_version_1 = _tf.compat.v1
_version_1.disable_v2_behavior()
_HAS_EXTRA = all(map(importlib.util.find_spec, ("tf_keras", "tf_slim")))
_CONTRIB = {"layers": "tf_slim.layers", "slim": "tf_slim", "framework": "tf_slim"}


def _require_extra(name: str) -> None:
    if not _HAS_EXTRA:
        raise ImportError(f"tf.{name} needs tf-keras and tf-slim. Run: pip install 'baselines[tf1]'")


class _Contrib:
    def __getattr__(self, name: str) -> _typing.Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (*_CONTRIB, "rnn"):
            raise ImportError(f"tf.contrib.{name} is gone. Only {', '.join(_CONTRIB)} and rnn remain.")
        _require_extra(f"contrib.{name}")
        return _version_1.nn.rnn_cell if name == "rnn" else _importlib.import_module(_CONTRIB[name])


class _WithoutCells:
    """`tf.nn`, where the extra is missing."""

    def __getattr__(self, name: str) -> _typing.Any:
        if name == "rnn_cell":
            _require_extra("nn.rnn_cell")
        return getattr(_version_1.nn, name)


def _searching(find: _typing.Callable[..., list[object]]) -> _typing.Callable[..., list[object]]:
    return _functools.wraps(find)(lambda scope=None: _unless_of_a_model(find(scope), scope))


def get_collection(key: str, scope: str | None = None) -> list[object]:
    found = _version_1.get_collection(key, scope)
    return _unless_of_a_model(found, scope) if key in ("variables", "trainable_variables") else found


contrib = _Contrib()
nn = _version_1.nn if _HAS_EXTRA else _WithoutCells()
trainable_variables = _searching(_version_1.trainable_variables)
global_variables = _searching(_version_1.global_variables)


def __getattr__(name: str) -> _typing.Any:
    if name == "layers":
        _require_extra(name)
    try:
        return getattr(_version_1, name)
    except AttributeError:
        if f"tensorflow.{name}" in _sys.modules:  # such as tensorflow.python
            return _sys.modules[f"tensorflow.{name}"]
        raise AttributeError(f"TensorFlow 1, as compat.v1 has it, has no {name!r}") from None
