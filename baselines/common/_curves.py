"""From the logs of runs to learning curves with intervals, and drawing those."""

import contextlib
import dataclasses
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from baselines.common._files import expanded_path, replacing, require_writable
from baselines.common._runs import EPISODES_WINDOW, HER_SCORE, Run, RunGroup, episode_axis
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import note, write_csv
from baselines.common.settings.fields import Settings, setting

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from PIL.Image import Image

Scores: TypeAlias = Sequence[np.ndarray]  # an array for each task, with runs along its last axis

RESAMPLES, BATCH = 10_000, 500
X_LABELS = {
    "timesteps": "Environment steps",
    "episodes": "Episodes",
    "walltime_hrs": "Time (hours)",
    "minutes": "Time (minutes)",
    "seconds": "Time (seconds)",
}
Y_LABELS = {
    "reward": "Episode return",
    "timesteps": "Episode length",
    "eprewmean": "Mean episode return",
    "eplenmean": "Mean episode length",
    "eval_eprewmean": "Evaluation return",
    HER_SCORE: "Test success rate",
}
MONITOR_COLUMNS = {"reward": "r", "timesteps": "l"}
_CURVE_RESAMPLES = 2000
_X_SPELLINGS = {"steps": "timesteps", "env_steps": "timesteps", "time": "walltime_hrs", "hours": "walltime_hrs"}
# Okabe and Ito's colours for colour-blind readers, without the yellow that is lost on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_SUFFIXES = (".png", ".pdf", ".svg", ".csv")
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


class Estimate(NamedTuple):
    """A statistic with its 95% interval, which is NaN if some task has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean without the lowest and the highest quarter of runs. Every task weighs the same."""
    pooled = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(scores)) for task in scores])
    order, cut = np.argsort(pooled, axis=-1), len(weights) // 4 / len(weights)
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=-1), cut, 1 - cut), axis=-1, prepend=cut)
    return (kept * np.take_along_axis(pooled, order, axis=-1)).sum(axis=-1) / (1 - 2 * cut)


def estimate(statistic: Callable[[Scores], np.ndarray], scores: Scores, resamples: int = RESAMPLES) -> Estimate:
    """The percentile bootstrap, with runs drawn within each task, and with a fixed seed."""
    from scipy import stats

    value = statistic(scores)
    if any(task.shape[-1] < 2 for task in scores):
        return Estimate(value, value * np.nan, value * np.nan)
    options = {"n_resamples": resamples, "batch": BATCH, "method": "percentile", "random_state": 0}
    with warnings.catch_warnings(action="ignore"):  # a diverged run makes the interval NaN
        result = stats.bootstrap(scores, lambda *tasks, axis: statistic(tasks), axis=-1, **options)
    return Estimate(value, *result.confidence_interval)


class RunPoints(NamedTuple):
    """One run's points: a column of its logs against steps, episodes or time."""

    x: np.ndarray  # in order
    y: np.ndarray  # finite
    of_episodes: bool  # a point for each episode, rather than for each row of progress


def read_points(run: Run, xaxis: str, yaxis: str, last_step: float | None = None) -> RunPoints | None:
    """A run's points up to `last_step`, or None if it does not log `yaxis`."""
    in_progress, name = run.column(yaxis), MONITOR_COLUMNS.get(yaxis, yaxis)
    monitor = run.monitor if in_progress is None or (yaxis in MONITOR_COLUMNS and _episodes_fit(run)) else None
    if monitor is not None and name in monitor:
        x, y = episode_axis(monitor, xaxis), run.numbers(monitor[name])
        steps = episode_axis(monitor, "timesteps")
        for label in run.labels & set(monitor) - {name}:  # such episodes count only as steps
            y = np.where(monitor[label] == 1, np.nan, y)
    elif in_progress is not None:
        x, y = run.axis(xaxis), in_progress
        steps = x if last_step is None else run.axis("timesteps")
    else:
        return None
    if infinite := np.isinf(y).sum():
        note(f"{infinite} infinite values of {yaxis} in {run.path} are left out.")
    kept = np.isfinite(x) & np.isfinite(y) & (True if last_step is None else steps <= last_step)
    if (np.diff(x[kept]) < 0).any():
        raise UsageError(f"The log of {run.path} goes backwards. Was it sorted, or are runs mixed?")
    return RunPoints(x[kept], y[kept], monitor is not None and name in monitor)


def _episodes_fit(run: Run) -> bool:
    """False if the monitor files hold more steps than the run took, so some are not its own."""
    steps = run.column("env_steps")
    return not run.finished or run.monitor is None or steps is None or run.monitor["l"].sum() <= np.nanmax(steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CurveSettings(Settings):
    """What is plotted against what, and how runs are smoothed and combined."""

    xaxis: str = setting("timesteps", "Steps, episodes or time.", choices=[*X_LABELS, *_X_SPELLINGS])
    yaxis: str = setting("reward", "reward, timesteps (episode length), or any logged column.")
    num_timesteps: int | None = setting(None, "Leave out what comes after this many steps.", minimum=1)
    smooth: str = setting(
        "rolling", "A moving average, a finite-element fit, or neither.", choices=["rolling", "fem", "none"]
    )
    window: int | None = setting(
        None, f"Points in the moving average, by default {EPISODES_WINDOW} episodes or 1 logged row.", minimum=1
    )
    width: float | None = setting(
        None, "The fit's bandwidth, as a share of the x range, by default 0.02.", minimum=1e-4, maximum=1
    )
    statistic: str = setting(
        "mean",
        "Over runs: mean ± standard deviation, or the interquartile mean with a 95% bootstrap interval.",
        choices=["mean", "iqm"],
    )
    points: int = setting(500, "The most points in a curve.", minimum=2, maximum=100_000)
    title: str | None = setting(None, "The title, by default the environment.", aliases=["task_name"])
    ylabel: str | None = setting(None, "Your own name for the y axis.")
    size: list[float] = setting([3.4, 2.5], "A panel's width and height, in inches.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "xaxis", _X_SPELLINGS.get(self.xaxis, self.xaxis))
        if len(self.size) != 2 or not all(1.5 <= inches <= 20 for inches in self.size):
            raise UsageError("size takes a width and a height in inches, each from 1.5 to 20.")
        for name, kind in (("window", "rolling"), ("width", "fem")):
            if getattr(self, name) is not None and self.smooth != kind:
                raise UsageError(f"{name} has no effect with smooth={self.smooth}. Give --smooth={kind}.")


class LearningCurve(NamedTuple):
    """A line and its band, which sum up a group of runs."""

    panel: str
    label: str
    runs: int
    unfinished: int
    # By x: the centre, the band's low and high, and the n runs that reach that x. One run has no band.
    table: "pandas.DataFrame"

    @property
    def caption(self) -> str:
        """The label, and how many runs are behind it."""
        return f"{self.label} (n={self.runs}{f', {self.unfinished} unfinished' if self.unfinished else ''})"


def make_curves(groups: Sequence[RunGroup], settings: CurveSettings) -> list[LearningCurve]:
    """Read, smooth and combine the runs of each group."""
    yaxis, runs = settings.yaxis, [run for group in groups for run in group.runs]
    read = {run: read_points(run, settings.xaxis, yaxis, settings.num_timesteps) for run in runs}
    if not any(read.values()):
        frames = [frame for run in runs for frame in (run.progress, run.monitor)]
        known = sorted({str(name) for frame in frames if frame is not None for name in frame})
        raise UsageError(f"No run logs {yaxis}.{suggestion(yaxis, known)} The columns are {known}.")
    usable = {run: points for run, points in read.items() if points and len(points.x)}
    if not usable:
        limit = f" within {settings.num_timesteps:,} steps" if settings.num_timesteps else " yet"
        raise UsageError(f"No run has a value of {yaxis}{limit}, so there is nothing to plot.")
    if empty := [str(run.path) for run in runs if run not in usable]:
        note(f"Left out, for lack of any value of {yaxis}: {', '.join(empty)}.")
    curves = []
    for group in groups:
        if members := {run: _smoothed(usable[run], settings) for run in group.runs if run in usable}:
            curves.append(_combined(group, members, settings))
    return curves


def trailing_mean(y: np.ndarray, window: int) -> np.ndarray:
    """The mean of the last `window` values, or of as many as there are."""
    import pandas

    return pandas.Series(y).rolling(window, min_periods=1).mean().to_numpy()


def _smoothed(series: RunPoints, settings: CurveSettings) -> RunPoints:
    if settings.smooth == "fem":
        from baselines.common.smoothing import smooth

        x, y = smooth(series.x, series.y, settings.width or 0.02)
        return series._replace(x=x, y=y)
    window = settings.window or (EPISODES_WINDOW if series.of_episodes and settings.smooth == "rolling" else 1)
    return series if window == 1 else series._replace(y=trailing_mean(series.y, window))


def _combined(group: RunGroup, members: dict[Run, RunPoints], settings: CurveSettings) -> LearningCurve:
    """Nothing is extrapolated. The shortest run ends the curve, unless it is unfinished."""
    import pandas

    x = np.unique(np.concatenate([each.x for each in members.values()]))
    ends = [each.x[-1] for run, each in members.items() if run.finished is not False]
    start, end = max(each.x[0] for each in members.values()), min(ends, default=x[-1])
    x = x[(start <= x) & (x <= end)] if start <= end else x
    x = x if len(x) <= settings.points else np.linspace(x[0], x[-1], settings.points)
    interpolated = [np.interp(x, each.x, each.y, np.nan, np.nan) for each in members.values()]
    values = pandas.DataFrame(interpolated, columns=x).dropna(axis="columns", how="all")  # a row for each run
    if settings.statistic == "mean":
        mean, deviation = values.mean(), values.std()
        summary = np.transpose([mean, mean - deviation, mean + deviation])
    else:  # a few points at a time, which the same runs reach; the fixed seed gives all the same resamples
        changes = np.flatnonzero(np.diff(values.isna(), axis=1).any(axis=0)) + 1
        chunks = np.split(values.to_numpy(), sorted({*changes, *range(10, values.shape[1], 10)}), axis=1)
        samples = (each[~np.isnan(each[:, 0])].T for each in chunks)
        summary = np.hstack([estimate(interquartile_mean, [each], _CURVE_RESAMPLES) for each in samples]).T
    table = pandas.DataFrame(summary, values.columns, ["centre", "low", "high"]).assign(n=values.count())
    unfinished = sum(run.finished is False for run in members)
    return LearningCurve(group.panel, group.label, len(members), unfinished, table)


def styled() -> contextlib.AbstractContextManager[None]:
    """A block inside which matplotlib draws in this library's style."""
    import matplotlib

    return matplotlib.rc_context(_STYLE)


def checked_outputs(names: Iterable[str], suffixes: Sequence[str] = _SUFFIXES) -> list[Path]:
    """The paths that --out names. Those that could not or should not be written are refused now."""
    paths = [expanded_path(name, "out") for name in names]
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise UsageError(f"Cannot tell the format of {path}. Use {', '.join(suffixes)}.")
        if path.name == "progress.csv" or path.name.endswith("monitor.csv"):
            raise UsageError(f"{path} has the name of a run's log. Choose another for --out.")
        require_writable(str(path), "--out")
    return paths


def save(curves: Sequence[LearningCurve], settings: CurveSettings, paths: Iterable[Path]) -> None:
    """Write the plotted numbers to a .csv path, and the figure to any other."""
    from matplotlib.figure import Figure  # without pyplot, so no display is looked for

    for path in paths:
        if path.suffix.lower() == ".csv":
            write_csv(path, _as_rows(curves, settings))
        else:
            save_figure(path, draw(Figure(), curves, settings))


def save_figure(path: Path, figure: "Figure") -> None:
    """Write a figure in the format of the path's suffix."""
    with replacing(path) as file, styled():
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=300, bbox_inches="tight", pad_inches=0.04)


def draw(figure: "Figure", curves: Sequence[LearningCurve], settings: CurveSettings) -> "Figure":
    """Draw a panel for each environment, with its legend beneath it."""
    panels = list(dict.fromkeys(curve.panel for curve in curves))
    labels = list(dict.fromkeys(curve.label for curve in curves))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    (width, height), title, legend_inches = settings.size, settings.title, 0.0
    with styled():
        figure.set_layout_engine("constrained")
        for position, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, position)
            shown = [curve for curve in curves if curve.panel == panel]
            lines = [_draw_curve(axes, curve, labels.index(curve.label)) for curve in shown]
            axes.set_title(title if title and len(panels) == 1 else panel)
            axes.set_ylabel(settings.ylabel or Y_LABELS.get(settings.yaxis, settings.yaxis))
            _set_x_axis(axes, settings.xaxis, max(curve.table.index[-1] for curve in shown))
            legend_inches = max(legend_inches, _add_legend_beneath(axes, lines, shown, settings))
        if title and len(panels) > 1:
            figure.suptitle(title)
        figure.set_size_inches(width * columns, (height + legend_inches) * rows)
    return figure


def picture_of_run(title: str, traces: Mapping[str, Sequence[tuple[float, float]]], last_step: int) -> "Image":
    """Draw a run's curves.png from named lists of (steps, value), without pyplot."""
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
            axes.legend(entries, entries.values(), loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "No episode has ended yet", horizontalalignment="center", transform=axes.transAxes)
        canvas.draw()
    return fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def draw_line(axes: "Axes", x: ArrayLike, y: ArrayLike, index: int) -> "Line2D":
    """Draw a figure's curve with this number. It gets markers once the colours run out."""
    marker = _MARKERS[index // len(COLORS) % len(_MARKERS)]
    if np.size(x) == 1:
        return axes.plot(x, y, color=color(index), marker=marker or "o")[0]
    return axes.plot(x, y, color=color(index), marker=marker, markevery=0.15 if marker else None)[0]


def draw_band(axes: "Axes", x: ArrayLike, low: ArrayLike, high: ArrayLike, index: int, alpha: float = 0.18) -> None:
    """Shade between two edges, in the colour of the curve with this number."""
    axes.fill_between(x, low, high, color=color(index), alpha=alpha, linewidth=0)


def _draw_curve(axes: "Axes", curve: LearningCurve, index: int) -> "Line2D":
    x, centre, low, high, n = curve.table.reset_index().to_numpy().T
    draw_band(axes, x, low, high, index)
    if n.min() < curve.runs:
        axes.plot(x, centre, color=color(index), linestyle=(0, (1, 1.2)))
    return draw_line(axes, x, np.where(n == curve.runs, centre, np.nan), index)


def _set_x_axis(axes: "Axes", xaxis: str, end: float) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axes.set(xlabel=X_LABELS[xaxis], xlim=(0, end * 1.02 or 1))
    counts = xaxis in ("timesteps", "episodes")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=counts))
    if counts:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend_beneath(
    axes: "Axes", lines: list["Line2D"], curves: list[LearningCurve], settings: CurveSettings
) -> float:
    """Return the height that it takes, in inches."""
    from matplotlib.transforms import ScaledTranslation

    entries = [textwrap.fill(curve.caption, max(20, int(settings.size[0] * 14))) for curve in curves]
    remarks = [
        *([_BANDS[settings.statistic]] if any(curve.runs > 1 for curve in curves) else []),
        *(
            ["Dotted where some runs have no data"]
            if any(curve.table["n"].min() < curve.runs for curve in curves)
            else []
        ),
    ]
    legend = axes.legend(
        lines,
        entries,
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


def _as_rows(curves: Sequence[LearningCurve], settings: CurveSettings) -> Iterator[list[object]]:
    xaxis, statistic = settings.xaxis, settings.statistic
    yield ["env", "group", "column", xaxis, statistic, "low", "high", "n", "unfinished"]
    for curve in curves:
        for point in curve.table.itertuples():
            yield [curve.panel, curve.label, settings.yaxis, *point, curve.unfinished]
