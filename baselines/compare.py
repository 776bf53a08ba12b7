"""Compare experiments in tables and figures: python -m baselines.compare FOLDER --out table.md"""

import dataclasses
import itertools
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats
from tabulate import tabulate

from baselines._commands import printing_notes, reporting_errors
from baselines.common import _curves, _runs
from baselines.common._curves import BATCH, RESAMPLES, Estimate, Scores, estimate, interquartile_mean
from baselines.common._files import replacing
from baselines.common._runs import Run
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import as_utf8, write_csv
from baselines.common.settings import read_command
from baselines.common.settings.fields import Settings, coerced, setting
from baselines.common.settings.formulas import parse_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_USAGE = """python -m baselines.compare FOLDER ... [--out FILE ...] [--name=value ...]

Compares arms by their scores, interquartile means, performance profiles and probability of
improvement. An arm is a set of runs that differ only in their seed and environment."""
_EVALUATION_SETTINGS = ("eval_deterministic", "eval_env")  # must agree for a verdict
_ENOUGH_SEEDS = 5  # below which the bootstrap's intervals are much too narrow
_THRESHOLDS = 101
_FEW_ARMS = 5  # up to which every pair is compared
_MOST_ARMS = 12  # in a figure
_FIGURES = (".png", ".pdf", ".svg")
_TABLE_FORMATS = {".md": "github", ".tex": "latex_raw"}  # tabulate's names
_LATEX = {each: f"\\{each}" for each in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
_LATEX |= {each: f"{{{each}}}" for each in "[]*"}  # which would be options of the \\ before them


def mean_over_tasks(scores: Scores) -> np.ndarray:
    """Over tasks, of each one's mean."""
    return np.mean([task.mean(axis=-1) for task in scores], axis=0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, along a new first axis."""
    return mean_over_tasks([np.less.outer(thresholds, task) for task in scores])


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """That a run beats one of the others on a task drawn at random. A tie counts half."""
    return 0.5 + np.mean([_lead(*pair) for pair in zip(scores, others, strict=True)], axis=0)


def improvement_estimate(scores: Scores, others: Scores) -> Estimate:
    """That probability, with its interval."""
    n = len(scores)
    return estimate(lambda both: probability_of_improvement(both[:n], both[n:]), [*scores, *others])


def p_value(scores: Scores, others: Scores) -> float:
    """A two-sided permutation test of that probability, within each task. Exact for few runs."""
    random, null = np.random.default_rng(0), np.zeros(1)
    for own, other in zip(scores, others, strict=True):
        pooled = np.split(np.sort(np.concatenate([own, other])), [len(own)])  # in a fixed order
        test = stats.permutation_test(pooled, _lead, n_resamples=RESAMPLES, batch=BATCH, random_state=random)
        leads = test.null_distribution / len(scores)
        if len(null) * len(leads) <= RESAMPLES:
            null = np.add.outer(null, leads).ravel()
        else:
            null = random.choice(null, RESAMPLES) + random.choice(leads, RESAMPLES)
    lead = abs(probability_of_improvement(scores, others) - 0.5)
    # If no permutation was as extreme, the normal approximation takes over.
    return float(np.mean(abs(null) >= lead - 1e-12) or min(1 / RESAMPLES, 2 * stats.norm.sf(lead / null.std())))


def _lead(own: np.ndarray, other: np.ndarray, axis: int = -1) -> np.ndarray:
    """The probability of improvement less one half. Ranks need less memory than all pairs."""
    ranks = stats.rankdata(np.concatenate([own, other], axis=-1), axis=-1)
    return (ranks[..., : own.shape[-1]].mean(axis=-1) - ranks.mean(axis=-1)) / other.shape[-1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    folders: list[str] = setting([], "Folders that hold runs. They need no flag name.")
    out: list[str] = setting([], "Files to write, as .md, .tex, .csv, .png, .pdf or .svg.")
    metric: str | None = setting(None, _runs.METRIC_HELP)
    minimize: bool = setting(False, "A lower score is better.")
    range: list[str] = setting([], "TASK=WORSE,BETTER: the scores that count as 0 and 1.")
    ignore: list[str] = setting([], "Pool runs that differ in these settings.")


class Comparison:
    """The statistics of all arms. Those over tasks take only the tasks that every arm has."""

    def __init__(self, runs: Sequence[Run], flags: _Flags) -> None:
        self.remarks: list[str] = []
        self.samples: dict[tuple[str, str], np.ndarray] = {}  # by arm and task; NaN for a divergence
        self.excesses: dict[tuple[str, str], np.ndarray] = {}  # of each of those runs' cost over its cost_limit
        self._evaluations: dict[tuple[str, str], set[tuple[str, str]]] = {}  # their settings
        self._obstacles: dict[str, str] = {}  # by arm, why it gets no verdict
        recorded = {run.path.resolve() for run in runs if run.record}
        stages = [run for run in runs if not recorded.isdisjoint(run.path.resolve().parents)]
        self.remarks += [f"{run.path} is left out, as a stage of the run that holds it." for run in stages]
        runs = [run for run in runs if run not in stages]
        if len(tasks := {run.env for run in runs} - {""}) == 1 and (nameless := [run for run in runs if not run.env]):
            self.remarks.append(f"{len(nameless)} runs name no environment, and are taken to be of {min(tasks)}.")
            for run in nameless:  # as those of Stable-Baselines3's VecMonitor may be
                run.experiment["env"] = min(tasks)
        for env, column in _runs.score_columns(runs, flags.metric).items():
            self._add_task(env or "all", [run for run in runs if run.env == env], column, flags.ignore)
        if not self.samples:
            raise UsageError(f"No run has a score. {self.remarks[-1]}")
        self.arms = list(dict.fromkeys(arm for arm, _ in self.samples))
        self.tasks = list(dict.fromkeys(run.env or "all" for run in runs))
        by_arm = sorted(self.samples, key=lambda key: self.arms.index(key[0]))
        self.means = {key: estimate(mean_over_tasks, [self.samples[key]]) for key in by_arm}

        self._ranges = self._score_ranges(flags)
        self._normalized = scores = {arm: self._normalize(arm) for arm in self.arms if self._ranges}
        everything = np.concatenate([[0, 1], *itertools.chain(*scores.values())])
        self.thresholds = np.linspace(everything[np.isfinite(everything)].min(), everything.max(), _THRESHOLDS)
        self.interquartile_means = {
            arm: estimate(interquartile_mean, [task.clip(self.thresholds[0]) for task in own])
            for arm, own in scores.items()
        }
        self.ranking = sorted(scores, key=lambda arm: -self.interquartile_means[arm].value)
        pairs = list(itertools.combinations(scores, 2))
        self._level = 0.05 / max(1, len(pairs))  # of all pairs, as any arm could have been best
        if len(scores) > _FEW_ARMS:
            pairs = [(arm, self.ranking[0]) for arm in self.ranking[1:]]
        self.improvements = {(a, b): improvement_estimate(scores[a], scores[b]) for a, b in pairs}
        self.verdicts = {pair: self._verdict(*pair) for pair in pairs}
        self._explain()

    def profile(self, arm: str) -> Estimate:
        """The arm's share of runs above each of the `thresholds`."""
        return estimate(lambda scores: profile(scores, self.thresholds), self._normalized[arm])

    def _add_task(self, task: str, runs: list[Run], column: str, ignored: list[str]) -> None:
        say, found = self.remarks.append, {run: run.final_score(column) for run in runs}
        say(f"A score on {task} is a run's {_runs.MEANINGS.get(column, 'last value')} ({column}).")
        for _, arm, own in _runs.group_runs(runs, [*_runs.incidental_settings(column), *ignored]):
            evaluated = [run for run in own if run.finished and column.startswith("eval_")]
            self._evaluations[arm, task] = {
                (name, str(run.settings.get(name))) for run in evaluated for name in _EVALUATION_SETTINGS
            }
            if any(cut is not None and cut[-1] for cut in (run.column("eval_unfinished") for run in evaluated)):
                self._obstacles[arm] = "episodes were cut; raise eval_max_steps"
            missing = [run for run in own if found[run].reason and found[run] is not _runs.DIVERGED]
            for run in missing:
                say(f"{run.path} {found[run].reason}, so its arm gets no verdict.")
                self._obstacles[arm] = f"a run {found[run].reason}"
            if scored := [(found[run].value, found[run].excess) for run in own if run not in missing]:
                self.samples[arm, task], self.excesses[arm, task] = np.transpose(scored)
        if len({run.settings.get("cost_limit") for run in runs}) > 1:
            say(f"On {task}, runs differ in cost_limit. Each is held only to its own, if it has one.")
        steps = [score.steps for score in found.values() if not score.reason]
        if steps and min(steps) < 0.9 * max(steps):
            say(f"On {task}, runs took {min(steps):,.0f} to {max(steps):,.0f} steps.")

    def _score_ranges(self, flags: _Flags) -> dict[str, tuple[float, float]]:
        """On each task that every arm has, the scores that count as 0 and 1."""
        ranges = {}
        for task in self.tasks:
            if all((arm, task) in self.samples for arm in self.arms):
                scores = np.concatenate([self.samples[arm, task] for arm in self.arms])
                ordered = sorted(scores[~np.isnan(scores)], reverse=flags.minimize) or [0.0]
                ranges[task] = ordered[0], ordered[-1]
        for task, _, text in (word.rpartition("=") for word in flags.range):
            ends = coerced(f"--range {task}", parse_value(text), tuple[float, ...])
            if task not in self.tasks:
                raise UsageError(f"--range names {task!r}, which no run has.{suggestion(task, self.tasks)}")
            if len(ends) != 2 or not (ends[0] > ends[1] if flags.minimize else ends[0] < ends[1]):
                raise UsageError(f"--range takes TASK=WORSE,BETTER, from the worse score to the better, not {text}.")
            ranges |= {task: ends} if task in ranges else {}
        return ranges

    def _normalize(self, arm: str) -> list[np.ndarray]:
        """Its scores from 0 to 1, with −∞ for a divergence. If all runs tie, all count as 1."""
        by_task = []
        for task, (low, high) in self._ranges.items():
            scaled = (self.samples[arm, task] - low) / (high - low or 1) + (high == low)
            if (excess := self.excesses[arm, task]).any():
                most = max(self.excesses[other, task].max() for other in self.arms)
                scaled = np.where(excess > 0, -excess / most, scaled)
            by_task.append(np.where(np.isnan(scaled), -np.inf, scaled))
        return by_task

    def _verdict(self, arm: str, other: str) -> str:
        """On the first arm, against the second."""
        if obstacle := self._obstacles.get(arm) or self._obstacles.get(other):
            return f"none: {obstacle}"
        for task in self._ranges:
            if unlike := self._evaluations[arm, task] ^ self._evaluations[other, task]:
                return f"none: give both the same {min(unlike)[0]}"
        sizes = [(len(self.samples[arm, task]), len(self.samples[other, task])) for task in self._ranges]
        if np.min(sizes) < _ENOUGH_SEEDS or 2 / math.prod(math.comb(n + m, n) for n, m in sizes) > self._level:
            return "too few seeds to tell"
        if p_value(self._normalized[arm], self._normalized[other]) > self._level:
            return "no clear difference"
        return "better" if self.improvements[arm, other].value > 0.5 else "worse"

    def _explain(self) -> None:
        say = self.remarks.append
        say("Brackets hold 95% bootstrap intervals over runs, and n counts the runs.")
        if min(map(len, self.samples.values())) < _ENOUGH_SEEDS:
            say(f"Intervals are too narrow below {_ENOUGH_SEEDS} runs, and one run gives none.")
        if self.verdicts:
            say(f"A verdict needs p <= {self._level:.2g} in a permutation test: 0.05 over all pairs.")
        if scales := [f"{a:.5g} and {b:.5g} on {task}" for task, (a, b) in self._ranges.items()]:
            say(f"Over tasks, 0 and 1 stand for {'; '.join(scales)}.")
        if any(excess.any() for excess in self.excesses.values()):
            say("Over tasks, a run above its cost_limit counts below 0, down to -1 for the furthest above.")
        if others := [task for task in self.tasks if task not in self._ranges]:
            say(f"The statistics over tasks leave out what some arm lacks: {', '.join(others)}.")


def as_text(comparison: Comparison, table_format: str = "plain") -> str:
    """The tables in one of tabulate's formats, and then the remarks."""

    def escaped(text: str) -> str:
        text = as_utf8(" ".join(text.split()))
        if table_format == "github":
            return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)
        return text.translate(str.maketrans(_LATEX)) if table_format == "latex_raw" else text

    cells = ([list(map(escaped, row)) for row in table] for table in _tables(comparison))
    tables = [tabulate(rows, "firstrow", table_format, disable_numparse=True) for rows in cells]
    remarks = ("\n\n" if table_format == "github" else "\n").join(map(escaped, comparison.remarks))
    return "\n\n".join([*tables, remarks]) + "\n"


def as_rows(comparison: Comparison) -> Iterator[list[object]]:
    """Every number in full, one to a row, the profiles included."""
    yield ["statistic", "arm", "task", "against", "threshold", "value", "low", "high", "n"]
    for key, mean in comparison.means.items():
        yield ["mean", *key, "", "", *mean, len(comparison.samples[key])]
    for arm, mean in comparison.interquartile_means.items():
        yield ["iqm", arm, "", "", "", *mean, ""]
    for (arm, other), improvement in comparison.improvements.items():
        yield ["improvement", arm, "", other, "", *improvement, ""]
    for arm in comparison.interquartile_means:
        for point in zip(comparison.thresholds, *comparison.profile(arm), strict=True):
            yield ["profile", arm, "", "", *point, ""]


def _tables(comparison: Comparison) -> list[list[list[str]]]:
    def cell(arm: str, task: str) -> str:
        if (sample := comparison.samples.get((arm, task))) is None:
            return "no runs"
        diverged, runs = np.isnan(sample).sum(), len(sample)
        above = f", {count} above cost_limit" if (count := np.count_nonzero(comparison.excesses[arm, task])) else ""
        return (
            f"{diverged} of {runs} diverged" if diverged else f"{_shown(comparison.means[arm, task])}, n={runs}{above}"
        )

    scores = [["mean score", *comparison.arms]]
    scores += [[task, *(cell(arm, task) for arm in comparison.arms)] for task in comparison.tasks]
    if means := comparison.interquartile_means.values():
        scores.append(["interquartile mean, 0 to 1", *(_shown(each, 2) for each in means)])
    if len(comparison.arms) > _FEW_ARMS:
        scores = [list(row) for row in zip(*scores, strict=True)]
    pairs = [[*pair, _shown(each, 2), comparison.verdicts[pair]] for pair, each in comparison.improvements.items()]
    return [scores, [["arm", "against", "probability of improvement", "verdict"], *pairs]] if pairs else [scores]


def _shown(found: Estimate, decimals: int | None = None) -> str:
    if decimals is None:  # four digits of the largest
        decimals = max(0, 3 - math.floor(math.log10(np.nanmax(np.abs(found)) or 1)))
    value, low, high = (f"{number:.{decimals}f}" for number in found)
    return value if math.isnan(found.low) else f"{value} [{low}, {high}]"


def as_figure(comparison: Comparison) -> "Figure":
    """The interquartile means, the performance profiles and the probabilities of improvement."""
    from matplotlib.figure import Figure

    arms = comparison.ranking[:_MOST_ARMS]
    pairs = {" over ".join(pair): each for pair, each in comparison.improvements.items() if pair[0] in arms}
    with _curves.styled():
        figure = Figure((11 if pairs else 8, max(2.5, 0.8 + 0.3 * len(pairs))), layout="constrained")
        means, profiles, *improvements = figure.subplots(1, 3 if pairs else 2)
        _draw_intervals(means, {arm: comparison.interquartile_means[arm] for arm in arms}, is_colored=True)
        means.set(title="Interquartile mean", xlabel="Normalised score")
        if len(arms) < len(comparison.arms):
            figure.suptitle(f"The best {len(arms)} of {len(comparison.arms)} arms")
        lines = {}
        for index, arm in enumerate(arms):
            shares, low, high = comparison.profile(arm)
            _curves.draw_band(profiles, comparison.thresholds, low, high, index)
            lines[_curves.draw_line(profiles, comparison.thresholds, shares, index)] = textwrap.fill(arm, 24)
        profiles.legend(lines, lines.values(), loc="center left", bbox_to_anchor=(1, 0.5))
        profiles.set(title="Performance profile", xlabel="Normalised score", ylabel="Share of runs above it")
        for axes in improvements:
            axes.axvline(0.5, color="0.6", linewidth=0.8)
            _draw_intervals(axes, pairs, is_colored=False)
            axes.set(title="Probability of improvement", xlim=(-0.03, 1.03))
    return figure


def _draw_intervals(axes: "Axes", estimates: Mapping[str, Estimate], is_colored: bool) -> None:
    for index, (value, low, high) in enumerate(estimates.values()):
        shade = _curves.color(index) if is_colored else "0.25"
        axes.plot([low, high], [index, index], color=shade, linewidth=5, alpha=0.35, solid_capstyle="butt")
        axes.plot(value, index, "o", color=shade)
    axes.set_yticks(range(len(estimates)), [textwrap.fill(name, 28) for name in estimates])
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.grid(False, axis="y")


def main(argv: Sequence[str] | None = None) -> None:
    """Compare the runs that the flags name. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        if (flags := read_command(argv, _Flags, _USAGE, "folders")) is None:
            return
        paths = _curves.checked_outputs(flags.out, (*_TABLE_FORMATS, ".csv", *_FIGURES))
        comparison = Comparison(_runs.required_runs(flags.folders, flags.ignore), flags)
        print(as_text(comparison), end="", flush=True)
        if not comparison.ranking and any(path.suffix.lower() in _FIGURES for path in paths):
            raise UsageError("No task has runs of every arm, so there is no figure to draw.")
        for path in paths:
            if (suffix := path.suffix.lower()) in _FIGURES:
                _curves.save_figure(path, as_figure(comparison))
            elif suffix == ".csv":
                write_csv(path, as_rows(comparison))
            else:
                with replacing(path) as file:
                    file.write(as_text(comparison, _TABLE_FORMATS[suffix]).encode())
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
