"""The bottleneck's loss against NumPy, and the analysis of its latents."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from PIL import Image
from scipy import integrate, stats
from scipy.special import entr, softmax

from baselines import ibac, logger, ppo2, run
from baselines.common._resolution import find_algorithm
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from baselines.ibac import Steps, divergences, principal_components
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Drift

SPACES = Spaces(Box(-9, 9, (4,)), Discrete(3))


def integrated_kl(first, second):
    return integrate.quad(lambda x: first.pdf(x) * (first.logpdf(x) - second.logpdf(x)), *first.interval(1 - 1e-12))[0]


def linear_model(**settings):
    shape = {"network": "mlp", "network_kwargs": {"num_layers": 0}, "latent_size": 2, "nminibatches": 1, "xla": False}
    return ibac.Model(SPACES, ibac.Config(**shape | settings))


@pytest.mark.parametrize("sni", [False, True])
def test_the_loss_is_its_definition(sni):
    model = linear_model(noptepochs=2, lr=0, clip_vf=False, **{"sni": True, "sni_coef": 0.3} if sni else {})
    random = np.random.default_rng(0)
    model.theta = random.normal(size=model.theta.size) * 0.5 + 5 * (np.arange(model.theta.size) // 2 == 9)
    weights, observations = model.parameters(), random.standard_normal((8, 4), np.float32)
    noise, actions = random.standard_normal((8, 2, 2), np.float32), random.integers(3, size=8)
    old, values, returns = random.random((3, 8), np.float32)
    batch = ppo2.Batch(Inputs(observations), actions, old, values, returns, np.ones(8, bool), {"noise": noise})
    columns = model.update(batch, Progress(1, 1.0, 0))

    mean, raw = np.split(observations @ weights["pi/bottleneck/w"] + weights["pi/bottleneck/b"], 2, axis=1)
    deviation, advantages = np.logaddexp(0, raw - 5), stats.zscore(returns - values)
    assert deviation.mean() > 0.3

    def terms(latent):
        policy = softmax(latent @ weights["pi/w"] + weights["pi/b"], axis=1)
        ratio = policy[np.arange(8), actions] * np.exp(old)
        surrogate = np.minimum(ratio * advantages, np.clip(ratio, 0.8, 1.2) * advantages)
        error = (latent @ weights["vf/w"] + weights["vf/b"])[:, 0] - returns
        return np.array([-surrogate.mean(), entr(policy).sum(1).mean(), 0.5 * np.mean(error**2)])

    expected = np.mean([terms(mean + deviation * noise[:, epoch]) for epoch in range(2)], axis=0)
    expected = expected + [0.3, 0.3, 1] * (terms(mean) - expected) if sni else expected
    kls = [integrated_kl(stats.norm(*each), stats.norm()) for each in zip(mean.flat, deviation.flat, strict=True)]
    names = ("policy_loss", "policy_entropy", "value_loss", "bottleneck_kl")
    assert [columns[f"loss/{name}"] for name in names] == pytest.approx([*expected, sum(kls) / 8], rel=1e-4)


@pytest.mark.parametrize(("name", "noisy"), [("ibac", True), ("ibac_sni", False)])
def test_only_plain_ibac_acts_with_noise(name, noisy):
    gaps = []

    class Watched(find_algorithm(name).Model):
        def update(self, batch, progress):
            gaps.append(np.abs(self.value(batch.inputs.observations) - batch.values).max())
            return {}

    ibac.fit_variant(
        find_algorithm(name).Config, Watched, ibac.Runner, "mlp", Drift, {"nsteps": 8, "max_iters": 1, "xla": False}
    )
    assert (gaps[0] > 1e-4) == noisy


def test_vib_coef_pulls_the_latent_to_the_prior(tmp_path):
    def last_kl(coefficient):
        UNCOMPILED["ibac_sni"].briefly(Drift, vib_coef=coefficient, lr=0.01, log_path=tmp_path / str(coefficient))
        return logger.read_csv(tmp_path / str(coefficient) / "progress.csv")["loss/bottleneck_kl"].iloc[-1]

    assert last_kl(1) < 0.25 * last_kl(0)


def test_divergences_and_components_agree_with_scipy():
    random = np.random.default_rng(0)
    sets = {
        name: Steps(np.float32(random.normal(shift, 1 + shift, (60, 2))), np.full(60, shift), actions, None)
        for name, shift, actions in [("train", 0, np.arange(60) % 3), ("test", 1, np.arange(60) % 2)]
    }
    report = divergences(linear_model(), sets)

    def expected(action=None):
        groups = (each.latents if action is None else each.latents[each.actions == action] for each in sets.values())
        fitted = ([stats.norm(axis.mean(), axis.std(ddof=1) + 1e-3) for axis in group.T] for group in groups)
        return pytest.approx(sum(map(integrated_kl, *fitted)), rel=1e-4)

    assert report["overall"] == {"train_test": expected()} and report["prior"] == {"train": 0, "test": 1}
    assert report["by_action"] == {"train_test": [expected(0), expected(1), None]}

    points = random.normal(size=(200, 4)) @ random.normal(size=(4, 4))
    projected, shares = principal_components(points)
    variances = np.linalg.eigvalsh(np.cov(points.T))[::-1]
    np.testing.assert_allclose(np.cov(projected.T), np.diag(variances[:2]), atol=1e-9)
    np.testing.assert_allclose(shares, variances[:2] / variances.sum())


@pytest.mark.needs("libqt5gui5")
def test_the_command_analyses_real_levels(tmp_path):
    flags = [
        "--env=procgen-coinrun-v0",
        "--depths=[2]",
        "--num_env=3",
        "--num_val_envs=1",
        "--nsteps=8",
        "--max_iters=1",
    ]
    flags += ["--num_levels=5", "--max_episode_steps=20", "--analysis_levels=2", "--eval_episodes=1", "--latent_size=3"]
    model = run.main(["--alg=dist_match", *flags, "--analyse_rep", "--plot_pca", f"--log_path={tmp_path}"])
    assert model.parameters()["pi/bottleneck/w"].shape == (32 * 32 * 2, 6)
    assert "levels 0 to 3 in 2, and 4 to 4 in 1 of the copies" in (tmp_path / "log.txt").read_text()
    report = json.loads((tmp_path / "representation.json").read_text())
    assert set(report["overall"]) == {"halves", "train_val", "train_test"} and min(report["overall"].values()) > 0
    assert Image.open(tmp_path / "pca.png").width > 1000


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--alg=ibac --sni_coef=0.2", "without sni"),
        ("--alg=ibac_sni --sni=False", "use --alg=ibac"),
        ("--alg=ibac --value_network=copy", "no value_network"),
        ("--alg=ibac --plot_pca --env=CartPole-v1", "needs the levels"),
        ("--alg=ibac --plot_pca --num_levels=0 --num_env=1 --depths=[2]", "levels that are unseen"),
        ("--alg=ppo2 --analyse_rep", "Unknown setting --analyse_rep"),
        ("--alg=dist_match --sni", "without sni"),
        ("--alg=dist_match --num_env=10", "leaves none of num_env=10"),
        ("--alg=dist_match --num_val_envs=0", "at least 1"),
        ("--alg=dist_match --train_share=1", "below 1"),
        ("--alg=dist_match --num_levels=2", "one level each"),
        ("--alg=aup --env=CartPole-v1", "Name that action with noop"),
        ("--alg=aup --noop=15", "noop=15 is not an action"),
        ("--alg=aup --num_q_aux=2", "latent_size"),
        ("--alg=aup --q_settings.lrr=1", "Did you mean --lr"),
        ("--alg=aup --q_aux_path=a --encoder_path=b", "with q_aux_path"),
        ("--alg=aup_q", "needs encoder_path"),
    ],
)
@pytest.mark.needs("libqt5gui5")
def test_contradictions_are_refused_at_once(flags, cause, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run.main(["--env=procgen-coinrun-v0", f"--log_path={tmp_path / 'run'}", *flags.split()])
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "off"),
    [("ibac", {}), ("ibac_sni", {"sni_coef": 1}), ("dist_match", {"match_coef": 0, "num_val_envs": 1, "num_env": 2})],
)
def test_with_the_extra_terms_off_the_update_is_plain_ppos_on_the_same_network(name, off):
    module, shared = find_algorithm(name), {"network": "mlp", "xla": False, "ent_coef": 0.01}
    model = module.Model(SPACES, module.Config(vib_coef=0, **shared | off))

    class Plain(ppo2.Model):
        def make_policy(self):
            return model.policy

    plain, random = Plain(SPACES, ppo2.Config(num_env=off.get("num_env"), **shared)), np.random.default_rng(0)
    observations, numbers = random.standard_normal((32, 4), np.float32), random.random((3, 32), np.float32)
    batch = ppo2.Batch(Inputs(observations), random.integers(3, size=32), *numbers, np.arange(32) < 16)
    noise = random.standard_normal((32, 4, 256), np.float32) * (name == "ibac_sni")
    start = model.theta
    model.update(batch._replace(extras={"noise": noise}), Progress(1, 1.0, 0))
    plain.update(batch, Progress(1, 1.0, 0))
    assert np.linalg.norm(model.theta - plain.theta) < 1e-3 * np.linalg.norm(plain.theta - start)
