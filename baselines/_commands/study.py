"""A study's search space and trials. Any number of processes and machines can share a study."""

import contextlib
import dataclasses
import json
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import optuna
import pandas
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState
from scipy.stats.qmc import LatinHypercube

from baselines._commands.jobs import STOPPED, Job, read_values, without_secrets
from baselines.common._files import lock_alone, lock_failure
from baselines.common._runs import DIVERGED, NO_COLUMN, Run, Score
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import write_csv
from baselines.common.settings import flag_words
from baselines.common.settings.fields import alternatives
from baselines.common.settings.formulas import parse_value

_STARTUP_TRIALS = 10  # before Optuna's model takes over
_SEEDS_APART = 1000
_FIRST_SEEDS = {"trials": 100_000_000, "finalists": 300_000_000, "fresh": 400_000_000}
_SECONDS_FOR_AN_ORPHAN = 120  # to save and end, after its study's process was killed


class Choices:
    """The values of --search NAME=A,B,C. The study knows each by its text without secrets."""

    def __init__(self, name: str, text: str) -> None:
        self.text, self._values = text, read_values(f"{name}={text}", "--search")[1]
        self.extremes = list(self._values.values())  # those that are most likely to be refused
        self.distribution = CategoricalDistribution(list(self._values))

    def at(self, quantile: float) -> str:
        return list(self._values)[int(quantile * len(self._values))]

    def flag(self, value: Any) -> str:
        return self._values[value]


class Range:
    """The values of --search NAME=LOW..HIGH or NAME=log:LOW..HIGH, for a setting of this type."""

    def __init__(self, name: str, text: str, annotation: object) -> None:
        self.text, is_logarithmic = text, text.startswith("log:")
        ends: list[Any] = [parse_value(end) for end in text.removeprefix("log:").split("..")]
        if len(ends) != 2 or not {*map(type, ends)} <= {int, float} or not ends[0] < ends[1]:
            raise UsageError(f"--search {name}={text} needs two numbers, the lower one first.")
        if is_logarithmic and ends[0] <= 0:
            raise UsageError(f"--search {name}={text} is logarithmic, so it must start above 0.")
        self._is_whole = int in alternatives(annotation or type(sum(ends)))  # a network's option has no type
        if self._is_whole and any(end % 1 for end in ends):
            raise UsageError(f"--search {name}={text} needs whole numbers, as that setting does.")
        kind = IntDistribution if self._is_whole else FloatDistribution
        self.distribution = kind(ends[0], ends[1], log=is_logarithmic)
        self.extremes = [str(self.distribution.low), str(self.distribution.high)]

    def at(self, quantile: float) -> float:
        low, high = self.distribution.low - self._is_whole / 2, self.distribution.high + self._is_whole / 2
        value = low * (high / low) ** quantile if self.distribution.log else low + quantile * (high - low)
        return round(value) if self._is_whole else value

    def flag(self, value: Any) -> str:
        """Rounded to four digits, or to enough to stay inside the range and leave it a hundred values."""
        low, high = self.distribution.low, self.distribution.high
        fewest = max(4, 2 + math.ceil(math.log10(max(-low, high) / (high - low))))
        texts = (f"{value:.{digits}g}" for digits in range(fewest, 17) if not self._is_whole)
        return next((text for text in texts if low <= float(text) <= high), str(value))


def dimension(name: str, text: str, annotation: object) -> Choices | Range:
    """One entry of a search space."""
    is_range = ".." in text and "," not in text and "/" not in text  # a path may hold two dots too
    return Range(name, text, annotation) if is_range else Choices(name, text)


@dataclasses.dataclass(frozen=True)
class Task:
    """All that must stay the same while a study goes on."""

    flags: dict[str, str | None]
    space: dict[str, Choices | Range]
    metric: str
    minimize: bool
    interval: int | None  # steps between the points at which trials are compared

    def recorded(self) -> dict[str, Any]:
        """Its fields as JSON, without secrets."""
        space = {name: each.text for name, each in self.space.items()}
        return vars(self) | {"flags": without_secrets(self.flags), "space": without_secrets(space)}

    def job(self, out: Path, phase: str, name: str, number: int, values: Mapping[str, str]) -> Job:
        """A run with these values. No two phases share a seed."""
        seed = _FIRST_SEEDS[phase] + _SEEDS_APART * number
        folder = out / phase / name / ("" if phase == "trials" else f"seed-{seed}")
        return Job(((phase, name),), seed, {**self.flags, **values}, folder)

    def score(self, path: Path) -> Score:
        """Of a run that has ended, in whatever way."""
        run = Run(path)
        if (score := run.final_score(self.metric)).reason.startswith(NO_COLUMN) and run.finished:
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


class _Journal:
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
    state: str  # complete, pruned, fail or running
    score: float | None
    values: dict[str, str]  # as flags
    reason: str
    ranked: float  # as `Score.ranked` gives it


class Study:
    """A process owns a trial while it holds its lock. Unfinished trials without one are resumed.

    A trial that crashed is tried again by the next command, since the cause may have passed.
    """

    def __init__(self, out: Path, task: Task) -> None:
        self._out, self._task, self._failures = out, task, 0
        self._own: dict[str, tuple[optuna.Trial, IO[str]]] = {}  # with their locks, by name
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        (out / "locks").mkdir(parents=True, exist_ok=True)
        with locked(out, "study"):
            self._study = optuna.create_study(
                storage=JournalStorage(_Journal(out)),  # type: ignore[arg-type]
                study_name="baselines",
                load_if_exists=True,
                direction="minimize" if task.minimize else "maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=2),
            )
            if "task" not in self._study.user_attrs:
                self._study.set_user_attr("task", task.recorded())
        for name, now in task.recorded().items():
            was = self._study.user_attrs["task"][name]
            if (was := without_secrets(was) if isinstance(was, dict) else was) != now:
                raise UsageError(f"{out} has the {name} {was}, not {now}. Change --out.")
        self._crashed = {each.number for each in self._trials().values() if _has_crashed(each)}

    def results(self) -> list[Result]:
        """In order. A trial that was cut off, or tried again, counts once."""
        results = []
        for name, trial in self._trials().items():
            reason = trial.user_attrs.get("reason", "")
            state, score = ("fail", None) if reason else (trial.state.name.lower(), trial.value)
            if (whole := Score(**trial.user_attrs.get("score", {}))).excess:
                score, reason = whole.value, f"It scored {whole}."
            results.append(Result(name, state, score, self._values(trial.params), reason, trial.value or 0.0))
        return results

    def jobs(self, trials: int) -> Iterator[Job]:
        """Each is drawn only when it can start, so that it has the results so far to go by."""
        while self._failures < _STARTUP_TRIALS or self._has_scores():
            with locked(self._out, "study"):
                known = self._trials()
                names = [*known, *([f"{len(known):04}"] if len(known) < trials else [])]
                job = next(filter(None, (self._take(name, known.get(name)) for name in names)), None)
            if job is None:
                return
            _wait_for_orphan(job.path)
            yield job

    def should_prune(self, job: Job) -> bool:
        """Report a running trial's first score after each interval, and say whether to stop it."""
        trial, interval, metric = self._own[job.path.name][0], self._task.interval, self._task.metric
        with warnings.catch_warnings(action="ignore"):  # of a half-written row, or a repeated report
            if not interval or (log := (run := Run(job.path)).progress) is None or metric not in log:
                return False
            scores = pandas.to_numeric(log[metric], errors="coerce").dropna()
            for row, stage in (log["env_steps"][scores.index] // interval).drop_duplicates().items():
                if stage >= 1 and math.isfinite(scores[row]):
                    score = Score(scores[row], excess=run.excess_at(row, metric))
                    trial.report(score.ranked(self._task.minimize), int(stage))
        return trial.should_prune()

    def end(self, job: Job, reason: str | None) -> None:
        """Record how its run ended. `reason` says why it failed, if it did."""
        (trial, lock), score = self._own[job.path.name], self._task.score(job.path)
        if not (reason or score.reason):
            self.should_prune(job)  # which reports its last scores
            trial.set_user_attr("score", score._asdict())
            self._study.tell(trial, score.ranked(self._task.minimize))
            outcome = str(score)
        elif reason == STOPPED:
            self._study.tell(trial, state=TrialState.PRUNED)
            outcome = "pruned"
        else:
            trial.set_user_attr("would_recur", would_recur := reason is None or score is DIVERGED)
            trial.set_user_attr("reason", reason := reason or f"It {score.reason}.")
            # The sampler avoids pruned values and ignores failed ones. A crash is put down to the
            # values only once some trial has worked.
            avoid = would_recur or self._has_scores()
            self._study.tell(trial, state=TrialState.PRUNED if avoid else TrialState.FAIL)
            self._failures, outcome = self._failures + 1, f"failed. {reason}"
        lock.close()
        shown = without_secrets(self._values(trial.params))
        print(f"trial {job.path.name} ({' '.join(flag_words(shown))}): {outcome}", flush=True)
        rows: list[list[object]] = [["trial", "state", self._task.metric, *self._task.space, "reason"]]
        for name, state, value, values, why, _ in self.results():
            rows.append([int(name), state, value, *without_secrets(values).values(), why])
        write_csv(self._out / "trials.csv", rows)

    def close(self) -> None:
        """Let others take over the trials that are unfinished."""
        for _, lock in self._own.values():
            lock.close()

    def _trials(self) -> dict[str, FrozenTrial]:
        """The latest attempt at each, by name."""
        named = (each for each in self._study.get_trials(deepcopy=False) if "name" in each.user_attrs)
        return dict(sorted({each.user_attrs["name"]: each for each in named}.items()))

    def _has_scores(self) -> bool:
        return bool(self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))

    def _values(self, params: Mapping[str, Any]) -> dict[str, str]:
        return {name: each.flag(params[name]) for name, each in self._task.space.items()}

    def _take(self, name: str, earlier: FrozenTrial | None) -> Job | None:
        """Begin a trial, or resume an earlier attempt, unless that is over or some process has it."""
        if earlier and earlier.state.is_finished() and earlier.number not in self._crashed:
            return None
        lock = (self._out / "locks" / name).open("a")
        # The attempt may have ended between the look at the study and that at its lock.
        if not lock_alone(lock) or (earlier and self._trials()[name].state != earlier.state):
            lock.close()
            return None
        if earlier:  # Optuna cannot hand a trial on, so a new one takes its values and its folder
            self._study.tell(earlier.number, state=TrialState.FAIL, skip_if_finished=True)
        self._study.sampler = self._sampler(int(name), earlier.params if earlier else {})
        trial = self._study.ask({key: each.distribution for key, each in self._task.space.items()})
        trial.set_user_attr("name", name)
        self._own[name] = trial, lock
        return self._task.job(self._out, "trials", name, int(name), self._values(trial.params))

    def _sampler(self, number: int, fixed: dict[str, Any]) -> BaseSampler:
        """A trial's sampler, seeded by its number, so that a study repeats and processes differ.

        The first trials form a Latin hypercube, since TPE seldom tries a choice that those missed.
        """
        if not fixed and number >= _STARTUP_TRIALS:
            return TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=number)
        if not fixed:
            space = self._task.space
            cube = LatinHypercube(len(space), scramble=False, seed=0).random(_STARTUP_TRIALS)
            quantiles = zip(sorted(space), cube[number].tolist(), strict=True)
            fixed = {name: space[name].at(quantile) for name, quantile in quantiles}
        with warnings.catch_warnings(action="ignore"):  # that it is experimental
            return PartialFixedSampler(fixed, RandomSampler())


def _has_crashed(trial: FrozenTrial) -> bool:
    has_failed = trial.state == TrialState.FAIL or "reason" in trial.user_attrs
    return has_failed and not trial.user_attrs.get("would_recur")


def _wait_for_orphan(path: Path) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_AN_ORPHAN
    with contextlib.suppress(FileNotFoundError), (path / ".lock").open("r+") as lock:
        while not lock_alone(lock) and time.monotonic() < deadline:
            time.sleep(0.1)
