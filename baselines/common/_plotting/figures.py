"""Drawing curves: for the commands, for a run's curves.png, and for the original's plotting functions."""

import contextlib
import math
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from baselines.common._plotting.curves import X_LABELS, Y_LABELS, CurveSettings, LearningCurve
from baselines.common._system.files import replacing, require_writable
from baselines.common._system.terminal import in_notebook
from baselines.common.errors import UsageError
from baselines.common.logger import as_cell, encode

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D
    from PIL.Image import Image

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow that is lost on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_SUFFIXES = (".png", ".pdf", ".svg", ".csv")
_PANEL_INCHES = 3.4, 2.5  # one column of a two-column page
_LEGEND_GAP_INCHES = 30 / 72  # clears the x axis's ticks and label
_MARKERS = (None, "o", "s", "^", "D", "v")  # once the colours run out
_BANDS = {"mean": "Mean ± standard deviation over runs", "iqm": "Interquartile mean, 95% bootstrap interval"}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


def styled() -> contextlib.AbstractContextManager[None]:
    """A block inside which matplotlib draws in this library's style."""
    import matplotlib

    return matplotlib.rc_context(_STYLE)


def shown_once(figure: "Figure") -> "Figure":
    """A notebook shows a cell's result, and then each of pyplot's open figures. Being shown closes this one."""

    def display_and_close() -> None:
        from matplotlib import pyplot

        del vars(figure)["_ipython_display_"]
        sys.modules["IPython.display"].display(figure)
        pyplot.close(figure)

    if in_notebook():
        vars(figure)["_ipython_display_"] = display_and_close
    return figure


def require_outputs(paths: Iterable[Path], suffixes: Sequence[str] = _SUFFIXES) -> None:
    """Refuse now a path that `save` could not or should not write."""
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise UsageError(f"Cannot tell the format of {path}. End its name with one of {', '.join(suffixes)}.")
        if path.name == "progress.csv" or path.name.endswith("monitor.csv"):
            raise UsageError(f"{path} has the name of a run's log. Choose another for --out.")
        require_writable(str(path), "--out")


def save(
    curves: Sequence[LearningCurve],
    settings: CurveSettings,
    paths: Iterable[Path],
    title: str | None = None,
    ylabel: str | None = None,
    size: Sequence[float] | None = None,
) -> None:
    """Write to each path, in the format of its suffix, the figure of `draw` or the plotted numbers."""
    for path in paths:
        with replacing(path) as file:
            if path.suffix.lower() == ".csv":
                file.write(_numbers(curves, settings))
                continue
            from matplotlib.figure import Figure  # without pyplot, so no display is looked for

            with styled():
                figure = draw(Figure(), curves, settings, title, ylabel, size)
                figure.savefig(file, format=path.suffix[1:].lower(), dpi=300, bbox_inches="tight", pad_inches=0.04)


def draw(
    figure: "Figure",
    curves: Sequence[LearningCurve],
    settings: CurveSettings,
    title: str | None = None,
    ylabel: str | None = None,
    size: Sequence[float] | None = None,
) -> "Figure":
    """Draw a panel for each environment, with its legend beneath, where it hides no data. `size` is a panel's."""
    panels = list(dict.fromkeys(curve.panel for curve in curves))
    labels = list(dict.fromkeys(curve.label for curve in curves))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    width, height = size or _PANEL_INCHES
    legend_inches = 0.0
    with styled():
        figure.set_layout_engine("constrained")
        for position, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, position)
            shown = [curve for curve in curves if curve.panel == panel]
            lines = [_draw_curve(axes, curve, labels.index(curve.label)) for curve in shown]
            axes.set_title(title if title and len(panels) == 1 else panel)
            axes.set_ylabel(ylabel or Y_LABELS.get(settings.yaxis, settings.yaxis))
            _set_x_axis(axes, settings.xaxis, max(curve.x[-1] for curve in shown))
            legend_inches = max(legend_inches, _add_legend_beneath(axes, lines, shown, settings, width))
        if title and len(panels) > 1:
            figure.suptitle(title)
        figure.set_size_inches(width * columns, (height + legend_inches) * rows)
    return figure


def picture_of_run(title: str, traces: Mapping[str, Sequence[tuple[float, float]]], last_step: int) -> "Image":
    """Draw a run's curves.png from named lists of (steps, value). It leaves pyplot and its backend alone."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL.Image import fromarray

    with styled():
        canvas = FigureCanvasAgg(Figure(figsize=(6, 11 / 3), dpi=120))
        # Fixed margins and a fixed title, because working them out takes longer than drawing does.
        axes = canvas.figure.add_axes((0.1, 0.12, 0.86, 0.72))
        axes.set_title(" ".join(title.split()), loc="left", y=1.1)
        entries = {}
        for index, (name, points) in enumerate(traces.items()):
            if points:
                steps, values = np.transpose(points)
                entries[draw_line(axes, steps, values, index)] = f"{name}: {values[-1]:.5g}"
        _set_x_axis(axes, "timesteps", last_step)
        if entries:
            add_legend(axes, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "No episode has ended yet", horizontalalignment="center", transform=axes.transAxes)
        canvas.draw()
    return fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def color(index: int) -> str:
    """The colour of a figure's curve with this number."""
    return COLORS[index % len(COLORS)]


def draw_line(axes: "Axes", x: ArrayLike, y: ArrayLike, index: int) -> "Line2D":
    """Draw a figure's curve with this number. Markers tell curves apart once the colours run out."""
    marker = _MARKERS[index // len(COLORS) % len(_MARKERS)]
    if np.size(x) == 1:
        return axes.plot(x, y, color=color(index), marker=marker or "o")[0]
    return axes.plot(x, y, color=color(index), marker=marker, markevery=0.15 if marker else None)[0]


def draw_band(axes: "Axes", x: ArrayLike, low: ArrayLike, high: ArrayLike, index: int, alpha: float = 0.18) -> None:
    """Shade between two edges, in the colour of the curve with this number."""
    axes.fill_between(x, low, high, color=color(index), alpha=alpha, linewidth=0)


def add_legend(axes: "Axes", entries: Mapping["Line2D", str], **options: Any) -> "Legend":
    """Name lines. `options` go to matplotlib's `legend`."""
    # The texts are set afterwards, because matplotlib may hide an entry that starts with an underscore.
    legend = axes.legend(list(entries), ["entry"] * len(entries), **options)
    for text, entry in zip(legend.get_texts(), entries.values(), strict=True):
        text.set_text(entry)
    return legend


def short_number(value: float) -> str:
    """1500000 is 1.5M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _draw_curve(axes: "Axes", curve: LearningCurve, index: int) -> "Line2D":
    whole = curve.n == curve.runs
    draw_band(axes, curve.x, curve.low, curve.high, index)
    if not whole.all():
        axes.plot(curve.x, curve.centre, color=color(index), linestyle=(0, (1, 1.2)))
    return draw_line(axes, curve.x, np.where(whole, curve.centre, np.nan), index)


def _set_x_axis(axes: "Axes", xaxis: str, end: float) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.set(xlabel=X_LABELS[xaxis], xlim=(0, end * 1.02 or 1))
    counts = xaxis in ("timesteps", "episodes")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=counts))
    if counts:
        axes.xaxis.set_major_formatter(lambda value, _: short_number(value))


def _add_legend_beneath(
    axes: "Axes", lines: list["Line2D"], curves: list[LearningCurve], settings: CurveSettings, width: float
) -> float:
    """Return the height that it takes, in inches."""
    from matplotlib.transforms import ScaledTranslation

    entries = [textwrap.fill(curve.caption, max(20, int(width * 14))) for curve in curves]
    remarks = [
        *([_BANDS[settings.statistic]] if any(curve.runs > 1 for curve in curves) else []),
        *(["Dotted where some runs have no data"] if any((curve.n < curve.runs).any() for curve in curves) else []),
    ]
    legend = add_legend(
        axes,
        dict(zip(lines, entries, strict=True)),
        title="\n".join(remarks) or None,
        title_fontsize=7,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=axes.transAxes + ScaledTranslation(0, -_LEGEND_GAP_INCHES, axes.figure.dpi_scale_trans),
        borderaxespad=0,
        borderpad=0.1,
        labelspacing=0.35,
    )
    legend.get_title().set_color("0.35")
    return 0.14 * len("\n".join(entries + remarks).splitlines())


def _numbers(curves: Sequence[LearningCurve], settings: CurveSettings) -> bytes:
    rows: list[list[object]] = [
        ["env", "group", "column", settings.xaxis, settings.statistic, "low", "high", "n", "unfinished"]
    ]
    for curve in curves:
        names = [as_cell(text) for text in (curve.panel, curve.label, settings.yaxis)]
        for *numbers, n in zip(curve.x, curve.centre, curve.low, curve.high, curve.n, strict=True):
            rows.append([*names, *("" if np.isnan(each) else float(each) for each in numbers), n, curve.unfinished])
    return encode(rows)
