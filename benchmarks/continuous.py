"""Score SAC, TD3, TQC and DDPG with their presets, on seeds 0 to 2. It can be stopped and run again.

python -m benchmarks.continuous --cases 'Pendulum*'

A run that is in --scores already is not repeated. The Panda cases need panda-gym. The Fetch cases need
gymnasium-robotics, and `python -O` if that is 1.4.2.
"""

import argparse
import os
from pathlib import Path
from statistics import mean

from baselines.bench import load_results
from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import Evaluator
from benchmarks.curves import CURVES, keep_curve
from benchmarks.score_tables import fill_table

_ALL = ("sac", "td3", "tqc", "ddpg")
_GOALS = {"preset": "general", "gamma": 0.95, "normalize_rewards": False, "num_hidden": 64}
_EPISODE_SEEDS = range(1_000_000, 1_000_100)
_COLUMNS = ["case", "seed", "steps", "training_at_100k", "training", "evaluation", "success"]
# name -> algorithm, environment, steps, and settings over the preset
CASES = {
    **{f"Pendulum/{alg}": (alg, "Pendulum-v1", 20_000, {}) for alg in _ALL},
    "HalfCheetah/sac": ("sac", "HalfCheetah-v5", 300_000, {}),
    "HalfCheetah/td3": ("td3", "HalfCheetah-v5", 100_000, {}),
    **{f"Hopper/{alg}": (alg, "Hopper-v5", 100_000, {}) for alg in ("sac", "td3")},
    "Hopper/tqc": ("tqc", "Hopper-v5", 100_000, {"preset": "task"}),
    "FetchReach/sac": ("sac", "gymnasium_robotics:FetchReach-v4", 20_000, _GOALS),
    "FetchReach/sac+her": ("sac", "gymnasium_robotics:FetchReach-v4", 20_000, _GOALS | {"her": "future"}),
    "PandaReach/sac": ("sac", "panda_gym:PandaReach-v3", 20_000, _GOALS),
    "PandaReach/sac+her": ("sac", "panda_gym:PandaReach-v3", 20_000, _GOALS | {"her": "future"}),
}


def scores(name, seed, folder, curves):
    """Training scores are means over the episodes that ended in the last 5,000 steps before the mark."""
    alg, env, steps, settings = CASES[name]
    model = find_algorithm(alg).fit(
        None, env, total_timesteps=steps, seed=seed, log_path=folder, resume=True, **settings
    )
    with model, Evaluator(model, env) as evaluator:
        outcomes = evaluator.play(_EPISODE_SEEDS[: 20 if steps == 100_000 or "Cheetah" in env else 100], True, 10_000)
    keep_curve(curves, f"replay/{name}", seed, steps, folder, episodes=10)
    episodes = load_results(folder)
    training = [episodes["r"][episodes["l"].cumsum().between(mark - 4999, mark)].mean() for mark in (100_000, steps)]
    success = mean(outcome.extras.get("is_success", float("nan")) for outcome in outcomes)
    return [name, seed, steps, *training, mean(outcome.score for outcome in outcomes), success]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=["*"], help=f"patterns for {', '.join(CASES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/continuous"))
    parser.add_argument("--scores", type=Path, default=Path(__file__).parents[1] / "docs" / "continuous.csv")
    parser.add_argument("--curves", type=Path, default=CURVES)
    options = parser.parse_args()
    os.environ["OPENAI_LOG_FORMAT"] = "csv"
    fill_table(
        options, CASES, _COLUMNS, lambda name, seed: scores(name, seed, options.out / name / str(seed), options.curves)
    )


if __name__ == "__main__":
    main()
