"""Importing the user's own code, which a user may name and a file may not."""

import functools
import importlib
import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

from baselines.common.errors import UsageError, suggestion

MAX_DEPTH = 100


class FileText(str):
    """Text that a file gave. The pieces that are cut from it are marked too."""

    __slots__ = ()


def _keeping_the_mark(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        result = method(*arguments)
        return FileText(result) if isinstance(result, str) else type(result)(map(FileText, result))

    return call


for _name in "__getitem__ __add__ partition rpartition removeprefix removesuffix replace strip".split():  # noqa: SIM905
    setattr(FileText, _name, _keeping_the_mark(getattr(str, _name)))


def parse_json(text: str | bytes, kind: type[str] = FileText) -> Any:
    """Raises ValueError for all that is wrong, also for nesting that later code could not walk."""

    def marked(value: object, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, dict):
            return {key: marked(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [marked(item, depth + 1) for item in value]
        return kind(value) if isinstance(value, str) else value

    try:
        return marked(json.loads(text), 0)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None


def import_module(name: str, purpose: str) -> ModuleType:
    """Import the module that a user named as the home of `purpose`, such as "the network". No file may name one."""
    if isinstance(name, FileText):
        raise UsageError(
            f"A file names {name!r} for {purpose}, and reading a file never imports a module. "
            "If you trust it, give that setting yourself, as a flag or an argument."
        )
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r}, given for {purpose}, is not a module name such as my_package.my_module.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {name!r} for {purpose}: {error}. Install it, or run from the folder that holds it."
        ) from error


def import_reference(reference: str, purpose: str) -> Any:
    module_name, _, path = reference.partition(":")
    if not path:
        raise UsageError(f"Name {purpose} as module:name, not {reference!r}.")
    module = import_module(module_name, purpose)
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        raise UsageError(
            f"Module {module_name!r} has no {path!r} for {purpose}.{suggestion(path, dir(module))}"
        ) from None
