"""Workers that return observations through shared memory."""

from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv


class ShmemVecEnv(SubprocVecEnv):
    """Another name for SubprocVecEnv, which shares memory already."""
