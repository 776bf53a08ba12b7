"""A team of PPO2 models, which acts, saves and loads as one."""

import itertools
import time
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from baselines import ppo2
from baselines.common._checkpoints import read_weights
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import ModelBase
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.vec_env.vec_env import VecEnv
from baselines.ippo.defaults import Config, matching, plan_learners

_Agent: TypeAlias = Any  # a ParallelEnv's name for one, which is mostly text


class Model(ModelBase):
    """`agents` has each agent's `ppo2.Model`. Agents that share parameters have the same one."""

    config: Config
    state_size, recurrent, initial_state = 0, False, None

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not spaces.agents:
            raise UsageError(
                "ippo needs a PettingZoo environment, such as mpe2.simple_spread_v4. For one agent use ppo2."
            )
        super().__init__(spaces, config, ranks)
        self.plans = plan_learners(spaces.agents, config)
        self.learners = [ppo2.Model(plan.spaces, plan.config, self.ranks) for plan in self.plans]
        pairs = list(zip(self.plans, self.learners, strict=True))
        self.agents = {agent: learner for plan, learner in pairs for agent in plan.agents}
        if any(learner.recurrent for learner in self.learners):
            raise UsageError("ippo does not support recurrent networks. Use ppo2 or a2c for one agent.")
        self.engine = self.learners[0].engine  # whose graph TensorBoard shows
        shapes = ((plan.agents[0], learner.layout.shapes) for plan, learner in pairs)
        self.layout = Layout({f"{agent}/{name}": shape for agent, each in shapes for name, shape in each.items()})
        bounds = itertools.accumulate((learner.policy.pdtype.size for learner in self.agents.values()), initial=0)
        self._noise_slices = [slice(*pair) for pair in itertools.pairwise(bounds)]

    @property
    def theta(self) -> np.ndarray:
        """All learners' weights as one vector."""
        return np.concatenate([learner.theta for learner in self.learners])

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        ends = np.cumsum([learner.layout.size for learner in self.learners])
        for learner, part in zip(self.learners, np.split(theta, ends[:-1]), strict=True):
            learner.theta = part

    def start_training(self, venv: VecEnv) -> None:
        """Load the checkpoints in `agent_paths`."""
        config = self.config
        if config.agent_paths and config.load_path:
            raise UsageError("load_path would replace what agent_paths loads. Give that file in agent_paths too.")
        sources: dict[str, Tree] = {}
        for pattern, path in config.agent_paths.items():
            checkpoint = self.ranks.from_first(lambda: read_weights(path))  # noqa: B023
            for agent in matching(pattern, self.agents, "agent_paths"):
                sources[agent] = source = path, checkpoint.get("agents", {}).get(agent)
                for other, others_source in sources.items():
                    if self.agents[other] is self.agents[agent] and others_source != source:
                        raise UsageError(f"{other} and {agent} share parameters, and agent_paths gives them two sets.")
                self.agents[agent].restore_weights(
                    _of_agent(checkpoint, agent) if "agents" in checkpoint else checkpoint
                )

    def inputs_of(self, agent: str, observations: Tree) -> Inputs:
        """One agent's share of a `TeamEnv`'s observations."""
        own = observations[agent]
        masks = own.get("action_mask") if self.agents[agent].config.action_masks else None
        return Inputs(own["observation"], action_masks=None if masks is None else masks > 0)

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        """For `sample_actions`: each agent's, side by side."""
        return np.concatenate([learner.noise(random, *leading) for learner in self.agents.values()], axis=-1)

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[Tree, None]:
        """Actions by agent, for a `TeamEnv`'s observations."""
        return {
            agent: learner.sample_actions(self.inputs_of(agent, inputs.observations), noise[:, part])[0]
            for (agent, learner), part in zip(self.agents.items(), self._noise_slices, strict=True)
        }, None

    def predict(
        self,
        observation: Mapping[_Agent, Tree],
        state: None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_mask: Mapping[_Agent, Tree] | None = None,
    ) -> tuple[dict[_Agent, Tree], None]:
        """Actions by agent, for the agents whose observations are given, as a ParallelEnv gives and takes them."""
        actions = {}
        for agent, own in self._checked(observation).items():
            mask = (action_mask or {}).get(agent)
            actions[agent] = self.agents[str(agent)].predict(own, deterministic=deterministic, action_mask=mask)[0]
        return actions, None

    def step(
        self,
        observation: Mapping[_Agent, Tree],
        S: None = None,
        M: None = None,
        action_mask: Mapping[_Agent, Tree] | None = None,
    ) -> dict[_Agent, tuple[np.ndarray, ...]]:
        """Each given agent's `ppo2.Model.step`."""
        return {
            agent: self.agents[str(agent)].step(own, action_mask=(action_mask or {}).get(agent))
            for agent, own in self._checked(observation).items()
        }

    def value(self, observation: Mapping[_Agent, Tree], S: None = None, M: None = None) -> dict[_Agent, np.ndarray]:
        """Each given agent's `ppo2.Model.value`."""
        return {agent: self.agents[str(agent)].value(own) for agent, own in self._checked(observation).items()}

    def update(self, batches: Mapping[int, ppo2.Batch], progress: Progress) -> dict[str, float]:
        """Update each learner on its batch. Returns the columns to log, under the names of its agents."""
        columns: dict[str, float] = {}
        for index, batch in batches.items():
            started, learner = time.perf_counter(), self.learners[index]
            own = {name.partition("/")[2]: value for name, value in learner.update(batch, progress).items()}
            own |= {"gradient_steps": learner.gradient_steps, "update_seconds": time.perf_counter() - started}
            columns |= {f"{agent}/{name}": value for agent in self.plans[index].agents for name, value in own.items()}
        return columns

    def finish_update(self) -> None:
        """Move the statistics of the agents that are not frozen."""
        for plan, learner in zip(self.plans, self.learners, strict=True):
            if plan.learns:
                learner.finish_update()

    def finish_training(self) -> None:
        """A team starts no threads, so there is nothing to stop."""

    def parameters(self) -> dict[str, np.ndarray]:
        """A copy of the weights, by agent and name."""
        return self.layout.arrays(self.theta)

    def close(self) -> None:
        """Free the learners' sessions."""
        for learner in self.learners:
            learner.close()

    def state(self) -> dict[str, Tree]:
        """A checkpoint's content."""
        learners = [learner.state() for learner in self.learners]
        places = {agent: self.learners.index(learner) for agent, learner in self.agents.items()}
        return super().state() | {"agents": places, "model": {"learners": learners}}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take everything from a checkpoint."""
        for plan, learner in zip(self.plans, self.learners, strict=True):
            learner.restore(_of_agent(state, plan.agents[0]))
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def restore_weights(self, state: dict[str, Tree]) -> None:
        """Take its weights and normalisation statistics, and leave the optimisers as they are."""
        if "agents" not in state:
            raise UsageError("The checkpoint is of a single agent. Say whose it is with agent_paths.")
        for plan, learner in zip(self.plans, self.learners, strict=True):
            if len({state["agents"].get(agent) for agent in plan.agents}) > 1:
                raise UsageError(f"{' and '.join(plan.agents)} share parameters here and not in the checkpoint.")
            learner.restore_weights(_of_agent(state, plan.agents[0]))
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def _members(self) -> list[ModelBase]:
        return [self, *self.learners]

    def _checked(self, observation: object) -> Mapping[_Agent, Tree]:
        if not isinstance(observation, Mapping):
            raise UsageError(f"A team takes a dict of observations by agent: {', '.join(self.agents)}.")
        for agent in observation:
            if str(agent) not in self.agents:
                raise UsageError(f"There is no agent {agent!r}. They are {', '.join(self.agents)}.")
        return observation


def _of_agent(checkpoint: Mapping[str, Tree], agent: str) -> dict[str, Tree]:
    if agent not in checkpoint["agents"]:
        raise UsageError(f"The checkpoint has no agent {agent!r}, only {', '.join(checkpoint['agents'])}.")
    return checkpoint["model"]["learners"][checkpoint["agents"][agent]]
