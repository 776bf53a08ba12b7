"""Hindsight gives the transitions that the environment would have given for another goal."""

import itertools
import types
from unittest import mock

import gymnasium
import numpy as np
import optree
import pytest

from baselines import her, logger
from baselines.common.evaluation import evaluate
from baselines.common.recording import record
from baselines.common.vec_env import VecEnvWrapper, as_vec_env
from tests.support.algorithms import ALGORITHMS, UNCOMPILED, each_algorithm, some
from tests.support.goals import Counting, Reach, drawn_batches
from tests.support.mpi import run_ranks
from tests.support.probes import Drift

TD3 = UNCOMPILED["td3"]
each_continuous = each_algorithm(
    lambda algorithm: algorithm.replays and "Box" in algorithm.action_kinds, some("sac", among=UNCOMPILED)
)


@pytest.fixture
def last_batch(monkeypatch):
    batches = drawn_batches(monkeypatch)

    def train(env_class=Counting, algorithm=TD3, arguments=(), **settings):
        firsts = itertools.count(0, 100)
        usual = {"her": "future", "batch_size": 4000, "gamma": 0.5, "num_env": 2, "train_freq": 28, "num_hidden": 4}
        algorithm.briefly(lambda: env_class(**dict(arguments), first_episode=next(firsts)), **usual | settings)
        return batches[-1]

    return train


def places(batch):
    """Where each window starts and ends, and its goal."""
    start, end = (each.observations for each in (batch.inputs, batch.next_inputs))
    assert np.array_equal(start["desired_goal"], end["desired_goal"])
    found = np.int64([start["observation"], end["observation"], start["desired_goal"]])[..., 0]
    assert (found // 100 == found[0] // 100).all(), "a goal or a window crosses a reset"
    return found[0] // 100, *found % 100


def assert_as_played(batch, steps=1, ends_at_goal=False, length=5, scale=1):
    """Play each window again, by the environment's rules and with its goal."""
    for episode, start, end, goal, reward, discount in set(
        zip(*places(batch), batch.rewards, batch.discounts, strict=True)
    ):
        expected, weight = 0.0, 1.0
        for time in range(start + 1, min(start + steps, length) + 1):
            expected += weight * scale * ((time == goal) - 1 - time / 8)
            weight *= 0.5
            if (ends_at_goal and time == goal) or (time == 5 and episode % 2 == 0):
                weight = 0.0
                break
        assert (reward, discount, end) == (expected, weight, time), (episode, start, goal)


@pytest.mark.parametrize(
    ("strategy", "goals"),
    [
        ("future", lambda start: range(start + 1, 6)),
        ("final", lambda start: [5]),
        ("episode", lambda start: range(1, 6)),
    ],
)
def test_goals_are_uniform_over_the_strategys_states(last_batch, strategy, goals):
    batch = last_batch(her=strategy, replay_k=3)
    episodes, starts, _, drawn = places(batch)
    assert np.mean(drawn == 50) == pytest.approx(1 / 4, abs=0.03)
    assert set(episodes) == {*range(1, 9), *range(101, 109)}  # the ninth of each is still running
    for start in range(5):
        found, counts = np.unique(drawn[(starts == start) & (drawn != 50)], return_counts=True)
        assert list(found) == list(goals(start)) and counts.min() > 0.7 * counts.mean()
    assert_as_played(batch)


@each_continuous
def test_every_reward_of_a_window_is_relabelled(algorithm, last_batch):
    assert_as_played(last_batch(algorithm=algorithm, n_step=3, reward_scale=4, prioritized_replay=True), 3, scale=4)


@pytest.mark.parametrize(("strategy", "sizes"), [("future", [30]), ("episode", range(28, 40, 2))])
def test_no_goal_comes_from_an_overwritten_step(last_batch, strategy, sizes):
    for size in sizes:  # only "episode" looks back, so it meets the ring's end at each step of an episode
        assert_as_played(last_batch(her=strategy, buffer_size=size, batch_size=500, max_iters=2))


class Silent(gymnasium.Env):
    """Counting, without its compute_reward."""

    observation_space, action_space = Counting.observation_space, Counting.action_space
    __init__, reset, observe, step = Counting.__init__, Counting.reset, Counting.observe, Counting.step


class KnowsEndings(Counting):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)  # which would sum over a batch


@pytest.mark.parametrize(
    ("env_class", "goal", "ends", "settings"),
    [
        (KnowsEndings, 50, True, {}),  # before any real success
        (KnowsEndings, 50, True, {"num_workers": 1, "num_env": 1, "batch_size": 100}),
        (Counting, 50, True, {"compute_terminated": lambda achieved, desired, info: (achieved == desired).all(-1)}),
        (Counting, 4, True, {}),  # by what is seen
        (Counting, 4, False, {}),
    ],
)
def test_endings_follow_the_new_goal_and_failures_stay(last_batch, env_class, goal, ends, settings):
    batch = last_batch(env_class, arguments={"goal": goal, "ends_at_goal": ends}, her="episode", n_step=2, **settings)
    assert_as_played(batch, 2, ends, min(5, goal) if ends else 5)


def test_under_a_dense_reward_goals_end_episodes_as_near_as_real_successes_did(last_batch, tmp_path):
    class Near(Counting):
        """It ends one step short of its goal."""

        def step(self, action):
            seen, is_near = super().step(action)[0], self.time == self.goal - 1
            return seen, self.time - self.goal, is_near, False, {"is_success": is_near}

        def compute_reward(self, achieved, desired, info):
            return -abs(achieved - desired).sum(-1)

    # The second run lays the first one's replay out anew, and learns before it has a success of its own.
    taking_over = {"load_path": tmp_path, "num_env": 1, "steps": 1, "train_freq": 1, "max_iters": 1}
    for settings in ({"log_path": tmp_path}, taking_over):
        batch = last_batch(Near, arguments={"goal": 5}, learning_starts=0, **settings)
        episodes, _, ends, goals = places(batch)
        assert episodes.max() > 100
        np.testing.assert_array_equal(batch.discounts == 0, goals - ends <= 1)


def test_a_given_function_takes_batches_and_infos_without_the_stale_success(last_batch):
    def reward(achieved, desired, infos):
        calls.append(np.ravel(infos))
        return (achieved == desired).all(-1) - 1 - np.reshape([info["toll"] for info in calls[-1]], np.shape(infos))

    calls = []
    assert_as_played(last_batch(Silent, compute_reward=reward))
    assert max(map(len, calls)) > 3000 and {key for info in calls[-1] for key in info} == {"toll", "note"}


@pytest.mark.parametrize(
    "tolls", [lambda infos: np.array([info["toll"] for info in infos]), lambda infos: [i.get("toll") for i in infos]]
)
def test_a_function_that_takes_only_batches_works(last_batch, tolls):
    assert_as_played(
        last_batch(
            compute_reward=lambda achieved, goals, infos: -1 - np.array(tolls(infos)) + (achieved == goals).all(1)
        )
    )


def test_a_function_that_is_right_for_a_batch_only_until_a_goal_is_met_is_called_by_row(last_batch):
    def reward(achieved, desired, info):
        toll = np.reshape([each["toll"] for each in np.ravel(info)], np.shape(info))
        return (np.linalg.norm(achieved - desired) < 0.05) - 1 - toll

    assert_as_played(last_batch(compute_reward=reward))


class Wordy(Counting):
    """Its toll is spread over text, a dict, a long array and a list, which it goes on to change in place."""

    def step(self, action):
        *results, info = super().step(action)
        self.parts = getattr(self, "parts", {"list": [], "array": np.zeros(100)})
        self.parts["list"][:], self.parts["array"][99] = [info["toll"] / 2], info["toll"] / 4
        return *results, {"text": str(info["toll"] / 4), "parts": self.parts, "handle": len}

    def compute_reward(self, achieved, desired, info):
        toll = float(info["text"]) + info["parts"]["list"][0] + info["parts"]["array"][99]
        return super().compute_reward(achieved, desired, {"toll": toll})


def test_the_function_gets_the_whole_info_also_after_a_resume(last_batch, tmp_path):
    for updates in (1, 2):
        assert_as_played(last_batch(Wordy, batch_size=500, log_path=tmp_path, resume=True, max_iters=updates))


class Restless(Counting):
    """Moves its goal whenever it is asked about one that is met, as some mazes do."""

    def __init__(self, **options):
        super().__init__(**options)
        self.task = types.SimpleNamespace(moves=[], random=np.random.default_rng(0))

    def step(self, action):
        assert self.goal == 50 and not self.task.moves
        assert self.task.random.bit_generator.state == np.random.default_rng(0).bit_generator.state
        return super().step(action)

    def compute_terminated(self, achieved, desired, info):
        if np.array_equal(achieved, desired):
            self.goal = self.task.random.integers(9)
            self.task.moves.append(self.goal)
        return False


@pytest.mark.parametrize("workers", [0, 1])
def test_made_up_goals_never_touch_the_live_environment(last_batch, workers):
    assert_as_played(last_batch(Restless, num_workers=workers, num_env=1, batch_size=50))


class Bonus(Counting):
    def step(self, action):
        seen, reward, *others = super().step(action)
        return seen, reward + 10 * (self.time == self.goal), *others


def test_rounding_across_a_threshold_and_a_goal_that_has_just_moved_are_no_disagreement():
    class Edgy(Reach):
        def step(self, action):
            if self.np_random.random() < 0.5:
                self.position = self.goal + np.array([0.1 + self.np_random.choice([-1e-9, 1e-9]), 0, 0, 0])
            else:
                self.goal = self.position.copy()
            return super().step(np.zeros(4))

    assert TD3.briefly(Edgy, her="future", max_episode_steps=8).gradient_steps


def test_a_file_of_record_is_relabelled_with_its_infos_and_endings(last_batch, tmp_path):
    record(lambda: Counting(first_episode=500), tmp_path / "data.npz", num_timesteps=20)
    batch = last_batch(demonstrations=tmp_path / "data.npz", n_step=2)
    assert {501, 502, 503, 504} < set(places(batch)[0])
    assert_as_played(batch, 2)


def test_equal_scores_bring_no_warning(capsys):
    TD3.briefly(Counting, her="future", steps=60, verbose=1)
    assert "nothing to learn from" not in "".join(capsys.readouterr())


def test_a_saved_replay_whose_rewards_the_function_no_longer_gives_is_refused(tmp_path):
    TD3.briefly(Counting, her="future", log_path=tmp_path, max_iters=1)
    with (
        mock.patch.object(Counting, "step", side_effect=AssertionError),
        mock.patch.object(Counting, "compute_reward", lambda *arguments: 7.0),
        pytest.raises(ValueError, match="compute_reward gives 7"),
    ):
        TD3.briefly(Counting, her="future", log_path=tmp_path, max_iters=2, resume=True)


def test_learning_waits_for_a_finished_episode():
    steps = []
    watch = [lambda run: steps.append(run.model.gradient_steps)]
    TD3.briefly(Counting, her="future", steps=1, max_iters=6, learning_starts=0, train_freq=1, callbacks=watch)
    assert steps == [0, 0, 0, 0, 1, 2]


class WithoutLastObservations(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return *self.venv.step_wait()[:3], [{}]


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (lambda: Drift(TD3.action_space), {}, "lacks observation, achieved_goal, desired_goal"),
        (
            lambda: gymnasium.wrappers.FilterObservation(Reach(), ["observation", "desired_goal"]),
            {},
            "lacks achieved_goal",
        ),
        (Silent, {}, "give the setting compute_reward"),
        (Counting, {"compute_reward": lambda achieved, desired, info: [0, 0]}, "10 numbers for 5 goals"),
        (lambda: Bonus(4, ends_at_goal=True), {}, "gives -0.5 for a step that was paid 9.5"),
        (Counting, {"compute_reward": lambda achieved, desired, info: info["is_success"]}, "belong to the real goal"),
        (Reach, {"buffer_size": 20}, "Raise buffer_size, or set max_episode_steps"),
        (Counting, {"her": None, "compute_reward": "math:hypot"}, "no effect without her"),
        (WithoutLastObservations(as_vec_env(gymnasium.vector.SyncVectorEnv([Counting]))), {}, "terminal_observation"),
    ],
)
def test_what_cannot_work_is_named(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        TD3.briefly(env, **{"her": "future"} | settings)


def test_a_resumed_run_has_its_goals_and_infos_back(tmp_path):
    class Alike(Counting):
        def reset(self, **options):
            self.episode = 0
            return super().reset()

    def train(folder, updates):
        settings = {"her": "episode", "steps": 12, "resume": True, "log_path": tmp_path / folder, "max_iters": updates}
        return optree.tree_leaves(TD3.briefly(lambda: Alike(4, ends_at_goal=True), **settings).state()["model"])

    train("parts", 2)
    np.testing.assert_equal(train("parts", 4), train("whole", 4))


def on_ranks():
    from baselines.common._machine import launcher_rank

    settings = {"her": "future", "learning_starts": 0, "train_freq": 1, "max_iters": 1}
    model = TD3.briefly(lambda: Counting([2, 50][launcher_rank()], ends_at_goal=True), **settings)
    original = her.fit(
        None, "Reach-v0", num_env=1 + launcher_rank(), num_hidden=4, gradient_steps=2, max_iters=3, xla=False
    )
    with pytest.raises(ValueError, match=r"train_freq differs among the ranks: \[1, 2\]"):
        TD3.briefly(Counting, train_freq=1 + launcher_rank())
    return model.theta, model.gradient_steps, original.theta, original.gradient_steps


def test_ranks_wait_for_each_others_first_episode():
    first, second = run_ranks(2, on_ranks)
    np.testing.assert_equal(first, second)
    assert (first[1], first[3]) == (10, 6)


def test_it_finds_goals_that_the_same_agent_misses_without_it(tmp_path):
    def score(**settings):
        small = {"num_hidden": 64, "batch_size": 128, "gamma": 0.8, "lr": 3e-3, "policy_lr": 3e-3, "polyak": 0.95}
        usual = {"seed": 0, "noise_type": "normal_0.2", "total_timesteps": 6000, "plot_curves": False}
        model = ALGORITHMS["td3"].module.fit("mlp", "Reach-v0", log_path=tmp_path, **small | usual | settings)
        return np.mean(np.array(evaluate(model, "Reach-v0", episodes=50, seed=100)) > -8)

    assert score() < 0.1 and score(her="future") > 0.9
    assert logger.read_csv(tmp_path / "progress.csv")["is_success"].iloc[-1] > 0.1
