"""Experience with the bottleneck's noise."""

from collections import deque

import numpy as np
from gymnasium.spaces import Box

from baselines import ppo2
from baselines.common.distributions import make_pdtype
from baselines.common.policies import Inputs
from baselines.common.runners import Actor, Chooser, as_rows
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Progress
from baselines.ibac.defaults import Config
from baselines.ibac.model import Model


class _NoisyActor(Actor):
    """Gives the policy the next of its `planned` noise at each step, and none after those."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.planned: deque[np.ndarray] = deque()

    def inputs(self) -> Inputs:
        return super().inputs()._replace(extras=self.planned[0] if self.planned else None)

    def step(self, noise: np.ndarray, choose: Chooser | None = None) -> Transition:
        transition = super().step(noise, choose)
        if self.planned:
            self.planned.popleft()
        return transition


class Runner(ppo2.Runner):
    """Acts through a sample of the bottleneck, or with `sni`, through its mean."""

    config: Config
    actor: _NoisyActor

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.actor = _NoisyActor(stepper, model)

    def run(self, progress: Progress) -> ppo2.Batch:
        """PPO2's batch, with the noise for each epoch as `extras["noise"]`."""
        config = self.config
        # One draw for each epoch of learning, and one for acting.
        shape = config.nsteps, self.stepper.num_envs, config.noptepochs + 1, config.latent_size
        gaussian = make_pdtype(Box(-np.inf, np.inf, shape[2:]))
        noise = gaussian.noise(self.model.random.next(), *shape[:2]).reshape(shape)
        if not config.sni:
            self.actor.planned = deque(noise[:, :, -1])
        return super().run(progress)._replace(extras={"noise": as_rows(noise[:, :, :-1])})
