"""ACER's equations against slow ones in NumPy, and its segments against the steps that were taken."""

import tracemalloc

import joblib
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.optimize import minimize
from scipy.special import softmax

from baselines import acer, logger
from baselines.acer.acer import SegmentReplay, learn
from baselines.acer.model import retrace
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.training import Progress, Training
from tests.support.probes import Drift

T, N, ACTIONS = 5, 2, 3


def random_batch(random):
    discounts = np.float32(0.9 * (random.random((T, N)) > 0.25))
    discounts[-1] = 0
    behaviour = np.float32(softmax(2 * random.normal(size=(T, N, ACTIONS)), axis=-1))
    states = Inputs(np.arange(T * N).reshape(T, N))
    actions, rewards = np.int32(random.integers(ACTIONS, size=(T, N))), np.float32(3 * random.normal(size=(T, N)))
    return acer.Batch(states, actions, rewards, discounts, behaviour)


def slow_retrace(batch, q, values, ratios):
    """Q + Σ γᵏ·(Π c)·δ, the forward sum of Munos et al. (2016), equation 3."""
    errors, targets = batch.rewards + batch.discounts * np.roll(values, -1, axis=0) - q, q.copy()
    for start, env in np.ndindex(T, N):
        for step in range(start, T):
            traces = np.minimum(1, ratios[start + 1 : step + 1, env])
            targets[start, env] += np.prod(batch.discounts[start:step, env] * traces) * errors[step, env]
    return targets


@pytest.mark.parametrize("seed", range(3))
def test_retrace_is_the_forward_sum(seed):
    random = np.random.default_rng(seed)
    batch, (q, values, ratios) = random_batch(random), np.float32(random.exponential(size=(3, T, N)))
    np.testing.assert_allclose(retrace(batch, q, values, ratios), slow_retrace(batch, q, values, ratios), atol=1e-5)


@pytest.mark.parametrize(("trust_region", "xla"), [(True, True), (False, False)])
def test_a_step_on_a_table_is_that_of_the_paper(trust_region, xla):
    """With one state for each row, a weight's gradient is that row's. A solver finds the step within the region."""
    random, c, delta = np.random.default_rng(0), 1.5, 0.1
    settings = {
        "c": c,
        "delta": delta,
        "max_grad_norm": None,
        "rprop_alpha": 1,
        "lr": 1,
        "ent_coef": 0.1,
        "alpha": 0.75,
    }
    config = acer.Config(network=lambda x: x, trust_region=trust_region, xla=xla, **settings)
    model, batch = acer.Model(Spaces(Discrete(T * N), Discrete(ACTIONS)), config), random_batch(random)
    theta, average = np.float32(random.normal(size=(2, model.layout.size)))
    model.theta = theta
    model.parts["average"].restore(average)

    def table(vector, name):
        weights = model.layout.arrays(vector)
        return np.float64(weights[f"{name}/w"] + weights[f"{name}/b"]).reshape(T, N, ACTIONS)

    pi, q, taken = softmax(table(theta, "pi"), axis=-1), table(theta, "q"), np.eye(ACTIONS)[batch.actions]
    values, ratios, q_taken = (pi * q).sum(-1), pi / batch.behaviour, (q * taken).sum(-1)
    targets = slow_retrace(batch, q_taken, values, (ratios * taken).sum(-1))
    g = taken * np.minimum(c, ratios) * (targets - values)[..., None] / pi
    g += np.maximum(0, 1 - c / ratios) * (q - values[..., None]) - 0.1 * (np.log(pi) + 1)
    k = -softmax(table(average, "pi"), axis=-1) / pi
    assert 0 < ((k * g).sum(-1) > delta).mean() < 1 and 0 < (ratios > c).mean() < 1
    for row in np.ndindex(T, N) if trust_region else ():
        bound = {"type": "ineq", "fun": lambda z, k=k[row]: delta - k @ z}
        g[row] = minimize(lambda z, g=g[row]: np.sum((z - g) ** 2), g[row], constraints=bound, tol=1e-12).x
    of_logits = pi * (g - (pi * g).sum(-1, keepdims=True)) / (T * N)
    of_q = 0.5 * taken * (targets - q_taken)[..., None] / (T * N)

    columns = model.update(batch, Progress(1, 1.0, 0))
    step = model.layout.arrays(model.theta - theta)
    np.testing.assert_allclose(step["pi/w"], of_logits.reshape(-1, ACTIONS), atol=2e-4)
    np.testing.assert_allclose(step["q/w"], of_q.reshape(-1, ACTIONS), atol=2e-4)
    np.testing.assert_allclose(model.parts["average"].state(), 0.75 * average + 0.25 * model.theta, atol=1e-6)
    assert columns["loss_q"] == pytest.approx(0.5 * np.mean((targets - q_taken) ** 2), rel=1e-3)
    assert columns["norm_grads_q"] == pytest.approx(np.linalg.norm([*step["q/w"], step["q/b"]]), rel=1e-3)


@pytest.mark.parametrize(("network", "stack"), [("mlp", 3), ("lstm", 1)])
def test_segments_follow_time_through_a_replay_that_wraps(network, stack):
    class Counting(Drift):
        """Shows its steps so far, and pays that. Episodes end by a time limit and by themselves in turn."""

        steps = 0

        def observe(self):
            return np.float32([self.steps, self.time, 0]) / 100

        def step(self, action):
            self.steps += 1
            observation, _, _, ends, _ = super().step(action)
            return observation, self.steps, ends and self.steps % 2 == 0, ends and self.steps % 2 == 1, {}

    settings = {"nsteps": 6, "num_env": 2, "buffer_size": 40, "replay_start": 12, "max_iters": 12, "gamma": 0.5}
    settings |= {"seed": 0, "frame_stack": stack, "xla": False, "preset": "none"}
    with Training(acer.Config, network, Counting, settings) as run:
        model = acer.Model(run.spaces, run.config)
        runner, counts = acer.Runner(run.stepper, model), []
        model.evaluate = lambda inputs: (1000 * inputs.observations[:, -2], None)  # ten times the episode's clock
        for progress in run.updates(model, runner):
            batches = list(runner.run(progress))
            counts.append(len(batches) - 1)
            assert np.rint(100 * batches[0].inputs.observations[-1, 0, -3]) == 6 * progress.update - 1
            for batch in batches:
                steps = np.rint(100 * batch.inputs.observations[..., -3]) + 1
                assert (np.diff(steps, axis=0) == 1).all()
                is_cut = (steps % 7 == 0) | (np.arange(6) == 5)[:, None]
                future = is_cut * (steps % 14 != 0) * 10 * ((steps - 1) % 7 + 1)
                np.testing.assert_allclose(batch.rewards, steps + 0.5 * future, atol=1e-3)
                np.testing.assert_array_equal(batch.discounts, 0.5 * ~is_cut)
                through_time = model.engine.function(lambda *given: model._through_time(*given)[0])
                if batch is batches[-1] and progress.update == 12:  # θ has not moved
                    np.testing.assert_allclose(through_time(model.theta, batch.inputs), batch.behaviour, atol=1e-6)
    assert counts[0] == 0 and 2 < np.mean(counts[1:]) < 6


def test_segments_are_drawn_evenly_and_without_a_pass_over_the_replay():
    replay, random = SegmentReplay(Spaces(Discrete(2), Discrete(2)), 10**6, 1, {}), np.random.default_rng(0)
    replay["stepped"][:], replay._used, replay._heads = np.arange(replay.size) % 7 > 0, replay.size, [700]
    tracemalloc.start()
    starts = [replay.random_segments(5, 18, random)[0, 0] for _ in range(1000)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < replay.size / 4
    np.testing.assert_allclose(np.histogram(starts, 4, (0, replay.size))[0], 250, rtol=0.2)


def test_learn_takes_the_originals_call_and_the_names_in_its_checkpoints(tmp_path):
    with logger.scoped_configure(tmp_path, ["csv"]):
        model = learn("mlp", Drift(), 0, 5, 20, replay_start=5, log_interval=1, value_network="copy", xla=False)
    assert list(logger.read_csv(tmp_path / "progress.csv")["total_timesteps"]) == [5, 10, 15, 20]
    saved = {f"acer_model/{name}:0": array for name, array in model.parameters().items()}
    assert {"acer_model/q/w:0", "acer_model/pi/b:0", "acer_model/pi/mlp_fc0/w:0"} <= saved.keys()
    for slot in ("ExponentialMovingAverage", "RMSProp", "RMSProp_1"):
        saved |= {f"acer_model/{name}/{slot}:0": array + 1 for name, array in model.parameters().items()}
    joblib.dump(saved, tmp_path / "model")
    np.testing.assert_array_equal(
        learn("mlp", Drift(), total_timesteps=0, load_path=tmp_path / "model").theta, model.theta
    )
