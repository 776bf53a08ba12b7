"""DQN's exploration."""

import math
from collections.abc import Iterator

import numpy as np

from baselines.common.off_policy._replay import Batch
from baselines.common.off_policy._runner import Due, ReplayRunner
from baselines.common.math_util import Tree, take_rows
from baselines.common.policies import Inputs
from baselines.common.stepper import Stepper
from baselines.common.training import Progress
from baselines.deepq.model import Model

_FIRST_NOISE_SCALE = 0.01
_NOISE_SCALE_STEP = 1.01


class Runner(ReplayRunner):
    """ε-greedy, or with parameter noise (Plappert et al. 2018), where each episode has its own perturbed weights."""

    model: Model

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self._noise_scale = _FIRST_NOISE_SCALE
        self._warm_up_share = 0.0
        self._perturbed: dict[int, np.ndarray] = {}  # θ, by environment
        self._perturbable = [
            part for name, part in model.layout.slices.items() if "fully_connected" in name or "mlp_fc" in name
        ]

    def rates_at(self, progress: Progress) -> dict[str, float]:
        rates = super().rates_at(progress)
        if self.config.total_timesteps:
            return rates
        if self.warming_up:  # whose share of any other budget is known only as it ends
            self._warm_up_share = 1 - progress.remaining
        return rates | {"epsilon": self.config.epsilon(progress.remaining, self._warm_up_share)}

    def act(self, progress: Progress) -> Iterator[Due]:
        yield from super().act(progress)
        self.model.epsilon = self.rates["epsilon"]

    def run(self, progress: Progress) -> Iterator[Batch]:
        for batch in super().run(progress):
            yield batch
            self.adapt_noise(batch)

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        model, config = self.model, self.config
        output_noise = random.standard_normal(noise.shape, np.float32) if config.output_noise else None
        if config.param_noise:
            for index in range(len(noise)):
                if index not in self._perturbed:
                    self._perturbed[index] = self._perturb(random)
            arguments = (inputs, noise, output_noise)
            rows = (take_rows(arguments, slice(index, index + 1)) for index in range(len(noise)))
            return np.concatenate([model.act_with(self._perturbed[index], *row) for index, row in enumerate(rows)])
        epsilon, uniform = self.rates["epsilon"], model.policy.pdtype.uniform_choices
        at_random = [random.random() < epsilon for _ in range(len(noise))]
        if all(at_random):
            return uniform(noise, inputs.action_masks)
        if output_noise is None:
            actions = model.sample_actions(inputs, noise)[0]
        else:
            actions = model.act_with(model.theta, inputs, noise, output_noise)
        return np.where(at_random, uniform(noise, inputs.action_masks), actions) if any(at_random) else actions

    def episodes_ended(self, dones: np.ndarray) -> None:
        self._perturbed = {index: theta for index, theta in self._perturbed.items() if not dones[index]}

    def statistics(self) -> dict[str, float]:
        """The columns on exploration."""
        epsilon = 1.0 if self.warming_up else self.rates["epsilon"]
        columns = {"% time spent exploring": int(100 * epsilon + 1e-4), "epsilon": epsilon}
        return columns | ({"param_noise_scale": self._noise_scale} if self.config.param_noise else {})

    def state(self) -> dict[str, Tree]:
        return super().state() | {"noise_scale": self._noise_scale, "warm_up_share": self._warm_up_share}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self._noise_scale, self._warm_up_share = state["noise_scale"], state["warm_up_share"]

    def _perturb(self, random: np.random.Generator) -> np.ndarray:
        theta = self.model.theta.copy()
        for part in self._perturbable:
            theta[part] += self._noise_scale * random.standard_normal(part.stop - part.start, np.float32)
        return theta

    def adapt_noise(self, batch: Batch) -> None:
        """With `param_noise`, move its scale towards the KL that ε-greedy has from greedy."""
        if not self.config.param_noise:
            return
        model, epsilon = self.model, self.rates["epsilon"]
        perturbed = self._perturb(model.random.next())
        divergence = model.ranks.mean(model.divergence_from(model.theta, perturbed, batch.inputs))
        wanted = -math.log(1 - epsilon + epsilon / model.policy.pdtype.size)
        self._noise_scale *= _NOISE_SCALE_STEP if divergence < wanted else 1 / _NOISE_SCALE_STEP
