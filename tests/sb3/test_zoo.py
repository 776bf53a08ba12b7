"""RL Zoo's YAML files as --config."""

import math

import pytest

from baselines._commands.zoo import read_entry
from baselines.common._resolution import find_algorithm, resolve
from baselines.common.errors import UsageError
from baselines.run import main

PPO = """
base: &base
  policy: 'MlpPolicy'
  n_timesteps: !!float 1e5
  normalize: "{'norm_obs': True, 'norm_reward': False, 'gamma': 0.5}"
Pendulum-v0:
  <<: *base
  n_envs: 2
  n_steps: 16
  batch_size: 8
  learning_rate: lin_3e-4
  ent_coef: 1e-3
  use_sde: True
  sde_sample_freq: 4
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False,
                       activation_fn=nn.GELU, net_arch=dict(pi=[8], vf=[6, 4]))"
"""


def config_of(folder, name, text, env="Pendulum-v1", **flags):
    (folder / name).write_text(text)
    run = read_entry(folder / name, {"alg": None, "env": env} | flags)
    return resolve(find_algorithm(run.alg).Config, None, None, run.settings)


def test_an_entry_trains_with_its_settings_over_stable_baselines3s_defaults(tmp_path, capsys):
    (tmp_path / "ppo.yml").write_text(PPO)
    flags = [f"--config={tmp_path}/ppo.yml", "--env=Pendulum-v1", "--num_timesteps=32", f"--log_path={tmp_path}/run"]
    with main(flags) as model:
        config, shapes = model.config, model.layout.shapes
    assert (config.num_env, config.nsteps, config.nminibatches, config.ent_coef) == (2, 16, 4, 1e-3)
    assert (config.lr(0.5), config.initial_deviation) == (1.5e-4, math.exp(-2))
    assert (config.normalize_observations, config.normalize_rewards, config.gamma) == (True, False, 0.99)
    assert (config.noptepochs, config.clip_vf, config.vf_coef, config.rescale_actions) == (10, False, 1, False)
    assert (shapes["pi/w"], shapes["vf/w"], shapes["pi/logstd"]) == ((8, 1), (4, 1), (8, 1))
    assert "here: ortho_init=False, normalize={'gamma': 0.5}, sde_sample_freq=4." in capsys.readouterr().out


def test_agents_with_a_replay(tmp_path):
    entry = "default: {learning_rate: 0.002, n_envs: 4, train_freq: 8, gradient_steps: -1, %s}"
    sac = config_of(tmp_path, "sac.yml", entry % "tau: 0.02, ent_coef: auto_0.1")
    assert (sac.lr, sac.policy_lr, sac.alpha_lr, sac.polyak, sac.alpha) == (0.002, 0.002, 0.002, 0.98, 0.1)
    assert (sac.train_freq, sac.gradient_steps, sac.network_kwargs["num_hidden"]) == (32, 32, [256, 256])
    ddpg = config_of(tmp_path, "ddpg.yml", entry % "noise_type: ornstein-uhlenbeck, noise_std: 0.5")
    assert (ddpg.noise_type, ddpg.critic_l2_reg, ddpg.normalize_observations) == ("ou_0.5", 0, False)
    dqn = config_of(tmp_path, "mine.yaml", "default: {}", alg="dqn")
    assert (dqn.gamma, dqn.dueling, dqn.double_q, dqn.target_network_update_freq) == (0.99, False, False, 10_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CartPole-v1: {}", "no entry for Pendulum-v1"),
        ("default: {env_wrapper: my.Wrapper, ortho_init: false}", "ortho_init=False, env_wrapper=my.Wrapper. Give"),
        ("default: {policy_kwargs: 'dict(features_extractor_class=Mine)'}", "Mine is a custom extractor"),
        ("default: {policy_kwargs: 'dict(activation_fn=exit())'}", r"activation exit\(\) has no equivalent"),
        ("default: !!python/object/apply:sys.exit []", "not a file of RL Zoo's settings"),
        ("default: {n_steps: many}", "not a file of RL Zoo's settings"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        config_of(tmp_path, "ppo.yml", text)
