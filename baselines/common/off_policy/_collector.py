"""What every Runner with a replay does: it fills the replay, saves it, and takes an earlier one over."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._replay import Column, Replay
from baselines.common.off_policy._replay_files import ReplayFiles
from baselines.common.policy_model import DiscountedReturns, PolicyModel, wrapper_normalizes
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper, Transition
from baselines.common.vec_env import VecEnv, VecFrameStack
from baselines.common.wrappers import FrameStack, layers

_Replay = TypeVar("_Replay", bound=Replay)


class ReplayCollector(abc.ABC):
    """Counts the steps of the mean rank, so that all ranks start to learn together."""

    replay: Replay  # from `begin` on

    def __init__(self, stepper: Stepper, model: PolicyModel[Any], block_steps: int) -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.actor, self.take_counts = Actor(stepper, model), stepper.take_counts
        self._block_steps, self.steps_per_update = block_steps, block_steps * stepper.num_envs
        self._returns = DiscountedReturns(stepper.num_envs, self.config.gamma)
        self._stride = float(model.ranks.mean(np.float64(stepper.num_envs)))
        self._files = ReplayFiles(model, stepper.venv)
        self.steps = self._steps_at_mark = 0.0
        self._learning_starts = self.steps_before_drawing()
        self.is_pretrained = bool(self.config.load_path) and not self.config.as_original

    @abc.abstractmethod
    def make_replay(self) -> Replay:
        """An empty replay. The environments are reset by now, so their action masks are known."""

    @abc.abstractmethod
    def steps_before_drawing(self) -> float:
        """How many steps an empty replay takes in before it is drawn from."""

    def new_replay(
        self, kind: Callable[..., _Replay], size: int, columns: Mapping[str, Column], **more: Any
    ) -> _Replay:
        """One that suits these environments."""
        stepper = self.stepper
        more["masks"] = 0 if stepper.action_masks is None else stepper.action_masks.shape[1]
        more |= {"stack": stack_depth(stepper.venv), "host_ranks": self.model.ranks.host.ranks}
        return kind(stepper.spaces, size, stepper.num_envs, columns, **more)

    def add(self, transition: Transition, columns: Mapping[str, np.ndarray]) -> None:
        """Put a step into the replay, with its reward and these `columns`."""
        timeouts = {index: self.actor.inputs_at_timeout(index, transition) for index in transition.timeouts}
        self.replay.add({"rewards": transition.rewards, **columns}, transition.dones, timeouts, self.actor.inputs())

    def play(self, choose: Callable[..., Tree] | None = None) -> Iterator[Transition]:
        """Take a block of steps, count them, and let their rewards into the statistics."""
        outcomes, normalizer = [], self.model.reward_normalizer
        for transition in self.actor.play(self._block_steps, choose):
            if normalizer is not None:
                outcomes.append((transition.rewards.copy(), transition.dones.copy()))
            self.steps += self._stride
            yield transition
        if normalizer is not None:
            normalizer.observe(self._returns(*map(np.array, zip(*outcomes, strict=True))), self.model.ranks)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        """Stored rewards as they are learned from now."""
        return rewards if self.model.reward_normalizer is None else self.model.reward_normalizer.scaled(rewards)

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it. The replay has files of its own."""
        return {"random": self.actor.random.state(), "steps": self.steps, "learning_starts": self._learning_starts}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.actor.random.restore(state["random"])
        self.steps, self._learning_starts = state["steps"], state["learning_starts"]

    def begin(self, folder: Path | None) -> list[str]:
        """Make the replay, from `folder` if the run is resumed, or from `load_path`. Returns lines for the summary."""
        if not self.config.as_original and self.config.total_timesteps != 0 and self.steps_before_drawing() < math.inf:
            _require_raw_steps(self.stepper.venv)
        if folder is not None and self.steps:
            origin = self._resume(folder)
        elif self.is_pretrained and self.config.total_timesteps != 0:
            origin = self._take_over(self.config.load_path)
        else:
            self.replay, origin = self.make_replay(), []
        replay, added = self.replay, self._add_first_steps()
        replay.start(self.actor.inputs())
        return [f"Replay: {replay.capacity:,} transitions, {replay.nbytes / 1e6:,.1f} MB on each rank", *origin, *added]

    def mark_files(self) -> None:
        """If the run is cut short before the next call, its replay is saved as it is now, like its checkpoint."""
        if self.config.save_replay:
            self.replay.mark(self._block_steps)
            self._steps_at_mark = self.steps

    def save_files(self, folder: Path, whole: bool) -> None:
        """Write this rank's replay as it was marked."""
        if self.stepper.steps and self.replay.roll_back():
            self._files.write(self.replay, folder, self._steps_at_mark, whole)

    def _add_first_steps(self) -> list[str]:
        return []

    def _resume(self, folder: Path) -> list[str]:
        # Going on without a file that cannot be read would overwrite it.
        held = self._read(folder, "To resume with an empty replay, move the replay's files away.", self.model.seed)
        if held > min(self.steps, self.steps_before_drawing(), self.replay.capacity) / 4:
            return [f"  restored with {len(self.replay):,} transitions"]
        self._learning_starts = self.steps + self.steps_before_drawing()
        return ["  it was not saved, so the policy refills it before it is drawn from again"]

    def _take_over(self, load_path: str) -> list[str]:
        if reason := self.model.ranks.from_first(lambda: self._files.why_not_from(load_path)):
            self.replay = self.make_replay()
            return [f"  it starts empty. {reason}"]
        folder = Path(load_path).expanduser() / "checkpoints"
        remedy = f"For the weights alone, give load_path={folder / 'latest'}"
        self._learning_starts = max(0, self.steps_before_drawing() - self._read(folder, remedy))
        return [f"  taken over from load_path, with {len(self.replay):,} transitions. {remedy}"]

    def _read(self, folder: Path, remedy: str, seed: int | None = None) -> int:
        """Returns the fewest transitions that a rank now holds."""
        try:
            self.replay = self._files.read(folder, self.make_replay, seed)
        except UsageError as error:
            raise UsageError(f"{error} {remedy}") from error
        return min(self.model.ranks.gather(len(self.replay)))


def _require_raw_steps(venv: VecEnv) -> None:
    if kinds := sorted(wrapper_normalizes(venv)):
        raise UsageError(
            f"A wrapper normalises {' and '.join(kinds)} by running statistics, so a replay would mix steps of "
            f"different scales. Remove it, and set {' and '.join(f'normalize_{kind}=True' for kind in kinds)}."
        )


def stack_depth(venv: VecEnv) -> int:
    """How many frames an observation seems to stack. The replay checks it, since a later wrapper may change them."""
    for layer in (*layers(venv), *layers(getattr(venv.unwrapped, "envs", [None])[0])):
        if isinstance(layer, VecFrameStack | FrameStack):
            return layer.nstack if isinstance(layer, VecFrameStack) else layer.k
    return 1
