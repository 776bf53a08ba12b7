"""Train a peer on one task, in the peers' environment: python -m benchmarks.suite.peer FOLDER TASK ALG PEER SEED

A peer is a library and its settings, as in sb3/defaults or sbx/zoo. It writes monitor files, as our runs do.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.suite.tasks import BUDGET, env_id

ZOO = json.loads(Path(__file__).with_name("zoo.json").read_text())
_NAMES = {"ppo2": "PPO", "sac": "SAC", "td3": "TD3", "deepq": "DQN"}


def _policy_options(options, library):
    if "activation_fn" in options:  # which is always ReLU
        module, name = ("jax.nn", "relu") if library == "sbx" else ("torch.nn", "ReLU")
        return options | {"activation_fn": getattr(importlib.import_module(module), name)}
    return options


def _schedule(value):
    return (lambda remaining: remaining * float(value[4:])) if str(value).startswith("lin_") else value


def main(folder, task, alg, peer, seed):
    from stable_baselines3.common import noise
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    library, kind = peer.split("/")
    settings = dict(ZOO[f"{alg}/{task}"]) if kind == "zoo" else {"normalize": alg == "ppo2"}
    budget = settings.pop("n_timesteps", BUDGET)
    env = make_vec_env(env_id(task), settings.pop("n_envs", 1), int(seed), monitor_dir=folder)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    if "noise_type" in settings:
        make = noise.NormalActionNoise if settings.pop("noise_type") == "normal" else noise.OrnsteinUhlenbeckActionNoise
        zeros = np.zeros(env.action_space.shape)
        settings["action_noise"] = make(zeros, zeros + settings.pop("noise_std"))
    settings["policy_kwargs"] = _policy_options(settings.get("policy_kwargs", {}), library)
    algorithm = getattr(importlib.import_module("sbx" if library == "sbx" else "stable_baselines3"), _NAMES[alg])
    settings = {name: _schedule(value) for name, value in settings.items()}
    algorithm("MlpPolicy", env, seed=int(seed), device="cpu", **settings).learn(budget)


if __name__ == "__main__":
    main(*sys.argv[1:])
