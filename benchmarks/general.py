"""Score the default settings on tasks that no preset knows, beside random play, a good rule and Stable-Baselines3.

python -m benchmarks.general --out=scores.jsonl                                # ours
.venv-peers/bin/python -m benchmarks.general --out=scores.jsonl --learners sb3  # adds the peer's

A score is the mean of 100 episodes of the most likely actions, on the same seeds for all. Runs in --out are not
repeated. LunarLander needs gymnasium[box2d], and the last three tasks need minatar, popgym and minigrid.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.awkward_tasks import RULES
from benchmarks.third_party_tasks import TASKS

STEPS = dict.fromkeys(RULES, 100_000) | dict.fromkeys(("LunarLander-v3", "LunarLanderContinuous-v3"), 200_000)
STEPS |= dict.fromkeys(TASKS, 61_440)  # which is whole batches for both libraries
_EPISODE_SEEDS = range(10_000, 10_100)


def score(task, act):
    env, total = gymnasium.make(task), 0.0
    space = env.action_space
    for seed in _EPISODE_SEEDS:
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            action = act(observation)
            action = np.float32(np.clip(action, space.low, space.high)) if space.shape else int(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
    return total / len(_EPISODE_SEEDS)


def trained(learner, task, seed, steps):
    """`learner` is sb3, or one of our algorithms with an optional preset, as in ppo2:none."""
    if learner == "sb3":
        import torch
        from stable_baselines3 import PPO

        torch.set_num_threads(1)
        env = gymnasium.make(task)
        policy = "MultiInputPolicy" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
        return PPO(policy, env, seed=seed, device="cpu").learn(steps)
    from baselines.common._resolution import find_algorithm

    alg, _, preset = learner.partition(":")
    with contextlib.redirect_stdout(io.StringIO()):
        return find_algorithm(alg).fit(None, task, preset=preset or None, total_timesteps=steps, seed=seed)


def print_table(results):
    learners = list(dict.fromkeys(learner for _, learner, _ in results))
    print(f"| task | random | rule | {' | '.join(learners)} |\n|{' --- |' * (3 + len(learners))}")
    for task in (task for task in STEPS if any(key[0] == task for key in results)):
        space = gymnasium.make(task).action_space
        space.seed(0)
        floor = score(task, lambda observation, space=space: space.sample())
        goal = score(task, RULES[task]) if task in RULES else None
        cells = [f"{floor:.4g}", "" if goal is None else f"{goal:.4g}"]
        for learner in learners:
            scores = [value for key, value in sorted(results.items()) if key[:2] == (task, learner)]
            if goal is None:
                cells.append(", ".join(f"{value:.3g}" for value in scores))
            else:
                cells.append(", ".join(f"{(value - floor) / (goal - floor):.0%}" for value in scores))
        print(f"| {task} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--learners", nargs="*", default=["ppo2", "trpo_mpi", "ppo2:none"])
    parser.add_argument("--tasks", nargs="+", default=list(STEPS), choices=list(STEPS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="in place of each task's own number")
    options = parser.parse_args()

    def read():
        rows = map(json.loads, options.out.read_text().splitlines() if options.out.exists() else [])
        return {tuple(row[:3]): row[3] for row in rows}

    for key in ((task, name, seed) for task in options.tasks for name in options.learners for seed in options.seeds):
        if key not in read():
            model = trained(key[1], key[0], key[2], options.steps or STEPS[key[0]])
            result = score(key[0], lambda observation, model=model: model.predict(observation, deterministic=True)[0])
            with options.out.open("a") as file:
                print(json.dumps([*key, result]), file=file)
    print_table(read())


if __name__ == "__main__":
    main()
