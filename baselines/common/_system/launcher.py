"""What an MPI launcher says about this process, read from its variables so that MPI need not start."""

import contextlib
import importlib.metadata
import os
from collections.abc import Iterator

from baselines.common.errors import UsageError

_SLURM_SIZE = "SLURM_STEP_NUM_TASKS"  # which srun sets, and a batch script lacks
_LAUNCHER_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "HYDRA_", "HYDI_", "MPI_LOCAL", "MV2_COMM_WORLD_", _SLURM_SIZE)


def launcher_rank() -> int:
    """Return this process's rank, or 0 if no launcher started it."""
    return _first_number("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_ID") or 0


def launcher_size() -> int | None:
    """Return how many ranks were launched, or None if no launcher says so."""
    return _first_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", *([] if "PMI_PORT" in os.environ else [_SLURM_SIZE]))


def may_have_peers() -> bool:
    """Whether MPI must be asked. Some launchers tell only the library how many ranks there are."""
    return (launcher_size() or 1) > 1 or "PMIX_RANK" in os.environ or "PMI_PORT" in os.environ


def require_all_ranks(seen: int) -> None:
    """Refuse to let each process train alone, where a launcher started more than MPI sees."""
    started = launcher_size() or max(seen, _first_number("MPI_LOCALNRANKS") or 0)
    if started != seen:
        raise UsageError(f"The launcher started {started} ranks, but MPI sees {seen}. {launch_advice()}")


def launch_advice() -> str:
    """How to start ranks that find each other."""
    if _is_started_by_srun():
        return (
            "Start them with srun --mpi=pmi2 for MPICH, or srun --mpi=pmix for Open MPI. "
            f"For a separate run in each task, unset {_SLURM_SIZE} there."
        )
    return "Use the mpirun of the MPI library that mpi4py loads; `pip install mpich` provides a matching pair."


def prepare_for_mpi() -> None:
    """Under srun, the `mpich` wheel's UCX address holds stray bytes, for which SLURM may drop or hang the request."""
    chooses_another = "MPI4PY_LIBMPI" in os.environ or os.environ.get("MPI4PY_MPIABI", "mpich") != "mpich"
    if _is_started_by_srun() and not chooses_another and any(importlib.metadata.distributions(name="mpich")):
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")


def _is_started_by_srun() -> bool:
    # An mpirun inside a job also starts its helpers by srun, and then names itself.
    return _SLURM_SIZE in os.environ and not os.environ.keys() & {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE"}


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
