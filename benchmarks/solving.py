"""The wall time from a command to a solved task, with PPO at equal settings. Run it on an idle machine.

A task counts as solved once the mean score of the last 100 training episodes reaches its mark.
"""

import argparse

from machine import hardware
from speed import Peer
from speed_cases import CASES
from timing import our_command, seconds_to_reach

_MOST_STEPS = 250_000
_SHARED = CASES["ppo2-cartpole"].settings | {"num_env": 8, "lr": 1e-3, "nminibatches": 8, "nsteps": 256}
_SHARED |= {"normalize_rewards": True}  # rejax always clips its values, which then cannot follow raw returns
_TASKS = {"CartPole-v1": (475, {"gamma": 0.98, "lam": 0.8}), "Pendulum-v1": (-250, {"gamma": 0.9})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    python = parser.parse_args().peer_python
    sides = {
        "ours, compiled": lambda settings: our_command(settings | {"env": f"tensor/{settings['env']}"}),
        "ours, on Gymnasium's": our_command,
        **{
            library: lambda settings, peer=Peer(python, library, 1, False): peer.command(settings | {"period": 2048})  # noqa: B008
            for library in ("rejax", "sb3")
        },
    }
    print("Hardware:", hardware())
    print("| task | side | seconds, by seed | thousands of steps |\n| --- | --- | --- | --- |")
    for env, (mark, own) in _TASKS.items():
        for name, command in sides.items():
            runs = [command(_SHARED | own | {"env": env, "seed": seed}) for seed in range(3)]
            seconds, steps = zip(*(seconds_to_reach(each, mark, _MOST_STEPS) for each in runs), strict=True)
            cells = ", ".join(f"{each:.1f}" for each in seconds), ", ".join(f"{each / 1000:.0f}" for each in steps)
            print(f"| {env} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
