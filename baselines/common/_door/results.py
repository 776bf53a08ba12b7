"""What `step` and `reset` return, apart from the observations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baselines.common._door.faults import RESET_MEND, STEP_MEND, EnvironmentOutputError, miscounted, shown
from baselines.common._door.infos import Info
from baselines.common.math_util import Tree

Step = tuple[Any, float, bool, bool, Info]  # observation, reward, terminated, truncated, info
StepResult = tuple[Tree, np.ndarray, np.ndarray, list[Info]]  # observations, rewards [N], dones [N], infos

# These stay as they are, since a wrapper's arithmetic on them would round differently after a conversion.
_NUMBERS = frozenset({float, int, np.float64, np.float32, np.float16, np.int64, np.int32})
_FLAGS = frozenset({bool, np.bool_})
_BATCH_MEND = (
    "A VecEnv returns (observations, rewards, dones, infos), with a number, a boolean and a dict for each "
    "environment. A vector with Gymnasium's five values must inherit from gymnasium.vector.VectorEnv."
)


def checked_step(result: Any) -> Step:
    """One environment's step, with a number, two booleans and a dict after the observation."""
    if not isinstance(result, (tuple, list)):
        raise EnvironmentOutputError("step() of", f"returned {shown(result)}", STEP_MEND)
    if len(result) != 5:
        raise miscounted(len(result))
    observation, reward, terminated, truncated, info = result
    if type(reward) in _NUMBERS and type(terminated) in _FLAGS and type(truncated) in _FLAGS and type(info) is dict:
        return observation, reward, terminated, truncated, info
    flags = checked_flag(terminated, "terminated"), checked_flag(truncated, "truncated")
    return observation, checked_reward(reward), *flags, _checked_info(info)


def checked_reset(result: object) -> tuple[Any, Info]:
    """One environment's observation and info."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvironmentOutputError(
            "reset() of", f"did not return (observation, info) but {shown(result)}", RESET_MEND
        )
    return result[0], _checked_info(result[1])


def checked_batch(result: Any, count: int) -> StepResult:
    """A VecEnv's step, with rewards and dones in new arrays."""
    if not isinstance(result, (tuple, list)) or len(result) != 4:
        given = f"{len(result)} values in place of 4" if isinstance(result, tuple | list) else shown(result)
        raise EnvironmentOutputError("step() of", f"returned {given}", _BATCH_MEND)
    observations, rewards, dones, infos = result
    if not (type(rewards) is np.ndarray and rewards.shape == (count,) and rewards.dtype.kind == "f"):
        rewards = np.array(_each(checked_reward, rewards, count, "rewards"), float)
    if not (type(dones) is np.ndarray and dones.shape == (count,) and dones.dtype.kind == "b"):
        dones = np.array(_each(checked_flag, dones, count, "dones"))
    if not (type(infos) is list and len(infos) == count and set(map(type, infos)) == {dict}):
        infos = _each(_checked_info, infos, count, "infos")
    return observations, rewards.copy(), dones.copy(), infos


def checked_reward(reward: Any) -> float:
    """A reward as a number, which an array or list of one is too."""
    if (number := _single(reward)) is None:
        mend = "Return one number. If there are several objectives, add them up with weights."
        raise EnvironmentOutputError("The reward from", f"is {_described(reward)}", mend)
    return reward if type(reward) in _NUMBERS else number


def checked_flag(flag: object, name: str = "done") -> bool:
    """An ending's flag as a boolean."""
    if flag is not None and ((number := _single(flag)) is None or not (number >= 0 and number.is_integer())):
        raise EnvironmentOutputError(f"The flag {name} from", f"is {_described(flag)}", "Return True or False.")
    return bool(_single(flag))


def _checked_info(info: object) -> Info:
    if not isinstance(info, Mapping):
        raise EnvironmentOutputError("The info from", f"is {shown(info)}", "Return a dict, which may be empty: {}.")
    return info if isinstance(info, dict) else dict(info)


def _single(value: Any) -> float | None:
    try:
        value = np.asarray(value).item() if isinstance(value, list | tuple | np.ndarray) else value
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        return None


def _described(value: object) -> str:
    return f"{shown(value)}, of shape {value.shape}" if isinstance(value, np.ndarray) else shown(value)


def _each(check: Callable[[Any], object], values: Any, count: int, name: str) -> list[Any]:
    if isinstance(values, Mapping) or not hasattr(values, "__len__") or len(values) != count:
        raise EnvironmentOutputError(f"The {name} from", f"are {shown(values)} for a batch of {count}", _BATCH_MEND)
    checked: list[Any] = []
    try:
        for value in values:
            checked.append(check(value))
    except EnvironmentOutputError as error:
        error.index = len(checked)
        raise
    return checked
