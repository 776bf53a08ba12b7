"""Every algorithm's parts can be subclassed, and driven by a loop of the user's own."""

import dataclasses
from unittest import mock

import numpy as np

from baselines import logger, ppo2
from baselines.common.settings.fields import setting
from baselines.common.stepper import Counts
from baselines.common.training import Training, fit_variant
from baselines.common.wrappers import StepTotals
from tests.support.algorithms import ALGORITHMS, each_algorithm, some
from tests.support.probes import Drift


def train(algorithm, parts, **settings):
    """As `briefly` does, with these three classes."""
    with mock.patch.object(algorithm.module, "fit", lambda *call, **given: fit_variant(*parts, *call, given)):
        return algorithm.uncompiled.briefly(algorithm.factory(Drift), max_iters=2, **settings)


@each_algorithm(among=some("ppo2", "trpo_mpi", "deepq", "sac", among=ALGORITHMS))
def test_subclasses_train_as_fit_does(algorithm, tmp_path):
    module, made = algorithm.module, []

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(module.Config):
        note: str = setting("", "Something of the user's.")

    class Model(module.Model):
        pass

    class Runner(module.Runner):
        def __init__(self, stepper, model):
            super().__init__(stepper, model)
            made.append(stepper)

    expected = algorithm.uncompiled.briefly(algorithm.factory(Drift), max_iters=2, log_path=tmp_path / "fit")
    variant = train(algorithm, (Config, Model, Runner), note="mine", log_path=tmp_path / "variant")
    assert type(variant) is Model and variant.config.note == "mine" and made[0].steps >= 14
    np.testing.assert_array_equal(variant.theta, expected.theta)
    first, second = (logger.read_csv(tmp_path / name / "progress.csv") for name in ("fit", "variant"))
    assert list(first) == list(second)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "a2c", "deepq"))
def test_a_subclass_may_declare_a_rate_as_a_float(algorithm):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(algorithm.module.Config):
        lr: float = 0.0

    module = algorithm.module
    trained = train(algorithm, (Config, module.Model, module.Runner), preset="general", num_env=1)
    np.testing.assert_array_equal(trained.theta, module.Model(trained.spaces, trained.config).theta)


class Reporting:
    steps_per_update = None

    def state(self):
        return {}

    def take_counts(self):
        return Counts(5, 10, [], StepTotals(50, 0.0, 0.0, False))


def test_the_budget_follows_the_runners_report():
    seen = []
    with Training(
        ppo2.Config, "mlp", Drift, {"total_timesteps": 100, "preset": "none", **ALGORITHMS["ppo2"].batch(14, 1)}
    ) as run:
        model = ppo2.Model(run.spaces, run.config, run.ranks)
        acting = ppo2.Runner(run.stepper, model)
        for progress in run.updates(model, Reporting()):
            seen.append(progress.env_steps)
            acting.collect()
    assert seen == [0, 50]
