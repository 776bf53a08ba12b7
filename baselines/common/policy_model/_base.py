"""What makes a Model, of one policy or of a team, an ordinary object: it is saved, copied, pickled and shown."""

import abc
import contextlib
import contextvars
import copy
import dataclasses
import functools
import os
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import numpy as np

from baselines.common import logger
from baselines.common._checkpoints.archive import write_checkpoint
from baselines.common._checkpoints.differences import differences_from
from baselines.common._checkpoints.weights import read_weights, spaces_record
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.records import as_json, settings_record, shown
from baselines.common._system.archives import blaming_file
from baselines.common._system.old_names import refuse_old_constructor
from baselines.common.environments import Wrapping
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.math_util import Tree
from baselines.common.policy_model._normalization import wrapping_in
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig, Saveable
from baselines.common.spaces import Spaces

if TYPE_CHECKING:
    import pandas

# Live objects that served one run. They may hold files, processes or the model itself.
_OF_THE_RUN: dict[str, Any] = {"callbacks": (), "eval_env": None, "comm": None, "load_path": None}
_OF_THE_ENVIRONMENT: dict[str, Any] = {"env_kwargs": {}, "wrappers": ()}
_is_pickling = contextvars.ContextVar("is_pickling", default=False)


class ModelBase(abc.ABC):
    """A session cannot be copied, so a copy is constructed as the original was, and then given its state."""

    config: Any
    layout: Layout
    had_action_masks = False  # in training, so that `predict` and an export ask for them
    _read_history: Callable[[], "pandas.DataFrame"] | None = None  # which a run sets
    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *arguments: object, **options: object) -> Self:
        refuse_old_constructor(cls, options)
        model = super().__new__(cls)
        model._arguments = arguments, options  # a subclass's constructor may take others than ours
        return model

    def __init__(self, spaces: Spaces, config: RunConfig, ranks: Ranks | None) -> None:
        self.spaces, self.config, self.ranks, self.seed = spaces, config, ranks or Ranks(), config.seed or 0
        self.env_record: object = None
        self.wrapping = Wrapping()
        self.identity: dict[str, Tree] = {  # what `load` needs to build this model again
            "algorithm": algorithm_name(self),
            "settings": settings_record(config),
            "spaces": spaces_record(spaces),
        }

    def state(self) -> dict[str, Tree]:
        """A checkpoint's content."""
        masks = {"had_action_masks": True} if self.had_action_masks else {}
        return self.identity | {"env": self.env_record, "wrapping": self.wrapping.state()} | masks

    @functools.cached_property  # and not a property, which would refuse a subclass's own attribute of this name
    def history(self) -> "pandas.DataFrame":
        """The rows that this model's run has logged. Read it once `fit` has returned."""
        if self._read_history is None:
            raise UsageError(
                "This model was loaded or copied, so it has no history. Use logger.read_csv on progress.csv."
            )
        return self._read_history()

    @abc.abstractmethod
    def restore(self, state: dict[str, Tree]) -> None:
        """Take everything from a checkpoint."""

    def restore_weights(self, state: dict[str, Tree]) -> None:
        """Take a checkpoint's weights and normalisation statistics, and leave the optimisers as they are."""
        self.had_action_masks = bool(state.get("had_action_masks"))

    def restore_alone(self, state: dict[str, Tree]) -> None:
        """`restore`, for a new model that has no environment."""
        self.env_record, self.wrapping = state["env"], wrapping_in(state)
        self.restore(state)

    @abc.abstractmethod
    def close(self) -> None:
        """Free the session."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to exactly this path."""
        write_checkpoint(path, self.state())

    def load(self, path: str | os.PathLike[str] | Saveable) -> None:
        """Take the weights and normalisation statistics of a checkpoint, or of another model."""
        checkpoint, own = read_weights(path), self.state()
        with blaming_file(path):
            self.restore_weights(checkpoint)
            differences = differences_from(checkpoint, own)
        if differences and not self.config.as_original:
            self.restore_weights(own)
            raise UsageError(f"{' '.join(differences)} To accept that, call fit with load_path and wrappers.")
        for difference in differences:
            logger.get_current().log(f"Warning: {difference}", level=logger.WARN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if "layout" not in vars(self):  # a traceback may show one whose constructor failed
            return object.__repr__(self)
        options = ", ".join(f"{name}={shown(value)}" for name, value in as_json(self.config.network_kwargs).items())
        network = shown(as_json(self.config.network)) if self.layout.size else None
        parts = [f"agents {', '.join(self.spaces.agents)}"] if self.spaces.agents else []
        parts = parts or [f"{_briefly(self.spaces.observation)} -> {_briefly(self.spaces.action)}"]
        parts += [*([f"{network}({options})"] if network else []), f"{self.layout.size:,} parameters"]
        task = f" for {shown(self.env_record)}" if self.env_record else ""
        return f"<{self.identity['algorithm']} {type(self).__name__}{task}: {'; '.join(parts)}>"

    def __deepcopy__(self, memo: object = None) -> Self:
        return _constructed(*self._recipe(_OF_THE_RUN, self.ranks))

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Callable[[bytes], "ModelBase"], tuple[bytes]]:
        # Plain pickle takes no lambda and no local class, and schedules, networks and subclasses often are those.
        # In self-play the environment's settings hold earlier models, whose own hold earlier ones, or this one again.
        if not _is_pickling.get():
            token = _is_pickling.set(True)
            try:
                with contextlib.suppress(Exception):  # an object's own pickling may raise anything
                    return _unpickled, (cloudpickle.dumps(self._recipe(_OF_THE_RUN, Ranks())),)
            finally:
                _is_pickling.reset(token)
        return _unpickled, (cloudpickle.dumps(self._recipe(_OF_THE_RUN | _OF_THE_ENVIRONMENT, Ranks())),)

    def _members(self) -> Sequence["ModelBase"]:
        """This model, and those that it is made of."""
        return [self]

    def _recipe(self, left_out: dict[str, Any], ranks: Ranks) -> tuple[Any, ...]:
        """The arguments of `_constructed`."""

        def portable(value: object) -> object:
            if isinstance(value, RunConfig):
                return dataclasses.replace(value, **left_out)
            return ranks if isinstance(value, Ranks) else value

        arguments, options = self._arguments
        call = [*map(portable, arguments)], {name: portable(value) for name, value in options.items()}
        data = [{name: value for name, value in vars(each).items() if _is_data(value)} for each in self._members()]
        return type(self), *call, portable(self.config), *copy.deepcopy((data, self.state()))


def _constructed(
    kind: Callable[..., Any], arguments: list[object], options: Tree, config: RunConfig, data: Tree, state: Tree
) -> Any:
    model = kind(*arguments, **options)
    model.config = config
    for member, attributes in zip(model._members(), data, strict=True):
        vars(member).update(attributes)
    model.restore_alone(state)
    return model


def _unpickled(recipe: bytes) -> ModelBase:
    return _constructed(*pickle.loads(recipe))


def _is_data(value: object) -> bool:
    """Whether an attribute belongs to no graph, so that a copy can take it as it is."""
    if isinstance(value, dict):
        return all(map(_is_data, value.values()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_data, value))
    return value is None or isinstance(value, int | float | str | np.ndarray | np.generic | np.random.Generator)


def _briefly(space: Any) -> str:
    """A Box's own text has all its bounds, which can fill pages."""
    text = " ".join(str(space).split())
    return text if len(text) <= 60 else f"{type(space).__name__}{space.shape or f' of {len(space)} parts'}"
