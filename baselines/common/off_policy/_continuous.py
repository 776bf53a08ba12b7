"""Off-policy continuous control: the actor and critics, their Model, and its exploration."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines.common._resolution import algorithm_name
from baselines.common.distributions import DiagGaussianPd, Pd
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import Initializer
from baselines.common.graph.layers import HIDDEN_GAIN, fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.models import Network, flat_features
from baselines.common.off_policy._config import ContinuousConfig
from baselines.common.off_policy._hindsight import GoalRules, HindsightReplay, require_goals
from baselines.common.off_policy._model import NetworkPolicy, ReplayModel
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.off_policy._runner import ParameterNoise, ReplayRunner
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.policy_model import Attribute
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces, center_and_radius, has_no_scale
from baselines.common.stepper import Stepper, Transition

ContinuousConfigType = TypeVar("ContinuousConfigType", bound=ContinuousConfig)
_OU_PULL, _OU_TIME_STEP = 0.15, 0.01  # θ and dt of Lillicrap et al. (2016)
_erf = np.vectorize(math.erf, otypes=[np.float32])


@dataclasses.dataclass
class SquashedPd(Pd):
    """a = tanh u, for a Gaussian u. Without `logstd` it is tanh of the mean, whatever the noise.

    `sample` and `neglogp` take center + radius·a. Densities are always those of a.
    """

    mean: Tensor
    logstd: Tensor | None = None
    center: np.ndarray | float = 0.0
    radius: np.ndarray | float = 1.0

    def sample_with_logp(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a and log π(a), with gradients through both (Haarnoja et al. 2018, appendix C)."""
        u = self._gaussian.sample(noise)
        return tf.tanh(u), self._logp_at(u, noise)

    def flatparam(self) -> Tensor:
        return self.mean if self.logstd is None else self._gaussian.flatparam()

    def neglogp(self, x: Tensor) -> Tensor:
        if self.logstd is None:
            return tf.zeros_like(self.mean[..., 0])
        # Rounding has lost a large u, so a loss must use `sample_with_logp` instead.
        u = tf.atanh(tf.clip_by_value((x - self.center) / self.radius, -1 + 1e-6, 1 - 1e-6))
        return -self._logp_at(u, (u - self.mean) / self._gaussian.std)

    def kl(self, other: Self) -> Tensor:
        return self._gaussian.kl(other._gaussian)  # which squashing both leaves as it is

    def entropy(self) -> Tensor:
        raise TypeError("This entropy has no closed form. Average −log π from sample_with_logp.")

    @property
    def _gaussian(self) -> DiagGaussianPd:
        return DiagGaussianPd(self.mean, self.logstd)

    def _draw_noise(self) -> Tensor:
        return tf.random.normal(tf.shape(self.mean))

    def _sample(self, noise: Tensor) -> Tensor:
        return self.center + self.radius * tf.tanh(self.mean if self.logstd is None else self._gaussian.sample(noise))

    def _logp_at(self, u: Tensor, noise: Tensor) -> Tensor:
        # From the noise itself, since u − μ is all rounding where σ is tiny.
        log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))  # log(1 − tanh²u)
        return DiagGaussianPd(0.0, 0.0).logp(noise) - tf.reduce_sum(self.logstd + log_slope, axis=-1)


class Critics(Policy):
    """A policy's part that values actions.

    With an MLP, each critic is that network on the observation and the action. The critics share
    one copy of any other network, and each adds `hiddens` on its features and the action.
    """

    scope: ClassVar[str] = "q"
    head_initializer: ClassVar[Initializer | None] = None
    config: Any
    network: Network
    outputs = 1  # of each critic

    def critics(self, inputs: Inputs, actions: Tensor) -> Tensor:
        """[rows, critics, outputs], for actions in [−1, 1]. Under cost_limit, one more output is that of costs."""
        encoder = getattr(self.network, "trunk", Network(flat_features)) if self._critics_mlp else self.network
        features = tf.concat([self.features(encoder, f"{self.scope}/encoder", inputs)[0], actions], axis=1)
        values = []
        for index in range(self.config.num_critics):
            with tf.compat.v1.variable_scope(f"{self.scope}/{index}"):
                last = self.critic_layers(features, index, inputs)
                own = self.head(last, "value", self.outputs, 1.0)
                values.append(tf.concat([own, self.head(last, "cost", 1, 0.01)], 1) if self.estimates_costs else own)
        return tf.stack(values, axis=1)

    def critic_layers(self, features: Tensor, index: int, inputs: Inputs) -> Tensor:
        """The hidden layers of one critic, on the observation's features and the action."""
        if self._critics_mlp:
            return self._critics_mlp(features)
        for number, units in enumerate(self.config.hiddens):
            features = tf.nn.relu(fc(features, f"fc{number}", units, init_scale=HIDDEN_GAIN))
        return features

    def head(self, latent: Tensor, scope: str, size: int, init_scale: float, init_bias: float = 0.0) -> Tensor:
        return fc(latent, scope, size, init_scale=init_scale, init_bias=init_bias, initializer=self.head_initializer)

    @property
    def _critics_mlp(self) -> Callable[[Tensor], Tensor] | None:
        return self.network if self.network.name == "mlp" else self.network.twin


class ActorAndCritics(NetworkPolicy, Critics):
    """A deterministic actor under the scope `pi`, and critics under `q`."""

    def __init__(self, spaces: Spaces, config: ContinuousConfig, outputs: int = 1) -> None:
        """Each critic gives `outputs` numbers."""
        super().__init__(spaces, config)
        self.outputs = outputs
        self.center, self.radius = map(np.ravel, center_and_radius(spaces.action_box))

    def actor(self, inputs: Inputs) -> SquashedPd:
        """The policy, in [−1, 1]."""
        return SquashedPd(self.head(self.features(self.network, "pi", inputs)[0], "pi/mean", self.pdtype.size, 0.01))

    def q(self, values: Tensor) -> Tensor:
        """[rows]: the minimum over the output of `critics`."""
        return tf.reduce_min(values[..., 0], axis=1)

    def build(self, inputs: Inputs) -> Outputs:
        policy = self.actor(inputs)
        values = self.q(self.critics(inputs, tf.tanh(policy.mean)))
        return Outputs(dataclasses.replace(policy, center=self.center, radius=self.radius), values)


class ContinuousModel(ReplayModel[ContinuousConfigType]):
    """A subclass defines `objectives`, which it builds from `actor` and `critics`."""

    policy: ActorAndCritics

    def __init__(self, spaces: Spaces, config: ContinuousConfigType, ranks: Ranks | None = None) -> None:
        space, name = spaces.action, algorithm_name(self)
        if not (spaces.agents or spaces.is_continuous):
            others = "sac_discrete, deepq or ppo2" if isinstance(space, Discrete) else "ppo2"
            raise UsageError(f"{name} needs a Box of actions, not {space}. Use {others}.")
        if not spaces.agents and has_no_scale(spaces.action_box):
            raise UsageError(f"{name} needs finite bounds, not {space}. Bound them, or use ppo2.")
        super().__init__(spaces, config, ranks)
        self.parts["gradient_steps"] = self._updater
        self._loss_random: np.random.Generator | None = None
        self.act = self.engine.function(self._build_act_now, any_rows=True, numpy=True)  # (inputs, noise) -> [−1, 1]
        self.act_with = self.engine.function(self._build_act_with, any_rows=True)  # takes θ first
        self._q = self.row_function(lambda *rows: self.policy.q(self.critics(self._present_theta(), *rows)))

    def make_policy(self) -> ActorAndCritics:
        return ActorAndCritics(self.spaces, self.config)

    def actor(self, theta: Tensor, inputs: Inputs) -> SquashedPd:
        """Build the policy at any θ, on raw observations. It acts in [−1, 1]."""
        return self._at(theta, self.policy.actor, inputs)

    def critics(self, theta: Tensor, inputs: Inputs, actions: Tensor) -> Tensor:
        """Build the critics at any θ: [rows, critics, outputs], for actions in [−1, 1]."""
        return self._at(theta, self.policy.critics, inputs, actions)

    def noise_for_loss(self, rows: int) -> Tree:
        """Standard normal, [2, rows, actions]: for the next actions, and for the present ones."""
        return self.loss_random.standard_normal((2, rows, self.policy.pdtype.size), np.float32)

    @property
    def loss_random(self) -> np.random.Generator:
        """The present block's generator. One for each gradient step would cost too much."""
        self._loss_random = self._loss_random or self.random.next()
        return self._loss_random

    def q_values(self, observation: Tree, action: Tree) -> np.ndarray:
        """Q, shaped [rows], for an observation and an action in its own units, or for a batch."""
        observations, _ = self.spaces.as_batch(observation)
        rows = self.spaces.flat_actions(action)
        return self._q(Inputs(observations), (rows - self.policy.center) / self.policy.radius)

    def finish_update(self) -> None:
        self._loss_random = None
        super().finish_update()

    def _build_act_now(self, inputs: Inputs, noise: Tensor) -> Tensor:
        return self._build_act_with(self._present_theta(), inputs, noise)

    def _build_act_with(self, theta: Tensor, inputs: Inputs, noise: Tensor) -> Tensor:
        return self.actor(theta, inputs).sample(noise)


class ContinuousRunner(ReplayRunner):
    """Samples from the policy, and adds `noise_type`. The replay holds actions in [−1, 1]."""

    model: ContinuousModel[Any]

    def __init__(self, stepper: Stepper, model: ContinuousModel[Any]) -> None:
        super().__init__(stepper, model)
        self._sizes = self.config.noise_sizes()
        self._drift = np.zeros((stepper.num_envs, model.policy.pdtype.size), np.float32)  # of OU noise
        self._distance = math.nan
        if "adaptive-param" in self._sizes:
            names = [name for name in model.layout.shapes if name.startswith("pi/") and "LayerNorm" not in name]
            self.parameter_noise = ParameterNoise(model, names, self._sizes["adaptive-param"])
            self.parts["noise_scale"] = Attribute(self.parameter_noise, "scale")
            self.parts["distance"] = Attribute(self, "_distance")
        if self.config.her:
            require_goals(stepper.spaces)

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        """Made after the first reset, so that its copy of the environment has all attributes."""
        return GoalRules(self.stepper.venv, self.config)

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Actions in [−1, 1] after the warm-up, for normal `noise` shaped [N, actions]."""
        model, sizes = self.model, self._sizes
        if self.parameter_noise is None:
            actions = model.act(inputs, noise)
        else:
            actions = self.parameter_noise.act(model.act_with, random, inputs, noise)
        if "normal" in sizes:
            actions = actions + sizes["normal"] * self._normal(random)
        if "ou" in sizes:
            push = sizes["ou"] * math.sqrt(_OU_TIME_STEP) * self._normal(random)
            self._drift = (1 - _OU_PULL * _OU_TIME_STEP) * self._drift + push
            actions = actions + self._drift
        if self.config.random_eps:
            at_random = random.random((len(actions), 1)) < self.config.random_eps
            actions = np.where(at_random, self.uniform_actions(inputs, self._normal(random)), actions)
        return np.minimum(np.maximum(actions, -1), 1)

    def uniform_actions(self, inputs: Inputs, noise: np.ndarray) -> np.ndarray:
        return _erf(noise / math.sqrt(2))

    def greedy_actions(self, inputs: Inputs, zeros: np.ndarray) -> np.ndarray:
        return self.model.act(inputs, zeros)

    def for_the_environment(self, actions: np.ndarray) -> np.ndarray:
        return self.model.policy.center + self.model.policy.radius * actions

    def for_the_replay(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self.model.policy.center) / self.model.policy.radius

    def episodes_ended(self, dones: np.ndarray) -> None:
        super().episodes_ended(dones)
        self._drift[dones] = 0

    def max_steps_per_call(self) -> int:
        most, period = super().max_steps_per_call(), self.config.param_noise_adaption_interval
        until_adapting = period - self.model.gradient_steps % period
        return most if self.parameter_noise is None else min(most, until_adapting)

    def adapt_noise(self, batch: Batch) -> None:
        """Periodically move the scale of parameter noise towards the wanted change of action."""
        model, noise, period = self.model, self.parameter_noise, self.config.param_noise_adaption_interval
        if noise is not None and model.gradient_steps % period == 0:
            rows = batch.inputs, np.zeros_like(batch.actions)
            change = model.act_with(noise.perturbed(model.loss_random), *rows) - model.act(*rows)
            self._distance = math.sqrt(model.ranks.mean(np.square(change).mean(), len(change)))
            noise.adapt(self._distance, self._sizes["adaptive-param"])

    def statistics(self) -> dict[str, float]:
        if self.parameter_noise is None:
            return {}
        return {"param_noise_stddev": self.parameter_noise.scale, "train/param_noise_distance": self._distance}

    def replay_columns(self) -> dict[str, Column]:
        return super().replay_columns() | {"actions": Column((self.model.policy.pdtype.size,), np.float32)}

    def make_replay(self, kind: Callable[..., Replay] = Replay) -> Replay:
        if self.config.her:
            kind = functools.partial(HindsightReplay, rules=self.goal_rules)
        return super().make_replay(kind)

    def begin(self, folder: Path | None) -> list[str]:
        lines = super().begin(folder)
        if isinstance(self.replay, HindsightReplay):
            self.replay.require_agreement()  # compute_reward may have changed since it was saved
        return lines

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        if not isinstance(self.replay, HindsightReplay):
            return super().store(transition, actions)
        ended = np.flatnonzero(transition.dones).tolist()
        lasts = {index: self.stepper.last_observation(index, transition.infos) for index in ended}
        return self.replay.add_with_goals(actions, transition, lasts, self.actor.inputs())

    def observations_to_normalize(self, seen: Tree) -> list[Tree]:
        # Relabelling gives the networks achieved goals as desired ones.
        return [seen, seen | {"desired_goal": seen["achieved_goal"]}] if self.config.her else [seen]

    def _normal(self, random: np.random.Generator) -> np.ndarray:
        return self.model.noise(random, 1, self.stepper.num_envs)[0]
