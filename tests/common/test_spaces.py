import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from numpy.testing import assert_array_equal

from baselines.common.errors import UsageError
from baselines.common.spaces import Spaces


@pytest.mark.parametrize(
    ("space", "row", "expected"),
    [
        (Discrete(3, start=-1), 0, -1),
        (MultiDiscrete([[2], [3]], start=[[5], [-1]]), [1, 2], [[6], [1]]),
        (MultiBinary((2, 1)), [1.0, 0.0], [[1], [0]]),
        (Box(-0.1, 0.1, (2, 1), np.float64), [-5.0, 5.0], [[-0.1], [0.1]]),
        (Box(0, 9, (3,), np.uint8), [-3.0, 1.7, 300.0], [0, 2, 9]),
        (Box(-np.inf, np.inf, ()), [7.0], 7.0),
    ],
)
def test_actions_become_members_of_the_space(space, row, expected):
    actions = Spaces(Discrete(2), space).valid_actions(np.array([row]))
    assert_array_equal(actions, np.array([expected], space.dtype), strict=True)


def test_one_observation_is_told_from_a_batch():
    spaces = Spaces(Dict(b=Box(-1, 1, (2,), np.float64), a=Tuple([Discrete(3)])), Discrete(2))
    batch, single = spaces.as_batch({"a": (2,), "b": [0.5, 0.25]})
    assert single
    assert_array_equal(batch["b"], np.array([[0.5, 0.25]], np.float32), strict=True)
    again, single = spaces.as_batch(batch)
    assert not single
    assert_array_equal(again["a"][0], [2])


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(-1, 1, (2,)), [0, 0, 0], "expected"),
        (Box(-1, 1, (2,)), [0, np.nan], "NaN"),
        (Box(0, 255, (2,), np.uint8), np.array([0.5, 0.1]), "unscaled"),
        (Box(0, 255, (2,), np.uint8), [0, 300], "form of"),
        (Discrete(3, start=1), 0, "outside"),
        (MultiDiscrete([2, 3]), [2, 0], "outside"),
        (Dict(a=Discrete(2)), {"b": 0}, "form of"),
        (Tuple([Discrete(2), Discrete(2)]), ([0, 1], [0]), "expected"),
    ],
)
def test_bad_observations_are_refused(space, observation, message):
    with pytest.raises(UsageError, match=message):
        Spaces(space, Discrete(2)).as_batch(observation)


@pytest.mark.parametrize(
    ("observation", "action"),
    [(Dict(a=Text(3)), Discrete(2)), (Dict(), Discrete(2)), (Discrete(2), Tuple([Text(2)])), (Discrete(2), Dict())],
)
def test_unsupported_spaces_are_refused(observation, action):
    with pytest.raises(UsageError, match="not supported"):
        Spaces(observation, action)


@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([3, 3]), MultiBinary(2), Box(-9, 9, (2,))])
def test_an_environment_gets_its_own_copy_of_the_actions(space):
    spaces = Spaces(Discrete(2), space)
    actions = spaces.flat_actions([space.sample()])
    assert not np.shares_memory(spaces.valid_actions(actions), actions)
