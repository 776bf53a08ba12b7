"""Every source gives the same demonstrations, and what does not suit the environment is refused."""

import itertools
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from baselines import bc, gail_ppo2, run
from baselines import record as record_command
from baselines.common.demonstrations import read_demonstrations
from baselines.common.recording import record
from baselines.common.spaces import Spaces
from baselines.common.training import fit_variant
from tests.algorithms.test_masks import MaskedInObservation
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.probes import Constant, Drift, Masked, NestedIdentity

MINARI = Path(__file__).parents[1] / "data" / "minari"
SPACES = Spaces(Box(-9, 9, (2,)), Box(-1, 1, (1,)))
SEEN, TAKEN = np.arange(10.0).reshape(5, 2) / 2, np.float32([[0.1], [0.2], [0.3], [0.4], [0.5]])
ENDS = {"terminations": [0, 1, 0, 0, 0], "truncations": [0, 0, 0, 0, 1]}


def ragged(*episodes):
    return np.fromiter(episodes, object)


def everything(shown):
    return shown.inputs(np.arange(len(shown))).observations


SOURCES = {
    "record's": {"obs": SEEN[:, None], "actions": TAKEN[:, None]}
    | {"terminated": np.c_[ENDS["terminations"]], "truncated": np.c_[ENDS["truncations"]]},
    "the original's": {"obs": ragged(SEEN[:2], SEEN[2:]), "acs": ragged(TAKEN[:2], TAKEN[2:]), "ep_rets": [0, 0]},
    "in a row": {"observations": SEEN, "actions": TAKEN[:, 0]} | ENDS,
    "D4RL's": {"observations": SEEN, "actions": TAKEN, "infos/qpos": SEEN}
    | {"terminals": ENDS["terminations"], "timeouts": ENDS["truncations"]},
    "Stable-Baselines'": {"obs": SEEN, "actions": TAKEN, "episode_starts": [1, 0, 1, 0, 0], "episode_returns": [0, 0]},
    "Stable-Baselines', from a VecEnv": {"obs": SEEN, "actions": TAKEN}
    | {"episode_starts": ragged(True, *np.bool_([[0], [1], [0], [0]]))},
    "numbered": {"observations": SEEN, "actions": TAKEN, "episode": list("bbaaa"), "terminal": ENDS["terminations"]},
}


@pytest.mark.parametrize("save", [None, np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", SOURCES)
def test_each_form_gives_the_same_steps(form, save, tmp_path):
    if save:
        save(tmp_path / "data.npz", **SOURCES[form])
    shown = read_demonstrations(tmp_path / "data.npz" if save else SOURCES[form], SPACES)
    assert (list(shown.starts), list(shown.terminated)) == ([0, 2, 5], ENDS["terminations"])
    np.testing.assert_array_equal(shown.actions, TAKEN)
    np.testing.assert_array_equal(shown.inputs(np.array([4, 0, 4, 2])).observations, SEEN[[4, 0, 4, 2]])
    episodes = [{"observations": list(SEEN[:2]), "actions": TAKEN[:2], "terminations": [0, 1]}]
    episodes.append({"observations": SEEN[2:].tolist(), "actions": TAKEN[2:].tolist()})
    assert shown.checksum == read_demonstrations(episodes, SPACES).checksum
    assert shown.checksum != read_demonstrations(episodes[::-1], SPACES).checksum


def test_a_table_is_read_by_position_whatever_its_index():
    columns = {"observations": list(SEEN), "actions": TAKEN[:, 0], "time": range(5)} | ENDS
    table = pd.DataFrame(columns).iloc[[3, 0, 4, 2, 1]].reset_index(drop=True).sort_values("time").drop(columns="time")
    expected = read_demonstrations(SOURCES["in a row"], SPACES).checksum
    for source in (table, dict(table), dict(table) | {"observations": pd.DataFrame(SEEN, table.index, ["x", "y"])}):
        assert read_demonstrations(source, SPACES).checksum == expected
    cues = pd.Series([2, 0, 1]).sort_values()
    shown = read_demonstrations({"observations": cues, "actions": cues}, Spaces(Discrete(3), Discrete(3)))
    assert list(everything(shown)) == list(shown.actions) == [0, 1, 2]


def test_next_observations_give_the_outcomes_and_show_where_steps_do_not_follow_each_other():
    following = np.array([SEEN[1], [7, 7], SEEN[3], SEEN[4], [8, 8]])
    shown = read_demonstrations({"observations": SEEN, "actions": TAKEN, "next_observations": following}, SPACES)
    assert list(shown.starts) == [0, 2, 5] and not shown.terminated.any()
    assert [shown.last_observation(number).tolist() for number in (0, 1)] == [[[7, 7]], [[8, 8]]]


@pytest.mark.parametrize(
    ("lengths", "ended"),
    [([50, 50, 52], [0, 0, 0]), ([20, 50, 50], [1, 0, 0]), ([20, 30], [1, 1]), ([20, 30, 30], [1, 0, 0]), ([9], [0])],
)
def test_the_time_limit_tells_how_the_originals_episodes_ended(lengths, ended, capsys):
    arrays = {"obs": [np.zeros((each, 4)) for each in lengths], "acs": [np.zeros(each) for each in lengths]}
    bc.fit(None, "CartPole-v1", demonstrations=arrays, max_episode_steps=50, total_timesteps=0, xla=False, verbose=1)
    assert f"; {sum(ended)} ended by themselves" in capsys.readouterr().out


def write_minari(folder, observations, space, episodes=1, env_id=None):
    """In the layout of Minari's HDF5 files."""
    metadata = {"observation_space": json.dumps(space), "env_spec": json.dumps({"id": env_id})}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    steps = dict.fromkeys(("actions", "rewards", "terminations", "truncations"), np.zeros(len(observations) - 1))
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        for number in range(episodes):
            for name, array in (steps | {"observations": observations}).items():
                file.create_dataset(f"episode_{number}/{name}", data=array, chunks=True)


def test_data_that_names_another_task_is_refused_and_its_file_holds_no_secret(tmp_path):
    gymnasium.register("Other-v0", lambda api_key=None: gymnasium.make("CartPole-v1").unwrapped)
    record("Other-v0", tmp_path / "other.npz", num_timesteps=5, env_kwargs={"api_key": "hunter2"})
    assert b"hunter2" not in (tmp_path / "other.npz").read_bytes()
    write_minari(tmp_path, np.zeros((3, 4)), {"type": "Box", "shape": [4]}, env_id="Other-v3")
    settings = {"total_timesteps": 0, "xla": False}
    for source in (tmp_path / "other.npz", tmp_path):
        bc.fit(None, "Other-v0", demonstrations=source, **settings)
        with pytest.raises(ValueError, match=r"recorded in Other-v., and this is CartPole-v1"):
            bc.fit(None, "CartPole-v1", demonstrations=source, **settings)
    bc.fit(None, "CartPole-v1", demonstrations=dict(np.load(tmp_path / "other.npz")), **settings)


def test_what_a_wrapper_normalised_while_it_was_recorded_is_not_taken_for_raw(tmp_path):
    spaces = Spaces(Drift.observation_space, Discrete(3))
    record(Drift, tmp_path / "a.npz", num_timesteps=5, wrappers=[gymnasium.wrappers.NormalizeReward])
    assert read_demonstrations(tmp_path / "a.npz", spaces).rewards is None
    record(Drift, tmp_path / "b.npz", num_timesteps=5, wrappers=[gymnasium.wrappers.NormalizeObservation])
    with pytest.raises(ValueError, match="observations that a wrapper had normalised"):
        read_demonstrations(tmp_path / "b.npz", spaces)


def test_minaris_arrays_are_not_left_open_with_their_caches(tmp_path):
    write_minari(tmp_path, np.zeros((3, 2)), {"type": "Box", "shape": [2]}, episodes=4)
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET)
    shown = read_demonstrations(tmp_path, SPACES)
    assert len(everything(shown)) == 8 and h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET) == before


def test_gail_refuses_images_that_went_through_jpeg():
    class Pictured(Constant):
        observation_space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), rest=Tuple([Box(-9, 9, (2,)), Discrete(2)]))

    with pytest.raises(ValueError, match="stored these images as JPEG"):
        gail_ppo2.fit("mlp", lambda: Pictured(Discrete(3)), demonstrations=MINARI / "probe-v0", xla=False)


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_function_is_recorded_and_read_back_as_whole_episodes_in_the_order_of_their_starts(tmp_path):
    flags = ["--env=CartPole-v1", "--num_env=2", "--num_timesteps=25", "--max_episode_steps=10"]
    record_command.main([*flags, f"--policy={__name__}:lean", f"--out={tmp_path}/rule.npz"])
    arrays = np.load(tmp_path / "rule.npz")
    shown = read_demonstrations(tmp_path / "rule.npz", Spaces(Box(-9, 9, (4,)), Discrete(2)))
    assert list(np.diff(shown.starts)) == [10, 10, 10, 10, 5, 5] and not shown.terminated.any()
    assert list(shown.actions) == [*map(lean, everything(shown))] and shown.rewards.sum() == 50
    np.testing.assert_array_equal(everything(shown)[10:20], arrays["obs"][:10, 1])
    np.testing.assert_array_equal(shown.last_observation(1), arrays["next_obs"][9:10, 1])


@pytest.mark.parametrize("action", [3, 0.5, None, [0, 1], "left"])
def test_a_function_that_gives_no_action_is_named(action, tmp_path):
    with pytest.raises(ValueError, match=r"policy gave .* no action of Discrete\(3\)"):
        record(Drift, tmp_path / "data.npz", policy=lambda observation: action)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("space", [Discrete(3, start=-1), MultiDiscrete([[2, 3]], start=[[0, 4]]), MultiBinary(3)])
def test_nested_observations_and_every_kind_of_action_come_back(space, tmp_path):
    space.seed(0)
    action = space.sample()
    record(lambda: NestedIdentity(space, [0, 0]), tmp_path / "data.npz", policy=lambda _: action, num_timesteps=4)
    spaces = Spaces(NestedIdentity.observation_space, space)
    shown = read_demonstrations(tmp_path / "data.npz", spaces)
    np.testing.assert_array_equal(spaces.valid_actions(shown.actions), [action] * 4)
    np.testing.assert_array_equal(everything(shown)["rest"][0], np.load(tmp_path / "data.npz")["obs/rest/0"][:, 0])


@pytest.mark.parametrize("name", ["probe-v0", MINARI / "probe-v0", MINARI / "probe-v0/data/main_data.hdf5"])
def test_a_minari_dataset_reads_as_minari_reads_it(name, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(MINARI))
    space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), rest=Tuple([Box(-9, 9, (2,)), Discrete(2)]))
    shown, expected = read_demonstrations(name, Spaces(space, Discrete(3))), np.load(MINARI / "expected.npz")
    np.testing.assert_allclose(np.int32(everything(shown)["image"]), expected["image"], atol=1)  # by JPEG's decoder
    np.testing.assert_array_equal(everything(shown)["rest"][0], expected["vector"])
    np.testing.assert_equal([shown.actions, shown.rewards], [expected["actions"], expected["rewards"]])
    assert list(shown.terminated) == [0, 0, 1, 0, 0] and shown.last_observation(1)["image"].shape == (1, 32, 32, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_images_stay_on_the_disk(save, tmp_path):
    images = np.broadcast_to(np.arange(16_000).astype(np.uint8).reshape(80, 200, 1, 1, 1), (80, 200, 32, 32, 3))
    save(tmp_path / "data.npz", obs=images, acs=np.zeros((80, 200)))
    tracemalloc.start()
    try:
        shown = read_demonstrations(tmp_path / "data.npz", Spaces(Box(0, 255, (32, 32, 3), np.uint8), Discrete(2)))
        assert list(shown.inputs(np.array([15_999, 3])).observations[:, 31, 31, 2]) == [15_999 % 256, 3]
        assert tracemalloc.get_traced_memory()[1] < images.size / 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observations": np.zeros((5, 3))}, r"(?s)has obs \(3,\) and actions \(1,\).*Box\(-9.0, 9.0, \(2,\)"),
        ({"observations": {"x": SEEN}}, r"(?s)other parts.*obs/x \(2,\)"),
        ({"observations": SEEN * np.nan}, "NaN"),
        ({"observations": SEEN[:3]}, "5 actions and 3 observations"),
        ({"actions": np.zeros((5, 2))}, r"(?s)shape \(2,\), and not \(1,\).*Box\(-1.0, 1.0, \(1,\)"),
        ({"actions": 100 * TAKEN}, "holds 10, which lies outside"),
        ({"actions": TAKEN * np.nan}, "holds nan"),
        ({"actions": [], "observations": []}, "no steps"),
        ({"rewards": [1, 2]}, "reward for each"),
        ({"dones": [0, 1, 0, 0, 0]}, "named terminations and truncations, not dones"),
        ({"is_last": [0, 1, 0, 0, 0]}, r"arrays \['is_last'\] are unknown"),
        ({"terminal": [0] * 5, "terminations": [0] * 5}, "terminations twice"),
        ({"terminations": ["False"] * 5}, "terminations holds 'False'"),
        ({"terminations": [0, None, 0, 0, 1]}, "terminations holds None"),
        ({"truncations": [0, np.nan, 0, 0, 1]}, "truncations holds nan"),
        ({"episode": [0, 1, 0, 1, 0]}, "each episode's steps together"),
    ],
)
def test_other_data_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        read_demonstrations({"observations": SEEN, "actions": TAKEN} | change, SPACES)


def test_the_originals_samples_are_clipped_and_its_episodes_counted():
    arrays = {"obs": [SEEN] * 3, "acs": [10 * TAKEN] * 3}
    assert list(read_demonstrations(arrays, SPACES, episodes=2).actions[:, 0]) == [1] * 10
    with pytest.raises(ValueError, match="holds 3 episodes, and 4 are needed"):
        read_demonstrations(arrays, SPACES, episodes=4)


def test_a_file_runs_nothing_and_a_damaged_or_missing_one_is_named(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "planted.npz", obs=ragged(Planted()), acs=TAKEN[None])
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(Planted()))
    np.savez(tmp_path / "other.npz", x=SEEN)
    causes = {
        "planted": "nothing was run",
        "pickle": "is not an npz",
        "other": r"arrays \['x'\]",
        "none": "Cannot read",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            read_demonstrations(tmp_path / f"{name}.npz", SPACES)
    assert not (tmp_path / "ran").exists()
    for source, cause in [(tmp_path, "has no main_data.hdf5"), ((SEEN, TAKEN), "observations and actions, in a dict")]:
        with pytest.raises(ValueError, match=cause):
            read_demonstrations(source, SPACES)


def replay_after_start(algorithm, env, **settings):
    return runner_after_start(algorithm, env, **settings).replay


def runner_after_start(algorithm, env, **settings):
    runners, module = [], algorithm.module

    def make_runner(stepper, model):
        runners.append(module.Runner(stepper, model))
        return runners[0]

    settings = {"num_env": 2, "total_timesteps": 0, "num_hidden": 4, "buffer_size": 1000, "xla": False} | settings
    fit_variant(module.Config, module.Model, make_runner, "mlp", env, settings)
    return runners[0]


@each_algorithm(lambda algorithm: algorithm.replays, some("deepq", "sac", among=UNCOMPILED))
def test_demonstrations_fill_a_replay(algorithm, tmp_path):
    is_discrete = "Discrete" in algorithm.action_kinds
    env, path = Masked if is_discrete else lambda: Drift(Box(0, 10, (2,))), tmp_path / "data.npz"
    record(env, path, num_timesteps=20, frame_stack=2)
    replay = replay_after_start(algorithm, env, demonstrations=path, reward_scale=3, frame_stack=2)
    slots, arrays = np.flatnonzero(replay["stepped"]), {name: each[:, 0] for name, each in np.load(path).items()}
    batch = replay.windows(slots[np.argsort(replay["rewards"][slots])], None, 1, 0.5)
    expected = {name: each[np.argsort(arrays["rewards"])] for name, each in arrays.items()}
    np.testing.assert_allclose(batch.rewards, 3 * expected["rewards"], rtol=1e-6)
    np.testing.assert_allclose(
        batch.actions, expected["actions"] if is_discrete else expected["actions"] / 5 - 1, atol=1e-6
    )
    np.testing.assert_equal([batch.inputs[0], batch.next_inputs[0]], [expected["obs"], expected["next_obs"]])
    np.testing.assert_equal(batch.inputs.action_masks, expected.get("action_masks"))
    assert set(batch.discounts) == {0.5}
    with pytest.raises(ValueError, match=r"of 20 demonstrated steps. Raise buffer_size"):
        replay_after_start(algorithm, env, demonstrations=path, frame_stack=2, buffer_size=16)


def test_a_replay_leaves_out_a_step_of_unknown_outcome_and_needs_rewards():
    arrays = {"observations": np.zeros((5, 3)), "actions": [0, 1, 2, 0, 1]} | ENDS
    replay = replay_after_start(UNCOMPILED["deepq"], Drift, demonstrations=arrays | {"rewards": [1, 2, 3, 4, 5]})
    slots = np.flatnonzero(replay["stepped"])
    assert dict(zip(replay["rewards"][slots], replay["terminated"][slots], strict=True)) == {1: 0, 2: 1, 3: 0, 4: 0}
    with pytest.raises(ValueError, match="needs raw rewards"):
        replay_after_start(UNCOMPILED["deepq"], Drift, demonstrations=arrays)


def test_masks_in_the_observations_are_those_of_the_demonstrated_steps():
    masks = np.int8([[1, 0, 1], [0, 1, 1], [1, 1, 0]])
    arrays = {"observations": {"state": np.zeros((3, 3)), "action_mask": masks}, "actions": [0, 2], "rewards": [1, 2]}
    replay = replay_after_start(UNCOMPILED["deepq"], MaskedInObservation, demonstrations=arrays)
    batch = replay.windows(np.flatnonzero(replay["stepped"]), None, 1, 0.5)
    np.testing.assert_equal([batch.inputs.action_masks, batch.next_inputs.action_masks], [masks[:2], masks[1:]])
    with pytest.raises(ValueError, match="its own mask forbids"):
        bc.fit(None, MaskedInObservation, demonstrations=arrays | {"actions": [1, 2]})


def test_demonstrated_steps_enter_the_statistics():
    arrays = {"observations": np.arange(15.0).reshape(5, 3), "actions": [0] * 5, "rewards": [1, 2, 3, 4, 5]}
    settings = {"normalize_observations": True, "normalize_rewards": True, "gamma": 0.5}
    arrays |= {"terminations": [0, 1, 0, 0, 1]}
    model = runner_after_start(UNCOMPILED["deepq"], Drift, demonstrations=arrays, **settings).model
    np.testing.assert_allclose(model.observation_normalizer.moments()[()], [[6, 7, 8], [18**0.5] * 3], rtol=1e-3)
    assert model.reward_normalizer.var == pytest.approx(np.var([1, 2.5, 3, 5.5, 7.75]), rel=1e-3)


class Shaped(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *others = self.env.step(action)
        return observation, reward + 1, *others


@pytest.mark.parametrize(
    "wrapper",
    [Shaped, lambda env: gymnasium.wrappers.TransformReward(env, np.negative), gymnasium.wrappers.NormalizeReward],
)
def test_demonstrations_in_a_replay_are_refused_beside_a_wrapper_that_changes_rewards(wrapper):
    arrays = {"observations": [[1.0]], "actions": [0], "rewards": [1], "terminations": [1]}
    settings = {"demonstrations": arrays, "normalize_rewards": False, "reward_scale": 3, "max_iters": 1}
    UNCOMPILED["deepq"].briefly(Constant, wrappers=[gymnasium.Wrapper], **settings)
    with pytest.raises(ValueError, match="unchanged rewards of the demonstrations"):
        UNCOMPILED["deepq"].briefly(Constant, wrappers=[wrapper], **settings)


def test_a_replay_resumes_only_with_the_same_demonstrations_wherever_they_lie(tmp_path):
    def train(folder, source):
        UNCOMPILED["deepq"].briefly(Drift, demonstrations=source, log_path=tmp_path / folder, resume=True, max_iters=1)

    path = tmp_path / "data.npz"
    record(Drift, path, num_timesteps=9)
    train("with", path)
    train("without", None)
    arrays = dict(np.load(path))
    train("with", path.rename(tmp_path / "moved.npz"))
    np.savez(path, **arrays | {"rewards": arrays["rewards"] + 1})
    for folder, source in [("with", path), ("with", None), ("without", path)]:
        with pytest.raises(ValueError, match=r"Cannot resume.*demonstrations"):
            train(folder, source)


TABLE = pd.DataFrame({"obs_0": SEEN[:, 0], "obs_1": SEEN[:, 1], "action": TAKEN[:, 0], "reward": range(5)})
ENDED = TABLE.assign(terminated=np.bool_(ENDS["terminations"]), truncated=ENDS["truncations"])
TABLES = {
    "plain": ENDED,
    "capitals": ENDED.rename(columns={"obs_0": "Observation X", "obs_1": "OBS y", "action": "Actions[0]"}),
    "out of order": ENDED.iloc[:, ::-1].assign(obstacle=7, ACTIVE=1, time=pd.date_range("2020", periods=5), Cost=0.5),
    "done beside truncated": ENDED.drop(columns="terminated").assign(Done=[0, 1, 0, 0, 1]),
    "done beside terminated": ENDED.drop(columns="truncated").assign(done=[0, 1, 0, 0, 1]),
    "labels": TABLE.assign(episode=list("bbaaa")).set_index("episode"),
    "arrays in cells": ENDED.drop(columns=["obs_0", "obs_1"]).assign(obs=list(SEEN)),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("saved", ["", "csv", "european.csv", "parquet"])
def test_each_table_gives_the_same_steps(form, saved, tmp_path):
    table, path = TABLES[form], tmp_path / f"table.{saved}"
    if saved == "parquet":
        pytest.importorskip("pyarrow")
        table.to_parquet(path)
    elif saved:  # with pandas' index, and no ending on the last line
        style = {"sep": ";", "decimal": "," if "obs" not in table else "."} if saved != "csv" else {}
        path.write_text(table.to_csv(lineterminator="\r\n", **style).rstrip(), "utf-8-sig", newline="")
    shown = read_demonstrations(path if saved else table, SPACES)
    assert shown.checksum == read_demonstrations(SOURCES["in a row"], SPACES).checksum
    assert (list(shown.starts), list(shown.rewards)) == ([0, 2, 5], [0, 1, 2, 3, 4])


def test_columns_go_by_their_numbers_and_to_the_parts_that_they_name():
    spaces = Spaces(Dict(goal=Box(0, 99, (11,)), goal_speed=Discrete(3)), Dict(mode=Discrete(2), level=Box(0, 5, (1,))))
    row = dict(sorted((f"obs_goal_{n}", n) for n in range(11))) | {"obs.goal_speed": 2}
    row |= {f"next_{name}": value - (value > 0) for name, value in reversed(row.items())}
    shown = read_demonstrations(pd.DataFrame([row | {"action_mode": 1, "action_level": 4.5}]), spaces)
    np.testing.assert_equal(everything(shown), {"goal": [range(11)], "goal_speed": [2]})
    np.testing.assert_equal(shown.last_observation(0), {"goal": [[0, *range(10)]], "goal_speed": [1]})
    np.testing.assert_equal(spaces.valid_actions(shown.actions), {"mode": [1], "level": [[4.5]]})


def test_flags_name_the_columns_and_the_time_limit_tells_what_done_means(tmp_path, capsys):
    table = pd.DataFrame(np.eye(5, 4), columns=["x", "v", "pole angle", "w"]).assign(Push=1, over=[0, 1, 0, 0, 1])
    table.to_csv(path := tmp_path / "log.csv")
    flags = ["--alg=bc", "--env=CartPole-v1", f"--demonstrations={path}", f"--log_path={tmp_path}/run", "--xla=False"]
    flags += ["--max_episode_steps=3", "--num_timesteps=0", "--demonstration_columns={'actions': ['push']}"]
    run.main([*flags, "--demonstration_columns.obs=x,v,pole angle,w", "--demonstration_columns.done=over"])
    assert "5 steps in 2 episodes; 1 ended by themselves" in capsys.readouterr().out
    shown = read_demonstrations(TABLE, SPACES, columns={"observations": ["obs_1", "obs_0"], "episode": None})
    np.testing.assert_array_equal(everything(shown), SEEN[:, ::-1])


@pytest.mark.parametrize(
    ("table", "columns", "cause"),
    [
        (TABLE.rename(columns={"action": "u"}), {}, r"holds actions.*'obs_1', 'u', 'reward'.*demonstration_columns"),
        (TABLE, {"actions": ["force"]}, "no column 'force'"),
        (TABLE, {"moves": ["action"]}, "'moves' is none of"),
        (TABLE.assign(action_log_prob=0), {}, "give 2 numbers a row"),
        (TABLE.assign(obs_1=[1, 2, None, 4, 5]), {}, "row 3 has nan in the column obs_1"),
        (TABLE.assign(reward=["1", "1,234", "3", "4", "5"]), {}, "row 2 has '1,234' in the column reward"),
        (TABLE.assign(action=["[0]", "[0]", "[]", "[0]", "[0]"]), {}, r"row 3 has '\[\]' in the column action"),
        (TABLE.assign(trial=[1, 1, 2, 2, 2]), {}, "trial may mark episodes"),
        (TABLE.assign(over=[0.0, 1, 0, 0, 1]), {"actions": "action"}, "over may mark episodes"),
        (TABLE.assign(done=1, action=[0, 0, 0, 7, 0]), {}, "Episode 3: An action holds 7"),
        (TABLE.assign(episode=["a", None, "b", None, None]), {}, "row 2 has .* in the column episode"),
        (TABLE.assign(done=[0, 2, 0, 0, 1]), {}, "holds 2"),
        (TABLE.assign(next_obs_a=0, next_obs_b=0), {}, "do not match"),
        (SOURCES["in a row"], {"actions": ["a"]}, "is no table"),
    ],
)
def test_an_unclear_table_is_refused(table, columns, cause):
    with pytest.raises(ValueError, match=cause):
        read_demonstrations(table, SPACES, columns=columns)


def test_imitations_episodes_have_a_last_observation_and_may_end_at_the_limit(tmp_path):
    seen = np.concatenate([SEEN[:2], [[7, 7]], SEEN[2:], [[8, 8]]])
    arrays = {"obs": seen, "acts": TAKEN, "rews": range(5), "infos": [{}] * 5, "indices": [2], "terminal": [True] * 2}
    np.savez_compressed(tmp_path / "rollouts.npz", **arrays)
    shown = read_demonstrations(tmp_path / "rollouts.npz", SPACES)
    np.testing.assert_equal([everything(shown), shown.actions, shown.rewards], [SEEN, TAKEN, np.arange(5)])
    assert [shown.last_observation(number).tolist() for number in (0, 1)] == [[[7, 7]], [[8, 8]]]
    assert list(shown.terminated) == ENDS["terminations"]  # the longest counts as cut
    for limit, ended in [(4, [0, 1, 0, 0, 1]), (3, ENDS["terminations"])]:
        shown.match_environment(None, limit)
        assert list(shown.terminated) == ended


def test_masks_go_to_the_parts_that_they_name():
    spaces = Spaces(Discrete(1), Dict([("z", Discrete(2)), ("a", Discrete(2))]))
    row = {"obs": 0, "action_a": 1, "action_z": 0} | {f"action_mask_{name}": 1 for name in ("a_0", "a_1", "z_0", "z_1")}
    shown = read_demonstrations(pd.DataFrame([row | {"action_mask_z_1": 0}]), spaces)
    assert shown.inputs(np.arange(1)).action_masks.tolist() == [[1, 0, 1, 1]]


@pytest.mark.parametrize("most", [None, 700])
def test_episodes_in_a_row_are_read_as_they_are_one_by_one(most):
    spaces, lengths = Spaces(Dict(a=Box(-np.inf, np.inf, ()), b=Discrete(7)), Discrete(2)), [1, 3] * 300 + [1500, 2] * 2
    starts, rows = np.cumsum([0, *lengths * 2]), np.arange(2 * sum(lengths))
    is_last = np.isin(rows + 1, starts)
    arrays = {"obs/a": rows, "obs/b": rows % 7, "next_obs/a": rows + 1 + is_last, "next_obs/b": (rows + 1) % 7}
    arrays |= {"actions": rows % 2, "terminations": is_last & (rows % 3 == 0), "infos/row": rows}
    listed = [{name: each[start:stop] for name, each in arrays.items()} for start, stop in itertools.pairwise(starts)]
    shown, expected = (read_demonstrations(each, spaces, most) for each in (arrays, listed))
    assert (shown.checksum, list(shown.starts)) == (expected.checksum, list(starts[: most and most + 1]))
    assert list(everything(shown)["a"]) == list(range(len(shown)))
    for number in (0, 511, 512, 600, 601, 699):
        assert shown.last_observation(number)["a"] == [starts[number + 1] + 1]
        assert [info["row"] for info in shown.infos(number)] == list(range(*starts[number : number + 2]))
