import csv
import pickle

import numpy as np
from baselines.common.tile_images import tile_images

from baselines.common import vec_env
from baselines.common.atari_wrappers import wrap_deepmind
from baselines.common.vec_env import DummyVecEnv, ShmemVecEnv, VecExtractDictObs, VecMonitor, VecNormalize
from baselines.common.wrappers._episodes import Monitor
from tests.common.test_atari_wrappers import ScriptedGame
from tests.common.vec_env.environments import Counter, Nested


def test_scores_are_raw_above_vec_normalize_and_reach_the_file(tmp_path):
    inner = VecNormalize(DummyVecEnv([lambda: Counter(2), lambda: Counter(3)]))
    with VecMonitor(inner, tmp_path / "all", keep_buf=2, info_keywords=["count"]) as venv:
        venv.reset()
        venv.step([1, 1])
        venv.reset()
        infos = [info for _ in range(4) for info in venv.step([4, 3])[3] if "episode" in info]
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos] == [(8, 2), (9, 3), (8, 2)]
    assert (venv.epcount, list(venv.epret_buf), list(venv.eplen_buf)) == (3, [9, 8], [3, 2])
    rows = csv.DictReader((tmp_path / "all.monitor.csv").read_text().splitlines()[1:])
    assert [(row["r"], row["count"]) for row in rows] == [("8.0", "3"), ("9.0", "4"), ("8.0", "3")]


def test_a_monitor_beneath_keeps_its_whole_games():
    venv = VecMonitor(DummyVecEnv([lambda: wrap_deepmind(Monitor(ScriptedGame(9), None))]), keep_buf=9)
    venv.reset()
    assert sum(venv.step([0])[2][0] for _ in range(8)) == 4
    assert list(venv.epret_buf) == [45, 45]


def test_one_entry_of_a_dict_from_forked_workers():
    whole = DummyVecEnv([Nested])
    with VecExtractDictObs(ShmemVecEnv([Nested], context="fork"), "position") as part:
        for venv in (whole, part):
            venv.seed(0)
        assert part.observation_space.shape == (2,)
        np.testing.assert_equal(part.reset(), whole.reset()["position"])
        endings = [[venv.step([{"push": 0}])[3][0] for venv in (part, whole)] for _ in range(20)]
    ours, theirs = next(pair for pair in endings if pair[0])
    np.testing.assert_equal(ours["terminal_observation"], theirs["terminal_observation"]["position"])


def test_a_lambda_survives_plain_pickle():
    assert pickle.loads(pickle.dumps(vec_env.CloudpickleWrapper(lambda: 7))).x() == 7


def test_tiles_are_at_least_as_tall_as_wide():
    assert tile_images(np.arange(1, 6).reshape(5, 1, 1, 1))[..., 0].tolist() == [[1, 2], [3, 4], [5, 0]]
