"""The original's call and columns."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import bench, logger, run
from baselines.common._resolution import resolve
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from baselines.ddpg import Config, ddpg
from tests.support.probes import Drift

SMALL = {"nb_epoch_cycles": 2, "nb_rollout_steps": 14, "nb_train_steps": 3, "xla": False, "seed": 0}
COLUMNS = """rollout/return rollout/return_std rollout/return_history rollout/return_history_std rollout/episode_steps
rollout/episodes rollout/actions_mean rollout/actions_std rollout/Q_mean train/loss_actor train/loss_critic
train/param_noise_distance total/duration total/steps_per_second total/episodes total/epochs total/steps eval/return
eval/return_history eval/Q eval/episodes param_noise_stddev obs_rms_mean obs_rms_std ret_rms_mean ret_rms_std"""
REFERENCES = [
    f"reference_{what}_{how}" for what in ("Q", "actor_Q", "action", "perturbed_action") for how in ("mean", "std")
]


def copies(count):
    return DummyVecEnv([lambda: Drift(Box(0, 4, (2,)))] * count)


def test_learn_runs_its_epochs_in_each_environment_and_logs_the_originals_columns(tmp_path):
    seen = []

    class Watching:
        def on_step(self, run, transition):
            seen.append((transition.actions, run.stepper.observations))

    settings = {"normalize_returns": True, "popart": True, "param_noise_adaption_interval": 2, "tau": 0.25}
    with logger.scoped_configure(tmp_path, ["csv"]):
        model = ddpg.learn("mlp", copies(2), nb_epochs=3, eval_env=copies(1), callbacks=[Watching], **SMALL | settings)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert list(progress["total/epochs"].dropna()) == [1, 2, 3] and set(progress["rollout/episodes"].dropna()) == {8}
    last, episodes = progress.iloc[-1], bench.load_results(tmp_path)
    assert np.isfinite(last[[*COLUMNS.split(), *REFERENCES]].to_numpy(float)).all()
    assert list(last[["total/epochs", "total/steps", "total/episodes", "rollout/episodes", "env_steps"]]) == [
        3,
        84,
        24,
        8,
        168,
    ]
    assert (model.gradient_steps, model.config.polyak, model.parameters()["pi/mlp_fc0/w"].shape) == (18, 0.75, (3, 64))

    scores, (actions, observations) = episodes["r"].to_numpy(), map(np.array, zip(*seen, strict=True))
    expected = {
        "rollout/return": scores[-8:].mean(),  # of this epoch, where the original's was of the whole run
        "rollout/return_std": scores[-8:].std(),
        "rollout/return_history": scores.mean(),
        "rollout/episode_steps": 7,
        "rollout/actions_mean": (actions[-28:] / 2 - 1).mean(),
        "rollout/actions_std": (actions[-28:] / 2 - 1).std(),
        "eval/return": last["eval_eprewmean"],
    }
    assert last[list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
    assert last["obs_rms_mean"] == pytest.approx(observations.mean(), rel=0.03)
    assert np.array_equal(*(model.step(observations[0])[0] for _ in range(2)))  # the original's had noise


def test_inside_vec_normalize_observations_are_normalised_once():
    model = ddpg.learn("mlp", VecNormalize(copies(1)), total_timesteps=28, noise_type=None, polyak=0.5, **SMALL)
    assert model.config.polyak == 0.5
    assert model.observation_normalizer is None and "obs_rms" in model.wrapping.statistics


def test_the_command_takes_the_originals_flags(tmp_path):
    flags = (
        "--nb_rollout_steps=50 --nb_train_steps=2 --actor_lr=0.1 --critic_lr=0.2 --tau=0.5 --clip_norm=3 --xla=False"
    )
    words = ["--alg=ddpg", "--env=Pendulum-v1", "--num_timesteps=200", "--learning_starts=0", f"--log_path={tmp_path}"]
    model = run.main([*words, *flags.split()])
    config = model.config
    assert config.block_steps == 50
    assert (model.gradient_steps, config.policy_lr, config.lr, config.polyak, config.grad_norm_clipping) == (
        8,
        0.1,
        0.2,
        0.5,
        3,
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"total_timesteps": 1, "nb_epochs": 1}, "only one"), ({"render_eval": True}, "render_mode")],
)
def test_what_learn_cannot_do_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ddpg.learn("mlp", copies(1), **settings)


@pytest.mark.parametrize("half", [{"nb_rollout_steps": 100}, {"nb_train_steps": 50}])
def test_half_of_the_originals_cycle_brings_the_other_and_not_a_presets(half):
    config = resolve(Config, None, "Pendulum-v1", half).for_environment(None, 1)
    assert (config.train_freq, config.gradient_steps, config.batch_size) == (100, 50, 128)


def test_the_originals_names_override_nothing():
    for given in ({"tau": 0.1, "polyak": 0.5}, {"nb_rollout_steps": 9, "train_freq": 3}):
        with pytest.raises(ValueError, match="Give only one"):
            resolve(Config, None, None, given)
    recorded = vars(resolve(Config, None, None, {"tau": 0.1, "nb_rollout_steps": 9}).for_environment(None, 1))
    again = resolve(Config, None, None, recorded | {"polyak": 0.5, "train_freq": 3}).for_environment(None, 1)
    assert (again.polyak, again.train_freq) == (0.5, 3)
