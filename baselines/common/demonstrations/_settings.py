"""How a run names its demonstrations."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from baselines.common.demonstrations._checked import Demonstrations, read_demonstrations
from baselines.common.errors import UsageError
from baselines.common.policy_model import wrapper_normalizes
from baselines.common.settings.config import OTHER_BUDGETS
from baselines.common.settings.fields import Settings, setting
from baselines.common.stepper import Stepper

_BUDGETS = ("total_timesteps", *OTHER_BUDGETS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemonstrationSettings(Settings):
    """A part of the Config of any algorithm that can learn from demonstrations."""

    demonstrations: str | Iterable[Any] | None = setting(
        None,
        "Episodes to learn from: a file of record or of the original, a Minari dataset, or arrays.",
        aliases=["expert_path"],
        may_change=True,  # the file may move, and its content is compared
    )
    demonstrated_episodes: int | None = setting(
        None, "How many of them to use, from the first on. None: all.", minimum=1
    )


class RunDemonstrations:
    """Those that a run's settings name, checked against its environments, as a part of a Runner's state."""

    def __init__(self, config: Any, stepper: Stepper) -> None:
        self._checksum: int | None = None
        self.summary: list[str] = []
        # A run that only builds or loads a model needs none.
        if config.demonstrations is not None or any(getattr(config, name) for name in _BUDGETS):
            self.steps = demonstrations_for(config, stepper)
            self._checksum, self.summary = self.steps.checksum, [self.steps.describe()]

    def state(self) -> int | None:
        return self._checksum

    def restore(self, state: int | None) -> None:
        if None not in (state, self._checksum) and state != self._checksum:
            raise UsageError("Cannot resume: the demonstrations are not the ones that this run began with.")


def demonstrations_for(config: DemonstrationSettings, stepper: Stepper) -> Demonstrations:
    """Read those that the settings name, for the stepper's environments."""
    if config.demonstrations is None:
        raise UsageError("This algorithm needs --demonstrations=FILE. python -m baselines.record makes one.")
    if "observations" in wrapper_normalizes(stepper.venv):
        raise UsageError(
            "VecNormalize or NormalizeObservation would not normalise the demonstrations. Remove that wrapper, "
            "and set normalize_observations=True."
        )
    return read_demonstrations(config.demonstrations, stepper.spaces, config.demonstrated_episodes)
