"""What every run needs around its algorithm: settings, seeds, ranks, environments, budget, logs and checkpoints."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any, Self, TypeVar

from threadpoolctl import threadpool_limits

from baselines.common import logger
from baselines.common._checkpoints import read_checkpoint
from baselines.common._random_streams import SEEDS_PER_RANK, generator, global_streams_kept, seed_global_streams
from baselines.common._records import environment_record
from baselines.common._resolution import ConfigType, source_of, with_default_network, without_unused
from baselines.common._signals import deferring, guarded, raise_if_interrupted, raising_on_signals
from baselines.common.callbacks import CallbackList
from baselines.common.environments import EnvLike, open_environment, require_own_streams, reserving, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.protocols import KeepsFiles, Model, Progress, Runner
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper
from baselines.common.training._checkpointer import Best, RunDirectory, default_directory, save_beside_earlier
from baselines.common.training._evaluation import LevelTest, PeriodicEvaluation, Videos
from baselines.common.training._original_calls import (
    EachIteration,
    LocalsCallback,
    episode_columns,
    fit_settings,
    require_one_limit,
)
from baselines.common.training._outputs import RunFiles, run_record
from baselines.common.training._reporting import Columns, DescribeRun, History, LiveCurves, Reporter, summary
from baselines.common.training._run import Budget, RankReport, RunState, Tally
from baselines.common.training._start import StartingPoint, schedule_samples, settings_of_all_ranks
from baselines.common.training.diagnosis import explaining

__all__ = ["Progress", "Tally", "Training", "fit_variant", "loop_for"]

_UPDATES_BETWEEN_COMPARISONS = 20
_SEEDS_APART = 2**64  # so that no copy is built from the seed of another run's copy
_Model = TypeVar("_Model", bound=Model)


def later_updates(config: RunConfig, budget: Budget, tally: Tally, steps: int, most: int) -> list[Progress]:
    """Up to `most` updates after the present one, if nothing is due before them. This is for one rank."""
    is_foreseeable = not (config.max_episodes or config.max_seconds) and type(config).row_is_due is RunConfig.row_is_due
    if config.callbacks or not is_foreseeable:
        return []
    tally, found = dataclasses.replace(tally), list[Progress]()
    while len(found) < most:
        tally.updates += 1
        tally.env_steps += steps
        tally.budget_steps += steps
        remaining = 1 - budget.spent(tally)
        logs = tally.updates == 1 or config.row_is_due(tally.updates, range(0)) or not remaining
        saves = config.save_interval and tally.updates % config.save_interval == 0
        evaluates = config.eval_interval and tally.env_steps % config.eval_interval < steps
        if logs or saves or evaluates:
            break
        found.append(Progress(tally.updates + 1, remaining, tally.env_steps))
    return found


class Training(RunState[ConfigType]):
    """A context that gives a `fit` its `config`, `ranks`, `spaces` and `stepper`, and then drives its loop:

    with Training(Config, network, env, settings) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            run.record(model.update(runner.run(progress), progress))
    """

    def __init__(
        self,
        config_class: type[ConfigType],
        network: NetworkLike,
        env: EnvLike,
        settings: Mapping[str, Any],
        columns: Columns | None = None,
    ) -> None:
        super().__init__(Ranks.join(settings.get("comm")))
        self._request, self._columns = (config_class, network, env, settings), columns
        self._extras = PeriodicEvaluation(), LevelTest(), Videos()
        self._has_converged, self._joined_updates = False, 1

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self.resources)
            for context in (raising_on_signals(), guarded(), self.ranks.failing_together()):
                self.resources.enter_context(context)
            self._open(*self._request)
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.resources.__exit__(*exception)

    def open_stepper(self) -> Stepper:
        """More environments like the first, which the run resets, watches and closes too. Call it before `updates`."""
        # Environments are numbered through all steppers, which gives each its own seed and monitor file.
        index, spacing = self._num_envs, 1 if self._env_config.as_original else _SEEDS_APART
        building_seed = self._seed + (SEEDS_PER_RANK * self.ranks.rank + index) * spacing  # which outlasts a resume
        seeds = {"seed": self._env_seed + index, "building_seed": building_seed, "spacing": spacing}
        self._environment = open_environment(self.source, self._env_config, cores=self.ranks.host.cores, **seeds)
        self.resources.callback(self._environment.close)
        self.steppers.append(
            Stepper(self._environment.venv, self._for_environment(self._env_config, self._environment.venv.num_envs))
        )
        return self.steppers[-1]

    def updates(self, model: Model, runner: Runner, columns: Columns | None = None) -> Iterator[Progress]:
        """Yield once for each update, and log, save and call the callbacks between them. Every rank gets as many.

        `columns` adds the algorithm's own names for the run's counters to each row.
        """
        self.model, self._runner, self._columns = model, runner, columns or self._columns
        self.resources.callback(model.finish_training)
        model.wrapping = self.stepper.wrapping
        model.start_training(self.stepper.venv)
        model.env_record = environment_record(self.source)
        self._origin.restore(model, runner, self.tally, self._callbacks)
        if self._origin.is_finished(self.config):
            self._keep_history()
            logger.get_current().log(f"The run in {self.config.log_path} is finished. Raise its budget to go on.")
            if path := self.config.save_path:
                self.ranks.from_first(lambda: save_beside_earlier(path, read_checkpoint(self._origin.path)))
            for extra in self._extras:
                extra.when_finished_already(self)
            return
        in_use = self.resources.enter_context(contextlib.ExitStack())
        self._start(in_use)
        in_use.enter_context(self._files.console.showing_progress(self))
        self._take_seconds()
        while not self._finished:
            yield Progress(self.tally.updates + 1, self.remaining, self.tally.env_steps)
            self._after_update()
        in_use.close()
        self._callbacks.call("on_end", self)
        self._files.require_in_place()
        self._files.console.finish(self)

    def _join_updates(self, progress: Progress, most: int) -> list[Progress]:
        """The present update, and those after it that nothing is due before. The run counts them all as taken."""
        steps = self._runner.steps_per_update or 0
        updates = [progress, *later_updates(self.config, self._budget, self.tally, steps, most - 1)]
        self._joined_updates = len(updates)
        return updates

    def finish_early(self) -> None:
        """End the run after the present update, as if its budget were spent. Every rank must call it."""
        self._has_converged = True

    @property
    def _num_envs(self) -> int:
        return sum(stepper.num_envs for stepper in self.steppers)

    def _for_environment(self, config: ConfigType, num_envs: float) -> ConfigType:
        return config.for_environment(getattr(self._environment.venv, "spec", None), num_envs)

    def _open(
        self, config_class: type[ConfigType], network: NetworkLike, env: EnvLike, given: Mapping[str, Any]
    ) -> None:
        """Everything that comes before the model."""
        ranks, source = self.ranks, source_of(env, given)
        paths = RunConfig(**{name: given[name] for name in ("log_path", "load_path", "resume") if name in given})
        directory = RunDirectory(paths.log_path) if paths.log_path else None
        if directory:
            self.resources.callback(directory.release)
        self._origin = StartingPoint(settings_of_all_ranks(paths, ranks), directory, ranks)
        config = settings_of_all_ranks(self._origin.settings(config_class, network, source, given), ranks)
        self.source, ranks.weight = source.under(vars(config)), config.mpi_rank_weight
        if not any(ranks.gather(ranks.weight)):
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would learn. Raise it on one.")
        self._any_callbacks = any(ranks.gather(bool(config.callbacks)))
        self._files = RunFiles(config, directory, ranks, self.resources)
        self._seed = self._origin.seed(config.seed)
        self._env_seed = _first_environment_seed(self._seed, ranks.rank, self._origin.updates, config.as_original)

        self.resources.enter_context(threadpool_limits(ranks.host.cores))
        self._env_config, self.steppers = config, []
        for extra in self._extras:
            self._env_config = extra.before_environments(self._env_config, self.source)
        config = dataclasses.replace(config, seed=self._seed, num_env=self.open_stepper().num_envs)
        require_own_streams(ranks.gather(self._environment.own_seed))
        self.config = config = self._fitted(config, fmean(ranks.gather(config.num_env or 1)))
        package = config_class.__module__.removeprefix("baselines.").partition(".")[0].strip("_")
        self._files.take_settings(config, f"{package}-{self._environment.name}")
        self.folder = self._files.directory.path if self._files.directory else None
        # The extras that add to a row come before the user's callbacks, and those that show it come after.
        showing = [DescribeRun, *([LiveCurves] if config.plot_curves else [])]
        self._callbacks = CallbackList([*self._extras, *explaining(self.spaces), *config.callbacks, *showing])

    def _fitted(self, config: ConfigType, num_envs: float) -> ConfigType:
        """The settings as they apply in the environments, which are open by now."""
        config = with_default_network(self._for_environment(config, num_envs), self.spaces)
        chosen = self._origin.chosen(config)
        if config.preset != "none" and not self._origin.resumes:  # a preset does not normalise a second time
            normalized = {f"normalize_{name}" for name in wrapper_normalizes(self.stepper.venv)}
            yielding: dict[str, Any] = dict.fromkeys(normalized - chosen - self._origin.recalled, False)
            config = dataclasses.replace(config, **yielding)
        if config.as_original:
            return config
        config = without_unused(config, self.spaces, chosen)
        return config if self._origin.resumes else config.fitted(chosen, num_envs)

    def _keep_history(self) -> None:
        self._history = vars(self.model)["_read_history"] = History(self._files.own_table())

    def _start(self, in_use: contextlib.ExitStack) -> None:
        """The last checks, and only then the first files."""
        config, model, runner, ranks, tally = self.config, self.model, self._runner, self.ranks, self.tally
        batches = ranks.gather((ranks.weight, runner.steps_per_update))
        self._budget = Budget(config, [size for weight, size in batches if weight], tally.budget_steps)
        self.remaining = 1 - self._budget.spent(tally)
        self._schedules = schedule_samples(config) if self.folder else {}  # only such a run can be resumed
        self._reset_environments()
        vars(model)["had_action_masks"] = self.stepper.action_masks is not None
        resumes = self._origin.resumes
        runner_lines = self._files.keep_files_of(runner, resumes) if isinstance(runner, KeepsFiles) else []
        runner_lines = [*getattr(runner, "summary_lines", ()), *runner_lines]
        for extra in self._extras:
            extra.before_files(self)

        warnings = self._origin.differences(model)
        record = run_record(model, self._origin.undone, self._request[-1]) if ranks.rank == 0 and self.folder else None
        self.description = record
        log = self._files.open(record, self._environment.name, self._num_envs, tally.env_steps if resumes else None)
        lines = summary(model, self._environment, self.stepper, self._num_envs, self._budget) + runner_lines
        lines, warnings = lines + self._files.notes, warnings + self._files.warnings()
        for line in lines + self._origin.take_summary(
            config, self.remaining, getattr(runner, "continues_episodes", False)
        ):
            log.log(line)
        for warning in warnings:
            log.log(f"Warning: {warning}", level=logger.WARN)
        in_use.enter_context(reserving(stepper.venv for stepper in self.steppers))
        self._reporter = Reporter(log, tally, self._columns, config)
        self._keep_history()
        self._callbacks.call("on_start", self)
        self._decide_whether_finished()
        self._save(latest=True)

    def _reset_environments(self) -> None:
        loaded = self.model.wrapping.statistics if self._origin.has_weights else {}
        self.resources.enter_context(global_streams_kept())
        seed_global_streams(self._env_seed)
        for stepper in self.steppers:
            stepper.reset(loaded)
            if self._callbacks.has("on_step"):
                stepper.on_step = functools.partial(self._callbacks.call, "on_step", self)

    def _after_update(self) -> None:
        config, tally, seconds_before = self.config, self.tally, self.tally.seconds
        self._files.require_in_place()
        self.model.finish_update()
        for learner in getattr(self.model, "second_networks", {}).values():  # a user's own Model may lack them
            self.record(learner.take_columns())
        self._count()
        self.remaining = 0.0 if self._has_converged else 1 - self._budget.spent(tally)
        ended = range(tally.episodes - tally.new_episodes + 1, tally.episodes + 1)
        self.row_is_due = tally.updates == 1 or config.row_is_due(tally.updates, ended) or not self.remaining
        try:
            self._callbacks.call("on_update", self)
        except (Exception, KeyboardInterrupt):
            self._hold()  # the update itself is finished
            raise
        self._files.require_in_place()
        self._decide_whether_finished()
        for extra in self._extras if self._finished else ():
            extra.before_last_row(self)
        score = self.statistics.get(self.best_column) if self.best_column else None
        if self.row_is_due or self._finished:
            self._history.add(self._reporter.write_row(self.statistics))
        self._files.console.show(self)
        self.statistics = {}
        self._save(
            latest=tally.seconds // config.checkpoint_seconds > seconds_before // config.checkpoint_seconds,
            numbered=bool(config.save_interval) and tally.updates % config.save_interval == 0,
            score=score,
        )
        raise_if_interrupted()

    def _count(self) -> None:
        ranks, counts = self.ranks, self._runner.take_counts()
        if self._files.monitor_files is not None:
            self._files.monitor_files.write(counts.episodes)
        report = RankReport(ranks.weight > 0, counts, self._take_seconds())
        self.tally.add(ranks.gather(report), report.trains, self.config.budget_is_shared)
        self.tally.updates += self._joined_updates - 1
        if ranks.size > 1 and self.tally.updates % _UPDATES_BETWEEN_COMPARISONS == 0:
            ranks.require_identical(self.model.theta, "The weights")
        for episode in counts.episodes:
            self._callbacks.call("on_episode", self, episode)

    def _decide_whether_finished(self) -> None:
        stopped = self._any_callbacks and any(self.ranks.gather(self._callbacks.stop_requested))
        self._finished = stopped or not self.remaining

    def _save(self, *, latest: bool, numbered: bool = False, score: float | None = None) -> None:
        """Keep the present state for a signal, and write what is due. If anything is, every rank must call it."""
        checkpointer, latest = self._files.checkpointer, latest or numbered or self._finished

        def write() -> None:
            if checkpointer is not None:
                checkpointer.save(latest=latest, numbered=numbered, score=score)
                for extra in self._extras if latest else ():
                    extra.after_checkpoint(self)

        self._hold()
        if latest or score is not None:
            self.ranks.from_first(write)
        if latest:
            # Last, so that a kill leaves a replay that lacks steps, and doubles none.
            self._files.save_rank_files(whole=self._finished)

    def _hold(self) -> None:
        with deferring():  # a signal must find both at the same update
            self._files.mark_rank_files()
            if self._files.checkpointer is not None:
                self._files.checkpointer.hold(self._snapshot())

    def _snapshot(self) -> dict[str, Tree]:
        run = {
            "schedules": self._schedules,
            "ranks": self.ranks.size,
            "remaining": self.remaining,
            "finished": self._finished,
            "time": time.time(),
            "undone": self._origin.undone,
            "tally": self.tally.state(),
            "runner": self._runner.state(),
            "callbacks": self._callbacks.state(),
        }
        return self.model.state() | {"run": run}


def _first_environment_seed(seed: int, rank: int, updates: int, as_original: bool) -> int:
    """That of this rank's first copy, which the others count up from. It changes at a resume, or episodes recur."""
    if as_original:
        first = int(generator(seed, "environments", updates).integers(2**30)) if updates else seed
        return first + SEEDS_PER_RANK * rank
    return int(generator(seed, "environments", updates, rank).integers(2**20, 2**30))  # clear of evaluation's seeds


def fit_variant(
    config_class: type[RunConfig],
    model_class: Callable[..., _Model],
    runner_class: Callable[[Stepper, _Model], Any],
    network: NetworkLike,
    env: EnvLike,
    settings: Mapping[str, Any],
) -> _Model:
    """Train with any algorithm's parts, or with your own subclasses of them. The Model's class chooses the loop."""
    with Training(config_class, network, env, settings) as run:
        model = model_class(run.spaces, run.config, run.ranks)
        _train(model, runner_class(run.stepper, model), run)
    return model


@functools.singledispatch
def _train(model: Model, runner: Any, run: Training[RunConfig]) -> None:
    for progress in run.updates(model, runner):
        run.record(model.update(runner.run(progress), progress))


def loop_for(model_class: type[Model]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make the decorated `train(model, runner, run)` the loop of this Model and of its subclasses.

    A Model without one collects a batch and updates on it in turn.
    """
    return _train.register(model_class)
