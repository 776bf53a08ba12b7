"""What this process runs on: its MPI launcher, its cores and memory, and its terminal."""

import contextlib
import importlib.metadata
import math
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from baselines.common.errors import UsageError

_SLURM_SIZE = "SLURM_STEP_NUM_TASKS"  # which srun sets, and a batch script lacks
_LAUNCHER_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "HYDRA_", "HYDI_", "MPI_LOCAL", "MV2_COMM_WORLD_", _SLURM_SIZE)
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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


def require_memory(size: float, what: str, advice: str, processes: int = 1) -> None:
    """Refuse, before it is allocated, what cannot be held. This many `processes` on the machine each need `size`."""
    limits = [(size * processes, psutil.virtual_memory().total, "this machine has")]
    for (limit,) in _cgroup_numbers("memory", ["memory.max"], ["memory.limit_in_bytes"]):
        limits.append((size * processes, limit, "this container or job may use"))
    for kind, flag, field in ((resource.RLIMIT_AS, "v", "vms"), (resource.RLIMIT_DATA, "d", "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            used = getattr(psutil.Process().memory_info(), field, 0)
            limits.append((size, max(0, limit - used), f"ulimit -{flag} leaves"))
    for needed, limit, words in limits:
        if needed > limit:
            raise UsageError(f"Holding {what} takes {needed / 1e9:,.1f} GB, and {words} {limit / 1e9:.1f} GB. {advice}")


def usable_cores() -> list[int]:
    """The cores that this process may run on, which a launcher may have narrowed."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def cpu_quota() -> int | None:
    """How many cores' worth of time this process and its neighbours may take, or None without a limit."""
    quotas = _cgroup_numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((math.ceil(time / period) for time, period in quotas), default=None)


def _cgroup_numbers(controller: str, v2_files: list[str], v1_files: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that sets a limit."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)  # version 2 names no controllers
        root, names = (_CGROUPS / controller, v1_files) if controllers else (_CGROUPS, v2_files)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if controllers == "" or controller in controllers.split(",") else ():
            with contextlib.suppress(OSError):  # a container sees only its own group, as the root
                words = [word for name in names for word in (root / folder / name).read_text().split()]
                if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                    yield [*map(int, words)]


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def watched_columns() -> int | None:
    """The width of the terminal or notebook that shows stdout, or None if that goes elsewhere."""
    if in_notebook():
        return 110
    with contextlib.suppress(OSError, ValueError, AttributeError):
        # A launcher hands its ranks a pipe or a terminal of its own, whatever it writes to itself.
        if launcher_size() is None and sys.stdout.isatty():
            return os.get_terminal_size(sys.stdout.fileno()).columns or 80
    return None
