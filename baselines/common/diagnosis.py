"""Why a task that runs may still not be learned. A run's warnings and `baselines.check` share these rules.

Each rule gives a sentence with its mend, or nothing.
"""

from collections.abc import Collection, Iterable, Iterator
from statistics import NormalDist

import numpy as np
import optree
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Space

from baselines.common.environments import ATARI_FAMILIES, EnvSource, family_of, is_standard_team
from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces, has_no_scale, has_range, is_image
from baselines.common.vec_env.vec_env import VecEnv

__all__: list[str] = []

_LARGE_VALUE = 100  # of an observation or a reward. A new tanh layer saturates at a tenth of this
_LARGE_BOUND, _SMALL_RANGE = 1000, 0.02  # bounds are often generous, so they count later than values do
_UNSCALABLE_RANGE = 1e-4  # the root of the ε that is added to variances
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


def named_parts(spaces: Spaces, observations: Tree) -> Iterator[tuple[str, Space, np.ndarray]]:
    """Each part of a batch of observations, with its name and its space."""
    paths, parts, _ = optree.tree_flatten_with_path(spaces.observation_parts)
    for path, part, values in zip(paths, parts, optree.tree_leaves(observations), strict=True):
        yield "observation" + "".join(f"[{key!r}]" for key in path), part, values


def awkward_units(
    spaces: Spaces, config: RunConfig, seen: Tree, reward: float, is_normalized: bool = False
) -> str | None:
    """`seen` is a batch of observations, and `reward` a typical step's. `is_normalized` is by a wrapper."""
    causes = [] if config.rescale_actions else [_unreachable(own.action, config) for own in _players(spaces)]
    if not is_normalized:
        causes += [_unscaled(*each, config) for each in named_parts(spaces, seen)]
        if abs(reward * config.reward_scale) > _LARGE_VALUE and not config.normalize_rewards:
            causes.append(f"rewards are about {reward:,.0f} a step")
    if not (listed := "; ".join(list(dict.fromkeys(filter(None, causes)))[:4])):
        return None
    mend = "Loaded weights keep their units, so start afresh with" if config.load_path else "Add"
    return f"This task may not be learned in its own units: {listed}. {mend} --preset=general, which scales them."


def misread_parts(spaces: Spaces, has_masks: bool) -> Iterator[str]:
    """Observations that mean more than a network will make of them."""
    for name, part, _ in named_parts(spaces, spaces.blank_observations()):
        if isinstance(part, Box) and len(part.shape) == 4:
            yield (
                f"{name} has the four axes {part.shape}, so it is read as a flat vector and not as an image. "
                "If it is a stack of frames, give single frames and set frame_stack."
            )
        elif isinstance(part, Box) and (span := _narrowest(part)) < _UNSCALABLE_RANGE:
            yield f"An entry of {name} spans only {span:g}, too little for normalisation. Give it in smaller units."
    if isinstance(spaces.observation, Dict) and "action_mask" in spaces.observation.spaces and not has_masks:
        yield (
            "observation['action_mask'] is only an input of the network, and forbids nothing. To have it obeyed, "
            'also give it as info["action_mask"] from reset() and step(), or from a method action_masks().'
        )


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


def _players(spaces: Spaces) -> Iterable[Spaces]:
    return spaces.agents.values() or [spaces]


def _unreachable(space: Space, config: RunConfig) -> str | None:
    """Bounds that a new policy, a Gaussian about 0, mostly misses or covers little of."""
    if not isinstance(space, Box):
        return None
    policy = NormalDist(0, config.initial_deviation)
    for low, high, bounded in zip(space.low.flat, space.high.flat, has_range(space).flat, strict=True):
        is_missed = low < high and policy.cdf(float(high)) - policy.cdf(float(low)) < 0.1
        if is_missed or (bounded and float(high) - float(low) > 20 * policy.stdev):
            return f"actions run from {low:g} to {high:g}, and the policy starts at 0 ± {policy.stdev:g}"
    return None


def _narrowest(part: Box) -> float:
    return float(np.min((np.float64(part.high) - part.low)[has_range(part)], initial=np.inf))


def _unscaled(name: str, part: Space, seen: np.ndarray, config: RunConfig) -> str | None:
    if not isinstance(part, Box):
        return None
    if is_image(part) and part.is_bounded() and not (config.scale_images and has_no_scale(part)):
        # Convolutional networks divide by 255 where that is the bound, and an MLP on one image divides by nothing.
        is_scaled = config.scale_images or (np.all(part.high == 255) and (config.network != "mlp" or "[" in name))
        top = max(np.abs(np.float64(part.low)).max(), np.abs(np.float64(part.high)).max())
        return None if is_scaled or top <= 10 else f"the pixels of {name} reach {top:,.0f}"
    if config.normalize_observations:
        return None
    bounds = np.array([part.low, part.high], np.float64)[:, has_range(part)]
    if (largest := np.abs(np.float64(seen)).max()) > _LARGE_VALUE:
        return f"{name} reaches {largest:,.0f}"
    if (largest := np.abs(bounds).max(initial=0)) > _LARGE_BOUND:
        return f"{name} may reach {largest:,.0f}"
    if (narrowest := _narrowest(part)) < _SMALL_RANGE:
        return f"an entry of {name} spans only {narrowest:g}"
    return None
