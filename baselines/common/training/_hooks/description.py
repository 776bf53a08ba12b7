"""A run's settings and graph, for the formats that show them."""

import json
from pathlib import Path
from typing import Any

from baselines.common.callbacks import Callback
from baselines.common.logger import get_current


class DescribeRun(Callback):
    def __init__(self) -> None:
        self._graph_is_due = False

    def on_start(self, run: Any) -> None:
        directory = get_current().get_dir()
        if run.ranks.rank == 0 and directory:
            record = json.loads(Path(directory, "config.json").read_bytes())
            get_current().log_config({name: record[name] for name in ("alg", "env", "ranks")} | record["settings"])
            self._graph_is_due = True

    def on_update(self, run: Any) -> None:
        # Functions are traced at their first use, so before an update the graph is nearly empty.
        if self._graph_is_due:
            self._graph_is_due = False
            get_current().log_graph(run.model.engine.graph)
