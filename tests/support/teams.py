"""Tiny PettingZoo environments whose right answers are known."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Each agent earns 1 a step during its own stretch of six steps. "leaver" terminates, and the others time out."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ("stayer", "leaver", "joiner")
    stretches = {"stayer": (0, 6), "leaver": (0, 1), "joiner": (3, 5)}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.buffers = {agent: np.zeros(self.observation_space(agent).shape, np.float32) for agent in self.stretches}

    def observation_space(self, agent):
        return Box(-9, 9, (1 + self.possible_agents.index(agent),))

    def action_space(self, agent):
        return Box(-1, 1, (2,)) if agent == "joiner" else Discrete(3, start=1)

    def observe(self, agents):
        """The same arrays each time, as a simulator's buffers would be."""
        for agent, buffer in self.buffers.items():
            buffer[:] = 1 if agent in agents else 9
        return {agent: self.buffers[agent] for agent in agents}

    def at_work(self):
        return [agent for agent, (start, end) in self.stretches.items() if start <= self.time < end]

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.at_work()
        return self.observe(self.agents), {agent: {"action_mask": [1, 0, 1]} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        assert actions["stayer"] != 2, "masked"
        self.time += 1
        self.agents = self.at_work()
        everyone = {*actions, *self.agents}
        terminated = {agent: agent == "leaver" for agent in everyone}
        truncated = {agent: agent not in self.agents and agent != "leaver" for agent in everyone}
        infos = {agent: {"action_mask": [1, 0, 1]} for agent in everyone}
        return self.observe(everyone), dict.fromkeys(actions, 1.0), terminated, truncated, infos

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)


class Duel(ParallelEnv):
    """One step, in which each agent sees a cue. Naming it wins 1, and missing it loses 1."""

    metadata = {}  # noqa: RUF012

    def __init__(self, agents=("red_0", "red_1", "blue_0")):
        self.possible_agents = list(agents)

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.cues = {agent: int(self.random.integers(2)) for agent in self.agents}
        return self.cues, {agent: {} for agent in self.agents}

    def step(self, actions):
        self.agents, rewards = [], {agent: 2.0 * (actions[agent] == cue) - 1 for agent, cue in self.cues.items()}
        return self.cues, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}
