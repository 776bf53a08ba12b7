"""Drawing curves: for the commands, for a run's curves.png, and for the original's plotting functions."""

import contextlib
import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._plotting.curves import X_LABELS, Y_LABELS, Curve, CurveSettings
from baselines.common._system.files import replacing, require_writable
from baselines.common.errors import UsageError
from baselines.common.logger import encode

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow that is lost on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def short_number(value: float) -> str:
    """1500000 is 1.5M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


_SUFFIXES = (".png", ".pdf", ".svg", ".csv")
_PANEL_INCHES = 3.4, 2.5  # one column of a two-column page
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
    import matplotlib

    return matplotlib.rc_context(_STYLE)


def require_outputs(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise UsageError(f"Cannot tell the format of {path}. End its name with one of {', '.join(_SUFFIXES)}.")
        if path.name == "progress.csv" or path.name.endswith("monitor.csv"):
            raise UsageError(f"{path} has the name of a run's log. Choose another for --out.")
        require_writable(str(path), "--out")


def save(curves: Sequence[Curve], settings: CurveSettings, paths: Iterable[Path], **looks: Any) -> None:
    """Write each path in the format of its suffix. `looks` are the options of `draw`."""
    for path in paths:
        with replacing(path) as file:
            if path.suffix.lower() == ".csv":
                file.write(_numbers(curves, settings))
                continue
            from matplotlib.figure import Figure  # without pyplot, so no display is looked for

            with styled():
                figure = draw(Figure(), curves, settings, **looks)
                figure.savefig(file, format=path.suffix[1:].lower(), dpi=300, bbox_inches="tight", pad_inches=0.04)


def draw(
    figure: Any,
    curves: Sequence[Curve],
    settings: CurveSettings,
    title: str | None = None,
    ylabel: str | None = None,
    size: Sequence[float] | None = None,
) -> Any:
    """One panel for each environment, with its legend beneath, where it hides no data. `size` is a panel's."""
    from matplotlib.ticker import MaxNLocator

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
            axes.set_xlabel(X_LABELS[settings.xaxis])
            axes.set_ylabel(ylabel or Y_LABELS.get(settings.yaxis, settings.yaxis))
            axes.set_xlim(0, max(curve.x[-1] for curve in shown) * 1.02 or 1)
            counts = settings.xaxis in ("timesteps", "episodes")
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=counts))
            if counts:
                axes.xaxis.set_major_formatter(lambda value, _: short_number(value))
            legend_inches = max(legend_inches, _add_legend(axes, lines, shown, settings, width))
        if title and len(panels) > 1:
            figure.suptitle(title)
        figure.set_size_inches(width * columns, (height + legend_inches) * rows)
    return figure


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet shows rather than computes."""
    try:
        float(text)
    except ValueError:
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return text


def _draw_curve(axes: Any, curve: Curve, index: int) -> Any:
    color, marker = COLORS[index % len(COLORS)], _MARKERS[index // len(COLORS) % len(_MARKERS)]
    whole = curve.n == curve.runs
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=0.18, linewidth=0)
    if not whole.all():
        axes.plot(curve.x, curve.centre, color=color, linestyle=(0, (1, 1.2)))
    marks = (
        {"marker": marker or "o"} if len(curve.x) == 1 else {"marker": marker, "markevery": 0.15 if marker else None}
    )
    return axes.plot(curve.x, np.where(whole, curve.centre, np.nan), color=color, **marks)[0]


def _add_legend(axes: Any, lines: list[Any], curves: list[Curve], settings: CurveSettings, width: float) -> float:
    """Return the height that it takes, in inches."""
    from matplotlib.transforms import offset_copy

    entries = [textwrap.fill(f"{curve.label} ({count_text(curve)})", max(20, int(width * 14))) for curve in curves]
    remarks = [
        *([_BANDS[settings.statistic]] if any(curve.runs > 1 for curve in curves) else []),
        *(["Dotted where some runs have no data"] if any((curve.n < curve.runs).any() for curve in curves) else []),
    ]
    legend = add_legend_texts(
        axes,
        lines,
        entries,
        title="\n".join(remarks) or None,
        title_fontsize=7,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=offset_copy(axes.transAxes, axes.figure, y=-30, units="points"),
        borderaxespad=0,
        borderpad=0.1,
        labelspacing=0.35,
    )
    legend.get_title().set_color("0.35")
    return 0.14 * len("\n".join(entries + remarks).splitlines())


def add_legend_texts(axes: Any, lines: list[Any], entries: list[str], **options: Any) -> Any:
    # The texts are set afterwards, because matplotlib may hide an entry that starts with an underscore.
    legend = axes.legend(lines, ["entry"] * len(lines), **options)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set_text(entry)
    return legend


def count_text(curve: Curve) -> str:
    return f"n={curve.runs}" + (f", {curve.unfinished} unfinished" if curve.unfinished else "")


def _numbers(curves: Sequence[Curve], settings: CurveSettings) -> bytes:
    rows: list[list[object]] = [
        ["env", "group", "column", settings.xaxis, settings.statistic, "low", "high", "n", "unfinished"]
    ]
    for curve in curves:
        names = [spreadsheet_text(text) for text in (curve.panel, curve.label, settings.yaxis)]
        for *numbers, n in zip(curve.x, curve.centre, curve.low, curve.high, curve.n, strict=True):
            rows.append([*names, *("" if np.isnan(each) else float(each) for each in numbers), n, curve.unfinished])
    return encode(rows)
