"""Checking all that an environment returns. What is unambiguous is converted, and the rest is refused."""

import numbers
import re
import reprlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

STEP_MEND = (
    "Return (observation, reward, terminated, truncated, info): a member of observation_space, a number, "
    "two booleans and a dict."
)
RESET_MEND = (
    "Write reset(self, *, seed=None, options=None), and return (observation, info). "
    "A class that keeps gym's old API must not inherit from gymnasium.Env."
)

_CARRIERS = re.compile(r"(baselines\.common|gymnasium(?!\.envs)|numpy|functools)(\.|$)")
_CALLS = {"step": "step", "_step": "step", "step_wait": "step", "reset": "reset", "_reset": "reset"}
# These work on actions, or raise again what happened in another process.
_BLAMELESS = {"action", "actions", "iterate", "_raise_if_errors"}
Info = dict[str, Any]

AGENT_SCORES = "TeamEnv.scores"  # each agent's score and length so far
LIFE_LOST = "EpisodicLifeEnv.life_lost"
LOST_LIFE = {"life_lost": True, LIFE_LOST: True}  # the first is for users, who may also write it themselves
_SPARE_RAW_REWARD = "RewardWrapper.raw_reward"  # for where a user's entry has the plain name
Step = tuple[Any, float, bool, bool, Info]  # observation, reward, terminated, truncated, info
StepResult = tuple[Tree, np.ndarray, np.ndarray, list[Info]]  # observations, rewards [N], dones [N], infos

# These stay as they are, since a wrapper's arithmetic on them would round differently after a conversion.
_NUMBERS = frozenset({float, int, np.float64, np.float32, np.float16, np.int64, np.int32})
_FLAGS = frozenset({bool, np.bool_})
_BATCH_MEND = (
    "A VecEnv returns (observations, rewards, dones, infos), with a number, a boolean and a dict for each "
    "environment. A vector with Gymnasium's five values must inherit from gymnasium.vector.VectorEnv."
)
Fitter = Callable[[Any], Tree]

_MEND = "Make observation_space describe what reset() and step() return."
_SUBJECT = "The action mask of"


class EnvironmentOutputError(UsageError):
    """An environment gave what no run can use. A VecEnv fills in its `index`, and a Stepper the `step`."""

    step: int | None = None

    def __init__(self, subject: str, problem: str, mend: str, index: int | None = None) -> None:
        super().__init__(subject, problem, mend)
        self.index = index

    def __str__(self) -> str:
        subject, problem, mend = self.args
        source = "an environment" if self.index is None else f"environment {self.index}"
        return f"{subject} {source} {problem}{'' if self.step is None else f' at its step {self.step}'}. {mend}"


def shown(value: object) -> str:
    """A value, short enough for a message."""
    return " ".join(reprlib.repr(value.tolist() if hasattr(value, "tolist") else value).split())


def miscounted(count: int, index: int | None = None) -> EnvironmentOutputError:
    """The error for a step that does not have five values."""
    hint = " Where gym had done, terminated is the task's own end, and truncated is a time limit." * (count == 4)
    return EnvironmentOutputError("step() of", f"returned {count} values in place of 5", STEP_MEND + hint, index)


def blame(error: Exception, index: int | None = None) -> None:
    """Give an error its environment. If a wrapper broke on what it was handed, raise one that says so.

    Gymnasium's wrappers lie beneath ours, and meet a malformed result first. An environment's own errors pass.
    """
    if isinstance(error, EnvironmentOutputError) and index is not None:
        error.index = index
    if isinstance(error, UsageError) or not isinstance(
        error, ValueError | TypeError | AttributeError | LookupError | AssertionError
    ):
        return
    functions: list[str] = []  # those that ran beneath the last of the user's own code
    for frame, _ in traceback.walk_tb(error.__traceback__):
        functions = [*functions, frame.f_code.co_name] if _CARRIERS.match(frame.f_globals.get("__name__", "")) else []
    calls = [_CALLS[name] for name in functions if name in _CALLS]
    if calls and (count := re.search(r"unpack \(expected 5, got (\d)", str(error))):
        raise miscounted(int(count[1]), index) from error
    if calls and _BLAMELESS.isdisjoint(functions):
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        mend = STEP_MEND if calls[-1] == "step" else RESET_MEND
        raise EnvironmentOutputError(f"{calls[-1]}() of", "broke Gymnasium's API", f"{cause}. {mend}", index) from error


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


def fitter(
    space: Space, count: int | None = None, model_dtype: Callable[[Space], type] | None = None, part: str = ""
) -> Fitter:
    """A function that gives an observation, or a batch of `count`, as arrays. They may be the environment's own.

    With `model_dtype` they are for a model, which also needs each category in its range. A Box's bounds never matter.
    """
    if not isinstance(space, Dict | Tuple):
        return _Leaf(space, count, model_dtype, part).fit
    spaces = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
    fitters: dict[Any, Fitter] = {
        key: fitter(each, count, model_dtype, f"{part}[{key!r}]") for key, each in spaces.items()
    }
    is_tuple = isinstance(space, Tuple)

    def fit(value: Any) -> Tree:
        try:
            parts = {key: value[key] for key in fitters}
        except (LookupError, TypeError, ValueError):
            parts = None
        if parts is None or (is_tuple and len(value) != len(parts)):
            given = f"has the parts {list(value)}" if isinstance(value, dict) else f"is {shown(value)}"
            needed = f"{len(fitters)} parts" if is_tuple else f"the parts {list(fitters)}"
            raise EnvironmentOutputError(f"The observation{part} from", given, f"Its space has {needed}. {_MEND}")
        fitted = {key: fitters[key](each) for key, each in parts.items()}
        return tuple(fitted.values()) if is_tuple else fitted

    return fit


class _Leaf:
    def __init__(self, space: Any, count: int | None, model_dtype: Callable[[Space], type] | None, part: str) -> None:
        self._space, self._is_batch, self._subject = space, count is not None, f"The observation{part} from"
        self._shape = space.shape if count is None else (count, *(space.shape or ()))
        self._dtype = np.dtype(model_dtype(space) if model_dtype else space.dtype)
        self._range = categories(space) if model_dtype else None

    def fit(self, value: object) -> np.ndarray:
        if type(value) is not np.ndarray or value.shape != self._shape or value.dtype != self._dtype:
            value = self._converted(value)
        if self._range is not None:
            first, last = self._range
            self._refuse(value, (value < first) | (value > last))
        return value

    def _converted(self, value: object) -> np.ndarray:
        try:
            array = np.asarray(value)
            array = np.array(array.tolist()) if array.dtype == object else array
        except (TypeError, ValueError):
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise EnvironmentOutputError(self._subject, f"is {shown(value)}", f"That is no array of numbers. {_MEND}")
        if array.shape != self._shape:
            # Axes of length one leave no doubt about where each entry belongs.
            if array.squeeze().shape != tuple(size for size in self._shape if size != 1):
                kind = "a batch" if self._is_batch else "a space"
                problem = f"is {shown(array)}, of shape {array.shape} for {kind} of shape {self._shape}"
                raise EnvironmentOutputError(self._subject, problem, _MEND)
            array = array.reshape(self._shape)
        if self._dtype.kind == "f" or array.dtype == self._dtype:
            return array.astype(self._dtype, copy=False)
        with np.errstate(invalid="ignore"):
            converted = array.astype(self._dtype)
        self._refuse(array, converted != array)
        return converted

    def _refuse(self, array: np.ndarray, faults: np.ndarray) -> None:
        if np.count_nonzero(faults):
            place = np.argwhere(faults)[0].tolist()
            index, entry = (place[0], place[1:]) if self._is_batch else (None, place)
            problem = f"holds {array[tuple(place)]!s}{f' in its entry {entry}' if entry else ''}"
            raise EnvironmentOutputError(self._subject, problem, f"{self._space} cannot hold that. {_MEND}", index)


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
    if flat.dtype.kind not in "biuf" or (flat.dtype.kind != "b" and not (flat >= 0).all()):
        raise EnvironmentOutputError(_SUBJECT, f"is {shown(masks)}", "Give 1 for an allowed action, and else 0.")
    ends = np.cumsum([piece.size for piece in pieces]) % size if len(pieces) > 1 else ()
    if flat.size != rows * size or not set(ends) <= set(choice_starts):
        sizes = np.diff([*choice_starts, size]).tolist()
        choices = f", flat or as a tuple of arrays with {sizes}" if len(sizes) > 1 else ""
        each = f" for each of {rows} observations" if rows > 1 else ""
        raise EnvironmentOutputError(_SUBJECT, f"is {shown(masks)}", f"It needs {size} entries{choices}{each}.")
    return flat.astype(bool).reshape(rows, size)


def _is_batched_by_choice(masks: tuple[Any, ...], rows: int, size: int) -> bool:
    """Whether a tuple has an array [rows, n] for each choice, and cannot be read as a mask for each row."""
    if not (masks and all(isinstance(part, np.ndarray) and part.ndim == 2 and len(part) == rows for part in masks)):
        return False
    return any(part.size != size for part in masks)


def _pieces(masks: Any) -> list[np.ndarray]:
    try:
        array = np.asarray(masks)
        if array.dtype != object or not array.ndim or not array.size:
            return [array]
    except ValueError:  # its parts differ in length
        pass
    return [piece for part in masks for piece in _pieces(part)]
