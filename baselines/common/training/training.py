"""The run around an algorithm's loop."""

import contextlib
import dataclasses
import json
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, Self

from threadpoolctl import threadpool_limits

from baselines.common import logger
from baselines.common.checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common.environments import EnvLike
from baselines.common.episodes import keyword_names
from baselines.common.errors import UsageError
from baselines.common.files import replacing, require_writable
from baselines.common.networks import NetworkLike
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.settings.resolution import ConfigType, resolve, with_default_network
from baselines.common.stepper import Stepper
from baselines.common.training.budget import Budget, Progress
from baselines.common.training.monitor_files import MonitorFiles
from baselines.common.training.provenance import run_record
from baselines.common.training.reporting import Columns, Reporter, progress_bar, summary
from baselines.common.training.steppers import Steppers
from baselines.common.training.tally import RankReport, Tally

_SEEDS_PER_RANK = 10_000  # the original's spacing of environment seeds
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
        self._request = config_class, network, env, settings
        self._env, self._columns = env, columns
        self._statistics: dict[str, Any] = {}
        self._only_counted: Stepper | None = None
        self.tally = Tally()
        self.ranks = Ranks.join(settings.get("comm"))

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as resources:
            self._resources = resources
            resources.enter_context(self.ranks.failing_together())
            self._open()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def record(self, statistics: Mapping[str, Any]) -> None:
        """Add columns to this update's row of the log."""
        self._statistics |= statistics

    def open_stepper(self) -> Stepper:
        """One more stepper like `stepper`, with environments of its own. Call it before `updates`."""
        return self._steppers.open()

    def count_only(self, stepper: Stepper) -> None:
        """Count this stepper alone in the present update, because other threads are driving the rest."""
        self._only_counted = stepper

    def updates(self, model: PolicyModel[Any], runner: Any) -> Iterator[Progress]:
        """Yield once for each update, and log and save between them. Every rank gets the same number."""
        self._model, self._runner = model, runner
        self._resources.callback(model.finish_training)
        config, tally = self.config, self.tally
        budget = self._start()
        reporter = Reporter(self._logger, tally, self._columns, config.info_keywords)
        spent = budget.spent(tally)
        bar = self._resources.enter_context(progress_bar(self.ranks.rank == 0, spent))
        self._clock = time.perf_counter()
        while spent < 1:
            yield Progress(tally.updates + 1, 1 - spent, tally.env_steps)
            self._finish_update()
            spent = budget.spent(tally)
            if tally.updates == 1 or tally.updates % config.log_interval == 0 or spent == 1:
                reporter.write_row(self._statistics)
            self._statistics = {}
            if config.save_interval and tally.updates % config.save_interval == 0:
                self._save(self._checkpoint_path(f"{tally.updates:05}"))
            bar.update(spent - bar.n)
        self._save(self._checkpoint_path("latest"), config.save_path)

    def _open(self) -> None:
        config, ranks = resolve(*self._request), self.ranks
        ranks.weight = config.mpi_rank_weight
        if not any(ranks.gather(ranks.weight)):
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would learn. Raise it on one.")
        # A seed that the caller gave stays; only a missing one is drawn, once for all ranks.
        drawn = ranks.broadcast(secrets.randbelow(2**30))
        seed = drawn if config.seed is None else config.seed
        if save_path := config.save_path:
            ranks.from_first(lambda: require_writable(save_path, "save_path"))
        self._loaded = ranks.from_first(lambda: read_checkpoint(config.load_path) if config.load_path else None)
        self._resources.enter_context(threadpool_limits(ranks.host.cores))
        env_seed = seed + _SEEDS_PER_RANK * ranks.rank
        self._steppers = Steppers(self._env, config, env_seed, ranks.host.cores)
        self._resources.callback(self._steppers.close)
        self.stepper = self._steppers.open()
        self._environment = self._steppers.environments[0]
        self.spaces = self.stepper.spaces
        config = dataclasses.replace(config, seed=seed, num_env=self.stepper.num_envs)
        self.config: ConfigType = with_default_network(config, self.spaces)

    def _start(self) -> Budget:
        """The last checks, and only then the first files."""
        model, ranks = self._model, self.ranks
        if self._loaded is not None:
            model.restore_weights(self._loaded)
        self._loaded = None
        model.theta = ranks.broadcast(model.theta)
        batches = ranks.gather((ranks.weight, getattr(self._runner, "steps_per_update", None)))
        budget = Budget(self.config, [size for weight, size in batches if weight])
        self._steppers.reset()
        self._open_logs()
        for line in summary(model, self._environment, self.stepper, self._steppers.num_envs, budget):
            self._logger.log(line)
        return budget

    def _open_logs(self) -> None:
        config, rank = self.config, self.ranks.rank
        callers_logger = None if config.log_path else logger.configured()
        self._logger = callers_logger or logger.make_logger(config.log_path, rank=rank)
        if callers_logger is None:
            self._resources.callback(self._logger.close)
            self._resources.enter_context(logger.using(self._logger))
        directory = self._logger.get_dir()
        self._directory = Path(directory) if directory else None
        self._monitor_files = None
        if self._directory is None:
            return
        if callers_logger is None:
            self._logger.log("Logging to", directory)
        keywords = keyword_names(config.info_keywords)
        self._monitor_files = MonitorFiles(
            self._directory, rank, self._steppers.num_envs, self._environment.name, keywords
        )
        self._resources.callback(self._monitor_files.close)
        if rank == 0:
            with replacing(self._directory / "config.json") as file:
                file.write(json.dumps(run_record(self._model, self._env), indent=2).encode())

    def _finish_update(self) -> None:
        ranks = self.ranks
        self._model.finish_update()
        steps, episodes = self._steppers.take(self._only_counted)
        self._only_counted = None
        if self._monitor_files is not None:
            self._monitor_files.write(episodes)
        now = time.perf_counter()
        report = RankReport(ranks.weight > 0, self.stepper.num_envs, steps, episodes, now - self._clock)
        self._clock = now
        self.tally.add(ranks.gather(report), report.trains, self.config.budget_is_shared)
        if ranks.size > 1 and self.tally.updates % _UPDATES_BETWEEN_COMPARISONS == 0:
            ranks.require_identical(self._model.theta, "The weights")

    def _checkpoint_path(self, name: str) -> Path | None:
        return self._directory / "checkpoints" / name if self._directory else None

    def _save(self, *paths: str | Path | None) -> None:
        def write() -> None:
            for path in filter(None, paths):
                run = {"tally": self.tally.state(), "runner": self._runner.state()}
                write_checkpoint(path, self._model.state() | {"run": run})

        self.ranks.from_first(write)
