"""`--help`, written from an algorithm's Config."""

from collections.abc import Mapping
from typing import Any

from baselines.common._resolution.algorithms import BUILT_IN
from baselines.common._resolution.settings import all_presets
from baselines.common.models import network_options, registered_names
from baselines.common.settings import help_entry, setting_entry
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names


def help_text(
    program: str, alg: str, env: str, config_class: type[RunConfig], defaults: Mapping[str, Any] | None = None
) -> str:
    """`defaults` are the command's own, from its script or from --config."""
    shared = [name for name in field_names(RunConfig) if name != "comm"]
    own = [name for name in field_names(config_class) if name not in field_names(RunConfig)]
    sections = {
        f"usage: {program} [--name=value ...]": [
            help_entry(f"--alg={alg}", f"One of {', '.join(BUILT_IN)}, or your own module. Each has its own --help."),
            help_entry(f"--env={env}", "A Gymnasium id, or module:Id to import the module that registers it."),
            help_entry("--config=FILE", "Run again what a run's config.json records. Other flags win over it."),
            help_entry("--play", "After training, play until Ctrl-C and print each episode's score."),
        ],
        "Set by this command, over the preset and the defaults below:": [
            f"  --{name}={value}" for name, value in (defaults or {}).items()
        ],
        f"Settings of {alg}:": [setting_entry(config_class, name) for name in own],
        "Settings of every algorithm:": [setting_entry(config_class, name) for name in shared],
        "Presets, which an id of that family brings:": [
            help_entry(*each) for each in _listed(all_presets(config_class))
        ],
        "Networks and their options:": [
            help_entry(*each) for each in _listed({name: network_options(name)[0] for name in registered_names()})
        ],
    }
    ending = 'Names take - or _. A schedule is a number or a formula of the budget left: --lr="lambda f: 3e-4 * f".'
    return "\n\n".join([*("\n".join([title, *lines]) for title, lines in sections.items() if lines), ending])


def _listed(groups: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str]]:
    return [(name, ", ".join(f"{key}={value}" for key, value in group.items())) for name, group in groups.items()]
