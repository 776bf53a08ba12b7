"""From experience to TRPO's batch."""

import math
from typing import NamedTuple

import numpy as np

from baselines.common.advantages import CostTargets, cost_targets, generalized_advantages, standardized
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import Rollout, RolloutRunner, as_rows, as_steps, valid_rows
from baselines.common.stepper import Stepper
from baselines.trpo_mpi.defaults import Config


def path_weights(returns: np.ndarray, draws: int, alpha: float, beta: float, random: np.random.Generator) -> np.ndarray:
    """Each episode's number of draws, times (N·P)^−β / max, where P ∝ rank^−α and 1 is the best."""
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


def episode_numbers(rollout: Rollout) -> np.ndarray:
    """[T, N]: each step's episode, numbered in the order of `as_rows`, or −1 if it is not valid."""
    starts = np.concatenate([np.ones_like(rollout.dones[:1]), rollout.dones[:-1]]) & rollout.valid
    return np.where(rollout.valid, as_steps(np.cumsum(as_rows(starts)) - 1, starts.shape[1]), -1)


def step_weights(rollout: Rollout, remaining: float, model: PolicyModel[Config]) -> np.ndarray:
    """[T, N], from one draw over all ranks' episodes. β rises to 1 as `remaining` falls to 0."""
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


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    neglogpacs: np.ndarray  # [rows], −log π(action) under the policy that acted
    advantages: np.ndarray  # [rows], standardised over all ranks
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], λ-returns
    weights: np.ndarray  # [rows], each row's weight in every mean
    costs: CostTargets | None = None  # under cost_limit


class Runner(RolloutRunner):
    """Collects `timesteps_per_batch`, or with `prioritized_paths`, a draw from whole episodes."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Config], nsteps: int | None = None) -> None:
        config = model.config
        steps = config.max_batch_steps if config.prioritized_paths else config.timesteps_per_batch
        super().__init__(stepper, model, nsteps or math.ceil(steps / stepper.num_envs))
        if config.prioritized_paths:
            self.steps_per_update = None

    def run(self, progress: Progress) -> Batch:
        """Collect the next batch, with standardised advantages."""
        if self.config.prioritized_paths:
            rollout = self.collect_episodes(min_episodes=self.config.paths_per_batch)
            rows = self._rows(rollout, step_weights(rollout, progress.remaining, self.model))
            batch, is_real = valid_rows(rows, rows.weights > 0)
            batch = batch._replace(weights=batch.weights * is_real)
        else:
            rollout = self.collect()
            batch = self._rows(rollout, rollout.valid)
        return batch._replace(advantages=standardized(batch.advantages, self.model.ranks, batch.weights))

    def _rows(self, rollout: Rollout, weights: np.ndarray) -> Batch:
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns, weights = advantages + rollout.values, weights.astype(np.float32)
        batch = Batch(rollout.inputs, rollout.actions, rollout.neglogpacs, advantages, rollout.values, returns, weights)
        return as_rows(batch._replace(costs=cost_targets(rollout, self.config.gamma, self.config.lam)))
