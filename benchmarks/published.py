"""Score PQN, QR-DQN, CrossQ and ARS at the budgets for which others have published scores.

python -m benchmarks.published --cases 'pqn/*'

A score is the mean of the last training episodes, and then that of 20 new episodes with the most likely actions.
Results go into --out, and what is there already is not run again.
"""

import argparse
import fnmatch
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from baselines.bench import load_results
from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from benchmarks.suite.records import Record
from benchmarks.suite.tasks import env_id

# name -> algorithm, environment, steps, and settings over the preset
CASES = {
    "pqn/CartPole": ("pqn", "CartPole-v1", 500_000, {}),
    "pqn/Acrobot": ("pqn", "Acrobot-v1", 500_000, {}),
    "pqn/MinAtarBreakout": ("pqn", env_id("Breakout"), 1_000_000, {}),
    "qrdqn/CartPole": ("deepq", "CartPole-v1", 50_000, {"num_quantiles": 10}),
    "qrdqn/Acrobot": ("deepq", "Acrobot-v1", 100_000, {"num_quantiles": 25}),
    "qrdqn/MountainCar": ("deepq", "MountainCar-v0", 120_000, {"num_quantiles": 25}),
    "crossq/Hopper": ("crossq", "Hopper-v5", 60_000, {}),
    "crossq/Walker2d": ("crossq", "Walker2d-v5", 60_000, {}),
    "ars/Swimmer": ("ars", "Swimmer-v5", 2_000_000, {"preset": "task"}),
    "ars/Hopper": ("ars", "Hopper-v5", 7_000_000, {"preset": "task"}),
}


def scores(name, seed, out):
    (alg, env, steps, settings), folder = CASES[name], out / name / str(seed)
    options = {"total_timesteps": steps, "seed": seed, "log_path": folder, "resume": True, "verbose": 0}
    with find_algorithm(alg).fit(None, env, **options, **settings) as model:
        evaluation = fmean(evaluate(model, env, episodes=20, deterministic=True, seed=1_000_000))
    return {"training": load_results(folder)["r"].tail(20).mean(), "evaluation": evaluation}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=["*"], help=f"patterns for {', '.join(CASES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="runs/published")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results, table = Record(options.out / "results.jsonl"), []
    for name in (name for pattern in options.cases for name in fnmatch.filter(CASES, pattern)):
        for seed in options.seeds:
            results.complete({"case": name, "seed": seed}, scores, name, seed, options.out)
        cells = (
            ", ".join(f"{row[kind]:.0f}" for row in results.rows(case=name)) for kind in ("training", "evaluation")
        )
        table.append([name, f"{CASES[name][2]:,}", *cells])
    print(
        tabulate(table, ["case", "steps", "training, by seed", "evaluation, by seed"], "github", disable_numparse=True)
    )


if __name__ == "__main__":
    main()
