"""Turn-based games, self-play and matches."""

import functools
import json
import re

import av
import numpy as np
import optree
import pytest

import baselines
from baselines import a2c, ars, check, deepq, evaluate, logger, ppo2, run
from baselines.common._checkpoints import read_checkpoint
from baselines.common.environments import EnvironmentSettings, open_environment
from baselines.common.evaluation import evaluate as scores_of
from baselines.common.policies import Inputs
from baselines.common.self_play import performance_rating
from tests.support.games import Nim, perfect_nim
from tests.support.mpi import run_ranks
from tests.support.teams import Duel, Shifts

TICTACTOE = "pettingzoo.classic.tictactoe_v3"
SMALL = {"seed": 0, "nsteps": 8, "max_iters": 6, "snapshot_interval": 64, "xla": False, "plot_curves": False}


def test_random_play_has_the_known_odds_and_the_loser_is_paid_too():
    games = open_environment(TICTACTOE, EnvironmentSettings(num_env=16), seed=0, cores=1).venv
    games.results, random, rewards = [], np.random.default_rng(0), []
    seen = games.reset()
    while len(games.results) < 4000:
        seen, paid, dones, _ = games.step((seen["action_mask"] * (1 + random.random((16, 9)))).argmax(axis=1))
        assert not paid[~dones].any()
        rewards += paid[dones].tolist()
    assert rewards == [result.outcome for result in games.results]
    first = np.array([each.outcome if each.seat == "player_1" else -each.outcome for each in games.results])
    assert [np.mean(first == each) for each in (1, 0, -1)] == pytest.approx([0.5849, 0.1270, 0.2881], abs=0.025)
    assert np.mean([each.seat == "player_1" for each in games.results]) == pytest.approx(0.5, abs=0.025)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (ppo2, {"nsteps": 32, "total_timesteps": 10_000}),
        (a2c, {"nsteps": 8, "alpha": 0.9, "total_timesteps": 20_000}),
        (deepq, {"total_timesteps": 6000}),
    ],
    ids=["ppo2", "a2c", "deepq"],
)
def test_self_play_finds_the_winning_strategy(algorithm, settings, tmp_path):
    model = algorithm.fit(None, Nim, seed=0, snapshot_interval=1000, log_path=tmp_path, plot_curves=False, **settings)
    assert list(model.predict([4, 5, 7, 8], deterministic=True, action_mask=np.ones((4, 2)))[0]) == [1, 2, 1, 2]
    # Every start is a win for the first seat, and even seeds take that.
    assert scores_of(model, Nim, episodes=6, deterministic=True, opponent=perfect_nim) == [1, -1] * 3
    last = model.history.iloc[-1]
    assert last["random_wins"] + last["random_losses"] == pytest.approx(1) and last["rating"] > 100
    assert last["eprewmean"] > 0.3 > last["pool_wins"] - last["pool_losses"]
    assert last["eprewmean"] > last["pool_eprewmean"]  # which counts the easy games after a random opening too
    best = read_checkpoint(tmp_path / "checkpoints" / "best")["run"]
    assert best["score"] >= max(each["rating"] for each in best["self_play"]["pool"])


def test_among_three_equal_players_the_rating_stays_level():
    game = type("Three", (Nim,), {"possible_agents": ("ann", "bob", "cy")})
    settings = {"lr": 0, "nsteps": 64, "total_timesteps": 6000, "snapshot_interval": 500, "xla": False}
    history = a2c.fit(None, game, seed=0, log_interval=1, **settings).history
    assert history["pool_wins"].iloc[-1] == pytest.approx(1 / 3, abs=0.05)
    assert abs(history["rating"].iloc[-1]) < 60  # by wins alone, each snapshot would lie 120 below the last


def test_ars_refuses_self_play():
    with pytest.raises(ValueError, match="ars cannot learn by self-play"):
        ars.fit(None, Nim, total_timesteps=100)


def test_an_opponent_need_not_show_its_signature():
    class Compiled:
        @property
        def __signature__(self):
            raise ValueError("no signature found")

        def __call__(self, stones, mask):
            return 5

    with pytest.raises(ValueError, match="chose 5 as the opponent"):
        ppo2.fit(None, Nim, max_iters=1, nsteps=8, xla=False, opponent=Compiled())


def test_a_game_that_ends_before_the_learners_first_move_still_counts():
    model = ppo2.fit(None, functools.partial(Nim, [1]), **SMALL)
    assert scores_of(model, functools.partial(Nim, [1]), episodes=4) == [1, -1, 1, -1]


def test_a_game_in_a_single_file_is_named_by_its_function_and_no_checkpoint_imports_it(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_nim.py").write_text("from tests.support.games import Nim as env")
    monkeypatch.syspath_prepend(tmp_path)
    ppo2.fit(None, "my_nim:env", log_path=tmp_path / "run", **SMALL)
    (report,) = evaluate.main([str(tmp_path / "run"), "--env=my_nim:env", "--episodes=4"])
    assert report["match"]["all"]["games"] == 4
    with pytest.raises(SystemExit):
        evaluate.main([str(tmp_path / "run")])
    assert "--env=my_nim:env" in capsys.readouterr().err


def test_a_snapshot_keeps_its_weights_and_its_statistics():
    inputs, kept = (
        Inputs(np.float32([[0.01, 0.3, -0.02, 0.1]] * 99), np.ones((99, 8), np.float32), np.zeros(99, bool)),
        [],
    )
    noise = np.random.default_rng(0).gumbel(size=(99, 2)).astype(np.float32)

    def keep(run):
        kept.append((run.model.snapshot(), run.model.sample_actions(inputs, noise)))

    settings = {"nlstm": 4, "value_network": "shared", "nsteps": 8, "max_iters": 3, "xla": False, "lr": 0.1}
    model = ppo2.fit("lstm", "CartPole-v1", seed=0, callbacks=[keep], **settings)
    for snapshot, (actions, states) in kept:
        np.testing.assert_array_equal(model.acting_as(snapshot)(inputs, noise)[0], actions)
        np.testing.assert_allclose(model.acting_as(snapshot)(inputs, noise)[1], states, atol=1e-5)
    assert np.abs(kept[0][1][1] - kept[-1][1][1]).max() > 0.01


def test_the_rating_is_elos():
    ratings, outcomes = np.full(4000, 300.0), np.tile([1, 1, 1, -1], 1000)
    assert performance_rating(ratings, outcomes) == pytest.approx(300 + 400 * np.log10(3), abs=0.1)
    assert performance_rating(ratings[:9], np.ones(9)) == pytest.approx(300 + 400 * np.log10(19))


def pool_of(folder):
    return read_checkpoint(folder)["run"]["self_play"]["pool"]


def test_a_resume_keeps_the_pool(tmp_path):
    ppo2.fit("lstm", Nim, nlstm=4, log_path=tmp_path, pool_size=7, **SMALL | {"max_iters": 3})
    before = pool_of(tmp_path)
    ppo2.fit(None, Nim, log_path=tmp_path, resume=True, max_iters=7)
    assert len(before) == 3 and len(pool_of(tmp_path)) == 7
    np.testing.assert_equal(optree.tree_leaves(pool_of(tmp_path)[:3]), optree.tree_leaves(before))


def pool_on_a_rank():
    pools = []
    ppo2.fit(None, Nim, pool_size=3, callbacks=[lambda run: pools.append(run._self_play.state())], **SMALL)
    return pools[-1]


@pytest.mark.mpi
def test_the_ranks_pools_agree():
    first, second = run_ranks(2, pool_on_a_rank)
    assert len(first["pool"]) == 3 and len(first["latest"]["pool"]) > 50
    np.testing.assert_equal(first, second)


def test_a_simultaneous_game_uses_the_pool_too():
    model = ppo2.fit(None, lambda: Duel(["red", "blue"]), opponent="self", **SMALL | {"max_iters": 12})
    assert list(model.predict([0, 1], deterministic=True)[0]) == [0, 1]
    assert model.history["pool_draws"].iloc[-1] > 0.3


def test_a_match_from_the_command_line(tmp_path, capsys):
    folder, video = tmp_path / "run", tmp_path / "match.mp4"
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    run.main(["--alg=ppo2", f"--env={TICTACTOE}", f"--log_path={folder}", "--env_kwargs.screen_height=100", *flags])
    assert set(logger.read_csv(folder / "progress.csv")) > {"rating", "random_draws", "pool_wins"}
    capsys.readouterr()
    evaluate.main([str(folder), f"--opponent={folder}", "--episodes=20", "--json"])
    report = json.loads(capsys.readouterr().out)
    match, wins = report["match"], report["returns"].count(1)
    assert [match[seat]["games"] for seat in ("all", "player_1", "player_2")] == [20, 10, 10]
    center, half = (wins + 1.92) / 23.84, 1.96 * np.sqrt(wins * (20 - wins) / 20 + 0.96) / 23.84  # Wilson's
    assert match["all"]["wins_interval"] == pytest.approx([center - half, center + half], abs=1e-3)

    (report,) = evaluate.main([str(folder), "--episodes=1", f"--video={video}"])
    assert "against random, 1 games as player_1: wins" in capsys.readouterr().out
    with av.open(str(video)) as file:  # the empty board, and one frame for each move of either seat
        assert len([*file.decode(video=0)]) - 2 * report["lengths"][0] in (0, 1)

    board = {"observation": np.zeros((3, 3, 2), np.int8), "action_mask": np.eye(9, dtype=np.int8)[7]}
    assert baselines.load(folder).predict(board)[0] == 7


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("observation", r"After step 2 of a game, 'ann' gets an observation that is \[1, 2\]"),
        ("selection", "After step 2 of a game, 'eve' is the agent_selection"),
        ("reward", "After step 2 of a game, 'bob' is followed by the reward nan for 'ann'"),
        ("mask", "After step 2 of a game, 'ann' is to move, but its action mask allows nothing"),
        ("vanishes", "After step 2 of a game, '...' has left the agents"),
        ("unpaid", r"After step \d of a game, '...' gets the reward 0 from last\(\), but `rewards` gave it -1"),
        ("lingers", r"After step \d of a game, '...' is done, but step\(None\) left it"),
    ],
)
def test_a_game_that_breaks_the_protocol_is_named(fault, cause):
    (found,) = check.check(lambda: Nim([7], fault)).faults
    assert re.match(cause, found)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Nim, {"max_episode_steps": 3}, "takes no wrappers"),
        (Nim, {"frame_stack": 2}, "takes no wrappers"),
        (Nim, {"opponent": "random", "pool_size": 3}, "no effect without self-play"),
        (Nim, {"opponent": lambda stones, mask: 5}, "chose 5 as the opponent, which is not an allowed"),
        (Nim, {"opponent": lambda stones: 1}, "called with an observation and an action mask"),
        ("CartPole-v1", {"opponent": "self"}, "needs a PettingZoo game"),
        (Shifts, {"opponent": "self"}, "cannot play both stayer and leaver"),
    ],
)
def test_mistakes_are_named(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        ppo2.fit(None, env, max_iters=1, nsteps=8, xla=False, **settings)
