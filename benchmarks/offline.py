"""Learning and estimating from logs, and holding a cost limit.

python -m benchmarks.offline learn      # IQL beside cloning and the log, and with --peer_python beside d3rlpy's IQL
python -m benchmarks.offline estimate   # estimates from a log, beside the true scores of ten policies on each task
python -m benchmarks.offline limit      # the velocity tasks

Logs and results go into --out, and what is there already is not run again.
"""

import argparse
import itertools
import json
import subprocess
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np
from scipy.stats import spearmanr
from tabulate import tabulate

import baselines
from baselines import bc, iql, ppo2, record, sac
from baselines.common._resolution import find_algorithm
from baselines.common.demonstrations import read_demonstrations
from baselines.common.evaluation import Evaluator
from baselines.common.off_policy.estimation import estimate
from baselines.common.spaces import Spaces
from benchmarks.suite.records import Record
from examples import reactor

_REACTOR = "examples.reactor:Reactor-v0"
_QUIET = {"verbose": 0, "plot_curves": False, "preset": "general"}
_LOGS = {
    "Hopper/medium": "Hopper-v5",
    "Hopper/replay": "Hopper-v5",
    "HalfCheetah/medium": "HalfCheetah-v5",
    "HalfCheetah/replay": "HalfCheetah-v5",
    "Reactor/rule": _REACTOR,
}
_SAC_STEPS = 50_000
# The updates of the PPO2 run that gives the log, and those between its first ten policies, which differ in score.
_ESTIMATED = {
    _REACTOR: (30, 1),
    "CartPole-v1": (30, 1),
    "Pendulum-v1": (60, 3),
    "Acrobot-v1": (40, 2),
    "Hopper-v5": (100, 10),
}
_LIMITED = {"ppo2": 2_000_000, "trpo_mpi": 1_000_000, "sac": 100_000}


class Recorder:
    """A callback that writes every step of a run into a log."""

    def __init__(self, path):
        self._path, self._rows = path, []

    def on_start(self, run):
        self._seen = run.stepper.observations.copy()

    def on_step(self, run, step):
        cut = np.isin(np.arange(len(step.dones)), list(step.timeouts))
        costs = [info.get("cost", np.nan) for info in step.infos]
        self._rows.append(
            (self._seen, run.spaces.valid_actions(step.actions), step.rewards, step.dones & ~cut, cut, costs)
        )
        self.on_start(run)

    def on_end(self, run):
        names = "observations", "actions", "rewards", "terminated", "truncated", "costs"
        np.savez(self._path, **dict(zip(names, map(np.array, zip(*self._rows, strict=True)), strict=True)))


def _log_of(name, out):
    """The whole replay of a SAC run, as many steps of its last policy, or the reactor's old rule."""
    path, env = out / f"{name.replace('/', '-')}.{'csv' if 'rule' in name else 'npz'}", _LOGS[name]
    if path.exists():
        return path
    if name.endswith("rule"):
        reactor.main([path])
    elif name.endswith("replay"):
        settings = {"total_timesteps": _SAC_STEPS, "save_path": path.with_suffix(".ckpt"), "seed": 0, **_QUIET}
        sac.fit(None, env, callbacks=[Recorder(path)], **settings)
    else:
        policy = _log_of(name.replace("medium", "replay"), out).with_suffix(".ckpt")
        record.main([str(policy), f"--out={path}", f"--num_timesteps={_SAC_STEPS}"])
    return path


def _play(model, env, episodes, deterministic):
    with Evaluator(model, env, num_env=min(episodes, 50)) as evaluator:
        outcomes = evaluator.play(range(episodes), deterministic, 1000)
    return fmean(each.score for each in outcomes), fmean(each.cost for each in outcomes)


def _flat(path, env):
    """The log's episodes in a row, for the peer."""
    made = gymnasium.make(env)
    data = read_demonstrations(path, Spaces(made.observation_space, made.action_space))
    ends = np.isin(np.arange(len(data)) + 1, data.starts)
    observations = data.inputs(np.arange(len(data))).observations
    np.savez(
        flat := path.with_suffix(".flat.npz"),
        observations,
        data.actions,
        data.rewards,
        data.terminated,
        ends & ~data.terminated,
    )
    return flat, float(np.add.reduceat(data.rewards, data.starts[:-1]).mean())


def peer_iql(python, log, env, seed, steps):
    command = [python, "-m", "benchmarks.offline_peer", _flat(log, env)[0], env, str(seed), str(steps)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def learn(options, results):
    def ours(algorithm, log, env, seed):
        budget = {"total_timesteps": options.gradient_steps} if algorithm is iql else {}
        with algorithm.fit(None, None, demonstrations=log, seed=seed, **budget, **_QUIET) as model:
            return {"score": _play(model, env, 20, deterministic=True)[0]}

    table = []
    for name in options.cases or _LOGS:
        log, env = _log_of(name, options.out), _LOGS[name]
        for seed in options.seeds:
            for algorithm in (bc, iql):
                results.complete(
                    {"log": name, "alg": algorithm.__name__, "seed": seed}, ours, algorithm, log, env, seed
                )
            if options.peer_python:
                key = {"log": name, "alg": "d3rlpy", "seed": seed}
                results.complete(key, peer_iql, options.peer_python, log, env, seed, options.gradient_steps)
        by_alg = (results.rows(log=name, alg=alg) for alg in (bc.__name__, iql.__name__, "d3rlpy"))
        table.append(
            [name, round(_flat(log, env)[1]), *(", ".join(f"{row['score']:.0f}" for row in rows) for rows in by_alg)]
        )
    return ["log", "its mean", "bc", "iql", "d3rlpy's IQL"], table


def estimates(options, results):
    def both(path, log, env):
        with baselines.load(path) as model:
            limit = gymnasium.make(env).spec.max_episode_steps
            return estimate(model, log, horizon=limit) | {"true": _play(model, env, 200, deterministic=False)}

    table = []
    for env in options.cases or _ESTIMATED:
        folder = options.out / (name := env.rpartition(":")[2])
        if not (log := folder.with_suffix(".npz")).exists():
            sizes = dict(zip(("max_iters", "save_interval"), _ESTIMATED[env], strict=True), nsteps=128)
            ppo2.fit(None, env, callbacks=[Recorder(log)], log_path=folder, seed=0, **sizes, **_QUIET)
        for path in sorted(folder.glob("checkpoints/0*"))[:10]:
            results.complete({"task": name, "policy": path.name}, both, path, log, env)
        rows = [row for row in results.rows(task=name) if not row["reason"]]
        found, true = np.reshape([(row["estimated_return"], row["true"][0]) for row in rows], (-1, 2)).T
        errors = abs(found / true - 1)
        covered = sum(
            low <= each <= high
            for each, (low, high) in zip(true, (row["estimated_return_interval"] for row in rows), strict=True)
        )
        table.append(
            [
                name,
                len(rows),
                f"{np.median(errors):.0%}",
                f"{errors.max(initial=0):.0%}",
                covered,
                f"{spearmanr(found, true)[0]:.2f}",
            ]
        )
    return [
        "task",
        "policies with an estimate",
        "median error",
        "largest",
        "truth in the interval",
        "rank correlation",
    ], table


def limit(options, results):
    def run(alg, env, seed):
        with find_algorithm(alg).fit(
            None, env, cost_limit=25, total_timesteps=_LIMITED[alg], seed=seed, **_QUIET
        ) as model:
            return dict(zip(("score", "cost"), _play(model, env, 50, deterministic=False), strict=True))

    table = []
    for alg, task in itertools.product(options.cases or _LIMITED, ("Hopper", "HalfCheetah")):
        for seed in options.seeds:
            results.complete(
                {"limited": task, "alg": alg, "seed": seed}, run, alg, f"benchmarks.velocity:{task}Velocity-v0", seed
            )
        rows = results.rows(limited=task, alg=alg)
        table.append(
            [task, alg, f"{_LIMITED[alg]:,}", ", ".join(f"{row['score']:.0f} / {row['cost']:.1f}" for row in rows)]
        )
    return ["task", "algorithm", "steps", "score / cost, by seed"], table


def main():
    stages = {"learn": learn, "estimate": estimates, "limit": limit}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("--cases", nargs="+", help="only these logs, tasks or algorithms")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--gradient_steps", type=int, default=10_000, help="of both IQLs")
    parser.add_argument("--peer_python", help="a Python with d3rlpy and MuJoCo")
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="runs/offline")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    headers, table = stages[options.stage](options, Record(options.out / "results.jsonl"))
    print(tabulate(table, headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
