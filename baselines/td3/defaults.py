"""TD3's settings, and their presets."""

import dataclasses
from typing import ClassVar

from baselines.common.off_policy import ContinuousConfig
from baselines.common.settings.config import Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ContinuousConfig):
    """The settings of TD3, besides those that every algorithm has."""

    lr: Schedule = 1e-3
    policy_lr: Schedule = 1e-3
    noise_type: str = "normal_0.1"
    policy_delay: int = setting(2, "Gradient steps of the critics for each of the actor and the targets.", minimum=1)
    target_noise: float = setting(0.2, "σ of the noise on the next action in a target.", minimum=0)
    target_noise_clip: float = setting(0.5, "That noise is clipped to this size.", minimum=0)
    saturation_coef: float = setting(
        0.0, "The weight of a penalty on the actor's squared output before tanh.", minimum=0
    )

    needs: ClassVar[Needs] = {
        "target_noise_clip": "target_noise",
        "initial_deviation": Need("on a deterministic policy. Set noise_type instead", lambda config, _: False),
    }
    search_space: ClassVar[SearchSpace] = {
        **ContinuousConfig.search_space,
        "noise_type": "normal_0.1,normal_0.3,ou_0.2,ou_0.5",
    }
    presets: ClassVar[Presets] = {
        **ContinuousConfig.presets,
        # An actor that outruns its critics follows the immediate reward to a bound, where tanh has no gradient left.
        "general": {
            **ContinuousConfig.presets["general"],
            "policy_lr": 1e-4,
            "saturation_coef": 1e-3,
            "n_step": 3,
            "polyak": 0.98,
            "random_eps": 0.1,
        },
    }
    task_presets: ClassVar[Presets] = {
        "MountainCarContinuous-v0": {"noise_type": "ou_0.5"},
    }
