"""Training the original's agent for hindsight, with its columns."""

import math
from collections.abc import Mapping
from typing import Any

from baselines.common import logger
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.off_policy import train as train_from_replay
from baselines.common.training import Tally, Training, fit_settings, fit_variant, loop_for
from baselines.her.defaults import Config
from baselines.her.model import Model
from baselines.her.runner import Runner

__all__ = ["fit", "learn"]

_NETWORK_OPTIONS = {"layers": "num_layers", "hidden": "num_hidden"}
# The environment's bounds and copies settle the first two, and `demo_file` the third.
_IGNORED = ("max_u", "rollout_batch_size", "bc_loss", "network_class", "scope", "test_with_polyak", "env_name")


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DDPG on goals. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The loop of every agent with a replay."""
    config = run.config

    def columns(tally: Tally) -> dict[str, float]:
        row, cycles = dict[str, float](), config.log_interval or 1
        ends_epoch = tally.updates % cycles == 0 or not run.remaining  # a run also logs its first cycle
        if "eval_value" in run.statistics:
            runner.test_episodes += config.eval_episodes
            row = {
                "test/success_rate": run.statistics.get("eval_is_success", math.nan),
                "test/mean_Q": run.statistics["eval_value"],
            }
        elif ends_epoch and not config.eval_interval:
            with run.untimed():
                row["test/success_rate"], row["test/mean_Q"] = runner.test()
        row |= {"test/episode": runner.test_episodes} if row else {}
        if ends_epoch:
            row |= {"epoch": math.ceil(tally.updates / cycles) - 1, "train/episode": tally.episodes} | _statistics(
                model
            )
            row["train/success_rate"] = tally.mean_extras().get("is_success", math.nan)
        return row

    train_from_replay(model, runner, run, columns)


def learn(
    *,
    network: NetworkLike,
    env: EnvLike,
    total_timesteps: int,
    seed: int | None = None,
    eval_env: EnvLike | None = None,
    replay_strategy: str = "future",
    policy_save_interval: int = 5,
    clip_return: bool = True,
    demo_file: str | None = None,
    override_params: Mapping[str, Any] | None = None,
    load_path: str | None = None,
    save_path: str | None = None,
    **kwargs: Any,
) -> Model:
    """`fit`, called as the original was. It too ignores `network`, but it obeys `kwargs`."""
    arguments, given = locals(), {**kwargs, **(override_params or {})}
    for name in [name for name in given if name in _IGNORED]:
        logger.get_current().log(f"Ignoring {name}={given.pop(name)!r}, which nothing takes.", level=logger.WARN)
    if "noise_eps" in given:
        given["noise_type"] = f"normal_{given.pop('noise_eps')}"
    given = {_NETWORK_OPTIONS.get(name, name): value for name, value in given.items()}
    return fit("mlp", env, **fit_settings(Config, "mlp", arguments | {"network_kwargs": given}))


def _statistics(model: Model) -> dict[str, float]:
    parts = model.observation_normalizer.moments() if model.observation_normalizer else {}
    return {
        f"stats_{letter}/{name}": float(values.mean())
        for letter, key in (("o", "observation"), ("g", "desired_goal"))
        for name, values in zip(("mean", "std"), parts.get((key,), ()), strict=False)
    }
