"""Demonstrations that suit a pair of spaces, by episode and by row."""

import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optree

from baselines.common._checkpoints.pickled_arrays import read_npz
from baselines.common._system.archives import blaming_file
from baselines.common._system.files import expanded_path
from baselines.common.demonstrations._arrays import episodes_in
from baselines.common.demonstrations._episode import ROWS_AT_ONCE, Episode, Source, parts_by_path
from baselines.common.demonstrations._minari import find_dataset, open_dataset
from baselines.common.distributions import make_pdtype
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.wrappers import Info

_ROUNDING = 1e-4  # of half an action's range


def read_demonstrations(
    source: Any, spaces: Spaces, episodes: int | None = None, *, allow_fewer: bool = False
) -> "Demonstrations":
    """Read a file, a Minari dataset, named arrays or a list of episodes, and refuse what does not suit `spaces`.

    `episodes` keeps only so many, from the first on.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The setting demonstrations"
    with blaming_file(name, "a set of demonstrations"):
        opened = _opened(source)
        found = list(itertools.islice(itertools.chain.from_iterable(map(episodes_in, opened.arrays)), episodes))
        if len(found) < (1 if allow_fewer else episodes or 1):
            raise UsageError(f"{name} holds {len(found)} episodes, and {episodes or 'some'} are needed.")
        return Demonstrations(found, spaces, name, opened)


def _opened(source: Any) -> Source:
    if folder := getattr(getattr(source, "storage", None), "data_path", None):
        return open_dataset(Path(folder), source)
    if not isinstance(source, str | os.PathLike):
        return Source([source] if isinstance(source, Mapping) or hasattr(source, "columns") else source)
    path = expanded_path(os.fspath(source), "demonstrations")
    if folder := find_dataset(path):
        return open_dataset(folder)
    arrays = read_npz(path, stays_on_disk=True)
    with zipfile.ZipFile(path) as archive:  # whose comment is where `record` describes the environment
        origin = json.loads(archive.comment if archive.comment.startswith(b"{") else "{}")
    if "observations" in (normalized := origin.get("normalized", ())):
        raise UsageError(
            f"{path} holds observations that a wrapper had normalised, and demonstrations need raw ones. "
            "Record again without that wrapper. A model that was trained in it normalises by itself."
        )
    return Source([arrays | ({"rewards": None} if "rewards" in normalized else {})], origin.get("env"))


def _task(env_id: str) -> str:
    """An id without its namespace, its version, and the endings that only choose Atari's frame skip."""
    return re.sub(r".*[:/]|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env_id)


class Demonstrations:
    """Steps are numbered through all episodes, and come in a model's form. Observations are read when asked for."""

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
                    f"{episode.actions.shape[1:]}. The environment has {spaces.observation} and {spaces.action}."
                ) from None
        self.starts = np.cumsum([0, *(len(episode.actions) for episode in self._episodes)])  # and the end of the last
        self.actions = np.concatenate([episode.actions for episode in self._episodes])
        self.terminated = np.zeros(len(self), bool)
        self.terminated[self.starts[1:] - 1] = [episode.terminated for episode in self._episodes]
        self.rewards, self._masks = (
            None if any(each is None for each in column) else np.concatenate(column)
            for column in zip(*((episode.rewards, episode.action_masks) for episode in self._episodes), strict=True)
        )
        self.checksum = zlib.crc32(self.actions.tobytes() + self.terminated.tobytes(), self.checksum)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def episodes(self) -> int:
        """How many there are."""
        return len(self._episodes)

    def match_environment(self, env_id: str | None, time_limit: float | None) -> None:
        """Refuse data that says it is of another task, and let the time limit settle endings that were guessed."""
        if env_id and self._env_id and _task(env_id) != _task(self._env_id):
            raise UsageError(
                f"{self.name} was recorded in {self._env_id}, and this is {env_id}. Use demonstrations of this task. "
                "If both are the same task, pass the data itself: dict(numpy.load(file)), or list(minari_dataset)."
            )
        guessed = np.flatnonzero([episode.ending_is_guessed for episode in self._episodes])
        if time_limit and guessed.size:
            lasts = self.starts[guessed + 1] - 1
            # Several longest episodes of one length were cut by whoever recorded them, even if below the limit.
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
        with blaming_file(self.name, "a set of demonstrations"):
            if len(infos := episode.infos()) != len(episode.actions):
                raise ValueError(f"episode {number} has {len(infos)} infos for {len(episode.actions)} actions")
        return infos

    def ending_is_guessed(self, number: int) -> bool:
        """Whether the source does not say how an episode ended, so that only its length tells."""
        return self._episodes[number].ending_is_guessed

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """The numbers of so many steps, each as likely as any other."""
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
        actions = self._spaces.checked_actions(episode.actions, np.inf if episode.is_unclipped else _ROUNDING)
        masks = None if episode.action_masks is None else self._checked_masks(episode.action_masks, actions)
        return episode._replace(actions=actions, rewards=rewards, last_observation=last, action_masks=masks)

    def _checked_masks(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        pdtype = make_pdtype(self._spaces.action)
        masks = pdtype.checked_masks(masks, len(actions))
        if not np.take_along_axis(masks, actions.reshape(len(actions), -1) + pdtype.choice_starts, 1).all():
            raise UsageError("A demonstrated step takes an action that its own mask forbids.")
        return masks
