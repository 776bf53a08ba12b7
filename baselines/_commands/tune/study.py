"""The trials of a study, which any number of processes on any machines can share through its folder."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from baselines._commands.sweep.plan import Job, mistake_in
from baselines._commands.tune.space import OPENING_TRIALS, as_flags, repeating, sampler
from baselines._commands.tune.task import Task
from baselines.common._plotting.scores import DIVERGED
from baselines.common._system.files import lock_alone, lock_failure, replacing
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import as_cell, encode

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_FOR_AN_ORPHAN = 120  # to save and end, after its study's process was killed


@contextlib.contextmanager
def alone(out: Path, name: str) -> Iterator[None]:
    """Wait until no other process of the study is in a block of this name."""
    with (out / "locks" / name).open("a") as lock:
        while isinstance(failure := lock_failure(lock), BlockingIOError):
            time.sleep(0.05)
        if failure:
            raise UsageError(f"Files in {out} cannot be locked ({failure.strerror}). Choose another --out.")
        yield


class Journal:
    """Optuna's own backend appends to a half-written line, which spoils the file, and its lock outlives a kill."""

    def __init__(self, out: Path) -> None:
        self._out, self._size = out, 0
        self._entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        self.append_logs([])
        return self._entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        path = self._out / "study.log"
        try:
            with alone(self._out, "journal"), path.open("a+b") as file:
                file.seek(self._size)
                with contextlib.suppress(ValueError):  # whole entries end here
                    while (line := file.readline()).endswith(b"\n"):
                        self._entries.append(json.loads(line))
                        self._size += len(line)
                if logs:
                    file.truncate(self._size)
                    file.write("".join(f"{json.dumps(entry)}\n" for entry in logs).encode())
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"Cannot write {path}: {error.strerror}. Mend that, and give the same command.") from error


class Result(NamedTuple):
    """A trial, as the study has it now."""

    name: str  # of its folder
    state: str  # complete, pruned, fail, running or waiting
    score: float | None
    values: dict[str, str]
    reason: str


@dataclasses.dataclass
class _Own:
    trial: Any
    lock: IO[str]
    look_at: float = 0.0
    size: int = 0  # of its progress.csv, when that was last read
    stage: int = 0
    is_pruned: bool = False


class Study:
    """A trial belongs to whoever holds its lock. One that is unfinished and has no owner was cut off, and goes on.

    One that crashed may have done so for a passing cause, so the next command tries it again.
    """

    def __init__(self, out: Path, task: Task, distributions: Mapping[str, Any], say: Callable[[str], None]) -> None:
        import optuna
        from optuna.storages.journal import JournalStorage

        self._out, self._task, self._distributions, self._say = out, task, distributions, say
        self._own: dict[Path, _Own] = {}
        self._failures = 0
        self._states = optuna.trial.TrialState
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        (out / "locks").mkdir(parents=True, exist_ok=True)
        with alone(out, "study"):
            self._study = optuna.create_study(
                storage=JournalStorage(Journal(out)),  # type: ignore[arg-type]
                study_name="baselines",
                load_if_exists=True,
                direction="minimize" if task.minimize else "maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=2),
            )
            now = task.recorded()
            if "task" not in self._study.user_attrs:
                self._study.set_user_attr("task", now)
        for name, was in Task(**self._study.user_attrs["task"]).recorded().items():
            if was != now[name]:
                raise UsageError(f"The study in {out} has the {name} {was}, and not {now[name]}. Choose another --out.")
        self._crashed = {each.number for each in self._latest().values() if _has_crashed(each)}

    def results(self) -> list[Result]:
        """In order. A trial that was cut off, or tried again, counts once."""
        results = []
        for name, trial in self._latest().items():
            reason, values = trial.user_attrs.get("reason", ""), as_flags(trial.params, self._distributions)
            state, score = ("fail", None) if reason else (trial.state.name.lower(), trial.value)
            results.append(Result(name, state, score, values, reason))
        return results

    def jobs(self, trials: int) -> Iterator[Job]:
        """Each is drawn only when it can start, so that it has the results so far to go by."""
        while self._failures < OPENING_TRIALS or self._has_scores():
            with alone(self._out, "study"):
                begun = len(self._latest())
                job = self._take_over_one() or (self._begin(f"{begun:04}") if begun < trials else None)
            if job is None:
                return
            if mistake := mistake_in(job.flags):
                self.end(job, mistake, is_refused=True)
            else:
                _wait_for_orphan(job.path)
                yield job

    def is_hopeless(self, job: Job) -> bool:
        """Report a running trial's new scores, and say whether to stop it."""
        own, log = self._own[job.path], job.path / "progress.csv"
        if time.monotonic() >= own.look_at and log.exists() and log.stat().st_size != own.size:
            own.look_at, own.size = time.monotonic() + _SECONDS_BETWEEN_LOOKS, log.stat().st_size
            own.is_pruned = self._report(job) and own.trial.should_prune()
        return own.is_pruned

    def end(self, job: Job, reason: str | None, is_refused: bool = False) -> None:
        """Record how its run ended. `reason` says why it failed, if it did."""
        own, score = self._own[job.path], self._task.score(job.path)
        if not (reason or score.reason):
            self._report(job)
            self._study.tell(own.trial, score.value)
            outcome = f"{score.value:.5g}"
        elif own.is_pruned:
            self._study.tell(own.trial, state=self._states.PRUNED)
            outcome = "pruned"
        else:
            would_recur = is_refused or reason is None or score is DIVERGED
            own.trial.set_user_attr("would_recur", would_recur)
            own.trial.set_user_attr("reason", reason := reason or f"It {score.reason}.")
            # The sampler avoids pruned values and ignores failed ones. Once some trial has worked, a crash counts too.
            is_telling = would_recur or self._has_scores()
            self._study.tell(own.trial, state=self._states.PRUNED if is_telling else self._states.FAIL)
            self._failures, outcome = self._failures + 1, f"failed. {reason}"
        self._own.pop(job.path).lock.close()
        values = " ".join(map("=".join, as_flags(own.trial.params, self._distributions).items()))
        self._say(f"trial {job.path.name} ({values}): {outcome}")
        self._write_table()

    def close(self) -> None:
        """Let others take over the trials that are unfinished."""
        for own in self._own.values():
            own.lock.close()

    def _latest(self) -> dict[str, Any]:
        trials = self._study.get_trials(deepcopy=False)
        return dict(sorted({trial.user_attrs["name"]: trial for trial in trials if "name" in trial.user_attrs}.items()))

    def _has_scores(self) -> bool:
        return bool(self._study.get_trials(deepcopy=False, states=[self._states.COMPLETE]))

    def _begin(self, name: str, lock: IO[str] | None = None, values: Mapping[str, Any] | None = None) -> Job:
        self._study.sampler = repeating(values) if values else sampler(self._distributions, int(name))
        trial = self._study.ask(dict(self._distributions))
        trial.set_user_attr("name", name)
        if lock is None:
            lock_alone(lock := (self._out / "locks" / name).open("a"))
        job = self._task.job(self._out, "trials", name, int(name), as_flags(trial.params, self._distributions))
        self._own[job.path] = _Own(trial, lock)
        return job

    def _take_over_one(self) -> Job | None:
        own = {path.name for path in self._own}
        for name, trial in self._latest().items():
            if name in own or (trial.state.is_finished() and trial.number not in self._crashed):
                continue
            # The trial may have ended between the look at the study and that at its lock.
            lock = (self._out / "locks" / name).open("a")
            if not lock_alone(lock) or self._latest()[name].state != trial.state:
                lock.close()
                continue
            # Optuna cannot hand a trial on, so another with the same values takes its place and its folder.
            self._study.tell(trial.number, state=self._states.FAIL, skip_if_finished=True)
            return self._begin(name, lock, trial.params)
        return None

    def _report(self, job: Job) -> bool:
        own = self._own[job.path]
        new = {stage: score for stage, score in self._task.scores_by_stage(job.path).items() if stage > own.stage}
        for own.stage, score in new.items():
            own.trial.report(score, own.stage)
        return bool(new)

    def _write_table(self) -> None:
        rows: list[list[object]] = [["trial", "state", self._task.metric, *self._task.space, "reason"]]
        for name, state, score, values, reason in self.results():
            rows.append([int(name), state, score, *map(values.get, self._task.space), reason])
        with replacing(self._out / "trials.csv") as file:
            file.write(encode([list(map(as_cell, row)) for row in rows]))


def _has_crashed(trial: Any) -> bool:
    return (trial.state.name == "FAIL" or "reason" in trial.user_attrs) and not trial.user_attrs.get("would_recur")


def _wait_for_orphan(path: Path) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_AN_ORPHAN
    with contextlib.suppress(FileNotFoundError), (path / ".lock").open("r+") as lock:
        while not lock_alone(lock) and time.monotonic() < deadline:
            time.sleep(0.1)
