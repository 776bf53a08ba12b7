"""Exploring by noise on the weights (Plappert et al. 2018)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baselines.common.math_util import Tree, take_rows
from baselines.common.policy_model import PolicyModel

_SCALE_STEP = 1.01


class ParameterNoise:
    """Each episode has its own perturbed weights. The noise's scale adapts to how much it changes the actions."""

    def __init__(self, model: PolicyModel[Any], variables: Sequence[str], scale: float) -> None:
        self._model, self._parts, self.scale = model, [model.layout.slices[name] for name in variables], scale
        self._of_episodes: dict[int, np.ndarray] = {}  # θ, by environment

    def perturbed(self, random: np.random.Generator) -> np.ndarray:
        """The present θ, with fresh noise."""
        theta = self._model.theta.copy()
        for part in self._parts:
            theta[part] += self.scale * random.standard_normal(part.stop - part.start, np.float32)
        return theta

    def act(self, act_with: Callable[..., np.ndarray], random: np.random.Generator, *arguments: Tree) -> np.ndarray:
        """`act_with(θ, inputs, noise, …)` for each environment, at its episode's θ."""
        environments = range(len(arguments[1]))
        for index in environments:
            if index not in self._of_episodes:
                self._of_episodes[index] = self.perturbed(random)
        rows = (take_rows(arguments, slice(index, index + 1)) for index in environments)
        return np.concatenate([act_with(self._of_episodes[index], *row) for index, row in enumerate(rows)])

    def forget(self, dones: np.ndarray) -> None:
        """Let go of the weights of the episodes that have ended."""
        self._of_episodes = {index: theta for index, theta in self._of_episodes.items() if not dones[index]}

    def adapt(self, distance: float, wanted: float) -> None:
        """Move the scale a little, by how far a perturbed policy was from the plain one."""
        self.scale *= _SCALE_STEP if distance < wanted else 1 / _SCALE_STEP
