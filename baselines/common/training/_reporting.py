"""What a run shows and logs: its summary, its rows and its progress bar."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import optree

from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.records import as_json, missing_object
from baselines.common.environments import OpenEnvironment
from baselines.common.graph.engine import describe_device
from baselines.common.logger import Logger
from baselines.common.protocols import Model
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import is_channel_first
from baselines.common.stepper import Stepper
from baselines.common.training._budget import Budget
from baselines.common.training._tally import Tally
from baselines.common.wrappers import keyword_names

Columns: TypeAlias = Callable[[Tally], Mapping[str, Any]]  # an algorithm's own names for a run's counters


def summary(model: Model, environment: OpenEnvironment, stepper: Stepper, num_envs: int, budget: Budget) -> list[str]:
    config, ranks = model.config, model.ranks
    parts = optree.tree_leaves(model.spaces.observation_parts)
    network = (
        (missing_object(as_json(config.network)) or config.network or "each agent's default")
        if model.layout.size
        else "none"
    )
    normalized = [name for name in ("observations", "rewards") if getattr(config, f"normalize_{name}")]
    return [
        f"Algorithm: {algorithm_name(model)}, preset {config.preset}, seed {config.seed}",
        f"Environment: {environment.name}, {num_envs} on each rank",
        *(f"  {note}" for note in environment.notes),
        *(["  Images are read as channels first"] if any(map(is_channel_first, parts)) else []),
        *(["  Action masks are obeyed"] if stepper.action_masks is not None else []),
        f"Network: {network}, {model.layout.size:,} parameters; normalised: {' and '.join(normalized) or 'nothing'}",
        f"Device: {describe_device(model.engine.gpu)}",
        f"Ranks: {ranks.size}; threads on each: {ranks.host.cores}",
        f"Budget: {budget.describe()}",
    ]


class Reporter:
    def __init__(self, logger: Logger, tally: Tally, columns: Columns | None, config: RunConfig) -> None:
        self._logger, self._tally, self._columns, self._config = logger, tally, columns, config
        self._keywords = self._unseen_keywords = keyword_names(config.info_keywords)
        # Some columns come only in some rows, and a user's keyword must not fill the gaps.
        evaluates = bool(config.eval_interval) or config.eval_env is not None
        self._taken = {name for name in self._keywords if evaluates and name.startswith("eval_")}
        self._last_row = tally.env_steps, tally.seconds

    def write_row(self, statistics: Mapping[str, Any]) -> dict[str, Any]:
        tally = self._tally
        steps, seconds = tally.env_steps - self._last_row[0], tally.seconds - self._last_row[1]
        self._last_row = tally.env_steps, tally.seconds
        # An agent's own score and length are for its algorithm to sum up.
        extras = {
            name: value
            for name, value in tally.mean_extras().items()
            if name in self._keywords or not name.endswith(("/r", "/l"))
        }
        if tally.recent:
            for name in self._unseen_keywords:
                if name not in extras:
                    self._logger.log(f"No episode so far has had info[{name!r}]. Check info_keywords.")
            self._unseen_keywords = []
        row = {
            "env_steps": tally.env_steps,
            "fps": round(steps / seconds),
            "eprewmean": tally.mean_score(),
            "eplenmean": tally.mean_length(),
            **tally.apart_columns(),
            **tally.signals.columns(self._config),
            **(self._columns(tally) if self._columns else {}),
            **statistics,
        }
        self._taken.update(row)
        self._logger.logkvs(row | {"info/" * (name in self._taken) + name: value for name, value in extras.items()})
        return self._logger.dumpkvs()
