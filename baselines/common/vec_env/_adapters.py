"""Other libraries' vector environments as a VecEnv: Gymnasium's, EnvPool's and ale_py's."""

import functools
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorRewardWrapper

from baselines.common import wrappers
from baselines.common._random_streams import seed_global_streams
from baselines.common._validation import Info, StepResult, checked_batch, checker, copied, copied_info
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.vec_env.dummy_vec_env import own_mask
from baselines.common.vec_env.vec_env import (
    VecEnv,
    VecEnvWrapper,
    Visitor,
    endings,
    map_last_observations,
    put_in_batch,
    take_from_batch,
)
from baselines.common.wrappers import EpisodeCounter, is_named, layers


class VectorEnvAdapter(VecEnv):
    """A Gymnasium VectorEnv. Finished environments are reset at once, in any autoreset mode.

    Observations are copied, since they may lie in buffers that the vector reuses.
    """

    def __init__(self, venv: Any) -> None:
        super().__init__(venv.num_envs, venv.single_observation_space, venv.single_action_space)
        self.venv = venv
        self._core = core = venv.unwrapped
        # metadata is often a class attribute, which the latest instance has overwritten.
        mode = getattr(core, "autoreset_mode", None) or venv.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_itself = AutoresetMode(mode) is AutoresetMode.SAME_STEP
        self._actions: Tree = None
        self._check = checker(self.observation_space, self.num_envs)
        self._check_one = checker(self.observation_space)
        remote = wrappers.remote_wrapper_names(core)
        workers_record = bool(remote) and all(map(wrappers.EPISODE_RECORDERS.intersection, remote))
        self.reports_episodes = wrappers.records_episodes(venv) or workers_record
        self._has_envs = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        self._has_masks = self._has_envs and all(core.call("has_wrapper_attr", "action_masks"))
        normalizes = any(is_named(layer, "NormalizeObservation", "NormalizeReward") for layer in layers(venv))
        if normalizes and not self._resets_itself:
            raise UsageError(
                "A vector's normalising wrapper cannot reset one copy. "
                "Use normalize_observations=True or normalize_rewards=True instead."
            )

    def reset(self) -> Tree:
        seed = self._take_seed()
        if seed is not None and isinstance(self._core, AsyncVectorEnv):
            # Its workers run nothing but their environments' attributes.
            seeders = [functools.partial(seed_global_streams, seed + index) for index in range(self.num_envs)]
            self._core.set_attr("seed_global_streams", seeders)
            self._core.call("seed_global_streams")
        observations, infos = self.venv.reset(seed=seed)
        self.reset_infos[:] = self._split(infos)
        self._previous = copied(self._check(observations))
        return self._previous

    def step_async(self, actions: Tree) -> None:
        dtype = self.action_space.dtype  # None for a Dict or a Tuple
        self._actions = actions if dtype is None else np.asarray(actions, dtype)

    def step_wait(self) -> StepResult:
        observations, rewards, terminated, truncated, infos = self.venv.step(self._actions)
        _, rewards, terminated, infos = checked_batch((None, rewards, terminated, self._split(infos)), self.num_envs)
        truncated = checked_batch((None, rewards, truncated, infos), self.num_envs)[2]
        observations = copied(self._check(observations))
        dones, timeouts = terminated | truncated, truncated & ~terminated
        for index in np.flatnonzero(dones).tolist():
            if self._resets_itself:
                last = self._separate_ending(infos, index)
            else:
                last = take_from_batch(self.observation_space, observations, index)
            info = infos[index] = copied_info(infos[index], ended=True)
            info |= {"terminal_observation": last, "TimeLimit.truncated": bool(timeouts[index])}
            if last is None:
                del info["terminal_observation"]
        map_last_observations(lambda last: copied(self._check_one(last)), dones, infos)
        finished = self._finished(rewards, dones, infos)
        if dones.any() and not self._resets_itself:
            self._restart(dones, finished, observations)
        elif self._has_envs:
            self._drop_overwritten(observations, timeouts, infos)
        self._previous = observations
        return observations, rewards, dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return list(self.venv.render()) if self.venv.render_mode else [None] * self.num_envs

    def close_extras(self) -> None:
        self.venv.close()

    def _visit(self, visitor: Visitor, index: int) -> Any:
        core = self._core
        if not self._has_envs:
            raise UsageError(f"{type(core).__name__} has no separate environments with attributes.")
        if isinstance(core, SyncVectorEnv):
            return visitor(core.envs[index])

        def call(name: str, *arguments: object, **options: object) -> Any:
            # AsyncVectorEnv's own methods address all of its workers.
            core.parent_pipes[index].send(("_call", (name, arguments, options)))
            result, succeeded = core.parent_pipes[index].recv()
            core._raise_if_errors([succeeded or other != index for other in range(self.num_envs)])
            return result

        if not call("has_wrapper_attr", visitor.name):  # asking for it would end the worker
            raise visitor.missing(f"environment {index}")
        if visitor.action != "call":
            return call(f"{visitor.action}_wrapper_attr", visitor.name, *visitor.arguments)
        return call(visitor.name, *visitor.arguments, **visitor.options)

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        """Mark the endings that call for a reset, which in Atari pools leaves out lost lives."""
        return dones

    def _separate_ending(self, infos: list[Info], index: int) -> Tree:
        """Split a same-step info into the step's and the reset's. Return the last observation."""
        info = infos[index]
        last, ending = info.pop("final_obs", None), info.pop("final_info", None)
        if ending is None:
            ending = dict(info)
        if "episode" in info:  # a vector wrapper's, which describes the ending
            ending["episode"] = info.pop("episode")
        if self._has_masks:  # the last state's mask has gone with the reset
            ending["action_mask"] = optree.tree_map(np.ones_like, info["action_mask"])
        infos[index], self.reset_infos[index] = ending, info
        return last

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if not finished.any():
            return
        space = self.observation_space
        fresh, infos = self.venv.reset(options=_PartialReset(finished.copy()))
        fresh, infos = self._check(fresh), self._split(infos)
        if not self._has_envs:
            before, after = (
                optree.tree_leaves(take_from_batch(space, each, ~finished)) for each in (observations, fresh)
            )
            if not all(map(functools.partial(np.array_equal, equal_nan=True), before, after)):
                raise UsageError(
                    f"{type(self._core).__name__} ignores the reset_mask, and so resets all copies. "
                    "Use gymnasium.make_vec(..., vectorization_mode='sync'), or same-step autoreset."
                )
        put_in_batch(observations, finished, take_from_batch(space, fresh, finished))
        for index in np.flatnonzero(finished):
            self.reset_infos[index] = infos[index]

    def _drop_overwritten(self, observations: Tree, timeouts: np.ndarray, infos: list[Info]) -> None:
        """Gymnasium's same-step mode resets without copying the last observation first."""
        space = self.observation_space
        for index, last, _ in endings(timeouts, infos):
            before, first = (take_from_batch(space, each, index) for each in (self._previous, observations))
            trees: tuple[Tree, ...] = before, last, first
            parts = zip(*(optree.tree_leaves(each) for each in trees), strict=False)
            if any(end.dtype.kind == "f" and (end == start).all() and (end != old).any() for old, end, start in parts):
                del infos[index]["terminal_observation"]  # so that whoever needs it refuses

    def _split(self, batched: Info | list[Info]) -> list[Info]:
        """An info for each environment, with the result of its `action_masks()` if it has one."""
        infos = [*map(copied_info, batched)] if isinstance(batched, list) else _split_infos(batched, self.num_envs)
        if self._has_masks:
            for info, mask in zip(infos, self._core.call("action_masks"), strict=True):
                info["action_mask"] = own_mask(mask)
        return infos


class EnvPoolAdapter(VectorEnvAdapter):
    """An EnvPool pool. For Atari, its infos hold the raw reward and the true end of the game."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv)
        config = self._core.config
        if self._core.is_async or config["max_num_players"] != 1:
            raise UsageError("Make the EnvPool pool without batch_size and max_num_players.")
        if config.get("episodic_life") and venv is not self._core:
            raise UsageError("With episodic_life=True, pass the EnvPool pool without wrappers.")
        self._is_atari, self._step_limit = "episodic_life" in config, config["max_episode_steps"]
        self.reports_episodes |= self._is_atari

    def seed(self, seed: int | None = None) -> None:
        """Do nothing: only envpool.make(seed=) can seed a pool."""

    def reset(self) -> Tree:
        self._games = EpisodeCounter(self.num_envs)
        return super().reset()

    def get_images(self) -> list[np.ndarray | None]:
        if self._core.render_mode != "rgb_array":
            return [None] * self.num_envs
        return list(self._core.render(env_ids=np.arange(self.num_envs)))

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        if not self._is_atari:
            return dones
        terminated = _column(infos, "terminated") > 0
        # The pool limits whole games, but counts single lives when it reports a truncation.
        timeouts = dones & ~terminated & [game.length + 1 >= self._step_limit for game in self._games.running]
        for index in np.flatnonzero(timeouts):
            infos[index]["TimeLimit.truncated"] = True
        game_over = dones & terminated | timeouts
        _report_games(self._games, _column(infos, "reward"), game_over, infos)
        return game_over

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if finished.any():
            self._insert(observations, *self.venv.reset(options={"reset_mask": finished.copy()}))
        if len(continuing := np.flatnonzero(dones & ~finished)):
            # reset() would start a new game. The pool's autoreset goes on, and ignores the action.
            fresh, *_, infos = self._core.step(np.zeros(len(continuing), int), continuing)
            self._insert(observations, fresh, infos)

    def _insert(self, observations: Tree, fresh: Tree, infos: Info) -> None:
        """A pool returns only the environments that it was asked for, with their numbers."""
        order = infos["env_id"]
        put_in_batch(observations, order, fresh)
        for index, info in zip(order, _split_infos(infos, len(order)), strict=True):
            self.reset_infos[index] = info


class _PartialReset(dict[str, Any]):
    """Reset options that still give their mask after it has been popped.

    SyncVectorEnv and AsyncVectorEnv pop it before RecordEpisodeStatistics looks for it, and that
    wrapper would then forget the episodes under way in all the other environments.
    """

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> np.ndarray:
        return {"reset_mask": self._mask}[key]

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, self._mask) if key == "reset_mask" else super().pop(key, *default)


def _split_infos(batched: Info, count: int) -> list[Info]:
    """A dict for each environment, from a dict of arrays in which `_key` marks who has `key`."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, values in batched.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in batched:
            continue
        if isinstance(values, dict):
            values = _split_infos(values, count)
        elif not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
            values = [values] * count
        present = batched.get(f"_{key}")
        for index in range(count) if present is None else np.flatnonzero(present):
            value = values[index]
            infos[index][key] = value.copy() if isinstance(value, np.ndarray) else value
    return infos


def _report_games(games: EpisodeCounter, rewards: np.ndarray, game_over: np.ndarray, infos: list[Info]) -> None:
    """Count a step, and give each game that it ends an info["episode"]."""
    for info in infos:
        info.pop("episode", None)  # a wrapper's, which counts clipped rewards and single lives
    games.add(0, rewards.tolist(), game_over.tolist(), infos)
    for game in games.take():
        infos[game.env_index]["episode"] = {"r": game.score, "l": game.length}


class AleAdapter(VectorEnvAdapter):
    """ale_py's AtariVectorEnv. It shows its settings only if gymnasium.make_vec made it."""

    def __init__(self, venv: VectorEnv) -> None:
        super().__init__(venv)
        self.reports_episodes = True
        self._settings = self._core.spec.kwargs if self._core.spec else {}
        if self._core.batch_size != self.num_envs:
            raise UsageError("Make the AtariVectorEnv without batch_size.")
        is_wrapped = any(isinstance(layer, VectorRewardWrapper) for layer in layers(venv))
        if is_wrapped or self._settings.get("reward_clipping", True) or self._settings.get("episodic_life"):
            raise UsageError(
                "This AtariVectorEnv may hide the true scores. Use gymnasium.make_vec(ID, n, "
                "reward_clipping=False, episodic_life=False), with no reward wrapper. "
                "life_loss_info=True ends episodes at lost lives without restarting the game."
            )

    def reset(self) -> Tree:
        observations = super().reset()
        self._games = EpisodeCounter(self.num_envs)
        self._frames, self._lives = (_column(self.reset_infos, key) for key in ("episode_frame_number", "lives"))
        return observations

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        frames, lives = _column(infos, "episode_frame_number"), _column(infos, "lives")
        restarted = frames <= self._frames
        timeouts = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        if self._resets_itself:
            game_over = dones & restarted
        else:
            signals_lives = self._settings.get("life_loss_info", False)
            game_over = dones & ~(signals_lives & (lives > 0) & (lives < self._lives) & ~timeouts)
        _report_games(self._games, rewards, game_over, infos)
        self._frames, self._lives = frames, lives
        return game_over

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        super()._restart(dones, finished, observations)
        for index in np.flatnonzero(finished):
            info = self.reset_infos[index]
            self._frames[index], self._lives[index] = info["episode_frame_number"], info["lives"]


def _column(infos: list[Info], key: str) -> np.ndarray:
    return np.array([info[key] for info in infos])


def is_vectorized(env: object) -> bool:
    """Whether `env` is a batch of environments, of this library or another."""
    if isinstance(env, type):
        return False
    if isinstance(env, VecEnv | VectorEnv) or is_named(env, "EnvPoolMixin"):
        return True
    return all(hasattr(env, name) for name in ("num_envs", "reset", "step"))


def as_vec_env(env: Any) -> VecEnv:
    """Adapt a duck-typed VecEnv, a Gymnasium VectorEnv or an EnvPool pool. A VecEnv passes."""
    if isinstance(env, VecEnv):
        return env
    if not is_vectorized(env):
        raise UsageTypeError(f"{env!r} is not vectorized. Use DummyVecEnv([lambda: env]).")
    if is_named(env, "DMEnvPoolMixin"):
        raise UsageError("This pool has dm_env's API. Make it with envpool.make_gymnasium().")
    if not isinstance(env, VectorEnv):
        return _DuckAdapter(env)
    core: Any = env.unwrapped
    if is_named(core, "EnvPoolMixin"):
        return EnvPoolAdapter(env)
    if is_named(core, "AtariVectorEnv"):
        return AleAdapter(env)
    if env is core and env.spec is not None and type(env).__module__.startswith("gymnasium.envs."):
        # Gymnasium's array implementations, as of CartPole, cannot reset one environment alone.
        options = env.spec.kwargs | {"num_envs": env.num_envs, "vectorization_mode": "sync"}
        env = gymnasium.make_vec(env.spec.id, **options)
    return VectorEnvAdapter(env)


def envpool_seed(venv: VecEnv) -> str | None:
    """For an EnvPool pool, which `seed` cannot reach, its task and the seed it was made with."""
    for layer in layers(venv):
        if isinstance(layer, EnvPoolAdapter):
            config = layer._core.config
            return f"{type(layer._core).__name__} with seed={config.get('env_seed') or config['seed']}"
    return None


class _DuckAdapter(VecEnvWrapper):
    """Another library's VecEnv, which may reuse its buffers and may have step() alone."""

    def __init__(self, venv: Any) -> None:
        if getattr(venv, "is_vector_env", False):
            raise UsageError("The old gym's vectors reset in several ways. Use DummyVecEnv instead.")
        super().__init__(venv)
        self._actions: Tree = None
        self._check = checker(self.observation_space, self.num_envs)
        self._check_one = checker(self.observation_space)

    def reset(self) -> Tree:
        return copied(self._check(self.venv.reset()))

    def step_async(self, actions: Tree) -> None:
        self._actions = actions

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = checked_batch(self.venv.step(self._actions), self.num_envs)
        infos = list(map(copied_info, infos, dones))
        map_last_observations(lambda last: copied(self._check_one(last)), dones, infos)
        return copied(self._check(observations)), rewards, dones, infos
