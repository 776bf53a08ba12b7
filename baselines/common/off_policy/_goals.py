"""What a step pays, and whether it ends its episode, had the goal been another."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from baselines.common._system.imports import import_reference
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.off_policy._config import ContinuousConfig
from baselines.common.spaces import Spaces
from baselines.common.vec_env import VecEnv
from baselines.common.vec_env.detached import detached, detached_method

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
SUCCESS_KEYS = ("is_success", "success")  # entries of info that are true only of the real goal
_ROUNDING = 1e-5  # of a goal that is stored as float32, with room for the arithmetic on it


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
        self._function, self._name, self._calls = function, name, 0
        self._takes_rows = self._takes_batches = True

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        self._calls += 1
        if self._takes_rows and self._takes_batches and self._calls.bit_count() == 1:  # ever more rarely
            self._compare_forms(achieved, desired, infos)
        try:
            results = self._results(achieved, desired, infos, self._takes_batches)
        except KeyError as error:
            raise UsageError(
                f"{self._name} reads the entry {error}, which a stored step lacks. Give it in the info of every step, "
                f"demonstrated ones too. {' and '.join(SUCCESS_KEYS)} are left out, since they belong to the real goal."
            ) from error
        if not np.isfinite(results).all():
            raise NotFiniteError(f"{self._name} gave a NaN or an infinity. It must be finite for any two goals.")
        return results

    def _compare_forms(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> None:
        """The trial mixes missed goals with met ones, since a sum over a batch may show only in the second."""
        trial = np.concatenate([achieved] * 2), np.concatenate([desired, achieved]), np.concatenate([infos] * 2)
        by_row = by_batch = None
        with contextlib.suppress(Exception):
            by_row = self._results(*trial, as_batch=False)
        with contextlib.suppress(Exception):
            by_batch = self._results(*trial, as_batch=True)
        if by_row is None and by_batch is not None and self._calls == 1:
            self._takes_rows = False
        else:  # if rows fail too, the call that follows shows why
            self._takes_batches = by_row is not None and by_batch is not None and np.allclose(by_row, by_batch)

    def _results(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray, as_batch: bool) -> np.ndarray:
        arguments = achieved.copy(), desired.copy(), infos  # it may change the goals in place
        given = self._function(*arguments) if as_batch else [*map(self._function, *arguments)]
        if (results := np.asarray(given, np.float32).ravel()).size != len(infos):
            raise UsageError(f"{self._name} gave {len(results):,} numbers for {len(infos):,} goals. Give one for each.")
        return results


class GoalRules:
    """The functions that the settings give, or else the methods of a copy of the environment."""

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

    def require_agreement(self, paid: np.ndarray, achieved: np.ndarray, goals: np.ndarray, infos: np.ndarray) -> None:
        """Refuse rewards that `compute_reward` would not give. `goals` has two rows: before each step, and after it."""
        computed, slack = [self.rewards(achieved, goals[0], infos)], 1e-4 * abs(self._scale) + 1e-3 * np.abs(paid)
        if (np.abs(paid - computed[0]) <= slack).all():
            return
        # A step may have been paid by a goal that had just moved, and rounding may carry one across a threshold.
        for goal in goals:
            error = _ROUNDING * (np.abs(achieved) + np.abs(goal)) * np.where(achieved < goal, -1, 1)
            moved = (achieved + error, achieved - error) if achieved.dtype.kind == "f" else (achieved,)
            computed += [self.rewards(each.astype(achieved.dtype), goal, infos) for each in moved]
        for row in np.flatnonzero((paid < np.min(computed, 0) - slack) | (paid > np.max(computed, 0) + slack)):
            raise UsageError(
                f"compute_reward gives {computed[0][row] / self._scale:.4g} for a step that was paid "
                f"{paid[row] / self._scale:.4g}, so hindsight would mix two rewards. It must return the whole reward, "
                "from its three arguments alone. Put whatever else changes the reward into info, such as a bonus or "
                "a threshold that moves, and remove any wrapper that changes goals or rewards."
            )

    @property
    def knows_endings(self) -> bool:
        """Whether there is a `compute_terminated`."""
        return self._terminated is not None

    def endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray, tolerance: float) -> np.ndarray:
        """By `compute_terminated`, or without it, wherever a step pays within `tolerance` of standing on the goal."""
        if self._terminated is not None:
            return self._terminated(achieved, desired, infos) != 0
        return self.rewards(desired, desired, infos) - self.rewards(achieved, desired, infos) <= tolerance


def _find(venv: VecEnv, config: ContinuousConfig, name: str) -> _OnRows | None:
    if given := getattr(config, name):
        return _OnRows(detached(import_reference(given, name) if isinstance(given, str) else given), name)
    try:
        return _OnRows(detached_method(venv, name), name)
    except UsageError:
        return None
