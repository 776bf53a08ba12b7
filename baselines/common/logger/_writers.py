"""What an output format implements, and the conversion that all formats share."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

PathLike = str | os.PathLike[str]


class _Writer:
    def close(self) -> None:
        """Release whatever the format holds open."""


class KVWriter(_Writer):
    """A format that takes rows of named values."""

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def rewind(self, env_steps: int) -> None:
        """Drop the rows that are further on than `env_steps`, where the format can."""

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Record a run's settings, where the format can."""

    def write_graph(self, graph: Any) -> None:
        """Record a TensorFlow Graph, where the format can."""

    def write_image(self, name: str, image: Any) -> None:
        """Record a Pillow image beside the last row, where the format can."""


class SeqWriter(_Writer):
    """A format that takes lines of text, given as words."""

    def writeseq(self, seq: Iterable[str]) -> None:
        raise NotImplementedError


def is_past(logged_steps: Any, env_steps: int) -> bool:
    """Whether a row's `env_steps`, which may be missing or text, is further on than these."""
    try:
        return float(logged_steps) > env_steps
    except (TypeError, ValueError):
        return False


def as_number(value: Any) -> float | None:
    """Return a number or a one-element array or tensor as a float, and anything else as None."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):  # PyTorch raises RuntimeError for a tensor of several elements
        return None
