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


class SeqWriter(_Writer):
    """A format that takes lines of text, given as words."""

    def writeseq(self, seq: Iterable[str]) -> None:
        raise NotImplementedError


def as_number(value: Any) -> float | None:
    """Return a number or a one-element array or tensor as a float, and anything else as None."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):  # PyTorch raises RuntimeError for a tensor of several elements
        return None
