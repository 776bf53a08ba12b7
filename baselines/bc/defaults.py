"""The settings of cloning, and their presets."""

import dataclasses
from typing import ClassVar

from baselines.common.demonstrations import DemonstrationSettings
from baselines.common.models import NetworkLike
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DemonstrationSettings, RunConfig):
    """The settings of cloning, besides those that every algorithm has."""

    lr: Schedule = setting(1e-3, "Adam's learning rate.", minimum=0)
    batch_size: int = setting(64, "Demonstrated steps in each gradient step, over all ranks.", minimum=1)
    gradient_steps: int = setting(100, "An update is as many whole epochs as reach this many steps.", minimum=1)
    ent_coef: float = setting(0.0, "The weight of an entropy bonus.")
    validation_share: float = setting(0.2, "The share of the episodes that is held out.", above=0, maximum=0.9)
    patience: int = setting(
        10, "End after this many updates without a lower validation/loss; 0 never does.", minimum=0, may_change=True
    )
    min_improvement: float = setting(1e-3, "A smaller fall than this does not count, in nats.", minimum=0)
    nsteps: int = setting(
        500, "Steps that the clone plays in each environment at each update, for its score.", minimum=1
    )

    # Cloning learns no values. These two are for the algorithm that goes on from its checkpoint.
    value_network: NetworkLike = setting("copy", "The untrained value network: copy, shared or any network.")
    normalize_rewards: bool = True
    normalize_observations: bool = True
    rescale_actions: bool = True

    needs: ClassVar[Needs] = {
        "reward_scale clip_rewards gamma bootstrap_timeouts": UNUSED,
        "min_improvement": "patience",
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..1e-2",
        "batch_size": "32,64,128,256",
        "ent_coef": "log:1e-5..0.05",
    }
    presets: ClassVar[Presets] = {
        "atari": {"network": "cnn", "lr": 2.5e-4, "normalize_observations": False, "normalize_rewards": False},
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss/neglogp, loss/policy_entropy": "−log π of the demonstrated actions and the entropy, while training.",
        "validation/loss, validation/best_loss": "The loss on the held-out steps, and its lowest value so far.",
    }
