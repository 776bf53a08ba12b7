"""Run directories with chosen numbers, written as a run writes them."""

import json
from pathlib import Path

from baselines.common._checkpoints import write_checkpoint

LOGS = Path(__file__).parents[1] / "data" / "logs"


def write_run(
    path, scores, length=10, finished=True, diverged=False, alg="ppo2", env="Task-v0", command=(), **settings
):
    """One episode of `length` steps a second, and a row of progress after each."""
    path.mkdir(parents=True)
    numbered = list(enumerate(scores, start=1))
    episodes = "".join(f"{score},{length},{number}\n" for number, score in numbered)
    (path / "0.0.monitor.csv").write_text('# {"t_start": 0} \nr,l,t\n' + episodes)
    rows = "".join(f"{number * length},{score},{length},{-number}\n" for number, score in numbered)
    (path / "progress.csv").write_text("env_steps,eprewmean,fps,loss\n" + rows)
    record = {"alg": alg, "env": env, "ranks": 1, "command": list(command)} | ({"diverged": "NaN"} if diverged else {})
    (path / "config.json").write_text(json.dumps(record | {"settings": {"log_path": str(path), **settings}}))
    write_checkpoint(path / "checkpoints" / "latest", {"model": [], "run": {"finished": finished}})
    return path
