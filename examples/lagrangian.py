"""PPO2 under a constraint (Tessler et al. 2019): a learned price on info["cost"] holds its mean under a limit.

python -m baselines.run --env=examples.lagrangian:Engine-v0 --alg=examples.lagrangian --num_timesteps=40000
"""

import dataclasses

import gymnasium
import numpy as np

from baselines import ppo2
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import variable
from baselines.common.graph.tensorflow import tf
from baselines.common.learner import Learner
from baselines.common.settings.fields import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    cost_limit: float = setting(0.25, "The most that a step may cost on average.")
    cost_margin: float = setting(0.05, "The price aims this far below the limit, since the cost swings about its aim.")
    price_lr: float = setting(0.05, "The learning rate of the price.", minimum=0)
    num_env: int = 8
    nsteps: int = 64
    lr: float = 1e-3


class Model(ppo2.Model):
    def __init__(self, spaces, config, ranks=None):
        super().__init__(spaces, config, ranks)
        self.price = Learner(self, "price", self.price_of, self.price_loss, np.zeros(1, np.float32))

    def price_of(self, costs):
        return tf.nn.softplus(variable("raw", (), constant(0.0))) + tf.zeros_like(costs)

    def price_loss(self, price_of, costs):
        """The price rises for as long as the mean cost is above its aim."""
        price = price_of(costs)
        return {
            "loss": -price * (costs - self.config.cost_limit + self.config.cost_margin),
            "value": price,
            "cost": costs,
        }


class Runner(ppo2.Runner):
    def experience_rewards(self, experience, infos):
        costs = np.float32([info["cost"] for info in infos])
        self.model.price.update(costs, self.config.price_lr)
        return experience.rewards - self.model.price(costs) * costs


def fit(network, env, **settings):
    return ppo2.fit_variant(Config, Model, Runner, network, env, settings)


class Engine(gymnasium.Env):
    """Each step pays the throttle, and wears the engine by its square."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, action / 10, False, False, {"cost": (action / 10) ** 2}


gymnasium.register("Engine-v0", Engine, max_episode_steps=10)
