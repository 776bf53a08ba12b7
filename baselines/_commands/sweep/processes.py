"""Running jobs side by side, each on cores of its own."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from baselines._commands.sweep.plan import Job
from baselines.common._system import guardians
from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common._system.resources import cpu_quota, usable_cores
from baselines.common._system.secrets import masked
from baselines.common._system.signals import deferring, raise_if_interrupted
from baselines.common.errors import RunError
from baselines.common.mpi_util import gpu_count

OUTPUT = "output.txt"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SECONDS_TO_SAVE = 120
_Slot: TypeAlias = tuple[list[int], str]  # cores, and a GPU or nothing


class _Running(NamedTuple):
    job: Job
    process: subprocess.Popen[bytes]
    slot: _Slot
    output_start: int
    guardian: subprocess.Popen[bytes]  # which stops the run if the sweep is killed

    def dismiss_guardian(self) -> None:
        self.guardian.kill()
        self.guardian.wait()


def sweep_cores() -> list[int]:
    """As many of the usable cores as a container's quota can keep busy."""
    return usable_cores()[: cpu_quota()]


def share_out(cores: Sequence[int], slots: int) -> list[list[int]]:
    """The cores of each slot. Shares are equal, since the number of threads can change a run's rounding."""
    each = max(1, len(cores) // slots)
    return [[cores[(slot * each + offset) % len(cores)] for offset in range(each)] for slot in range(slots)]


def run_jobs(
    jobs: Iterable[Job],
    slots: int,
    on_start: Callable[[Job], None],
    on_end: Callable[[Job, str | None], None],
    should_stop: Callable[[Job], bool] = lambda job: False,
) -> None:
    """Run `slots` jobs at a time, and leave none behind. `on_end` gets the reason why a job failed, or None.

    A job is taken from `jobs` only when it can start.
    """
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count())))).split(",")
    free = list(zip(share_out(sweep_cores(), slots), itertools.cycle(gpus)))
    waiting, has_more = iter(jobs), True
    running: list[_Running] = []
    stopped: set[Path] = set()
    try:
        while has_more or running:
            while has_more and free:
                if (job := next(waiting, None)) is None:
                    has_more = False
                    break
                try:
                    with deferring():  # or a signal could come between starting a process and knowing of it
                        running.append(_start(job, free[0]))
                except OSError as error:
                    on_end(job, f"Cannot start it in {job.path}: {error.strerror}.")
                    continue
                del free[0]
                on_start(job)
            time.sleep(0.05)
            for each in running:
                if each.job.path not in stopped and should_stop(each.job):
                    stopped.add(each.job.path)
                    each.process.terminate()
            for each in [each for each in running if each.process.poll() is not None]:
                raise_if_interrupted()  # Ctrl-C reaches the runs too, and is no failure of theirs
                each.dismiss_guardian()
                running.remove(each)
                free.append(each.slot)
                on_end(each.job, _reason(each) if each.process.returncode else None)
    finally:
        _stop(running)


def _start(job: Job, slot: _Slot) -> _Running:
    cores, gpu = slot
    with clear_mpi_env_vars():  # srun sets them, and each run would join that job
        variables = dict(os.environ)
    variables |= dict.fromkeys(_THREAD_VARIABLES, str(len(cores))) | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
    variables.pop("WANDB_RUN_ID", None)  # which would join all runs into one
    defaults = {"WANDB_NAME": job.name, "WANDB_RUN_GROUP": job.path.absolute().parent.name[:128]}
    job.path.mkdir(parents=True, exist_ok=True)
    with (job.path / OUTPUT).open("ab") as output, _confined_to(cores):
        start = output.tell()
        process = subprocess.Popen(
            job.command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=defaults | variables
        )
    return _Running(job, process, slot, start, guardians.start("stop_orphan", process.pid))


@contextlib.contextmanager
def _confined_to(cores: list[int]) -> Iterator[None]:
    """A process started inside inherits these cores, and a run sizes its threads and workers from them."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _reason(ended: _Running) -> str:
    code, path = ended.process.returncode, ended.job.path / OUTPUT
    if code < 0:
        return f"Ended by signal {-code} ({signal.strsignal(-code)}). See {path}"
    try:
        with path.open("rb") as output:
            output.seek(max(ended.output_start, path.stat().st_size - 4000))
            lines = output.read().decode(errors="replace").strip().splitlines()
    except OSError:
        lines = []
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return f"{masked((errors or lines or [f'Exit code {code}.'])[-1])} See {path}"


def _stop(running: list[_Running]) -> None:
    """Ask each run to save and end. Kill those that take too long, or all at a later Ctrl-C."""
    if not (processes := [each.process for each in running]):
        return
    try:
        for process in processes:
            process.terminate()
        with contextlib.suppress(OSError):  # the terminal may be gone
            print("Waiting for the runs to save. The same command continues them.", file=sys.stderr, flush=True)
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        for process in processes:
            process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise RunError("Some runs did not stop and were killed. They resume from their last checkpoints.") from None
    finally:
        for each in running:
            each.dismiss_guardian()
            each.process.kill()
            each.process.wait()
