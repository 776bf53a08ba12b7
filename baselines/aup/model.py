"""AUP changes only the rewards, so its Model is PPO2's with two more columns."""

from baselines import ppo2
from baselines.aup.defaults import Config
from baselines.common.training import Progress


class Model(ppo2.Model):
    """PPO2's Model, which also logs the penalty and its weight."""

    config: Config

    def update(self, batch: ppo2.Batch, progress: Progress) -> dict[str, float]:
        penalty = float(self.ranks.moments(batch.extras["penalties"]).mean)
        columns = {"aup/penalty": penalty, "aup/coef": self.config.penalty_weight(progress.remaining)}
        return super().update(batch, progress) | columns
