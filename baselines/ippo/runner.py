"""From the team's steps to a PPO2 batch for each learner."""

from typing import Any, NamedTuple

import numpy as np
import optree

from baselines import ppo2
from baselines.common._system.random_streams import RandomStream
from baselines.common.errors import NotFiniteError
from baselines.common.graph.engine import Tree
from baselines.common.policies import Inputs
from baselines.common.runners import Actor, RolloutAssembler
from baselines.common.stepper import Stepper, Transition
from baselines.common.wrappers import AGENT_SCORES
from baselines.ippo.model import Model
from baselines.ppo2.runner import batch_of, require_enough_rows


class _Steps(NamedTuple):
    """One agent's, [T, N]. The fields are the arguments of `RolloutAssembler.assemble`."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    valid: np.ndarray  # where the agent was present


class Runner:
    """Agents that share a learner stand side by side, as further environments of its rollout."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._stepper, self._model, self._actor = stepper, model, Actor(stepper, model)
        self.steps_per_update = model.config.nsteps * stepper.num_envs
        self._random = RandomStream(model.seed, "actions", model.ranks.rank)
        self._assemblers = {}
        for index, (seat, learner) in enumerate(zip(model.seats, model.learners, strict=True)):
            if seat.learns:
                require_enough_rows(seat.config, len(seat.agents) * stepper.num_envs)
                self._assemblers[index] = RolloutAssembler(learner, len(seat.agents) * stepper.num_envs)
        self.episodes = dict.fromkeys(model.agents, 0)  # that each agent has finished, over the ranks that train

    def run(self) -> dict[int, ppo2.Batch]:
        """The batches by the index of their learner. A frozen one has none."""
        stepper, model, observed, transitions = self._stepper, self._model, [], []
        for noise in model.noise(self._random.next(), model.config.nsteps, stepper.num_envs):
            observed.append(optree.tree_map(np.array, stepper.observations))
            transitions.append(self._actor.step(noise))
        self._count_episodes(transitions)
        observations = _joined(np.stack, observed)

        batches = {}
        for index, assembler in self._assemblers.items():
            seat, timeouts = model.seats[index], dict[tuple[int, int], Inputs]()
            parts = [
                self._steps_of(agent, observations, transitions, timeouts, place * stepper.num_envs)
                for place, agent in enumerate(seat.agents)
            ]
            steps: _Steps = _joined(lambda arrays: np.concatenate(arrays, axis=1), parts)
            following = _joined(np.concatenate, [model.inputs_of(agent, stepper.observations) for agent in seat.agents])
            batches[index] = batch_of(assembler.assemble(*steps, timeouts, following), seat.config)
        return batches

    def state(self) -> dict[str, Any]:
        return {"random": self._random.state(), "episodes": self.episodes}

    def restore(self, state: dict[str, Any]) -> None:
        self._random.restore(state["random"])
        self.episodes = state["episodes"]

    def _steps_of(
        self,
        agent: str,
        observations: Tree,
        transitions: list[Transition],
        timeouts: dict[tuple[int, int], Inputs],
        offset: int,
    ) -> _Steps:
        learner, valid = self._model.agents[agent], observations[agent]["present"] > 0
        # An absent agent's steps count as endings, so that no return runs through them.
        rewards, dones = np.zeros(valid.shape), np.ones(valid.shape, bool)
        for step, index in np.argwhere(valid).tolist():
            info = transitions[step].infos[index]
            rewards[step, index], ended, last = info["agents"][agent]
            if not ended and info.get("TimeLimit.truncated"):  # the whole team's time limit
                ended, last = True, info["terminal_observation"][agent]["observation"]
            dones[step, index] = ended
            if last is not None and learner.config.bootstrap_timeouts:
                last = timeouts[step, offset + index] = Inputs(learner.spaces.as_arrays(last))
                if not all(np.isfinite(part).all() for part in optree.tree_leaves(last.observations)):
                    raise NotFiniteError(f"The last observation of {agent} in environment {index} is not finite.")
        actions = np.array([transition.actions[agent] for transition in transitions])
        inputs = self._model.inputs_of(agent, observations)
        return _Steps(inputs, actions, rewards * learner.config.reward_scale, dones, valid)

    def _count_episodes(self, transitions: list[Transition]) -> None:
        ranks = self._model.ranks
        ended = [
            each.infos[index][AGENT_SCORES] for each in transitions for index in np.flatnonzero(each.dones).tolist()
        ]
        counts = np.array([sum(agent in scores for scores in ended) for agent in self.episodes])
        totals = ranks.sum(counts * (ranks.weight > 0)).tolist()
        self.episodes = {agent: count + new for (agent, count), new in zip(self.episodes.items(), totals, strict=True)}


def _joined(join: Any, trees: list[Any]) -> Any:
    return optree.tree_map(lambda *arrays: join(arrays), *trees)
