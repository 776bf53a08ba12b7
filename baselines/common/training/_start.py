"""What a run starts from: nothing, the weights in `load_path`, or its own last checkpoint."""

import contextlib
import dataclasses
import functools
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from baselines.common._checkpoints.archive import how_to_go_on, newest_good_checkpoint, read_checkpoint
from baselines.common._checkpoints.differences import differences_from
from baselines.common._checkpoints.weights import implied_settings, read_weights
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.records import as_json, missing_object, same_record, settings_record, shown
from baselines.common._resolution.settings import ConfigType, UnknownSettingError, all_presets, resolve
from baselines.common._system.archives import blaming_file
from baselines.common._system.random_streams import generator
from baselines.common.environments import EnvSource
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.policy_model import wrapper_normalizes
from baselines.common.protocols import Model, Stateful
from baselines.common.ranks import Ranks
from baselines.common.settings.config import OTHER_BUDGETS, RunConfig, Saveable
from baselines.common.settings.fields import describe, field_names, field_types
from baselines.common.settings.formulas import Schedule
from baselines.common.training._directory import RunDirectory
from baselines.common.training._inheritance import inherited_settings
from baselines.common.training._tally import Tally

_Method = TypeVar("_Method", bound=Callable[..., object])
_BUDGETS = ("total_timesteps", *OTHER_BUDGETS)
_UNREMARKABLE = ("resume", "log_path", "preset")  # a preset shows in the settings that it brings
# Scripts often give these to rank 0 alone, which does the saving.
_OF_THE_FIRST = ("save_path", "save_interval", "checkpoint_seconds", "log_interval", "resume")
_OF_ALL = ("total_timesteps", *OTHER_BUDGETS, "eval_interval", "eval_episodes", "test")


def _blaming_the_file(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(origin: "StartingPoint", *arguments: object) -> object:
        with blaming_file(origin.path) if origin.has_weights else contextlib.nullcontext():
            return method(origin, *arguments)

    return cast(_Method, call)


class StartingPoint:
    """Rank 0 reads the file, so every rank must call each method."""

    def __init__(self, config: RunConfig, env: Any, directory: RunDirectory | None, ranks: Ranks) -> None:
        self._ranks = ranks
        self._resumed: Any = ranks.from_first(lambda: read_latest(directory) if config.resume and directory else None)
        path = None if self._resumed else config.load_path
        self._loaded: Any = ranks.from_first(lambda: read_weights(path) if path else None)
        self.resumes, self.has_weights = bool(self._resumed), bool(self._resumed or self._loaded)
        self.path = directory.checkpoints / "latest" if self._resumed and directory else str(path)
        self._read(config, env)

    @_blaming_the_file
    def _read(self, config: RunConfig, env: Any) -> None:
        self.implied_settings: dict[str, Tree] = self._resumed["run"]["implied_settings"] if self._resumed else {}
        # Stretches of time whose training no checkpoint kept. Monitor files still have their episodes.
        run = self._resumed["run"] if self._resumed else None
        self.undone: list[list[float]] = [*run["undone"], [run["time"], time.time()]] if run else []
        self._wrapped = wrapper_normalizes(env) or None
        # A resume is given the same settings as the start was, so it must fill in the same ones.
        self.inherits = run.get("inherits", False) if run else bool(self._loaded and "original" not in self._loaded)
        self._brought: dict[str, Tree] = {}
        if self._loaded:
            implied = implied_settings(self._loaded, config, self._wrapped)
            self.implied_settings = {name: implied[name] for name in field_names(config) if name in implied}

    @_blaming_the_file
    def settings(
        self, config_class: type[ConfigType], network: NetworkLike, source: EnvSource, given: Mapping[str, Any]
    ) -> ConfigType:
        """What is given, over what the checkpoint brings, over the preset."""
        brought: dict[str, Tree] = {}
        if self.inherits:
            brought = inherited_settings(config_class, self._resumed or self._loaded, network, given)
            network = brought.pop("network")
            for name in sorted(self._wrapped or ()):
                brought[f"normalize_{name}"] = False  # the user's VecNormalize takes the statistics
        settings = brought | self.implied_settings | dict(given)
        if self.inherits:
            settings["network_kwargs"] = brought["network_kwargs"] | given.get("network_kwargs", {})
        if isinstance(model := settings.get("load_path"), Saveable):
            settings["load_path"] = repr(model)  # or each generation of a self-play would keep all earlier ones alive
        general = all_presets(config_class)["general"] if given.get("preset") == "general" else {}
        self._brought = {
            name: settings[name] for name in brought if name not in given and (settings[name] or general.get(name))
        }
        try:
            return resolve(config_class, network, source, settings)
        except UsageError as error:
            if self.inherits and type(error) is not UnknownSettingError:
                raise type(error)(f"{error} From load_path came {_listed(self._brought) or 'the network'}.") from None
            raise

    @_blaming_the_file
    def differences(self, model: Model) -> list[str]:
        """How the environment differs from the one that the weights were trained in."""
        origin = self._resumed or self._loaded
        return differences_from(origin, model.state()) if origin and "spaces" in model.state() else []

    @_blaming_the_file
    def seeds(self, given: int | None) -> tuple[int, int]:
        """The run's, and its environments'. A missing seed is the resumed run's, or is drawn once for all ranks."""
        resumed = self._resumed
        drawn = resumed["settings"]["seed"] if resumed else self._ranks.broadcast(secrets.randbelow(2**30))
        seed = drawn if given is None else given
        if resumed and (updates := resumed["run"]["tally"]["updates"]):
            return seed, int(generator(seed, "environments", updates).integers(2**30))  # or the first episodes recur
        return seed, seed

    @_blaming_the_file
    def restore(self, model: Model, runner: Stateful, tally: Tally) -> None:
        if resumed := self._resumed:
            if (was := resumed["algorithm"]) != (now := algorithm_name(model)):
                raise UsageError(f"Cannot resume {model.config.log_path}: alg was {was} and is now {now}.")
            self._changes = self._ranks.from_first(lambda: accepted_changes(resumed, model.config, model.env_record))
            model.restore(resumed)
            runner.restore(resumed["run"]["runner"])
            tally.restore(resumed["run"]["tally"])
        elif self._loaded:
            model.restore_weights(self._loaded)
        model.theta = self._ranks.broadcast(model.theta)

    @_blaming_the_file
    def is_finished(self, config: RunConfig) -> bool:
        return self.resumes and is_finished(self._resumed, config)

    @_blaming_the_file
    def take_summary(self, config: RunConfig, remaining: float, continues_episodes: bool) -> list[str]:
        """Lines for the start of the log. The checkpoint is let go."""
        resumed, loaded, self._resumed, self._loaded = self._resumed, self._loaded, None, None
        if resumed:
            return [
                *resume_summary(resumed, config, self._ranks.size, remaining, continues_episodes),
                *(f"  {change}" for change in self._changes),
            ]
        if not loaded:
            return []
        implied = {name: value for name, value in self.implied_settings.items() if getattr(config, name) == value}
        listed = _listed(self._brought | implied)
        return [f"Starting from {config.load_path}" + (f", which implies {listed}" if listed else "")]


def _listed(settings: Mapping[str, Tree]) -> str:
    flat = _flat({"network_kwargs": {}, **settings})
    return ", ".join(f"{name}={shown(value)}" for name, value in flat.items())


def read_latest(directory: RunDirectory) -> dict[str, Tree] | None:
    """The checkpoint to go on from, or None where there is nothing yet."""
    if not directory.path.is_dir():
        return None
    directory.claim()
    latest = directory.checkpoints / "latest"
    if not latest.exists():
        if any(directory.checkpoints.glob("[!.]*")):
            good = newest_good_checkpoint(directory.checkpoints)
            raise UsageError(f"{latest} is missing. {how_to_go_on(good) if good else 'Drop resume, to start afresh.'}")
        return None
    checkpoint = read_checkpoint(latest)
    if "run" not in checkpoint:
        raise UsageError(f"{latest} holds a model without the state of a run. Start from it with load_path.")
    return checkpoint


def schedule_samples(config: RunConfig) -> dict[str, list[float]]:
    """Some values of each schedule that is a Python function, since all lambdas have the same name."""
    names = [name for name, kind in field_types(type(config)).items() if kind == Schedule]
    functions = {name: getattr(config, name) for name in names if missing_object(as_json(getattr(config, name)))}
    return {name: [float(function(share)) for share in (1.0, 0.5, 0.1)] for name, function in functions.items()}


def accepted_changes(checkpoint: Mapping[str, Tree], config: RunConfig, env: Any) -> list[str]:
    """Refuse a difference that would make this another experiment, and describe the other differences."""
    # A setting that is newer than the run stood at its default.
    defaults = {
        name: as_json(getattr(type(config), name)) for name in field_names(config) if hasattr(type(config), name)
    }
    before = {**defaults, "env": checkpoint["env"], **_flat(checkpoint["settings"])}
    now = {"env": env, **_flat(settings_record(config))}
    refused: list[str] = []
    accepted: list[str] = []
    for name in now:
        if name in before and name not in _UNREMARKABLE and not same_record(before[name], now[name]):
            change = f"{name} was {shown(before[name])} and is now {shown(now[name])}"
            (accepted if describe(type(config), name).may_change else refused).append(change)
    for name, values in schedule_samples(config).items():
        if (earlier := checkpoint["run"]["schedules"].get(name, values)) != values:
            refused.append(f"{name} at f = 1, 0.5 and 0.1 was {earlier} and is now {values}")
    if refused:
        raise UsageError(
            f"Cannot resume {config.log_path}: {'; '.join(refused)}. "
            "Give the same settings, or start a new run from its weights with load_path."
        )
    return accepted


def is_finished(checkpoint: Mapping[str, Tree], config: RunConfig) -> bool:
    """Whether the run came to its end, by budget or callback, under the budget that it still has."""
    return checkpoint["run"]["finished"] and all(
        checkpoint["settings"][name] == getattr(config, name) for name in _BUDGETS
    )


def resume_summary(
    checkpoint: Mapping[str, Tree], config: RunConfig, ranks: int, remaining: float, continues_episodes: bool
) -> list[str]:
    run, episodes = checkpoint["run"], "go on" if continues_episodes else "restart"
    tally = run["tally"]
    lines = [f"Resuming after update {tally['updates']:,}, at {tally['env_steps']:,} steps; episodes {episodes}"]
    if run["ranks"] != ranks:
        lines.append(f"  ranks were {run['ranks']} and are now {ranks}")
    lines.append(f"  the share of the budget left was {run['remaining']:.4g} and is now {remaining:.4g}")
    earlier_config = dataclasses.replace(config, **{name: checkpoint["settings"][name] for name in _BUDGETS})
    before, now = earlier_config.rates(run["remaining"]), config.rates(remaining)
    return lines + [f"  {name} was {before[name]:.4g} and is now {rate:.4g}" for name, rate in now.items()]


def _flat(settings: Mapping[str, Tree]) -> dict[str, Tree]:
    record = {name: as_json(value) for name, value in settings.items()}  # the first release stored large data
    return record["network_kwargs"] | {name: value for name, value in record.items() if name != "network_kwargs"}


def settings_of_all_ranks(config: ConfigType, ranks: Ranks) -> ConfigType:
    """Take rank 0's settings for saving, and refuse budgets that differ. Every rank must call it."""
    if ranks.size == 1:
        return config
    own = {name: getattr(config, name) for name in (*_OF_THE_FIRST, *_OF_ALL)}
    first, *others = ranks.gather(own | {"eval_env": "unset" if config.eval_env is None else "set"})
    for rank, other in enumerate(others, start=1):
        for name in (*_OF_ALL, "eval_env"):
            if other[name] != first[name]:
                raise UsageError(f"{name} is {first[name]} on rank 0 and {other[name]} on rank {rank}. Give one value.")
    taken: dict[str, Tree] = {name: first[name] for name in _OF_THE_FIRST}
    return dataclasses.replace(config, **taken)
