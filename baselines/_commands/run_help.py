"""The two forms of a training command's --help."""

import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from baselines.common._resolution.algorithms import BUILT_IN
from baselines.common._resolution.settings import all_presets
from baselines.common.errors import UsageError
from baselines.common.models import network_options, registered_names
from baselines.common.settings import COMMON_COLUMNS, DEFAULT_TIMESTEPS, help_entry, setting_entry
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names

_OFTEN_USED = ("seed", "num_env", "preset", "network", "log_path", "resume", "load_path", "eval_interval", "verbose")
_ENDING = 'Names take - or _. A schedule is a number or a formula of the budget left: --lr="lambda f: 3e-4 * f".'


def help_text(
    form: str | None, alg: str, env: str, config_class: type[RunConfig], defaults: Mapping[str, object]
) -> str:
    """`form` is the value of --help. `defaults` are the command's own, from its script or from --config."""
    if form not in (None, "all"):
        raise UsageError(f"--help takes no value but all, not {form!r}.")
    sections = (_whole if form else _brief)(alg, env, config_class, defaults)
    ending = _ENDING if form else "--help=all explains every setting, by section, and lists the presets and networks."
    return "\n\n".join([*("\n".join([title, *lines]) for title, lines in sections.items() if lines), ending])


def _brief(alg: str, env: str, config_class: type[RunConfig], defaults: Mapping[str, object]) -> dict[str, list[str]]:
    program, steps = _program(), defaults.get("total_timesteps") or DEFAULT_TIMESTEPS
    main = [name for name in _own(config_class) if name in config_class.search_space]
    others = ", ".join(name for name in _own(config_class) if name not in main)
    whose = (
        f"over all ranks, in {alg}" if config_class.budget_is_shared else "on each rank, so N ranks take N times that"
    )
    return {
        f"usage: {program} [--name=value ...]\n\nExamples:": [
            f"  {program} --alg=ppo2 --env=CartPole-v1 --num_timesteps=1e5",
            f"  {program} --alg=sac --env=my_module:MyEnv-v0",
            f"  mpirun -np 8 {program} --log_path=runs/first --resume",
        ],
        "The budget:": [
            help_entry(f"--num_timesteps={steps}", f"Environment steps {whose}."),
            help_entry("--max_seconds, --max_episodes", "Other limits. The first that is reached ends the run."),
        ],
        "Often used:": [*_choosing(alg, env), *_entries(config_class, _OFTEN_USED)],
        f"The main settings of {alg}, whose defaults a preset may replace:": _entries(config_class, main),
        "Its other settings:": textwrap.wrap(others, 110, initial_indent="  ", subsequent_indent="  "),
    }


def _whole(alg: str, env: str, config_class: type[RunConfig], defaults: Mapping[str, object]) -> dict[str, list[str]]:
    return {
        f"usage: {_program()} [--name=value ...]": [
            *_choosing(alg, env),
            help_entry("--config=FILE", "Run again what a run's config.json records. Other flags win over it."),
            help_entry("--play", "After training, play until Ctrl-C and print each episode's score."),
        ],
        "Set by this command, over the preset and the defaults below:": [
            f"  --{name}={value}" for name, value in defaults.items()
        ],
        f"Settings of {alg}:": _entries(config_class, _own(config_class)),
        **{
            f"{group.__name__.removesuffix('Settings')} settings:": _entries(config_class, field_names(group))
            for group in reversed(RunConfig.__bases__)
        },
        "Presets, of which general serves where no family's applies:": _listed(all_presets(config_class)),
        "What --preset=task adds, by id:": _listed(config_class.task_presets),
        "What baselines.tune searches:": [help_entry(*pair) for pair in config_class.search_space.items()],
        "Columns of the log:": [help_entry(*pair) for pair in {**config_class.column_help, **COMMON_COLUMNS}.items()],
        "Network options with other defaults in this algorithm:": _listed(config_class.network_defaults),
        "Networks and their options:": _listed({name: network_options(name)[0] for name in registered_names()}),
    }


def _choosing(alg: str, env: str) -> list[str]:
    return [
        help_entry(f"--alg={alg}", f"One of {', '.join(BUILT_IN)}, or your own module. Each has its own --help."),
        help_entry(f"--env={env}", "A Gymnasium id, or module:Id to import the module that registers it."),
    ]


def _own(config_class: type[RunConfig]) -> list[str]:
    return [name for name in field_names(config_class) if name not in field_names(RunConfig)]


def _entries(config_class: type[RunConfig], names: Sequence[str]) -> list[str]:
    return [setting_entry(config_class, name) for name in names if name != "comm"]  # only Python can pass one


def _listed(groups: Mapping[str, Mapping[str, object]]) -> list[str]:
    texts = {name: ", ".join(f"{key}={value}" for key, value in group.items()) for name, group in groups.items()}
    return [help_entry(name, text) for name, text in texts.items()]


def _program() -> str:
    specification = getattr(sys.modules["__main__"], "__spec__", None)
    return f"python -m {specification.name}" if specification else Path(sys.argv[0]).name
