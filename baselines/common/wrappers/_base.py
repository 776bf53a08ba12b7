"""The base of single-environment wrappers, the simplest ones, and support for the old gym."""

import abc
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    copied,
    has_report,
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


def is_named(value: object, *names: str) -> bool:
    """Whether a value's class or one of its bases has one of these names."""
    return any(name in names for name in class_names(value))


def records_episodes(env: object) -> bool:
    """Whether something in the chain is known to supply info["episode"]."""
    for layer in layers(env):
        attributes = getattr(layer, "__dict__", {})
        if is_named(layer, *EPISODE_RECORDERS) and attributes.get("_stats_key", "episode") == "episode":
            return True
        if getattr(layer, "reports_episodes", False) is True:
            return True
        members = attributes.get("envs")
        if isinstance(members, list | tuple) and members:
            return all(records_episodes(member) for member in members)
    return False


class Wrapper(gymnasium.Wrapper):
    """Base of wrappers that are written for Gymnasium's API, and also work on the old gym's.

    Subclasses override `_step` and `_reset`, and reach the wrapped environment through `super()`.
    `step` and `reset` answer in the API in which that environment last answered.
    """

    _is_old = False  # whether that was the API of gym before 0.26

    def __init__(self, env: Environment) -> None:
        super().__init__(gymnasium.Env())  # a stand-in, since Gymnasium wraps only its own class
        self.env: Any = env
        self._wraps_gym = _may_use_old_api(env)

    def step(self, action: object) -> Any:
        """Take a step, and return four or five values as the wrapped environment does."""
        step = self._step(action)
        if not self._is_old:
            return step
        observation, reward, terminated, truncated, info = step
        if truncated:
            info = {**info, "TimeLimit.truncated": not terminated}
        return observation, reward, terminated or truncated, info

    def reset(self, **options: object) -> Any:
        """Return the first observation, with or without info as the wrapped environment does."""
        result = self._reset(**options)
        return result[0] if self._is_old else result

    def _step(self, action: object) -> Step:
        result = self.env.step(action)
        if self._wraps_gym:
            self._is_old = len(result) == 4
            if self._is_old:
                observation, reward, done, info = result
                truncated = bool(done and info.get("TimeLimit.truncated"))
                return observation, reward, bool(done) and not truncated, truncated, info
        return result

    def _checked_step(self, action: object) -> Step:
        """The wrapped environment's step, for a wrapper that uses its reward or its info."""
        return checked_step(Wrapper._step(self, action))

    def _reset(self, **options: object) -> Reset:
        if not self._wraps_gym:
            return self.env.reset(**options)
        options = {name: value for name, value in options.items() if value is not None}
        if "seed" in options and not _reset_takes_seed(self.env):
            seed = options.pop("seed")
            if hasattr(self.env, "seed") and not _awaits_seed(self.env):
                self.env.seed(seed)
        result = self.env.reset(**options)
        self._is_old = not _includes_info(result, self.env.observation_space)
        return (result, {}) if self._is_old else result

    def render(self, *arguments: object, **options: object) -> Any:
        return self.env.render(*arguments, **options)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return super().spec if isinstance(self.unwrapped, gymnasium.Env) else getattr(self.env, "spec", None)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        if not (name.startswith("_") or name == "env") and self._wraps_gym:
            if name == "seed":
                return functools.partial(_seed_and_offer_gym_spaces, self, self.env.seed)
            # gym's wrappers forward attributes, which would break Gymnasium's `set_wrapper_attr`.
            if name == "reward_range" or not _awaits_seed(self.env):
                return getattr(self.env, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class OptionalOldApi(Wrapper):
    """Changes to gym's old API at a call of `seed`, or at once under `baselines.tf1`.

    Gymnasium has no `seed`, so a program written for five values has no cause to call it.
    """

    reward_range = (-np.inf, np.inf)  # which gym's wrappers read
    _next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        """The `seed` of gym, which takes effect at the next reset."""
        self._is_old, self._next_seed = True, None if seed is None else int(seed)
        _offer_gym_spaces(self)
        return [seed]

    def _reset(self, seed: object = None, **options: object) -> Reset:
        seed, self._next_seed = self._next_seed if seed is None else seed, None
        return super()._reset(seed=seed, **options)

    def render(self, mode: str | None = None) -> Any:  # type: ignore[override]
        if not self._is_old:
            return self.env.render()
        core, usual = self.unwrapped, self.unwrapped.render_mode
        core.render_mode = mode or usual or "human"
        try:
            return core.render()
        finally:
            core.render_mode = usual

    def __getattr__(self, name: str) -> Any:
        is_forwarded = self._is_old and not name.startswith("_")
        return self.env.get_wrapper_attr(name) if is_forwarded else super().__getattr__(name)


def offering_old_api(env: Any) -> Any:
    """Put an `OptionalOldApi` on an environment of Gymnasium. One of gym keeps its own API."""
    if _may_use_old_api(env):
        return env
    offering = OptionalOldApi(env)
    if tf1_is_on():
        offering.seed()
    return offering


def _may_use_old_api(env: object) -> bool:
    """Whether `env` is not Gymnasium's, or passes on the results of one that is not."""
    if isinstance(env, gymnasium.Wrapper):
        return isinstance(env, OptionalOldApi) or _may_use_old_api(env.env)
    return not isinstance(env, gymnasium.Env)


def _awaits_seed(env: object) -> bool:
    """Whether this chain has an `OptionalOldApi` that still gives Gymnasium's API."""
    return any(isinstance(layer, OptionalOldApi) and not layer._is_old for layer in layers(env))


def _offer_gym_spaces(env: Environment) -> None:
    env.observation_space, env.action_space = also_of_gym(env.observation_space), also_of_gym(env.action_space)


def _seed_and_offer_gym_spaces(env: Wrapper, seed: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
    result = seed(*arguments, **options)
    _offer_gym_spaces(env)
    return result


def _reset_takes_seed(env: Environment) -> bool:
    """Whether reset(seed=) reaches a layer that names it. All wrappers accept **kwargs."""
    for layer in layers(env):
        if not hasattr(layer, "reset"):
            break
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters or isinstance(layer, OptionalOldApi):
            return True
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return not hasattr(env, "seed")


def _includes_info(result: object, space: AnySpace) -> bool:
    """Whether what `reset` returned is (observation, info), and not a bare observation."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        return False
    # A bare observation of Tuple(anything, Dict) looks the same but for its keys.
    last = space.spaces[1] if is_named(space, "Tuple") and len(space.spaces) == 2 else None
    return not (last is not None and is_named(last, "Dict") and set(last.spaces) == set(result[1]))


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
                frame = copied(frame)  # the last frame may be drawn over this one
        if RAW_REWARD in info and info.get("raw_reward") is info[RAW_REWARD]:  # so not the user's
            carried["raw_reward"] = carried[RAW_REWARD]
        info = {**info, **carried} if carried else info
        return self._shown(previous, frame), total, terminated, truncated, info

    @staticmethod
    def _shown(previous: Observation, frame: Observation) -> Observation:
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
    if not _may_use_old_api(env) or (isinstance(env, gymnasium.Env) and _awaits_seed(env)):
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
        self.env, self._translator = env, Wrapper(env)
        self.observation_space = keeping_its_kind(env.observation_space)
        self.action_space = keeping_its_kind(env.action_space)
        if any(isinstance(layer, OptionalOldApi) and layer._is_old for layer in layers(env)):
            _offer_gym_spaces(self)  # gym's wrappers may have copied the spaces before `seed`
        metadata = getattr(env, "metadata", None) or {}
        modes = metadata.get("render_modes", metadata.get("render.modes")) or []
        self.metadata = {**metadata, "render_modes": modes}
        self._mode_is_fixed = getattr(env, "render_mode", None) is not None
        self.render_mode = env.render_mode if self._mode_is_fixed else "rgb_array" if "rgb_array" in modes else None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        return self._translator._reset(seed=seed, options=options or None)

    def step(self, action: object) -> Step:
        return self._translator._step(action)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.env.render() if self._mode_is_fixed else self.env.render(mode=self.render_mode)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
