"""`common.mpi_adam_optimizer`: TensorFlow 1's Adam, for a graph of the caller's own on several ranks."""

import itertools
from typing import Any

import numpy as np

from baselines.common import logger
from baselines.common._old_projects._variables import Variable, joined, layout_of
from baselines.common.errors import UsageError
from baselines.common.graph.optimizers import clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.ranks import Communicator, Ranks

__all__ = ["MpiAdamOptimizer", "check_synced"]

_STEPS_BETWEEN_CHECKS = 100
_Adam: Any = tf.compat.v1.train.AdamOptimizer


class MpiAdamOptimizer(_Adam):
    """Its gradients are the mean over ranks, weighted by `mpi_rank_weight`, then clipped to the norm `grad_clip`."""

    def __init__(
        self, comm: Communicator, grad_clip: float | None = None, mpi_rank_weight: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.comm, self.grad_clip, self.mpi_rank_weight = comm, grad_clip, mpi_rank_weight

    def compute_gradients(self, loss: Tensor, var_list: Any = None, **kwargs: Any) -> list[tuple[Tensor, Variable]]:
        """Pairs for the variables that the loss reaches. Every rank must call it, and must run its results."""
        pairs = [pair for pair in super().compute_gradients(loss, var_list, **kwargs) if pair[0] is not None]
        if not pairs:
            raise UsageError("The loss depends on none of these variables.")
        gradients, variables = zip(*pairs, strict=True)
        ranks = Ranks.join(self.comm, self.mpi_rank_weight)
        if not sum(ranks.gather(ranks.weight)) > 0:
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would be learned.")
        if ranks.size > 1:  # a channel of its own, since a session may run two optimisers at once and in any order
            ranks = Ranks(ranks.comm.Dup(), ranks.weight)
        steps = itertools.count()

        def average(gradient: np.ndarray, first_variable: np.ndarray) -> np.ndarray:
            if next(steps) % _STEPS_BETWEEN_CHECKS == 0:
                ranks.require_identical(first_variable, "Without sync_from_root after initialising, the variables")
            gradient = ranks.mean(gradient)
            if self.grad_clip is not None:
                norm = float(np.linalg.norm(gradient))
                logger.get_current().logkv_mean("gradnorm", norm)
                logger.get_current().logkv_mean("gradclipfrac", float(norm > self.grad_clip))
            return gradient

        flat = joined(gradients)
        mean = tf.compat.v1.py_func(average, [flat, variables[0]], flat.dtype)
        pieces = layout_of(variables).tensors(clip_by_norm(mean, self.grad_clip))
        return list(zip(pieces.values(), variables, strict=True))


def check_synced(localval: object, comm: Communicator = None) -> None:
    """Raise RunError unless every rank has this very value."""
    Ranks.join(comm).require_identical(np.asarray(localval), "The values")
