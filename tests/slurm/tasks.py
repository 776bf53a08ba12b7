"""An environment that cannot be finished in a job's first life, and takes no processor time to show that."""

import os
import time

import gymnasium

from tests.support.probes import Drift


class SlowAtFirst(Drift):
    def step(self, action):
        if not os.environ.get("SLURM_RESTART_COUNT"):
            time.sleep(0.2)
        return super().step(action)


gymnasium.register("SlowAtFirst-v0", SlowAtFirst)
