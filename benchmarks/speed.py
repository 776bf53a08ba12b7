"""Compare steady-state training speed with other libraries at equal settings. Run it on an idle machine."""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from baselines.common.environments import open_environment
from baselines.common.settings.config import EnvironmentSettings
from benchmarks.machine import cores
from benchmarks.pages import publish
from benchmarks.speed_cases import CASES, Case, Settings
from benchmarks.speed_figure import Result, write_readme
from benchmarks.timing import Command, Measurement, our_command, race

_LIBRARIES = {
    "sb3": ("ppo2", "trpo_mpi", "deepq", "a2c", "sac", "td3", "ars"),
    "sbx": ("ppo2", "deepq", "sac", "td3", "crossq"),
    "rejax": ("ppo2",),
}
_NAMES = {"sb3": "SB3", "sbx": "SBX", "rejax": "rejax"}
_CONTENDER = 0.85  # A library that reaches this share of the faster one's speed in the first race stays in.


class Peer(NamedTuple):
    python: str
    library: str
    threads: int
    workers: bool  # a process for each environment

    def command(self, settings: Settings) -> Command:
        script = Path(__file__).with_name("rejax_peer.py" if self.library == "rejax" else "peer.py")
        settings = settings | {"env": settings["env"].removeprefix("tensor/")}
        return lambda directory: [self.python, str(script), str(directory), json.dumps(settings | self._asdict())]


def compare(case: Case, python: str, repeats: int) -> tuple[list[Measurement], dict[Peer, list[Measurement]]]:
    """Our runs, and those of each library at its best setting."""
    ways = set(itertools.product((1, cores()), (False, case.settings["num_env"] > 1 and not case.is_in_tensors)))
    libraries = [library for library in case.libraries if case.settings["alg"] in _LIBRARIES[library]]
    peers = [Peer(python, library, *way) for library in libraries for way in sorted(ways)]
    ours: list[Measurement] = []
    theirs: dict[Peer, list[Measurement]] = {peer: [] for peer in peers}
    for seed in range(repeats):
        settings = case.settings | {"seed": seed}
        commands = [our_command(settings), *(peer.command(settings | {"period": case.period}) for peer in peers)]
        results = race([[command] for command in commands], case.seconds)
        for runs, (result,) in zip([ours, *(theirs[peer] for peer in peers)], results, strict=True):
            runs.append(result)
        if not seed:
            speeds = {peer: theirs[peer][0].steps_per_second for peer in peers}
            best = {peer.library: peer for peer in sorted(peers, key=speeds.__getitem__)}.values()
            theirs = {peer: theirs[peer] for peer in best}
            peers = [peer for peer in best if speeds[peer] >= _CONTENDER * max(speeds.values())]
    return ours, theirs


def environment_speed(settings: Settings, seconds: float = 2.0) -> float:
    """Steps a second of the same environments, wrappers and workers, with random actions and no learner."""
    opened = open_environment(settings["env"], EnvironmentSettings(num_env=settings["num_env"]), seed=0, cores=cores())
    venv, steps = opened.venv, 0
    actions = np.array([[venv.action_space.sample() for _ in range(venv.num_envs)] for _ in range(100)])
    venv.reset()
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for each in actions:
            venv.step(each)
        steps += len(actions) * venv.num_envs
    opened.close()
    return steps / elapsed


def _medians(measurements: list[Measurement]) -> Measurement:
    return Measurement(*map(median, zip(*measurements, strict=True)))


def _speeds(measurements: list[Measurement]) -> str:
    return ", ".join(f"{each.steps_per_second:.0f}" for each in measurements)


def _result(case: Case, python: str, repeats: int) -> Result:
    runs, peer_runs = compare(case, python, repeats)
    ratios = {
        peer: median(ours.steps_per_second / theirs.steps_per_second for ours, theirs in zip(runs, each, strict=False))
        for peer, each in peer_runs.items()
    }
    faster = min(ratios, key=ratios.__getitem__)
    ours, peer = _medians(runs), _medians(peer_runs[faster])
    cells = [
        case.title,
        _speeds(runs),
        f"{_speeds(peer_runs[faster])} ({_NAMES[faster.library]})",
        f"**{ratios[faster]:.1f}×**",
        f"{ours.start_seconds:.1f} / {peer.start_seconds:.1f}",
        f"{ours.peak_mebibytes:.0f} / {peer.peak_mebibytes:.0f}",
        "" if case.is_in_tensors else f"{ours.steps_per_second / environment_speed(case.settings):.0%}",
    ]
    return Result(case, ratios[faster], ours, peer, cells)


def _versions(python: str, *packages: str) -> str:
    script = (
        "import importlib.metadata as metadata, platform, sys;"
        "print('Python ' + platform.python_version(), *(f'{p} {metadata.version(p)}' for p in sys.argv[1:]), sep=', ')"
    )
    command = [python, "-c", script, *packages, "gymnasium", "mujoco", "ale-py", "numpy"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{python} lacks a package ({result.stderr.splitlines()[-1]}). Run: make benchmark")
    return result.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="races; the table shows their median ratio")
    arguments = parser.parse_args()
    if not Path(arguments.peer_python).is_file():
        parser.error(f"{arguments.peer_python} does not exist. Run `make benchmark`, or pass --peer_python.")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1.")

    print("Ours:", _versions(sys.executable, "baselines", "tensorflow"))
    print(
        "Peers:",
        _versions(arguments.peer_python, "stable-baselines3", "sb3-contrib", "torch", "sbx-rl", "rejax", "jax"),
    )
    results, is_whole = list[Result](), arguments.cases == list(CASES)

    def rows() -> Iterator[list[str]]:
        for name in arguments.cases:
            results.append(_result(CASES[name], arguments.peer_python, arguments.repeats))
            yield results[-1].cells

    columns = "our steps a second", "the faster peer's", "ratio", "start-up, s", "peak MiB", "in the environment"
    publish("speed", rows(), "case", *columns, is_whole=is_whole)
    if is_whole:
        write_readme(results)


if __name__ == "__main__":
    main()
