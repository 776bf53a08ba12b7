"""The runs of a sweep or a study, and running them side by side."""

import contextlib
import dataclasses
import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from baselines.common import _guardians as guardians
from baselines.common._files import expanded_path, require_writable
from baselines.common._machine import clear_mpi_env_vars, cpu_quota, usable_cores
from baselines.common._resolution import find_algorithm, resolve
from baselines.common._runs import Run
from baselines.common._secrets import MASK, is_secret, masked, masked_command
from baselines.common._signals import deferring, raise_if_interrupted, report
from baselines.common.errors import RunError, UsageError
from baselines.common.mpi_util import gpu_count
from baselines.common.settings import flag_words, read_command, split_flags, take_text, typed_settings
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import Settings, setting
from baselines.common.settings.formulas import parse_value

_RESERVED = {
    "log_path": "Each run gets a folder in --out.",
    "resume": "They always resume.",
    "save_path": "Each run has its checkpoints in its own folder.",
    "help": "For the flags of a run, see python -m baselines.run --help.",
}
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_PIECES = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|.""", re.DOTALL)  # quoted text, or one character
OUTPUT = "output.txt"
STOPPED = "It was stopped."  # the failure of a job that `should_stop` ended
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SECONDS_TO_SAVE = 120

Point = tuple[tuple[str, str], ...]  # a name and a masked value for each axis of the grid
_Flags = TypeVar("_Flags", bound="BatchFlags")
_Slot: TypeAlias = tuple[list[int], str]  # cores, and a GPU or nothing


class Job(NamedTuple):
    """One run of a sweep."""

    point: Point
    seed: int
    flags: Mapping[str, str | None]  # all but its seed and its folder
    path: Path

    @property
    def name(self) -> str:
        """Its values in the grid, and its seed."""
        return " ".join(f"{name}={value}" for name, value in (*self.point, ("seed", self.seed)))

    def command(self) -> list[str]:
        """The words that start or resume it."""
        own = {"seed": str(self.seed), "resume": None, "log_path": str(self.path)}
        return [sys.executable, "-m", "baselines.run", *flag_words({**self.flags, **own})]

    def is_finished(self) -> bool:
        """Whether the folder holds a finished run that had these very flags."""
        return self.has_same_flags() and bool(Run(self.path).finished)

    def has_same_flags(self) -> bool:
        """Whether the folder holds a run that had these very flags."""
        return self.recorded_flags() == _run_flags(self.command())

    def recorded_flags(self) -> dict[str, str | None]:
        """Those of the run that the folder holds, if it holds one."""
        try:
            return _run_flags(Run(self.path).record.get("command", []))
        except ValueError:  # an unreadable record, or another command's
            return {}


def _run_flags(command: list[str]) -> dict[str, str | None]:
    flags = split_flags(masked_command(command[command.index("baselines.run") + 1 :]))
    return flags | {"log_path": None}  # the sweep may have been moved


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchFlags(Settings):
    """The flags that a sweep and a study share."""

    out: str | None = setting(None, "The folder for all results.")
    jobs: int | None = setting(None, "Runs at a time. By default one for each core.", minimum=1)

    @property
    def folder(self) -> Path:
        if not self.out:
            raise UsageError("Give --out, a folder for the results.")
        return expanded_path(self.out, "out")

    @property
    def slots(self) -> int:
        return self.jobs or len(_cores())


def read_flags(
    argv: Sequence[str] | None, flags_class: type[_Flags], usage: str
) -> tuple[_Flags | None, dict[str, str | None]]:
    """A command's own flags, or None after --help, and those after a lone -- for its runs."""
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    if flags := read_command(words[:split], flags_class, usage):
        require_writable(str(flags.folder / OUTPUT), "--out")
    return flags, split_flags(words[split + 1 :])


def refuse_reserved(names: Iterable[str], about_seeds: str) -> None:
    """Refuse the flags that a sweep or a study must set itself."""
    reasons = _RESERVED | {"seed": about_seeds}
    for name in filter(reasons.__contains__, names):
        raise UsageError(f"The runs cannot take --{name}. {reasons[name]}")


def read_values(word: str, flag: str) -> tuple[str, dict[str, str]]:
    """From NAME=A,B, the name, and each value by its masked text, which files and names show."""
    name, _, text = word.partition("=")
    values = _split_values(text, flag)
    if not _NAME.fullmatch(name) or not all(values):
        raise UsageError(f"{flag} takes name=value,value with none empty, not {masked(word)!r}.")
    seen = []
    for shown in (without_secret(name, value) for value in values):
        if (meaning := parse_value(shown)) in seen:
            hint = " Secrets are masked, so give each to a sweep's --arm." if MASK in shown else ""
            raise UsageError(f"{flag} {name} has the value {shown} twice.{hint}")
        seen.append(meaning)
    return name.replace("-", "_"), {without_secret(name, value): value for value in values}


def without_secret(name: str, text: str) -> str:
    """A flag's value, as it may be written down."""
    return MASK if is_secret(name, parse_value(text)) else masked(text)


def without_secrets(flags: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: text and without_secret(name, text) for name, text in flags.items()}


def _split_values(text: str, flag: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    values, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            values.append("")
        else:
            values[-1] += piece
    if depth:
        raise UsageError(f"The brackets in {flag} {masked(text)!r} do not match.")
    return [value.strip() for value in values]


def resolved(run_flags: Mapping[str, str | None]) -> RunConfig:
    """The settings that `baselines.run` makes of these flags."""
    flags = dict(run_flags)
    config_class = find_algorithm(take_text(flags, "alg") or "ppo2").Config
    env = take_text(flags, "env") or "Reacher-v5"
    settings = typed_settings(flags, config_class)
    return resolve(config_class, settings.pop("network", None), env, settings)


def usage_error(run_flags: Mapping[str, str | None]) -> str | None:
    """Why `baselines.run` would refuse these flags, if it would. A --config file is not checked."""
    try:
        if "config" not in run_flags:
            resolved(run_flags)
    except UsageError as error:
        return masked(str(error))
    except Exception:  # the user's own module has failed, and the run will keep the traceback
        pass
    return None


def _cores() -> list[int]:
    """As many of the usable cores as a container's quota can keep busy."""
    return usable_cores()[: cpu_quota()]


def split_cores(cores: Sequence[int], slots: int) -> list[list[int]]:
    """Equal shares of the cores, since the number of threads can change a run's rounding."""
    each = max(1, len(cores) // slots)
    return [[cores[(slot * each + offset) % len(cores)] for offset in range(each)] for slot in range(slots)]


def run_jobs(
    jobs: Iterable[Job],
    slots: int,
    on_end: Callable[[Job, str | None], None],
    should_stop: Callable[[Job], bool] = lambda job: False,
) -> None:
    """Run `slots` jobs at a time, taking each from `jobs` only when it can start.

    `on_end` gets the reason why a job failed, or None. No process is left behind.
    """
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count())))).split(",")
    free = list(zip(split_cores(_cores(), slots), itertools.cycle(gpus)))
    waiting, running = iter(jobs), list[_Process]()
    try:
        for tick in itertools.count():
            while free and (job := next(waiting, None)):
                try:
                    with deferring():  # or a signal could leave the new process unrecorded
                        running.append(_Process(job, free[0]))
                    del free[0]
                except OSError as error:
                    on_end(job, f"Cannot start it in {job.path}: {error.strerror}.")
            if not running:
                return
            time.sleep(0.05)
            for each in list(running):
                if each.poll() is not None:
                    raise_if_interrupted()  # Ctrl-C ends the runs too, and is no failure
                    running.remove(each)
                    free.append(each.slot)
                    each.close()
                    on_end(each.job, each.failure())
                elif tick % 20 == 0 and not each.was_stopped and should_stop(each.job):
                    each.was_stopped = True
                    each.terminate()
    finally:
        _stop(running)


class _Process(subprocess.Popen[bytes]):
    """A job that is running."""

    def __init__(self, job: Job, slot: _Slot) -> None:
        self.job, self.slot, self.was_stopped = job, slot, False
        cores, gpu = slot
        variables = {"WANDB_NAME": job.name, "WANDB_RUN_GROUP": job.path.absolute().parent.name[:128]}
        with clear_mpi_env_vars():  # srun sets them, and each run would join that job
            variables |= os.environ
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(len(cores)))
        variables |= {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        variables.pop("WANDB_RUN_ID", None)  # which would join all runs into one
        # A run sizes its threads from its CPU affinity.
        pin = (lambda: os.sched_setaffinity(0, cores)) if hasattr(os, "sched_setaffinity") else None
        job.path.mkdir(parents=True, exist_ok=True)
        with (job.path / OUTPUT).open("ab") as output:
            self._output_start = output.tell()
            super().__init__(
                job.command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=variables, preexec_fn=pin
            )
        self._guardian = guardians.start("stop_orphan", self.pid)  # for a sweep that is killed

    def close(self) -> None:
        """Kill it, if it has not ended."""
        for process in (self._guardian, self):
            process.kill()
            process.wait()

    def failure(self) -> str | None:
        """Why it failed, from the end of its output."""
        path = self.job.path / OUTPUT
        if self.returncode == 0:
            return None
        if self.was_stopped:
            return STOPPED
        if self.returncode < 0:
            return f"Ended by signal {-self.returncode}. See {path}"
        lines = []
        with contextlib.suppress(OSError), path.open("rb") as output:
            output.seek(max(self._output_start, path.stat().st_size - 4000))
            lines = output.read().decode(errors="replace").strip().splitlines()
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        return f"{masked((errors or lines or [f'Exit code {self.returncode}.'])[-1])} See {path}"


def _stop(running: list[_Process]) -> None:
    """Ask each run to save and end. Kill those that take too long, or all at a later Ctrl-C."""
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    try:
        for each in running:
            each.terminate()
        for each in running:
            report(f"Waiting for {each.job.name} to save. The same command resumes it.")
            each.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise RunError("Some runs did not stop in time, and were killed.") from None
    finally:
        for each in running:
            each.close()
