"""Loading runs, smoothing them and plotting them your own way, under the original's names."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baselines.common._curves import COLORS, draw_band, draw_line, styled  # noqa: F401
from baselines.common._runs import Run, find_runs, name_without_seed, read_json_file
from baselines.common.errors import UsageError
from baselines.common.logger import PathLike

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_Points = tuple[np.ndarray, np.ndarray]
_Resampled = tuple[np.ndarray, np.ndarray, np.ndarray]  # the grid, the averages and their weights


class Result(NamedTuple):
    """The logs of one run."""

    monitor: "pandas.DataFrame | None" = None  # a row for each episode
    progress: "pandas.DataFrame | None" = None  # a row for each dump of the logger
    dirname: Any = None
    metadata: Any = None  # metadata.json, or else this library's config.json


def load_results(
    root_dir_or_dirs: PathLike | Iterable[PathLike],
    enable_progress: bool = True,
    enable_monitor: bool = True,
    verbose: bool = False,
) -> list[Result]:
    """Every run in or below the folders, by name. A damaged log raises UsageError."""
    results = [as_result(run, enable_progress, enable_monitor) for run in find_runs(root_dir_or_dirs)]
    results = [result for result in results if result.monitor is not None or result.progress is not None]
    if verbose:
        print(*(f"Loaded {result.dirname}" for result in results), f"{len(results)} runs in all", sep="\n")
    return results


def as_result(run: Run, progress: bool = True, monitor: bool = True) -> Result:
    """Read a run's logs, or those of them that are asked for."""
    metadata = read_json_file(run.path / "metadata.json") or run.record or None
    return Result(run.monitor if monitor else None, run.progress if progress else None, str(run.path), metadata)


def default_xy_fn(r: Result) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's score, averaged with the ten on either side, against steps."""
    if r.monitor is None:
        raise UsageError(f"{r.dirname} has no monitor files. Pass an xy_fn that reads `progress`.")
    return np.cumsum(r.monitor["l"].to_numpy()), smooth(r.monitor["r"], radius=10)


def default_split_fn(r: Result) -> str:
    """The folder's name without its seed."""
    return name_without_seed(r.dirname).name


def plot_results(
    allresults: Sequence[Result],
    *,
    xy_fn: Callable[[Result], tuple[ArrayLike | None, ArrayLike]] = default_xy_fn,
    split_fn: Callable[[Result], Hashable] | None = default_split_fn,
    group_fn: Callable[[Result], Hashable] | None = default_split_fn,
    average_group: bool = False,
    shaded_std: bool = True,
    shaded_err: bool = True,
    figsize: tuple[float, float] | None = None,
    legend_outside: bool = False,
    resample: int = 0,
    smooth_step: float = 1.0,
    tiling: str = "vertical",
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> tuple["Figure", np.ndarray]:
    """Return a figure and its axes: a panel for each `split_fn`, a colour for each `group_fn`.

    `resample` puts curves on that many even points with `symmetric_ema`. `average_group` draws a
    group's mean where all its runs have data, with bands of the deviation (over n) and its error.
    """
    from matplotlib import pyplot

    panels: dict[Hashable, dict[Hashable, list[_Points]]] = {}
    for result in allresults:
        x, y = xy_fn(result)
        points = np.arange(len(np.asarray(y))) if x is None else np.asarray(x), np.asarray(y)
        panel = panels.setdefault(split_fn(result) if split_fn else "", {})
        panel.setdefault(group_fn(result) if group_fn else "", []).append(points)
    rows, columns = _tiles(len(panels), tiling)
    names = _in_order({name for groups in panels.values() for name in groups})
    with styled():
        size = figsize or (5 * columns, 3.5 * rows)
        figure, grid = pyplot.subplots(rows, columns, squeeze=False, figsize=size, layout="constrained")
        for axes, title in zip(grid.flat, _in_order(panels), strict=True):
            entries = {}
            for name in _in_order(panels[title]):
                runs, index = panels[title][name], names.index(name)
                if average_group:
                    line = _draw_mean(axes, runs, index, resample or 512, smooth_step, shaded_std, shaded_err)
                else:
                    for x, y in runs:
                        points = symmetric_ema(x, y, n=resample, decay_steps=smooth_step)[:2] if resample else (x, y)
                        line = draw_line(axes, *points, index)
                entries[line] = f"{name} ({len(runs)})" if average_group else str(name)
            if any(name not in ("", None) for name in panels[title]):
                place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if legend_outside else {}
                axes.legend(entries, entries.values(), **place)
            axes.set(title=str(title), xlabel=xlabel or "", ylabel=ylabel or "")
    return figure, grid


def _in_order(names: Iterable[Any]) -> list[Any]:
    try:
        return sorted(names)
    except TypeError:
        return sorted(names, key=str)


def _tiles(count: int, tiling: str) -> tuple[int, int]:
    if not count:
        raise UsageError("There are no results to plot.")
    squarest = max(rows for rows in range(1, math.isqrt(count) + 1) if count % rows == 0)
    rows = {"vertical": count, "horizontal": 1, "symmetric": squarest}[tiling]
    return rows, count // rows


def _draw_mean(axes: "Axes", runs: list[_Points], index: int, n: int, decay: float, std: bool, error: bool) -> "Line2D":
    low, high = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    values = np.array([symmetric_ema(x, y, low, high, n, decay)[1] for x, y in runs])
    x, mean, deviation = np.linspace(low, high, n), values.mean(axis=0), values.std(axis=0)
    for shown, spread, alpha in ((error, deviation / math.sqrt(len(runs)), 0.3), (std, deviation, 0.15)):
        if shown:
            draw_band(axes, x, mean - spread, mean + spread, index, alpha)
    return draw_line(axes, x, mean, index)


def smooth(y: ArrayLike, radius: int, mode: str = "two_sided", valid_only: bool = False) -> np.ndarray:
    """The mean of the points within `radius` of each, or with mode="causal" of the last `radius`.

    `valid_only` puts NaN where an end cuts the window. Up to 2·radius points become their mean.
    """
    if mode not in ("two_sided", "causal"):
        raise UsageError(f"mode must be two_sided or causal, not {mode!r}.")
    if radius < 0:
        raise UsageError(f"radius must be at least 0, not {radius}.")
    values = np.asarray(y, float)
    if len(values) <= 2 * radius:
        return np.full(len(values), values.mean() if len(values) else np.nan)
    ahead = radius if mode == "two_sided" else 0
    kernel = np.ones(2 * radius + 1 if mode == "two_sided" else max(radius, 1))
    sums, counts = (np.convolve(each, kernel)[ahead:][: len(values)] for each in (values, np.ones(len(values))))
    means = sums / counts
    if valid_only:
        means[:radius] = means[len(means) - ahead :] = np.nan
    return means


def one_sided_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = 512,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> _Resampled:
    """The exponential average of what came before, at `n` even points from `low` to `high`.

    Weights fall by e in `decay_steps` points. Where they sum to less than the threshold, it is NaN.
    """
    from scipy.signal import lfilter

    x, y = np.asarray(xolds, float), np.asarray(yolds, float)
    low, high = x.min() if low is None else low, x.max() if high is None else high
    if not x.min() <= low < high <= x.max():
        raise UsageError(f"{low:g} to {high:g} is not within the data, {x.min():g} to {x.max():g}.")
    if n < 2 or decay_steps <= 0:
        raise UsageError(f"n must be at least 2 and decay_steps above 0, not {n} and {decay_steps}.")
    # A point enters at the next point of the grid, and from there its weight decays.
    grid, x, y = np.linspace(low, high, n), x[x <= high], y[x <= high]
    following = np.searchsorted(grid, x)
    weights = np.exp((x - grid[following]) / ((high - low) / (n - 1) * decay_steps))
    arrivals = [np.bincount(following, each, n) for each in (weights * y, weights)]
    sums, counts = lfilter([1.0], [1.0, -np.exp(-1 / decay_steps)], arrivals)
    return grid, _averages(sums, counts, low_counts_threshold), counts


def symmetric_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = 512,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> _Resampled:
    """Like `one_sided_ema`, over what came before and what comes after."""
    grid, before, counts = one_sided_ema(xolds, yolds, low, high, n, decay_steps, 0)
    _, after, later = np.flip(
        one_sided_ema(-np.asarray(xolds, float), yolds, -grid[-1], -grid[0], n, decay_steps, 0), 1
    )
    sums = np.where(counts > 0, before * counts, 0) + np.where(later > 0, after * later, 0)
    return grid, _averages(sums, counts + later, low_counts_threshold), counts + later


def _averages(sums: np.ndarray, counts: np.ndarray, threshold: float) -> np.ndarray:
    return sums / np.where((counts >= threshold) & (counts > 0), counts, np.nan)
