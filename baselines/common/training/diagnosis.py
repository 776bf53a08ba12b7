"""Warnings and log columns that tell why a run may not learn."""

from collections import deque
from collections.abc import Collection

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from baselines.common import logger
from baselines.common._action_parts import PartPath
from baselines.common._resolution import all_presets
from baselines.common.distributions import LOGSTD
from baselines.common.environments import ATARI_FAMILIES, EnvSource, family_of, is_standard_team
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition
from baselines.common.training._run import RunState
from baselines.common.vec_env.vec_env import VecEnv

_MOST_ON_BOUND = 0.95
ENDLESS_STEPS = 5000
_ENOUGH_EPISODES, _FEWEST_EPISODES = 20, 5  # to call their scores equal: during a run, and at its end
_ENOUGH_ACTIONS = 1000


def is_known_task(source: EnvSource, venv: VecEnv) -> bool:
    """Whether a preset was made for it. Long episodes, equal scores and actions on a bound are normal there."""
    if source.family in (*ATARI_FAMILIES, "procgen") and source.kind == "id":
        return True
    if source.resolved and source.resolved.task != source.resolved.spec.id:  # one of ours, in tensors
        return source.resolved.own_family == "classic_control"
    if source.family == "pettingzoo":
        return is_standard_team(str(source.given))
    if not isinstance(spec := getattr(venv, "spec", None), EnvSpec):
        return False
    # A user's own module may have a family's name in its path, and a standard task may have lost its time limit.
    is_standard = str(spec.entry_point).startswith(("gymnasium.", "gym.")) and bool(
        spec.max_episode_steps or source.kind == "id"
    )
    return family_of(spec) == "atari" or (is_standard and family_of(spec) in ("mujoco", "classic_control"))


def no_ending(steps: int, venv: VecEnv, config: RunConfig) -> str | None:
    """For environments that have each taken `steps` without ending an episode."""
    limit = config.max_episode_steps or getattr(getattr(venv, "spec", None), "max_episode_steps", None)
    if limit and steps < limit:
        return None
    return (
        f"No episode has ended in {steps:,} steps, so there is no score. Set max_episode_steps. A limit in a "
        "registration applies only to an environment that is made from its id."
    )


def equal_scores(scores: Collection[float]) -> str | None:
    """For the scores of all episodes so far."""
    if len(set(scores)) != 1:
        return None
    return (
        f"All {len(scores):,} episodes so far scored {next(iter(scores)):g}, which leaves nothing to learn from. Check "
        "that actions change the reward. If it is only rare, also reward progress, or start nearer to the goal."
    )


def on_bounds(shares: np.ndarray, config: RunConfig, part: str = "") -> str | None:
    """For the share of clipped actions in each entry of a Box."""
    if shares.max() < _MOST_ON_BOUND:
        return None
    advice = "lower initial_deviation, or widen the bounds" if config.rescale_actions else "set rescale_actions"
    return (
        f"{shares.max():.0%} of the actions{part} sit on a bound in entry {shares.argmax()}, where the environment "
        f"cannot tell them apart. Unless the best action lies there, {advice}."
    )


class Warnings:
    """Gives each kind of warning once, on rank 0."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._scores: list[float] = []

    def on_start(self, run: RunState[RunConfig]) -> None:
        # The general preset normalises for every algorithm that learns from its actions.
        learns = all_presets(type(run.config))["general"]["normalize_observations"]
        self._watches = learns and run.ranks.rank == 0 and not is_known_task(run.source, run.stepper.venv)

    def on_update(self, run: RunState[RunConfig]) -> None:
        if not self._watches:
            return
        tally, is_last = run.tally, not run.remaining
        if not tally.episodes and (tally.serial_steps >= ENDLESS_STEPS or is_last):
            self.warn("endings", no_ending(tally.serial_steps, run.stepper.venv, run.config))
        settings = vars(run.config)
        if settings.get("her") not in (None, "none") or settings.get("demonstrations") is not None:
            return  # these learn from equal scores too
        if len(self._scores) < _ENOUGH_EPISODES and tally.episodes == len(self._scores) + tally.new_episodes:
            self._scores = [score for score, _, _ in tally.recent]
            if len(self._scores) >= (_FEWEST_EPISODES if is_last else _ENOUGH_EPISODES):
                self.warn("scores", equal_scores(self._scores))

    def warn(self, kind: str, text: str | None) -> None:
        if text and self._watches and kind not in self._given:
            self._given.add(kind)
            logger.get_current().log(f"Warning: {text}", level=logger.WARN)


class ActionSpread:
    """Logs σ and the share of clipped actions since the last row, for one Box of actions."""

    def __init__(self, spaces: Spaces, path: PartPath, agent: str | None, warnings: Warnings) -> None:
        space, self._spaces, self._columns = spaces.action_leaves[path], spaces, spaces.action_columns[path]
        self._part = "".join(f"/{key}" for key in path)
        self._low, self._high, self._agent, self._warnings = space.low.ravel(), space.high.ravel(), agent, warnings
        self._sent: deque[np.ndarray] = deque()  # which threads may append to
        self._of_row = self._of_report = np.zeros(1 + len(self._low))  # all actions, and those clipped in each entry

    def on_step(self, run: RunState[RunConfig], transition: Transition) -> None:
        self._sent.append(transition.actions if self._agent is None else transition.actions[self._agent])

    def on_update(self, run: RunState[RunConfig]) -> None:
        sent = [self._sent.popleft() for _ in range(len(self._sent))]
        actions = np.reshape(sent, (-1, self._spaces.action_size))[:, self._columns]
        clipped = ((actions <= self._low) | (actions >= self._high)).sum(axis=0) * (self._low < self._high)
        counts = run.ranks.sum(np.append(len(actions), clipped) * (run.ranks.weight > 0))
        self._of_row, self._of_report = self._of_row + counts, self._of_report + counts
        prefix = "" if self._agent is None else f"{self._agent}/"
        if self._of_row[0]:
            run.record({f"{prefix}action_clipped{self._part}": float(self._of_row[1:].mean() / self._of_row[0])})
        if (part := run.model.layout.slices.get(prefix + LOGSTD)) is not None:
            first = self._columns.start - len(self._spaces.choice_starts)  # choices lead a row, and have no σ
            own = run.model.theta[part][first : first + len(self._low)]
            run.record({f"{prefix}action_sigma{self._part}": float(np.exp(own).mean())})
        if run.row_is_due:
            self._of_row = 0 * counts
        if self._of_report[0] >= _ENOUGH_ACTIONS:
            self._warnings.warn("bounds", on_bounds(self._of_report[1:] / self._of_report[0], run.config, self._part))
            self._of_report = 0 * counts


def diagnostic_callbacks(spaces: Spaces) -> list[object]:
    warnings = Warnings()
    spreads = (
        ActionSpread(own, path, agent, warnings)
        for agent, own in spaces.agents.items() or [(None, spaces)]
        for path, leaf in own.action_leaves.items()
        if isinstance(leaf, Box)
    )
    return [warnings, *spreads]
