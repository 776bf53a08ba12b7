"""Compare steady-state training speed with Stable-Baselines3 at equal settings. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from machine import hardware

from baselines.logger import read_csv

Settings = dict[str, Any]

WARM_UP_UPDATES = 2  # These pay for compilation and cold caches, so they are not timed.
PEER_THREADS = (1, 2)


@dataclass(frozen=True)
class Case:
    settings: Settings  # flags of baselines.run, which peer.py translates
    updates: int = 14  # Timed updates, chosen so that each side is timed for a few seconds.
    peer_updates: int = 3


PPO2 = {
    "alg": "ppo2",
    "num_env": 1,
    "nsteps": 2048,
    "noptepochs": 10,
    "nminibatches": 32,
    "network": "mlp",
    "num_layers": 2,
    "num_hidden": 64,
    "value_network": "copy",
    "lr": 3e-4,
    "gamma": 0.99,
    "lam": 0.95,
    "cliprange": 0.2,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
}
DQN = {
    "alg": "deepq",
    "preset": "none",
    "num_env": 1,
    "block_steps": 1000,
    "network": "mlp",
    "num_layers": 2,
    "num_hidden": 64,
    "activation": "relu",
    "hiddens": [],
    "dueling": False,
    "double_q": False,  # which the peer lacks
    "batch_size": 32,
    "train_freq": 1,
    "learning_starts": 1000,
    "buffer_size": 50_000,
    "target_network_update_freq": 500,
    "lr": 5e-4,
    "gamma": 0.99,
    "exploration_fraction": 0.01,  # so that both sides are timed at the final ε
    "exploration_final_eps": 0.02,
}
RAW = {"normalize_observations": False, "normalize_rewards": False}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}

CASES = {
    "ppo2-cartpole": Case(PPO2 | RAW | {"env": "CartPole-v1"}),
    "ppo2-halfcheetah": Case(PPO2 | NORMALIZED | {"env": "HalfCheetah-v5"}),
    "deepq-cartpole": Case(DQN | RAW | {"env": "CartPole-v1"}, updates=20, peer_updates=4),
}


class Measurement(NamedTuple):
    steps_per_second: float
    start_seconds: float  # from launch to the end of the first update
    peak_mebibytes: float  # resident memory of the largest process


def our_command(settings: Settings) -> list[str]:
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return [sys.executable, "-m", "baselines.run", "--log_interval=1", *flags]


def peer_command(python: str, threads: int, settings: Settings) -> list[str]:
    return [python, str(Path(__file__).with_name("peer.py")), json.dumps(settings | {"threads": threads})]


def measure(make_command: Callable[[Settings], list[str]], settings: Settings, updates: int) -> Measurement:
    """Train once in a new process, and time the updates that follow the warm-up."""
    steps = (WARM_UP_UPDATES + updates) * settings.get("nsteps", settings.get("block_steps")) * settings["num_env"]
    with tempfile.TemporaryDirectory() as directory:
        progress = Path(directory, "run", "progress.csv")
        command = make_command(settings | {"num_timesteps": steps, "log_path": str(progress.parent)})
        start_seconds, peak_mebibytes = _run(command, progress)
        rows = read_csv(progress)
    timed = rows.assign(steps=rows["env_steps"].diff()).iloc[WARM_UP_UPDATES:]
    return Measurement(timed["steps"].sum() / (timed["steps"] / timed["fps"]).sum(), start_seconds, peak_mebibytes)


def _run(command: list[str], progress: Path) -> tuple[float, float]:
    """Run to the end, and return the seconds until the first row of progress and the peak memory in MiB."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_LOG")}
    launched = time.perf_counter()
    start_seconds = None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables) as process:
        # Polling stops at the first row, so that it takes nothing from the timed updates.
        while not (ended := os.wait4(process.pid, 0 if start_seconds else os.WNOHANG))[0]:
            time.sleep(0.02)
            if progress.exists() and progress.read_bytes().count(b"\n") > 1:
                start_seconds = time.perf_counter() - launched
    _, status, usage = ended
    if status or start_seconds is None:
        sys.exit(f"This command failed or logged nothing: {' '.join(command)}")
    return start_seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def compare(case: Case, peer_python: str, repeats: int) -> tuple[Measurement, Measurement, int]:
    """Return our medians, the peer's, and its thread count. Runs alternate, so that drift hits both sides."""
    ours, theirs = [], []
    choices: tuple[int, ...] = PEER_THREADS
    for seed in range(repeats):
        settings = case.settings | {"seed": seed}
        ours.append(measure(our_command, settings, case.updates))
        trials = {
            threads: measure(partial(peer_command, peer_python, threads), settings, case.peer_updates)
            for threads in choices
        }
        _, best = max((trial.steps_per_second, threads) for threads, trial in trials.items())
        choices = (best,)  # The first round settles the thread count.
        theirs.append(trials[best])
    return _medians(ours), _medians(theirs), best


def _medians(measurements: list[Measurement]) -> Measurement:
    return Measurement(*map(median, zip(*measurements, strict=True)))


def _versions(python: str, *packages: str) -> str:
    script = (
        "import importlib.metadata as metadata, platform, sys;"
        "print('Python ' + platform.python_version(), *(f'{p} {metadata.version(p)}' for p in sys.argv[1:]), sep=', ')"
    )
    command = [python, "-c", script, *packages, "gymnasium", "mujoco", "numpy"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{python} lacks a package ({result.stderr.splitlines()[-1]}). Run: make benchmark")
    return result.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side; the table shows their median")
    arguments = parser.parse_args()
    if not Path(arguments.peer_python).is_file():
        parser.error(f"{arguments.peer_python} does not exist. Run `make benchmark`, or pass --peer_python.")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1.")

    print("Hardware:", hardware())
    print("Ours:", _versions(sys.executable, "baselines", "tensorflow"))
    print("Peer:", _versions(arguments.peer_python, "stable-baselines3", "torch"))
    print(f"Medians of {arguments.repeats}. Pairs are ours / peer. Start-up lasts until the first update ends.\n")
    print("| case | steps a second | ratio | start-up, s | peak memory, MiB | peer threads |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    for name in arguments.cases:
        ours, peer, threads = compare(CASES[name], arguments.peer_python, arguments.repeats)
        print(
            f"| {name} | {ours.steps_per_second:.0f} / {peer.steps_per_second:.0f} "
            f"| {ours.steps_per_second / peer.steps_per_second:.1f}× "
            f"| {ours.start_seconds:.1f} / {peer.start_seconds:.1f} "
            f"| {ours.peak_mebibytes:.0f} / {peer.peak_mebibytes:.0f} | {threads} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
