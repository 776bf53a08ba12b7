"""The settings of an auxiliary Q function."""

import dataclasses
from typing import ClassVar

from baselines import ppo2
from baselines.common.errors import UsageError
from baselines.common.settings.config import Presets
from baselines.common.settings.fields import UNUSED, Needs, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with the encoder whose latent is the reward."""

    encoder_path: str | None = setting(None, "A run or checkpoint of aup_encoder.", may_change=True)
    latent_index: int = setting(0, "The dimension of its latent that is the reward.", minimum=0)
    clip_vf: bool = False

    needs: ClassVar[Needs] = {"reward_scale clip_rewards": UNUSED}
    task_presets: ClassVar[Presets] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder_path is None:
            raise UsageError("aup_q needs encoder_path. Train one with --alg=aup_encoder, or let --alg=aup do both.")
        if self.clip_vf:
            raise UsageError("clip_vf would hold Q(s, a) near the old V(s). Drop it.")
