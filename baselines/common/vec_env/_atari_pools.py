"""Atari pools, which clip rewards and end episodes at lost lives inside native code."""

from baselines.common.vec_env._vector_env import EnvPoolAdapter, VectorEnvAdapter


class AleAdapter(VectorEnvAdapter):
    pass


class EnvPoolAtariAdapter(EnvPoolAdapter):
    pass
