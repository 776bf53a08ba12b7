"""Environments and argument parsers for scripts in the manner of OpenAI Baselines."""

import argparse
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from gymnasium import spaces

from baselines.common import logger, set_global_seeds
from baselines.common._machine import launcher_rank
from baselines.common._old_names import old_names
from baselines.common._random_streams import SEEDS_PER_RANK
from baselines.common.atari_wrappers import wrap_deepmind
from baselines.common.environments import ResolvedId, make_from_spec, make_game, resolve_id
from baselines.common.errors import UsageError
from baselines.common.settings import split_flags
from baselines.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from baselines.common.wrappers import (
    ClipActionsWrapper,
    Environment,
    Monitor,
    ObservationWrapper,
    Reset,
    RewardScaler,
    Wrapper,
    as_gymnasium_space,
    offering_old_api,
)

__getattr__ = old_names(__name__)

_Options: TypeAlias = Mapping[str, Any] | None  # keyword arguments that are passed on


def make_vec_env(
    env_id: str,
    env_type: str | None,
    num_env: int,
    seed: int | None,
    wrapper_kwargs: _Options = None,
    env_kwargs: _Options = None,
    start_index: int = 0,
    reward_scale: float = 1.0,
    flatten_dict_observations: bool = True,
    gamestate: str | None = None,
    initializer: Callable[..., object] | None = None,
    force_dummy: bool = False,
) -> VecEnv:
    """`num_env` results of `make_env`, in workers if there are several. Seeds differ by rank."""
    if num_env < 1:
        raise UsageError(f"num_env must be at least 1, not {num_env}.")
    rank = launcher_rank()
    seed = None if seed is None else seed + SEEDS_PER_RANK * rank
    set_global_seeds(seed)
    make = functools.partial(
        make_env,
        _resolved(env_id, env_type, gamestate, env_kwargs),
        env_type,
        rank,
        seed=seed,
        reward_scale=reward_scale,
        flatten_dict_observations=flatten_dict_observations,
        wrapper_kwargs=wrapper_kwargs,
        env_kwargs=env_kwargs,
        logger_dir=logger.get_current().get_dir(),
        initializer=initializer,
    )
    factories = [functools.partial(make, start_index + index) for index in range(num_env)]
    return DummyVecEnv(factories) if force_dummy or num_env == 1 else SubprocVecEnv(factories)


def make_env(
    env_id: str | ResolvedId,
    env_type: str | None,
    mpi_rank: int = 0,
    subrank: int = 0,
    seed: int | None = None,
    reward_scale: float = 1.0,
    gamestate: str | None = None,
    flatten_dict_observations: bool = True,
    wrapper_kwargs: _Options = None,
    env_kwargs: _Options = None,
    logger_dir: str | None = None,
    initializer: Callable[..., object] | None = None,
) -> Wrapper:
    """A monitored environment, seeded `seed + subrank`. `wrapper_kwargs` go to `wrap_deepmind`."""
    if initializer is not None:
        initializer(mpi_rank=mpi_rank, subrank=subrank)
    resolved = _resolved(env_id, env_type, gamestate, env_kwargs) if isinstance(env_id, str) else env_id
    # As in the original, only a script that asks for the Atari preprocessing gets it.
    is_atari = env_type == "atari"
    if wrapper_kwargs and not is_atari:
        raise UsageError(f"wrapper_kwargs go to the Atari wrappers, but env_type is {env_type!r}.")
    env = (make_game if is_atari else make_from_spec)(resolved.spec, env_kwargs or {})
    if flatten_dict_observations and isinstance(as_gymnasium_space(env.observation_space), spaces.Dict):
        env = _Flattened(env)
    env = _monitored(env, None if seed is None else seed + subrank, logger_dir, f"{mpi_rank}.{subrank}")
    if is_atari:
        env = wrap_deepmind(env, **(wrapper_kwargs or {}))
    if isinstance(as_gymnasium_space(env.action_space), spaces.Box):
        env = ClipActionsWrapper(env)
    return env if reward_scale == 1 else RewardScaler(env, reward_scale)


def make_atari_env(
    env_id: str, num_env: int, seed: int | None, wrapper_kwargs: _Options = None, start_index: int = 0
) -> VecEnv:
    """`make_vec_env` with the Atari preprocessing."""
    return make_vec_env(env_id, "atari", num_env, seed, wrapper_kwargs, start_index=start_index)


def make_mujoco_env(env_id: str, seed: int | None, reward_scale: float = 1.0) -> Wrapper:
    """One environment for this rank, with a monitor file in the logger's folder."""
    rank, folder = launcher_rank(), logger.get_current().get_dir()
    set_global_seeds(seed)
    seed = None if seed is None else seed + SEEDS_PER_RANK * rank
    env = _monitored(make_from_spec(_resolved(env_id).spec, {}), seed, folder, str(rank))
    return env if reward_scale == 1 else RewardScaler(env, reward_scale)


def _resolved(
    env_id: str, env_type: str | None = None, gamestate: str | None = None, env_kwargs: _Options = None
) -> ResolvedId:
    if env_type == "retro" or gamestate is not None:
        raise UsageError("Retro games have no ids here. Use retro_wrappers.make_retro, in a factory.")
    resolved = resolve_id(env_id, env_type, env_kwargs)
    if (env_type, resolved.family) == ("atari", "atari_ram"):
        raise UsageError(f"env_type='atari' resizes pixels, and {env_id} gives RAM. Pass the id itself as env.")
    if resolved.notice:
        logger.get_current().log(resolved.notice)
    return resolved


def _monitored(env: Environment, seed: int | None, folder: str | None, name: str) -> Wrapper:
    env = offering_old_api(env if seed is None else _Seeded(env, seed))
    return Monitor(env, Path(folder, f"{name}.{Monitor.EXT}") if folder else None, allow_early_resets=True)


class _Seeded(Wrapper):
    """Seeds the first reset, unless it is given a seed. Gymnasium has no other way to seed."""

    def __init__(self, env: Environment, seed: int) -> None:
        super().__init__(env)
        self._seed: int | None = seed
        if self._wraps_gym and hasattr(env, "seed"):
            env.seed(seed)
            self._seed = None

    def _reset(self, **options: object) -> Reset:
        seed, self._seed = self._seed, None
        if seed is not None and options.get("seed") is None:
            options["seed"] = seed
        return super()._reset(**options)


class _Flattened(ObservationWrapper):
    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._parts = as_gymnasium_space(self.observation_space)
        self.observation_space = spaces.flatten_space(self._parts)

    def observation(self, observation: object) -> object:
        return spaces.flatten(self._parts, observation)


def arg_parser() -> argparse.ArgumentParser:
    """An empty parser whose help shows the defaults."""
    return argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)


def common_arg_parser() -> argparse.ArgumentParser:
    """The flags of the original's `baselines.run`. A script decides what to do with them."""
    parser = arg_parser()
    add = parser.add_argument
    add("--env", default="Reacher-v2", help="the environment's id")
    add("--env_type", help="its family, such as atari or mujoco")
    add("--seed", type=int, help="the random seed")
    add("--alg", default="ppo2", help="the algorithm")
    add("--num_timesteps", "--num-timesteps", type=float, default=1e6, help="the budget in environment steps")
    add("--network", help="the network, such as mlp, cnn or lstm")
    add("--gamestate", help="the starting state of a Gym Retro game")
    add("--num_env", type=int, help="copies of the environment")
    add("--reward_scale", type=float, default=1.0, help="a factor on the rewards")
    add("--save_path", help="a file for the trained model")
    add("--save_video_interval", type=int, default=0, help="steps between videos; 0 for none")
    add("--save_video_length", type=int, default=200, help="steps in a video")
    add("--log_path", help="a folder for the logs")
    add("--play", action="store_true", help="show the trained model")
    return parser


def atari_arg_parser() -> argparse.ArgumentParser:
    """`common_arg_parser`, with Breakout and 10M steps as its defaults."""
    parser = common_arg_parser()
    parser.set_defaults(env="BreakoutNoFrameskip-v4", num_timesteps=10_000_000)
    return parser


def mujoco_arg_parser() -> argparse.ArgumentParser:
    """`common_arg_parser`, whose defaults are MuJoCo's already."""
    return common_arg_parser()


def parse_unknown_args(args: Sequence[str]) -> dict[str, str]:
    """Read what a parser left over as text by name. A flag without a value gives "True"."""
    return {name: "True" if value is None else value for name, value in split_flags(args).items()}
