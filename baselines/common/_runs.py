"""Finding runs, reading their files and their final scores, and telling which of them repeat one experiment."""

import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from baselines.common._files import blaming_file, open_archive
from baselines.common._imports import parse_json
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import (
    NoMonitorFilesError,
    PathLike,
    get_monitor_files,
    load_results,
    note,
    read_csv,
    read_json,
    read_text,
)
from baselines.common.settings.fields import coerced

if TYPE_CHECKING:
    import pandas

ARM_FILE = "arm.json"  # beside the runs of a sweep's arm
_MOST_IN_A_LABEL = 4
_EARLIER_RUN = re.compile(r".*\.old-\d+")
_OTHER_PROCESS = re.compile(r".*-proc\d*")  # the original's copies of a run's log, one for each process
# These say where a run went and how it was watched. Any other setting, a user's own too, makes another experiment.
_INCIDENTAL = (
    *("seed", "resume", "preset", "num_workers", "device", "xla", "info_keywords"),
    *("log_path", "log_interval", "log_formats", "plot_curves", "wandb_*", "print_freq", "verbose", "save_video_*"),
    *("save_path", "save_interval", "save_replay", "keep_checkpoints", "checkpoint_seconds", "checkpoint_path"),
    "best_*",
    *("eval_interval", "eval_episodes", "test", "test_*level*", "analyse_rep", "analysis_levels", "plot_pca"),
)
_EVALUATION = ("eval_env", "eval_max_steps", "eval_deterministic")  # they matter only to the evaluation's columns
_LABELS = {"val": "num_val_envs", "exploit": "exploit_freq"}  # each with the setting that brings it
_SEED_SUFFIX = re.compile(r"(^|[-_/])seed[-_=]?\d+$|(^|/|(?<!\de)-)\d+$")
EVALUATION, TRAINING = "eval_eprewmean", "eprewmean"
MEANINGS = {EVALUATION: "last evaluation", TRAINING: "last mean of training episodes"}
_SUCCESS_RATES = {"is_success": TRAINING, "eval_is_success": EVALUATION}  # each with a column of the same episodes
_SECONDS_IN = {"walltime_hrs": 3600, "minutes": 60, "seconds": 1}
# What this library, the original's algorithms and Stable-Baselines3 call the same thing.
_STEPS = ("env_steps", "misc/total_timesteps", "total_timesteps", "TimestepsSoFar", "time/total_timesteps", "steps")
_EPISODES = ("EpisodesSoFar", "time/episodes", "episodes")
_SECONDS = ("misc/time_elapsed", "time_elapsed", "TimeElapsed", "time/time_elapsed")
_SCORES = ("eprewmean", "EpRewMean", "rollout/ep_rew_mean", "mean 100 episode reward")
_LENGTHS = ("eplenmean", "EpLenMean", "rollout/ep_len_mean")
_SYNONYMS = {"reward": _SCORES, "eprewmean": _SCORES, "timesteps": _LENGTHS, "eplenmean": _LENGTHS}


class Run:
    """A run of this library, of the original or of Stable-Baselines3. Each file is read at its first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.is_earlier = bool(_EARLIER_RUN.fullmatch(self.path.resolve().name))  # a later run took its folder

    @functools.cached_property
    def monitor(self) -> "pandas.DataFrame | None":
        """The episodes, less those whose training a kill undid, which would push the others along the axis of steps."""
        try:
            episodes = load_results(self.path)
        except NoMonitorFilesError:
            return None
        headers = episodes.headers
        for start, end in (self.record or {}).get("undone", ()):
            ended = episodes["t"] + min(header["t_start"] for header in headers)
            episodes = episodes[~ended.between(start, end)].reset_index(drop=True)
        object.__setattr__(episodes, "headers", headers)  # which a selection of rows loses
        return episodes

    @functools.cached_property
    def progress(self) -> "pandas.DataFrame | None":
        """progress.csv or progress.json, whichever is longer, since a resume may have switched a format on or off."""
        readers = {self.path / "progress.json": read_json, self.path / "progress.csv": read_csv}
        return max((read(path) for path, read in readers.items() if path.is_file()), key=len, default=None)

    @functools.cached_property
    def record(self) -> dict[str, Any] | None:
        """config.json, if it is this library's."""
        match self.read_json("config.json"):
            case dict({"alg": str(), "env": _, "settings": dict()}) as record:
                return _checked_record(record, self.path / "config.json")
        return None

    @functools.cached_property
    def arm(self) -> str | None:
        """The name that a sweep gave its experiment."""
        match Run(self.path.absolute().parent).read_json(ARM_FILE):
            case {"name": str(name)}:
                return name
        return None

    @property
    def keywords(self) -> set[str]:
        """The user's own columns. In the progress, one whose name the run needs itself has "info/" before it."""
        settings = self.record["settings"] if self.record else {}
        return {keyword.removeprefix("sum:") for keyword in settings.get("info_keywords", ())}

    @property
    def labels(self) -> set[str]:
        """The monitor columns that mark episodes as apart. In other runs, such a column is the user's."""
        settings = self.record["settings"] if self.record else {}
        return {label for label, setting in _LABELS.items() if settings.get(setting)}

    @functools.cached_property
    def saved(self) -> dict[str, Any]:
        """From checkpoints/latest: "finished", "env_steps", and the "gradient_steps" of an agent with a replay."""
        try:
            with open_archive(self.path / "checkpoints" / "latest", "a checkpoint") as archive:
                manifest = archive.json("manifest.json")
                run, gradient_steps = manifest["run"], None
                with contextlib.suppress(KeyError, TypeError):  # a user's own Model may keep any state
                    gradient_steps = manifest["model"]["parts"]["gradient_steps"]
                env_steps = float(run.get("tally", {}).get("env_steps", 0))
                return {"finished": bool(run["finished"]), "env_steps": env_steps, "gradient_steps": gradient_steps}
        except UsageError:
            return {"finished": False, "env_steps": 0, "gradient_steps": None}

    @property
    def finished(self) -> bool | None:
        """Whether the run came to its end. None for another library's run, which does not say."""
        return None if self.record is None else self.saved["finished"]

    def read_json(self, name: str) -> object:
        """The content of one of the run's JSON files, or None if it is missing."""
        path = self.path / name
        try:
            return parse_json(read_text(path)[0]) if path.is_file() else None
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"{path} is not JSON: {error}. Mend it, or move it away.") from None


def _checked_record(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """The entries that readers walk through must have their form."""
    settings = record["settings"]
    with blaming_file(path, "a run's config.json"):
        coerced("undone", [[start, end] for start, end in record.get("undone", ())], tuple[tuple[float, ...], ...])
        for value, kind in [
            (record.get("command", []), tuple[str, ...]),
            (record.get("given", []), tuple[str, ...]),
            (settings.get("info_keywords", []), tuple[str, ...]),
            (settings.get("network_kwargs", {}), dict),
            (settings.get("callbacks", []), list),
            (settings.get("seed"), int | None),
        ]:
            coerced(f"An entry of {path}", value, kind)
    return record


def find_runs(roots: PathLike | Iterable[PathLike]) -> list[Run]:
    """Every run at or below the roots, once. An earlier run that was moved aside counts only as a root itself."""
    paths = [Path(os.path.expanduser(root)) for root in ([roots] if isinstance(roots, str | os.PathLike) else roots)]  # noqa: PTH111 (never raises)
    seen: set[Path] = set()
    runs: list[Run] = []
    earlier: list[Path] = []
    for root in paths:
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder. Give a run directory, or a folder that holds some.")
        for name, folders, files in os.walk(root, followlinks=True):
            folder = Path(name)
            if folder.resolve() in seen:
                folders.clear()
                continue
            seen.add(folder.resolve())
            earlier += [folder / each for each in folders if _EARLIER_RUN.fullmatch(each)]
            folders[:] = sorted(
                each for each in folders if not (_EARLIER_RUN.fullmatch(each) or _OTHER_PROCESS.fullmatch(each))
            )
            if {"progress.csv", "progress.json"} & set(files) or get_monitor_files(folder):
                runs.append(Run(folder))
    if left_out := sorted(str(path) for path in earlier if path.resolve() not in seen):
        note(f"Earlier runs that were moved aside are left out: {', '.join(left_out)}. Name one to include it.")
    return runs


def required_runs(dirs: PathLike | Iterable[PathLike]) -> list[Run]:
    """The runs in or below the folders, of which there must be some."""
    if runs := find_runs(dirs):
        return runs
    raise UsageError("No progress.csv, progress.json or *monitor.csv is in or below those folders. Check their names.")


_Experiment: TypeAlias = tuple[dict[str, object], list[Run]]  # the settings that its runs share


class RunGroup(NamedTuple):
    """Runs that repeat one experiment, and so share a curve."""

    panel: str  # the environment
    label: str
    runs: list[Run]


def incidental_settings(column: str) -> tuple[str, ...]:
    """Patterns of the settings that make no difference to a plot of this column."""
    return _INCIDENTAL if column.startswith("eval_") else _INCIDENTAL + _EVALUATION


def environment_name(run: Run) -> str:
    """The id of a run's environment, or nothing if its files name none."""
    return _shown(_settings(run, "")["env"])


def group_runs(runs: Sequence[Run], ignored: Collection[str], kept: Collection[str] = ()) -> list[RunGroup]:
    """Runs are alike if they differ only in settings that match a pattern in `ignored` and are not in `kept`."""
    folders = _folder_names(runs)
    alike: dict[tuple[str, str], _Experiment] = {}
    for run in runs:
        settings = _telling_settings(run, folders[run], ignored, kept)
        panel = _shown(settings.pop("env", ""))
        alike.setdefault((panel, json.dumps(settings, sort_keys=True)), (settings, []))[1].append(run)
    groups: list[RunGroup] = []
    for (panel, _), experiment in alike.items():
        label = _label(experiment, [other for (other_panel, _), other in alike.items() if other_panel == panel])
        if repeats := sum(group.panel == panel and group.label.partition(" #")[0] == label for group in groups):
            label += f" #{repeats + 1}"
        groups.append(RunGroup(panel, label, _without_copies(experiment[1])))
    return groups


def differing_choices(runs: Sequence[Run], ignored: Collection[str]) -> list[str]:
    """The settings that a user gave to any of the runs, and that are not the same in all."""
    given = {name for run in runs for name in (run.record or {}).get("given", ())}
    each = [_telling_settings(run, "", ignored) for run in runs if run.record]
    names = sorted({name for settings in each for name in settings if name.partition(".")[0] in given})
    return [name for name in names if any(settings.get(name) != each[0].get(name) for settings in each)]


def _telling_settings(run: Run, folder: str, ignored: Collection[str], kept: Collection[str] = ()) -> dict[str, object]:
    return {
        name: value
        for name, value in _settings(run, folder).items()
        if name in kept or not any(fnmatchcase(name, each) or name.startswith(f"{each}.") for each in ignored)
    }


def require_settings(runs: Sequence[Run], names: Collection[str]) -> None:
    """Refuse a name that is not a setting of any run."""
    known = {part for run in runs for name in _settings(run, "") for part in (name, name.partition(".")[0])}
    for name in names:
        if name not in known:
            raise UsageError(f"No run has a setting {name}.{suggestion(name, known)} A run's config.json lists them.")


def name_without_seed(path: str) -> str:
    """The paths ppo-3, ppo_seed3 and ppo/3 all become ppo."""
    return _SEED_SUFFIX.sub("", path)


def _folder_names(runs: Sequence[Run]) -> dict[Run, str]:
    """For runs without a record: as much of their paths as tells them apart."""
    paths = {run: Path(name_without_seed(os.path.abspath(run.path))) for run in runs}  # noqa: PTH100 (keeps links)
    unrecorded = [path.parent for run, path in paths.items() if run.record is None]
    shared = os.path.commonpath(unrecorded) if unrecorded else os.sep
    return {run: os.path.relpath(path, shared) for run, path in paths.items()}


def _settings(run: Run, folder: str) -> dict[str, object]:
    if run.record is None:
        headers = [] if run.monitor is None else run.monitor.headers
        env = next((name for header in headers if (name := header.get("env_id")) not in (None, "None")), "")
        return {"env": env, "folder": folder}
    settings = {"alg": run.record["alg"], "env": run.record["env"], "ranks": run.record.get("ranks", 1)}
    settings |= {"arm": run.arm} if run.arm else {}
    for name, value in run.record["settings"].items():
        if name == "network_kwargs":  # flags name them one by one
            settings |= value
        elif name == "callbacks":  # this library's own only watch
            settings[name] = [each for each in value if not _shown(each).startswith("baselines.")]
        elif isinstance(value, dict) and "python_object" not in value:
            settings |= {f"{name}.{key}": entry for key, entry in value.items()}
        else:
            settings[name] = value
    if run.is_earlier:
        settings["earlier run"] = str(run.path)
    return {
        name: int(value) if isinstance(value, float) and value % 1 == 0 else value for name, value in settings.items()
    }


def _label(experiment: _Experiment, neighbours: list[_Experiment]) -> str:
    """Its arm or its algorithm, and what sets it apart from the others of that name.

    A preset's name stands for all that it brings.
    """
    settings, record = experiment[0], experiment[1][0].record or {}
    if "folder" in settings and "alg" not in settings:
        return str(settings["folder"])
    lead, preset = "arm" if "arm" in settings else "alg", _preset(experiment)
    rivals = [other for other in neighbours if other[0].get(lead) == settings.get(lead)]
    rivals = [other for other in rivals if ("arm" in other[0]) == ("arm" in settings)]
    alike = [other for other in rivals if _preset(other) == preset]
    parts = [f"preset={preset}"] if len(alike) < len(rivals) and "preset" not in settings else []
    for name, value in settings.items():
        is_own = name.partition(".")[0] in ("alg", "ranks", "preset", *record.get("given", ()))
        if name == "earlier run" or any(other.get(name, ...) != value for other, _ in (rivals if is_own else alike)):
            parts.append(f"{name}={_shown(value)}")
    if len(parts) > _MOST_IN_A_LABEL:
        parts[_MOST_IN_A_LABEL - 1 :] = [f"and {len(parts) - _MOST_IN_A_LABEL + 1} more"]
    return ", ".join([*([str(settings[lead])] if lead in settings else []), *parts]) or "all"


def _preset(experiment: _Experiment) -> object:
    return (experiment[1][0].record or {"settings": {}})["settings"].get("preset")


def _shown(value: object) -> str:
    return str(value.get("python_object", value) if isinstance(value, dict) else value)


def _without_copies(runs: list[Run]) -> list[Run]:
    """A run with the seed and the scores of another is no further evidence, and would narrow every interval."""
    originals: dict[object, Run] = {}
    for run in runs:
        seed = run.record["settings"].get("seed") if run.record else None
        scores = None if seed is None or run.progress is None else run.progress.get("eprewmean")
        key = run if scores is None or scores.isna().all() else (seed, scores.to_csv())
        if (original := originals.setdefault(key, run)) is not run:
            note(f"{run.path} is left out, since it has the seed and the scores of {original.path}.")
    return list(originals.values())


def episode_axis(monitor: "pandas.DataFrame", xaxis: str) -> np.ndarray:
    """Where on the x axis each episode ended."""
    if xaxis == "timesteps":
        return np.cumsum(monitor["l"].to_numpy(float))
    if xaxis == "episodes":
        return np.arange(1.0, len(monitor) + 1)
    return monitor["t"].to_numpy(float) / _SECONDS_IN[xaxis]


def _first_of(frame: "pandas.DataFrame | None", names: tuple[str, ...]) -> "pandas.Series | None":
    return None if frame is None else next((frame[name] for name in names if name in frame), None)


def progress_column(run: Run, name: str) -> np.ndarray | None:
    """A column by any library's name for it, or None if the run has no row of it."""
    column = _first_of(run.progress, _SYNONYMS.get(name, (name,)))
    return None if column is None or column.empty else column_numbers(run, column)


def progress_axis(run: Run, xaxis: str) -> np.ndarray:
    """Where on the x axis each row of progress lies."""
    progress = run.progress
    assert progress is not None
    names = {"timesteps": _STEPS, "episodes": _EPISODES}.get(xaxis, _SECONDS)
    own = tuple(name for name in names if name not in run.keywords or f"info/{name}" in progress)
    if (column := _first_of(progress, own)) is not None:
        return column_numbers(run, column) / _SECONDS_IN.get(xaxis, 1)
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


def column_numbers(run: Run, column: "pandas.Series") -> np.ndarray:
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise UsageError(f"The column {column.name} of {run.path} is not all numbers ({error}).") from None


class Score(NamedTuple):
    """A value, or the reason why there is none. A run that diverged ranks below all that have a value."""

    value: float = math.nan
    steps: float = math.nan
    reason: str = ""  # completes "the run ..."


DIVERGED, NO_COLUMN = Score(reason="diverged"), "has no column"


def default_column(runs: Iterable[Run]) -> str:
    """Evaluations, if every finished run ends with one, and otherwise training episodes."""
    columns = [progress_column(run, EVALUATION) for run in runs if run.finished is not False]
    return EVALUATION if columns and all(each is not None and not np.isnan(each[-1]) for each in columns) else TRAINING


def final_score(run: Run, column: str) -> Score:
    """The column's value in the last row of a finished run. An earlier value never stands in for it."""
    if run.finished is False:
        return DIVERGED if (run.record or {}).get("diverged") else Score(reason="is unfinished")
    if run.saved["gradient_steps"] == 0:
        return Score(reason="took no gradient step")
    values = progress_column(run, column)
    if run.record and column in _SUCCESS_RATES and (scores := progress_column(run, _SUCCESS_RATES[column])) is not None:
        # An environment that speaks only of wins has said nothing to a run that never won.
        values = 0 * scores if values is None else np.where(np.isnan(values), 0 * scores, values)
    if values is None:
        hint = suggestion(column, [] if run.progress is None else list(run.progress))
        return Score(reason=f"{NO_COLUMN} {column}" + (hint and f" ({hint.strip()})"))
    logged = np.flatnonzero(~np.isnan(values))
    last = logged[-1] if run.record is None and len(logged) else -1  # other libraries end with rows of other kinds
    if (steps := float(progress_axis(run, "timesteps")[last])) < run.saved["env_steps"]:
        return Score(reason="has lost the last row of its log")
    if math.isfinite(values[last]):
        return Score(float(values[last]), steps)
    had_no_gaps = len(logged) and logged[-1] == len(logged) - 1
    return DIVERGED if had_no_gaps or math.isinf(values[last]) else Score(reason=f"has no {column} in its last row")
