"""A replay that swaps a transition's goal for one that its episode achieved (Andrychowicz et al. 2017)."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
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
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition
from baselines.common.vec_env import VecEnv, detached, detached_method
from baselines.common.wrappers import Info

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
SUCCESS_KEYS = ("is_success", "success")  # entries of info that are true only of the real goal
_ROUNDING = 1e-5  # of a goal that is stored as float32, with room for the arithmetic on it
_COLUMNS = {
    "steps_before": Column((), np.int32),  # in its episode
    "steps_left": Column((), np.int32),  # this one included; 0 until the episode has ended
    "failed": Column((), bool),  # it ended its episode, and would have for any goal
    "infos": Column((), object),
}
_STEPS_TO_CHECK = 5000  # of a replay that was read from a file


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


class HindsightReplay(Replay):
    """Draws only from finished episodes, whose last observations it keeps. It also keeps the `info` of each step."""

    _COUNTERS = (*Replay._COUNTERS, "_lengths", "_at_goal", "_tolerance")

    def __init__(
        self,
        spaces: Spaces,
        size: int,
        num_envs: int,
        columns: Mapping[str, Column],
        *,
        rules: GoalRules,
        strategy: str,
        replay_k: float,
        **options: Any,
    ) -> None:
        super().__init__(spaces, size, num_envs, {**columns, **_COLUMNS}, **options)
        self._rules, self._strategy, self._share = rules, strategy, (strategy != "none") * replay_k / (replay_k + 1)
        keys = [path[0] for path in self._structure.paths()]
        self._achieved, self._desired = (f"frames{keys.index(key)}" for key in ("achieved_goal", "desired_goal"))
        self._lengths = [0] * num_envs  # of the running episodes
        self._is_ready = False
        self.endings_like: HindsightReplay | None = None  # for episodes whose own endings were not recorded
        self._at_goal = np.zeros(2, np.int64)  # steps at the real goal that went on, and that ended their episode
        self._tolerance = 0.0  # how much less than standing on the goal a successful ending has been paid

    @property
    def is_ready(self) -> bool:
        return self._is_ready

    def start(self, inputs: Inputs) -> None:
        super().start(inputs)
        self._lengths = [0] * self._num_envs

    def add_with_goals(
        self, actions: np.ndarray, transition: Transition, lasts: Mapping[int, Tree], now: Inputs
    ) -> None:
        """One step of every environment. `lasts` has the last observation of each episode that it ended."""
        slots, zeros = list(self._heads), np.zeros(self._num_envs, np.int32)
        step = {"actions": actions, "rewards": transition.rewards, "steps_before": np.array(self._lengths)}
        step |= {"steps_left": zeros, "failed": zeros, "infos": _stored(transition.infos)}
        self.add(step, transition.dones, {index: Inputs(last) for index, last in lasts.items()}, now)
        for index, (slot, info) in enumerate(zip(slots, transition.infos, strict=True)):
            self._lengths[index] += 1
            self._require_room(self._lengths[index])
            if index in lasts:
                self._terminated[slot] = index not in transition.timeouts
                self._finish_episode(slot, self._lengths[index], info)
                self._lengths[index] = 0

    def add_episode_with_goals(
        self, inputs: Inputs, steps: Mapping[str, np.ndarray], infos: list[Info], terminated: bool, is_guessed: bool
    ) -> np.ndarray:
        """Like `add_episode`. Returns the rewards, which are computed if `steps` has none."""
        self._require_room(length := len(infos))
        index, seen, zeros = int(np.argmin(self._heads)), inputs.observations, np.zeros(length, np.int32)
        arguments = seen["achieved_goal"][1:], seen["desired_goal"][:-1], _stored(infos)
        if is_guessed:  # a short episode is no proof of a failure
            terminated = (terminated or self._rules.knows_endings) and self._endings(*arguments)[-1]
        rewards = steps["rewards"] if "rewards" in steps else self._rules.rewards(*arguments)
        own = {"rewards": rewards, "steps_before": np.arange(length), "steps_left": zeros, "failed": zeros}
        self.add_episode(inputs, {**steps, **own, "infos": arguments[2]}, terminated)
        self._finish_episode(int(self._moved(self._heads[index], -1)), length, infos[-1])
        return rewards

    def require_agreement(self, slots: np.ndarray | None = None) -> None:
        """Refuse if `compute_reward` does not give what these steps were paid, or a sample of all."""
        if slots is None:
            slots = np.flatnonzero(self._can_be_drawn(np.arange(self._used)))[:: self._used // _STEPS_TO_CHECK + 1]
        if self._share and len(slots):
            achieved, goals, infos = self._arguments(slots, self[self._desired][[slots, self._moved(slots, 1)]])
            self._rules.require_agreement(self["rewards"][slots], achieved, goals, infos)

    def windows(
        self,
        slots: np.ndarray,
        weights: np.ndarray,
        steps: int,
        gamma: float,
        scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
        random: np.random.Generator | None = None,
    ) -> Batch:
        assert random is not None
        rows = np.flatnonzero(random.random(len(slots)) < self._share)
        goals = self[self._achieved][self._goal_slots(slots[rows], random)]
        if self.endings_like is not None:  # then the endings at real goals are worked out too
            own = self[self._desired][slots]
            own[rows] = goals
            rows, goals = np.arange(len(slots)), own

        def outcomes(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rewards, terminated = self["rewards"][at], self._terminated[at]
            if (is_step := self._stepped[at[rows]]).any():
                changed = rows[is_step]
                arguments = self._arguments(at[changed], goals[is_step])
                rewards[changed], terminated[changed] = self._rules.rewards(*arguments), self["failed"][at[changed]]
                if self._rules.knows_endings or self._goals_end_episodes():
                    terminated[changed] |= self._endings(*arguments)
            return scaled(rewards), terminated

        batch = self._follow(slots, weights, steps, gamma, outcomes)
        for inputs in (batch.inputs, batch.next_inputs):
            inputs.observations["desired_goal"][rows] = goals
        return batch

    def state(self) -> dict[str, Tree]:
        return super().state() | {"at_goal": self._at_goal, "tolerance": self._tolerance}

    def restore(self, state: Archive) -> None:
        super().restore(state)
        self._at_goal, self._is_ready = np.array(state["at_goal"]), bool(self["steps_left"].any())
        self._tolerance = float(state.get("tolerance", 0))

    def _after_cuts(self, slots: np.ndarray, source: Self) -> None:
        self._at_goal = np.maximum(self._at_goal, source._at_goal)
        rows, gaps = np.arange(len(slots)), np.flatnonzero(np.r_[True, ~self._stepped[slots]]) - 1
        following = np.searchsorted(gaps, rows)
        self["steps_left"][slots] = np.minimum(self["steps_left"][slots], gaps[following] - rows)
        self["steps_before"][slots] = np.minimum(self["steps_before"][slots], rows - gaps[following - 1] - 1)
        self._is_ready = self._is_ready or bool(self["steps_left"][slots].any())

    def _goals_end_episodes(self) -> bool:
        went_on, ended = (self if self.endings_like is None else self.endings_like)._at_goal
        return bool(ended > went_on)

    def _endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        tolerance = max(self._tolerance, getattr(self.endings_like, "_tolerance", 0))
        return self._rules.endings(achieved, desired, infos, tolerance)

    def _at_risk(self, slots: np.ndarray) -> np.ndarray:
        running = (
            self._moved(head, np.arange(-length, 0)) for head, length in zip(self._heads, self._lengths, strict=True)
        )
        return np.concatenate([slots, *running])

    def _can_be_drawn(self, slots: np.ndarray) -> np.ndarray:
        return self._stepped[slots] & (self["steps_left"][slots] > 0)

    def _admit(self, slot: int) -> None:
        """Not before its episode has ended."""

    def _finish_episode(self, last: int, length: int, info: Info) -> None:
        slots = self._moved(last, np.arange(1 - length, 1))
        if not self._is_ready:
            size = sum(100 + getattr(entry, "nbytes", 0) for entry in optree.tree_leaves(self["infos"][last]))
            self._require_memory(self.nbytes + self.size * size)
        self.require_agreement(slots)
        _, goals, infos = arguments = self._arguments(slots, self[self._desired][slots])
        reached = self._endings(*arguments)
        if not self._rules.knows_endings:
            reached[-1] = np.all(next((info[key] for key in SUCCESS_KEYS if key in info), reached[-1]))
            if reached[-1] and self._terminated[last]:  # under a dense reward, this shows how near is near enough
                *earlier, final = self._rules.rewards(goals, goals, infos) - self["rewards"][slots]
                self._tolerance = max(self._tolerance, float(final) * (final < min(earlier, default=np.inf)))
        self["failed"][last] = self._terminated[last] and not reached[-1]
        self._at_goal = self._at_goal + np.bincount(self._terminated[slots[reached]], minlength=2)
        self["steps_left"][slots], self._is_ready = np.arange(length, 0, -1), True
        for slot in slots.tolist():
            super()._admit(slot)

    def _require_room(self, length: int) -> None:
        if length + 2 > self.size // self._num_envs // 2:
            raise UsageError(
                f"An episode has run for {length:,} steps, and hindsight needs room for two whole ones in each "
                "environment. Raise buffer_size, or set max_episode_steps."
            )

    def _goal_slots(self, slots: np.ndarray, random: np.random.Generator) -> np.ndarray:
        left = self["steps_left"][slots]
        if self._strategy == "final":
            return self._moved(slots, left)
        before = 0
        if self._strategy == "episode":  # whose first steps may be overwritten by now
            heads = np.array(self._heads)[slots % self._num_envs]
            before = np.minimum(self["steps_before"][slots], (slots - heads) % self.size // self._num_envs - 1)
        return self._moved(slots, random.integers(1 - before, left, endpoint=True))

    def _moved(self, slots: np.ndarray | int, steps: np.ndarray | int) -> np.ndarray:
        return np.asarray((slots + steps * self._num_envs) % self.size)

    def _arguments(self, slots: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of `compute_reward`, for the steps in these slots."""
        return self[self._achieved][self._moved(slots, 1)], goals, self["infos"][slots]

    def _saved_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        return np.frombuffer(b"\n".join(map(info_to_json, rows)), np.uint8) if name == "infos" else rows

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
