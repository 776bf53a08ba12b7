"""The `baselines` command, and `python -m baselines`."""

import subprocess
import sys
from pathlib import Path

import pytest

from baselines.__main__ import COMMANDS
from tests.support.mpi import ROOT, environment

_SCRIPT = [str(Path(sys.executable).with_name("baselines"))]


def _run(*words, cwd=None):
    return subprocess.run(words, cwd=cwd, env=environment(), text=True, capture_output=True)


@pytest.mark.parametrize("door", [_SCRIPT, [sys.executable, "-m", "baselines"]], ids=["script", "module"])
def test_it_lists_every_command_and_refuses_others(door):
    package = ROOT / "baselines"
    there = {path.stem for path in package.glob("[a-z]*.py") if '"__main__"' in path.read_text()}
    assert set(COMMANDS) == there | {path.parent.name for path in package.glob("*/__main__.py")}
    listed = _run(*door)
    assert listed.returncode == 0 and all(f"\n  {name} " in listed.stdout for name in COMMANDS)
    refused = _run(*door, "train")
    assert refused.returncode == 2 and "invalid choice: 'train'" in refused.stderr


def test_a_command_finds_the_users_module_and_keeps_its_exit_code(tmp_path):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "mine.py").write_text(f"import gymnasium; gymnasium.register('Mine-v0', {entry!r})")
    assert _run(*_SCRIPT, "record", "--env=mine:Mine-v0", "--out=a b.npz", cwd=tmp_path).returncode == 0
    assert (tmp_path / "a b.npz").exists()
    assert _run(*_SCRIPT, "record", "--env=mine:other", "--out=c.npz", cwd=tmp_path).returncode == 2
