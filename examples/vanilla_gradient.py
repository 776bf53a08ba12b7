"""A new algorithm: the plain policy gradient with a learned baseline. Every command, MPI and --resume accept it.

python -m baselines.run --env=CartPole-v1 --alg=examples.vanilla_gradient --num_timesteps=1e5
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages, standardized
from baselines.common.graph.descent import GradientDescent
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import tf
from baselines.common.minibatches import shuffled_minibatches
from baselines.common.policies import ActorCritic, Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import RolloutRunner, as_rows
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import setting
from baselines.common.training import Training


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    nsteps: int = setting(512, "Steps in each environment between updates.", minimum=2)
    lr: float = setting(3e-3, "Adam's first learning rate, which falls to zero.", minimum=0)


class Batch(NamedTuple):
    inputs: Inputs
    actions: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


class Runner(RolloutRunner):
    def run(self):
        rollout = self.collect()
        advantages = generalized_advantages(rollout, self.model.config.gamma, lam=1.0)
        batch = as_rows(Batch(rollout.inputs, rollout.actions, advantages, advantages + rollout.values))
        return batch._replace(advantages=standardized(batch.advantages, self.model.ranks))


class Model(PolicyModel):
    supports_recurrence = False

    def __init__(self, spaces, config, ranks=None):
        super().__init__(spaces, config, ranks)
        # GradientDescent averages over ranks, and whatever is in `parts` is checkpointed.
        self.parts["optimizer"] = GradientDescent(
            self.engine, self.ranks, self.loss, Adam(), self.layout.size, xla=self.xla
        )

    def make_policy(self):
        return ActorCritic(self.spaces, self.config.network, self.config.network_kwargs, "copy")

    def loss(self, theta, batch, settings):
        outputs = self.forward(theta, batch.inputs)
        value_loss = tf.square(outputs.values - batch.returns)
        policy_loss = batch.advantages * outputs.distribution.neglogp(batch.actions)
        return {"loss": policy_loss + value_loss, "value_loss": value_loss}

    def update(self, batch, progress):
        whole = shuffled_minibatches(np.ones((1, len(batch.actions)), bool), 1, 1, self.random.next())
        self.theta, columns = self.parts["optimizer"].run(self.theta, batch, whole, self.config.lr * progress.remaining)
        return columns


def fit(network, env, **settings):
    with Training(Config, network, env, settings) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model, run.config.nsteps)
        for progress in run.updates(model, runner):
            run.record(model.update(runner.run(), progress))
    return model
