"""Files of every released format still open, whole. The files themselves must never be made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import baselines
from baselines import bench, logger, run

FORMAT_1 = Path(__file__).parent / "data" / "format-1"


@pytest.mark.parametrize("name", ["ppo2", "deepq"])
def test_format_1_loads_and_resumes(name, tmp_path):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    model = baselines.load(FORMAT_1 / name / "checkpoints" / "latest")
    np.testing.assert_allclose(model.value(expected["observations"]), expected["values"][name], atol=1e-5)

    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    episodes = list(bench.load_results(folder)["r"])
    run.main([f"--config={folder}", f"--log_path={folder}", "--resume", "--max_iters=3"])
    assert list(logger.read_csv(folder / "progress.csv")["env_steps"]) == [32, 64, 96]
    assert episodes and list(bench.load_results(folder)["r"])[: len(episodes)] == episodes
    assert ("restored with 64 transitions" in (folder / "log.txt").read_text()) == (name == "deepq")
