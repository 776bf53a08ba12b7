"""What a run shows and logs: its summary, its rows, its progress bar and curves.png."""

import contextlib
import math
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import optree
from tqdm import tqdm

from baselines.common import logger
from baselines.common._files import replacing
from baselines.common._machine import watched_columns
from baselines.common._records import SavedRun, as_json, missing_object
from baselines.common._resolution import algorithm_name
from baselines.common.callbacks import Callback
from baselines.common.environments import OpenEnvironment
from baselines.common.errors import UsageError
from baselines.common.graph.engine import describe_device
from baselines.common.logger import (
    WARN,
    CSVOutputFormat,
    HumanOutputFormat,
    Logger,
    SeqWriter,
    configured,
    format_names,
    get_current,
)
from baselines.common.protocols import Model
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import is_channel_first
from baselines.common.stepper import Stepper
from baselines.common.training._run import Budget, RunState, Tally
from baselines.common.wrappers import keyword_names

if TYPE_CHECKING:
    import pandas
    from PIL.Image import Image

Columns: TypeAlias = Callable[[Tally], Mapping[str, Any]]  # an algorithm's own names for a run's counters
_QUIET, _LIVE, _TABLES = range(3)
_NAMES = {"eprewmean": "Mean return, last 100 episodes", "eval_eprewmean": "Evaluation"}
_MOST_POINTS = 1000


def summary(model: Model, environment: OpenEnvironment, stepper: Stepper, num_envs: int, budget: Budget) -> list[str]:
    config, ranks = model.config, model.ranks
    parts = optree.tree_leaves(model.spaces.observation_parts)
    network = (
        (missing_object(as_json(config.network)) or config.network or "each agent's default")
        if model.layout.size
        else "none"
    )
    each_rank = " on each rank" if ranks.size > 1 else ""
    normalized = [name for name in ("observations", "rewards") if getattr(config, f"normalize_{name}")]
    return [
        f"Algorithm: {algorithm_name(model)}, preset {config.preset}, seed {config.seed}",
        f"Environment: {environment.name}, {num_envs} {'copy' if num_envs == 1 else 'copies'}{each_rank}",
        *(f"  {note}" for note in environment.notes),
        *(["  Images are read as channels first"] if any(map(is_channel_first, parts)) else []),
        *(["  Action masks are obeyed"] if stepper.action_masks is not None else []),
        f"Network: {network}, {model.layout.size:,} parameters; normalised: {' and '.join(normalized) or 'nothing'}",
        f"Device: {describe_device(model.engine.gpu)}",
        f"Ranks: {ranks.size}; threads{each_rank}: {ranks.host.cores}",
        f"Budget: {budget.describe()}",
    ]


class Reporter:
    def __init__(self, logger: Logger, tally: Tally, columns: Columns | None, config: RunConfig) -> None:
        self._logger, self._tally, self._columns, self._config = logger, tally, columns, config
        self._keywords = self._unseen_keywords = keyword_names(config.info_keywords)
        # Some columns come only in some rows, and a user's keyword must not fill the gaps.
        evaluates = bool(config.eval_interval) or config.eval_env is not None
        self._taken = {name for name in self._keywords if evaluates and name.startswith("eval_")}
        self._last_row = tally.env_steps, tally.seconds

    def write_row(self, statistics: Mapping[str, Any]) -> dict[str, Any]:
        tally = self._tally
        steps, seconds = tally.env_steps - self._last_row[0], tally.seconds - self._last_row[1]
        self._last_row = tally.env_steps, tally.seconds
        # An agent's own score and length are for its algorithm to sum up.
        extras = {
            name: value
            for name, value in tally.mean_extras().items()
            if name in self._keywords or not name.endswith(("/r", "/l"))
        }
        if tally.recent:
            for name in self._unseen_keywords:
                if name not in extras:
                    self._logger.log(f"No episode so far has had info[{name!r}]. Check info_keywords.")
            self._unseen_keywords = []
        row = {
            "env_steps": tally.env_steps,
            "fps": round(steps / seconds),
            "eprewmean": tally.mean_score(),
            "eplenmean": tally.mean_length(),
            **tally.apart_columns(),
            **tally.signals.columns(self._config),
            **(self._columns(tally) if self._columns else {}),
            **statistics,
        }
        self._taken.update(row)
        self._logger.logkvs(row | {"info/" * (name in self._taken) + name: value for name, value in extras.items()})
        return self._logger.dumpkvs()


class History:
    """It keeps them in memory only if the run writes no progress.csv, which also has those from before a resume."""

    def __init__(self, table: Path | None) -> None:
        self._table, self._stamp = table, self._stamp_of(table)
        self._rows: list[dict[str, Any]] = []

    def add(self, row: Mapping[str, Any]) -> None:
        """Once the row is logged."""
        if self._table is None:
            self._rows.append(dict(sorted(row.items())))
        self._stamp = self._stamp_of(self._table)

    def __call__(self) -> "pandas.DataFrame":
        import pandas

        if self._table is None or not (self._stamp and self._stamp[0]):
            return pandas.DataFrame(self._rows)
        if self._stamp_of(self._table) != self._stamp:
            raise UsageError(f"{self._table} has changed since this model's run. Read it with logger.read_csv.")
        return logger.read_csv(self._table)

    @staticmethod
    def _stamp_of(table: Path | None) -> tuple[int, int] | None:
        return (status.st_size, status.st_mtime_ns) if table and table.exists() and (status := table.stat()) else None


class _Messages(SeqWriter):
    """stdout without the tables."""

    def __init__(self, output: HumanOutputFormat, only_warnings: bool) -> None:
        self._output, self._only_warnings = output, only_warnings

    def writeseq(self, seq: Iterable[str]) -> None:
        if (text := " ".join(seq)).startswith("Warning:") or not self._only_warnings:
            self._output.writeseq([text])


class Console:
    """On ranks other than 0 it does nothing."""

    def __init__(self, config: RunConfig, rank: int) -> None:
        self._is_first, self._columns = rank == 0, watched_columns() if rank == 0 else None
        # A script that set up its own logger has chosen its output.
        is_ours = configured() is None and "stdout" in format_names(None, 0)
        usual = _LIVE if self._columns and is_ours else _TABLES
        self._level = usual if config.verbose is None else config.verbose
        self._is_live = self._is_first and self._level == _LIVE
        self._bar: tqdm | None = None
        self._evaluation: dict[str, float] = {}  # the row of the latest one
        if self._is_live:
            print("Starting ...", flush=True)

    @contextlib.contextmanager
    def filtering(self, log: Logger) -> Iterator[None]:
        """In this block, the logger prints only what the level asks for. Its files get everything."""
        originals = {
            index: output
            for index, output in enumerate(log.output_formats)
            if self._level < _TABLES and isinstance(output, HumanOutputFormat) and output._is_stdout
        }
        for index, output in originals.items():
            log.output_formats[index] = _Messages(output, self._level == _QUIET)
        try:
            yield
        finally:
            for index, output in originals.items():
                log.output_formats[index] = output

    @contextlib.contextmanager
    def showing_progress(self, run: RunState[RunConfig]) -> Iterator[None]:
        """Beside tables, the line is on stderr, if that is a terminal."""
        is_shown = self._is_live or (self._is_first and self._level == _TABLES and sys.stderr.isatty())
        layout = "{percentage:3.0f}% |{bar}| {desc}{remaining} left"
        # With a size of its own, since tqdm shows nothing on a terminal that reports none.
        place = {"file": sys.stdout, "ncols": (self._columns or 100) - 1, "nrows": 24} if self._is_live else {}
        self._first = run.tally.env_steps, run.tally.seconds
        options = {"leave": False, "disable": not is_shown, "mininterval": 0.25, "miniters": 0, "smoothing": 0.1}
        with tqdm(total=1.0, initial=1 - run.remaining, bar_format=layout, **options | place) as self._bar:
            yield

    def show(self, run: RunState[RunConfig]) -> None:
        """After an update, while `run.statistics` has its columns."""
        if "eval_eprewmean" in run.statistics:
            self._evaluation = run.statistics
        if self._bar is None or self._bar.disable:
            return
        evaluated = f"evaluation {self._evaluation['eval_eprewmean']:.5g}, " if self._evaluation else ""
        tally, score = run.tally, run.tally.mean_score()
        speed = (tally.env_steps - self._first[0]) / (tally.seconds - self._first[1])
        scored = "no episode yet" if math.isnan(score) else f"score {score:.5g}"
        self._bar.desc = f"{tally.env_steps:,} steps, {scored}, {evaluated}{speed:,.0f}/s, "
        self._bar.update(1 - run.remaining - self._bar.n)

    def finish(self, run: RunState[RunConfig]) -> None:
        """The score, the checkpoint, and what to do next."""
        if not self._is_live:
            return
        from baselines.common._runs import EVALUATION, MEANINGS, TRAINING

        tally = run.tally
        lines = [f"Trained for {tally.env_steps:,} steps, in {tqdm.format_interval(tally.seconds)}."]
        if self._evaluation:
            cut = self._evaluation.get("eval_unfinished")
            remark = f", of whose episodes {cut} were cut at eval_max_steps" if cut else ""
            lines.append(f"Score: {self._evaluation[EVALUATION]:.5g}, the {MEANINGS[EVALUATION]}{remark}")
        elif tally.recent:
            lines.append(f"Score: {tally.mean_score():.5g}, the {MEANINGS[TRAINING]} ({len(tally.recent)} of them)")
        if run.folder is not None:
            lines += [f"Checkpoint: {run.folder / 'checkpoints' / 'latest'}", f"Next: {_next_step(run, run.folder)}"]
        print(*lines, sep="\n", flush=True)


def _next_step(run: RunState[RunConfig], folder: Path) -> str:
    if run.source.kind != "id" or callable(run.config.network):
        return shlex.join(["python", "-m", "baselines.results_plotter", "--dirs", str(folder), "--out", "curves.pdf"])
    words = SavedRun.of(run.model.state(), folder).flags_to_play()
    return shlex.join(["python", "-m", "baselines.evaluate", str(folder), *words])


class _Trace:
    """Evenly thinned points, so that a picture costs the same however long the run is."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, float]] = []
        self._newest: list[tuple[float, float]] = []
        self._stride, self._count = 1, 0

    def add(self, x: float, y: float) -> None:
        if not (math.isfinite(x) and math.isfinite(y)):
            return
        self._newest = [(x, y)]
        if self._count % self._stride == 0:
            self._kept.append(self._newest.pop())
            if len(self._kept) > _MOST_POINTS:
                self._kept, self._stride = self._kept[::2], self._stride * 2
        self._count += 1

    def points(self) -> list[tuple[float, float]]:
        return self._kept + self._newest


class LiveCurves(Callback):
    """Draws curves.png on rank 0, at most every `seconds` and for at most `share` of the time, and at the end."""

    def __init__(self, seconds: float = 10.0, share: float = 0.01) -> None:
        self._seconds, self._share = seconds, share
        self._path: Path | None = None

    def on_start(self, run: RunState[RunConfig]) -> None:
        if not ((record := run.description) and (directory := get_current().get_dir())):
            return
        self._path = Path(directory, "curves.png").absolute()
        self._traces = {column: _Trace() for column in _NAMES}
        self._due, self._warned = time.monotonic() + self._seconds, False
        env = f" on {record['env']}" if isinstance(record["env"], str) else ""
        self._title = f"{record['alg']}{env}, seed {run.config.seed}"
        with self._surviving():
            if run.tally.updates:
                self._recall()
            else:
                self._path.unlink(missing_ok=True)  # it shows an earlier run

    def on_update(self, run: RunState[RunConfig]) -> None:
        if self._path is None:
            return
        if run.tally.new_episodes:
            self._traces["eprewmean"].add(run.tally.env_steps, run.tally.mean_score())
        if "eval_eprewmean" in run.statistics:
            self._traces["eval_eprewmean"].add(run.tally.env_steps, run.statistics["eval_eprewmean"])
        if (started := time.monotonic()) >= self._due:
            with self._surviving():
                self._draw(self._path, run)
            now = time.monotonic()
            self._due = now + max(self._seconds, (now - started) / self._share)

    def on_end(self, run: RunState[RunConfig]) -> None:
        if self._path is not None and run.tally.updates:
            with self._surviving():
                get_current().log_image("curves", self._draw(self._path, run))

    def _recall(self) -> None:
        """Add the stretch before a resume. The logger has just read it, so the file is not read again."""
        for output in get_current().output_formats:
            if isinstance(output, CSVOutputFormat):
                earlier = output.table().numbers(["env_steps", *_NAMES])
                for column, trace in self._traces.items():
                    for steps, value in zip(earlier["env_steps"], earlier[column], strict=True):
                        trace.add(steps, value)

    def _draw(self, path: Path, run: RunState[RunConfig]) -> "Image":
        from baselines.common._curves import picture_of_run

        traces = {_NAMES[column]: trace.points() for column, trace in self._traces.items()}
        image = picture_of_run(self._title, traces, run.tally.env_steps)
        with replacing(path) as file:
            image.save(file, "PNG", compress_level=1)
        return image

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no picture is worth a run
            if not self._warned:
                self._warned = True
                get_current().log(f"curves.png is not up to date, and the run goes on: {error}", level=WARN)


class DescribeRun(Callback):
    """Hands the run's settings and graph to the log formats that show them."""

    _graph_is_due = False

    def on_start(self, run: RunState[RunConfig]) -> None:
        if record := run.description:
            get_current().log_config({name: record[name] for name in ("alg", "env", "ranks")} | record["settings"])
            self._graph_is_due = True

    def on_update(self, run: RunState[RunConfig]) -> None:
        # Functions are traced at their first use, so before an update the graph is nearly empty.
        if self._graph_is_due:
            self._graph_is_due = False
            get_current().log_graph(run.model.engine.graph)
