"""Following a training command by its monitor files, which our runs and the peers' write alike."""

import contextlib
import json
import math
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

_POLL_SECONDS = 0.2


class Curve(NamedTuple):
    """One entry for each episode, in the order of their endings."""

    steps: np.ndarray  # of all environments
    seconds: np.ndarray  # since the command was launched
    scores: np.ndarray  # the mean of the last `window` episodes, or NaN until there are that many

    def reaching(self, target: float) -> tuple[float, float]:
        """The steps and seconds until the score first reached the target, or infinity."""
        (places,) = np.nonzero(self.scores >= target)
        return (float(self.steps[places[0]]), float(self.seconds[places[0]])) if len(places) else (math.inf, math.inf)

    def score_at(self, steps: float) -> float:
        """NaN if the run did not get that far."""
        return float(np.interp(steps, self.steps, self.scores, right=math.nan)) if len(self.steps) else math.nan


class _Monitors:
    """Reads only what is new at each call."""

    def __init__(self, folder: Path, launched: float, window: int) -> None:
        self._folder, self._launched, self._window = folder, launched, window
        self._read, self._starts, self._steps, self._rows = {}, {}, {}, []

    def curve(self) -> Curve:
        paths = sorted(self._folder.glob("*monitor.csv"))
        for path in paths:
            self._read_from(path)
        steps, seconds, scores = np.reshape(sorted(self._rows), (-1, 3)).T
        sums, means = np.cumsum(np.r_[0, scores]), np.full(len(scores), math.nan)
        means[self._window - 1 :] = (sums[self._window :] - sums[: -self._window]) / self._window
        return Curve(steps * len(paths), seconds, means)  # the environments step together

    def _read_from(self, path: Path) -> None:
        with path.open("rb") as file:
            file.seek(self._read.get(path, 0))
            text = file.read()
        text = text[: text.rfind(b"\n") + 1]
        self._read[path] = self._read.get(path, 0) + len(text)
        for line in text.decode().splitlines():
            if line.startswith("#"):
                self._starts[path] = json.loads(line[1:])["t_start"] - self._launched
            elif not line.startswith("r,"):
                score, length, seconds = map(float, line.split(",")[:3])
                self._steps[path] = self._steps.get(path, 0) + length
                self._rows.append((self._steps[path], self._starts[path] + seconds, score))


def watch(command, window, is_enough, most_seconds) -> Curve:
    """Run `command(folder)` until `is_enough(curve)`, its own end, or the time limit.

    Time spent waiting for a core does not count against the limit, so curves can be recorded on a busy machine.
    """
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_LOG")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        launched, run = time.time(), Path(folder, "run")
        monitors = _Monitors(run, launched, window)
        process = psutil.Popen(command(run), stdout=subprocess.DEVNULL, stderr=errors, env=variables, process_group=0)
        try:
            while process.poll() is None and not is_enough(monitors.curve()):
                if min(time.time() - launched, sum(process.cpu_times()[:2])) > most_seconds:
                    break
                time.sleep(_POLL_SECONDS)
            if process.returncode:
                errors.seek(0)
                raise SystemExit(f"{' '.join(process.args)} failed:\n{errors.read()}")
            return monitors.curve()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
