"""Parallelised Q-network (Gallici et al. 2025): Q(λ) on many environments, with no replay and no target network."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines import a2c
from baselines.a2c.runner import Batch, make_batch
from baselines.common.compiled_loop import train_compiled
from baselines.common.distributions import CategoricalPd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.layers import fc, layer_normalization, unfold_time
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.models import NetworkLike
from baselines.common.policies import ActorCritic, Inputs, Outputs
from baselines.common.ranks import Ranks
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import Schedule, linear
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]

# The best action's logit leads by more than Gumbel noise can make up, and by far less than exploring noise.
_LEAD, _EXPLORING = 100.0, 1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of PQN, besides those that every algorithm has."""

    nsteps: int = setting(128, "Steps in each environment between updates.", minimum=1)
    nminibatches: int = setting(4, "Minibatches in each epoch.", minimum=1)
    noptepochs: int = setting(4, "Passes over each batch.", minimum=1)
    lr: Schedule = setting(2.5e-4, "Adam's learning rate.", minimum=0)
    lam: float = setting(0.65, "The λ of the returns. At 0 they are those of Q-learning.", minimum=0, maximum=1)
    max_grad_norm: float | None = setting(10.0, "The gradient's largest norm, or None.", above=0)
    exploration_steps: int = setting(50_000, "Steps over all ranks in which ε falls from 1.", minimum=1)
    exploration_final_eps: float = setting(0.05, "Where ε ends, and a loaded model starts.", minimum=0, maximum=1)
    log_interval: int = 10

    network_defaults: ClassVar[Presets] = {"mlp": {"activation": "relu", "layer_norm": True}}
    search_space: ClassVar[SearchSpace] = {"lr": "log:5e-5..3e-3", "lam": "0.3..0.95", "nsteps": "16,32,64,128"}
    presets: ClassVar[Presets] = {
        # At a higher rate, an agent that has stopped failing often forgets how it avoids that.
        "general": {"num_env": 16, "nsteps": 32, "lr": linear(3e-4), "lam": 0.9, "exploration_final_eps": 0.01}
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {"sticky_noise_steps": 512}
    game_preset: ClassVar[Mapping[str, Any]] = {"exploration_final_eps": 0.1}
    column_help: ClassVar[ColumnHelp] = {
        "td_loss, value": "The means of (Q − G)² and of Q for the actions taken, in the latest update.",
        "explained_variance": "How well the greatest Q explained the returns, before the update.",
        "epsilon": "The chance of a random action in the latest rollout.",
    }


class QPolicy(ActorCritic):
    """Greedy, with the greatest allowed Q as its value."""

    def heads(self, latent: Tensor, value_latent: Tensor, inputs: Inputs) -> Outputs:
        if not self.network.options.get("layer_norm"):  # which keeps Q stable without a target network
            latent = layer_normalization(latent, "q/LayerNorm")
        q = unfold_time(fc(latent, "q", self.pdtype.size, init_scale=0.01), inputs.episode_starts)
        allowed = self.pdtype.from_outputs(q, inputs.action_masks).flatparam()
        best = tf.one_hot(tf.argmax(allowed, axis=-1), self.pdtype.size)
        greedy = CategoricalPd(self.pdtype.from_outputs(_LEAD * best, inputs.action_masks).flatparam())
        return Outputs(greedy, tf.reduce_sum(best * q, axis=-1), extras={"q": q})


class Model(a2c.Model):
    """Fits Q(s, a) to λ-returns. With the greatest Q for a value, A2C's batch holds just those."""

    policy_class = QPolicy

    config: Any
    epsilon = 0.0  # of the latest rollout

    def __init__(self, spaces: Spaces, config: Any, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            raise UsageError(f"pqn needs Discrete actions, not {spaces.action}. Use ppo2.")
        super().__init__(spaces, config, ranks)
        self.epochs = config.noptepochs

    def make_optimizer(self) -> Adam:
        return Adam()

    def _loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        taken = tf.one_hot(batch.actions, self.policy.pdtype.size)
        q = tf.reduce_sum(self.forward(theta, batch.inputs).extras["q"] * taken, axis=-1)
        return {"loss": (error := tf.square(q - batch.returns)), "td_loss": error, "value": q}


class Runner(a2c.Runner):
    """Explores ε-greedily through the noise that it draws, so that a compiled loop explores too."""

    model: Model

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.actor.draw = self._draw

    def before_rollout(self, progress: Progress) -> None:
        left = 0 if self.config.load_path else max(0, 1 - progress.env_steps / self.config.exploration_steps)
        self.model.epsilon = left + (1 - left) * self.config.exploration_final_eps

    def _draw(self, random: Any, *leading: int) -> np.ndarray:
        explores = random.random((*leading, 1)) < self.model.epsilon
        return np.float32(_EXPLORING) * explores * random.random((*leading, self.model.policy.pdtype.size), np.float32)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PQN. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, then take several epochs on it."""

    def columns(tally: object) -> dict[str, float]:
        return {"epsilon": model.epsilon}

    if not train_compiled(model, runner, run, columns, make_batch, stock=(Model, Runner)):
        for progress in run.updates(model, runner, columns):
            run.record(model.update(runner.run(progress), progress))
