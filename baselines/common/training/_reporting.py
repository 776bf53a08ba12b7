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
from baselines.common._records import SavedRun, as_json, missing_object, shown
from baselines.common._resolution import algorithm_name, with_default_network
from baselines.common.environments import OpenEnvironment
from baselines.common.errors import UsageError
from baselines.common.graph.engine import describe_device
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import needs_of
from baselines.common.spaces import is_channel_first
from baselines.common.training._run import Budget, RunState, Tally
from baselines.common.wrappers import keyword_names

if TYPE_CHECKING:
    import pandas

Columns: TypeAlias = Callable[[Tally], Mapping[str, Any]]  # an algorithm's own names for a run's counters
_QUIET, _LIVE, _TABLES = range(3)
_NAMES = {"eprewmean": "Mean return, last 100 episodes", "eval_eprewmean": "Evaluation"}
_OF_SELF_PLAY = ". eprewmean is the score against random play"
_PIXELS = 1000  # across curves.png, at most


def summary(
    run: RunState[RunConfig], environment: OpenEnvironment, num_envs: int, budget: Budget, unfitted: RunConfig
) -> list[str]:
    """The first lines of the log. `unfitted` has the settings before they were fitted to the task and the budget."""
    model, config, ranks = run.model, run.model.config, run.ranks
    parts = optree.tree_leaves(model.spaces.observation_parts)
    network = missing_object(as_json(config.network)) or config.network or "each agent's default"
    network = network if model.layout.size else "none"
    each_rank = " on each rank" if ranks.size > 1 else ""
    normalized = [name for name in ("observations", "rewards") if getattr(config, f"normalize_{name}")]
    copies = f"{environment.name}, {num_envs} {'copy' if num_envs == 1 else 'copies'}{each_rank}"
    if run.source.kind == "none":
        copies = f"none. Observations are {run.spaces.observation}, and actions {run.spaces.action}"
    elif config.is_offline:
        copies = f"{environment.name}, which training does not step"
    opponent = shown(as_json(config.opponent)) + (_OF_SELF_PLAY if config.opponent == "self" else "")
    return [
        f"Algorithm: {algorithm_name(model)}, preset {config.preset}, seed {config.seed}",
        *(f"  For this task and budget, {name}={value}" for name, value in _derived(unfitted, run).items()),
        f"Environment: {copies}",
        *(f"  {note}" for note in environment.notes),
        *(["  Images are read as channels first"] if any(map(is_channel_first, parts)) else []),
        *([f"  Opponent: {opponent}"] if config.opponent else []),
        *(["  Action masks are obeyed"] if run.stepper.action_masks is not None else []),
        f"Network: {network}, {model.layout.size:,} parameters; normalised: {' and '.join(normalized) or 'nothing'}",
        f"Device: {describe_device(model.engine.gpu)}",
        f"Ranks: {ranks.size}; threads{each_rank}: {model.engine.threads}",
        f"Budget: {budget.describe()}",
    ]


def _derived(unfitted: RunConfig, run: RunState[RunConfig]) -> dict[str, object]:
    """The settings and the network's options that the fitting has changed, less those that have no effect."""
    before = with_default_network(unfitted, run.spaces)
    old, new = ({**vars(config), **config.network_kwargs} for config in (before, run.config))
    changed = [name for name, value in new.items() if isinstance(value, int | float | str) and value != old.get(name)]
    needs = needs_of(type(run.config))
    return {name: new[name] for name in changed if name not in needs or needs[name].is_met(run.config, run.spaces)}


def _warn_above_limit(run: RunState[RunConfig]) -> None:
    """The last line of a run that has not been seen to hold its cost_limit."""
    cost, where = run.evaluation_row.get("eval_epcostmean"), "its last evaluation"
    if cost is None:
        cost, where = run.tally.signals.columns(run.config).get("epcostmean", math.nan), "its last training episodes"
    if (limit := run.config.limit_on_costs) is not None and run.tally.updates and not cost <= limit:
        above = f"the run ends above its cost_limit of {limit:g}: the mean cost in {where} is {cost:.5g}."
        unknown = "no episode has ended, so cost_limit has not been applied."
        logger.get_current().log(f"Warning: {unknown if math.isnan(cost) else above}", level=logger.WARN)


class Reporter:
    """Logs the rows of progress.csv, and gives the settings and the graph to the formats that show them."""

    def __init__(self, log: logger.Logger, run: RunState[RunConfig], columns: Columns | None) -> None:
        self._log, self._columns, self._keywords = log, columns, keyword_names(run.config.info_keywords)
        self._unchecked = list(self._keywords)  # until an episode has ended
        # Some columns come only in some rows, and a user's keyword must not fill the gaps.
        evaluates = bool(run.config.eval_interval) or run.config.eval_env is not None
        self._taken = {name for name in self._keywords if evaluates and name.startswith("eval_")}
        self._last_row, self._graph_is_due = (run.tally.env_steps, run.tally.seconds), bool(run.description)
        if record := run.description:
            log.log_config({name: record[name] for name in ("alg", "env", "ranks")} | record["settings"])

    def write_row(self, run: RunState[RunConfig]) -> dict[str, Any]:
        if self._graph_is_due:  # functions are traced at their first use, so before an update the graph is nearly empty
            self._graph_is_due = False
            self._log.log_graph(run.model.engine.graph)
        tally = run.tally
        steps, seconds = tally.env_steps - self._last_row[0], tally.seconds - self._last_row[1]
        self._last_row = tally.env_steps, tally.seconds
        row = {
            "env_steps": tally.env_steps,
            "fps": round(steps / seconds),
            **({"eprewmean": tally.mean_score(), "eplenmean": tally.mean_length()} if run.steppers else {}),
            **tally.apart_columns(),
            **tally.signals.columns(run.config),
            **(self._columns(tally) if self._columns else {}),
            **run.statistics,
        }
        self._taken.update(row)
        extras = tally.mean_extras()
        while tally.recent and self._unchecked:
            if (name := self._unchecked.pop(0)) not in extras:
                self._log.log(f"No episode so far has had info[{name!r}]. Check info_keywords.")
        for name, value in extras.items():
            # An agent's own score and length are for its algorithm to sum up.
            if name in self._keywords or not name.endswith(("/r", "/l")):
                row[f"info/{name}" if name in self._taken else name] = value
        self._log.logkvs(row)
        return self._log.dumpkvs()


class History:
    """`model.history`: the run's progress.csv, which spans a resume, or else the rows in memory."""

    def __init__(self, table: Path | None) -> None:
        self._table, self._rows = table, list[dict[str, Any]]()
        self._version = self._version_on_disk()

    def add(self, row: Mapping[str, Any]) -> None:
        """Call it once the row is logged."""
        self._rows += [] if self._table else [dict(sorted(row.items()))]
        self._version = self._version_on_disk()

    def __call__(self) -> "pandas.DataFrame":
        import pandas

        if self._version_on_disk() != self._version:
            raise UsageError(f"{self._table} has changed since this model's run. Read it with logger.read_csv.")
        return logger.read_csv(self._table) if self._table and self._version[0] else pandas.DataFrame(self._rows)

    def _version_on_disk(self) -> tuple[int, int]:
        status = self._table.stat() if self._table and self._table.exists() else None
        return (status.st_size, status.st_mtime_ns) if status else (0, 0)


class _Messages(logger.SeqWriter):
    """stdout without the tables."""

    def __init__(self, output: logger.HumanOutputFormat, only_warnings: bool) -> None:
        self._output, self._only_warnings = output, only_warnings

    def writeseq(self, seq: Iterable[str]) -> None:
        if (text := " ".join(seq)).startswith("Warning:") or not self._only_warnings:
            self._output.writeseq([text])


class Console:
    """The progress bar and the closing lines, on rank 0."""

    def __init__(self, config: RunConfig, rank: int) -> None:
        self._is_first, self._columns = rank == 0, watched_columns() if rank == 0 else None
        # A script that set up its own logger has chosen its output.
        is_ours = logger.configured() is None and "stdout" in logger.format_names(None, 0)
        usual = _LIVE if self._columns and is_ours else _TABLES
        self._level = usual if config.verbose is None else config.verbose
        self._is_live = self._is_first and self._level == _LIVE
        self._bar: tqdm | None = None
        if self._is_live:
            print("Starting ...", flush=True)

    @contextlib.contextmanager
    def filtering(self, log: logger.Logger) -> Iterator[None]:
        """In this block, the logger prints only what the level asks for. Its files get everything."""
        outputs = log.output_formats
        log.output_formats = [
            _Messages(output, self._level == _QUIET)
            if self._level < _TABLES and isinstance(output, logger.HumanOutputFormat) and output._is_stdout
            else output
            for output in outputs
        ]
        try:
            yield
        finally:
            log.output_formats = outputs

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
        if self._bar is None or self._bar.disable:
            return
        evaluated = f"evaluation {run.evaluation_row['eval_eprewmean']:.5g}, " if run.evaluation_row else ""
        tally, score = run.tally, run.tally.mean_score()
        speed = (tally.env_steps - self._first[0]) / (tally.seconds - self._first[1])
        scored = ("no episode yet" if run.steppers else "offline") if math.isnan(score) else f"score {score:.5g}"
        self._bar.desc = f"{tally.env_steps:,} steps, {scored}, {evaluated}{speed:,.0f}/s, "
        self._bar.update(1 - run.remaining - self._bar.n)

    def finish(self, run: RunState[RunConfig]) -> None:
        if self._is_live:
            print(*_closing_lines(run), sep="\n", flush=True)
        _warn_above_limit(run)


def _closing_lines(run: RunState[RunConfig]) -> Iterator[str]:
    from baselines.common._runs import EVALUATION, MEANINGS, TRAINING

    tally = run.tally
    yield f"Trained for {tally.env_steps:,} steps, in {tqdm.format_interval(tally.seconds)}."
    if row := run.evaluation_row:
        remark = f", of whose episodes {cut} were cut at eval_max_steps" if (cut := row.get("eval_unfinished")) else ""
        yield f"Score: {row[EVALUATION]:.5g}, the {MEANINGS[EVALUATION]}{remark}"
    elif tally.recent:
        yield f"Score: {tally.mean_score():.5g}, the {MEANINGS[TRAINING]} ({len(tally.recent)} of them)"
    if run.folder is not None:
        yield f"Checkpoint: {run.folder / 'checkpoints' / 'latest'}"
        yield f"Next: python -m {shlex.join(_next_command(run, str(run.folder)))}"


def _next_command(run: RunState[RunConfig], folder: str) -> list[str]:
    if run.source.kind == "none" and isinstance(log := getattr(run.config, "demonstrations", None), str):
        return ["baselines.evaluate", folder, f"--demonstrations={log}", "--deterministic"]
    if run.source.kind != "id" or callable(run.config.network):
        return ["baselines.results_plotter", "--dirs", folder, "--out", "curves.pdf"]
    return ["baselines.evaluate", folder, *SavedRun.of(run.model.state(), folder).flags_to_play()]


class LiveCurves:
    """Draws curves.png on rank 0, at most every `seconds` and for at most `share` of the time, and at the end."""

    def __init__(self, seconds: float = 10.0, share: float = 0.01) -> None:
        self._seconds, self._share, self._due = seconds, share, time.monotonic() + seconds
        self._points: dict[str, list[tuple[float, float]]] = {name: [] for name in _NAMES.values()}
        self._has_warned = False

    def on_start(self, run: RunState[RunConfig]) -> None:
        for output in logger.get_current().output_formats if run.tally.updates else ():
            if isinstance(output, logger.CSVOutputFormat):  # which has just read the rows from before the resume
                earlier = output.table().numbers(["env_steps", *_NAMES])
                for column in _NAMES:
                    for steps, value in zip(earlier["env_steps"], earlier[column], strict=True):
                        self._add(column, steps, value)

    def on_update(self, run: RunState[RunConfig]) -> None:
        if run.tally.new_episodes:
            self._add("eprewmean", run.tally.env_steps, run.tally.mean_score())
        self._add("eval_eprewmean", run.tally.env_steps, run.statistics.get("eval_eprewmean", math.nan))
        if (started := time.monotonic()) >= self._due:
            self._draw(run, is_last=False)
            now = time.monotonic()
            self._due = now + max(self._seconds, (now - started) / self._share)

    def on_end(self, run: RunState[RunConfig]) -> None:
        if run.tally.updates:
            self._draw(run, is_last=True)

    def _add(self, column: str, steps: float, value: float) -> None:
        points = self._points[_NAMES[column]]
        if math.isfinite(steps + value):
            if len(points) > 1 and points[-1][0] - points[-2][0] < steps / _PIXELS:
                points.pop()  # it shared a pixel with the one before, and a long run's picture must stay cheap
            points.append((steps, value))

    def _draw(self, run: RunState[RunConfig], is_last: bool) -> None:
        log = logger.get_current()
        if not ((record := run.description) and (directory := log.get_dir())):
            return
        from baselines.common._curves import picture_of_run

        env = f" on {record['env']}" if isinstance(record["env"], str) else ""
        try:
            image = picture_of_run(f"{record['alg']}{env}, seed {run.config.seed}", self._points, run.tally.env_steps)
            with replacing(Path(directory, "curves.png")) as file:
                image.save(file, "PNG", compress_level=1)
            if is_last:
                log.log_image("curves", image)
        except Exception as error:  # no picture is worth a run
            if not self._has_warned:
                self._has_warned = True
                log.log(f"curves.png is not up to date, and the run goes on: {error}", level=logger.WARN)
