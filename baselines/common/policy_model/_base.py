"""What a run, a checkpoint and an evaluation ask of a model, whether it is one policy or a team of them."""

import abc
import os
from typing import Any, Generic, Self

import numpy as np

from baselines.common._checkpoints.archive import write_checkpoint
from baselines.common._checkpoints.weights import read_weights, spaces_record
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.records import settings_record
from baselines.common._resolution.settings import ConfigType
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine
from baselines.common.policies import Inputs
from baselines.common.policy_model._normalization import WrapperNormalizer
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces


class BaseModel(abc.ABC, Generic[ConfigType]):
    engine: Engine
    layout: Layout
    state_size = 0  # of the recurrent state

    def __init__(self, spaces: Spaces, config: ConfigType, ranks: Ranks | None = None) -> None:
        self.spaces, self.config, self.ranks, self.seed = spaces, config, ranks or Ranks(), config.seed or 0
        self.wrapper_normalizer: WrapperNormalizer | None = None
        self.env_record: Any = None  # the id or name of what it was trained on
        self._identity: dict[str, Any] = {
            "algorithm": algorithm_name(self),
            "settings": settings_record(config),
            "spaces": spaces_record(spaces),
        }

    @property
    @abc.abstractmethod
    def theta(self) -> np.ndarray:
        """All weights as one vector, laid out by `layout`. Assign a new one to change them."""

    @theta.setter
    @abc.abstractmethod
    def theta(self, theta: np.ndarray) -> None: ...

    @abc.abstractmethod
    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        """For `sample_actions`. Without a generator it is zero, which gives the most likely actions."""

    @abc.abstractmethod
    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """Actions, and the next recurrent states. This is the hot path, so it checks nothing."""

    @abc.abstractmethod
    def restore(self, state: dict[str, Any]) -> None:
        """Take everything from a checkpoint."""

    @abc.abstractmethod
    def restore_weights(self, state: dict[str, Any]) -> None:
        """Take its weights and normalisation statistics, and leave the optimisers as they are."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def state(self) -> dict[str, Any]:
        """A checkpoint's content, to which a subclass adds "model"."""
        return self._identity | {"env": self.env_record}

    def start_training(self, venv: Any) -> None:
        """Collective. Called with the training environments, before any checkpoint is restored."""

    def finish_update(self) -> None:
        """Collective. Called after each update."""

    def finish_training(self) -> None:
        """Called when a run ends, however it ends. A model that started threads stops them here."""

    @property
    def recurrent(self) -> bool:
        return self.state_size > 0

    @property
    def initial_state(self) -> np.ndarray | None:
        """Zeros for each training environment, or None for a network without memory."""
        return np.zeros((self.config.num_env or 1, self.state_size), np.float32) if self.recurrent else None

    def parameters(self) -> dict[str, np.ndarray]:
        return self.layout.arrays(self.theta.copy())

    def save(self, path: str | os.PathLike[str]) -> None:
        write_checkpoint(path, self.state())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take the weights and normalisation statistics of a checkpoint."""
        self.restore_weights(read_weights(path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
