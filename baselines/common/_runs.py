"""Finding runs, reading their logs and final scores, and grouping those of one experiment."""

import contextlib
import functools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baselines.common import logger
from baselines.common._files import open_archive, reporting_damage
from baselines.common._imports import parse_json
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import PathLike, note
from baselines.common.settings.fields import coerced

if TYPE_CHECKING:
    import pandas

ARM_FILE = "arm.json"  # beside the runs of a sweep's arm
_MOST_IN_A_LABEL = 4
_EARLIER_RUN = re.compile(r".*\.old-\d+")
# Earlier runs, and the original's copies of a log for each process.
SKIPPED_FOLDER = re.compile(r".*(\.old-\d+|-proc\d*)")
# These say how a run is logged, saved and evaluated. Any other setting makes another experiment.
_INCIDENTAL = (
    *("seed", "resume", "preset", "num_workers", "device", "xla", "info_keywords"),
    *("log_path", "log_interval", "log_formats", "plot_curves", "wandb_*", "print_freq", "verbose"),
    *("save_path", "save_interval", "save_replay", "save_video_*", "best_*"),
    *("keep_checkpoints", "checkpoint_seconds", "checkpoint_path", "eval_interval"),
    *("eval_episodes", "test", "test_*level*", "analyse_rep", "analysis_levels", "plot_pca"),
)
_EVALUATION = ("eval_env", "eval_max_steps", "eval_deterministic")  # matter only to eval_* columns
_LABELS = {"val": "num_val_envs", "exploit": "exploit_freq"}  # each with the setting that adds it
_SEED_SUFFIX = re.compile(r"(^|[-_/])seed[-_=]?\d+$|(^|/|(?<!\de)-)\d+$")
EVALUATION, TRAINING = "eval_eprewmean", "eprewmean"
MEANINGS = {EVALUATION: "last evaluation", TRAINING: "last mean of training episodes"}
METRIC_HELP = "A column of progress.csv. Default: evaluations, or else training scores."
_SUCCESS_RATES = {"is_success": TRAINING, "eval_is_success": EVALUATION}  # and the same episodes' score
_SECONDS_IN = {"walltime_hrs": 3600, "minutes": 60, "seconds": 1}
# What this library, the original's algorithms and Stable-Baselines3 call the same thing.
_STEPS = ("env_steps", "misc/total_timesteps", "total_timesteps", "TimestepsSoFar", "time/total_timesteps", "steps")
_EPISODES = ("EpisodesSoFar", "time/episodes", "episodes")
_SECONDS = ("misc/time_elapsed", "time_elapsed", "TimeElapsed", "time/time_elapsed")
_SCORES = ("eprewmean", "EpRewMean", "rollout/ep_rew_mean", "mean 100 episode reward")
_LENGTHS = ("eplenmean", "EpLenMean", "rollout/ep_len_mean")
_SYNONYMS = {"reward": _SCORES, "eprewmean": _SCORES, "timesteps": _LENGTHS, "eplenmean": _LENGTHS}


class _Saved(NamedTuple):
    finished: bool
    env_steps: float
    gradient_steps: int | None  # of an off-policy agent


class Run:
    """A run of this library, the original or Stable-Baselines3. Files are read at first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.is_earlier = bool(_EARLIER_RUN.fullmatch(self.path.resolve().name))  # moved aside

    @functools.cached_property
    def monitor(self) -> "pandas.DataFrame | None":
        """The episodes, less those after the checkpoint that a killed run was resumed from."""
        try:
            episodes = logger.load_results(self.path)
        except logger.NoMonitorFilesError:
            return None
        headers = episodes.headers
        for start, end in (self.record or {}).get("undone", ()):
            ended = episodes["t"] + min(header["t_start"] for header in headers)
            episodes = episodes[~ended.between(start, end)].reset_index(drop=True)
        object.__setattr__(episodes, "headers", headers)  # which a selection of rows loses
        return episodes

    @functools.cached_property
    def progress(self) -> "pandas.DataFrame | None":
        """The longer of progress.csv and progress.json, since a resume may switch formats."""
        readers = {"progress.json": logger.read_json, "progress.csv": logger.read_csv}
        found = [read(path) for name, read in readers.items() if (path := self.path / name).is_file()]
        return max(found, key=len, default=None)

    @functools.cached_property
    def record(self) -> dict[str, Any] | None:
        """config.json, if it is this library's."""
        match self.read_json("config.json"):
            case dict({"alg": str(), "env": _, "settings": dict()}) as record:
                return _checked_record(record, self.path / "config.json")
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """Those in config.json. Another library's run has none."""
        return self.record["settings"] if self.record else {}

    @functools.cached_property
    def arm(self) -> str | None:
        """The name that a sweep gave its experiment."""
        match Run(self.path.absolute().parent).read_json(ARM_FILE):
            case {"name": str(name)}:
                return name
        return None

    @property
    def keywords(self) -> set[str]:
        """The user's own columns. In the progress, "info/" comes before a name that is taken."""
        return {keyword.removeprefix("sum:") for keyword in self.settings.get("info_keywords", ())}

    @property
    def labels(self) -> set[str]:
        """The monitor columns that mark episodes which do not count as training episodes."""
        return {label for label, setting in _LABELS.items() if self.settings.get(setting)}

    @functools.cached_property
    def saved(self) -> _Saved:
        """How far checkpoints/latest has come."""
        try:
            with open_archive(self.path / "checkpoints" / "latest", "a checkpoint") as archive:
                manifest = archive.json("manifest.json")
                run, gradient_steps = manifest["run"], None
                with contextlib.suppress(KeyError, TypeError):  # a custom Model may keep any state
                    gradient_steps = manifest["model"]["parts"]["gradient_steps"]
                env_steps = float(run.get("tally", {}).get("env_steps", 0))
                return _Saved(bool(run["finished"]), env_steps, gradient_steps)
        except UsageError:
            return _Saved(False, 0, None)

    @property
    def finished(self) -> bool | None:
        """Whether the run came to its end. None for another library's run, which does not say."""
        return None if self.record is None else self.saved.finished

    def read_json(self, name: str) -> object:
        """The content of one of the run's JSON files, or None if it is missing."""
        path = self.path / name
        if not path.is_file():
            return None
        text = logger.read_text(path)
        try:
            return parse_json(text)
        except ValueError as error:
            raise UsageError(f"{path} is not JSON: {error}.") from None


def _checked_record(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """The entries that readers walk through must have their form."""
    settings = record["settings"]
    with reporting_damage(path, "a run's config.json"):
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
    """Every run at or below the roots, once. One that was moved aside counts only as a root."""
    seen: set[Path] = set()
    runs = []
    for given in [roots] if isinstance(roots, str | os.PathLike) else roots:
        root = Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder. Give a run, or a folder that holds some.")
        for name, folders, files in os.walk(root, followlinks=True):
            folder = Path(name)
            if folder.resolve() in seen:
                folders.clear()
                continue
            seen.add(folder.resolve())
            folders[:] = sorted(each for each in folders if not SKIPPED_FOLDER.fullmatch(each))
            if {"progress.csv", "progress.json"} & set(files) or logger.get_monitor_files(folder):
                runs.append(Run(folder))
    return runs


def required_runs(dirs: PathLike | Iterable[PathLike]) -> list[Run]:
    """The runs in or below the folders, of which there must be some."""
    if runs := find_runs(dirs):
        return runs
    raise UsageError("No progress.csv, progress.json or *monitor.csv is in or below those folders.")


class RunGroup(NamedTuple):
    """Runs that repeat one experiment, and so share a curve."""

    panel: str  # the environment
    label: str
    runs: list[Run]


class _Experiment(NamedTuple):
    panel: str
    settings: dict[str, object]  # which its runs share
    runs: list[Run]


def incidental_settings(column: str) -> tuple[str, ...]:
    """Patterns of the settings that make no difference to a plot of this column."""
    return _INCIDENTAL if column.startswith("eval_") else _INCIDENTAL + _EVALUATION


def matches(name: str, patterns: Collection[str]) -> bool:
    """Whether a setting, or the dict that it is an entry of, fits one of the patterns."""
    return any(fnmatchcase(name, each) or name.startswith(f"{each}.") for each in patterns)


def environment_name(run: Run) -> str:
    """The id of a run's environment, or nothing if its files name none."""
    return _shown(_flat_settings(run)["env"])


def require_settings(runs: Sequence[Run], names: Collection[str]) -> None:
    """Refuse a name that is not a setting of any run."""
    known = {name for run in runs for name in _flat_settings(run)}
    known |= {name.partition(".")[0] for name in known}
    for name in sorted(set(names) - known):
        raise UsageError(f"No run has a setting {name}.{suggestion(name, known)}")


def group_runs(runs: Sequence[Run], ignored: Collection[str], kept: Collection[str] = ()) -> list[RunGroup]:
    """Group the runs whose settings differ only in `ignored` patterns, less the names in `kept`."""
    folders = _folder_names(runs)
    experiments: dict[str, _Experiment] = {}
    for run in runs:
        settings = _flat_settings(run, folders[run])
        settings = {name: value for name, value in settings.items() if name in kept or not matches(name, ignored)}
        key, panel = json.dumps(settings, sort_keys=True), _shown(settings.pop("env", ""))
        experiments.setdefault(key, _Experiment(panel, settings, [])).runs.append(run)
    groups, uses = [], Counter[tuple[str, str]]()
    for each in experiments.values():
        label = _label(each, [other for other in experiments.values() if other.panel == each.panel])
        uses[each.panel, label] += 1
        label += f" #{count}" if (count := uses[each.panel, label]) > 1 else ""
        groups.append(RunGroup(each.panel, label, _without_copies(each.runs)))
    return groups


def name_without_seed(path: str) -> str:
    """The paths ppo-3, ppo_seed3 and ppo/3 all become ppo."""
    return _SEED_SUFFIX.sub("", path)


def _folder_names(runs: Sequence[Run]) -> dict[Run, str]:
    """For runs without a config.json: as much of their paths as tells them apart."""
    paths = {run: Path(name_without_seed(os.path.abspath(run.path))) for run in runs}  # noqa: PTH100 (keeps links)
    unrecorded = [path.parent for run, path in paths.items() if run.record is None]
    shared = os.path.commonpath(unrecorded) if unrecorded else os.sep
    return {run: os.path.relpath(path, shared) for run, path in paths.items()}


def _flat_settings(run: Run, folder: str = "") -> dict[str, object]:
    if run.record is None:
        headers = [] if run.monitor is None else run.monitor.headers
        env = next((name for header in headers if (name := header.get("env_id")) not in (None, "None")), "")
        return {"env": env, "folder": folder}
    settings = {"alg": run.record["alg"], "env": run.record["env"], "ranks": run.record.get("ranks", 1)}
    settings |= {"arm": run.arm} if run.arm else {}
    for name, value in run.settings.items():
        if name == "network_kwargs":  # flags name them one by one
            settings |= value
        elif name == "callbacks":  # this library's own change no result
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
    """Its arm or algorithm, and the settings that set it apart. A preset stands for all it sets."""
    settings, run = experiment.settings, experiment.runs[0]
    if "folder" in settings and "alg" not in settings:
        return str(settings["folder"])
    lead, preset = "arm" if "arm" in settings else "alg", run.settings.get("preset")
    rivals = [other for other in neighbours if other.settings.get("arm") == settings.get("arm")]
    rivals = [other for other in rivals if other.settings.get(lead) == settings.get(lead)]
    same_preset = [other for other in rivals if other.runs[0].settings.get("preset") == preset]
    parts = [f"preset={preset}"] if len(same_preset) < len(rivals) and "preset" not in settings else []
    given = ("alg", "ranks", "preset", *(run.record or {}).get("given", ()))
    for name, value in settings.items():
        others = rivals if name.partition(".")[0] in given else same_preset
        if name == "earlier run" or any(other.settings.get(name, ...) != value for other in others):
            parts.append(f"{name}={_shown(value)}")
    if len(parts) > _MOST_IN_A_LABEL:
        parts[_MOST_IN_A_LABEL - 1 :] = [f"and {len(parts) - _MOST_IN_A_LABEL + 1} more"]
    return ", ".join([*([str(settings[lead])] if lead in settings else []), *parts]) or "all"


def _shown(value: object) -> str:
    return str(value.get("python_object", value) if isinstance(value, dict) else value)


def _without_copies(runs: list[Run]) -> list[Run]:
    """A run with the seed and the scores of another would wrongly narrow every interval."""
    originals: dict[object, Run] = {}
    for run in runs:
        seed = run.settings.get("seed")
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
        steps, endings = progress_axis(run, "timesteps"), episode_axis(run.monitor, "timesteps")
        return np.where(np.isnan(steps), np.nan, np.searchsorted(endings, steps, "right"))
    if xaxis in _SECONDS_IN and "env_steps" in progress and "fps" in progress:
        rows = progress[["env_steps", "fps"]].dropna()
        if (rows["fps"] > 0).all():
            seconds = (np.diff(rows["env_steps"], prepend=0) / rows["fps"]).cumsum()
            return seconds.reindex(progress.index).to_numpy(float) / _SECONDS_IN[xaxis]
    raise UsageError(f"{run.path} logs none of {', '.join(names)}. Choose another --xaxis.")


def column_numbers(run: Run, column: "pandas.Series") -> np.ndarray:
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{column.name} in {run.path} is not all numbers: {error}.") from None


class Score(NamedTuple):
    """A value, or the reason why there is none."""

    value: float = math.nan
    steps: float = math.nan
    reason: str = ""  # completes "the run ..."


DIVERGED, NO_COLUMN = Score(reason="diverged"), "has no column"


def default_column(runs: Iterable[Run]) -> str:
    """Evaluations, if every finished run ends with one, and otherwise training episodes."""
    columns = [progress_column(run, EVALUATION) for run in runs if run.finished is not False]
    return EVALUATION if columns and all(each is not None and not np.isnan(each[-1]) for each in columns) else TRAINING


def final_score(run: Run, column: str) -> Score:
    """The column's value in the last row of a finished run, and never an earlier one."""
    if run.finished is False:
        return DIVERGED if (run.record or {}).get("diverged") else Score(reason="is unfinished")
    if run.saved.gradient_steps == 0:
        return Score(reason="took no gradient step")
    values = progress_column(run, column)
    if run.record and column in _SUCCESS_RATES and (scores := progress_column(run, _SUCCESS_RATES[column])) is not None:
        # Some environments give is_success only on a win, so a run that never won lacks it.
        values = 0 * scores if values is None else np.where(np.isnan(values), 0 * scores, values)
    if values is None:
        hint = suggestion(column, [] if run.progress is None else list(run.progress))
        return Score(reason=f"{NO_COLUMN} {column}" + (hint and f" ({hint.strip()})"))
    logged = np.flatnonzero(~np.isnan(values))
    last = logged[-1] if run.record is None and len(logged) else -1  # others' last rows may lack it
    if (steps := float(progress_axis(run, "timesteps")[last])) < run.saved.env_steps:
        return Score(reason="has lost the last row of its log")
    if math.isfinite(values[last]):
        return Score(float(values[last]), steps)
    had_no_gaps = len(logged) and logged[-1] == len(logged) - 1
    return DIVERGED if had_no_gaps or math.isinf(values[last]) else Score(reason=f"has no {column} in its last row")
