"""Acting into a replay, and saying when to learn from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optree

from baselines.common._off_policy.model import ReplayModel
from baselines.common._off_policy.replay import Batch, Replay
from baselines.common._off_policy.replay_files import read_replay, replay_path, write_replay
from baselines.common._system.memory import require_memory
from baselines.common._system.random_streams import RandomStream
from baselines.common.environments import Borrowed, ScoreKeeper
from baselines.common.errors import NotFiniteError
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Progress
from baselines.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack
from baselines.common.wrappers import FrameStack, Monitor, RewardWrapper, TimeLimit, layers


class ReplayRunner:
    """Explores by sampling from the policy. A subclass may override `explore`."""

    def __init__(self, stepper: Stepper, model: ReplayModel[Any]) -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.steps_per_update = self.config.block_steps * stepper.num_envs
        self.rates: dict[str, Any] = {}  # of the present block
        self._random = RandomStream(model.seed, "actions", model.ranks.rank)
        self._returns = DiscountedReturns(stepper.num_envs, self.config.gamma)
        # Every rank counts the mean rank's steps, so that all take their gradient steps together.
        self._stride = float(model.ranks.mean(np.float64(stepper.num_envs)))
        self.steps = 0.0
        self._learning_starts = float(self.config.learning_starts)
        self._episodes_since_warm_up = 0
        if self.config.exploit_freq:
            stepper.episodes.set_apart("exploit", self._exploits_next)

    @property
    def warming_up(self) -> bool:
        return self.steps < self.config.learning_starts

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Actions after the warm-up, for Gumbel `noise` shaped [N, actions]."""
        return self.model.sample_actions(inputs, noise)[0]

    def rates_at(self, progress: Progress) -> dict[str, float]:
        return self.config.rates(progress.remaining)

    def run(self, progress: Progress) -> Iterator[Batch]:
        """Take a block of steps, and yield a batch whenever a gradient step is due."""
        config, stepper, model, random = self.config, self.stepper, self.model, self._random.next()
        self.rates = {name: np.float32(rate) for name, rate in self.rates_at(progress).items()}
        seen, outcomes = [], []
        for noise in model.policy.pdtype.noise(random, config.block_steps, stepper.num_envs):
            inputs = self._inputs()
            if model.observation_normalizer is not None:
                seen.append(optree.tree_map(np.array, inputs.observations))
            outcomes.append(self._step(inputs, noise, random)[:2])
            before, self.steps = self.steps, self.steps + self._stride
            if self.steps <= self._learning_starts:
                continue
            rounds = int(self.steps // config.train_freq - before // config.train_freq)
            for _ in range(rounds * config.gradient_steps):
                yield self._batch(progress, random)
            period = config.target_network_update_freq
            if config.polyak is None and self.steps // period > before // period:
                model.copy_to_target()
        if model.observation_normalizer is not None:
            model.observation_normalizer.observe(optree.tree_map(lambda *parts: np.concatenate(parts), *seen))
        if model.reward_normalizer is not None:
            model.reward_normalizer.observe(self._returns(*map(np.array, zip(*outcomes, strict=True))), model.ranks)

    def prioritize(self, errors: np.ndarray) -> None:
        """Take the |TD errors| of the latest batch."""
        if self.replay.priorities is not None:
            if not np.isfinite(errors).all():
                raise NotFiniteError("A TD error is NaN or infinite. Lower the learning rate, or scale the rewards.")
            self.replay.priorities.update(self._slots, errors + self.config.prioritized_replay_eps)

    # For Training.

    def state(self) -> dict[str, Any]:
        counts = {"steps": self.steps, "episodes": self._episodes_since_warm_up}
        return counts | {"random": self._random.state(), "learning_starts": self._learning_starts}

    def restore(self, state: dict[str, Any]) -> None:
        self._random.restore(state["random"])
        self.steps, self._episodes_since_warm_up = state["steps"], state["episodes"]
        self._learning_starts = state["learning_starts"]

    def begin(self, folder: Path | None) -> list[str]:
        """Collective. Make the replay, from `folder` if the run is resumed. Returns lines for the summary."""
        config, stepper, ranks = self.config, self.stepper, self.model.ranks
        self.replay = replay = Replay(
            stepper.spaces,
            config.buffer_size,
            stepper.num_envs,
            stack=_stack_depth(stepper.venv),
            masks=0 if stepper.action_masks is None else stepper.action_masks.shape[1],
            alpha=config.prioritized_replay_alpha if config.prioritized_replay else None,
        )
        what = f"a replay of {config.buffer_size:,} transitions"
        require_memory(replay.nbytes * ranks.host.ranks, f"{what} for each rank on this machine", "Lower buffer_size.")
        replay.allocate()
        lines = [f"Replay: {config.buffer_size:,} transitions, {replay.nbytes / 1e6:,.1f} MB on each rank"]
        if folder is not None and self.steps:
            lines.append(f"  {self._restore_replay(folder)}")
        replay.start(self._inputs())
        return lines

    def save_files(self, folder: Path) -> None:
        # Not before a step, or a file that could not be read this time would give way to an empty one.
        if self.config.save_replay and self.stepper.steps:
            write_replay(replay_path(folder, self.model.ranks.rank), self.replay, self._owner() | {"steps": self.steps})

    def _owner(self) -> dict[str, Any]:
        return {"seed": self.model.seed, "ranks": self.model.ranks.size, "num_env": self.stepper.num_envs}

    def _restore_replay(self, folder: Path) -> str:
        config, ranks = self.config, self.model.ranks
        path = replay_path(folder, ranks.rank)
        found = read_replay(path, self.replay, self._owner()) if config.save_replay else "save_replay is off"
        reason, missing = (found, 0.0) if isinstance(found, str) else (None, self.steps - found["steps"])
        if reason is None and len(self.replay) < min(self.steps, config.learning_starts, config.buffer_size) / 4:
            reason = f"{path.name} holds only {len(self.replay):,} transitions"
        if reason := next(filter(None, ranks.gather(reason)), None):
            refill = max(config.learning_starts, config.batch_size)
            self._learning_starts = self.steps + refill
            return f"it refills for {refill:,} steps before learning goes on, because {reason}"
        gap = f", without the last {missing:,.0f} steps, which came after it was written" if missing > 0 else ""
        return f"restored with {len(self.replay):,} transitions{gap}"

    def _inputs(self) -> Inputs:
        return Inputs(self.stepper.observations, None, None, self.stepper.action_masks)

    def _step(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> Transition:
        stepper = self.stepper
        actions = uniform_actions(inputs, noise) if self.warming_up else self.explore(inputs, noise, random)
        if True in stepper.episodes.apart:
            greedy, _ = self.model.sample_actions(inputs, np.zeros_like(noise))
            actions = np.where(stepper.episodes.apart, greedy, actions)
        rewards, dones, timeouts, infos, _ = transition = stepper.step(actions)
        last_inputs = {
            index: Inputs(observation, action_masks=stepper.last_mask(infos[index]))
            for index, observation in timeouts.items()
        }
        self.replay.add(actions, rewards, dones, last_inputs, self._inputs())
        if True in dones.tolist():
            self.episodes_ended(dones)
        return transition

    def episodes_ended(self, dones: np.ndarray) -> None:
        """Called after a step in which any did."""

    def _batch(self, progress: Progress, random: np.random.Generator) -> Batch:
        config, normalizer = self.config, self.model.reward_normalizer
        rise = config.prioritized_replay_beta_iters
        share = 1 - progress.remaining if rise is None else min(1.0, self.steps / rise)
        beta = config.prioritized_replay_beta0 * (1 - share) + share
        self._slots, weights = self.replay.draw(config.batch_size, beta, random)
        scaled = np.asarray if normalizer is None else normalizer.scaled
        return self.replay.windows(self._slots, weights, config.n_step, config.gamma, scaled)

    def _exploits_next(self, index: int) -> bool:
        if self.warming_up:
            return False
        self._episodes_since_warm_up += 1
        return self._episodes_since_warm_up % self.config.exploit_freq == 0


def uniform_actions(inputs: Inputs, noise: np.ndarray) -> np.ndarray:
    """The largest of equal Gumbel variates is a uniform draw."""
    return (noise if inputs.action_masks is None else np.where(inputs.action_masks, noise, -np.inf)).argmax(axis=1)


def _stack_depth(venv: VecEnv) -> int:
    """How many frames each observation is known to stack. Other wrappers above the stack might change them."""
    if isinstance(venv, VecFrameStack):
        return venv.nstack
    for layer in layers(venv.envs[0]) if isinstance(venv, DummyVecEnv) else ():
        if isinstance(layer, FrameStack):
            return layer.k
        if not isinstance(layer, Monitor | ScoreKeeper | RewardWrapper | TimeLimit | Borrowed):
            break
    return 1
