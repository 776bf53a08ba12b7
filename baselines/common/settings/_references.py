"""Users' own code, named as `module:attribute`."""

import functools
import importlib
from types import ModuleType
from typing import Any

from baselines.common.errors import UsageError, suggestion


def import_module(name: str, purpose: str) -> ModuleType:
    """Import the module that a user named as the home of `purpose`, such as "the network"."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r}, given for {purpose}, is not a module name such as my_package.my_module.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {name!r} for {purpose}: {error}. Install it, or run from the folder that holds it."
        ) from error


def import_reference(reference: str, purpose: str) -> Any:
    """Return the object that `module:attribute` names."""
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
