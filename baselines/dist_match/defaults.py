"""The settings of distribution matching."""

import dataclasses
from typing import ClassVar

from baselines import ibac
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ibac.Config):
    """IBAC's settings, with those of the validation levels and the matching loss."""

    num_val_envs: int = setting(10, "How many of each rank's environments, the last, only validate.", minimum=1)
    train_share: float = setting(0.8, "The share of the levels that is trained on; the last ones validate.", above=0)
    match_coef: float = setting(1e-3, "The weight of the matching loss; at 0 it is only logged.", minimum=0)
    divergence: str = setting("kl", "The analytic KL, or a sampled Jensen-Shannon.", choices=["kl", "jsd"])

    presets: ClassVar[Presets] = {**ibac.Config.presets, "general": {**ibac.Config.presets["general"], "num_env": 16}}
    task_presets: ClassVar[Presets] = {}
    column_help: ClassVar[ColumnHelp] = {
        **ibac.Config.column_help,
        "loss/match": "The divergence between the training and the validation latents, before its weight.",
        "val_eprewmean, val_eplenmean": "The mean score and length in the validation environments.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sni:
            raise UsageError("dist_match is defined without sni. Drop it, or use --alg=ibac_sni.")
        if self.num_env is not None and self.num_val_envs >= self.num_env:
            raise UsageError(f"num_val_envs={self.num_val_envs} leaves none of num_env={self.num_env} to train in.")
        splits = self.level_splits()
        if self.train_share >= 1 or not (splits["train"] and splits["val"]):
            raise UsageError(
                f"train_share={self.train_share} of {len(self.training_levels()):,} levels must leave at least one "
                "level each for training and validation. Keep it below 1, and raise num_levels if need be."
            )

    def level_splits(self, test_levels: int | None = None) -> dict[str, range]:
        splits = super().level_splits(test_levels)
        count = round(self.train_share * len(splits["train"]))
        return {"train": splits["train"][:count], "val": splits["train"][count:], "test": splits["test"]}

    def levels_of_copy(self, index: int) -> range:
        if self.num_env is None:  # an evaluation's
            return super().levels_of_copy(index)
        return self.level_splits()["val" if index >= self.num_env - self.num_val_envs else "train"]
