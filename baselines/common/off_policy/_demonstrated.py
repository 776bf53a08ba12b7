"""Demonstrations as the first content of a replay."""

import math
import zlib
from typing import Any

import numpy as np

from baselines.common.demonstrations import Demonstrations, RunDemonstrations
from baselines.common.environments import ATARI_FAMILIES, EnvSource
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.off_policy._hindsight import HindsightReplay
from baselines.common.off_policy._replay import Replay
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, wrapper_normalizes
from baselines.common.stepper import Transition
from baselines.common.wrappers import RewardWrapper, class_names, layers

_TWO_SCALES = (
    "so the replay would mix them with the unchanged rewards of the demonstrations. Use reward_scale or "
    "normalize_rewards in place of the wrapper, or make its change inside the environment and record again."
)


class ReplayDemonstrations(RunDemonstrations):
    """Those of one source, if there is one, for a ReplayRunner."""

    def __init__(self, runner: Any, source: Any, episodes: int | None, allow_fewer: bool = False) -> None:
        super().__init__(stepper := runner.stepper, runner.config, source, episodes, allow_fewer)
        self._runner, self._config, self._are_in_statistics = runner, runner.config, False
        self._paid = np.zeros((2, stepper.num_envs))  # the sum and the number of rewards in each running episode
        if source is not None:
            self._checksum = zlib.crc32(np.r_[self.steps.starts, self.steps.rewards].astype(float), self._checksum)
            if "rewards" in wrapper_normalizes(stepper.venv) or _has_reward_wrapper(stepper.venv):
                raise UsageError(f"A wrapper changes the rewards, {_TWO_SCALES}")

    def restore(self, state: int | None) -> None:
        super().restore(state)
        self._are_in_statistics = True

    def add_to(self, replay: Replay) -> list[str]:
        """Put them into a replay, and into the model's statistics. Returns lines for the summary."""
        shown, columns = self.steps, {"actions": self._runner.for_the_replay(self.steps.actions)}
        if shown.rewards is not None:
            columns["rewards"] = self._config.reward_scale * (np.sign if self._clips() else np.asarray)(shown.rewards)
        elif not isinstance(replay, HindsightReplay):
            raise UsageError("A replay needs raw rewards, and these demonstrations have none. Add them, or use bc.")
        rewards = [self._add_episode(replay, shown, number, columns) for number in range(shown.episodes)]
        if len(replay) < (count := sum(map(len, rewards))):
            raise UsageError(
                f"The replay has room for {len(replay):,} of {count:,} demonstrated steps. Raise buffer_size."
            )
        if not self._are_in_statistics:
            self._observe(shown, rewards)
        return self.summary

    def require_unchanged_rewards(self, transition: Transition) -> None:
        """Any other wrapper may change rewards too, which shows when their sum is not the episode's score."""
        if not (stepper := self._runner.stepper).wrapping.layers:
            return
        self._paid += [transition.rewards / self._config.reward_scale, np.ones(stepper.num_envs)]
        for episode in stepper.episodes.finished[-stepper.num_envs :]:
            paid, steps = self._paid[:, episode.env_index]
            is_this_one = episode.step == stepper.steps and episode.length == steps
            if is_this_one and not math.isclose(paid, episode.score, rel_tol=1e-4, abs_tol=1e-3) and not self._clips():
                raise UsageError(f"A wrapper changed rewards of {episode.score:.5g} into {paid:.5g}, {_TWO_SCALES}")
        self._paid[:, transition.dones] = 0

    def _clips(self) -> bool:
        config, env = self._config, self._runner.model.env_record
        family = isinstance(env, str) and EnvSource.of(env, config.env_type, config.env_kwargs).family
        return family in ATARI_FAMILIES and config.clip_rewards is not False

    def _add_episode(self, replay: Replay, shown: Demonstrations, number: int, columns: Tree) -> np.ndarray:
        """Returns the rewards of the steps that it added."""
        rows = np.arange(*shown.starts[number : number + 2])
        inputs, last, terminated = shown.inputs(rows), shown.last_observation(number), shown.terminated[rows[-1]]
        if replay["masks"].shape[1] and inputs.action_masks is None:
            raise UsageError("This environment gives action masks, and the demonstrations have none. Use record.")
        # Nothing is valued after an ending, so any observation serves there, unless its goal is needed.
        if last is not None or (terminated and not isinstance(replay, HindsightReplay)):
            final = take_rows(inputs, slice(-1, None))
            masks = None if final.action_masks is None else np.ones_like(final.action_masks)
            if masks is not None and last is not None and np.any(own := self._runner.stepper.spaces.masks_in(last)):
                masks = own
            inputs = joined(np.concatenate, [inputs, final if last is None else Inputs(last, action_masks=masks)])
        else:
            rows, terminated = rows[:-1], False  # the outcome of the last step is not known
        steps = take_rows(columns, rows)
        if not isinstance(replay, HindsightReplay):
            replay.add_episode(inputs, steps, terminated)
        elif len(rows):
            infos = shown.infos(number)[: len(rows)]
            return replay.add_episode_with_goals(inputs, steps, infos, terminated, shown.ending_is_guessed(number))
        return steps.get("rewards", np.zeros(0))

    def _observe(self, shown: Demonstrations, rewards: list[np.ndarray]) -> None:
        model = self._runner.model
        if model.observation_normalizer is not None:
            for rows in np.split(np.arange(len(shown)), shown.starts[1:-1]):
                for observations in self._runner.observations_to_normalize(shown.inputs(rows).observations):
                    model.observation_normalizer.observe(observations)
            model.observation_normalizer.merge(model.ranks)
        if model.reward_normalizer is not None:
            dones = np.concatenate([np.arange(1, len(each) + 1) == len(each) for each in rewards])
            returns = DiscountedReturns(1, self._config.gamma)(np.concatenate(rewards)[:, None], dones[:, None])
            model.reward_normalizer.observe(returns, model.ranks)


def _has_reward_wrapper(venv: Any) -> bool:
    """Among those in this process. The library's own may stand for `reward_scale` or Atari's clip."""
    chain = [*layers(venv), *layers(getattr(venv.unwrapped, "envs", [None])[0])]
    foreign = (name for layer in chain if not isinstance(layer, RewardWrapper) for name in class_names(layer))
    return not {"RewardWrapper", "VectorRewardWrapper"}.isdisjoint(foreign)
