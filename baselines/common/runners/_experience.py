"""Whole transitions, for rewards that are learned or shaped."""

from typing import NamedTuple, Self

import numpy as np
import optree

from baselines.common.math_util import Tree, joined
from baselines.common.policies import Inputs
from baselines.common.runners._rollout import Steps, as_rows
from baselines.common.spaces import Spaces


class Experience(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs  # observations alone
    actions: np.ndarray  # [rows, …], as the environment took them, flat and counted from zero
    rewards: np.ndarray  # [rows], the environment's, not yet normalised
    next_inputs: Inputs  # at an ending, the episode's last observation
    terminated: np.ndarray  # [rows], the episode ended with no future to value
    dones: np.ndarray  # [rows], it ended for whatever reason
    valid: np.ndarray  # [rows], false for rows that must not be learned from

    @classmethod
    def blank(cls, spaces: Spaces) -> Self:
        """One row of zeros, as the example for a `Learner`."""
        inputs, flags = Inputs(spaces.blank_observations(1)), np.zeros(1, bool)
        actions = spaces.flat_actions(np.zeros((1, *(spaces.action.shape or ())))) * 0
        return cls(inputs, actions, np.zeros(1, np.float32), inputs, flags, flags, flags)


def experience_of(steps: Steps, last_observations: dict[tuple[int, int], Tree], spaces: Spaces) -> Experience:
    """`last_observations` are those of all endings, by step and environment."""
    seen, terminated = steps.inputs.observations, steps.dones.copy()
    following = optree.tree_map(lambda all, last: np.concatenate([all[1:], last[None]]), seen, steps.following[0])
    if last_observations:
        where, lasts = tuple(np.transpose(list(last_observations))), joined(np.stack, last_observations.values())
        for part, last in zip(*map(optree.tree_leaves, (following, lasts)), strict=True):
            part[where] = last
    for place in steps.timeouts:
        terminated[place] = False
    rewards = steps.rewards.astype(np.float32)
    rows = as_rows(
        Experience(Inputs(seen), steps.actions, rewards, Inputs(following), terminated, steps.dones, steps.valid)
    )
    return rows._replace(actions=spaces.flat_actions(spaces.valid_actions(rows.actions)))
