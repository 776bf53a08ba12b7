"""Demonstrations, checked against an environment, and the settings that name them."""

import dataclasses
import itertools
import math
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import optree

from baselines.common._action_parts import nested
from baselines.common._files import reporting_damage
from baselines.common.demonstrations._readers import (
    ROWS_AT_ONCE,
    Episode,
    Source,
    episodes_in,
    info_from_json,
    info_to_json,
    open_source,
    parts_by_path,
    without_library_entries,
)
from baselines.common.demonstrations._tables import episodes_in_table
from baselines.common.environments import wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.policies import Inputs
from baselines.common.settings.config import BUDGETS, RunConfig
from baselines.common.settings.fields import Need, Needs, Settings, setting
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper, obeys_observed_masks
from baselines.common.wrappers import Info

__all__ = ["DemonstrationSettings", "Demonstrations", "read_demonstrations"]

_ROUNDING = 1e-4  # of half an action's range


def read_demonstrations(
    source: Any, spaces: Spaces, episodes: int | None = None, *, allow_fewer: bool = False, columns: Tree = None
) -> "Demonstrations":
    """Read a file, a table, a Minari dataset, named arrays or episodes, and check it for `spaces`.

    `episodes` keeps only so many, from the first on. `columns` is the setting demonstration_columns.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The setting demonstrations"

    def episodes_of(arrays: Any) -> list[Episode]:
        if hasattr(arrays, "columns"):
            return episodes_in_table(arrays, columns or {}, spaces, name)
        if columns:
            raise UsageError(f"{name} is no table, so demonstration_columns has no effect. Drop it.")
        return episodes_in(arrays, bool(spaces.action_parts))

    with reporting_damage(name, "a set of demonstrations"):
        opened = open_source(source)
        found = list(itertools.islice(itertools.chain.from_iterable(map(episodes_of, opened.arrays)), episodes))
        if len(found) < (1 if allow_fewer else episodes or 1):
            raise UsageError(f"{name} holds {len(found)} episodes, and {episodes or 'some'} are needed.")
        return Demonstrations(found, spaces, name, opened)


def _task(env_id: str) -> str:
    """An id without its namespace, its version, and Atari's suffixes for the frame skip."""
    return re.sub(r".*[:/]|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env_id)


class Demonstrations:
    """Steps, numbered through all episodes. Observations are read when they are asked for."""

    def __init__(self, episodes: list[Episode], spaces: Spaces, name: str, source: Source | None = None) -> None:
        self._spaces, self._episodes, self.checksum = spaces, [], 0
        self.name, (_, self._env_id, self.has_jpeg_images) = name, source or Source(())
        for number, episode in enumerate(episodes):
            try:
                self._episodes.append(self._checked(episode))
            except UsageError as error:
                shapes = {f"obs{path}": np.shape(part[:1])[1:] for path, part in episode.observations.items()}
                raise UsageError(
                    f"{name} does not suit this environment. Episode {number}: {error}\n"
                    f"The data has {', '.join(f'{key} {shape}' for key, shape in shapes.items())} and actions "
                    f"{episode.actions.dtype.names or episode.actions.shape[1:]}. "
                    f"The environment has {spaces.observation} and {spaces.action}."
                ) from None
        self.starts = np.cumsum([0, *(len(episode.actions) for episode in self._episodes)])  # and the end of the last
        self.actions = np.concatenate([episode.actions for episode in self._episodes])
        self.episodes, self.terminated = len(episodes), np.zeros(len(self), bool)
        self.terminated[self.starts[1:] - 1] = [episode.terminated for episode in self._episodes]
        self.rewards, self._masks = (
            None if any(each is None for each in column) else np.concatenate(column)
            for column in zip(*((episode.rewards, episode.action_masks) for episode in self._episodes), strict=True)
        )
        self.checksum = zlib.crc32(self.actions.tobytes() + self.terminated.tobytes(), self.checksum)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def match_environment(self, env_id: str | None, time_limit: float | None) -> None:
        """Refuse data of another task, and let the time limit decide endings that were guessed."""
        if env_id and self._env_id and _task(env_id) != _task(self._env_id):
            raise UsageError(
                f"{self.name} was recorded in {self._env_id}, and this is {env_id}. To use it "
                "anyway, pass the data itself: dict(numpy.load(file)), or list(minari_dataset)."
            )
        guessed = np.flatnonzero([episode.ending_is_guessed for episode in self._episodes])
        if time_limit and guessed.size:
            lasts = self.starts[guessed + 1] - 1
            # Several longest episodes of one length were truncated, even if below the limit.
            may_have_ended = self.terminated[lasts] | (np.sum(~self.terminated[lasts]) == 1 < len(lasts))
            self.terminated[lasts] = may_have_ended & (np.diff(self.starts)[guessed] < time_limit)

    def use_observed_masks(self) -> None:
        """Where the source has no masks of its own, take the "action_mask" of its observations."""
        if self._masks is None:
            pieces = np.array_split(np.arange(len(self)), len(self) // ROWS_AT_ONCE + 1)
            masks: Tree = [self._spaces.masks_in(self.inputs(rows).observations) for rows in pieces]
            self._masks = self._checked_masks(np.concatenate(masks), self.actions)

    def inputs(self, rows: np.ndarray) -> Inputs:
        """What a policy reads at these steps."""
        distinct, places = np.unique(rows, return_inverse=True)
        numbers = np.searchsorted(self.starts, distinct, "right") - 1
        owners, firsts = np.unique(numbers, return_index=True)
        pieces = (
            self._read(self._episodes[number].observations, own - self.starts[number])
            for number, own in zip(owners, np.split(distinct, firsts[1:]), strict=True)
        )
        observations = take_rows(joined(np.concatenate, pieces), places)
        return Inputs(observations, action_masks=None if self._masks is None else self._masks[rows])

    def last_observation(self, number: int) -> Tree | None:
        """What an episode ended on, as a batch of one, or None if the source does not hold it."""
        last = self._episodes[number].last_observation
        return None if last is None else self._read(last, slice(None))

    def infos(self, number: int) -> list[Info]:
        """The `info` of each step of an episode, which is empty where the source has none."""
        episode = self._episodes[number]
        with reporting_damage(self.name, "a set of demonstrations"):
            if len(infos := episode.infos()) != len(episode.actions):
                raise ValueError(f"episode {number} has {len(infos)} infos for {len(episode.actions)} actions")
        return infos

    def ending_is_guessed(self, number: int) -> bool:
        """Whether the source does not say how an episode ended, so that only its length tells."""
        return self._episodes[number].ending_is_guessed

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """The numbers of `count` steps, drawn uniformly."""
        return random.integers(len(self), size=count)

    def describe(self) -> str:
        """A line for a run's summary."""
        mean = None if self.rewards is None else self.rewards.sum() / self.episodes
        score = "" if mean is None else f", which earn {mean:.5g} on average, cut ones included"
        ended = f"{self.terminated.sum():,} ended by themselves"
        return f"Demonstrations: {len(self):,} steps in {self.episodes:,} episodes{score}; {ended}"

    def _read(self, parts: Mapping[str, Any], rows: slice | np.ndarray) -> Tree:
        return self._spaces.as_arrays(self._nested(parts, rows))

    def _nested(self, parts: Mapping[str, Any], rows: slice | np.ndarray) -> Tree:
        spaces = self._spaces.observation_parts
        return optree.tree_structure(spaces).unflatten([parts[path][rows] for path, _ in parts_by_path(spaces)])

    def _nested_actions(self, actions: np.ndarray) -> Tree:
        paths = {"".join(f"/{key}" for key in path): path for path in self._spaces.action_leaves}
        if paths.keys() != {*(actions.dtype.names or [""])}:
            raise UsageError(f"The actions need the parts {', '.join(f'actions{name}' for name in paths)}.")
        return nested(self._spaces.action, {path: actions[name] if name else actions for name, path in paths.items()})

    def _checked(self, episode: Episode) -> Episode:
        seen, steps = episode.observations, len(episode.actions)
        if seen.keys() != dict(parts_by_path(self._spaces.observation_parts)).keys():
            raise UsageError("The observations have other parts." if steps else "It has no steps.")
        counts = {len(part) for part in seen.values()}
        if not steps or counts not in ({steps}, {steps + 1}):
            raise UsageError(f"It has {steps} actions and {max(counts)} observations, and needs as many or one more.")
        last = take_rows(seen, slice(steps, None)) if counts == {steps + 1} else episode.last_observation
        pieces = (self._nested(seen, slice(start, start + ROWS_AT_ONCE)) for start in range(0, steps, ROWS_AT_ONCE))
        for piece in itertools.chain(pieces, [self._nested(last, slice(None))] if last else []):
            observations, is_single = self._spaces.as_batch(piece)
            if is_single:
                raise UsageError("The observations have no axis for the steps.")
            for part in optree.tree_leaves(observations):
                self.checksum = zlib.crc32(part.tobytes(), self.checksum)

        rewards = None if episode.rewards is None else np.array(episode.rewards, np.float64).ravel()
        if rewards is not None and (len(rewards) != steps or not np.isfinite(rewards).all()):
            raise UsageError(f"It needs a finite reward for each of its {steps} steps.")
        slack = np.inf if episode.is_unclipped else _ROUNDING
        actions = self._spaces.checked_actions(self._nested_actions(episode.actions), slack)
        masks = None if episode.action_masks is None else self._checked_masks(episode.action_masks, actions)
        return episode._replace(actions=actions, rewards=rewards, last_observation=last, action_masks=masks)

    def _checked_masks(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        masks, starts = self._spaces.checked_masks(masks, len(actions)), self._spaces.choice_starts
        choices = actions.reshape(len(actions), -1)[:, : len(starts)].astype(np.int64)
        if not np.take_along_axis(masks, choices + starts, 1).all():
            raise UsageError("A demonstrated step takes an action that its own mask forbids.")
        return masks


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemonstrationSettings(Settings):
    """A part of the Config of any algorithm that can learn from demonstrations."""

    demonstrations: str | Iterable[Any] | None = setting(
        None,
        "Episodes to learn from: an npz file, a CSV or Parquet table, a DataFrame, a Minari dataset, or arrays.",
        aliases=["expert_path"],
        may_change=True,  # the file may move, and its content is compared
    )
    demonstration_columns: dict[str, Any] = setting(
        {},
        "A table's columns, where their names do not tell, as in --demonstration_columns.observations=a,b.",
        may_change=True,
    )
    demonstrated_episodes: int | None = setting(
        None, "How many of them to use, from the first on. None: all.", minimum=1
    )

    needs: ClassVar[Needs] = {
        "demonstrated_episodes demonstration_columns": Need(
            "without demonstrations. Drop it", lambda own, _: own.demonstrations is not None
        )
    }


class RunDemonstrations:
    """A run's demonstrations, checked against its environments. Checkpoints keep their checksum."""

    def __init__(
        self, stepper: Stepper, config: RunConfig, source: Any, episodes: int | None, allow_fewer: bool = False
    ) -> None:
        self._checksum, self.summary = 0, list[str]()  # which stay so without a source
        if source is None:
            return
        if "observations" in wrapper_normalizes(stepper.venv):
            raise UsageError(
                "VecNormalize or NormalizeObservation would not normalise the demonstrations. "
                "Remove that wrapper, and set normalize_observations=True."
            )
        columns = getattr(config, "demonstration_columns", None)
        self.steps = read_demonstrations(source, stepper.spaces, episodes, allow_fewer=allow_fewer, columns=columns)
        spec = getattr(stepper.venv, "spec", None)
        frames = getattr(spec, "max_episode_steps", None) or 0  # an id's limit lies beneath the frame skip
        limit = config.max_episode_steps or math.ceil(frames / (config.frame_skip or 1))
        self.steps.match_environment(getattr(spec, "id", None), limit)
        if obeys_observed_masks(stepper.spaces, config):
            self.steps.use_observed_masks()
        self._checksum, self.summary = self.steps.checksum, [self.steps.describe()]

    @classmethod
    def required(cls, stepper: Stepper, config: Any) -> Self:
        """For imitation learning. A run that only builds or loads a model needs none."""
        trains = any(getattr(config, name) for name in BUDGETS)
        if config.demonstrations is None and trains:
            raise UsageError("This algorithm needs --demonstrations=FILE. python -m baselines.record makes one.")
        return cls(stepper, config, config.demonstrations, config.demonstrated_episodes)

    def state(self) -> int:
        return self._checksum

    def restore(self, state: int | None) -> None:
        """None stands for a checkpoint that holds no checksum."""
        if state not in (None, self._checksum):
            raise UsageError(
                "Cannot resume: the demonstrations are not the ones that this run began with. Give "
                "the same ones, or start a new run from its weights with load_path."
            )
