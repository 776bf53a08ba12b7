"""IPPO on MPE against random play."""

import argparse
import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from baselines import ippo
from benchmarks.machine import hardware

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/teams"))
    arguments = parser.parse_args()
    os.environ["OPENAI_LOG_FORMAT"] = "csv"
    print("Hardware:", hardware())
    learning(arguments.cases, arguments.out)


if __name__ == "__main__":
    main()
