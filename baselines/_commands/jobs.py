"""The runs of a sweep or a study, and running them side by side."""

import argparse
import contextlib
import hashlib
import itertools
import json
import math
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from baselines.common import _guardians as guardians
from baselines.common._files import expanded_path, require_writable
from baselines.common._machine import clear_mpi_env_vars, cpu_quota, usable_cores
from baselines.common._resolution import find_algorithm, resolve
from baselines.common._runs import EVALUATION, SKIPPED_FOLDER, Run, incidental_settings, matches
from baselines.common._secrets import MASK, is_secret, masked, masked_command
from baselines.common._signals import deferring, raise_if_interrupted
from baselines.common.errors import RunError, UsageError
from baselines.common.mpi_util import gpu_count
from baselines.common.settings import Parser, flag_words, split_flags, take_text, typed_settings
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import older_spellings, require_within_limit
from baselines.common.settings.formulas import parse_value

_RESERVED = {
    "log_path": "Each run gets a folder in --out.",
    "resume": "They always resume.",
    "save_path": "Each run has its checkpoints in its own folder.",
    "help": "For the flags of a run, see python -m baselines.run --help.",
}
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_PIECES = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|.""", re.DOTALL)  # quoted text, or one character
_LONGEST_NAME = 120
OUTPUT = "output.txt"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SECONDS_TO_SAVE = 120

Point = tuple[tuple[str, str], ...]  # a name and a masked value for each axis of the grid
_Slot: TypeAlias = tuple[list[int], str]  # cores, and a GPU or nothing


class Job(NamedTuple):
    """One run of a sweep."""

    point: Point
    seed: int
    flags: Mapping[str, str | None]  # all but its folder
    path: Path

    @property
    def name(self) -> str:
        """Its values in the grid, and its seed."""
        return " ".join(f"{name}={value}" for name, value in (*self.point, ("seed", self.seed)))

    def command(self) -> list[str]:
        """The words that start or resume it."""
        return [sys.executable, "-m", "baselines.run", *flag_words(self.flags), f"--log_path={self.path}"]

    def is_finished(self) -> bool:
        """Whether the folder holds a finished run that had these very flags."""
        return self.has_same_flags() and bool(Run(self.path).finished)

    def has_same_flags(self) -> bool:
        """Whether the folder holds a run that had these very flags."""
        return self._recorded_flags() == _run_flags(self.command())

    def dropped_flags(self) -> list[str]:
        """The flags that only the run in the folder has. A resume would keep their values."""
        spellings, recorded = older_spellings(RunConfig), self._recorded_flags()
        was, now = ({spellings.get(name, name) for name in each} for each in (recorded, self.flags))
        harmless = set(incidental_settings(EVALUATION)) - {"preset"}
        return sorted(name for name in was - now if not matches(name, harmless))

    def _recorded_flags(self) -> dict[str, str | None]:
        try:
            return _run_flags((Run(self.path).record or {}).get("command", []))
        except ValueError:  # an unreadable record, or another command's
            return {}


def _run_flags(command: list[str]) -> dict[str, str | None]:
    flags = split_flags(masked_command(command[command.index("baselines.run") + 1 :]))
    return flags | {"log_path": None}  # the sweep may have been moved


def read_flags(parser: Parser, argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    """A command's own flags, with --out and --jobs, and the words after a lone -- for its runs."""
    parser.add_argument("--out", required=True, metavar="DIR", help="The folder for all results.")
    parser.add_argument("--jobs", type=count, metavar="N", help="Runs at a time. Default: cores.")
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    flags = parser.read(words[:split], "The flags of the runs go after a lone --.")
    if not flags.out:
        raise UsageError("--out needs a folder.")
    flags.out = expanded_path(flags.out, "out")
    require_writable(str(flags.out / OUTPUT), "--out")
    return flags, words[split + 1 :]


def count(text: str) -> int:
    """The type of a flag that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def plan(
    grid_words: Sequence[str], seeds: Sequence[int], run_words: Sequence[str], out: Path, arm_words: Sequence[str] = ()
) -> list[Job]:
    """The runs, seed by seed, so that the grid is covered early and a new seed moves no index."""
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise UsageError(f"--seeds must all differ and be at least 0, not {seeds}.")
    shared, axes, arms = split_flags(run_words), [read_values(word, "--grid") for word in grid_words], _arms(arm_words)
    spellings = older_spellings(RunConfig)
    given = (*(name for name, _ in axes), *shared, *(name for own in arms.values() for name in own))
    names = [spellings.get(name, name) for name in given]
    refuse_reserved(names, "Give --seeds, before the --.")
    for position, name in enumerate(names[: len(axes)]):
        if name in names[position + 1 :]:
            raise UsageError(f"{name} is in the grid and is given again. Give it once.")
    require_within_limit("runs", len(seeds) * len(arms) * math.prod(len(values) for _, values in axes))
    points = list(itertools.product(*([(name, value) for value in values] for name, values in axes)))
    jobs = []
    for seed, (arm, own), point in itertools.product(seeds, arms.items(), points):
        merged = {name: value for name, value in shared.items() if name not in own} | own  # the last wins
        merged |= {name: values[shown] for (name, values), (_, shown) in zip(axes, point, strict=True)}
        # A whole dict must come before its single entries, or it would replace them.
        flags = dict(sorted(merged.items(), key=lambda flag: "." in flag[0])) | {"seed": str(seed), "resume": None}
        point = (("arm", arm), *point) if arm else point
        jobs.append(Job(point, seed, flags, out / _folder(point) / f"seed-{seed}"))
    return jobs


def refuse_reserved(names: Iterable[str], about_seeds: str) -> None:
    """Refuse the flags that a sweep or a study must set itself."""
    reasons = _RESERVED | {"seed": about_seeds}
    for name in filter(reasons.__contains__, names):
        raise UsageError(f"The runs cannot take --{name}. {reasons[name]}")


def _arms(words: Sequence[str]) -> dict[str, dict[str, str | None]]:
    """Without any, there is one that has no name and no flags."""
    arms: dict[str, dict[str, str | None]] = {}
    for word in words:
        name, has_flags, text = word.partition("=")
        if not (name.strip() and has_flags) or name in arms:
            raise UsageError(f'--arm takes NAME="FLAGS" with a new name, not {masked(word)!r}.')
        try:
            arms[name] = split_flags(shlex.split(text))
        except ValueError as error:
            raise UsageError(f"--arm {name}: {error}") from None
    return arms or {"": {}}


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


def _folder(point: Point) -> str:
    """A safe folder name. Where it had to be changed, a digest keeps different values apart."""
    pairs = sorted(point)  # so that reordering the grid finds the same runs
    name = ",".join(f"{name}={re.sub(r'[^A-Za-z0-9_.+-]', '_', value)}" for name, value in pairs)
    is_faithful = name == ",".join(map("=".join, pairs)) and len(name) <= _LONGEST_NAME
    if is_faithful and not SKIPPED_FOLDER.fullmatch(name):
        return name
    return f"{name[:_LONGEST_NAME]}_{hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:8]}"


def resolved(run_flags: Mapping[str, str | None]) -> RunConfig:
    """The settings that `baselines.run` makes of these flags."""
    flags = dict(run_flags)
    config_class = find_algorithm(take_text(flags, "alg") or "ppo2").Config
    env = take_text(flags, "env") or "Reacher-v5"
    settings = typed_settings(flags, config_class)
    return resolve(config_class, settings.pop("network", None), env, settings)


def usage_error(run_flags: Mapping[str, str | None]) -> str | None:
    """Why `baselines.run` would refuse these flags, if it would. A --config file is not checked."""
    if "config" in run_flags:
        return None
    try:
        resolved(run_flags)
    except UsageError as error:
        return masked(str(error))
    except Exception:  # the user's own module has failed, and the run will keep the traceback
        return None
    return None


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
    free = list(zip(split_cores(sweep_cores(), slots), itertools.cycle(gpus)))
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
                    with deferring():  # or a signal could leave the new process unrecorded
                        running.append(_start(job, free[0]))
                except OSError as error:
                    on_end(job, f"Cannot start it in {job.path}: {error.strerror}.")
                    continue
                del free[0]
            time.sleep(0.05)
            for each in running:
                if each.job.path not in stopped and should_stop(each.job):
                    stopped.add(each.job.path)
                    each.process.terminate()
            for each in [each for each in running if each.process.poll() is not None]:
                raise_if_interrupted()  # Ctrl-C ends the runs too, and is no failure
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
    """A process started inside inherits these cores, and sizes its threads from them."""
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
    if code < 0 or not path.exists():
        return f"Ended by signal {-code}. See {path}" if code < 0 else f"Exit code {code}."
    with path.open("rb") as output:
        output.seek(max(ended.output_start, path.stat().st_size - 4000))
        lines = output.read().decode(errors="replace").strip().splitlines()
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
            print("Waiting for the runs to save. The same command resumes them.", file=sys.stderr)
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        for process in processes:
            process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise RunError("Some runs did not stop in time, and were killed.") from None
    finally:
        for each in running:
            each.dismiss_guardian()
            each.process.kill()
            each.process.wait()
