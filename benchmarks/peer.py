"""Train Stable-Baselines3 from our settings, and write the two columns of progress.csv that speed.py reads.

This runs in the peers' environment, where `baselines` is not installed: peer.py SETTINGS_AS_JSON
"""

import json
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class _Progress(BaseCallback):
    """Write a row once `period` steps are learned from, which is when the next rollout starts or training ends."""

    def __init__(self, file: TextIO, period: int) -> None:
        super().__init__()
        self._file, self._period = file, period
        print("env_steps,fps", file=file)
        self._start = time.perf_counter()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps and self.model.num_timesteps % self._period == 0:
            start, self._start = self._start, time.perf_counter()
            print(f"{self.model.num_timesteps},{self._period / (self._start - start)}", file=self._file, flush=True)

    _on_training_end = _on_rollout_start


def _ppo(env: VecEnv, settings: dict[str, Any]) -> BaseAlgorithm:
    if (settings["network"], settings["value_network"]) != ("mlp", "copy"):
        sys.exit("The peer only matches network=mlp with value_network=copy. Extend _ppo for this case.")
    layers = [settings["num_hidden"]] * settings["num_layers"]
    return PPO(
        "MlpPolicy",
        env,
        n_steps=settings["nsteps"],
        batch_size=settings["nsteps"] * env.num_envs // settings["nminibatches"],
        n_epochs=settings["noptepochs"],
        learning_rate=settings["lr"],
        gamma=settings["gamma"],
        gae_lambda=settings["lam"],
        clip_range=settings["cliprange"],
        clip_range_vf=settings["cliprange"],
        ent_coef=settings["ent_coef"],
        vf_coef=settings["vf_coef"] / 2,  # Our value loss is half the squared error; theirs is all of it.
        max_grad_norm=settings["max_grad_norm"],
        policy_kwargs={"net_arch": {"pi": layers, "vf": layers}},
        seed=settings["seed"],
        device="cpu",
    )


def _dqn(env: VecEnv, settings: dict[str, Any]) -> BaseAlgorithm:
    same = ("batch_size", "train_freq", "learning_starts", "buffer_size", "gamma", "seed")
    return DQN(
        "MlpPolicy",
        env,
        learning_rate=settings["lr"],
        target_update_interval=settings["target_network_update_freq"],
        policy_kwargs={"net_arch": [settings["num_hidden"]] * settings["num_layers"]},
        device="cpu",
        **{name: settings[name] for name in (*same, "exploration_fraction", "exploration_final_eps")},
    )


_ALGORITHMS = {"ppo2": _ppo, "deepq": _dqn}


def main(settings: dict[str, Any]) -> None:
    torch.set_num_threads(settings["threads"])
    env = make_vec_env(settings["env"], settings["num_env"], seed=settings["seed"])
    observations, rewards = settings["normalize_observations"], settings["normalize_rewards"]
    if observations or rewards:
        env = VecNormalize(env, norm_obs=observations, norm_reward=rewards, gamma=settings["gamma"])
    model = _ALGORITHMS[settings["alg"]](env, settings)
    directory = Path(settings["log_path"])
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "progress.csv").open("w") as file:
        period = settings.get("nsteps", settings.get("block_steps")) * env.num_envs
        model.learn(settings["num_timesteps"], callback=_Progress(file, period))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
