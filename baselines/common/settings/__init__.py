"""Declaring and checking the settings of a run."""

from baselines.common.settings._groups import LEVEL_LIMIT, PROCGEN_SETTINGS, EnvironmentSettings

__all__: list[str] = []
