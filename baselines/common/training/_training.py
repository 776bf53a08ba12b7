"""The run around an algorithm's loop."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self

from threadpoolctl import threadpool_limits

from baselines.common import logger
from baselines.common._checkpoints.archive import write_checkpoint
from baselines.common._resolution.records import environment_record
from baselines.common._resolution.settings import ConfigType, resolve, with_default_network
from baselines.common._system.files import require_writable
from baselines.common._system.random_streams import SEEDS_PER_RANK
from baselines.common._system.signals import raise_if_interrupted, raising_on_signals
from baselines.common.callbacks import CallbackList
from baselines.common.environments import EnvLike, as_team
from baselines.common.errors import UsageError
from baselines.common.evaluation import require_levels, require_unseen
from baselines.common.models import NetworkLike
from baselines.common.policy_model import BaseModel
from baselines.common.ranks import Ranks
from baselines.common.stepper import Stepper
from baselines.common.training._budget import Budget, Progress
from baselines.common.training._hooks.curves import LiveCurves
from baselines.common.training._hooks.description import DescribeRun
from baselines.common.training._hooks.evaluation import PeriodicEvaluation
from baselines.common.training._hooks.levels import run_final_test
from baselines.common.training._hooks.videos import TrainingVideos, with_rendering
from baselines.common.training._outputs import RunFiles, explaining_full_disk
from baselines.common.training._provenance import run_record
from baselines.common.training._reporting import Columns, Reporter, progress_bar, summary
from baselines.common.training._start import StartingPoint, schedule_samples, settings_of_all_ranks
from baselines.common.training._steppers import Steppers
from baselines.common.training._tally import RankReport, Tally

_UPDATES_BETWEEN_COMPARISONS = 20


class Training(Generic[ConfigType]):
    """A context that gives a `fit` its `config`, `ranks`, `spaces` and `stepper`, and then drives its loop:

    with Training(Config, network, env, settings) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            run.record(model.update(runner.run(), progress))
    """

    def __init__(
        self,
        config_class: type[ConfigType],
        network: NetworkLike,
        env: EnvLike,
        settings: Mapping[str, Any],
        columns: Columns | None = None,
    ) -> None:
        self._request = config_class, network, settings
        self._env, self._columns = as_team(env), columns
        self._only_counted: Stepper | None = None
        self._evaluation: PeriodicEvaluation | None = None
        self._clock = 0.0
        self.statistics: dict[str, Any] = {}  # the present update's columns
        self.tally = Tally()
        self.ranks = Ranks.join(settings.get("comm"))

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            self._resources = on_failure.enter_context(contextlib.ExitStack())
            for context in (raising_on_signals(), self.ranks.failing_together(), explaining_full_disk()):
                self._resources.enter_context(context)
            self._open()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def record(self, statistics: Mapping[str, Any]) -> None:
        """Add columns to this update's row of the log."""
        self.statistics |= statistics

    def open_stepper(self) -> Stepper:
        """One more stepper like `stepper`, with environments of its own. Call it before `updates`."""
        return self._steppers.open()

    def count_only(self, stepper: Stepper) -> None:
        """Count this stepper alone in the present update, because other threads are driving the rest."""
        self._only_counted = stepper

    def updates(self, model: BaseModel[Any], runner: Any) -> Iterator[Progress]:
        """Yield once for each update, and evaluate, log and save between them. Every rank gets the same number.

        `runner` has `state()` and `restore(state)`, and `steps_per_update` where that is fixed. One that keeps files
        on each rank also has `begin(folder to resume from or None) -> summary lines` and `save_files(folder)`.
        """
        self.model, self._runner = model, runner
        self._resources.callback(model.finish_training)
        model.start_training(self.stepper.venv)
        model.env_record = environment_record(self._env)
        self._origin.restore(model, runner, self.tally)
        if self._origin.is_finished(self.config):
            logger.get_current().log(f"The run in {self.config.log_path} is finished. Raise its budget to go on.")
            self._test(only_if_missing=True)
            return
        self._start()
        bar = self._resources.enter_context(progress_bar(self.ranks.rank == 0, 1 - self._remaining))
        self._clock = time.perf_counter()
        while not self._finished:
            yield Progress(self.tally.updates + 1, self._remaining, self.tally.env_steps)
            self._after_update()
            bar.update(1 - self._remaining - bar.n)
        self._test(only_if_missing=False)
        self._callbacks.call("on_end", self)

    def _test(self, only_if_missing: bool) -> None:
        if self.config.test:
            directory = self._outputs.directory
            run_final_test(self.model, str(self._env), directory.path if directory else None, only_if_missing)

    def _open(self) -> None:
        """Everything that comes before the model."""
        config_class, network, settings = self._request
        config, ranks = (
            settings_of_all_ranks(resolve(config_class, network, self._env, settings), self.ranks),
            self.ranks,
        )
        if config.test:
            require_levels(self._env, "test")
            require_unseen(config.level_splits())
        ranks.weight = config.mpi_rank_weight
        if not any(ranks.gather(ranks.weight)):
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would learn. Raise it on one.")
        self._callbacks = CallbackList([*config.callbacks, DescribeRun, *([LiveCurves] if config.plot_curves else [])])
        self._any_callbacks = any(ranks.gather(bool(config.callbacks)))
        self._outputs = RunFiles(config, ranks, self._resources)
        if save_path := config.save_path:
            ranks.from_first(lambda: require_writable(save_path, "save_path"))
        self._origin = StartingPoint(config, self._env, self._outputs.directory, ranks)
        if self._origin.implied_settings:
            settings = self._origin.implied_settings | dict(settings)
            config = settings_of_all_ranks(resolve(config_class, network, self._env, settings), ranks)
        seed, env_seed = self._origin.seeds(config.seed)
        self._resources.enter_context(threadpool_limits(ranks.host.cores))
        rendering = with_rendering(config, self._env)
        self._steppers = Steppers(self._env, rendering, env_seed + SEEDS_PER_RANK * ranks.rank, ranks.host.cores)
        self._resources.callback(self._steppers.close)
        self.stepper = self._steppers.open()
        self.spaces = self.stepper.spaces
        config = dataclasses.replace(config, seed=seed, num_env=self.stepper.num_envs)
        # A team's agents may each need another network.
        self.config: ConfigType = config if self.spaces.agents else with_default_network(config, self.spaces)

    def _start(self) -> None:
        """The last checks, and only then the first files."""
        config, model, ranks, tally = self.config, self.model, self.ranks, self.tally
        batches = ranks.gather((ranks.weight, getattr(self._runner, "steps_per_update", None)))
        self._budget = Budget(config, [size for weight, size in batches if weight], tally.budget_steps)
        self._remaining = 1 - self._budget.spent(tally)
        self._schedules = schedule_samples(config) if self._outputs.directory else {}
        if config.eval_interval or config.eval_env is not None:
            self._evaluation = PeriodicEvaluation(model, self._env, self._steppers)
            self._resources.callback(self._evaluation.close)
        wrapper = model.wrapper_normalizer if self._origin.has_weights else None
        loaded_statistics = wrapper.state() if wrapper else {}
        self._steppers.reset()
        if wrapper:
            wrapper.restore(loaded_statistics)  # which the reset has moved
        if self._callbacks.has("on_step"):
            self._steppers.watch(functools.partial(self._callbacks.call, "on_step", self))

        directory, resumes, runner_lines = self._outputs.directory, self._origin.resumes, []
        if hasattr(self._runner, "begin"):
            runner_lines = self._runner.begin(directory.checkpoints if directory and resumes else None)
            self._outputs.save_rank_files_with(self._runner.save_files)
        self._videos = TrainingVideos(model, self._env, self.stepper, directory.path if directory else None, tally)
        self._resources.callback(self._videos.close)

        environment, num_envs = self._steppers.environments[0], self._steppers.num_envs
        record = run_record(model, self._origin.undone) if ranks.rank == 0 and directory else None
        log = self._outputs.open(record, environment.name, num_envs, tally.env_steps if resumes else None)
        lines = summary(model, environment, self.stepper, num_envs, self._budget) + runner_lines
        for line in lines + self._origin.take_summary(config, self._remaining):
            log.log(line)
        self._reporter = Reporter(log, tally, self._columns, config)
        self._callbacks.call("on_start", self)
        self._decide_whether_finished()
        self._save(latest=True)

    def _after_update(self) -> None:
        config, tally, steps_before, seconds_before = self.config, self.tally, self.tally.env_steps, self.tally.seconds
        self.model.finish_update()
        self._count()
        self._remaining = 1 - self._budget.spent(tally)
        ended = range(tally.episodes - tally.new_episodes + 1, tally.episodes + 1)
        row_is_due = tally.updates == 1 or config.row_is_due(tally.updates, ended) or not self._remaining
        if self._evaluation and (
            not self._remaining or self._evaluation.is_due(steps_before, tally.env_steps, row_is_due)
        ):
            started = time.perf_counter()
            self.record(self._evaluation.run())
            self._clock += time.perf_counter() - started  # or evaluating would shorten a run that has max_seconds
        self._callbacks.call("on_update", self)
        self._decide_whether_finished()
        score = self.statistics.get("eval_eprewmean") if self._evaluation else None
        if row_is_due or score is not None or self._finished:
            self._reporter.write_row(self.statistics)
        self.statistics = {}
        self._save(
            latest=tally.seconds // config.checkpoint_seconds > seconds_before // config.checkpoint_seconds,
            numbered=bool(config.save_interval) and tally.updates % config.save_interval == 0,
            score=score,
        )
        raise_if_interrupted()

    def _count(self) -> None:
        ranks = self.ranks
        steps, episodes, totals = self._steppers.take(self._only_counted)
        self._only_counted = None
        if self._outputs.monitor_files is not None:
            self._outputs.monitor_files.write(episodes)
        now = time.perf_counter()
        report = RankReport(ranks.weight > 0, self.stepper.num_envs, steps, episodes, totals, now - self._clock)
        self._clock = now
        self.tally.add(ranks.gather(report), report.trains, self.config.budget_is_shared)
        if ranks.size > 1 and self.tally.updates % _UPDATES_BETWEEN_COMPARISONS == 0:
            ranks.require_identical(self.model.theta, "The weights")
        for episode in episodes:
            self._callbacks.call("on_episode", self, episode)

    def _decide_whether_finished(self) -> None:
        stopped = self._any_callbacks and any(self.ranks.gather(self._callbacks.stop_requested))
        self._finished = stopped or not self._remaining

    def _save(self, *, latest: bool, numbered: bool = False, score: float | None = None) -> None:
        """Keep the present state for a signal, and write what is due. Collective if anything is."""
        checkpointer = self._outputs.checkpointer

        def write() -> None:
            # Before `latest` says that the run is finished, or a kill in between would lose this file for good.
            if self._finished and self.config.save_path:
                write_checkpoint(self.config.save_path, self._snapshot())
            if checkpointer is None:
                return
            checkpointer.remember(self._snapshot())
            if score is not None:
                checkpointer.save_if_best(score)
            if numbered:
                checkpointer.save_numbered(self.tally.updates)
            if latest or self._finished:
                checkpointer.save_latest()
            if latest or numbered or self._finished:
                self._clock += self._videos.film_checkpoint(self.tally.updates)

        if latest or numbered or self._finished:
            self._outputs.save_rank_files()
        if latest or numbered or score is not None or self._finished:
            self.ranks.from_first(write)
        else:
            write()

    def _snapshot(self) -> dict[str, Any]:
        run = {
            "implied_settings": self._origin.implied_settings,
            "schedules": self._schedules,
            "ranks": self.ranks.size,
            "remaining": self._remaining,
            "finished": self._finished,
            "time": time.time(),
            "undone": self._origin.undone,
            "tally": self.tally.state(),
            "runner": self._runner.state(),
        }
        return self.model.state() | {"run": run}
