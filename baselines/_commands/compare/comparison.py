"""From runs to all the numbers of a comparison, and the sentences that say what they are."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from baselines._commands.compare import statistics
from baselines.common._plotting.bootstrap import Estimate, estimate, interquartile_mean
from baselines.common._plotting.curves import progress_column
from baselines.common._plotting.runs import Run, differing_choices, environment_name, group_runs, incidental_settings
from baselines.common._plotting.scores import DIVERGED, EVALUATION, MEANINGS, default_column, final_score
from baselines.common.errors import UsageError, suggestion

_ALIKE = ("eval_deterministic", "eval_env")
_ENOUGH_SEEDS = 5  # below which the bootstrap's intervals are much too narrow
_THRESHOLDS = 101
FEW_ARMS = 5  # up to which every pair is compared


class FinalScores(NamedTuple):
    """What is compared."""

    by_arm: dict[str, dict[str, np.ndarray]]  # then by task, with a score for each run, or NaN if it diverged
    obstacles: dict[str, str]  # by arm, why it allows no verdict
    evaluations: dict[tuple[str, str], set[tuple[str, str]]]  # by arm and task, the settings that must be alike
    tasks: list[str]
    remarks: list[str]

    @property
    def shared_tasks(self) -> list[str]:
        """Those that every arm has."""
        return [task for task in self.tasks if all(task in own for own in self.by_arm.values())]


def final_scores(runs: Sequence[Run], metric: str | None, ignored: Collection[str]) -> FinalScores:
    """Without a `metric`, a task is scored by evaluations if all of its runs end with one."""
    remarks, recorded = [], {run.path.resolve() for run in runs if run.record}
    if stages := [run for run in runs if not recorded.isdisjoint(run.path.resolve().parents)]:
        names = ", ".join(str(run.path) for run in stages)
        remarks.append(f"Runs inside another run's folder are taken for its stages, and left out: {names}.")
        runs = [run for run in runs if run not in stages]
    by_task: dict[str, list[Run]] = {}
    for run in runs:
        by_task.setdefault(environment_name(run) or "all", []).append(run)

    scores = FinalScores({}, {}, {}, list(by_task), remarks)
    examples: dict[str, list[Run]] = {}  # of each arm, a run on each task
    tasks_by_column: dict[str, list[str]] = {}
    for task, members in by_task.items():
        column = metric or default_column(members)
        found = {run: final_score(run, column) for run in members}
        for group in group_runs(members, [*incidental_settings(column), *ignored]):
            missing = [run for run in group.runs if found[run].reason and found[run] is not DIVERGED]
            remarks += [f"{run.path} {found[run].reason}, so its arm gets no verdict." for run in missing]
            if obstacle := f"a run {found[missing[0]].reason}" if missing else _cut_episodes(group.runs, column):
                scores.obstacles[group.label] = obstacle
            records = [run.record["settings"] for run in group.runs if run.record and column.startswith("eval_")]
            scores.evaluations[group.label, task] = {(name, str(each.get(name))) for each in records for name in _ALIKE}
            if values := [found[run].value for run in group.runs if run not in missing]:
                scores.by_arm.setdefault(group.label, {})[task] = np.array(values)
                examples.setdefault(group.label, []).append(group.runs[0])
        steps = [score.steps for score in found.values() if not score.reason]
        if steps and min(steps) < 0.9 * max(steps):
            remarks.append(f"On {task}, runs end after {min(steps):,.0f} to {max(steps):,.0f} steps.")
        tasks_by_column.setdefault(column, []).append(task)
    if not scores.by_arm:
        raise UsageError(f"No run has a score: {runs[0].path} {final_score(runs[0], column).reason}.")
    for label, own in examples.items():
        if differing := differing_choices(own, [*incidental_settings(metric or EVALUATION), *ignored, "env"]):
            remarks.append(f"The arm {label} was given other settings on other tasks: {', '.join(differing)}.")
    used = [
        f"A score on {', '.join(tasks)} is a run's {MEANINGS.get(column, 'last value')} ({column})."
        for column, tasks in tasks_by_column.items()
    ]
    return scores._replace(remarks=used + remarks)


def ranges_of(scores: FinalScores, words: Sequence[str], minimize: bool) -> dict[str, tuple[float, float]]:
    """The scores that count as 0 and 1 on each shared task: those given, or else the worst and the best run."""
    given = dict(map(_range, words))
    for task in given.keys() - scores.tasks:
        raise UsageError(f"--range names {task}, which no run has.{suggestion(task, scores.tasks)}")
    found = {}
    for task in scores.shared_tasks:
        everything = np.concatenate([own[task] for own in scores.by_arm.values()])
        finite = everything[~np.isnan(everything)].tolist()
        ends = min(finite, default=0.0), max(finite, default=0.0)
        found[task] = given.get(task, ends[::-1] if minimize else ends)
        if task in given and (given[task][0] > given[task][1]) != minimize:
            raise UsageError(f"--range {task} must go from the worse score to the better. Swap them, or --minimize.")
    return found


def normalized(own: Mapping[str, np.ndarray], ranges: Mapping[str, tuple[float, float]]) -> list[np.ndarray]:
    """One arm's scores on a scale from 0 to 1, with −∞ for a divergence. Where all runs tie, all count as 1."""
    scaled = [(own[task] - low) / (high - low or 1) + (high == low) for task, (low, high) in ranges.items()]
    return [np.where(np.isnan(each), -np.inf, each) for each in scaled]


def _range(word: str) -> tuple[str, tuple[float, float]]:
    task, _, text = word.rpartition("=")
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not (task and math.isfinite(high - low) and low != high):
        raise UsageError(f"--range takes TASK=WORSE,BETTER with two different numbers, not {word!r}.")
    return task, (low, high)


def _cut_episodes(runs: Sequence[Run], column: str) -> str:
    counts = [progress_column(run, "eval_unfinished") for run in runs if run.finished and column.startswith("eval_")]
    return "episodes were cut; raise eval_max_steps" if any(each is not None and each[-1] for each in counts) else ""


class Comparison:
    """The statistics over tasks take only the tasks that every arm has, and are missing if there is none."""

    def __init__(self, scores: FinalScores, range_words: Sequence[str], minimize: bool) -> None:
        self.arms, self.tasks, self.remarks = list(scores.by_arm), scores.tasks, list(scores.remarks)
        self.samples = {(arm, task): each for arm, own in scores.by_arm.items() for task, each in own.items()}
        self.means = {key: estimate(statistics.mean, [each]) for key, each in self.samples.items()}
        self._ranges = ranges_of(scores, range_words, minimize)
        self._ranked = ranked = {
            arm: normalized(own, self._ranges) for arm, own in scores.by_arm.items() if self._ranges
        }
        everything = np.concatenate([[0, 1], *itertools.chain(*ranked.values())])
        self.thresholds = np.linspace(everything[np.isfinite(everything)].min(), everything.max(), _THRESHOLDS)
        self.interquartile_means = {
            arm: estimate(interquartile_mean, [task.clip(self.thresholds[0]) for task in own])
            for arm, own in ranked.items()
        }
        self.ranking = sorted(ranked, key=lambda arm: -self.interquartile_means[arm].value)
        pairs = list(itertools.combinations(ranked, 2))
        self._level = 0.05 / max(1, len(pairs))  # all pairs count, since any arm could have come out best
        if len(ranked) > FEW_ARMS:
            pairs = [(arm, self.ranking[0]) for arm in self.ranking[1:]]
        self.improvements = {
            pair: estimate(statistics.probability_of_improvement, *map(ranked.__getitem__, pair)) for pair in pairs
        }
        self.verdicts = {pair: self._verdict(scores, *pair) for pair in pairs}
        self._explain()

    def profile(self, arm: str) -> Estimate:
        """The arm's share of runs above each of the `thresholds`."""
        return estimate(functools.partial(statistics.profile, thresholds=self.thresholds), self._ranked[arm])

    def _verdict(self, scores: FinalScores, arm: str, other: str) -> str:
        """On the first arm, against the second."""
        if obstacle := scores.obstacles.get(arm) or scores.obstacles.get(other):
            return f"none: {obstacle}"
        for task in self._ranges:
            if unlike := scores.evaluations[arm, task] ^ scores.evaluations[other, task]:
                return f"none: give both the same {min(unlike)[0]}"
        sizes = [(len(self.samples[arm, task]), len(self.samples[other, task])) for task in self._ranges]
        if np.min(sizes) < _ENOUGH_SEEDS or 2 / math.prod(math.comb(n + m, n) for n, m in sizes) > self._level:
            return "too few seeds to tell"
        if statistics.p_value(self._ranked[arm], self._ranked[other]) > self._level:
            return "no clear difference"
        return "better" if self.improvements[arm, other].value > 0.5 else "worse"

    def _explain(self) -> None:
        self.remarks.append("Brackets hold 95% bootstrap intervals over runs, and n counts the runs.")
        if (fewest := min(map(len, self.samples.values()))) < _ENOUGH_SEEDS:
            self.remarks.append(
                f"With as few as {fewest} run{'s' * (fewest > 1)}, there are too few seeds to tell: intervals are too "
                f"narrow below {_ENOUGH_SEEDS}, and one run gives none."
            )
        if self.verdicts:
            self.remarks.append(f"A verdict needs p <= {self._level:.2g} in a permutation test: 0.05 over all pairs.")
        if scales := [f"{low:.5g} and {high:.5g} on {task}" for task, (low, high) in self._ranges.items()]:
            self.remarks.append(f"Over tasks, 0 and 1 stand for {'; '.join(scales)}.")
        if others := [task for task in self.tasks if task not in self._ranges]:
            self.remarks.append(f"The statistics over tasks leave out what some arm lacks: {', '.join(others)}.")
