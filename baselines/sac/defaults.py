"""SAC's settings, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from baselines.common.off_policy import ContinuousConfig
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ContinuousConfig):
    """The settings of SAC, besides those that every algorithm has."""

    alpha: float = setting(1.0, "α, the weight of entropy, or its initial value if tuned.", above=0)
    tune_alpha: bool = setting(True, "Tune α so that the policy's entropy meets its target.")
    alpha_lr: Schedule = setting(3e-4, "Adam's learning rate for log α.", minimum=0)
    target_entropy: float | None = setting(None, "Of actions in [−1, 1]. None: minus the number of actions.")

    use_sde: bool = setting(False, "gSDE: explore smoothly, by noise that depends on the state.")
    sde_sample_freq: int = setting(32, "gSDE: steps between draws of the noise.", minimum=1)
    sde_log_deviation: float = setting(-3.0, "gSDE: the first log σ of that function's weights.")

    model_settings: ClassVar[tuple[str, ...]] = (*ContinuousConfig.model_settings, "alpha", "tune_alpha", "use_sde")
    initializes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "initial_deviation": ("pi/spread/w", "pi/spread/b"),
        "sde_log_deviation": ("pi/sde_logstd",),
        "alpha": ("log_alpha",),
    }
    holds_cost_limit: ClassVar[bool] = True
    needs: ClassVar[Needs] = {
        "cost_limit": Need(
            "with her or demonstrations. Drop those", lambda config, _: not config.her and config.demonstrations is None
        ),
        "alpha_lr target_entropy": "tune_alpha",
        "sde_sample_freq sde_log_deviation": "use_sde",
        "initial_deviation": Need("with use_sde. Set sde_log_deviation instead", lambda config, _: not config.use_sde),
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"lr": 1e-3, "alpha_lr": 1e-3, "learning_starts": 5000},
        "general": {**ContinuousConfig.presets["general"], "alpha": 0.1, "alpha_lr": 1e-3},
    }
    column_help: ClassVar[ColumnHelp] = {
        **ContinuousConfig.column_help,
        "loss/alpha, loss/policy_entropy": "α, and the mean of −log π for actions in [−1, 1].",
    }

    def rate_name(self, variable: str) -> str:
        return "alpha_lr" if variable == "pi/log_alpha" else super().rate_name(variable)
