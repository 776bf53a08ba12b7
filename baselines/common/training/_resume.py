"""Finding the checkpoint that a run goes on from, and checking that it is still the same experiment."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from baselines.common._checkpoints.archive import how_to_go_on, newest_good_checkpoint, read_checkpoint
from baselines.common._resolution.records import as_json, missing_object, same_record, settings_record, shown
from baselines.common._resolution.saved import SavedRun
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.settings.config import BUDGETS, RunConfig
from baselines.common.settings.fields import describe, field_types
from baselines.common.settings.formulas import Schedule
from baselines.common.training._directory import RunDirectory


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
