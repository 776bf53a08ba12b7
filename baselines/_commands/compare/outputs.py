"""A comparison as plain text, Markdown, LaTeX, CSV or a figure. In each, a name stays the text that it was."""

import math
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING

import numpy as np

from baselines._commands.compare.comparison import FEW_ARMS, Comparison
from baselines.common._plotting.bootstrap import Estimate
from baselines.common._plotting.figures import add_legend, color, draw_band, draw_line, styled
from baselines.common.logger import aligned, as_cell, encode

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Table = list[list[str]]  # whose first row is the header
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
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
