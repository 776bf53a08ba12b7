"""Rollouts of whole episodes: when there are enough, and which of their steps count."""

import numpy as np

from baselines.common.math_util import Tree, take_rows
from baselines.common.runners._rollout import Rollout, as_rows, as_steps


def episode_numbers(rollout: Rollout) -> np.ndarray:
    """[T, N]: 0, 1, … for the steps of each valid episode, in the order of `as_rows`, and −1 for other steps."""
    starts = np.concatenate([np.ones_like(rollout.dones[:1]), rollout.dones[:-1]]) & rollout.valid
    return np.where(rollout.valid, as_steps(np.cumsum(as_rows(starts)) - 1, starts.shape[1]), -1)


def valid_rows(rows: Tree, valid: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The valid rows followed by padding, and weights that are 1 for the first and 0 for the second.

    Graphs are traced for each shape, so the count is rounded up to 4, 5, 6 or 7 times a power of two.
    """
    chosen = np.flatnonzero(valid)
    unit = 1 << max(0, len(chosen).bit_length() - 3)
    padded = np.resize(chosen, max(1, -(-len(chosen) // unit)) * unit)
    weights = (np.arange(len(padded)) < len(chosen)).astype(np.float32)
    return take_rows(rows, padded), weights


class EpisodeQuota:
    """Admits episodes as they start and waits for each to end. Taking the first to end would favour short ones."""

    def __init__(self, starting: np.ndarray, min_steps: int, min_episodes: int) -> None:
        self._steps_wanted, self._episodes_wanted = min_steps, max(1, min_episodes)
        self._admitted = [False] * len(starting)
        self.valid: list[list[bool]] = []
        self.met = False
        self._admit(starting)

    def add(self, dones: np.ndarray) -> bool:
        """Count a step, and say whether the quota is now met."""
        self.valid.append(self._admitted.copy())
        self._steps_wanted -= sum(self._admitted)
        if dones.any():
            self._admit(dones)
            self.met = not any(self._admitted)
        return self.met

    def _admit(self, starting: np.ndarray) -> None:
        for index in np.flatnonzero(starting):
            self._admitted[index] = self._steps_wanted > 0 or self._episodes_wanted > 0
            self._episodes_wanted -= 1
