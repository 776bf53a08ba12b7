"""A second network beside a policy, such as a discriminator or a model of curiosity."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import optree

from baselines.common._checkpoints import tensor_mismatch
from baselines.common._random_streams import RandomStream, generator
from baselines.common.errors import UsageError
from baselines.common.graph import discover, using_weights
from baselines.common.graph.descent import GradientDescent
from baselines.common.graph.optimizers import Adam, Optimizer
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.minibatches import shuffled_minibatches
from baselines.common.policies import Inputs
from baselines.common.policy_model import Parts, PolicyModel, checked_theta, in_pieces

__all__ = ["Learner"]

Network: TypeAlias = Callable[[Tree], Tree]


class Learner:
    """A network with its own θ, loss and optimiser. Make it in a Model's constructor.

    `network(rows)` builds tensors with `get_variable`, from arrays like those in `example`.
    `loss(network, rows)` returns terms with a value for each row, and "loss" is minimised.
    Terms are logged as `<name>/<term>`. Any `Inputs` among the rows are normalised as the policy's.
    """

    def __init__(
        self,
        model: PolicyModel[Any],
        name: str,
        network: Network,
        loss: Callable[[Network, Tree], dict[str, Tensor]],
        example: Tree,
        *,
        optimizer: Optimizer | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        if name in model.parts:
            raise UsageError(f"The model already has a part named {name!r}. Give the Learner another name.")
        self.name, self._model, self._network = name, model, network
        blueprint = discover(lambda: network(optree.tree_map(tf.convert_to_tensor, example)))
        self.layout = blueprint.layout
        self.theta = blueprint.initial_theta(generator(model.seed, f"weights of {name}"))
        self.random = RandomStream(model.seed, f"updates of {name}", model.ranks.rank)
        self._descent = GradientDescent(
            model.engine,
            model.ranks,
            lambda theta, rows, settings: loss(functools.partial(self.forward, theta), rows),
            optimizer or Adam(),
            self.layout.size,
            xla=model.compiles(blueprint),
            max_grad_norm=max_grad_norm,
        )
        self._outputs = model.engine.function(lambda theta, rows: self.forward(theta[0], rows), any_rows=True)
        self.parts = Parts(optimizer=self._descent, random=self.random)
        self._means: list[dict[str, float]] = []
        model.parts[name] = model.second_networks[name] = self

    @property
    def theta(self) -> np.ndarray:
        """All weights as one read-only vector (see `layout`). Assign a new one to change them."""
        return self._theta

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        self._theta = checked_theta(theta, self.layout, f"{self.name}/")

    def __call__(self, rows: Tree) -> Tree:
        """The network's outputs at the current θ, as arrays, for any number of rows."""
        return in_pieces(functools.partial(self._outputs, self.theta[None]), rows)

    def forward(self, theta: Tensor, rows: Tree) -> Tree:
        """Build the network at any θ."""

        def normalized(part: Tree) -> Tree:
            return self._model.normalizers.in_graph(part) if isinstance(part, Inputs) else part

        with using_weights(self.layout.tensors(theta)):
            return self._network(optree.tree_map(normalized, rows, is_leaf=lambda part: isinstance(part, Inputs)))

    def update(
        self, rows: Tree, lr: float, *, minibatches: int = 1, epochs: int = 1, valid: np.ndarray | None = None
    ) -> dict[str, float]:
        """Take `epochs` × `minibatches` steps, as every rank must. Return each term's mean."""
        valid = np.ones(len(optree.tree_leaves(rows)[0]), bool) if valid is None else valid
        order = shuffled_minibatches(valid[None], minibatches, epochs, self.random.next())
        self.theta, means = self._descent.run(self.theta, rows, order, lr)
        self._means.append(means)
        return means

    def parameters(self) -> dict[str, np.ndarray]:
        """A copy of the weights, by name."""
        return self.layout.arrays(self.theta.copy())

    # For the Model that holds it.

    def take_columns(self) -> dict[str, float]:
        """The mean of each term over the updates since the last call."""
        all_means, self._means = self._means, []
        terms = all_means[0] if all_means else {}
        return {f"{self.name}/{term}": float(np.mean([means[term] for means in all_means])) for term in terms}

    def state(self) -> dict[str, Tree]:
        return {"parameters": self.layout.arrays(self.theta)} | self.parts.state()

    def restore(self, state: dict[str, Tree]) -> None:
        self.restore_weights(state)
        self.parts.restore(state)

    def restore_weights(self, state: dict[str, Tree]) -> None:
        if cause := tensor_mismatch(state["parameters"], self.layout.shapes):
            raise UsageError(f"The checkpoint does not fit this model: {self.name}/{cause}.")
        self.theta = self.layout.flatten(state["parameters"])
