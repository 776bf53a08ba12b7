"""Behaviour cloning by maximum likelihood (Pomerleau 1991)."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from baselines.common import logger
from baselines.common._random_streams import RandomStream, generator
from baselines.common.demonstrations import DemonstrationSettings, RunDemonstrations
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor
from baselines.common.losses import clipped_neglogp
from baselines.common.math_util import Tree
from baselines.common.minibatches import Minibatches, shuffled_minibatches
from baselines.common.models import NetworkLike
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.runners import RolloutRunner, observation_bytes
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.settings.formulas import Schedule
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts, Stepper
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit"]

_BYTES_AT_ONCE = 1 << 26  # of observations


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DemonstrationSettings, RunConfig):
    """The settings of cloning, besides those that every algorithm has."""

    lr: Schedule = setting(1e-3, "Adam's learning rate.", minimum=0)
    batch_size: int = setting(64, "The minibatch size, over all ranks.", minimum=1)
    gradient_steps: int = setting(100, "An update's fewest steps, in whole epochs.", minimum=1)
    ent_coef: float = setting(0.0, "The weight of an entropy bonus.")
    validation_share: float = setting(0.2, "The share of episodes held out.", above=0, maximum=0.9)
    patience: int = setting(
        10, "Stop after this many updates without improvement; 0 never does.", minimum=0, may_change=True
    )
    min_improvement: float = setting(1e-3, "The least drop in validation/loss that counts.", minimum=0)
    nsteps: int = setting(0, "Steps to play in each environment, only to score each update.", minimum=0)

    # Cloning learns no values. These two are for an algorithm that continues from its checkpoint.
    value_network: NetworkLike = setting("copy", "The untrained value network, as for ppo2.")
    normalize_rewards: bool = True
    normalize_observations: bool = True
    rescale_actions: bool = True

    needs_environment: ClassVar[bool] = False
    needs: ClassVar[Needs] = {
        "reward_scale clip_rewards gamma bootstrap_timeouts": UNUSED,
        "min_improvement": "patience",
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..1e-2",
        "batch_size": "32,64,128,256",
        "ent_coef": "log:1e-5..0.05",
    }
    presets: ClassVar[Presets] = {
        "atari": {"network": "cnn", "lr": 2.5e-4, "normalize_observations": False, "normalize_rewards": False},
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss/neglogp, loss/policy_entropy": "−log π and the entropy, on the training steps.",
        "validation/loss, validation/best_loss": "The held-out loss, and its lowest value so far.",
    }

    @property
    def is_offline(self) -> bool:
        return not self.nsteps


class Rows(NamedTuple):
    """Demonstrated steps."""

    inputs: Inputs
    actions: np.ndarray


class Batch(NamedTuple):
    """This rank's data for one update, in pieces that are read from the file as they are used."""

    training: Iterable[tuple[Rows, Minibatches]]
    validation: Iterable[Rows]


class Runner(RolloutRunner):
    """All ranks shuffle alike, and each takes its share of every minibatch."""

    def __init__(self, stepper: Stepper, model: "Model") -> None:
        super().__init__(stepper, model, model.config.nsteps)
        self.steps_per_update, self._gradient_steps = self.steps_per_update or None, 0
        seed, trains = model.ranks.broadcast(model.seed), model.ranks.gather(model.ranks.weight > 0)
        self.demonstrations = self.parts["demonstrations"] = RunDemonstrations.required(stepper, self.config)
        self._order = self.parts["order"] = RandomStream(seed, "epochs", 0)
        self._place, self._sharers = sum(trains[: model.ranks.rank]) % sum(trains), sum(trains)
        self._rows_at_once = max(1, _BYTES_AT_ONCE // observation_bytes(stepper.spaces))
        if summary := self.demonstrations.summary:
            self.training_rows, self.validation_rows, held_out = self._split(generator(seed, "validation"))
            self.summary_lines = [*summary, f"  held out: {held_out}"]

    def run(self, progress: Progress) -> Batch:
        """Play any `nsteps`, only to score the clone, and shuffle the next epochs."""
        config, model, rows = self.config, self.model, self.training_rows
        if model.observation_normalizer is not None and not self._order.state():
            pieces = np.array_split(rows, math.ceil(len(rows) / self._rows_at_once))
            model.observation_normalizer.fix(self._read(piece).inputs.observations for piece in pieces)
        for _ in self.actor.play(config.nsteps):
            pass
        count = math.ceil(len(rows) / config.batch_size)
        epochs = math.ceil(config.gradient_steps / count)
        order = shuffled_minibatches(np.ones((1, len(rows)), bool), count, epochs, self._order.next())
        self._gradient_steps = count * epochs
        return Batch(self._own_share(order), self._pieces(self.validation_rows))

    def take_counts(self) -> Counts:
        return Counts(self._gradient_steps) if self.config.is_offline else super().take_counts()

    def _split(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, str]:
        """Hold out whole episodes. Neighbouring steps are so alike as to hide overfitting."""
        steps, share = self.demonstrations.steps, self.config.validation_share
        if len(steps) < 2:
            raise UsageError("Cloning needs a step to learn from and one to validate on. Give more demonstrations.")
        units = steps.episodes if steps.episodes > 1 else len(steps)
        count = min(max(1, round(share * units)), units - 1)
        if steps.episodes > 1:
            is_held = np.repeat(random.permutation(units) < count, np.diff(steps.starts))
            what = f"{count:,} of the episodes"
        else:
            is_held, what = np.arange(units) >= units - count, f"the last {count:,} steps of the only episode"
        return np.flatnonzero(~is_held), np.flatnonzero(is_held), what

    def _own_share(self, order: Minibatches) -> Iterator[tuple[Rows, Minibatches]]:
        padding = (0, 0), (0, -order.rows.shape[1] % self._sharers)
        rows, weights = (np.pad(table, padding)[:, self._place :: self._sharers] for table in order)
        steps = max(1, self._rows_at_once // rows.shape[1])
        for span in itertools.starmap(slice, itertools.pairwise(range(0, len(rows) + steps, steps))):
            places = np.arange(rows[span].size, dtype=np.int32).reshape(rows[span].shape)
            yield self._read(self.training_rows[rows[span].ravel()]), Minibatches(places, weights[span])

    def _pieces(self, rows: np.ndarray) -> Iterator[Rows]:
        own = rows[self._place :: self._sharers]
        for start in range(0, len(own), self._rows_at_once):
            yield self._read(own[start : start + self._rows_at_once])

    def _read(self, rows: np.ndarray) -> Rows:
        inputs = self.demonstrations.steps.inputs(rows)
        masks = inputs.action_masks if self.config.action_masks else None
        return Rows(inputs._replace(action_masks=masks), self.demonstrations.steps.actions[rows])


@dataclasses.dataclass
class _EarlyStopping:
    theta: np.ndarray | None = None  # the latest weights, which may not be the best
    best_loss: float = math.inf
    last_improvement: float = math.inf  # the loss at the latest improvement that counted
    updates_since: int = 0

    def state(self) -> dict[str, Tree]:
        return dict(vars(self))

    def restore(self, state: dict[str, Tree]) -> None:
        vars(self).update(state)


class Model(PolicyModel[Config]):
    """θ is always the best so far on the held-out episodes, so every checkpoint has the best."""

    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._stopping = self.parts["search"] = _EarlyStopping()
        self._descent = self.make_descent("optimizer", lambda theta, rows, settings: self.loss(theta, rows), Adam())
        self._neglogp = self.row_function(lambda *rows: self.loss(self._present_theta(), Rows(*rows))["neglogp"])

    def loss(self, theta: Tensor, rows: Rows) -> dict[str, Tensor]:
        """−log π(a | s) − ent_coef·H for each row, with its terms."""
        distribution = self.forward(theta, rows.inputs).distribution
        neglogp, entropy = clipped_neglogp(distribution, rows.actions, self.spaces.action_box), distribution.entropy()
        return {"loss": neglogp - self.config.ent_coef * entropy, "neglogp": neglogp, "policy_entropy": entropy}

    @property
    def has_converged(self) -> bool:
        """Whether `patience` has run out."""
        return 0 < self.config.patience <= self._stopping.updates_since

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Train, validate, and keep the new weights if they are best. Returns columns to log."""
        stopping, best, rate = self._stopping, self.theta, self.rates_at(progress)["lr"]
        theta, all_means, steps = best if stopping.theta is None else stopping.theta, [], []
        for rows, minibatches in batch.training:
            theta, means = self._descent.run(theta, rows, minibatches, rate)
            all_means.append([means["neglogp"], means["policy_entropy"]])
            steps.append(len(minibatches.rows))
        try:
            self.theta = theta
            losses = [np.zeros(0), *(self._neglogp(*rows) for rows in batch.validation)]
        finally:
            self.theta = best
        loss = float(self.ranks.moments(np.concatenate(losses)).mean)  # type: ignore[arg-type]

        stopping.theta, stopping.updates_since = theta, stopping.updates_since + 1
        if loss < stopping.best_loss:
            self.theta, stopping.best_loss = theta, loss
        if loss < stopping.last_improvement - self.config.min_improvement:
            stopping.last_improvement, stopping.updates_since = loss, 0
        neglogp, entropy = np.average(all_means, axis=0, weights=steps).tolist()
        columns = {"loss/neglogp": neglogp, "loss/policy_entropy": entropy}
        return columns | {"validation/loss": loss, "validation/best_loss": stopping.best_loss}


def fit(network: NetworkLike, env: EnvLike | None, **settings: Any) -> Model:
    """Clone `demonstrations`. `env` may be None. `settings` are the fields of `Config` and the network's options."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take epochs until the likelihood of the held-out episodes has stopped rising."""
    for progress in run.updates(model, runner):
        run.record(model.update(runner.run(progress), progress))
        if model.has_converged:
            logger.get_current().log(f"No improvement in {run.config.patience} updates, so the run ends.")
            run.finish_early()
