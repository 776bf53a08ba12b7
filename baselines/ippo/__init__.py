"""Independent PPO: a PPO2 learner for each agent of a PettingZoo environment, and no central critic."""

import functools
import statistics
from typing import Any

import numpy as np
import optree

from baselines import ppo2
from baselines.common.environments import EnvLike
from baselines.common.errors import NotFiniteError
from baselines.common.graph.engine import Tree
from baselines.common.math_util import joined
from baselines.common.models import NetworkLike
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.runners import Actor, RolloutAssembler, Steps
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Tally, Training, fit_variant, loop_for
from baselines.common.wrappers import AGENT_SCORES
from baselines.ippo.defaults import Config
from baselines.ippo.model import Model
from baselines.ppo2.runner import batch_of, require_enough_rows

__all__ = ["Config", "Model", "Runner", "fit"]


class Runner:
    """Agents that share a learner stand side by side, as further environments of its rollout."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._stepper, self._model, self._actor = stepper, model, Actor(stepper, model)
        self.steps_per_update = model.config.nsteps * stepper.num_envs
        self.take_counts = stepper.take_counts
        self._assemblers = {}
        for index, (plan, learner) in enumerate(zip(model.plans, model.learners, strict=True)):
            if plan.learns:
                require_enough_rows(plan.config, len(plan.agents) * stepper.num_envs)
                self._assemblers[index] = RolloutAssembler(learner, len(plan.agents) * stepper.num_envs)
        self.episodes = dict.fromkeys(model.agents, 0)  # that each agent has finished, over the ranks that train

    def run(self, progress: Progress | None = None) -> dict[int, ppo2.Batch]:
        """The batches by the index of their learner. A frozen one has none."""
        stepper, model, transitions = self._stepper, self._model, []
        observed = [optree.tree_map(np.array, stepper.observations)]
        for transition in self._actor.play(model.config.nsteps):
            transitions.append(transition)
            observed.append(optree.tree_map(np.array, stepper.observations))
        self._count_episodes(transitions)
        observations = joined(np.stack, observed[:-1])

        for agent, learner in model.agents.items():
            masks = model.inputs_of(agent, observations).action_masks
            learner.had_action_masks |= masks is not None and not masks.all()

        batches = {}
        for index, assembler in self._assemblers.items():
            plan = model.plans[index]
            steps = _side_by_side([self._steps_of(agent, observations, transitions) for agent in plan.agents])
            batches[index] = batch_of(assembler.assemble(steps), plan.config)
        return batches

    def state(self) -> dict[str, Tree]:
        return {"random": self._actor.random.state(), "episodes": self.episodes}

    def restore(self, state: dict[str, Tree]) -> None:
        self._actor.random.restore(state["random"])
        self.episodes = state["episodes"]

    def _steps_of(self, agent: str, observations: Tree, transitions: list[Transition]) -> Steps:
        learner, valid = self._model.agents[agent], observations[agent]["present"] > 0
        # An absent agent's steps count as endings, so that no return runs through them.
        rewards, dones, timeouts = np.zeros(valid.shape), np.ones(valid.shape, bool), {}
        for step, index in np.argwhere(valid).tolist():
            info = transitions[step].infos[index]
            rewards[step, index], ended, last = info["agents"][agent]
            if not ended and info.get("TimeLimit.truncated"):  # the whole team's time limit
                ended, last = True, info["terminal_observation"][agent]["observation"]
            dones[step, index] = ended
            if last is not None and learner.config.bootstrap_timeouts:
                last = timeouts[step, index] = Inputs(learner.spaces.as_arrays(last))
                if not all(np.isfinite(part).all() for part in optree.tree_leaves(last.observations)):
                    raise NotFiniteError(f"The last observation of {agent} in environment {index} is not finite.")
        for step, index in np.argwhere(~valid).tolist():  # a prize after an agent has left belongs to its last step
            prize, has_left, _ = transitions[step].infos[index]["agents"].get(agent, (0.0, False, None))
            if has_left and len(earlier := np.flatnonzero(valid[:step, index])):
                rewards[earlier[-1], index] += prize * learner.config.gamma ** (step - earlier[-1])
        actions = np.array([transition.actions[agent] for transition in transitions])
        inputs, following = (self._model.inputs_of(agent, each) for each in (observations, self._stepper.observations))
        return Steps(inputs, actions, rewards * learner.config.reward_scale, dones, valid, timeouts, following)

    def _count_episodes(self, transitions: list[Transition]) -> None:
        ranks = self._model.ranks
        ended = [
            each.infos[index][AGENT_SCORES] for each in transitions for index in np.flatnonzero(each.dones).tolist()
        ]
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


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train a team. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The team plays together, and each learner takes a PPO2 update on its own agents' steps."""
    for progress in run.updates(model, runner, _columns):
        batches = runner.run(progress)
        run.record(model.update(batches, progress))
        run.record({f"{agent}/episodes": count for agent, count in runner.episodes.items()})


def _columns(tally: Tally) -> dict[str, float]:
    """Each agent's results in the last 100 finished episodes of the team."""
    columns: dict[str, float] = {}
    recent = [extras for _, _, extras in tally.recent]
    for agent in sorted({name.removesuffix("/r") for extras in recent for name in extras if name.endswith("/r")}):
        scores, lengths = ([each[key] for each in recent if key in each] for key in (f"{agent}/r", f"{agent}/l"))
        own = {
            "eprewmean": statistics.fmean(scores),
            "eprewmedian": statistics.median(scores),
            "eprewmin": min(scores),
            "eprewmax": max(scores),
            "eprewstd": statistics.pstdev(scores),
            "eplenmean": statistics.fmean(lengths),
        }
        if any(scores) and set(scores) <= {-1, 0, 1}:
            own["win_rate"] = scores.count(1) / len(scores)
        columns |= {f"{agent}/{name}": value for name, value in own.items()}
    return columns
