"""Settings as command-line flags, and their lines in --help."""

import argparse
import dataclasses
import re
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, get_origin

from baselines.common._files import expanded_path
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import (
    DEFAULT_TIMESTEPS,
    LEVEL_LIMIT,
    PROCGEN_SETTINGS,
    ColumnHelp,
    EnvironmentSettings,
)
from baselines.common.settings.fields import Settings, alternatives, describe, field_names, field_types, older_spellings
from baselines.common.settings.formulas import parse_value

__all__: list[str] = []

COMMON_COLUMNS: ColumnHelp = {
    "env_steps": "The environment steps so far, summed over ranks.",
    "fps": "The steps a second since the last row, summed over ranks.",
    "eprewmean, eplenmean": "The mean raw score and length of the last 100 episodes of all ranks.",
    "is_success": "The share of those episodes whose last info['is_success'] is true, once the environment gives one.",
    "action_sigma": "For a Box of actions, the policy's mean σ.",
    "action_clipped": "For a Box of actions, the share of those since the last row that lay on or beyond a bound.",
    "eval_eprewmean, eval_eplenmean": "The mean raw score and length of the episodes of a periodic evaluation.",
    "eval_unfinished": "How many of those episodes were cut at eval_max_steps.",
    "eval_is_success": "The share of them that succeeded, where the environment says so.",
    "RPE, CPE, RPS, CPS": "Where info has a cost, the raw reward and cost for each episode and for each step, "
    "over the whole run.",
    "RPE_window, epcostmean": "The reward and cost for each episode, over the last 100 episodes.",
    "RPS_window, CPS_window": "The reward and cost for each step, over the last 100,000 steps, "
    "rounded up to whole updates and thousands.",
    "scaled/*": "Those rewards and costs times reward_scale and cost_scale, if either is set.",
    "discounted/*": "The reward and cost for each episode, discounted by gamma and cost_gamma, if the second is set.",
}
SettingsType = TypeVar("SettingsType", bound=Settings)

_FLAG_WIDTH = 34
_WIDTH = 110


def episode_column_help(window: int) -> ColumnHelp:
    """The original's names for the counters, in the algorithms that share their budget among ranks."""
    return {
        "EpRewMean, EpLenMean": f"The mean score and length of the last {window} episodes.",
        "EpThisIter": "The episodes that ended in this update, over all ranks.",
        "EpisodesSoFar, TimestepsSoFar": "The episodes and steps so far, over all ranks.",
        "TimeElapsed": "The seconds of training so far.",
        "ev_tdlam_before": "The share of the returns' variance that the values explained, before the update.",
    }


def flag_words(flags: Mapping[str, str | None]) -> list[str]:
    """The words that `split_flags` reads as these."""
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in flags.items()]


def split_flags(words: Sequence[str]) -> dict[str, str | None]:
    """Read `--name=value`, `--name value` and a bare `--name`, which gives None. Hyphens in names are underscores."""
    flags: dict[str, str | None] = {}
    waiting = None
    for word in words:
        if word == "-h" or word.startswith("--"):
            name, has_value, value = ("--help" if word == "-h" else word)[2:].partition("=")
            name = name.replace("-", "_")
            if not name:
                raise UsageError(f"{word!r} names no flag. Write --name=value.")
            flags.pop(name, None)  # the last mention wins, even over another spelling in between
            flags[name], waiting = (value, None) if has_value else (None, name)
        elif waiting is not None:
            flags[waiting], waiting = word, None
        else:
            raise UsageError(f"{word!r} belongs to no flag. Write --name=value, and quote a value that has spaces.")
    return flags


def take_text(flags: dict[str, str | None], name: str) -> str | None:
    """Remove a flag that needs a value, and return the value if the flag was there."""
    if name in flags and not flags[name]:
        raise UsageError(f"--{name} needs a value.")
    return flags.pop(name, None)


def typed_settings(
    flags: Mapping[str, str | None], config_class: type[Settings], defaults: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Give each flag its present name and a value of its field's type.

    `--env_kwargs.x=1` sets one entry, and keeps the others that `defaults` has for that dict.
    """
    spellings, annotations = older_spellings(config_class), field_types(config_class)
    settings: dict[str, Any] = {}
    for flag, text in flags.items():
        name, _, key = flag.partition(".")
        name = spellings.get(name, name)
        annotation = annotations[name] if name in field_names(config_class) else Any
        if key and get_origin(annotation) is not dict:
            raise UsageError(f"--{flag} sets an entry of {name}, which is not a dict setting such as env_kwargs.")
        value = {key: _typed(flag, text, Any)} if key else _typed(flag, text, annotation)
        earlier = settings.get(name, (defaults or {}).get(name) if key else None)
        settings[name] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return settings


def _typed(flag: str, text: str | None, annotation: object) -> object:
    kinds = [get_origin(option) or option for option in alternatives(annotation)]
    if text is None:
        if bool not in kinds and Any not in kinds:
            raise UsageError(f"--{flag} needs a value.")
        return True
    if text == "None" and type(None) in kinds:
        return None
    if str in kinds:  # a path or a name stays as it was typed, even if it looks like a number
        if not text:  # most likely an unset shell variable, and an empty load_path would train from scratch
            raise UsageError(f"--{flag} needs a value.")
        if flag.endswith("_path"):
            expanded_path(text, flag)
        return text
    value = parse_value(text)
    if tuple in kinds and isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    return value


def read_command(
    argv: Sequence[str] | None, settings_class: type[SettingsType], usage: str, unnamed: str = "load_path"
) -> SettingsType | None:
    """The settings that the words give, or None once --help is printed. A word on its own is `unnamed`."""
    flags = split_flags(_all_as_flags(sys.argv[1:] if argv is None else argv, settings_class, unnamed))
    names = field_names(settings_class)
    if "help" in flags:
        print("\n".join([f"usage: {usage}", "", *(setting_entry(settings_class, name) for name in names)]), flush=True)
        return None
    known = [*names, *older_spellings(settings_class)]
    for flag in flags:
        if (name := flag.partition(".")[0]) not in known:
            raise UsageError(f"Unknown flag --{name}.{suggestion(name, known, '--')} --help lists them.")
    return settings_class(**typed_settings(flags, settings_class))


def _all_as_flags(words: Sequence[str], settings_class: type[Settings], unnamed: str) -> list[str]:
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
            result.append(f"--{unnamed}={word}")
    if len(paths) > 1:
        what = "environment" if unnamed == "env" else "run or checkpoint"
        raise UsageError(f"Give one {what}, not {' and '.join(paths)}. Quote a value that has spaces.")
    return result


class Parser(argparse.ArgumentParser):
    """For commands whose flags take several words. Names take - or _, and a mistake is a UsageError."""

    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        super().__init__(f"python -m baselines.{command}", usage, description, allow_abbrev=False)

    def add_list(self, flag: str, metavar: str, help: str, kind: Callable[[str], object] = str) -> None:
        """Add a flag that takes several words, and may be repeated."""
        self.add_argument(flag, nargs="+", action="extend", default=[], type=kind, metavar=metavar, help=help)

    def add_settings(self, settings_class: type[Settings]) -> None:
        """Add a flag for each of a class's settings."""
        for field in dataclasses.fields(settings_class):
            is_text = str in alternatives(field_types(settings_class)[field.name])
            text = explanation(settings_class, field.name).replace("%", "%%")
            text += "" if field.default is None else f" Default: {field.default}."
            self.add_argument(f"--{field.name}", type=str if is_text else parse_value, default=field.default, help=text)

    def read(self, words: Sequence[str], hint: str = "") -> argparse.Namespace:
        """Parse the words. `hint` ends the message about an unknown flag."""
        spelled = [re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), word) for word in words]
        known = re.findall(r"--\w+", self.format_help())
        for name in (word.partition("=")[0] for word in spelled if word.startswith("--")):
            if name not in known:
                raise UsageError(f"Unknown flag {name}.{suggestion(name, known)} {hint or '--help lists the flags.'}")
        return self.parse_args(spelled)

    def error(self, message: str) -> NoReturn:
        """Raise, where argparse would print and exit."""
        raise UsageError(f"{message[0].upper()}{message[1:]}. See --help.")


def setting_entry(settings_class: type[Settings], name: str) -> str:
    """A setting's lines in --help."""
    return help_entry(f"--{name}={default_of(settings_class, name)}", explanation(settings_class, name))


def default_of(settings_class: type[Settings], name: str) -> Any:
    """A setting's value where neither a preset nor the user gives one."""
    field = next(field for field in dataclasses.fields(settings_class) if field.name == name)
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def explanation(settings_class: type[Settings], name: str) -> str:
    """A setting's help, with its choices and its other spellings."""
    description = describe(settings_class, name)
    notes = [description.help]
    if description.choices:
        notes.append(f"One of {', '.join(map(str, description.choices))}.")
    if description.aliases:
        notes.append(f"Also {', '.join(f'--{alias}' for alias in description.aliases)}.")
    return " ".join(notes)


def help_entry(flag: str, text: str) -> str:
    """A flag, and its text wrapped beside it."""
    lead = f"  {flag} ".ljust(_FLAG_WIDTH)
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * _FLAG_WIDTH) or lead.rstrip()
