"""Train a peer library from our settings, and write the columns of progress.csv that timing.py reads.

This runs in the peers' environment, where `baselines` is not installed: peer.py DIRECTORY SETTINGS_AS_JSON
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any, TextIO

import gymnasium
import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize

Settings = dict[str, Any]


class _Progress(BaseCallback):
    """Write a row once `period` steps are learned from, which is when the next rollout starts."""

    def __init__(self, file: TextIO, period: int) -> None:
        super().__init__()
        self._file, self._period = file, period
        print("env_steps,eprewmean", file=file)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps and self.model.num_timesteps % self._period == 0:
            score = safe_mean([episode["r"] for episode in self.model.ep_info_buffer])
            print(self.model.num_timesteps, score, sep=",", file=self._file, flush=True)


def _same(settings: Settings, *names: str, **renamed: str) -> Settings:
    return {name: settings[name] for name in names} | {theirs: settings[ours] for theirs, ours in renamed.items()}


def _ppo(settings: Settings) -> Settings:
    names = {"n_steps": "nsteps", "n_epochs": "noptepochs", "learning_rate": "lr", "gae_lambda": "lam"}
    return _same(settings, "ent_coef", "max_grad_norm", clip_range="cliprange", **names) | {
        "batch_size": settings["nsteps"] * settings["num_env"] // settings["nminibatches"],
        "vf_coef": settings["vf_coef"] / 2,  # Our value loss is half the squared error; theirs is all of it.
    }


def _trpo(settings: Settings) -> Settings:
    names = {"n_steps": "timesteps_per_batch", "target_kl": "max_kl", "cg_max_steps": "cg_iters", "gae_lambda": "lam"}
    values = _same(settings, n_critic_updates="vf_iters", learning_rate="vf_stepsize") | {"batch_size": 64}
    return _same(settings, "cg_damping", **names) | values | {"line_search_shrinking_factor": 0.5}


def _dqn(settings: Settings) -> Settings:
    same = "batch_size", "train_freq", "learning_starts", "buffer_size", "exploration_fraction", "exploration_final_eps"
    return _same(settings, *same, learning_rate="lr", target_update_interval="target_network_update_freq")


def _a2c(settings: Settings) -> Settings:
    return _same(settings, "ent_coef", "vf_coef", "max_grad_norm", n_steps="nsteps", learning_rate="lr")


def _sac(settings: Settings) -> Settings:
    return _same(settings, "batch_size", "learning_starts", "buffer_size", learning_rate="lr") | {
        "tau": 1 - settings["polyak"]
    }


def _crossq(settings: Settings) -> Settings:
    return _same(settings, "batch_size", "learning_starts", "buffer_size", learning_rate="lr")


_ALGORITHMS = {
    "crossq": ("CrossQ", _crossq),
    "ppo2": ("PPO", _ppo),
    "trpo_mpi": ("TRPO", _trpo),
    "deepq": ("DQN", _dqn),
    "a2c": ("A2C", _a2c),
    "sac": ("SAC", _sac),
    "td3": ("TD3", _sac),
}


class _WithMasks(gymnasium.Wrapper):
    def action_masks(self) -> np.ndarray:
        return self.unwrapped.action_mask(self.unwrapped.s).astype(bool)


def _environment(settings: Settings) -> VecEnv:
    options = {"seed": settings["seed"], "vec_env_cls": SubprocVecEnv if settings["workers"] else DummyVecEnv}
    if settings["network"] == "cnn":
        return VecFrameStack(make_atari_env(f"ale_py:{settings['env']}", settings["num_env"], **options), 4)
    wrapper = _WithMasks if settings["env"].startswith("Taxi") else None
    env = make_vec_env(
        settings["env"].removeprefix("benchmarks."), settings["num_env"], wrapper_class=wrapper, **options
    )
    observations, rewards = settings["normalize_observations"], settings["normalize_rewards"]
    if observations or rewards:
        return VecNormalize(env, norm_obs=observations, norm_reward=rewards, gamma=settings["gamma"])
    return env


def make_model(settings: Settings) -> BaseAlgorithm:
    env = _environment(settings)
    if settings["alg"] == "ars":
        options = _same(settings, "delta_std", "seed", learning_rate="lr") | {"n_delta": 8, "n_top": 4, "device": "cpu"}
        return importlib.import_module("sb3_contrib").ARS("LinearPolicy", env, **options)
    name, translate = _ALGORITHMS[settings["alg"]]
    name = "QRDQN" if "num_quantiles" in settings else name
    if name == "PPO":
        name = "RecurrentPPO" if "nlstm" in settings else "MaskablePPO" if settings["env"].startswith("Taxi") else name
    is_contrib = name in ("TRPO", "RecurrentPPO", "MaskablePPO", "QRDQN")
    module = "sbx" if settings["library"] == "sbx" else "sb3_contrib" if is_contrib else "stable_baselines3"
    algorithm = getattr(importlib.import_module(module), name)
    options = translate(settings) | _same(settings, "gamma", "seed") | {"device": "cpu"}
    if name == "TD3":
        options["action_noise"] = NormalActionNoise(
            np.zeros(env.action_space.shape), np.full(env.action_space.shape, 0.1)
        )
    if settings["network"] == "cnn":
        return algorithm("CnnPolicy", env, **options)
    if "nlstm" in settings:
        return algorithm(
            "MlpLstmPolicy", env, policy_kwargs={"net_arch": [], "lstm_hidden_size": settings["nlstm"]}, **options
        )
    if "her" in settings:
        options["replay_buffer_class"] = HerReplayBuffer
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    layers = [settings["num_hidden"]] * settings["num_layers"]  # their actors and critics share none
    quantiles = _same(settings, n_quantiles="num_quantiles") if name == "QRDQN" else {}
    return algorithm(policy, env, policy_kwargs={"net_arch": layers} | quantiles, **options)


def main(directory: Path, settings: Settings) -> None:
    torch.set_num_threads(settings["threads"])
    os.environ["PJRT_NPROC"] = str(settings["threads"])  # JAX's pool
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "progress.csv").open("w") as file:
        make_model(settings).learn(settings["num_timesteps"], callback=_Progress(file, settings["period"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
