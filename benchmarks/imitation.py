"""Score cloning and GAIL on experts that our own PPO2 gives. It can be stopped and run again.

python -m benchmarks.imitation --cases 'CartPole*'
python -m benchmarks.imitation --cost

A score is the mean of 20 episodes of sampled actions, as a share of the distance from random play to the expert.
"""

import argparse
import functools
import itertools
import os
import time
from pathlib import Path
from statistics import mean, median

from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from baselines.common.recording import record
from benchmarks.curves import CURVES, keep_curve
from benchmarks.score_tables import fill_table

_EXPERT_SEED, _EVALUATION_SEED = 100, 1_000_000
# The expert's training steps, and enough steps for its episodes.
_EXPERTS = {"CartPole-v1": (100_000, 5000), "Acrobot-v1": (150_000, 5000), "Hopper-v5": (1_000_000, 25_000)}
_COLUMNS = ["case", "seed", "random", "expert", "score", "share"]
# name -> algorithm, environment, demonstrated episodes, and steps
CASES = {
    **{
        f"{env[:-3]}/{alg}": (alg, env, 10, None if alg == "bc" else 300_000)
        for env, alg in itertools.product(("CartPole-v1", "Acrobot-v1"), ("bc", "gail", "gail_ppo2"))
    },
    **{f"Hopper/bc-{count}": ("bc", "Hopper-v5", count, None) for count in (1, 5, 25)},
    "Hopper/gail": ("gail", "Hopper-v5", 25, 2_000_000),
}


def score(model, env):
    with model:
        return mean(evaluate(model, env, episodes=20, seed=_EVALUATION_SEED))


@functools.cache
def expert(env, folder):
    """Its file of demonstrations, the score of random play, and its own."""
    (steps, recorded), path = _EXPERTS[env], folder / f"{env}.npz"
    settings = {"total_timesteps": steps, "seed": _EXPERT_SEED, "log_path": folder / env, "resume": True}
    model = find_algorithm("ppo2").fit(None, env, **settings)
    if not path.exists():
        record(env, path, model=model, num_env=1, num_timesteps=recorded, seed=_EXPERT_SEED + 1000)
    return path, score(find_algorithm("random").fit(None, env, total_timesteps=0, seed=0), env), score(model, env)


def scores(name, seed, folder, curves):
    alg, env, episodes, steps = CASES[name]
    path, floor, goal = expert(env, folder / "experts")
    settings = {"demonstrations": path, "demonstrated_episodes": episodes, "total_timesteps": steps, "seed": seed}
    found = score(find_algorithm(alg).fit(None, env, log_path=folder / name / str(seed), resume=True, **settings), env)
    if steps:  # a clone's own steps teach it nothing
        keep_curve(curves, f"imitation/{name}", seed, steps, folder / name / str(seed))
    return [name, seed, floor, goal, found, (found - floor) / (goal - floor)]


def print_cost(folder, env="CartPole-v1"):
    """The median CPU time of an update, with the discriminator and without, at the same preset."""

    def seconds(alg, **settings):
        times = []
        watch = [lambda run: times.append(time.process_time())]
        find_algorithm(alg).fit(None, env, max_iters=30, seed=0, callbacks=watch, **settings).close()
        return median(later - earlier for earlier, later in itertools.pairwise(times))

    path = expert(env, folder / "experts")[0]
    for alg, plain in (("gail", "trpo_mpi"), ("gail_ppo2", "ppo2")):
        ratios = [seconds(alg, demonstrations=path) / seconds(plain) for _ in range(3)]
        print(f"{alg} / {plain}: {', '.join(f'{ratio:.2f}' for ratio in ratios)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=["*"], help=f"patterns for {', '.join(CASES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/imitation"))
    parser.add_argument("--scores", type=Path, default=Path(__file__).parents[1] / "docs" / "imitation.csv")
    parser.add_argument("--cost", action="store_true", help="time GAIL against its policy's algorithm instead")
    parser.add_argument("--curves", type=Path, default=CURVES)
    options = parser.parse_args()
    os.environ["OPENAI_LOG_FORMAT"] = "" if options.cost else "csv"
    if options.cost:
        print_cost(options.out)
    else:
        fill_table(options, CASES, _COLUMNS, lambda name, seed: scores(name, seed, options.out, options.curves))


if __name__ == "__main__":
    main()
