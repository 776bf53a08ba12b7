"""A study's search space and trials. Any number of processes and machines can share a study."""

import contextlib
import dataclasses
import json
import math
import os
import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from baselines._commands.jobs import Job, read_values, usage_error, without_secret
from baselines.common._files import lock_alone, lock_failure
from baselines.common._runs import DIVERGED, NO_COLUMN, Run, Score, final_score
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import write_csv
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import alternatives, field_types, older_spellings
from baselines.common.settings.formulas import parse_value

_FORMS = "Write NAME=LOW..HIGH, NAME=log:LOW..HIGH or NAME=A,B,C."
STARTUP_TRIALS = 10  # before Optuna's model takes over
STAGES = 5  # evaluations in a run, unless eval_interval says otherwise
_SEEDS_APART = 1000
_FIRST_SEEDS = {"trials": 100_000_000, "finalists": 300_000_000, "fresh": 400_000_000}
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_FOR_AN_ORPHAN = 120  # to save and end, after its study's process was killed


def search_space(
    config_class: type[RunConfig], words: Sequence[str], fixed: Collection[str], only: bool
) -> dict[str, str]:
    """The algorithm's own, less the settings that are `fixed`, with --search laid over it."""
    spellings = older_spellings(config_class)
    fixed = {spellings.get(name, name) for name in fixed}
    space = {} if only else {name: text for name, text in config_class.search_space.items() if name not in fixed}
    for word in words:
        name, _, text = word.partition("=")
        name = spellings.get(name.replace("-", "_"), name.replace("-", "_"))
        if name in fixed:
            raise UsageError(f"{name} is searched, and is also given after the --. Give it once.")
        space[name] = text
    if not space:
        raise UsageError(f"There is nothing to search. Add --search. {_FORMS}")
    return space


def distributions(config_class: type[RunConfig], space: Mapping[str, str]) -> dict[str, Any]:
    """Optuna's, by name. Choices stay text, as flags are."""
    return {name: _distribution(name, text, field_types(config_class).get(name)) for name, text in space.items()}


def choices(name: str, text: str) -> dict[str, str]:
    """Each under the text that a study records for it. A range has none."""
    is_range = ".." in text and "," not in text and "/" not in text  # a path may hold two dots too
    return {} if is_range else read_values(f"{name}={text}", "--search")[1]


def extremes(distribution: Any) -> list[object]:
    """The values that are most likely to be refused."""
    return list(getattr(distribution, "choices", None) or [distribution.low, distribution.high])


def as_flags(values: Mapping[str, object], ranges: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Numbers from a range are rounded, so that a table shows the very values that were tried."""
    return {
        name: _rounded(value, ranges[name]) if ranges and isinstance(value, float) else str(value)
        for name, value in values.items()
    }


def _rounded(value: float, distribution: Any) -> str:
    """To four digits, or to enough to stay inside the range and leave it a hundred values."""
    low, high = distribution.low, distribution.high
    fewest = max(4, 2 + math.ceil(math.log10(max(-low, high) / (high - low))))
    texts = (f"{value:.{digits}g}" for digits in range(fewest, 17))
    return next((text for text in texts if low <= float(text) <= high), str(value))


def _distribution(name: str, text: str, annotation: object) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if values := choices(name, text):
        return CategoricalDistribution(list(values))
    is_logarithmic = text.startswith("log:")
    ends: list[Any] = [parse_value(end) for end in text.removeprefix("log:").split("..")]
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends) or not ends[0] < ends[1]:
        raise UsageError(f"--search {name}={text} needs two numbers, the lower one first.")
    if is_logarithmic and ends[0] <= 0:
        raise UsageError(f"--search {name}={text} is logarithmic, so it must start above 0.")
    is_whole = all(type(end) is int for end in ends) if annotation is None else int in alternatives(annotation)
    if is_whole and any(end % 1 for end in ends):
        raise UsageError(f"--search {name}={text} needs whole numbers, as that setting does.")
    low, high = ends
    return (IntDistribution if is_whole else FloatDistribution)(low, high, log=is_logarithmic)


def sampler(distributions: Mapping[str, Any], number: int) -> Any:
    """A trial's sampler, seeded by its number, so that a study repeats and processes differ.

    The first trials form a Latin hypercube, since TPE seldom tries a choice that those missed.
    """
    from optuna.samplers import TPESampler
    from scipy.stats.qmc import LatinHypercube

    if number >= STARTUP_TRIALS:
        return TPESampler(n_startup_trials=STARTUP_TRIALS, seed=number)
    cube = LatinHypercube(len(distributions), scramble=False, seed=0).random(STARTUP_TRIALS)
    shares = zip(sorted(distributions), cube[number].tolist(), strict=True)
    return fixed_sampler({name: _value_at(share, distributions[name]) for name, share in shares})


def fixed_sampler(values: Mapping[str, Any]) -> Any:
    """A sampler that gives these values."""
    from optuna.samplers import PartialFixedSampler, RandomSampler

    with warnings.catch_warnings(action="ignore"):  # that it is experimental
        return PartialFixedSampler(dict(values), RandomSampler())


def _value_at(share: float, distribution: Any) -> Any:
    if choices := getattr(distribution, "choices", None):
        return choices[int(share * len(choices))]
    is_whole = isinstance(distribution.low, int)
    low, high = distribution.low - is_whole / 2, distribution.high + is_whole / 2
    value = low * (high / low) ** share if distribution.log else low + share * (high - low)
    return round(value) if is_whole else value


@dataclasses.dataclass(frozen=True)
class Task:
    """All that must stay the same while a study goes on."""

    flags: dict[str, str | None]
    space: dict[str, str]
    metric: str
    minimize: bool
    interval: int | None  # steps between the points at which trials are compared

    def recorded(self) -> dict[str, Any]:
        """Its fields, without secrets."""
        flags = {name: text and without_secret(name, text) for name, text in self.flags.items()}
        space = {name: without_secret(name, text) for name, text in self.space.items()}
        return vars(self) | {"flags": flags, "space": space}

    def job(self, out: Path, phase: str, name: str, number: int, values: Mapping[str, str]) -> Job:
        """A run with these values. No two phases share a seed."""
        seed = _FIRST_SEEDS[phase] + _SEEDS_APART * number
        given = {each: choices(each, self.space[each]).get(value, value) for each, value in values.items()}
        flags = self.flags | given | {"seed": str(seed), "resume": None}
        return Job(((phase, name),), seed, flags, out / phase / name / ("" if phase == "trials" else f"seed-{seed}"))

    def scores_by_stage(self, path: Path) -> dict[int, float]:
        """The first score at or after each multiple of the interval, from the log so far."""
        with warnings.catch_warnings(action="ignore"):  # of a row that is being written
            progress = Run(path).progress
        if not self.interval or progress is None or self.metric not in progress:
            return {}
        found: dict[int, float] = {}
        for steps, score in zip(progress["env_steps"], progress[self.metric], strict=True):
            if isinstance(score, int | float) and math.isfinite(score) and steps >= self.interval:
                found.setdefault(int(steps // self.interval), score)
        return found

    def score(self, path: Path) -> Score:
        """Of a run that has ended, in whatever way."""
        if (score := final_score(Run(path), self.metric)).reason.startswith(NO_COLUMN) and Run(path).finished:
            raise UsageError(f"{path} {score.reason}. Change --metric and --out.")
        return score


@contextlib.contextmanager
def locked(out: Path, name: str) -> Iterator[None]:
    """Wait until no other process of the study is in a block of this name."""
    with (out / "locks" / name).open("a") as lock:
        while isinstance(failure := lock_failure(lock), BlockingIOError):
            time.sleep(0.05)
        if failure:
            raise UsageError(f"Cannot lock files in {out}: {failure.strerror}. Change --out.")
        yield


class Journal:
    """Optuna's own file backend appends to a half-written line, and its lock outlives a kill."""

    def __init__(self, out: Path) -> None:
        self._out, self._size = out, 0
        self._entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        self.append_logs([])
        return self._entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        path = self._out / "study.log"
        try:
            with locked(self._out, "journal"), path.open("a+b") as file:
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
            raise RunError(f"Cannot write {path}: {error.strerror}.") from error


class Result(NamedTuple):
    """A trial, as the study has it now."""

    name: str  # of its folder
    state: str  # complete, pruned, fail, running or waiting
    score: float | None
    values: dict[str, str]
    reason: str


@dataclasses.dataclass
class _OwnTrial:
    trial: Any
    lock: IO[str]
    look_at: float = 0.0
    size: int = 0  # of its progress.csv, when that was last read
    stage: int = 0
    is_pruned: bool = False


class Study:
    """A process owns a trial while it holds its lock. Unfinished trials without one are resumed.

    A trial that crashed is tried again by the next command, since the cause may have passed.
    """

    def __init__(self, out: Path, task: Task, distributions: Mapping[str, Any]) -> None:
        import optuna
        from optuna.storages.journal import JournalStorage

        self._out, self._task, self._distributions = out, task, distributions
        self._own: dict[Path, _OwnTrial] = {}
        self._failures = 0
        self._states = optuna.trial.TrialState
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        (out / "locks").mkdir(parents=True, exist_ok=True)
        with locked(out, "study"):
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
                raise UsageError(f"{out} has the {name} {was}, not {now[name]}. Change --out.")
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
        while self._failures < STARTUP_TRIALS or self._has_scores():
            with locked(self._out, "study"):
                begun = len(self._latest())
                job = self._take_over_one() or (self._begin(f"{begun:04}") if begun < trials else None)
            if job is None:
                return
            if error := usage_error(job.flags):
                self.end(job, error, is_refused=True)
            else:
                _wait_for_orphan(job.path)
                yield job

    def should_prune(self, job: Job) -> bool:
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
            # The sampler avoids pruned values and ignores failed ones. A crash is put down to the
            # values only once some trial has worked.
            avoid = would_recur or self._has_scores()
            self._study.tell(own.trial, state=self._states.PRUNED if avoid else self._states.FAIL)
            self._failures, outcome = self._failures + 1, f"failed. {reason}"
        self._own.pop(job.path).lock.close()
        values = " ".join(map("=".join, as_flags(own.trial.params, self._distributions).items()))
        print(f"trial {job.path.name} ({values}): {outcome}", flush=True)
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
        self._study.sampler = fixed_sampler(values) if values else sampler(self._distributions, int(name))
        trial = self._study.ask(dict(self._distributions))
        trial.set_user_attr("name", name)
        if lock is None:
            lock_alone(lock := (self._out / "locks" / name).open("a"))
        job = self._task.job(self._out, "trials", name, int(name), as_flags(trial.params, self._distributions))
        self._own[job.path] = _OwnTrial(trial, lock)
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
            # Optuna cannot hand a trial on, so a new one takes its values and its folder.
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
        write_csv(self._out / "trials.csv", rows)


def _has_crashed(trial: Any) -> bool:
    return (trial.state.name == "FAIL" or "reason" in trial.user_attrs) and not trial.user_attrs.get("would_recur")


def _wait_for_orphan(path: Path) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_AN_ORPHAN
    with contextlib.suppress(FileNotFoundError), (path / ".lock").open("r+") as lock:
        while not lock_alone(lock) and time.monotonic() < deadline:
            time.sleep(0.1)
