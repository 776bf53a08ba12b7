"""The random agent's settings."""

import dataclasses
from typing import ClassVar

from baselines.common.settings.config import ColumnHelp, Presets, RunConfig
from baselines.common.settings.fields import UNUSED, Needs, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of the random agent, besides those that every algorithm has."""

    block_steps: int = setting(
        100, "Steps in each environment in a block, which is the update that logs and checkpoints count.", minimum=1
    )
    log_interval: int = 100

    needs: ClassVar[Needs] = {"normalize_observations normalize_rewards initial_deviation bootstrap_timeouts": UNUSED}
    presets: ClassVar[Presets] = {"general": {"normalize_observations": False, "normalize_rewards": False}}
    column_help: ClassVar[ColumnHelp] = {"episodes": "The episodes so far, over all ranks."}
