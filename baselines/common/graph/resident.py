"""Arrays that stay in the session, where graphs change them in place."""

import numpy as np
import optree

from baselines.common.graph.engine import Engine, read_only
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree

__all__: list[str] = []


class Resident:
    """A tree of arrays, fetched only when it is asked for. What it has given out never changes."""

    def __init__(self, engine: Engine, arrays: Tree) -> None:
        self._arrays = arrays
        self._variables, self._assign = engine.variables(arrays)
        self._fetch = engine.function(self.read)

    def read(self) -> Tree:
        """The present values, as tensors."""
        return optree.tree_map(lambda variable: variable.read_value(), self._variables)

    def write(self, tensors: Tree) -> list[Tensor]:
        """The operations that store new values. Call `expire` before they run."""
        pairs = zip(optree.tree_leaves(self._variables), optree.tree_leaves(tensors), strict=True)
        return [variable.assign(tensor, read_value=False) for variable, tensor in pairs]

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
        self._assign(state)
        self._arrays = state
