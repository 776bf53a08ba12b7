"""Train rejax's PPO from our settings, and write the columns of progress.csv that timing.py reads.

This runs in the peers' environment: rejax_peer.py DIRECTORY SETTINGS_AS_JSON
"""

import json
import os
import sys
from collections import deque
from pathlib import Path

import numpy as np

_SAME = {"num_envs": "num_env", "num_steps": "nsteps", "num_epochs": "noptepochs", "num_minibatches": "nminibatches"}
_SAME |= {"learning_rate": "lr", "gae_lambda": "lam", "clip_eps": "cliprange"}
_SAME |= {name: name for name in ("env", "gamma", "vf_coef", "ent_coef", "max_grad_norm")}
_SAME |= {name: name for name in ("normalize_observations", "normalize_rewards")}


def main(directory, settings):
    os.environ["PJRT_NPROC"] = str(settings["threads"])  # JAX's pool
    import jax
    import rejax

    seen = []

    class Watched(rejax.PPO):
        """Its iteration gives no episodes away, so they are taken from where it passes them on."""

        def update_and_normalize_rew(self, state, rewards, dones):
            state, normalized = super().update_and_normalize_rew(state, rewards, dones)
            return state, jax.numpy.stack([normalized, rewards], axis=-1)  # scores need the raw ones

        def calculate_gae(self, trajectories, last_value):
            raw = trajectories.reward
            if self.normalize_rewards:
                trajectories, raw = trajectories.replace(reward=raw[..., 0]), raw[..., 1]
            seen.append((raw, trajectories.done))
            return super().calculate_gae(trajectories, last_value)

    network = {"activation": "tanh", "hidden_layer_sizes": [settings["num_hidden"]] * settings["num_layers"]}
    agent = Watched.create(agent_kwargs=network, **{theirs: settings[ours] for theirs, ours in _SAME.items()})
    iterate = jax.jit(lambda state: (agent.train_iteration(state), seen.pop()))
    state, steps = agent.init_state(jax.random.PRNGKey(settings["seed"])), 0
    running, scores = np.zeros(settings["num_env"]), deque(maxlen=100)
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "progress.csv").open("w") as file:
        print("env_steps,eprewmean", file=file)
        while steps < settings["num_timesteps"]:
            state, taken = iterate(state)
            rewards, dones = jax.device_get(taken)  # on JAX's own arrays, the counting below would outlast the update
            totals, began = running + np.cumsum(np.reshape(rewards, dones.shape), axis=0), np.zeros_like(running)
            for step, env in np.argwhere(dones):
                scores.append(totals[step, env] - began[env])
                began[env] = totals[step, env]
            running, steps = totals[-1] - began, steps + dones.size
            print(steps, np.mean(scores or np.nan), sep=",", file=file, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
