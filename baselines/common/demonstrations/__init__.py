"""Episodes that someone else has played, from any of the usual sources."""

from baselines.common.demonstrations._checked import Demonstrations, read_demonstrations
from baselines.common.demonstrations._settings import DemonstrationSettings, RunDemonstrations, demonstrations_for

__all__ = ["DemonstrationSettings", "Demonstrations", "read_demonstrations"]
