"""Batches of environments that step together and reset themselves."""

from baselines.common.vec_env.adapters import as_vec_env, is_vectorized
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import VecEnv, VecEnvObservationWrapper, VecEnvWrapper, clear_mpi_env_vars
from baselines.common.vec_env.vec_frame_stack import VecFrameStack

__all__ = [
    "DummyVecEnv",
    "SubprocVecEnv",
    "VecEnv",
    "VecEnvObservationWrapper",
    "VecEnvWrapper",
    "VecFrameStack",
    "as_vec_env",
    "clear_mpi_env_vars",
    "is_vectorized",
]
