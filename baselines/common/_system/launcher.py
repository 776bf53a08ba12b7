"""What an MPI launcher says about this process, read from its variables so that MPI need not start."""

import os

from baselines.common.errors import UsageError


def launcher_rank() -> int:
    """Return this process's rank, or 0 if no launcher started it."""
    return _first_number("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK") or 0


def launcher_size() -> int | None:
    """Return how many ranks were launched, or None if no launcher says so."""
    return _first_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


def _first_number(*variables: str) -> int | None:
    for variable in variables:
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise UsageError(f"{variable} is {text!r}, not a whole number. Unset it: the MPI launcher sets it.")
            return int(text)
    return None
