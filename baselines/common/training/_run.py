"""A run as its callbacks see it."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from baselines.common._resolution.settings import ConfigType
from baselines.common.callbacks import Callback
from baselines.common.environments import EnvSource
from baselines.common.protocols import Model
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper
from baselines.common.training._tally import Tally

_Config_co = TypeVar("_Config_co", bound=RunConfig, covariant=True)


class RunState(Generic[_Config_co]):
    """The state of a run. `Training` fills it in and moves it on."""

    config: _Config_co
    source: EnvSource  # what the user gave as `env`
    steppers: list[Stepper]  # one as a rule
    model: Model
    folder: Path | None  # the run directory
    remaining: float  # the share of the budget that is left
    row_is_due: bool  # whether the settings ask for the present update's row
    best_column: str | None = None  # a row that has this column is logged, and its best value keeps `best`

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.tally = ranks, Tally()
        self.statistics: dict[str, Any] = {}  # the present update's columns
        self.resources = contextlib.ExitStack()  # closed as the run ends, however it ends
        self._clock = 0.0

    @property
    def stepper(self) -> Stepper:
        """This rank's training environments."""
        return self.steppers[0]

    @property
    def spaces(self) -> Spaces:
        """Those of the training environments."""
        return self.stepper.spaces

    def record(self, statistics: Mapping[str, Any]) -> None:
        """Add columns to this update's row of the log."""
        self.statistics |= statistics

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Keep work that is not training from lowering `fps`, and from shortening a run that has `max_seconds`."""
        started = time.perf_counter()
        yield
        self._clock += time.perf_counter() - started

    def _take_seconds(self) -> float:
        started, self._clock = self._clock, time.perf_counter()
        return self._clock - started


class Extra(Callback):
    """A callback of the library's own, which has more hooks."""

    def before_environments(self, config: ConfigType, source: EnvSource) -> ConfigType:
        """Refuse what cannot work, and return the settings to open the training environments with."""
        return config

    def before_files(self, run: RunState[RunConfig]) -> None:
        """The environments are reset and nothing is written yet, so an error here leaves an earlier run in place."""

    def before_last_row(self, run: RunState[RunConfig]) -> None:
        """In the last update, also of a run that a callback has stopped, after every `on_update`."""

    def after_checkpoint(self, run: RunState[RunConfig]) -> None:
        """On rank 0 alone, after it has written `latest`."""

    def when_finished_already(self, run: RunState[RunConfig]) -> None:
        """In place of all later hooks, if the resumed run has nothing left to train."""
