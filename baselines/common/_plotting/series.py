"""One run's points: a column of its logs against steps, episodes or time."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from baselines.common._plotting.runs import Run
from baselines.common.errors import UsageError
from baselines.common.logger import note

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


class Series(NamedTuple):
    x: np.ndarray  # in order
    y: np.ndarray  # finite
    of_episodes: bool  # a point for each episode, rather than for each row of progress


def read_series(run: Run, xaxis: str, yaxis: str, last_step: float | None = None) -> Series | None:
    """None if the run does not log `yaxis`."""
    in_progress = _first_of(run.progress, _SYNONYMS.get(yaxis, (yaxis,)))
    name = MONITOR_COLUMNS.get(yaxis, yaxis)
    monitor = run.monitor if yaxis in MONITOR_COLUMNS or in_progress is None else None
    if monitor is not None and name in monitor:
        _note_surplus_episodes(run, monitor)
        x, y = episode_axis(monitor, xaxis), _numbers(run, monitor[name])
        steps = episode_axis(monitor, "timesteps")
        for apart in {"val", "exploit"} & set(monitor) - {name}:  # only their steps count
            y = np.where(monitor[apart] == 1, np.nan, y)
    elif in_progress is not None:
        x, y = _progress_axis(run, xaxis), _numbers(run, in_progress)
        steps = x if last_step is None else _progress_axis(run, "timesteps")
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
    return Series(x[kept], y[kept], monitor is not None and name in monitor)


def episode_axis(monitor: "pandas.DataFrame", xaxis: str) -> np.ndarray:
    if xaxis == "timesteps":
        return np.cumsum(monitor["l"].to_numpy(float))
    if xaxis == "episodes":
        return np.arange(1.0, len(monitor) + 1)
    return monitor["t"].to_numpy(float) / _SECONDS_IN[xaxis]


def column_names(run: Run) -> set[str]:
    return {str(name) for frame in (run.progress, run.monitor) if frame is not None for name in frame} - {"index"}


def _progress_axis(run: Run, xaxis: str) -> np.ndarray:
    progress = run.progress
    assert progress is not None
    names = {"timesteps": _STEPS, "episodes": _EPISODES}.get(xaxis, _SECONDS)
    if (column := _first_of(progress, names)) is not None:
        return _numbers(run, column) / _SECONDS_IN.get(xaxis, 1)
    if xaxis == "episodes" and run.monitor is not None:
        steps = _progress_axis(run, "timesteps")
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


def _note_surplus_episodes(run: Run, monitor: "pandas.DataFrame") -> None:
    if (
        run.finished
        and (steps := _first_of(run.progress, ("env_steps",))) is not None
        and monitor["l"].sum() > steps.max()
    ):
        note(
            f"The monitor files of {run.path} hold {monitor['l'].sum():,} steps, and the run took {steps.max():,.0f}. "
            "Some episodes are from before a restart, or not the run's own. --yaxis eprewmean is not affected."
        )
