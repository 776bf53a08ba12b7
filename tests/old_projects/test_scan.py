"""`python -m baselines.tf1 --scan`."""

import re

from tests.support.mpi import launch

# A comment gives the need, and a part of the text, of what is reported for its line.
TRAIN = """
import collections, numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as fine
import helpers, json
import simulator_that_was_lost  # install: simulator_that_was_lost
try:
    import optional_simulator
except ImportError:
    pass
from baselines import deepq, logger
from baselines.a2c.utils import (
    lstm,
    ortho_inti,  # edit: Did you mean ortho_init
)
from baselines.common import tf_util as U  # tf1: default graph
from baselines.common.policies import build_policy  # edit: total_timesteps=0
from baselines.deepq.utils import ObservationInput  # edit: fit_variant
from baselines.ppo2 import ppo2, policies
from baselines.common.vec_env import SubprocVecEnv
from tensorflow.contrib import layers  # tf1: tf.contrib.layers
open("sprung", "w")
x = tf.placeholder(tf.float32)  # tf1: tf.placeholder
tf.nn.relu(tf.reduce_sum(x)), fine.Session, np.float32, logger.logkv, policies.CnnPolicy, deepq.models.mlp
tf.nn.rnn_cell.GRUCell  # tf1: tf.nn.rnn_cell
tf.contrib.opt.NadamOptimizer  # edit: is gone
tf.train.Nothing  # edit: even in TF1 mode
x.get_shape()[1].value  # tf1: axis
np.float  # edit: numpy.float
collections.Sequence  # edit: collections.abc
ppo2.Model(policy=None, nsteps=5)  # edit: constructor of Model
ppo2.learn(policy=policies.CnnPolicy)
U.save_state("model")  # edit: model.save
SubprocVecEnv([]).remotes  # edit: env_method
x.cuda(async=True)  # edit: async is a keyword
"""


def test_each_need_is_listed_at_its_line_and_nothing_runs(tmp_path):
    (tmp_path / "train.py").write_bytes(TRAIN.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "helpers.py").write_bytes("# coding: latin-1\nname = 'é\\d'\n".encode("latin-1"))
    (tmp_path / "older.py").write_text("\nprint 'two'\n")
    (tmp_path / "h5py.py").write_text("open('sprung', 'w')")  # a name that TensorFlow imports
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "pyvenv.cfg").touch()
    (tmp_path / "env" / "skipped.py").write_text("import unseen")
    finished = launch(0, "-m", "baselines.tf1", "--scan", ".", cwd=tmp_path)
    older, *lines, verdict = finished.stdout.splitlines()
    marks = [(number, line.partition("  # ")[2]) for number, line in enumerate(TRAIN.splitlines(), 1) if "  # " in line]
    assert len(lines) == len(marks), finished.stdout + finished.stderr
    for line, (number, mark) in zip(lines, marks, strict=True):
        need, _, text = mark.partition(": ")
        assert re.match(rf"train\.py:{number}: {need}: .*{re.escape(text)}", line)
    assert older.startswith("older.py:2: edit:") and "Read 4 files" in verdict and "It needs TF1 mode" in verdict
    assert finished.returncode == 1 and not (tmp_path / "sprung").exists()


def test_a_project_that_needs_nothing(tmp_path):
    (tmp_path / "train.py").write_text("from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv, VecEnv")
    finished = launch(0, "-m", "baselines.tf1", f"--scan={tmp_path}")
    assert (finished.returncode, finished.stdout) == (0, "Read 1 file. It does not need TF1 mode.\n")
