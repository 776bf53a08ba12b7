"""Stable-Baselines3's side of parity.py. It runs in the peers' environment: parity_peer.py FOLDER SETTINGS_AS_JSON"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from peer import Settings, make_model
from stable_baselines3 import PPO

LAYERS = {
    "pi/c1": "features_extractor.cnn.0",
    "pi/c2": "features_extractor.cnn.2",
    "pi/c3": "features_extractor.cnn.4",
    "pi/fc1": "features_extractor.linear.0",
    "pi": "action_net",
    "vf": "value_net",
}


def translated(ours: Mapping[str, np.ndarray], kind: str) -> dict[str, torch.Tensor]:
    weights = {}
    for scope, name in LAYERS.items():
        kernel = ours[f"{kind}/{scope}/w"]
        if scope == "pi/fc1":  # we flatten with the channels last
            kernel = kernel.reshape(7, 7, 64, -1).transpose(2, 0, 1, 3).reshape(kernel.shape)
        weights[f"{name}.weight"] = torch.tensor(kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T)
        weights[f"{name}.bias"] = torch.tensor(ours[f"{kind}/{scope}/b"].ravel())
    return weights


def correct_epsilon(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """TensorFlow adds ε before Adam's bias is corrected, and PyTorch after."""
    steps = float(next(iter(optimizer.state.values()))["step"]) + 1
    optimizer.param_groups[0]["eps"] = 1e-5 / (1 - 0.999**steps) ** 0.5


def restore(model: PPO, ours: Mapping[str, np.ndarray], nudge: float = 0.0) -> None:
    weights, means, squares = (translated(ours, kind) for kind in ("before", "mean", "mean_square"))
    for name, weight in model.policy.named_parameters():
        weight.data.copy_(weights[name] * (1 + nudge * torch.randn_like(weight)))
        moments = {"exp_avg": means[name].contiguous(), "exp_avg_sq": squares[name].contiguous()}
        model.policy.optimizer.state[weight] = moments | {"step": torch.tensor(float(ours["steps"]))}


def flat(weights: Mapping[str, torch.Tensor]) -> torch.Tensor:
    return torch.cat([weights[name].detach().ravel() for name in sorted(weights)])


def repeat(model: PPO, ours: Mapping[str, np.ndarray]) -> str:
    """One rollout with our actions and one update with our minibatches. Returns the differences as table cells."""
    policy, actions = model.policy, iter(torch.tensor(ours["actions"].reshape(model.n_envs, -1).T))

    def act(observations: torch.Tensor) -> tuple[torch.Tensor, ...]:
        chosen = next(actions)
        return chosen, *policy.evaluate_actions(observations, chosen)[:2]

    with (
        mock.patch.object(policy, "forward", act),
        mock.patch("numpy.random.permutation", side_effect=2 * list(ours["rows"].reshape(model.n_epochs, -1))),
        mock.patch.object(torch.Tensor, "std", lambda x: torch.std(x, correction=0)),  # of the advantages, as in NumPy
    ):
        restore(model, ours)
        model.learn(model.n_envs * model.n_steps, reset_num_timesteps=False)
        theirs = flat(dict(policy.named_parameters()))
        # ReLUs and clips amplify rounding over 16 steps. This shows by how much.
        restore(model, ours, nudge=1e-7)
        model.train()
        nudged = flat(dict(policy.named_parameters()))

    buffer, before, after = model.rollout_buffer, flat(translated(ours, "before")), flat(translated(ours, "after"))
    cells = [
        np.count_nonzero(buffer.observations.transpose(0, 2, 3, 1) != ours["frames"]),
        f"{np.abs(buffer.log_probs.ravel() + ours['neglogpacs']).max():.0e}",
        f"{np.abs(buffer.returns.ravel() - ours['returns']).max():.0e}",
        *(f"{(other - theirs).norm() / (theirs - before).norm():.2%}" for other in (after, nudged)),
        len(model.ep_info_buffer or ()),
    ]
    return " | ".join(map(str, cells))


def main(folder: Path, settings: Settings) -> None:
    model = make_model(settings)
    model.policy.optimizer.register_step_pre_hook(correct_epsilon)
    print("| update | pixels that differ | log π | returns | the step in θ | its own step, nudged | games so far |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for number, path in enumerate(sorted(folder.iterdir()), start=1):
        with np.load(path) as ours:
            print(f"| {number} | {repeat(model, ours)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
