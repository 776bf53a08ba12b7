"""The Atari vectors of ale_py and EnvPool, which end lives and clip rewards themselves, with whole raw scores."""

import numpy as np
from gymnasium.vector import VectorEnv, VectorRewardWrapper

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env._vector_adapter import EnvPoolAdapter, VectorEnvAdapter
from baselines.common.wrappers import EpisodeCounter, Info, layers

_ALE_ADVICE = (
    "Make it with gymnasium.make_vec('ALE/<Game>-v5', n, reward_clipping=False, episodic_life=False, "
    "autoreset_mode='SameStep'); life_loss_info=True ends episodes at lost lives without restarting the game."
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
