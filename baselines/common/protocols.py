"""The one shape of every algorithm: what a run asks of a Model and of a Runner."""

from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from baselines.common.environments import Wrapping
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts
from baselines.common.vec_env.vec_env import VecEnv

__all__ = ["Model", "Progress", "Runner", "Stateful"]


class Progress(NamedTuple):
    """Where a run stands at the start of an update. It is the same on all ranks."""

    update: int  # from 1
    remaining: float  # the share of the budget that is left: 1 at the first update, and never 0
    env_steps: int  # over all ranks


class Stateful(Protocol):
    """Anything that a checkpoint can hold."""

    def state(self) -> Tree:
        """Arrays and plain values, nested in dicts and lists. The arrays are never written to afterwards."""

    def restore(self, state: Tree) -> None:
        """Take back what `state` gave."""


class SecondNetwork(Stateful, Protocol):
    """What a Model and a run ask of a `Learner`."""

    theta: np.ndarray

    def restore_weights(self, state: Tree) -> None:
        """Take the weights out of what `state` gave."""

    def take_columns(self) -> dict[str, float]:
        """What to log of the updates since the last call."""


class Model(Stateful, Protocol):
    """One policy or a team of them. `PolicyModel` has everything but the update.

    If it has `second_networks`, a dict of `SecondNetwork`s, their columns are logged after each update.
    """

    spaces: Spaces
    ranks: Ranks
    seed: int
    engine: Engine
    layout: Layout
    theta: np.ndarray  # all weights as one vector, laid out by `layout`
    state_size: int  # of the recurrent state; 0 for none
    env_record: object  # the id or name of what it was trained on
    wrapping: Wrapping  # the wrappers that it was trained in, with their statistics

    @property
    def config(self) -> RunConfig:
        """The settings that it was built with."""

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        """For `sample_actions`. Without a generator it is zero, which gives the most likely actions."""

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[Tree, np.ndarray | None]:
        """Actions, and the next recurrent states. This is the hot path, so it checks nothing."""

    def update(self, batch: Tree, progress: Progress) -> Tree:
        """Learn from a batch. The result is the columns to log, or for a batch from a replay, its TD errors."""

    def start_training(self, venv: VecEnv) -> None:
        """Called on every rank with the training environments, before any checkpoint is restored."""

    def finish_update(self) -> None:
        """Called on every rank after each update."""

    def finish_training(self) -> None:
        """Called when a run ends, however it ends. A model that started threads stops them here."""

    def restore_weights(self, state: Tree) -> None:
        """Take a checkpoint's weights and normalisation statistics, and leave the optimisers as they are."""

    def close(self) -> None:
        """Free the session."""


@runtime_checkable
class Runner(Stateful, Protocol):
    """Turns experience into what its Model learns from, and counts that experience.

    The default loop calls its `run(progress)` for each batch. If it has `summary_lines`, they are printed as the run
    starts. `continues_episodes = True` says that its state holds the episodes in progress, so that a resume does not
    restart them.
    """

    @property
    def steps_per_update(self) -> int | None:
        """This rank's environment steps in each update, or None where that varies."""

    def take_counts(self) -> Counts:
        """The steps and episodes since the last call, from which the run keeps its budget and logs."""


@runtime_checkable
class KeepsFiles(Protocol):
    """A Runner that has files of its own on each rank, beside the checkpoints.

    It may also have `mark_files()`, which is called after each update. After a signal, `save_files` should write
    what there was at that call.
    """

    def begin(self, folder: Path | None) -> list[str]:
        """Called once the environments are reset, with the folder of a resumed run. Returns lines for the summary."""

    def save_files(self, folder: Path, whole: bool) -> None:
        """Called with each checkpoint. Without `whole`, it may write only what has changed."""
