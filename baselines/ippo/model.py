"""A team's learners, and which agents each one plays."""

import dataclasses
import time
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from baselines import ppo2
from baselines.common._checkpoints import read_weights
from baselines.common._random_streams import generator
from baselines.common._records import same_record
from baselines.common._resolution import resolve
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import ModelBase
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names
from baselines.common.spaces import Spaces
from baselines.common.vec_env.vec_env import VecEnv
from baselines.ippo._critic import CentralCritic
from baselines.ippo.defaults import Config

_Agent: TypeAlias = Any  # a ParallelEnv's name for one, which is mostly text
_ByAgent: TypeAlias = Mapping[_Agent, Tree] | None

_RUN_WIDE = {*field_names(RunConfig), "nsteps"} - {
    *("network", "network_kwargs", "gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards"),
    *("reward_scale", "action_masks", "scale_images", "flatten_images", "rescale_actions", "initial_deviation"),
}


class LearnerPlan(NamedTuple):
    agents: list[str]
    spaces: Spaces
    config: ppo2.Config
    learns: bool


def _matching(pattern: str, agents: Collection[str], setting: str) -> list[str]:
    found = [agent for agent in agents if agent == pattern or fnmatchcase(agent, pattern)]
    if not found:
        raise UsageError(f"{setting} names no agent with {pattern!r}. They are {', '.join(agents)}.")
    return found


def _plan_learners(agents: Mapping[str, Spaces], config: Config) -> list[LearnerPlan]:
    patterns = ["*"] if config.agents_to_optimize is None else config.agents_to_optimize
    learning = {agent for pattern in patterns for agent in _matching(pattern, agents, "agents_to_optimize")}
    own: dict[str, dict[str, Any]] = {agent: {} for agent in agents}
    for pattern, settings in config.agent_settings.items():
        for name in settings.keys() & _RUN_WIDE:
            raise UsageError(f"{name} belongs to the whole run. Take it out of agent_settings.")
        for agent in _matching(pattern, agents, "agent_settings"):
            own[agent] |= settings

    groups: list[tuple[Any, list[str]]] = []
    for agent, spaces in agents.items():
        kind = spaces, [*spaces.action_leaves], own[agent], agent in learning  # equal Dicts may differ in order
        alike = [members for other, members in groups if config.share_parameters and other == kind]
        if alike:
            alike[0].append(agent)
        else:
            groups.append((kind, [agent]))
    return [
        LearnerPlan(members, spaces, _learner_config(config, settings, members), learns)
        for (spaces, _, settings, learns), members in groups
    ]


def _learner_config(config: Config, own: dict[str, Any], members: list[str]) -> ppo2.Config:
    settings = {name: getattr(config, name) for name in field_names(ppo2.Config)}
    settings |= {"preset": "none", "network_kwargs": {} if "network" in own else config.network_kwargs} | own
    seed = int(generator(config.seed or 0, f"agent {members[0]}").integers(2**30))  # or all would start alike
    resolved = resolve(ppo2.Config, settings.pop("network"), None, settings)
    return dataclasses.replace(resolved, seed=seed, num_env=(config.num_env or 1) * len(members))


class Model(ModelBase):
    """`agents` has each agent's `ppo2.Model`. Agents that share parameters have the same one."""

    config: Config
    initial_state = None

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not spaces.agents:
            raise UsageError("A team needs a PettingZoo ParallelEnv. For one agent or a turn-based game, use ppo2.")
        super().__init__(spaces, config, ranks)
        self.plans = _plan_learners(spaces.agents, config)
        self.learners = [ppo2.Model(plan.spaces, plan.config, self.ranks) for plan in self.plans]
        pairs = list(zip(self.plans, self.learners, strict=True))
        self.agents = {agent: learner for plan, learner in pairs for agent in plan.agents}
        self.critics: dict[int, CentralCritic] = {}  # by the index of their learner, once training starts
        self._saved_critics: dict[str, Tree] = {}  # which a model without an environment only passes on
        self.recurrent = any(learner.recurrent for learner in self.learners)
        # An agent's part of the recurrent state ends with whether it was present, so that it joins with a fresh one.
        states = Layout({agent: (learner.state_size + learner.recurrent,) for agent, learner in self.agents.items()})
        self._state_slices, self.state_size = states.slices, states.size
        self.engine = self.learners[0].engine  # whose graph TensorBoard shows
        shapes = ((plan.agents[0], learner.layout.shapes) for plan, learner in pairs)
        self.layout = Layout({f"{agent}/{name}": shape for agent, each in shapes for name, shape in each.items()})
        self._noise_slices = Layout({agent: (each.policy.pdtype.size,) for agent, each in self.agents.items()}).slices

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
        """Build the central critics, whose inputs only the environment knows, and load `agent_paths`."""
        config = self.config
        if config.central_critic:
            state = venv.get_attr("critics_space")[0]  # of every copy, while its reset does no harm
            venv.set_attr("gives_state", True)
            learning = ((index, plan) for index, plan in enumerate(self.plans) if plan.learns)
            self.critics = {at: CentralCritic(state, self.learners[at], len(plan.agents)) for at, plan in learning}
        if config.agent_paths and config.load_path:
            raise UsageError("load_path would replace what agent_paths loads. Give that file in agent_paths too.")
        sources: dict[str, Tree] = {}
        for pattern, path in config.agent_paths.items():
            checkpoint = self.ranks.from_first(lambda: read_weights(path))  # noqa: B023
            for agent in _matching(pattern, self.agents, "agent_paths"):
                sources[agent] = source = path, checkpoint.get("agents", {}).get(agent)
                for other, others_source in sources.items():
                    if self.agents[other] is self.agents[agent] and others_source != source:
                        raise UsageError(f"{other} and {agent} share parameters, and agent_paths gives them two sets.")
                own = _of_agent(checkpoint, agent) if "agents" in checkpoint else checkpoint
                self.agents[agent].restore_weights(own)

    def inputs_of(self, agent: str, team: Inputs) -> Inputs:
        """One agent's share of the inputs from a `TeamEnv`."""
        own, learner = team.observations[agent], self.agents[agent]
        masks = own.get("action_mask") if learner.config.action_masks else None
        inputs = Inputs(own["observation"], action_masks=None if masks is None else masks > 0)
        if not learner.recurrent:
            return inputs
        states = team.states[..., self._state_slices[agent]]
        return inputs._replace(states=states[..., :-1], episode_starts=team.episode_starts | (states[..., -1] == 0))

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        """For `sample_actions`: each agent's, side by side."""
        return np.concatenate([learner.noise(random, *leading) for learner in self.agents.values()], axis=-1)

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[Tree, np.ndarray | None]:
        """Actions by agent, for a `TeamEnv`'s observations, and the team's next recurrent states."""
        actions, states = {}, []
        for agent, learner in self.agents.items():
            own = noise[:, self._noise_slices[agent]]
            actions[agent], state = learner.sample_actions(self.inputs_of(agent, inputs), own)
            states += [] if state is None else [state, inputs.observations[agent]["present"][:, None]]
        return actions, np.concatenate(states, axis=1, dtype=np.float32, casting="unsafe") if states else None

    def predict(
        self,
        observation: Mapping[_Agent, Tree],
        state: _ByAgent = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_mask: _ByAgent = None,
    ) -> tuple[dict[_Agent, Tree], _ByAgent]:
        """Actions for the agents whose observations are given, and any recurrent states, as dicts by agent."""
        actions, states = {}, {}
        for agent, own in observation.items():
            given = (state or {}).get(agent), episode_start, deterministic, (action_mask or {}).get(agent)
            actions[agent], states[agent] = self.agents[str(agent)].predict(own, *given)
        return actions, states if self.recurrent else None

    def step(
        self, observation: Mapping[_Agent, Tree], S: _ByAgent = None, M: Tree = None, action_mask: _ByAgent = None
    ) -> dict[_Agent, tuple[np.ndarray, ...]]:
        """Each given agent's `ppo2.Model.step`."""
        return {
            agent: self.agents[str(agent)].step(own, (S or {}).get(agent), M, (action_mask or {}).get(agent))
            for agent, own in observation.items()
        }

    def value(self, observation: Mapping[_Agent, Tree], S: _ByAgent = None, M: Tree = None) -> dict[_Agent, np.ndarray]:
        """Each given agent's `ppo2.Model.value`, which reads only its own observation."""
        return {
            agent: self.agents[str(agent)].value(own, (S or {}).get(agent), M) for agent, own in observation.items()
        }

    def update(self, batches: Mapping[int, ppo2.Batch], progress: Progress) -> dict[str, float]:
        """Update each learner on its batch, and its critic on the batch's extras. Returns the columns, by agent."""
        columns: dict[str, float] = {}
        for index, batch in batches.items():
            started, learner, own = time.perf_counter(), self.learners[index], {}
            if critic := self.critics.get(index):
                own, batch = critic.update(batch.extras, progress), batch._replace(extras=None)
            own |= {name.partition("/")[2]: value for name, value in learner.update(batch, progress).items()}
            own |= {"gradient_steps": learner.gradient_steps, "update_seconds": time.perf_counter() - started}
            columns |= {f"{agent}/{name}": value for agent in self.plans[index].agents for name, value in own.items()}
        return columns

    def finish_update(self) -> None:
        """Update the statistics of the agents that are not frozen."""
        for plan, learner in zip(self.plans, self.learners, strict=True):
            if plan.learns:
                learner.finish_update()
        for critic in self.critics.values():
            critic.finish_update()

    def finish_training(self) -> None:
        """A team starts no threads, so there is nothing to stop."""

    def close(self) -> None:
        """Free the learners' sessions."""
        for learner in (*self.learners, *self.critics.values()):
            learner.close()

    def state(self) -> dict[str, Tree]:
        learners = [learner.state() for learner in self.learners]
        places = {agent: self.learners.index(learner) for agent, learner in self.agents.items()}
        critics = {self.plans[index].agents[0]: critic.state() for index, critic in self.critics.items()}
        model = {"learners": learners, "critics": critics or self._saved_critics}
        return super().state() | {"agents": places, "model": model}

    def restore(self, state: dict[str, Tree]) -> None:
        for plan, learner in zip(self.plans, self.learners, strict=True):
            learner.restore(_of_agent(state, plan.agents[0]))
        self._saved_critics = state["model"].get("critics", {})
        for index, critic in self.critics.items():
            critic.restore(self._saved_critics[self.plans[index].agents[0]])
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def restore_weights(self, state: dict[str, Tree]) -> None:
        if "agents" not in state:
            raise UsageError("The checkpoint is of a single agent. Say whose it is with agent_paths.")
        for plan, learner in zip(self.plans, self.learners, strict=True):
            if len({state["agents"].get(agent) for agent in plan.agents}) > 1:
                raise UsageError(f"{' and '.join(plan.agents)} share parameters here and not in the checkpoint.")
            learner.restore_weights(_of_agent(state, plan.agents[0]))
        for index, critic in self.critics.items():
            saved = state["model"].get("critics", {}).get(self.plans[index].agents[0])
            if saved and same_record(saved["spaces"], critic.identity["spaces"]):  # else it starts afresh
                critic.restore_weights(saved)
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def _members(self) -> list[ModelBase]:
        return [self, *self.learners]


def _of_agent(checkpoint: Mapping[str, Tree], agent: str) -> dict[str, Tree]:
    if agent not in checkpoint["agents"]:
        raise UsageError(f"The checkpoint has no agent {agent!r}, only {', '.join(checkpoint['agents'])}.")
    return checkpoint["model"]["learners"][checkpoint["agents"][agent]]
