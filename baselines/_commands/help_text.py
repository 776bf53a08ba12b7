"""`--help`, written from an algorithm's Config."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

from baselines.common._resolution.algorithms import BUILT_IN
from baselines.common._resolution.settings import all_presets
from baselines.common.models import network_options, registered_names
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import describe, field_names

_FLAG_WIDTH = 34
_WIDTH = 110


def help_text(
    program: str, alg: str, env: str, config_class: type[RunConfig], defaults: Mapping[str, Any] | None = None
) -> str:
    """`defaults` are the command's own, from its script or from --config."""
    shared = [name for name in field_names(RunConfig) if name != "comm"]
    own = [name for name in field_names(config_class) if name not in field_names(RunConfig)]
    sections = {
        f"usage: {program} [--name=value ...]": [
            _entry(f"--alg={alg}", f"One of {', '.join(BUILT_IN)}, or your own module. Each has its own --help."),
            _entry(f"--env={env}", "A Gymnasium id, or module:Id to import the module that registers it."),
            _entry("--config=FILE", "Run again what a run's config.json records. Other flags win over it."),
            _entry("--play", "After training, play until Ctrl-C and print each episode's score."),
        ],
        "Set by this command, over the preset and the defaults below:": [
            f"  --{name}={value}" for name, value in (defaults or {}).items()
        ],
        f"Settings of {alg}:": [setting_entry(config_class, name) for name in own],
        "Settings of every algorithm:": [setting_entry(config_class, name) for name in shared],
        "Presets, which an id of that family brings:": [_entry(*each) for each in _listed(all_presets(config_class))],
        "Networks and their options:": [
            _entry(*each) for each in _listed({name: network_options(name)[0] for name in registered_names()})
        ],
    }
    ending = 'Names take - or _. A schedule is a number or a formula of the budget left: --lr="lambda f: 3e-4 * f".'
    return "\n\n".join([*("\n".join([title, *lines]) for title, lines in sections.items() if lines), ending])


def _listed(groups: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str]]:
    return [(name, ", ".join(f"{key}={value}" for key, value in group.items())) for name, group in groups.items()]


def setting_entry(config_class: type[RunConfig], name: str) -> str:
    field = next(field for field in dataclasses.fields(config_class) if field.name == name)
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    description = describe(config_class, name)
    notes = [description.help]
    if description.choices:
        notes.append(f"One of {', '.join(map(str, description.choices))}.")
    if description.aliases:
        notes.append(f"Also {', '.join(f'--{alias}' for alias in description.aliases)}.")
    return _entry(f"--{name}={default}", " ".join(notes))


def _entry(flag: str, text: str) -> str:
    lead = f"  {flag} ".ljust(_FLAG_WIDTH)
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * _FLAG_WIDTH) or lead.rstrip()
