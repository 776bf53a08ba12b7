"""Timing training commands against each other, from the rows that they log.

A shared machine's speed can halve from one second to the next. So all sides start, and then take short turns, each with
the whole machine while the others are suspended.
"""

import contextlib
import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil

from benchmarks.speed_cases import Settings

Command: TypeAlias = Callable[[Path], list[str]]  # given the run's directory

_WARM_UP_ROWS = 3  # These pay for compilation and cold caches, so they are not timed.
_TURN_SECONDS = 0.5
_POLL_SECONDS = 0.01


class Measurement(NamedTuple):
    steps_per_second: float
    start_seconds: float  # from launch to the first row of the log
    peak_mebibytes: float  # the main process's resident memory, and what its workers do not share


def our_command(settings: Settings, launcher: Sequence[str] = ()) -> Command:
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return lambda directory: [*launcher, sys.executable, "-m", "baselines.run", *flags, f"--log_path={directory}"]


class _Job:
    """A command with a clock that stands still while it is suspended."""

    def __init__(self, command: Command, directory: Path) -> None:
        self._log, self._bytes_read = directory / "progress.csv", 0
        self.rows: list[tuple[float, float]] = []  # the clock and the steps, whenever the log had grown
        self._clock_started, self._suspended_at = time.perf_counter(), 0.0
        variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_LOG")}
        self._process = psutil.Popen(command(directory), stdout=subprocess.DEVNULL, env=variables)
        self._family = [self._process]

    def poll(self) -> None:
        if self._process.poll() is not None:
            sys.exit(f"This command ended early, with code {self._process.returncode}: {' '.join(self._process.args)}")
        if self._log.exists() and self._log.stat().st_size > self._bytes_read:
            text = self._log.read_text()
            lines = text.splitlines()
            if len(lines) > 1 and text.endswith("\n"):
                (row,), self._bytes_read = csv.DictReader([lines[0], lines[-1]]), len(text)
                self.rows.append((time.perf_counter() - self._clock_started, float(row["env_steps"])))

    def suspend(self) -> None:
        self._family = [self._process, *self._process.children(recursive=True)]
        self._signal(signal.SIGSTOP)
        self._suspended_at = time.perf_counter()

    def resume(self) -> None:
        self._clock_started += time.perf_counter() - self._suspended_at
        self._signal(signal.SIGCONT)

    def measurement(self) -> Measurement:
        (start, steps_before), (end, steps) = self.rows[_WARM_UP_ROWS], self.rows[-1]
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak_kibibytes = int(status.partition("VmHWM:")[2].split()[0])
        memory = 1024 * peak_kibibytes + sum(worker.memory_full_info().uss for worker in self._family[1:])
        return Measurement((steps - steps_before) / (end - start), self.rows[0][0], memory / 2**20)

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.suspend()  # which also finds its workers
        self._signal(signal.SIGKILL)
        self._process.wait()

    def _signal(self, number: int) -> None:
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def _run_until(jobs: list[_Job], enough: Callable[[], bool]) -> None:
    while not enough():
        time.sleep(_POLL_SECONDS)
        for job in jobs:
            job.poll()
    for job in jobs:
        job.suspend()


def _have_rows(jobs: list[_Job], count: int) -> bool:
    return all(len(job.rows) >= count for job in jobs)


def race(sides: Sequence[Sequence[Command]], seconds: float) -> list[list[Measurement]]:
    """Time each side for at least `seconds` and two rows. The commands of one side run at the same time."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        teams = []
        for index, commands in enumerate(sides):
            jobs = [_Job(command, Path(folder, f"{index}-{number}")) for number, command in enumerate(commands)]
            for job in jobs:
                cleanup.callback(job.kill)
            _run_until(jobs, lambda: _have_rows(jobs, _WARM_UP_ROWS))  # noqa: B023
            for job in jobs:
                del job.rows[_WARM_UP_ROWS:]  # one that was ready early has had the machine under other conditions
            teams.append(jobs)
        while seconds > 0 or not all(_have_rows(jobs, _WARM_UP_ROWS + 3) for jobs in teams):
            seconds -= _TURN_SECONDS
            for jobs in teams:
                for job in jobs:
                    job.resume()
                end = time.perf_counter() + _TURN_SECONDS
                _run_until(jobs, lambda: time.perf_counter() > end)  # noqa: B023
        return [[job.measurement() for job in jobs] for jobs in teams]
