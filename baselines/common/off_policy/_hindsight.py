"""A replay that relabels goals with ones that the episode achieved (Andrychowicz et al. 2017)."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import optree
from gymnasium.spaces import Dict

from baselines.common._files import Archive
from baselines.common._imports import import_reference
from baselines.common.demonstrations import info_from_json, info_to_json, without_library_entries
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._config import ContinuousConfig
from baselines.common.off_policy._replay import Column, Goals, Replay
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition
from baselines.common.vec_env import VecEnv, detached, detached_method
from baselines.common.wrappers import Info

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
SUCCESS_KEYS = ("is_success", "success")  # entries of info that are true only of the real goal
_ROUNDING = 1e-5  # relative error of a goal that is stored as float32, after some arithmetic
_COLUMNS = {
    "steps_before": Column((), np.int32),  # in its episode
    "steps_left": Column((), np.int32),  # this one included; 0 until the episode has ended
    "failed": Column((), bool),  # it ended its episode, and would have for any goal
    "infos": Column((), object),
}
_STEPS_TO_CHECK = 5000  # of a replay that was read from a file


def require_goals(spaces: Spaces) -> None:
    """Refuse observations that are not a Dict of the three keys, with two goals of one kind."""
    space = spaces.observation
    parts = space.spaces if isinstance(space, Dict) else {}
    if missing := [key for key in GOAL_KEYS if key not in parts]:
        raise UsageError(
            f"Hindsight needs a Dict observation, and {space} lacks {', '.join(missing)}. "
            "Add them, or learn without her."
        )
    achieved, desired = parts["achieved_goal"], parts["desired_goal"]
    if achieved.shape is None or achieved.shape != desired.shape or type(achieved) is not type(desired):
        raise UsageError(f"Hindsight needs two goals of one shape, not {achieved} and {desired}.")


class _GoalFunction:
    """Calls a function of (achieved, desired, info) on batches if it is vectorised, else by row."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name, self._calls = function, name, 0
        self._takes_rows = self._takes_batches = True

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        self._calls += 1
        if self._takes_rows and self._takes_batches and self._calls.bit_count() == 1:
            self._compare_forms(*arguments)  # at calls 1, 2, 4, 8, …
        try:
            results = self._results(*arguments, as_batch=self._takes_batches)
        except KeyError as error:
            raise UsageError(
                f"{self._name} reads info[{error}], which a stored or demonstrated step lacks. "
                f"{' and '.join(SUCCESS_KEYS)} are left out, since they belong to the real goal."
            ) from error
        if not np.isfinite(results).all():
            raise NotFiniteError(f"{self._name} gave a NaN or an infinity for a pair of goals.")
        return results

    def _compare_forms(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> None:
        """A function for one row may sum over a batch, which may show only if some goal is met."""
        trial = [*map(np.concatenate, ([achieved] * 2, [desired, achieved], [infos] * 2))]
        by_row = by_batch = None
        with contextlib.suppress(Exception):
            by_row = self._results(*trial, as_batch=False)
        with contextlib.suppress(Exception):
            by_batch = self._results(*trial, as_batch=True)
        if by_row is None and by_batch is not None and self._calls == 1:
            self._takes_rows = False
        elif by_row is None or by_batch is None or not np.allclose(by_row, by_batch):
            self._takes_batches = False  # if rows fail too, the call that follows shows why

    def _results(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray, *, as_batch: bool) -> np.ndarray:
        arguments = achieved.copy(), desired.copy(), infos  # it may change the goals in place
        given = self._function(*arguments) if as_batch else [*map(self._function, *arguments)]
        if (results := np.asarray(given, np.float32).ravel()).size != len(infos):
            raise UsageError(f"{self._name} gave {results.size} numbers for {len(infos)} goals.")
        return results


class GoalRules:
    """`compute_reward` and `compute_terminated`, of the settings or a copy of the environment."""

    def __init__(self, venv: VecEnv, config: ContinuousConfig) -> None:
        self._scale, self.strategy = config.reward_scale, config.her
        self.share = (config.her != "none") * config.replay_k / (config.replay_k + 1)  # relabelled
        if (reward := _find(venv, config, "compute_reward")) is None:
            raise UsageError(
                "Hindsight needs compute_reward(achieved_goal, desired_goal, info). Add that "
                "method to the environment, or give the setting compute_reward a function."
            )
        self._reward, self._terminated = reward, _find(venv, config, "compute_terminated")
        self.knows_endings = self._terminated is not None

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """The rewards for these goals, times `reward_scale`."""
        return self._scale * self._reward(achieved, desired, infos)

    def require_agreement(self, paid: np.ndarray, achieved: np.ndarray, goals: np.ndarray, infos: np.ndarray) -> None:
        """Refuse rewards unlike `compute_reward`'s. `goals` are those before and after a step."""
        computed, slack = [self.rewards(achieved, goals[0], infos)], 1e-4 * abs(self._scale) + 1e-3 * np.abs(paid)
        if (np.abs(paid - computed[0]) <= slack).all():
            return
        # The goal may have just moved, and rounding may carry a step across a threshold.
        for goal in goals:
            error = _ROUNDING * (np.abs(achieved) + np.abs(goal)) * np.where(achieved < goal, -1, 1)
            moved = (achieved + error, achieved - error) if achieved.dtype.kind == "f" else (achieved,)
            computed += [self.rewards(each.astype(achieved.dtype), goal, infos) for each in moved]
        for row in np.flatnonzero((paid < np.min(computed, 0) - slack) | (paid > np.max(computed, 0) + slack)):
            raise UsageError(
                f"compute_reward gives {computed[0][row] / self._scale:.4g} for a step that was "
                f"paid {paid[row] / self._scale:.4g}. It must return the whole reward, from its "
                "three arguments alone. Put whatever else changes the reward into info, and remove "
                "any wrapper that changes goals or rewards."
            )

    def endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray, tolerance: float) -> np.ndarray:
        """By `compute_terminated`, or else where the reward is within `tolerance` of the goal's."""
        if self._terminated is not None:
            return self._terminated(achieved, desired, infos) != 0
        return self.rewards(desired, desired, infos) - self.rewards(achieved, desired, infos) <= tolerance


def _find(venv: VecEnv, config: ContinuousConfig, name: str) -> _GoalFunction | None:
    if given := getattr(config, name):
        return _GoalFunction(detached(import_reference(given, name) if isinstance(given, str) else given), name)
    try:
        return _GoalFunction(detached_method(venv, name), name)
    except UsageError:
        return None


class HindsightReplay(Replay):
    """Draws only from finished episodes. It keeps their last observations, and every `info`."""

    _COUNTERS = (*Replay._COUNTERS, "_lengths", "_at_goal", "_tolerance")

    def __init__(self, spaces: Spaces, size: int, num_envs: int, columns: Tree, rules: GoalRules, **more: Any) -> None:
        super().__init__(spaces, size, num_envs, columns | _COLUMNS, **more)
        keys = [path[0] for path in self._structure.paths()]
        self._achieved, self._desired = (f"frames{keys.index(key)}" for key in GOAL_KEYS[1:])
        self._rules, self.is_ready = rules, False
        self._lengths = [0] * num_envs  # of the running episodes
        self.endings_like = self  # or another replay, if this one's endings were not recorded
        self._at_goal = np.zeros(2, np.int64)  # steps at the real goal that went on, and that ended
        self._tolerance = 0.0  # how far below the goal's reward a successful ending has been paid

    def start(self, inputs: Inputs) -> None:
        super().start(inputs)
        self._lengths = [0] * self._num_envs

    def add_with_goals(self, actions: np.ndarray, transition: Transition, lasts: Tree, now: Inputs) -> None:
        """One step of every environment. `lasts` has the last observation of each ended episode."""
        slots, zeros = list(self._heads), np.zeros(self._num_envs, np.int32)
        step = {"actions": actions, "rewards": transition.rewards, "steps_before": np.array(self._lengths)}
        step |= {"steps_left": zeros, "failed": zeros, "infos": _stored(transition.infos)}
        self.add(step, transition.dones, {index: Inputs(last) for index, last in lasts.items()}, now)
        for index, (slot, info) in enumerate(zip(slots, transition.infos, strict=True)):
            self._lengths[index] += 1
            self._require_capacity(self._lengths[index])
            if index in lasts:
                self._terminated[slot] = index not in transition.timeouts
                self._finish_episode(slot, self._lengths[index], info)
                self._lengths[index] = 0

    def add_episode_with_goals(
        self, inputs: Inputs, steps: Tree, infos: list[Info], terminated: bool, is_guessed: bool
    ) -> np.ndarray:
        """Like `add_episode`. Returns the rewards, which are computed if `steps` has none."""
        self._require_capacity(length := len(infos))
        index, seen, zeros = int(np.argmin(self._heads)), inputs.observations, np.zeros(length, np.int32)
        arguments = seen["achieved_goal"][1:], seen["desired_goal"][:-1], _stored(infos)
        if is_guessed:  # a short episode is no proof of a failure
            terminated = (terminated or self._rules.knows_endings) and self._endings(*arguments)[-1]
        rewards = steps["rewards"] if "rewards" in steps else self._rules.rewards(*arguments)
        own = {"rewards": rewards, "steps_before": np.arange(length), "steps_left": zeros, "failed": zeros}
        self.add_episode(inputs, {**steps, **own, "infos": arguments[2]}, terminated)
        self._finish_episode(int(self._shifted(self._heads[index], -1)), length, infos[-1])
        return rewards

    def require_agreement(self, slots: np.ndarray | None = None) -> None:
        """Refuse if `compute_reward` disagrees with these steps' rewards, or with a sample's."""
        if slots is None:
            slots = np.flatnonzero(self._can_be_drawn(np.arange(self._used)))[:: self._used // _STEPS_TO_CHECK + 1]
        if self._rules.share and len(slots):
            achieved, goals, infos = self._arguments(slots, self[self._desired][[slots, self._shifted(slots, 1)]])
            self._rules.require_agreement(self["rewards"][slots], achieved, goals, infos)

    def _draw_goals(self, slots: np.ndarray, random: np.random.Generator | None) -> Goals:
        assert random is not None
        rows = np.flatnonzero(random.random(len(slots)) < self._rules.share)
        goals = self[self._achieved][self._goal_slots(slots[rows], random)]
        if self.endings_like is self:
            return rows, goals
        every_goal = self[self._desired][slots]  # since the endings at real goals are computed too
        every_goal[rows] = goals
        return np.arange(len(slots)), every_goal

    def _outcomes(self, slots: np.ndarray, goals: Goals | None) -> tuple[np.ndarray, np.ndarray]:
        assert goals is not None
        rewards, terminated = super()._outcomes(slots, goals)
        if (is_step := self._stepped[slots[goals[0]]]).any():
            rows = goals[0][is_step]
            arguments = self._arguments(slots[rows], goals[1][is_step])
            rewards[rows] = self._rules.rewards(*arguments)
            terminated[rows] = self["failed"][slots[rows]]
            went_on, ended = self.endings_like._at_goal
            if self._rules.knows_endings or ended > went_on:
                terminated[rows] |= self._endings(*arguments)
        return rewards, terminated

    def state(self) -> dict[str, Tree]:
        return super().state() | {"at_goal": self._at_goal, "tolerance": self._tolerance}

    def rows(self, slots: np.ndarray | None = None) -> dict[str, Tree]:
        rows = super().rows(slots)
        return rows | {"infos": np.frombuffer(b"\n".join(map(info_to_json, rows["infos"])), np.uint8)}

    def restore(self, state: Archive) -> None:
        super().restore(state)
        self._at_goal, self.is_ready = np.array(state["at_goal"]), bool(self["steps_left"].any())
        self._tolerance = float(state.get("tolerance", 0))

    def _after_take_over(self, slots: np.ndarray, source: Self) -> None:
        self._at_goal = np.maximum(self._at_goal, source._at_goal)
        self._tolerance = max(self._tolerance, source._tolerance)
        rows, gaps = np.arange(len(slots)), np.flatnonzero(np.r_[True, ~self._stepped[slots]]) - 1
        following = np.searchsorted(gaps, rows)
        self["steps_left"][slots] = np.minimum(self["steps_left"][slots], gaps[following] - rows)
        self["steps_before"][slots] = np.minimum(self["steps_before"][slots], rows - gaps[following - 1] - 1)
        self.is_ready = self.is_ready or bool(self["steps_left"][slots].any())

    def _endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        tolerance = max(self._tolerance, self.endings_like._tolerance)
        return self._rules.endings(achieved, desired, infos, tolerance)

    def _writable(self, slots: np.ndarray) -> np.ndarray:
        running = (np.arange(-length, 0) for length in self._lengths)
        return np.concatenate([slots, *map(self._shifted, self._heads, running)])

    def _can_be_drawn(self, slots: np.ndarray) -> np.ndarray:
        return self._stepped[slots] & (self["steps_left"][slots] > 0)

    def _admit(self, slot: int) -> None:
        """Not before its episode has ended."""

    def _finish_episode(self, last: int, length: int, info: Info) -> None:
        slots = self._shifted(last, np.arange(1 - length, 1))
        if not self.is_ready:
            size = sum(100 + getattr(entry, "nbytes", 0) for entry in optree.tree_leaves(self["infos"][last]))
            self._require_memory(self.nbytes + self.size * size)
        self.require_agreement(slots)
        _, goals, infos = arguments = self._arguments(slots, self[self._desired][slots])
        reached = self._endings(*arguments)
        if not self._rules.knows_endings:
            reached[-1] = np.all(next((info[key] for key in SUCCESS_KEYS if key in info), reached[-1]))
            # Under a dense reward, a successful ending shows how near is near enough.
            if reached[-1] and self._terminated[last]:
                *earlier, final = self._rules.rewards(goals, goals, infos) - self["rewards"][slots]
                self._tolerance = max(self._tolerance, float(final) * (final < min(earlier, default=np.inf)))
        self["failed"][last] = self._terminated[last] and not reached[-1]
        self._at_goal = self._at_goal + np.bincount(self._terminated[slots[reached]], minlength=2)
        self["steps_left"][slots], self.is_ready = np.arange(length, 0, -1), True
        for slot in slots.tolist():
            super()._admit(slot)

    def _require_capacity(self, length: int) -> None:
        if length + 2 > self.size // self._num_envs // 2:
            raise UsageError(
                f"The replay must hold two episodes of each environment, and one has {length:,} "
                "steps by now. Raise buffer_size, or set max_episode_steps."
            )

    def _goal_slots(self, slots: np.ndarray, random: np.random.Generator) -> np.ndarray:
        left = self["steps_left"][slots]
        if self._rules.strategy == "final":
            return self._shifted(slots, left)
        before = 0
        if self._rules.strategy == "episode":  # whose first steps may be overwritten by now
            heads = np.array(self._heads)[slots % self._num_envs]
            before = np.minimum(self["steps_before"][slots], (slots - heads) % self.size // self._num_envs - 1)
        return self._shifted(slots, random.integers(1 - before, left, endpoint=True))

    def _shifted(self, slots: np.ndarray | int, steps: np.ndarray | int) -> np.ndarray:
        return np.asarray((slots + steps * self._num_envs) % self.size)

    def _arguments(self, slots: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arguments of `compute_reward` for the steps in these slots."""
        return self[self._achieved][self._shifted(slots, 1)], goals, self["infos"][slots]

    def _read_rows(self, state: Archive, name: str, into: np.ndarray) -> None:
        if name != "infos":
            super()._read_rows(state, name, into)
        elif name in state:
            into[:] = [*map(info_from_json, state[name].tobytes().splitlines())]
        else:  # version 2.0 had a column for each number in info, with NaN where a step lacked it
            columns = {key.removeprefix("info/"): state[key] for key in state if key.startswith("info/")}
            for row in range(len(into)):
                into[row] = {key: each[row] for key, each in columns.items() if not np.isnan(each[row]).all()}


def _stored(infos: Sequence[Info]) -> np.ndarray:
    """Copies, since an environment may go on to change its arrays and containers in place."""
    kept: Tree = [without_library_entries(info, *SUCCESS_KEYS) for info in infos]
    return np.array(optree.tree_map(lambda entry: entry.copy() if isinstance(entry, np.ndarray | set) else entry, kept))
