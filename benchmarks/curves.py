"""Keep each run's raw curve in curves.csv, and draw the manual's figures and the README's scores from that file."""

import argparse
import itertools
import math
from pathlib import Path

import numpy as np
import pandas
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from baselines.bench import load_results
from baselines.common._curves import COLORS, styled
from baselines.logger import read_csv
from benchmarks.pages import README, fill

CURVES = Path(__file__).parents[1] / "docs" / "curves.csv"
_SHARES = np.arange(1, 21) / 20  # of a run, at which its curve is kept
_COLUMNS = [f"{share:.0%}" for share in _SHARES]
_ALONE = ("ppo1", "trpo_mpi", "a2c", "acktr", "acktr_cont", "acer", "deepq", "sac_discrete")
# Each figure's cases, which are named group/environment/algorithm.
_FIGURES = {
    "scores": "mujoco/.*",
    "ppo2": "(classic|mujoco|atari)/.*/ppo2",
    **{name: f"(classic|mujoco|atari)/.*/{name}" for name in _ALONE},
    "ibac": "classic/.*/ibac(_sni)?",
    "sac": "replay/.*/(sac|tqc)",
    "td3": "replay/.*/(td3|ddpg)",
    "bfloat16": "bfloat16/.*",
    "imitation": "imitation/.*/gail(_ppo2)?",
}


def keep_curve(path: Path, case: str, seed: int, steps: int, folder: Path, episodes: int | None = None) -> float:
    """Put a run's training score into the file, and return its last.

    That is the logged mean of 100 episodes. A run that has too few for that can ask for a mean of fewer `episodes`.
    """
    log = read_csv(folder / "progress.csv")
    x, y = log["env_steps"], log["eprewmean"]
    if episodes:
        played = load_results(folder)
        x, y = played["l"].cumsum(), played["r"].rolling(episodes, min_periods=1).mean()
    curve = np.interp(_SHARES * log["env_steps"].iloc[-1], x, y, left=np.nan)
    table = pandas.DataFrame([[case, seed, steps, *curve]], columns=["case", "seed", "steps", *_COLUMNS])
    if path.exists():
        table = pandas.concat([pandas.read_csv(path), table]).drop_duplicates(["case", "seed"], keep="last")
    table.sort_values(["case", "seed"]).to_csv(path, index=False, float_format="%.1f")
    return curve[-1]


def draw(table: pandas.DataFrame) -> Figure:
    """A panel for each environment, and a line for each seed."""
    names = table["case"].str.split("/")
    environments, algorithms = names.str[1], names.str[2]
    colors = dict(zip(algorithms.unique(), itertools.cycle(COLORS)))
    rows = math.ceil(environments.nunique() / 3)
    columns = math.ceil(environments.nunique() / rows)
    figure = Figure(figsize=(2.7 * columns, 2 * rows + 0.3), layout="constrained")
    panels = {name: figure.add_subplot(rows, columns, place) for place, name in enumerate(environments.unique(), 1)}
    lines = {}
    for index, row in table.iterrows():
        panel, algorithm = panels[environments[index]], algorithms[index]
        (lines[algorithm],) = panel.plot(_SHARES * row["steps"], row[_COLUMNS], color=colors[algorithm], linewidth=1)
    for environment, panel in panels.items():
        panel.set(title=environment, xlabel="steps", xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supylabel("score in training", fontsize=8)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    return figure


def readme_scores(table: pandas.DataFrame) -> str:
    means = table.groupby("case")[_COLUMNS[-1]].mean()
    first, second, third = (round(means[f"mujoco/{task}-v5/ppo2"]) for task in ("HalfCheetah", "Hopper", "Walker2d"))
    return (
        f"After 1M steps on HalfCheetah, Hopper and Walker2d, PPO2 scores {first}, {second} and {third} over three "
        "seeds. The original published 1669, 2316 and 3425, on the tasks' older versions."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, default=CURVES)
    parser.add_argument("--out", type=Path, default=CURVES.parent / "images", help="the folder for the figures")
    arguments = parser.parse_args()
    table = pandas.read_csv(arguments.curves)
    fill(README, "scores", readme_scores(table))
    for name, pattern in _FIGURES.items():
        if (chosen := table["case"].str.fullmatch(pattern)).any():
            with styled():
                draw(table[chosen]).savefig(arguments.out / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
