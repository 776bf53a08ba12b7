"""Every algorithm, with the small settings at which the shared tests run it."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from baselines.common._resolution import find_algorithm

NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
# Runs with these settings have the same shapes, so XLA compiles each algorithm's update once for them all.
USUAL = NORMALIZED | {"num_env": 3, "num_workers": 0, "reward_scale": 0.1, "max_iters": 5}
# For the tests that read the `finished` runs, so that one worker trains those.
reads_finished_runs = pytest.mark.xdist_group("finished")


@dataclasses.dataclass(frozen=True)
class Algorithm:
    name: str
    batch: Callable[[int, int], dict]  # (steps in each environment, environments) -> the settings that give that
    learning: dict  # settings with which it solves the probes
    columns: str  # the original's
    annealed: dict = dataclasses.field(default_factory=dict)  # settings for a falling rate, where it is not the default
    action_kinds: tuple = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")
    critic_sees_clock: bool = False  # so a value depends on the state too, and ends at the time limit
    reads_images: bool = True
    learns: bool = True
    replays: bool = False
    whole_episodes: bool = False  # so the size of a batch is not known beforehand
    settings: dict = dataclasses.field(default_factory=dict)  # for every run
    unused: tuple = ()  # those of the shared tests' settings that it refuses

    @property
    def module(self):
        return find_algorithm(self.name)

    @property
    def action_space(self):
        """One that it accepts, for tests that are about something else."""
        return Discrete(3) if "Discrete" in self.action_kinds else Box(-1, 1, (2,))

    @property
    def uncompiled(self):
        """For tests of one option or one command, whose runs are over before XLA would have compiled them."""
        return dataclasses.replace(self, settings={"xla": False})

    def factory(self, env_class, **arguments):
        return lambda: env_class(action_space=self.action_space, **arguments)

    def briefly(self, env, network="mlp", steps=14, **settings):
        """Train for a few small updates."""
        defaults = {"seed": 0, "plot_curves": False, **_plain(env), **self.batch(steps, settings.get("num_env", 1))}
        if not settings.keys() & {"max_iters", "max_episodes", "max_seconds", "total_timesteps"}:
            defaults["max_iters"] = 3
        return self._fit(network, env, defaults, settings)

    def learn(self, env, network="mlp", **settings):
        """Train for long enough to solve a probe."""
        defaults = {"seed": 0, "plot_curves": False, "log_interval": 1000, **_plain(env)}
        defaults |= {"num_hidden": 64} if network == "mlp" else {}  # SAC's family would have 256
        return self._fit(network, env, defaults | self.learning, settings)

    def _fit(self, network, env, defaults, settings):
        if "Box" in self.action_kinds and network in ("mlp", None):  # whose critics are that network itself
            defaults.pop("hiddens", None)
        if (defaults | settings).get("polyak", getattr(self.module.Config, "polyak", None)) is not None:
            defaults.pop("target_network_update_freq", None)
        settings = defaults | self.settings | settings
        return self.module.fit(network, env, **{name: settings[name] for name in settings if name not in self.unused})


def _plain(env):
    """The sizes here are for the algorithms' own defaults, so only an id brings a preset."""
    return {} if isinstance(env, str) else {"preset": "none"}


def _replay_batch(steps, num_env):
    often = {"train_freq": 2 * num_env, "learning_starts": 4 * num_env, "target_network_update_freq": 6 * num_env}
    return often | {"block_steps": steps, "buffer_size": 1000, "log_interval": 1}


_REPLAY_LEARNING = {
    "num_env": 4,
    "block_steps": 20,
    "train_freq": 4,
    "learning_starts": 80,
    "lr": "lambda f: 1e-2 * f",
    "polyak": 0.5,
    "max_iters": 25,
}

_CONTINUOUS_LEARNING = _REPLAY_LEARNING | {
    "policy_lr": "lambda f: 1e-3 * f",  # a quicker actor saturates its tanh before the critics know better
    "learning_starts": 400,
    "max_iters": 40,
    "batch_size": 32,
    "hiddens": [32],
}
# So small an α adds nothing to the values that the probes expect.
_SOFT_LEARNING = _CONTINUOUS_LEARNING | {"alpha": 1e-3, "tune_alpha": False}
_NOISY_LEARNING = _CONTINUOUS_LEARNING | {"noise_type": "normal_0.5", "critic_l2_reg": 0}


def _continuous(name, learning, columns, annealed, **small):
    small |= {"batch_size": 8, "hiddens": [8], "gradient_steps": 1}
    return Algorithm(
        name,
        lambda steps, num_env: _replay_batch(steps, num_env) | small,
        learning,
        f"loss/critic_loss loss/actor_loss loss/value action_clipped {columns}",
        {"lr": "lambda f: 1e-3 * f"} | annealed,
        action_kinds=("Box",),
        replays=True,
    )


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in [
        Algorithm(
            "ppo2",
            lambda steps, num_env: {"nsteps": steps, "log_interval": 1},
            {"num_env": 8, "nsteps": 16, "lr": "lambda f: 3e-3 * f", "value_network": "copy", "max_iters": 100},
            "fps loss/approxkl loss/clipfrac loss/policy_entropy loss/policy_loss loss/value_loss misc/nupdates "
            "misc/explained_variance misc/serial_timesteps misc/time_elapsed misc/total_timesteps",
            {"lr": "lambda f: 1e-3 * f"},
        ),
        Algorithm(
            "ppo1",
            lambda steps, num_env: {"timesteps_per_actorbatch": steps * num_env, "optim_epochs": 2},
            {
                "num_env": 8,
                "timesteps_per_actorbatch": 128,
                "optim_stepsize": 3e-3,
                "schedule": "linear",
                "optim_epochs": 4,
                "max_iters": 100,
            },
            "EpLenMean EpRewMean EpThisIter EpisodesSoFar TimeElapsed TimestepsSoFar ev_tdlam_before "
            "loss_ent loss_kl loss_pol_entpen loss_pol_surr loss_vf_loss",
            {"schedule": "linear"},
        ),
        Algorithm(
            "a2c",
            lambda steps, num_env: {"nsteps": steps, "log_interval": 1},
            # RMSProp's mean square starts at 1 and has ε inside its root, which as usual would damp these few updates.
            {"num_env": 8, "lr": 1e-2, "alpha": 0.9, "epsilon": 1e-8, "value_network": "copy", "max_iters": 500},
            "explained_variance nupdates policy_entropy total_timesteps value_loss",
        ),
        Algorithm(
            "acktr",
            # A short cold start, so that even three updates reach K-FAC and its thread.
            lambda steps, num_env: {"nsteps": steps, "kfac_cold_steps": 1, "log_interval": 1},
            {"num_env": 8, "nsteps": 8, "kfac_period": 10, "ent_coef": 0.0, "value_network": "copy", "max_iters": 300},
            "explained_variance nupdates policy_entropy policy_loss total_timesteps value_loss",
        ),
        Algorithm(
            "acktr_cont",
            lambda steps, num_env: {"timesteps_per_batch": steps * num_env, "max_batch_steps": steps, "vf_iters": 20},
            {
                "num_env": 8,
                "timesteps_per_batch": 256,
                "desired_kl": 0.01,
                # At the default, the best mean for a target near a bound lies far beyond it, where all is clipped.
                "initial_deviation": 0.3,
                "vf_iters": 5,
                "vf_stepsize": 0.05,
                "max_iters": 60,
            },
            "EpLenMean EpRewMean EpRewSEM KL EVBefore EVAfter",
            action_kinds=("Box",),
            critic_sees_clock=True,
            reads_images=False,
            whole_episodes=True,
        ),
        Algorithm(
            "trpo_mpi",
            # On so few rows, little damping would let conjugate gradient amplify rounding.
            lambda steps, num_env: {"timesteps_per_batch": steps * num_env, "cg_damping": 0.1},
            {
                "num_env": 8,
                "timesteps_per_batch": 256,
                "max_kl": 0.02,
                "vf_stepsize": 3e-3,
                "lam": 0.9,
                "max_iters": 60,
            },
            "EpLenMean EpRewMean EpThisIter EpisodesSoFar TimeElapsed TimestepsSoFar entloss entropy "
            "ev_tdlam_before meankl optimgain surrgain",
        ),
        Algorithm(
            "acer",
            lambda steps, num_env: {"nsteps": steps, "replay_start": 20, "buffer_size": 60, "log_interval": 1},
            {
                "num_env": 8,
                "nsteps": 5,
                "lr": 5e-3,
                "rprop_alpha": 0.9,
                "rprop_epsilon": 1e-8,
                "replay_ratio": 2,
                "replay_start": 20,
                "value_network": "copy",
                "max_iters": 150,
            },
            "total_timesteps mean_episode_length mean_episode_reward loss loss_q loss_policy loss_f loss_bc entropy "
            "explained_variance norm_grads norm_grads_q norm_grads_policy avg_norm_grads_f avg_norm_k avg_norm_g "
            "avg_norm_k_dot_g avg_norm_adj",
            action_kinds=("Discrete",),
        ),
        Algorithm(
            "deepq",
            lambda steps, num_env: _replay_batch(steps, num_env) | {"hiddens": [8]},
            _REPLAY_LEARNING | {"hiddens": [16], "exploration_final_eps": 0.5, "print_freq": None},
            "steps episodes loss loss/value loss/q_spread epsilon",
            {"lr": "lambda f: 1e-3 * f", "exploration_fraction": 1.0, "prioritized_replay": True, "n_step": 3},
            action_kinds=("Discrete",),
            replays=True,
        ),
        Algorithm(
            "pqn",
            lambda steps, num_env: {"nsteps": steps, "exploration_steps": 100, "log_interval": 1},
            {"num_env": 8, "nsteps": 16, "lr": "lambda f: 3e-3 * f", "exploration_steps": 4000, "max_iters": 60},
            "td_loss value explained_variance epsilon",
            {"lr": "lambda f: 1e-3 * f"},
            action_kinds=("Discrete",),
        ),
        Algorithm(
            "sac_discrete",
            _replay_batch,
            # So small an α adds nothing to the values that the probes expect.
            _REPLAY_LEARNING | {"alpha": 1e-3, "tune_alpha": False, "policy_lr": 1e-3},
            "loss/critic_loss loss/actor_loss loss/value loss/alpha loss/policy_entropy",
            {"lr": "lambda f: 1e-3 * f"},
            action_kinds=("Discrete",),
            replays=True,
        ),
        _continuous(
            "sac", _SOFT_LEARNING, "loss/alpha loss/policy_entropy action_sigma", {"use_sde": True, "n_step": 3}
        ),
        _continuous(
            "td3",
            _CONTINUOUS_LEARNING | {"noise_type": "normal_0.5"},
            "",
            {"noise_type": "ou_0.3", "gradient_steps": 3},
        ),
        _continuous(
            "tqc",
            _SOFT_LEARNING | {"num_quantiles": 5, "dropped_quantiles": 1},
            "loss/alpha",
            {"prioritized_replay": True},
            num_quantiles=3,
        ),
        dataclasses.replace(
            _continuous("crossq", _SOFT_LEARNING | {"policy_delay": 1}, "loss/alpha", {"renormalization_starts": 9}),
            unused=("polyak", "target_network_update_freq"),
        ),
        _continuous(
            "ddpg",
            _NOISY_LEARNING | {"gradient_steps": 1},
            "rollout/return rollout/return_std rollout/return_history rollout/return_history_std rollout/episodes "
            "rollout/episode_steps rollout/actions_mean rollout/actions_std rollout/Q_mean train/loss_actor "
            "train/loss_critic total/duration total/steps_per_second total/episodes total/epochs total/steps "
            "obs_rms_mean obs_rms_std reference_Q_mean reference_actor_Q_std reference_action_mean",
            {
                "noise_type": "adaptive-param_0.2",
                "param_noise_adaption_interval": 3,
                "popart": True,
                "normalize_returns": True,
            },
            noise_type="normal_0.1",
        ),
        Algorithm(
            "ibac_sni",  # which stands for its family
            lambda steps, num_env: {"nsteps": steps, "log_interval": 1, "latent_size": 4},
            {"num_env": 8, "nsteps": 16, "lr": "lambda f: 3e-3 * f", "latent_size": 8, "max_iters": 100},
            "loss/approxkl loss/policy_loss loss/value_loss loss/bottleneck_kl",
            {"lr": "lambda f: 1e-3 * f"},
        ),
        Algorithm(
            "random",
            lambda steps, num_env: {"block_steps": steps, "log_interval": 1},
            {},
            "",
            learns=False,
            unused=tuple(NORMALIZED),
        ),
    ]
}
_SHOWN = np.random.default_rng(0).normal(3, 2, (21, 3))
_OF_DRIFT = {"observations": _SHOWN, "actions": _SHOWN.argmax(axis=1), "terminations": np.arange(21) % 7 == 6}
# These learn nothing from rewards, and need demonstrations. So they join only the tests that are set in `Drift`.
IMITATORS = {
    "bc": Algorithm(
        "bc",
        lambda steps, num_env: {"nsteps": steps, "demonstrations": _OF_DRIFT, "batch_size": 5, "gradient_steps": 4},
        {},
        "loss/neglogp loss/policy_entropy validation/loss validation/best_loss",
        {"lr": "lambda f: 1e-3 * f"},
        unused=("reward_scale",),
    ),
    "gail": Algorithm(
        "gail",
        lambda steps, num_env: {"timesteps_per_batch": steps * num_env, "demonstrations": _OF_DRIFT},
        {},
        f"{ALGORITHMS['trpo_mpi'].columns} EpTrueRewMean learned_eprewmean adversary/loss adversary/expert_acc",
        {"g_step": 3},
        unused=("reward_scale",),
    ),
}
WITH_IMITATORS = ALGORITHMS | IMITATORS
UNCOMPILED = {name: algorithm.uncompiled for name, algorithm in ALGORITHMS.items()}


def some(*names, among=WITH_IMITATORS):
    """Those that stand for the rest in a test of shared code. `make test-all` runs it on all."""
    return among if os.environ.get("BASELINES_ALL_TESTS") else {name: among[name] for name in names}


def each_learner(condition=lambda algorithm: True, among=ALGORITHMS):
    return each_algorithm(lambda algorithm: algorithm.learns and condition(algorithm), among)


def each_algorithm(condition=lambda algorithm: True, among=ALGORITHMS):
    chosen = [algorithm for algorithm in among.values() if condition(algorithm)]
    return pytest.mark.parametrize("algorithm", chosen, ids=[algorithm.name for algorithm in chosen])
