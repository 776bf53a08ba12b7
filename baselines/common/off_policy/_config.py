"""The settings of every agent with a replay. Steps are those of one rank, summed over its environments."""

import dataclasses

from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(RunConfig):
    lr: Schedule = setting(5e-4, "Adam's learning rate for the action values.", minimum=0)
    batch_size: int = setting(32, "Transitions in each gradient step, on each rank.", minimum=1)
    train_freq: int = setting(1, "Steps between rounds of learning.", minimum=1)
    gradient_steps: int = setting(1, "Gradient steps in each round.", minimum=1)
    learning_starts: int = setting(1000, "Steps of random actions before learning starts.", minimum=0)
    n_step: int = setting(1, "Rewards in each target before it bootstraps.", minimum=1)
    grad_norm_clipping: float | None = setting(10.0, "Each variable's gradient is clipped to this norm.", above=0)
    target_network_update_freq: int = setting(500, "Steps between copies to the target network.", minimum=1)
    polyak: float | None = setting(
        None, "ρ: instead of copies, target ← ρ·target + (1−ρ)·online after each gradient step.", minimum=0, maximum=1
    )

    buffer_size: int = setting(50_000, "Transitions in each rank's replay.", minimum=1)
    save_replay: bool = setting(True, "Write the replay beside checkpoints/latest, for resume.", may_change=True)
    prioritized_replay: bool = setting(False, "Draw transitions in proportion to |TD error|^α.")
    prioritized_replay_alpha: float = setting(0.6, "α.", minimum=0)
    prioritized_replay_beta0: float = setting(
        0.4, "The first exponent of the importance weights, which rises to 1.", minimum=0, maximum=1
    )
    prioritized_replay_beta_iters: int | None = setting(None, "Steps of that rise. None: the budget.", minimum=1)
    prioritized_replay_eps: float = setting(1e-6, "Added to each |TD error|.", above=0)

    exploit_freq: int = setting(0, "After the warm-up, every such episode is greedy, and is logged apart.", minimum=0)
    block_steps: int = setting(
        100,
        "Steps of each environment in a block, which counts as an update.",
        minimum=1,
        may_change=True,
    )
    log_interval: int = 100
