"""A run's folder stays one whole folder, on any file system."""

import errno
import fcntl
import os
import resource
import shutil
import signal

import numpy as np
import optree
import pytest

from baselines import bench, logger, ppo2
from baselines.common._checkpoints import read_checkpoint
from baselines.common.errors import RunError
from baselines.common.training import fit_variant
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.goals import Counting
from tests.support.probes import Drift, Repeating

PPO2, RANDOM = UNCOMPILED["ppo2"], UNCOMPILED["random"]


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """The working directory, under which a run saves itself once its folder is gone."""
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("elsewhere"))
    return folder


def at_step(number, action):
    class Acting:
        def on_step(self, run, transition):
            if run.stepper.steps == number:
                action()

    return Acting


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "deepq"), UNCOMPILED)
@pytest.mark.parametrize("is_signalled", [False, True])
def test_a_renamed_folder_ends_the_run_which_goes_on_under_the_new_name(algorithm, tmp_path, elsewhere, is_signalled):
    def rename():
        (tmp_path / "run").rename(tmp_path / "moved")
        if is_signalled:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit) if is_signalled else pytest.raises(RunError, match="deleted or renamed"):
        algorithm.briefly(Drift, log_path=tmp_path / "run", save_interval=1, callbacks=[at_step(20, rename)])
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
    assert read_checkpoint(*elsewhere.glob("runs/*.ckpt"))["run"]["tally"]["updates"] == 1
    algorithm.briefly(Drift, log_path=tmp_path / "moved", resume=True)
    assert list(logger.read_csv(tmp_path / "moved/progress.csv")["env_steps"]) == [14, 28, 42]


def test_a_folder_that_is_deleted_and_made_again_is_not_taken_for_the_same(tmp_path, elsewhere):
    def replace():
        shutil.rmtree(tmp_path / "run")
        (tmp_path / "run").mkdir()

    with pytest.raises(RunError, match="deleted or renamed"):
        RANDOM.briefly(Drift, log_path=tmp_path / "run", callbacks=[at_step(20, replace)])
    assert not list((tmp_path / "run").iterdir())


@pytest.mark.parametrize("moves", [1, 3])
def test_a_death_while_the_old_run_moves_aside_never_resumes_it(tmp_path, monkeypatch, moves):
    run, move, left = tmp_path / "run", shutil.move, iter(range(moves))
    RANDOM.briefly(Drift, log_path=run)
    before = {path.name for path in run.iterdir()} - {".lock"}
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="StopIteration"):
        patch.setattr(shutil, "move", lambda *paths: (next(left), move(*paths)))
        RANDOM.briefly(Drift, log_path=run, seed=1)
    RANDOM.briefly(Drift, log_path=run, seed=1, resume=True)
    assert (
        read_checkpoint(run)["settings"]["seed"] == 1
        and read_checkpoint(tmp_path / "run.old-1")["settings"]["seed"] == 0
    )
    assert {path.name for path in tmp_path.glob("run.old-*/*")} == before


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.ENOSYS])
def test_without_locks_a_run_warns_and_resumes(tmp_path, monkeypatch, capsys, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    for updates in (1, 2):
        RANDOM.briefly(Drift, log_path=tmp_path, max_iters=updates, resume=True)
    assert capsys.readouterr().err.count("cannot be locked") == 2 and len(bench.load_results(tmp_path)) == 4


def test_a_run_with_a_damaged_latest_goes_on_from_a_numbered_checkpoint(tmp_path):
    RANDOM.briefly(Drift, log_path=tmp_path, save_interval=1)
    for name in ("latest", "00003"):
        os.truncate(tmp_path / "checkpoints" / name, 100)
    with pytest.raises(ValueError, match=r"damaged.*copy it to"):
        RANDOM.briefly(Drift, log_path=tmp_path, resume=True)
    shutil.copy(tmp_path / "checkpoints/00002", tmp_path / "checkpoints/latest")
    RANDOM.briefly(Drift, log_path=tmp_path, resume=True)
    assert list(logger.read_csv(tmp_path / "progress.csv")["env_steps"]) == [14, 28, 42]


class AlikeGoals(Counting):
    def reset(self, **options):
        self.episode = 0
        return super().reset()


@each_algorithm(lambda algorithm: algorithm.replays, some("deepq", "td3", among=UNCOMPILED))
def test_a_stop_inside_a_block_is_as_if_there_had_been_none(algorithm, tmp_path):
    env = algorithm.factory(Repeating)
    # The replay is full by then, so the block has overwritten some of it.
    settings = {"buffer_size": 40, "prioritized_replay": True, "max_iters": 6, "resume": True, "frame_stack": 2}
    if algorithm.name == "td3":
        env, settings = AlikeGoals, settings | {"her": "episode", "frame_stack": None, "steps": 15}
    whole = algorithm.briefly(env, log_path=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        stop = at_step(4 * 14 + 12, lambda: os.kill(os.getpid(), signal.SIGINT))
        algorithm.briefly(env, log_path=tmp_path / "parts", callbacks=[stop], **settings)
    resumed = algorithm.briefly(env, log_path=tmp_path / "parts", **settings)
    np.testing.assert_equal(*(optree.tree_leaves(model.state()["model"]) for model in (resumed, whole)))


TEXTS = ["=1+1", "+x", "-x", "@x", "'=1", " =1", "it's", os.fsdecode(b"caf\xe9.txt")]


def test_text_stays_text_and_reads_back_the_same(tmp_path):
    class Labelled(Drift):
        texts = iter(TEXTS)

        def step(self, action):
            *outcome, is_cut, _ = super().step(action)
            return *outcome, is_cut, {"=label": next(self.texts) if is_cut else "", "loss": -1.5}

    RANDOM.briefly(
        Labelled,
        steps=7,
        max_iters=len(TEXTS),
        log_path=tmp_path,
        info_keywords=["=label", "loss"],
        log_formats=["json"],
    )
    for table in (
        logger.read_csv(tmp_path / "progress.csv"),
        logger.read_json(tmp_path / "progress.json"),
        bench.load_results(tmp_path),
    ):
        assert list(table["=label"]) == TEXTS and set(table["loss"]) == {-1.5}
    for name in ("progress.csv", "0.0.monitor.csv"):
        cells = (tmp_path / name).read_text().replace("\n", ",").split(",")
        assert "-1.5" in cells and not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "@", "-x"))]


def test_more_environments_than_descriptors(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        RANDOM.briefly(Drift, num_env=300, steps=7, max_iters=1, log_path=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(bench.load_results(tmp_path)) == 300


def test_the_draft_of_an_export_blocks_no_run(tmp_path):
    (tmp_path / ".export.0123abcd.partial").mkdir()
    RANDOM.briefly(Drift, log_path=tmp_path)
    assert read_checkpoint(tmp_path)["run"]["finished"]


def test_a_stop_while_the_replay_is_written_stores_no_step_twice(tmp_path, monkeypatch):
    def signalled(*arguments, **options):
        monkeypatch.undo()
        os.kill(os.getpid(), signal.SIGINT)

    settings = {"log_path": tmp_path, "resume": True, "max_iters": 5, "save_interval": 3}
    plant = at_step(1, lambda: monkeypatch.setattr(np, "savez", signalled))
    with pytest.raises(KeyboardInterrupt):
        UNCOMPILED["deepq"].briefly(Drift, callbacks=[plant], **settings)
    UNCOMPILED["deepq"].briefly(Drift, **settings)
    with np.load(tmp_path / "checkpoints/replay-rank000.npz") as replay:
        assert replay["stepped"].sum() == read_checkpoint(tmp_path)["run"]["tally"]["env_steps"]


def test_tensorboard_takes_a_name_that_is_not_utf8(tmp_path):
    with logger.scoped_configure(str(tmp_path), ["tensorboard"]):
        logger.logkv(TEXTS[-1], 1.5)
        logger.dumpkvs()
    assert logger.read_tb(tmp_path / "tb")["caf\\udce9.txt"].tolist() == [1.5]


def test_a_folder_that_a_callback_renames_gets_no_twin(tmp_path):
    def rename(run):
        (tmp_path / "run").rename(tmp_path / "moved")

    with pytest.raises(RunError, match="deleted or renamed"):
        RANDOM.briefly(Drift, log_path=tmp_path / "run", callbacks=[rename], eval_interval=1, plot_curves=True)
    assert not (tmp_path / "run").exists()


def test_a_run_outlives_the_loss_of_its_lock_file(tmp_path):
    RANDOM.briefly(Drift, log_path=tmp_path, callbacks=[lambda run: (tmp_path / ".lock").unlink(missing_ok=True)])
    assert read_checkpoint(tmp_path)["run"]["finished"]


def test_a_runner_needs_only_begin_and_save_files_to_keep_files_of_its_own(tmp_path):
    class Runner(ppo2.Runner):
        def begin(self, folder):
            return []

        def save_files(self, folder, whole):
            (folder / "own").touch()

    settings = {"nsteps": 16, "max_iters": 1, "xla": False, "log_path": tmp_path, "info_keywords": ["misspelt"]}
    fit_variant(ppo2.Config, ppo2.Model, Runner, "mlp", "CartPole-v1", settings | {"max_episode_steps": 4}).close()
    assert (tmp_path / "checkpoints" / "own").exists()
    assert (tmp_path / "log.txt").read_text().count("has had info['misspelt']") == 1
