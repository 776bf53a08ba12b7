"""Experience with the bottleneck's noise."""

import numpy as np
from gymnasium.spaces import Box

from baselines import ppo2
from baselines.common.distributions import make_pdtype
from baselines.common.runners import as_rows
from baselines.common.training import Progress
from baselines.ibac.defaults import Config


class Runner(ppo2.Runner):
    config: Config

    def run(self, progress: Progress) -> ppo2.Batch:
        config = self.config
        # One draw for each epoch of learning, and one for acting.
        shape = config.nsteps, self.stepper.num_envs, config.noptepochs + 1, config.latent_size
        gaussian = make_pdtype(Box(-np.inf, np.inf, shape[2:]))
        noise = gaussian.noise(self.model.random.next(), *shape[:2]).reshape(shape)
        if not config.sni:
            self.actor.plan_extras(noise[:, :, -1])
        return super().run(progress)._replace(extras={"noise": as_rows(noise[:, :, :-1])})
