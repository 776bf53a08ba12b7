"""The original's file of demonstrations, as a replay."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import optree

from baselines.common._checkpoints.pickled_arrays import read_npz
from baselines.common._system.files import expanded_path
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, take_rows
from baselines.common.off_policy import ContinuousRunner, HindsightReplay
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.stepper import Transition


def demonstrated(runner: ContinuousRunner) -> tuple[HindsightReplay, list[Tree]]:
    """A replay of the file's episodes, with rewards by `compute_reward`, and the observations of each."""
    config, spaces, policy, rules = runner.config, runner.stepper.spaces, runner.model.policy, runner.goal_rules
    assert rules is not None
    episodes = list(_episodes(config.demo_file, config.num_demo, spaces))
    size = 2 * sum(len(actions) + 2 for _, actions, _ in episodes) + 4
    options = {"rules": rules, "strategy": config.her, "replay_k": config.replay_k}
    replay = HindsightReplay(spaces, size, 1, runner.replay_columns(), **options)
    replay.endings_like = cast(HindsightReplay, runner.replay)
    for observations, actions, infos in episodes:
        outcome = observations["achieved_goal"][1:], observations["desired_goal"][:-1], np.array(infos)
        rewards, actions = rules.rewards(*outcome), np.clip((actions - policy.center) / policy.radius, -1, 1)
        replay.start(Inputs(take_rows(observations, slice(1))))
        for step, info in enumerate(infos):
            after, ends = take_rows(observations, slice(step + 1, step + 2)), step + 1 == len(infos)
            lasts = {0: optree.tree_map(lambda part: part[0], after)} if ends else {}
            transition = Transition(rewards[step : step + 1], np.array([ends]), lasts, [info], None)
            replay.add_with_goals(actions[step : step + 1], transition, lasts, Inputs(after))
    return replay, [observations for observations, _, _ in episodes]


def _episodes(name: str, count: int, spaces: Spaces) -> Iterator[tuple[Tree, np.ndarray, list[Any]]]:
    arrays = read_npz(expanded_path(name, "demo_file"))
    if not all(key in arrays and arrays[key].ndim and len(arrays[key]) for key in ("obs", "acs")):
        raise UsageError(
            f"{name} needs the arrays obs and acs, with an entry for each episode. It has {sorted(arrays)}."
        )
    for number, seen in enumerate(arrays["obs"][:count]):
        try:
            observations, _ = spaces.as_batch({key: [each[key] for each in seen] for key in spaces.observation_parts})
            actions = np.array(list(arrays["acs"][number]), np.float32)
            infos = [*map(dict, arrays["info"][number])] if "info" in arrays else [{}] * len(actions)
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"Episode {number} of {name} does not suit {spaces.observation}: {error}") from None
        shape = (len(seen) - 1, *(spaces.action.shape or ()))
        if actions.shape != shape or len(infos) != len(actions) or not np.isfinite(actions).all():
            raise UsageError(
                f"Episode {number} of {name} has {len(seen)} observations, so it needs finite actions shaped {shape} "
                f"and an info for each. It has {actions.shape} and {len(infos)}."
            )
        yield observations, spaces.flat_actions(actions), infos
