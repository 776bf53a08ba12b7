"""Experience from training and validation environments."""

import dataclasses

from baselines import ibac
from baselines.common.runners import EpisodeQuota, Steps
from baselines.common.stepper import Counts
from baselines.dist_match.defaults import Config


class Runner(ibac.Runner):
    """The last `num_val_envs` environments are not learned from, and their episodes are reported as `val`."""

    config: Config

    def record_steps(self, quota: EpisodeQuota | None) -> Steps:
        steps = super().record_steps(quota)
        steps.valid[:, -self.config.num_val_envs :] = False
        return steps

    def take_counts(self) -> Counts:
        counts = super().take_counts()
        first = counts.num_envs - self.config.num_val_envs
        episodes = [dataclasses.replace(each, labels={"val": each.env_index >= first}) for each in counts.episodes]
        return counts._replace(episodes=episodes)
