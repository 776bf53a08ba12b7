"""How CPU time and memory grow when each kind of work has ten times its usual size."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.pages import publish

_WRITE_LOG = """
import sys
from baselines import logger
logger.configure("run", ["csv"])
for row in range(int(sys.argv[1])):
    logger.logkvs({"env_steps": row, "eprewmean": row / 7} | {f"loss{index}": row / 3 for index in range(12)})
    logger.dumpkvs()
"""
_WRITE_TABLE = """
import sys, numpy as np, pandas
rows, names = int(sys.argv[1]), [*(f"obs_{index}" for index in range(10)), "action", "reward"]
table = pandas.DataFrame(np.random.default_rng(0).uniform(-1, 1, (rows, 12)), columns=names)
table.assign(terminated=np.arange(rows) % 100 == 99).to_csv("log.csv", index=False, float_format="%.4f")
"""
_WRITE_SB3 = """
import sys, stable_baselines3
stable_baselines3.PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [512] * int(sys.argv[1])}).save("ppo.zip")
"""
_RUN, _TASKS = "-m baselines.run --seed=0 --plot_curves=False", "benchmarks.speed_tasks"
_CARTPOLE, _PENDULUM = f"{_RUN} --env=CartPole-v1", f"{_RUN} --env=Pendulum-v1"
_SWEEP = "-m baselines.sweep --seeds {numbers} --out=sweep -- --alg=random --env=Pendulum-v1 --num_timesteps=400"
_IQL = f"{_RUN} --alg=iql --demonstrations=log.csv --num_timesteps=200 --log_path=iql"


class Case(NamedTuple):
    usual: int
    commands: dict[str, str | list[str]]  # Python's arguments, as a text with {} for the size, or a list that it ends
    preparation: str = ""  # a program that gets the size, and is not measured


def _one(usual: int, work: str, command: str, preparation: str = "") -> Case:
    return Case(usual, {work: command}, preparation)


CASES = {
    "environments": _one(256, "PPO2, by environments", f"{_CARTPOLE} --num_env={{}} --nsteps=128 --max_iters=2"),
    "log": Case(
        100_000,
        {
            "writing a log, by rows": ["-c", _WRITE_LOG],
            "plotting that log": "-m baselines.results_plotter run --yaxis=eprewmean",
        },
    ),
    "sweep": Case(3, {"a sweep of short runs, by runs": _SWEEP, "summarising that sweep again": _SWEEP}),
    "table": Case(
        100_000,
        {
            "IQL on a CSV file, by rows": _IQL,
            "estimating a score from that file": "-m baselines.evaluate iql --demonstrations=log.csv",
        },
        _WRITE_TABLE,
    ),
    "sb3": _one(
        2, "exporting Stable-Baselines3's model, by layers", "-m baselines.export ppo.zip --out=saved", _WRITE_SB3
    ),
    "keras": _one(
        2, "a Keras network, by layers", f"{_CARTPOLE} --network={_TASKS}:keras_mlp --layers={{}} --max_iters=10"
    ),
    "parts": _one(
        4, "a Dict of actions, by parts", f"{_RUN} --env={_TASKS}:Parts-v0 --env_kwargs.count={{}} --max_iters=4"
    ),
    "limit": _one(
        8,
        "a cost limit, by environments",
        f"{_RUN} --env=benchmarks.velocity:HopperVelocity-v0 --cost_limit=25 --num_env={{}} --nsteps=128 --max_iters=4",
    ),
    "pool": _one(
        20,
        "self-play, by snapshots",
        f"{_RUN} --env=pettingzoo.classic.tictactoe_v3 --snapshot_interval=1 --pool_size={{0}} --max_iters={{0}}",
    ),
    "team": _one(
        3, "MAPPO, by agents", f"{_RUN} --alg=mappo --env=mpe2.simple_spread_v4 --env_kwargs.N={{}} --max_iters=1"
    ),
    "pqn": _one(32, "PQN, by environments", f"{_CARTPOLE} --alg=pqn --num_env={{}} --nsteps=32 --max_iters=20"),
    "qrdqn": _one(25, "QR-DQN, by quantiles", f"{_CARTPOLE} --alg=deepq --num_quantiles={{}} --num_timesteps=4000"),
    "crossq": _one(
        128,
        "CrossQ, by batch size",
        f"{_PENDULUM} --alg=crossq --batch_size={{}} --num_timesteps=600 --learning_starts=100",
    ),
    "ars": _one(8, "ARS, by directions", f"{_PENDULUM} --alg=ars --num_directions={{}} --max_iters=4"),
}


def _cost(command: str | list[str], size: int, folder: str) -> tuple[float, float]:
    """The CPU seconds of a Python command and its children, and the MiB of the largest process."""
    numbers = " ".join(map(str, range(size)))
    words = command.format(size, numbers=numbers).split() if isinstance(command, str) else [*command, str(size)]
    variables = os.environ | {"PYTHONPATH": str(Path.cwd())}
    with subprocess.Popen([sys.executable, *words], cwd=folder, env=variables, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: python {' '.join(words)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _rows(case: Case, peer_python: str) -> list[list[str]]:
    costs = []
    for size in (case.usual, 10 * case.usual):
        with tempfile.TemporaryDirectory() as folder:
            if case.preparation:
                subprocess.run([peer_python, "-c", case.preparation, str(size)], cwd=folder, check=True)
            costs.append([_cost(command, size, folder) for command in case.commands.values()])
    sizes = f"{case.usual:,} and {10 * case.usual:,}"
    return [
        [work, sizes, f"{small[0]:.1f} and {large[0]:.1f}", f"{small[1]:,.0f} and {large[1]:,.0f}"]
        for work, small, large in zip(case.commands, *costs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    options = parser.parse_args()
    rows = (row for name in options.cases for row in _rows(CASES[name], str(Path(options.peer_python).absolute())))
    publish("growth", rows, "work", "sizes", "CPU seconds", "peak MiB", is_whole=options.cases == list(CASES))


if __name__ == "__main__":
    main()
