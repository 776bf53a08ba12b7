"""Steps as named rows, in the environment's own dtypes, and the random policy that can take them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from baselines.common._system.random_streams import generator
from baselines.common.errors import UsageError
from baselines.common.stepper import Stepper
from baselines.common.vec_env import VecEnvWrapper
from baselines.common.vec_env.vec_env import StepResult
from baselines.common.wrappers import raw_reward


class TransitionRecorder(VecEnvWrapper):
    """Keeps the latest step as `rows`. It sits beneath the stepper, which rounds observations to float32."""

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper.venv)
        self._accessors, spaces, _ = optree.tree_flatten_with_accessor(stepper.spaces.observation_parts)
        self._suffixes = ["".join(f"/{key}" for key in accessor.path) for accessor in self._accessors]
        self._dtypes = [space.dtype for space in spaces]
        self.parts = self._named("obs", spaces)
        self.rows: dict[str, np.ndarray] = {}

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._observations = self._copied(observations)
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions: Any = optree.tree_map(np.array, actions)  # an environment may change its own in place
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = result = self.venv.step_wait()
        following, dones = self._copied(observations), np.asarray(dones, bool)
        for index in np.flatnonzero(dones):
            if "terminal_observation" not in infos[index]:
                raise UsageError(
                    'The environment ended an episode without info["terminal_observation"], so next_obs is unknown. '
                    "Pass an id, a factory or a VecEnv that gives it."
                )
            for part, last in zip(following, self._copied(infos[index]["terminal_observation"]), strict=True):
                part[index] = last
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        raw_rewards = list(map(raw_reward, rewards, infos))
        self.rows = {
            **self._named("obs", self._observations),
            **self._of_agents(infos),
            "rewards": np.array(raw_rewards, np.float64),
            "terminated": dones & ~truncated,
            "truncated": truncated,
            **self._named("next_obs", following),
        }
        self._observations = self._copied(observations)
        return result

    def _of_agents(self, infos: list[dict[str, Any]]) -> dict[str, np.ndarray]:
        """The actions. For a team they are by agent, and so are rewards, which are 0 where it was absent."""
        if not isinstance(self._actions, dict):
            return {"actions": self._actions}
        rows = {f"actions/{agent}": actions for agent, actions in self._actions.items()}
        for agent in self._actions:
            rows[f"rewards/{agent}"] = np.array([info["agents"].get(agent, [0.0])[0] for info in infos])
        return rows

    def _copied(self, observation: Any) -> list[np.ndarray]:
        return [np.array(take(observation), dtype) for take, dtype in zip(self._accessors, self._dtypes, strict=True)]

    def _named(self, name: str, parts: list[Any]) -> dict[str, Any]:
        return {name + suffix: part for suffix, part in zip(self._suffixes, parts, strict=True)}


def start_randomly(stepper: Stepper, seed: int) -> Callable[[], object]:
    """Like `Evaluator.start`, with the action space's own samples, or uniform ones among the allowed actions."""
    whole: Any = copy.deepcopy(stepper.spaces.action)  # seeding the user's own would change it
    random = generator(seed, "random actions")
    whole.seed(int(random.integers(2**30)))
    stepper.venv.seed(seed)
    stepper.reset()

    def draw(space: Any, masks: np.ndarray | None) -> np.ndarray:
        if masks is None:  # a stepper takes actions that count from zero
            return np.array([space.sample() for _ in range(stepper.num_envs)]) - getattr(space, "start", 0)
        ends = np.cumsum(space.nvec if hasattr(space, "nvec") else [space.n])
        lots = np.split(np.where(masks, random.random(masks.shape), -1), ends[:-1], axis=1)
        return np.stack([choice.argmax(axis=1) for choice in lots], axis=1)

    def step() -> object:
        if not stepper.spaces.agents:
            return stepper.step(draw(whole, stepper.action_masks))
        return stepper.step(
            {agent: draw(whole[agent], own.get("action_mask")) for agent, own in stepper.observations.items()}
        )

    return step
