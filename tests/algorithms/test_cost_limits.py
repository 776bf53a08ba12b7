"""A limit on costs holds, in any units, and decides what counts as best."""

import dataclasses

import gymnasium
import numpy as np
import pandas
import pytest
import scipy.optimize
from gymnasium.spaces import Box

from baselines import compare, evaluate, ppo2, run, sac, trpo_mpi
from baselines._commands.study import Task
from baselines.common._checkpoints import read_checkpoint
from baselines.common._resolution import BUILT_IN, find_algorithm
from baselines.common.errors import UsageError
from baselines.common.settings.fields import setting
from baselines.common.training._outputs import Best
from baselines.trpo_mpi.model import constrained_step, natural_step
from tests.support import mpi
from tests.support.logs import write_run

QUIET = {"seed": 0, "plot_curves": False, "verbose": 0}
LEARNING = {
    ppo2: {"nsteps": 32, "noptepochs": 4, "nminibatches": 2, "max_iters": 120},
    trpo_mpi: {"timesteps_per_batch": 256, "vf_iters": 3, "max_iters": 80},
    sac: {"total_timesteps": 10_000, "learning_starts": 400, "num_hidden": 64, "batch_size": 64, "n_step": 2},
}
BRIEF = {
    ppo2: {"nsteps": 16, "max_iters": 4},
    trpo_mpi: {"timesteps_per_batch": 128, "max_iters": 4},
    sac: {"learning_starts": 380, "max_iters": 4, "num_hidden": 8, "batch_size": 8},
}


class Engine(gymnasium.Env):
    """Each of four steps pays the throttle, and wears the engine by its square."""

    observation_space, action_space = Box(0, 4, (1,)), Box(0, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps, throttle = self.steps + 1, float(action[0])
        info = {} if self.unit is None else {"cost": self.unit * throttle**2}
        return np.float32([self.steps]), throttle, self.steps == 4, False, info


gymnasium.register("Engine-v0", Engine)


@pytest.mark.parametrize("algorithm", LEARNING)
def test_the_cost_settles_just_under_the_limit(algorithm):
    # Without a limit the cost would rise from 1.4 to 4. Within it, the best score is 4 × √(0.6 / 4) = 1.55.
    model = algorithm.fit(None, Engine, cost_limit=0.6, log_interval=1, **LEARNING[algorithm], **QUIET)
    last = model.history[-20:].mean()
    assert 0.4 < last["epcostmean"] <= 0.6 and last["eprewmean"] > 1.0 and last["cost_multiplier"] > 0


@pytest.mark.parametrize("algorithm", BRIEF)
def test_training_is_the_same_in_any_unit_of_cost_and_across_a_resume(algorithm, tmp_path):
    def fit(unit, **more):
        settings = BRIEF[algorithm] | QUIET | {"env_kwargs": {"unit": unit}, "cost_limit": 0.5 * unit, "xla": False}
        return algorithm.fit(None, "Engine-v0", **settings | more)

    model = fit(1.0, log_path=tmp_path)
    np.testing.assert_array_equal(fit(2.0**-30).theta, model.theta)
    assert model.cost_limit.multiplier > 0
    assert fit(1.0, log_path=tmp_path, resume=True).cost_limit == model.cost_limit
    assert fit(1.0, load_path=tmp_path, max_iters=0, total_timesteps=0).cost_limit == model.cost_limit
    assert fit(1.0, log_path=tmp_path, resume=True, max_iters=5).cost_limit.steps > model.cost_limit.steps

    free = fit(1.0, load_path=tmp_path, cost_limit=None, log_path=tmp_path / "free")
    assert free.layout.size < fit(1.0, load_path=tmp_path / "free").layout.size


@pytest.mark.parametrize(
    ("first", "again", "normalizes"),
    [
        ([], [], True),
        ([], ["--normalize_rewards=False"], False),
        (["--cost_limit=2", "--normalize_rewards=False"], [], False),
    ],
)
def test_a_limit_that_is_added_to_a_rerun_normalizes_rewards(first, again, normalizes, tmp_path):
    flags = ["--env=Engine-v0", "--preset=none", "--num_timesteps=0", f"--log_path={tmp_path / 'first'}"]
    assert not run.main([*flags, *first]).config.normalize_rewards
    rerun = run.main([f"--config={tmp_path / 'first'}", "--cost_limit=1", f"--log_path={tmp_path / 'again'}", *again])
    assert rerun.config.normalize_rewards == normalizes


def train_on_ranks():
    from mpi4py import MPI

    settings = {"env_kwargs": {"unit": 1.0 + MPI.COMM_WORLD.rank}, "cost_limit": 0.5, "xla": False, **QUIET}
    models = [algorithm.fit(None, Engine, **own, **settings) for algorithm, own in BRIEF.items()]
    return [(model.theta, model.cost_limit.state()) for model in models]


def test_ranks_hold_one_multiplier():
    first, second = mpi.run_ranks(2, train_on_ranks)
    np.testing.assert_equal(first, second)
    assert all(state["multiplier"] > 0 for _, state in first)


@pytest.mark.parametrize("excess", [-3.0, -0.1, 0.0, 0.1, 3.0])
@pytest.mark.parametrize("seed", range(4))
def test_the_step_of_cpo_is_a_solvers(seed, excess):
    random, radius = np.random.default_rng(seed), 0.05
    (gain, cost), root = random.normal(size=(2, 4)), random.normal(size=(4, 4))
    fisher = root @ root.T + np.eye(4)
    free, costly = (natural_step(each, lambda x: fisher @ x, radius, 20) for each in (gain, cost))
    constraints = [{"type": "ineq", "fun": lambda x: radius - x @ fisher @ x / 2}]
    is_feasible = excess < 3
    constraints += [{"type": "ineq", "fun": lambda x: -excess - cost @ x}] * is_feasible
    aim = -gain if is_feasible else cost
    best = scipy.optimize.minimize(lambda x: aim @ x, np.zeros(4), constraints=constraints, tol=1e-12).x
    step, multiplier = constrained_step(free, gain, cost, costly, excess)
    np.testing.assert_allclose(step, best, atol=1e-4)
    if is_feasible:  # the multiplier is that whose Lagrangian has the same step
        np.testing.assert_allclose(
            natural_step(gain - multiplier * cost, lambda x: fisher @ x, radius, 20), best, atol=1e-4
        )


def test_best_is_the_best_within_the_limit_or_else_the_cheapest(tmp_path):
    kept = []
    for number, (score, excess) in enumerate([(9, 5), (1, 2), (99, 3), (0, 0), (99, 0.1), (2, 0), (1, 0)]):
        Best(tmp_path / "best", lambda earlier: True).offer({"run": {"number": number}}, score, excess)
        kept.append(read_checkpoint(tmp_path / "best")["run"]["number"])
    assert kept == [0, 1, 1, 3, 3, 5, 5]


def test_a_run_above_its_limit_says_so_last_and_keeps_the_cheapest(tmp_path, capsys):
    settings = {"cost_limit": 0.01, "eval_interval": 128, "log_path": tmp_path, "seed": 0, "xla": False}
    costs = ppo2.fit(None, "Engine-v0", **BRIEF[ppo2], **settings).history["eval_epcostmean"]
    last = capsys.readouterr().out.splitlines()[-1]
    assert "ends above its cost_limit of 0.01" in last and f"{costs.iloc[-1]:.5g}" in last
    assert read_checkpoint(tmp_path / "checkpoints/best")["run"]["excess"] == pytest.approx(costs.min() - 0.01)
    (report,) = evaluate.main([str(tmp_path)])
    assert f"mean cost {np.mean(report['costs']):.6g}, above the cost_limit of 0.01" in capsys.readouterr().out
    assert "costs" not in evaluate.main([str(tmp_path), "--env_kwargs.unit=None"])[0]


def test_compare_and_tune_rank_in_the_same_way(tmp_path):
    outcomes = {"good": (5, 10), "poor": (1, 3), "above": (50, 11), "far": (99, 30)}
    for lr, (name, (score, cost)) in enumerate(outcomes.items()):
        table = write_run(tmp_path / name, [score], cost_limit=10, lr=lr) / "progress.csv"
        pandas.read_csv(table).assign(epcostmean=cost, cost_multiplier=1).to_csv(table, index=False)
    comparison = compare.Comparison(compare._runs.find_runs(tmp_path), compare._Flags())
    assert comparison.ranking == [f"ppo2, lr={lr}" for lr in range(4)]
    assert compare.as_text(comparison).count("1 above cost_limit") == 2
    scores = {name: Task({}, {}, "eprewmean", False, None).score(tmp_path / name) for name in outcomes}
    assert sorted(scores, key=lambda name: -scores[name].ranked(minimize=False)) == list(outcomes)
    assert sorted(scores, key=lambda name: scores[name].ranked(minimize=True)) == ["poor", "good", "above", "far"]


@pytest.mark.parametrize("unit", [None, np.nan])
def test_an_environment_without_a_cost_is_refused(unit):
    with pytest.raises(UsageError, match=r'info\["cost"\] from environment 0 is (missing|nan) at its step 1'):
        ppo2.fit(None, lambda: Engine(unit), cost_limit=1, **QUIET)


@pytest.mark.parametrize("name", sorted({*BUILT_IN} - {"ppo2", "trpo_mpi", "sac"}))
def test_an_algorithm_that_cannot_hold_a_limit_refuses_one(name):
    with pytest.raises(UsageError, match="cannot hold a cost_limit"):
        find_algorithm(name).Config(cost_limit=1)


def test_a_subclass_may_have_a_setting_of_that_name():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(ppo2.Config):
        cost_limit: float = setting(0.25, "Its own.")

    model = ppo2.fit_variant(Config, ppo2.Model, ppo2.Runner, None, Engine, BRIEF[ppo2] | QUIET | {"xla": False})
    assert model.cost_limit is None and "cost_multiplier" not in model.history
