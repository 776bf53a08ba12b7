"""The central critic of MAPPO (Yu et al. 2022). Only training needs it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space

from baselines import ppo2
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree, joined
from baselines.common.policies import Inputs, Outputs
from baselines.common.protocols import Progress
from baselines.common.runners import RolloutNormalizer, Steps, with_values
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition
from baselines.ppo2.runner import make_batch


class CentralCritic(ppo2.Model):
    """PPO2's values for one learner's agents, from the state, with the agent's own observation and index.

    It reads a recurrent learner's state too, since the returns depend on what the policy remembers.
    """

    def __init__(self, state: Space, learner: ppo2.Model, agents: int) -> None:
        parts = {"state": state, "own": learner.spaces.observation, "agent": Discrete(agents)}
        parts |= {"memory": Box(-np.inf, np.inf, (learner.state_size,))} if learner.recurrent else {}
        config = dataclasses.replace(learner.config, value_network=None, target_kl=None)
        if config.network != "mlp":  # which is the only one that is sure to take these parts
            config = dataclasses.replace(config, network=None, network_kwargs={})
        super().__init__(Spaces(Dict(parts), learner.spaces.action), config, learner.ranks)
        self.theta = self.ranks.broadcast(self.theta)
        self._normalizer = RolloutNormalizer(self, config.num_env or 1)

    def steps(
        self, agents: Sequence[Steps], states: list[list[Tree]], transitions: list[Transition]
    ) -> Iterator[Steps]:
        """Each agent's steps, with this critic's inputs. `states` are those before each step, and after the last."""
        by_step = [joined(np.array, row) for row in states]
        before = joined(np.array, by_step[:-1])
        for agent, steps in enumerate(agents):
            view = functools.partial(self._view, agent)
            timeouts = {
                (step, index): view(last, transitions[step].infos[index]["state"], ())
                for (step, index), last in steps.timeouts.items()
            }
            inputs = view(steps.inputs, before, steps.dones.shape)
            following = view(steps.following, by_step[-1], steps.dones.shape[1:])
            yield steps._replace(inputs=inputs, timeouts=timeouts, following=following)

    def batch(self, steps: Steps) -> ppo2.Batch:
        """From steps whose rewards are normalised already."""
        self._normalizer.observe(rollout := with_values(steps, self))
        return make_batch(rollout, self.config)

    def update(self, batch: ppo2.Batch, progress: Progress) -> dict[str, float]:
        columns = super().update(batch, progress)
        return {f"central_{name[5:]}": columns[name] for name in ("loss/value_loss", "misc/explained_variance")}

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        value_loss = super().loss(outputs, batch, settings)["value_loss"]
        return {"loss": self.config.vf_coef * value_loss, "value_loss": value_loss}

    def _view(self, agent: int, own: Inputs, state: Tree, shape: tuple[int, ...]) -> Inputs:
        parts = {"state": state, "own": own.observations, "agent": np.full(shape, agent)}
        if own.states is not None:
            parts["memory"] = own.states * ~np.asarray(own.episode_starts)[..., None]
        return Inputs(self.spaces.as_arrays(parts))
