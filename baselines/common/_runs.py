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
from baselines.common._files import open_archive
from baselines.common._imports import FileText, parse_json
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger import PathLike, note
from baselines.common.math_util import excess_cost
from baselines.common.settings.fields import coerced

if TYPE_CHECKING:
    import pandas

ARM_FILE = "arm.json"  # beside the runs of a sweep's arm
_MOST_IN_A_LABEL = 4
_BEYOND_ANY_SCORE = 1e100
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
_LABELS = {"val": "num_val_envs", "exploit": "exploit_freq", "pool": "opponent"}  # with the setting that adds each
_SEED_SUFFIX = re.compile(r"(^|[-_/])seed[-_=]?\d+$|(^|/|(?<!\de)-)\d+$")
EVALUATION, TRAINING = "eval_eprewmean", "eprewmean"
HER_SCORE = "test/success_rate"
MEANINGS = {EVALUATION: "last evaluation", TRAINING: "last mean of training episodes"}
METRIC_HELP = "A column of progress.csv. Default: evaluations, or else training scores."
_SUCCESS_RATES = {"is_success": TRAINING, "eval_is_success": EVALUATION}  # and the same episodes' score
_SECONDS_IN = {"walltime_hrs": 3600, "minutes": 60, "seconds": 1}
# What this library, the original's algorithms and Stable-Baselines3 call the same thing.
_STEPS = "env_steps misc/total_timesteps total_timesteps TimestepsSoFar time/total_timesteps total/steps steps".split()  # noqa: SIM905
_EPISODES = ("EpisodesSoFar", "time/episodes", "total/episodes", "train/episode", "episodes")
_SECONDS = ("misc/time_elapsed", "time_elapsed", "TimeElapsed", "time/time_elapsed", "total/duration")
_SCORES = ("eprewmean", "EpRewMean", "rollout/ep_rew_mean", "mean 100 episode reward", "rollout/return_history")
_LENGTHS = ("eplenmean", "EpLenMean", "rollout/ep_len_mean")
_IN_A_MONITOR = {TRAINING: "r", "reward": "r", "eplenmean": "l", "timesteps": "l"}
EPISODES_WINDOW = 100  # behind a logged mean
# The entries of config.json, and of its settings, that readers walk through.
_ENTRY_TYPES = {"command": list[str], "given": list[str], "undone": list[list[float]]}
_SETTING_TYPES = {"info_keywords": list[str], "network_kwargs": dict, "callbacks": list, "seed": int | None}
_SYNONYMS = {"reward": _SCORES, "eprewmean": _SCORES, "timesteps": _LENGTHS, "eplenmean": _LENGTHS}


class Score(NamedTuple):
    """A value, or the reason why there is none."""

    value: float = math.nan
    steps: float = math.nan
    reason: str = ""  # completes "the run ..."
    excess: float = 0.0  # of its cost over its cost_limit

    def __str__(self) -> str:
        return f"{self.value:.5g}" + (f" at {self.excess:.3g} above its cost_limit" if self.excess else "")

    def ranked(self, minimize: bool) -> float:
        """The value, or above a cost_limit a number that is worse than any value, and the worse the more it cost."""
        return self.excess * (_BEYOND_ANY_SCORE if minimize else -_BEYOND_ANY_SCORE) or self.value


DIVERGED, NO_COLUMN = Score(reason="diverged"), "has no column"


class Run:
    """A run of this library, the original or Stable-Baselines3. Files are read at first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    @functools.cached_property
    def monitor(self) -> "pandas.DataFrame | None":
        """The episodes, less those after the checkpoint that a killed run was resumed from."""
        return logger.merge_monitors(self.path, self.record.get("undone", ()))

    @functools.cached_property
    def progress(self) -> "pandas.DataFrame | None":
        """The longer of progress.csv and progress.json, since a resume may switch formats."""
        readers = {"progress.json": logger.read_json, "progress.csv": logger.read_csv}
        found = [read(path) for name, read in readers.items() if (path := self.path / name).is_file()]
        return max(found, key=len, default=None)

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """config.json. Another library's run has an empty one."""
        match read_json_file(path := self.path / "config.json"):
            case dict({"alg": str(), "env": _, "settings": dict(settings)}) as record:
                for entries, types in ((record, _ENTRY_TYPES), (settings, _SETTING_TYPES)):
                    for name in entries.keys() & types.keys():
                        entries[name] = coerced(f"{name} in {path}", entries[name], types[name])
                return record
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        return self.record.get("settings", {})

    @functools.cached_property
    def experiment(self) -> dict[str, Any]:
        """All that may set it apart from other runs, with each entry of a dict under a name of its own."""
        if not self.record:
            ids = [header.get("env_id") for header in getattr(self.monitor, "headers", ())]
            return {"env": next((each for each in ids if each not in (None, "None")), "")}
        flat = {"alg": self.record["alg"], "env": self.record["env"], "ranks": self.record.get("ranks", 1)}
        match read_json_file(self.path.absolute().parent / ARM_FILE):
            case {"name": str(arm)}:
                flat["arm"] = arm
        for name, value in self.settings.items():
            if name == "network_kwargs":  # flags name them one by one
                flat |= value
            elif name == "callbacks":  # this library's own change no result
                flat[name] = [each for each in value if not _shown(each).startswith("baselines.")]
            elif isinstance(value, dict) and "python_object" not in value:
                flat |= {f"{name}.{key}": entry for key, entry in value.items()}
            else:
                flat[name] = value
        if _EARLIER_RUN.fullmatch(self.path.resolve().name):
            flat["earlier run"] = str(self.path)
        return {name: int(each) if isinstance(each, float) and each % 1 == 0 else each for name, each in flat.items()}

    @property
    def env(self) -> str:
        """The id of its environment, or nothing if its files name none."""
        return _shown(self.experiment["env"])

    @property
    def keywords(self) -> set[str]:
        """The user's own columns. In the progress, "info/" comes before a name that is taken."""
        return {keyword.removeprefix("sum:") for keyword in self.settings.get("info_keywords", ())}

    @property
    def labels(self) -> set[str]:
        """The monitor columns that mark episodes which do not count as training episodes."""
        return {label for label, setting in _LABELS.items() if self.settings.get(setting)}

    @functools.cached_property
    def _latest(self) -> tuple[bool, float, bool]:
        """Whether checkpoints/latest is the final one, its steps, and whether it never left the warm-up."""
        latest = self.path / "checkpoints" / "latest"
        with contextlib.suppress(UsageError), open_archive(latest, "a checkpoint") as archive:
            manifest = archive.json("manifest.json")
            steps = float(manifest["run"].get("tally", {}).get("env_steps", 0))
            match manifest:
                case {"model": {"parts": {"gradient_steps": 0}}}:
                    return bool(manifest["run"]["finished"]), steps, True
            return bool(manifest["run"]["finished"]), steps, False
        return False, 0, False

    @property
    def finished(self) -> bool | None:
        """Whether the run came to its end. None for another library's run, which does not say."""
        return self._latest[0] if self.record else None

    @property
    def has_only_successes(self) -> bool:
        """Whether it is of the original's HER and has no monitor file, so that it tells neither steps nor returns."""
        return self.column(HER_SCORE) is not None and self.column(*_STEPS) is None and self.monitor is None

    def column(self, *names: str) -> np.ndarray | None:
        """The first of these columns that its progress has, under any library's name for it."""
        for name in (synonym for each in names for synonym in _SYNONYMS.get(each, [each])):
            if self.progress is not None and len(self.progress) and name in self.progress:
                return self.numbers(self.progress[name])
        return None

    def numbers(self, column: "pandas.Series") -> np.ndarray:
        """A column of one of its tables, which must hold no text."""
        try:
            return column.to_numpy(float, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{column.name} in {self.path} is not all numbers: {error}.") from None

    def axis(self, xaxis: str) -> np.ndarray:
        """Where on the x axis each row of progress lies."""
        names = {"timesteps": _STEPS, "episodes": _EPISODES}.get(xaxis, _SECONDS)
        own = [name for name in names if name not in self.keywords or self.column(f"info/{name}") is not None]
        if (values := self.column(*own)) is not None:
            return values / _SECONDS_IN.get(xaxis, 1)
        if xaxis == "episodes" and self.monitor is not None:
            steps, endings = self.axis("timesteps"), episode_axis(self.monitor, "timesteps")
            return np.where(np.isnan(steps), np.nan, np.searchsorted(endings, steps, "right"))
        # The original's HER counts only episodes, which all have one length.
        lengths = [] if xaxis != "timesteps" or self.monitor is None else self.monitor["l"].unique()
        if len(lengths) == 1 and (episodes := self.column("train/episode")) is not None:
            return episodes * lengths[0]
        if xaxis in _SECONDS_IN and self.progress is not None and {"env_steps", "fps"} <= {*self.progress}:
            rows = self.progress[["env_steps", "fps"]].dropna()
            if (rows["fps"] > 0).all():
                seconds = (np.diff(rows["env_steps"], prepend=0) / rows["fps"]).cumsum()
                return seconds.reindex(self.progress.index).to_numpy(float) / _SECONDS_IN[xaxis]
        raise UsageError(f"{self.path} logs none of {', '.join(names)}. Choose another --xaxis.")

    def final_score(self, column: str) -> Score:
        """The column's value in the last row of a finished run, and never an earlier one."""
        if self.finished is False:
            return DIVERGED if self.record.get("diverged") else Score(reason="is unfinished")
        _, saved_steps, is_untrained = self._latest
        if is_untrained:
            return Score(reason="took no gradient step")
        values = self.column(column)
        if self.record and column in _SUCCESS_RATES and (scores := self.column(_SUCCESS_RATES[column])) is not None:
            # Some environments give is_success only on a win, so a run that never won lacks it.
            values = 0 * scores if values is None else np.where(np.isnan(values), 0 * scores, values)
        if values is None and not self.record and (score := self._mean_of_last_episodes(column)):
            return score
        if values is None:
            hint = suggestion(column, [] if self.progress is None else list(self.progress))
            return Score(reason=f"{NO_COLUMN} {column}" + (hint and f" ({hint.strip()})"))
        logged = np.flatnonzero(~np.isnan(values))
        last = logged[-1] if len(logged) and not self.record else -1  # others' last rows may lack it
        if (steps := math.nan if self.has_only_successes else float(self.axis("timesteps")[last])) < saved_steps:
            return Score(reason="has lost the last row of its log")
        if math.isfinite(values[last]):
            return Score(float(values[last]), steps, excess=self.excess_at(last, column))
        had_no_gaps = len(logged) and logged[-1] == len(logged) - 1
        if had_no_gaps or math.isinf(values[last]):
            return DIVERGED
        return Score(reason=f"has no {column} in its last row")

    def excess_at(self, row: int, column: str) -> float:
        """The cost above the run's cost_limit in a row of its log, in the episodes that this column is about."""
        costs = self.column("eval_epcostmean" if column.startswith("eval_") else "epcostmean")
        if costs is None or self.column("cost_multiplier") is None:
            return 0.0
        return excess_cost(costs[row], self.settings.get("cost_limit"))

    def _mean_of_last_episodes(self, column: str) -> Score | None:
        """What another library would have logged, from its monitor files."""
        if self.monitor is None or (name := _IN_A_MONITOR.get(column, column)) not in self.monitor:
            return None
        if self.monitor.empty:
            return Score(reason="has no episode")
        mean = float(self.numbers(self.monitor[name])[-EPISODES_WINDOW:].mean())
        return Score(mean, float(self.monitor["l"].sum())) if math.isfinite(mean) else DIVERGED


def read_json_file(path: Path, kind: type[str] = FileText) -> Any:
    """A file's content with its texts as this `kind`, or None if it is missing."""
    text = logger.read_text(path) if os.path.isfile(path) else "null"  # noqa: PTH113 (never raises)
    try:
        return parse_json(text, kind)
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}.") from None


def score_columns(runs: Iterable[Run], metric: str | None) -> dict[str, str]:
    """By environment, the `metric`, or evaluations if every finished run ends with one, or else training scores."""
    evaluated: dict[str, list[bool]] = {}
    for run in runs:
        values = run.column(EVALUATION)
        own = evaluated.setdefault(run.env, [])
        own += [] if run.finished is False else [values is not None and not np.isnan(values[-1])]
    return {env: metric or (EVALUATION if own and all(own) else TRAINING) for env, own in evaluated.items()}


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


def required_runs(dirs: PathLike | Iterable[PathLike], settings: Collection[str] = ()) -> list[Run]:
    """The runs in or below the folders. There must be some, and each of the `settings` must be one of theirs."""
    if not (runs := find_runs(dirs)):
        raise UsageError("No progress.csv, progress.json or *monitor.csv is in or below the given folders.")
    known = {"folder"} | {part for run in runs for name in run.experiment for part in (name, name.partition(".")[0])}
    for name in sorted(set(settings) - known):
        raise UsageError(f"No run has a setting {name}.{suggestion(name, known)}")
    return runs


class RunGroup(NamedTuple):
    """Runs that repeat one experiment, and so share a curve."""

    panel: str  # the environment
    label: str
    runs: list[Run]


def incidental_settings(column: str) -> tuple[str, ...]:
    """Patterns of the settings that make no difference to a plot of this column."""
    return _INCIDENTAL if column.startswith("eval_") else _INCIDENTAL + _EVALUATION


def matches(name: str, patterns: Collection[str]) -> bool:
    """Whether a setting, or the dict that it is an entry of, fits one of the patterns."""
    return any(fnmatchcase(name, each) or name.startswith(f"{each}.") for each in patterns)


def group_runs(runs: Sequence[Run], ignored: Collection[str], kept: Collection[str] = ()) -> list[RunGroup]:
    """Group the runs whose settings differ only in `ignored` patterns, less the names in `kept`."""
    # Runs without a config.json go by as much of their paths as tells them apart.
    paths = {run: name_without_seed(_without_task(run)) for run in runs if not run.record}
    shared = os.path.commonpath([path.parent for path in paths.values()] or [Path(os.sep)])
    members: dict[str, list[Run]] = {}
    experiments: dict[Run, dict[str, object]] = {}  # by the first run of each
    for run in runs:
        every = run.experiment | ({} if run.record else {"folder": os.path.relpath(paths[run], shared)})
        settings = {name: value for name, value in every.items() if name in kept or not matches(name, ignored)}
        own = members.setdefault(json.dumps(settings, sort_keys=True), [])
        own.append(run)
        experiments[own[0]] = settings
    groups, uses = [], Counter[tuple[str, str]]()
    for own in members.values():
        panel, label = _shown(experiments[own[0]].get("env", "")), _label(own[0], experiments)
        uses[panel, label] += 1
        label += f" #{count}" if (count := uses[panel, label]) > 1 else ""
        groups.append(RunGroup(panel, label, _without_copies(own)))
    return groups


def _without_task(run: Run) -> str:
    """Its path, in which ppo/Hopper-v5 and the Zoo's ppo/Ant-v5_2 both become ppo, so that an arm can span tasks."""
    path = os.path.abspath(run.path)  # noqa: PTH100 (keeps links)
    return re.sub(rf"[-_/]{re.escape(run.env)}(_\d+)?(?![^-_/])", "", path) if run.env else path


def name_without_seed(path: PathLike) -> Path:
    """The absolute path, in which ppo-3, ppo_seed3 and ppo/3 all become ppo."""
    return Path(_SEED_SUFFIX.sub("", os.path.abspath(path)))  # noqa: PTH100 (keeps links)


def _label(run: Run, experiments: dict[Run, dict[str, object]]) -> str:
    """Its arm or algorithm, and the settings that set it apart. A preset stands for all it sets."""
    settings, preset = experiments[run], run.settings.get("preset")
    if not run.record:
        return str(settings.get("folder", "all"))
    lead = "arm" if "arm" in settings else "alg"
    rivals = [
        other
        for other, theirs in experiments.items()
        if all(theirs.get(name) == settings.get(name) for name in ("env", "arm", lead))
    ]
    same_preset = [other for other in rivals if other.settings.get("preset") == preset]
    parts = [f"preset={preset}"] if len(same_preset) < len(rivals) and "preset" not in settings else []
    given = ("alg", "ranks", "preset", *run.record.get("given", ()))
    for name, value in settings.items():
        others = rivals if name.partition(".")[0] in given else same_preset
        if name == "earlier run" or any(experiments[other].get(name, ...) != value for other in others):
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
