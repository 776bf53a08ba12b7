"""DQN's exploration."""

import math
from collections.abc import Iterator

import numpy as np

from baselines.common.off_policy import Batch, ParameterNoise, ReplayRunner
from baselines.common.policies import Inputs
from baselines.common.policy_model import Attribute
from baselines.common.stepper import Stepper
from baselines.common.training import Progress
from baselines.deepq.model import Model

_FIRST_NOISE_SCALE = 0.01


class Runner(ReplayRunner):
    """Explores ε-greedily, or with parameter noise (Plappert et al. 2018)."""

    model: Model
    parameter_noise: ParameterNoise

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self._warm_up_share, self._first_epsilon = 0.0, self.config.exploration_initial_eps
        dense = [name for name in model.layout.shapes if "fully_connected" in name or "mlp_fc" in name]
        self.parameter_noise = ParameterNoise(model, dense, _FIRST_NOISE_SCALE)
        self.parts["noise_scale"] = Attribute(self.parameter_noise, "scale")
        self.parts["warm_up_share"] = Attribute(self, "_warm_up_share")
        self.parts["first_epsilon"], self.older_states["first_epsilon"] = Attribute(self, "_first_epsilon"), 1.0

    def max_steps_per_call(self) -> int:
        return 1 if self.config.param_noise else super().max_steps_per_call()

    def collect(self, progress: Progress) -> Iterator[tuple[int, bool]]:
        config, spent = self.config, 1 - progress.remaining
        if self._first_epsilon is None:
            self._first_epsilon = max(self.model.epsilon, config.exploration_final_eps) if self.is_pretrained else 1.0
        if config.total_timesteps:
            self._warm_up_share = config.learning_starts / config.total_timesteps
        elif self.warming_up:  # whose share of any other budget is known only as it ends
            self._warm_up_share = spent
        past = max(0.0, spent - self._warm_up_share)
        share = past / config.exploration_fraction if past < config.exploration_fraction else 1.0
        epsilon = (1 - share) * self._first_epsilon + share * config.exploration_final_eps
        self._epsilon = float(np.float32(epsilon))
        yield from super().collect(progress)
        self.model.epsilon = self._epsilon

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        model, config = self.model, self.config
        output_noise = random.standard_normal(noise.shape, np.float32) if config.output_noise else None
        if config.param_noise:
            return self.parameter_noise.act(model.act_with, random, inputs, noise, output_noise)
        epsilon, uniform = self._epsilon, model.policy.pdtype.uniform_choices
        at_random = [random.random() < epsilon for _ in range(len(noise))]
        if all(at_random):
            return uniform(noise, inputs.action_masks)
        if output_noise is None:
            actions = model.sample_actions(inputs, noise)[0]
        else:
            actions = model.act_with(model.theta, inputs, noise, output_noise)
        return np.where(at_random, uniform(noise, inputs.action_masks), actions) if any(at_random) else actions

    def statistics(self) -> dict[str, float]:
        epsilon = 1.0 if self.warming_up else self._epsilon
        columns = {"% time spent exploring": int(100 * epsilon + 1e-4), "epsilon": epsilon}
        return columns | ({"param_noise_scale": self.parameter_noise.scale} if self.config.param_noise else {})

    def adapt_noise(self, batch: Batch) -> None:
        """With `param_noise`, move its scale towards the KL that ε-greedy has from greedy."""
        if not self.config.param_noise:
            return
        model, epsilon = self.model, self._epsilon
        perturbed = self.parameter_noise.perturbed(model.random.next())
        divergence = model.ranks.mean(model.divergence_from(model.theta, perturbed, batch.inputs))
        wanted = -math.log(1 - epsilon + epsilon / model.policy.pdtype.size)
        self.parameter_noise.adapt(divergence, wanted)
