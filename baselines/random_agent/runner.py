"""Acting, with nothing kept."""

from baselines.common._system.random_streams import RandomStream
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper
from baselines.random_agent.model import Model


class Runner:
    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._actor, self._pdtype = Actor(stepper, model), model.policy.pdtype
        self._shape = model.config.block_steps, stepper.num_envs
        self.steps_per_update = model.config.block_steps * stepper.num_envs
        self._random = RandomStream(model.seed, "actions", model.ranks.rank)
        self.state, self.restore = self._random.state, self._random.restore

    def run(self) -> None:
        for noise in self._pdtype.noise(self._random.next(), *self._shape):
            self._actor.step(noise)
