"""Callbacks and periodic evaluation watch a run without changing it."""

import numpy as np
import pytest

import baselines
from baselines import logger
from baselines.common._checkpoints import read_checkpoint
from baselines.common.callbacks import Callback
from tests.support.algorithms import ALGORITHMS, USUAL, each_algorithm, reads_finished_runs, some
from tests.support.probes import Constant, Drift

PPO2 = ALGORITHMS["ppo2"].uncompiled


class Diary(Callback):
    def __init__(self, stop_at=None):
        self.entries, self.stop_at = [], stop_at

    def note(self, entry):
        self.entries.append(entry)
        return entry == self.stop_at

    def on_start(self, run):
        return self.note("start")

    def on_step(self, run, transition):
        return self.note("step")

    def on_episode(self, run, episode):
        return self.note(f"episode of {episode.length}")

    def on_update(self, run):
        run.record({"entries": len(self.entries)})
        return self.note("update")

    def on_end(self, run):
        self.note("end")


@reads_finished_runs
@each_algorithm(among=some("ppo2", "sac", "acer", "bc"))
def test_callbacks_and_evaluation_see_everything_and_change_nothing(algorithm, finished, tmp_path):
    diary, evaluation = Diary(), {"eval_interval": 84, "eval_episodes": 3}
    watched = algorithm.briefly(algorithm.factory(Drift), log_path=tmp_path, callbacks=[diary], **USUAL | evaluation)
    np.testing.assert_equal(watched.state()["model"], finished(algorithm.name).model.state()["model"])

    assert diary.entries == ["start", *(["step"] * 14 + ["episode of 7"] * 6 + ["update"]) * 5, "end"]
    progress = logger.read_csv(tmp_path / "progress.csv").set_index("env_steps")
    assert list(progress["entries"]) == [21, 42, 63, 84, 105]
    scores = progress["eval_eprewmean"].dropna()
    assert list(scores.index) == [84, 168, 210]
    best = read_checkpoint(tmp_path / "checkpoints/best")["run"]
    assert (best["tally"]["env_steps"], best["score"]) == (scores.idxmax(), pytest.approx(scores.max()))


@pytest.mark.parametrize(("hook", "updates"), [("start", 0), ("step", 1), ("episode of 7", 1), ("update", 1)])
def test_any_hook_stops_the_run_and_the_others_still_hear_it(hook, updates, tmp_path):
    other = Diary()
    model = PPO2.briefly(Drift, log_path=tmp_path, callbacks=[Diary(hook), other])
    assert other.entries.count("update") == updates and other.entries[-1] == "end"
    np.testing.assert_array_equal(baselines.load(tmp_path).theta, model.theta)


def test_the_stepper_has_no_hook_unless_a_callback_defines_one():
    class Updates(Callback):
        def on_update(self, run):
            hooks.append(run.stepper.on_step)

    hooks = []
    PPO2.briefly(Drift, callbacks=[Updates], max_iters=1)
    assert hooks == [None]


def test_a_misspelt_hook_is_refused():
    class Misspelt:
        def on_updates(self, run): ...

    with pytest.raises(ValueError, match="Did you mean on_update"):
        PPO2.briefly(Drift, callbacks=[Misspelt()])


def test_an_endless_evaluation_episode_is_cut_and_counted(tmp_path):
    settings = {"eval_env": lambda: Constant(length=None), "eval_episodes": 2, "eval_max_steps": 9, "reward_scale": 3}
    PPO2.briefly(Constant, log_path=tmp_path, max_iters=1, **settings)
    last = logger.read_csv(tmp_path / "progress.csv").iloc[-1]
    assert (last["eprewmean"], last["eval_eprewmean"], last["eval_unfinished"]) == (5, 9, 2)


def test_evaluation_refuses_trainings_own_environment_and_another_space(tmp_path):
    env = Drift()
    for settings, cause in [
        ({"eval_interval": 10}, "environments of its own"),
        ({"eval_env": env}, "environments of its own"),
        ({"eval_env": lambda: env}, "that training uses"),
        ({"eval_env": Constant}, "observations are"),
    ]:
        with pytest.raises(ValueError, match=cause):
            PPO2.briefly(env, log_path=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())
