import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from baselines.common._checkpoints import read_checkpoint, spaces_from_record, spaces_record, write_checkpoint
from baselines.common.spaces import Spaces


@pytest.mark.parametrize(
    "space",
    [
        Box(np.array([-np.inf, 0.1]), np.array([2.0, np.inf]), dtype=np.float64),
        Box(0, 255, (2, 2, 1), np.uint8),
        Box(0, 1, (2,), bool),
        Box(-1, 1, ()),
        Discrete(3, start=-1),
        Discrete(3, dtype=np.int32),
        MultiDiscrete([[2], [3]], np.int32, start=[[1], [-1]]),
        MultiBinary(3),
        MultiBinary((2, 3)),
        Dict([("z", Tuple([Discrete(2), Dict({1: Discrete(3)})])), ("a", Discrete(4))]),
    ],
    ids=str,
)
def test_spaces_survive_a_checkpoint(tmp_path, space):
    write_checkpoint(tmp_path / "file", spaces_record(Spaces(space, Discrete(7))))
    loaded = spaces_from_record(read_checkpoint(tmp_path / "file"))
    assert (loaded.observation, loaded.action) == (space, Discrete(7))
    assert repr(loaded.observation) == repr(space)
