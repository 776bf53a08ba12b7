"""Time whole commands that no peer has, on a small and a large input. Run it on an idle machine.

Their limit is the time that the same steps take in the bare environment, with random actions.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import gymnasium

from benchmarks.pages import publish

_RUN = "run --seed=0 --plot_curves=False"
_CARTPOLE, _CHEETAH = "CartPole-v1", "HalfCheetah-v5"
# Each has the command with {} for a size, two sizes, and the environment if the size is steps of it.
# Later commands read what earlier ones have written.
_COMMANDS = {
    "PPO2": (
        f"{_RUN} --alg=ppo2 --env={_CARTPOLE} --log_path=runs/{{0}} --num_timesteps={{0}}",
        1024,
        204_800,
        _CARTPOLE,
    ),
    "ACER": (f"{_RUN} --alg=acer --env={_CARTPOLE} --log_path=acer --num_timesteps={{}}", 2000, 100_000, _CARTPOLE),
    "ACKTR": (f"{_RUN} --alg=acktr --env={_CHEETAH} --log_path=acktr --num_timesteps={{}}", 2500, 100_000, _CHEETAH),
    "record": (f"record --env={_CHEETAH} --out={{0}}.npz --num_timesteps={{0}}", 1000, 100_000, _CHEETAH),
    "GAIL": (
        f"{_RUN} --alg=gail --env={_CHEETAH} --demonstrations=100000.npz --log_path=gail --num_timesteps={{}}",
        4000,
        60_000,
        _CHEETAH,
    ),
    "cloning": (f"{_RUN} --alg=bc --env={_CHEETAH} --log_path=bc --demonstrations={{}}.npz", 1000, 100_000, None),
    "IQL, by gradient steps": (
        f"{_RUN} --alg=iql --demonstrations=100000.npz --log_path=iql --num_timesteps={{}}",
        100,
        3000,
        None,
    ),
    "PQN": (f"{_RUN} --alg=pqn --env={_CARTPOLE} --log_path=pqn --num_timesteps={{}}", 2000, 200_000, _CARTPOLE),
    "IPPO": (f"{_RUN} --alg=ippo --env=mpe2.simple_spread_v4 --log_path=ippo --num_timesteps={{}}", 1000, 15_000, None),
    "evaluate, by episodes": ("evaluate acktr --episodes={}", 1, 100, None),
    "export": ("export {0} --out={0}.onnx", "acer", "acktr", None),
    "plot, by the run's steps": ("results_plotter runs/{0} --out={0}.png", 1024, 204_800, None),
    "compare": ("compare runs/{}", 1024, 204_800, None),
}


def _seconds(command: str, folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *f"baselines.{command}".split()], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def _seconds_of_a_bare_step(env_id: str, steps: int = 20_000) -> float:
    env = gymnasium.make(env_id)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.perf_counter() - start) / steps


def _rows() -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, (command, small, large, env_id) in _COMMANDS.items():
            short, long = (_seconds(command.format(size), folder) for size in (small, large))
            share = f"{(large - small) * _seconds_of_a_bare_step(env_id) / (long - short):.0%}" if env_id else ""
            sizes = " and ".join(f"{size:,}" if isinstance(size, int) else size for size in (small, large))
            yield name, sizes, f"{short:.1f} and {long:.1f}", share


if __name__ == "__main__":
    publish("commands", _rows(), "command", "sizes", "seconds", "the bare environment's share of the difference")
