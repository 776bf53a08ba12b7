"""Other libraries' vector environments as a VecEnv: Gymnasium's in any autoreset mode, EnvPool's and ale_py's."""

import functools
import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorRewardWrapper

from baselines.common._random_streams import seed_global_streams
from baselines.common._validation import blame, checked_batch, fitter, kept_info
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv, own_mask
from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import (
    StepResult,
    VecEnv,
    VecEnvWrapper,
    Visitor,
    copy_batch,
    endings,
    is_nested,
    map_leaves,
    put_in_batch,
    take_from_batch,
    visit_worker,
)
from baselines.common.wrappers import EPISODE_RECORDERS, EpisodeCounter, Info, class_names, layers, records_episodes

_WHOLE_BATCH_WRAPPERS = {"NormalizeObservation": "normalize_observations", "NormalizeReward": "normalize_rewards"}
_ALE_ADVICE = (
    "Make it with gymnasium.make_vec('ALE/<Game>-v5', n, reward_clipping=False, episodic_life=False, "
    "autoreset_mode='SameStep'); life_loss_info=True ends episodes at lost lives without restarting the game."
)


class Intake:
    """Copies another library's observations, which may lie in buffers that it reuses, and refuses misfits."""

    def __init__(self, space: gymnasium.Space, count: int) -> None:
        self._space, self._fit, self._fit_one = space, fitter(space, count), fitter(space)

    def batch(self, observations: Tree) -> Tree:
        return copy_batch(self._space, self._fit(observations))

    def one(self, observation: Tree, index: int) -> Tree:
        try:
            return copy_batch(self._space, self._fit_one(observation))
        except UsageError as error:
            blame(error, index)
            raise


def _explained(call: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """Call a Gymnasium vector, which meets a malformed result before we can."""
    try:
        return call(*arguments, **options)
    except Exception as error:
        blame(error)
        raise


class VectorEnvAdapter(VecEnv):
    """A Gymnasium VectorEnv. Finished environments are reset at once, so that no autoreset spends a step on it."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv.num_envs, venv.single_observation_space, venv.single_action_space)
        self.venv = venv
        self._core = core = venv.unwrapped
        # metadata is often a class attribute, which the latest instance has overwritten.
        mode = getattr(core, "autoreset_mode", None) or venv.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_itself = AutoresetMode(mode) is AutoresetMode.SAME_STEP
        self._actions: Tree = None
        self._intake = Intake(self.observation_space, self.num_envs)
        self.reports_episodes = records_episodes(venv) or _workers_record_episodes(core)
        self._has_masks = isinstance(core, SyncVectorEnv | AsyncVectorEnv) and all(
            core.call("has_wrapper_attr", "action_masks")
        )
        for name, setting in _WHOLE_BATCH_WRAPPERS.items():
            if not self._resets_itself and any(name in class_names(layer) for layer in layers(venv)):
                raise UsageError(
                    f"Gymnasium's vector {name} cannot reset one environment alone. Remove it and set {setting}=True."
                )

    def reset(self) -> Tree:
        seed = self._take_seed()
        if seed is not None and isinstance(self._core, AsyncVectorEnv):
            # Its workers run nothing but their environments' attributes.
            seeders = [functools.partial(seed_global_streams, seed + index) for index in range(self.num_envs)]
            self._core.set_attr("seed_global_streams", seeders)
            self._core.call("seed_global_streams")
        observations, infos = _explained(self.venv.reset, seed=seed)
        self.reset_infos[:] = self._with_masks(self._split(infos))
        self._shown = self._intake.batch(observations)
        return self._shown

    def step_async(self, actions: Tree) -> None:
        space = self.action_space
        self._actions = actions if is_nested(space) else np.asarray(actions, space.dtype)

    def step_wait(self) -> StepResult:
        space = self.observation_space
        observations, rewards, terminated, truncated, batched_infos = _explained(self.venv.step, self._actions)
        infos = self._with_masks(self._split(batched_infos))
        _, rewards, terminated, infos = checked_batch((None, rewards, terminated, infos), self.num_envs)
        truncated = checked_batch((None, rewards, truncated, infos), self.num_envs)[2]
        observations, rewards = self._intake.batch(observations), rewards.astype(float)
        dones, timeouts = terminated | truncated, truncated & ~terminated
        ended = np.flatnonzero(dones).tolist()
        for index in ended:
            if self._resets_itself:
                last = self._separate_ending(infos, index)
            else:
                last = take_from_batch(space, observations, index)
            infos[index] = kept_info(infos[index], ended=True)
            infos[index].pop("terminal_observation", None)
            if last is not None:
                infos[index]["terminal_observation"] = self._intake.one(last, index)
            infos[index]["TimeLimit.truncated"] = bool(timeouts[index])
        finished = self._finished(rewards, dones, infos)
        if ended and not self._resets_itself:
            self._restart(dones, finished, observations)
        elif ended:
            self._drop_overwritten(observations, timeouts, infos)
        self._shown = observations
        return observations, rewards, dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return list(self.venv.render()) if self.venv.render_mode else [None] * self.num_envs

    def close_extras(self) -> None:
        self.venv.close()

    def _visit(self, visitor: Visitor, index: int) -> Any:
        core = self._core
        if isinstance(core, AsyncVectorEnv):
            return visit_worker(core, visitor, index)
        if not isinstance(core, SyncVectorEnv):
            raise UsageError(
                f"{type(core).__name__} has no separate environments in which to look for {visitor.name!r}. "
                "Pass an id or a factory as env."
            )
        return visitor(core.envs[index])

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        """Mark the endings that call for a reset, which in Atari pools leaves out lost lives."""
        return dones

    def _separate_ending(self, infos: list[Info], index: int) -> Tree:
        """Part a same-step info into the ending's and the reset's, and return the last observation."""
        info = infos[index]
        last, ending = info.pop("final_obs", None), info.pop("final_info", None)
        if ending is None:
            ending = dict(info)
        if "episode" in info:  # a vector wrapper's, which describes the ending
            ending["episode"] = info.pop("episode")
        if self._has_masks:  # the last state's mask has gone with the reset
            ending["action_mask"] = np.ones(sum(np.size(part) for part in info["action_mask"]), bool)
        infos[index], self.reset_infos[index] = ending, info
        return last

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if not finished.any():
            return
        space = self.observation_space
        fresh, infos = _explained(self.venv.reset, options=_PartialReset(finished.copy()))
        fresh = self._intake.batch(fresh)
        if not isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            kept = (take_from_batch(space, batch, ~finished) for batch in (observations, fresh))
            map_leaves(self._check_untouched, space, *kept)
        put_in_batch(space, observations, finished, take_from_batch(space, fresh, finished))
        infos = self._with_masks(self._split(infos))
        for index in np.flatnonzero(finished):
            self.reset_infos[index] = infos[index]

    def _drop_overwritten(self, observations: Tree, timeouts: np.ndarray, infos: list[Info]) -> None:
        """Gymnasium's same-step mode resets an environment without copying its last observation first."""
        if not isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            return
        for index, last, _ in endings(timeouts, infos):
            before, first = (
                take_from_batch(self.observation_space, each, index) for each in (self._shown, observations)
            )
            trees: tuple[Tree, ...] = before, last, first
            parts = zip(*(optree.tree_leaves(each) for each in trees), strict=False)
            if any(end.dtype.kind == "f" and (end == start).all() and (end != old).any() for old, end, start in parts):
                del infos[index]["terminal_observation"]  # so that whoever needs it refuses to go on

    def _check_untouched(self, _: object, before: np.ndarray, after: np.ndarray) -> None:
        if not np.array_equal(before, np.asarray(after, before.dtype), equal_nan=True):
            raise UsageError(
                f"{type(self._core).__name__} ignores reset(options={{'reset_mask': ...}}), so one episode cannot "
                "end without the others. Use gymnasium.make_vec(..., vectorization_mode='sync'), or same-step "
                "autoreset."
            )

    def _split(self, infos: Info | list[Info]) -> list[Info]:
        return list(map(kept_info, infos)) if isinstance(infos, list) else _split_infos(infos, self.num_envs)

    def _with_masks(self, infos: list[Info]) -> list[Info]:
        if self._has_masks:
            for info, mask in zip(infos, self._core.call("action_masks"), strict=True):
                info["action_mask"] = own_mask(mask)
        return infos


class EnvPoolAdapter(VectorEnvAdapter):
    """An EnvPool pool. It is seeded when it is made, and its partial reset returns only the environments reset."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv)
        if self._core.is_async or self._core.config["max_num_players"] != 1:
            raise UsageError(
                "This EnvPool pool does not step one player in every environment at once. "
                "Make it without batch_size and max_num_players."
            )

    def seed(self, seed: int | None = None) -> None:
        """Do nothing: only envpool.make(seed=) can seed a pool."""

    def get_images(self) -> list[np.ndarray | None]:
        if self._core.render_mode != "rgb_array":
            return [None] * self.num_envs
        return list(self._core.render(env_ids=np.arange(self.num_envs)))

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if finished.any():
            self._insert(observations, *self.venv.reset(options={"reset_mask": finished.copy()}))

    def _insert(self, observations: Tree, fresh: Tree, infos: Info) -> None:
        order = infos["env_id"]
        put_in_batch(self.observation_space, observations, order, fresh)
        for index, info in zip(order, _split_infos(infos, len(order)), strict=True):
            self.reset_infos[index] = info


class _PartialReset(dict[str, Any]):
    """Reset options that still give their mask after it has been popped.

    SyncVectorEnv and AsyncVectorEnv pop the mask before RecordEpisodeStatistics looks for it, and that wrapper would
    then forget the episodes under way in all the other environments.
    """

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> np.ndarray:
        if key != "reset_mask":
            raise KeyError(key)
        return self._mask

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, self._mask) if key == "reset_mask" else super().pop(key, *default)


def _split_infos(batched: Info, count: int) -> list[Info]:
    """Turn a dict of arrays, where `_key` marks the environments that have `key`, into a dict for each."""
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


def _workers_record_episodes(core: Any) -> bool:
    # Wrappers in other processes show only in their description, "<Outer<Inner<...>>>".
    return isinstance(core, AsyncVectorEnv) and all(
        EPISODE_RECORDERS.intersection(re.findall(r"<(\w+)", description)) for description in core.call("__str__")
    )


def _report_games(games: EpisodeCounter, rewards: np.ndarray, game_over: np.ndarray, infos: list[Info]) -> None:
    """Count a step, and give each game that it ends an info["episode"]."""
    for info in infos:
        info.pop("episode", None)  # a wrapper's, which counts clipped rewards and single lives
    games.add(0, rewards.tolist(), game_over.tolist(), infos)
    for game in games.take():
        infos[game.env_index]["episode"] = {"r": game.score, "l": game.length}


class AleAdapter(VectorEnvAdapter):
    """ale_py's AtariVectorEnv. It hides its settings unless gymnasium.make_vec made it, and never gives raw rewards."""

    def __init__(self, venv: VectorEnv) -> None:
        super().__init__(venv)
        self.reports_episodes = True
        if self._core.spec is None:
            raise UsageError(f"An AtariVectorEnv that is built directly does not say if it hides scores. {_ALE_ADVICE}")
        self._settings = self._core.spec.kwargs
        if self._core.batch_size != self.num_envs:
            raise UsageError("This AtariVectorEnv steps only some environments at a time. Make it without batch_size.")
        if any(isinstance(layer, VectorRewardWrapper) for layer in layers(venv)):
            raise UsageError(
                "A reward wrapper hides this AtariVectorEnv's scores. "
                "Change rewards in a VecEnvWrapper around as_vec_env(pool) instead."
            )
        if self._settings.get("reward_clipping", True) or self._settings.get("episodic_life"):
            raise UsageError(
                f"This AtariVectorEnv clips rewards or restarts at a lost life, which hides the score. {_ALE_ADVICE}"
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


class EnvPoolAtariAdapter(EnvPoolAdapter):
    """EnvPool's Atari, whose infos hold the raw reward and the true end of the game."""

    def __init__(self, venv: VectorEnv) -> None:
        super().__init__(venv)
        self.reports_episodes = True
        self._step_limit = self._core.config["max_episode_steps"]
        if self._core.config["episodic_life"] and venv is not self._core:
            raise UsageError(
                "Gymnasium's wrappers cannot continue an EnvPool game after a lost life. "
                "Pass the pool itself, or make it with episodic_life=False."
            )

    def reset(self) -> Tree:
        self._games = EpisodeCounter(self.num_envs)
        return super().reset()

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        terminated = _column(infos, "terminated") > 0
        # The pool limits whole games, but counts single lives when it decides whether to call that a truncation.
        timeouts = dones & ~terminated & [game.length + 1 >= self._step_limit for game in self._games.running]
        for index in np.flatnonzero(timeouts):
            infos[index]["TimeLimit.truncated"] = True
        game_over = dones & terminated | timeouts
        _report_games(self._games, _column(infos, "reward"), game_over, infos)
        return game_over

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        super()._restart(dones, finished, observations)
        continuing = np.flatnonzero(dones & ~finished)
        if len(continuing):
            # reset() would start a new game. The pool's own autoreset, which ignores the action, goes on with this one.
            fresh, *_, infos = self._core.step(np.zeros(len(continuing), int), continuing)
            self._insert(observations, fresh, infos)


def _column(infos: list[Info], key: str) -> np.ndarray:
    return np.array([info[key] for info in infos])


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
