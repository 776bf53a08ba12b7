"""The functions of the original's results_plotter. They draw through pyplot, so that `plt.show()` finds them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines._commands.plot import required_runs
from baselines.common._plotting.curves import EPISODES_WINDOW, CurveSettings, make_curves, trailing_mean
from baselines.common._plotting.figures import draw, styled
from baselines.common._plotting.groups import group_runs, incidental_settings
from baselines.common._plotting.series import MONITOR_COLUMNS, episode_axis
from baselines.common._plotting.style import COLORS
from baselines.common.errors import UsageError
from baselines.common.logger import PathLike
from baselines.common.plot_util import as_result


def rolling_window(a: np.ndarray, window: int) -> np.ndarray:
    """A view of every whole window along the last axis."""
    return np.lib.stride_tricks.sliding_window_view(a, window, axis=-1)


def window_func(x: np.ndarray, y: np.ndarray, window: int, func: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
    """`func` of each whole window of y, at the x where that window ends."""
    return x[window - 1 :], func(rolling_window(y, window), axis=-1)


def ts2xy(ts: Any, xaxis: str, yaxis: str = "reward") -> tuple[np.ndarray, np.ndarray]:
    """Points from the table of `bench.load_results`. Episodes count from 0 here, as in the original."""
    x = episode_axis(ts, CurveSettings(xaxis=xaxis).xaxis) - (xaxis == "episodes")
    if (column := MONITOR_COLUMNS.get(yaxis, yaxis)) not in ts:
        raise UsageError(f"yaxis must be reward, timesteps or one of {', '.join(ts.columns)}, not {yaxis!r}.")
    return x, ts[column].to_numpy()


def split_by_task(result: Any) -> str:
    """The name of a Result's folder, up to its first hyphen."""
    return Path(result.dirname).name.partition("-")[0]


def plot_curves(xy_list: Sequence[tuple[Any, Any]], xaxis: str, yaxis: str, title: str) -> Any:
    """Scatter each run's episodes under their trailing mean, and return the figure."""
    from matplotlib import pyplot

    with styled():
        figure, axes = pyplot.subplots(figsize=(6, 3), layout="constrained")
        for index, (x, y) in enumerate(xy_list):
            color = COLORS[index % len(COLORS)]
            axes.scatter(x, y, s=2, color=color, alpha=0.3, linewidths=0)
            axes.plot(x, trailing_mean(np.asarray(y), EPISODES_WINDOW), color=color)
        axes.set(title=title, xlabel=xaxis, ylabel=yaxis, xlim=(0, None))
    return figure


def plot_results(
    dirs: PathLike | Iterable[PathLike],
    num_timesteps: float | None = None,
    xaxis: str = "timesteps",
    yaxis: str = "reward",
    title: str = "",
    split_fn: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Any:
    """Return the command's figure. `split_fn` names each Result's panel, and `options` are further flags."""
    from matplotlib import pyplot

    settings = CurveSettings(xaxis=xaxis, yaxis=yaxis, num_timesteps=num_timesteps, **options)  # type: ignore[arg-type]
    panels: dict[str | None, list[Any]] = {}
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
    return draw(pyplot.figure(), curves, settings, title)
