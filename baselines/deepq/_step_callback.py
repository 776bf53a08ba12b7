"""The original's `callback(locals, globals)`, which comes before every step."""

from baselines.common._door.infos import LIFE_LOST
from baselines.common.stepper import Transition
from baselines.common.training import LocalsCallback, Training
from baselines.common.wrappers import RunningEpisode
from baselines.deepq.defaults import Config


class BeforeEachStep:
    """Calls the original's callback until it asks to stop.

    Its `episode_rewards` has the raw score of each episode of the first environment, the running one last.
    """

    def __init__(self, callback: LocalsCallback) -> None:
        self._callback, self._episode_rewards, self._stopped = callback, [0.0], False
        self._episode = RunningEpisode()

    def on_start(self, run: Training[Config]) -> bool:
        """Call it before the first step."""
        self._steps = round(run.tally.budget_steps)
        return self._ask(run)

    def on_step(self, run: Training[Config], transition: Transition) -> bool:
        """Count this step, and call it before the next."""
        self._steps += len(transition.dones)
        self._episode.add(transition.rewards[0], transition.infos[0])
        self._episode_rewards[-1] = self._episode.score
        if transition.dones[0] and not transition.infos[0].get(LIFE_LOST):
            self._episode = RunningEpisode()
            self._episode_rewards.append(0.0)
        return self._ask(run)

    def _ask(self, run: Training[Config]) -> bool:
        budget = run.config.total_timesteps
        if not self._stopped and (budget is None or self._steps < budget):
            names = {"t": self._steps, "episode_rewards": self._episode_rewards, "act": run.model, "run": run}
            self._stopped = bool(self._callback(names, {}))
        return self._stopped
