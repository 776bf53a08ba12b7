"""Learning curves: python -m baselines.results_plotter --dirs DIR... --out FILE.png

The functions are the original's. They draw through pyplot, so `plt.show()` finds their figures.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from baselines._commands import printing_notes, reporting_errors
from baselines.common import _curves, _runs
from baselines.common._curves import COLORS, EPISODES_WINDOW, CurveSettings  # noqa: F401
from baselines.common.errors import UsageError
from baselines.common.logger import PathLike
from baselines.common.plot_util import Result, as_result
from baselines.common.settings import read_command
from baselines.common.settings.fields import setting

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

X_TIMESTEPS, X_EPISODES, X_WALLTIME = POSSIBLE_X_AXES = ["timesteps", "episodes", "walltime_hrs"]
Y_REWARD, Y_TIMESTEPS = "reward", "timesteps"
_USAGE = """python -m baselines.results_plotter --dirs DIR ... --out FILE ... [--name=value ...]

Plots learning curves, with all seeds of an experiment in one."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(CurveSettings):
    dirs: list[str] = setting(["./log"], "Runs, or folders that hold runs.")
    out: list[str] = setting(["results.png"], "Files to write: .png, .pdf, .svg, or a .csv of the numbers.")
    ignore: list[str] = setting([], "Pool runs that differ in these settings.")
    separate: list[str] = setting([], "Also split runs by these settings, such as seed.")
    labels: list[str] = setting([], "Your own names for the curves, in order.")


def rolling_window(a: np.ndarray, window: int) -> np.ndarray:
    """A view of every whole window along the last axis."""
    return np.lib.stride_tricks.sliding_window_view(a, window, axis=-1)


def window_func(
    x: np.ndarray, y: np.ndarray, window: int, func: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`func` of each whole window of y, at the x where that window ends."""
    return x[window - 1 :], func(rolling_window(y, window), axis=-1)


def ts2xy(ts: "pandas.DataFrame", xaxis: str, yaxis: str = "reward") -> tuple[np.ndarray, np.ndarray]:
    """Points from the table of `bench.load_results`. Episodes count from 0, as in the original."""
    x = _runs.episode_axis(ts, CurveSettings(xaxis=xaxis).xaxis) - (xaxis == "episodes")
    return x, ts[_curves.MONITOR_COLUMNS.get(yaxis, yaxis)].to_numpy()


def split_by_task(result: Result) -> str:
    """The name of a Result's folder, up to its first hyphen."""
    return Path(result.dirname).name.partition("-")[0]


def plot_curves(xy_list: Sequence[tuple[ArrayLike, ArrayLike]], xaxis: str, yaxis: str, title: str) -> "Figure":
    """Scatter each run's episodes under their trailing mean, and return the figure."""
    from matplotlib import pyplot

    with _curves.styled():
        figure, axes = pyplot.subplots(figsize=(6, 3), layout="constrained")
        for index, (x, y) in enumerate(xy_list):
            axes.scatter(x, y, s=2, color=_curves.color(index), alpha=0.3, linewidths=0)
            _curves.draw_line(axes, x, _curves.trailing_mean(np.asarray(y), EPISODES_WINDOW), index)
        axes.set(title=title, xlabel=xaxis, ylabel=yaxis, xlim=(0, None))
    return figure


def plot_results(
    dirs: PathLike | Iterable[PathLike],
    num_timesteps: float | None = None,
    xaxis: str = "timesteps",
    yaxis: str = "reward",
    title: str = "",
    split_fn: Callable[[Result], object] | None = None,
    **options: Any,
) -> "Figure":
    """The command's figure. `split_fn` names each Result's panel. `options` are further flags."""
    from matplotlib import pyplot

    if "out" in options:
        raise UsageError("plot_results returns a figure, and takes no out. Call its savefig.")
    flags = _Flags(xaxis=xaxis, yaxis=yaxis, num_timesteps=num_timesteps, title=title, **options)  # type: ignore[arg-type]
    panels: dict[str | None, list[_runs.Run]] = {}
    flags = _with_logged_axes(flags, everything := _runs.required_runs(dirs))
    for run in everything:
        panels.setdefault(str(split_fn(as_result(run))) if split_fn else None, []).append(run)
    groups = []
    for panel, runs in panels.items():
        found = _groups(runs, flags)
        mixed = len({group.panel for group in found}) > 1
        for group in found:
            label = f"{group.panel}: {group.label}" if mixed else group.label
            groups.append(group if panel is None else group._replace(panel=panel, label=label))
    curves = _curves.make_curves(groups, flags)
    return _curves.draw(pyplot.figure(), curves, flags)


def _with_logged_axes(flags: _Flags, runs: Sequence[_runs.Run]) -> _Flags:
    """The original's HER logs neither of the usual axes. Its own are success against episodes."""
    if not all(run.has_only_successes for run in runs):
        return flags
    xaxis = X_EPISODES if flags.xaxis == X_TIMESTEPS else flags.xaxis
    return dataclasses.replace(flags, xaxis=xaxis, yaxis=_runs.HER_SCORE if flags.yaxis == Y_REWARD else flags.yaxis)


def _groups(runs: Sequence[_runs.Run], flags: _Flags) -> list[_runs.RunGroup]:
    groups = _runs.group_runs(runs, [*_runs.incidental_settings(flags.yaxis), *flags.ignore], flags.separate)
    old = list(dict.fromkeys(group.label for group in groups))
    labels = flags.labels or old
    if not len(labels) == len(set(labels)) == len(old):
        raise UsageError(f"--labels needs {len(old)} different names, for: {'; '.join(old)}.")
    return [group._replace(label=labels[old.index(group.label)]) for group in groups]


def main(argv: Sequence[str] | None = None) -> None:
    """Plot as the flags say. Without `argv`, they are the command line's."""
    with reporting_errors(), printing_notes():
        if (flags := read_command(argv, _Flags, _USAGE, "dirs")) is None:
            return
        outputs = _curves.checked_outputs(flags.out)
        runs = _runs.required_runs(flags.dirs, [*flags.ignore, *flags.separate])
        flags = _with_logged_axes(flags, runs)
        curves = _curves.make_curves(_groups(runs, flags), flags)
        _curves.save(curves, flags, outputs)
        for curve in curves:
            print(f"{curve.panel}{': ' if curve.panel else ''}{curve.caption}")
        print(f"Wrote {', '.join(map(str, outputs))}")


if __name__ == "__main__":
    main()
