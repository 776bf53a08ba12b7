"""Stable-Baselines3's settings in our terms, for its saved models and for RL Zoo's entries alike."""

import math
import re
from collections.abc import Mapping
from typing import Any

from baselines.common.errors import UsageError
from baselines.common.models import ACTIVATIONS

Settings = dict[str, Any]
UNKNOWN = {"python_object": "a schedule"}  # as a record has it. Acting does without, and training asks for it.

_ALL: Settings = {"policy": "MlpPolicy", "n_envs": 1, "gamma": 0.99, "learning_rate": 3e-4, "use_sde": False}
_ALL |= {"activation_fn": "nn.ReLU", "net_arch": None, "normalize_images": True, "optimizer_class": "Adam"}
_ALL |= {"norm_obs": False, "norm_reward": False, "full_std": True}
_ON_POLICY = _ALL | {"ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5, "activation_fn": "nn.Tanh"}
_ON_POLICY |= {"log_std_init": 0.0, "ortho_init": True, "share_features_extractor": True, "sde_sample_freq": -1}
_PPO = _ON_POLICY | {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gae_lambda": 0.95, "clip_range": 0.2}
_A2C = _ON_POLICY | {"n_steps": 5, "learning_rate": 7e-4, "gae_lambda": 1.0, "optimizer_class": "RMSprop"}
_REPLAY = _ALL | {"buffer_size": 1_000_000, "learning_starts": 100, "batch_size": 256, "tau": 0.005, "n_steps": 1}
_REPLAY |= {"train_freq": 1, "gradient_steps": 1, "target_update_interval": 1, "share_features_extractor": False}
_DQN = _REPLAY | {"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4, "max_grad_norm": 10}
_DQN |= {"exploration_fraction": 0.1, "exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}
_SAC = _REPLAY | {"ent_coef": "auto", "target_entropy": "auto", "n_critics": 2, "log_std_init": -3.0}
_TD3 = _REPLAY | {"learning_rate": 1e-3, "n_critics": 2, "policy_delay": 2}
# Its defaults, by our name for the algorithm, with the entries of policy_kwargs among them.
DEFAULTS: dict[str, Settings] = {
    "ppo2": _PPO | {"clip_range_vf": None, "target_kl": None, "normalize_advantage": True},
    "a2c": _A2C | {"use_rms_prop": True, "normalize_advantage": False},
    "deepq": _DQN | {"target_update_interval": 10_000},
    "sac": _SAC | {"sde_sample_freq": -1, "use_sde_at_warmup": False},
    "td3": _TD3 | {"target_policy_noise": 0.2, "target_noise_clip": 0.5},
    "ddpg": _TD3 | {"n_critics": 1, "policy_delay": 1},
}
_SAME = "gamma seed buffer_size learning_starts policy_delay target_noise_clip frame_stack env_kwargs"
_SAME += " exploration_fraction exploration_initial_eps exploration_final_eps"
_RENAMED = {name: name for name in _SAME.split()} | {"n_timesteps": "total_timesteps", "n_envs": "num_env"}
_RENAMED |= {"n_epochs": "noptepochs", "n_critics": "num_critics", "target_policy_noise": "target_noise"}
_RENAMED |= {"norm_obs": "normalize_observations", "norm_reward": "normalize_rewards"}
_WITHOUT_EFFECT = ("optimize_memory_usage", "device", "verbose")  # on what is learned
_EXTRACTORS = {"FlattenExtractor": "MlpPolicy", "NatureCNN": "CnnPolicy", "CombinedExtractor": "MultiInputPolicy"}
_CNN_FEATURES = {"MlpPolicy": 0, "CnnPolicy": 512, "MultiInputPolicy": 256}


def translated(alg: str, given: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """Our settings for those `given` over Stable-Baselines3's defaults, and those that have no equivalent.

    Classes are given by their dotted names, and schedules as `lin_` and a number, or as our formulas.
    """
    left = DEFAULTS[alg] | dict(given)  # each step below takes out what it has translated
    left |= left.pop("policy_kwargs", None) or {}
    left["optimizer_class"] = left["optimizer_class"].rpartition(".")[2]
    ours = {"preset": "none", "as_original": False} | _network(alg, left)
    ours |= {name: left.pop(theirs) for theirs, name in _RENAMED.items() if theirs in left}
    ours |= (_on_policy if alg in ("ppo2", "a2c") else _with_replay)(alg, left, ours)
    lacking = {name: value for name, value in left.items() if value not in (None, {}, DEFAULTS[alg].get(name))}
    return ours, [f"{name}={lacking[name]}" for name in lacking if name not in _WITHOUT_EFFECT]


def _network(alg: str, left: Settings) -> Settings:
    policy, extractor, function = left.pop("policy"), left.pop("features_extractor_class", ""), left["activation_fn"]
    policy = _EXTRACTORS.get(re.sub(r"^stable_baselines3\..*\.", "", extractor), extractor) or policy
    if policy not in _CNN_FEATURES:
        raise UsageError(f"{policy} is a custom extractor or policy. Only those of Stable-Baselines3 itself are read.")
    activation = re.sub(r"^(torch\.|th\.)?nn\.(.*\.)?", "", function).lower().replace("leaky", "torch_leaky_")
    if activation not in ACTIVATIONS or activation == function.lower():
        raise UsageError(f"The activation {function} has no equivalent among {', '.join(ACTIVATIONS)}.")
    usual = {"sac": [256, 256], "td3": [400, 300], "ddpg": [400, 300]}.get(alg, [64, 64])
    usual = usual if policy != "CnnPolicy" else [256, 256] if "n_critics" in left else []
    widths: Any = usual if left["net_arch"] is None else left.pop("net_arch")
    widths = [widths] if isinstance(widths, dict) else widths
    *shared, heads = widths if widths and isinstance(widths[-1], dict) else [dict.fromkeys(("pi", "vf"), widths)]
    sizes = left.pop("features_extractor_kwargs", None) or {}
    options = {
        "num_hidden": heads.get("pi", []),
        "value_hidden": None if heads.get("pi") == heads.get("vf") else heads.get("vf", heads.get("qf", [])),
        "shared_hidden": shared,
        "activation": activation,
        "cnn_features": sizes.get("features_dim", sizes.get("cnn_output_dim", _CNN_FEATURES[policy])),
    }
    del left["activation_fn"]
    return {"network": "sb3", "network_kwargs": options, "scale_images": left.pop("normalize_images")}


def _schedule(value: object) -> object:
    return f"lambda f: {float(value[4:])} * f" if isinstance(value, str) and value.startswith("lin_") else value


def _on_policy(alg: str, left: Settings, ours: Settings) -> Settings:
    options, rate = ours["network_kwargs"], left.pop("learning_rate")
    shares = left.pop("share_features_extractor") and (options["cnn_features"] or options["shared_hidden"])
    found = {name: left.pop(name) for name in ("ent_coef", "vf_coef", "max_grad_norm")}
    found |= {"nsteps": left.pop("n_steps"), "initial_deviation": math.exp(left.pop("log_std_init"))}
    found |= {"value_network": None if shares else "copy", "network_kwargs": options | {"sde": left.pop("use_sde")}}
    if found["network_kwargs"]["sde"] and (period := left.pop("sde_sample_freq")) != 1:
        left["sde_sample_freq"] = period if period > 0 else found["nsteps"]  # ours draws its noise at every step
    if alg == "a2c":
        optimizer = left.pop("optimizer_class") if "RMSprop" in left["optimizer_class"] else ""
        rule = {"eps": left.pop("rms_prop_eps", 1e-5), "alpha": 0.99} | left.pop("optimizer_kwargs", {})
        epsilon, found["alpha"] = rule.pop("eps"), rule.pop("alpha")
        found["epsilon"] = epsilon if "TFLike" in optimizer else epsilon**2  # PyTorch's is outside the root
        left |= {name: value for name, value in rule.items() if value}
        if isinstance(rate, str) and rate.startswith("lin_"):
            return found | {"lr": float(rate[4:]), "lrschedule": "linear"}
        return found | {"lr": UNKNOWN if isinstance(rate, str) else rate, "lrschedule": "constant"}
    clip, limit = left.pop("clip_range"), left.pop("target_kl")
    if clips_values := left["clip_range_vf"] == clip:
        del left["clip_range_vf"]
    found |= {"lr": _schedule(rate), "cliprange": _schedule(clip), "clip_vf": clips_values, "log_interval": 1}
    found["nminibatches"] = math.ceil(found["nsteps"] * ours["num_env"] / left.pop("batch_size"))
    # Our value loss is half the squared error, and theirs stops an update at 1.5 times its target.
    return found | {"lam": left.pop("gae_lambda"), "vf_coef": 2 * found["vf_coef"], "target_kl": limit and 1.5 * limit}


def _with_replay(alg: str, left: Settings, ours: Settings) -> Settings:
    rate, tau, period = _schedule(left.pop("learning_rate")), left.pop("tau"), left.pop("train_freq")
    period, unit = period if isinstance(period, list | tuple) else (period, "step")
    count = left.pop("gradient_steps")
    if unit != "step":  # episodes have no known length, so each step gets a gradient step
        left |= {"train_freq": (period, unit), "gradient_steps": count if count > 0 else None}
        period, count = 1, -1
    steps = period * ours["num_env"]  # theirs counts the steps of one environment
    found = {"lr": rate, "batch_size": left.pop("batch_size"), "n_step": left.pop("n_steps"), "train_freq": steps}
    found["gradient_steps"] = steps if count < 0 else count
    if alg == "deepq":
        found |= {"double_q": False, "dueling": False, "hiddens": [], "grad_norm_clipping": left.pop("max_grad_norm")}
        interval = left.pop("target_update_interval")
        polyak = (1 - tau) ** (steps / found["gradient_steps"] / interval)  # the same pace, at each gradient step
        return found | ({"target_network_update_freq": interval} if tau == 1 else {"polyak": polyak})
    found |= {"policy_lr": rate, "polyak": 1 - tau, "noise_type": "none"}
    if kind := re.match("normal|ornstein", str(left.get("noise_type")).lower()):
        found["noise_type"] = f"{kind[0].replace('ornstein', 'ou')}_{left.pop('noise_std')}"
        del left["noise_type"]
    if re.search(r"\bher", str(left.get("replay_buffer_class")), re.IGNORECASE):
        _, goals = left.pop("replay_buffer_class"), left.pop("replay_buffer_kwargs", None) or {}
        strategy = goals.get("goal_selection_strategy", "future").rpartition(".")[2].lower()
        found |= {"her": strategy, "replay_k": goals.get("n_sampled_goal", 4)}
    if alg != "sac":
        return found | ({"critic_l2_reg": 0.0} if alg == "ddpg" else {})
    weight, target, log_std = str(left.pop("ent_coef")), left.pop("target_entropy"), left.pop("log_std_init")
    found |= {"tune_alpha": weight.startswith("auto"), "alpha": float(weight.removeprefix("auto").lstrip("_") or 1)}
    if found["tune_alpha"]:
        found |= {"alpha_lr": rate, "target_entropy": None if target == "auto" else float(target)}
    if left.pop("use_sde"):
        draws = count if 0 < (count := left.pop("sde_sample_freq")) < period else period  # it draws anew in each round
        found |= {"use_sde": True, "sde_log_deviation": log_std, "sde_sample_freq": draws}
    return found
