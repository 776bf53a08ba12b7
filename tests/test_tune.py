"""Studies of real runs in real processes. Their algorithm builds no graph, so that a trial takes about a second."""

import contextlib
import json
import resource
import shutil
import subprocess
import time

import optuna
import pandas
import pytest

from baselines import compare, sweep, tune
from baselines._commands.study import Study, Task, dimension
from baselines.common._checkpoints import write_checkpoint
from baselines.common._resolution import BUILT_IN, find_algorithm
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import split_flags, typed_settings
from baselines.common.settings.fields import field_types
from tests.support import mpi
from tests.support.filming import refusal
from tests.support.jobs import run_jobs_in_this_process
from tests.support.logs import write_run

LAB = """
import os, pathlib, time
from baselines.common.errors import NotFiniteError
from baselines.common.training import fit_variant
from tests.support import jobs
from tests.support.jobs import Config, Runner

class Model(jobs.Model):
    def update(self, batch, progress):
        x, folder = self.config.x, pathlib.Path(self.config.log_path)
        if 0.7 < x < 0.8:
            raise NotFiniteError("It diverged.")
        if folder.name == "0001" and progress.update == 3 and not os.path.exists("waiting"):
            pathlib.Path("waiting").touch()
            time.sleep(500)
        if folder.parent.name == "trials" and int(folder.name) > 7 and x > 0.8 and progress.update == 4:
            time.sleep(500)  # unless it is pruned
        return {"miss": abs(x - 0.3) + (0 if folder.parent.name == "trials" else 10)}

def fit(network, env, **settings):
    return fit_variant(Config, Model, Runner, network, env, settings)
"""
RUN = ["--alg=lab", "--env=CartPole-v1", "--num_timesteps=5", "--plot_curves=False", "--gamma=1"]


def test_a_study_is_killed_goes_on_in_two_processes_and_reports_fresh_scores(tmp_path):
    (tmp_path / "lab.py").write_text(LAB)
    flags = ["--out=out", "--trials=11", "--metric=miss", "--minimize", "--finalists=2", "--seeds=2", "--jobs=1"]
    words = mpi.command(0, "-m", "baselines.tune", *flags, "--", *RUN)
    options = {"cwd": tmp_path, "env": mpi.environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **options) as killed:
        while not (tmp_path / "waiting").exists():
            assert killed.poll() is None
            time.sleep(0.05)
        killed.kill()
    with subprocess.Popen(words, **options) as first, subprocess.Popen(words, **options) as second:
        outputs = [each.communicate()[0] for each in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0) and all("trial 00" in each for each in outputs)

    trials = pandas.read_csv(tmp_path / "out" / "trials.csv", index_col="trial")
    assert list(trials.index) == list(range(11)) and list(trials) == ["state", "miss", "x", "reason"]
    assert "Resuming after update 2" in (tmp_path / "out/trials/0001/output.txt").read_text()
    diverged, complete = trials[trials["x"].between(0.7, 0.8)], trials[trials["state"] == "complete"]
    assert set(diverged["state"]) == {"fail"} and all("It diverged." in reason for reason in diverged["reason"])
    assert trials["state"][8] == "pruned" and complete["miss"].tolist() == pytest.approx(abs(complete["x"] - 0.3))

    scores, best = (json.loads((tmp_path / "out/best" / name).read_text()) for name in ("scores.json", "config.json"))
    assert scores["trial"] == complete["miss"].idxmin() and best["settings"]["x"] == trials["x"][scores["trial"]]
    assert scores["tuned"] == pytest.approx([10 + complete["miss"].min()] * 2) and scores["untuned"] == [10.7] * 2
    seeds = [
        {json.loads(path.read_text())["settings"]["seed"] for path in (tmp_path / "out" / phase).rglob("config.json")}
        for phase in ("trials", "finalists", "fresh")
    ]
    assert len(set.union(*seeds)) == sum(map(len, seeds))


def test_a_real_study_leaves_a_config_for_an_arm_of_a_sweep(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_jobs_in_this_process(monkeypatch)
    run = ["--alg=random", "--env=CartPole-v1", "--num_timesteps=50", "--eval_episodes=1", "--plot_curves=False"]
    study = ["--out=study", "--trials=1", "--seeds=1", "--only", "--search", "block_steps=5..6", "--", *run]
    arms = ["--out=runs", "--arm", "tuned, once=--config=study/best"]
    tune.main(study)
    sweep.main(arms)
    compare.main(["runs"])
    printed = capsys.readouterr()
    assert "tuned, once" in printed.out and "last evaluation" in printed.out and not printed.err
    (record,) = (tmp_path / "runs").rglob("config.json")
    settings = json.loads(record.read_text())["settings"]
    assert settings["seed"] == 0 and settings["block_steps"] in (5, 6)


def space_of(texts, alg="ppo2"):
    return {
        name: dimension(name, text, field_types(find_algorithm(alg).Config).get(name)) for name, text in texts.items()
    }


@pytest.mark.parametrize("alg", [name for name in BUILT_IN if name != "random"])
def test_each_algorithm_takes_the_ends_of_its_search_space(alg):
    config_class = find_algorithm(alg).Config
    needed = {"aup": {"noop": 0}, "aup_q": {"encoder_path": "a"}}.get(alg, {})
    needed |= {"demonstrations": "a"} if alg in ("bc", "iql", "gail", "gail_ppo2") else {}
    assert config_class.search_space
    for name, each in space_of(config_class.search_space, alg).items():
        for value in each.extremes:
            config = config_class(**needed | typed_settings({name: value}, config_class))
            assert str(getattr(config, name)) == value


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trials=0 --", "at least 1"),
        ("--trials=1000000 --", "its limit is"),
        ("--search lr=1..0 --", "the lower one first"),
        ("--search lr=log:0..1 --", "must start above 0"),
        ("--search nsteps=1.5..4 --", "needs whole numbers"),
        ("--search learning_rate=0..1 --", "Here it is lr"),
        ("--search gamma=2..3 --", "gamma must be at most 1"),
        ("--search lr=1,2 -- --lr=1", "Give it once"),
        ("--only --", "nothing to search"),
        ("-- --seed=1", "chooses its own seeds"),
        ("-- --lrr=1", "Did you mean lr?"),
        ("--lr=1", "-- RUN FLAGS"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, capsys, words, message):
    assert message in refusal(tune.main, capsys, f"--out={tmp_path}/out", *words.split())
    assert not list(tmp_path.iterdir())


def test_the_first_ten_trials_try_every_choice_and_every_tenth_of_a_range(tmp_path):
    texts = {"gamma": "0.9,0.95,0.98,0.99,0.995,0.999", "lr": "log:1e-10..1", "lam": "0..1", "noptepochs": "3..12"}
    tried = pandas.DataFrame(each.values for each in run_study(tmp_path, 10, succeed, texts))
    tried = tried.astype({"lr": float, "lam": float, "noptepochs": int})
    assert set(tried["gamma"]) == set(texts["gamma"].split(",")) and set(tried["noptepochs"]) == set(range(3, 13))
    assert sorted(tried["lr"]) == [float(f"3.162e{power}") for power in range(-10, 0)]
    assert sorted(tried["lam"]) == pytest.approx([0.05 + tenth / 10 for tenth in range(10)])
    assert abs(tried["lam"].corr(tried["noptepochs"])) < 0.9


def run_study(out, trials, train, space=None):
    """In this process, with `train(job)` in place of a run. It returns why the run failed, if it did."""
    space = space_of(space or {"lr": "log:1e-5..1"})
    task = Task({"env": "CartPole-v1", "env_kwargs.api_key": "hunter2"}, space, "eprewmean", False, None)
    with contextlib.closing(Study(out, task)) as study:
        for job in study.jobs(trials):
            shutil.rmtree(job.path, ignore_errors=True)
            study.end(job, train(job))
        return study.results()


def succeed(job):
    write_run(job.path, [1])


def test_the_search_leaves_values_that_diverge(tmp_path):
    def train(job):
        diverges = (lr := float(job.flags["lr"])) > 3e-3
        write_run(job.path, [lr], finished=not diverges, diverged=diverges)
        return "NaN" if diverges else None

    results = run_study(tmp_path, 50, train)
    assert sum(result.state == "fail" for result in results[20:]) < 15
    assert run_study(tmp_path, 50, pytest.fail) == results  # a divergence is not tried again
    with pytest.raises(UsageError, match="has the space"):
        run_study(tmp_path, 50, pytest.fail, {"lr": "0..2"})


def test_trials_that_crashed_are_tried_again(tmp_path):
    before = run_study(tmp_path, 12, lambda job: "The licence server is down.")
    after = run_study(tmp_path, 12, succeed)
    assert [each.state for each in before] == ["fail"] * 10 and [each.state for each in after] == ["complete"] * 12
    assert [each.values for each in before] == [each.values for each in after[:10]]


def test_a_trial_without_a_gradient_step_has_no_score(tmp_path):
    def train(job):
        state = {"run": {"finished": True}, "model": {"parts": {"gradient_steps": 0}}}
        write_checkpoint(write_run(job.path, [1]) / "checkpoints" / "latest", state)

    assert run_study(tmp_path, 1, train)[0][1:3] == ("fail", None)


def test_a_study_outlives_a_write_that_was_cut_short(tmp_path):
    run_study(tmp_path, 2, succeed)
    journal, limits = tmp_path / "study.log", resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / "study.log.lock").symlink_to("out/study.log")  # as Optuna's own lock leaves it
    resource.setrlimit(resource.RLIMIT_FSIZE, (journal.stat().st_size + 10, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Cannot write .*study\.log"):
            run_study(tmp_path, 3, succeed)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not journal.read_bytes().endswith(b"\n")
    assert [each.state for each in run_study(tmp_path, 3, succeed)] == ["complete"] * 3
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
    assert len(optuna.load_study(study_name="baselines", storage=storage).trials) == 3


def test_a_trial_gets_the_secrets_and_the_study_keeps_none(tmp_path, capsys):
    def train(job):
        assert job.flags["env_kwargs.api_key"] == "hunter2" and "hunter2" in job.flags["env_kwargs.url"]
        succeed(job)

    for trials in (1, 2):
        run_study(tmp_path, trials, train, {"env_kwargs.url": "x://me:hunter2@a,x://me:hunter2@b"})
    written = [(tmp_path / name).read_text() for name in ("study.log", "trials.csv")]
    assert all("me:***@" in text and "hunter2" not in text for text in [*written, capsys.readouterr().out])


def test_a_narrow_range_keeps_its_digits_and_a_path_its_dots(tmp_path):
    space = {"gamma": "0.99996..0.99999", "env_kwargs.data": "../a.npz,../b.npz"}
    values = pandas.DataFrame(each.values for each in run_study(tmp_path, 10, succeed, space))
    assert values["gamma"].nunique() == 10 and values["gamma"].astype(float).between(0.99996, 0.99999).all()
    assert set(values["env_kwargs.data"]) == {"../a.npz", "../b.npz"}


@pytest.mark.parametrize(
    ("search", "fixed", "left_out"),
    [
        ("", "--alg=ddpg --env=Pendulum-v1 --tau=0.01", "polyak"),
        ("tau=0.01..0.1", "--alg=ddpg --env=Pendulum-v1", "polyak"),
        ("", "--alg=deepq --env=CartPole-v1 --polyak=0.99", "target_network_update_freq"),
    ],
)
def test_a_setting_that_other_flags_rule_out_is_not_searched(tmp_path, search, fixed, left_out):
    task = tune._task(tune._Flags(out=tmp_path, search=search.split()), split_flags(fixed.split()))
    assert left_out not in task.space and "lr" in task.space


def test_a_study_does_not_go_on_under_another_preset(tmp_path, capsys):
    write_run(tmp_path / "trials" / "0000", [1], preset="none")
    assert "preset none" in refusal(tune.main, capsys, f"--out={tmp_path}", "--", "--env=FrozenLake-v1")
