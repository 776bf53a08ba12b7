"""The work that is timed, as flags of `baselines.run`. peer.py translates them."""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Case(NamedTuple):
    title: str
    settings: Settings
    period: int  # steps for each row of the log
    seconds: float = 4.0  # for which each side is timed
    libraries: tuple[str, ...] = ("sb3", "sbx")  # of which those that have the algorithm are raced

    @property
    def is_in_tensors(self) -> bool:
        """Each library then has its own code for the environment."""
        return self.settings["env"].startswith("tensor/")


_ENDLESS = {"num_timesteps": 100_000_000, "gamma": 0.99, "log_interval": 1}
_MLP = _ENDLESS | {"num_env": 1, "network": "mlp", "num_layers": 2, "num_hidden": 64}
_RAW = {"normalize_observations": False, "normalize_rewards": False}
_CARTPOLE = _MLP | _RAW | {"env": "CartPole-v1"}
_HALF_CHEETAH = _MLP | dict.fromkeys(_RAW, True) | {"env": "HalfCheetah-v5"}
_PONG = _ENDLESS | _RAW | {"env": "PongNoFrameskip-v4", "num_env": 8, "network": "cnn"}

_ACTOR_CRITIC = {"ent_coef": 0.01, "vf_coef": 0.5, "max_grad_norm": 0.5}
_PPO2 = _ACTOR_CRITIC | {"alg": "ppo2", "lam": 0.95, "clip_vf": False}  # SBX cannot clip values
_PPO2_MLP = _PPO2 | {
    "nsteps": 2048,
    "noptepochs": 10,
    "nminibatches": 32,
    "value_network": "copy",
    "lr": 3e-4,
    "cliprange": 0.2,
    "ent_coef": 0.0,
}
_PPO2_CNN = _PPO2 | {"nsteps": 128, "noptepochs": 4, "nminibatches": 4, "lr": 2.5e-4, "cliprange": 0.1}
_A2C = _ACTOR_CRITIC | {"alg": "a2c", "nsteps": 5, "lr": 7e-4, "log_interval": 10}
_TRPO = {
    "alg": "trpo_mpi",
    "num_hidden": 32,
    "timesteps_per_batch": 1024,
    "max_kl": 0.01,
    "subsample_factor": 0.999,  # At 1, our Fisher products would see every fifth row, and the peer's see all.
    "cg_iters": 10,
    "cg_damping": 0.1,
    "lam": 0.98,
    "vf_iters": 5,
    "vf_stepsize": 1e-3,
}
_DQN = {
    "alg": "deepq",
    "preset": "none",
    "block_steps": 1000,
    "hiddens": [],
    "dueling": False,
    "double_q": False,  # which the peers lack
    "batch_size": 32,
    "train_freq": 1,
    "learning_starts": 1000,
    "buffer_size": 50_000,
    "target_network_update_freq": 500,
    "lr": 5e-4,
    "exploration_fraction": 1e-5,  # so that both sides are timed at the final ε
    "exploration_final_eps": 0.02,
}
_DQN_CNN = {"num_env": 1, "train_freq": 4, "block_steps": 200, "learning_starts": 200, "buffer_size": 10_000}
_FROM_REPLAY = _RAW | {
    "preset": "none",
    "activation": "relu",
    "num_hidden": 256,
    "batch_size": 256,
    "learning_starts": 100,
    "buffer_size": 100_000,
    "lr": 3e-4,
    "policy_lr": 3e-4,
    "polyak": 0.995,
}
_SMALL_SAC = {"alg": "sac", "env": "Pendulum-v1", "num_hidden": 64, "batch_size": 64, "block_steps": 500}
_TENSOR = _CARTPOLE | _PPO2_MLP | {"env": "tensor/CartPole-v1", "clip_vf": True}  # as rejax does
_WIDE = {"num_env": 64, "nsteps": 128, "noptepochs": 4, "nminibatches": 4}

_SAC = _FROM_REPLAY | {"alg": "sac"}
_SAC_128 = _HALF_CHEETAH | _SAC | {"num_hidden": 128, "batch_size": 128}
_CROSSQ = {name: value for name, value in _SAC.items() if name != "polyak"} | {"alg": "crossq", "env": "Hopper-v5"}
_ARS = {
    "alg": "ars",
    "env": "Hopper-v5",
    "num_env": 1,
    "network": "mlp",
    "num_timesteps": 100_000_000,
    "log_interval": 1,
}
_ARS |= {"lr": 0.01, "delta_std": 0.025, "normalize_observations": True, "normalize_rewards": False, "gamma": 0.99}
_REACH = {"env": "benchmarks.speed_tasks:Reach-v0"}
_LSTM = {"env": "CartPole-v1", "num_env": 8, "network": "lstm", "nlstm": 64, "nsteps": 128, "nminibatches": 4}

CASES = {
    "ppo2-cartpole": Case("PPO2, CartPole", _CARTPOLE | _PPO2_MLP, 2048),
    "ppo2-halfcheetah": Case("PPO2, HalfCheetah", _HALF_CHEETAH | _PPO2_MLP, 2048),
    "ppo2-masks": Case("PPO2, Taxi with masks", _CARTPOLE | _PPO2_MLP | {"env": "Taxi-v4"}, 2048, libraries=("sb3",)),
    "ppo2-dict": Case("PPO2, Dict observations", _MLP | _RAW | _PPO2_MLP | _REACH, 2048, libraries=("sb3",)),
    "ppo2-lstm": Case("PPO2, LSTM", _PPO2_MLP | _ENDLESS | _RAW | _LSTM, 1024, libraries=("sb3",)),
    "trpo-halfcheetah": Case("TRPO, HalfCheetah", _HALF_CHEETAH | _TRPO, 1024),
    "a2c-cartpole": Case(
        "A2C, CartPole", _CARTPOLE | _A2C | {"num_env": 8, "value_network": "copy", "log_interval": 100}, 4000
    ),
    "deepq-cartpole": Case("DQN, CartPole", _CARTPOLE | _DQN | {"activation": "relu"}, 1000),
    "qrdqn-cartpole": Case(
        "QR-DQN, CartPole", _CARTPOLE | _DQN | {"activation": "relu", "num_quantiles": 25}, 1000, libraries=("sb3",)
    ),
    "crossq-hopper": Case("CrossQ, Hopper", _MLP | _CROSSQ, 100),
    "ars-hopper": Case("ARS, Hopper", _ARS, 1),
    "sac-halfcheetah": Case("SAC, HalfCheetah, 256 wide", _HALF_CHEETAH | _SAC, 100),
    "td3-halfcheetah": Case(
        "TD3, HalfCheetah, 256 wide", _HALF_CHEETAH | _FROM_REPLAY | {"alg": "td3", "noise_type": "normal_0.1"}, 100
    ),
    "sac-128": Case("SAC, HalfCheetah, 128 wide", _SAC_128, 100),
    "sac-pendulum": Case("SAC, Pendulum, 64 wide", _MLP | _FROM_REPLAY | _SMALL_SAC, 500),
    "sac-hindsight": Case(
        "SAC, hindsight, 64 wide",
        _MLP | _FROM_REPLAY | _SMALL_SAC | _REACH | {"her": "future"},
        500,
        libraries=("sb3",),
    ),
    "ppo2-pong": Case("PPO2, Pong", _PONG | _PPO2_CNN, 1024, 8, ("sb3",)),
    "deepq-pong": Case("DQN, Pong", _PONG | _DQN | _DQN_CNN, 200, 6, ("sb3",)),
    "ppo2-pong-bfloat16": Case("PPO2, Pong, bfloat16", _PONG | _PPO2_CNN | {"bfloat16": True}, 1024, 8, ("sb3",)),
    "sac-bfloat16": Case(
        "SAC, HalfCheetah, bfloat16", _HALF_CHEETAH | _SAC | {"bfloat16": True}, 100, libraries=("sbx",)
    ),
    "a2c-pong": Case("A2C, Pong", _PONG | _A2C, 400, libraries=("sb3",)),
    "tensor-1": Case("PPO2, 1 CartPole in tensors", _TENSOR, 2048, libraries=("rejax",)),
    "tensor-64": Case("PPO2, 64 CartPoles in tensors", _TENSOR | _WIDE, 8192, libraries=("rejax",)),
}
