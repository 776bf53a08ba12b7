"""Demonstrations as the first content of a replay."""

from collections.abc import Callable

import numpy as np

from baselines.common.demonstrations import Demonstrations
from baselines.common.errors import UsageError
from baselines.common.math_util import joined, take_rows
from baselines.common.off_policy._replay import Replay
from baselines.common.policies import Inputs


def fill_replay(replay: Replay, shown: Demonstrations, actions: np.ndarray, scaled: Callable[..., np.ndarray]) -> None:
    """`actions` are in the replay's units, and `scaled` turns raw rewards into those that are learned from."""
    if shown.rewards is None:
        raise UsageError("A replay needs rewards, and these demonstrations have none. Add them, or use bc or gail.")
    columns, expected = {"actions": actions, "rewards": scaled(shown.rewards)}, 0
    for number in range(shown.episodes):
        rows = np.arange(*shown.starts[number : number + 2])
        inputs, last, terminated = shown.inputs(rows), shown.last_observation(number), shown.terminated[rows[-1]]
        if replay["masks"].shape[1] and inputs.action_masks is None:
            raise UsageError("This environment gives action masks, and the demonstrations have none. Use record.")
        if last is not None or terminated:  # after which nothing is valued, so any observation serves
            final = take_rows(inputs, slice(-1, None))
            masks = None if final.action_masks is None else np.ones_like(final.action_masks)
            inputs = joined(np.concatenate, [inputs, final if last is None else Inputs(last, action_masks=masks)])
        else:
            rows = rows[:-1]  # the outcome of the last step is not known
        replay.add_episode(inputs, take_rows(columns, rows), terminated)
        expected += len(rows)
    if len(replay) < expected:
        raise UsageError(
            f"The replay has room for {len(replay):,} of {expected:,} demonstrated steps. Raise buffer_size."
        )
