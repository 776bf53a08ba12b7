"""The entries of `info` that the library reads or writes, kept apart from a user's keys of the same names."""

import numbers
from typing import Any, SupportsFloat

import numpy as np

Info = dict[str, Any]

AGENT_SCORES = "TeamEnv.scores"  # each agent's score and length so far
LIFE_LOST = "EpisodicLifeEnv.life_lost"
LOST_LIFE = {"life_lost": True, LIFE_LOST: True}  # the first is for users, who may also write it themselves
_SPARE_RAW_REWARD = "RewardWrapper.raw_reward"  # for where a user's entry has the plain name


class _RawReward(float):
    """Its type tells the library's info["raw_reward"] from a user's."""

    __slots__ = ()


def raw_reward(reward: SupportsFloat, info: Info) -> float:
    """A step's reward from before any `RewardWrapper` changed it."""
    raw = info.get("raw_reward", reward)
    return float(raw if raw is reward or type(raw) is _RawReward else info.get(_SPARE_RAW_REWARD, reward))


def has_raw_reward(info: Info) -> bool:
    """Whether the library has changed this step's reward."""
    return type(info.get("raw_reward")) is _RawReward or _SPARE_RAW_REWARD in info


def with_raw_reward(info: Info, raw: float) -> Info:
    """A copy of `info` that holds this raw reward."""
    is_free = "raw_reward" not in info or type(info["raw_reward"]) is _RawReward
    return {**info, "raw_reward" if is_free else _SPARE_RAW_REWARD: _RawReward(raw)}


def as_number(value: Any) -> float | None:
    """The one number that a value is or holds, or else None."""
    is_scalar = isinstance(value, numbers.Real) or (isinstance(value, np.ndarray | np.bool_) and value.size == 1)
    return float(np.ravel(value)[0]) if is_scalar and np.asarray(value).dtype.kind in "biuf" else None


def has_report(info: Info) -> bool:
    """Whether info["episode"] reports a score, and is not, say, the episode's number."""
    return isinstance(report := info.get("episode"), dict) and as_number(report.get("r")) is not None


def kept(value: Any) -> Any:
    """A copy of the arrays and plain containers in a value, which an environment may go on to change in place."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {key: kept(entry) for key, entry in value.items()}
    return type(value)(map(kept, value)) if type(value) in (list, tuple) else value


def kept_info(info: Info, ended: bool = False) -> Info:
    """A copy of `info`, with its arrays and its mask. At an ending, which a reset follows at once, of all it holds."""
    copy = dict(info)
    for key, value in info.items():
        if ended or type(value) is np.ndarray or key == "action_mask":
            copy[key] = kept(value)
    return copy
