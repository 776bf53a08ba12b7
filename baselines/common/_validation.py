"""Checking what an environment returns. What is unambiguous is converted, the rest refused."""

import contextlib
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

Info = dict[str, Any]
Step = tuple[Any, float, bool, bool, Info]  # observation, reward, terminated, truncated, info
StepResult = tuple[Tree, np.ndarray, np.ndarray, list[Info]]  # observations, rewards, dones, infos
Checker = Callable[[Any], Tree]

# The keys of `info` that the library reads back. "life_lost" and "raw_reward" are only for users,
# whose environments may also write entries of those names.
AGENT_SCORES = "TeamEnv.scores"  # each agent's score and length so far
LABELS = "VecGame.labels"  # for the episode that has ended
RAW_REWARD = "RewardWrapper.raw_reward"
LIFE_LOST = "EpisodicLifeEnv.life_lost"
LOST_LIFE = {"life_lost": True, LIFE_LOST: True}

# These are not converted, since a wrapper's arithmetic on them would then round differently.
_NUMBERS = frozenset({float, int, np.float64, np.float32, np.float16, np.int64, np.int32})
_FLAGS = frozenset({bool, np.bool_})
_FIX_SPACE = "Make observation_space describe what reset() and step() return."


class EnvironmentOutputError(UsageError):
    """An environment returned invalid data. A VecEnv fills in `index`, and a Stepper `step`."""

    step: int | None = None

    def __init__(self, subject: str, problem: str, advice: str, index: int | None = None) -> None:
        super().__init__(subject, problem, advice)
        self.index = index

    def __str__(self) -> str:
        subject, problem, advice = self.args
        source = "an environment" if self.index is None else f"environment {self.index}"
        when = "" if self.step is None else f" at its step {self.step}"
        return f"{subject} {source} {problem}{when}. {advice}"


@contextlib.contextmanager
def in_environment(index: int) -> Iterator[None]:
    """Have any EnvironmentOutputError from this block name the environment `index`."""
    try:
        yield
    except EnvironmentOutputError as error:
        error.index = index
        raise


def _shown(value: object) -> str:
    text = " ".join(reprlib.repr(value.tolist() if hasattr(value, "tolist") else value).split())
    return f"{text}, of shape {value.shape}" if isinstance(value, np.ndarray) else text


def raw_reward(reward: SupportsFloat, info: Info) -> float:
    """A step's reward from before any `RewardWrapper` changed it."""
    return float(info.get(RAW_REWARD, reward))


def with_raw_reward(info: Info, reward: SupportsFloat) -> Info:
    """A copy of `info` that keeps this reward, unless it holds one from further inside."""
    raw = raw_reward(reward, info)
    return {"raw_reward": raw, **info, RAW_REWARD: raw}


def as_number(value: Any) -> float | None:
    """The one number that a value is or holds, or else None."""
    if isinstance(value, np.ndarray):
        return float(value.item()) if value.size == 1 and value.dtype.kind in "biuf" else None
    return float(value) if isinstance(value, (float, int, np.floating, np.integer, np.bool_)) else None


def has_report(info: Info) -> bool:
    """Whether info["episode"] reports a score, and is not, say, the episode's number."""
    return isinstance(report := info.get("episode"), dict) and as_number(report.get("r")) is not None


def copied(value: Any) -> Any:
    """A copy of a value's arrays and plain containers, which an environment may reuse."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {key: copied(entry) for key, entry in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple) else value


def copied_info(info: Info, ended: bool = False) -> Info:
    """A copy of `info` with its arrays and its mask, or if a reset follows, with all it holds."""
    copy = dict(info)
    for key, value in info.items():
        if ended or type(value) is np.ndarray or key == "action_mask":
            copy[key] = copied(value)
    return copy


def checked_step(result: Any) -> Step:
    """One environment's step, with a number, two booleans and a dict after the observation."""
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        advice = "Return (observation, reward, terminated, truncated, info)."
        raise EnvironmentOutputError("step() of", f"returned {_shown(result)}", advice) from None
    if type(terminated) in _FLAGS and type(truncated) in _FLAGS and type(reward) in _NUMBERS and type(info) is dict:
        return result
    flags = checked_flag(terminated, "terminated"), checked_flag(truncated, "truncated")
    return observation, checked_reward(reward), *flags, _checked_info(info)


def checked_reset(result: Any) -> tuple[Any, Info]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], (dict, Mapping))):
        advice = "Return (observation, info). For gym's old API, do not inherit from gymnasium.Env."
        raise EnvironmentOutputError("reset() of", f"returned {_shown(result)}", advice)
    return result


def checked_batch(result: Any, count: int) -> StepResult:
    """A VecEnv's step, with rewards and dones in new arrays of float64 and bool."""
    observations, rewards, dones, infos = result
    if not (type(rewards) is np.ndarray and rewards.shape == (count,) and rewards.dtype.kind == "f"):
        rewards = np.array(_each(checked_reward, rewards, count, "rewards"), float)
    if not (type(dones) is np.ndarray and dones.shape == (count,) and dones.dtype.kind == "b"):
        dones = np.array(_each(checked_flag, dones, count, "dones"))
    if not (type(infos) is list and len(infos) == count and set(map(type, infos)) == {dict}):
        infos = _each(_checked_info, infos, count, "infos")
    return observations, rewards.astype(float), dones.copy(), infos


def checked_reward(reward: Any) -> float:
    """A reward as a number, which an array or list of one is too."""
    if (number := _single(reward)) is None:
        advice = "Return one number. If there are several objectives, add them up with weights."
        raise EnvironmentOutputError("The reward from", f"is {_shown(reward)}", advice)
    return reward if type(reward) in _NUMBERS else number


def checked_flag(flag: object, name: str = "done") -> bool:
    """`terminated`, `truncated` or `done` as a boolean."""
    number = 0.0 if flag is None else _single(flag)
    if number is None or not (number >= 0 and number.is_integer()):
        raise EnvironmentOutputError(f"The flag {name} from", f"is {_shown(flag)}", "Return a bool.")
    return bool(number)


def _checked_info(info: object) -> Info:
    if not isinstance(info, Mapping):
        raise EnvironmentOutputError("The info from", f"is {_shown(info)}", "Return a dict.")
    return info if isinstance(info, dict) else dict(info)


def _single(value: Any) -> float | None:
    try:
        value = np.asarray(value).item() if isinstance(value, list | tuple | np.ndarray) else value
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        return None


def _each(check: Callable[[Any], object], values: Any, count: int, name: str) -> list[Any]:
    if isinstance(values, Mapping) or not hasattr(values, "__len__") or len(values) != count:
        advice = f"Return one for each of the {count} environments."
        raise EnvironmentOutputError(f"The {name} from", f"are {_shown(values)}", advice)
    checked: list[Any] = []
    try:
        for value in values:
            checked.append(check(value))
    except EnvironmentOutputError as error:
        error.index = len(checked)
        raise
    return checked


def checker(
    space: Space, count: int | None = None, model_dtype: Callable[[Space], type] | None = None, part: str = ""
) -> Checker:
    """A function that checks an observation, or a batch of `count`, and gives it as arrays.

    It does not copy. With `model_dtype` the arrays are for a model, which also needs each category
    in its range. A Box's bounds never matter.
    """
    if not isinstance(space, Dict | Tuple):
        return _array_checker(space, count, model_dtype, f"The observation{part} from")
    is_tuple = isinstance(space, Tuple)
    spaces: Any = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    checkers = {key: checker(each, count, model_dtype, f"{part}[{key!r}]") for key, each in spaces}

    def check(value: Any) -> Tree:
        try:
            parts = {key: value[key] for key in checkers}
        except (LookupError, TypeError, ValueError):
            parts = None
        if parts is None or (is_tuple and len(value) != len(parts)):
            advice = f"Its space has the parts {list(checkers)}. {_FIX_SPACE}"
            raise EnvironmentOutputError(f"The observation{part} from", f"is {_shown(value)}", advice)
        checked = {key: checkers[key](each) for key, each in parts.items()}
        return tuple(checked.values()) if is_tuple else checked

    return check


def _array_checker(space: Any, count: int | None, model_dtype: Callable[[Space], type] | None, subject: str) -> Checker:
    shape = space.shape if count is None else (count, *space.shape)
    dtype = np.dtype(model_dtype(space) if model_dtype else space.dtype)
    limits = categories(space) if model_dtype else None

    def refuse(array: np.ndarray, faults: np.ndarray) -> None:
        if np.count_nonzero(faults):
            place = np.argwhere(faults)[0].tolist()
            index, entry = (None, place) if count is None else (place[0], place[1:])
            problem = f"holds {array[tuple(place)]!s}{f' in its entry {entry}' if entry else ''}"
            raise EnvironmentOutputError(subject, problem, f"{space} cannot hold that. {_FIX_SPACE}", index)

    def check(value: Any) -> np.ndarray:
        if type(value) is not np.ndarray or value.shape != shape:
            value = _reshaped(value, shape, subject)
        if value.dtype != dtype:
            given = value if value.dtype.kind in "biuf" else _reshaped(value, shape, subject)
            if dtype.kind == "f":
                value = given.astype(dtype)
            else:
                with np.errstate(invalid="ignore"):
                    value = given.astype(dtype)
                refuse(given, value != given)
        if limits is not None:
            refuse(value, (value < limits[0]) | (value > limits[1]))
        return value

    return check


def _reshaped(value: object, shape: tuple[int, ...], subject: str) -> np.ndarray:
    """An array of numbers of this shape. Axes of length one leave no doubt about an entry's place."""
    try:
        array = np.asarray(value)
        array = np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        array = np.array(None)
    fits = array.shape == shape or array.squeeze().shape == tuple(size for size in shape if size != 1)
    if fits and array.dtype.kind in "biuf":
        return array.reshape(shape)
    raise EnvironmentOutputError(subject, f"is {_shown(value)}", f"Expected numbers of shape {shape}. {_FIX_SPACE}")


def categories(space: Space) -> tuple[Any, Any] | None:
    """The first and last value of each entry, for a discrete space."""
    if isinstance(space, Discrete | MultiDiscrete):
        first = np.asarray(space.start, np.int64)
        return first, first + np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int64) - 1
    return (0, 1) if isinstance(space, MultiBinary) else None


def flat_masks(masks: Any, rows: int, size: int, choice_starts: Sequence[int]) -> np.ndarray:
    """A mask for each of `rows` as new booleans, shaped [rows, size]."""
    if isinstance(masks, tuple) and _is_batched_by_choice(masks, rows, size):
        masks = np.hstack(masks)
    pieces = _pieces(masks)
    flat = pieces[0].ravel() if len(pieces) == 1 else np.concatenate(pieces, axis=None)
    ends = np.cumsum([piece.size for piece in pieces]) % size if len(pieces) > 1 else ()
    are_flags = flat.dtype.kind == "b" or (flat.dtype.kind in "iuf" and (flat >= 0).all())
    if not (are_flags and flat.size == rows * size and set(ends) <= set(choice_starts)):
        sizes = np.diff([*choice_starts, size]).tolist()
        choices = f", flat or as a tuple of arrays with {sizes}" if len(sizes) > 1 else ""
        advice = f"It needs {size} entries{choices}: 1 for an allowed action, and else 0."
        raise EnvironmentOutputError("The action mask of", f"is {_shown(masks)}", advice)
    return flat.astype(bool).reshape(rows, size)


def _is_batched_by_choice(masks: tuple[Any, ...], rows: int, size: int) -> bool:
    """Whether a tuple has an array [rows, n] for each choice, and not a mask for each row."""
    are_batches = all(isinstance(part, np.ndarray) and part.shape[:-1] == (rows,) for part in masks)
    return are_batches and any(part.size != size for part in masks)


def _pieces(masks: Any) -> list[np.ndarray]:
    try:
        array = np.asarray(masks)
        if array.dtype != object or not array.ndim or not array.size:
            return [array]
    except ValueError:  # its parts differ in length
        pass
    return [piece for part in masks for piece in _pieces(part)]
