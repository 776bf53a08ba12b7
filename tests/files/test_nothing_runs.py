"""No text in a checkpoint makes any command import a module."""

import contextlib
import copy
import json
import sys

import optree
import pytest

import baselines
from baselines import evaluate, export, record, results_plotter, run
from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common.errors import UsageError
from baselines.common.evaluation import evaluate as play
from tests.support.algorithms import UNCOMPILED

FLAGS = ["--env=CartPole-v1", "--nsteps=8", "--nminibatches=1", "--xla=False", "--num_hidden=2", "--plot_curves=False"]
NAMES = ("planted:f", "planted.task_v0", "planted", "baselines.common._monitor:Monitor.__init__")


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Whether a module that lies ready on the path has been imported."""
    (tmp_path / "planted.py").write_text("def f(*arguments, **options): return arguments[0]")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield lambda: "planted" in sys.modules
    sys.modules.pop("planted", None)


def plantings(checkpoint):
    """Each text field in turn, and the settings that can hold a name, also among the network's options."""
    for path, value in zip(*optree.tree_flatten_with_path(checkpoint)[:2], strict=True):
        if isinstance(value, str):
            yield from ((path, name) for name in NAMES[: 3 if path[0] in ("env", "algorithm") else 1])
    for name in ("value_network", "eval_env", "wrappers", "callbacks", "network", "load_path"):
        value = ["planted:f"] if name.endswith("s") else "planted:f"
        yield from [(("settings", name), value), (("settings", "network_kwargs", name), value)]
    yield ("settings", "env_kwargs", "module"), "planted"


def readers(folder):
    def in_python():
        with baselines.load(folder) as model:
            play(model, "CartPole-v1", episodes=1)

    return [
        in_python,
        lambda: evaluate.main([folder, "--episodes=1"]),
        lambda: export.main([folder, f"--out={folder}/export"]),
        lambda: record.main([f"--load_path={folder}", "--num_timesteps=1", f"--out={folder}/steps.npz"]),
        lambda: run.main([*FLAGS, f"--load_path={folder}", "--num_timesteps=0", f"--log_path={folder}-next"]).close(),
        lambda: run.main([*FLAGS, f"--log_path={folder}", "--resume", "--num_timesteps=0"]).close(),
    ]


def test_no_field_of_a_checkpoint_is_imported_by_any_reader(planted, tmp_path):
    run.main([*FLAGS, "--num_timesteps=0", "--log_path=run"])
    checkpoint, refusals = read_checkpoint("run"), 0
    for number, (path, value) in enumerate(plantings(checkpoint)):
        entry = changed = copy.deepcopy(checkpoint)
        for key in path[:-1]:
            entry = entry[key]
        entry[path[-1]] = value
        write_checkpoint(f"{number}/checkpoints/latest", changed)
        for read in readers(str(number)):
            try:
                read()
            except (UsageError, SystemExit) as error:
                assert getattr(error, "code", 2) == 2
                refusals += 1
            assert not planted(), (path, value)
    assert refusals > 100


def test_saved_wrappers_run_only_once_the_user_names_them(planted):
    UNCOMPILED["ppo2"].briefly("CartPole-v1", wrappers=["planted:f"], total_timesteps=0, save_path="model")
    del sys.modules["planted"]
    with pytest.raises(ValueError, match="A file names 'planted' for a wrapper"):
        play(baselines.load("model"), "CartPole-v1")
    assert not planted()
    assert play(baselines.load("model"), "CartPole-v1", wrappers=["planted:f"], episodes=1) and planted()


def test_a_name_from_a_file_is_refused_even_if_its_module_is_loaded(planted):
    model = UNCOMPILED["ppo2"].briefly("CartPole-v1", total_timesteps=0)
    for name in ("os:system", NAMES[3]):
        write_checkpoint("model", model.state() | {"settings": model.state()["settings"] | {"wrappers": [name]}})
        with pytest.raises(ValueError, match="never imports"):
            play(baselines.load("model"), "CartPole-v1")


def test_config_is_a_saved_command_that_says_what_it_imports_and_the_plotter_imports_nothing(planted, tmp_path, capsys):
    run.main([*FLAGS, "--max_iters=4", "--log_path=run"])
    saved = json.loads((tmp_path / "run/config.json").read_text())
    saved["settings"] |= {"wrappers": ["planted:f"], "eval_env": "planted.task_v0"}
    (tmp_path / "run/config.json").write_text(json.dumps(saved))
    with contextlib.suppress(SystemExit):
        results_plotter.main(["--dirs", "run", "--out", "plot.png"])
    assert (tmp_path / "plot.png").exists() and not planted()
    with pytest.raises(SystemExit):
        run.main(["--config=run", "--eval_interval=8"])
    assert "imports: planted:f, planted.task_v0\n" in capsys.readouterr().out
    run.main(["--config=run", "--eval_env=None"])
    assert planted() and "run is a saved command, and imports: planted:f\n" in capsys.readouterr().out
