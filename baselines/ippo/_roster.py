"""Which learner serves which agents, with what settings."""

import dataclasses
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from baselines import ppo2
from baselines.common._resolution.settings import resolve
from baselines.common._system.random_streams import generator
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names
from baselines.common.spaces import Spaces
from baselines.ippo.defaults import Config

_RUN_WIDE = {*field_names(RunConfig), "nsteps"} - {
    *("network", "network_kwargs", "gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards"),
    *("reward_scale", "action_masks", "scale_images", "rescale_actions", "initial_deviation"),
}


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
