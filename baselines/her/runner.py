"""Cycles of goal episodes, with demonstrations in each batch and test episodes between epochs."""

import itertools
from pathlib import Path
from typing import cast

import numpy as np

from baselines.common._door.infos import as_number
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy import Batch, ContinuousRunner, HindsightReplay, ReplayDemonstrations
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper, Transition
from baselines.her.model import Model


class Runner(ContinuousRunner):
    """Explores as the shared Runner does."""

    model: Model
    test_episodes = 0  # so far, on all ranks

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self._imitated = ReplayDemonstrations(
            self, self.config.demo_file or None, self.config.num_demo, allow_fewer=True
        )

    def begin(self, folder: Path | None) -> list[str]:
        lines = super().begin(folder)
        if not self.config.demo_file:
            return lines
        size = 2 * (len(self._imitated.steps) + 2 * self._imitated.steps.episodes) + 4
        self._demo_replay = self.hindsight_replay(self.stepper.spaces, size, 1, self.replay_columns())
        self._demo_replay.endings_like = cast(HindsightReplay, self.replay)
        return lines + self._imitated.add_to(self._demo_replay)

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        if self.config.clip_return and (outside := transition.rewards[np.abs(transition.rewards + 0.5) > 0.5]).size:
            raise UsageError(
                f"A reward of {outside[0]:g} lies outside [−1, 0], which clip_return needs. Turn that off."
            )
        super().store(transition, actions)

    def draw(self) -> tuple[Batch, np.ndarray]:
        config = self.config
        if not config.demo_file:
            return super().draw()
        own, slots = self.draw_from(self.replay, config.batch_size - config.demo_batch_size)
        return joined(np.concatenate, [own, self.draw_from(self._demo_replay, config.demo_batch_size)[0]]), slots

    def prioritize(self, errors: np.ndarray, slots: np.ndarray) -> None:
        super().prioritize(errors[: -self.config.demo_batch_size] if self.config.demo_file else errors, slots)

    def test(self) -> tuple[float, float]:
        """The success rate and mean Q of episodes without noise, which the training environments play between cycles.

        They are not stored or counted, and the episodes that they interrupt start again. Every rank must call it.
        """
        config, model, stepper = self.config, self.model, Stepper(self.stepper.venv, self.config)
        actor, successes, values = Actor(stepper, model), list[float | None](), []
        for _ in range(config.eval_episodes):
            stepper.reset()
            playing = np.ones(stepper.num_envs, bool)
            for _ in range(config.eval_max_steps):
                values.append(model.evaluate(actor.inputs())[0][playing])
                transition = actor.step(model.noise(None, stepper.num_envs))
                ended = itertools.compress(transition.infos, playing & transition.dones)
                successes += [as_number(info.get("is_success")) for info in ended]
                if not (playing := playing & ~transition.dones).any():
                    break
        self.stepper.reset()
        self.replay.start(self.actor.inputs())
        if any(model.ranks.gather(any(each is not None for each in successes))):
            successes = [each or 0.0 for each in successes]  # some environments give is_success only on a win
        success, value = (model.ranks.moments(np.array(each, float)) for each in (successes, np.concatenate(values)))
        self.test_episodes += int(model.ranks.sum(np.array(len(successes) * (model.ranks.weight > 0))))
        return float(success.mean) if success.total_weight else np.nan, float(value.mean)

    def state(self) -> dict[str, Tree]:
        return super().state() | {"test_episodes": self.test_episodes, "demo_file": self._imitated.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self.test_episodes = state["test_episodes"]
        self._imitated.restore(state.get("demo_file"))
