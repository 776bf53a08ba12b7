"""Arrays that stay in the session, where graphs change them in place."""

import numpy as np
import optree

from baselines.common.graph.engine import Engine, read_only
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree

__all__: list[str] = []


def _without_int32(arrays: Tree) -> Tree:
    """TensorFlow keeps an int32 variable on the host, where a step that is compiled for a GPU cannot read it."""
    return optree.tree_map(lambda array: array.astype(np.int64) if array.dtype == np.int32 else array, arrays)


class Resident:
    """A tree of arrays, fetched only when it is asked for. What it has given out never changes."""

    def __init__(self, engine: Engine, arrays: Tree, *, any_rows: bool = False) -> None:
        self._arrays, self._dtypes = arrays, optree.tree_map(lambda array: array.dtype, arrays)
        self._variables, self._assign = engine.variables(_without_int32(arrays), any_rows=any_rows)
        self._fetch = engine.function(self.read)

    def read(self) -> Tree:
        """The present values, as tensors."""
        return optree.tree_map(lambda each, dtype: tf.cast(each.read_value(), dtype), self._variables, self._dtypes)

    def write(self, tensors: Tree) -> list[Tensor]:
        """The operations that store new values. Call `expire` before they run."""
        pairs = zip(optree.tree_leaves(self._variables), optree.tree_leaves(tensors), strict=True)
        return [variable.assign(tf.cast(tensor, variable.dtype), read_value=False) for variable, tensor in pairs]

    def expire(self) -> None:
        """Forget the fetched copy."""
        self._arrays = None

    def state(self) -> Tree:
        """The present values, as read-only arrays."""
        if self._arrays is None:
            self._arrays = optree.tree_map(lambda values: read_only(np.asarray(values)), self._fetch())
        return self._arrays

    def restore(self, state: Tree) -> None:
        """Replace the values."""
        self._assign(_without_int32(state))
        self._arrays = state
