"""What is PQN's own."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from baselines import pqn
from baselines.common.evaluation import evaluate
from baselines.common.training import fit_variant
from tests.support.probes import Constant, Masked, Recall
from tests.support.tensor_envs import Wander

SMALL = {"preset": "none", "seed": 0, "num_env": 3, "nsteps": 20, "max_iters": 2, "xla": False}


@pytest.mark.parametrize("lam", [0, 0.65])
def test_returns_are_those_of_q_lambda_with_the_greatest_allowed_q(lam):
    class Checking(pqn.Runner):
        def collect(self):
            self.rollout = super().collect()
            return self.rollout

        def run(self, progress):
            batch, rollout, model = super().run(progress), self.rollout, self.model
            q = model.row_function(lambda inputs: model.forward_now(inputs).extras["q"])(batch.inputs)
            greatest = np.where(batch.inputs.action_masks, q, -np.inf).max(axis=1).reshape(3, 20).T
            assert (greatest < q.max(axis=1).reshape(3, 20).T).any() and rollout.dones.any()
            expected = np.zeros((20, 3))
            for step in reversed(range(20)):
                future = rollout.next_values[step]
                if step < 19:
                    mixed = lam * expected[step + 1] + (1 - lam) * greatest[step + 1]
                    future = np.where(rollout.dones[step], future, mixed)
                expected[step] = rollout.rewards[step] + 0.9 * ~rollout.terminated[step] * future
            np.testing.assert_allclose(batch.returns, expected.T.ravel(), rtol=1e-4, atol=1e-5)
            return batch

    fit_variant(pqn.Config, pqn.Model, Checking, "mlp", Masked, SMALL | {"lam": lam, "gamma": 0.9, "lr": 0.05})


def test_it_explores_evenly_with_the_chance_epsilon_and_predicts_greedily():
    actions = []
    watch = type("Watch", (), {"on_step": lambda _, run, step: actions.extend(step.actions)})
    settings = {"exploration_steps": 1, "exploration_final_eps": 0.3, "lr": 0, "nsteps": 1000, "callbacks": [watch]}
    model = pqn.fit("mlp", lambda: Constant(Discrete(3)), **SMALL | settings)
    (best,) = set(model.predict(np.ones((100, 1)))[0])
    first, second = (np.bincount(half) / 3000 for half in np.reshape(actions, (2, -1)))
    assert first == pytest.approx([1 / 3] * 3, abs=0.03) and second == pytest.approx(
        0.1 + 0.7 * np.eye(3)[best], abs=0.03
    )


def test_an_lstm_remembers():
    model = pqn.fit("lstm", Recall, nlstm=16, seed=0, lr=0.01, exploration_steps=5000, total_timesteps=15_000)
    assert evaluate(model, Recall, episodes=20) == [1] * 20


def test_the_compiled_loop_takes_the_same_steps(capsys):
    settings = SMALL | {"max_iters": 5, "exploration_steps": 200, "xla": None, "verbose": 2}
    compiled = pqn.fit("mlp", Wander(Discrete(3)), **settings)
    assert "whole updates in one call" in capsys.readouterr().out
    watch = type("Watch", (), {"on_step": lambda *_: None})
    np.testing.assert_allclose(
        compiled.theta, pqn.fit("mlp", Wander(Discrete(3)), callbacks=[watch], **settings).theta, atol=1e-4
    )
