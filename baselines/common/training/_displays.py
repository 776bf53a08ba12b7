"""What a run shows of itself: curves.png, and its settings and graph in the dashboards."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.common._system.files import replacing
from baselines.common.callbacks import Callback
from baselines.common.logger import WARN, CSVOutputFormat, get_current
from baselines.common.settings.config import RunConfig
from baselines.common.training._run import RunState

if TYPE_CHECKING:
    from PIL.Image import Image

_NAMES = {"eprewmean": "Mean return, last 100 episodes", "eval_eprewmean": "Evaluation"}
_MOST_POINTS = 1000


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
        directory = get_current().get_dir()
        self._path = Path(directory, "curves.png").absolute() if directory and run.ranks.rank == 0 else None
        if self._path is None:
            return
        self._traces = {column: _Trace() for column in _NAMES}
        self._due, self._warned, self._title = time.monotonic() + self._seconds, False, ""
        with self._surviving():
            record = json.loads(self._path.with_name("config.json").read_bytes())
            env = f" on {record['env']}" if isinstance(record["env"], str) else ""
            self._title = f"{record['alg']}{env}, seed {run.config.seed}"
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
        from baselines.common._plotting.figures import picture_of_run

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
        if run.ranks.rank == 0 and run.folder is not None:
            record = json.loads((run.folder / "config.json").read_bytes())
            get_current().log_config({name: record[name] for name in ("alg", "env", "ranks")} | record["settings"])
            self._graph_is_due = True

    def on_update(self, run: RunState[RunConfig]) -> None:
        # Functions are traced at their first use, so before an update the graph is nearly empty.
        if self._graph_is_due:
            self._graph_is_due = False
            get_current().log_graph(run.model.engine.graph)
