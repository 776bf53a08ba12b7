"""Continuous ACKTR's settings, and their presets."""

import dataclasses
from typing import ClassVar

from baselines.common.kfac import KFAC_COLUMNS
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting

SMALLEST_RATE, LARGEST_RATE = 1e-8, 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of continuous ACKTR, besides those that every algorithm has."""

    timesteps_per_batch: int = setting(2500, "Each rank plays whole episodes until it has this many steps.", minimum=1)
    max_batch_steps: int = setting(
        10_000, "A batch ends after this many steps in each environment, even if an episode has not.", minimum=1
    )
    lam: float = setting(0.97, "λ of generalised advantage estimation.", minimum=0, maximum=1)
    desired_kl: float = setting(0.002, "The step size adapts to keep each update's KL near this.", above=0)
    lr: float = setting(0.03, "The policy's first step size.", minimum=SMALLEST_RATE, maximum=LARGEST_RATE)
    kfac_clip: float = setting(0.01, "A bound on the squared length of a policy step under the Fisher.", above=0)
    vf_stepsize: float = setting(0.001, "The critic's step size.", minimum=0)
    vf_iters: int = setting(25, "The critic's K-FAC steps on each batch.", minimum=0)
    is_async: bool = setting(True, "Decompose on a thread, and use the result two steps later.")
    normalize_observations: bool = True
    rescale_actions: bool = True
    bootstrap_timeouts: bool = False  # the critic sees the clock, and predicts the return up to the limit

    search_space: ClassVar[SearchSpace] = {
        "desired_kl": "log:5e-4..0.02",
        "timesteps_per_batch": "1000,2500,5000",
        "vf_stepsize": "log:2e-4..5e-3",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
        "lam": "0.8,0.9,0.95,0.98,1.0",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"network": "mlp"},
        "general": {"timesteps_per_batch": 1000, "desired_kl": 0.01, "initial_deviation": 0.6},
        "classic_control": {"network": "mlp"},
    }
    column_help: ClassVar[ColumnHelp] = {
        **KFAC_COLUMNS,
        "EpRewMean, EpRewSEM, EpLenMean": (
            "The mean score, its standard error and the mean length of this batch's episodes, or of their last 100."
        ),
        "EVBefore, EVAfter": "The share of the returns' variance that the critic explained, before and after its fit.",
        "KL, stepsize": "KL(old ‖ new) of the policy's step, and the size that it used.",
        "policy_entropy": "The entropy after that step.",
    }
