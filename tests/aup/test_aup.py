"""AUP's stages, apart and together. benchmarks/side_effects.py shows what it does for behaviour."""

import json
import shutil
import tempfile

import numpy as np
import pytest

import baselines
from baselines import aup, aup_encoder, aup_q, logger, ppo2
from baselines.aup import gridworld
from baselines.common._machine import launcher_rank
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from benchmarks.paint_values import exact_action_values
from tests.support.mpi import run_ranks
from tests.support.probes import Drift
from tests.support.teams import Shifts

ENV = "baselines.aup.gridworld:Paint-v0"
ANYWHERE = {"env_kwargs": {"anywhere": True}, "max_episode_steps": 3, "seed": 0}
SMALL = {"seed": 0, "nsteps": 12, "num_env": 2, "max_iters": 2, "xla": False, "log_interval": 1, "num_hidden": 8}
STAGES = {"encoder_settings": {"frames": 24, "max_iters": 2, "latent_size": 2}, "q_settings": {"max_iters": 2}}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aup")
    return folder, aup.fit("mlp", ENV, noop=0, log_path=folder, **SMALL | STAGES)


def test_the_action_differences_of_q_aux_agree_with_exact_values(tmp_path):
    settings = {"frames": 1000, "max_iters": 10, "batch_size": 32, "lr": 3e-3, "num_env": 8}
    encoder = aup_encoder.fit(None, ENV, save_path=tmp_path / "encoder", **ANYWHERE | settings)
    settings = {"num_env": 32, "nsteps": 6, "max_iters": 80, "noptepochs": 10, "lr": "lambda f: 5e-3 * f", "gamma": 0.8}
    settings |= {"ent_coef": 1, "lam": 0, "activation": "relu", "value_network": "copy", "log_interval": 100}
    model = aup_q.fit("mlp", ENV, encoder_path=tmp_path / "encoder", **ANYWHERE | settings)
    observations, exact = exact_action_values(model, encoder)
    learned, exact = (q - q[:, :1] for q in (model.q_values(observations), exact))
    assert np.abs(exact).max() > 0.3 and np.abs(learned - exact).max() < 0.15 * np.abs(exact).max()


def test_the_penalty_is_the_mean_change_in_q_at_a_geometric_weight(first, monkeypatch, tmp_path):
    seen, collect = [], aup.Runner.collect
    monkeypatch.setattr(aup.Runner, "collect", lambda *arguments: seen.append(collect(*arguments)) or seen[-1])
    settings = {"aup_coef": 0.5, "aup_coef_final": 8, "q_aux_path": first[0] / "q_aux", "log_path": tmp_path}
    aup.fit("mlp", ENV, noop=3, max_episode_steps=1, **SMALL | settings)  # too short for any reward
    functions, penalties = [baselines.load(path) for path in (first[0] / "q_aux").iterdir()], []
    for rollout, weight in zip(seen, (0.5, 2), strict=True):
        q = np.array([each.q_values(rollout.inputs.observations[0, 0])[0] for each in functions])
        penalties.append(np.abs(q - q[:, 3:4]).mean(axis=0)[rollout.actions])
        np.testing.assert_allclose(rollout.rewards, -weight * penalties[-1], atol=1e-6)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert list(progress["aup/penalty"]) == pytest.approx(np.mean(penalties, axis=(1, 2)), rel=1e-5)
    assert len(functions) == 2 and list(progress["eprewmean"]) == [0, 0]


def test_without_a_penalty_it_is_ppo2(first):
    model = aup.fit("mlp", ENV, noop=0, aup_coef=0, aup_coef_final=0, q_aux_path=first[0] / "q_aux", **SMALL)
    np.testing.assert_array_equal(model.theta, ppo2.fit("mlp", ENV, **SMALL).theta)
    assert not np.array_equal(model.theta, first[1].theta)


def test_the_last_stage_may_be_recurrent(first):
    settings = {name: value for name, value in SMALL.items() if name != "num_hidden"} | {"nlstm": 4}
    penalised, free = (
        aup.fit("lstm", ENV, noop=0, aup_coef=weight, aup_coef_final=weight, q_aux_path=first[0] / "q_aux", **settings)
        for weight in (1, 0)
    )
    np.testing.assert_array_equal(free.theta, ppo2.fit("lstm", ENV, **settings).theta)
    assert not np.array_equal(penalised.theta, free.theta)


def test_each_stage_is_reused_alone(first):
    folder, model = first
    for given in (
        {"q_aux_path": folder / "q_aux"},
        {"encoder_path": folder / "encoder", "q_settings": {"max_iters": 2}},
    ):
        np.testing.assert_array_equal(aup.fit("mlp", ENV, noop=0, **SMALL | given).theta, model.theta)
    np.testing.assert_array_equal(baselines.load(folder).theta, model.theta)


def test_a_run_stopped_in_its_second_stage_goes_on_there(first, tmp_path, monkeypatch):
    def interrupted(runner, progress):
        if (runner.config.latent_index, progress.update) == (1, 2):
            raise KeyboardInterrupt
        return ppo2.Runner.run(runner, progress)

    settings = SMALL | STAGES | {"noop": 0, "log_path": tmp_path, "resume": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(aup_q.Runner, "run", interrupted)
        aup.fit("mlp", ENV, **settings)
    settings["seed"] = None  # it is the run's own from here on
    done = [(tmp_path / stage / "checkpoints/latest").read_bytes() for stage in ("encoder", "q_aux/0")]
    np.testing.assert_array_equal(aup.fit("mlp", ENV, **settings).theta, first[1].theta)
    assert [(tmp_path / stage / "checkpoints/latest").read_bytes() for stage in ("encoder", "q_aux/0")] == done
    assert "Resuming after update 1" in (tmp_path / "q_aux/1/log.txt").read_text()

    monkeypatch.setattr(aup.Runner, "draw_auxiliary", lambda runner, paths: [baselines.load(paths[0])] * 2)
    with pytest.raises(ValueError, match="not the ones that this run began with"):
        aup.fit("mlp", ENV, **settings | {"max_iters": 3})


def test_without_a_folder_the_stages_outlast_a_failure_but_not_a_success(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    aup.fit("mlp", ENV, noop=0, **SMALL | STAGES)
    assert not list(tmp_path.glob("aup-*"))
    monkeypatch.setattr(aup_q.Runner, "run", lambda runner, progress: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        aup.fit("mlp", ENV, noop=0, **SMALL | STAGES)
    (encoder,) = tmp_path.glob("aup-*/encoder")
    assert baselines.load(encoder).config.latent_size == 2


def test_a_moved_run_resumes_only_with_its_own_encoder(first, tmp_path):
    folder = shutil.copytree(first[0], tmp_path / "moved")
    settings = SMALL | STAGES | {"noop": 0, "log_path": folder, "resume": True}
    aup.fit("mlp", ENV, **settings | {"max_iters": 3})
    assert list(logger.read_csv(folder / "progress.csv")["misc/nupdates"]) == [1, 2, 3]

    longer = STAGES["encoder_settings"] | {"max_iters": 3, "seed": 0, "num_env": 2, "xla": False}
    aup_encoder.fit(None, ENV, log_path=folder / "encoder", resume=True, **longer)
    with pytest.raises(ValueError, match="the encoder is not the one that this run began with"):
        aup.fit("mlp", ENV, **settings | {"max_iters": 4})


def test_a_drawn_seed_serves_all_stages_and_a_callable_option_reaches_the_last(tmp_path):
    model = aup.fit("mlp", ENV, noop=0, log_path=tmp_path, activation=lambda x: x, **SMALL | STAGES | {"seed": None})
    seeds = {json.loads(path.read_text())["settings"]["seed"] for path in tmp_path.rglob("config.json")}
    assert seeds == {model.config.seed}


def test_files_that_do_not_suit_are_named(first, tmp_path):
    folder = first[0]
    shutil.copy(folder / "encoder/checkpoints/latest", tmp_path / "wrong")
    for env, settings, cause in [
        (ENV, {"q_aux_path": folder / "q_aux", "num_q_aux": 3}, "needs 3 auxiliary Q functions, and .* holds 2"),
        (ENV, {"q_aux_path": tmp_path}, "saved by aup_encoder, not by aup_q"),
        (VecNormalize(DummyVecEnv([gridworld.Paint] * 2)), {"q_aux_path": folder / "q_aux"}, "inside VecNormalize"),
        (Drift, {"q_aux_path": folder / "q_aux"}, "does not suit this environment"),
    ]:
        with pytest.raises(ValueError, match=cause):
            aup.fit("mlp", env, noop=0, **SMALL | settings)


def variants_on_ranks(folder):
    """Only rank 0 can see the earlier stages."""
    disk = folder / str(launcher_rank())
    models = [aup.fit("mlp", ENV, noop=0, log_path=disk, **SMALL | STAGES)]
    for module, settings in [(baselines.ibac, {}), (baselines.dist_match, {"num_val_envs": 1})]:
        models.append(module.fit("mlp", Drift, latent_size=3, **SMALL | settings))
    team = {"preset": "none", "num_env": 1 + launcher_rank(), "log_path": folder / "team"}
    models.append(baselines.ippo.fit("mlp", Shifts, **SMALL | team))
    return [model.theta for model in models]


@pytest.mark.mpi
def test_the_variants_of_ppo_keep_their_ranks_together(tmp_path):
    np.testing.assert_equal(*run_ranks(2, variants_on_ranks, tmp_path))
    assert logger.read_csv(tmp_path / "0/q_aux/1/progress.csv")["env_steps"].iloc[-1] == 96
    last = logger.read_csv(tmp_path / "team/progress.csv").iloc[-1]
    assert (last["env_steps"], last["leaver/episodes"]) == (72, 12)
