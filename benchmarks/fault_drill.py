"""Kill runs at random moments, resume each, and count the runs that finish and the files that are damaged."""

import argparse
import contextlib
import csv
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from machine import MPIEXEC, hardware

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._resolution.algorithms import BUILT_IN

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# A checkpoint after every update and a row of the log for each, so that many kills land in a write.
COMMON = ["--resume", "--max_seconds=1", "--checkpoint_seconds=1e-6", "--save_interval=5", "--keep_checkpoints=3"]
COMMON += ["--log_interval=1", "--eval_interval=2000", "--eval_episodes=2", "--num_env=2", "--xla=False"]
CARTPOLE = ["--env=CartPole-v1"]
FLAGS = {
    "ppo2": [*CARTPOLE, "--nsteps=32", "--noptepochs=1"],
    "ppo1": [*CARTPOLE, "--timesteps_per_actorbatch=64", "--optim_epochs=1"],
    "trpo_mpi": [*CARTPOLE, "--timesteps_per_batch=64", "--vf_iters=1"],
    "acktr_cont": ["--env=InvertedPendulum-v5", "--timesteps_per_batch=64", "--vf_iters=2", "--num_workers=0"],
    "deepq": [*CARTPOLE, "--block_steps=32", "--learning_starts=64"],
    "sac_discrete": [*CARTPOLE, "--block_steps=32", "--learning_starts=64"],
}


def kill(command: list[str], folder: Path, number: int, delay: float) -> bool:
    """Signal the job `delay` seconds after it makes its folder. Return whether it was still running."""
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while not folder.exists() and job.poll() is None:
            time.sleep(0.005)
        time.sleep(delay)
        if job.poll() is not None:
            return False
        everyone = [job, *job.children(recursive=True)]
        for process in everyone if number == signal.SIGKILL else [job]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        job.wait(60)
        if psutil.wait_procs(everyone[1:], timeout=30)[1]:
            sys.exit(f"Processes outlived {' '.join(command)}")
    return True


def damaged(folder: Path, *, finished: bool) -> Iterator[Path]:
    """Checkpoints must be whole at every moment, and logs once the run has been resumed."""
    for path in folder.rglob("[!.]*"):
        try:
            if path.suffix == ".npz":
                dict(np.load(path))
            elif path.parent.name == "checkpoints":
                read_checkpoint(path)
            elif path.suffix == ".json":
                json.loads(path.read_text())
            elif path.suffix == ".csv" and finished:
                _check_table(path, read_checkpoint(folder)["run"]["tally"])
        except Exception:
            yield path


def _check_table(path: Path, tally: dict[str, int]) -> None:
    with path.open(newline="") as file:
        header, *rows = csv.reader(line for line in file if not line.startswith("#"))
    assert header not in rows and all(len(row) == len(header) for row in rows)
    if path.name == "progress.csv":
        steps = [int(row[header.index("env_steps")]) for row in rows]
        assert steps == sorted(set(steps)) and (len(steps), steps[-1]) == (tally["updates"], tally["env_steps"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    choices, counts = random.Random(arguments.seed), Counter[str]()
    algorithms = itertools.cycle(name for name in BUILT_IN if name in (*FLAGS, "a2c", "acktr", "random"))
    while counts["kills"] < arguments.kills:
        alg, ranks, number = next(algorithms), choices.choice((1, 2)), choices.choice(SIGNALS)
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent, "run")
            command = [*([MPIEXEC, "-n", "2"] if ranks == 2 else []), sys.executable, "-m", "baselines.run"]
            command += [f"--alg={alg}", f"--log_path={folder}", *COMMON, *FLAGS.get(alg, CARTPOLE)]
            if not kill(command, folder, number, choices.uniform(0, 1.5)):
                counts["too late"] += 1
                if counts["too late"] > arguments.kills:
                    sys.exit(f"Runs end before they can be killed: {' '.join(command)}")
                continue
            faults = set(damaged(folder, finished=False))
            counts["in a write"] += any(folder.rglob("*.partial"))
            resumed = subprocess.run(command, stdout=subprocess.DEVNULL, timeout=600)
            finished = resumed.returncode == 0 and read_checkpoint(folder)["run"]["finished"]
            faults.update(damaged(folder, finished=True))
        counts.update({"kills": 1, number.name: 1, "on 2 ranks": ranks - 1, "finished": finished})
        counts["damaged"] += len(faults)
        print(alg, ranks, number.name, "finished" if finished else "FAILED", *faults, file=sys.stderr, flush=True)
    print("Hardware:", hardware())
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    sys.exit(counts["finished"] != arguments.kills or counts["damaged"] > 0)


if __name__ == "__main__":
    main()
