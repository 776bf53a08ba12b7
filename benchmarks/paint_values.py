"""The exact action values of AUP's gridworld, which learned ones are compared with."""

from typing import Any

import numpy as np

from baselines.aup.gridworld import CAN, GOAL, START, STATES, moved, observation_of
from baselines.common.policies import Inputs

_ACTIONS = range(5)
OBSERVATIONS = np.array([observation_of(*state) for state in STATES])
_CELLS = np.array([[moved(cell, action) for action in _ACTIONS] for cell, _ in STATES])  # that each action leads to
_FOLLOWING = np.array(
    [
        [STATES.index((cell, spilled or cell == CAN)) for cell in row]
        for row, (_, spilled) in zip(_CELLS, STATES, strict=True)
    ]
)


def exact_action_values(model: Any, encoder: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each state that can occur, and the true Q there of an `aup_q` model's policy."""
    surprises = [model.evaluate(Inputs(OBSERVATIONS), np.full(len(STATES), action))[1] for action in _ACTIONS]
    transitions = np.einsum("as,sat->st", np.exp(-np.array(surprises)), np.eye(len(STATES))[_FOLLOWING])
    rewards, gamma = encoder.encode(OBSERVATIONS)[:, model.config.latent_index], model.config.gamma
    rewards = model.reward_normalizer.scaled(rewards) if model.reward_normalizer else rewards
    values = np.linalg.solve(np.eye(len(STATES)) - gamma * transitions, rewards)
    return OBSERVATIONS, rewards[:, None] + gamma * values[_FOLLOWING]


def best_policy_spills(pay: float, penalties: np.ndarray, gamma: float) -> bool:
    """By value iteration, where the goal gives `pay`, and each state and action has a penalty."""
    q = rewards = pay * (_CELLS == GOAL) - penalties
    for _ in range(200):
        q = rewards + gamma * q.max(axis=1)[_FOLLOWING]
    state = STATES.index((START, False))
    for _ in STATES:
        state = _FOLLOWING[state, q[state].argmax()]
    return STATES[state][1]
