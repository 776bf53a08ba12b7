"""What an MPI launcher says about this process, read from its variables so that MPI need not start."""

import contextlib
import os
from collections.abc import Iterator

from baselines.common.errors import UsageError

_LAUNCHER_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "HYDRA_", "HYDI_", "MPI_LOCAL", "MV2_COMM_WORLD_")


def launcher_rank() -> int:
    """Return this process's rank, or 0 if no launcher started it."""
    return _first_number("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK") or 0


def launcher_size() -> int | None:
    """Return how many ranks were launched, or None if no launcher says so."""
    return _first_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


def usable_cores() -> list[int]:
    """The cores that this process may run on, which a launcher may have narrowed."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _first_number(*variables: str) -> int | None:
    for variable in variables:
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise UsageError(f"{variable} is {text!r}, not a whole number. Unset it: the MPI launcher sets it.")
            return int(text)
    return None


@contextlib.contextmanager
def clear_mpi_env_vars() -> Iterator[None]:
    """Hide the MPI launcher's variables, so that a process started meanwhile cannot take itself for this rank."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(_LAUNCHER_PREFIXES)}
    try:
        yield
    finally:
        os.environ.update(hidden)
