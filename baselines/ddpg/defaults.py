"""DDPG's settings, whose defaults are the original's, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from baselines import td3
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import Schedule

# As Fujimoto et al. (2018) retuned it: an update at each step, noise on the actions, and no weight decay.
_RETUNED = {
    "network": "mlp",
    "num_hidden": 256,
    "activation": "relu",
    "policy_lr": 1e-3,
    "batch_size": 256,
    "train_freq": 1,
    "gradient_steps": 1,
    "polyak": 0.995,
    "noise_type": "normal_0.1",
    "critic_l2_reg": 0.0,
    "normalize_observations": False,
}

# Each is turned into these, and only these are recorded.
SET_BY_THE_ORIGINALS = {
    "tau": {"polyak"},
    "nb_train_steps": {"gradient_steps"},
    "nb_rollout_steps": {"block_steps", "train_freq"},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(td3.Config):
    """The settings of DDPG, which is TD3 with one critic, no delay and no noise in its targets."""

    num_critics: int = 1
    policy_delay: int = 1
    target_noise: float = 0.0

    lr: Schedule = setting(1e-3, "Adam's learning rate for the critic.", minimum=0, aliases=["critic_lr"])
    policy_lr: Schedule = 1e-4
    batch_size: int = 64
    learning_starts: int = 0
    train_freq: int = 100
    nb_rollout_steps: int | None = setting(
        None, "The original's cycle, in steps of each environment. It sets block_steps and train_freq.", minimum=1
    )
    gradient_steps: int = 50
    nb_train_steps: int | None = setting(None, "The original's name for gradient_steps.", minimum=1)
    log_interval: int = setting(
        20, "Blocks in each row, or epoch.", minimum=1, aliases=["nb_epoch_cycles"], may_change=True
    )
    grad_norm_clipping: float | None = setting(
        None, "Each variable's gradient is clipped to this norm.", above=0, aliases=["clip_norm"]
    )
    polyak: float | None = 0.99
    tau: float | None = setting(None, "The original's setting. Given, it makes polyak 1 − τ.", minimum=0, maximum=1)
    noise_type: str = "adaptive-param_0.2"
    normalize_observations: bool = True
    critic_l2_reg: float = setting(1e-2, "The weight of ½‖w‖² over the critic's hidden kernels.", minimum=0)
    normalize_returns: bool = setting(False, "With popart: the critic learns standardised targets.")
    popart: bool = setting(False, "With normalize_returns: gather those statistics, and preserve Q as they move.")

    needs: ClassVar[Needs] = {"popart": "normalize_returns", "normalize_returns": "popart"}
    network_defaults: ClassVar[Presets] = {}
    model_settings: ClassVar[tuple[str, ...]] = (*td3.Config.model_settings, "normalize_returns", "popart")
    presets: ClassVar[Presets] = {
        **{name: {**_RETUNED, **preset} for name, preset in td3.Config.presets.items()},
        "general": {**_RETUNED, **td3.Config.presets["general"], "normalize_observations": True},
    }
    column_help: ClassVar[ColumnHelp] = {
        **td3.Config.column_help,
        "rollout/*": (
            "The original's scores, lengths, actions and Q of this epoch, and scores of the last 100 episodes."
        ),
        "train/*, total/*, eval/*": "The original's names for the losses, the counters and the evaluation.",
        "obs_rms_*, ret_rms_*": "The mean statistics of the observations, and those of the returns.",
        "reference_*": "Q and the actions, in [−1, 1], on the run's first batch.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau is not None:
            vars(self).update(polyak=1 - self.tau, tau=None)
        if self.nb_train_steps is not None:
            vars(self).update(gradient_steps=self.nb_train_steps, nb_train_steps=None)

    @classmethod
    def _completed(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        older = {name for name in SET_BY_THE_ORIGINALS if given.get(name) is not None}
        for name in older:
            for ours in given.keys() & SET_BY_THE_ORIGINALS[name]:
                raise UsageError(f"{name} is the original's way to set {ours}. Give only one of them.")
        # One half of the original's cycle, with the other from a preset, would learn 50 times too often or too seldom.
        cycle = {"train_freq": cls.train_freq, "gradient_steps": cls.gradient_steps} if older - {"tau"} else {}
        return cycle | dict(given)

    def for_environment(self, spec: Any, num_envs: float) -> Self:
        if (steps := self.nb_rollout_steps) is None:
            return self
        return dataclasses.replace(self, block_steps=steps, train_freq=round(steps * num_envs), nb_rollout_steps=None)
