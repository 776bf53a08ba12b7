"""The settings of a team."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from baselines import ppo2
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import linear


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, which apply to each agent, with those that tell agents apart."""

    agents_to_optimize: tuple[str, ...] | None = setting(
        None, "Names or patterns such as adversary_*. The other agents are frozen. None: all."
    )
    share_parameters: bool = setting(False, "Agents with equal spaces and settings share a model.")
    central_critic: bool = setting(
        False, "Take advantages from a critic of state(), or else of all observations. It turns share_parameters on."
    )
    agent_settings: dict[str, Any] = setting({}, "PPO2's settings, by agent name or pattern.", holds_settings=True)
    agent_paths: dict[str, Any] = setting(
        {}, "The checkpoint to start from, by agent name or pattern.", may_change=True
    )

    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "agent_settings")
    presets: ClassVar[Presets] = {
        "general": {**ppo2.Config.presets["general"], "ent_coef": 0.01, "log_interval": 10},
        "pettingzoo": {
            "value_network": "copy",
            "num_env": 8,
            "nsteps": 125,
            "noptepochs": 8,
            "gamma": 0.9,
            "lr": linear(1e-3),
            "ent_coef": 0.01,
            "normalize_observations": True,
            "normalize_rewards": True,
        },
    }
    column_help: ClassVar[ColumnHelp] = {
        "*/eprewmean, */eplenmean": "An agent's mean return and length in the last 100 episodes.",
        "*/eprewmedian, */eprewmin, */eprewmax, */eprewstd": "Further statistics of those returns.",
        "*/win_rate": "The share of +1 among them, where all are −1, 0 or 1.",
        "*/episodes": "The episodes that the agent has finished.",
        "*/policy_loss, */value_loss, */policy_entropy": "PPO2's loss terms, for the agent.",
        "*/approxkl, */clipfrac, */explained_variance": "PPO2's diagnostics, for the agent.",
        "*/kl, */ent_coef": "PPO2's columns for target_kl and entropy_decay_time.",
        "*/central_value_loss, */central_explained_variance": "With central_critic, those of that critic.",
        "*/gradient_steps, */update_seconds": "The size and the duration of that learner's update.",
        "*/action_sigma, */action_clipped": "The common columns, for an agent with a Box of actions.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("frame_skip", "frame_stack", "frame_size", "grayscale", "wrappers"):
            if getattr(self, name):
                raise UsageError(f"{name} is for one agent's environment. Wrap the ParallelEnv in a factory instead.")
        for pattern, settings in self.agent_settings.items():
            if not isinstance(settings, Mapping):
                raise UsageError(f"agent_settings for {pattern} must be a dict, not {settings!r}.")

    def fitted(self, given: Collection[str], num_envs: float) -> Self:
        config, is_new = super().fitted(given, num_envs), not (self.agent_paths or self.load_path)
        shares = self.central_critic and is_new and "share_parameters" not in given
        return dataclasses.replace(config, share_parameters=True) if shares else config
