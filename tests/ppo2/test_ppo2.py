import dataclasses

import numpy as np
import pytest

from baselines import logger, ppo2
from baselines.common.graph.tensorflow import tf
from baselines.common.policies import Inputs
from baselines.common.settings.fields import setting
from baselines.common.training import Progress
from tests.support.probes import Drift
from tests.support.reference import read_case, read_weights

START = Progress(update=1, remaining=1.0, env_steps=0)


def reference(name, **settings):
    case, data, model = read_case(name, ppo2, **settings)
    model.theta = read_weights(name, "before", model)
    fields = (data[key] for key in ("actions", "neglogpacs", "values", "returns"))
    return case, data, model, ppo2.Batch(Inputs(data["obs"]), *fields, np.ones(64, bool))


@pytest.mark.parametrize(("name", "xla"), [("ppo2_discrete", True), ("ppo2_gaussian", False)])
def test_the_originals_updates_are_reproduced(name, xla):
    case, data, model, batch = reference(name, noptepochs=1, xla=xla)
    for expected in data["losses"]:
        columns = model.update(batch, START)
        assert [columns[f"loss/{loss}"] for loss in case["loss_names"]] == pytest.approx(expected, rel=1e-4, abs=1e-6)
    np.testing.assert_allclose(model.theta, read_weights(name, "after", model), atol=2e-6)


@pytest.mark.parametrize("name", ["ppo2_discrete", "ppo2_gaussian"])
def test_train_is_the_originals_step(name):
    case, data, model, _ = reference(name, xla=False)
    assert model.loss_names == case["loss_names"]
    arrays = data["obs"], data["returns"], None, data["actions"], data["values"], data["neglogpacs"]
    for expected in data["losses"]:
        assert model.train(model.config.lr, model.config.cliprange, *arrays) == pytest.approx(
            expected, rel=1e-4, abs=1e-6
        )
    np.testing.assert_allclose(model.theta, read_weights(name, "after", model), atol=2e-6)


def test_train_follows_sequences_from_their_first_states():
    model = ppo2.fit("lstm", Drift, nlstm=4, num_env=2, preset="none", total_timesteps=0, xla=False)
    random = np.random.default_rng(0)
    model.theta = random.normal(size=model.theta.size)
    observations, starts, first = random.normal(size=(5, 2, 3)), random.random((5, 2)) < 0.3, random.normal(size=(2, 8))
    state, steps = first, []
    for observation, start in zip(observations, starts, strict=True):
        actions, values, state, neglogpacs = model.step(observation, S=state, M=start)
        steps.append((observation, values + 2, start, actions, values, neglogpacs))
    arrays = [np.concatenate(np.swapaxes(column, 0, 1)) for column in zip(*steps, strict=True)]
    losses = dict(zip(model.loss_names, model.train(0, 0.2, *arrays, first), strict=True))
    assert losses["approxkl"] < 1e-10 and losses["value_loss"] == pytest.approx(2, rel=1e-5)


def test_five_epochs_in_one_call_equal_the_originals_five_steps():
    _, data, model, batch = reference("ppo2_gaussian", noptepochs=5)
    assert model.update(batch, START)["loss/value_loss"] == pytest.approx(data["losses"][:, 1].mean(), rel=1e-5)
    np.testing.assert_allclose(model.theta, read_weights("ppo2_gaussian", "after", model), atol=2e-6)


def test_without_clip_vf_the_value_loss_is_the_plain_error():
    def value_loss(clip_vf):
        _, data, model, batch = reference("ppo2_discrete", noptepochs=1, clip_vf=clip_vf, xla=False)
        plain = 0.5 * np.mean((model.value(data["obs"]) - data["returns"]) ** 2)
        return model.update(batch._replace(values=batch.values + 1), START)["loss/value_loss"] / plain

    assert value_loss(False) == pytest.approx(1, rel=1e-5)
    assert value_loss(True) > 1.1


def test_schedules_see_the_share_of_updates_left():
    seen = []
    ppo2.fit(
        "mlp",
        Drift,
        nsteps=16,
        num_env=1,
        xla=False,
        total_timesteps=70,
        lr=lambda remaining: seen.append(remaining) or 1e-3,
    )
    assert seen == [1, 0.75, 0.5, 0.25]


def test_too_many_minibatches_are_refused_with_the_numbers(tmp_path):
    with pytest.raises(ValueError, match="nminibatches=32 is too many for a batch of 16"):
        ppo2.fit("mlp", Drift, nsteps=16, num_env=1, nminibatches=32, max_iters=1, log_path=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseConfig(ppo2.Config):
    sparsity_coef: float = setting(0.0, "The weight of the features' size.")


class SparseModel(ppo2.Model):
    def loss(self, outputs, batch, settings):
        terms = super().loss(outputs, batch, settings)
        size = tf.reduce_mean(tf.abs(outputs.extras["latent"]), axis=-1)
        return terms | {"loss": terms["loss"] + self.config.sparsity_coef * size, "feature_size": size}


def test_the_loss_takes_a_term_from_outside(tmp_path):
    def feature_size(coefficient):
        settings = {
            "nsteps": 32,
            "max_iters": 10,
            "seed": 0,
            "lr": 3e-3,
            "xla": False,
            "preset": "none",
            "log_path": tmp_path / str(coefficient),
        }
        ppo2.fit_variant(
            SparseConfig, SparseModel, ppo2.Runner, "mlp", Drift, settings | {"sparsity_coef": coefficient}
        )
        return logger.read_csv(settings["log_path"] / "progress.csv")["loss/feature_size"].iloc[-1]

    assert feature_size(100) < 0.5 * feature_size(0)


@pytest.mark.parametrize("xla", [True, False])
def test_target_kl_stops_before_the_step_that_exceeds_it(xla):
    _, _, plain, batch = reference("ppo2_gaussian", noptepochs=1, xla=False, lr=0.01)
    actions, _, _, neglogpacs = plain.step(batch.inputs.observations)
    batch = batch._replace(actions=actions, neglogpacs=neglogpacs)
    thetas, divergences = [], []
    for _ in range(8):
        thetas.append(plain.theta)
        divergences.append(np.mean(plain.evaluate(batch.inputs, batch.actions)[1] - batch.neglogpacs))
        plain.update(batch, START)
    limit = max(divergences) / 2
    steps = next(index for index, divergence in enumerate(divergences) if divergence > limit)
    assert 0 < steps < 8

    _, _, model, _ = reference("ppo2_gaussian", noptepochs=8, xla=xla, lr=0.01, target_kl=limit)
    assert model.update(batch, START)["misc/gradient_steps"] == steps == model.parts["optimizer"].state()["steps"]
    np.testing.assert_allclose(model.theta, thetas[steps], atol=1e-5)


def test_the_entropy_bonus_decays_to_its_floor():
    def after(update, **settings):
        _, _, model, batch = reference("ppo2_discrete", xla=False, **settings)
        return model.update(batch, START._replace(update=update)), model.theta

    for update, coefficient in [(3, 0.1), (99, 0.02)]:
        columns, theta = after(update, ent_coef=1.0, entropy_decay_time=2, min_entropy=0.02)
        assert columns["misc/ent_coef"] == pytest.approx(coefficient)
        np.testing.assert_array_equal(theta, after(update, ent_coef=coefficient)[1])
    assert not np.allclose(theta, after(update, ent_coef=1.0)[1])


def test_advantages_follow_the_returns_unless_they_are_given():
    _, _, model, batch = reference("ppo2_discrete", vf_coef=0.0, xla=False)
    start, flipped = model.state(), 2 * batch.values - batch.returns

    def after(batch):
        model.restore(start)
        model.update(batch, START)
        return model.theta

    np.testing.assert_array_equal(batch.advantages, batch.returns - batch.values)
    by_returns = after(batch._replace(returns=flipped))
    np.testing.assert_array_equal(after(batch._replace(advantages=flipped - batch.values)), by_returns)
    np.testing.assert_array_equal(after(ppo2.Batch(*batch[:4], flipped, batch.valid, None)), by_returns)
    assert not np.allclose(after(batch), by_returns)
