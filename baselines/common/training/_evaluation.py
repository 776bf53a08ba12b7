"""Evaluation during a run, and its videos. Neither changes the training."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from baselines.common import logger
from baselines.common._random_streams import generator, global_streams_kept
from baselines.common.environments import EnvSource
from baselines.common.errors import UsageError, suggestion
from baselines.common.evaluation import Evaluator, describe_levels, score_levels
from baselines.common.settings.config import LEVEL_LIMIT, RunConfig
from baselines.common.training._run import RunState, mean_extras
from baselines.common.vec_env import EpisodeRecorder, VecEnvWrapper, frames_of, unused_path
from baselines.common.vec_env.vec_env import StepResult
from baselines.common.vec_env.vec_video_recorder import VecVideoRecorder
from baselines.common.wrappers import keyword_names, with_failures

_ADVICE = "Pass eval_env: an id, a factory that makes a new one in each call, or a second environment."
_OWN_COLUMNS = ("eval_eprewmean", "eval_eplenmean", "eval_unfinished")
_FIRST_SEED = 1_500_000_000  # apart from those of training, and from those that `evaluate` tests `best` on


def _keyword_columns(info_keywords: Sequence[str]) -> dict[str, str]:
    """The entries of `info_keywords`, by their columns in an evaluation's row."""
    taken, names = (*_OWN_COLUMNS, "eval_value", "eval_epcostmean"), keyword_names(info_keywords)
    columns = (f"eval_info/{name}" if f"eval_{name}" in taken else f"eval_{name}" for name in names)
    return dict(zip(columns, info_keywords, strict=True))


def _best_column(best_by: str, info_keywords: Sequence[str]) -> str:
    """`best_by` as a column, where it is written as a keyword."""
    columns = _keyword_columns(info_keywords)
    named = (column for column, keyword in columns.items() if best_by in (keyword, keyword.removeprefix("sum:")))
    return best_by if best_by in (*_OWN_COLUMNS, *columns) else next(named, best_by)


def meaning_of_best(settings: Mapping[str, Any]) -> list[object]:
    """Two scores of `best` compare only if their settings agree in this."""
    settings = vars(RunConfig()) | dict(settings)
    column = _best_column(settings["best_by"], settings["info_keywords"])
    others = [settings[name] for name in ("eval_env", "eval_max_steps", "eval_deterministic", "best_is_lowest")]
    return [_keyword_columns(settings["info_keywords"]).get(column, column), *others]


def _evaluation_source(run: RunState[RunConfig], purpose: str) -> EnvSource:
    if run.config.eval_env is not None and run.config.eval_env is not run.source.given:
        return EnvSource.of(run.config.eval_env)
    if run.source.kind == "none":
        raise UsageError(f"{purpose} needs an environment, and this run has none. Give env or eval_env.")
    if run.source.is_ready_made and run.steppers:
        raise UsageError(f"{purpose} needs environments of its own, and env is already made. {_ADVICE}")
    return run.source


class PeriodicEvaluation:
    """Plays the same seeds each time and in every run, so that scores compare. The ranks share the episodes out."""

    def __init__(self, run: RunState[RunConfig]) -> None:
        config, ranks, source = run.config, run.ranks, _evaluation_source(run, "Evaluation")
        self._columns, self._reports_success = _keyword_columns(config.info_keywords), False
        self.best_column, columns = _best_column(config.best_by, config.info_keywords), [*_OWN_COLUMNS, *self._columns]
        if self.best_column not in (*columns, "eval_is_success"):
            raise UsageError(
                f"best_by is {config.best_by!r}, which evaluation does not log.{suggestion(config.best_by, columns)} "
                f"Choose from {', '.join(columns)}, or add it to info_keywords."
            )
        # For Procgen, every level after the training ones; all of them, if training has all.
        levels = {"start_level": config.training_levels().stop % LEVEL_LIMIT, "num_levels": 0}
        as_in_training = {"env_kwargs": config.env_kwargs} if source is run.source else {}
        options: dict[str, Any] = {"env_kwargs": config.env_kwargs | levels} if source.has_levels else as_in_training
        options |= {"cost_limit": config.cost_limit}  # so that a missing cost is refused
        options |= {} if config.opponent in (None, "self") else {"opponent": config.opponent}
        with global_streams_kept():
            self._evaluator = run.resources.enter_context(Evaluator(run.model, source.given, **options))
        if any(map(self._evaluator.stepper.shares_environments_with, run.steppers)):
            raise UsageError(f"Evaluation was given an environment that training uses. {_ADVICE}")
        first = int(generator(ranks.broadcast(run.model.seed), "evaluation seeds").integers(2**30))
        first = first if config.as_original else _FIRST_SEED  # an older run's `best` was scored on seeds of its own
        start, stop = (config.eval_episodes * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._seeds, self._steps_seen = range(first + start, first + stop), run.tally.env_steps

    def evaluate_if_due(self, run: RunState[RunConfig], is_last: bool) -> None:
        """Add the scores to the present update's row, unless it has them. Every rank must call it."""
        interval, before, self._steps_seen = run.config.eval_interval, self._steps_seen, run.tally.env_steps
        is_due = self._steps_seen // interval > before // interval if interval else run.row_is_due
        if (is_due or is_last) and "eval_eprewmean" not in run.statistics:
            with run.untimed(), global_streams_kept():
                run.record(self._scores(run))
            run.row_is_due = True

    def _scores(self, run: RunState[RunConfig]) -> dict[str, float | str]:
        config, values = run.config, list[float]()
        watch = functools.partial(self._evaluator.add_values, values) if config.evaluates_values else None
        own = self._evaluator.play(self._seeds, config.eval_deterministic, config.eval_max_steps, watch)
        outcomes = [outcome for each in run.ranks.gather(own) for outcome in each]
        self._reports_success |= "is_success" in run.tally.mean_extras()
        means = mean_extras(with_failures([outcome.extras for outcome in outcomes], self._reports_success))
        row: dict[str, float | str] = {
            "eval_eprewmean": fmean(outcome.score for outcome in outcomes),
            "eval_eplenmean": fmean(outcome.length for outcome in outcomes),
            "eval_unfinished": sum(not outcome.finished for outcome in outcomes),
        }
        if config.limit_on_costs is not None:
            row["eval_epcostmean"] = fmean(outcome.cost for outcome in outcomes)
        if "is_success" in means:
            self._reports_success, row["eval_is_success"] = True, means["is_success"]
        if config.evaluates_values:
            row["eval_value"] = fmean(value for each in run.ranks.gather(values) for value in each)
        for column, name in zip(self._columns, keyword_names(config.info_keywords), strict=True):
            row[column] = means.get(name, math.nan)
            if column == self.best_column and isinstance(row[column], str):
                raise UsageError(f"info[{name!r}] is {row[column]!r}, which cannot choose best. Change best_by.")
            if column == self.best_column and name not in means:
                message = f"Warning: no episode of this evaluation had info[{name!r}], so it cannot choose best."
                logger.get_current().log(message, level=logger.WARN)
        return row


def run_level_test(run: RunState[RunConfig], unless_done: bool = False) -> None:
    """`test=True`: one episode on each of Procgen's training and test levels."""
    splits, table = run.config.level_splits(), run.folder and run.folder / "test.csv"
    played = run.ranks.from_first(lambda: table and table.exists() and list(logger.read_csv(table)["level"]))
    if not (unless_done and played == [level for levels in splits.values() for level in levels]):
        summary = score_levels(run.model, run.source.given, splits, run.config.eval_deterministic, table)
        logger.get_current().log(describe_levels(summary))


class _StreamsKept(VecEnvWrapper):
    """Keeps a render() that draws random numbers from changing what the steps draw."""

    def step_wait(self) -> StepResult:
        return self.venv.step_wait()

    def get_images(self) -> Sequence[np.ndarray | None]:
        with global_streams_kept():
            return self.venv.get_images()


def _video_folder(run: RunState[RunConfig]) -> Path:
    if run.folder is None:
        raise UsageError("Videos go into the run directory, and there is none. Set log_path.")
    return run.folder / "videos"


def record_training(run: RunState[RunConfig]) -> None:
    """Wrap the training environments in the video recorders that the settings ask for."""
    config, stepper, folder = run.config, run.stepper, _video_folder(run)
    stepper.venv = _StreamsKept(stepper.venv)
    frames_of(stepper.venv)  # which raises now if there are none
    if interval := config.save_video_interval:
        by_steps = VecVideoRecorder(stepper.venv, folder, lambda step: step % interval == 0, config.save_video_length)
        stepper.venv, by_steps.step_id = by_steps, run.tally.serial_steps
        run.resources.callback(by_steps.close_video_recorder)
    if config.save_video_episodes:
        so_far = run.tally.episodes // (stepper.num_envs * run.ranks.size)
        by_episodes = EpisodeRecorder(stepper.venv, folder, config.save_video_episodes, so_far, config.eval_max_steps)
        stepper.venv = by_episodes
        run.resources.callback(by_episodes.close_video_recorder)


class CheckpointVideos:
    """Records one episode of each checkpoint's policy, from the same start each time."""

    def __init__(self, run: RunState[RunConfig]) -> None:
        self._folder, self._first_update = _video_folder(run), run.tally.updates
        source = _evaluation_source(run, "save_video_checkpoints") if run.source.is_ready_made else run.source
        with global_streams_kept():
            evaluator = Evaluator(run.model, source.given, "rgb_array", env_kwargs=run.config.env_kwargs)
            self._evaluator = run.resources.enter_context(evaluator)
            evaluator.stepper.reset()
            frames_of(evaluator.stepper.venv)  # which raises now if there are none

    def record(self, run: RunState[RunConfig]) -> None:
        seed = int(generator(run.model.seed, "videos").integers(2**30))
        if run.tally.updates > self._first_update:
            path = unused_path(self._folder / f"checkpoint{run.tally.updates:05}.mp4")
            with run.untimed(), global_streams_kept(), self._evaluator.filming(path) as film:
                self._evaluator.play([seed], run.config.eval_deterministic, run.config.save_video_length, film)
