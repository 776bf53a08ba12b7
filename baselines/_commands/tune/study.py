"""The trials of a study, which any number of processes on any machines can share through its folder."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from baselines._commands.sweep.plan import Job, mistake_in
from baselines._commands.tune.sampling import OPENING_TRIALS, sampler
from baselines._commands.tune.space import as_flags
from baselines._commands.tune.task import Task
from baselines.common._system.files import lock_alone, lock_failure, replacing
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import as_cell, encode

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_FOR_AN_ORPHAN = 120  # to save and end, after its study's process was killed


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
    """A trial belongs to whoever holds its lock. One that is unfinished and has no owner was cut off, and goes on."""

    def __init__(self, out: Path, task: Task, distributions: Mapping[str, Any], say: Callable[[str], None]) -> None:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        self._out, self._task, self._distributions, self._say = out, task, distributions, say
        self._own: dict[Path, _Own] = {}
        self._states = optuna.trial.TrialState
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        (out / "locks").mkdir(parents=True, exist_ok=True)
        with self.alone("study"):
            self._study = optuna.create_study(
                storage=JournalStorage(JournalFileBackend(str(out / "study.log"))),
                study_name="baselines",
                load_if_exists=True,
                direction="minimize" if task.minimize else "maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=2),
            )
            now = dataclasses.asdict(task)
            if "task" not in self._study.user_attrs:
                self._study.set_user_attr("task", now)
        for name, was in self._study.user_attrs["task"].items():
            if was != now[name]:
                raise UsageError(f"The study in {out} has the {name} {was}, and not {now[name]}. Choose another --out.")

    def results(self) -> list[Result]:
        """In order. A trial that was cut off counts once."""
        latest = {trial.user_attrs["name"]: trial for trial in self._study.trials if "name" in trial.user_attrs}
        return [
            Result(name, each.state.name.lower(), each.value, as_flags(each.params), each.user_attrs.get("reason", ""))
            for name, each in sorted(latest.items())
        ]

    def jobs(self, trials: int) -> Iterator[Job]:
        """Each is drawn only when it can start, so that it has the results so far to go by."""
        while True:
            with self.alone("study"):
                results = self.results()
                if len(results) >= OPENING_TRIALS and all(result.state == "fail" for result in results):
                    return
                job = self._take_over_one() or (self._begin(f"{len(results):04}") if len(results) < trials else None)
            if job is None:
                return
            if mistake := mistake_in(job.flags):
                self.end(job, mistake)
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

    def end(self, job: Job, reason: str | None) -> None:
        """Record how its run ended. `reason` says why it failed, if it did."""
        own, score = self._own[job.path], None
        if reason is None:
            try:
                self._report(job)
                score = self._task.final_score(job.path)
            except RunError as error:
                reason = str(error)
        if score is not None:
            self._study.tell(own.trial, score)
        elif own.is_pruned:
            self._study.tell(own.trial, state=self._states.PRUNED)
        else:
            own.trial.set_user_attr("reason", reason)
            self._study.tell(own.trial, state=self._states.FAIL)
        self._own.pop(job.path).lock.close()
        outcome = f"{score:.5g}" if score is not None else "pruned" if own.is_pruned else f"failed. {reason}"
        values = " ".join(f"{name}={value}" for name, value in as_flags(own.trial.params).items())
        self._say(f"trial {job.path.name} ({values}): {outcome}")
        self._write_table()

    def close(self) -> None:
        """Let others take over the trials that are unfinished."""
        for own in self._own.values():
            own.lock.close()

    @contextlib.contextmanager
    def alone(self, name: str) -> Iterator[None]:
        """Wait until no other process is in a block of this name."""
        with (self._out / "locks" / name).open("a") as lock:
            while isinstance(failure := lock_failure(lock), BlockingIOError):
                time.sleep(0.05)
            if failure:
                raise UsageError(f"Files in {self._out} cannot be locked ({failure.strerror}). Choose another --out.")
            yield

    def _begin(self, name: str, lock: IO[str] | None = None) -> Job:
        self._study.sampler = sampler(self._distributions, int(name))
        trial = self._study.ask(dict(self._distributions))
        trial.set_user_attr("name", name)
        if lock is None:
            lock_alone(lock := (self._out / "locks" / name).open("a"))
        job = self._task.job(self._out, "trials", name, int(name), as_flags(trial.params))
        self._own[job.path] = _Own(trial, lock)
        return job

    def _take_over_one(self) -> Job | None:
        for trial in self._study.get_trials(states=[self._states.RUNNING]):
            name = trial.user_attrs.get("name", "unnamed")
            # The trial may have ended between the look at the study and that at its lock.
            if not lock_alone(lock := (self._out / "locks" / name).open("a")) or self._has_ended(trial.number):
                lock.close()
                continue
            # Optuna cannot hand a trial on, so another with the same values takes its place and its folder.
            self._study.tell(trial.number, state=self._states.FAIL)
            if name != "unnamed":
                self._study.enqueue_trial(trial.params)
                return self._begin(name, lock)
            lock.close()
        return None

    def _has_ended(self, number: int) -> bool:
        return self._study.trials[number].state.is_finished()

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


def _wait_for_orphan(path: Path) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_AN_ORPHAN
    with contextlib.suppress(FileNotFoundError), (path / ".lock").open("r+") as lock:
        while not lock_alone(lock) and time.monotonic() < deadline:
            time.sleep(0.1)
