"""PettingZoo's ids, and a ParallelEnv as one Gymnasium environment, so that workers and monitors serve it."""

import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from baselines.common._action_parts import choice_sizes, joined_masks
from baselines.common._imports import import_module
from baselines.common._validation import as_number, checked_flag, checked_reward, checker, copied
from baselines.common.environments._games import GameEnv
from baselines.common.errors import RunError, UsageError
from baselines.common.spaces import model_dtype
from baselines.common.vec_env.vec_env import map_leaves
from baselines.common.wrappers import AGENT_SCORES, AnySpace, Info, Observation, Reset, Step, is_named

_MODULE_ID = re.compile(r"\w+(\.\w+)+|[\w.]+:(parallel_)?env")
_STANDARD_ID = re.compile(r"(mpe2|pettingzoo\.(?:atari|butterfly|classic|mpe|sisl))\.([a-z]\w*_v\d+)")


def is_module_id(env_id: str) -> bool:
    """Whether an id names a Python module, as PettingZoo's do, or its function, as in my_game:env."""
    return bool(_MODULE_ID.fullmatch(env_id)) and env_id not in gymnasium.registry


def team_spec(env_id: str) -> EnvSpec:
    """The specification for a module with a `parallel_env`, such as mpe2.simple_spread_v4, or a turn-based `env`."""
    _maker(env_id)  # to refuse a bad id at once
    return EnvSpec(env_id, f"{__name__}:make_team", kwargs={"module": env_id}, order_enforce=False)


def make_team(module: str, **options: object) -> gymnasium.Env:
    """The entry point that `team_spec` names."""
    return as_team(_maker(module)(**options))


def is_standard_team(env_id: str) -> bool:
    """Whether an id has the form of MPE's or PettingZoo's own, which a checkpoint may name."""
    return bool(_STANDARD_ID.fullmatch(env_id))


def _maker(env_id: str) -> Callable[..., Any]:
    if (standard := _STANDARD_ID.fullmatch(env_id)) and standard[1] != "mpe2":
        # From 1.28 on, PettingZoo has a registry, and deprecates the modules of its own tasks.
        package = import_module("pettingzoo", "the environment")
        name = f"{standard[1].partition('.')[2]}/{'-v'.join(standard[2].rsplit('_v', 1))}"
        for kind in ("parallel", "aec"):
            if name in getattr(package, f"{kind}_registry", ()):
                return functools.partial(package.make, kind, name)
    home, _, function = env_id.partition(":")
    names = [function] if function else ["parallel_env", "env"]
    # A checkpoint may name a standard task, so that name is rebuilt as plain, trusted text.
    module = import_module(".".join(standard.groups()) if standard else home, "the environment")
    if not (make := next(filter(callable, (getattr(module, name, None) for name in names)), None)):
        raise UsageError(f"{env_id} is not an environment id: that module has no function {' or '.join(names)}.")
    return make


def as_team(env: Any) -> Any:
    """Wrap a multi-agent environment, and return anything else as it is."""
    if is_named(env, "AECEnv"):
        return GameEnv(env)
    return TeamEnv(env) if is_named(env, "ParallelEnv") else env


class TeamEnv(gymnasium.Env):
    """Observes each possible agent's "observation", whether it is "present", and "action_mask".

    An episode lasts until no agent is left, and its reward is the mean over the possible agents.
    `info["agents"]` has, for each agent that acted or was rewarded, its reward, whether it has
    left, and its last observation if it was truncated.
    """

    gives_state = False  # if so, `info["state"]` is what a central critic sees after each reset and step

    def __init__(self, env: Any) -> None:
        self.team, self.render_mode = env, getattr(env, "render_mode", None)
        self.metadata = {"render_modes": ["human", "rgb_array"]} | dict(getattr(env, "metadata", {}))
        self._names = {agent: str(agent) for agent in env.possible_agents}
        actions = self._actions = {name: env.action_space(agent) for agent, name in self._names.items()}
        self._mask_sizes = {name: sum(choice_sizes(space)) for name, space in actions.items()}
        parts: dict[str, AnySpace] = {}
        for agent, name in self._names.items():
            mask = {"action_mask": MultiBinary(size)} if (size := self._mask_sizes[name]) else {}
            parts[name] = Dict({"observation": env.observation_space(agent), "present": Discrete(2), **mask})
        self._parts, self.observation_space, self.action_space = parts, Dict(parts), Dict(actions)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observations, infos = self.team.reset(seed=seed, options=options)
        self._last = {name: _blank(part["observation"]) for name, part in self._parts.items()}
        self._scores: dict[str, list[float]] = {}
        self._left: set[Hashable] = set()
        return self._observe(observations, infos), {"state": self._state(observations)} if self.gives_state else {}

    def step(self, action: Mapping[str, object]) -> Step:
        acting = self._present
        observations, rewards, terminations, truncations, infos = self.team.step(
            {agent: action[self._names[agent]] for agent in acting}
        )
        outcomes: dict[str, tuple[float, bool, Observation]] = {}
        for agent in [*acting, *(each for each in self._names if each not in acting)]:
            name, reward = self._names[agent], float(checked_reward(rewards.get(agent, 0.0)))
            score, length = self._scores.get(name, (0.0, 0))
            if agent in acting:
                terminated = checked_flag(terminations.get(agent), f"terminations[{agent!r}]")
                truncated = checked_flag(truncations.get(agent), f"truncations[{agent!r}]")
                has_future = truncated and not terminated and agent in observations
                last = self._last_observation(name, observations[agent]) if has_future else None
                has_left = terminated or truncated or agent not in self.team.agents
                outcomes[name], self._scores[name] = (reward, has_left, last), [score + reward, length + 1]
            elif reward:
                outcomes[name], self._scores[name] = (reward, length > 0, None), [score + reward, length]
        # Some environments keep an ended agent in `agents`. It can join again once it has gone.
        self._left = {*self._left, *(each for each in acting if outcomes[self._names[each]][1])} & {*self.team.agents}
        observation, info = self._observe(observations, infos), Info(agents=outcomes)
        costs = [cost for agent in acting if (cost := as_number(infos.get(agent, {}).get("cost"))) is not None]
        info |= {"cost": sum(costs) / len(self._names)} if costs else {}
        if self.gives_state and (self._present or any(last is not None for _, _, last in outcomes.values())):
            info["state"] = self._state(observations)
        info[AGENT_SCORES] = dict(self._scores)
        reward = sum(outcome[0] for outcome in outcomes.values()) / len(self._names)
        return observation, reward, not self._present, False, info

    @functools.cached_property
    def critics_space(self) -> Dict:
        """That of the environment's `state()`, or else of all agents' observations. It resets the environment."""
        self.team.reset(seed=0)
        try:
            shape = np.shape(self.team.state())
        except NotImplementedError:
            return Dict({name: part["observation"] for name, part in self._parts.items()})
        declared = getattr(self.team, "state_space", None)
        return Dict(state=declared if isinstance(declared, gymnasium.Space) else Box(-np.inf, np.inf, shape))

    def render(self) -> Any:
        return self.team.render()

    def close(self) -> None:
        self.team.close()

    def _state(self, observations: Mapping[Hashable, Observation]) -> Observation:
        if self.critics_space.keys() != self._parts.keys():
            return {"state": copied(self.team.state())}
        return {
            name: copied(observations[agent]) if agent in observations else _blank(self._parts[name]["observation"])
            for agent, name in self._names.items()
        }

    def _last_observation(self, name: str, observation: Observation) -> Observation:
        return copied(checker(self._parts[name]["observation"], None, model_dtype, f"[{name!r}]")(observation))

    def _observe(self, observations: Mapping[Hashable, Observation], infos: Mapping[Hashable, Info]) -> Observation:
        """The team's observation. An absent agent keeps its last one, which is not learned from."""
        self._present = [agent for agent in self.team.agents if agent not in self._left]
        for agent in self._present:
            if agent not in self._names or agent not in observations:
                raise RunError(f"Agent {agent!r} has no observation, or is not in possible_agents.")
        joint = {}
        for agent, name in self._names.items():
            present = agent in self._present
            own = self._last[name] = observations[agent] if present else self._last[name]
            joint[name] = {"observation": own, "present": int(present)}
            if self._mask_sizes[name]:
                sources = (own, infos.get(agent)) if present else ()
                masks = (each["action_mask"] for each in sources if isinstance(each, Mapping) and "action_mask" in each)
                mask = joined_masks(self._actions[name], next(masks, True), 1)
                joint[name]["action_mask"] = mask[0].astype(np.int8)
        return joint


def _blank(space: gymnasium.Space) -> Observation:
    return map_leaves(lambda leaf: np.full(leaf.shape, getattr(leaf, "start", 0), leaf.dtype), space)
