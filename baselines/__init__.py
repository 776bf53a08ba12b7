"""Reinforcement-learning baselines on TensorFlow graphs, data-parallel over MPI."""

import importlib
import importlib.util
from typing import Any

__version__ = "3.0.0"
__all__ = ["__version__", "load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that projects which only want the logger or the vector environments pay for nothing else.
    if name == "load":
        return importlib.import_module("baselines.common.policy_model._base").load
    if not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
