import gymnasium
import numpy as np
import pytest

from baselines.record import main
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.filming import SCREEN, refusal, screen_kwargs


@each_algorithm(among=some("ppo2", "sac", among=UNCOMPILED))
def test_a_trained_policy_in_its_saved_environment(algorithm, tmp_path):
    settings = {"env_kwargs": screen_kwargs(algorithm, length=4), "frame_stack": 2, "total_timesteps": 0}
    with algorithm.briefly(SCREEN, log_path=tmp_path / "run", **settings) as model:
        flags = "--num_env 3 --num_timesteps 6 --deterministic --width 5 --height 4"
        main([f"--load_path={tmp_path}/run", f"--out={tmp_path}/a.npz", *flags.split()])
        data, state = np.load(tmp_path / "a.npz"), None
        for time in range(6):
            actions, state = model.predict(data["obs"][time], state, time == 4, deterministic=True)
            np.testing.assert_array_equal(data["actions"][time], actions)
    assert data["obs"].shape == (6, 3, 6) and data["views"].shape == (6, 3, 4, 5, 3)
    assert data["views"][:, 2, 0, 0, 0].tolist() == [0, 20, 40, 60, 0, 20]
    # The stack that ends an episode holds its last two frames, and the next one starts blank.
    np.testing.assert_array_equal(data["next_obs"][3, :, :3], data["obs"][3, :, 3:])
    assert data["truncated"][3].all() and not data["obs"][4, :, :3].any()


def test_a_retired_id_brings_a_notice(tmp_path, capsys):
    main(["--env=Pendulum-v0", "--num_timesteps=1", f"--out={tmp_path}/a.npz"])
    assert "using Pendulum-v1" in capsys.readouterr().err


def test_atari_views_and_frames(tmp_path):
    flags = "--env=PongNoFrameskip-v4 --num_timesteps=2 --width=160 --height=210 --noop_max=0 --fire_reset=False"
    main([*flags.split(), f"--out={tmp_path}/a.npz", f"--frames={tmp_path}/frames"])
    with gymnasium.make("PongNoFrameskip-v4") as env:
        np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["views"][0, 0], env.reset(seed=0)[0])
    assert sorted(path.name for path in (tmp_path / "frames").iterdir()) == ["obs-0-000000.png", "obs-0-000001.png"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out=a.npz", "--env"),
        ("--env=CartPole-v1", "--out"),
        ("--env=CartPole-v1 --out=taken", "--overwrite"),
        ("--env=CartPole-v1 --frames=.", "new or empty"),
        ("--env=CartPole-v1 --frames=new", "no image"),
        ("--env=CartPole-v1 --frames=new --out=new/a.npz", "of their own"),
        ("--env=CartPole-v1 --out=a.npz --width=8", "height"),
        ("--env=CartPole-v1 --out=a.npz --deterministic", "random policy"),
        ("--env=CartPole-v1 --out=a.npz --num_timesteps=1e15", "GB free"),
        ("--env=CartPol-v1 --out=a.npz", "CartPole-v1"),
    ],
)
def test_bad_usage_writes_nothing(words, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")
    assert message in refusal(main, capsys, *words.split())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
