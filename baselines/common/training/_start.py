"""What a run starts from: nothing, the weights in `load_path`, or its own last checkpoint."""

import contextlib
import dataclasses
import functools
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

from baselines.common._checkpoints import (
    differences_from,
    how_to_go_on,
    implied_settings,
    newest_good_checkpoint,
    read_checkpoint,
    read_weights,
)
from baselines.common._files import reporting_damage
from baselines.common._records import (
    NETWORKS,
    OUTPUTS,
    SavedRun,
    as_json,
    environment_record,
    missing_object,
    same_record,
    settings_record,
    shown,
)
from baselines.common._resolution import ConfigType, UnknownSettingError, algorithm_name, resolve
from baselines.common.callbacks import CallbackList
from baselines.common.environments import EnvSource, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.protocols import Model, Stateful
from baselines.common.ranks import Ranks
from baselines.common.settings import EnvironmentSettings, default_of
from baselines.common.settings.config import BUDGETS, OTHER_BUDGETS, RunConfig, Saveable
from baselines.common.settings.fields import describe, field_names, field_types
from baselines.common.settings.formulas import Schedule
from baselines.common.training._checkpointer import RunDirectory
from baselines.common.training._run import Tally

_Method = TypeVar("_Method", bound=Callable[..., object])
# What load_path leaves behind, besides the settings that a resume may change and the paths.
_OF_ONE_RUN = ("seed", "as_original", "resume", "wrappers", "demo_file")
_OF_ONE_TASK = ("env_kwargs", "env_type")
# Whoever gives one of these settings means its wrappers to differ from those of training.
_WRAPPERS_OF = {
    "frame_skip": ("FrameSkip", "MaxAndSkipEnv", "EmulatorMaxAndSkip"),
    "frame_stack": ("FrameStack",),
    "reward_scale": ("RewardScaler",),
    "noop_max": ("NoopResetEnv",),
    "episodic_life": ("EpisodicLifeEnv",),
    "fire_reset": ("FireResetEnv",),
    "clip_rewards": ("ClipRewardEnv",),
}
# Scripts often give these to rank 0 alone, which does the saving.
_OF_THE_FIRST = ("save_path", "save_interval", "checkpoint_seconds", "log_interval", "resume")
_OF_ALL = (*BUDGETS, "eval_interval", "eval_episodes", "test")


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
    recorded = SavedRun.of(checkpoint, config.log_path).completed(type(config))
    before = {"env": checkpoint["env"], **flat_settings(recorded)}
    now = {"env": env, **flat_settings(settings_record(config))}
    refused: list[str] = []
    accepted: list[str] = []
    for name in now:
        if name in before and name not in ("resume", "log_path") and not same_record(before[name], now[name]):
            change = f"{name} was {shown(before[name])} and is now {shown(now[name])}"
            is_moved = name != "demonstrations" or None not in (before[name], now[name])  # and not added or dropped
            (accepted if describe(type(config), name).may_change and is_moved else refused).append(change)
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
        checkpoint["settings"][name] == getattr(config, name) for name in BUDGETS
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
    earlier_config = dataclasses.replace(config, **{name: checkpoint["settings"][name] for name in BUDGETS})
    before, now = earlier_config.rates(run["remaining"]), config.rates(remaining)
    return lines + [f"  {name} was {before[name]:.4g} and is now {rate:.4g}" for name, rate in now.items()]


def flat_settings(settings: Mapping[str, Tree]) -> dict[str, Tree]:
    """As records, with the network's options among them."""
    record = {name: as_json(value) for name, value in settings.items()}  # the first release stored large data
    return record.pop("network_kwargs", {}) | record


def _reporting_damage(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(origin: "StartingPoint", *arguments: object) -> object:
        with reporting_damage(origin.path) if origin.has_weights else contextlib.nullcontext():
            return method(origin, *arguments)

    return cast(_Method, call)


class StartingPoint:
    """Rank 0 reads the file, so every rank must call each method."""

    def __init__(self, config: RunConfig, directory: RunDirectory | None, ranks: Ranks) -> None:
        """Of `config`, only `resume` and `load_path` are read."""
        self._ranks = ranks
        self._resumed: Any = ranks.from_first(lambda: read_latest(directory) if config.resume and directory else None)
        path = None if self._resumed else config.load_path
        self._loaded: Any = ranks.from_first(lambda: read_weights(path) if path else None)
        self.resumes, self.has_weights = bool(self._resumed), bool(self._resumed or self._loaded)
        self.path: Any = directory.checkpoints / "latest" if self._resumed and directory else str(path)
        self._saved: Mapping[str, Tree] = {}
        self._changes: list[str] = []

    @_reporting_damage
    def settings(
        self, config_class: type[ConfigType], network: NetworkLike, source: EnvSource, given: Mapping[str, Any]
    ) -> ConfigType:
        """What is given, over what the checkpoint brings, over the preset."""
        checkpoint, path = self._resumed or self._loaded, given.get("load_path")
        self._given = given = {**given, **({} if network is None else {"network": network})}
        if isinstance(path, Saveable):
            given["load_path"] = repr(path)  # or each generation of a self-play would keep all earlier ones alive
        settings = dict(given)
        if checkpoint and "original" not in checkpoint:
            saved = SavedRun.of(checkpoint, path if self._loaded and path else self.path)
            names = (
                _resumed_names(config_class, given)
                if self._resumed
                else _loaded_names(saved, config_class, source, given)
            )
            # Nobody needs a schedule or a wrapper just to load weights, and a resumed run may do without its callbacks.
            optional = [name for name in ("callbacks", "agent_paths") if name in names]
            if self._loaded and given.get("total_timesteps") == 0:
                optional = [name for name in names if name not in (*NETWORKS, "network_kwargs", "env_kwargs")]
            settings, self._saved = saved.recall(config_class, given, names, optional), saved.settings
        self.recalled = settings.keys() - given.keys()
        try:
            config = resolve(config_class, network, source.under(settings), given, settings)
            if self._loaded and (implied := implied_settings(self._loaded, config, wrapper_normalizes(source.given))):
                self.recalled |= implied.keys() - given.keys()
                settings |= {name: implied[name] for name in implied.keys() & field_names(config) - given.keys()}
                config = resolve(config_class, network, source.under(settings), given, settings)
        except UsageError as error:
            if self._loaded and self._saved and type(error) is not UnknownSettingError:
                raise type(error)(f"{error} From load_path came {self._listed(config_class, settings)}.") from None
            raise
        return config

    def chosen(self, config: RunConfig) -> set[str]:
        """The settings that the user has chosen for this run, as against those that a resume only repeats."""
        repeated = self._saved if self.resumes else {}
        return {
            name
            for name in self._given.keys() & field_names(config)
            if not (name in repeated and same_record(repeated[name], as_json(getattr(config, name))))
        }

    @_reporting_damage
    def seed(self, given: int | None) -> int:
        """A missing one is the resumed run's, or is drawn once for all ranks."""
        drawn = self._resumed["settings"]["seed"] if self._resumed else self._ranks.broadcast(secrets.randbelow(2**30))
        return drawn if given is None else given

    @property
    def updates(self) -> int:
        """Those that the run has made already."""
        with reporting_damage(self.path):
            return int(self._resumed["run"]["tally"]["updates"]) if self._resumed else 0

    @_reporting_damage
    def restore(self, model: Model, runner: Stateful, tally: Tally, callbacks: CallbackList) -> None:
        # Stretches of time whose training no checkpoint kept. Monitor files still have their episodes.
        self.undone: list[list[float]] = []
        if resumed := self._resumed:
            if (was := resumed["algorithm"]) != (now := algorithm_name(model)):
                raise UsageError(f"Cannot resume {model.config.log_path}: alg was {was} and is now {now}.")
            self._changes = self._ranks.from_first(lambda: accepted_changes(resumed, model.config, model.env_record))
            run = resumed["run"]
            model.restore(resumed)
            runner.restore(run["runner"])
            tally.restore(run["tally"])
            callbacks.restore(run.get("callbacks", {}), may_lack="callbacks" in self._given)
            self.undone = [*run["undone"], [run["time"], time.time()]]
        elif self._loaded:
            first_weights = model.theta
            model.restore_weights(self._loaded)
            theta, config = model.theta.copy(), model.config
            settings = () if config.as_original else config.initializes.keys() & self._given.keys()
            for name, part in model.layout.slices.items():
                if name.endswith(tuple(each for setting in settings for each in config.initializes[setting])):
                    theta[part] = first_weights[part]
                    self._changes.append(f"{name} starts afresh, as the settings say")
            model.theta = theta
        model.theta = self._ranks.broadcast(model.theta)

    @_reporting_damage
    def differences(self, model: Model) -> list[str]:
        """How the environment differs from the one that the weights were trained in. Refused unless it is meant."""
        origin, config = self._resumed or self._loaded, model.config
        if not origin or "spaces" not in (state := model.state()):
            return []
        meant = [wrapper for name in self._given for wrapper in _WRAPPERS_OF.get(name, ())]
        differences = differences_from(origin, state, meant=meant)
        if differences and not (config.as_original or "wrappers" in self._given):
            raise UsageError(
                f"The weights in {self.path} would not act here as they learned to. {' '.join(differences)} "
                "Give the wrappers of training, or wrappers=[] to accept the difference."
            )
        return differences_from(origin, state)

    @_reporting_damage
    def is_finished(self, config: RunConfig) -> bool:
        return self.resumes and is_finished(self._resumed, config)

    @_reporting_damage
    def take_summary(self, config: RunConfig, remaining: float, continues_episodes: bool) -> list[str]:
        """Lines for the start of the log. The checkpoint is let go."""
        resumed, loaded, self._resumed, self._loaded = self._resumed, self._loaded, None, None
        lines = resume_summary(resumed, config, self._ranks.size, remaining, continues_episodes) if resumed else []
        if loaded:
            listed = self._listed(type(config), settings_record(config))
            lines = [f"Starting from {config.load_path}" + (f", which implies {listed}" if listed else "")]
        return lines + [f"  {change}" for change in self._changes]

    def _listed(self, config_class: type[RunConfig], settings: Mapping[str, Tree]) -> str:
        names = (name for name in field_names(config_class) if name in self.recalled and name in settings)
        brought = {name: settings[name] for name in names if settings[name] != as_json(default_of(config_class, name))}
        return ", ".join(f"{name}={shown(value)}" for name, value in flat_settings(brought).items())


def _resumed_names(config_class: type[RunConfig], given: Mapping[str, Any]) -> list[str]:
    has_budget = given.get("total_timesteps") is not None or any(map(given.get, OTHER_BUDGETS))
    left_out = (*OUTPUTS, "comm", "mpi_rank_weight", *(BUDGETS if has_budget else ()))
    return [name for name in field_names(config_class) if name not in left_out]


def _loaded_names(
    saved: SavedRun, config_class: type[RunConfig], source: EnvSource, given: Mapping[str, Any]
) -> Collection[str]:
    """A model's own settings and its environment's always come along. So do the others, unless a preset is given."""
    fields = field_names(config_class)
    names = {"network", "network_kwargs", *config_class.model_settings, *config_class.initializes}
    if not given.get("as_original"):
        names |= {*field_names(EnvironmentSettings)} - {"num_env", "num_workers"}
    if saved.is_of(config_class) and given.get("preset") is None:
        names |= {name for name in fields if not (describe(config_class, name).may_change or name.endswith("_path"))}
        names |= {"log_interval", "info_keywords"}
    names -= {*_OF_ONE_RUN, *source.settled_settings}
    names -= set() if same_record(saved.env, environment_record(source)) else {*_OF_ONE_TASK}
    return [name for name in fields if name in names]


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
