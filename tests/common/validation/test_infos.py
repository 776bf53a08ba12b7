"""A user's keys never change the library's numbers, and whatever is kept is copied."""

import functools

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

from baselines.common.errors import UsageError
from baselines.common.recording import record
from baselines.common.spaces import Spaces
from baselines.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from baselines.common.wrappers import FrameStack, MaxAndSkipEnv, Monitor, RewardScaler
from tests.support.sources import SINGLES, SOURCES, Scripted, play, stepping

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's passive checker

THEIRS = {
    "raw_reward": 100,
    "life_lost": True,
    "episode": 3,
    "terminal_observation": "text",
    "TimeLimit.truncated": False,
    "cost": "high",
    "is_success": "maybe",
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_users_keys_change_no_number(source):
    stepper, transitions = play(source, {"info_keywords": ["sum:raw_reward", "cost"]}, steps=8, info=THEIRS)
    counts = stepper.take_counts()
    expected = 4, 4, {"raw_reward": 400, "cost": "high"}
    assert [(each.score, each.length, each.extras) for each in counts.episodes] == [expected] * 2
    assert counts.totals == (8, 8, 0, False)
    assert [bool(each.timeouts) for each in transitions] == [False, False, False, True] * 2


@pytest.mark.parametrize("cost", ["high", None, {"fuel": 1}, [1, 2]])
def test_a_skip_leaves_them_alone_too(cost):
    make = lambda: RewardScaler(Scripted(info=THEIRS | {"cost": cost}), 10)  # noqa: E731
    with stepping("factory", make, frame_skip=2) as stepper:
        transitions = [stepper.step(np.zeros(1, int)) for _ in range(2)]
    assert (transitions[0].rewards[0], transitions[0].infos[0]) == (
        20,
        transitions[0].infos[0] | THEIRS | {"cost": cost},
    )
    counts = stepper.take_counts()
    assert ([each.score for each in counts.episodes], counts.totals) == ([4], (2, 4, 0, False))


def test_monitors_normalisation_and_recordings_keep_the_raw_score(tmp_path):
    make = lambda: RewardScaler(Scripted(info=THEIRS), 10)  # noqa: E731
    for venv in (VecMonitor(VecNormalize(DummyVecEnv([make]))), DummyVecEnv([lambda: Monitor(make(), None)])):
        venv.reset()
        assert [venv.step([0])[3][0] for _ in range(4)][-1]["episode"]["r"] == 4
    record(make, tmp_path / "data.npz", num_timesteps=4)
    assert np.load(tmp_path / "data.npz")["rewards"].ravel().tolist() == [1] * 4


def test_a_running_total_under_the_name_episode_ends_nothing():
    stepper, _ = play("factory", info={"episode": {"r": 50, "l": 1}})
    assert [(each.score, each.length) for each in stepper.episodes.take()] == [(4, 4)]


@pytest.mark.parametrize("keyword", ["r", "t", " "])
def test_a_monitor_refuses_a_keyword_that_would_replace_its_own(keyword):
    with pytest.raises(UsageError, match="keyword"):
        Monitor(Scripted(), None, info_keywords=[keyword])


class Reusing(Scripted):
    """Has one array for its observation, one for its fuel, and one or a tuple of two for its mask."""

    action_space = MultiDiscrete([2, 3])

    def __init__(self, form="flat"):
        super().__init__(Box(0, 9, (1, 1)))
        self.flat = np.zeros(5, np.int8)
        mask = self.flat if form == "flat" else (self.flat[:2], self.flat[2:])
        self.info = {"fuel": np.zeros(1)}
        if form == "method":
            self.action_masks = lambda: mask
        else:
            self.info["action_mask"] = mask

    def show(self):
        self.usual[:] = self.info["fuel"][:] = self.time
        self.flat[:] = [1, 0, 1, 0, 0] if self.time == 0 else [0, 1, 0, 1, 1]
        return self.usual

    def reset(self, **options):
        super().reset()
        return self.show(), self.info

    def step(self, action):
        *step, _ = super().step(action)
        return self.show(), *step[1:], self.info


@pytest.mark.parametrize("source", [*SINGLES, "gymnasium"])
@pytest.mark.parametrize("form", ["flat", "tuple", "method"])
def test_a_time_out_keeps_its_own_observation_mask_and_info(source, form):
    with stepping(source, functools.partial(Reusing, form), info_keywords=["fuel"]) as stepper:
        transitions = [stepper.step(np.zeros((1, 2), int)) for _ in range(4)]
        assert stepper.action_masks.tolist() == [[1, 0, 1, 0, 0]]
        assert stepper.last_mask(transitions[3].infos[0]).tolist() == [0, 1, 0, 1, 1]
        assert transitions[3].timeouts[0].item() == 4
        assert [each.infos[0]["fuel"].item() for each in transitions] == [1, 2, 3, 4]
        assert stepper.episodes.take()[0].extras == {"fuel": 4}


def test_an_observation_that_gymnasium_has_overwritten_is_refused():
    with pytest.raises(ValueError, match="return copies"), stepping("same step", Reusing) as stepper:
        [stepper.step(np.zeros((1, 2), int)) for _ in range(4)]


def test_a_vectors_own_buffers_are_copied():
    _, transitions = play("own")
    assert [each.dones[0] for each in transitions] == [False, False, False, True]


def test_frames_are_copied_before_they_are_stacked_or_compared():
    stacked = FrameStack(Reusing(), 3)
    stacked.reset()
    assert np.ravel([stacked.step(0)[0] for _ in range(2)]).tolist() == [0, 0, 1, 0, 1, 2]

    class Fading(Reusing):
        def show(self):
            return np.subtract(9, super().show(), out=self.usual)

    skipping = MaxAndSkipEnv(Fading(), 3)
    skipping.reset()
    assert skipping.step(0)[0].item() == 7


FIRST, SECOND = np.int8([1, 0]), np.int8([0, 1, 1])


@pytest.mark.parametrize(
    ("masks", "rows"),
    [((FIRST, SECOND), 1), ([(FIRST, SECOND)] * 2, 2), ((np.stack([FIRST] * 2), np.stack([SECOND] * 2)), 2)],
)
def test_tuple_masks_alone_and_in_batches(masks, rows):
    assert Spaces(Box(0, 1), Reusing.action_space).checked_masks(masks, rows).tolist() == [[1, 0, 0, 1, 1]] * rows


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ((SECOND, FIRST), r"needs 5 entries, flat or as a tuple of arrays with \[2, 3\]"),
        ((FIRST, 0 * SECOND), "allows no action"),
        ([0, -np.inf, 0, 0, -np.inf], "1 for an allowed action"),
        (None, "is None"),
    ],
)
def test_a_mask_that_makes_no_sense_is_named(mask, words):
    class Env(Reusing):
        def action_masks(self):
            return mask if self.time == 2 else self.flat

    with pytest.raises(UsageError, match=words) as caught, stepping("factory", Env, num_env=2) as stepper:
        [stepper.step(np.zeros((2, 2), int)) for _ in range(2)]
    assert "environment 0" in str(caught.value) and "at its step 2" in str(caught.value)
