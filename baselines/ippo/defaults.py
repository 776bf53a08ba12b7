"""IPPO's settings and presets, and which learner serves which agents under them."""

import dataclasses
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple

from baselines import ppo2
from baselines.common._random_streams import generator
from baselines.common._resolution import resolve
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig
from baselines.common.settings.fields import field_names, setting
from baselines.common.settings.formulas import linear
from baselines.common.spaces import Spaces

_RUN_WIDE = {*field_names(RunConfig), "nsteps"} - {
    *("network", "network_kwargs", "gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards"),
    *("reward_scale", "action_masks", "scale_images", "rescale_actions", "initial_deviation"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, which apply to each agent, with those that tell agents apart."""

    agents_to_optimize: tuple[str, ...] | None = setting(
        None, "Names or patterns such as adversary_*. The other agents are frozen. None: all."
    )
    share_parameters: bool = setting(False, "Agents that are alike in spaces, settings and freezing use one learner.")
    agent_settings: dict[str, Any] = setting(
        {}, "By name or pattern: a dict of PPO2's settings or the network's.", holds_settings=True
    )
    agent_paths: dict[str, Any] = setting(
        {}, "By name or pattern: a checkpoint or model of ippo or ppo2 that the agent starts from.", may_change=True
    )

    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "agent_settings")
    task_presets: ClassVar[Presets] = {}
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
        "*/eprewmean, */eplenmean": "An agent's mean return and length, over the team's last 100 finished episodes.",
        "*/eprewmedian, */eprewmin, */eprewmax, */eprewstd": "Further statistics of those returns.",
        "*/win_rate": "The share of +1 among them, where all are −1, 0 or 1.",
        "*/episodes": "The episodes that the agent has finished.",
        "*/policy_loss, */value_loss, */policy_entropy, */approxkl, */clipfrac, */explained_variance": (
            "PPO2's columns, for the agent's learner."
        ),
        "*/kl, */ent_coef": "PPO2's columns for target_kl and entropy_decay_time.",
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
                raise UsageError(
                    f"agent_settings for {pattern} must be a dict such as {{'lr': 1e-3}}, not {settings!r}."
                )


class LearnerPlan(NamedTuple):
    agents: list[str]
    spaces: Spaces
    config: ppo2.Config
    learns: bool


def matching(pattern: str, agents: Collection[str], setting: str) -> list[str]:
    found = [agent for agent in agents if agent == pattern or fnmatchcase(agent, pattern)]
    if not found:
        raise UsageError(
            f"{setting} names no agent with {pattern!r}.{suggestion(pattern, agents)} They are {', '.join(agents)}."
        )
    return found


def plan_learners(agents: Mapping[str, Spaces], config: Config) -> list[LearnerPlan]:
    patterns = ["*"] if config.agents_to_optimize is None else config.agents_to_optimize
    learning = {agent for pattern in patterns for agent in matching(pattern, agents, "agents_to_optimize")}
    own: dict[str, dict[str, Any]] = {agent: {} for agent in agents}
    for pattern, settings in config.agent_settings.items():
        for name in settings.keys() & _RUN_WIDE:
            raise UsageError(f"{name} belongs to the whole run. Take it out of agent_settings.")
        for agent in matching(pattern, agents, "agent_settings"):
            own[agent] |= settings

    groups: list[tuple[Any, list[str]]] = []
    for agent, spaces in agents.items():
        kind = spaces, own[agent], agent in learning
        alike = [members for other, members in groups if config.share_parameters and other == kind]
        if alike:
            alike[0].append(agent)
        else:
            groups.append((kind, [agent]))
    return [
        LearnerPlan(members, spaces, _learner_config(config, settings, members), learns)
        for (spaces, settings, learns), members in groups
    ]


def _learner_config(config: Config, own: dict[str, Any], members: list[str]) -> ppo2.Config:
    settings = {name: getattr(config, name) for name in field_names(ppo2.Config)}
    settings |= {"preset": "none", "network_kwargs": {} if "network" in own else config.network_kwargs} | own
    seed = int(generator(config.seed or 0, f"agent {members[0]}").integers(2**30))  # or all would start alike
    resolved = resolve(ppo2.Config, settings.pop("network"), None, settings)
    return dataclasses.replace(resolved, seed=seed, num_env=(config.num_env or 1) * len(members))
