"""Acting, with nothing kept."""

from baselines.common.protocols import Progress
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper
from baselines.random_agent.model import Model


class Runner:
    """Takes blocks of steps."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._actor, self._steps = Actor(stepper, model), model.config.block_steps
        self.steps_per_update, self.take_counts = self._steps * stepper.num_envs, stepper.take_counts
        self.state, self.restore = self._actor.random.state, self._actor.random.restore

    def run(self, progress: Progress) -> None:
        """Take `block_steps` in each environment."""
        for _ in self._actor.play(self._steps):
            pass
