from baselines.common.settings import read_command
from baselines.evaluate import EvaluationFlags
from tests.support.filming import run_python


def test_the_path_may_stand_anywhere():
    expected = EvaluationFlags(load_path="7", json=True, episodes=20, max_steps=5, env_kwargs={"g": 1})
    for words in (
        "7 --json --episodes 2e1 --max-steps=5 --env_kwargs.g=1",
        "--json 7 --episodes=20 --max_steps 5 --env_kwargs.g 1 --all False",
        "--json --episodes 20 --max_steps=5 --env_kwargs.g=1 7",
    ):
        assert read_command(words.split(), EvaluationFlags, "") == expected


def test_help_and_a_random_recording_import_no_tensorflow(tmp_path):
    code = """
import sys
from baselines import evaluate, export, record
from baselines.common.vec_env import VecVideoRecorder
for command in (evaluate, export, record):
    command.main(["--help"])
record.main(["--env=CartPole-v1", "--num_timesteps=3", "--width=8", "--height=8", "--out", sys.argv[1]])
assert "tensorflow" not in sys.modules
"""
    result = run_python(code, tmp_path / "a.npz")
    assert result.returncode == 0, result.stderr
    assert all(flag in result.stdout for flag in ("--episodes=10", "--out=", "--num_env=", "views [3, 1, 8, 8, 3]"))
