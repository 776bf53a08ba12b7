"""Flags and notes of the commands that take lists, which the flags of `baselines.run` cannot."""

import argparse
import contextlib
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import LogWarning


class Parser(argparse.ArgumentParser):
    """Names take - or _, and a mistake is a UsageError."""

    def __init__(self, command: str, description: str, **options: Any) -> None:
        super().__init__(f"python -m baselines.{command}", description=description, allow_abbrev=False, **options)

    def read(self, words: Sequence[str], hint: str = "") -> argparse.Namespace:
        spelled = [re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), word) for word in words]
        known = re.findall(r"--\w+", self.format_help())
        for name in (word.partition("=")[0] for word in spelled if word.startswith("--")):
            if name not in known:
                raise UsageError(f"Unknown flag {name}.{suggestion(name, known)} {hint or '--help lists the flags.'}")
        return self.parse_args(spelled)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See --help.")


@contextlib.contextmanager
def printing_notes() -> Iterator[None]:
    """Show each warning once, as a line without its place in the source."""
    seen = set()

    def show(message: Warning | str, *_: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            print(f"note: {message}", file=sys.stderr, flush=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", LogWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
