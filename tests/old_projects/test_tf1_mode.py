"""`python -m baselines.tf1`, on small programs in the style of old projects."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from baselines import ppo2
from tests.support.algorithms import NORMALIZED, UNCOMPILED
from tests.support.mpi import launch
from tests.support.probes import Drift, PixelDrift

PROGRAMS = Path(__file__).with_name("programs")
TF1 = ("-m", "baselines.tf1")


def write(folder, **modules):
    for name, source in modules.items():
        path = folder / f"{name.replace('__', '/', 1)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)


def output(finished):
    assert finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished.stdout.splitlines()


def test_a_recurrent_policy_in_the_callers_graph_learns_on_two_ranks():
    report = json.loads(output(launch(2, *TF1, PROGRAMS / "recurrent.py"))[-1])
    (scores, weights, gradients), (other_scores, other_weights, other_gradients) = report
    assert gradients == other_gradients == [[2, 4], [3, 2], [0, 2]]  # the mean, the weighted mean, and one clipped
    assert weights == other_weights and scores != other_scores
    assert np.mean(scores[:5]) < 0.7 and np.mean(scores[-10:] + other_scores[-10:]) > 0.95


def test_layers_cells_and_contrib_work_in_both_kinds_of_graph():
    assert "model.parameters()" in output(launch(0, *TF1, PROGRAMS / "layers.py"))[-1]


def trained_weights():
    """After an update of each kind of graph, and what each kind of layer makes of an image."""
    results = {}
    for name in ("ppo2", "trpo_mpi", "acer", "deepq", "sac"):
        algorithm = UNCOMPILED[name]
        with algorithm.briefly(algorithm.factory(Drift), max_iters=2, **NORMALIZED) as model:
            results[name] = model.theta
    for name, network in {"acktr": "cnn_small", "a2c": "lstm"}.items():
        with UNCOMPILED[name].briefly(PixelDrift, network, steps=4, max_iters=2) as model:
            results[name, network] = model.theta
    for network in ("cnn_lnlstm", "impala_cnn"):
        with ppo2.fit(network, PixelDrift, total_timesteps=0, seed=0) as model:
            results[network] = model.value(PixelDrift().reset(seed=0)[0])
    return results


def test_tf1_mode_changes_no_algorithm_and_the_helpers_for_graphs_work_under_it(tmp_path):
    script = """
import baselines.tf1, pickle, pytest, sys, tensorflow as tf
from tests.old_projects.test_tf1_mode import trained_weights
assert tf.TensorShape([3])[0].value == 3
pickle.dump(trained_weights(), open(sys.argv[1], "wb"))
sys.exit(pytest.main([sys.argv[2], "-q", "-m", "not mpi", "-p", "no:cacheprovider"]))
"""
    tests = Path(__file__).with_name("test_graphs.py")
    assert "passed" in output(launch(0, "-c", script, tmp_path / "results", tests))[-1]
    in_tf1_mode = pickle.loads((tmp_path / "results").read_bytes())
    for name, usual in trained_weights().items():
        np.testing.assert_allclose(in_tf1_mode[name], usual, atol=1e-5, err_msg=str(name))


def test_only_the_users_modules_get_version_1_and_so_do_their_workers(tmp_path, monkeypatch):
    probe = "import tensorflow as tf\nis_old = hasattr(tf, 'placeholder')\n"
    write(tmp_path / "site-packages", library=probe, listed=probe)
    world = f"""{probe}
from tests.support.probes import Drift

class World(Drift):
    def is_old(self):
        return is_old
"""
    train = """
import sys
from tensorflow.python.client import device_lib
import tensorflow.python.ops.nn_ops as operations
from tensorflow.train import AdamOptimizer
import library, listed, world
from baselines.common.atari_wrappers import make_atari
from baselines.common.vec_env import SubprocVecEnv

with SubprocVecEnv([world.World]) as venv:
    print(__name__, sys.argv[1:], library.is_old, listed.is_old, world.is_old, *venv.env_method("is_old"))
game = make_atari("PongNoFrameskip-v4")
print(game.reset().shape, len(game.step(0)))
"""
    write(tmp_path / "project", world=world, train=train)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    monkeypatch.setenv("BASELINES_TF1_PACKAGES", "listed")
    lines = output(launch(0, *TF1, "project/train.py", "--help", "-m", cwd=tmp_path))
    assert lines == ["__main__ ['--help', '-m'] False True True True", "(210, 160, 3) 4"]


def test_a_module_runs_with_its_own_sitecustomize_and_nothing_heavy_is_imported(tmp_path, monkeypatch):
    child = "import sys, sitecustomize; print(sitecustomize.own, *map(sys.modules.__contains__, sys.argv[1:]))"
    train = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}, *sys.argv[1:]])\nsys.exit(7)"
    write(tmp_path, project__train=train, sitecustomize="own = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finished = launch(0, *TF1, "-m", "project.train", "baselines.tf1", "numpy", cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr) == (7, "True True False\n", "")


def test_the_logger_has_a_folder_unasked_which_no_child_writes_over(tmp_path, monkeypatch):
    script = """
import baselines.tf1, subprocess, sys
from baselines import logger
logger.logkv("score", 1)
logger.dumpkvs()
subprocess.run([sys.executable, "-c", "from baselines import logger; assert logger.get_dir() is None"], check=True)
print(logger.get_dir())
"""
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path))
    assert output(launch(0, "-c", script))[-1] == str(tmp_path)
    assert (tmp_path / "progress.csv").read_text() == "score\n1\n"


def test_without_the_extra_the_error_names_it():
    script = """
import sys
sys.modules.update(tf_keras=None, tf_slim=None)
import baselines.tf1
import tensorflow as tf

print(tf.nn.relu(tf.placeholder(tf.float32)).op.type)
for use in ("tf.layers.dense", "tf.nn.rnn_cell.GRUCell", "import tensorflow.contrib.layers", "tf.contrib.opt"):
    try:
        exec(use)
    except ImportError as error:
        print(error)
"""
    first, *errors, gone = output(launch(0, "-c", script))
    assert first == "Relu" and ["baselines[tf1]" in error for error in errors] == [True] * 3 and "is gone" in gone


@pytest.mark.parametrize("words", [[], ["nowhere.py"], ["-m", "nowhere"], ["--scan"], ["--scan", "nowhere"]], ids=str)
def test_bad_usage(words):
    finished = launch(0, *TF1, *words)
    assert finished.returncode == 2 and finished.stderr.startswith("error: ") and finished.stderr.count("\n") == 1
