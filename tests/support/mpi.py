"""Running tests under a real MPI launcher."""

import importlib
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def command(ranks, *python_arguments):
    launcher = shlex.split(os.environ.get("MPIEXEC", "")) or [str(Path(sys.executable).with_name("mpiexec"))]
    return [*([*launcher, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, python_arguments)]


def is_open_mpi():
    return os.environ.get("MPI4PY_MPIABI") == "openmpi"


def is_open_mpi_5():
    return "(Open MPI) 5." in subprocess.check_output([command(1)[0], "--version"], text=True)


def survivors(mark):
    """The processes with `mark` in their environment that are still there after a grace of ten seconds."""
    deadline = time.monotonic() + 10
    while True:
        found = [process for process in psutil.process_iter(["environ"]) if str(mark) in str(process.info["environ"])]
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.1)


def environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def launch(ranks, *python_arguments, cwd=ROOT, timeout=1500):
    """Run Python on each rank, or without a launcher if `ranks` is 0."""
    arguments = command(ranks, *python_arguments)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=cwd, env=environment(), text=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()  # a killed launcher would leave its ranks behind
            raise
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def run_ranks(ranks, function, *arguments):
    """Call a module-level function on each rank, and return their results in order."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "call").write_bytes(pickle.dumps((module, function.__name__, arguments)))
        # The mpi4py runner aborts the job when a rank raises.
        finished = launch(ranks, *(["-m", "mpi4py"] if ranks else []), "-m", "tests.support.mpi", folder)
        assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(max(ranks, 1))]


if __name__ == "__main__":
    from baselines.common._machine import launcher_rank
    from tests.support import speed

    speed.prepare_process()
    module, name, arguments = pickle.loads(Path(sys.argv[1], "call").read_bytes())
    result = getattr(importlib.import_module(module), name)(*arguments)
    Path(sys.argv[1], str(launcher_rank())).write_bytes(pickle.dumps(result))
