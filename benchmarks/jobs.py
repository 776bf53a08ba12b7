"""The rate and memory of whole jobs on pixels. Run it on an idle machine."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from baselines.logger import read_csv
from benchmarks.machine import MPIEXEC
from benchmarks.pages import publish

PONG = "--env=PongNoFrameskip-v4"
PROCGEN = ["--env=procgen-coinrun-v0", "--max_iters=1", "--eval_interval=0"]
SAME_BATCH = [PONG, "--num_env=32", "--nsteps=20", "--max_iters=80", "--log_interval=20"]
CASES = {
    "TRPO on Pong, 8 ranks": [
        MPIEXEC,
        "-n",
        "8",
        sys.executable,
        "-m",
        "baselines.trpo_mpi.run_atari",
        PONG,
        "--max_iters=10",
    ],
    # ACKTR's first stretch holds its cold start. From the third on, each is one period in the steady state.
    **{
        f"{alg.upper()} on Pong, 32 × 20 steps": [sys.executable, "-m", f"baselines.{alg}.run_atari", *SAME_BATCH]
        for alg in ("a2c", "acktr")
    },
    "IBAC-SNI on CoinRun, the first update of its preset": [
        sys.executable,
        "-m",
        "baselines.run",
        "--alg=ibac_sni",
        *PROCGEN,
    ],
}


def job_memory(root: psutil.Process) -> int:
    """Proportional set sizes, so that libraries shared between processes count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total


def measure(command: list[str]) -> tuple[list[float], int]:
    """The steps a second in each row of the log after the first, if it has more, and the peak memory."""
    with tempfile.TemporaryDirectory() as directory:
        peak = 0
        with psutil.Popen([*command, f"--log_path={directory}"], stdout=subprocess.DEVNULL) as job:
            while job.poll() is None:
                peak = max(peak, job_memory(job))
                time.sleep(1)
        if job.returncode:
            sys.exit(f"This command failed: {' '.join(command)}")
        rates = list(read_csv(Path(directory, "progress.csv"))["fps"])
        return rates[1:] or rates, peak


def _row(name: str) -> tuple[str, ...]:
    rates, peak = measure(CASES[name])
    return name, f"{len(rates) / sum(1 / rate for rate in rates):.0f}", f"{peak / 1e9:.1f}"


if __name__ == "__main__":
    publish("jobs", map(_row, CASES), "job", "steps a second", "peak memory, GB")
