"""Segments of consecutive steps, out of the shared replay."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import optree

from baselines.common.math_util import take_rows
from baselines.common.off_policy import Replay
from baselines.common.policies import Inputs

__all__ = ["Batch"]


class Batch(NamedTuple):
    """T steps in each of N environments. Every array leads with [T, N]."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray  # where a trace ends before its episode does, with γ·V(s′) added
    discounts: np.ndarray  # γ where the next row is the next step of the same episode, and else 0
    behaviour: np.ndarray  # [T, N, actions], the probabilities of the policy that acted


class SegmentReplay(Replay):
    """A segment is the numbers of T stepped slots of one environment, in the order of time."""

    def newest_segments(self, steps: int, reach: int) -> np.ndarray:
        """[T, N]: one from each environment. `reach` is the most slots that a segment can span."""
        return np.stack([self._segment(head, 0, steps, reach) for head in self._heads], axis=1)

    def random_segments(self, steps: int, reach: int, random: np.random.Generator) -> np.ndarray:
        """The same, but each ends anywhere."""
        segments: list[np.ndarray] = []
        while len(segments) < self._num_envs:
            head, age = self._heads[len(segments)], int(random.random() * -(-self._used // self._num_envs))
            found = self._segment(head, age, steps, reach)
            if len(found) == steps and self._stepped[head - age * self._num_envs]:
                segments.append(found)
        return np.stack(segments, axis=1)

    def inputs_at(self, slots: np.ndarray) -> Inputs:
        """What the policy read there, with the recurrent state that it then had."""
        inputs = self._inputs(slots)
        if not self["states"].shape[1]:
            return inputs
        return inputs._replace(states=self["states"][slots], episode_starts=self["episode_starts"][slots])

    def batch(
        self, segments: np.ndarray, gamma: float, scaled: Callable[..., np.ndarray], value: Callable[..., np.ndarray]
    ) -> Batch:
        """`segments` are [T, N]. `scaled` normalises rewards, and `value` gives V of `Inputs` at the present θ."""
        after, ended = (segments + self._num_envs) % self.size, self["terminated"][segments]
        goes_on = ~ended & (after == np.roll(segments, -1, axis=0))
        goes_on[-1] = False
        rewards = scaled(self["rewards"][segments]).astype(np.float32)
        if (cut := ~goes_on & ~ended).any():  # by a time limit, by a resume, or by the end of the segment
            following = self._inputs(after[cut])
            if self["states"].shape[1]:
                following = following._replace(states=self["next_states"][segments[cut]], episode_starts=ended[cut])
            rewards[cut] += gamma * value(following)
        rows = self.inputs_at(segments.ravel())
        inputs = optree.tree_map(lambda part: part.reshape(*segments.shape, *part.shape[1:]), rows)  # type: ignore[arg-type]
        actions, behaviour = take_rows((self["actions"], self["behaviour"]), segments)
        return Batch(inputs, actions, rewards, np.float32(gamma) * goes_on, behaviour)  # type: ignore[arg-type]

    def _segment(self, head: int, age: int, steps: int, reach: int) -> np.ndarray:
        """Up to `steps` stepped slots, of which none is less than `age` slots before the `head`."""
        slots = (head - np.arange(age, min(age + reach, self.size // self._num_envs)) * self._num_envs) % self.size
        return slots[self._stepped[slots]][:steps][::-1]
