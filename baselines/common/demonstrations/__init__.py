"""Demonstrations, checked against an environment, and the settings that name them."""

import dataclasses
import itertools
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import optree

from baselines.common._action_parts import nested
from baselines.common._files import reporting_damage
from baselines.common.demonstrations._readers import (
    ROWS_AT_ONCE,
    Episodes,
    Source,
    episodes_in,
    info_from_json,
    info_to_json,
    open_source,
    parts_by_path,
    without_library_entries,
)
from baselines.common.demonstrations._spaces import NoEnvironment, spaces_of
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
_NONE_GIVEN = "This algorithm needs --demonstrations=FILE. python -m baselines.record makes one."


def read_demonstrations(
    source: Any, spaces: Spaces | None, episodes: int | None = None, *, allow_fewer: bool = False, columns: Tree = None
) -> "Demonstrations":
    """Read a file, a table, a Minari dataset, named arrays or episodes, and check it for `spaces`.

    `episodes` keeps only so many, from the first on. `columns` is the setting demonstration_columns.
    Without `spaces`, the result has those of the data.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The setting demonstrations"

    found_columns: dict[str, list[str]] = {}

    def episodes_of(arrays: Any) -> Iterable[Episodes]:
        if hasattr(arrays, "columns"):
            if arrays.empty:
                return []
            whole, own = episodes_in_table(arrays, columns or {}, spaces, name)
            found_columns.update(own)
            return [whole]
        if columns:
            raise UsageError(f"{name} is no table, so demonstration_columns has no effect. Drop it.")
        return episodes_in(arrays, bool(spaces and spaces.action_parts))

    with reporting_damage(name, "a set of demonstrations"):
        opened, found, count = open_source(source), list[Episodes](), 0
        for each in itertools.chain.from_iterable(map(episodes_of, opened.arrays)):
            found += each.grouped(episodes and episodes - count)
            count += len(each.terminated)
            if episodes and count >= episodes:
                break
        if count < (1 if allow_fewer else episodes or 1):
            raise UsageError(f"{name} holds {count} episodes, and {episodes or 'some'} are needed.")
        data = Demonstrations(found, spaces or spaces_of(found), name, opened)
    data.columns = found_columns | dict(columns or {})
    return data


def read_without_environment(config: Any) -> "Demonstrations":
    """A run's demonstrations, in spaces of their own."""
    if config.demonstrations is None:
        raise UsageError(_NONE_GIVEN)
    episodes, columns = config.demonstrated_episodes, config.demonstration_columns
    return read_demonstrations(config.demonstrations, None, episodes, columns=columns)


def _task(env_id: str) -> str:
    """An id without its namespace, its version, and Atari's suffixes for the frame skip."""
    return re.sub(r".*[:/]|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env_id)


class Demonstrations:
    """Steps, numbered through all episodes. Observations are read when they are asked for."""

    columns: dict[str, Any]  # of a table, as demonstration_columns would name them

    def __init__(self, episodes: list[Episodes], spaces: Spaces, name: str, source: Source | None = None) -> None:
        self.spaces, self._groups, self.episodes, self.checksum = spaces, list[Episodes](), 0, 0
        self.name, (_, self._env_id, self.has_jpeg_images) = name, source or Source(())
        for group in episodes:
            self._add(group)
        self._group_starts = np.cumsum([0, *(len(group.actions) for group in self._groups)])
        lengths = np.concatenate([np.diff(group.starts) for group in self._groups])
        self.starts = np.append(0, np.cumsum(lengths))  # and the end of the last
        self.actions, self.rewards, self._masks = map(self._joined, ("actions", "rewards", "action_masks"))
        self.ending_is_guessed = self._joined("is_guessed")  # of each episode: whether only its length tells
        self.terminated = np.zeros(len(self), bool)
        self.terminated[self.starts[1:] - 1] = self._joined("terminated")
        self.checksum = zlib.crc32(self.actions.tobytes() + self.terminated.tobytes(), self.checksum)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def likely_time_limit(self) -> int | None:
        """The greatest length of an episode, if several have it."""
        lengths = np.diff(self.starts)
        return int(lengths.max()) if np.sum(lengths == lengths.max()) > 1 else None

    def match_environment(self, env_id: str | None, time_limit: float | None) -> None:
        """Refuse data of another task, and let the time limit decide endings that were guessed."""
        if env_id and self._env_id and _task(env_id) != _task(self._env_id):
            raise UsageError(
                f"{self.name} was recorded in {self._env_id}, and this is {env_id}. To use it "
                "anyway, pass the data itself: dict(numpy.load(file)), or list(minari_dataset)."
            )
        guessed = np.flatnonzero(self.ending_is_guessed)
        if time_limit and guessed.size:
            lasts = self.starts[guessed + 1] - 1
            # Several longest episodes of one length were truncated, even if below the limit.
            may_have_ended = self.terminated[lasts] | (np.sum(~self.terminated[lasts]) == 1 < len(lasts))
            self.terminated[lasts] = may_have_ended & (np.diff(self.starts)[guessed] < time_limit)

    def use_observed_masks(self) -> None:
        """Where the source has no masks of its own, take the "action_mask" of its observations."""
        if self._masks is None:
            pieces = np.array_split(np.arange(len(self)), len(self) // ROWS_AT_ONCE + 1)
            masks: Tree = [self.spaces.masks_in(self.inputs(rows).observations) for rows in pieces]
            self._masks = self._checked_masks(np.concatenate(masks), self.actions)

    def inputs(self, rows: np.ndarray) -> Inputs:
        """What a policy reads at these steps."""
        distinct, places = np.unique(rows, return_inverse=True)
        numbers = np.searchsorted(self._group_starts, distinct, "right") - 1
        owners, firsts = np.unique(numbers, return_index=True)
        pieces = (
            self._read(self._groups[number].observations, own - self._group_starts[number])
            for number, own in zip(owners, np.split(distinct, firsts[1:]), strict=True)
        )
        observations = take_rows(joined(np.concatenate, pieces), places)
        return Inputs(observations, action_masks=None if self._masks is None else self._masks[rows])

    def last_observation(self, number: int) -> Tree | None:
        """What an episode ended on, as a batch of one, or None if the source does not hold it."""
        group, rows = self._locate(number)
        following, stop = group.next_observations, rows.stop - group.starts[-1]  # which counts from the end
        return None if following is None else self._read(following, slice(stop - 1, stop or None))

    def last_observations(self) -> tuple[list[Tree], np.ndarray]:
        """All that there are of those, in batches, and which episodes have one."""
        batches = [
            self._read(following, slice(-1, None) if len(starts) == 2 else starts[1:] - starts[0] - 1)
            for following, starts in ((group.next_observations, group.starts) for group in self._groups)
            if following is not None
        ]
        flags = [np.full(len(group.terminated), group.next_observations is not None) for group in self._groups]
        return batches, np.concatenate(flags)

    def costs(self) -> np.ndarray | None:
        """Each step's info["cost"], or None if no step has one."""
        with reporting_damage(self.name, "a set of demonstrations"):
            infos = (info for group in self._groups for info in group.infos(slice(*group.starts[[0, -1]])))
            costs = np.fromiter((info.get("cost", np.nan) for info in infos), float, len(self))
        if (is_unknown := ~np.isfinite(costs)).any() and not is_unknown.all():
            raise UsageError(f"{self.name} has costs, but no finite one at its step {is_unknown.argmax() + 1}.")
        return None if is_unknown.any() else costs

    def infos(self, number: int) -> list[Info]:
        """The `info` of each step of an episode, which is empty where the source has none."""
        group, rows = self._locate(number)
        with reporting_damage(self.name, "a set of demonstrations"):
            if len(infos := group.infos(rows)) != (steps := rows.stop - rows.start):
                raise ValueError(f"episode {number} has {len(infos)} infos for {steps} actions")
        return infos

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """The numbers of `count` steps, drawn uniformly."""
        return random.integers(len(self), size=count)

    def describe(self) -> str:
        """A line for a run's summary."""
        mean = None if self.rewards is None else self.rewards.sum() / self.episodes
        score = "" if mean is None else f", which earn {mean:.5g} on average, cut ones included"
        ended = f"{self.terminated.sum():,} ended by themselves"
        return f"Demonstrations: {len(self):,} steps in {self.episodes:,} episodes{score}; {ended}"

    def _joined(self, field: str) -> Any:
        arrays = [getattr(group, field) for group in self._groups]
        return None if any(each is None for each in arrays) else np.concatenate(arrays)

    def _locate(self, number: int) -> tuple[Episodes, slice]:
        """An episode's group, and its rows in the source."""
        index = np.searchsorted(self._group_starts, self.starts[number], "right") - 1
        group = self._groups[index]
        return group, slice(*self.starts[number : number + 2] - self._group_starts[index] + group.starts[0])

    def _read(self, parts: Mapping[str, Any], rows: slice | np.ndarray) -> Tree:
        return self.spaces.as_arrays(self._nested(parts, rows))

    def _nested(self, parts: Mapping[str, Any], rows: slice | np.ndarray) -> Tree:
        spaces = self.spaces.observation_parts
        return optree.tree_structure(spaces).unflatten([parts[path][rows] for path, _ in parts_by_path(spaces)])

    def _nested_actions(self, actions: np.ndarray) -> Tree:
        paths = {"".join(f"/{key}" for key in path): path for path in self.spaces.action_leaves}
        if paths.keys() != {*(actions.dtype.names or [""])}:
            raise UsageError(f"The actions need the parts {', '.join(f'actions{name}' for name in paths)}.")
        return nested(self.spaces.action, {path: actions[name] if name else actions for name, path in paths.items()})

    def _add(self, group: Episodes) -> None:
        try:
            self._groups.append(self._checked(group))
            self.episodes += len(group.terminated)
        except UsageError as error:
            for episode in group.alone() if len(group.terminated) > 1 else ():  # again one by one, to name it
                self._add(episode)
            shapes = {f"obs{path}": np.shape(part[:1])[1:] for path, part in group.observations.items()}
            raise UsageError(
                f"{self.name} does not suit this environment. Episode {self.episodes}: {error}\n"
                f"The data has {', '.join(f'{key} {shape}' for key, shape in shapes.items())} and actions "
                f"{group.actions.dtype.names or group.actions.shape[1:]}. "
                f"The environment has {self.spaces.observation} and {self.spaces.action}."
            ) from None

    def _checked(self, group: Episodes) -> Episodes:
        seen, steps = group.observations, len(group.actions)
        if seen.keys() != dict(parts_by_path(self.spaces.observation_parts)).keys():
            raise UsageError("The observations have other parts." if steps else "It has no steps.")
        counts = {len(part) for part in seen.values()}
        if not steps or counts not in ({steps}, {steps + 1}):
            raise UsageError(f"It has {steps} actions and {max(counts)} observations, and needs as many or one more.")
        if counts == {steps + 1}:
            group = group._replace(next_observations=take_rows(seen, slice(steps, None)))
        for part in itertools.chain.from_iterable(self._checked_observations(group)):
            self.checksum = zlib.crc32(part.tobytes(), self.checksum)

        rewards = None if group.rewards is None else np.array(group.rewards, np.float64).ravel()
        if rewards is not None and (len(rewards) != steps or not np.isfinite(rewards).all()):
            raise UsageError(f"It needs a finite reward for each of its {steps} steps.")
        slack = np.inf if group.is_unclipped else _ROUNDING
        actions = self.spaces.checked_actions(self._nested_actions(group.actions), slack)
        masks = None if group.action_masks is None else self._checked_masks(group.action_masks, actions)
        return group._replace(actions=actions, rewards=rewards, action_masks=masks)

    def _checked_observations(self, group: Episodes) -> Iterator[list[np.ndarray]]:
        """Their parts, piece by piece and episode by episode, which is the order of the checksums in checkpoints."""

        def checked(parts: Mapping[str, Any], rows: slice | np.ndarray) -> list[np.ndarray]:
            observations, is_single = self.spaces.as_batch(self._nested(parts, rows))
            if is_single:
                raise UsageError("The observations have no axis for the steps.")
            return optree.tree_leaves(observations)

        starts, is_alone = group.starts - group.starts[0], len(group.terminated) == 1
        windows = (slice(start, start + ROWS_AT_ONCE) for start in range(0, starts[-1], ROWS_AT_ONCE))
        pieces, following = (checked(group.observations, rows) for rows in windows), group.next_observations
        lasts = checked(following, slice(-1, None) if is_alone else starts[1:] - 1) if following else []
        if is_alone:
            return itertools.chain(pieces, [lasts])
        seen, spans = next(pieces), enumerate(itertools.starmap(slice, itertools.pairwise(starts.tolist())))
        return ([part[rows] for part in seen] + [part[number] for part in lasts] for number, rows in spans)

    def _checked_masks(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        masks, starts = self.spaces.checked_masks(masks, len(actions)), self.spaces.choice_starts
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
        self.steps = stepper.demonstrations or read_demonstrations(
            source, stepper.spaces, episodes, allow_fewer=allow_fewer, columns=columns
        )
        spec = getattr(stepper.venv, "spec", None)
        frames = getattr(spec, "max_episode_steps", None) or 0  # an id's limit lies beneath the frame skip
        limit = config.max_episode_steps or math.ceil(frames / (config.frame_skip or 1))
        self.steps.match_environment(
            getattr(spec, "id", None), limit or (config.is_offline and self.steps.likely_time_limit)
        )
        if obeys_observed_masks(stepper.spaces, config):
            self.steps.use_observed_masks()
        self._checksum, self.summary = self.steps.checksum, [self.steps.describe()]
        if config.is_offline and config.action_masks:  # no reset will show them
            stepper.action_masks = self.steps.inputs(np.zeros(1, int)).action_masks

    def include_rewards(self) -> None:
        """For an algorithm that learns from them, so that a resume notices a change in those too."""
        self._checksum = zlib.crc32(np.r_[self.steps.starts, self.steps.rewards].astype(float), self._checksum)

    @classmethod
    def required(cls, stepper: Stepper, config: Any) -> Self:
        """For imitation learning. A run that only builds or loads a model needs none."""
        trains = any(getattr(config, name) for name in BUDGETS)
        if config.demonstrations is None and trains:
            raise UsageError(_NONE_GIVEN)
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
