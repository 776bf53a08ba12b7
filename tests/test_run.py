"""The commands, used as a researcher would use them."""

import contextlib
import json
import os
import pty
import re
import runpy
import subprocess
import sys
import termios
from pathlib import Path

import gymnasium
import numpy as np
import pandas
import pytest

import baselines
from baselines import ppo2, run
from baselines.common._resolution import BUILT_IN, find_algorithm
from tests.support.mpi import launch

SMALL = ["--env=CartPole-v1", "--num_env=1", "--nsteps=32", "--nminibatches=1", "--noptepochs=1", "--xla=False"]
SMALL += ["--plot_curves=False"]
OWN_CODE = """
import dataclasses

import gymnasium
import numpy as np

from baselines import ppo2
from baselines.common.graph.layers import fc
from baselines.common.settings.fields import setting
from baselines.ppo2 import Model, Runner


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=4, cost=1.0):
        self.length, self.cost = length, cost

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += 1
        info = {"position": self.position, "cost": self.cost}
        return np.float32([self.position]), 1.0, self.position == self.length, False, info


class Tagged(gymnasium.Wrapper):
    def step(self, action):
        *results, info = self.env.step(action)
        return *results, info | {"tag": 7}


def narrow(width=3):
    return lambda x: fc(x, "narrow", width)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    bonus: float = setting(0.0, "A setting of our own.")


def fit(network, env, **settings):
    return ppo2.fit_variant(Config, Model, Runner, network, env, settings)


gymnasium.register("Corridor-v0", Corridor)
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(baselines.__file__).parent.parent))
    for variable in ("OPENAI_LOGDIR", "OPENAI_LOG_FORMAT", "OPENAI_LOG_FORMAT_MPI"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    Path("lab.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("lab", None)
    gymnasium.registry.pop("Corridor-v0", None)


def record(directory):
    return json.loads(Path(directory, "config.json").read_text())


def refusal(words, capfd):
    """The one line with which the command refuses these words, having written nothing."""
    before = set(Path().iterdir())
    with pytest.raises(SystemExit) as ending:
        run.main(words)
    output, errors = capfd.readouterr()
    assert (ending.value.code, output) == (2, "")
    assert re.fullmatch(r"error: .*\n", errors)
    assert set(Path().iterdir()) == before
    return errors


def test_a_run_fills_its_directory_and_config_repeats_it(capfd):
    words = ["--num-timesteps", "64", "--lr=lambda f: 1e-3 * f", "--save_path=final", "--save_interval=2"]
    first = run.main(["run.py", *SMALL, *words])
    output, errors = capfd.readouterr()
    (directory,) = Path("runs").glob("ppo2-CartPole-v1-*")
    files = {str(path.relative_to(directory)) for path in directory.rglob("*")}
    assert files >= {"log.txt", "0.0.monitor.csv", "checkpoints/latest", "checkpoints/00002"}
    assert list(pandas.read_csv(directory / "progress.csv")["env_steps"]) == [32, 64]
    assert f"preset general, seed {first.config.seed}" in output
    assert errors == ""

    Path("final").unlink()
    second = run.main([f"--config={directory}"])
    np.testing.assert_array_equal(second.theta, first.theta)
    assert len(list(Path("runs").iterdir())) == 2
    assert not Path("final").exists()


def test_log_path_beats_the_variable_which_beats_runs(monkeypatch):
    monkeypatch.setenv("OPENAI_LOGDIR", "variable")
    run.main([*SMALL, "--num_timesteps=0", "--log_path=flag"])
    assert [path.name for path in Path().iterdir()] == ["flag"]
    run.main([*SMALL, "--num_timesteps=0"])
    assert {path.name for path in Path().iterdir()} == {"flag", "variable"}


@pytest.mark.usefixtures("own_code")
def test_own_code_trains_and_reruns_with_changes():
    own = ["--alg=lab", "--bonus=2", "--env=lab:Corridor-v0", "--wrappers=lab:Tagged", "--network=lab:narrow"]
    options = ["--width=5", "--env_kwargs.length=8", "--env_kwargs.cost=0.5", "--info_keywords=position,sum:cost,tag"]
    model = run.main([*SMALL, *own, *options, "--max_iters=1", "--log_path=first"])
    assert (1, 5) in [weights.shape for weights in model.parameters().values()]
    columns = ["position", "cost", "tag"]
    assert pandas.read_csv("first/progress.csv")[columns].to_numpy().tolist() == [[8, 4, 7]]
    assert pandas.read_csv("first/0.0.monitor.csv", skiprows=1)[columns].to_numpy().tolist() == [[8, 4, 7]] * 4
    assert record("first")["alg"] == "lab"

    again = run.main(["--config=first/config.json", "--env_kwargs.length=4", "--width=6", "--log_path=second"])
    assert (again.config.bonus, again.config.network_kwargs) == (2, {"width": 6})
    assert pandas.read_csv("second/progress.csv")[columns].to_numpy().tolist() == [[4, 2, 7]]


@pytest.mark.parametrize(
    ("script", "words", "expected"),
    [
        ("ppo2.run_atari", [], {"env": "BreakoutNoFrameskip-v4", "cliprange": "lambda f: 0.1 * f", "seed": 0}),
        ("ppo2.run_atari", [], {"total_timesteps": 11_000_000}),
        ("ppo2.run_atari", ["--num-timesteps=1000"], {"total_timesteps": 1000}),
        ("ppo2.run_atari", ["--max_iters=3"], {"total_timesteps": None}),
        ("ppo2.run_atari", ["--max_iters=0"], {"total_timesteps": 11_000_000}),
        ("ppo2.run_atari", ["--alg=trpo_mpi"], {"cliprange": None, "seed": 0}),
        ("ppo2.run_mujoco", [], {"env": "Reacher-v5", "lr": 3e-4, "seed": 0}),
        ("trpo_mpi.run_atari", ["--seed", "3"], {"total_timesteps": 11_000_000, "seed": 3}),
        ("trpo_mpi.run_mujoco", [], {"env": "Reacher-v5", "normalize_rewards": False}),
    ],
)
def test_scripts_bring_the_originals_defaults(script, words, expected, monkeypatch):
    received = {}
    for algorithm in ("ppo2", "trpo_mpi"):
        monkeypatch.setattr(f"baselines.{algorithm}.fit", lambda _, env, **given: received.update(given, env=env))
    monkeypatch.setattr(sys, "argv", [script, *words])
    runpy.run_module(f"baselines.{script}", run_name="__main__")
    assert {name: str(received.get(name)) for name in expected} == {name: str(expected[name]) for name in expected}


def test_help_is_that_of_the_chosen_algorithm(capsys):
    run.main(["--help=all", "--alg", "trpo_mpi"])
    text = capsys.readouterr().out
    assert all(part in text for part in ("--max_kl=0.001", "Also --entcoeff", "general", "num_hidden=64"))
    assert "--cliprange" not in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--lrr=1"], "Did you mean --lr?"),
        (["--hepl"], "Did you mean --help?"),
        (["--alg=gail_ppo2"], "needs --demonstrations"),
        (["--"], "names no flag"),
        (["--lr=lambda", "f:", "f"], "quote a value"),
        (["--lr"], "--lr needs a value"),
        (["--load_path="], "--load_path needs a value"),
        (["--lr.x=1"], "not a dict setting"),
        (["--lr=fast"], "lr must be a finite number or a function"),
        (["--lr=lambda f: f - 0.5"], "lr at f=0.49 must be at least 0"),
        (["--gamma=2"], "gamma must be at most 1"),
        (["--seed=" + "9" * 400], "seed must be a whole number"),
        (["--nsteps=1.5"], "nsteps must be a whole number"),
        (["--nminibatches=33"], "nminibatches"),
        (["--device=gpuu"], "Did you mean gpu?"),
        (["--alg=ppo3"], "Did you mean ppo2?"),
        (["--alg=json"], "lacks Config, Model, Runner, fit"),
        (["--alg=__main__"], "is not an algorithm"),
        (["--env=CartPol-v1"], "Did you mean CartPole-v1?"),
        (["--env=absent:Thing-v0"], "Cannot import 'absent'"),
        (["--env_type=mujocco"], "Did you mean mujoco?"),
        (["--env_kwargs.colour=1"], "colour"),
        (["--preset=atar"], "Did you mean atari?"),
        (["--network=mpl"], "Unknown network 'mpl'"),
        (["--network=cnn"], "needs images"),
        (["--network=json:absent"], "has no 'absent'"),
        (["--value_network=cpy"], "Unknown network 'cpy'"),
        (["--num_hidden=0"], "num_hidden"),
        (["--num_hidden=[64, 1.5]"], "num_hidden must be a whole number"),
        (["--layer_norm=no"], "layer_norm must be True or False"),
        (["--wrappers=Clip"], "module:name"),
        (["--load_path=absent"], "absent"),
        (["--log_path=~absent-user/run"], "no known home folder"),
        (["--config=~absent-user/run"], "no known home folder"),
        (["--preset=atari", "--num_hidden=8"], "the options of each network"),
        (["--config=absent"], "absent is missing"),
    ],
)
def test_bad_input_gets_one_message(words, message, capfd):
    assert message in refusal([*SMALL, "--max_iters=1", *words], capfd)


def recorded(**changes):
    return json.dumps({"alg": "ppo2", "env": "CartPole-v1", "settings": {"nsteps": 8, "preset": "none"}} | changes)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("{", [], "is not JSON"),
        ("[]", [], "not a run's config.json"),
        (recorded(alg=3), [], "not a run's config.json"),
        (recorded(env=3), [], "not a run's config.json"),
        (recorded(env=None), [], "env must be an id"),
        (recorded(settings={"nstep": 8}), [], "Did you mean nsteps?"),
        (recorded(), ["--alg=trpo_mpi"], "leave out --alg"),
        (recorded(), ["--preset=mujoco"], "--preset cannot change a rerun"),
        (recorded(env={"python_object": "a:b"}), [], "Add: --env=ID"),
        (recorded(settings={"network_kwargs": {"activation": {"python_object": "a:b"}}}), [], "Add: --activation="),
    ],
)
def test_a_config_that_cannot_be_rerun_is_refused(content, words, message, capfd):
    Path("config.json").write_text(content)
    assert message in refusal(["--config=.", "--max_iters=1", *words], capfd)


def test_flags_fill_the_gaps_in_a_run_made_from_python():
    ppo2.fit("mlp", lambda: gymnasium.make("CartPole-v1"), lr=lambda f: f, total_timesteps=0, log_path="first")
    model = run.main(["--config=first", "--env=CartPole-v1", "--lr=0.5"])
    assert (model.config.lr, model.config.preset) == (0.5, "general")


def test_help_lists_each_setting_once_under_its_group(capsys):
    run.main(["--help=all"])
    sections = {part.partition(":")[0]: part for part in capsys.readouterr().out.split("\n\n")}
    homes = {
        name: [title for title, text in sections.items() if f"\n  --{name}=" in text] for name in vars(ppo2.Config())
    }
    assert homes.pop("comm") == []  # only Python can pass one
    assert all(len(titles) == 1 for titles in homes.values())
    assert homes["cliprange"] + homes["max_iters"] + homes["resume"] == [
        "Settings of ppo2",
        "Budget settings",
        "Checkpoint settings",
    ]


@pytest.mark.parametrize("alg", BUILT_IN)
def test_the_short_help_fits_a_screen_and_starts_with_examples_and_the_budget(capsys, alg):
    run.main(["--help", f"--alg={alg}"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 60 and (lines[2], lines[7]) == ("Examples:", "The budget:")
    assert ("over all ranks" if find_algorithm(alg).Config.budget_is_shared else "on each rank") in lines[8]


def test_help_and_argument_errors_import_no_tensorflow():
    script = """
import contextlib, sys
from baselines.run import main
for words in ["--help", "--help --alg=trpo_mpi", "--lrr=1", "--gamma=2", "--env=A-v0", "--network=a", "--num_hidden=0",
              "--load_path=a", "--wrappers=a:B", "--value_network=a"]:
    with contextlib.suppress(SystemExit):
        main(["--env=CartPole-v1", *words.split()])
    assert "tensorflow" not in sys.modules, words
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_output_that_nobody_reads_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "baselines.run", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_another_broken_pipe_is_not_hidden(monkeypatch):
    def fit(*arguments, **settings):
        raise BrokenPipeError("the simulator's")

    monkeypatch.setattr(ppo2, "fit", fit)
    with pytest.raises(BrokenPipeError, match="the simulator's"):
        run.main([])


def test_beside_tables_a_terminal_shows_a_bar_that_leaves_no_trace():
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-m", "baselines.run", *SMALL, "--nsteps=512", "--max_seconds=0.5", "--verbose=2"]
    received = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux reports the other end's closing as an error
            while chunk := os.read(reader, 4096):
                received += chunk
    os.close(reader)
    text = received.decode()
    assert process.returncode == 0, text
    assert re.search(r"\d+% \|.*\| .*\d\d:\d\d left", text)
    screen = [line.rpartition("\r")[2] for line in text.split("\r\n")]
    assert screen[0].startswith("Logging to runs/")
    assert not [line for line in screen if line.rstrip().endswith(" left")]


@pytest.mark.mpi
@pytest.mark.parametrize("word", ["--lrr=1", "--config=absent", "--env=CartPol-v1"])
def test_two_ranks_give_one_message(word, tmp_path):
    result = launch(2, "-m", "baselines.run", word, cwd=tmp_path)
    assert result.returncode == 2
    assert len(re.findall("^error: ", result.stderr, re.MULTILINE)) == 1
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
