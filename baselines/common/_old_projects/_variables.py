"""The caller's variables: as one flat vector, and in files."""

import math
import os
import pickle
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from baselines.common import logger
from baselines.common._checkpoints.original import read_variables
from baselines.common._old_projects._sessions import Session, get_session
from baselines.common._system.archives import MAX_BYTES
from baselines.common._system.files import make_folder_for, replacing
from baselines.common._system.old_names import OWN_VARIABLES
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import Tensor, tf

Variable: TypeAlias = Any
PathLike: TypeAlias = str | os.PathLike[str]

_MODEL_SCOPES = ("ppo2_model", "a2c_model", "acktr_model", "deepq")  # where the original's models had their variables


def var_shape(x: Tensor) -> list[int]:
    """The shape, which must be known in full."""
    if not x.shape.is_fully_defined():
        raise UsageError(f"The shape of {x.name} is known only as {x.shape}. Use tf.shape.")
    return x.shape.as_list()


def intprod(x: Iterable[int]) -> int:
    """The product, as an int."""
    return int(math.prod(x))


def numel(x: Tensor) -> int:
    """The number of entries."""
    return intprod(var_shape(x))


def layout_of(variables: Sequence[Variable]) -> Layout:
    """Where the variables lie in a flat vector, in the order given."""
    return Layout({str(index): tuple(var_shape(variable)) for index, variable in enumerate(variables)})


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """Tensors end to end, as one vector."""
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def flatgrad(loss: Tensor, var_list: Sequence[Variable], clip_norm: float | None = None) -> Tensor:
    """The gradient as one vector, with zeros for what the loss does not reach. `clip_norm` clips each tensor alone."""
    gradients = tf.gradients(loss, list(var_list), unconnected_gradients="zero")
    dense = map(tf.convert_to_tensor, gradients)
    return joined(each if clip_norm is None else tf.clip_by_norm(each, clip_norm) for each in dense)


class GetFlat:
    """Called, it gives the variables' values as one vector."""

    def __init__(self, var_list: Sequence[Variable]) -> None:
        self.op = joined(var_list)

    def __call__(self) -> np.ndarray:
        return get_session().run(self.op)


class SetFromFlat:
    """Called with a vector such as `GetFlat` gives, it sets the variables."""

    def __init__(self, var_list: Sequence[Variable], dtype: object = np.float32) -> None:
        layout = layout_of(var_list)
        self.theta = tf.compat.v1.placeholder(dtype, [layout.size])
        self.op = tf.group(*map(tf.compat.v1.assign, var_list, layout.tensors(self.theta).values()))

    def __call__(self, theta: np.ndarray) -> None:
        get_session().run(self.op, {self.theta: theta})


def display_var_info(vars: Iterable[Variable]) -> None:
    """Log the size of each variable but Adam's, and their total."""
    own = [each for each in vars if not any(mark in each.name for mark in ("/Adam", "beta1_power", "beta2_power"))]
    for variable in own:
        logger.get_current().log(f"{variable.name:<55} {numel(variable):>11,} {var_shape(variable)}")
    logger.get_current().log(f"{sum(map(numel, own)):,} parameters in all")


def _chosen(session: Session, variables: Sequence[Variable] | None = None) -> list[Variable]:
    chosen = list(variables or session.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES))
    if not chosen:
        raise UsageError(f"The session's graph has no variables. {OWN_VARIABLES}")
    if not variables:
        _warn_beside_a_model()
    return chosen


def _warn_beside_a_model() -> None:
    if Engine.any_is_open():
        warnings.warn(OWN_VARIABLES, stacklevel=1)  # from one place, so that Python shows it once


def unless_of_a_model(variables: list[Variable], scope: str | None) -> list[Variable]:
    """Check what a search of the default graph found, since copying or saving an empty list silently does nothing."""
    if not variables and scope and scope.startswith(_MODEL_SCOPES):
        raise UsageError(f"The default graph has no variables in {scope!r}. {OWN_VARIABLES}")
    if not variables:
        _warn_beside_a_model()
    return variables


def _saver(session: Session) -> Any:
    with session.graph.as_default():
        return tf.compat.v1.train.Saver(_chosen(session))


def save_state(fname: PathLike, sess: Session = None) -> None:
    """Write all variables with a Saver. `fname` is the prefix of its files."""
    session, path = sess or get_session(), Path(fname).expanduser()
    saver = _saver(session)
    make_folder_for(path)
    saver.save(session, str(path))


def load_state(fname: PathLike, sess: Session = None) -> None:
    """Read what `save_state` wrote."""
    session = sess or get_session()
    _saver(session).restore(session, str(Path(fname).expanduser()))


def save_variables(save_path: PathLike, variables: Sequence[Variable] | None = None, sess: Session = None) -> None:
    """Write a dict of arrays by the variables' names, which `joblib.load` reads too. By default it has them all."""
    session = sess or get_session()
    values = session.run({variable.name: variable for variable in _chosen(session, variables)})
    with replacing(Path(save_path).expanduser()) as file:
        pickle.dump({name: np.asarray(value) for name, value in values.items()}, file, protocol=4)


def load_variables(load_path: PathLike, variables: Sequence[Variable] | None = None, sess: Session = None) -> None:
    """Read such a dict, or an older list in the variables' order. Nothing in the file is run."""
    session = sess or get_session()
    chosen = _chosen(session, variables)
    names = [variable.name.removesuffix(":0") for variable in chosen]
    saved = read_variables(Path(load_path).expanduser(), MAX_BYTES)
    if isinstance(saved, list):
        if len(saved) != len(names):
            raise UsageError(f"{load_path} lists {len(saved)} arrays, and there are {len(names)} variables to set.")
        saved = dict(zip(names, saved, strict=True))
    for name, variable in zip(names, chosen, strict=True):
        if name not in saved:
            raise UsageError(f"{load_path} has no {name}. Pass only the variables that it has.")
        if list(saved[name].shape) != var_shape(variable):
            raise UsageError(f"{name} is shaped {saved[name].shape} in {load_path}, and {variable.shape} here.")
    for name, variable in zip(names, chosen, strict=True):
        # This adds nothing to a graph that may be finalised. Initialisers can share an input, so each runs alone.
        session.run(variable.initializer, {variable.initializer.inputs[1]: saved[name]})
