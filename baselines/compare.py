"""Tables and figures that compare experiments: python -m baselines.compare FOLDER --out table.md. See --help."""

import functools
import itertools
import math
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import stats

from baselines._commands import printing_notes, reporting_errors
from baselines.common._curves import (
    AT_ONCE,
    RESAMPLES,
    Estimate,
    Scores,
    add_legend,
    color,
    draw_band,
    draw_line,
    estimate,
    interquartile_mean,
    progress_column,
    require_outputs,
    styled,
)
from baselines.common._files import expanded_path, replacing
from baselines.common._runs import (
    DIVERGED,
    EVALUATION,
    MEANINGS,
    Run,
    default_column,
    differing_choices,
    environment_name,
    final_score,
    group_runs,
    incidental_settings,
    require_settings,
    required_runs,
)
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import aligned, as_cell, as_utf8, encode
from baselines.common.settings import Parser

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["main"]

_ALIKE = ("eval_deterministic", "eval_env")
_ENOUGH_SEEDS = 5  # below which the bootstrap's intervals are much too narrow
_THRESHOLDS = 101
FEW_ARMS = 5  # up to which every pair is compared
_Table = list[list[str]]  # whose first row is the header
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}


def mean_over_tasks(scores: Scores) -> np.ndarray:
    """Over tasks, of each one's mean."""
    return np.mean([task.mean(axis=-1) for task in scores], axis=0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, along a new last axis."""
    return mean_over_tasks([task[..., None, :] > thresholds[:, None] for task in scores])


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """That a run beats one of the others on a task drawn at random. A tie counts half."""
    return 0.5 + np.mean([_lead(*pair) for pair in zip(scores, others, strict=True)], axis=0)


def p_value(scores: Scores, others: Scores) -> float:
    """A two-sided permutation test of that probability, within each task. It is exact where orderings are few."""
    random, null = np.random.default_rng(0), np.zeros(1)
    for own, other in zip(scores, others, strict=True):
        pooled = np.split(np.sort(np.concatenate([own, other])), [len(own)])  # sorted, so that order changes no draw
        test = stats.permutation_test(pooled, _lead, n_resamples=RESAMPLES, batch=AT_ONCE, random_state=random)
        leads = test.null_distribution / len(scores)
        if len(null) * len(leads) <= RESAMPLES:
            null = np.add.outer(null, leads).ravel()
        else:
            null = random.choice(null, RESAMPLES) + random.choice(leads, RESAMPLES)
    lead = abs(probability_of_improvement(scores, others) - 0.5)
    # Beyond all the orderings that were drawn, the normal approximation goes on.
    return float(np.mean(abs(null) >= lead - 1e-12) or min(1 / RESAMPLES, 2 * stats.norm.sf(lead / null.std())))


def _lead(own: np.ndarray, other: np.ndarray, axis: int = -1) -> np.ndarray:
    """The probability of improvement less one half, from ranks, which need no table of all pairs."""
    ranks = stats.rankdata(np.concatenate([own, other], axis=-1), axis=-1)
    return (ranks[..., : own.shape[-1]].mean(axis=-1) - ranks.mean(axis=-1)) / other.shape[-1]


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
        self.means = {key: estimate(mean_over_tasks, [each]) for key, each in self.samples.items()}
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
            pair: estimate(probability_of_improvement, *map(ranked.__getitem__, pair)) for pair in pairs
        }
        self.verdicts = {pair: self._verdict(scores, *pair) for pair in pairs}
        self._explain()

    def profile(self, arm: str) -> Estimate:
        """The arm's share of runs above each of the `thresholds`."""
        return estimate(functools.partial(profile, thresholds=self.thresholds), self._ranked[arm])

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
        if p_value(self._ranked[arm], self._ranked[other]) > self._level:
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


_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"} | {each: f"\\{each}" for each in "&%$#_{}"}
_LATEX |= {each: f"{{{each}}}" for each in "[]*"}  # which the end of the row before would take for its option
_MOST_ARMS = 12


def as_text(comparison: Comparison) -> str:
    """For a terminal."""
    return _document(comparison, str, aligned, "\n")


def as_markdown(comparison: Comparison) -> str:
    """With GitHub's tables."""

    def lines(table: _Table) -> list[str]:
        return [f"| {' | '.join(row)} |" for row in [table[0], ["---"] * len(table[0]), *table[1:]]]

    return _document(comparison, lambda text: re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text), lines, "\n\n")


def as_latex(comparison: Comparison) -> str:
    """To \\input. It needs no package."""

    def lines(table: _Table) -> list[str]:
        header, *rows = (" & ".join(row) + r" \\" for row in table)
        return [
            rf"\begin{{tabular}}{{{'l' * len(table[0])}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
        ]

    return _document(comparison, lambda text: "".join(_LATEX.get(each, each) for each in text), lines, "\n")


def as_csv(comparison: Comparison) -> bytes:
    """Every number in full, one to a row, the profiles included."""
    rows: list[list[object]] = [["statistic", "arm", "task", "against", "threshold", "value", "low", "high", "n"]]
    rows += [["mean", *key, "", "", *each, len(comparison.samples[key])] for key, each in comparison.means.items()]
    rows += [["iqm", arm, "", "", "", *each, ""] for arm, each in comparison.interquartile_means.items()]
    rows += [["improvement", arm, "", other, "", *each, ""] for (arm, other), each in comparison.improvements.items()]
    for arm in comparison.interquartile_means:
        points = zip(comparison.thresholds, *comparison.profile(arm), strict=True)
        rows += [["profile", arm, "", "", *numbers, ""] for numbers in points]
    return encode(
        [["" if isinstance(cell, float) and math.isnan(cell) else as_cell(cell) for cell in row] for row in rows]
    )


def _document(
    comparison: Comparison, escaped: Callable[[str], str], lines: Callable[[_Table], list[str]], between: str
) -> str:
    def safe(text: str) -> str:
        return escaped(" ".join(text.split()))

    tables = ("\n".join(lines([list(map(safe, row)) for row in table])) for table in _tables(comparison))
    return "\n\n".join([*tables, between.join(map(safe, comparison.remarks))]) + "\n"


def _tables(comparison: Comparison) -> list[_Table]:
    def cell(arm: str, task: str) -> str:
        if (sample := comparison.samples.get((arm, task))) is None:
            return "no runs"
        diverged, runs = np.isnan(sample).sum(), len(sample)
        return f"{diverged} of {runs} diverged" if diverged else f"{_shown(comparison.means[arm, task])}, n={runs}"

    scores = [["mean score", *comparison.arms]]
    scores += [[task, *(cell(arm, task) for arm in comparison.arms)] for task in comparison.tasks]
    if comparison.interquartile_means:
        scores.append(
            ["interquartile mean, 0 to 1", *(_shown(each, 2) for each in comparison.interquartile_means.values())]
        )
    if len(comparison.arms) > FEW_ARMS:
        scores = [list(row) for row in zip(*scores, strict=True)]
    pairs = [[*pair, _shown(each, 2), comparison.verdicts[pair]] for pair, each in comparison.improvements.items()]
    return [scores, [["arm", "against", "probability of improvement", "verdict"], *pairs]] if pairs else [scores]


def _shown(found: Estimate, decimals: int | None = None) -> str:
    if decimals is None:  # four digits of the largest
        decimals = max(0, 3 - math.floor(math.log10(np.nanmax(np.abs(found)) or 1)))
    value, low, high = (f"{number:.{decimals}f}" for number in found)
    return value if math.isnan(found.low) else f"{value} [{low}, {high}]"


def write_figure(comparison: Comparison, file: IO[bytes], kind: str) -> None:
    """`kind` is png, pdf or svg."""
    from matplotlib.figure import Figure

    arms = comparison.ranking[:_MOST_ARMS]
    pairs = {" over ".join(pair): each for pair, each in comparison.improvements.items() if pair[0] in arms}
    with styled():
        figure = Figure((11 if pairs else 8, max(2.5, 0.8 + 0.3 * len(pairs))), layout="constrained")
        means, profiles, *improvements = figure.subplots(1, 3 if pairs else 2)
        _draw_intervals(means, {arm: comparison.interquartile_means[arm] for arm in arms}, is_colored=True)
        means.set(title="Interquartile mean", xlabel="Normalised score")
        if len(arms) < len(comparison.arms):
            figure.suptitle(f"The best {len(arms)} of {len(comparison.arms)} arms")
        lines = {}
        for index, arm in enumerate(arms):
            shares, low, high = comparison.profile(arm)
            draw_band(profiles, comparison.thresholds, low, high, index)
            lines[draw_line(profiles, comparison.thresholds, shares, index)] = textwrap.fill(arm, 24)
        add_legend(profiles, lines, loc="center left", bbox_to_anchor=(1, 0.5))  # a profile can pass through any corner
        profiles.set(title="Performance profile", xlabel="Normalised score", ylabel="Share of runs above it")
        for axes in improvements:
            axes.axvline(0.5, color="0.6", linewidth=0.8)
            _draw_intervals(axes, pairs, is_colored=False)
            axes.set(title="Probability of improvement", xlim=(-0.03, 1.03))
        figure.savefig(file, format=kind, dpi=300, bbox_inches="tight", pad_inches=0.04)


def _draw_intervals(axes: "Axes", estimates: Mapping[str, Estimate], is_colored: bool) -> None:
    for index, (value, low, high) in enumerate(estimates.values()):
        shade = color(index) if is_colored else "0.25"
        axes.plot([low, high], [index, index], color=shade, linewidth=5, alpha=0.35, solid_capstyle="butt")
        axes.plot(value, index, "o", color=shade)
    axes.set_yticks(range(len(estimates)), [textwrap.fill(name, 28) for name in estimates])
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.grid(False, axis="y")


_DOCUMENTS = {".md": as_markdown, ".tex": as_latex}
_FIGURES = (".png", ".pdf", ".svg")


def main(argv: Sequence[str] | None = None) -> None:
    """Compare the runs that the flags name. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        flags = _parser().read(sys.argv[1:] if argv is None else argv)
        paths = [expanded_path(name, "out") for name in flags.out]
        require_outputs(paths, (*_DOCUMENTS, ".csv", *_FIGURES))
        runs = required_runs(flags.folders)
        require_settings(runs, flags.ignore)
        comparison = Comparison(final_scores(runs, flags.metric, flags.ignore), flags.range, flags.minimize)
        print(as_utf8(as_text(comparison)), end="", flush=True)
        if not comparison.ranking and any(path.suffix.lower() in _FIGURES for path in paths):
            raise UsageError("No task has runs of every arm, so there is no figure to draw. Nothing was written.")
        for path in paths:
            with replacing(path) as file:
                if (suffix := path.suffix.lower()) in _FIGURES:
                    write_figure(comparison, file, suffix[1:])
                else:
                    file.write(
                        as_csv(comparison) if suffix == ".csv" else as_utf8(_DOCUMENTS[suffix](comparison)).encode()
                    )
            print(f"Wrote {path}")


def _parser() -> Parser:
    parser = Parser(
        "compare",
        "Give each arm's score on each task, and over tasks the interquartile mean, performance profiles and the "
        "probability of improvement, all with bootstrap intervals. An arm is a set of runs that differ only in "
        "their seed and their task.",
    )
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="Folders that hold runs, such as a sweep's.")
    parser.add_list("--out", "FILE", "Files to write, as .md, .tex, .csv, .png, .pdf or .svg.")
    parser.add_argument("--metric", help="A column of progress.csv. Default: evaluations, or else training scores.")
    parser.add_argument("--minimize", action="store_true", help="A lower score is better.")
    parser.add_list(
        "--range", "TASK=WORSE,BETTER", "The scores that count as 0 and 1 on a task. Default: its worst and best run."
    )
    parser.add_list("--ignore", "NAME", "Settings whose differences make no other arm.")
    return parser


if __name__ == "__main__":
    main()
