import csv
import json

import gymnasium
import pytest

from baselines.bench import Monitor, ResultsWriter, load_results
from baselines.common.errors import UsageError
from baselines.common.vec_env import SubprocVecEnv
from baselines.common.wrappers import RewardScaler


def rows(path):
    with path.open(newline="") as file:
        file.readline()
        return list(csv.reader(file))


def test_monitor_reports_and_writes_the_raw_score(tmp_path):
    inner = RewardScaler(gymnasium.make("CartPole-v1", max_episode_steps=3), 10)
    env = Monitor(inner, tmp_path / "0.0", reset_keywords=["low"], info_keywords=["raw_reward", "absent"])
    env.reset(seed=0, options={"low": -0.01})
    infos = [env.step(0)[4] for _ in range(3)]
    assert ["episode" in info for info in infos] == [False, False, True]
    assert (env.get_episode_rewards(), env.get_episode_lengths(), env.get_total_steps()) == ([3.0], [3], 3)
    comment, table = (tmp_path / "0.0.monitor.csv").read_bytes().decode().split("\n", 1)
    assert json.loads(comment[1:]) == {"t_start": env.tstart, "env_id": "CartPole-v1"}
    assert table == f"r,l,t,low,raw_reward,absent\r\n3.0,3,{infos[-1]['episode']['t']},-0.01,1.0,\r\n"
    env.close()


def test_monitor_refuses_calls_out_of_order():
    env = Monitor(gymnasium.make("CartPole-v1"), None)
    with pytest.raises(UsageError, match="Call reset"):
        env.step(0)
    env.reset()
    with pytest.raises(UsageError, match="allow_early_resets"):
        env.reset()


@pytest.mark.filterwarnings("ignore:The last row")
@pytest.mark.parametrize("torn", ["", "7.0,1", "7.0,1,2.0,cu", '7.0,1,2.0,"cut\n'])
def test_appending_keeps_one_header_and_drops_a_torn_row(tmp_path, torn):
    first = ResultsWriter(tmp_path, {"t_start": 5.0}, ["note"])
    first.write_row({"r": 1.0, "l": 2, "t": 0.5, "note": 'a,"b"\nc'})
    first.close()
    with first.path.open("a") as file:
        file.write(torn)
    second = ResultsWriter(tmp_path, {"t_start": 9.0}, ["late"], append=True)
    second.write_row({"r": 3.0, "l": 4, "t": 1.5, "late": 1})
    second.close()
    assert second.t_start == 5.0
    assert rows(tmp_path / "monitor.csv") == [
        ["r", "l", "t", "note", "late"],
        ["1.0", "2", "0.5", 'a,"b"\nc', ""],
        ["3.0", "4", "1.5", "", "1"],
    ]


def test_appending_to_nothing_starts_a_file(tmp_path):
    writer = ResultsWriter(tmp_path / "new" / "0.0", {"t_start": 9.0}, append=True)
    writer.close()
    assert (tmp_path / "new" / "0.0.monitor.csv").read_bytes() == b'# {"t_start": 9.0} \nr,l,t\r\n'


@pytest.mark.filterwarnings("ignore:The last row")
@pytest.mark.parametrize("header", ["", "#mine", {"t_start": 5.0}])
def test_appending_after_a_cut_at_any_byte(tmp_path, header):
    first = ResultsWriter(tmp_path, header)
    first.write_row({"r": 1, "l": 2, "t": 3})
    first.close()
    whole, last = first.path.read_bytes(), b"40,50,60"
    for end in range(len(last) + 1):
        first.path.write_bytes(whole + last[:end])
        second = ResultsWriter(tmp_path, header, append=True)
        second.write_row({"r": 7, "l": 8, "t": 9})
        second.close()
        assert first.path.read_bytes() == whole + b"7,8,9\r\n"


def play_three(env):
    for _ in range(3):
        env.reset()
        env.step(0)


def one_step(path, **options):
    return Monitor(gymnasium.make("CartPole-v1", max_episode_steps=1), path, **options)


def test_two_writers_on_one_path_keep_all_episodes(tmp_path):
    first = one_step(tmp_path)
    play_three(first)
    with pytest.warns(UserWarning, match="other-1.monitor.csv"):
        second = one_step(tmp_path)
    play_three(second)
    play_three(first)
    assert list(load_results(tmp_path)["index"]) == [0, 1, 2, 0, 1, 2, 3, 4, 5]  # in order of time
    first.close(), second.close()
    one_step(tmp_path).close()
    assert load_results(tmp_path).empty


@pytest.mark.filterwarnings("ignore:Another monitor")
def test_workers_on_one_path_keep_all_episodes(tmp_path):
    with SubprocVecEnv([lambda: one_step(tmp_path)] * 4, context="fork") as venv:
        venv.reset()
        for _ in range(3):
            venv.step([0] * 4)
    assert len(load_results(tmp_path)) == 12


@pytest.mark.filterwarnings("ignore:.*read as text")
@pytest.mark.parametrize("name", ["# hits", "a;b;c;d;e;f", "a\tb\tc\td\te", 'a,"b"\n', " x ", "index"])
@pytest.mark.parametrize("values", [(1.5, 2.5), (5, "5%")])
def test_no_keyword_breaks_a_file(tmp_path, name, values):
    for value in values:
        writer = ResultsWriter(tmp_path, {"t_start": 1.0}, [name], append=True)
        writer.write_row({"r": 1.5, "l": 2, "t": 0.5, name: value})
        writer.close()
    table = load_results(tmp_path)
    assert (list(table["r"]), list(map(str, table[name.strip()]))) == ([1.5, 1.5], list(map(str, values)))
