"""Batches of environments that step together and reset themselves."""

from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common.vec_env._adapters import as_vec_env, is_vectorized, unseeded
from baselines.common.vec_env._describing import inner_layers
from baselines.common.vec_env._video import (
    VideoFile,
    choose_backend,
    explaining_missing_libraries,
    frame_rate,
    frames_of,
    has_display,
    require_display,
    require_opengl,
    unused_path,
)
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.shmem_vec_env import ShmemVecEnv
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    NotSteppingError,
    StepResult,
    VecEnv,
    VecEnvObservationWrapper,
    VecEnvWrapper,
    endings,
)
from baselines.common.vec_env.vec_frame_stack import VecFrameStack
from baselines.common.vec_env.vec_monitor import VecMonitor
from baselines.common.vec_env.vec_normalize import VecNormalize
from baselines.common.vec_env.vec_remove_dict_obs import VecExtractDictObs
from baselines.common.vec_env.vec_video_recorder import EpisodeRecorder, VecVideoRecorder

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
