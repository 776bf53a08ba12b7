"""A small graph, run by NumPy. A call into the session costs several times the arithmetic of one action."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from baselines.common.graph._numpy_operations import Kernel, Operation, kernel_for, multiplications
from baselines.common.graph.tensorflow import Tensor

# Multiplications in one product. Above this the call's cost no longer shows, and BLAS would start to use threads.
_LARGEST_PRODUCT = 1 << 18
_STATE_THAT_IS_ONLY_READ = ("VarHandleOp", "ReadVariableOp")


class Translation(NamedTuple):
    """The part of a graph that depends on its feeds, as a list of NumPy calls."""

    constants: list[Tensor]  # what it reads from the rest of the graph, which changes only when a variable does
    steps: Sequence[tuple[Kernel, Callable[..., Sequence[np.ndarray]]]]  # each with what picks its inputs
    results: list[int]
    most_rows: int  # that it is quick for

    @np.errstate(all="ignore")  # as the session does, whatever an environment has asked of NumPy
    def run(self, values: list[np.ndarray]) -> list[np.ndarray]:
        """Take the feeds followed by the constants, add each step's output to that list, and give the results."""
        for kernel, inputs in self.steps:
            values.append(kernel(*inputs(values)))
        return [values[place] for place in self.results]


def translate(feeds: Sequence[Tensor], results: Sequence[Tensor]) -> Translation | None:
    """Or None, if the results need an operation that NumPy lacks, or one with an effect, such as drawing at random."""
    needed, varying = _needed_by(results), {feed.op for feed in feeds}
    for operation in needed:
        if any(tensor.op in varying for tensor in operation.inputs):
            varying.add(operation)
    # A constant result is left to the session too, since the caller might write to it.
    if any(map(_has_effects, needed)) or not all(result.op in varying for result in results):
        return None
    operations = [operation for operation in needed if operation in varying and operation.inputs]
    kernels = {operation: kernel_for(operation) for operation in operations if not _passes_on(operation)}
    if None in kernels.values():
        return None

    def read_by(operation: Operation, tensor: Tensor) -> Tensor:
        # NumPy adds a row to a row in half the time that it takes to add a vector to it.
        is_vector = tensor.op not in varying and tensor.shape.rank == 1 and operation.outputs[0].shape.rank == 2
        return tensor[None] if is_vector and isinstance(kernels.get(operation), np.ufunc) else tensor

    inputs = {operation: [read_by(operation, tensor) for tensor in operation.inputs] for operation in operations}
    constants = [*{each.name: each for read in inputs.values() for each in read if each.op not in varying}.values()]
    places = {tensor.name: place for place, tensor in enumerate([*feeds, *constants])}
    steps, first = [], len(places)

    def add_step(kernel: Kernel, taken: list[int]) -> int:
        steps.append((kernel, operator.itemgetter(*taken if len(taken) > 1 else [slice(taken[0], taken[0] + 1)])))
        return first + len(steps) - 1

    for operation in operations:
        taken = [places[tensor.name] for tensor in inputs[operation]]
        place = add_step(kernel, taken) if (kernel := kernels.get(operation)) else taken[0]
        for index, output in enumerate(operation.outputs):
            places[output.name] = add_step(operator.itemgetter(index), [place]) if operation.outputs[1:] else place
    most_rows = _LARGEST_PRODUCT // max((multiplications(each) or _LARGEST_PRODUCT for each in operations), default=1)
    return Translation(constants, steps, [places[result.name] for result in results], most_rows)


def _needed_by(results: Sequence[Tensor]) -> list[Operation]:
    """In the order in which they were made, so each comes after its inputs."""
    needed, waiting = set(), [result.op for result in results]
    while waiting:
        if (operation := waiting.pop()) not in needed:
            needed.add(operation)
            waiting += [tensor.op for tensor in operation.inputs]
    return [operation for operation in results[0].graph.get_operations() if operation in needed]


def _passes_on(operation: Operation) -> bool:
    if operation.type != "Reshape":
        return operation.type in ("Identity", "StopGradient")
    before, after = operation.inputs[0].shape, operation.outputs[0].shape
    return before.rank is not None and before == after and before.as_list().count(None) < 2


def _has_effects(operation: Operation) -> bool:
    is_stateful = operation.op_def.is_stateful and operation.type not in _STATE_THAT_IS_ONLY_READ
    return is_stateful or bool(operation.control_inputs)
