"""Self-play in tic-tac-toe and connect four, and a central critic in simple_spread, with no flags but a budget.

python -m benchmarks.games --cases tictactoe connect_four spread/mappo spread/ippo

Runs and results go into --out, and what is there already is not run again.
"""

import argparse
import functools
from pathlib import Path
from statistics import fmean

import numpy as np
from tabulate import tabulate

from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from benchmarks.suite.records import Record
from examples.connect_four import two_ply

_TICTACTOE, _CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3", "pettingzoo.classic.connect_four_v3"
_SPREAD = "mpe2.simple_spread_v4"
_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def worst_outcome(model):
    """Of the most likely moves in tic-tac-toe, from either seat, against an exact best response."""

    @functools.cache
    def value(own, other, is_models_turn):
        for marks, outcome in ((own, 1), (other, -1)):
            if any(marks.issuperset(line) for line in _LINES):
                return outcome
        if not (free := set(range(9)) - own - other):
            return 0
        if not is_models_turn:
            return min(value(own, other | {square}, True) for square in free)
        board = np.int8([[square in own, square in other] for square in range(9)])
        seen = {"observation": board.reshape(3, 3, 2), "action_mask": 1 - board.sum(axis=1)}
        return value(own | {int(model.predict(seen, deterministic=True)[0])}, other, False)

    return min(value(frozenset(), frozenset(), is_first) for is_first in (True, False))


def _share(model, env, outcome, **options):
    """Of 1,000 games."""
    return evaluate(model, env, episodes=1000, num_env=50, **options).count(outcome) / 1000


def _tictactoe(model):
    return {"lost to random play": _share(model, _TICTACTOE, -1), "against a best response": worst_outcome(model)}


def _connect_four(model):
    against = {"random play": "random", "two-ply search": two_ply}
    return {
        f"{moves} moves win against {name}": _share(model, _CONNECT_FOUR, 1, opponent=each, deterministic=is_greedy)
        for moves, is_greedy in (("sampled", False), ("the most likely", True))
        for name, each in against.items()
    }


def _spread(model):
    return {"score": fmean(evaluate(model, _SPREAD, episodes=200, num_env=50))}


# The algorithm, the environment, the settings, and how the result is scored.
CASES = {
    "tictactoe": ("ppo2", _TICTACTOE, {"max_seconds": 80}, _tictactoe),
    "tictactoe/a2c": ("a2c", _TICTACTOE, {"max_seconds": 80}, _tictactoe),
    "tictactoe/deepq": ("deepq", _TICTACTOE, {"max_seconds": 80}, _tictactoe),
    "connect_four": ("ppo2", _CONNECT_FOUR, {"max_seconds": 480}, _connect_four),
    "spread/mappo": ("mappo", _SPREAD, {"total_timesteps": 1_000_000}, _spread),
    "spread/ippo": ("ippo", _SPREAD, {"total_timesteps": 1_000_000, "share_parameters": True}, _spread),
}


def learn(options):
    def run(name, seed):
        alg, env, settings, score = CASES[name]
        folder = options.out / name / str(seed)
        with find_algorithm(alg).fit(
            None, env, seed=seed, log_path=folder, resume=True, verbose=0, **settings
        ) as model:
            return {"scores": {"steps": int(model.history["env_steps"].iloc[-1]), **score(model)}}

    results, table = Record(options.out / "results.jsonl"), []
    for name in options.cases:
        for seed in options.seeds:
            results.complete({"case": name, "seed": seed}, run, name, seed)
        rows = [row["scores"] for row in results.rows(case=name)]
        table += [[name, measure, ", ".join(f"{row[measure]:.4g}" for row in rows)] for measure in rows[0]]
    return table, ["case", "measure", "by seed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="runs/games")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print(tabulate(*learn(options), "github", disable_numparse=True))


if __name__ == "__main__":
    main()
