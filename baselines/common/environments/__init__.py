"""Turning an id, a factory or a ready-made environment into the VecEnv that a run steps."""

from baselines.common.environments._ids import (
    ATARI_FAMILIES,
    ResolvedId,
    family_of,
    make_from_spec,
    portable,
    resolve_id,
)
from baselines.common.environments._in_use import reserving, share_environments
from baselines.common.environments._opening import (
    OpenEnvironment,
    is_bookkeeping,
    open_environment,
    require_own_streams,
)
from baselines.common.environments._preprocessing import make_game
from baselines.common.environments._source import EnvLike, EnvSource
from baselines.common.environments._teams import TeamEnv, is_module_id, is_standard_team
from baselines.common.environments._wrapping import KINDS, Rows, Statistics, Wrapping, pooled, wrapper_normalizes
from baselines.common.settings import EnvironmentSettings

__all__ = ["EnvLike", "EnvironmentSettings", "open_environment"]
