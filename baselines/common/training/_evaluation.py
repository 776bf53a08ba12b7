"""Evaluation during a run, and its videos. Neither changes the training."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from baselines.common import logger
from baselines.common._random_streams import generator
from baselines.common._resolution import ConfigType
from baselines.common.environments import EnvSource
from baselines.common.errors import UsageError, suggestion
from baselines.common.evaluation import (
    Evaluator,
    describe,
    global_streams_kept,
    measures,
    play_levels,
    require_levels,
    require_unseen,
    summarize,
    write_results,
)
from baselines.common.settings import LEVEL_LIMIT
from baselines.common.settings.config import RunConfig
from baselines.common.training._run import Extra, RunState
from baselines.common.vec_env import EpisodeRecorder, VecEnvWrapper, frames_of, unused_path
from baselines.common.vec_env.vec_env import StepResult
from baselines.common.vec_env.vec_video_recorder import VecVideoRecorder
from baselines.common.wrappers import keyword_names, with_failures

_ADVICE = "Pass eval_env: an id, a factory that makes a new one in each call, or a second environment."
_OWN_COLUMNS = ("eval_eprewmean", "eval_eplenmean", "eval_unfinished")
_FIRST_SEED = 1_500_000_000  # apart from those of training, and from those that `evaluate` tests `best` on


def evaluation_columns(info_keywords: Sequence[str]) -> dict[str, str]:
    """What each column of an evaluation stands for: itself, or an entry of `info_keywords`."""
    columns = {column: column for column in _OWN_COLUMNS}
    for keyword, name in zip(info_keywords, keyword_names(info_keywords), strict=True):
        columns[f"eval_info/{name}" if f"eval_{name}" in (*_OWN_COLUMNS, "eval_value") else f"eval_{name}"] = keyword
    return columns


def best_column(best_by: str, info_keywords: Sequence[str]) -> str:
    """`best_by` as a column, where it is written as a keyword."""
    columns = evaluation_columns(info_keywords)
    named = (column for column, keyword in columns.items() if best_by in (keyword, keyword.removeprefix("sum:")))
    return best_by if best_by in columns else next(named, best_by)


class PeriodicEvaluation(Extra):
    """Plays the same seeds each time and in every run, so that scores compare. The ranks share the episodes out."""

    _evaluator: Evaluator | None = None
    _reports_success = False

    def before_environments(self, config: ConfigType, source: EnvSource) -> ConfigType:
        columns = evaluation_columns(config.info_keywords)
        if best_column(config.best_by, config.info_keywords) not in (*columns, "eval_is_success"):
            raise UsageError(
                f"best_by is {config.best_by!r}, which evaluation does not log.{suggestion(config.best_by, columns)} "
                f"Choose from {', '.join(columns)}, or add it to info_keywords."
            )
        return config

    def before_files(self, run: RunState[RunConfig]) -> None:
        config, ranks = run.config, run.ranks
        if not config.eval_interval and config.eval_env is None:
            return
        source = run.source
        if config.eval_env is not None and config.eval_env is not source.given:
            source = EnvSource.of(config.eval_env)
        elif source.is_ready_made:
            raise UsageError(f"Evaluation needs environments of its own, and env is already made. {_ADVICE}")
        # For Procgen, every level after the training ones; all of them, if training has all.
        levels = {"start_level": config.training_levels().stop % LEVEL_LIMIT, "num_levels": 0}
        as_in_training = {"env_kwargs": config.env_kwargs} if source is run.source else {}
        options = {"env_kwargs": config.env_kwargs | levels} if source.has_levels else as_in_training
        with global_streams_kept():
            self._evaluator = run.resources.enter_context(Evaluator(run.model, source.given, **options))
        if any(map(self._evaluator.stepper.shares_environments_with, run.steppers)):
            raise UsageError(f"Evaluation was given an environment that training uses. {_ADVICE}")
        first = int(generator(ranks.broadcast(run.model.seed), "evaluation seeds").integers(2**30))
        first = first if config.as_original else _FIRST_SEED  # an older run's `best` was scored on seeds of its own
        start, stop = (config.eval_episodes * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._seeds, self._steps_seen = range(first + start, first + stop), run.tally.env_steps
        run.best_column = best_column(config.best_by, config.info_keywords)

    def on_update(self, run: RunState[RunConfig]) -> None:
        if self._evaluator is None:
            return
        interval, before, self._steps_seen = run.config.eval_interval, self._steps_seen, run.tally.env_steps
        is_due = self._steps_seen // interval > before // interval if interval else run.row_is_due
        if is_due or not run.remaining:
            self._evaluate(run, self._evaluator)

    def before_last_row(self, run: RunState[RunConfig]) -> None:
        if self._evaluator is not None and "eval_eprewmean" not in run.statistics:  # a callback has stopped the run
            self._evaluate(run, self._evaluator)

    def _evaluate(self, run: RunState[RunConfig], evaluator: Evaluator) -> None:
        config = run.config
        with run.untimed(), global_streams_kept():
            values: list[float] = []
            watch = functools.partial(evaluator.add_values, values) if config.evaluates_values else None
            own = evaluator.play(self._seeds, config.eval_deterministic, config.eval_max_steps, watch)
            outcomes = [outcome for each in run.ranks.gather(own) for outcome in each]
        self._reports_success |= "is_success" in run.tally.mean_extras()
        extras = with_failures([outcome.extras for outcome in outcomes], self._reports_success)
        outcomes = [outcome._replace(extras=each) for outcome, each in zip(outcomes, extras, strict=True)]
        row: dict[str, float | str] = {
            "eval_eprewmean": fmean(outcome.score for outcome in outcomes),
            "eval_eplenmean": fmean(outcome.length for outcome in outcomes),
            "eval_unfinished": sum(not outcome.finished for outcome in outcomes),
        }
        if "is_success" in extras[0]:
            self._reports_success, row["eval_is_success"] = True, fmean(each["is_success"] for each in extras)
        if config.evaluates_values:
            row["eval_value"] = fmean(value for each in run.ranks.gather(values) for value in each)
        columns = list(evaluation_columns(config.info_keywords))[len(_OWN_COLUMNS) :]
        for column, (name, measure) in zip(columns, measures(outcomes, config.info_keywords).items(), strict=True):
            found = [value for value in measure["values"] if value is not None]
            if column == run.best_column and measure["mean"] is None:
                if found:
                    raise UsageError(f"info[{name!r}] is {found[-1]!r}, which cannot choose best. Change best_by.")
                message = f"Warning: no episode of this evaluation had info[{name!r}], so it cannot choose best."
                logger.get_current().log(message, level=logger.WARN)
            row[column] = (found or [math.nan])[-1] if measure["mean"] is None else measure["mean"]
        run.record(row)
        run.row_is_due = True


class LevelTest(Extra):
    """`test=True`: one episode on each of Procgen's training and test levels."""

    def before_environments(self, config: ConfigType, source: EnvSource) -> ConfigType:
        if config.test:
            require_levels(source, "test")
            require_unseen(config.level_splits())
        return config

    def on_end(self, run: RunState[RunConfig]) -> None:
        if run.config.test:
            results = play_levels(run.model, run.source.given, run.config.level_splits(), run.config.eval_deterministic)
            table = run.folder and run.folder / "test.csv"
            run.ranks.from_first(lambda: write_results(results, run.source.given, table) if table else None)
            logger.get_current().log(describe(summarize(results)))

    def when_finished_already(self, run: RunState[RunConfig]) -> None:
        """A run that was killed during its test takes it now."""

        def has_results() -> bool:
            levels = [level for each in run.config.level_splits().values() for level in each]
            table = run.folder and run.folder / "test.csv"
            return table is not None and table.exists() and list(logger.read_csv(table)["level"]) == levels

        if run.config.test and not run.ranks.from_first(has_results):
            self.on_end(run)


class _StreamsKept(VecEnvWrapper):
    """Keeps a render() that draws random numbers from changing what the steps draw."""

    def step_wait(self) -> StepResult:
        return self.venv.step_wait()

    def get_images(self) -> Sequence[np.ndarray | None]:
        with global_streams_kept():
            return self.venv.get_images()


class Videos(Extra):
    """Films on rank 0: training itself, and an episode at each checkpoint."""

    _evaluator: Evaluator | None = None

    def before_environments(self, config: ConfigType, source: EnvSource) -> ConfigType:
        """The run keeps its own `env_kwargs`, so a resume may change what is filmed."""
        if not config.films_training:
            return config
        return dataclasses.replace(config, env_kwargs=source.rendering_kwargs(config.env_kwargs))

    def before_files(self, run: RunState[RunConfig]) -> None:
        # Ranks may have been given different flags, so all of them take part whatever theirs say.
        run.ranks.from_first(lambda: self._open(run))

    def after_checkpoint(self, run: RunState[RunConfig]) -> None:
        """One episode of the present policy, from the same start each time."""
        if self._evaluator is None or run.tally.updates == self._first_update:
            return
        config = run.config
        seed = int(generator(run.model.seed, "videos").integers(2**30))
        path = unused_path(self._directory / f"checkpoint{run.tally.updates:05}.mp4")
        with run.untimed(), global_streams_kept(), self._evaluator.filming(path) as film:
            self._evaluator.play([seed], config.eval_deterministic, config.save_video_length, film)

    def _open(self, run: RunState[RunConfig]) -> None:
        """Check that there are frames."""
        if not (run.config.films_training or run.config.save_video_checkpoints):
            return
        if run.folder is None:
            raise UsageError("Videos go into the run directory, and there is none. Set log_path.")
        self._directory, self._first_update = run.folder / "videos", run.tally.updates
        if run.config.films_training:
            self._film_training(run)
        if run.config.save_video_checkpoints:
            self._open_evaluator(run)

    def _film_training(self, run: RunState[RunConfig]) -> None:
        config, stepper = run.config, run.stepper
        stepper.venv = _StreamsKept(stepper.venv)
        frames_of(stepper.venv)
        if interval := config.save_video_interval:
            stepper.venv = by_steps = VecVideoRecorder(
                stepper.venv, self._directory, lambda step: step % interval == 0, config.save_video_length
            )
            by_steps.step_id = run.tally.serial_steps
            run.resources.callback(by_steps.close_video_recorder)
        if config.save_video_episodes:
            so_far = run.tally.episodes // (stepper.num_envs * run.ranks.size)
            stepper.venv = by_episodes = EpisodeRecorder(
                stepper.venv, self._directory, config.save_video_episodes, so_far, config.eval_max_steps
            )
            run.resources.callback(by_episodes.close_video_recorder)

    def _open_evaluator(self, run: RunState[RunConfig]) -> None:
        config, source = run.config, run.source
        if source.is_ready_made:
            if config.eval_env is None or config.eval_env is source.given:
                raise UsageError(
                    "save_video_checkpoints needs an environment of its own, and env is already made. "
                    "Pass an id or a factory, or a second environment as eval_env."
                )
            source = EnvSource.of(config.eval_env)
        with global_streams_kept():
            evaluator = Evaluator(run.model, source.given, "rgb_array", env_kwargs=run.config.env_kwargs)
            self._evaluator = run.resources.enter_context(evaluator)
            self._evaluator.stepper.reset()
            frames_of(self._evaluator.stepper.venv)
