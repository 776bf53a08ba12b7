"""Memory, threads and descriptors over 30 cycles of fit, load and close, and over ten times the demo's run."""

import argparse
import gc
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import psutil
from machine import hardware

import baselines
from baselines.common._resolution import find_algorithm

CYCLES = 30
USUAL_UPDATES = 100  # of 1,024 steps
ALGORITHMS = ("ppo2", "acktr", "deepq")  # one compiled loop; threads and queues; a replay


def held() -> str:
    gc.collect()
    process = psutil.Process()
    return f"{process.memory_info().rss / 2**20:.0f} | {process.num_threads()} | {process.num_fds()}"


def cycles(folder: Path) -> None:
    for cycle, name in zip(range(1, CYCLES + 1), itertools.cycle(ALGORITHMS)):
        find_algorithm(name).fit(None, "CartPole-v1", total_timesteps=5120, log_path=folder, num_workers=1).close()
        with baselines.load(folder) as model:
            model.predict([0, 0, 0, 0])
        del model
        if cycle % 6 == 0:
            print(f"| after cycle {cycle} | {held()} |", flush=True)


def long_run(folder: Path) -> None:
    def report(run: Any) -> None:
        if run.tally.updates in (USUAL_UPDATES, 5 * USUAL_UPDATES, 10 * USUAL_UPDATES):
            print(f"| after {run.tally.env_steps:,} steps | {held()} |", flush=True)

    settings = {"max_iters": 10 * USUAL_UPDATES, "eval_interval": 50_000, "eval_episodes": 2, "save_interval": 20}
    find_algorithm("ppo2").fit(None, "CartPole-v1", log_path=folder, callbacks=[report], **settings)


def main() -> None:
    cases = {"cycles": cycles, "long_run": long_run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    case = cases[parser.parse_args().case]
    print("Hardware:", hardware())
    print("| when | resident MiB | threads | descriptors |\n| --- | --- | --- | --- |")
    os.environ["OPENAI_LOG_FORMAT"] = "log,csv"
    with tempfile.TemporaryDirectory() as folder:
        case(Path(folder, "run"))


if __name__ == "__main__":
    main()
