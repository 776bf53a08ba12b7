"""`common.console_util`: rows, colours and timings on a terminal."""

import contextlib
import contextvars
import time
from collections.abc import Iterable, Iterator

import numpy as np

from baselines.common.errors import UsageError

__all__ = ["colorize", "fmt_item", "fmt_row", "timed"]

_COLORS = ("gray", "red", "green", "yellow", "blue", "magenta", "cyan", "white", "crimson")  # in ANSI's order
_FOREGROUND, _BACKGROUND = 30, 40
_depth = contextvars.ContextVar("depth", default=0)


def fmt_item(x: object, l: int) -> str:  # noqa: E741
    """A value, right-aligned in `l` columns. A float has five decimals, or an exponent if it is very large or small."""
    value = x.item() if isinstance(x, np.ndarray | np.generic) else x
    if isinstance(value, float):
        value = format(value, "7.2e" if 0 < abs(value) < 1e-4 or abs(value) > 1e4 else "7.5f")
    return str(value).rjust(l)


def fmt_row(width: int, row: Iterable[object], header: bool = False) -> str:
    """Values between bars. A `header` is underlined."""
    line = " | ".join(fmt_item(value, width) for value in row)
    return f"{line}\n{'-' * len(line)}" if header else line


def colorize(string: str, color: str = "green", bold: bool = False, highlight: bool = False) -> str:
    """Text in a colour, or with `highlight` on it."""
    if color not in _COLORS:
        raise UsageError(f"color is one of {', '.join(_COLORS)}, not {color!r}.")
    code = (_BACKGROUND if highlight else _FOREGROUND) + _COLORS.index(color)
    return f"\x1b[{code}{';1' if bold else ''}m{string}\x1b[0m"


@contextlib.contextmanager
def timed(msg: str) -> Iterator[None]:
    """Print `msg` before the block and its seconds after it, indented inside another such block."""
    indent, token, start = "\t" * _depth.get(), _depth.set(_depth.get() + 1), time.perf_counter()
    print(colorize(indent + msg, "magenta"))
    try:
        yield
    finally:
        _depth.reset(token)
    print(colorize(f"{indent}took {time.perf_counter() - start:.3f} seconds", "magenta"))
