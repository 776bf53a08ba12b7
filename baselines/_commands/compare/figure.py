"""A comparison's three statistics over tasks, side by side."""

import textwrap
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING

from baselines._commands.compare.comparison import Comparison
from baselines.common._plotting.bootstrap import Estimate
from baselines.common._plotting.figures import add_legend, color, draw_band, draw_line, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ARMS = 12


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
