"""What a study trains, and how it reads a run's score."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines._commands.sweep.plan import Job, without_secret
from baselines._commands.tune.space import choices
from baselines.common._plotting.runs import Run
from baselines.common._plotting.scores import NO_COLUMN, Score, final_score
from baselines.common.errors import UsageError

STAGES = 5  # evaluations in a run, unless eval_interval says otherwise
_SEEDS_APART = 1000
_FIRST_SEEDS = {"trials": 100_000_000, "finalists": 300_000_000, "fresh": 400_000_000}


@dataclasses.dataclass(frozen=True)
class Task:
    """All that must stay the same while a study goes on."""

    flags: dict[str, str | None]
    space: dict[str, str]
    metric: str
    minimize: bool
    interval: int | None  # steps between the points at which trials are compared

    def recorded(self) -> dict[str, Any]:
        """Its fields, without secrets."""
        flags = {name: text and without_secret(name, text) for name, text in self.flags.items()}
        space = {name: without_secret(name, text) for name, text in self.space.items()}
        return vars(self) | {"flags": flags, "space": space}

    def job(self, out: Path, phase: str, name: str, number: int, values: Mapping[str, str]) -> Job:
        """A run with these values. No two phases share a seed."""
        seed = _FIRST_SEEDS[phase] + _SEEDS_APART * number
        given = {each: choices(each, self.space[each]).get(value, value) for each, value in values.items()}
        flags = self.flags | given | {"seed": str(seed), "resume": None}
        return Job(((phase, name),), seed, flags, out / phase / name / ("" if phase == "trials" else f"seed-{seed}"))

    def scores_by_stage(self, path: Path) -> dict[int, float]:
        """The first score at or after each multiple of the interval, from the log so far."""
        found: dict[int, float] = {}
        for steps, score in self._points(path) if self.interval else ():
            found.setdefault(int(steps // (self.interval or 1)), score)
        return {stage: score for stage, score in found.items() if stage}

    def score(self, path: Path) -> Score:
        """Of a run that has ended, in whatever way."""
        if (score := final_score(Run(path), self.metric)).reason.startswith(NO_COLUMN) and Run(path).finished:
            raise UsageError(f"{path} {score.reason}. Change --metric and --out.")
        return score

    def _points(self, path: Path) -> list[tuple[float, float]]:
        with warnings.catch_warnings(action="ignore"):  # of a row that is being written
            progress = Run(path).progress
        if progress is None or self.metric not in progress or progress[self.metric].dtype.kind not in "iuf":
            return []
        return [row for row in zip(progress["env_steps"], progress[self.metric], strict=True) if math.isfinite(row[1])]
