"""PPO1's training loop."""

from collections.abc import Callable
from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.training import (
    EachIteration,
    LocalsCallback,
    Training,
    episode_columns,
    fit_settings,
    fit_variant,
    loop_for,
    require_one_limit,
)
from baselines.ppo1.defaults import Config
from baselines.ppo1.model import Model
from baselines.ppo1.runner import Runner

__all__ = ["fit", "learn"]

_WINDOW = 100  # episodes in the original's means


class MlpPolicy:
    """Describes separate tanh networks for policy and value, on normalised observations."""

    recurrent = False
    network = "mlp"

    def __init__(
        self,
        name: str,
        ob_space: Any,
        ac_space: Any,
        hid_size: int,
        num_hid_layers: int,
        gaussian_fixed_var: bool = True,
    ) -> None:
        if not gaussian_fixed_var:
            raise UsageError("gaussian_fixed_var=False is not provided: the deviation does not depend on the state.")
        self.settings = {"num_hidden": hid_size, "num_layers": num_hid_layers}


class CnnPolicy:
    """Describes one convolutional network under both heads. `learn` builds it."""

    recurrent = False

    def __init__(self, name: str, ob_space: Any, ac_space: Any, kind: str = "large") -> None:
        self.network = {"large": "cnn", "small": "cnn_medium"}[kind]
        self.settings = {"value_network": "shared", "normalize_observations": False}


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PPO1. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, then take several epochs on it."""
    for progress in run.updates(model, runner, episode_columns(_WINDOW)):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


def learn(
    env: Any,
    policy_fn: Callable[..., object],
    *,
    timesteps_per_actorbatch: int,
    clip_param: float,
    entcoeff: float,
    optim_epochs: int,
    optim_stepsize: float,
    optim_batchsize: int | None,
    gamma: float,
    lam: float,
    max_timesteps: int = 0,
    max_episodes: int = 0,
    max_iters: int = 0,
    max_seconds: float = 0,
    callback: LocalsCallback | None = None,
    adam_epsilon: float = 1e-5,
    schedule: str = "constant",
) -> Model:
    """`fit`, called as the original was. `policy_fn` returns an MlpPolicy or a CnnPolicy."""
    limits = {"max_timesteps": max_timesteps, "max_episodes": max_episodes, "max_iters": max_iters}
    require_one_limit(**limits, max_seconds=max_seconds)
    if not (max_seconds or any(limits.values())):
        raise UsageError("Give one of max_timesteps, max_episodes, max_iters and max_seconds.")
    policy = policy_fn("pi", env.observation_space, env.action_space)
    if not isinstance(policy, MlpPolicy | CnnPolicy):
        raise UsageError(f"policy_fn must return an MlpPolicy or a CnnPolicy, not {policy!r}. Give fit other networks.")
    arguments = locals() | {"network_kwargs": policy.settings}
    hook = callback and EachIteration(callback, _WINDOW)
    return fit(policy.network, env, **fit_settings(Config, policy.network, arguments, hook))
