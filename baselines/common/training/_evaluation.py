"""Evaluation during a run and at its end, which leaves training exactly as it would have been."""

from statistics import fmean

from baselines.common import logger
from baselines.common._resolution.settings import ConfigType
from baselines.common._system.random_streams import generator
from baselines.common.environments import EnvSource
from baselines.common.errors import UsageError
from baselines.common.evaluation import (
    Evaluator,
    describe,
    global_streams_kept,
    play_levels,
    require_levels,
    require_unseen,
    summarize,
    write_results,
)
from baselines.common.settings import LEVEL_LIMIT
from baselines.common.settings.config import RunConfig
from baselines.common.training._run import Extra, RunState

_MEND = "Pass eval_env: an id, a factory that makes a new one in each call, or a second environment."


class PeriodicEvaluation(Extra):
    """Plays the same seeds each time, so that scores compare. The ranks share the episodes out."""

    _evaluator: Evaluator | None = None

    def before_files(self, run: RunState[RunConfig]) -> None:
        config, ranks = run.config, run.ranks
        if not config.eval_interval and config.eval_env is None:
            return
        source = run.source
        if config.eval_env is not None and config.eval_env is not source.given:
            source = EnvSource.of(config.eval_env)
        elif source.is_ready_made:
            raise UsageError(f"Evaluation needs environments of its own, and env is already made. {_MEND}")
        # For Procgen, every level after the training ones; all of them, if training has all.
        levels = {"start_level": config.training_levels().stop % LEVEL_LIMIT, "num_levels": 0}
        options = {"env_kwargs": config.env_kwargs | levels} if source.has_levels else {}
        with global_streams_kept():
            self._evaluator = run.resources.enter_context(Evaluator(run.model, source.given, **options))
        if any(map(self._evaluator.stepper.shares_environments_with, run.steppers)):
            raise UsageError(f"Evaluation was given an environment that training uses. {_MEND}")
        first = int(generator(ranks.broadcast(run.model.seed), "evaluation seeds").integers(2**30))
        start, stop = (config.eval_episodes * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._seeds, self._steps_seen = range(first + start, first + stop), run.tally.env_steps
        run.best_column = "eval_eprewmean"

    def on_update(self, run: RunState[RunConfig]) -> None:
        if self._evaluator is None:
            return
        config, interval = run.config, run.config.eval_interval
        before, self._steps_seen = self._steps_seen, run.tally.env_steps
        is_due = self._steps_seen // interval > before // interval if interval else run.row_is_due
        if run.remaining and not is_due:
            return
        with run.untimed(), global_streams_kept():
            own = self._evaluator.play(self._seeds, config.eval_deterministic, config.eval_max_steps)
            outcomes = [outcome for each in run.ranks.gather(own) for outcome in each]
        run.record(
            {
                "eval_eprewmean": fmean(outcome.score for outcome in outcomes),
                "eval_eplenmean": fmean(outcome.length for outcome in outcomes),
                "eval_unfinished": sum(not outcome.finished for outcome in outcomes),
            }
        )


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
