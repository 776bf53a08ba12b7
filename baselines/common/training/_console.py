"""What a run shows on stdout: nothing, one live line, or the log's tables."""

import contextlib
import math
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from baselines.common._resolution.saved import SavedRun
from baselines.common._system.terminal import watched_columns
from baselines.common.logger import HumanOutputFormat, Logger, SeqWriter, configured, format_names
from baselines.common.settings.config import RunConfig
from baselines.common.training._run import RunState

_QUIET, _LIVE, _TABLES = range(3)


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
        from baselines.common._plotting.scores import EVALUATION, MEANINGS, TRAINING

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
