"""Building one copy of an environment, here or in a worker."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from baselines.common.environments._preprocessing import GeneralSteps
from baselines.common.environments._scores import ScoreMonitor, insert_score_keeper
from baselines.common.environments._source import is_environment
from baselines.common.environments._teams import as_team
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.vec_env import is_vectorized
from baselines.common.wrappers import RewardScaler, TimeLimit, Wrapper


def name_of(thing: Any) -> str:
    thing = getattr(thing, "func", thing)  # a functools.partial has no name of its own
    return getattr(thing, "__name__", type(thing).__name__)


def make_from_factory(factory: Callable[..., Any], env_kwargs: Mapping[str, Any]) -> Any:
    return _call_for_environment("factory", factory, "Pass what it takes as env_kwargs.", (), env_kwargs)


def _call_for_environment(
    role: str, function: Callable[..., Any], mend: str, arguments: tuple[Any, ...], options: Mapping[str, Any]
) -> Any:
    if not callable(function):
        raise UsageTypeError(f"The {role} must be a class or a function, not {function!r}.")
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise UsageTypeError(f"Cannot call the {role} {name_of(function)}: {error}. {mend}") from None
    except ValueError:
        pass  # compiled code may have no signature
    env = as_team(function(*arguments, **options))
    if is_vectorized(env):
        raise UsageError(f"The {role} {name_of(function)} must return one environment. Pass a vector itself as env.")
    if not is_environment(env):
        raise UsageTypeError(f"The {role} {name_of(function)} must return an environment, not {env!r}.")
    return env


class Borrowed(Wrapper):
    """Lets the wrappers around a user's environment close, and leaves the environment open."""

    def close(self) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Calling it builds one copy. It is pickled for workers, so it depends on no registry."""

    make: Callable[[], Any]
    steps: GeneralSteps
    wrappers: tuple[Callable[..., Any], ...]
    reward_scale: float
    borrowed: bool = False

    def __call__(self) -> gymnasium.Env[Any, Any]:
        return self.wrap(self.make())

    def wrap(self, env: Any) -> gymnasium.Env[Any, Any]:
        env, keeper = insert_score_keeper(self.steps.skipping(env))
        if self.borrowed:
            env = Borrowed(env)
        # Above the keeper, which then reports the episodes that a recorder of the user's never sees ending.
        if self.steps.max_episode_steps:
            env = TimeLimit(env, self.steps.max_episode_steps)
        for wrapper in self.wrappers:
            env = _call_for_environment("wrapper", wrapper, "Bind its arguments with functools.partial.", (env,), {})
        env = self.steps.resized(env)
        if self.reward_scale != 1:
            env = RewardScaler(env, self.reward_scale)
        return ScoreMonitor(env, keeper)
