"""The base of single-environment wrappers, the simplest ones, and support for the old gym."""

import abc
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from baselines.common._old_names import tf1_is_on
from baselines.common._validation import (
    RAW_REWARD,
    Info,
    Step,
    as_number,
    checked_step,
    has_report,
    kept,
    with_raw_reward,
)
from baselines.common.errors import UsageError, UsageTypeError

AnySpace: TypeAlias = Any  # a space of Gymnasium or of gym

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict")
Observation: TypeAlias = Any  # whatever the observation space holds
Reset = tuple[Observation, Info]

EPISODE_RECORDERS = frozenset({"Monitor", "RecordEpisodeStatistics", "VecMonitor"})


def as_gymnasium_space(space: AnySpace) -> gymnasium.Space:
    """Return the space of Gymnasium alone that equals a space of either library."""
    if isinstance(space, gymnasium.Space) and not isinstance(space, _OfBoth):
        return space
    for base in type(space).__mro__:
        match base.__name__:
            case "Box":
                return spaces.Box(space.low, space.high, space.shape, space.dtype)
            case "Discrete":
                return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
            case "MultiDiscrete":
                return spaces.MultiDiscrete(space.nvec, start=getattr(space, "start", None))
            case "MultiBinary":
                return spaces.MultiBinary(space.n)
            case "Tuple":
                return spaces.Tuple([as_gymnasium_space(part) for part in space.spaces])
            case "Dict":
                # Pairs keep their order, where a dict would be sorted.
                return spaces.Dict([(key, as_gymnasium_space(part)) for key, part in space.spaces.items()])
    raise UsageTypeError(f"{space!r} is not a known space. Use one of {', '.join(_KINDS)}.")


def keeping_its_kind(space: AnySpace) -> gymnasium.Space:
    """A space of Gymnasium, which is also one of gym if `space` was, or under `baselines.tf1`."""
    if tf1_is_on():  # where a worker may have made it, without ever importing gym
        space = also_of_gym(space)
    return space if isinstance(space, gymnasium.Space) else of_the_same_kind(as_gymnasium_space(space), space)


def of_the_same_kind(space: gymnasium.Space, example: AnySpace) -> gymnasium.Space:
    """`space`, which becomes one of gym as well if `example` is."""
    return also_of_gym(space) if any(base.__module__.startswith("gym.") for base in type(example).__mro__) else space


def also_of_gym(space: AnySpace) -> AnySpace:
    """If gym has been imported, a copy of a space that passes `isinstance` for both libraries."""
    name = type(space).__name__
    if "gym.spaces" not in sys.modules or name not in _KINDS or type(space) is not getattr(spaces, name):
        return space
    both = _blank(type(space), getattr(sys.modules["gym.spaces"], name))
    both.__dict__.update(vars(space))
    if isinstance(space, spaces.Dict):
        both.spaces = {key: also_of_gym(part) for key, part in space.items()}
    elif isinstance(space, spaces.Tuple):
        both.spaces = tuple(map(also_of_gym, space))
    return both


class _OfBoth:
    """A space of both gym and Gymnasium. All its behaviour is Gymnasium's."""

    def __eq__(self, other: object) -> bool:
        is_space = any(base.__name__ in _KINDS for base in type(other).__mro__)
        return is_space and as_gymnasium_space(self) == as_gymnasium_space(other)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _blank, type(self).__bases__[1:], vars(self)


class _GymnasiumFirst(abc.ABCMeta):
    def mro(cls) -> list[type]:
        """Python finds none, as gym 0.26 and Gymnasium order their abstract bases differently."""
        return [cls, *dict.fromkeys(each for base in cls.__bases__ for each in base.__mro__[:-1]), object]


@functools.cache
def _class_of_both(new: type, old: type) -> Any:
    return _GymnasiumFirst(new.__name__, (_OfBoth, new, old), {"__module__": __name__})


def _blank(new: type, old: type) -> AnySpace:
    return object.__new__(_class_of_both(new, old))


class Environment(Protocol):
    """One environment, of Gymnasium or of any version of gym."""

    observation_space: AnySpace
    action_space: AnySpace

    @property
    def reset(self) -> Callable[..., Any]: ...

    @property
    def step(self) -> Callable[..., Any]: ...

    @property
    def unwrapped(self) -> Any: ...


def layers(env: object) -> Iterator[Any]:
    """Yield an environment, single or vectorized, and then everything that it wraps."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Wrappers forward attributes, so getattr could skip layers.
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("venv", attributes.get("env"))


def class_names(value: object) -> list[str]:
    """Name a value's class and its bases, which identifies it without importing its library."""
    return [base.__name__ for base in type(value).__mro__]


def records_episodes(env: object) -> bool:
    """Whether something in the chain is known to supply info["episode"]."""
    for layer in layers(env):
        attributes = getattr(layer, "__dict__", {})
        if EPISODE_RECORDERS.intersection(class_names(layer)) and attributes.get("_stats_key", "episode") == "episode":
            return True
        if getattr(layer, "reports_episodes", False) is True:
            return True
        members = attributes.get("envs")
        if isinstance(members, list | tuple) and members:
            return all(records_episodes(member) for member in members)
    return False


def _from_old_step(observation: Observation, reward: float, done: bool, info: Info) -> Step:
    """Gymnasium's five values of a step, from the four of gym before 0.26."""
    truncated = bool(done and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info


def _speaks_old_api(env: Environment) -> bool:
    """Whether `reset` returns a bare observation and `step` four values, as in gym before 0.26."""
    if isinstance(env, gymnasium.Env):
        return False
    core = getattr(env, "unwrapped", env)
    parameters = inspect.signature(core.reset).parameters
    if "seed" not in parameters and any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        # reset(**options) tells nothing, but only gym 0.26 has render_mode and no seed().
        return hasattr(core, "seed") or not hasattr(core, "render_mode")
    return "seed" not in parameters or "return_info" in parameters


@dataclasses.dataclass
class _Api:
    """The step API of a chain of wrappers. They share it, so that a change reaches them all."""

    is_old: bool
    can_turn_old: bool = False
    next_seed: int | None = None


def _api_of(env: Environment) -> _Api:
    """A project's own wrappers of gym may lie between two of ours, and pass the API on."""
    nearest = next((layer for layer in layers(env) if isinstance(layer, gymnasium.Env)), None)
    if isinstance(nearest, Wrapper) and (nearest is env or nearest._api.can_turn_old):
        return nearest._api
    return _Api(_speaks_old_api(env))


def offering_old_api(env: "Wrapper") -> "Wrapper":
    """Let `env` and later wrappers turn to gym's old API, at `seed()` or under `baselines.tf1`.

    Gymnasium has no `seed`, so a program written for five values has no cause to call it.
    """
    if isinstance(env.unwrapped, gymnasium.Env) and not env.speaks_old_api:
        env._api = _Api(is_old=False, can_turn_old=True)
        if tf1_is_on():
            env.seed(None)
    return env


class Wrapper(gymnasium.Wrapper):
    """Base of wrappers that are written for Gymnasium's API, and also work on the old gym's.

    Subclasses override `_step` and `_reset`, and reach the wrapped environment through `super()`.
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(gymnasium.Env())  # a stand-in, since Gymnasium wraps only its own class
        self.env: Any = env
        self._api = self._inner_api = _api_of(env)  # they differ in the one wrapper that translates

    @property
    def speaks_old_api(self) -> bool:
        """Whether `reset` returns a bare observation and `step` four values."""
        return self._api.is_old

    def step(self, action: object) -> Any:
        """Take a step, and return four or five values as the wrapped environment does."""
        if not self._api.is_old:
            return self._step(action)
        observation, reward, terminated, truncated, info = self._step(action)
        if truncated:
            info = {**info, "TimeLimit.truncated": not terminated}
        return observation, reward, terminated or truncated, info

    def reset(self, **options: object) -> Any:
        """Return the first observation, with or without info as the wrapped environment does."""
        if self._api.next_seed is not None and self._api is not self._inner_api:
            options["seed"] = self._api.next_seed if options.get("seed") is None else options["seed"]
            self._api.next_seed = None
        result = self._reset(**options)
        return result[0] if self._api.is_old else result

    def _step(self, action: object) -> Step:
        result = self.env.step(action)
        return _from_old_step(*result) if self._inner_api.is_old else result

    def _checked_step(self, action: object) -> Step:
        """The wrapped environment's step, for a wrapper that uses its reward or its info."""
        result = self.env.step(action)
        return checked_step(_from_old_step(*result) if self._inner_api.is_old else result)

    def _reset(self, **options: object) -> Reset:
        if not self._inner_api.is_old:
            return self.env.reset(**options)
        seed = options.pop("seed", None)
        if seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self.env.reset(**{name: value for name, value in options.items() if value is not None}), {}

    def render(self, *arguments: object, **options: object) -> Any:
        if self._api.is_old and not self._inner_api.is_old:
            return self._render_in_mode(*arguments, **options)
        return self.env.render(*arguments, **options)

    def _render_in_mode(self, mode: object = None) -> Any:
        core, usual = self.unwrapped, self.unwrapped.render_mode
        core.render_mode = mode or usual or "human"
        try:
            return core.render()
        finally:
            core.render_mode = usual

    def _turn_old(self, seed: int | None = None) -> list[int | None]:
        """The `seed` of gym, which takes effect at the next reset."""
        if self._api is self._inner_api:
            self.env.seed(seed)
        else:
            self._api.is_old, self._api.next_seed = True, None if seed is None else int(seed)
        self.observation_space, self.action_space = map(also_of_gym, (self.observation_space, self.action_space))
        return [seed]

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return super().spec if isinstance(self.unwrapped, gymnasium.Env) else getattr(self.env, "spec", None)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        if not (name.startswith("_") or name == "env"):
            if self._api.can_turn_old and name in ("seed", "reward_range"):  # gym's wrappers read the second
                return self._turn_old if name == "seed" else (-np.inf, np.inf)
            # gym's wrappers forward attributes, which would break Gymnasium's `set_wrapper_attr`.
            if self._inner_api.is_old or not isinstance(self.unwrapped, gymnasium.Env):
                return getattr(self.env, name)
            if self._api.is_old:
                return self.env.get_wrapper_attr(name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class ObservationWrapper(Wrapper):
    """Passes every observation through `observation`."""

    def observation(self, observation: Observation) -> Observation:
        """Return what the agent sees in place of `observation`."""
        raise NotImplementedError

    def _step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = super()._step(action)
        return self.observation(observation), reward, terminated, truncated, info

    def _reset(self, **options: object) -> Reset:
        observation, info = super()._reset(**options)
        return self.observation(observation), info


class RewardWrapper(Wrapper):
    """Passes every reward through `reward`, and keeps the original in `info["raw_reward"]`."""

    def reward(self, reward: float) -> float:
        """Return what the agent gets in place of `reward`."""
        raise NotImplementedError

    def _step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = self._checked_step(action)
        return observation, self.reward(reward), terminated, truncated, with_raw_reward(info, reward)


class RewardScaler(RewardWrapper):
    """Multiplies rewards by `scale`."""

    def __init__(self, env: Environment, scale: float = 0.01) -> None:
        super().__init__(env)
        self.scale = scale

    def reward(self, reward: float) -> float:
        return reward * self.scale


class TimeLimit(Wrapper):
    """Truncates episodes after `max_episode_steps` steps."""

    def __init__(self, env: Environment, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._limit = float("inf") if max_episode_steps is None else max_episode_steps
        self._steps = 0

    def _step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = super()._step(action)
        self._steps += 1
        return observation, reward, terminated, truncated or self._steps >= self._limit, info

    def _reset(self, **options: object) -> Reset:
        self._steps = 0
        return super()._reset(**options)


class FrameSkip(Wrapper):
    """Repeats each action `skip` times, or until the episode ends.

    Rewards add up, and so do numbers in `info["cost"]` and the entries named in `summed`. The rest
    of `info` is the last frame's.
    """

    def __init__(self, env: Environment, skip: int = 4, summed: Iterable[str] = ()) -> None:
        super().__init__(env)
        if skip < 1:
            raise UsageError(f"skip must be at least 1, not {skip}.")
        self._skip = skip
        self._summed = {"cost", RAW_REWARD, *summed}

    def _step(self, action: object) -> Step:
        total, frame = 0.0, None
        carried: Info = {}
        for left in reversed(range(self._skip)):
            previous = frame
            frame, reward, terminated, truncated, info = self._checked_step(action)
            total += reward
            for name in self._summed.intersection(info):
                if as_number(info[name]) is not None:
                    carried[name] = carried.get(name, 0) + info[name]
            if "episode" in info and has_report(info):  # of a game that ended during a reset
                carried["episode"] = info["episode"]
            if terminated or truncated:
                break
            if left == 1:
                frame = kept(frame)  # the last frame may be drawn over this one
        if RAW_REWARD in info and info.get("raw_reward") is info[RAW_REWARD]:  # so not the user's
            carried["raw_reward"] = carried[RAW_REWARD]
        info = {**info, **carried} if carried else info
        return self._shown(previous, frame), total, terminated, truncated, info

    def _shown(self, previous: Observation, frame: Observation) -> Observation:
        return frame


class ClipActionsWrapper(Wrapper):
    """Clips actions to the bounds of a Box action space."""

    def _step(self, action: Any) -> Step:
        space = self.env.action_space
        return super()._step(np.clip(np.nan_to_num(action), space.low, space.high))


def is_environment(thing: object) -> bool:
    """Whether `thing` is an environment object of any library."""
    needed = ("step", "reset", "observation_space", "action_space")
    return not isinstance(thing, type) and all(hasattr(thing, name) for name in needed)


def as_gymnasium(env: Any) -> gymnasium.Env:
    """Return a Gymnasium environment unchanged, and adapt one of any version of gym."""
    # A Gymnasium wrapper may pass an old environment's API through, so the core counts too.
    is_gymnasiums = isinstance(env, gymnasium.Env) and isinstance(getattr(env, "unwrapped", None), gymnasium.Env)
    if is_gymnasiums and not (isinstance(env, Wrapper) and env.speaks_old_api):
        return env
    if not is_environment(env):
        raise UsageTypeError(f"{env!r} is not an environment of Gymnasium or gym.")
    return _GymAdapter(env)


def innermost(env: gymnasium.Env) -> object:
    """The environment beneath all wrappers, even if it is one of gym's."""
    core = env.unwrapped
    return getattr(core.env, "unwrapped", core.env) if isinstance(core, _GymAdapter) else core


class _GymAdapter(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = keeping_its_kind(env.observation_space)
        self.action_space = keeping_its_kind(env.action_space)
        self._api = _api_of(env)
        if self._api.can_turn_old and self._api.is_old:  # gym's wrappers may have the old spaces
            self.observation_space, self.action_space = map(also_of_gym, (self.observation_space, self.action_space))
        metadata = getattr(env, "metadata", None) or {}
        modes = metadata.get("render_modes", metadata.get("render.modes")) or []
        self.metadata = {**metadata, "render_modes": modes}
        self._mode_is_fixed = getattr(env, "render_mode", None) is not None
        self.render_mode = env.render_mode if self._mode_is_fixed else "rgb_array" if "rgb_array" in modes else None
        self._reset_takes_seed = _reset_takes_seed(env)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        arguments: dict[str, object] = {"options": options} if options else {}
        would_turn_old = self._api.can_turn_old and not self._api.is_old
        if seed is not None and self._reset_takes_seed:
            arguments["seed"] = seed
        elif seed is not None and hasattr(self.env, "seed") and not would_turn_old:
            self.env.seed(seed)
        result = self.env.reset(**arguments)
        return result if self._includes_info(result) else (result, {})

    def step(self, action: object) -> Step:
        result = self.env.step(action)
        return result if len(result) == 5 else _from_old_step(*result)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.env.render() if self._mode_is_fixed else self.env.render(mode=self.render_mode)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _includes_info(self, result: object) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # A bare observation of Tuple(anything, Dict) looks like (observation, info) but for its keys.
        space = self.observation_space
        last = space.spaces[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return not (isinstance(last, spaces.Dict) and set(last.keys()) == set(result[1]))


def _reset_takes_seed(env: Environment) -> bool:
    """Whether reset(seed=) reaches a layer that names it. All wrappers accept **kwargs."""
    for layer in layers(env):
        if not hasattr(layer, "reset"):
            break
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters:
            return True
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return not hasattr(env, "seed")
