import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import logger, trpo_mpi
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.trpo_mpi import model as model_module
from baselines.trpo_mpi.model import NoStepError, natural_step
from tests.support.probes import Drift
from tests.support.reference import read_case

START = Progress(1, 1.0, 0)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def reference(name, **settings):
    """The case, a model at its weights, its batch, and a reader of its recorded vectors."""
    case, data, model = read_case(name, trpo_mpi, **settings)
    names = [name for name in model.layout.shapes if name.startswith("pi/")]

    def recorded(what):
        return np.concatenate([data[f"{what}/pi/{name}:0"].ravel() for name in names])

    model.theta = model.layout.flatten(model.parameters() | {name: data[f"before/pi/{name}:0"] for name in names})
    inputs, ones = Inputs(data["obs"]), np.ones(200, np.float32)
    values, neglogpacs = model.evaluate(inputs, data["actions"])
    batch = trpo_mpi.Batch(inputs, data["actions"], neglogpacs, data["advantages"], values, values + ones, ones)
    return case | data, model, batch, recorded


@pytest.mark.parametrize(("name", "xla"), [("trpo_discrete", False), ("trpo_gaussian", True)])
def test_the_originals_step_is_reproduced(name, xla, monkeypatch):
    case, model, batch, recorded = reference(name, xla=xla)
    seen = {}

    def watched(gradient, *arguments):
        seen.update(gradient=gradient, step=natural_step(gradient, *arguments))
        return seen["step"]

    monkeypatch.setattr(model_module, "natural_step", watched)
    before = model.theta
    columns = model.update(batch, START)
    size = recorded("before").size
    assert relative_error(seen["gradient"], recorded("gradient")) < 1e-5
    assert relative_error(seen["step"], recorded("full_step")) < 1e-2
    assert relative_error((model.theta - before)[:size], recorded("after") - recorded("before")) < 1e-2
    assert columns["step_fraction"] == case["step_fraction"]
    assert [columns[loss] for loss in case["loss_names"]] == pytest.approx(case["losses_after"], rel=2e-3)
    np.testing.assert_array_equal(model.theta[size:], before[size:])


def test_a_zero_gradient_keeps_the_policy_and_says_so(capsys):
    _, model, batch, _ = reference("trpo_discrete", xla=False)
    before = model.theta
    assert model.update(batch._replace(advantages=0 * batch.advantages), START)["step_fraction"] == 0
    np.testing.assert_array_equal(model.theta, before)
    assert "the gradient is zero" in capsys.readouterr().out


def test_the_step_has_the_asked_kl_under_a_known_fisher_matrix():
    fisher, gradient = np.diag([1.0, 4.0]), np.array([1.0, 2.0])
    step = natural_step(gradient, fisher.dot, max_kl=0.01, cg_iters=5)
    assert step == pytest.approx([0.1, 0.05])
    with pytest.raises(NoStepError, match="curvature"):
        natural_step(gradient, (-fisher).dot, max_kl=0.01, cg_iters=5)


def test_a_batch_under_64_still_trains_the_values_and_the_deviation(tmp_path):
    def trained(**settings):
        return trpo_mpi.fit(
            "mlp", lambda: Drift(Box(-1, 1, (2,))), timesteps_per_batch=20, seed=0, xla=False, preset="none", **settings
        ).parameters()

    before, after = trained(total_timesteps=0), trained(max_iters=2, log_path=tmp_path)
    assert [name for name in before if np.array_equal(before[name], after[name])] == []
    assert logger.read_csv(tmp_path / "progress.csv")["meankl"].between(1e-5, 0.0015).all()


def test_a_shared_value_network_is_refused():
    with pytest.raises(ValueError, match="cannot share"):
        trpo_mpi.fit("mlp", Drift, value_network="shared")
