"""What MPI costs: two ranks against two separate runs, and Allreduce against its size. Run it on an idle machine."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from statistics import median

import numpy as np

from baselines.common.ranks import Ranks
from benchmarks.machine import MPIEXEC
from benchmarks.pages import publish
from benchmarks.speed_cases import CASES, Settings
from benchmarks.timing import our_command, race

_WORK = "ppo2-halfcheetah", "trpo-halfcheetah", "sac-halfcheetah", "deepq-cartpole", "ars-hopper"
_SIZES = (1, 1_000, 10_000, 100_000, 1_000_000, 10_000_000)


def _two_ranks(name: str, repeats: int = 2) -> tuple[str, ...]:
    case = CASES[name]
    runs, ranks = zip(*(_race(case.settings | {"seed": seed}) for seed in range(repeats)), strict=True)
    cells = (", ".join(f"{speed:.0f}" for speed in speeds) for speeds in (ranks, runs))
    return case.title, *cells, f"{median(np.divide(ranks, runs)):.0%}"


def _race(settings: Settings) -> list[float]:
    # Pinned, so that each run takes one thread, as each rank does.
    runs = [our_command(settings, ["taskset", "-c", str(core)]) for core in sorted(os.sched_getaffinity(0))[:2]]
    sides = [runs, [our_command(settings, [MPIEXEC, "-n", "2"])]]
    return [sum(job.steps_per_second for job in jobs) for jobs in race(sides, seconds=4)]


def _time_means() -> None:
    """On each rank: the seconds that averaging a gradient of each size takes."""
    ranks = Ranks.join()
    samples: dict[int, list[float]] = {size: [] for size in _SIZES}
    for size in _SIZES * 5:  # in rounds, so that a slow spell does not fall on one size
        gradient = np.ones(size, np.float32)
        # As in training: small networks are compiled and meet once, and large ones meet at every step.
        with ranks.together() if size <= 100_000 else contextlib.nullcontext():
            for _ in range(10 if size > 100_000 else 200):
                start = time.perf_counter()
                ranks.mean(gradient)
                samples[size].append(time.perf_counter() - start)
    if ranks.rank == 0:
        print(json.dumps([median(each) for each in samples.values()]))


def _allreduce() -> None:
    seconds = json.loads(subprocess.check_output([MPIEXEC, "-n", "2", sys.executable, "-m", __spec__.name, "rank"]))
    row = "µs on two ranks", *(f"{1e6 * each:,.0f}" for each in seconds)
    publish("allreduce", [row], "parameters", *(f"{size:,}" for size in _SIZES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["training", "allreduce", "rank"], help="allreduce starts `rank` itself")
    case = parser.parse_args().case
    if case == "rank":
        return _time_means()
    if case == "allreduce":
        return _allreduce()
    return publish("scaling", map(_two_ranks, _WORK), "work", "two ranks, steps a second", "two runs together", "share")


if __name__ == "__main__":
    main()
