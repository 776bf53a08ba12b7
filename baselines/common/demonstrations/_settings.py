"""How a run names its demonstrations."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from baselines.common.demonstrations._checked import read_demonstrations
from baselines.common.errors import UsageError
from baselines.common.policy_model import wrapper_normalizes
from baselines.common.settings.config import OTHER_BUDGETS
from baselines.common.settings.fields import Need, Needs, Settings, setting
from baselines.common.stepper import Stepper, obeys_observed_masks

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

    needs: ClassVar[Needs] = {
        "demonstrated_episodes": Need(
            "without demonstrations. Drop it", lambda config, _: config.demonstrations is not None
        )
    }


class RunDemonstrations:
    """Those of a run, checked against its environments. Their checksum is a part of the Runner's state."""

    def __init__(
        self, stepper: Stepper, config: Any, source: Any, episodes: int | None, allow_fewer: bool = False
    ) -> None:
        self._checksum, self.summary = 0, list[str]()  # which stay so without a source
        if source is None:
            return
        if "observations" in wrapper_normalizes(stepper.venv):
            raise UsageError(
                "VecNormalize or NormalizeObservation would not normalise the demonstrations. Remove that wrapper, "
                "and set normalize_observations=True."
            )
        self.steps = read_demonstrations(source, stepper.spaces, episodes, allow_fewer=allow_fewer)
        spec = getattr(stepper.venv, "spec", None)
        frames = getattr(spec, "max_episode_steps", None) or 0  # an id's limit lies beneath the frame skip
        limit = config.max_episode_steps or math.ceil(frames / (config.frame_skip or 1))
        self.steps.match_environment(getattr(spec, "id", None), limit)
        if obeys_observed_masks(stepper.spaces, config):
            self.steps.use_observed_masks()
        self._checksum, self.summary = self.steps.checksum, [self.steps.describe()]

    @classmethod
    def required(cls, stepper: Stepper, config: Any) -> Self:
        """For an algorithm that learns from nothing else. A run that only builds or loads a model needs none."""
        if config.demonstrations is None and any(getattr(config, name) for name in _BUDGETS):
            raise UsageError("This algorithm needs --demonstrations=FILE. python -m baselines.record makes one.")
        return cls(stepper, config, config.demonstrations, config.demonstrated_episodes)

    def state(self) -> int:
        return self._checksum

    def restore(self, state: int | None) -> None:
        """None stands for a checkpoint that holds no checksum."""
        if state not in (None, self._checksum):
            raise UsageError(
                "Cannot resume: the demonstrations are not the ones that this run began with. Give the same ones, or "
                "none if it had none, or start a new run from its weights with load_path."
            )
