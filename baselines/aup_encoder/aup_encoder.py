"""The encoder's training loop."""

from pathlib import Path
from typing import Any

from baselines.aup_encoder.defaults import Config
from baselines.aup_encoder.model import Model
from baselines.aup_encoder.runner import Runner
from baselines.common import logger
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.training import Training


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train the encoder. `settings` are the fields of `Config`."""
    if network not in (None, "mlp", "cnn"):
        raise UsageError("The encoder's network is set by channels or hiddens. Drop network.")
    with Training(Config, network, env, settings) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for _ in run.updates(model, runner):
            run.record(model.update(runner.run()))
            if model.policy.reads_image and run.ranks.rank == 0 and (folder := logger.get_current().get_dir()):
                model.save_reconstructions(runner.frames, Path(folder, "reconstructions.png"))
    return model
