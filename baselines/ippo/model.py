"""A team of PPO2 models, which acts, saves and loads as one."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from baselines import ppo2
from baselines.common._checkpoints.weights import read_weights
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.policies import Inputs
from baselines.common.policy_model import BaseModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.ippo._roster import matching, seats
from baselines.ippo.defaults import Config


class Model(BaseModel[Config]):
    """`agents` has each agent's `ppo2.Model`. Agents that share parameters have the same one."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not spaces.agents:
            raise UsageError(
                "ippo needs a PettingZoo environment, such as mpe2.simple_spread_v4. For one agent use ppo2."
            )
        super().__init__(spaces, config, ranks)
        self.seats = seats(spaces.agents, config)
        self.learners = [ppo2.Model(seat.spaces, seat.config, self.ranks) for seat in self.seats]
        pairs = list(zip(self.seats, self.learners, strict=True))
        self.agents = {agent: learner for seat, learner in pairs for agent in seat.agents}
        if any(learner.recurrent for learner in self.learners):
            raise UsageError("ippo does not support recurrent networks. Use ppo2 or a2c for one agent.")
        self.engine = self.learners[0].engine  # whose graph TensorBoard shows
        shapes = ((seat.agents[0], learner.layout.shapes) for seat, learner in pairs)
        self.layout = Layout({f"{agent}/{name}": shape for agent, each in shapes for name, shape in each.items()})
        bounds = itertools.accumulate((learner.policy.pdtype.size for learner in self.agents.values()), initial=0)
        self._noise_slices = [slice(*pair) for pair in itertools.pairwise(bounds)]

    @property
    def theta(self) -> np.ndarray:
        return np.concatenate([learner.theta for learner in self.learners])

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        ends = np.cumsum([learner.layout.size for learner in self.learners])
        for learner, part in zip(self.learners, np.split(theta, ends[:-1]), strict=True):
            learner.theta = part

    def start_training(self, venv: Any) -> None:
        config = self.config
        if config.agent_paths and config.load_path:
            raise UsageError("load_path would replace what agent_paths loads. Give that file in agent_paths too.")
        sources: dict[str, Any] = {}
        for pattern, path in config.agent_paths.items():
            checkpoint = self.ranks.from_first(lambda: read_weights(str(path)))  # noqa: B023
            for agent in matching(pattern, self.agents, "agent_paths"):
                sources[agent] = source = path, checkpoint.get("agents", {}).get(agent)
                for other, others_source in sources.items():
                    if self.agents[other] is self.agents[agent] and others_source != source:
                        raise UsageError(f"{other} and {agent} share parameters, and agent_paths gives them two sets.")
                self.agents[agent].restore_weights(
                    _of_agent(checkpoint, agent) if "agents" in checkpoint else checkpoint
                )

    def inputs_of(self, agent: str, observations: Any) -> Inputs:
        """One agent's share of a `TeamEnv`'s observations."""
        own = observations[agent]
        masks = self._mask_in(own, agent)
        return Inputs(own["observation"], action_masks=None if masks is None else masks > 0)

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        return np.concatenate([learner.noise(random, *leading) for learner in self.agents.values()], axis=-1)

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[Any, None]:
        return {
            agent: learner.sample_actions(self.inputs_of(agent, inputs.observations), noise[:, part])[0]
            for (agent, learner), part in zip(self.agents.items(), self._noise_slices, strict=True)
        }, None

    def predict(
        self,
        observation: Mapping[Any, Any],
        state: None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_mask: Mapping[Any, Any] | None = None,
    ) -> tuple[dict[Any, Any], None]:
        """Actions by agent, for the agents whose observations are given, as a ParallelEnv gives and takes them."""
        actions = {}
        for agent, own in self._checked(observation).items():
            mask = (action_mask or {}).get(agent, self._mask_in(own, str(agent)))
            actions[agent] = self.agents[str(agent)].predict(own, deterministic=deterministic, action_mask=mask)[0]
        return actions, None

    def step(self, observation: Mapping[Any, Any], S: None = None, M: None = None) -> dict[Any, tuple[Any, ...]]:
        return {
            agent: self.agents[str(agent)].step(own, action_mask=self._mask_in(own, str(agent)))
            for agent, own in self._checked(observation).items()
        }

    def value(self, observation: Mapping[Any, Any], S: None = None, M: None = None) -> dict[Any, np.ndarray]:
        return {agent: self.agents[str(agent)].value(own) for agent, own in self._checked(observation).items()}

    def finish_update(self) -> None:
        for seat, learner in zip(self.seats, self.learners, strict=True):
            if seat.learns:
                learner.finish_update()

    def close(self) -> None:
        for learner in self.learners:
            learner.close()

    def state(self) -> dict[str, Any]:
        learners = [learner.state() for learner in self.learners]
        places = {agent: self.learners.index(learner) for agent, learner in self.agents.items()}
        return super().state() | {"agents": places, "model": {"learners": learners}}

    def restore(self, state: dict[str, Any]) -> None:
        for seat, learner in zip(self.seats, self.learners, strict=True):
            learner.restore(_of_agent(state, seat.agents[0]))

    def restore_weights(self, state: dict[str, Any]) -> None:
        if "agents" not in state:
            raise UsageError("The checkpoint is of a single agent. Say whose it is with agent_paths.")
        for seat, learner in zip(self.seats, self.learners, strict=True):
            if len({state["agents"].get(agent) for agent in seat.agents}) > 1:
                raise UsageError(f"{' and '.join(seat.agents)} share parameters here and not in the checkpoint.")
            learner.restore_weights(_of_agent(state, seat.agents[0]))

    def _mask_in(self, own: Any, agent: str) -> Any:
        return own.get("action_mask") if isinstance(own, Mapping) and self.agents[agent].config.action_masks else None

    def _checked(self, observation: Any) -> Mapping[Any, Any]:
        if not isinstance(observation, Mapping):
            raise UsageError(f"A team takes a dict of observations by agent: {', '.join(self.agents)}.")
        for agent in observation:
            if str(agent) not in self.agents:
                raise UsageError(f"There is no agent {agent!r}. They are {', '.join(self.agents)}.")
        return observation


def _of_agent(checkpoint: Mapping[str, Any], agent: str) -> dict[str, Any]:
    if agent not in checkpoint["agents"]:
        raise UsageError(f"The checkpoint has no agent {agent!r}, only {', '.join(checkpoint['agents'])}.")
    return checkpoint["model"]["learners"][checkpoint["agents"][agent]]
