"""IBAC's settings, and their presets."""

import dataclasses
from typing import ClassVar

from baselines import ppo2
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with those of the bottleneck and its analysis."""

    latent_size: int = setting(256, "The width of the bottleneck, which follows the network.", minimum=1)
    vib_coef: float = setting(1e-4, "The weight of the bottleneck's KL from N(0, I).", minimum=0)
    sni: bool = setting(False, "Selective noise injection: act and value at the bottleneck's mean.")
    sni_coef: float = setting(0.5, "With sni, the mean's share of the surrogate and entropy.", minimum=0, maximum=1)
    analyse_rep: bool = setting(False, "At the end, compare the latents of sets of levels.", may_change=True)
    plot_pca: bool = setting(False, "At the end, plot the latents' first two components.", may_change=True)
    analysis_levels: int = setting(50, "The most levels of each set that those two play.", minimum=1, may_change=True)

    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "latent_size")
    needs: ClassVar[Needs] = {
        "sni_coef": "sni",
        "analysis_levels": Need(
            "without analyse_rep or plot_pca. Drop it", lambda config, _: config.analyse_rep or config.plot_pca
        ),
    }
    search_space: ClassVar[SearchSpace] = {**ppo2.Config.search_space, "vib_coef": "log:1e-7..1e-3"}
    presets: ClassVar[Presets] = {
        "procgen": {**ppo2.Config.presets["procgen"], "emb_size": None},  # the bottleneck replaces the dense layer
        "atari": ppo2.Config.presets["atari"],
        "general": {**ppo2.Config.presets["general"], "value_network": None, "latent_size": 64},
        "classic_control": {**ppo2.Config.presets["classic_control"], "value_network": None, "latent_size": 64},
    }
    column_help: ClassVar[ColumnHelp] = {
        **ppo2.Config.column_help,
        "loss/bottleneck_kl": "The KL of the latent from N(0, I), summed over its entries.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_network not in (None, "shared"):
            raise UsageError("Both heads read the bottleneck, so there is no value_network. Drop it.")
        if self.analyse_rep and len(self.level_splits()["train"]) < 2:
            raise UsageError("analyse_rep compares two halves of the training levels. Raise num_levels.")
