"""Time `predict`, `load` and evaluation against Stable-Baselines3's. Run it on an idle machine.

Each side runs this file under its own Python, and the two take turns at each piece of work.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

_SECONDS, _TURNS = 0.2, 7
# Each model's algorithm and environment. Its network has the default size of Stable-Baselines3.
_MODELS = {
    "PPO, CartPole": ("ppo2", "CartPole-v1"),
    "SAC, HalfCheetah": ("sac", "HalfCheetah-v5"),
    "PPO, Pong": ("ppo2", "PongNoFrameskip-v4"),
}
_WORK = ("predict, 1 observation", "predict, 256 observations", "load and predict", "evaluate, for each step")


def _ours(alg, env, path):
    import baselines
    from baselines.common._resolution import find_algorithm
    from baselines.common.evaluation import Evaluator

    settings = {} if "Pong" in env else {"preset": "none"} | ({"value_network": "copy"} if alg == "ppo2" else {})
    model = find_algorithm(alg).fit(None, env, total_timesteps=0, seed=0, **settings)
    model.save(path)
    evaluator = Evaluator(model, env)

    def load(observation):
        with baselines.load(path) as loaded:
            loaded.predict(observation)

    return model, model.spaces.observation, load, lambda: sum(each.length for each in evaluator.play([0], False, 10**5))


def _theirs(alg, env, path):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecFrameStack

    venv = VecFrameStack(make_atari_env(f"ale_py:{env}"), 4) if "Pong" in env else make_vec_env(env)
    kind = sb3.SAC if alg == "sac" else sb3.PPO
    model = kind("CnnPolicy" if "Pong" in env else "MlpPolicy", venv, seed=0)
    model.save(path)

    def evaluate():
        (frames,) = evaluate_policy(model, model.get_env(), 1, deterministic=False, return_episode_rewards=True)[1]
        return frames / 4 if "Pong" in env else frames

    return model, model.observation_space, lambda observation: kind.load(path).predict(observation), evaluate


def _serve(make, name):
    """Answer each line that names a piece of work with its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.redirect_stdout(io.StringIO()):
            model, space, load, evaluate = make(*_MODELS[name], Path(folder, "model.zip"))
        one = np.zeros(space.shape, space.dtype)
        many = np.stack([one] * 256)
        calls = lambda: model.predict(one, deterministic=True), lambda: model.predict(many, deterministic=True)
        for line in sys.stdin:
            call = (*calls, lambda: load(one), evaluate)[_WORK.index(line.strip())]
            count, start = 0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < _SECONDS:
                result = call()
                count += result if call is evaluate else 1
            print(seconds / count, flush=True)


def _ask(side, work):
    print(work, file=side.stdin, flush=True)
    return float(side.stdout.readline())


def _rows(peer_python):
    for name in _MODELS:
        with contextlib.ExitStack() as stack:
            sides = [
                stack.enter_context(
                    subprocess.Popen(
                        [python, "-m", "benchmarks.calls", "--serve", side, name],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                )
                for python, side in ((sys.executable, "ours"), (peer_python, "theirs"))
            ]
            for work in _WORK:
                turns = [[_ask(side, work) for side in sides] for _ in range(_TURNS + 1)][1:]  # the first warms up
                ours, theirs = 1e6 * np.median(turns, axis=0)
                ratio = median(other / own for own, other in turns)
                yield name, work, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratio:.1f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return _serve(_ours if arguments.serve[0] == "ours" else _theirs, arguments.serve[1])
    from benchmarks.pages import publish  # which the peer's Python cannot import

    return publish("calls", _rows(arguments.peer_python), "model", "work", "ours, µs", "Stable-Baselines3, µs", "ratio")


if __name__ == "__main__":
    main()
