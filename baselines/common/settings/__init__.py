"""Settings as command-line flags, and their lines in --help."""

import dataclasses
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

from baselines.common._files import expanded_path
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import DEFAULT_TIMESTEPS, PROCGEN_SETTINGS, ColumnHelp, EnvironmentSettings
from baselines.common.settings.fields import Settings, alternatives, describe, field_names, field_types, older_spellings
from baselines.common.settings.formulas import parse_value

__all__: list[str] = []

COMMON_COLUMNS: ColumnHelp = {
    "env_steps": "The environment steps so far, summed over ranks. An offline run counts its gradient steps here.",
    "fps": "The steps a second since the last row, summed over ranks.",
    "eprewmean, eplenmean": "The mean raw score and length of the last 100 episodes of all ranks.",
    "is_success": "The share of those episodes whose last info['is_success'] is true, once the environment gives one.",
    "action_sigma": "For a Box of actions, the policy's mean σ. A Dict or Tuple has both of these for each Box.",
    "action_clipped": "For a Box of actions, the share of those since the last row that lay on or beyond a bound.",
    "eval_eprewmean, eval_eplenmean": "The mean raw score and length of the episodes of a periodic evaluation.",
    "eval_unfinished": "How many of those episodes were cut at eval_max_steps.",
    "eval_is_success": "The share of them that succeeded, where the environment says so.",
    "RPE, CPE, RPS, CPS": "Where info has a cost, the raw reward and cost for each episode and for each step, "
    "over the whole run.",
    "RPE_window, epcostmean": "The reward and cost for each episode, over the last 100 episodes.",
    "RPS_window, CPS_window": "The reward and cost for each step, over the last 100,000 steps, "
    "rounded up to whole updates and thousands.",
    "eval_epcostmean": "With cost_limit, the mean cost of the episodes of a periodic evaluation.",
    "cost_multiplier": "With cost_limit, λ: the weight of a normalised cost beside a normalised reward.",
    "random_wins, random_draws, random_losses": "Their shares of the last 1,000 games against random play.",
    "pool_wins, pool_draws, pool_losses": "The same against the pool of snapshots, in self-play.",
    "pool_eprewmean, pool_eplenmean": "The last 100 games against the pool, rated or not. eprewmean leaves them out.",
    "rating": "The Elo rating that the last 1,000 games imply. Random play has 0.",
    "scaled/*": "Those rewards and costs times reward_scale and cost_scale, if either is set.",
    "discounted/*": "The reward and cost for each episode, discounted by gamma and cost_gamma, if the second is set.",
}
SettingsType = TypeVar("SettingsType", bound=Settings)

_FLAG_WIDTH = 34
_WIDTH = 110
_STRAY = "belongs to no flag. Write --name=value, and quote a value that has spaces."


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


def _flags_with_values(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag's name, with the words up to the next flag. Words that follow no flag have no name."""
    name, values = "", list[str]()
    for word in words:
        if word == "-h" or word.startswith("--"):
            yield name, values
            name, has_value, value = ("--help" if word == "-h" else word)[2:].partition("=")
            if not name:
                raise UsageError(f"{word!r} names no flag. Write --name=value.")
            name, values = name.replace("-", "_"), []
            if has_value:
                yield name, [value]
                name = ""
        else:
            values.append(word)
    yield name, values


def split_flags(words: Sequence[str]) -> dict[str, str | None]:
    """Read `--name=value`, `--name value` and a bare `--name`, which gives None. Hyphens in names are underscores."""
    flags: dict[str, str | None] = {}
    for name, values in _flags_with_values(words):
        if name:
            flags.pop(name, None)  # the last mention wins, even over another spelling in between
            flags[name] = values.pop(0) if values else None
        if values:
            raise UsageError(f"{values[0]!r} {_STRAY}")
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
    """The settings that the words give, or None once --help is printed.

    A `list` setting takes all words up to the next flag. Words that no flag takes go to `unnamed`.
    """
    given = list(_flags_with_values(sys.argv[1:] if argv is None else argv))
    names, types = field_names(settings_class), field_types(settings_class)
    if "help" in dict(given):
        entries = (setting_entry(settings_class, name) for name in names)
        print(f"usage: {usage}", "", *entries, sep="\n", flush=True)
        return None
    known = ["", *names, *older_spellings(settings_class)]
    flags: dict[str, str | None] = {}
    lists: dict[str, list[str | None]] = {}
    loose: list[str] = []
    for flag, values in given:
        if (name := flag.partition(".")[0]) not in known:
            hint = suggestion(name, known, "--") or f" Usage: {usage.splitlines()[0]}"
            raise UsageError(f"Unknown flag --{name}.{hint}")
        if get_origin(types.get(flag)) is list:
            lists.setdefault(flag, []).extend(values or [None])
            continue
        if flag:  # a switch takes the next word only if that is True or False
            has_value = values and (types.get(flag) is not bool or values[0].lower() in ("true", "false", "0", "1"))
            flags[flag] = values.pop(0) if has_value else None
        loose += values
    if loose and get_origin(types.get(unnamed)) is list:
        lists.setdefault(unnamed, []).extend(loose)
    elif loose and unnamed not in names:
        raise UsageError(f"{loose[0]!r} {_STRAY}")
    elif len(loose) > 1:
        raise UsageError(f"Give one {'environment' if unnamed == 'env' else 'run'}, not {' and '.join(loose)}.")
    elif loose:
        flags[unnamed] = loose[0]
    typed = {name: [_typed(name, each, *get_args(types[name])) for each in lists[name]] for name in lists}
    return settings_class(**typed_settings(flags, settings_class), **typed)


def setting_entry(settings_class: type[Settings], name: str) -> str:
    default = default_of(settings_class, name)
    shown = " ".join(["", *map(str, default), "..."]) if isinstance(default, list) else f"={default}"
    return help_entry(f"--{name}{shown}", explanation(settings_class, name))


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
    lead = f"  {flag} ".ljust(_FLAG_WIDTH)
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * _FLAG_WIDTH) or lead.rstrip()
