"""Settings that steer the loop, on which ranks would wait for each other for ever if they differed."""

import dataclasses
from typing import Any

from baselines.common._resolution.settings import ConfigType
from baselines.common.errors import UsageError
from baselines.common.ranks import Ranks
from baselines.common.settings.config import OTHER_BUDGETS

# Scripts often give these to rank 0 alone, which does the saving.
_OF_THE_FIRST = ("save_path", "save_interval", "checkpoint_seconds", "log_interval", "resume")
_OF_ALL = ("total_timesteps", *OTHER_BUDGETS, "eval_interval", "eval_episodes", "test")


def agreed(config: ConfigType, ranks: Ranks) -> ConfigType:
    """Collective."""
    if ranks.size == 1:
        return config
    own = {name: getattr(config, name) for name in (*_OF_THE_FIRST, *_OF_ALL)}
    first, *others = ranks.gather(own | {"eval_env": "unset" if config.eval_env is None else "set"})
    for rank, other in enumerate(others, start=1):
        for name in (*_OF_ALL, "eval_env"):
            if other[name] != first[name]:
                raise UsageError(f"{name} is {first[name]} on rank 0 and {other[name]} on rank {rank}. Give one value.")
    taken: dict[str, Any] = {name: first[name] for name in _OF_THE_FIRST}
    return dataclasses.replace(config, **taken)
