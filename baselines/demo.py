"""A first run: train PPO2 until it balances CartPole."""

import sys

from baselines import run
from baselines.common.evaluation import evaluate

_SOLVED = 475
_EPISODES = 20


def main() -> None:
    """Train, print the score, and exit with 1 unless CartPole is solved."""
    model = run.main(["--alg=ppo2", "--env=CartPole-v1", "--seed=0", "--num_timesteps=1e5", "--log_interval=25"])
    score = sum(evaluate(model, "CartPole-v1", episodes=_EPISODES, deterministic=True)) / _EPISODES
    verdict = "solved" if score >= _SOLVED else "not solved"
    print(
        f"CartPole is {verdict}: the mean score of {_EPISODES} new episodes is {score:.0f}, and {_SOLVED} is the mark."
    )
    print(
        f"The learning curve is in {model.config.log_path}/progress.csv, and the model in checkpoints/latest beside it."
    )
    if score < _SOLVED:
        sys.exit(1)


if __name__ == "__main__":
    main()
