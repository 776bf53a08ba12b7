"""Demonstrations as minibatches, and some play to score the clone by."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import optree

from baselines.common._system.random_streams import RandomStream, generator
from baselines.common.demonstrations import RunDemonstrations
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.minibatches import Minibatches, shuffled_minibatches
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper

if TYPE_CHECKING:
    from baselines.bc.model import Model

__all__ = ["Runner"]

_BYTES_AT_ONCE = 1 << 26  # of observations


class Rows(NamedTuple):
    """Demonstrated steps."""

    inputs: Inputs
    actions: np.ndarray


class Lesson(NamedTuple):
    """This rank's part of one update, in pieces that are read as they are taken."""

    training: Iterable[tuple[Rows, Minibatches]]
    validation: Iterable[Rows]


class Runner:
    """All ranks shuffle alike, and each takes its share of every minibatch."""

    def __init__(self, stepper: Stepper, model: "Model") -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.actor, self.take_counts = Actor(stepper, model), stepper.take_counts
        self.steps_per_update = self.config.nsteps * stepper.num_envs
        self.demonstrations = RunDemonstrations.required(stepper, self.config)
        seed, trains = model.ranks.broadcast(model.seed), model.ranks.gather(model.ranks.weight > 0)
        self._order = RandomStream(seed, "epochs", 0)
        self._place, self._sharers = sum(trains[: model.ranks.rank]) % sum(trains), sum(trains)
        self.summary_lines = self.demonstrations.summary
        if self.summary_lines:
            self.training_rows, self.validation_rows, held_out = self._split(generator(seed, "validation"))
            self.summary_lines = [*self.summary_lines, f"  held out: {held_out}"]
        row_bytes = sum(part.nbytes for part in optree.tree_leaves(stepper.spaces.blank_observations()))
        self._rows_at_once = max(1, _BYTES_AT_ONCE // row_bytes)

    def run(self, progress: Progress) -> Lesson:
        """Let the clone play, which teaches it nothing, and deal the next epochs."""
        config, model, rows = self.config, self.model, self.training_rows
        if model.observation_normalizer is not None and not self._order.state():
            # Every rank merges as often, though the last piece may have no rows for some.
            for piece in np.array_split(rows, math.ceil(len(rows) / self._rows_at_once)):
                for own in self._pieces(piece):
                    model.observation_normalizer.observe(own.inputs.observations)
                model.observation_normalizer.merge(model.ranks)
        for _ in self.actor.play(config.nsteps):
            pass
        count = math.ceil(len(rows) / config.batch_size)
        epochs = math.ceil(config.gradient_steps / count)
        dealt = shuffled_minibatches(np.ones((1, len(rows)), bool), count, epochs, self._order.next())
        return Lesson(self._own_share(dealt), self._pieces(self.validation_rows))

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it."""
        streams = {"random": self.actor.random.state(), "order": self._order.state()}
        return streams | {"demonstrations": self.demonstrations.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.demonstrations.restore(state["demonstrations"])
        self.actor.random.restore(state["random"])
        self._order.restore(state["order"])

    def _split(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, str]:
        """Neighbouring steps are nearly copies, so rows that were held out singly would hide overfitting."""
        shown, share = self.demonstrations.steps, self.config.validation_share
        if len(shown) < 2:
            raise UsageError("Cloning needs a step to learn from and one to validate on. Give more demonstrations.")
        units = shown.episodes if shown.episodes > 1 else len(shown)
        count = min(max(1, round(share * units)), units - 1)
        if shown.episodes > 1:
            is_held = np.repeat(random.permutation(units) < count, np.diff(shown.starts))
            what = f"{count:,} of the episodes"
        else:
            is_held, what = np.arange(units) >= units - count, f"the last {count:,} steps of the only episode"
        return np.flatnonzero(~is_held), np.flatnonzero(is_held), what

    def _own_share(self, dealt: Minibatches) -> Iterator[tuple[Rows, Minibatches]]:
        padding = (0, 0), (0, -dealt.rows.shape[1] % self._sharers)
        rows, weights = (np.pad(table, padding)[:, self._place :: self._sharers] for table in dealt)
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
