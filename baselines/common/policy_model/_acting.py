"""What running a policy takes: its weights inside the session, and a user's inputs in its own form."""

from collections.abc import Callable

import numpy as np
import optree
from numpy.typing import ArrayLike

from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine
from baselines.common.math_util import Tree, joined, take_rows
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
        function = self.function(build)

        def call(*whole: Tree) -> Tree:
            observations = optree.tree_leaves(whole[0].observations)
            rows = max(1, _BYTES_PER_CALL // sum(part[:1].nbytes for part in observations))
            spans = (slice(start, start + rows) for start in range(0, len(observations[0]), rows))
            pieces = [function(*take_rows(whole, span)) for span in spans]
            return pieces[0] if len(pieces) == 1 else joined(np.concatenate, pieces)

        return call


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
