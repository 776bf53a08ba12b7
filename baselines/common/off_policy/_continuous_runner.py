"""Exploring a Box of actions, with or without goals."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._continuous import ContinuousModel
from baselines.common.off_policy._goals import GoalRules, require_goals
from baselines.common.off_policy._hindsight import HindsightReplay
from baselines.common.off_policy._parameter_noise import ParameterNoise
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.off_policy._runner import ReplayRunner
from baselines.common.policies import Inputs
from baselines.common.stepper import Stepper, Transition

_OU_PULL, _OU_TIME_STEP = 0.15, 0.01  # θ and dt of Lillicrap et al. (2016)
_erf = np.vectorize(math.erf, otypes=[np.float32])


class ContinuousRunner(ReplayRunner):
    """Samples from the policy, and adds the noise that `noise_type` names. The replay holds actions in [−1, 1]."""

    model: ContinuousModel[Any]

    def __init__(self, stepper: Stepper, model: ContinuousModel[Any]) -> None:
        super().__init__(stepper, model)
        self._sizes = self.config.noise_sizes()
        self._drift = np.zeros((stepper.num_envs, model.policy.pdtype.size), np.float32)  # of OU noise
        self.parameter_noise: ParameterNoise | None = None
        self._distance = math.nan
        if "adaptive-param" in self._sizes:
            names = [name for name in model.layout.shapes if name.startswith("pi/") and "LayerNorm" not in name]
            self.parameter_noise = ParameterNoise(model, names, self._sizes["adaptive-param"])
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
        self._drift[dones] = 0
        if self.parameter_noise is not None:
            self.parameter_noise.forget(dones)

    def steps_without_reaction(self) -> int:
        most, period = super().steps_without_reaction(), self.config.param_noise_adaption_interval
        return most if self.parameter_noise is None else min(most, period - self.model.gradient_steps % period)

    def adapt_noise(self, batch: Batch) -> None:
        """Now and then, move the scale of parameter noise towards the wanted RMS change of action."""
        model, noise, period = self.model, self.parameter_noise, self.config.param_noise_adaption_interval
        if noise is not None and model.gradient_steps % period == 0:
            zeros = np.zeros_like(batch.actions)
            change = model.act_with(noise.perturbed(model.loss_random), batch.inputs, zeros) - model.act(
                batch.inputs, zeros
            )
            self._distance = math.sqrt(model.ranks.mean(np.square(change).mean(), len(change)))
            noise.adapt(self._distance, self._sizes["adaptive-param"])

    def statistics(self) -> dict[str, float]:
        if self.parameter_noise is None:
            return {}
        return {"param_noise_stddev": self.parameter_noise.scale, "train/param_noise_distance": self._distance}

    def replay_columns(self) -> dict[str, Column]:
        return super().replay_columns() | {"actions": Column((self.model.policy.pdtype.size,), np.float32)}

    def make_replay(self) -> Replay:
        return self.replay_of(self.hindsight_replay) if self.config.her else super().make_replay()

    def hindsight_replay(self, *arguments: Any, **options: Any) -> HindsightReplay:
        """One that relabels as the settings ask, given the arguments of a `Replay`."""
        options |= {"rules": self.goal_rules, "strategy": self.config.her, "replay_k": self.config.replay_k}
        return HindsightReplay(*arguments, **options)

    def begin(self, folder: Path | None) -> list[str]:
        lines = super().begin(folder)
        if isinstance(self.replay, HindsightReplay):
            try:
                self.replay.require_agreement()
            except (AttributeError, TypeError, UsageError) as error:
                raise UsageError(
                    "compute_reward does not give the rewards in the saved replay. It has changed, or reads an entry "
                    "of info that was not saved. Move the replay's files away, to go on with an empty one."
                ) from error
        return lines

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        if not isinstance(self.replay, HindsightReplay):
            return super().store(transition, actions)
        lasts = {
            index: self.stepper.last_observation(index, transition.infos)
            for index in np.flatnonzero(transition.dones).tolist()
        }
        return self.replay.add_with_goals(actions, transition, lasts, self.actor.inputs())

    def observations_to_normalize(self, seen: Tree) -> list[Tree]:
        # Networks are also given achieved goals as desired ones, which may be all the variety that those have.
        return [seen, seen | {"desired_goal": seen["achieved_goal"]}] if self.config.her else [seen]

    def state(self) -> dict[str, Tree]:
        noise = self.parameter_noise
        return super().state() | ({"noise_scale": noise.scale, "distance": self._distance} if noise else {})

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        if self.parameter_noise is not None:
            self.parameter_noise.scale, self._distance = state["noise_scale"], state["distance"]

    def _normal(self, random: np.random.Generator) -> np.ndarray:
        return self.model.noise(random, 1, self.stepper.num_envs)[0]
