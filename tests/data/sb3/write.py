"""Train small models in Stable-Baselines3, and keep its actions and values beside each: python write.py FOLDER [--all]

It needs stable-baselines3 and PyTorch. The tests read the few that it writes without --all.
"""

import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn


class Noise(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(np.sum(action)), False, False, {}


class Mine(FlattenExtractor):
    pass


def case(alg, task, policy="MlpPolicy", normalize=False, options=None, **settings):
    return alg, task, policy, normalize, {"net_arch": [8, 6]} | (options or {}), settings


IMAGE, TALL, ACTIONS = Box(0, 255, (44, 36, 2), np.uint8), Box(0, 255, (3, 52, 44), np.uint8), Box(-1, 3, (2,))
MIXED = Dict([("z", Box(-5, 9, (3,))), ("image", IMAGE), ("mode", Discrete(3)), ("a", Box(0, 2, (2, 2)))])
FLAT = Dict([("z", Box(-5, 9, (3,))), ("bits", MultiBinary(2)), ("a", MultiDiscrete([2, 3]))])
WIDTHS, CRITICS = {"net_arch": {"pi": [8], "vf": [6, 4]}}, {"net_arch": {"pi": [8], "qf": [6, 4]}}
FEW = {
    "ppo": case(PPO, "Pendulum-v1", normalize=True, learning_rate=LinearSchedule(1e-3, 1e-4, 0.5), clip_range=0.3),
    "ppo_dict": case(
        PPO, (MIXED, ACTIONS), "MultiInputPolicy", True, WIDTHS | {"features_extractor_kwargs": {"cnn_output_dim": 5}}
    ),
    "ppo_cube": case(PPO, (Box(0, 255, (3, 3, 3), np.uint8), ACTIONS)),  # an image that it does not turn
    "a2c_sde": case(A2C, "Pendulum-v1", options=WIDTHS | {"activation_fn": nn.LeakyReLU}, use_sde=True),
    "dqn": case(DQN, "CartPole-v1", options={"activation_fn": nn.Mish}, learning_rate=lambda left: 1e-3 * left),
    "sac": case(SAC, (FLAT, ACTIONS), "MultiInputPolicy", options=CRITICS, ent_coef="auto_0.1"),
    "td3": case(
        TD3, "Pendulum-v1", normalize=True, action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))
    ),
    "ddpg": case(DDPG, "Pendulum-v1", train_freq=2, gradient_steps=-1),
    "custom": case(PPO, "CartPole-v1", options={"features_extractor_class": Mine}),
}
USUAL = {"net_arch": None}
ACTIVATIONS = nn.ReLU, nn.ReLU6, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Softsign
MORE = {
    **{f"ppo_{each.__name__}": case(PPO, "Pendulum-v1", options={"activation_fn": each}) for each in ACTIVATIONS},
    **{f"{alg.__name__}_cnn": case(alg, (IMAGE, ACTIONS), "CnnPolicy", options=USUAL) for alg in (PPO, SAC, TD3)},
    **{f"{alg.__name__}_mixed": case(alg, (MIXED, ACTIONS), "MultiInputPolicy") for alg in (A2C, SAC, DDPG)},
    "dqn_cnn": case(DQN, (IMAGE, Discrete(5)), "CnnPolicy", options=USUAL),
    "dqn_mixed": case(DQN, (MIXED, Discrete(5)), "MultiInputPolicy", options={"net_arch": []}),
    "ppo_channels_first": case(PPO, (TALL, ACTIONS), "CnnPolicy", options={"share_features_extractor": False}),
    "ppo_scaled": case(PPO, (Box(0, 1, (2, 36, 44)), ACTIONS), "CnnPolicy", options={"normalize_images": False}),
    "ppo_flat_image": case(PPO, (IMAGE, ACTIONS)),
    "ppo_grid": case(PPO, (Box(-3, 3, (2, 5, 6)), ACTIONS)),
    "ppo_board": case(PPO, (Box(0, 2, (3, 3), np.uint8), MultiDiscrete([3, 4]))),
    "ppo_discrete": case(PPO, (Discrete(7), MultiBinary(3)), options={"net_arch": []}),
    "ppo_sde": case(
        PPO, (FLAT, ACTIONS), "MultiInputPolicy", options={"net_arch": [], "full_std": False}, use_sde=True
    ),
    "sac_sde": case(SAC, "Pendulum-v1", use_sde=True, ent_coef=0.2),
    "sac_shared": case(SAC, (IMAGE, ACTIONS), "CnnPolicy", options={"share_features_extractor": True, "n_critics": 3}),
}


def write(folder, alg, task, policy, normalize, options, settings):
    env = DummyVecEnv([lambda: gymnasium.make(task) if isinstance(task, str) else Noise(*task)])
    space = env.observation_space
    if normalize:
        env = VecNormalize(env, clip_obs=1.5, norm_obs_keys=["z", "a"] if isinstance(space, Dict) else None)
    sizes = (
        {"n_steps": 16, "batch_size": 8}
        if alg is PPO
        else {}
        if alg is A2C
        else {"buffer_size": 50, "batch_size": 4, "learning_starts": 28}
    )
    options = {name: value for name, value in options.items() if value is not None}
    model = alg(policy, env, policy_kwargs=options, seed=0, **sizes, **settings).learn(32)
    with torch.no_grad():  # or outputs and biases would be too near zero to show a mistake
        for weights in model.policy.parameters():
            weights += torch.randn_like(weights) * 0.5 / weights[0].numel() ** 0.5
    model.save(folder / "whole.zip")
    with (
        zipfile.ZipFile(folder / "whole.zip") as whole,
        zipfile.ZipFile(folder / "model.zip", "w", zipfile.ZIP_DEFLATED) as kept,
    ):
        for name in ("data", "policy.pth", "pytorch_variables.pth", "_stable_baselines3_version"):
            kept.writestr(name, whole.read(name))
    (folder / "whole.zip").unlink()
    if normalize:
        env.save(folder / "vecnormalize.pkl")

    space.seed(1)
    rows = [
        space.sample() if not isinstance(task, str) else np.float32(np.random.uniform(-1, 1, space.shape))
        for _ in range(8)
    ]
    raw = {key: np.array([row[key] for row in rows]) for key in space} if isinstance(space, Dict) else np.array(rows)
    seen = env.normalize_obs(raw) if normalize else raw
    expected = {"actions": model.predict(seen, deterministic=True)[0]}
    with torch.no_grad():
        inputs = model.policy.obs_to_tensor(seen)[0]
        if alg in (PPO, A2C):
            expected["values"] = model.policy.predict_values(inputs)[:, 0]
            if isinstance(env.action_space, Box):
                expected["deviations"] = model.policy.get_distribution(inputs).distribution.scale
        elif alg is DQN:
            expected["values"] = model.q_net(inputs).max(1).values
        else:
            expected["values"] = torch.cat(model.critic(inputs, model.policy._predict(inputs, True)), 1).min(1).values
    observations = {f"observation/{key}": raw[key] for key in raw} if isinstance(raw, dict) else {"observation": raw}
    np.savez_compressed(folder / "expected.npz", **observations, **expected)


if __name__ == "__main__":
    for name, arguments in (FEW | MORE if "--all" in sys.argv else FEW).items():
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        write(folder, *arguments)
