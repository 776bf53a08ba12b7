"""The original's HER agent: its settings, its Model and Runner, and training with its columns."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np

from baselines import td3
from baselines.common import logger, off_policy
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.evaluation import play_episodes
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.models import Network, NetworkLike
from baselines.common.off_policy import ActorAndCritics, Batch, ContinuousRunner, ReplayDemonstrations, Terms
from baselines.common.policies import Inputs
from baselines.common.policy_model import Attribute, ObservationNormalizer, scaled_and_clipped
from baselines.common.runners import Actor
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import Schedule
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Tally, Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]

_NETWORK_OPTIONS = {"layers": "num_layers", "hidden": "num_hidden"}
# The environment's bounds and copies settle the first two, and `demo_file` the third.
_IGNORED = ("max_u", "rollout_batch_size", "bc_loss", "network_class", "scope", "test_with_polyak", "env_name")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(td3.Config):
    """DDPG on goals. A cycle is T steps in each environment, where T is the time limit."""

    num_critics: int = 1
    policy_delay: int = 1
    target_noise: float = 0.0

    her: str | None = setting(
        "future",
        "Where new goals come from.",
        choices=["future", "final", "episode", "none"],
        aliases=["replay_strategy"],
    )
    gamma: float | None = setting(None, "The discount. None: 1 − 1/T.", minimum=0, maximum=1)  # type: ignore[assignment]
    block_steps: int | None = setting(None, "Steps of each copy in a cycle. None: T.", minimum=1, may_change=True)  # type: ignore[assignment]
    train_freq: int | None = setting(None, "Steps between rounds of learning. None: a cycle.", minimum=1)  # type: ignore[assignment]
    log_interval: int | None = setting(  # type: ignore[assignment]
        None, "Cycles in an epoch. None: 50, or 10 for FetchReach.", minimum=1, aliases=["n_cycles"], may_change=True
    )
    gradient_steps: int = setting(40, "Gradient steps for each target update.", minimum=1, aliases=["n_batches"])
    eval_episodes: int = setting(
        10, "Test episodes after each epoch.", minimum=1, aliases=["n_test_rollouts"], may_change=True
    )
    lr: Schedule = setting(1e-3, "Adam's learning rate for the critic.", minimum=0, aliases=["Q_lr"])
    policy_lr: Schedule = setting(1e-3, "Adam's learning rate for the actor.", minimum=0, aliases=["pi_lr"])
    polyak: float | None = 0.95
    learning_starts: int = 0
    noise_type: str = "normal_0.2"
    random_eps: float = 0.3
    policy_save_interval: int = setting(
        0, "Epochs between numbered checkpoints; 0 leaves it to save_interval.", minimum=0, may_change=True
    )
    action_l2: float = setting(1.0, "The weight of the mean squared action in the actor's loss.", minimum=0)
    clip_return: bool = setting(True, "Clip targets to [−1/(1 − γ), 0], which suits rewards in [−1, 0].")

    normalize_observations: bool = True
    clip_obs: float = setting(200.0, "The clip on observations and goals before scaling.", above=0)
    norm_eps: float = setting(0.01, "The least deviation that they are divided by.", minimum=0)
    norm_clip: float = setting(5.0, "The clip after scaling.", above=0)
    relative_goals: bool = setting(False, "The networks see the goal less the achieved one.")

    demo_file: str | None = setting(
        None, "Demonstrations to imitate: a file of record, a Minari dataset, or the original's npz."
    )
    num_demo: int = setting(100, "The most episodes to take from it.", minimum=1)
    demo_batch_size: int = setting(128, "Rows of each batch that come from them.", minimum=1)
    prm_loss_weight: float = setting(0.001, "With demonstrations: the weight of the actor's usual loss.", minimum=0)
    aux_loss_weight: float = setting(0.0078, "The weight of the summed squared distance from their actions.", minimum=0)
    q_filter: bool = setting(False, "Imitate only the actions that the critic prefers to the actor's own.")

    needs: ClassVar[Needs] = {
        "num_demo demo_batch_size prm_loss_weight aux_loss_weight q_filter": "demo_file",
        "replay_k": Need("with her=none. Drop one of them", lambda config, _: config.her != "none"),
        "clip_obs norm_eps norm_clip relative_goals": "normalize_observations",
        "eval_episodes": None,  # each epoch ends with a test
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..3e-3",
        "policy_lr": "log:1e-4..3e-3",
        "random_eps": "0..0.5",
        "action_l2": "0..1",
        "replay_k": "1..8",
    }
    presets: ClassVar[Presets] = {"general": {"normalize_rewards": False}}
    single_action_preset: ClassVar[Mapping[str, Any]] = {}
    network_defaults: ClassVar[Presets] = {"mlp": {"num_layers": 3, "num_hidden": 256, "activation": "relu"}}
    model_settings: ClassVar[tuple[str, ...]] = (*td3.Config.model_settings, "clip_obs", "relative_goals")
    column_help: ClassVar[ColumnHelp] = {
        **td3.Config.column_help,
        "epoch, train/episode, test/episode": "The epochs and the episodes of each kind so far.",
        "train/success_rate": "The share of the last 100 training episodes that succeeded.",
        "test/success_rate, test/mean_Q": "The success rate and mean Q of this epoch's test.",
        "stats_o/*, stats_g/*": "The mean statistics of the observations and of the goals.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.her is None:
            object.__setattr__(self, "her", "none")
        if self.demo_file and self.demo_batch_size >= self.batch_size:
            raise UsageError(f"demo_batch_size={self.demo_batch_size} must be below batch_size={self.batch_size}.")
        if self.clip_return and self.normalize_rewards:
            raise UsageError("clip_return needs rewards in [−1, 0]. Turn it off, or normalize_rewards.")

    def for_environment(self, spec: Any, num_envs: float) -> Self:
        limit = self.max_episode_steps or getattr(spec, "max_episode_steps", None)
        if limit is None and None in (self.gamma, self.block_steps):
            raise UsageError("Set max_episode_steps for her, or both gamma and block_steps.")
        steps = self.block_steps or limit or 0
        cycles = self.log_interval or (10 if getattr(spec, "id", "").startswith("FetchReach") else 50)
        return dataclasses.replace(
            self,
            gamma=1 - 1 / (limit or 1) if self.gamma is None else self.gamma,
            block_steps=steps,
            train_freq=self.train_freq or round(steps * num_envs),
            log_interval=cycles,
            save_interval=self.save_interval or self.policy_save_interval * cycles,
        )


def _prepared(observations: Tree, config: Config) -> Tree:
    """Of arrays or tensors."""
    if config.relative_goals:
        observations = observations | {"desired_goal": observations["desired_goal"] - observations["achieved_goal"]}
    keys = ("observation", "desired_goal")
    return observations | {key: scaled_and_clipped(observations[key], 0.0, 1.0, config.clip_obs) for key in keys}


class _Normalizer(ObservationNormalizer):
    config: Config

    def __call__(self, observations: Tree) -> Tree:
        return super().__call__(_prepared(observations, self.config))

    def observe(self, observations: Tree) -> None:
        super().observe(_prepared(observations, self.config))


class _OnGoals(ActorAndCritics):
    def features(self, network: Network, scope: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        on_two = dataclasses.replace(network, build=lambda x: network([x["observation"], x["desired_goal"]]))
        return super().features(on_two, scope, inputs)


class Model(td3.Model):
    """The networks read the observation and the desired goal. Demonstrations end each batch."""

    config: Config

    def make_policy(self) -> ActorAndCritics:
        off_policy.require_goals(self.spaces)
        return _OnGoals(self.spaces, self.config)

    def make_normalizer(self) -> ObservationNormalizer:
        normalizer = _Normalizer(self.engine, self.spaces, self.config.norm_clip, self.config.norm_eps**2)
        normalizer.config = self.config
        return normalizer

    def target_period(self) -> int:
        return self.config.gradient_steps

    def targets(self, target: Tensor, batch: Batch, noise: Tensor) -> Tensor:
        targets, gamma = super().targets(target, batch, noise), self.config.gamma or 0.0
        if not self.config.clip_return:
            return targets
        return tf.clip_by_value(targets, -1 / (1 - gamma) if gamma < 1 else -math.inf, 0)

    def actor_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """−Q + `action_l2`·mean a², and the distance from demonstrated actions (Nair et al. 2018)."""
        config, terms = self.config, super().actor_loss(theta, target, batch, noise)
        actions = self.actor(theta, batch.inputs).mode()
        terms["loss"] += config.action_l2 * tf.reduce_mean(tf.square(actions), axis=1)
        if not config.demo_file:
            return terms
        rows = batch.actions.shape[0]
        is_imitated = np.arange(rows) >= rows - config.demo_batch_size
        if config.q_filter:
            demonstrated_q = self.critics(theta, batch.inputs, batch.actions)[:, 0, 0]
            is_imitated = tf.logical_and(is_imitated, demonstrated_q > terms["value"])
        # Terms are averaged over the rows, and this one is a sum.
        cloning = rows * tf.where(is_imitated, tf.reduce_sum(tf.square(actions - batch.actions), axis=1), 0.0)
        loss = config.prm_loss_weight * terms["loss"] + config.aux_loss_weight * cloning
        return terms | {"loss": loss, "cloning_loss": cloning}


class Runner(ContinuousRunner):
    """Explores like TD3's, adds demonstrations to each batch, and tests between epochs."""

    model: Model
    test_episodes = 0  # so far, on all ranks

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        source, episodes = self.config.demo_file or None, self.config.num_demo
        self._imitated = ReplayDemonstrations(self, source, episodes, allow_fewer=True)
        self.parts.update(test_episodes=Attribute(self, "test_episodes"), demo_file=self._imitated)
        self.older_states["demo_file"] = None

    def begin(self, folder: Path | None) -> list[str]:
        lines = super().begin(folder)
        if not self.config.demo_file:
            return lines
        size = 2 * (len(self._imitated.steps) + 2 * self._imitated.steps.episodes) + 4
        spaces, columns = self.stepper.spaces, self.replay_columns()
        self._demo_replay = off_policy.HindsightReplay(spaces, size, 1, columns, self.goal_rules)
        self._demo_replay.endings_like = cast(off_policy.HindsightReplay, self.replay)
        return lines + self._imitated.add_to(self._demo_replay)

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        outside = transition.rewards[np.abs(transition.rewards + 0.5) > 0.5]
        if self.config.clip_return and outside.size:
            raise UsageError(f"A reward of {outside[0]:g} lies outside [−1, 0]. Turn clip_return off.")
        super().store(transition, actions)

    def draw(self) -> tuple[Batch, np.ndarray]:
        config = self.config
        if not config.demo_file:
            return super().draw()
        own, slots = self.draw_from(self.replay, config.batch_size - config.demo_batch_size)
        return joined(np.concatenate, [own, self.draw_from(self._demo_replay, config.demo_batch_size)[0]]), slots

    def update_priorities(self, errors: np.ndarray, slots: np.ndarray) -> None:
        super().update_priorities(errors[: -self.config.demo_batch_size] if self.config.demo_file else errors, slots)

    def test(self) -> tuple[float, float]:
        """The success rate and mean Q without noise, in the training environments, on all ranks.

        These episodes are not stored or counted, and those that they interrupt start again.
        """
        config, model, stepper = self.config, self.model, Stepper(self.stepper.venv, self.config)
        actor, successes, values = Actor(stepper, model), list[Any](), list[np.ndarray]()
        playing = np.ones(stepper.num_envs, bool)

        def step() -> Transition:
            values.append(model.evaluate(actor.inputs())[0][playing])
            transition = actor.step(model.noise(None, stepper.num_envs))
            playing[transition.dones] = False
            return transition

        for _ in range(config.eval_episodes):
            stepper.reset()
            playing[:] = True
            outcomes = play_episodes(stepper, step, stepper.num_envs, config.eval_max_steps)
            successes += [each.extras.get("is_success") for each in outcomes if each.finished]
        self.stepper.reset()
        self.replay.start(self.actor.inputs())
        if any(model.ranks.gather(any(each is not None for each in successes))):
            successes = [each or 0.0 for each in successes]  # some environments give is_success only on a win
        success, value = (model.ranks.moments(np.array(each, float)) for each in (successes, np.concatenate(values)))
        self.test_episodes += int(model.ranks.sum(np.array(len(successes) * (model.ranks.weight > 0))))
        return float(success.mean) if success.total_weight else np.nan, float(value.mean)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DDPG on goals. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The off-policy loop, with a test after each epoch and the original's columns in the log."""
    config = run.config

    def columns(tally: Tally) -> dict[str, float]:
        row, cycles = dict[str, float](), config.log_interval or 1
        ends_epoch = tally.updates % cycles == 0 or not run.remaining  # the first row is no epoch
        if "eval_value" in run.statistics:
            runner.test_episodes += config.eval_episodes
            row["test/success_rate"] = run.statistics.get("eval_is_success", math.nan)
            row["test/mean_Q"] = run.statistics["eval_value"]
        elif ends_epoch and not config.eval_interval:
            with run.untimed():
                row["test/success_rate"], row["test/mean_Q"] = runner.test()
        row |= {"test/episode": runner.test_episodes} if row else {}
        if ends_epoch:
            row |= {"epoch": math.ceil(tally.updates / cycles) - 1, "train/episode": tally.episodes}
            row |= _statistics(model)
            row["train/success_rate"] = tally.mean_extras().get("is_success", math.nan)
        return row

    off_policy.train(model, runner, run, columns)


def learn(
    *,
    network: NetworkLike,
    env: EnvLike,
    total_timesteps: int,
    seed: int | None = None,
    eval_env: EnvLike | None = None,
    replay_strategy: str = "future",
    policy_save_interval: int = 5,
    clip_return: bool = True,
    demo_file: str | None = None,
    override_params: Mapping[str, Any] | None = None,
    load_path: str | None = None,
    save_path: str | None = None,
    **kwargs: Any,
) -> Model:
    """`fit`, called as the original was. It too ignores `network`, but it obeys `kwargs`."""
    arguments, given = locals(), {**kwargs, **(override_params or {})}
    for name in [name for name in given if name in _IGNORED]:
        logger.get_current().log(f"Ignoring {name}={given.pop(name)!r}, which nothing takes.", level=logger.WARN)
    if "noise_eps" in given:
        given["noise_type"] = f"normal_{given.pop('noise_eps')}"
    given = {_NETWORK_OPTIONS.get(name, name): value for name, value in given.items()}
    return fit("mlp", env, **fit_settings(Config, "mlp", arguments | {"network_kwargs": given}))


def _statistics(model: Model) -> dict[str, float]:
    parts = model.observation_normalizer.moments() if model.observation_normalizer else {}
    return {
        f"stats_{letter}/{name}": float(values.mean())
        for letter, key in (("o", "observation"), ("g", "desired_goal"))
        for name, values in zip(("mean", "std"), parts.get((key,), ()), strict=False)
    }
