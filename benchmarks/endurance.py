"""Memory, threads and descriptors over 30 cycles of fit, load and close, and over ten times the demo's run."""

import gc
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import baselines
from baselines.common._resolution import find_algorithm
from benchmarks.pages import publish

CYCLES = 30
USUAL_UPDATES = 100  # of 1,024 steps
ALGORITHMS = ("ppo2", "acktr", "deepq")  # one compiled loop; threads and queues; a replay


def held() -> list[int]:
    gc.collect()
    process = psutil.Process()
    return [process.memory_info().rss >> 20, process.num_threads(), process.num_fds()]


def cycles(folder: Path) -> Iterator[list[object]]:
    for cycle, name in zip(range(1, CYCLES + 1), itertools.cycle(ALGORITHMS)):
        find_algorithm(name).fit(None, "CartPole-v1", total_timesteps=5120, log_path=folder, num_workers=1).close()
        with baselines.load(folder) as model:
            model.predict([0, 0, 0, 0])
        del model
        if cycle in (6, CYCLES):
            yield [f"{cycle} cycles", *held()]


def long_run(folder: Path) -> list[list[object]]:
    rows: list[list[object]] = []

    def report(run: Any) -> None:
        if run.tally.updates in (USUAL_UPDATES, 10 * USUAL_UPDATES):
            rows.append([f"{run.tally.env_steps:,} steps", *held()])

    settings = {"max_iters": 10 * USUAL_UPDATES, "eval_interval": 50_000, "eval_episodes": 2, "save_interval": 20}
    find_algorithm("ppo2").fit(None, "CartPole-v1", log_path=folder, callbacks=[report], **settings).close()
    return rows


def main() -> None:
    os.environ["OPENAI_LOG_FORMAT"] = "log,csv"
    with tempfile.TemporaryDirectory() as folder:
        rows = [*long_run(Path(folder, "long")), *cycles(Path(folder, "cycles"))]
    publish("endurance", rows, "after", "resident MiB", "threads", "descriptors")


if __name__ == "__main__":
    main()
