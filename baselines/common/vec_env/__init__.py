"""Batches of environments that step together and reset themselves."""

import importlib
from typing import Any

from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common.vec_env._adapters import as_vec_env, is_vectorized
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.shmem_vec_env import ShmemVecEnv
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    NotSteppingError,
    VecEnv,
    VecEnvObservationWrapper,
    VecEnvWrapper,
)
from baselines.common.vec_env.vec_frame_stack import VecFrameStack
from baselines.common.vec_env.vec_monitor import VecMonitor
from baselines.common.vec_env.vec_normalize import VecNormalize
from baselines.common.vec_env.vec_remove_dict_obs import VecExtractDictObs

__all__ = [
    "AlreadySteppingError",
    "CloudpickleWrapper",
    "DummyVecEnv",
    "NotSteppingError",
    "ShmemVecEnv",
    "SubprocVecEnv",
    "VecEnv",
    "VecEnvObservationWrapper",
    "VecEnvWrapper",
    "VecExtractDictObs",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "VecVideoRecorder",
    "as_vec_env",
    "clear_mpi_env_vars",
    "is_vectorized",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that only those who record need the video library.
    if name != "VecVideoRecorder":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.vec_video_recorder").VecVideoRecorder
