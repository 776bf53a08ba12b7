"""The discriminator's loss and rewards against NumPy, and imitation where either surviving or ending is the goal."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy.special import expit
from scipy.stats import bernoulli

from baselines import gail, gail_ppo2, logger
from baselines.common.evaluation import evaluate
from baselines.common.policies import Inputs
from baselines.common.recording import record
from baselines.common.spaces import Spaces
from baselines.common.training import fit_variant
from baselines.gail import _Steps, run_mujoco
from tests.support.probes import Constant, Drift, NestedIdentity


def steps(random):
    seen, actions = np.float32(random.normal(size=(6, 3))), np.float32(random.uniform(0, 10, (6, 2)))
    return _Steps(Inputs(seen), actions, random.random(6) < 0.5)


def slow_logits(model, side):
    weights = model.adversary.parameters()
    rows = np.vstack([np.c_[side.inputs.observations, side.actions / 5 - 1, np.zeros(6)], [0, 0, 0, 0, 0, 1]])
    for layer in ("fc0", "fc1"):
        rows = np.tanh(rows @ weights[f"{layer}/w"] + weights[f"{layer}/b"])
    logits = (rows @ weights["logit/w"] + weights["logit/b"])[:, 0]
    return logits[:-1], logits[-1]


@pytest.mark.parametrize(
    ("kind", "absorbing", "of_probability"),
    [
        ("logit", True, lambda d: np.log(d / (1 - d))),
        ("positive", False, lambda d: -np.log(1 - d)),
        ("negative", True, np.log),
    ],
)
def test_rewards_and_loss(kind, absorbing, of_probability):
    settings = {"learned_reward": kind, "absorbing": absorbing, "adversary_entcoeff": 0.1, "gamma": 0.9, "xla": False}
    config = gail.Config(normalize_observations=False, adversary_hidden_size=4, **settings)
    model, random = gail.Model(Spaces(Drift.observation_space, Box(0, 10, (2,))), config), np.random.default_rng(0)
    model.adversary.theta = random.normal(size=model.adversary.layout.size)
    sides, loss = (steps(random), steps(random)), 0
    for label, side in enumerate(sides):
        own, absorbed = map(expit, slow_logits(model, side))
        for_ever = sum(0.9**step * of_probability(absorbed) for step in range(1, 300))
        expected = of_probability(own) + absorbing * side.terminated * for_ever
        np.testing.assert_allclose(model.learned_rewards(*side), expected, atol=1e-4)
        loss -= np.mean(bernoulli.logpmf(label, own) + absorbing * side.terminated * bernoulli.logpmf(label, absorbed))
        loss -= 0.1 * bernoulli.entropy(own).mean() / 2
    assert model.adversary.update(sides, 0)["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("settings", [{"gamma": 1}, {"bootstrap_timeouts": False}, {"async_workers": 2}])
def test_settings_that_would_mislead_the_discriminator_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        gail.fit(None, Constant, demonstrations={"observations": [[1.0]], "actions": [0]}, max_iters=1, **settings)


class Ledge(Constant):
    """Action 1 steps forward, and the third such step ends the episode. The rewards mislead."""

    observation_space = Discrete(4)

    def __init__(self):
        super().__init__(length=20)

    def observe(self):
        self.place = self.place if self.time else 0
        return self.place

    def step(self, action):
        self.place += action
        observation, _, _, truncated, info = super().step(action)
        return observation, -7.0 * action, self.place == 3, truncated, info


@pytest.mark.parametrize(
    ("module", "rule", "length"),
    [(gail, lambda place: 1, 3), (gail_ppo2, lambda place: int(place < 2), 20)],
    ids=["end", "live"],
)
def test_the_default_learns_to_end_and_to_survive_and_logs_the_true_score_apart(module, rule, length, tmp_path):
    record(Ledge, tmp_path / "expert.npz", policy=rule, num_timesteps=60)
    batch = {"timesteps_per_batch": 256} if module is gail else {"nsteps": 64, "lr": 1e-3}
    settings = {"num_env": 4, "max_iters": 50, "seed": 0, "plot_curves": False, "log_interval": 50, **batch}
    module.fit(None, Ledge, demonstrations=tmp_path / "expert.npz", log_path=tmp_path / "run", **settings)
    last = logger.read_csv(tmp_path / "run/progress.csv").iloc[-1]
    assert last["eplenmean"] == pytest.approx(length, rel=0.2)
    assert -21 <= last["eprewmean"] <= -14 and last["learned_eprewmean"] != last["eprewmean"]
    if module is gail:
        assert last["EpRewMean"] == last["learned_eprewmean"] and -21 <= last["EpTrueRewMean"] <= -14


def test_the_learned_score_sums_each_episode_across_batches(tmp_path):
    shown, settings = (
        {"observations": [[1.0]], "actions": [0]},
        {"nsteps": 8, "num_env": 2, "xla": False, "max_iters": 3},
    )

    class Model(gail_ppo2.Model):
        def learned_rewards(self, inputs, actions, terminated):
            return np.repeat([2.0, 4.0], 8)

    settings |= {
        "demonstrations": shown,
        "log_path": tmp_path,
        "log_interval": 1,
        "g_step": 2,
        "eval_interval": 48,
        "plot_curves": False,
    }
    fit_variant(gail_ppo2.Config, Model, gail_ppo2.Runner, None, Constant, settings)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert list(progress["learned_eprewmean"]) == [15] * 3 and list(progress["eprewmean"]) == [5] * 3
    assert list(progress["adversary/loss"].notna()) == [False, True, False]


@pytest.mark.parametrize(
    ("space", "network"),
    [(Discrete(3, start=-1), "cnn_small"), (MultiDiscrete([[2, 3]], start=[[0, 4]]), "lstm"), (MultiBinary(3), "mlp")],
)
def test_the_discriminator_tells_actions_apart_in_any_space(space, network, tmp_path):
    spaces = Spaces(NestedIdentity.observation_space, space)
    model = gail_ppo2.Model(spaces, gail_ppo2.Config(network=network, xla=False))
    space.seed(0)
    actions = np.unique(spaces.flat_actions([space.sample() for _ in range(60)]), axis=0)
    rewards = model.learned_rewards(
        Inputs(spaces.blank_observations(len(actions))), actions, np.zeros(len(actions), bool)
    )
    assert len(set(rewards)) == len(actions) > 2


def test_the_originals_script_clones_and_then_imitates(tmp_path):
    random = np.random.default_rng(0)
    np.savez(
        tmp_path / "hopper.npz", obs=random.normal(size=(3, 9, 11)), acs=random.normal(size=(3, 9, 3)), ep_rets=[1] * 3
    )
    flags = f"--env_id Hopper-v2 --expert_path {tmp_path}/hopper.npz --traj_limitation 2 --pretrained --BC_max_iter 100"
    flags += (
        f" --log_dir {tmp_path}/log --checkpoint_dir {tmp_path}/saved --policy_hidden_size 8 --task train --g_step 1"
    )
    model = run_mujoco.main([*flags.split(), "--num_timesteps=64", "--timesteps_per_batch=32", "--xla=False"])
    log = (tmp_path / "log/log.txt").read_text()
    assert "18 steps in 2 episodes" in log and "Starting from <bc Model" in log and (tmp_path / "saved/gail").exists()
    assert (model.config.learned_reward, model.parameters()["pi/mlp_fc1/w"].shape) == ("positive", (8, 8))
    assert np.isfinite(evaluate(model, "Hopper-v5", episodes=1)).all()


@pytest.mark.parametrize(
    ("flags", "clones"),
    [
        ("", False),
        ("--pretrained=false", False),
        ("--pretrained --no-pretrained", False),
        ("--no-pretrained --pretrained", True),
    ],
)
def test_the_last_switch_decides_whether_the_script_clones(flags, clones, monkeypatch):
    trained = []
    monkeypatch.setattr(run_mujoco, "train_from_command_line", lambda words, alg, *_, **__: trained.append(alg))
    run_mujoco.main(flags.split())
    assert trained == ["bc"] * clones + ["gail"]
