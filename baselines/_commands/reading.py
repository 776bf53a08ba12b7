"""The flags and help of a command that is described by one Settings class."""

import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from baselines._commands.flags import typed_settings
from baselines._commands.help_text import setting_entry
from baselines.common.cmd_util import split_flags
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.fields import Settings, field_names, field_types, older_spellings

SettingsType = TypeVar("SettingsType", bound=Settings)


def read_command(argv: Sequence[str] | None, settings_class: type[SettingsType], usage: str) -> SettingsType | None:
    """The settings that the words give, or None once --help is printed. A word on its own is `load_path`."""
    described: Any = settings_class
    flags = split_flags(_all_as_flags(sys.argv[1:] if argv is None else argv, settings_class))
    names = field_names(settings_class)
    if "help" in flags:
        print("\n".join([f"usage: {usage}", "", *(setting_entry(described, name) for name in names)]), flush=True)
        return None
    known = [*names, *older_spellings(described)]
    for flag in flags:
        if (name := flag.partition(".")[0]) not in known:
            raise UsageError(f"Unknown flag --{name}.{suggestion(name, known, '--')} --help lists them.")
    return settings_class(**typed_settings(flags, described))


def _all_as_flags(words: Sequence[str], settings_class: type[Settings]) -> list[str]:
    switches = [name for name, kind in field_types(settings_class).items() if kind is bool]
    result: list[str] = []
    paths = []
    for previous, word in zip(["", *words], words, strict=False):
        awaits_value = previous.startswith("--") and "=" not in previous
        if previous[2:].replace("-", "_") in switches:
            awaits_value = awaits_value and word.lower() in ("true", "false", "0", "1")
        if awaits_value or word == "-h" or word.startswith("--"):
            result.append(word)
        else:
            paths.append(word)
            result.append(f"--load_path={word}")
    if len(paths) > 1:
        raise UsageError(f"Give one run or checkpoint, not {' and '.join(paths)}. Quote a value that has spaces.")
    return result
