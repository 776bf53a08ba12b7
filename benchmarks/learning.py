"""Train each case with its preset on seeds 0 to 2, and score the final models on new episodes."""

import argparse
from collections.abc import Mapping
from statistics import mean, median
from typing import Any, NamedTuple

from machine import hardware

from baselines.common import logger
from baselines.common.algorithms import find_algorithm
from baselines.common.evaluation import evaluate

SEEDS = (0, 1, 2)
EPISODES = 20
EVALUATION_SEED = 1_000_000  # far from every training environment's


class Case(NamedTuple):
    alg: str
    env: str
    steps: int
    settings: Mapping[str, Any] = {}  # over the preset


CASES = {
    "ppo2-cartpole": Case("ppo2", "CartPole-v1", 100_000),
    "trpo-cartpole": Case("trpo_mpi", "CartPole-v1", 97 * 1024),  # TRPO rounds its budget up
    "a2c-cartpole": Case("a2c", "CartPole-v1", 300_000),
    "ppo1-cartpole": Case("ppo1", "CartPole-v1", 292 * 1024),
    "acktr-cartpole": Case("acktr", "CartPole-v1", 300_000),
    # Its last batch of whole episodes can pass the budget by 3,500 steps.
    "acktr_cont-inverted-pendulum": Case("acktr_cont", "InvertedPendulum-v5", 296_500),
    "ppo2-acrobot": Case("ppo2", "Acrobot-v1", 200_000),
    "trpo-acrobot": Case("trpo_mpi", "Acrobot-v1", 200_000),
    "ppo2-pendulum": Case("ppo2", "Pendulum-v1", 300_000),
    "trpo-pendulum": Case("trpo_mpi", "Pendulum-v1", 300_000),
    "trpo-subsample": Case("trpo_mpi", "CartPole-v1", 97 * 1024, {"subsample_factor": 0.25}),
    "trpo-steps": Case("trpo_mpi", "CartPole-v1", 97 * 1024, {"steps_per_batch": 3}),
    "trpo-parallel": Case("trpo_mpi", "CartPole-v1", 97 * 1024, {"line_search": "parallel"}),
    "trpo-no-search": Case("trpo_mpi", "CartPole-v1", 97 * 1024, {"line_search": "none"}),
    "trpo-async": Case("trpo_mpi", "CartPole-v1", 97 * 1024, {"async_workers": 2}),
    "trpo-prioritized": Case("trpo_mpi", "CartPole-v1", 200_000, {"prioritized_paths": True}),
    "ppo2-taxi-masked": Case("ppo2", "Taxi-v4", 200_000, {"preset": "classic_control"}),
    "ppo2-taxi-unmasked": Case("ppo2", "Taxi-v4", 200_000, {"preset": "classic_control", "action_masks": False}),
    "deepq-cartpole": Case("deepq", "CartPole-v1", 100_000),
    "deepq-acrobot": Case("deepq", "Acrobot-v1", 150_000),
    "sac_discrete-cartpole": Case("sac_discrete", "CartPole-v1", 100_000),
    "random-cartpole": Case("random", "CartPole-v1", 0),
    "random-acrobot": Case("random", "Acrobot-v1", 0),
}


def scores(case: Case, seed: int) -> tuple[float, float]:
    """The mean score with sampled actions, and with the most likely ones."""
    with logger.using(logger.Logger(None, [])):
        model = find_algorithm(case.alg).fit(None, case.env, total_timesteps=case.steps, seed=seed, **case.settings)
    with model:
        sampled, greedy = (
            mean(evaluate(model, case.env, episodes=EPISODES, deterministic=greedy, seed=EVALUATION_SEED))
            for greedy in (False, True)
        )
    return sampled, greedy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    arguments = parser.parse_args()
    print("Hardware:", hardware())
    print("| case | environment | steps | sampled, by seed | median | greedy, by seed | median |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in arguments.cases:
        case = CASES[name]
        columns = zip(*(scores(case, seed) for seed in arguments.seeds), strict=True)
        cells = [f"{', '.join(f'{score:.0f}' for score in column)} | {median(column):.0f}" for column in columns]
        print(f"| {name} | {case.env} | {case.steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
