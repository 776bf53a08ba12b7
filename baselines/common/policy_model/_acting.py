"""What running a policy takes: its weights inside the session, and a user's inputs in its own form."""

import functools
from collections.abc import Callable

import numpy as np
import optree
from numpy.typing import ArrayLike

from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine, as_read_only
from baselines.common.math_util import Tree, all_finite, joined, take_rows
from baselines.common.policies import Inputs, Policy

_BYTES_PER_CALL = 1 << 24  # of observations; a network's activations are many times that


class ResidentWeights:
    """A copy of θ that stays in the session, which spares each call feeding and splitting it."""

    def __init__(self, engine: Engine, layout: Layout, present_theta: Callable[[], np.ndarray]) -> None:
        self._engine, self._layout, self._present_theta = engine, layout, present_theta
        self._theta = present_theta()
        self.tensors, self._assign = engine.variables(layout.arrays(self._theta))

    def function(self, build: Callable[..., Tree], numpy: bool = False) -> Callable[..., Tree]:
        """`build`, which reads `tensors`, as a function of any number of rows at the present θ."""
        function = self._engine.function(build, any_rows=True, numpy=numpy)

        def call(*arguments: Tree) -> Tree:
            if (theta := self._present_theta()) is not self._theta:
                self._assign(self._layout.arrays(theta))
                self._theta = theta
            return function(*arguments)

        return call

    def row_function(self, build: Callable[..., Tree]) -> Callable[..., Tree]:
        """The same for `Inputs` and other arrays with so many rows that they are run in pieces."""
        return functools.partial(in_pieces, self.function(build))


def in_pieces(function: Callable[..., Tree], *whole: Tree) -> Tree:
    """Call it on a few rows at a time. Their size is judged by the first argument, or by its observations."""
    arrays = optree.tree_leaves(whole[0].observations if isinstance(whole[0], Inputs) else whole[0])
    rows = max(1, _BYTES_PER_CALL // sum(part[:1].nbytes for part in arrays))
    pieces = [function(*take_rows(whole, slice(start, start + rows))) for start in range(0, len(arrays[0]), rows)]
    return pieces[0] if len(pieces) == 1 else joined(np.concatenate, pieces)


def checked_theta(theta: np.ndarray, layout: Layout, owner: str = "") -> np.ndarray:
    """As read-only float32. Refuses a NaN or an infinity, with `owner` before the variable's name."""
    theta = as_read_only(np.asarray(theta, np.float32))
    if not all_finite(theta):
        name = next(name for name, array in layout.arrays(theta).items() if not all_finite(array))
        raise NotFiniteError(
            f"The update made {owner}{name} NaN or infinite. Lower the learning rate, or normalise the inputs."
        )
    return theta


def checked_inputs(
    policy: Policy, observation: Tree, state: ArrayLike | None, starts: ArrayLike | None, masks: ArrayLike | None
) -> tuple[Inputs, int, bool]:
    """A user's observation or batch as `Inputs`, with the number of rows and whether it was a single one."""
    observations, single = policy.spaces.as_batch(observation)
    rows = len(optree.tree_leaves(observations)[0])
    inputs = Inputs(observations, action_masks=None if masks is None else policy.pdtype.checked_masks(masks, rows))
    if policy.state_size:
        shape = (rows, policy.state_size)
        states = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        flags = np.asarray(False if starts is None else starts, bool)
        if states.shape != shape or flags.size not in (1, rows):
            raise UsageError(
                f"{rows} observations need a state shaped {shape} and as many episode starts, "
                f"not {states.shape} and {flags.size}. Pass None for a fresh state."
            )
        inputs = inputs._replace(states=states, episode_starts=np.broadcast_to(flags.ravel(), rows))
    return inputs, rows, single
