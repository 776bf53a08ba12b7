"""The one place where a Runner meets its environments."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree
from gymnasium.spaces import Space

from baselines.common._random_streams import seed_global_streams
from baselines.common._validation import (
    EnvironmentOutputError,
    as_number,
    checked_batch,
    checker,
    copied,
    in_environment,
)
from baselines.common.environments import Statistics, Wrapping, inner_ids
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, all_finite
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces, model_dtype
from baselines.common.vec_env import VecEnv, endings
from baselines.common.wrappers import Episode, EpisodeCounter, Info, StepTotals

__all__ = ["Stepper", "Transition"]

BAD_ACTION_ADVICE = "Lower the learning rate, or normalise the inputs."


class Transition(NamedTuple):
    """The outcome of one step in N environments. The stepper has the next `observations`."""

    rewards: np.ndarray  # [N]
    dones: np.ndarray  # [N], true at every ending, after which the environment was reset
    timeouts: dict[int, Tree]  # the last observation of each truncated episode, by environment
    infos: Sequence[Info]
    actions: Tree  # [N, …], the policy's own; for a team, by agent


class Counts(NamedTuple):
    """What a stepper has done since it was last asked."""

    steps: int  # in each environment
    num_envs: int = 1
    episodes: Sequence[Episode] = ()  # those that ended
    totals: StepTotals = StepTotals(0, 0.0, 0.0, False)


def obeys_observed_masks(spaces: Spaces, config: RunConfig) -> bool:
    """Whether a Dict observation's "action_mask" forbids actions. The original only read it."""
    return spaces.holds_masks and config.action_masks and not config.as_original


def _cost(info: Info, index: int) -> float:
    """Taking a missing cost for 0 would let any policy pass."""
    if (cost := as_number(info.get("cost"))) is None or not math.isfinite(cost):
        advice = "cost_limit needs a finite number there at every step, even if it is 0."
        raise EnvironmentOutputError('info["cost"] from', f"is {info.get('cost', 'missing')}", advice, index)
    return cost


class Stepper:
    """Steps a VecEnv: clips actions, checks the results, finds time-outs and counts episodes."""

    demonstrations: Any = None  # those that the spaces were taken from, so that they are read only once

    def __init__(self, venv: VecEnv, config: RunConfig, actions: Space | None = None) -> None:
        """`actions` are those of a model that keeps to the range of its data."""
        self.venv, self.num_envs = venv, venv.num_envs
        self.spaces = Spaces(venv.observation_space, venv.action_space)
        self.spaces = self.spaces if actions is None else self.spaces.narrowed_to(actions)
        self._check = checker(self.spaces.observation, venv.num_envs, model_dtype)
        self._check_one = checker(self.spaces.observation, None, model_dtype)
        discounts = None if config.cost_gamma is None else (config.gamma, config.cost_gamma)
        self.episodes = EpisodeCounter(venv.num_envs, venv.reports_episodes, config.info_keywords, discounts)
        self.steps = 0  # in each environment
        self._steps_taken = 0  # by `take_counts`
        self.on_step: Callable[[Transition], None] | None = None
        self.wrapping = Wrapping.of(venv)
        self._config = config
        self.observations: Tree = None  # in a model's dtypes
        self.raw_observations: Tree = None  # as `venv` gave them
        self.action_masks: np.ndarray | None = None  # [N, actions], if there are any
        self.costs: list[float] | None = None if config.limit_on_costs is None else []  # of the latest step

    def reset(self, statistics: Statistics | None = None) -> None:
        """Reset all environments and set `observations`. Wrappers start from any `statistics`."""
        self.wrapping.write(statistics or {}, self.venv)
        self._observe(self.venv.reset())
        self.wrapping.write(statistics or {}, self.venv)  # again, since the reset has changed them
        self.episodes.restart()
        infos, config = self.venv.reset_infos, self._config
        self._masks_in_info = config.action_masks and any("action_mask" in info for info in infos)
        if self._masks_in_info or obeys_observed_masks(self.spaces, config):
            self.action_masks = self._masks(infos)

    def reset_with_seed(self, seed: int) -> None:
        """Environment i gets `seed + i`. The global streams are seeded too, so keep them first."""
        self.venv.seed(seed)
        seed_global_streams(seed)
        self.reset()

    def step(self, actions: Tree) -> Transition:
        """Step every environment with the policy's actions, shaped [N, …] and not yet clipped."""
        self.steps += 1
        for part in actions.values() if self.spaces.agents else (actions,):
            if not all_finite(part):
                self._require_finite(part, "The policy's action for", BAD_ACTION_ADVICE)
        try:
            result = self.venv.step(self.spaces.valid_actions(actions))
            if not self.venv.checks_steps:
                result = checked_batch(result, self.num_envs)
            observations, rewards, dones, infos = result
            reward_list, done_list = rewards.tolist(), dones.tolist()  # lists are faster at this size
            if not math.isfinite(sum(reward_list)):
                self._require_finite(rewards, "The reward from")
            self._observe(observations)
            if self.costs is not None:
                self.costs = [_cost(info, index) for index, info in enumerate(infos)]
            self.episodes.add(self.steps, reward_list, done_list, infos)
            if self.action_masks is not None or self.steps == 1:
                self._update_masks(done_list, infos)
            timeouts = self._timeouts(done_list, infos) if True in done_list else {}
        except EnvironmentOutputError as error:
            error.step = self.steps
            raise
        transition = Transition(rewards, dones, timeouts, infos, actions)
        if self.on_step is not None:
            self.on_step(transition)
        return transition

    def take_counts(self) -> Counts:
        """The steps, finished episodes and totals since the last call."""
        self.wrapping.refresh(self.venv)  # here, since no thread is stepping now
        steps, self._steps_taken = self.steps - self._steps_taken, self.steps
        return Counts(steps, self.num_envs, self.episodes.take(), self.episodes.take_totals())

    def shares_environments_with(self, other: "Stepper") -> bool:
        """Whether any environment that lives in this process is stepped by both."""
        return bool(inner_ids(self.venv) & inner_ids(other.venv))

    def last_observation(self, index: int, infos: Sequence[Info], with_mask: bool = False) -> Tree:
        """A checked copy of the observation with which one environment's episode has just ended."""
        if (last := infos[index].get("terminal_observation")) is None:
            raise UsageError(
                f'Environment {index} ended an episode without info["terminal_observation"]. '
                "Under Gymnasium's same-step autoreset, return copies of a reused array. "
                "bootstrap_timeouts=False treats time-outs as terminations."
            )
        with in_environment(index):
            last = copied(self._check_one(last))
            if with_mask:
                self.last_mask(infos[index])
        batch = optree.tree_map(lambda part: part[None], last)
        self._require_finite(batch, "The last observation{} from", first_index=index)
        return last

    def last_mask(self, info: Info) -> np.ndarray | None:
        """The action mask for a time-out's last observation. An empty one allows everything."""
        if self.action_masks is None:
            return None
        size, given = self.spaces.mask_size, info.get("action_mask", ())
        if not self._masks_in_info:
            given = self.spaces.masks_in(self._check_one(info["terminal_observation"]))
        if not optree.tree_leaves(given):
            return np.ones(size, bool)
        mask = self.spaces.flat_masks(given, 1)[0]
        return mask if mask.any() else np.ones(size, bool)

    def _timeouts(self, dones: list[bool], infos: Sequence[Info]) -> dict[int, Tree]:
        if not self._config.bootstrap_timeouts:
            return {}
        # The original's VecEnvs gave no last observation, so its programs need not give one.
        return {
            index: self.last_observation(index, infos, with_mask=True)
            for index, last, truncated in endings(dones, infos)
            if truncated and not (last is None and self._config.as_original)
        }

    def _observe(self, observations: Tree) -> None:
        checked = self._check(observations)
        if not (
            all_finite(checked) if type(checked) is np.ndarray else all(map(all_finite, optree.tree_leaves(checked)))
        ):
            self._require_finite(checked, "The observation{} from")
        self.raw_observations, self.observations = observations, checked

    def _update_masks(self, dones: list[bool], infos: Sequence[Info]) -> None:
        if self.action_masks is not None:
            reset_infos = self.venv.reset_infos
            self.action_masks = self._masks([reset_infos[i] if done else infos[i] for i, done in enumerate(dones)])
        elif self._config.action_masks and "action_mask" in infos[0]:
            raise UsageError(
                'step() gives info["action_mask"], but reset() gave none for the first action. '
                "Return it from reset() too (a VecEnv: in reset_infos), or set action_masks=False."
            )

    def _require_finite(
        self, batch: Tree, subject: str, advice: str = "Fix the environment.", first_index: int = 0
    ) -> None:
        """The path to the faulty part of `batch` goes into the braces of `subject`."""
        for path, part in zip(*optree.tree_flatten_with_path(batch)[:2], strict=True):
            if not all_finite(part):
                place = np.argwhere(~np.isfinite(part))[0]
                subject = subject.format("".join(f"[{key!r}]" for key in path))
                problem = f"holds {part[tuple(place)]} at its step {self.steps}. {advice}"
                raise NotFiniteError(f"{subject} environment {first_index + place[0]} {problem}")

    def _masks(self, infos: Sequence[Info]) -> np.ndarray:
        if not self._masks_in_info:
            return self.spaces.checked_masks(self.spaces.masks_in(self.observations), self.num_envs)
        masks: list[Any] = [info.get("action_mask") for info in infos]
        try:
            return self.spaces.checked_masks(masks, self.num_envs)
        except EnvironmentOutputError:
            for index, mask in enumerate(masks):  # again one by one, to name the environment
                with in_environment(index):
                    self.spaces.checked_masks(mask, 1)
            raise
