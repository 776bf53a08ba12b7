"""Prioritised paths: learning from a draw of whole episodes that favours the best (after Schaul et al. 2016)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from baselines.common.runners import as_rows, episode_numbers, valid_rows
from baselines.common.stepper import Stepper
from baselines.trpo_mpi.runner import Batch, Runner

if TYPE_CHECKING:
    from baselines.trpo_mpi.model import Model


def path_weights(returns: np.ndarray, draws: int, alpha: float, beta: float, random: np.random.Generator) -> np.ndarray:
    """For each path, how often it was drawn times w = (N·P)^−β / max w, where P ∝ rank^−α and the best has rank 1."""
    count = len(returns)
    best_first = np.lexsort((random.permutation(count), -returns))  # ties fall at random
    probabilities = np.arange(1.0, count + 1) ** -alpha
    probabilities /= probabilities.sum()
    # One draw from each of `draws` slices of equal probability.
    quantiles = (np.arange(draws) + random.random(draws)) / draws
    times_drawn = np.bincount(np.searchsorted(np.cumsum(probabilities)[:-1], quantiles), minlength=count)
    importance = (count * probabilities) ** -beta
    weights = np.empty(count)
    weights[best_first] = times_drawn * importance / importance.max()
    return weights


class PrioritizedRunner(Runner):
    def __init__(self, stepper: Stepper, model: "Model") -> None:
        super().__init__(stepper, model, nsteps=math.ceil(model.config.max_batch_steps / stepper.num_envs))
        self.steps_per_update = None

    def run(self, remaining: float = 1.0) -> Batch:
        """The drawn episodes' steps. β rises to 1 as `remaining` falls to 0."""
        rollout = self.collect_episodes(min_episodes=self.config.paths_per_batch)
        paths = episode_numbers(rollout)
        returns = np.bincount(paths[paths >= 0], rollout.rewards[paths >= 0])
        beta = 1 - remaining * (1 - self.config.prioritized_beta0)
        weights = np.append(self._draw(returns, beta), 0.0)[paths].astype(np.float32)  # path −1 takes the 0
        rows = self._rows(rollout)._replace(weights=as_rows(weights))
        batch, is_real = valid_rows(rows, rows.weights > 0)
        return self._standardized(batch._replace(weights=batch.weights * is_real))

    def _draw(self, returns: np.ndarray, beta: float) -> np.ndarray:
        """This rank's part of one draw over the paths of all training ranks."""
        config, ranks = self.config, self.model.ranks
        by_rank = ranks.gather(returns if ranks.weight else None)
        pooled = [each for each in by_rank if each is not None]
        random = ranks.broadcast(self.model.random.next())
        draws = config.paths_drawn * len(pooled)
        weights = path_weights(np.concatenate(pooled), draws, config.prioritized_alpha, beta, random)
        start = sum(len(each) for each in by_rank[: ranks.rank] if each is not None)
        return weights[start : start + len(returns)] if ranks.weight else np.zeros(len(returns))


def make_runner(stepper: Stepper, model: "Model") -> Runner:
    return (PrioritizedRunner if model.config.prioritized_paths else Runner)(stepper, model)
