"""Random network distillation (Burda et al. 2019): PPO2 is also paid for reaching observations that are new to it.

python -m baselines.run --env=examples.curiosity:Corridor-v0 --alg=examples.curiosity --num_timesteps=20000
"""

import dataclasses

import gymnasium
import numpy as np

from baselines import ppo2
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import tf
from baselines.common.learner import Learner
from baselines.common.models import mlp
from baselines.common.runners import Experience
from baselines.common.settings.fields import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    # Keep it small beside the reward, or the agent would rather linger before the goal than end its episode.
    curiosity_coef: float = setting(0.02, "The bonus for novelty that is one deviation above the mean.")
    num_env: int = 8
    nsteps: int = 64
    lr: float = 1e-3


class Model(ppo2.Model):
    def __init__(self, spaces, config, ranks=None):
        super().__init__(spaces, config, ranks)
        example = Experience.blank(spaces).next_inputs
        self.novelty = Learner(self, "novelty", self.error, lambda error, rows: {"loss": error(rows)}, example)

    def error(self, inputs):
        """How badly one network predicts another, which keeps its first weights."""
        names = "fixed", "predictor"
        fixed, predicted = (fc(self.policy.features(mlp(), name, inputs)[0], name, 32) for name in names)
        return tf.reduce_mean(tf.square(predicted - tf.stop_gradient(fixed)), axis=1)


class Runner(ppo2.Runner):
    def experience_rewards(self, experience, infos):
        errors = self.model.novelty(experience.next_inputs)
        self.model.novelty.update(experience.next_inputs, lr=1e-3, minibatches=4)
        mean, variance, _ = self.model.ranks.moments(errors)
        return experience.rewards + self.config.curiosity_coef * (errors - mean) / (np.sqrt(variance) + 1e-8)


def fit(network, env, **settings):
    return ppo2.fit_variant(Config, Model, Runner, network, env, settings)


class Corridor(gymnasium.Env):
    """The only reward lies 25 cells on. One action of three goes forward, and the others go back."""

    observation_space, action_space = gymnasium.spaces.Discrete(26), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell = self.cell + 1 if action == 0 else max(0, self.cell - 1)
        return self.cell, float(self.cell == 25), self.cell == 25, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=50)
