"""Every algorithm's parts can be subclassed, and driven by a loop of the user's own."""

import dataclasses

import numpy as np
import pytest

from baselines import logger, ppo2
from baselines.common.settings.fields import setting
from baselines.common.stepper import Counts
from baselines.common.training import Training, fit_variant
from baselines.common.wrappers import StepTotals
from tests.support.algorithms import ALGORITHMS, each_algorithm
from tests.support.probes import Drift


def on_each_batch(model, runner, progress):
    for batch in runner.run(progress):
        runner.prioritize(model.update(batch, runner.rates))


# As each `fit` of version 1.0 spelled it out, and as users have copied it.
FIRST_LOOPS = {
    **dict.fromkeys(("ppo1", "a2c", "acktr"), lambda model, runner, progress: model.update(runner.run(), progress)),
    **dict.fromkeys(("deepq", "sac_discrete"), on_each_batch),
    **dict.fromkeys(("ppo2", "ibac_sni"), lambda model, runner, progress: model.update(runner.run(progress), progress)),
    "trpo_mpi": lambda model, runner, progress: model.update(runner.run(progress.remaining)),
    "acktr_cont": lambda model, runner, progress: model.update(runner.run()),
    "random": lambda model, runner, progress: runner.run(),
}


def small(algorithm):
    return {"seed": 0, "plot_curves": False, "max_iters": 2, "xla": False, **algorithm.batch(14, 1)}


@each_algorithm()
def test_subclasses_and_copied_loops_train_as_fit_does(algorithm, tmp_path):
    module, env, made = algorithm.module, algorithm.factory(Drift), []

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(module.Config):
        note: str = setting("", "Something of the user's.")

    class Model(module.Model):
        pass

    class Runner(module.Runner):
        def __init__(self, stepper, model):
            super().__init__(stepper, model)
            made.append(stepper)

    expected = module.fit("mlp", env, log_path=tmp_path / "fit", **small(algorithm))
    settings = small(algorithm) | {"note": "mine", "log_path": tmp_path / "variant"}
    variant = fit_variant(Config, Model, Runner, "mlp", env, settings)
    assert type(variant) is Model and variant.config.note == "mine" and made[0].steps >= 14
    np.testing.assert_array_equal(variant.theta, expected.theta)
    first, second = (logger.read_csv(tmp_path / name / "progress.csv") for name in ("fit", "variant"))
    assert list(first) == list(second)

    if algorithm.name in FIRST_LOOPS:
        with Training(module.Config, "mlp", env, small(algorithm)) as run:
            model = module.Model(run.spaces, run.config, run.ranks)
            runner = module.Runner(run.stepper, model)
            for progress in run.updates(model, runner):
                FIRST_LOOPS[algorithm.name](model, runner, progress)
        np.testing.assert_array_equal(model.theta, expected.theta)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "a2c", "deepq"))
def test_a_subclass_may_declare_a_rate_as_a_float(algorithm):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(algorithm.module.Config):
        lr: float = 0.0

    module, settings = algorithm.module, small(algorithm)
    trained = fit_variant(Config, module.Model, module.Runner, "mlp", algorithm.factory(Drift), settings)
    np.testing.assert_array_equal(trained.theta, module.Model(trained.spaces, trained.config).theta)


class OnlyState:
    def state(self):
        return {}

    def restore(self, state):
        pass


class Reporting(OnlyState):
    def take_counts(self):
        return Counts(5, 10, [], StepTotals(50, 0.0, 0.0, False))


@pytest.mark.parametrize(("runner", "steps"), [(Reporting(), [0, 50]), (OnlyState(), list(range(0, 100, 14)))])
def test_the_budget_follows_the_runners_report_or_else_the_stepper(runner, steps):
    seen = []
    with Training(ppo2.Config, "mlp", Drift, {"total_timesteps": 100, **ALGORITHMS["ppo2"].batch(14, 1)}) as run:
        model = ppo2.Model(run.spaces, run.config, run.ranks)
        acting = ppo2.Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            seen.append(progress.env_steps)
            acting.collect()
    assert seen == steps
