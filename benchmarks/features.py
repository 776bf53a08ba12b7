"""What a feature costs: steps a second with it, beside those without it. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

from baselines import iql
from baselines.common.recording import record
from benchmarks.offline import peer_iql
from benchmarks.pages import publish
from benchmarks.timing import our_command, race

_TICTACTOE, _CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3", "pettingzoo.classic.connect_four_v3"
_LIMITED, _SPREAD = "benchmarks.velocity:HopperVelocity-v0", "mpe2.simple_spread_v4"
_SELF_PLAY = "self-play, and a random opponent", {"snapshot_interval": 2000}, {"opponent": "random"}
_LIMIT = "a cost limit, and none", {"cost_limit": 25}, {}
_KERAS = "a Keras MLP, and mlp", {"network": "benchmarks.speed_tasks:keras_mlp"}, {}
_REPLAY = {"learning_starts": 500, "log_interval": 10}  # so that learning begins before the timing does
# The algorithm, the task, settings of both sides, and the two sides' names and own settings.
_CASES = [
    ("ppo2", _TICTACTOE, {}, *_SELF_PLAY),
    ("deepq", _TICTACTOE, _REPLAY, *_SELF_PLAY),
    ("ppo2", _CONNECT_FOUR, {}, *_SELF_PLAY),
    *((alg, _LIMITED, {}, *_LIMIT) for alg in ("ppo2", "trpo_mpi")),
    ("sac", _LIMITED, {"learning_starts": 100}, *_LIMIT),
    ("ppo2", "CartPole-v1", {}, *_KERAS),
    ("ippo", _SPREAD, {}, "four agents, and one", {"env_kwargs.N": 4}, {"env_kwargs.N": 1}),
]


def _iql_rates(peer_python):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.npz")
        record("Hopper-v5", log, num_env=1, num_timesteps=20_000, seed=0)
        theirs = peer_iql(peer_python, log, "Hopper-v5", 0, 1000)["rate"]
        with iql.fit(
            None, None, demonstrations=log, num_hidden=256, total_timesteps=3000, log_interval=1, verbose=0
        ) as model:
            return model.history["fps"].median(), theirs


def _rows(peer_python):
    def row(alg, task, sides, first, second):
        return alg, task, sides, f"{first:.0f}", f"{second:.0f}", f"{first / second:.2f}"

    for alg, env, shared, sides, *settings in _CASES:
        shared = {"alg": alg, "env": env, "seed": 0, "num_timesteps": 10**8, "log_interval": 1} | shared
        rates = (job.steps_per_second for (job,) in race([[our_command(shared | each)] for each in settings], 3))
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
