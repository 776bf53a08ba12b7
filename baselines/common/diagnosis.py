"""Why a task that runs may still not be learned. A run's warnings and `baselines.check` share these rules.

Each rule gives a sentence with its mend, or nothing.
"""

from collections.abc import Collection

import numpy as np
from gymnasium.envs.registration import EnvSpec

from baselines.common.environments import ATARI_FAMILIES, EnvSource, family_of, is_standard_team
from baselines.common.settings.config import RunConfig
from baselines.common.vec_env.vec_env import VecEnv

__all__: list[str] = []

_MOST_ON_BOUND = 0.95
ENDLESS_STEPS = 5000


def is_known_task(source: EnvSource, venv: VecEnv) -> bool:
    """Whether a preset was made for it. Long episodes, equal scores and actions on a bound are normal there."""
    if source.family in (*ATARI_FAMILIES, "procgen") and source.kind == "id":
        return True
    if source.resolved and source.resolved.task != source.resolved.spec.id:  # one of ours, in tensors
        return source.resolved.own_family == "classic_control"
    if source.family == "pettingzoo":
        return is_standard_team(str(source.given))
    if not isinstance(spec := getattr(venv, "spec", None), EnvSpec):
        return False
    # A user's own module may have a family's name in its path, and a standard task may have lost its time limit.
    is_standard = str(spec.entry_point).startswith(("gymnasium.", "gym.")) and bool(
        spec.max_episode_steps or source.kind == "id"
    )
    return family_of(spec) == "atari" or (is_standard and family_of(spec) in ("mujoco", "classic_control"))


def no_ending(steps: int, venv: VecEnv, config: RunConfig) -> str | None:
    """For environments that have each taken `steps` without ending an episode."""
    limit = config.max_episode_steps or getattr(getattr(venv, "spec", None), "max_episode_steps", None)
    if limit and steps < limit:
        return None
    return (
        f"No episode has ended in {steps:,} steps, so there is no score. Set max_episode_steps. A limit in a "
        "registration applies only to an environment that is made from its id."
    )


def equal_scores(scores: Collection[float]) -> str | None:
    """For the scores of all episodes so far."""
    if len(set(scores)) != 1:
        return None
    return (
        f"All {len(scores):,} episodes so far scored {next(iter(scores)):g}, which leaves nothing to learn from. Check "
        "that actions change the reward. If it is only rare, also reward progress, or start nearer to the goal."
    )


def on_bounds(shares: np.ndarray, config: RunConfig) -> str | None:
    """For the share of clipped actions in each entry of a Box."""
    if shares.max() < _MOST_ON_BOUND:
        return None
    mend = "lower initial_deviation, or widen the bounds" if config.rescale_actions else "set rescale_actions"
    return (
        f"{shares.max():.0%} of the actions sit on a bound in entry {shares.argmax()}, where the environment cannot "
        f"tell them apart. Unless the best action lies there, {mend}."
    )
