"""Other libraries' vectorized environments, presented as a VecEnv."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.vec_env import _batches
from baselines.common.vec_env._atari_pools import AleAdapter, EnvPoolAtariAdapter
from baselines.common.vec_env._vector_env import EnvPoolAdapter, VectorEnvAdapter
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import class_names


def is_vectorized(env: object) -> bool:
    """Whether `env` is a batch of environments, of this library or another."""
    if isinstance(env, type):
        return False
    if isinstance(env, VecEnv | VectorEnv) or "EnvPoolMixin" in class_names(env):
        return True
    return all(hasattr(env, name) for name in ("num_envs", "reset", "step"))


def as_vec_env(env: Any) -> VecEnv:
    """Return a VecEnv unchanged, and adapt a duck-typed VecEnv, a Gymnasium VectorEnv or an EnvPool pool."""
    if isinstance(env, VecEnv):
        return env
    if not is_vectorized(env):
        raise UsageTypeError(f"{env!r} is not vectorized. Put a single environment in DummyVecEnv([lambda: env]).")
    if "DMEnvPoolMixin" in class_names(env):
        raise UsageError("This EnvPool pool speaks dm_env's API. Make it with envpool.make_gymnasium().")
    if not isinstance(env, VectorEnv):
        return _DuckAdapter(env)
    core: Any = env.unwrapped
    if "EnvPoolMixin" in class_names(core):
        return EnvPoolAtariAdapter(env) if "episodic_life" in core.config else EnvPoolAdapter(env)
    if "AtariVectorEnv" in class_names(core):
        return AleAdapter(env)
    if env is core and env.spec is not None and type(env).__module__.startswith("gymnasium.envs."):
        return VectorEnvAdapter(_separate(env.spec, env.num_envs))
    return VectorEnvAdapter(env)


def _separate(spec: gymnasium.envs.registration.EnvSpec, count: int) -> VectorEnv:
    """Remake one of Gymnasium's array implementations, as of CartPole, which cannot reset one environment alone."""
    options = {key: value for key, value in spec.kwargs.items() if key not in ("num_envs", "vectorization_mode")}
    return gymnasium.make_vec(spec.id, count, vectorization_mode="sync", **options)


class _DuckAdapter(VecEnvWrapper):
    """Another library's VecEnv, which may reuse its buffers and may have step() alone."""

    def __init__(self, venv: Any) -> None:
        if getattr(venv, "is_vector_env", False):
            raise UsageError(
                f"{type(venv).__name__} is a vector environment of the old gym, whose resets differ from version to "
                "version. Pass its environment factories to DummyVecEnv or SubprocVecEnv."
            )
        super().__init__(venv)
        self._actions: Tree = None

    def reset(self) -> Tree:
        return _batches.copy(self.observation_space, self.venv.reset())

    def step_async(self, actions: Tree) -> None:
        self._actions = actions

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = self.venv.step(self._actions)
        infos = [dict(info) for info in infos]
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = _batches.copy(self.observation_space, info["terminal_observation"])
        observations = _batches.copy(self.observation_space, observations)
        return observations, np.array(rewards, float), np.array(dones, bool), infos
