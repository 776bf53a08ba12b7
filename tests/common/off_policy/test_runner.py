"""What the agents with a replay share, through `fit`."""

import itertools
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from baselines import bench, deepq, logger, sac
from baselines.common.off_policy._model import ReplayModel
from baselines.common.off_policy._replay_files import read_replay
from baselines.common.training import fit_variant
from baselines.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from baselines.common.wrappers._atari import FrameStack
from tests.support import goals
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.mpi import run_ranks
from tests.support.probes import Constant, Drift
from tests.support.replay_batches import target_theta

DEEPQ = UNCOMPILED["deepq"]
FILE = "checkpoints/replay-rank000.npz"
each_replaying = each_algorithm(lambda algorithm: algorithm.replays, some("deepq", "sac", among=UNCOMPILED))
each_discrete = each_algorithm(
    lambda algorithm: algorithm.replays and "Discrete" in algorithm.action_kinds, some("deepq", among=UNCOMPILED)
)


@pytest.fixture
def batches(monkeypatch):
    """Every batch that is learned from, with θ and the target before the step."""
    seen, update = [], ReplayModel.update

    def watched(model, batch, rates):
        seen.append((batch, model.theta, target_theta(model)))
        return update(model, batch, rates)

    monkeypatch.setattr(ReplayModel, "update", watched)
    return seen


@each_replaying
def test_gradient_steps_and_hard_copies_follow_their_periods(algorithm, batches):
    periods = {"learning_starts": 8, "train_freq": 4, "gradient_steps": 3, "target_network_update_freq": 16}
    algorithm.briefly(algorithm.factory(Drift), num_env=2, batch_size=5, polyak=None, max_iters=2, **periods)
    assert len(batches) == 3 * (56 - 8) // 4 and {len(batch.actions) for batch, _, _ in batches} == {5}
    copies = [step for step, (_, theta, target) in enumerate(batches) if np.array_equal(theta, target)]
    assert copies == [0, 6, 18, 30]


@each_replaying
def test_polyak_blends_the_target_after_a_step(algorithm, batches):
    algorithm.briefly(algorithm.factory(Drift), polyak=0.75, max_iters=1)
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


@pytest.mark.parametrize("save_replay", [False, True])
def test_without_its_replay_a_resumed_run_refills_it_first(tmp_path, batches, save_replay):
    settings = {"learning_starts": 10, "train_freq": 1, "save_replay": save_replay, "log_path": tmp_path}
    DEEPQ.briefly(Drift, max_iters=1, **settings)
    assert (tmp_path / FILE).exists() == save_replay
    (tmp_path / FILE).unlink(missing_ok=True)
    batches.clear()
    DEEPQ.briefly(Drift, max_iters=2, resume=True, **settings)
    assert len(batches) == 14 - 10


@pytest.mark.parametrize(("fault", "cause"), [("cut", "is damaged"), ("foreign", "seed=1, not 0")])
def test_a_replay_that_a_resume_cannot_use_is_not_overwritten(tmp_path, fault, cause):
    DEEPQ.briefly(Drift, log_path=tmp_path / "run", max_iters=1)
    DEEPQ.briefly(Drift, log_path=tmp_path / "other", max_iters=1, seed=1)
    content = (tmp_path / "other" / FILE).read_bytes()[: -50 if fault == "cut" else None]
    (tmp_path / "run" / FILE).write_bytes(content)
    with pytest.raises(ValueError, match=f"{cause}.*move the replay's files away"):
        DEEPQ.briefly(Drift, log_path=tmp_path / "run", max_iters=2, resume=True)
    assert (tmp_path / "run" / FILE).read_bytes() == content


def stored(folder, column="stepped"):
    """A column of each rank's saved replay, at its steps."""
    files = [np.load(path) for path in sorted(folder.glob("checkpoints/replay-rank???.npz"))]
    return [file[column][file["stepped"]] for file in files]


def go_on(folder, updates):
    DEEPQ.briefly(Drift, log_path=folder, max_iters=updates, resume=True, prioritized_replay=True)


def test_a_resume_on_another_number_of_ranks_takes_the_replays_over(tmp_path):
    go_on(tmp_path, 2)
    (first,) = stored(tmp_path, "rewards")
    run_ranks(2, go_on, tmp_path, 3)
    shared = stored(tmp_path, "rewards")
    assert sum(map(len, shared)) == 28 + 2 * 14 and min(map(len, shared)) > 24 and {*first} < {*np.concatenate(shared)}
    go_on(tmp_path, 4)
    joined = stored(tmp_path, "rewards")[0]
    assert len(joined) == 56 + 14 and {*np.concatenate(shared)} < {*joined}


@pytest.mark.parametrize("name", ["deepq", "acer"])
def test_load_path_brings_the_replay_of_a_run_on_the_same_task(name, tmp_path):
    algorithm, numbers = UNCOMPILED[name], itertools.count()
    algorithm.briefly(algorithm.factory(Drift), log_path=tmp_path / "first", max_iters=2)

    def taken_over(env=None, load_path=tmp_path / "first", **settings):
        folder, env = tmp_path / str(next(numbers)), env or algorithm.factory(Drift)
        algorithm.briefly(env, load_path=load_path, log_path=folder, max_iters=1, **settings)
        return len(stored(folder)[0]) - 14 * settings.get("num_env", 1)

    assert taken_over() == taken_over(num_env=2) == 28
    if algorithm is DEEPQ:
        assert taken_over(prioritized_replay=True, buffer_size=100) == 28
        assert taken_over(load_path=tmp_path / "first/checkpoints/latest") == 0
        assert taken_over(reward_scale=2) == taken_over(algorithm.factory(Drift, length=3)) == 0
        assert taken_over(wrappers=[lambda env: gymnasium.wrappers.ClipReward(env, 0, 1)]) == 0


def test_a_replay_that_learn_filled_inside_vec_normalize_is_not_taken_over(tmp_path):
    first, second = (VecMonitor(venv) for venv in (VecNormalize(DummyVecEnv([Drift])), DummyVecEnv([Drift])))
    deepq.learn(first, "mlp", total_timesteps=20, log_path=tmp_path / "first", hiddens=[8], xla=False)
    DEEPQ.briefly(second, load_path=tmp_path / "first", wrappers=[], log_path=tmp_path / "second", max_iters=1)
    assert len(stored(tmp_path / "second")[0]) == 14


def test_goals_stay_within_their_episodes_when_other_environments_take_the_replay_over(tmp_path, batches):
    settings = {"her": "episode", "replay_k": 100, "batch_size": 2000, "num_hidden": 4, "train_freq": 28}
    UNCOMPILED["td3"].briefly(lambda: goals.Counting(first_episode=50), log_path=tmp_path, max_iters=2, **settings)
    UNCOMPILED["td3"].briefly(lambda: goals.Counting(), load_path=tmp_path, num_env=4, max_iters=1, **settings)
    seen = batches[-1][0].inputs.observations
    replaced = seen["desired_goal"] % 100 != 50
    assert len({*seen["observation"][seen["observation"] > 5000]}) == 25  # of the five whole episodes
    np.testing.assert_array_equal(seen["desired_goal"][replaced] // 100, seen["observation"][replaced] // 100)


@each_algorithm(lambda algorithm: algorithm.name in ("deepq", "td3"), UNCOMPILED)
def test_a_policy_from_load_path_acts_from_the_first_step_and_learns_once_it_has_data(algorithm, tmp_path, batches):
    env, played = algorithm.factory(Constant), []
    greedy = {"exploration_final_eps": 0} if algorithm is DEEPQ else {"noise_type": "none", "random_eps": 0}
    model = algorithm.briefly(env, log_path=tmp_path / "first", **greedy)
    frozen = greedy | {"lr": 0, "learning_starts": 20} | ({} if algorithm is DEEPQ else {"policy_lr": 0})
    watch = SimpleNamespace(on_step=lambda run, transition: played.append(transition.actions[0]))
    for load_path, gradient_steps in ((model, 11), (tmp_path / "first", 21)):
        batches.clear()
        algorithm.briefly(env, load_path=load_path, callbacks=[watch], **frozen)
        assert len(batches) == gradient_steps
    np.testing.assert_allclose(played, [model.predict([1.0], deterministic=True)[0]] * 84, atol=1e-6)


def test_learn_explores_afresh_after_load_path_as_the_original_did(tmp_path):
    DEEPQ.briefly(Constant, save_path=tmp_path / "model", preset="none", hiddens=[8])
    options = {"load_path": tmp_path / "model", "hiddens": [8], "xla": False, "log_interval": 1}
    model = deepq.learn(Constant(), "mlp", total_timesteps=200, learning_starts=50, exploration_fraction=1, **options)
    assert model.history["epsilon"].iloc[0] == 1


def test_the_warm_up_ends_halfway_through_a_budget_of_episodes(batches):
    DEEPQ.briefly(lambda: Constant(length=7), max_episodes=8, learning_starts=1000)
    assert len(batches) == 28 // 2


@pytest.mark.parametrize("name", ["sac", "acer"])
@pytest.mark.parametrize(
    ("wrapped", "remedy"),
    [
        (lambda env: gymnasium.wrappers.NormalizeReward(env()), "normalize_rewards=True"),
        (lambda env: gymnasium.wrappers.NormalizeObservation(env()), "normalize_observations=True"),
        (lambda env: VecNormalize(DummyVecEnv([env])), "normalize_observations=True and normalize_rewards=True"),
    ],
)
def test_wrappers_that_normalise_are_refused_in_front_of_a_replay(name, wrapped, remedy):
    with pytest.raises(ValueError, match=f"Remove it, and set {remedy}"):
        UNCOMPILED[name].briefly(wrapped(UNCOMPILED[name].factory(Drift)))


@pytest.mark.parametrize(("name", "options"), [("deepq", {"prioritized_replay": True, "frame_stack": 2}), ("acer", {})])
def test_the_files_hold_the_whole_replay_at_each_checkpoint(name, options, tmp_path):
    """Which is all that a kill leaves. The ring wraps several times."""
    counts, module = [], UNCOMPILED[name].module

    class Reading(module.Runner):
        def save_files(self, folder, whole):
            super().save_files(folder, False)
            if self.steps:
                read_replay(tmp_path / FILE, read := self.make_replay())
                np.testing.assert_equal(read.state() | read.rows(), self.replay.state() | self.replay.rows())
                counts.append(len(list(folder.glob("replay*"))))

    settings = UNCOMPILED[name].batch(5, 2) | options | {"buffer_size": 120 if name == "acer" else 400}
    settings |= {"log_path": tmp_path, "save_interval": 1, "max_iters": 70, "num_env": 2, "xla": False, "verbose": 0}
    fit_variant(module.Config, module.Model, Reading, "mlp", Drift, settings | {"plot_curves": False})
    assert counts.count(1) > 2 and max(counts) > 3


def test_the_bytes_of_frequent_checkpoints_grow_linearly(tmp_path, monkeypatch):
    sizes, savez = [], np.savez
    monkeypatch.setattr(np, "savez", lambda file, **arrays: (savez(file, **arrays), sizes.append(file.tell())))
    settings = {"steps": 200, "save_interval": 1, "buffer_size": 10**5, "train_freq": 2000, "max_iters": 30}
    DEEPQ.briefly(Drift, log_path=tmp_path, **settings)
    assert len(sizes) == 30 and sum(sizes) < 5 * (tmp_path / FILE).stat().st_size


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
    settings = {"buffer_size": 1000, "learning_starts": 296, "steps": 300, "max_iters": 1, "convs": [(2, 8, 8)]}
    DEEPQ.briefly("BreakoutNoFrameskip-v4", "conv_only", log_path=tmp_path, **settings)
    assert "Replay: 1,000 transitions, 7.1 MB" in (tmp_path / "log.txt").read_text()
    assert (tmp_path / "checkpoints/replay-rank000.npz").stat().st_size < 300 * 8000


@each_discrete
def test_impossible_requests_are_refused_before_any_file(algorithm, tmp_path):
    for env, settings, cause in [
        ("CartPole-v1", {"buffer_size": 10**12}, r"replay of 1,000,000,000,000 transitions takes [\d,.]+ GB"),
        ("CartPole-v1", {"buffer_size": 3}, "too small"),
        ("Pendulum-v1", {}, "Discrete actions, not Box.*Use ppo2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            algorithm.briefly(env, log_path=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


class _Shortens(Constant):
    def reset(self, **options):
        self.episodes = getattr(self, "episodes", 0) + 1
        self.length -= self.episodes == 30
        return super().reset(**options)


@pytest.mark.parametrize(
    ("kind", "terminated", "expected"),
    [(Constant, True, [False, True]), (Constant, False, [False]), (_Shortens, True, [False, True, False])],
)
def test_rewards_are_centred_only_while_all_episodes_terminate_after_as_many_steps(
    monkeypatch, kind, terminated, expected
):
    batches = goals.drawn_batches(monkeypatch)
    settings = {"normalize_rewards": True, "center_rewards": True, "learning_starts": 10, "block_steps": 20}
    DEEPQ.briefly(lambda: kind(terminated=terminated, truncated=not terminated), total_timesteps=200, **settings)
    are_zero = (not batch.rewards.any() for batch in batches)  # every reward is 1, and so is their mean
    assert [is_zero for is_zero, _ in itertools.groupby(are_zero)] == expected


def test_rewards_are_not_centred_beside_demonstrations_that_end_sooner(monkeypatch):
    batches = goals.drawn_batches(monkeypatch)
    shown = {
        "observations": np.ones((2, 1)),
        "actions": np.zeros(2, int),
        "rewards": np.ones(2),
        "terminated": [False, True],
    }
    settings = {"normalize_rewards": True, "center_rewards": True, "learning_starts": 10, "block_steps": 20}
    DEEPQ.briefly(
        lambda: Constant(terminated=True, truncated=False), total_timesteps=100, demonstrations=shown, **settings
    )
    assert batches and all(batch.rewards.all() for batch in batches)


def test_a_resumed_run_centres_its_rewards_from_the_first_batch(monkeypatch, tmp_path):
    settings = {"normalize_rewards": True, "center_rewards": True, "learning_starts": 10, "block_steps": 20}
    settings |= {"log_path": tmp_path, "resume": True}
    for steps in (100, 120):
        batches = goals.drawn_batches(monkeypatch)
        DEEPQ.briefly(lambda: Constant(terminated=True, truncated=False), total_timesteps=steps, **settings)
    assert batches and not any(batch.rewards.any() for batch in batches)


def test_the_general_preset_sizes_only_an_mlp_and_bounds_the_spell_of_exploring():
    def config(algorithm, network, env, **settings):
        with algorithm.fit(network, env, preset="general", callbacks=[_Stop], **settings) as model:
            return model.config

    for network in (None, "mlp"):
        assert config(sac, network, "Pendulum-v1").network_kwargs["num_hidden"] == 128
    assert config(sac, None, "Pendulum-v1", num_hidden=32).network_kwargs["num_hidden"] == 32
    assert config(deepq, None, "PongNoFrameskip-v4", num_env=1, buffer_size=100).network == "cnn"
    assert config(deepq, None, "CartPole-v1").exploration_fraction == 0.01
    assert config(deepq, None, "CartPole-v1", total_timesteps=20_000).exploration_fraction == 0.2
    assert config(deepq, None, "CartPole-v1", exploration_fraction=0.5).exploration_fraction == 0.5


class _Stop:
    def on_start(self, run):
        return True
