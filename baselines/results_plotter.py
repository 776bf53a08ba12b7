"""Learning curves: python -m baselines.results_plotter --dirs DIR... --out FILE.png. See --help.

The functions are the original's. They draw through pyplot, so that `plt.show()` finds their figures.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from baselines._commands import printing_notes, reporting_errors
from baselines.common._curves import (
    COLORS,
    EPISODES_WINDOW,
    MONITOR_COLUMNS,
    CurveSettings,
    color,
    draw,
    draw_line,
    episode_axis,
    make_curves,
    require_outputs,
    save,
    shown_once,
    styled,
    trailing_mean,
)
from baselines.common._files import expanded_path
from baselines.common._runs import Run, RunGroup, group_runs, incidental_settings, require_settings, required_runs
from baselines.common.errors import UsageError
from baselines.common.logger import PathLike
from baselines.common.plot_util import Result, as_result
from baselines.common.settings import Parser
from baselines.common.settings.fields import field_names

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

X_TIMESTEPS, X_EPISODES, X_WALLTIME = POSSIBLE_X_AXES = ["timesteps", "episodes", "walltime_hrs"]
Y_REWARD, Y_TIMESTEPS = "reward", "timesteps"
_LARGEST_PANEL = 20  # inches

__all__ = [
    "COLORS",
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "Y_REWARD",
    "Y_TIMESTEPS",
    "main",
    "plot_curves",
    "plot_results",
    "rolling_window",
    "split_by_task",
    "ts2xy",
    "window_func",
]


def rolling_window(a: np.ndarray, window: int) -> np.ndarray:
    """A view of every whole window along the last axis."""
    return np.lib.stride_tricks.sliding_window_view(a, window, axis=-1)


def window_func(
    x: np.ndarray, y: np.ndarray, window: int, func: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`func` of each whole window of y, at the x where that window ends."""
    return x[window - 1 :], func(rolling_window(y, window), axis=-1)


def ts2xy(ts: "pandas.DataFrame", xaxis: str, yaxis: str = "reward") -> tuple[np.ndarray, np.ndarray]:
    """Points from the table of `bench.load_results`. Episodes count from 0 here, as in the original."""
    x = episode_axis(ts, CurveSettings(xaxis=xaxis).xaxis) - (xaxis == "episodes")
    if (column := MONITOR_COLUMNS.get(yaxis, yaxis)) not in ts:
        raise UsageError(f"yaxis must be reward, timesteps or one of {', '.join(ts.columns)}, not {yaxis!r}.")
    return x, ts[column].to_numpy()


def split_by_task(result: Result) -> str:
    """The name of a Result's folder, up to its first hyphen."""
    return Path(result.dirname).name.partition("-")[0]


def plot_curves(xy_list: Sequence[tuple[ArrayLike, ArrayLike]], xaxis: str, yaxis: str, title: str) -> "Figure":
    """Scatter each run's episodes under their trailing mean, and return the figure."""
    from matplotlib import pyplot

    with styled():
        figure, axes = pyplot.subplots(figsize=(6, 3), layout="constrained")
        for index, (x, y) in enumerate(xy_list):
            axes.scatter(x, y, s=2, color=color(index), alpha=0.3, linewidths=0)
            draw_line(axes, x, trailing_mean(np.asarray(y), EPISODES_WINDOW), index)
        axes.set(title=title, xlabel=xaxis, ylabel=yaxis, xlim=(0, None))
    return shown_once(figure)


def plot_results(
    dirs: PathLike | Iterable[PathLike],
    num_timesteps: float | None = None,
    xaxis: str = "timesteps",
    yaxis: str = "reward",
    title: str = "",
    split_fn: Callable[[Result], object] | None = None,
    **options: Any,
) -> "Figure":
    """Return the command's figure. `split_fn` names each Result's panel, and `options` are further flags."""
    from matplotlib import pyplot

    settings = CurveSettings(xaxis=xaxis, yaxis=yaxis, num_timesteps=num_timesteps, **options)  # type: ignore[arg-type]
    panels: dict[str | None, list[Run]] = {}
    for run in required_runs(dirs):
        panels.setdefault(str(split_fn(as_result(run))) if split_fn else None, []).append(run)
    groups = []
    for panel, runs in panels.items():
        found = group_runs(runs, incidental_settings(yaxis))
        mixed = len({group.panel for group in found}) > 1
        for group in found:
            label = f"{group.panel}: {group.label}" if mixed else group.label
            groups.append(group if panel is None else group._replace(panel=panel, label=label))
    curves = make_curves(groups, settings)
    return shown_once(draw(pyplot.figure(), curves, settings, title))


def main(argv: Sequence[str] | None = None) -> None:
    """Plot as the flags say. Without `argv`, they are the command line's."""
    with reporting_errors(), printing_notes():
        _plot(sys.argv[1:] if argv is None else argv)


def _plot(argv: Sequence[str]) -> None:
    """Plot the runs that the flags name, and print their groups."""
    flags = _parser().read(argv)
    settings = CurveSettings(**{name: getattr(flags, name) for name in field_names(CurveSettings)})
    outputs = [expanded_path(name, "out") for name in flags.out or ["results.png"]]
    require_outputs(outputs)
    if flags.size and not all(1.5 <= inches <= _LARGEST_PANEL for inches in flags.size):
        raise UsageError(f"--size is a panel's width and height in inches, each from 1.5 to {_LARGEST_PANEL}.")

    runs = required_runs(flags.dirs or ["./log"])
    require_settings(runs, [*flags.ignore, *flags.separate])
    groups = group_runs(runs, [*incidental_settings(settings.yaxis), *flags.ignore], flags.separate)
    if flags.labels:
        groups = _relabelled(groups, flags.labels)
    with tqdm(groups, desc="Reading", unit="group", leave=False, disable=None) as reading:
        curves = make_curves(reading, settings)
    save(curves, settings, outputs, title=flags.task_name, ylabel=flags.ylabel, size=flags.size)
    for curve in curves:
        print(f"{curve.panel}{': ' if curve.panel else ''}{curve.caption}")
    print(f"Wrote {', '.join(map(str, outputs))}")


def _relabelled(groups: list[RunGroup], labels: list[str]) -> list[RunGroup]:
    old = list(dict.fromkeys(group.label for group in groups))
    if len(labels) != len(old) or len(set(labels)) != len(old):
        raise UsageError(f"--labels needs {len(old)} different names, in this order, for: {'; '.join(old)}.")
    return [group._replace(label=labels[old.index(group.label)]) for group in groups]


def _parser() -> Parser:
    parser = Parser("results_plotter", "Learning curves. Runs that differ only in their seed share a curve.")
    parser.add_list("--dirs", "DIR", "Runs, or folders that hold runs. Default: ./log.")
    parser.add_list("--out", "FILE", "Figures (.png, .pdf, .svg) and the plotted numbers (.csv). Default: results.png.")
    parser.add_settings(CurveSettings)
    parser.add_list("--ignore", "SETTING", "Pool runs that differ in these settings.")
    parser.add_list("--separate", "SETTING", "Also split by these, such as seed.")
    parser.add_list("--labels", "NAME", "Your own names for the curves, in order.")
    parser.add_argument("--task_name", "--title", metavar="TEXT", help="The title. Default: the environment.")
    parser.add_argument("--ylabel", metavar="TEXT", help="Your own name for the y axis.")
    parser.add_argument("--size", nargs=2, type=float, metavar=("W", "H"), help="A panel in inches. Default: 3.4 2.5.")
    return parser


if __name__ == "__main__":
    main()
