"""Environments that a run is in the middle of, which nothing else may reset or step."""

import contextlib
from collections.abc import Iterable, Iterator

from baselines.common.errors import UsageError
from baselines.common.wrappers import layers

_reserved: list[set[int]] = []


def _cores(env: object) -> set[int]:
    """What stays the same, however an environment or a vector of them is wrapped."""
    chain = [layer for layer in layers(env) if hasattr(layer, "step")]  # a user's `env` or `envs` may be anything
    if not chain:
        return set()
    members = getattr(chain[-1], "__dict__", {}).get("envs")
    return {id(chain[-1])}.union(*map(_cores, members if isinstance(members, list | tuple) else ()))


def share_environments(first: object, second: object) -> bool:
    """Whether stepping one of these environments or vectors would also step some of the other."""
    return bool(_cores(first) & _cores(second))


@contextlib.contextmanager
def reserving(envs: Iterable[object]) -> Iterator[None]:
    """In this block, `require_free` refuses these."""
    cores = {core for env in envs for core in _cores(env)}
    _reserved.append(cores)
    try:
        yield
    finally:
        _reserved.remove(cores)


def require_free(env: object) -> None:
    """Refuse an environment or a vector that a run in this process is training in."""
    if any(_cores(env) & cores for cores in _reserved):
        raise UsageError(
            "A run is training in this environment, and playing in it now would join two episodes into one. "
            "Pass an id, a factory that makes a new one in each call, or a second environment."
        )
