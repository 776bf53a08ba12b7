import os

import pytest

from baselines.common import _machine
from baselines.common._machine import launcher_rank, launcher_size
from baselines.common.errors import UsageError
from baselines.common.ranks import Ranks


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        ({}, 0, None),
        ({"PMI_RANK": "2", "PMI_SIZE": "4"}, 2, 4),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"}, 1, 3),
        ({"PMIX_RANK": "5"}, 5, None),
    ],
)
def test_rank_and_size(monkeypatch, variables, rank, size):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (launcher_rank(), launcher_size()) == (rank, size)


def test_a_bad_value_is_named(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "first")
    with pytest.raises(UsageError, match="PMI_RANK is 'first'"):
        launcher_rank()


CGROUPS = {
    "version 2, limited above the process's own group": {
        "own": "0::/job/step",
        "job/memory.max": "4000000000",
        "job/step/memory.max": "max",
        "job/cpu.max": "150000 100000",
        "cpu.max": "max 100000",
    },
    "version 1, seen from inside a container": {
        "own": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
        "memory/memory.limit_in_bytes": "4000000000",
        "cpu/cpu.cfs_quota_us": "200000",
        "cpu/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("layout", CGROUPS)
def test_the_memory_guard_and_the_threads_follow_a_cgroup(tmp_path, monkeypatch, layout):
    for name, text in CGROUPS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(_machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(_machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert Ranks().host.cores == 2
    _machine.require_memory(3e9, "it", "")
    with pytest.raises(ValueError, match=r"6.0 GB, and this container or job may use 4.0 GB"):
        _machine.require_memory(3e9, "it", "", processes=2)
