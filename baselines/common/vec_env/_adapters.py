"""Telling another library's vectorized environment, and choosing the adapter that presents it as a VecEnv."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from baselines.common._door.infos import kept_info
from baselines.common._door.results import checked_batch
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.vec_env._game_adapters import AleAdapter, EnvPoolAtariAdapter
from baselines.common.vec_env._vector_adapter import EnvPoolAdapter, Intake, VectorEnvAdapter
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper, endings
from baselines.common.wrappers import class_names, layers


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


def unseeded(venv: VecEnv) -> tuple[str | None, str | None]:
    """If `seed` does not reach these environments, a line that says so, and what does settle their streams if known."""
    for layer in layers(venv):
        if isinstance(layer, EnvPoolAdapter):
            config = layer._core.config
            seed = config.get("env_seed") or config["seed"]
            note = f"The run's seed does not reach EnvPool: this pool keeps seed={seed}, from envpool.make"
            return note, f"{type(layer._core).__name__} with seed={seed}"
    core = venv.unwrapped
    is_ours = isinstance(core, DummyVecEnv | SubprocVecEnv | VectorEnvAdapter)
    seeders = (getattr(type(layer), "seed", VecEnv.seed) for layer in layers(venv))
    if is_ours or any(seeder not in (VecEnv.seed, VecEnvWrapper.seed) for seeder in seeders):
        return None, None
    return f"The run's seed does not reach {type(core).__name__}, which has no seed() of its own", None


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
        self._intake = Intake(self.observation_space, self.num_envs)

    def reset(self) -> Tree:
        return self._intake.batch(self.venv.reset())

    def step_async(self, actions: Tree) -> None:
        self._actions = actions

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = checked_batch(self.venv.step(self._actions), self.num_envs)
        infos = list(map(kept_info, infos, dones))
        for index, last, _ in endings(dones, infos):
            if last is not None:
                infos[index]["terminal_observation"] = self._intake.one(last, index)
        return self._intake.batch(observations), rewards.astype(float), dones, infos
