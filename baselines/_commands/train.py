"""The command behind `baselines.run` and every `run_atari` and `run_mujoco`."""

import os
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optree

from baselines._commands import reporting_errors, zoo
from baselines.common._checkpoints import read_checkpoint
from baselines.common._files import expanded_path, reporting_damage
from baselines.common._records import OUTPUTS, SavedRun, missing_object, same_record
from baselines.common._resolution import (
    BUILT_IN,
    UnknownSettingError,
    all_presets,
    choose_preset,
    find_algorithm,
    running,
    source_of,
)
from baselines.common._runs import read_json_file
from baselines.common.environments import is_module_id
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.models import network_options, registered_names
from baselines.common.playback import play
from baselines.common.settings import (
    COMMON_COLUMNS,
    DEFAULT_TIMESTEPS,
    default_of,
    help_entry,
    setting_entry,
    split_flags,
    take_text,
    typed_settings,
)
from baselines.common.settings.config import BUDGETS, OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import coerced, field_names, older_spellings
from baselines.common.training import default_directory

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
    whose = "the sum over all ranks" if config_class.budget_is_shared else "the number on each rank"
    return {
        f"usage: {program} [--name=value ...]\n\nExamples:": [
            f"  {program} --alg=ppo2 --env=CartPole-v1 --num_timesteps=1e5",
            f"  {program} --alg=sac --env=my_module:MyEnv-v0",
            f"  mpirun -np 8 {program} --log_path=runs/first --resume",
        ],
        "The budget:": [
            help_entry(f"--num_timesteps={steps}", f"Environment steps. Under MPI, this is {whose}."),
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
            help_entry("--config=FILE", "A run's config.json, or an RL Zoo file such as ppo.yml. Flags win over it."),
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
        "Presets (general applies where no other does):": _listed(all_presets(config_class)),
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


def train_from_command_line(argv: Sequence[str] | None, alg: str, env: Any, **defaults: Any) -> Any:
    """Call an algorithm's `fit` as the flags say, and return the model. The arguments are the script's defaults."""
    with reporting_errors() as ranks:
        flags = split_flags(sys.argv[1:] if argv is None else argv)
        config_path, chosen = take_text(flags, "config"), {name: take_text(flags, name) for name in ("alg", "env")}
        is_script = bool(defaults)
        repeated, saved_given = ranks.from_first(
            lambda: _read_run(config_path, ranks.size, {**flags, **chosen}) if config_path else (None, [])
        )
        saved = repeated or ranks.from_first(lambda: _run_to_resume(flags))
        if saved:
            saved.require(saved.gaps(chosen, chosen))
            alg, env, defaults = saved.alg, saved.env, {}
        usual_alg, alg, env = alg, chosen["alg"] or alg, chosen["env"] or env
        if repeated and ranks.rank == 0 and (names := _imported_names(repeated, alg, env, flags)):
            print(f"{config_path} is a saved command, and imports: {', '.join(names)}", flush=True)
        algorithm = find_algorithm(alg)
        if not (algorithm.Config.needs_environment or chosen["env"] or saved or is_script):
            env = None
        if alg != usual_alg:  # a script's defaults may be for its own algorithm only
            defaults = {name: value for name, value in defaults.items() if name in field_names(algorithm.Config)}
        if "help" in flags:
            if ranks.rank == 0:
                shown = repeated.settings if repeated else defaults
                print(help_text(flags["help"], alg, env, algorithm.Config, shown), flush=True)
            return None

        if flags.get("network", flags.get("policy", defaults.get("network"))) != defaults.get("network"):
            defaults.pop("network_kwargs", None)  # they were meant for another network
        given = typed_settings(flags, algorithm.Config, defaults)
        plays = coerced("play", given.pop("play", False), bool)
        if any(given.get(limit) for limit in OTHER_BUDGETS):
            defaults.pop("total_timesteps", None)
        settings = defaults | given
        if repeated:
            with reporting_damage(repeated.origin, "a run's config.json"):
                settings = _repeating(repeated, saved_given, alg, algorithm.Config, given)
                if saved_given is not None and (chosen["env"] or given.keys() & {*BUDGETS}):
                    settings = _without_preset_values(settings, algorithm.Config, {*given, *saved_given})
        if is_script and not saved and _gets_general_preset(algorithm.Config, env, settings):
            settings["preset"] = "none"  # the original's scripts keep its settings
        if settings.get("resume") and not (settings.get("log_path") or os.environ.get("OPENAI_LOGDIR")):
            raise UsageError("--resume needs --log_path or OPENAI_LOGDIR, to say which run to continue.")
        if settings.get("resume") and not saved and not any(chosen.values()) and ranks.rank == 0:
            print(f"There is no checkpoint to resume from yet, so {alg} starts on {env}.", flush=True)
        # Every rank takes part, since ranks may have been given different flags.
        directory = ranks.broadcast(os.environ.get("OPENAI_LOGDIR") or default_directory(f"{alg}-{env or 'offline'}"))
        settings["log_path"] = settings.get("log_path") or directory
        try:
            with running(algorithm):
                model = algorithm.fit(settings.pop("network", None), env, **settings)
        except UnknownSettingError as error:
            known = [*error.known, *older_spellings(algorithm.Config), "alg", "env", "config", "play", "help"]
            listed = f"--help=all lists the settings of {alg} and the options of each network."
            raise UsageTypeError(f"{UnknownSettingError(error.name, known, '--')} {listed}") from None
    if plays and ranks.rank == 0:
        play(model, env)
    return model


def run_atari(alg: str, **defaults: object) -> object:
    """An algorithm's Atari script. As in the original, it runs 1.1 times a budget of 10M steps."""
    defaults = {"seed": 0, "total_timesteps": 11_000_000} | defaults
    return train_from_command_line(None, alg, "BreakoutNoFrameskip-v4", **defaults)


def run_mujoco(alg: str, **defaults: object) -> object:
    return train_from_command_line(None, alg, "Reacher-v5", **({"seed": 0} | defaults))


def _gets_general_preset(config_class: type[RunConfig], env: str, settings: Mapping[str, Any]) -> bool:
    early = RunConfig(env_type=settings.get("env_type"))
    return not settings.get("preset") and choose_preset(config_class, source_of(env, settings), early)[0] == "general"


def _run_to_resume(flags: Mapping[str, str | None]) -> SavedRun | None:
    """The run that --resume continues, for its algorithm and environment. `fit` reads its other settings."""
    own = typed_settings({name: flags[name] for name in ("resume", "log_path") if name in flags}, RunConfig)
    folder = own.get("log_path") or os.environ.get("OPENAI_LOGDIR")
    if not (folder and own.get("resume") and (latest := Path(folder, "checkpoints", "latest").expanduser()).exists()):
        return None
    with reporting_damage(latest):
        return SavedRun.of(read_checkpoint(latest), latest)


def _read_run(name: str, ranks: int, flags: Mapping[str, str | None]) -> tuple[SavedRun, list[str] | None]:
    """Read a run's config.json, or an entry of the Zoo. The list has the settings that were given to that run."""
    path = expanded_path(name, "config")
    if path.suffix.lower() in (".yml", ".yaml"):
        return zoo.read_entry(path, flags), None
    path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112 (never raises)
    match record := read_json_file(path, str):  # a saved command, trusted as its flags would be
        case {"alg": str(alg), "env": env, "settings": dict(settings)} if isinstance(env, str | None) or missing_object(
            env
        ):
            if record.get("ranks", ranks) != ranks:
                print(f"That run had {record['ranks']} ranks and this one has {ranks}, so results will differ.")
            # A run's own file has every setting of its time, and one that was written by hand only some.
            given = record.get("given", []) if "version" in record else None
            return SavedRun(path, alg, env, settings, record.get("env_kwargs_types")), given
    raise UsageError(f"{path} is missing, or is not a run's config.json with alg, env and settings.")


def _repeating(
    run: SavedRun, saved_given: list[str] | None, alg: str, config_class: type[RunConfig], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The recorded settings, with the given ones in their place. `saved_given` were given to that run."""
    fields = field_names(config_class)
    for name in run.settings:
        if name not in fields:
            advice = suggestion(name, fields) if alg == run.alg else f" It was written by {run.alg}; leave out --alg."
            raise UsageError(f"The --config file sets {name}, which is not a setting of {alg}.{advice}")
    if "preset" in run.settings and given.get("preset", run.settings["preset"]) != run.settings["preset"]:
        raise UsageError("--preset cannot change a rerun, since --config records every setting. Leave out one of them.")
    # A rerun must not write over the run that it repeats, nor upload to wherever that one did.
    left_out = [name for name in fields if name.startswith((*OUTPUTS, "comm", "log_formats", "wandb_"))]
    if run.settings.get("load_path") and saved_given is not None:  # or loaded weights would start afresh this time
        left_out += config_class.initializes.keys() - {*saved_given}
    names = [name for name in fields if name not in left_out and (saved_given is not None or name in run.settings)]
    settings = run.recall(config_class, given, names, optional=())
    if saved_given is not None and settings["preset"] not in ("none", *all_presets(config_class)):
        del settings["preset"]  # it may be gone, but the record has all that it set
    return settings


def _without_preset_values(settings: dict[str, Any], config_class: type[RunConfig], chosen: set[str]) -> dict[str, Any]:
    """Drop the values that came from the preset, so that they can adapt to another environment or budget."""
    if "preset" not in settings:
        return settings
    usual = {name: default_of(config_class, name) for name in field_names(config_class)}
    usual |= all_presets(config_class).get(settings["preset"], {})
    unchosen = usual.keys() - {"preset", *BUDGETS, *chosen}
    return {name: each for name, each in settings.items() if not (name in unchosen and same_record(each, usual[name]))}


def _imported_names(run: SavedRun, alg: str, env: object, flags: Mapping[str, object]) -> list[str]:
    """The code that the record names, where no flag has taken its place."""
    unchanged: Any = {name: value for name, value in run.settings.items() if name not in flags}
    texts: list[object] = optree.tree_leaves(
        unchanged, is_leaf=lambda value: isinstance(value, dict) and "python_object" in value
    )
    names = [text for text in texts if isinstance(text, str) and re.fullmatch(r"[\w.]+:[\w./-]+", text)]
    options = unchanged.get("env_kwargs")
    ids = [run.env if env == run.env else None, unchanged.get("eval_env")]
    names += [text for text in ids if isinstance(text, str) and (":" in text or is_module_id(text))]
    names += [str(options["module"])] if isinstance(options, dict) and "module" in options else []  # a team's
    return [*([alg] if alg == run.alg and alg not in BUILT_IN else []), *dict.fromkeys(names)]
