"""Prioritised paths: learning from a draw of whole episodes that favours the best (after Schaul et al. 2016)."""

import numpy as np

from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Rollout, episode_numbers
from baselines.trpo_mpi.defaults import Config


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


def step_weights(rollout: Rollout, remaining: float, model: PolicyModel[Config]) -> np.ndarray:
    """[T, N], from one draw over the paths of all training ranks. β rises to 1 as `remaining` falls to 0."""
    config, ranks, paths = model.config, model.ranks, episode_numbers(rollout)
    returns = np.bincount(paths[paths >= 0], rollout.rewards[paths >= 0])
    by_rank = ranks.gather(returns if ranks.weight else None)
    pooled = [each for each in by_rank if each is not None]
    random = ranks.broadcast(model.random.next())
    draws, beta = config.paths_drawn * len(pooled), 1 - remaining * (1 - config.prioritized_beta0)
    weights = path_weights(np.concatenate(pooled), draws, config.prioritized_alpha, beta, random)
    start = sum(len(each) for each in by_rank[: ranks.rank] if each is not None)
    own = weights[start : start + len(returns)] if ranks.weight else np.zeros(len(returns))
    return np.append(own, 0.0)[paths]  # path −1 takes the 0
