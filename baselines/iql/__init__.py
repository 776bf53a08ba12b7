"""Implicit Q-learning (Kostrikov et al. 2022), which improves on a log without trying any action that it lacks."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from baselines.common._random_streams import RandomStream, generator
from baselines.common.demonstrations import RunDemonstrations
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import clipped_neglogp
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, OfflineConfig, OfflineModel, Terms, Transitions, td_targets
from baselines.common.policy_model import Attribute, DiscountedReturns, Parts
from baselines.common.ranks import Ranks
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, changeable, setting
from baselines.common.settings.formulas import Schedule, linear
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts, Stepper
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit"]

_MOST_WEIGHT = 100.0
_STRETCHES, _STRETCH_STEPS = 100, 1000  # of the log, on which the scale of returns is measured


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(OfflineConfig):
    """The settings of IQL, besides those that every algorithm has."""

    lr: Schedule = 1e-3
    policy_lr: Schedule = setting(linear(1e-3), "Adam's learning rate for the policy.", minimum=0)
    expectile: float = setting(0.7, "τ: V is this expectile of the logged actions' values.", above=0, maximum=1)
    beta: float = setting(2.0, "A step is cloned with the weight exp(β × its standardised advantage).", minimum=0)
    polyak: float | None = 0.98
    block_steps: int = changeable(100, "Gradient steps in a block, or update.", minimum=1)
    normalize_rewards: bool = True
    eval_deterministic: bool = True
    log_interval: int = 10

    needs: ClassVar[Needs] = {"reward_scale clip_rewards bootstrap_timeouts sticky_noise_steps": UNUSED}
    presets: ClassVar[Presets] = {"general": {"total_timesteps": 50_000}}
    search_space: ClassVar[SearchSpace] = {
        "expectile": "0.5..0.95",
        "beta": "log:0.3..5",
        "lr": "log:1e-4..3e-3",
        "gamma": "0.9,0.95,0.99,0.995",
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss/critic_loss, loss/value_loss, loss/actor_loss": "The means of the three losses in the latest block.",
        "loss/value, loss/advantage_square": "The means of V and of (Q − V)², in normalised rewards.",
        "loss/neglogp": "−log π of the logged actions.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.polyak is None:
            raise UsageError("IQL averages its target critics, so polyak cannot be None.")

    def rate_name(self, variable: str) -> str:
        return "policy_lr" if variable.startswith("pi/") else "lr"


class Model(OfflineModel[Config]):
    """The three losses read no weights that another trains, so one step serves them all."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self.advantage_scale = np.float32(1)  # the previous block's root mean square, which frees β of any unit
        self.parts["advantage_scale"] = Attribute(self, "advantage_scale")

    def noise_for_loss(self, rows: int) -> Tree:
        return self.advantage_scale

    def loss(self, theta: Tensor, target: Tensor, batch: Batch, advantage_scale: Tensor) -> Terms:
        """V fits an expectile of Q, Q fits r + γV′, and π clones the actions, each weighted by its advantage."""
        config, outputs = self.config, self.forward(theta, batch.inputs)
        advantages = tf.reduce_min(self.critics(target, batch.inputs, batch.actions)[..., 0], axis=1) - outputs.values
        value_loss = tf.where(advantages < 0, 1 - config.expectile, config.expectile) * tf.square(advantages)

        targets = td_targets(batch, self.forward(theta, batch.next_inputs).values[:, None])
        critic_loss = tf.reduce_mean(tf.square(self.critics(theta, batch.inputs, batch.actions)[..., 0] - targets), 1)

        exponents = tf.minimum(config.beta * tf.stop_gradient(advantages) / advantage_scale, math.log(_MOST_WEIGHT))
        neglogp = clipped_neglogp(outputs.distribution, batch.actions, self.spaces.action_box)
        losses = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": tf.exp(exponents) * neglogp}
        others = {"value": outputs.values, "advantage_square": tf.square(advantages), "neglogp": neglogp}
        return losses | others | {"loss": sum(losses.values())}

    def learn_from(self, batches: Iterator[list[Batch]], progress: Progress) -> dict[str, float]:
        """A block of gradient steps. Returns the columns to log."""
        for some in batches:
            self.update_on_each(some, progress)
        columns = self.take_statistics()
        self.advantage_scale = np.float32(math.sqrt(columns["loss/advantage_square"]) or 1)
        return columns


class Runner:
    """Draws transitions from the log. Every rank holds all of it, and draws its own."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self.model, self.config, self.steps_per_update = model, model.config, model.config.block_steps
        demonstrations = RunDemonstrations.required(stepper, self.config)
        self._random, self.summary_lines = RandomStream(model.seed, "draws", model.ranks.rank), demonstrations.summary
        parts = Parts(demonstrations=demonstrations, random=self._random)
        self.state, self.restore = parts.state, parts.restore
        if demonstrations.summary:
            self._data = data = demonstrations.steps
            self._steps = Transitions(data, model.ranks.host.ranks)
            demonstrations.include_rewards()
            # A cut whose outcome the log lacks leads to a random state. Leaving it out would lose a final reward.
            following = self._steps.following
            cuts = np.flatnonzero(following == np.arange(len(data)))
            following[cuts] = generator(0, "cuts").integers(len(data), size=len(cuts))
            # Where all episodes terminate after the same number of steps, a constant changes no choice, and only
            # makes each ending a surprise. The last episode may have been cut.
            lengths, ended = np.diff(data.starts)[:-1], data.terminated[data.starts[1:-1] - 1]
            centers = self.config.center_rewards and len(set(lengths)) == 1 < len(lengths) and ended.all()
            self._rewards = data.rewards - data.rewards.mean() * centers
            if self.config.normalize_rewards and self._rewards.any():
                self._rewards /= _return_deviation(self._rewards, data.starts, self.config.gamma)

    def run(self, progress: Progress) -> Iterator[list[Batch]]:
        """A block's batches, in one list for each call of the model."""
        model, random, count = self.model, self._random.next(), self.config.block_steps
        if model.observation_normalizer is not None:
            model.observation_normalizer.fix(self._steps.inputs(rows).observations for rows in self._steps.pieces)
        calls = math.ceil(count / model.max_steps_per_call)
        for drawn in np.array_split(random.integers(len(self._data), size=(count, self.config.batch_size)), calls):
            yield [*map(self.batch, drawn)]

    def batch(self, rows: np.ndarray) -> Batch:
        """The transitions that start at these rows of the log."""
        data, steps = self._data, self._steps
        discounts = np.float32(self.config.gamma) * ~data.terminated[rows]
        rewards, following = self._rewards[rows].astype(np.float32), steps.inputs(steps.following[rows])
        return Batch(steps.inputs(rows), data.actions[rows], rewards, discounts, following, np.ones_like(rewards))

    def take_counts(self) -> Counts:
        """A run that takes no steps in an environment counts its gradient steps."""
        return Counts(self.steps_per_update)


def _return_deviation(rewards: np.ndarray, starts: np.ndarray, gamma: float) -> float:
    """Of the running discounted return, by which PPO2 divides its rewards too."""
    firsts = np.linspace(0, len(rewards), _STRETCHES, endpoint=False, dtype=int)
    rows = (firsts + np.arange(_STRETCH_STEPS)[:, None]) % len(rewards)
    returns = DiscountedReturns(_STRETCHES, gamma)(rewards[rows], np.isin(rows + 1, starts))
    return float(returns.std() or np.abs(rewards).max())


def fit(network: NetworkLike, env: EnvLike | None, **settings: Any) -> Model:
    """Train IQL. `env` may be None. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take blocks of gradient steps on the log."""
    for progress in run.updates(model, runner):
        run.record(model.learn_from(runner.run(progress), progress))
