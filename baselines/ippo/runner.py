"""From a team's steps to a batch for each learner."""

import functools
from typing import cast

import numpy as np
import optree

from baselines import ppo2
from baselines.common.errors import NotFiniteError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.runners import Actor, RolloutNormalizer, Steps, with_values
from baselines.common.stepper import Stepper, Transition
from baselines.common.wrappers import AGENT_SCORES
from baselines.ippo.model import Model
from baselines.ppo2.runner import make_batch, require_enough_rows


class Runner:
    """Agents that share a learner count as further environments of its rollout."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._stepper, self._model, self._actor = stepper, model, Actor(stepper, model)
        self.steps_per_update = model.config.nsteps * stepper.num_envs
        self.take_counts = stepper.take_counts
        self._normalizers, self._states = {}, list[Tree]()  # the central critics' present views
        for index, (plan, learner) in enumerate(zip(model.plans, model.learners, strict=True)):
            if plan.learns:
                require_enough_rows(plan.config, len(plan.agents) * stepper.num_envs)
                self._normalizers[index] = RolloutNormalizer(learner, len(plan.agents) * stepper.num_envs)
        self.episodes = dict.fromkeys(model.agents, 0)  # finished, over the ranks that train

    def run(self, progress: Progress) -> dict[int, ppo2.Batch]:
        """The batches by the index of their learner. A frozen one has none."""
        stepper, model, transitions = self._stepper, self._model, []
        if model.critics and not stepper.steps:
            self._states = [info["state"] for info in stepper.venv.reset_infos]
        observed, states = [self._inputs()], [self._states]
        for transition in self._actor.play(model.config.nsteps):
            transitions.append(transition)
            observed.append(self._inputs())
            if model.critics:
                infos = zip(transition.dones, stepper.venv.reset_infos, transition.infos, strict=True)
                self._states = [(first if done else info)["state"] for done, first, info in infos]
                states.append(self._states)
        self._count_episodes(transitions)
        observations = joined(np.stack, observed)

        for agent, learner in model.agents.items():
            masks = model.inputs_of(agent, observations).action_masks
            learner.had_action_masks |= masks is not None and not masks.all()

        batches = {}
        for index, normalizer in self._normalizers.items():
            plan = model.plans[index]
            parts = [self._steps_of(agent, observations, transitions) for agent in plan.agents]
            rollout = normalizer(with_values(_side_by_side(parts), model.learners[index]))
            batch = batches[index] = make_batch(rollout, plan.config)
            if critic := model.critics.get(index):
                steps = _side_by_side([*critic.steps(parts, states, transitions)])
                central = critic.batch(steps._replace(rewards=rollout.rewards))
                batches[index] = batch._replace(advantages=central.advantages, extras=central)
        return batches

    def state(self) -> dict[str, Tree]:
        largest = [each.returns.state() for each in self._normalizers.values()]
        own = {"largest_rewards": largest, "centers": [each.center.state() for each in self._normalizers.values()]}
        return own | {"random": self._actor.random.state(), "episodes": self.episodes}

    def restore(self, state: dict[str, Tree]) -> None:
        self._actor.random.restore(state["random"])
        self.episodes = state["episodes"]
        for each, largest in zip(self._normalizers.values(), state.get("largest_rewards", ()), strict=False):
            each.returns.restore(largest)
        for each, center in zip(self._normalizers.values(), state.get("centers", ()), strict=False):
            each.center.restore(center)

    def _inputs(self) -> Tree:
        return optree.tree_map(np.array, cast(Tree, self._actor.inputs()))

    def _steps_of(self, agent: str, team: Inputs, transitions: list[Transition]) -> Steps:
        """`team` has the inputs before each step, and after the last."""
        learner, valid = self._model.agents[agent], team.observations[agent]["present"][:-1] > 0
        inputs = self._model.inputs_of(agent, team)
        # An absent agent's steps count as terminal, so that no return runs through them.
        rewards, dones, timeouts = np.zeros(valid.shape), np.ones(valid.shape, bool), {}
        for step, index in np.argwhere(valid).tolist():
            info = transitions[step].infos[index]
            rewards[step, index], ended, last = info["agents"][agent]
            if not ended and info.get("TimeLimit.truncated"):  # the whole team's time limit
                ended, last = True, info["terminal_observation"][agent]["observation"]
            dones[step, index] = ended
            if last is not None and learner.config.bootstrap_timeouts:
                memory = (inputs.states[step + 1, index], np.False_) if learner.recurrent else ()
                last = timeouts[step, index] = Inputs(learner.spaces.as_arrays(last), *memory)
                if not all(np.isfinite(part).all() for part in optree.tree_leaves(last.observations)):
                    raise NotFiniteError(f"The last observation of {agent} in environment {index} is not finite.")
        for step, index in np.argwhere(~valid).tolist():  # late rewards go to the agent's last step
            reward, has_left, _ = transitions[step].infos[index]["agents"].get(agent, (0.0, False, None))
            if has_left and len(earlier := np.flatnonzero(valid[:step, index])):
                rewards[earlier[-1], index] += reward * learner.config.gamma ** (step - earlier[-1])
        actions = np.array([transition.actions[agent] for transition in transitions])
        inputs, following = take_rows(inputs, slice(-1)), take_rows(inputs, -1)
        return Steps(inputs, actions, rewards * learner.config.reward_scale, dones, valid, timeouts, following)

    def _count_episodes(self, transitions: list[Transition]) -> None:
        ranks = self._model.ranks
        ended = [each.infos[i][AGENT_SCORES] for each in transitions for i in np.flatnonzero(each.dones).tolist()]
        counts = np.array([sum(agent in scores for scores in ended) for agent in self.episodes])
        totals = ranks.sum(counts * (ranks.weight > 0)).tolist()
        self.episodes = {agent: count + new for (agent, count), new in zip(self.episodes.items(), totals, strict=True)}


def _side_by_side(parts: list[Steps]) -> Steps:
    """Several agents' steps, as those of more environments."""
    width = parts[0].dones.shape[1]
    inputs, actions, rewards, dones, valid = joined(
        functools.partial(np.concatenate, axis=1), (each[:5] for each in parts)
    )
    timeouts = {
        (step, place * width + index): last
        for place, part in enumerate(parts)
        for (step, index), last in part.timeouts.items()
    }
    following = joined(np.concatenate, (each.following for each in parts))
    return Steps(inputs, actions, rewards, dones, valid, timeouts, following)
