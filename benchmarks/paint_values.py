"""The exact action values of AUP's gridworld, which learned ones are compared with."""

from typing import Any

import numpy as np

from baselines.aup.gridworld import CAN, STATES, moved, observation_of
from baselines.common.policies import Inputs


def exact_action_values(model: Any, encoder: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each state that can occur, and the true Q there of an `aup_q` model's policy."""
    states = STATES
    observations, actions = np.array([observation_of(*state) for state in states]), range(model.spaces.action.n)
    cells = [[moved(cell, action) for action in actions] for cell, _ in states]
    following = np.array(
        [
            [states.index((cell, spilled or cell == CAN)) for cell in row]
            for row, (_, spilled) in zip(cells, states, strict=True)
        ]
    )
    surprises = [model.evaluate(Inputs(observations), np.full(len(states), action))[1] for action in actions]
    transitions = np.einsum("as,sat->st", np.exp(-np.array(surprises)), np.eye(len(states))[following])
    rewards, gamma = encoder.encode(observations)[:, model.config.latent_index], model.config.gamma
    rewards = model.reward_normalizer.scaled(rewards) if model.reward_normalizer else rewards
    values = np.linalg.solve(np.eye(len(states)) - gamma * transitions, rewards)
    return observations, rewards[:, None] + gamma * values[following]
