"""Saving, loading, copying, pickling and printing a Model."""

import abc
import contextlib
import contextvars
import copy
import dataclasses
import functools
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import numpy as np

from baselines.common import logger
from baselines.common._checkpoints import (
    differences_from,
    read_checkpoint,
    read_weights,
    space_mismatch,
    spaces_from_record,
    spaces_record,
    tensor_mismatch,
    write_checkpoint,
)
from baselines.common._files import reporting_damage
from baselines.common._records import (
    NETWORKS,
    SavedRun,
    as_json,
    missing_object,
    same_record,
    settings_record,
    shown,
    types_record,
)
from baselines.common._resolution import algorithm_name, find_algorithm, resolve
from baselines.common.environments import Wrapping, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.graph import Layout, holding
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.policy_model._normalization import wrapping_in
from baselines.common.protocols import Model
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig, Saveable, Sb3Settings
from baselines.common.settings.fields import field_names
from baselines.common.spaces import Spaces
from baselines.common.vec_env.vec_env import VecEnv

if TYPE_CHECKING:
    import pandas

# Live objects that served one run. They may hold files, processes or the model itself.
_OF_THE_RUN: dict[str, Any] = {"callbacks": (), "eval_env": None, "comm": None, "load_path": None}
_OF_THE_ENVIRONMENT: dict[str, Any] = {"env_kwargs": {}, "wrappers": ()}
_FLAGS = "had_action_masks", "keeps_to_data"
_is_pickling = contextvars.ContextVar("is_pickling", default=False)


class ModelBase(abc.ABC):
    """A session cannot be copied, so a copy is constructed anew and then given the state."""

    config: Any
    layout: Layout
    theta: np.ndarray
    had_action_masks = False  # in training, so that `predict` and an export ask for them
    keeps_to_data = False  # whether its actions are those of a log, which an environment's may be wider than
    _read_history: Callable[[], "pandas.DataFrame"] | None = None  # which a run sets
    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *arguments: object, **options: object) -> Self:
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
            **types_record(config),
        }

    def state(self) -> dict[str, Tree]:
        """A checkpoint's content."""
        flags = {name: True for name in _FLAGS if getattr(self, name)}
        return self.identity | {"env": self.env_record, "wrapping": self.wrapping.state()} | flags

    @functools.cached_property  # unlike a property, it lets a subclass have its own `history`
    def history(self) -> "pandas.DataFrame":
        """The rows that this model's run has logged. Read it once `fit` has returned."""
        if self._read_history is None:
            raise UsageError("A loaded or copied model has no history. Read its progress.csv.")
        return self._read_history()

    @abc.abstractmethod
    def restore(self, state: dict[str, Tree]) -> None:
        """Take everything from a checkpoint."""

    def restore_weights(self, state: dict[str, Tree]) -> None:
        """Take a checkpoint's weights and normalisation statistics, but not its optimisers."""
        vars(self).update({name: bool(state.get(name)) for name in _FLAGS})

    def restore_alone(self, state: dict[str, Tree]) -> None:
        """`restore`, for a new model that has no environment."""
        self.env_record, self.wrapping = state["env"], wrapping_in(state)
        self.restore(state)

    @abc.abstractmethod
    def close(self) -> None:
        """Free the session."""

    def parameters(self) -> dict[str, np.ndarray]:
        """A copy of the weights, by name. In a team, each name starts with its agent's."""
        return self.layout.arrays(self.theta.copy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to exactly this path."""
        write_checkpoint(path, self.state())

    def load(self, path: str | os.PathLike[str] | Saveable | Mapping[str, np.ndarray], **reading: Any) -> None:
        """Take the weights and normalisation statistics of a checkpoint or a model, or what `parameters` gave.

        `reading` is `vecnormalize_path` and `channels_first`, for a model of Stable-Baselines3.
        """
        if isinstance(path, Mapping):
            if cause := tensor_mismatch(path, self.layout.shapes):
                raise UsageError(f"These parameters do not fit this model: {cause.replace('the file', 'them')}.")
            self.theta = self.layout.flatten(path)
            return
        checkpoint, own = read_weights(path, Sb3Settings(**reading)), self.state()
        with reporting_damage(path):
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
        # Schedules, networks and subclasses are often lambdas or local classes, hence cloudpickle.
        # In self-play the environment's settings hold other models, so nested ones leave them out.
        if not _is_pickling.get():
            with holding(_is_pickling, True), contextlib.suppress(Exception):  # an object's pickling may raise anything
                return _unpickled, (cloudpickle.dumps(self._recipe(_OF_THE_RUN, Ranks())),)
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


def load(
    path: str | os.PathLike[str], *, network: NetworkLike = None, alg: str | ModuleType | None = None, **settings: Any
) -> Any:
    """The model in a checkpoint, a run directory or a file of Stable-Baselines3, ready for `predict`.

    A checkpoint stores only the name of a custom network or algorithm, so register or pass those.
    `settings` replace the saved ones.
    """
    reading = {name: settings.pop(name) for name in field_names(Sb3Settings) if name in settings}
    checkpoint = read_weights(path, Sb3Settings(**reading))
    if "original" in checkpoint:
        raise UsageError(
            f"{path} was written by the original Baselines, and records no spaces. "
            "Load it with fit(network, env, total_timesteps=0, load_path=...), and save that model."
        )
    with reporting_damage(path):
        return _rebuilt(checkpoint, path, network, alg, settings)


def load_for(
    model: Model, venv: VecEnv, path: str | os.PathLike[str], alg: str, known: Mapping[str, Any] | None = None
) -> Any:
    """Load a frozen model of `alg` for use in `model`'s training. Every rank must call it.

    Custom networks, which a checkpoint only names, are taken from `model`'s settings or `known`.
    """
    checkpoint, config = model.ranks.from_first(lambda: read_checkpoint(path)), model.config
    with reporting_damage(path):
        if checkpoint["algorithm"] != alg:
            raise UsageError(f"{path} was saved by {checkpoint['algorithm']}, not by {alg}.")
        if mismatch := space_mismatch(spaces_from_record(checkpoint["spaces"]), model.spaces, "the file"):
            raise UsageError(f"{path} does not suit this environment: {mismatch}.")
        saved = checkpoint["settings"] | checkpoint["settings"]["network_kwargs"]
        networks = {name: getattr(config, name, None) for name in ("network", "value_network")}
        given = networks | config.network_kwargs | dict(known or {})
        names = {*networks, *saved["network_kwargs"]} & given.keys() & saved.keys()
        same = {name: given[name] for name in names if same_record(as_json(given[name]), saved[name])}
        frozen = _rebuilt(checkpoint, path, same.pop("network", None), None, same, model.ranks)
    if ("obs_rms" in frozen.wrapping.statistics) != ("observations" in wrapper_normalizes(venv)):
        raise UsageError(
            f"Only one of {path} and this run is inside VecNormalize or NormalizeObservation. "
            "Train both in the same way, or use normalize_observations."
        )
    return frozen


def _rebuilt(
    checkpoint: dict[str, Any],
    path: object,
    network: NetworkLike,
    alg: str | ModuleType | None,
    settings: dict[str, Any],
    ranks: Ranks | None = None,
) -> Any:
    saved = SavedRun.of(checkpoint, path)
    saved.require(saved.gaps({"alg": alg}, ["alg"]))
    algorithm = find_algorithm(alg or saved.alg)
    fields = field_names(algorithm.Config)
    given = {"preset": "none", "device": "auto"} | ({} if network is None else {"network": network}) | settings
    # Only the networks are needed to act. Schedules and wrappers may be missing.
    optional = {*fields} - {*NETWORKS, "network_kwargs"}
    recalled = saved.recall(algorithm.Config, given, fields, optional)
    config = resolve(algorithm.Config, network, None, given, recalled)
    model = algorithm.Model(spaces_from_record(checkpoint["spaces"]), config, ranks)
    # Keep the names of what is missing, and the preset, for evaluation, exports and new checkpoints.
    only_named = {name: value for name, value in saved.settings.items() if missing_object(value) or name == "preset"}
    model.identity["settings"] |= {name: only_named[name] for name in only_named.keys() & optional - settings.keys()}
    model.restore_alone(checkpoint)
    return model
