import numpy as np
import pytest

from baselines import a2c
from baselines.common.policies import Inputs
from baselines.common.training import Progress
from tests.support.probes import Drift
from tests.support.reference import read_case, read_weights


def reference(**settings):
    case, data, model = read_case("a2c_discrete", a2c, **settings)
    model.theta = read_weights("a2c_discrete", "before", model)
    batch = a2c.Batch(Inputs(data["obs"]), data["actions"], data["values"], data["returns"], np.ones(64, bool))
    return case, data, model, batch


@pytest.mark.parametrize("xla", [True, False])
def test_the_originals_updates_are_reproduced(xla):
    case, data, model, batch = reference(xla=xla)
    for expected in data["losses"]:
        columns = model.update(batch, Progress(1, 0.5, 0))
        assert [columns[loss] for loss in case["loss_names"]] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(model.theta, read_weights("a2c_discrete", "after", model), atol=3e-7)


def change(remaining, **settings):
    _, _, model, batch = reference(xla=False, **settings)
    before = model.theta
    model.update(batch, Progress(1, remaining, 0))
    return model.layout.arrays(model.theta - before)


def test_the_linear_schedule_scales_the_step():
    np.testing.assert_allclose(change(0.25, lrschedule="linear")["vf/b"], 0.25 * change(0.25)["vf/b"], rtol=1e-3)


def test_minibatches_take_several_steps_and_each_trains_the_critic():
    one, four = (change(1, nminibatches=count, max_grad_norm=None) for count in (1, 4))
    for name in ("vf/w", "pi/w"):
        # Four small steps on quarters add up to about four times one step on the whole.
        assert np.linalg.norm(four[name] - 4 * one[name]) < 0.1 * np.linalg.norm(4 * one[name])


def test_more_minibatches_than_steps_are_refused():
    with pytest.raises(ValueError, match=r"nminibatches=6 .*5 steps"):
        a2c.fit("mlp", Drift, nminibatches=6, num_env=1, max_iters=1)
