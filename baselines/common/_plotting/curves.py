"""From groups of runs to the numbers that are plotted."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from baselines.common._plotting.groups import Group
from baselines.common._plotting.series import X_LABELS, Series, column_names, read_series
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import note
from baselines.common.settings.fields import Settings, setting

EPISODES_WINDOW = 100
_RESAMPLES = 2000
_X_SPELLINGS = {"steps": "timesteps", "env_steps": "timesteps", "time": "walltime_hrs", "hours": "walltime_hrs"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CurveSettings(Settings):
    xaxis: str = setting("timesteps", "Steps, episodes or time.", choices=[*X_LABELS, *_X_SPELLINGS])
    yaxis: str = setting(
        "reward", "reward or timesteps (each episode's score or length), or any column of progress or monitor files."
    )
    num_timesteps: int | None = setting(None, "Leave out what comes after this many steps.", minimum=1)
    smooth: str = setting(
        "rolling", "A trailing mean, a finite-element fit, or neither.", choices=["rolling", "fem", "none"]
    )
    window: int | None = setting(
        None, f"Points in the trailing mean. None: {EPISODES_WINDOW} episodes, or 1 row of progress.", minimum=1
    )
    width: float | None = setting(
        None, "The fit's bandwidth, as a share of the x range. None: 0.02.", minimum=1e-4, maximum=1
    )
    statistic: str = setting(
        "mean",
        "Over runs: mean ± standard deviation, or the interquartile mean with a 95% bootstrap interval.",
        choices=["mean", "iqm"],
    )
    points: int = setting(500, "The most points in a curve.", minimum=2, maximum=100_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "xaxis", _X_SPELLINGS.get(self.xaxis, self.xaxis))
        for name, kind in (("window", "rolling"), ("width", "fem")):
            if getattr(self, name) is not None and self.smooth != kind:
                raise UsageError(f"{name} has no effect with smooth={self.smooth}. Give --smooth={kind}.")


class Curve(NamedTuple):
    panel: str
    label: str
    runs: int
    unfinished: int
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray  # NaN where there is only one run
    high: np.ndarray
    n: np.ndarray  # the runs that reach each x


def make_curves(groups: Iterable[Group], settings: CurveSettings) -> list[Curve]:
    read = [
        (group, {run: read_series(run, settings.xaxis, settings.yaxis, settings.num_timesteps) for run in group.runs})
        for group in groups
    ]
    everything = {run: series for _, members in read for run, series in members.items()}
    if all(series is None for series in everything.values()):
        known = sorted({name for run in everything for name in column_names(run)})
        choices = f"Choose from {', '.join(known)}." if known else "The logs are empty so far."
        raise UsageError(f"No run logs {settings.yaxis}.{suggestion(settings.yaxis, [*known, 'reward'])} {choices}")
    usable = {run: series for run, series in everything.items() if series is not None and len(series.x)}
    if not usable:
        limit = f" within {settings.num_timesteps:,} steps" if settings.num_timesteps else " yet"
        raise UsageError(f"No run has a value of {settings.yaxis}{limit}, so there is nothing to plot.")
    if empty := [str(run.path) for run in everything if run not in usable]:
        note(f"Left out, for lack of any value of {settings.yaxis}: {', '.join(empty)}.")
    if len({series.of_episodes for series in usable.values()}) > 1:
        means = [str(run.path) for run, series in usable.items() if not series.of_episodes]
        note(f"Logged means stand in for single episodes in {', '.join(means)}.")

    curves = []
    for group, _ in read:
        if runs := [run for run in group.runs if run in usable]:
            smoothed = [_smoothed(usable[run], settings) for run in runs]
            curves.append(_combined(group, smoothed, [run.finished is False for run in runs], settings))
    return curves


def trailing_mean(y: np.ndarray, window: int) -> np.ndarray:
    """The mean of the last `window` values, or of as many as there are."""
    import pandas

    return pandas.Series(y).rolling(window, min_periods=1).mean().to_numpy()


def _smoothed(series: Series, settings: CurveSettings) -> Series:
    if settings.smooth == "fem":
        from baselines.common.smoothing import smooth

        x, y = smooth(series.x, series.y, settings.width or 0.02)
        return series._replace(x=x, y=y)
    window = settings.window or (EPISODES_WINDOW if series.of_episodes and settings.smooth == "rolling" else 1)
    return series if window == 1 else series._replace(y=trailing_mean(series.y, window))


def _combined(group: Group, members: list[Series], unfinished: list[bool], settings: CurveSettings) -> Curve:
    x = _shared_axis(group, members, unfinished, settings.points)
    values = np.array([np.interp(x, each.x, each.y, left=np.nan, right=np.nan) for each in members])
    reached = np.isfinite(values).any(axis=0)
    x, values = x[reached], values[:, reached]
    present = np.isfinite(values)
    summary = np.empty((3, len(x)))
    for runs in np.unique(present, axis=1).T:
        columns = (runs == present.T).all(axis=1)
        summary[:, columns] = _summary(values[runs][:, columns], settings.statistic)
    centre, low, high = summary
    return Curve(group.panel, group.label, len(members), sum(unfinished), x, centre, low, high, present.sum(axis=0))


def _shared_axis(group: Group, members: list[Series], unfinished: list[bool], points: int) -> np.ndarray:
    """Nothing is extrapolated. The shortest run ends the curve, unless it is known to be unfinished."""
    longest = max(each.x[-1] for each in members)
    start = max(each.x[0] for each in members)
    end = min((each.x[-1] for each, short in zip(members, unfinished, strict=True) if not short), default=longest)
    if end < start:
        start, end = min(each.x[0] for each in members), longest
    if end < 0.9 * longest:
        note(f"The curve of {group.label} ends with its shortest run, at {end:g}. Its longest goes on to {longest:g}.")
    logged = np.unique(np.concatenate([each.x for each in members]))
    logged = logged[(start <= logged) & (logged <= end)]
    return logged if len(logged) <= points else np.linspace(start, end, points)


def _summary(values: np.ndarray, statistic: str) -> np.ndarray:
    """The centre and the two edges of the band, from values shaped [runs, points]."""
    if len(values) == 1:
        return np.stack([values[0], *np.full((2, values.shape[1]), np.nan)])
    if statistic == "mean":
        mean, deviation = values.mean(axis=0), values.std(axis=0, ddof=1)
        return np.stack([mean, mean - deviation, mean + deviation])

    from scipy.stats import trim_mean

    # Whole runs are resampled, the same ones at every x, with a fixed seed so that a figure can be made again.
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    bands = [np.percentile(trim_mean(column[draws], 0.25, axis=1), [2.5, 97.5]) for column in values.T]
    return np.stack([trim_mean(values, 0.25, axis=0), *np.transpose(bands)])
