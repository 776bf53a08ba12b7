"""Tiny turn-based games whose right answers are known."""

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv


class Nim(AECEnv):
    """Take one or two stones in turn, and win with the last. Leaving a multiple of three wins.

    The mask is in the info. A `fault` breaks the protocol at the second move.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("ann", "bob")

    def __init__(self, stones=(4, 5, 7, 8), fault=None):
        self.stones, self.fault = stones, fault

    def observation_space(self, agent):
        return Discrete(9)

    def action_space(self, agent):
        return Discrete(2, start=1)

    def observe(self, agent):
        return [1, 2] if self.fault == "observation" and self.moves == 2 else self.left

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), "ann"
        self.left, self.moves = self.random.choice(self.stones), 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": [1, self.left > 1]} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return None if self.fault == "lingers" else self._was_dead_step(action)
        assert action <= self.left, "masked"
        self.left, self.moves = self.left - action, self.moves + 1
        fault = self.fault if self.moves == 2 else None
        self.agent_selection = "eve" if fault == "selection" else self.agents[self.moves % len(self.agents)]
        self.terminations = dict.fromkeys(self.agents, not self.left)
        self.rewards = {agent: (not self.left) * (1 if agent == mover else -1) for agent in self.agents}
        self.rewards |= {"ann": np.nan} if fault == "reward" else {}
        self.infos = {agent: {"action_mask": [fault != "mask", self.left > 1 and not fault]} for agent in self.agents}
        self.agents = [] if fault == "vanishes" else self.agents
        return None if self.fault == "unpaid" else self._accumulate_rewards()


def perfect_nim(stones, action_mask):
    return stones % 3 or 1
