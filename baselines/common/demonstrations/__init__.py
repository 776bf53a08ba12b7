"""Episodes that someone else has played, from any of the usual sources."""

from baselines.common.demonstrations._checked import Demonstrations, read_demonstrations
from baselines.common.demonstrations._infos import info_from_json, info_to_json, without_library_entries
from baselines.common.demonstrations._settings import DemonstrationSettings, RunDemonstrations

__all__ = ["DemonstrationSettings", "Demonstrations", "read_demonstrations"]
