"""Experience from training and validation environments."""

from baselines import ibac
from baselines.common.stepper import Stepper
from baselines.dist_match.model import Model


class Runner(ibac.Runner):
    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.training_envs[-model.config.num_val_envs :] = False
        stepper.episodes.set_apart("val", lambda index: not self.training_envs[index])
