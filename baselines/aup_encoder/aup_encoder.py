"""The encoder's training loop."""

from typing import Any

from baselines.aup_encoder.defaults import Config
from baselines.aup_encoder.model import Model
from baselines.aup_encoder.runner import Runner
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.spaces import is_image
from baselines.common.training import Training, fit_variant, loop_for

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train the encoder. `settings` are the fields of `Config`."""
    if network not in (None, "mlp", "cnn"):
        raise UsageError("The encoder's network is set by channels or hiddens. Drop network.")
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take epochs on frames of random play, and picture how well they are reconstructed."""
    for progress in run.updates(model, runner):
        frames = runner.run(progress)
        run.record(model.update(frames, progress))
        if is_image(model.spaces.observation) and run.ranks.rank == 0 and run.folder:
            model.save_reconstructions(frames, run.folder / "reconstructions.png")
