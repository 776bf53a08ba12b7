"""IPPO on MPE against random play, and what more agents cost."""

import argparse
import importlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from machine import hardware
from pettingzoo import ParallelEnv

from baselines import ippo
from baselines.logger import read_csv

EPISODES = 200
# The environment, the agent whose return is reported, and settings over the preset.
CASES: Mapping[str, tuple[str, str, dict[str, Any]]] = {
    "spread": ("mpe2.simple_spread_v4", "agent_0", {"total_timesteps": 100_000}),
    "adversary": (
        "mpe2.simple_adversary_v3",
        "agent_0",
        {"total_timesteps": 100_000, "agents_to_optimize": ["agent_*"]},
    ),
    "tag": (
        "mpe2.simple_tag_v4",
        "adversary_0",
        {"total_timesteps": 500_000, "agents_to_optimize": ["adversary_*"], "share_parameters": True},
    ),
}


def mean_return(module: str, agent: str, model: Any) -> float:
    """Over new episodes, with sampled actions. Without a model, every agent acts uniformly."""
    env, total = importlib.import_module(module).parallel_env(), 0.0
    for seed in range(10**6, 10**6 + EPISODES):
        observations, _ = env.reset(seed=seed)
        random = np.random.default_rng(seed)
        while env.agents:
            uniform = {name: random.integers(env.action_space(name).n) for name in env.agents}
            observations, rewards, *_ = env.step(model.predict(observations)[0] if model else uniform)
            total += rewards[agent]
    return total / EPISODES


def learning(names: list[str], out: Path) -> None:
    print("| environment | agent | random | trained, by seed | frozen weights unchanged |")
    print("| --- | --- | --- | --- | --- |")
    for name in names:
        env, agent, settings = CASES[name]
        scores, unchanged = [], []
        for seed in range(3):
            start = ippo.fit(None, env, seed=seed, log_path=out / ".start", **settings | {"total_timesteps": 0})
            run = {"seed": seed, "log_path": out / name / str(seed), "resume": True}
            model = ippo.fit(None, env, log_interval=2, **run | settings)
            scores.append(f"{mean_return(env, agent, model):.1f}")
            frozen = [plan.agents[0] for plan in model.plans if not plan.learns]
            unchanged += [np.array_equal(model.agents[each].theta, start.agents[each].theta) for each in frozen]
        cells = [
            env,
            agent,
            f"{mean_return(env, agent, None):.1f}",
            ", ".join(scores),
            all(unchanged) if unchanged else "",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


class Idle(ParallelEnv):
    """Agents with MPE's spaces and next to no simulation, so that the time is the learner's."""

    metadata = {}  # noqa: RUF012

    def __init__(self, count: int) -> None:
        self.possible_agents = self.agents = [f"agent_{index}" for index in range(count)]
        self.observations = dict.fromkeys(self.agents, np.ones(18, np.float32))

    def observation_space(self, agent: str) -> Box:
        return Box(-1, 1, (18,))

    def action_space(self, agent: str) -> Discrete:
        return Discrete(5)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.time = 0
        return self.observations, {}

    def step(self, actions: Mapping[str, int]) -> Any:
        self.time += 1
        return self.observations, actions, {}, dict.fromkeys(actions, self.time == 25), {}


def cost() -> None:
    print("| environment | µs a step, 1 agent | 4 agents | ratio |\n| --- | --- | --- | --- |")
    for name, env, count in [("no simulation", Idle, "count"), ("simple_spread", CASES["spread"][0], "N")]:
        times: dict[int, list[float]] = {1: [], 4: []}
        for agents in [1, 4] * 2:
            with tempfile.TemporaryDirectory() as folder:
                settings = {"preset": "pettingzoo", "max_iters": 6, "log_interval": 1, "env_kwargs": {count: agents}}
                ippo.fit(None, env, log_path=folder, **settings).close()
                times[agents] += list(1e6 / read_csv(Path(folder, "progress.csv"))["fps"][1:])
        one, four = median(times[1]), median(times[4])
        print(f"| {name} | {one:.0f} | {four:.0f} | {four / one:.1f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["learning", "cost"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="of `learning`")
    parser.add_argument("--out", type=Path, default=Path("runs/teams"))
    arguments = parser.parse_args()
    os.environ["OPENAI_LOG_FORMAT"] = "csv"
    print("Hardware:", hardware())
    learning(arguments.cases, arguments.out) if arguments.case == "learning" else cost()


if __name__ == "__main__":
    main()
