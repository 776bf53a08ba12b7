"""What is unambiguous is converted, and the rest is refused by part, value, environment and step."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.recording import record
from baselines.common.vec_env import DummyVecEnv
from tests.support.sources import SINGLES, SOURCES, VECTORS, Scripted, play, stepping
from tests.support.teams import Shifts

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's passive checker

BYTES = Box(0, 255, (2,), np.uint8)
NESTED = Dict(place=Tuple([Discrete(5), BYTES]), speed=Box(0, 1, (1,)))
MISFITS = [
    (Discrete(5), 7, "holds 7"),
    (Discrete(5, start=1), 0, "holds 0"),
    (Discrete(5), 1.5, "holds 1.5"),
    (MultiDiscrete([2, 3]), [2, 2], r"holds 2 in its entry \[0\]"),
    (MultiBinary(2), [0, 2], r"holds 2.0 in its entry \[1\]"),
    (BYTES, np.array([1, 0.7]), r"holds 0.7 in its entry \[1\]"),
    (BYTES, [300, 0], "holds 300"),
    (BYTES, [-1, 0], "holds -1"),
    (BYTES, [np.nan, 0], "holds nan"),
    (Box(0, 9, (3,)), 5.0, r"is \[?5.0\]?"),
    (Box(0, 9, (2, 3)), np.ones(3), r"1\.0?, 1\.0?\]"),
    (Box(0, 9, (3,)), None, "None"),
    (Box(0, 9, (3,)), "abc", "abc"),
]


@pytest.mark.parametrize("source", SINGLES + VECTORS)
@pytest.mark.parametrize(("space", "value", "words"), MISFITS)
def test_a_value_that_the_space_cannot_hold_is_named(source, space, value, words):
    for step in (2, 4):  # within an episode, and as the last observation of a time-out
        if value is None and step == 4 and source in VECTORS:
            continue  # a VecEnv need not give that one
        with pytest.raises(UsageError, match=f"^The observation from .*{words}.* at its step {step}\\. .*Make obs"):
            play(source, space=space, at=step, observation=value)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"place": (7, [0, 0]), "speed": 0}, r"observation\['place'\]\[0\] from environment 0 holds 7"),
        ({"place": (0, [0, 0.5]), "speed": 0}, r"observation\['place'\]\[1\] from environment 0 holds 0.5"),
        ({"place": (0, [0, 0], 0), "speed": 0}, r"Its space has the parts \[0, 1\]"),
        ({"place": (0, [0, 0])}, r"is {'place': .* at its step 2. Its space has the parts \['place', 'sp"),
        ({"place": (0, [0, 0]), "speed": np.nan}, r"observation\['speed'\] from environment 0 holds nan"),
    ],
)
def test_the_part_is_named(value, words):
    with pytest.raises((UsageError, NotFiniteError), match=words):
        play("id", space=NESTED, at=2, observation=value)


def test_the_environment_is_named_from_a_worker_too():
    class Third(Scripted):
        def reset(self, *, seed=None, options=None):
            self.at = 2 if seed == 2 else 0
            return super().reset()

    make = functools.partial(Third, BYTES, observation=[0.7, 0])
    for workers in (0, 2):
        with (
            pytest.raises(UsageError, match=r"environment 2 holds 0.7 in its entry \[0\] at its step 2"),
            stepping("factory", make, num_env=3, num_workers=workers) as stepper,
        ):
            [stepper.step(np.zeros(3, int)) for _ in range(2)]


@pytest.mark.parametrize("source", ["factory", "own", "duck"])
def test_nothing_casts_first(source, tmp_path):
    script = {"space": BYTES, "at": 2, "observation": np.array([1, 0.7])}
    with pytest.raises(UsageError, match=r"holds 0\.7"):
        play(source, {"frame_stack": 2}, **script)
    with pytest.raises(UsageError, match=r"holds 0\.7 .* at its step 2"):
        record(SOURCES[source](functools.partial(Scripted, **script))[0], tmp_path / "data.npz", num_timesteps=3)


@pytest.mark.parametrize("source", ["factory", *VECTORS])
@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (Box(0, 9, (3,)), [-5, 1e4, 0.5], [-5, 1e4, 0.5]),
        (Box(0, 9, (3,)), np.ones((3, 1)), [1, 1, 1]),
        (Box(0, 9, (1,)), 5, [5]),
        (BYTES, [3.0, 255.0], [3, 255]),
        (Discrete(5), np.array([4.0]), 4),
        (MultiBinary(2), [True, False], [1, 0]),
    ],
)
def test_an_unambiguous_observation_passes(source, space, value, expected):
    stepper, _ = play(source, steps=1, space=space, observation=value)
    assert stepper.observations.tolist() == [expected]


@pytest.mark.parametrize("value", [5, None])
def test_what_follows_a_true_end_need_not_be_a_state(value):
    stepper, _ = play("factory", space=Discrete(5), at=2, observation=value, terminated=True)
    assert [episode.score for episode in stepper.episodes.take()] == [2, 2]


@pytest.mark.parametrize("source", SINGLES + VECTORS)
@pytest.mark.parametrize("reward", [np.array([2.0]), np.array([[2]]), [2], np.array(2.0), np.int8(2)])
def test_a_reward_of_one_entry_is_a_number(source, reward):
    stepper, _ = play(source, reward=reward, terminated=np.array([False]))
    assert [episode.score for episode in stepper.episodes.take()] == [8]


HALF_PORTED = [
    ({"whole": (np.ones(3, np.float32), 1.0, False, {})}, r"Return \(observation, reward, terminated"),
    ({"whole": None}, r"Return \(observation, reward, terminated, truncated, info\)"),
    ({"info": None}, "dict"),
    ({"reward": np.array([1.0, 2.0])}, r"The reward .* is \[1.0, 2.0\], of shape \(2,\).*Return one number"),
    ({"reward": None}, "The reward .* is None"),
    ({"terminated": np.array([False, True])}, "The flag terminated .* Return a bool"),
]


@pytest.mark.parametrize("source", ["factory", "object", "scaled", "dummy"])
@pytest.mark.parametrize(("script", "words"), HALF_PORTED)
@pytest.mark.parametrize("step", [1, 3])
def test_a_half_ported_step_is_named(source, script, words, step):
    with pytest.raises(UsageError, match=words) as caught:
        play(source, at=step, **script)
    assert "environment 0" in str(caught.value) and f"at its step {step}." in str(caught.value)


@pytest.mark.parametrize(("script", "words"), HALF_PORTED)
def test_a_half_ported_step_is_named_under_a_skip(script, words):
    with pytest.raises(UsageError, match=words):
        play("factory", {"frame_skip": 2}, at=3, **script)


@pytest.mark.parametrize(("script", "words"), HALF_PORTED[2:5])
@pytest.mark.parametrize("source", VECTORS)
def test_a_users_vector_is_held_to_the_same_rules(source, script, words):
    with pytest.raises(UsageError, match=words):
        play(source, at=3, **script)


@pytest.mark.parametrize("source", ["factory", "id", "object", "dummy"])
@pytest.mark.parametrize("result", [np.zeros(2), (np.zeros(2), None)])
def test_a_reset_without_info_is_named(source, result):
    old = type("Old", (Scripted,), {"reset": lambda self, **_: result})
    with pytest.raises(UsageError, match=r"reset\(\) of environment 0"), stepping(source, old):
        pass


def test_a_users_wrapper_may_repair_what_its_environment_gives():
    class Weighted(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation % 5, reward @ [1, 10], *rest

    make = lambda: Weighted(Scripted(Discrete(5), observation=7, reward=np.array([1, 2])))  # noqa: E731
    venv = DummyVecEnv([make])
    venv.reset()
    assert [part.tolist() for part in venv.step([0])[:2]] == [[2], [21]]


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (0, "x", r"observation\['stayer'\]\['observation'\] from environment 0 is 'x'"),
        (1, np.ones(2), "The reward from environment 0"),
        (2, [True, False], r"terminations\['stayer'\]"),
    ],
)
def test_a_team_is_held_to_the_same_rules(place, value, words):
    class Faulty(Shifts):
        def step(self, actions):
            result = super().step(actions)
            result[place]["stayer"] = value
            return result

    actions = {"stayer": np.zeros(1, int), "leaver": np.zeros(1, int), "joiner": np.zeros((1, 2))}
    with pytest.raises(UsageError, match=f"{words}.* at its step 1"), stepping("factory", Faulty) as stepper:
        stepper.step(actions)
