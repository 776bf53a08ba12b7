"""What the agents with a replay share, through `fit`."""

import re

import gymnasium
import numpy as np
import pytest

from baselines import bench, logger
from baselines.common.off_policy._model import ReplayModel
from baselines.common.wrappers._frames import FrameStack
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.probes import Constant, Drift

DEEPQ = UNCOMPILED["deepq"]
each_replaying = each_algorithm(lambda algorithm: algorithm.replays, UNCOMPILED)
each_discrete = each_algorithm(lambda algorithm: algorithm.replays and "Discrete" in algorithm.action_kinds, UNCOMPILED)


@pytest.fixture
def batches(monkeypatch):
    """Every batch that is learned from, with θ and the target before the step."""
    seen, update = [], ReplayModel.update

    def watched(model, batch, rates):
        seen.append((batch, model.theta, model.target_theta))
        return update(model, batch, rates)

    monkeypatch.setattr(ReplayModel, "update", watched)
    return seen


@each_replaying
def test_gradient_steps_and_hard_copies_follow_their_periods(algorithm, batches, capsys):
    periods = {"learning_starts": 8, "train_freq": 4, "gradient_steps": 3, "target_network_update_freq": 16}
    algorithm.briefly(algorithm.factory(Drift), num_env=2, batch_size=5, polyak=None, max_iters=2, **periods)
    assert len(batches) == 3 * (56 - 8) // 4 and {len(batch.actions) for batch, _, _ in batches} == {5}
    copies = [step for step, (_, theta, target) in enumerate(batches) if np.array_equal(theta, target)]
    assert copies == [0, 6, 18, 30]
    assert "no effect with polyak" not in capsys.readouterr().out


@each_replaying
def test_polyak_blends_the_target_after_a_step(algorithm, batches, capsys):
    algorithm.briefly(algorithm.factory(Drift), polyak=0.75, target_network_update_freq=2, max_iters=1)
    assert "target_network_update_freq has no effect with polyak" in capsys.readouterr().out
    (_, _, before), (_, theta, after) = batches[3:5]
    np.testing.assert_allclose(after, 0.75 * before + 0.25 * theta, atol=1e-7)
    assert not np.array_equal(after, before)


@each_replaying
def test_windows_are_n_steps_of_scaled_rewards(algorithm, batches):
    algorithm.briefly(algorithm.factory(Constant, length=4), n_step=3, gamma=0.5, reward_scale=8)
    batch = batches[-1][0]
    assert set(zip(batch.rewards, batch.discounts, strict=True)) == {(14, 0.125), (12, 0.25), (8, 0.5)}


@each_replaying
def test_priorities_favour_surprises_and_weigh_them_down(algorithm, batches):
    class Surprise(Constant):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 50.0 * (self.time == 1), *rest

    def last_batch(**settings):
        algorithm.briefly(algorithm.factory(Surprise, length=None), gamma=0, batch_size=200, **settings)
        return batches[-1][0]

    uniform, prioritized = last_batch(), last_batch(prioritized_replay=True, prioritized_replay_alpha=1)
    assert np.mean(uniform.rewards > 0) < 0.1 and set(uniform.weights) == {1}
    surprising = prioritized.rewards > 0
    assert surprising.mean() > 0.25 and prioritized.weights[surprising].max() < 0.2


@each_discrete
def test_exploit_episodes_are_greedy_stored_and_reported_apart(algorithm, tmp_path, batches):
    class PaysTheAction(Constant):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action), *rest

    frozen = {"lr": 0} | ({"exploration_final_eps": 1} if algorithm is DEEPQ else {"policy_lr": 0})
    settings = {"exploit_freq": 3, "learning_starts": 30, "steps": 100, "max_iters": 3, "log_path": tmp_path}
    model = algorithm.briefly(lambda: PaysTheAction(length=20), **settings | frozen)
    episodes, last = bench.load_results(tmp_path), logger.read_csv(tmp_path / "progress.csv").iloc[-1]
    assert list(np.flatnonzero(episodes["exploit"])) == [4, 7, 10, 13]
    assert last["exploit_eprewmean"] == 20 * model.predict([1.0], deterministic=True)[0]
    assert last["eprewmean"] == pytest.approx(episodes["r"][episodes["exploit"] == 0].mean())
    assert 5 < last["eprewmean"] < 15
    assert np.load(tmp_path / "checkpoints/replay-rank000.npz")["stepped"].sum() == 300


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("off", "save_replay is off"), ("missing", "is missing"), ("cut", "is damaged"), ("foreign", "seed=1, not 0")],
)
def test_without_its_replay_a_resumed_run_refills_first_and_says_so(tmp_path, batches, fault, cause):
    settings = {"learning_starts": 10, "batch_size": 4, "train_freq": 1, "save_replay": fault != "off"}
    DEEPQ.briefly(Drift, log_path=tmp_path / "run", max_iters=1, **settings)
    path = tmp_path / "run/checkpoints/replay-rank000.npz"
    assert path.exists() == (fault != "off")
    if fault == "foreign":
        DEEPQ.briefly(Drift, log_path=tmp_path / "other", max_iters=1, seed=1, **settings)
        (tmp_path / "other/checkpoints" / path.name).replace(path)
    elif fault == "cut":
        path.write_bytes(path.read_bytes()[:-50])
    else:
        path.unlink(missing_ok=True)
    batches.clear()
    DEEPQ.briefly(Drift, log_path=tmp_path / "run", max_iters=2, resume=True, **settings)
    assert len(batches) == 14 - 10
    assert re.search(f"refills for 10 steps .* because .*{cause}", (tmp_path / "run/log.txt").read_text())


def test_a_stack_under_a_frame_skip_is_stored_as_the_agent_saw_it(batches):
    class Counting(Constant):
        def observe(self):
            return np.float32([self.time])

    DEEPQ.briefly(lambda: FrameStack(Counting(length=None), 4), frame_skip=3, max_iters=1)
    assert set(np.diff(batches[-1][0].next_inputs.observations[:, 1:]).flat) == {1}


@pytest.mark.parametrize(("change", "stored"), [(lambda stack: 2 * stack, 1), (lambda stack: stack - stack.max(), 4)])
def test_a_stack_under_a_users_wrapper_is_stored_once_if_it_still_is_a_stack(batches, change, stored):
    class Counting(Constant):
        def observe(self):
            return np.float32([self.time**2])

    class Changed(gymnasium.ObservationWrapper):
        def observation(self, observation):
            seen.add(tuple(changed := change(np.asarray(observation))))
            return changed

    seen, widths = set(), []
    watch = [lambda run: widths.append(run._runner.replay["frames0"].shape[1])]
    DEEPQ.briefly(lambda: Changed(FrameStack(Counting(length=None), 4)), max_iters=1, callbacks=watch)
    drawn = {tuple(row) for batch, _, _ in batches for row in batch.next_inputs.observations}
    assert widths == [stored] and len(drawn) > 5 and drawn <= seen


def test_an_atari_transition_takes_under_8_kb(tmp_path):
    settings = {"buffer_size": 1000, "learning_starts": 1000, "steps": 300, "max_iters": 1, "convs": [(2, 8, 8)]}
    DEEPQ.briefly("BreakoutNoFrameskip-v4", "conv_only", log_path=tmp_path, **settings)
    assert "Replay: 1,000 transitions, 7.1 MB" in (tmp_path / "log.txt").read_text()
    assert (tmp_path / "checkpoints/replay-rank000.npz").stat().st_size < 300 * 8000


@each_discrete
def test_impossible_requests_are_refused_before_any_file(algorithm, tmp_path):
    for env, settings, cause in [
        ("CartPole-v1", {"buffer_size": 10**12}, r"replay of 1,000,000,000,000 transitions .* takes [\d,.]+ GB"),
        ("CartPole-v1", {"buffer_size": 3}, "too small"),
        ("Pendulum-v1", {}, "Discrete actions, not Box.*Use ppo2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            algorithm.briefly(env, log_path=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())
