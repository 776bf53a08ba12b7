"""DQN's update against NumPy, and its ways of exploring."""

import numpy as np
import pytest
from scipy.special import huber, softmax, xlogy

import baselines
from baselines import deepq, logger
from baselines.common._checkpoints import read_checkpoint
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant, Drift, PixelRecall
from tests.support.replay_batches import ROWS, applied_gradient, numerical_gradient, random_case, target_theta

DEEPQ = UNCOMPILED["deepq"]
PLAIN = {"double_q": False, "dueling": False, "hiddens": [], "td_loss": "mse", "grad_norm_clipping": None}


def q_values(model, theta, observations, noise, frozen):
    weights, config = model.layout.arrays(theta), model.config

    def stream(scope):
        hidden, layers = observations, sorted(name for name in weights if scope in name and name.endswith("weights"))
        for name in layers:
            hidden = hidden @ weights[name] + weights[name.replace("weights", "biases")]
            hidden = hidden if name == layers[-1] else np.maximum(hidden, 0)
        return hidden

    q = stream("action_value")
    q = stream("state_value") + q - q.mean(1, keepdims=True) if config.dueling else q
    if noise is None:
        return q
    still = q_values(model, frozen, observations, None, None)
    size = np.exp(np.clip(observations @ weights["q_func/noise/w"] + weights["q_func/noise/b"], -20, 2))
    return q + 0.5 * np.abs(np.mean(still - still.max(1, keepdims=True), 1, keepdims=True)) * size * noise


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"double_q": True},
        {"dueling": True, "hiddens": [5]},
        {"td_loss": "huber"},
        {"td_clip": 0.5},
        {"temperature": 0.7, "masked": True},
        {"temperature": 0.7, "double_q": True},
        {"output_noise": True, "double_q": True},
        {"grad_norm_clipping": 0.3},
        {"masked": True},
    ],
    ids=str,
)
def test_each_option_gives_the_gradient_of_its_definition(option, monkeypatch):
    model, batch = random_case(deepq, **PLAIN | option)
    config, theta, target = model.config, np.float64(model.theta), np.float64(target_theta(model))
    drawn = model.noise_for_loss(ROWS)
    monkeypatch.setattr(model, "noise_for_loss", lambda rows: drawn)
    noise = drawn if config.output_noise else [None] * 3

    target_q = q_values(model, target, batch.next_inputs.observations, noise[0], target)
    choosing = q_values(model, theta, batch.next_inputs.observations, noise[1], theta) if config.double_q else target_q
    choosing = np.where(batch.next_inputs.action_masks, choosing, -np.inf)
    policy = softmax(choosing / config.temperature, 1) if config.temperature else np.eye(3)[choosing.argmax(1)]
    targets = batch.rewards + batch.discounts * (policy * target_q - config.temperature * xlogy(policy, policy)).sum(1)

    def taken(at):
        return q_values(model, at, batch.inputs.observations, noise[2], theta)[np.arange(ROWS), batch.actions]

    if config.td_clip:
        targets = taken(theta) + np.clip(targets - taken(theta), -config.td_clip, config.td_clip)

    def loss(at):
        return np.mean(batch.weights * huber(1 if config.td_loss == "huber" else np.inf, taken(at) - targets))

    expected = numerical_gradient(loss, theta)
    for part in model.layout.slices.values():
        expected[part] *= min(1, (config.grad_norm_clipping or np.inf) / (np.linalg.norm(expected[part]) + 1e-30))
    errors = model.update(batch, {"lr": np.float32(0.01)})
    np.testing.assert_allclose(errors, np.abs(taken(theta) - targets), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(applied_gradient(model), expected, rtol=1e-3, atol=1e-4)
    assert model.take_statistics()["loss"] == pytest.approx(loss(theta), rel=1e-4)


def actions_by_episode(length=50, **settings):
    """What a model that cannot learn does on one observation, and its greedy action."""
    actions = []

    class Watched(Constant):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    settings = {"lr": 0, "steps": 200, "max_iters": 5, "train_freq": 50, "exploration_fraction": 0} | settings
    model = DEEPQ.briefly(lambda: Watched(length=length), learning_starts=0, **settings)
    return np.reshape(actions, (-1, length)), model.predict([1.0], deterministic=True)[0], model


def test_epsilon_is_the_share_of_random_actions():
    actions, greedy, _ = actions_by_episode(exploration_final_eps=0.4)
    assert np.mean(actions != greedy) == pytest.approx(0.2, abs=0.04)
    actions, greedy, _ = actions_by_episode(exploration_final_eps=0)
    assert (actions == greedy).all()


def test_epsilon_falls_after_the_warm_up(tmp_path):
    settings = {"learning_starts": 30, "exploration_fraction": 0.4, "exploration_final_eps": 0.2, "train_freq": 50}
    DEEPQ.briefly(Drift, steps=10, total_timesteps=100, log_path=tmp_path, **settings)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert list(progress["% time spent exploring"]) == [100, 100, 100, 100, 80, 60, 40, 20, 20, 20]
    assert progress["mean 100 episode reward"].equals(progress["eprewmean"].round(1))


def test_epsilon_waits_for_the_warm_up_under_other_budgets_too(tmp_path):
    settings = {"learning_starts": 30, "exploration_fraction": 0.4, "exploration_final_eps": 0.2, "train_freq": 50}
    DEEPQ.briefly(Drift, steps=10, max_iters=10, log_path=tmp_path, **settings)
    assert list(logger.read_csv(tmp_path / "progress.csv")["% time spent exploring"][2:7]) == [100, 80, 60, 40, 20]


def test_a_temperature_samples_the_softmax():
    actions, _, model = actions_by_episode(exploration_final_eps=0, temperature=0.5)
    assert actions.mean() == pytest.approx(softmax(model.q_values([1.0])[0] / 0.5)[1], abs=0.05)


def test_output_noise_explores_at_each_step():
    actions, greedy, _ = actions_by_episode(exploration_final_eps=0, output_noise=True)
    assert 0 < np.mean(actions != greedy) < 0.05  # the gap is 2√2 deviations of the noise on it


def test_parameter_noise_explores_by_episode_and_grows_until_it_matches_epsilon(tmp_path):
    settings = {"param_noise": True, "train_freq": 1, "exploration_final_eps": 0.1, "log_path": tmp_path}
    actions, greedy, _ = actions_by_episode(length=5, **settings)
    assert (actions == actions[:, :1]).all() and np.mean(actions[-100:] != greedy) > 0.1
    scales = logger.read_csv(tmp_path / "progress.csv")["param_noise_scale"]
    assert scales.iloc[0] > 0.03 and scales.iloc[-1] == pytest.approx(scales.iloc[-2], rel=0.6)


def test_convolutions_and_hidden_sizes_are_settings():
    model = DEEPQ.briefly(PixelRecall, "conv_only", convs=[(3, 6, 6)], hiddens=[7, 5], layer_norm=True, max_iters=1)
    shapes = {name.removeprefix("q_func/"): array.shape for name, array in model.parameters().items()}
    assert shapes["convnet/Conv/weights"] == (6, 6, 1, 3) and shapes["action_value/LayerNorm_1/gamma"] == (5,)
    assert [shapes[f"state_value/fully_connected{end}/weights"] for end in ("", "_1", "_2")] == [
        (108, 7),
        (7, 5),
        (5, 1),
    ]


def test_rows_come_by_episodes_and_the_best_training_score_is_kept(tmp_path):
    class Fading(Constant):
        episodes = 0

        def step(self, action):
            self.episodes += 1
            return self.observe(), -abs(self.episodes - 200.0), True, False, {}

    settings = {"steps": 50, "max_iters": 9, "train_freq": 25, "log_interval": 100, "print_freq": 150}
    settings |= {"checkpoint_freq": 50, "checkpoint_path": tmp_path / "best", "restore_best": True}
    model = DEEPQ.briefly(Fading, log_path=tmp_path / "run", **settings)
    assert list(logger.read_csv(tmp_path / "run/progress.csv")["episodes"]) == [50, 150, 300, 450]
    assert read_checkpoint(tmp_path / "best/model")["score"] == -25
    np.testing.assert_array_equal(model.theta, baselines.load(tmp_path / "best/model").theta)
    assert not np.array_equal(model.theta, baselines.load(tmp_path / "run").theta)
