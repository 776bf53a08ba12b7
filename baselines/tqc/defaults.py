"""TQC's settings. Its presets are SAC's."""

import dataclasses
from typing import ClassVar

from baselines import sac
from baselines.common.errors import UsageError
from baselines.common.settings.config import Presets
from baselines.common.settings.fields import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(sac.Config):
    """The settings of TQC, besides SAC's."""

    num_quantiles: int = setting(25, "Quantiles of the return that each critic gives.", minimum=1)
    dropped_quantiles: int = setting(2, "The highest quantiles that a target leaves out, for each critic.", minimum=0)

    model_settings: ClassVar[tuple[str, ...]] = (*sac.Config.model_settings, "num_quantiles")
    task_presets: ClassVar[Presets] = {**sac.Config.task_presets, "Hopper-v5": {"dropped_quantiles": 5}}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.num_quantiles:
            raise UsageError(
                f"dropped_quantiles={self.dropped_quantiles} leaves none of num_quantiles={self.num_quantiles}."
            )
