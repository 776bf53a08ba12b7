"""The encoder's settings. An update is an epoch."""

import dataclasses
from typing import ClassVar

from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of the encoder, besides those that every algorithm has."""

    frames: int = setting(100_000, "Observations of random play to learn from, on each rank.", minimum=1)
    max_iters: int = setting(100, "Epochs.", minimum=0, aliases=["epochs"], may_change=True)
    batch_size: int = setting(2048, "Frames in each gradient step, on each rank.", minimum=1)
    lr: float = setting(5e-4, "Adam's learning rate.", minimum=0)
    latent_size: int = setting(1, "The size of the latent. Each dimension is an auxiliary reward.", minimum=1)
    channels: tuple[int, ...] = setting((32, 64, 128, 256, 512), "For images: each 3×3 convolution of stride 2.")
    hiddens: tuple[int, ...] = setting((64, 64), "For other observations: each dense layer.")

    model_settings: ClassVar[tuple[str, ...]] = (*RunConfig.model_settings, "latent_size", "channels", "hiddens")
    needs: ClassVar[Needs] = {
        "reward_scale clip_rewards gamma normalize_rewards bootstrap_timeouts initial_deviation": UNUSED,
    }
    search_space: ClassVar[SearchSpace] = {"lr": "log:1e-4..3e-3"}
    presets: ClassVar[Presets] = {
        "procgen": {"num_env": 64},
        "general": dict.fromkeys(("normalize_observations", "normalize_rewards", "scale_images"), False),
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss, loss/reconstruction, loss/kl": "The negative evidence bound and its two terms, over the epoch.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_timesteps == 0:  # which only builds or loads, whatever the epochs
            object.__setattr__(self, "max_iters", 0)
        if min(self.channels, default=0) < 1 or min(self.hiddens, default=0) < 1:
            raise UsageError("channels and hiddens each take one or more sizes of at least 1.")
        if self.normalize_observations:
            raise UsageError("The encoder scales observations to [0, 1] itself. Drop normalize_observations.")
