"""The hardware that a figure was measured on."""

import os
import platform
import sys
from pathlib import Path

import psutil

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    # A virtual machine's model name may not tell the generation.
    model = "{model name} (family {cpu family})".format_map(facts) if "cpu family" in facts else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{model}, {cores()} core{'s' * (cores() > 1)}, {memory:.0f} GiB, {platform.system()}"
