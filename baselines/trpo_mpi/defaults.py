"""TRPO's settings, and their presets."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from baselines.common._old_names import old_names
from baselines.common.errors import UsageError
from baselines.common.settings import episode_column_help
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting

__getattr__ = old_names(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of TRPO, besides those that every algorithm has."""

    timesteps_per_batch: int = setting(1024, "Steps between updates, over a rank's environments.", minimum=2)
    max_kl: float = setting(0.001, "The mean KL divergence that a step aims for.", above=0)
    cg_iters: int = setting(10, "Conjugate-gradient iterations for each step.", minimum=1)
    cg_damping: float = setting(1e-2, "Added to the diagonal of the Fisher matrix.", minimum=0)
    lam: float = setting(1.0, "The λ of GAE.", minimum=0, maximum=1)
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.", aliases=["entcoeff"])
    vf_stepsize: float = setting(3e-4, "Adam's learning rate for the value network.", minimum=0)
    vf_iters: int = setting(3, "The value network's passes over each batch.", minimum=0)
    value_network: str | Callable[..., Any] = setting("copy", "copy: a second network like it. Or any network.")

    steps_per_batch: int = setting(1, "Trust-region steps on each batch.", minimum=1)
    subsample_factor: float = setting(
        1.0, "The share of the batch that a step uses. At 1, F uses every fifth row.", above=0, maximum=1
    )
    line_search: str = setting(
        "backtrack",
        "Try fractions of the step in turn, all in one call, or take the full step.",
        choices=["backtrack", "parallel", "none"],
    )
    backtrack_ratio: float = setting(0.5, "The factor between step fractions.", above=0)
    max_backtracks: int = setting(10, "Fractions to try, the full step included.", minimum=1)
    async_workers: int = setting(0, "Threads that step the policy; 0 for none.", minimum=0)

    prioritized_paths: bool = setting(False, "Sample whole episodes, favouring high returns.")
    paths_per_batch: int = setting(16, "Episodes that a rank collects for a batch.", minimum=1)
    paths_drawn: int = setting(8, "How many of those it draws.", minimum=1)
    prioritized_alpha: float = setting(1.35, "An episode is drawn in proportion to rank^−α.", minimum=0, maximum=10)
    prioritized_beta0: float = setting(0.4, "The importance weights' exponent, which rises to 1.", minimum=0, maximum=1)
    max_batch_steps: int = setting(50_000, "The most steps to collect them in.", minimum=1)

    budget_is_shared: ClassVar[bool] = True
    holds_cost_limit: ClassVar[bool] = True
    needs: ClassVar[Needs] = {
        "cost_limit": Need(
            "with async_workers, prioritized_paths or steps_per_batch. Drop those",
            lambda config, _: not (config.async_workers or config.prioritized_paths or config.steps_per_batch > 1),
        ),
        "backtrack_ratio max_backtracks": Need(
            "with line_search=none. Drop one of them", lambda config, _: config.line_search != "none"
        ),
        "paths_per_batch paths_drawn prioritized_alpha prioritized_beta0 max_batch_steps": "prioritized_paths",
        "timesteps_per_batch": Need(
            "with prioritized_paths. Set paths_per_batch instead", lambda config, _: not config.prioritized_paths
        ),
        "vf_stepsize": "vf_iters",
    }
    search_space: ClassVar[SearchSpace] = {
        "max_kl": "log:1e-3..0.05",
        "timesteps_per_batch": "256,512,1024,2048,4096",
        "cg_damping": "log:1e-3..0.3",
        "vf_stepsize": "log:1e-4..5e-3",
        "vf_iters": "3..15",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
        "lam": "0.8,0.9,0.95,0.98,1.0",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {
            "network": "mlp",
            "num_hidden": 32,
            "max_kl": 0.01,
            "cg_damping": 0.1,
            "lam": 0.98,
            "vf_iters": 5,
            "vf_stepsize": 1e-3,
            "normalize_observations": True,
            "normalize_rewards": True,
        },
        "atari": {
            "network": "cnn_small",
            "frame_stack": 1,
            "timesteps_per_batch": 512,
            "cg_damping": 1e-3,
            "gamma": 0.98,
            "vf_stepsize": 1e-4,
        },
        "general": {
            "num_env": 8,
            "timesteps_per_batch": 2048,
            "max_kl": 0.02,
            "cg_damping": 0.1,
            "lam": 0.95,
            "vf_iters": 10,
            "vf_stepsize": 1e-3,
            "initial_deviation": 0.6,
        },
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {"initial_deviation": 1.0, "sticky_noise_steps": 512}
    column_help: ClassVar[ColumnHelp] = {
        **episode_column_help(40),
        "surrgain, entloss, optimgain": "The surrogate, the entropy bonus and their sum, afterwards.",
        "meankl, entropy": "The step's KL, and the entropy after it.",
        "costgain": "With cost_limit, the surrogate of the normalised costs, afterwards.",
        "step_fraction": "The share of the full step that was taken, or 0 if none was.",
        "realized_kl": "With steps_per_batch or async_workers, the KL of the update's whole change.",
        "staleness": "With async_workers, the updates that were made while this batch was collected.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_network == "shared":
            raise UsageError("TRPO cannot share its network: fitting values would leave the trust region. Use copy.")
        if self.backtrack_ratio >= 1:
            raise UsageError(f"backtrack_ratio must be below 1 to shorten the step, not {self.backtrack_ratio}.")
        if self.paths_drawn > self.paths_per_batch:
            raise UsageError(
                f"paths_drawn={self.paths_drawn} exceeds paths_per_batch={self.paths_per_batch}. "
                "Lower the first or raise the second."
            )
