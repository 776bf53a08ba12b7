"""Independent PPO: a PPO2 learner for each PettingZoo agent, and no central critic."""

import dataclasses
import functools
import itertools
import statistics
import time
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import optree
from numpy.typing import ArrayLike

from baselines import ppo2
from baselines.common._checkpoints import read_weights
from baselines.common._random_streams import generator
from baselines.common._resolution import resolve
from baselines.common.environments import EnvLike
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.graph import Layout
from baselines.common.math_util import Tree, joined
from baselines.common.models import NetworkLike
from baselines.common.policies import Inputs
from baselines.common.policy_model import ModelBase
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.runners import Actor, RolloutNormalizer, Steps, with_values
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig
from baselines.common.settings.fields import field_names, setting
from baselines.common.settings.formulas import linear
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Tally, Training, fit_variant, loop_for
from baselines.common.vec_env.vec_env import VecEnv
from baselines.common.wrappers import AGENT_SCORES
from baselines.ppo2.runner import make_batch, require_enough_rows

__all__ = ["Config", "Model", "Runner", "fit"]

_Agent: TypeAlias = Any  # a ParallelEnv's name for one, which is mostly text

_RUN_WIDE = {*field_names(RunConfig), "nsteps"} - {
    *("network", "network_kwargs", "gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards"),
    *("reward_scale", "action_masks", "scale_images", "rescale_actions", "initial_deviation"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, which apply to each agent, with those that tell agents apart."""

    agents_to_optimize: tuple[str, ...] | None = setting(
        None, "Names or patterns such as adversary_*. The other agents are frozen. None: all."
    )
    share_parameters: bool = setting(False, "Agents with equal spaces and settings share a model.")
    agent_settings: dict[str, Any] = setting({}, "PPO2's settings, by agent name or pattern.", holds_settings=True)
    agent_paths: dict[str, Any] = setting(
        {}, "The checkpoint to start from, by agent name or pattern.", may_change=True
    )

    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "agent_settings")
    presets: ClassVar[Presets] = {
        "general": {**ppo2.Config.presets["general"], "ent_coef": 0.01, "log_interval": 10},
        "pettingzoo": {
            "value_network": "copy",
            "num_env": 8,
            "nsteps": 125,
            "noptepochs": 8,
            "gamma": 0.9,
            "lr": linear(1e-3),
            "ent_coef": 0.01,
            "normalize_observations": True,
            "normalize_rewards": True,
        },
    }
    column_help: ClassVar[ColumnHelp] = {
        "*/eprewmean, */eplenmean": "An agent's mean return and length in the last 100 episodes.",
        "*/eprewmedian, */eprewmin, */eprewmax, */eprewstd": "Further statistics of those returns.",
        "*/win_rate": "The share of +1 among them, where all are −1, 0 or 1.",
        "*/episodes": "The episodes that the agent has finished.",
        "*/policy_loss, */value_loss, */policy_entropy": "PPO2's loss terms, for the agent.",
        "*/approxkl, */clipfrac, */explained_variance": "PPO2's diagnostics, for the agent.",
        "*/kl, */ent_coef": "PPO2's columns for target_kl and entropy_decay_time.",
        "*/gradient_steps, */update_seconds": "The size and the duration of that learner's update.",
        "*/action_sigma, */action_clipped": "The common columns, for an agent with a Box of actions.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("frame_skip", "frame_stack", "frame_size", "grayscale", "wrappers"):
            if getattr(self, name):
                raise UsageError(f"{name} is for one agent's environment. Wrap the ParallelEnv in a factory instead.")
        for pattern, settings in self.agent_settings.items():
            if not isinstance(settings, Mapping):
                raise UsageError(f"agent_settings for {pattern} must be a dict, not {settings!r}.")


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
    state_size, recurrent, initial_state = 0, False, None

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not spaces.agents:
            raise UsageError("ippo needs a PettingZoo environment. For one agent use ppo2.")
        super().__init__(spaces, config, ranks)
        self.plans = _plan_learners(spaces.agents, config)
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
            for agent in _matching(pattern, self.agents, "agent_paths"):
                sources[agent] = source = path, checkpoint.get("agents", {}).get(agent)
                for other, others_source in sources.items():
                    if self.agents[other] is self.agents[agent] and others_source != source:
                        raise UsageError(f"{other} and {agent} share parameters, and agent_paths gives them two sets.")
                own = _of_agent(checkpoint, agent) if "agents" in checkpoint else checkpoint
                self.agents[agent].restore_weights(own)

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
        """Actions for the agents whose observations are given, as dicts like a ParallelEnv's."""
        actions = {}
        for agent, own in observation.items():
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
            for agent, own in observation.items()
        }

    def value(self, observation: Mapping[_Agent, Tree], S: None = None, M: None = None) -> dict[_Agent, np.ndarray]:
        """Each given agent's `ppo2.Model.value`."""
        return {agent: self.agents[str(agent)].value(own) for agent, own in observation.items()}

    def update(self, batches: Mapping[int, ppo2.Batch], progress: Progress) -> dict[str, float]:
        """Update each learner on its batch. Returns the columns to log, by agent."""
        columns: dict[str, float] = {}
        for index, batch in batches.items():
            started, learner = time.perf_counter(), self.learners[index]
            own = {name.partition("/")[2]: value for name, value in learner.update(batch, progress).items()}
            own |= {"gradient_steps": learner.gradient_steps, "update_seconds": time.perf_counter() - started}
            columns |= {f"{agent}/{name}": value for agent in self.plans[index].agents for name, value in own.items()}
        return columns

    def finish_update(self) -> None:
        """Update the statistics of the agents that are not frozen."""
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
        learners = [learner.state() for learner in self.learners]
        places = {agent: self.learners.index(learner) for agent, learner in self.agents.items()}
        return super().state() | {"agents": places, "model": {"learners": learners}}

    def restore(self, state: dict[str, Tree]) -> None:
        for plan, learner in zip(self.plans, self.learners, strict=True):
            learner.restore(_of_agent(state, plan.agents[0]))
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def restore_weights(self, state: dict[str, Tree]) -> None:
        if "agents" not in state:
            raise UsageError("The checkpoint is of a single agent. Say whose it is with agent_paths.")
        for plan, learner in zip(self.plans, self.learners, strict=True):
            if len({state["agents"].get(agent) for agent in plan.agents}) > 1:
                raise UsageError(f"{' and '.join(plan.agents)} share parameters here and not in the checkpoint.")
            learner.restore_weights(_of_agent(state, plan.agents[0]))
        self.wrapping.write(state.get("wrapping", {}).get("statistics", {}))

    def _members(self) -> list[ModelBase]:
        return [self, *self.learners]


def _of_agent(checkpoint: Mapping[str, Tree], agent: str) -> dict[str, Tree]:
    if agent not in checkpoint["agents"]:
        raise UsageError(f"The checkpoint has no agent {agent!r}, only {', '.join(checkpoint['agents'])}.")
    return checkpoint["model"]["learners"][checkpoint["agents"][agent]]


class Runner:
    """Agents that share a learner count as further environments of its rollout."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._stepper, self._model, self._actor = stepper, model, Actor(stepper, model)
        self.steps_per_update = model.config.nsteps * stepper.num_envs
        self.take_counts = stepper.take_counts
        self._normalizers = {}
        for index, (plan, learner) in enumerate(zip(model.plans, model.learners, strict=True)):
            if plan.learns:
                require_enough_rows(plan.config, len(plan.agents) * stepper.num_envs)
                self._normalizers[index] = RolloutNormalizer(learner, len(plan.agents) * stepper.num_envs)
        self.episodes = dict.fromkeys(model.agents, 0)  # finished, over the ranks that train

    def run(self, progress: Progress) -> dict[int, ppo2.Batch]:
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
        for index, normalizer in self._normalizers.items():
            plan = model.plans[index]
            steps = _side_by_side([self._steps_of(agent, observations, transitions) for agent in plan.agents])
            batches[index] = make_batch(normalizer(with_values(steps, model.learners[index])), plan.config)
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

    def _steps_of(self, agent: str, observations: Tree, transitions: list[Transition]) -> Steps:
        learner, valid = self._model.agents[agent], observations[agent]["present"] > 0
        # An absent agent's steps count as terminal, so that no return runs through them.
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
        for step, index in np.argwhere(~valid).tolist():  # late rewards go to the agent's last step
            reward, has_left, _ = transitions[step].infos[index]["agents"].get(agent, (0.0, False, None))
            if has_left and len(earlier := np.flatnonzero(valid[:step, index])):
                rewards[earlier[-1], index] += reward * learner.config.gamma ** (step - earlier[-1])
        actions = np.array([transition.actions[agent] for transition in transitions])
        inputs, following = (self._model.inputs_of(agent, each) for each in (observations, self._stepper.observations))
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


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train a team. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The team plays together, then each learner takes a PPO2 update on its agents' steps."""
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
