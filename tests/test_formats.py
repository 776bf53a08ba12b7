"""Files of every released format still open, whole. The files themselves must never be made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import baselines
from baselines import bench, logger, run

FORMAT_1 = Path(__file__).parent / "data" / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_loads(name):
    observations, values, actions = (EXPECTED[name][key] for key in ("observations", "values", "actions"))
    with baselines.load(FORMAT_1 / name) as model:
        outputs = model.value(observations), model.predict(observations, deterministic=True)[0]
    for found, expected in zip(outputs, (values, actions), strict=True):
        if isinstance(expected, dict):  # by agent
            found, expected = [found[agent] for agent in expected], list(expected.values())
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_resumes(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    episodes = list(bench.load_results(folder)["r"])
    run.main([f"--config={folder}", f"--log_path={folder}", "--resume", "--max_iters=3"]).close()
    assert list(logger.read_csv(folder / "progress.csv")["env_steps"]) == [32, 64, 96]
    assert episodes and list(bench.load_results(folder)["r"])[: len(episodes)] == episodes
    has_replay = name in ("deepq", "sac_discrete")
    assert ("restored with 64 transitions" in (folder / "log.txt").read_text()) == has_replay
