"""From the logs of runs to the numbers that are plotted."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from baselines.common._plotting.bootstrap import estimate, interquartile_mean
from baselines.common._plotting.runs import Run, RunGroup
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import note
from baselines.common.settings.fields import Settings, setting

if TYPE_CHECKING:
    import pandas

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
}
_SECONDS_IN = {"walltime_hrs": 3600, "minutes": 60, "seconds": 1}
MONITOR_COLUMNS = {"reward": "r", "timesteps": "l"}

# What this library, the original's algorithms and Stable-Baselines3 call the same thing.
_STEPS = ("env_steps", "misc/total_timesteps", "total_timesteps", "TimestepsSoFar", "time/total_timesteps", "steps")
_EPISODES = ("EpisodesSoFar", "time/episodes", "episodes")
_SECONDS = ("misc/time_elapsed", "time_elapsed", "TimeElapsed", "time/time_elapsed")
_SCORES = ("eprewmean", "EpRewMean", "rollout/ep_rew_mean", "mean 100 episode reward")
_LENGTHS = ("eplenmean", "EpLenMean", "rollout/ep_len_mean")
_SYNONYMS = {"reward": _SCORES, "eprewmean": _SCORES, "timesteps": _LENGTHS, "eplenmean": _LENGTHS}
EPISODES_WINDOW = 100
_RESAMPLES = 2000
_X_SPELLINGS = {"steps": "timesteps", "env_steps": "timesteps", "time": "walltime_hrs", "hours": "walltime_hrs"}


class RunPoints(NamedTuple):
    """One run's points: a column of its logs against steps, episodes or time."""

    x: np.ndarray  # in order
    y: np.ndarray  # finite
    of_episodes: bool  # a point for each episode, rather than for each row of progress


def read_points(run: Run, xaxis: str, yaxis: str, last_step: float | None = None) -> RunPoints | None:
    """A run's points up to `last_step`, or None if it does not log `yaxis`."""
    in_progress, name = progress_column(run, yaxis), MONITOR_COLUMNS.get(yaxis, yaxis)
    monitor = run.monitor if in_progress is None or (yaxis in MONITOR_COLUMNS and _episodes_fit(run)) else None
    if monitor is not None and name in monitor:
        x, y = episode_axis(monitor, xaxis), _numbers(run, monitor[name])
        steps = episode_axis(monitor, "timesteps")
        for apart in run.labels & set(monitor) - {name}:  # only their steps count
            y = np.where(monitor[apart] == 1, np.nan, y)
    elif in_progress is not None:
        x, y = progress_axis(run, xaxis), in_progress
        steps = x if last_step is None else progress_axis(run, "timesteps")
    else:
        return None
    if infinite := np.isinf(y).sum():
        note(f"{infinite} infinite values of {yaxis} in {run.path} are left out.")
    kept = np.isfinite(x) & np.isfinite(y) & (True if last_step is None else steps <= last_step)
    if (np.diff(x[kept]) < 0).any():
        raise UsageError(
            f"In {run.path}, {X_LABELS[xaxis].lower()} go backwards: the log was sorted, or holds several runs. "
            "Put its rows back in order, and give each run a folder."
        )
    return RunPoints(x[kept], y[kept], monitor is not None and name in monitor)


def progress_column(run: Run, name: str) -> np.ndarray | None:
    """A column by any library's name for it, or None if the run has no row of it."""
    column = _first_of(run.progress, _SYNONYMS.get(name, (name,)))
    return None if column is None or column.empty else _numbers(run, column)


def episode_axis(monitor: "pandas.DataFrame", xaxis: str) -> np.ndarray:
    """Where on the x axis each episode ended."""
    if xaxis == "timesteps":
        return np.cumsum(monitor["l"].to_numpy(float))
    if xaxis == "episodes":
        return np.arange(1.0, len(monitor) + 1)
    return monitor["t"].to_numpy(float) / _SECONDS_IN[xaxis]


def _column_names(run: Run) -> set[str]:
    return {str(name) for frame in (run.progress, run.monitor) if frame is not None for name in frame} - {"index"}


def progress_axis(run: Run, xaxis: str) -> np.ndarray:
    """Where on the x axis each row of progress lies."""
    progress = run.progress
    assert progress is not None
    names = {"timesteps": _STEPS, "episodes": _EPISODES}.get(xaxis, _SECONDS)
    own = tuple(name for name in names if name not in run.keywords or f"info/{name}" in progress)
    if (column := _first_of(progress, own)) is not None:
        return _numbers(run, column) / _SECONDS_IN.get(xaxis, 1)
    if xaxis == "episodes" and run.monitor is not None:
        steps = progress_axis(run, "timesteps")
        return np.where(
            np.isnan(steps), np.nan, np.searchsorted(episode_axis(run.monitor, "timesteps"), steps, "right")
        )
    if xaxis in _SECONDS_IN and "env_steps" in progress and "fps" in progress:
        rows = progress[["env_steps", "fps"]].dropna()
        if (rows["fps"] > 0).all():
            seconds = (np.diff(rows["env_steps"], prepend=0) / rows["fps"]).cumsum()
            return seconds.reindex(progress.index).to_numpy(float) / _SECONDS_IN[xaxis]
    raise UsageError(f"The progress of {run.path} has none of {', '.join(names)}. Choose another --xaxis.")


def _first_of(frame: "pandas.DataFrame | None", names: tuple[str, ...]) -> "pandas.Series | None":
    return None if frame is None else next((frame[name] for name in names if name in frame), None)


def _numbers(run: Run, column: "pandas.Series") -> np.ndarray:
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise UsageError(f"The column {column.name} of {run.path} is not all numbers ({error}).") from None


def _episodes_fit(run: Run) -> bool:
    """False if the monitor files hold more steps than the run took, so that some episodes are not its own."""
    steps = progress_column(run, "env_steps")
    return not run.finished or run.monitor is None or steps is None or run.monitor["l"].sum() <= np.nanmax(steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CurveSettings(Settings):
    """What is plotted against what, and how runs are smoothed and combined."""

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


class LearningCurve(NamedTuple):
    """A line and its band, which sum up a group of runs."""

    panel: str
    label: str
    runs: int
    unfinished: int
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray  # NaN where there is only one run
    high: np.ndarray
    n: np.ndarray  # the runs that reach each x

    @property
    def caption(self) -> str:
        """The label, and how many runs are behind it."""
        return f"{self.label} (n={self.runs}{f', {self.unfinished} unfinished' if self.unfinished else ''})"


def make_curves(groups: Iterable[RunGroup], settings: CurveSettings) -> list[LearningCurve]:
    """Read, smooth and combine the runs of each group."""
    read = [
        (group, {run: read_points(run, settings.xaxis, settings.yaxis, settings.num_timesteps) for run in group.runs})
        for group in groups
    ]
    everything = {run: series for _, members in read for run, series in members.items()}
    if all(series is None for series in everything.values()):
        known = sorted({name for run in everything for name in _column_names(run)})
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


def _smoothed(series: RunPoints, settings: CurveSettings) -> RunPoints:
    if settings.smooth == "fem":
        from baselines.common.smoothing import smooth

        x, y = smooth(series.x, series.y, settings.width or 0.02)
        return series._replace(x=x, y=y)
    window = settings.window or (EPISODES_WINDOW if series.of_episodes and settings.smooth == "rolling" else 1)
    return series if window == 1 else series._replace(y=trailing_mean(series.y, window))


def _combined(
    group: RunGroup, members: list[RunPoints], unfinished: list[bool], settings: CurveSettings
) -> LearningCurve:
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
    return LearningCurve(
        group.panel, group.label, len(members), sum(unfinished), x, centre, low, high, present.sum(axis=0)
    )


def _shared_axis(group: RunGroup, members: list[RunPoints], unfinished: list[bool], points: int) -> np.ndarray:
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
    # The seed is fixed, so the same runs are drawn at every x.
    return np.transpose([estimate(interquartile_mean, [column], resamples=_RESAMPLES) for column in values.T])
