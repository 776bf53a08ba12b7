"""The memory and processors that this process may really use, in a container or a batch job too."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from baselines.common.errors import UsageError

_PROCESS = Path("/proc/self")


def require_memory(size: float, what: str, mend: str, processes: int = 1) -> None:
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
            raise UsageError(f"Holding {what} takes {needed / 1e9:,.1f} GB, and {words} {limit / 1e9:.1f} GB. {mend}")


def usable_cores() -> list[int]:
    """The cores that this process may run on, which a launcher may have narrowed."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def cpu_quota() -> int | None:
    """How many cores' worth of time this process and its neighbours may take, or None without a limit."""
    quotas = _cgroup_numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((math.ceil(time / period) for time, period in quotas), default=None)


def _cgroup_numbers(controller: str, files: list[str], first_version_files: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and each above it that sets a limit."""
    for folder, is_first_version in _cgroups(controller):
        with contextlib.suppress(OSError):
            names = first_version_files if is_first_version else files
            words = [word for name in names for word in (folder / name).read_text().split()]
            if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                yield [*map(int, words)]


def _cgroups(controller: str) -> Iterator[tuple[Path, bool]]:
    try:
        memberships, mounts = ((_PROCESS / name).read_text().splitlines() for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    groups = {name: Path(line.split(":", 2)[2]) for line in memberships for name in line.split(":")[1].split(",")}
    for fields in map(str.split, mounts):
        root, mount_point, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        name = "" if kind == "cgroup2" else controller if kind == "cgroup" and controller in options else None
        if name is not None and name in groups:
            own = groups[name].relative_to(root) if groups[name].is_relative_to(root) else Path()
            yield from ((mount_point / each, kind == "cgroup") for each in (own, *own.parents))
