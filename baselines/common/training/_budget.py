"""When a run stops, and how much of it remains."""

import math

from baselines.common.settings.config import RunConfig
from baselines.common.training._tally import Tally, budget_share


class Budget:
    """The first limit that is reached ends the run."""

    def __init__(self, config: RunConfig, batch_by_rank: list[int | None], steps_taken: float) -> None:
        """`batch_by_rank` has each training rank's steps in an update, or None where that varies."""
        self._config, self._ranks = config, len(batch_by_rank)
        sizes = [size for size in batch_by_rank if size]
        self._batch = budget_share(sizes, config.budget_is_shared) if len(sizes) == len(batch_by_rank) else None
        self._steps: float = config.total_timesteps or 0
        if self._steps and self._batch:
            whole = math.ceil if config.budget_is_shared else math.floor
            # Counted from where a resumed run stands, since its batch may have another size now.
            self._updates = max(0 if steps_taken else 1, whole((self._steps - steps_taken) / self._batch))
            self._steps = steps_taken + self._updates * self._batch

    def spent(self, tally: Tally) -> float:
        """The share of the budget that is used up; 1 ends the run."""
        config = self._config
        limits = (
            (tally.budget_steps, self._steps),
            (tally.episodes, config.max_episodes),
            (tally.updates, config.max_iters),
            (tally.seconds, config.max_seconds),
        )
        share = max((used / limit for used, limit in limits if limit), default=1.0)
        return 1.0 if share > 1 - 1e-12 else share  # a mean over ranks gathers rounding

    def describe(self) -> str:
        config, limits = self._config, []
        if self._steps:
            in_all = self._steps if config.budget_is_shared else self._steps * self._ranks
            steps = f"{in_all / self._ranks:,.0f} steps on each rank, {in_all:,.0f} in all"
            if self._batch:
                steps += f", with {self._updates:,} updates to go"
            if self._steps != config.total_timesteps:
                steps += f" (total_timesteps={config.total_timesteps:,} in whole batches)"
            limits.append(steps)
        others = {"episodes": config.max_episodes, "updates": config.max_iters, "seconds": config.max_seconds}
        limits += [f"{limit:,} {unit}" for unit, limit in others.items() if limit]
        return ", or ".join(limits) or "none, so nothing is trained"
