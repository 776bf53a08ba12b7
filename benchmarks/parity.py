"""Train PPO2 on Pong, and have Stable-Baselines3 repeat each update from the same state, with the same actions."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from baselines import logger, ppo2
from baselines.common._records import settings_record

ENV = "PongNoFrameskip-v4"
# Stable-Baselines3 clips values in another way, so neither side does. The tests check ours against the original's.
SETTINGS = {"seed": 0, "lr": 2.5e-4, "clip_vf": False}


def record(folder: Path, updates: int, load_path: str | None) -> ppo2.Config:
    class Recording(ppo2.Model):
        def optimize(self, theta: np.ndarray, batch: ppo2.Batch, plan: Any) -> tuple[np.ndarray, Any]:
            slots, rows = self.parts["optimizer"].state(), plan.minibatches.rows
            after, columns = super().optimize(theta, batch, plan)
            vectors = {"before": theta, "after": after, "mean": slots["mean"], "mean_square": slots["mean_square"]}
            arrays = {name: getattr(batch, name) for name in ("actions", "neglogpacs", "returns")}
            for kind, vector in vectors.items():
                arrays |= {f"{kind}/{name}": array for name, array in self.layout.arrays(vector).items()}
            path = folder / f"{len(list(folder.iterdir())):05}.npz"
            np.savez(path, frames=batch.inputs.observations, rows=rows, steps=slots["steps"], **arrays)
            return after, columns

    settings = SETTINGS | {"max_iters": updates, "load_path": load_path}
    with (
        logger.scoped_configure(os.fspath(folder.parent / "log"), []),
        ppo2.fit_variant(ppo2.Config, Recording, ppo2.Runner, "cnn", ENV, settings) as model,
    ):
        return model.config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    parser.add_argument("--updates", type=int, default=8, help="a new agent's first games end in the seventh")
    parser.add_argument("--load_path", help="start from this checkpoint or run")
    arguments = parser.parse_args()
    if not Path(arguments.peer_python).is_file():
        parser.error(f"{arguments.peer_python} does not exist. Run `make benchmark`, or pass --peer_python.")
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "updates")).mkdir()
        config = record(folder, arguments.updates, arguments.load_path)
        settings = settings_record(config) | {"alg": "ppo2", "env": ENV, "library": "sb3", "workers": 0}
        subprocess.run(
            [arguments.peer_python, Path(__file__).with_name("parity_peer.py"), folder, json.dumps(settings)],
            check=True,
        )


if __name__ == "__main__":
    main()
