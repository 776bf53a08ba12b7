"""Errors that commands report in one message, without a traceback."""

import difflib
from collections.abc import Iterable

__all__ = ["NotFiniteError", "RunError", "UsageError", "UsageTypeError"]


class UsageError(ValueError):
    """Bad input. The message names the cause and the remedy; commands exit with 2."""


class UsageTypeError(UsageError, TypeError):
    """Bad input of the kind that Python reports as a TypeError."""


class RunError(RuntimeError):
    """A run cannot go on, for a reason that the message explains; commands exit with 1."""


class NotFiniteError(RunError):
    """A NaN or an infinity has appeared."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return " Did you mean …?" for the closest known word, or nothing if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{matches[0]}?" if matches else ""


def exit_code(error: BaseException) -> int:
    return 2 if isinstance(error, UsageError) else 1
