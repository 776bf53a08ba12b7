"""Each continuous algorithm's losses, gradients and targets, against NumPy in float64 and finite differences."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from numpy.testing import assert_allclose
from scipy.stats import norm

from baselines import ddpg, her, sac, td3, tqc
from baselines.common.off_policy import Batch
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from tests.support.replay_batches import numerical_gradient, target_theta

ROWS, RATES = 12, {"lr": 0.05, "policy_lr": 0.02, "alpha_lr": 0.01}
ACTIONS = Box(np.float32([-3, 10]), np.float32([5, 30]))
GOALS = Dict(observation=Box(-9, 9, (3,)), achieved_goal=Box(-9, 9, (2,)), desired_goal=Box(-9, 9, (2,)))


class Case:
    """A model with random weights, a target that differs, a batch, and fixed noise."""

    def __init__(self, module, **settings):
        random, space = np.random.default_rng(0), GOALS if module is her else Box(-9, 9, (3,))
        network = {"network": "mlp", "network_kwargs": {"num_layers": 1, "num_hidden": 3, "activation": "tanh"}}
        self.config = module.Config(
            **network | {"xla": False, "polyak": 0.9, "normalize_observations": False} | settings
        )
        self.model = model = module.Model(Spaces(space, ACTIONS), self.config)

        def draw(*shape):
            return random.standard_normal(shape, np.float32)

        def inputs():
            return Inputs(
                {key: draw(ROWS, *part.shape) for key, part in GOALS.items()} if module is her else draw(ROWS, 3)
            )

        def weights():
            drawn = model.layout.arrays(0.7 * draw(model.layout.size))
            return model.layout.flatten(drawn | {"returns/moments": [1, 5]})

        model.theta = weights()
        model.copy_to_target()
        model.theta, self.noise = weights(), 1.5 * draw(2, ROWS, 2)
        model.noise_for_loss = lambda rows: self.noise
        discounts, shares = np.float32(random.choice([0, 0.9, 0.81], ROWS)), random.random(ROWS, np.float32)
        self.batch = Batch(inputs(), np.tanh(draw(ROWS, 2)), 2 * draw(ROWS), discounts, inputs(), shares)
        self.now, self.next = (self.flat(each.observations) for each in (self.batch.inputs, self.batch.next_inputs))

    def flat(self, seen):
        return np.hstack([seen["observation"], seen["desired_goal"]]) if isinstance(seen, dict) else seen

    def dense(self, theta, name, x):
        weights = self.model.layout.arrays(np.float64(theta))
        return x @ weights[f"{name}/w"] + weights[f"{name}/b"]

    def latent(self, theta, seen):
        return np.tanh(self.dense(theta, "pi/mlp_fc0", seen))

    def mean(self, theta, seen):
        return self.dense(theta, "pi/mean", self.latent(theta, seen))

    def q(self, theta, seen, actions):
        """[critics, rows, outputs]"""
        x, scopes = np.hstack([seen, actions]), (f"q/{index}" for index in range(self.config.num_critics))
        return np.array(
            [self.dense(theta, f"{each}/value", np.tanh(self.dense(theta, f"{each}/mlp_fc0", x))) for each in scopes]
        )

    def sampled(self, theta, seen, noise):
        mean, latent = self.mean(theta, seen), self.latent(theta, seen)
        if self.config.use_sde:
            deviations = np.exp(self.model.layout.arrays(np.float64(theta))["pi/sde_logstd"])
            mean, sigma = np.clip(mean, -2, 2), np.sqrt(latent**2 @ deviations**2 + 1e-6)
        else:
            sigma = np.exp(np.clip(self.dense(theta, "pi/spread", latent), -20, 2))
        u = mean + sigma * noise
        return np.tanh(u), (norm.logpdf(u, mean, sigma) + 2 * np.log(np.cosh(u))).sum(axis=1)

    def alpha(self, theta):
        return np.exp(self.model.layout.arrays(np.float64(theta)).get("pi/log_alpha", np.log([self.config.alpha])))[0]

    def step(self):
        """θ and the target before the step, θ as the actor's turn found it, and the TD errors."""
        model = self.model
        theta, target = np.float64(model.theta), np.float64(target_theta(model))
        errors = model.update(self.batch, RATES)
        critics = model.layout.within("q")
        return theta, target, critics.replaced(theta, np.float64(critics.part_of(model.theta))), errors

    def assert_descended(self, scope, loss, theta, logged, extra=0.0):
        """After its first step, Adam's mean is a tenth of the gradient."""
        expected = self.model.layout.within(scope).part_of(numerical_gradient(loss, theta) + extra)
        applied = 10 * self.model.state()["model"]["parts"][f"optimizer_{scope}"]["mean"]
        assert_allclose(applied, expected, rtol=2e-3, atol=2e-4)
        assert logged == pytest.approx(loss(theta), rel=1e-4) and np.abs(expected).max() > 1e-3


def assert_soft_actor(case, theta, logged, q_of):
    alpha, wanted = case.alpha(theta), -2 if case.config.target_entropy is None else case.config.target_entropy

    def loss(at):
        actions, logp = case.sampled(at, case.now, case.noise[1])
        return np.mean(alpha * logp - q_of(case.q(theta, case.now, actions)))

    entropy, tuning = -case.sampled(theta, case.now, case.noise[1])[1].mean(), np.zeros_like(theta)
    if case.config.tune_alpha:
        tuning[case.model.layout.slices["pi/log_alpha"]] = entropy - wanted
    case.assert_descended("pi", loss, theta, logged["loss/actor_loss"], tuning)
    assert (logged["loss/policy_entropy"], logged["loss/alpha"]) == pytest.approx((entropy, alpha), rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"xla": True}, {"tune_alpha": False, "alpha": 0.3, "num_critics": 3}, {"use_sde": True, "target_entropy": 0.5}],
)
def test_sac(settings):
    case = Case(sac, **settings)
    (theta, target, between, errors), batch, logged = case.step(), case.batch, case.model.take_statistics()
    actions, logp = case.sampled(theta, case.next, case.noise[0])
    y = batch.rewards + batch.discounts * (
        case.q(target, case.next, actions).min(axis=0)[:, 0] - case.alpha(theta) * logp
    )

    def gaps(at):
        return case.q(at, case.now, batch.actions)[..., 0] - y

    case.assert_descended(
        "q", lambda at: np.mean(batch.weights * (gaps(at) ** 2).sum(0) / 2), theta, logged["loss/critic_loss"]
    )
    assert_allclose(errors, np.abs(gaps(theta)).mean(axis=0), rtol=1e-3)
    assert_soft_actor(case, between, logged, lambda q: q.min(axis=0)[:, 0])
    assert_allclose(target_theta(case.model), 0.9 * target + 0.1 * case.model.theta, atol=1e-6)
    # Adam's first step is its rate, wherever there is a gradient.
    moved = case.model.layout.arrays(np.abs(case.model.theta - theta))
    for name, rate in {"q/0/value/b": 0.05, "pi/mean/b": 0.02, "pi/log_alpha": 0.01}.items():
        assert_allclose(moved.get(name, rate), rate, rtol=1e-3)


@pytest.mark.parametrize("dropped", [0, 2])
def test_tqc(dropped):
    case = Case(tqc, num_quantiles=5, dropped_quantiles=dropped)
    (theta, target, between, errors), batch, logged = case.step(), case.batch, case.model.take_statistics()
    actions, logp = case.sampled(theta, case.next, case.noise[0])
    kept = np.sort(np.hstack(case.q(target, case.next, actions)), axis=1)[:, : 10 - 2 * dropped]
    y = batch.rewards[:, None] + batch.discounts[:, None] * (kept - case.alpha(theta) * logp[:, None])

    def loss(at):
        z, terms = case.q(at, case.now, batch.actions), []
        for critic, row, m, j in np.ndindex(2, ROWS, 5, y.shape[1]):
            gap = y[row, j] - z[critic, row, m]
            huber = gap**2 / 2 if abs(gap) < 1 else abs(gap) - 0.5
            terms.append(batch.weights[row] * abs((m + 0.5) / 5 - (gap < 0)) * huber)
        return np.mean(terms)

    case.assert_descended("q", loss, theta, logged["loss/critic_loss"])
    assert_allclose(errors, np.abs(y.mean(1) - case.q(theta, case.now, batch.actions).mean(axis=(0, 2))), rtol=1e-3)
    assert_soft_actor(case, between, logged, lambda q: q.mean(axis=(0, 2)))


def plain_actor_loss(case, theta):
    return lambda at: -case.q(theta, case.now, np.tanh(case.mean(at, case.now)))[0].mean()


@pytest.mark.parametrize("xla", [True, False])
def test_td3_smooths_its_targets_and_moves_the_actor_and_the_targets_at_every_second_step(xla):
    case = Case(td3, xla=xla, target_noise=0.4, saturation_coef=0.2)
    (theta, target, between, _), batch, logged = case.step(), case.batch, case.model.take_statistics()
    actions = np.clip(np.tanh(case.mean(target, case.next)) + np.clip(0.4 * case.noise[0], -0.5, 0.5), -1, 1)
    y = batch.rewards + batch.discounts * case.q(target, case.next, actions).min(axis=0)[:, 0]

    def loss(at):
        return np.mean(batch.weights * ((case.q(at, case.now, batch.actions)[..., 0] - y) ** 2).sum(axis=0))

    case.assert_descended("q", loss, theta, logged["loss/critic_loss"])
    assert "loss/actor_loss" not in logged
    assert np.array_equal(case.model.theta, between) and np.array_equal(target_theta(case.model), target)

    _, _, between, _ = case.step()

    def actor_loss(at):
        return plain_actor_loss(case, between)(at) + 0.2 * np.mean(np.sum(case.mean(at, case.now) ** 2, axis=1))

    case.assert_descended("pi", actor_loss, between, case.model.take_statistics()["loss/actor_loss"])
    assert_allclose(target_theta(case.model), 0.9 * target + 0.1 * case.model.theta, atol=1e-6)


def test_ddpg_decays_only_the_critics_hidden_kernels():
    case = Case(ddpg, critic_l2_reg=0.3)
    (theta, target, between, _), batch, logged = case.step(), case.batch, case.model.take_statistics()
    y = batch.rewards + batch.discounts * case.q(target, case.next, np.tanh(case.mean(target, case.next)))[0, :, 0]

    def loss(at):
        decay = 0.3 * np.sum(case.model.layout.arrays(at)["q/0/mlp_fc0/w"] ** 2) / 2
        return np.mean(batch.weights * (case.q(at, case.now, batch.actions)[0, :, 0] - y) ** 2) + decay

    case.assert_descended("q", loss, theta, logged["loss/critic_loss"])
    case.assert_descended("pi", plain_actor_loss(case, between), between, logged["loss/actor_loss"])


def test_popart_standardises_by_all_targets_so_far_and_preserves_both_networks_values():
    case = Case(ddpg, popart=True, normalize_returns=True, critic_l2_reg=0, polyak=1)
    model, batch, frozen, targets = case.model, case.batch, dict.fromkeys(RATES, 0), []

    def values(theta, seen):
        mean, square = model.layout.arrays(np.float64(theta))["returns/moments"]
        return mean + np.sqrt(square - mean**2) * case.q(theta, seen, np.tanh(case.mean(theta, seen)))[0, :, 0]

    before = [values(each, case.next) for each in (model.theta, target_theta(model))]
    gaps = 1 + 2 * case.q(model.theta, case.now, batch.actions)[0, :, 0] - batch.rewards - batch.discounts * before[1]
    for scale in (1, 30):
        model.update(batch._replace(rewards=scale * batch.rewards), frozen)
        targets.append(scale * batch.rewards + batch.discounts * before[1])
        if scale == 1:
            assert model.take_statistics()["loss/critic_loss"] == pytest.approx(
                np.mean(batch.weights * gaps**2) / 4, rel=1e-4
            )
        assert model.return_statistics() == pytest.approx((np.mean(targets), np.std(targets)), rel=1e-4)
        assert_allclose([values(each, case.next) for each in (model.theta, target_theta(model))], before, atol=1e-4)
    assert_allclose(model.value(case.next), before[0], atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"demo_file": "given"}, {"demo_file": "given", "q_filter": True}])
def test_the_originals_her(settings):
    case = Case(her, gamma=0.5, gradient_steps=2, demo_batch_size=7, action_l2=0.7, prm_loss_weight=0.3, **settings)
    (theta, target, between, _), batch, logged = case.step(), case.batch, case.model.take_statistics()
    y = batch.rewards + batch.discounts * case.q(target, case.next, np.tanh(case.mean(target, case.next)))[0, :, 0]
    assert y.min() < -2 and y.max() > 0

    def critic_loss(at):
        return np.mean(batch.weights * (case.q(at, case.now, batch.actions)[0, :, 0] - np.clip(y, -2, 0)) ** 2)

    own = np.tanh(case.mean(between, case.now))
    is_better = (case.q(between, case.now, batch.actions) > case.q(between, case.now, own))[0, :, 0]
    imitated = [row for row in range(ROWS - 7, ROWS) if is_better[row] or "q_filter" not in settings]

    def actor_loss(at):
        actions = np.tanh(case.mean(at, case.now))
        usual = plain_actor_loss(case, between)(at) + 0.7 * np.mean(actions**2)
        return 0.3 * usual + 0.0078 * np.sum((actions - batch.actions)[imitated] ** 2) if settings else usual

    case.assert_descended("q", critic_loss, theta, logged["loss/critic_loss"])
    case.assert_descended("pi", actor_loss, between, logged["loss/actor_loss"])
    assert 0 < is_better[-7:].sum() < 7 and np.array_equal(target_theta(case.model), target)
    case.step()
    assert_allclose(target_theta(case.model), 0.9 * target + 0.1 * case.model.theta, atol=1e-6)


def test_a_saturated_policy_keeps_a_finite_density_and_its_bounds():
    case = Case(sac)
    weights = case.model.parameters()
    case.model.theta = case.model.layout.flatten(weights | {"pi/mean/b": [40, -40], "pi/spread/b": [-30, 30]})
    assert_allclose(case.model.predict(np.zeros(3), deterministic=True)[0], [5, 10])
    _, _, between, _ = case.step()
    entropy = -case.sampled(between, case.now, case.noise[1])[1].mean()
    assert case.model.take_statistics()["loss/policy_entropy"] == pytest.approx(entropy, rel=1e-4)


def test_a_block_in_one_call_equals_its_steps_and_leaves_earlier_snapshots_alone():
    block, single = Case(td3, xla=True), Case(td3)
    batches = [block.batch._replace(rewards=scale * block.batch.rewards) for scale in (1, -2, 3)]
    snapshot = block.model.state()["model"]
    copies = {name: array.copy() for name, array in snapshot["parameters"].items()}
    for _ in range(2):  # the second block starts between two of the actor's turns
        errors = [case.model.update_on_each(batches, RATES) for case in (block, single)]
        assert_allclose(*errors, rtol=1e-3)
        assert block.model.take_statistics() == pytest.approx(single.model.take_statistics(), rel=1e-3)
    assert (block.model.max_steps_per_call, single.model.max_steps_per_call) == (64, 1)
    assert_allclose(block.model.theta, single.model.theta, atol=1e-4)
    assert_allclose(target_theta(block.model), target_theta(single.model), atol=1e-4)
    np.testing.assert_equal(snapshot["parameters"], copies)
    assert not snapshot["parts"]["optimizer_q"]["mean"].any()
