"""What a run starts from: nothing, the weights in `load_path`, or its own last checkpoint."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Collection, Mapping
from typing import Any

from baselines.common._checkpoints import (
    Checkpoint,
    differences_from,
    implied_settings,
    read_checkpoint,
    read_weights,
    spaces_from_record,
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
from baselines.common._resolution import ConfigType, algorithm_name, resolve
from baselines.common.callbacks import CallbackList
from baselines.common.environments import EnvSource, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.protocols import Model, Stateful
from baselines.common.ranks import Ranks
from baselines.common.settings import default_of
from baselines.common.settings.config import BUDGETS, OTHER_BUDGETS, EnvironmentSettings, RunConfig, Saveable
from baselines.common.settings.fields import describe, field_names, field_types
from baselines.common.settings.formulas import Schedule
from baselines.common.spaces import Spaces
from baselines.common.training._outputs import RunDirectory
from baselines.common.training._run import Tally

# What load_path leaves behind, besides the settings that a resume may change and the paths.
_OF_ONE_RUN = ("seed", "as_original", "resume", "wrappers", "demo_file")
_OF_ONE_TASK = ("env_kwargs", "env_type", "opponent")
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


class StartingPoint:
    """Rank 0 reads the file, so every rank must call each method."""

    def __init__(self, paths: RunConfig, directory: RunDirectory | None, ranks: Ranks) -> None:
        """Of `paths`, only `resume`, `load_path` and how to read that are read."""
        self._ranks, self._path, self._changes = ranks, paths.load_path, list[str]()
        self.checkpoint = ranks.from_first(lambda: _read_latest(directory) if paths.resume and directory else {})
        self.resumes = bool(self.checkpoint)
        if self.resumes:
            self._path = str(directory.checkpoints / "latest") if directory else None
        else:
            self.checkpoint = ranks.from_first(lambda: read_weights(path, paths) if (path := paths.load_path) else {})
        self.seed, self.updates = ranks.broadcast(secrets.randbelow(2**30)), 0  # the seed is for a run that has none
        # Stretches of time whose training no checkpoint kept. Monitor files still have their episodes.
        self.undone: list[list[float]] = []
        if self.resumes:
            with self._reading():
                run, self.seed = self.checkpoint["run"], self.checkpoint["settings"]["seed"]
                self.updates, self.undone = int(run["tally"]["updates"]), [*run["undone"], [run["time"], time.time()]]

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return reporting_damage(self._path) if self.checkpoint else contextlib.nullcontext()

    def settings(
        self, config_class: type[ConfigType], network: NetworkLike, source: EnvSource, given: Mapping[str, Any]
    ) -> ConfigType:
        """What is given, over what the checkpoint brings, over the preset."""
        checkpoint, path = self.checkpoint, given.get("load_path")
        self._given = given = {**given, **({} if network is None else {"network": network})}
        if isinstance(path, Saveable):
            given["load_path"] = repr(path)  # or each generation of a self-play would keep all earlier ones alive
        settings = dict(given)
        with self._reading():
            if checkpoint and "original" not in checkpoint:
                saved = SavedRun.of(checkpoint, self._path)
                names = _names_to_recall(saved, config_class, source, given, self.resumes)
                # Nobody needs a schedule or a wrapper just to load weights, and a resume may do without callbacks.
                optional = [name for name in ("callbacks", "agent_paths") if name in names]
                if not self.resumes and given.get("total_timesteps") == 0:
                    optional = [name for name in names if name not in (*NETWORKS, "network_kwargs", "env_kwargs")]
                settings = saved.recall(config_class, given, names, optional)
            config = resolve(config_class, network, source.under(settings), given, settings)
            if checkpoint and not self.resumes:
                implied = implied_settings(
                    checkpoint, config, wrapper_normalizes(source.given) if source.kind != "none" else ()
                )
                if names := implied.keys() & field_names(config) - given.keys():
                    settings |= {name: implied[name] for name in names}
                    config = resolve(config_class, network, source.under(settings), given, settings)
        self.recalled = settings.keys() - given.keys()
        return config

    def spaces(self) -> Spaces | None:
        with self._reading():
            return spaces_from_record(self.checkpoint["spaces"]) if "spaces" in self.checkpoint else None

    def chosen(self, config: RunConfig) -> set[str]:
        """The settings that the user has chosen for this run, as against those that a resume only repeats."""
        repeated = self.checkpoint["settings"] if self.resumes else {}
        given = self._given.keys() & field_names(config)
        return {name for name in given if not (name in repeated and same_record(repeated[name], getattr(config, name)))}

    def restore(self, model: Model, runner: Stateful, tally: Tally, callbacks: CallbackList) -> bool:
        """Returns whether the run had come to its end, by budget or callback, under the budget that it still has."""
        checkpoint, config, is_finished = self.checkpoint, model.config, False
        with self._reading():
            if self.resumes:
                self._changes = self._ranks.from_first(lambda: _accepted_changes(checkpoint, model))
                run, saved = checkpoint["run"], checkpoint["settings"]
                model.restore(checkpoint)
                runner.restore(run["runner"])
                tally.restore(run["tally"])
                callbacks.restore(run.get("callbacks", {}), may_lack="callbacks" in self._given)
                is_finished = run["finished"] and all(saved[name] == getattr(config, name) for name in BUDGETS)
            elif checkpoint:
                self._load_weights(model)
        model.theta = self._ranks.broadcast(model.theta)
        return is_finished

    def _load_weights(self, model: Model) -> None:
        """A setting such as initial_deviation, if it is given, wins over the weights that it initialises."""
        first_weights, config = model.theta, model.config
        model.restore_weights(self.checkpoint)
        theta, settings = model.theta.copy(), () if config.as_original else config.initializes.keys() & self._given
        for name, part in model.layout.slices.items():
            if name.endswith(tuple(each for setting in settings for each in config.initializes[setting])):
                theta[part] = first_weights[part]
                self._changes.append(f"{name} starts afresh, as the settings say")
        model.theta = theta
        if lacking := self.checkpoint.get("lacking"):
            self._changes.append(f"it goes on without these, which have no equivalent here: {', '.join(lacking)}")

    def differences(self, model: Model) -> list[str]:
        """How the environment differs from the one that the weights were trained in. Refused unless it is meant."""
        if not self.checkpoint or "spaces" not in (state := model.state()):
            return []
        meant = [wrapper for name in self._given for wrapper in _WRAPPERS_OF.get(name, ())]
        with self._reading():
            differences = differences_from(self.checkpoint, state, meant=meant)
            if differences and not (model.config.as_original or "wrappers" in self._given):
                raise UsageError(
                    f"The weights in {self._path} would not act here as they learned to. {' '.join(differences)} "
                    "Give the wrappers of training, or wrappers=[] to accept the difference."
                )
            return differences_from(self.checkpoint, state)

    def summary(self, config: RunConfig, remaining: float, continues_episodes: bool) -> list[str]:
        """Lines for the start of the log."""
        changes, ranks = [f"  {change}" for change in self._changes], self._ranks.size
        if self.resumes:
            with self._reading():
                return _resume_summary(self.checkpoint, config, ranks, remaining, continues_episodes) + changes
        recalled = {name: value for name, value in settings_record(config).items() if name in self.recalled}
        brought = {name: value for name, value in recalled.items() if value != as_json(default_of(type(config), name))}
        listed = ", ".join(f"{name}={shown(value)}" for name, value in _flat(brought).items())
        line = f"Starting from {config.load_path}" + (f", which implies {listed}" if listed else "")
        return [line, *changes] if self.checkpoint else []


def _read_latest(directory: RunDirectory) -> Checkpoint:
    """The checkpoint to go on from, which is empty where there is nothing yet."""
    if directory.path.is_dir():
        directory.lock()
    latest = directory.checkpoints / "latest"
    if not any(directory.checkpoints.glob("[!.]*")):
        return {}
    try:
        checkpoint = read_checkpoint(latest)
    except UsageError as error:
        raise UsageError(f"{error} To go on from another of the run's checkpoints, copy it to {latest}.") from error
    if "run" not in checkpoint:
        raise UsageError(f"{latest} holds a model without the state of a run. Start from it with load_path.")
    return checkpoint


def schedule_samples(config: RunConfig) -> dict[str, list[float]]:
    """Some values of each schedule that is a Python function, since all lambdas have the same name."""
    names = [name for name, kind in field_types(type(config)).items() if kind == Schedule]
    functions = {name: getattr(config, name) for name in names if missing_object(as_json(getattr(config, name)))}
    return {name: [float(function(share)) for share in (1.0, 0.5, 0.1)] for name, function in functions.items()}


def _accepted_changes(checkpoint: Checkpoint, model: Model) -> list[str]:
    """Refuse a difference that would make this another experiment, and describe the other differences."""
    config = model.config
    if (was := checkpoint["algorithm"]) != (alg := algorithm_name(model)):
        raise UsageError(f"Cannot resume {config.log_path}: alg was {was} and is now {alg}.")
    recorded = SavedRun.of(checkpoint, config.log_path).completed(type(config))
    before = {"env": checkpoint["env"], **_flat(recorded)}
    now = {"env": model.env_record, **_flat(settings_record(config))}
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


def _resume_summary(
    checkpoint: Checkpoint, config: RunConfig, ranks: int, remaining: float, continues_episodes: bool
) -> list[str]:
    run, episodes = checkpoint["run"], "go on" if continues_episodes else "restart"
    tally = run["tally"]
    lines = [f"Resuming after update {tally['updates']:,}, at {tally['env_steps']:,} steps; episodes {episodes}"]
    if run["ranks"] != ranks:
        lines.append(f"  ranks were {run['ranks']} and are now {ranks}")
    lines.append(f"  the share of the budget left was {run['remaining']:.4g} and is now {remaining:.4g}")
    earlier_config = dataclasses.replace(config, **{name: checkpoint["settings"][name] for name in BUDGETS})
    before, now = earlier_config.rates(run["remaining"]), config.rates(remaining)
    changed = {name: rate for name, rate in now.items() if rate != before[name]}
    return lines + [f"  {name} was {before[name]:.4g} and is now {rate:.4g}" for name, rate in changed.items()]


def _flat(settings: Mapping[str, Tree]) -> dict[str, Tree]:
    """As records, with the network's options among them."""
    record = {name: as_json(value) for name, value in settings.items()}  # the first release stored large data
    return record.pop("network_kwargs", {}) | record


def _names_to_recall(
    saved: SavedRun, config_class: type[RunConfig], source: EnvSource, given: Mapping[str, Any], resumes: bool
) -> Collection[str]:
    fields = field_names(config_class)
    if resumes:
        has_budget = given.get("total_timesteps") is not None or any(map(given.get, OTHER_BUDGETS))
        left_out = (*OUTPUTS, "comm", "mpi_rank_weight", *(BUDGETS if has_budget else ()))
        return [name for name in fields if name not in left_out]
    # load_path brings the model's settings and the environment's. It brings the others too, unless a preset is given.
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
    own = {name: getattr(config, name) for name in (*_OF_THE_FIRST, *_OF_ALL)}
    first, *others = ranks.gather(own | {"eval_env": "unset" if config.eval_env is None else "set"})
    for rank, other in enumerate(others, start=1):
        for name in (*_OF_ALL, "eval_env"):
            if other[name] != first[name]:
                raise UsageError(f"{name} is {first[name]} on rank 0 and {other[name]} on rank {rank}. Give one value.")
    taken: dict[str, Tree] = {name: first[name] for name in _OF_THE_FIRST}
    return dataclasses.replace(config, **taken)
