"""Quick runs for sweeps and studies.

As `--alg=tests.support.jobs`, this is an algorithm that builds no graph, so its process starts in under a second.
"""

import dataclasses
import sys
import types

import numpy as np

from baselines import run
from baselines.common.graph import Layout
from baselines.common.settings.config import RunConfig
from baselines.common.training import fit_variant


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    x: float = 1.0
    block_steps: int = 1
    search_space = types.MappingProxyType({"x": "0..1", "gamma": "0.5,0.9"})


class Model:
    layout, theta, wrapper_normalizer = Layout({}), np.zeros(0), None
    engine = types.SimpleNamespace(gpu=None, graph=None, threads=1)
    start_training = finish_update = finish_training = restore = lambda *arguments: None

    def __init__(self, spaces, config, ranks):
        self.spaces, self.config, self.ranks = spaces, config, ranks

    def state(self):
        settings = {**vars(self.config), "comm": None}
        return {"algorithm": type(self).__module__, "env": self.env_record, "settings": settings}

    def update(self, batch, progress):
        return {}


class Runner:
    state, restore = dict, lambda *arguments: None

    def __init__(self, stepper, model):
        self.stepper, self.take_counts, self.steps_per_update = stepper, stepper.take_counts, model.config.block_steps

    def run(self, progress):
        for _ in range(self.steps_per_update):
            self.stepper.step(np.zeros(1, int))


def fit(network, env, **settings):
    return fit_variant(Config, Model, Runner, network, env, settings)


def run_jobs_in_this_process(monkeypatch):
    """Spare each run of a real algorithm its import of TensorFlow."""

    def run_jobs(jobs, slots, on_end, should_stop=None):
        for job in jobs:
            monkeypatch.setattr(sys, "orig_argv", job.command())
            run.main(job.command()[3:]).close()
            on_end(job, None)

    for command in ("sweep", "tune"):
        monkeypatch.setattr(f"baselines.{command}.run_jobs", run_jobs)
