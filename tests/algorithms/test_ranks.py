"""Training under a real MPI launcher. One launch serves all algorithms, because each start costs seconds."""

import itertools
import json
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from baselines import bench, logger, pqn
from baselines.acer.acer import SegmentReplay
from baselines.common import learner, minibatches
from baselines.common._machine import launcher_rank
from baselines.common.demonstrations import Demonstrations
from baselines.common.distributions import PdType
from baselines.common.off_policy import ContinuousModel
from baselines.common.off_policy._replay import Replay
from tests.support import algorithms
from tests.support.algorithms import ALGORITHMS, NORMALIZED, WITH_IMITATORS
from tests.support.mpi import is_open_mpi, launch, run_ranks, survivors
from tests.support.plants import Strict
from tests.support.probes import Drift, Faulty

pytestmark = [pytest.mark.mpi, pytest.mark.xdist_group("ranks")]
ALL_ENVIRONMENTS = 4
# A second MPI library changes no algorithm's mathematics, so the two headline ones stand for all there.
NAMES = ("ppo2", "trpo_mpi") if is_open_mpi() else tuple(WITH_IMITATORS)


# What ranks agree on between updates is shared code, with a shared budget, whole episodes or a replay.
SOME = tuple(algorithms.some("ppo2", "trpo_mpi", "acktr_cont", "sac").keys() & NAMES)


def each_algorithm(names=NAMES):
    return algorithms.each_algorithm(lambda algorithm: algorithm.name in names, WITH_IMITATORS)


def train_on(algorithm, environments, mean_environments=None, **settings):
    """Train on some of four fixed environments, with the same noise and minibatches whoever holds them."""
    streams, draw, calls, first_weights = iter(environments), PdType.noise, itertools.count(), []
    explore = pqn.Runner._draw
    settings["callbacks"] = [SimpleNamespace(on_start=lambda run: first_weights.append(run.model.theta))]

    def matched_noise(pdtype, random, steps, count):
        return draw(pdtype, np.random.default_rng(next(calls)), steps, ALL_ENVIRONMENTS)[:, environments]

    def matched_exploration(runner, random, steps, count):
        return explore(runner, np.random.default_rng(next(calls)), steps, ALL_ENVIRONMENTS)[:, environments]

    def matched_minibatches(valid, count, epochs, random, **options):
        rows = np.tile(np.arange(valid.size, dtype=np.int32).reshape(-1, 2).T, (epochs, 1))
        return minibatches.Minibatches(rows, valid.ravel()[rows].astype(np.float32))

    def whole_replay(replay, count, beta, random):
        """Every row equally often, in a batch of one size, because each size is a new trace."""
        slots, size = np.flatnonzero(replay["stepped"]), 420 * len(environments)
        assert size % len(slots) == 0
        return np.resize(slots, size), np.ones(size, np.float32)

    if algorithm.replays:  # whose periods count the steps of the mean rank
        periods = ["train_freq", "learning_starts", *["target_network_update_freq"] * (algorithm.name == "deepq")]
        settings |= {name: algorithm.batch(14, mean_environments or len(environments))[name] for name in periods}
        settings |= {"train_freq": 7 * settings["train_freq"] // 2, "gradient_steps": 2, "xla": False}
        settings |= {"exploration_fraction": 0, "exploration_final_eps": 0} if algorithm.name == "deepq" else {}
    if algorithm.name not in SOME:  # the compiled steps between two Allreduces are shared code
        settings["xla"] = False
    settings |= {"nminibatches": 2} if hasattr(algorithm.module.Config, "nminibatches") else {}
    model_module = sys.modules[getattr(algorithm.module.Model, "update", algorithm.module.Model).__module__]
    with (
        mock.patch.object(PdType, "noise", matched_noise),
        mock.patch.object(pqn.Runner, "_draw", matched_exploration),
        mock.patch.object(Replay, "draw", whole_replay),
        mock.patch.object(
            SegmentReplay, "random_segments", lambda replay, steps, reach, random: replay.newest_segments(steps, reach)
        ),
        mock.patch.object(Demonstrations, "draw", lambda shown, count, random: np.arange(count) % 14),
        mock.patch.object(learner, "shuffled_minibatches", matched_minibatches),
        mock.patch.object(
            ContinuousModel, "noise_for_loss", lambda model, rows: np.float32([[[0.5, -1]] * rows, [[-0.3, 1]] * rows])
        ),
        mock.patch.object(model_module, "shuffled_minibatches", matched_minibatches, create=True),
    ):
        model = algorithm.briefly(
            lambda: Drift(algorithm.action_space, next(streams)), num_env=len(environments), **settings | NORMALIZED
        )
    statistics = model.state()["model"]["statistics"]
    variance = statistics["observations"]["parts"]["0"]["variance"] if algorithm.learns else None
    return model.theta, variance, first_weights[0]


def train_on_separate_disks(algorithm, disk):
    """Rank 1 alone asks to stop, and rank 0 alone can see the checkpoint that the second run goes on from."""
    settings = {"log_path": disk, "resume": True, "eval_interval": 1, "eval_episodes": 3, "num_env": 2}
    settings["save_interval"] = 0 if launcher_rank() else 1
    stop = [lambda run: run.tally.updates == 2] if launcher_rank() else []
    algorithm.briefly(algorithm.factory(Drift), total_timesteps=168, callbacks=stop, **settings)
    return algorithm.briefly(algorithm.factory(Drift), total_timesteps=224, **settings).theta


def train_on_structured_actions(table):
    """GAIL, from a table that has a column for each part. `Strict` fails on an action that is invalid."""
    table.write_text("obs_0,obs_1,action_mode,action_level,done\n" + "0.5,0.1,2,170,0\n-0.5,0.3,1,230,1\n" * 8)
    env, first = lambda: Strict(Dict(mode=Discrete(2, start=1), level=Box(150, 250, (1,)))), []
    callbacks = [SimpleNamespace(on_start=lambda run: first.append(run.model.parameters()))]
    model = WITH_IMITATORS["gail"].uncompiled.briefly(env, num_env=2, demonstrations=table, callbacks=callbacks)
    return first[0], model.parameters()


def scenarios(folder):
    rank, results = launcher_rank(), {}
    for name in NAMES:
        algorithm = WITH_IMITATORS[name]
        results[name, "joined"] = train_on(algorithm, [[0], [1, 2, 3]][rank], 2, log_path=folder / name / "joined")
        if name not in SOME:
            continue
        # Without XLA, as convolutions on a CPU are. So is the one process that both runs are compared with.
        results[name, "tester"] = train_on(
            algorithm, [[3], [0]][rank], mpi_rank_weight=rank, xla=False, log_path=folder / name / "tester"
        )
        env = algorithm.factory(Drift, length=[5, None][rank])
        # These two are about what the ranks agree on between updates, which XLA has no part in.
        algorithm.uncompiled.briefly(env, num_env=2, max_episodes=10, log_path=folder / name / "endless")
        results[name, "apart"] = train_on_separate_disks(algorithm.uncompiled, folder / name / f"disk-{rank}")
    results["structured"] = train_on_structured_actions(folder / f"table-{rank}.csv")
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def results(folder):
    return run_ranks(2, scenarios, folder)


def numbers(path):
    progress = logger.read_csv(path / "progress.csv")
    return progress[
        [name for name in progress if not any(word in name.lower() for word in ("fps", "time", "steps", "duration"))]
    ]


def assert_equal_to_one_process(algorithm, results, folder, scenario, environments):
    first, second = (result[algorithm.name, scenario] for result in results)
    np.testing.assert_equal(first, second)
    alone = folder / algorithm.name / f"{scenario}-alone"
    theta, variance, start = train_on(algorithm, environments, xla=False, log_path=alone)
    assert np.linalg.norm(first[0] - theta) <= 0.01 * np.linalg.norm(theta - start)
    if algorithm.learns:
        assert not np.array_equal(theta, start)
        np.testing.assert_allclose(first[1], variance, rtol=1e-3)
    return numbers(folder / algorithm.name / scenario), numbers(alone)


@each_algorithm({*NAMES} & {"crossq"})
def test_ranks_that_normalise_by_their_own_batches_still_agree(algorithm, results):
    first, second = (result[algorithm.name, "joined"] for result in results)
    np.testing.assert_equal(first, second)
    assert not np.array_equal(first[0], first[2])


@each_algorithm({*NAMES} - {"crossq"})
def test_ranks_of_unequal_size_equal_one_process_on_the_joined_batch(algorithm, results, folder):
    together, alone = assert_equal_to_one_process(algorithm, results, folder, "joined", [0, 1, 2, 3])
    np.testing.assert_allclose(together[list(alone)], alone, rtol=0.01, atol=1e-3)


@each_algorithm(SOME)
def test_a_rank_of_no_weight_changes_nothing(algorithm, results, folder):
    tester, trainer = assert_equal_to_one_process(algorithm, results, folder, "tester", [0])
    # The rank that only tests logs its own scores.
    scores = bench.load_results(folder / algorithm.name / "tester")["r"]
    assert tester["eprewmean"].iloc[-1] + trainer["eprewmean"].iloc[-1] == pytest.approx(2 * scores.mean(), rel=1e-3)


@each_algorithm(SOME)
def test_a_rank_without_endings_holds_nobody_up(algorithm, results, folder):
    run = folder / algorithm.name / "endless"
    last = logger.read_csv(run / "progress.csv").iloc[-1]
    assert (last["eplenmean"], last["env_steps"]) == (5, 112)
    assert last["eprewmean"] == pytest.approx(bench.load_results(run)["r"].mean(), abs=1e-5)


@each_algorithm(SOME)
def test_the_budget_keeps_its_meaning_and_every_environment_has_its_own_stream(algorithm, results, folder):
    disks = [folder / algorithm.name / f"disk-{rank}" for rank in (0, 1)]
    expected = 224 if algorithm.module.Config.budget_is_shared else 448
    assert list(logger.read_csv(disks[0] / "progress.csv")["env_steps"]) == list(range(56, expected + 1, 56))
    scores = [score for disk in disks for score in bench.load_results(disk)["r"]]
    assert len(set(scores)) == len(scores) == expected // 7


@each_algorithm(SOME)
def test_one_rank_stops_all_and_only_rank_0_needs_the_checkpoint(algorithm, results, folder):
    np.testing.assert_equal(*(result[algorithm.name, "apart"] for result in results))
    first, second = (folder / algorithm.name / f"disk-{rank}" for rank in (0, 1))
    assert "Resuming after update 2" in (first / "log.txt").read_text() and not list(second.rglob("latest"))


def test_ranks_agree_on_every_part_of_a_dict_of_actions(results):
    (before, after), others = (result["structured"] for result in results)
    np.testing.assert_equal((before, after), others)
    assert all((before[name] != after[name]).all() for name in ("pi/b", "pi/logstd"))


def fail_on_rank_one():
    step = 20 if launcher_rank() else -1
    ALGORITHMS["ppo2"].uncompiled.briefly(lambda: Faulty("raise", step), num_workers=1)


def test_one_failing_rank_ends_the_job(tmp_path, monkeypatch):
    monkeypatch.setenv("JOB_MARK", str(tmp_path))
    finished = launch(2, "-c", f"import {__name__} as tests; tests.fail_on_rank_one()", timeout=120)
    assert finished.returncode == 1
    assert "Rank 1 failed" in finished.stderr and "ZeroDivisionError: the simulator broke" in finished.stderr
    assert not survivors(tmp_path)


def test_a_launcher_of_another_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_SIZE" if is_open_mpi() else "OMPI_COMM_WORLD_SIZE", "2")
    finished = launch(0, "-m", "baselines.run", "--env=CartPole-v1", cwd=tmp_path)
    assert finished.returncode == 2 and "The launcher started 2 ranks, but MPI sees 1" in finished.stderr
    assert not list(tmp_path.iterdir())


def test_the_headline_command_trains_quietly_in_one_directory_and_needs_only_tcp(tmp_path, monkeypatch):
    for name, value in {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo"}.items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)  # Open MPI then uses no shared memory
    flags = ["--env=PongNoFrameskip-v4", "--num-timesteps=64", "--timesteps_per_batch=16"]
    finished = launch(2, "-m", "baselines.trpo_mpi.run_atari", *flags, cwd=tmp_path)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.count("Algorithm: trpo_mpi, preset atari, seed 0") == 1
    (run,) = tmp_path.glob("runs/*")
    assert json.loads((run / "config.json").read_text())["ranks"] == 2
    assert sorted(path.name for path in run.glob("*.monitor.csv")) == ["0.0.monitor.csv", "1.0.monitor.csv"]
    progress = logger.read_csv(run / "progress.csv")
    assert list(progress["env_steps"]) == [32, 64] and progress["meankl"].between(0, 0.0015).all()
