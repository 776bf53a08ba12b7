"""How CPU time and memory grow with ten times the environments, the rows of a log and the cells of a sweep."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from machine import hardware

_WRITE_LOG = """
import sys
from baselines import logger
logger.configure("run", ["csv"])
for row in range(int(sys.argv[1])):
    logger.logkvs({"env_steps": row, "eprewmean": row / 7} | {f"loss{index}": row / 3 for index in range(12)})
    logger.dumpkvs()
"""


def measure(work: str, size: int, folder: Path, *arguments: str) -> None:
    """Print the cost of a Python command and its children. Memory is that of the largest process."""
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: python {' '.join(arguments)}")
    print(f"| {work} | {size:,} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


def environments(count: int, folder: Path) -> None:
    flags = ["--alg=ppo2", "--env=CartPole-v1", f"--num_env={count}", "--nsteps=128", "--max_iters=4"]
    measure("PPO2's environments", count, folder, "-m", "baselines.run", *flags)


def log_rows(count: int, folder: Path) -> None:
    measure("rows written", count, folder, "-c", _WRITE_LOG, str(count))
    measure("rows plotted", count, folder, "-m", "baselines.results_plotter", "--dirs=run", "--yaxis=eprewmean")


def sweep_cells(count: int, folder: Path) -> None:
    grid = "env_kwargs.g=" + ",".join(map(str, range(1, count + 1)))
    flags = ["--grid", grid, "--out=sweep", "--", "--alg=random", "--env=Pendulum-v1", "--num_timesteps=400"]
    measure("cells trained", count, folder, "-m", "baselines.sweep", *flags)
    measure("cells summarised again", count, folder, "-m", "baselines.sweep", *flags)


def main() -> None:
    print("Hardware:", hardware())
    print("| work | size | CPU seconds | peak MiB |\n| --- | --- | --- | --- |")
    for case, usual in ((environments, 256), (log_rows, 100_000), (sweep_cells, 6)):
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                case(size, Path(folder))


if __name__ == "__main__":
    main()
