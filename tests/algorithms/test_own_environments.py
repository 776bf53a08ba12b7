"""The rules for what an environment returns, as whole runs meet them."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete

from baselines import logger
from baselines.common._curves import read_points
from baselines.common._machine import launcher_rank
from baselines.common._runs import Run
from baselines.common.errors import UsageError
from baselines.common.evaluation import evaluate
from baselines.common.vec_env import DummyVecEnv, VecEnvWrapper
from tests.support.algorithms import ALGORITHMS
from tests.support.mpi import launch
from tests.support.probes import Drift, Masked
from tests.support.sources import GlobalDraws, Scripted

PPO2, RANDOM = ALGORITHMS["ppo2"].uncompiled, ALGORITHMS["random"]


def test_no_keyword_changes_the_logs_or_the_plot(tmp_path):
    info = {"val": 1, "exploit": 1, "# hits": 2, "x/r": 3, "episodes": 99, "eval_eprewmean": 50, "raw_reward": 100}
    settings = {"info_keywords": list(info), "log_path": tmp_path, "eval_interval": 20, "eval_episodes": 1}
    for updates in (2, 3):
        RANDOM.briefly(lambda: Scripted(info=info), max_iters=updates, resume=True, **settings)
    progress, run = logger.read_csv(tmp_path / "progress.csv"), Run(tmp_path)
    assert set(progress["eprewmean"]) == set(progress["eval_eprewmean"].dropna()) == {4}
    assert progress[["# hits", "x/r", "info/eval_eprewmean"]].drop_duplicates().to_numpy().tolist() == [[2, 3, 50]]
    assert read_points(run, "timesteps", "reward").y.tolist() == [4] * len(run.monitor) != []
    assert read_points(run, "episodes", "eprewmean").x[-1] == len(run.monitor)


def test_a_keyword_with_a_labels_name_has_a_column_of_its_own(tmp_path):
    settings = {"info_keywords": ["exploit"], "exploit_freq": 2, "log_path": tmp_path}
    ALGORITHMS["deepq"].uncompiled.briefly(lambda: Scripted(info={"exploit": 7}), **settings)
    episodes = Run(tmp_path).monitor
    assert (set(episodes["info/exploit"]), set(episodes["exploit"])) == ({7}, {0, 1})
    assert len(read_points(Run(tmp_path), "timesteps", "reward").y) == sum(episodes["exploit"] == 0)


def test_tuple_masks_hold_in_training_evaluation_and_predict():
    class Tupled(Masked):
        def action_masks(self):
            return tuple(part.astype(np.int8) for part in self.allowed)

    make = lambda: Tupled(MultiDiscrete([3, 4]))  # noqa: E731
    model = PPO2.briefly(make, num_env=2)
    assert len(evaluate(model, make, episodes=2)) == 2
    mask = np.int8([0, 0, 1]), np.int8([0, 1, 0, 0])
    assert model.predict(np.zeros(3), action_mask=mask)[0].tolist() == [2, 1]
    assert model.predict(np.zeros((2, 3)), action_mask=[mask] * 2)[0].tolist() == [[2, 1]] * 2
    with pytest.raises(UsageError, match="holds 7 at its step 2"):
        evaluate(RANDOM.briefly(lambda: Scripted(Discrete(5))), lambda: Scripted(Discrete(5), at=2, observation=7))


def global_scores(seed=0, **settings):
    scores = []

    class Keeper:
        def on_episode(self, run, episode):
            scores.append(episode.score)

    model = RANDOM.briefly(GlobalDraws, seed=seed, callbacks=[Keeper()], **settings)
    return scores, evaluate(model, GlobalDraws, episodes=2)


def test_a_seed_repeats_a_run_whose_environment_draws_from_the_global_streams():
    np.random.seed(5)
    first = global_scores()
    assert np.random.random() == np.random.RandomState(5).random()
    assert global_scores(eval_interval=10, eval_episodes=1) == first
    assert not set(global_scores(1)[0]) & set(first[0])


def on_each_rank(folder):
    import envpool

    Path(folder, str(launcher_rank())).write_text(" ".join(map(str, global_scores()[0])))
    for seed in (10_000 * launcher_rank(), 7):
        RANDOM.briefly(envpool.make_gymnasium("CartPole-v1", seed=seed))


@pytest.mark.mpi
def test_ranks_differ_and_equal_pools_are_refused(tmp_path):
    pytest.importorskip("envpool")
    finished = launch(2, "-c", f"import tests.algorithms.test_own_environments as t; t.on_each_rank({str(tmp_path)!r})")
    first, second = (set((tmp_path / rank).read_text().split()) for rank in "01")
    assert first and not first & second
    assert finished.returncode and re.search("Ranks 0 and 1 both have .* seed=7,", finished.stderr)


def test_a_callback_sets_a_curriculum(tmp_path):
    def harder(run):
        run.stepper.venv.set_attr("changes", {"reward": 5.0})

    PPO2.briefly(Scripted, callbacks=[harder], log_path=tmp_path)
    scores = Run(tmp_path).monitor["r"]
    assert (scores.iloc[0], scores.iloc[-1]) == (4, 20)


def test_a_time_out_without_its_last_observation_is_refused():
    class Forgetful(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            *rest, infos = self.venv.step_wait()
            return *rest, [{key: info[key] for key in info.keys() - {"terminal_observation"}} for info in infos]

    venv = Forgetful(DummyVecEnv([Drift]))
    with pytest.raises(ValueError, match=r"terminal_observation.*bootstrap_timeouts=False"):
        PPO2.briefly(venv)
    PPO2.briefly(venv, as_original=True)
    assert len(evaluate(PPO2.briefly(venv, bootstrap_timeouts=False), venv, episodes=2)) == 2
