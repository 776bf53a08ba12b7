"""One raw score for each whole episode, whatever the wrappers in between do to rewards and endings."""

from collections import deque

from baselines.common._door.infos import LIFE_LOST, LOST_LIFE, has_report
from baselines.common._door.results import checked_step
from baselines.common.wrappers import (
    EPISODE_RECORDERS,
    Environment,
    EpisodicLifeEnv,
    Monitor,
    Reset,
    RunningEpisode,
    Step,
    Wrapper,
    as_gymnasium,
    class_names,
    layers,
)

# Wrappers that serve learning and are no part of the task, so the score is counted beneath them.
# They go by name, to cover Gymnasium's, gym's and the copies that many projects keep.
_LEARNING_AIDS = frozenset({"EpisodicLifeEnv", "FireResetEnv", "RewardWrapper", "NormalizeReward"})


class ScoreKeeper(Wrapper):
    """Counts scores low in a chain of wrappers, for the `ScoreMonitor` at its top.

    It adds nothing to `info`, because Gymnasium's RecordEpisodeStatistics fails on finding an "episode" there.
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.has_recorder = _holds_own_recorder(env)
        self.finished: deque[RunningEpisode] = deque()
        self._episode = RunningEpisode()

    def finish(self) -> None:
        """End the episode under way, if it has had a step."""
        if self._episode.length:
            self.finished.append(self._episode)
        self._episode = RunningEpisode()

    def _reset(self, **options: object) -> Reset:
        self._episode = RunningEpisode()
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        step = self._checked_step(action)
        self._episode.add(step[1], step[4])
        if step[2] or step[3]:
            if self.has_recorder:  # the environment's own recorder reports this ending
                self._episode = RunningEpisode()
            self.finish()
        return step


class ScoreMonitor(Monitor):
    """Reports a `ScoreKeeper`'s scores, including those of episodes that a wrapper in between ends early."""

    def __init__(self, env: Environment, keeper: ScoreKeeper) -> None:
        super().__init__(as_gymnasium(env), None, allow_early_resets=True)
        self._keeper = keeper
        # For `wrapper_layers`: each entry of the setting `wrappers`, what it was given, and what it returned.
        self.wrapped_by: list[tuple[object, Environment, Environment]] = []
        # Other projects' copies do not mark a lost life in info.
        self._foreign_lives = [
            each for each in layers(env) if _ends_lives(each) and not isinstance(each, EpisodicLifeEnv)
        ]

    def step(self, action: object) -> Step:
        keeper, step = self._keeper, self.env.step(action)
        if self.env is not keeper:
            step = checked_step(step)
        ended = step[2] or step[3]
        is_stray = "episode" in step[4] and not keeper.has_recorder and has_report(step[4])
        if not (ended or keeper.finished or is_stray):
            return step
        info = {name: value for name, value in step[4].items() if not (is_stray and name == "episode")}
        if step[2] and not all(getattr(layer, "was_real_done", True) for layer in self._foreign_lives):
            info |= LOST_LIFE
        if not (ended and info.get(LIFE_LOST)):
            if ended:
                keeper.finish()
            if keeper.finished:
                info["episode"] = self._record(keeper.finished.popleft(), info)
        return step[0], step[1], step[2], step[3], info


def _ends_lives(layer: object) -> bool:
    return "EpisodicLifeEnv" in class_names(layer)


def _holds_own_recorder(env: Environment) -> bool:
    """Whether `env` reports whole episodes itself. A recorder above EpisodicLifeEnv sees single lives, so not that."""
    for layer in reversed(list(layers(env))):
        if _ends_lives(layer):
            break
        if EPISODE_RECORDERS.intersection(class_names(layer)):
            return True
    return False


def insert_score_keeper(env: Environment) -> tuple[Environment, ScoreKeeper]:
    """Put a `ScoreKeeper` beneath the learning aids of `env`, or on top if there are none or it keeps its own score."""
    aids = [layer for layer in layers(env) if _LEARNING_AIDS.intersection(class_names(layer))]
    if not aids or _holds_own_recorder(env):
        keeper = ScoreKeeper(as_gymnasium(env))
        return keeper, keeper
    keeper = aids[-1].env = ScoreKeeper(aids[-1].env)
    return as_gymnasium(env), keeper


def remove_score_keeper(env: Environment) -> None:
    """Undo `insert_score_keeper`, for an environment that goes back to its owner."""
    for layer in layers(env):
        if isinstance(getattr(layer, "env", None), ScoreKeeper):
            layer.env = layer.env.env
