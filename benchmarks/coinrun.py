"""Train on a few CoinRun levels, and play those and unseen ones. It can be stopped and run again."""

import argparse
from pathlib import Path
from statistics import fmean, stdev

from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from baselines.logger import read_csv
from benchmarks.machine import hardware

ENV = "procgen-coinrun-v0"
EPISODES = 60
LEVELS = {"num_levels": 10, "test": True, "test_levels": 100, "resume": True}
# The preset's IMPALA network costs eight times as much for each frame.
SMALL = LEVELS | {"network": "cnn", "total_timesteps": 204_800, "num_env": 16, "nsteps": 128, "eval_interval": 0}
# At the usual 1e-4 the bottleneck's noise reaches the prior's within five updates, and so short a run never recovers.
BOTTLENECK = SMALL | {"vib_coef": 1e-6}
# Fitted to minibatches this small, the KL reaches thousands and drowns PPO's loss, while the JSD is bounded. Without
# SNI, the agent can take 100,000 steps to find its first coins.
MATCHING = {"divergence": "jsd", "num_env": 32, "num_val_envs": 6, "nsteps": 64, "total_timesteps": 409_600}
CASES = {
    "random": LEVELS | {"num_env": 16, "total_timesteps": 64_000},
    "ppo2": SMALL,
    "ibac_sni": BOTTLENECK | {"analyse_rep": True, "plot_pca": True, "analysis_levels": 10},
    "dist_match": BOTTLENECK | MATCHING,
    "aup_encoder": {"frames": 4096, "max_iters": 4, "batch_size": 32, "num_env": 16, "resume": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/coinrun"))
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for name in arguments.cases:
        settings, folder = CASES[name] | {"seed": arguments.seed}, arguments.out / name
        model = find_algorithm(name).fit(settings.pop("network", None), ENV, log_path=folder, **settings)
        if settings.get("test"):
            means = read_csv(folder / "test.csv").groupby("split")["return"].mean()
            trained_on = {"num_levels": len(model.config.level_splits()["train"])}
            scores = evaluate(model, ENV, episodes=EPISODES, **trained_on)
            error = stdev(scores) / EPISODES**0.5
            rows.append(f"| {name} | {fmean(scores):.1f} ± {error:.1f} | {means['train']:.1f} | {means['test']:.1f} |")
            print(rows[-1], flush=True)
    print("Hardware:", hardware())
    print("| algorithm | 60 episodes on the training levels | each training level once | 100 unseen levels |")
    print("| --- | --- | --- | --- |", *rows, sep="\n")


if __name__ == "__main__":
    main()
