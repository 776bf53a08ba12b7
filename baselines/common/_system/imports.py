"""Users' own code, named as `module:attribute`."""

import functools
import importlib
from types import ModuleType
from typing import Any

from baselines.common._system.file_text import FileText
from baselines.common.errors import UsageError, suggestion

# Format 1 recorded some of our objects under these private modules, and its messages told users to type those.
_FORMAT_1_HOMES = {
    "baselines.common.environments._frames": "baselines.common.atari_wrappers",
    "baselines.common._monitor": "baselines.bench",
}


def current_reference(reference: str) -> str:
    """`module:attribute` under the module that offers it today."""
    module, colon, path = reference.partition(":")
    return type(reference)(_FORMAT_1_HOMES.get(module, module) + colon + path)


def import_module(name: str, purpose: str) -> ModuleType:
    """Import the module that a user named as the home of `purpose`, such as "the network". No file may name one."""
    if isinstance(name, FileText):
        raise UsageError(
            f"A file names {name!r} for {purpose}, and no module is imported on a file's word. "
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
    """Return the object that `module:attribute` names."""
    module_name, _, path = current_reference(reference).partition(":")
    if not path:
        raise UsageError(f"Name {purpose} as module:name, not {reference!r}.")
    module = import_module(module_name, purpose)
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError:
        raise UsageError(
            f"Module {module_name!r} has no {path!r} for {purpose}.{suggestion(path, dir(module))}"
        ) from None
