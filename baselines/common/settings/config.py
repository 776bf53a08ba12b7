"""The settings that every algorithm has."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from baselines.common.settings._groups import (
    BudgetSettings,
    CheckpointSettings,
    EnvironmentSettings,
    EvaluationSettings,
    LearningSettings,
    LogSettings,
    MachineSettings,
    VideoSettings,
)
from baselines.common.settings.fields import field_types
from baselines.common.settings.formulas import Schedule, scheduled

__all__ = ["RunConfig"]

OTHER_BUDGETS = ("max_episodes", "max_iters", "max_seconds")  # than total_timesteps
# The groups of RunConfig's settings, by the titles of their sections in --help.
GROUPS = {
    "Learning": LearningSettings,
    "Budget": BudgetSettings,
    "Environment": EnvironmentSettings,
    "Logs": LogSettings,
    "Checkpoints": CheckpointSettings,
    "Evaluation": EvaluationSettings,
    "Videos": VideoSettings,
    "Ranks and devices": MachineSettings,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(
    MachineSettings,
    VideoSettings,
    EvaluationSettings,
    CheckpointSettings,
    LogSettings,
    EnvironmentSettings,
    BudgetSettings,
    LearningSettings,
):
    """The base of each algorithm's Config. Its settings are declared in groups, and their names are flat."""

    # Settings for each family of environments. They beat the defaults, and lose to what the user gives.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # False: each rank takes the whole batches that fit in total_timesteps. True: ranks run until their sum reaches it.
    budget_is_shared: ClassVar[bool] = False

    def level_splits(self, test_levels: int | None = None) -> dict[str, range]:
        """Procgen's levels by their use: "train", "test", and any others that an algorithm has."""
        first = self.test_start_level
        return {"train": self.training_levels(), "test": range(first, first + (test_levels or self.test_levels))}

    def row_is_due(self, updates: int, episodes: range) -> bool:
        """Whether to log a row after this many updates, in the last of which these episodes ended."""
        return updates % self.log_interval == 0

    def rates(self, remaining: float) -> dict[str, float]:
        """The settings that follow a schedule, at this share of the budget left."""
        # A subclass that gives one a new default may well annotate it as a float.
        declared = [field_types(each) for each in type(self).__mro__ if issubclass(each, RunConfig)]
        names = (name for name in declared[0] if any(types.get(name) == Schedule for types in declared))
        return {name: scheduled(getattr(self, name), remaining) for name in names}
