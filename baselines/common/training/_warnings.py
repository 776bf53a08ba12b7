"""A run that explains itself: how its continuous actions are spread, and why it may not be learning."""

from collections import deque
from collections.abc import Callable

import numpy as np
from gymnasium.spaces import Box

from baselines.common import diagnosis, logger
from baselines.common._resolution.settings import all_presets
from baselines.common.distributions import LOGSTD
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition
from baselines.common.training._run import Extra, RunState

_ENOUGH_EPISODES, _FEWEST_EPISODES = 20, 5  # to call their scores equal: during a run, and at its end
_ENOUGH_ACTIONS = 1000


class Warnings(Extra):
    """Gives each kind of warning once, on rank 0."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._scores: list[float] = []

    def on_start(self, run: RunState[RunConfig]) -> None:
        # The general preset normalises for every algorithm that learns from its actions.
        learns = all_presets(type(run.config))["general"]["normalize_observations"]
        self._watches = learns and not diagnosis.is_known_task(run.source, run.stepper.venv)

    def on_update(self, run: RunState[RunConfig]) -> None:
        if not self._watches:
            return
        tally, is_last = run.tally, not run.remaining
        if not tally.episodes and (tally.serial_steps >= diagnosis.ENDLESS_STEPS or is_last):
            self.warn(run, "endings", diagnosis.no_ending(tally.serial_steps, run.stepper.venv, run.config))
        if (
            getattr(run.config, "her", None) not in (None, "none")
            or getattr(run.config, "demonstrations", None) is not None
        ):
            return  # these learn from equal scores too
        if len(self._scores) < _ENOUGH_EPISODES and tally.episodes == len(self._scores) + tally.new_episodes:
            self._scores = [score for score, _, _ in tally.recent]
            if len(self._scores) >= (_FEWEST_EPISODES if is_last else _ENOUGH_EPISODES):
                self.warn(run, "scores", diagnosis.equal_scores(self._scores))

    def report_clipping(self, run: RunState[RunConfig], shares: np.ndarray) -> None:
        if self._watches:
            self.warn(run, "bounds", diagnosis.on_bounds(shares, run.config))

    def warn(self, run: RunState[RunConfig], kind: str, text: str | None) -> None:
        if text and kind not in self._given and run.ranks.rank == 0:
            self._given.add(kind)
            logger.get_current().log(f"Warning: {text}", level=logger.WARN)


class ActionSpread(Extra):
    """Logs σ and the share of clipped actions since the last row, for a Box of actions or for one agent's."""

    def __init__(
        self, space: Box, agent: str | None, report: Callable[[RunState[RunConfig], np.ndarray], None]
    ) -> None:
        self._low, self._high, self._agent, self._report = space.low.ravel(), space.high.ravel(), agent, report
        self._sent: deque[np.ndarray] = deque()  # which threads may append to
        self._of_row = self._of_report = np.zeros(1 + len(self._low))  # all actions, and those clipped in each entry

    def on_step(self, run: RunState[RunConfig], transition: Transition) -> None:
        self._sent.append(transition.actions if self._agent is None else transition.actions[self._agent])

    def on_update(self, run: RunState[RunConfig]) -> None:
        sent = [self._sent.popleft() for _ in range(len(self._sent))]
        actions = np.reshape(sent, (-1, len(self._low)))
        clipped = ((actions <= self._low) | (actions >= self._high)).sum(axis=0) * (self._low < self._high)
        counts = run.ranks.sum(np.append(len(actions), clipped) * (run.ranks.weight > 0))
        self._of_row, self._of_report = self._of_row + counts, self._of_report + counts
        prefix = "" if self._agent is None else f"{self._agent}/"
        if self._of_row[0]:
            run.record({f"{prefix}action_clipped": float(self._of_row[1:].mean() / self._of_row[0])})
        if (part := run.model.layout.slices.get(prefix + LOGSTD)) is not None:
            run.record({f"{prefix}action_sigma": float(np.exp(run.model.theta[part]).mean())})
        if run.row_is_due:
            self._of_row = 0 * counts
        if self._of_report[0] >= _ENOUGH_ACTIONS:
            self._report(run, self._of_report[1:] / self._of_report[0])
            self._of_report = 0 * counts


def explaining(spaces: Spaces) -> list[Extra]:
    """The extras that explain a run in these spaces."""
    warnings = Warnings()
    by_agent = {agent: own.action for agent, own in spaces.agents.items()}.items() or [(None, spaces.action)]
    return [
        warnings,
        *(ActionSpread(space, agent, warnings.report_clipping) for agent, space in by_agent if isinstance(space, Box)),
    ]
