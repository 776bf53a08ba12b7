import numpy as np
import pytest

from tests.support.filming import run_python

_RECORD = "from baselines import record; record.main()"
_AGAINST_GYMNASIUM = """
import sys, gymnasium, numpy as np
from baselines import record
record.main()
data = np.load(sys.argv[-1])
for index in range(2):
    env = gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=48, height=48)
    env.reset(seed=index)
    for time in range(2):
        np.testing.assert_array_equal(data["views"][time, index], env.render())
        env.step(data["actions"][time, index])
    env.close()
"""
_FLAGS = ["--env=InvertedPendulum-v5", "--num_env=2", "--num_timesteps=2", "--width=48", "--height=48"]


@pytest.mark.needs("libegl1")
def test_mujoco_renders_without_a_display(tmp_path):
    size = "--env_kwargs={'width': 48, 'height': 48}"
    result = run_python(_AGAINST_GYMNASIUM, *_FLAGS, size, "--out", tmp_path / "a.npz")
    assert result.returncode == 0, result.stderr
    assert np.load(tmp_path / "a.npz")["views"].std() > 5


def test_missing_opengl_says_what_to_install(tmp_path):
    no_drivers = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    result = run_python(_RECORD, *_FLAGS, "--out", tmp_path / "a.npz", **no_drivers)
    assert result.returncode == 2 and result.stderr.count("\n") == 1, result.stderr
    assert "apt install libegl1" in result.stderr and not list(tmp_path.iterdir())
