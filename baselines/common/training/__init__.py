"""What every run needs around its algorithm: settings, seeds, ranks, environments, budget, logs and checkpoints."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, Self, TypeVar, cast

from threadpoolctl import threadpool_limits

from baselines.common import logger
from baselines.common._checkpoints import Checkpoint
from baselines.common._files import require_writable
from baselines.common._random_streams import SEEDS_PER_RANK, generator, global_streams_kept, seed_global_streams
from baselines.common._records import environment_record
from baselines.common._resolution import ConfigType, source_of, suited_to, with_default_network, without_unused
from baselines.common._signals import raise_if_interrupted, raising_on_signals
from baselines.common.callbacks import CallbackList
from baselines.common.demonstrations import NoEnvironment, read_without_environment
from baselines.common.environments import (
    EnvLike,
    EnvSource,
    VecGame,
    open_environment,
    require_own_streams,
    reserving,
    wrapper_normalizes,
)
from baselines.common.errors import UsageError
from baselines.common.evaluation import require_levels, require_unseen
from baselines.common.math_util import excess_cost
from baselines.common.models import NetworkLike
from baselines.common.protocols import KeepsFiles, Model, Progress, Runner
from baselines.common.ranks import Ranks
from baselines.common.self_play import SelfPlay, fixed_opponent
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper
from baselines.common.training._evaluation import CheckpointVideos, PeriodicEvaluation, record_training, run_level_test
from baselines.common.training._original_calls import (
    EachIteration,
    LocalsCallback,
    episode_columns,
    fit_settings,
    require_one_limit,
)
from baselines.common.training._outputs import (
    Best,
    Checkpointer,
    MonitorFiles,
    RunDirectory,
    default_directory,
    run_record,
    save_beside_earlier,
)
from baselines.common.training._reporting import Columns, Console, History, LiveCurves, Reporter, summary
from baselines.common.training._run import Budget, RankReport, RunState, Tally
from baselines.common.training._start import StartingPoint, schedule_samples, settings_of_all_ranks
from baselines.common.training.diagnosis import diagnostic_callbacks
from baselines.common.wrappers import keyword_names

__all__ = ["Progress", "Tally", "Training", "fit_variant", "loop_for"]

_UPDATES_BETWEEN_COMPARISONS = 20
_SEEDS_APART = 2**64  # so that no copy is built from the seed of another run's copy
_Model = TypeVar("_Model", bound=Model)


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
        env: EnvLike | None,
        settings: Mapping[str, Any],
        columns: Columns | None = None,
    ) -> None:
        super().__init__(Ranks.join(settings.get("comm")))
        self._request, self._columns = (config_class, network, env, settings), columns
        self._has_converged, self._finished, self._joined_updates = False, False, 1
        self._directory: RunDirectory | None = None
        self._callers_logger: logger.Logger | None = None
        self._monitor_files: MonitorFiles | None = None
        self._videos: CheckpointVideos | None = None
        self._self_play: SelfPlay | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self.resources)
            self.resources.enter_context(raising_on_signals())
            self.resources.enter_context(self.ranks.failing_together())
            self._open(*self._request)
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.resources.__exit__(*exception)

    def open_stepper(self) -> Stepper:
        """More environments like the first, which the run resets, watches and closes too. Call it before `updates`."""
        # Environments are numbered through all steppers, which gives each its own seed and monitor file.
        config, index, spacing = self.config, self._num_envs, 1 if self.config.as_original else _SEEDS_APART
        building_seed = self._seed + (SEEDS_PER_RANK * self.ranks.rank + index) * spacing  # which outlasts a resume
        seeds = {"seed": self._env_seed + index, "building_seed": building_seed, "spacing": spacing}
        if config.films_training:  # only here, so that a resume may change what is recorded
            config = dataclasses.replace(config, env_kwargs=self.source.rendering_kwargs(config.env_kwargs))
        source, data = self.source, None
        spaces: Any = self._origin.spaces()
        if source.kind == "none" and config.is_offline:
            data = None if spaces else read_without_environment(config)
            source = EnvSource.of(NoEnvironment(data.spaces if data else spaces))
        self._environment = open_environment(source, config, cores=self.ranks.host.cores, **seeds)
        self.resources.callback(self._environment.close)
        venv, narrowed = self._environment.venv, spaces and self._origin.checkpoint.get("keeps_to_data")
        config = config.for_environment(getattr(venv, "spec", None), venv.num_envs)
        stepper = Stepper(venv, config, spaces.action if narrowed else None)
        stepper.demonstrations = data
        self.steppers += [] if config.is_offline else [stepper]
        return stepper

    def updates(self, model: Model, runner: Runner, columns: Columns | None = None) -> Iterator[Progress]:
        """Yield once for each update, and log, save and call the callbacks between them. Every rank gets as many.

        `columns` adds the algorithm's own names for the run's counters to each row.
        """
        self.model, self._runner, self._columns = model, runner, columns or self._columns
        self.resources.callback(model.finish_training)
        if self.source.kind != "none":
            model.wrapping = self.stepper.wrapping
        vars(model)["keeps_to_data"] = self.stepper.demonstrations is not None  # or a checkpoint will say
        model.start_training(self.stepper.venv)
        model.env_record = environment_record(self.source)
        if self._origin.restore(model, runner, self.tally, self._callbacks):
            self._skip_training()
            return
        self._prepare()
        self._start_writing()
        training = self.resources.enter_context(contextlib.ExitStack())
        training.enter_context(reserving(stepper.venv for stepper in self.steppers))
        self._callbacks.call("on_start", self)
        self._decide_whether_finished()
        self._save(latest=True)
        training.enter_context(self._console.showing_progress(self))
        self._take_seconds()
        while not self._finished:
            yield Progress(self.tally.updates + 1, self.remaining, self.tally.env_steps)
            self._after_update()
        training.close()
        if self.config.test:
            run_level_test(self)
        self._callbacks.call("on_end", self)
        self._console.finish(self)

    def finish_early(self) -> None:
        """End the run after the present update, as if its budget were spent. Every rank must call it."""
        self._has_converged = True

    def _join_updates(self, progress: Progress, most: int) -> list[Progress]:
        """The present update, and those after it that nothing is due before. The run counts them all as taken."""
        config, tally, steps = self.config, dataclasses.replace(self.tally), self._runner.steps_per_update or 0
        logs_by_count = type(config).row_is_due is RunConfig.row_is_due
        is_foreseeable = logs_by_count and not (config.callbacks or config.max_episodes or config.max_seconds)
        updates = [progress]
        while is_foreseeable and len(updates) < most:
            tally.updates += 1
            tally.env_steps += steps
            tally.budget_steps += steps
            remaining = self._budget.remaining(tally)
            logs = tally.updates == 1 or config.row_is_due(tally.updates, range(0)) or not remaining
            saves = config.save_interval and tally.updates % config.save_interval == 0
            evaluates = config.eval_interval and tally.env_steps % config.eval_interval < steps
            if logs or saves or evaluates:
                break
            updates.append(Progress(tally.updates + 1, remaining, tally.env_steps))
        self._joined_updates = len(updates)
        return updates

    @property
    def _num_envs(self) -> int:
        return sum(stepper.num_envs for stepper in self.steppers)

    def _open(
        self, config_class: type[ConfigType], network: NetworkLike, env: EnvLike | None, given: Mapping[str, Any]
    ) -> None:
        """Settle the settings and open the environments. Nothing is written."""
        ranks, source = self.ranks, source_of(env, given)
        early = "log_path", "load_path", "resume", "vecnormalize_path", "channels_first"
        paths = RunConfig(**{name: given[name] for name in early if name in given})
        self._choose_directory(paths := settings_of_all_ranks(paths, ranks))
        self._origin = StartingPoint(paths, self._directory, ranks)
        self.config = config = settings_of_all_ranks(self._origin.settings(config_class, network, source, given), ranks)
        self.source, ranks.weight = source.under(vars(config)), config.mpi_rank_weight
        if not any(ranks.gather(ranks.weight)):
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would learn. Raise it on one.")
        self._any_callbacks, self._console = any(ranks.gather(bool(config.callbacks))), Console(config, ranks.rank)
        config.checked_formats(None if self._callers_logger else config.log_path, ranks.rank)
        if save_path := config.save_path:
            ranks.from_first(lambda: require_writable(save_path, "save_path"))
        if config.test:
            require_levels(self.source, "test")
            require_unseen(config.level_splits())

        self._seed = self._origin.seed if config.seed is None else config.seed
        self._env_seed = _first_environment_seed(self._seed, ranks.rank, self._origin.updates, config.as_original)
        self.resources.enter_context(threadpool_limits(ranks.host.cores))
        self.stepper = self.open_stepper()
        config = dataclasses.replace(config, seed=self._seed, num_env=self.stepper.num_envs)
        if isinstance(self.stepper.venv, VecGame) and config.opponent is None:
            config = dataclasses.replace(config, opponent="self")
        if data := self.stepper.demonstrations:  # so that another table is read in the same order
            config = dataclasses.replace(config, demonstration_columns=data.columns)  # type: ignore[call-arg]
        require_own_streams(ranks.gather(self._environment.own_seed))
        self.config = config = self._fitted(config, fmean(ranks.gather(config.num_env or 1)))

        package = config_class.__module__.removeprefix("baselines.").partition(".")[0].strip("_")
        self._name = f"{package}-{self._environment.name}"
        saves_by_time = config.checkpoint_seconds != RunConfig.checkpoint_seconds
        if (saves_by_time or config.save_interval or config.eval_interval) and not (ranks.rank or self._directory):
            self._directory = self.resources.enter_context(RunDirectory(default_directory(self._name)))
        self.folder = self._directory.path if self._directory else None
        # The callbacks that add to a row come before the user's, and the one that draws it comes after.
        curves = [LiveCurves] if config.plot_curves else []
        diagnostics = [] if config.is_offline else diagnostic_callbacks(self.spaces)
        self._callbacks = CallbackList([*diagnostics, *config.callbacks, *curves])

    def _choose_directory(self, paths: RunConfig) -> None:
        """A logger that the caller has configured serves, with its folder, unless `log_path` names another."""
        callers = logger.configured()
        callers_path = callers.get_dir() if callers else None
        path = paths.log_path or callers_path
        self._directory = self.resources.enter_context(RunDirectory(path)) if path else None
        is_same = self._directory and callers_path and Path(callers_path).resolve() == self._directory.path.resolve()
        self._callers_logger = callers if is_same or not paths.log_path else None
        if paths.resume and self.ranks.from_first(lambda: bool(self._callers_logger or not paths.log_path)):
            raise UsageError("resume needs log_path, and not a logger configured on it, which starts its files afresh.")

    def _fitted(self, config: ConfigType, num_envs: float) -> ConfigType:
        """The settings as they apply in the environments, which are open by now."""
        origin, spaces = self._origin, self.spaces
        self._unfitted = config = config.for_environment(getattr(self.stepper.venv, "spec", None), num_envs)
        chosen = origin.chosen(config)
        if config.preset != "none" and not origin.resumes:
            settled = chosen | origin.recalled
            # A preset does not normalise a second time.
            normalized = {f"normalize_{name}" for name in wrapper_normalizes(self.stepper.venv)}
            yielding: dict[str, Any] = dict.fromkeys(normalized - settled, False)
            config = dataclasses.replace(suited_to(config, spaces, num_envs, settled), **yielding)
        config = with_default_network(config, spaces)
        if not config.as_original:
            config = without_unused(config, spaces, chosen)
            config = config if origin.resumes else config.fitted(chosen, num_envs)
        return config

    def _skip_training(self) -> None:
        """For a resumed run that has finished already. It may have been killed during its test."""
        self._keep_history()
        logger.get_current().log(f"The run in {self.config.log_path} is finished. Raise its budget to go on.")
        if path := self.config.save_path:
            self.ranks.from_first(lambda: save_beside_earlier(Path(path), self._origin.checkpoint))
        if self.config.test:
            run_level_test(self, unless_done=True)

    def _keep_history(self) -> None:
        config, folder = self.config, None if self._callers_logger or self.ranks.rank else self.folder
        has_table = config.log_path and "csv" in config.checked_formats(config.log_path, 0)
        table = folder / "progress.csv" if folder and has_table else None
        self._history = vars(self.model)["_read_history"] = History(table)

    def _prepare(self) -> None:
        """The last checks. Nothing is written yet, so an error here leaves an earlier run in place."""
        config, model, runner, origin = self.config, self.model, self._runner, self._origin
        batches = self.ranks.gather((self.ranks.weight, runner.steps_per_update))
        self._budget = Budget(config, [size for weight, size in batches if weight], self.tally.budget_steps)
        self.remaining = self._budget.remaining(self.tally)
        self._schedules = schedule_samples(config) if self.folder else {}  # only such a run can be resumed
        self._choose_opponents()
        self._reset_environments()
        vars(model)["had_action_masks"] = self.stepper.action_masks is not None
        folder = self._directory.checkpoints if self._directory and origin.resumes else None
        file_lines = runner.begin(folder) if isinstance(runner, KeepsFiles) else []
        self._evaluation = PeriodicEvaluation(self) if config.eval_interval or config.eval_env is not None else None
        self.ranks.from_first(self._prepare_videos)  # on every rank, since their flags may differ
        self._warnings = origin.differences(model)
        self._summary = [
            *summary(self, self._environment, self._num_envs, self._budget, self._unfitted),
            *getattr(runner, "summary_lines", ()),  # a user's own Runner need not have these two
            *file_lines,
            *origin.summary(config, self.remaining, getattr(runner, "continues_episodes", False)),
        ]
        origin.checkpoint = {}  # to free its memory

    def _choose_opponents(self) -> None:
        games, model = [each.venv for each in self.steppers if isinstance(each.venv, VecGame)], cast(Any, self.model)
        if games and self.config.opponent == "self":
            self._self_play = SelfPlay(model, games)
            if self._origin.resumes:
                self._self_play.restore(self._origin.checkpoint["run"]["self_play"])
        elif games:
            opponent = fixed_opponent(self.config.opponent, model, self.resources)
            for game in games:
                game.opponents = [opponent]

    def _reset_environments(self) -> None:
        loaded = self.model.wrapping.statistics if self._origin.checkpoint else {}
        self.resources.enter_context(global_streams_kept())
        seed_global_streams(self._env_seed)
        for stepper in self.steppers:
            stepper.reset(loaded)
            if self._callbacks.has("on_step"):
                stepper.on_step = functools.partial(self._callbacks.call, "on_step", self)

    def _prepare_videos(self) -> None:
        if self.config.films_training:
            record_training(self)
        if self.config.save_video_checkpoints:
            self._videos = CheckpointVideos(self)

    def _start_writing(self) -> None:
        """Take the directory over, open the log and the monitor files, and print the summary."""
        config, directory, rank, resumes = self.config, self._directory, self.ranks.rank, self._origin.resumes
        keeps_logs = self._callers_logger is not None
        moved_to = self.ranks.from_first(lambda: directory and directory.take_over(resumes, keeps_logs))
        if directory and rank > 0:
            directory.take_over_own_disk(rank, resumes, keeps_logs)
        log = self._callers_logger or self._open_logger()
        self.resources.enter_context(self._console.filtering(log))
        if directory and rank == 0:
            if resumes:
                directory.retire_final_results(self.tally.env_steps)
            self.description = run_record(self.model, self._origin.undone, self._request[-1])
            directory.write_config(self.description)
        if directory and not (keeps_logs and log.get_dir()):
            log.log(f"Logging to {log.get_dir()}" if config.log_path else f"Checkpoints go to {directory.checkpoints}")
        if directory and not directory.has_callers_monitors():
            name, keywords = self._environment.name, keyword_names(config.info_keywords)
            self._monitor_files = MonitorFiles(directory.path, rank, self._num_envs, name, keywords, append=resumes)
        self._checkpointer = Checkpointer(self, directory, self._runner, self._name)
        self.resources.enter_context(self._checkpointer.saving_if_cut_short())
        if moved_to:
            log.log(f"The earlier run in this folder is now in {moved_to}. To continue a run, add --resume.")
        for line in self._summary:
            log.log(line)
        for warning in self._warnings:
            log.log(f"Warning: {warning}", level=logger.WARN)
        self._reporter = Reporter(log, self, self._columns)
        self._keep_history()

    def _open_logger(self) -> logger.Logger:
        log = self.config.open_logger(self.config.log_path, self.ranks.rank, append=self._origin.resumes)
        self.resources.callback(log.close)
        self.resources.enter_context(logger.using(log))
        if self._origin.resumes:
            log.rewind(self.tally.env_steps)  # a killed run has logged updates that its checkpoint lacks
        return log

    def _after_update(self) -> None:
        config, tally, seconds_before = self.config, self.tally, self.tally.seconds
        if self._directory:
            self._directory.require_in_place()
        self.model.finish_update()
        for learner in getattr(self.model, "second_networks", {}).values():  # a user's own Model may lack them
            self.record(learner.take_columns())
        if limit := getattr(self.model, "cost_limit", None):
            self.statistics.setdefault("cost_multiplier", limit.multiplier)  # CPO's step has its own
        self._count()
        self.remaining = 0.0 if self._has_converged else self._budget.remaining(tally)
        ended = range(tally.episodes - tally.new_episodes + 1, tally.episodes + 1)
        self.row_is_due = tally.updates == 1 or config.row_is_due(tally.updates, ended) or not self.remaining
        rating = self._self_play.after_update(self) if self._self_play else None
        try:
            if self._evaluation:
                self._evaluation.evaluate_if_due(self, is_last=not self.remaining)
            self._callbacks.call("on_update", self)
            if self._directory:  # again, since an evaluation or a callback can take long
                self._directory.require_in_place()
        except (Exception, KeyboardInterrupt):
            self._checkpointer.hold(self._snapshot)  # the update itself is finished
            raise
        self._decide_whether_finished()
        if self._evaluation and self._finished:  # a callback may have stopped the run
            self._evaluation.evaluate_if_due(self, is_last=True)
        score = self.statistics.get(self._evaluation.best_column) if self._evaluation else None
        if self._self_play and config.best_by == RunConfig.best_by:  # the score against random play soon stops rising
            score = rating
        self.evaluation_row = self.statistics if "eval_eprewmean" in self.statistics else self.evaluation_row
        if self.row_is_due or self._finished:
            self._history.add(self._reporter.write_row(self))
        self._console.show(self)
        self.statistics = {}
        self._save(
            latest=tally.seconds // config.checkpoint_seconds > seconds_before // config.checkpoint_seconds,
            numbered=bool(config.save_interval) and tally.updates % config.save_interval == 0,
            score=score,
        )
        raise_if_interrupted()

    def _count(self) -> None:
        ranks, counts = self.ranks, self._runner.take_counts()
        if self._monitor_files is not None:
            self._monitor_files.write(counts.episodes)
        report = RankReport(ranks.weight > 0, counts, self._take_seconds())
        self.tally.add(ranks.gather(report), report.trains, self.config.budget_is_shared)
        if self.config.is_offline:  # where all ranks take each gradient step together
            self.tally.env_steps = round(self.tally.budget_steps)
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
        latest = latest or numbered or self._finished
        self._checkpointer.hold(self._snapshot)
        if latest or score is not None:
            excess = excess_cost(self.evaluation_row.get("eval_epcostmean"), self.config.limit_on_costs)
            self.ranks.from_first(lambda: self._checkpointer.save(latest, numbered, score, excess))
        if latest:
            self._checkpointer.save_runner_files(whole=self._finished)
            self.ranks.from_first(lambda: self._videos.record(self) if self._videos else None)

    def _snapshot(self) -> Checkpoint:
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
            **({"self_play": self._self_play.state()} if self._self_play else {}),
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
    env: EnvLike | None,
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
