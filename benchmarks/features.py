"""What a feature costs: steps a second with it, beside those without it. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

from baselines.common._resolution import find_algorithm
from baselines.common.recording import record
from benchmarks.offline import peer_iql
from benchmarks.pages import publish

_TICTACTOE, _CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3", "pettingzoo.classic.connect_four_v3"
_LIMITED, _SPREAD = "benchmarks.velocity:HopperVelocity-v0", "mpe2.simple_spread_v4"
_SELF_PLAY = "self-play, and a random opponent", {"snapshot_interval": 2000}, {"opponent": "random"}
_LIMIT = "a cost limit, and none", {"cost_limit": 25}, {}
_KERAS = "a Keras MLP, and mlp", {"network": "benchmarks.speed_tasks:keras_mlp"}, {}
# The algorithm, the task, its steps, and the two sides' names and settings.
_CASES = [
    ("ppo2", _TICTACTOE, 20_000, *_SELF_PLAY),
    ("deepq", _TICTACTOE, 12_000, *_SELF_PLAY),
    ("ppo2", _CONNECT_FOUR, 20_000, *_SELF_PLAY),
    *((alg, _LIMITED, steps, *_LIMIT) for alg, steps in (("ppo2", 30_000), ("trpo_mpi", 30_000), ("sac", 6000))),
    ("ppo2", "CartPole-v1", 100_000, *_KERAS),
    ("ippo", _SPREAD, 6000, "four agents, and one", {"env_kwargs": {"N": 4}}, {"env_kwargs": {"N": 1}}),
]


def _rate(alg, env, steps, settings):
    """The median over the later half of the log, which leaves out compiling and any warm-up."""
    settings = {"network": None, "total_timesteps": steps, "log_interval": 1, "verbose": 0, "seed": 0} | settings
    with find_algorithm(alg).fit(env=env, **settings) as model:
        return model.history["fps"].iloc[len(model.history) // 2 :].median()


def _iql_rates(peer_python):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.npz")
        record("Hopper-v5", log, num_env=1, num_timesteps=20_000, seed=0)
        theirs = peer_iql(peer_python, log, "Hopper-v5", 0, 1000)["rate"]
        return _rate("iql", None, 3000, {"demonstrations": log, "num_hidden": 256}), theirs


def _rows(peer_python):
    def row(alg, task, sides, first, second):
        return alg, task, sides, f"{first:.0f}", f"{second:.0f}", f"{first / second:.2f}"

    for alg, env, steps, sides, *settings in _CASES:
        rates = (_rate(alg, env, steps, each) for each in settings)
        yield row(alg, env.replace(":", ".").rpartition(".")[2], sides, *rates)
    if peer_python:
        yield row("iql", "Hopper-v5", "our gradient steps, and d3rlpy's, at 256 units", *_iql_rates(peer_python))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", help="a Python with d3rlpy and MuJoCo")
    columns = "algorithm", "task", "the two sides", "first, steps a second", "second", "ratio"
    publish("features", _rows(parser.parse_args().peer_python), *columns)


if __name__ == "__main__":
    main()
