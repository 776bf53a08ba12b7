"""Cycles of goal episodes, with demonstrations in each batch and test episodes between epochs."""

import itertools
from pathlib import Path

import numpy as np

from baselines.common._door.infos import as_number
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy import Batch, ContinuousRunner
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper, Transition
from baselines.her._demonstrations import demonstrated
from baselines.her.model import Model


class Runner(ContinuousRunner):
    """Explores as the shared Runner does."""

    model: Model
    test_episodes = 0  # so far, on all ranks

    def begin(self, folder: Path | None) -> list[str]:
        lines = super().begin(folder)
        if self.config.demo_file:
            self._demonstrations, episodes = demonstrated(self)
            lines.append(f"Demonstrations: {len(episodes):,} episodes, {len(self._demonstrations):,} transitions")
            if (normalizer := self.model.observation_normalizer) is not None and not self.steps:
                normalizer.observe(joined(np.concatenate, episodes))
        return lines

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
        return joined(np.concatenate, [own, self.draw_from(self._demonstrations, config.demo_batch_size)[0]]), slots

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
        success, value = (model.ranks.moments(np.array(each, float)) for each in (successes, np.concatenate(values)))
        self.test_episodes += int(model.ranks.sum(np.array(len(successes) * (model.ranks.weight > 0))))
        return float(success.mean) if success.total_weight else np.nan, float(value.mean)

    def state(self) -> dict[str, Tree]:
        return super().state() | {"test_episodes": self.test_episodes}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self.test_episodes = state["test_episodes"]
