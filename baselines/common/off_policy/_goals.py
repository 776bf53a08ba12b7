"""What a step pays, and whether it ends its episode, had the goal been another."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Dict

from baselines.common._system.imports import import_reference
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.off_policy._config import ContinuousConfig
from baselines.common.spaces import Spaces
from baselines.common.vec_env import DummyVecEnv, VecEnv

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")


def require_goals(spaces: Spaces) -> None:
    """Refuse observations that are not a Dict of the three keys, with two goals that are alike."""
    space = spaces.observation
    parts = space.spaces if isinstance(space, Dict) else {}
    if missing := [key for key in GOAL_KEYS if key not in parts]:
        raise UsageError(
            f"Hindsight needs a Dict observation with the keys {', '.join(GOAL_KEYS)}. This one, {space}, lacks "
            f"{', '.join(missing)}. Add them, or learn without her."
        )
    achieved, desired = parts["achieved_goal"], parts["desired_goal"]
    if achieved.shape is None or achieved.shape != desired.shape or type(achieved) is not type(desired):
        raise UsageError(f"Hindsight needs two goals that are arrays of one shape, not {achieved} and {desired}.")


class _OnRows:
    """A function of (achieved, desired, info), for rows. Many are written for one row, and would sum over a batch."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        arguments = achieved, desired, infos
        if self._takes_batches is None:
            try:
                results = self._results(arguments, as_batch=False)
            except (TypeError, ValueError, IndexError) as error:
                if isinstance(error, UsageError):
                    raise
                self._takes_batches = True  # if that fails too, both tracebacks show
                return self._results(arguments, as_batch=True)
            # Rows must outnumber a goal's entries, or a result for each entry could pass for one for each row.
            if len(infos) > achieved[0].size:
                self._takes_batches = False
                with contextlib.suppress(Exception):  # it has just worked on each row, so batches are what it lacks
                    self._takes_batches = np.allclose(self._results(arguments, as_batch=True), results)
            return results
        return self._results(arguments, self._takes_batches)

    def _results(self, arguments: tuple[np.ndarray, ...], as_batch: bool) -> np.ndarray:
        given = (
            self._function(*arguments) if as_batch else [self._function(*row) for row in zip(*arguments, strict=True)]
        )
        results, rows = np.asarray(given, np.float32).ravel(), len(arguments[0])
        if len(results) != rows:
            raise UsageError(f"{self._name} gave {len(results):,} numbers for {rows:,} goals. Give one for each.")
        if not np.isfinite(results).all():
            raise NotFiniteError(f"{self._name} gave a NaN or an infinity. Mend it.")
        return results


class GoalRules:
    """The functions that the settings give, or else the environment's own."""

    def __init__(self, venv: VecEnv, config: ContinuousConfig) -> None:
        self._scale = config.reward_scale
        reward, self._terminated = (_find(venv, config, name) for name in ("compute_reward", "compute_terminated"))
        if reward is None:
            raise UsageError(
                "Hindsight needs compute_reward(achieved_goal, desired_goal, info), and the environment has none. "
                "Add that method, or give the setting compute_reward a function."
            )
        self._reward = reward

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """As the agent learns from them."""
        return self._scale * self._reward(achieved, desired, infos)

    @property
    def knows_endings(self) -> bool:
        """Whether there is a `compute_terminated`."""
        return self._terminated is not None

    def endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """By `compute_terminated`, or without it, wherever a step pays as much as standing on the goal does."""
        if self._terminated is not None:
            return self._terminated(achieved, desired, infos) != 0
        return self._reward(achieved, desired, infos) >= self._reward(desired, desired, infos)


def _find(venv: VecEnv, config: ContinuousConfig, name: str) -> _OnRows | None:
    if given := getattr(config, name):
        return _OnRows(import_reference(given, name) if isinstance(given, str) else given, name)
    goal = cast(Dict, venv.observation_space)["desired_goal"]
    try:
        if isinstance(venv.unwrapped, DummyVecEnv):
            return _OnRows(venv.get_attr(name, 0)[0], name)
        # Fetching a method from a worker would copy its whole environment, so a call has to show that it is there.
        _call(venv, name, *[np.zeros(goal.shape or (), goal.dtype)] * 2, {})
    except UsageError:
        return None
    except Exception:
        pass  # it is there, and has objected to these made-up arguments
    return _OnRows(functools.partial(_call, venv, name), name)


def _call(venv: VecEnv, name: str, *arguments: object) -> Any:
    return venv.env_method(name, *arguments, indices=0)[0]
