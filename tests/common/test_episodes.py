import numpy as np
import pytest

from baselines.common._validation import LOST_LIFE, with_raw_reward
from baselines.common.errors import UsageError
from baselines.common.wrappers._episodes import EpisodeCounter


def play(steps, reports=False, keywords=()):
    """The episodes in the (reward, done, info) steps of the second of two environments."""
    counter = EpisodeCounter(2, reports, keywords)
    for number, (reward, done, info) in enumerate(steps, start=1):
        counter.add(number, [9.0, reward], [False, done], [{}, info])
    episodes = counter.take()
    assert counter.take() == []
    return episodes


def test_rewards_are_added_up_for_each_episode():
    episodes = play([(1, False, {}), (2, True, {}), (4, True, {}), (8, False, {})])
    assert [(each.score, each.length, each.env_index, each.step) for each in episodes] == [(3, 2, 1, 2), (4, 1, 1, 3)]


def test_scores_are_raw_and_span_lives():
    (episode,) = play([(1, True, with_raw_reward(LOST_LIFE, 7)), (1, True, with_raw_reward({}, 4))])
    assert (episode.score, episode.length) == (11, 2)


def test_float32_rewards_are_added_in_double_precision():
    assert play([(np.float32(2**24), False, {}), (np.float32(1), True, {})])[0].score == 2**24 + 1


@pytest.mark.parametrize(("report", "length"), [({"r": np.array([50.0]), "l": 8}, 8), ({"r": 50}, 2)])
def test_the_environments_own_report_wins(report, length):
    (episode,) = play([(1, True, {}), (1, True, {"episode": report})], reports=True)
    assert (episode.score, episode.length) == (50, length)


def test_keywords_are_last_or_summed_and_start_afresh():
    last = {"cost": np.array([2]), "level": "b", "is_success": np.True_}
    steps = [(0, False, {"cost": 1, "level": "a"}), (0, True, last), (0, True, {"cost": 5})]
    extras = [episode.extras for episode in play(steps, keywords=["sum:cost", "level"])]
    assert extras == [{"cost": 3, "level": "b", "is_success": 1}, {"cost": 5}]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [(["r"], "r, l or t"), (["a", "sum:a"], "two columns"), (["sum:a"], "cannot be summed")],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(UsageError, match=message):
        play([(0, True, {"a": "text"})], keywords=keywords)
