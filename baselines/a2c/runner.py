"""From experience to A2C's batch."""

from typing import TYPE_CHECKING

from baselines.a2c._actor_critic import NStepRunner
from baselines.common.errors import UsageError
from baselines.common.stepper import Stepper

if TYPE_CHECKING:
    from baselines.a2c.model import Model


class Runner(NStepRunner):
    def __init__(self, stepper: Stepper, model: "Model") -> None:
        super().__init__(stepper, model)
        config = model.config
        if config.nminibatches > config.nsteps * stepper.num_envs:
            raise UsageError(
                f"nminibatches={config.nminibatches} is more than the steps in a batch "
                f"(nsteps={config.nsteps} × num_env={stepper.num_envs})."
            )
