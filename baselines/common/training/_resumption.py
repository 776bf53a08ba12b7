"""Whether a run may go on from a checkpoint, and what changes if it does."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._resolution.records import as_json, missing_object, same_record, settings_record
from baselines.common.errors import UsageError
from baselines.common.settings.config import OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import describe, field_types
from baselines.common.settings.formulas import Schedule
from baselines.common.training._directory import RunDirectory

_BUDGETS = ("total_timesteps", *OTHER_BUDGETS)
_UNREMARKABLE = ("resume", "log_path", "preset")  # a preset shows in the settings that it brings


def read_latest(directory: RunDirectory) -> dict[str, Any] | None:
    """The checkpoint to go on from, or None where there is nothing yet."""
    if not directory.path.is_dir():
        return None
    directory.claim()
    latest = directory.checkpoints / "latest"
    if not latest.exists():
        if any(directory.checkpoints.glob("[!.]*")):
            raise UsageError(f"{latest} is missing. Copy the checkpoint to go on from to that name, or drop resume.")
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


def accepted_changes(checkpoint: Mapping[str, Any], config: RunConfig, env: Any) -> list[str]:
    """Refuse a difference that would make this another experiment, and describe the other differences."""
    before = {"env": checkpoint["env"], **_flat(checkpoint["settings"])}
    now = {"env": env, **_flat(settings_record(config))}
    refused: list[str] = []
    accepted: list[str] = []
    for name in now:
        if name in before and name not in _UNREMARKABLE and not same_record(before[name], now[name]):
            change = f"{name} was {_shown(before[name])} and is now {_shown(now[name])}"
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


def is_finished(checkpoint: Mapping[str, Any], config: RunConfig) -> bool:
    """Whether the run came to its end, by budget or callback, under the budget that it still has."""
    return checkpoint["run"]["finished"] and all(
        checkpoint["settings"][name] == getattr(config, name) for name in _BUDGETS
    )


def resume_summary(checkpoint: Mapping[str, Any], config: RunConfig, ranks: int, remaining: float) -> list[str]:
    run = checkpoint["run"]
    lines = [
        f"Resuming after update {run['tally']['updates']:,}, at {run['tally']['env_steps']:,} steps; episodes restart"
    ]
    if run["ranks"] != ranks:
        lines.append(f"  ranks were {run['ranks']} and are now {ranks}")
    lines.append(f"  the share of the budget left was {run['remaining']:.4g} and is now {remaining:.4g}")
    earlier_config = dataclasses.replace(config, **{name: checkpoint["settings"][name] for name in _BUDGETS})
    before, now = earlier_config.rates(run["remaining"]), config.rates(remaining)
    return lines + [f"  {name} was {before[name]:.4g} and is now {rate:.4g}" for name, rate in now.items()]


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name != "network_kwargs"} | record["network_kwargs"]


def _shown(recorded: Any) -> Any:
    return missing_object(recorded) or recorded
