"""The one place where a Runner meets its environments."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import optree

from baselines.common._validation import EnvironmentOutputError, blame, checked_batch, fitter, flat_masks, kept
from baselines.common.distributions import make_pdtype
from baselines.common.environments import Statistics, Wrapping, share_environments
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.math_util import Tree, all_finite
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces, model_dtype
from baselines.common.vec_env import DummyVecEnv, VecEnv
from baselines.common.vec_env.vec_env import endings
from baselines.common.wrappers import Episode, EpisodeCounter, Info, StepTotals

__all__ = ["Stepper", "Transition"]

BAD_ACTION_ADVICE = "Lower the learning rate, or normalise the inputs."


class Transition(NamedTuple):
    """The outcome of one step in N environments. What to act on next is the stepper's `observations`."""

    rewards: np.ndarray  # [N]
    dones: np.ndarray  # [N], true at every ending, after which the environment was reset
    timeouts: dict[int, Tree]  # by environment, the last observation of each ending that still has a future
    infos: Sequence[Info]
    actions: Tree  # [N, …], the policy's own; for a team, by agent


class Counts(NamedTuple):
    """What a stepper has done since it was last asked."""

    steps: int  # in each environment
    num_envs: int
    episodes: list[Episode]  # those that ended
    totals: StepTotals


def obeys_observed_masks(spaces: Spaces, config: RunConfig) -> bool:
    """Whether the "action_mask" of a Dict observation forbids actions. To the original it was only an input."""
    return spaces.holds_masks and config.action_masks and not config.as_original


class Stepper:
    """Sends valid actions, refuses what a model cannot take, tells time-outs from endings, and counts."""

    def __init__(self, venv: VecEnv, config: RunConfig) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self.spaces = Spaces(venv.observation_space, venv.action_space)
        self._fit = fitter(self.spaces.observation, venv.num_envs, model_dtype)
        self._fit_one = fitter(self.spaces.observation, None, model_dtype)
        discounts = None if config.cost_gamma is None else (config.gamma, config.cost_gamma)
        self.episodes = EpisodeCounter(venv.num_envs, venv.reports_episodes, config.info_keywords, discounts)
        self.steps = 0  # in each environment
        self._steps_taken = 0  # by `take_counts`
        self.on_step: Callable[[Transition], None] | None = None
        self.wrapping = Wrapping.of(venv)
        self._config = config
        self.observations: Tree = None
        self.action_masks: np.ndarray | None = None  # [N, actions], where the environments give them

    def reset(self, statistics: Statistics | None = None) -> None:
        """Start a new episode in every environment, and set `observations`. Wrappers start from any `statistics`."""
        try:
            self.wrapping.write(statistics or {}, self.venv)
            self._reset()
            self.wrapping.write(statistics or {}, self.venv)  # which the reset has moved
        except EnvironmentOutputError as error:
            error.step = self.steps
            raise

    def step(self, actions: Tree) -> Transition:
        """Step every environment with the policy's own actions, shaped [N, …] and not yet clipped."""
        try:
            transition = self._step(actions)
        except EnvironmentOutputError as error:
            error.step = self.steps
            raise
        if self.on_step is not None:
            self.on_step(transition)
        return transition

    def _reset(self) -> None:
        self.observations = self._checked(self.venv.reset())
        self.episodes.restart()
        reset_infos = self.venv.reset_infos
        self._masks_are_in_info = self._config.action_masks and any("action_mask" in info for info in reset_infos)
        if self._masks_are_in_info or obeys_observed_masks(self.spaces, self._config):
            self._pdtype = make_pdtype(self.spaces.action)
            self.action_masks = self._masks(reset_infos)

    def _step(self, actions: Tree) -> Transition:
        self.steps += 1
        for part in actions.values() if self.spaces.agents else (actions,):
            self._require_finite(part, "The policy's action for", BAD_ACTION_ADVICE)
        result = self.venv.step(self.spaces.valid_actions(actions))
        is_checked = type(self.venv) is DummyVecEnv  # the one whose steps are quick enough for a second check to show
        observations, rewards, dones, infos = result if is_checked else checked_batch(result, self.num_envs)
        rewards = np.asarray(rewards, np.float64)
        reward_list, done_list = rewards.tolist(), dones.tolist()  # lists are several times faster at this size
        if not math.isfinite(sum(reward_list)):
            self._require_finite(rewards, "The reward from")
        self.observations = self._checked(observations)
        self.episodes.add(self.steps, reward_list, done_list, infos)
        if self.action_masks is not None:
            reset_infos = self.venv.reset_infos
            self.action_masks = self._masks([reset_infos[i] if done else infos[i] for i, done in enumerate(done_list)])
        elif self.steps == 1 and self._config.action_masks and "action_mask" in infos[0]:
            raise UsageError(
                'step() gives info["action_mask"], but reset() gave none for the first action. '
                "Return it from reset() too (a VecEnv: in reset_infos), or set action_masks=False."
            )
        timeouts = self._timeouts(done_list, infos) if True in done_list else {}
        return Transition(rewards, dones, timeouts, infos, actions)

    def take_counts(self) -> Counts:
        """The steps, finished episodes and totals since the last call."""
        self.wrapping.refresh(self.venv)  # here, since no thread is stepping now
        steps, self._steps_taken = self.steps - self._steps_taken, self.steps
        return Counts(steps, self.num_envs, self.episodes.take(), self.episodes.take_totals())

    def shares_environments_with(self, other: "Stepper") -> bool:
        """Whether any environment that lives in this process is stepped by both."""
        return share_environments(self.venv, other.venv)

    def last_observation(self, index: int, infos: Sequence[Info], with_mask: bool = False) -> Tree:
        """A checked copy of the observation with which one environment's episode has just ended."""
        if (last := infos[index].get("terminal_observation")) is None:
            raise UsageError(
                f'Environment {index} ended an episode without info["terminal_observation"], which is needed here. '
                "Give it. If the environment reuses one array, which Gymnasium's same-step autoreset overwrites, "
                "return copies or use another mode. bootstrap_timeouts=False takes time-outs for endings."
            )
        try:
            last = kept(self._fit_one(last))
            if with_mask:
                self.last_mask(infos[index])
        except EnvironmentOutputError as error:
            blame(error, index)
            raise
        self._require_finite_parts(last, "last observation", index)
        return last

    def last_mask(self, info: Info) -> np.ndarray | None:
        """The action mask for the last observation of a time-out. If it allows nothing, everything is allowed."""
        if self.action_masks is None:
            return None
        size, given = self._pdtype.size, info.get("action_mask")
        if not self._masks_are_in_info:
            given = self.spaces.masks_in(self._fit_one(info["terminal_observation"]))
        is_given = given is not None and optree.tree_leaves(given)
        mask = flat_masks(given, 1, size, self._pdtype.choice_starts)[0] if is_given else np.zeros(size, bool)
        return mask if mask.any() else np.ones(size, bool)

    def _timeouts(self, dones: list[bool], infos: Sequence[Info]) -> dict[int, Tree]:
        if not self._config.bootstrap_timeouts:
            return {}
        # The original's VecEnvs gave no last observation, and its programs go on taking their time-outs for endings.
        is_strict = not self._config.as_original
        cut = (index for index, last, is_cut in endings(dones, infos) if is_cut and (is_strict or last is not None))
        return {index: self.last_observation(index, infos, with_mask=True) for index in cut}

    def _checked(self, observations: Tree) -> Tree:
        observations = self._fit(observations)
        if type(observations) is not np.ndarray or not all_finite(observations):
            self._require_finite_parts(observations, "observation")
        return observations

    def _require_finite_parts(self, tree: Tree, name: str, index: int | None = None) -> None:
        """`tree` is a batch, or else comes from the environment `index`."""
        if not all(map(all_finite, optree.tree_leaves(tree))):
            for path, part in zip(*optree.tree_flatten_with_path(tree)[:2], strict=True):
                source = f"The {name}{''.join(f'[{key!r}]' for key in path)} from"
                self._require_finite(part if index is None else part[None], source, first_index=index or 0)

    def _require_finite(
        self, batch: np.ndarray, source: str, advice: str = "Mend the environment.", first_index: int = 0
    ) -> None:
        if not all_finite(batch):
            fault = np.argwhere(~np.isfinite(batch))[0]
            index, value = first_index + fault[0], batch[tuple(fault)]
            raise NotFiniteError(f"{source} environment {index} holds {value} at its step {self.steps}. {advice}")

    def _masks(self, infos: Sequence[Info]) -> np.ndarray:
        if not self._masks_are_in_info:
            return self._pdtype.checked_masks(self.spaces.masks_in(self.observations), self.num_envs)
        for index, info in enumerate(infos):
            if "action_mask" not in info:
                raise RunError(f"Environment {index} gave no action mask at its step {self.steps}. Give one always.")
        masks = [info["action_mask"] for info in infos]
        try:
            return self._pdtype.checked_masks(masks, self.num_envs)
        except EnvironmentOutputError as error:
            if error.index is None:
                self._blame_mask(masks)
            raise

    def _blame_mask(self, masks: list[Tree]) -> None:
        for index, mask in enumerate(masks):
            try:
                self._pdtype.checked_masks(mask, 1)
            except EnvironmentOutputError as error:
                error.index = index
                raise error from None
