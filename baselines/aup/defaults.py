"""AUP's settings, and their presets."""

import dataclasses
from typing import Any, ClassVar

from baselines import ppo2
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import Need, Needs, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with those of the penalty and of the two earlier stages."""

    noop: int | None = setting(None, "The action that does nothing, as the environment numbers it.")
    aup_coef: float = setting(0.001, "The penalty's first weight.", minimum=0)
    aup_coef_final: float = setting(0.01, "Its last; it grows geometrically.", minimum=0)
    num_q_aux: int | None = setting(None, "How many auxiliary Q functions to draw. None: all.", minimum=1)
    q_aux_path: str | None = setting(None, "A folder of runs or checkpoints of aup_q. None: train them first.")
    encoder_path: str | None = setting(None, "A run or checkpoint of aup_encoder for those. None: train it first.")
    encoder_settings: dict[str, Any] = setting({}, "Settings of aup_encoder, for the first stage.")
    q_settings: dict[str, Any] = setting({}, "Settings of aup_q, for the second stage, over this run's own.")

    needs: ClassVar[Needs] = {
        "encoder_path q_settings": Need("with q_aux_path. Drop one of them", lambda config, _: not config.q_aux_path),
        "encoder_settings": Need(
            "with q_aux_path or encoder_path, which skip that stage. Drop it",
            lambda config, _: not (config.q_aux_path or config.encoder_path),
        ),
    }
    task_presets: ClassVar[Presets] = {}
    presets: ClassVar[Presets] = {
        "procgen": {**ppo2.Config.presets["procgen"], "noop": 4},
        "atari": {**ppo2.Config.presets["atari"], "noop": 0},
        "general": ppo2.Config.presets["general"],
        "classic_control": ppo2.Config.presets["classic_control"],
    }
    column_help: ClassVar[ColumnHelp] = {
        **ppo2.Config.column_help,
        "aup/penalty, aup/coef": "The mean penalty before its weight, and that weight.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noop is None:
            raise UsageError("AUP measures change against doing nothing. Name that action with noop.")
        if (self.aup_coef == 0) != (self.aup_coef_final == 0):
            raise UsageError("A weight cannot grow geometrically from or to 0. Set both aup_coef and aup_coef_final.")

    def rates(self, remaining: float) -> dict[str, float]:
        return super().rates(remaining) | {"aup_coef": self.penalty_weight(remaining)}

    def penalty_weight(self, remaining: float) -> float:
        return self.aup_coef**remaining * self.aup_coef_final ** (1 - remaining)
