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
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"
