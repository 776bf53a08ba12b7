import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout

import pytest
from tqdm import tqdm

from baselines import logger
from baselines.common.logger import configured
from tests.support.mpi import launch


@pytest.fixture(autouse=True)
def unconfigured():
    yield
    logger.reset()


def run(script, directory, launcher=()):
    variables = {**os.environ, "TMPDIR": str(directory)} if not launcher else None
    command = [*launcher, sys.executable, "-c", script]
    return subprocess.run(command, cwd=directory, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_unconfigured_logging_only_prints(tmp_path):
    output = run("from baselines import logger; logger.logkv('a', 1); logger.dumpkvs()", tmp_path)
    assert "| a | 1 " in output
    assert list(tmp_path.iterdir()) == []


def test_no_format_imports_anything_heavy(tmp_path):
    script = """
import sys
from baselines import logger
logger.configure(".", ["log", "csv", "json", "tensorboard"])
logger.logkv("a", 1)
logger.dumpkvs()
print([name for name in ("tensorflow", "mpi4py", "pandas", "tqdm") if name in sys.modules])
print(logger.read_tb("tb")["a"][0], "tensorflow" in sys.modules)
"""
    assert run(script, tmp_path) == "[]\n1.0 False\n"


def test_rows_and_means(tmp_path):
    logger.configure(tmp_path, ["csv"], log_suffix="-test")
    logger.record_tabular("last", 1)
    logger.logkvs({"last": 2})
    for sample in (1, 2, 6):
        logger.logkv_mean("mean", sample)
    assert logger.getkvs() == {"last": 2, "mean": 3}
    assert logger.dump_tabular() == {"last": 2, "mean": 3}
    logger.logkv_mean("mean", 5)
    logger.dumpkvs()
    assert (tmp_path / "progress-test.csv").read_text() == "last,mean\n2,3.0\n,5.0\n"


def test_levels(tmp_path, capsys):
    logger.configure(tmp_path, ["stdout"])
    logger.debug("hidden")
    logger.info("shown", 1)
    logger.set_level(logger.WARN)
    logger.info("hidden")
    logger.warn("warning")
    logger.set_level(logger.DISABLED)
    logger.error("hidden")
    logger.logkv("hidden", 1)
    logger.dumpkvs()
    assert capsys.readouterr().out == f"Logging to {tmp_path}\nshown 1\nwarning\n"


def test_directory_comes_from_the_argument_then_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path / "variable"))
    logger.configure()
    with logger.scoped_configure(tmp_path / "argument"):
        assert logger.get_dir() == str(tmp_path / "argument")
    assert logger.get_dir() == str(tmp_path / "variable")
    logger.reset()
    assert logger.Logger.CURRENT is logger.Logger.DEFAULT
    assert logger.get_dir() is None


def test_assigning_current_and_default_counts_as_configuring(monkeypatch):
    own = logger.Logger(dir=None, output_formats=[])
    monkeypatch.setattr(logger.Logger, "CURRENT", own)
    monkeypatch.setattr(logger.Logger, "DEFAULT", own)
    assert configured() is own
    monkeypatch.undo()


def test_profiles_add_up():
    nap = logger.profile("nap")(time.sleep)
    nap(0.01)
    nap(0.01)
    with logger.ProfileKV("nap"):
        time.sleep(0.01)
    assert logger.dumpkvs()["wait_nap"] >= 0.03


def test_a_progress_bar_is_lifted_and_redrawn():
    with redirect_stdout(io.StringIO()) as screen, tqdm(total=1, file=screen, bar_format="BAR"):
        logger.log("message")
        assert screen.getvalue() == "\rBAR\r   \rmessage\n\rBAR"


@pytest.mark.mpi
def test_ranks_are_weighted_by_their_samples(tmp_path):
    script = """
from mpi4py import MPI
from baselines import logger
logger.configure(".", ["log", "csv"], comm=MPI.COMM_WORLD)
for sample in [[1], [2, 3, 4]][MPI.COMM_WORLD.rank]:
    logger.logkv_mean("mean", sample)
logger.logkvs([{"plain": 10, "text": "first"}, {"plain": 20, "text": "second", "rare": 7}][MPI.COMM_WORLD.rank])
logger.dumpkvs()
"""
    assert launch(2, "-c", script, cwd=tmp_path).returncode == 0
    assert (tmp_path / "progress.csv").read_text() == "mean,plain,rare,text\n2.5,15.0,7.0,first\n"
    assert (tmp_path / "log-rank001.txt").read_text() == "Logging to .\n"
