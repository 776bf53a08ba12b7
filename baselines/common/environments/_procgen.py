"""The Procgen games (Cobbe et al. 2020) as Gymnasium environments, each on an EnvPool pool of one."""

import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete

from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.fields import coerced
from baselines.common.wrappers import Info, Reset, Step

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot"),
    *("heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
_ID = re.compile(r"(procgen:)?procgen-(?P<game>\w+)(-v0)?")


def procgen_spec(env_id: str) -> EnvSpec | None:
    """The specification for a Procgen id, or None for any other id."""
    if not (match := _ID.fullmatch(env_id)):
        return None
    if (game := match["game"]) not in GAMES:
        raise UsageError(f"Procgen has no game {game!r}.{suggestion(game, GAMES)} Choose from {', '.join(GAMES)}.")
    return EnvSpec(f"procgen-{game}-v0", f"{__name__}:ProcgenEnv", kwargs={"game": game})


class ProcgenEnv(gymnasium.Env):
    """Plays `num_levels` levels from `start_level`, or all for 0. With `level_from_seed`, seed k plays level k.

    `info` has the "level_seed", and "is_success": whether this step completed the level.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        distribution_mode: str = "easy",
        level_from_seed: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        try:
            import envpool

            self._envpool, self._task = envpool, f"{game.capitalize()}{distribution_mode.capitalize()}-v0"
            if self._task not in envpool.list_all_envs():
                raise UsageError(f"{game} has no distribution_mode {distribution_mode!r}. Choose easy or hard.")
            defaults = envpool.make_spec(self._task).config
        except ImportError as error:
            raise UsageError(
                f"Procgen needs EnvPool and Qt ({error}). Run: pip install 'baselines[envpool]'; apt install libqt5gui5"
            ) from None
        allowed = set(defaults._fields) - {"seed", "num_envs", "num_threads", "channel_first"}
        if options.get("use_sequential_levels"):
            raise UsageError("EnvPool accepts use_sequential_levels, and does nothing with it. Leave it out.")
        if distribution_mode.lower() == "exploration" and (options.get("num_levels") or level_from_seed):
            raise UsageError(  # EnvPool would abort the process
                "The distribution_mode exploration has one fixed level, and no others to evaluate or test on. "
                "Set num_levels=0, and leave those out."
            )
        for name in options.keys() - allowed:
            raise UsageError(f"Procgen has no option {name} to set.{suggestion(name, allowed)}")
        for name, value in options.items():
            if isinstance(default := getattr(defaults, name), int):
                options[name] = coerced(name, value, type(default))
        self._options = options | {"num_envs": 1, "num_threads": 1, "channel_first": False}
        self._level_from_seed, self.render_mode = level_from_seed, render_mode
        self._pool: Any = None
        self.observation_space, self.action_space = Box(0, 255, (64, 64, 3), np.uint8), Discrete(15)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:  # a pool is seeded only as it is made, which takes milliseconds
            self.close()
            level = {"start_level": seed, "num_levels": 1} if self._level_from_seed and seed is not None else {}
            pool_seed = int(self.np_random.integers(2**30))
            self._pool = self._envpool.make_gymnasium(self._task, seed=pool_seed, **self._options | level)
        frames, infos = self._pool.reset()
        self._frame = frames[0]
        return self._frame, {"level_seed": int(infos["level_seed"][0])}

    def step(self, action: int) -> Step:
        frames, rewards, terminated, truncated, infos = self._pool.step(np.array([action], np.int32))
        info: Info = {"level_seed": int(infos["level_seed"][0])}
        info["is_success"] = bool(infos["prev_level_complete"][0] and terminated[0])
        self._frame = frames[0]
        return self._frame, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._frame if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
