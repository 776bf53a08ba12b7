"""Train each case with its preset on seeds 0 to 2, and score it. It can be stopped and run again."""

import argparse
import fnmatch
import itertools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import baselines
from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from benchmarks.curves import CURVES, keep_curve
from benchmarks.machine import hardware

EPISODES = 20
EVALUATION_SEED = 1_000_000  # far from every training environment's


class Case(NamedTuple):
    alg: str
    env: str
    steps: int
    settings: Mapping[str, Any] = {}  # over the preset
    command: tuple[str, ...] = ()  # that trains it, in place of `fit`


_MUJOCO = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
_DISCRETE = {"CartPole-v1": 100_000, "Acrobot-v1": 150_000, "MountainCar-v0": 150_000}
_CONTINUOUS = {"Pendulum-v1": 300_000, "MountainCarContinuous-v0": 150_000}
# The preset's rate, over the first fifth of a 10M-step run.
_FIRST_FIFTH = {"lr": "lambda f: 2.5e-4 * (0.8 + 0.2 * f)"}
_HEADLINE = ("mpirun", "-np", "8", sys.executable, "-m", "baselines.trpo_mpi.run_atari")
_BREAKOUT = "BreakoutNoFrameskip-v4"
_ANY_ACTIONS = ("random", "ppo2", "ppo1", "trpo_mpi", "a2c", "acktr", "ibac", "ibac_sni")
_TRPO_OPTIONS = {
    "subsample_factor": 0.25,
    "steps_per_batch": 3,
    "async_workers": 2,
    "prioritized_paths": True,
}


def _cases(group: str, algorithms: tuple[str, ...], budgets: Mapping[str, int], **settings: Any) -> dict[str, Case]:
    pairs = itertools.product(budgets.items(), algorithms)
    return {f"{group}/{env}/{alg}": Case(alg, env, steps, settings) for (env, steps), alg in pairs}


CASES = {
    **_cases("mujoco", ("ppo2", "trpo_mpi"), dict.fromkeys(_MUJOCO, 1_000_000)),
    **_cases("mujoco", ("ppo1", "acktr_cont"), {"Hopper-v5": 1_000_000}),
    **_cases("general", ("ppo2", "trpo_mpi"), dict.fromkeys(_MUJOCO, 1_000_000), preset="general"),
    "atari/PongNoFrameskip-v4/ppo2": Case("ppo2", "PongNoFrameskip-v4", 2_000_000, _FIRST_FIFTH),
    f"atari/{_BREAKOUT}/trpo_mpi": Case("trpo_mpi", _BREAKOUT, 11_000_000, command=_HEADLINE),
    # As the start of a long run, in which neither rate has fallen far.
    **_cases("atari", ("a2c", "acktr"), {_BREAKOUT: 2_000_000}, lrschedule="constant"),
    "options/a2c/num_env=8": Case("a2c", _BREAKOUT, 2_000_000, {"lrschedule": "constant", "num_env": 8}),
    "bfloat16/HalfCheetah-v5/float32": Case("sac", "HalfCheetah-v5", 40_000),
    "bfloat16/HalfCheetah-v5/bfloat16": Case("sac", "HalfCheetah-v5", 40_000, {"bfloat16": True}),
    "bfloat16/PongNoFrameskip-v4/bfloat16": Case(
        "ppo2", "PongNoFrameskip-v4", 2_000_000, _FIRST_FIFTH | {"bfloat16": True}
    ),
    **_cases("classic", (*_ANY_ACTIONS, "deepq", "sac_discrete"), _DISCRETE, preset="task"),
    **_cases("classic", ("acer",), dict.fromkeys(("CartPole-v1", "Acrobot-v1"), 500_000)),
    **_cases("classic", (*_ANY_ACTIONS, "acktr_cont"), _CONTINUOUS, preset="task"),
    **{
        f"options/trpo_mpi/{name}={value}": Case("trpo_mpi", "CartPole-v1", 100_000, {name: value})
        for name, value in [*_TRPO_OPTIONS.items(), ("line_search", "parallel"), ("line_search", "none")]
    },
    **{
        f"options/ppo2/action_masks={on}": Case("ppo2", "Taxi-v4", 200_000, {"action_masks": on})
        for on in (True, False)
    },
}


def run(name: str, seed: int, out: Path, curves: Path) -> tuple[float, float]:
    """The mean of the last 100 training episodes, and the final model's mean over new ones."""
    case, folder = CASES[name], out / name / str(seed)
    settings = {"total_timesteps": case.steps, "seed": seed, "log_path": folder, "resume": True, **case.settings}
    if case.command:
        subprocess.run(
            [*case.command, *([f"--seed={seed}"] if seed else []), f"--log_path={folder}", "--resume"], check=True
        )
    with baselines.load(folder) if case.command else find_algorithm(case.alg).fit(None, case.env, **settings) as model:
        evaluation = mean(evaluate(model, case.env, episodes=EPISODES, deterministic=False, seed=EVALUATION_SEED))
    return keep_curve(curves, name, seed, case.steps, folder), evaluation


def _listed(scores: tuple[float, ...]) -> str:
    return ", ".join(f"{score:z.0f}" for score in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["*"], help="patterns, such as 'mujoco/*' or 'classic/*/deepq'")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/learning"), help="finished runs here are reused")
    parser.add_argument("--curves", type=Path, default=CURVES, help="the rows of other cases and seeds are kept")
    arguments = parser.parse_args()
    for pattern in arguments.cases:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"No case matches {pattern!r}. The cases are: {', '.join(CASES)}")
    names = dict.fromkeys(name for pattern in arguments.cases for name in fnmatch.filter(CASES, pattern))
    os.environ["OPENAI_LOG_FORMAT"] = "csv"

    print("Hardware:", hardware())
    print("| case | steps | last 100 training episodes, by seed | mean | new episodes, by seed | median |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    for name in names:
        results = [run(name, seed, arguments.out, arguments.curves) for seed in arguments.seeds]
        trained, new = zip(*results, strict=True)
        cells = f"{_listed(trained)} | {mean(trained):z.0f} | {_listed(new)} | {median(new):z.0f}"
        print(f"| {name} | {CASES[name].steps:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
