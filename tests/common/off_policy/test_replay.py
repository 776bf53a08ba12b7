"""The replay against a plain list of what happened."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.common._files import open_archive
from baselines.common.off_policy._replay import Column, Priorities, Replay
from baselines.common.off_policy._replay_files import read_replay, write_replay
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces


def play(replay, num_envs, stack, steps, random, changes=0.0, first_number=1):
    """Fill the replay, and return each environment's list of steps. Every frame and action is a new number.

    `changes` is the chance that a wrapper above the stack replaces its oldest frame.
    """
    numbers = iter(range(first_number, 10**6))

    def first():
        return [next(numbers) * (random.random() < 0.5) for _ in range(stack - 1)] + [next(numbers)]

    def inputs(observations):
        observations = np.float32(observations)
        return Inputs(observations, action_masks=observations[..., -1:] % 2 == [0, 1])

    now, lists = [first() for _ in range(num_envs)], [[] for _ in range(num_envs)]
    replay.start(inputs(now))
    for _ in range(steps):
        endings = random.choice(["", "terminated", "timeout"], num_envs, p=[0.7, 0.15, 0.15])
        for index, ending in enumerate(endings):
            following = [*now[index][1:], next(numbers)]
            if random.random() < changes:
                following[0] = next(numbers)
            step = {"action": next(numbers), "reward": random.normal(), "ending": ending}
            lists[index].append(step | {"observation": now[index], "next": following})
            now[index] = first() if ending else following
        last = [each[-1] for each in lists]
        timeouts = {index: inputs(step["next"]) for index, step in enumerate(last) if step["ending"] == "timeout"}
        actions, rewards = (np.array([step[name] for step in last]) for name in ("action", "reward"))
        replay.add({"actions": actions, "rewards": rewards}, endings != "", timeouts, inputs(now))
        if random.random() < 0.05:  # as on a resume
            for each in lists:
                each[-1]["ending"] = each[-1]["ending"] or "timeout"
            now = [first() for _ in range(num_envs)]
            replay.start(inputs(now))
    return lists


def naive_window(steps, n, gamma):
    total = 0.0
    for count, step in enumerate(steps[:n]):
        total += gamma**count * step["reward"]
        if step["ending"]:
            break
    return total, 0.0 if step["ending"] == "terminated" else gamma ** (count + 1), step["next"]


def empty(size, num_envs=1, stack=1, **options):
    spaces, columns = (
        Spaces(Box(0, np.inf, (stack,)), Discrete(2)),
        {"actions": Column((), int), "rewards": Column((), "f")},
    )
    return Replay(spaces, size, num_envs, columns, stack=stack, masks=2, **options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 5), st.integers(1, 90), st.booleans(), st.integers(0, 999))
def test_every_window_that_can_be_drawn_is_what_happened(num_envs, stack, n, steps, prioritized, seed):
    random, options = np.random.default_rng(seed), {"alpha": 0.6} if prioritized else {}
    played, replay = (empty(20 * num_envs, num_envs, stack, **options) for _ in range(2))
    lists = play(played, num_envs, stack, steps, random, changes=0.03 * (seed % 2))
    with tempfile.TemporaryDirectory() as folder:
        write_replay(path := Path(folder, "replay.npz"), played, {"steps": steps})
        read_replay(path, replay)
    slots = np.unique(replay.draw(3000, 1.0, random)[0])
    assert len(slots) == len(replay) == len(played)
    np.testing.assert_array_equal(np.unique(played.draw(3000, 1.0, random)[0]), slots)
    assert {each[-1]["action"] for each in lists} <= true_actions(replay, lists, n, random)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.integers(1, 60), st.integers(1, 3), st.integers(0, 99)
)
def test_other_environments_and_ranks_take_over_what_happened(before, after, stack, steps, ranks, seed):
    random, is_roomy, found = np.random.default_rng(seed), seed % 4 > 0, []
    options = {"alpha": 0.6} if seed % 3 else {}
    for rank in range(ranks):
        source = empty(30 * before, before, stack)
        replay = empty((150 if is_roomy else 20) * after, after, stack, **options)
        lists = play(source, before, stack, steps, np.random.default_rng(seed), changes=0.03 * (seed % 2))
        held = set(source["actions"][source["stepped"]])
        replay.take_over(source, 1, rank, ranks)
        lists += play(replay, after, stack, 3, random, first_number=10**5)
        found += [action for action in true_actions(replay, lists, 1, random) if action < 10**5]
    assert len(found) == len(set(found))
    assert set(found) == held if is_roomy else set(found) <= held


def true_actions(replay, lists, n, random):
    """Check every window that can be drawn against the lists, and return their actions."""
    futures = {step["action"]: each[start:] for each in lists for start, step in enumerate(each)}
    slots = np.unique(replay.draw(5000, 1.0, random)[0])
    batch = replay.windows(slots, np.ones(len(slots)), n, 0.9)
    for row, action in enumerate(batch.actions):
        reward, discount, following = naive_window(futures[action], n, 0.9)
        assert list(batch.inputs.observations[row]) == futures[action][0]["observation"]
        assert (batch.rewards[row], batch.discounts[row]) == pytest.approx((reward, discount), abs=1e-5)
        if discount:
            assert list(batch.next_inputs.observations[row]) == following
            assert list(batch.next_inputs.action_masks[row]) == [following[-1] % 2 == 0, following[-1] % 2 == 1]
    return set(batch.actions)


def test_whole_observations_saved_without_their_size_are_read_where_a_stack_is_now_expected(tmp_path):
    random, whole, expecting = np.random.default_rng(0), empty(20, stack=3), empty(20, stack=3)
    whole._allocate(stack=1)
    play(whole, 1, 3, 50, random)
    np.savez(tmp_path / "replay.npz", **whole.rows(), heads=whole._heads, episode_is_new=whole._episode_is_new)
    with open_archive(tmp_path / "replay.npz", "a replay") as saved:
        expecting.restore(saved)
    slots, weights = whole.draw(100, 1.0, random)
    np.testing.assert_equal(
        tuple(expecting.windows(slots, weights, 3, 0.9)), tuple(whole.windows(slots, weights, 3, 0.9))
    )


def test_it_holds_the_newest_transitions_and_draws_them_evenly():
    replay, random = empty(10), np.random.default_rng(0)
    now = Inputs(np.zeros((1, 1), np.float32), action_masks=np.ones((1, 2), bool))
    replay.start(now)
    for step in range(25):
        replay.add({"actions": [step], "rewards": [0]}, np.array([step % 3 == 0]), {}, now)
    actions, counts = np.unique(replay.windows(*replay.draw(20_000, 1, random), 1, 1).actions, return_counts=True)
    assert list(actions) == list(range(15, 25))
    np.testing.assert_allclose(counts, 2000, rtol=0.08)


@pytest.mark.parametrize("size", [5, 33, 2000])
def test_priorities_give_the_papers_probabilities_and_weights(size):
    random, tree = np.random.default_rng(0), Priorities(size, alpha=0.6)
    slots = random.choice(size, 5, replace=False)
    tree.update(slots, np.array([0.1, 1, 4, 9, 20]))
    tree.remove(slots[4])
    tree.admit(slots[1])
    masses = np.array([0.1, 20, 4, 9]) ** 0.6
    drawn, weights = tree.draw(10_000, 0.5, random)
    probabilities = masses / masses.sum()
    np.testing.assert_allclose([np.mean(drawn == slot) for slot in slots], [*probabilities, 0], atol=2e-4)
    expected = (4 * probabilities) ** -0.5
    np.testing.assert_allclose([weights[drawn == slot][0] for slot in slots[:4]], expected / expected.max(), rtol=1e-6)


def test_reading_a_replay_takes_no_second_copy_of_it(tmp_path):
    def new():
        return Replay(Spaces(Box(0, 255, (100_000,), np.uint8), Discrete(2)), 400, 1, {})

    played, inputs = new(), Inputs(np.ones((1, 100_000), np.uint8))
    played.start(inputs)
    for _ in range(400):
        played.add({}, np.zeros(1, bool), {}, inputs)
    write_replay(tmp_path / "replay.npz", played, {"steps": 400})
    tracemalloc.start()
    try:
        read_replay(tmp_path / "replay.npz", replay := new())
        assert tracemalloc.get_traced_memory()[1] < 1.2 * replay.nbytes
    finally:
        tracemalloc.stop()
    assert len(replay) == 400 and replay["frames0"].all()
