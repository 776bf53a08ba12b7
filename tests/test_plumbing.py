"""What projects on other frameworks import works without TensorFlow and MPI."""

from tests.support.mpi import launch

SCRIPT = """
import os
import sys

os.environ.update(PMI_RANK="0", PMI_SIZE="2")  # even under a launcher

from baselines import bench, logger
from baselines.common import atari_wrappers, cmd_util, explained_variance, mpi_util, schedules, set_global_seeds
from baselines.common.running_mean_std import RunningMeanStd, TfRunningMeanStd
from baselines.common.tile_images import tile_images
from baselines.common.vec_env import CloudpickleWrapper, ShmemVecEnv, VecEnv, VecEnvWrapper, clear_mpi_env_vars
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.shmem_vec_env import ShmemVecEnv
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import CloudpickleWrapper, VecEnv, VecEnvWrapper, clear_mpi_env_vars
from baselines.common.vec_env.vec_frame_stack import VecFrameStack
from baselines.common.vec_env.vec_monitor import VecMonitor
from baselines.common.vec_env.vec_normalize import VecNormalize
from baselines.common.vec_env.vec_remove_dict_obs import VecExtractDictObs

logger.configure(sys.argv[1], ["csv"])
set_global_seeds(0)
cmd_util.parse_unknown_args(["--lr=1"])
atari_wrappers.wrap_deepmind(atari_wrappers.make_atari("PongNoFrameskip-v4")).reset()
venv = cmd_util.make_vec_env("CartPole-v1", "classic_control", 2, 0, env_kwargs={"max_episode_steps": 3})
with VecNormalize(VecMonitor(VecFrameStack(venv, 2)), use_tf=True) as venv:
    venv.reset()
    for _ in range(3):
        venv.step([0, 1])
logger.logkv("fit", explained_variance([1.0, 2.0], [1.0, 2.0]))
logger.dumpkvs()
print(bench.load_results(sys.argv[1])["r"].tolist())
print(sorted({"tensorflow", "tensorboard", "mpi4py", "scipy", "av", "matplotlib"} & set(sys.modules)))
"""


def test_the_plumbing_imports_no_tensorflow_and_starts_no_mpi(tmp_path):
    finished = launch(0, "-c", SCRIPT, tmp_path)
    assert finished.stdout.splitlines()[-2:] == ["[3.0, 3.0]", "[]"], finished.stderr
    assert (tmp_path / "progress.csv").read_text() == "fit\n1.0\n"


def test_tensorflow_comes_without_keras_which_still_loads_on_demand():
    script = (
        "import gc, sys; from baselines.common.graph.tensorflow import tf; tf.Graph;"
        "assert gc.isenabled() and not {'keras', 'matplotlib'} & sys.modules.keys();"
        "from tensorflow.keras import optimizers; assert optimizers.Adam is tf.keras.optimizers.Adam"
    )
    finished = launch(0, "-c", script)
    assert finished.returncode == 0, finished.stderr
