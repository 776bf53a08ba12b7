"""Draw the raw curves that learning.py keeps: a panel for each environment, and a line for each seed."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas
from matplotlib.figure import Figure

from baselines.common._plotting.figures import COLORS, short_number

CURVES = Path(__file__).parents[1] / "docs" / "curves.csv"
SHARES = np.arange(1, 21) / 20  # of a run, at which its curve is kept
_COLUMNS = [f"{share:.0%}" for share in SHARES]


def replace_curves(path: Path, case: str, steps: int, curves: Mapping[int, list[float]]) -> None:
    rows = [[case, seed, steps, *curve] for seed, curve in curves.items()]
    table = pandas.DataFrame(rows, columns=["case", "seed", "steps", *_COLUMNS])
    if path.exists():
        table = pandas.concat([pandas.read_csv(path), table]).drop_duplicates(["case", "seed"], keep="last")
    table.sort_values(["case", "seed"]).to_csv(path, index=False, float_format="%.1f")


def draw(table: pandas.DataFrame) -> Figure:
    names = table["case"].str.split("/")
    environments, algorithms = names.str[1], names.str[2]
    colors = dict(zip(algorithms.unique(), COLORS, strict=False))
    figure = Figure(figsize=(3.6 * environments.nunique(), 3), layout="constrained")
    panels = dict(zip(environments.unique(), figure.subplots(1, environments.nunique(), squeeze=False)[0], strict=True))
    lines = {}
    for index, row in table.iterrows():
        panel, algorithm = panels[environments[index]], algorithms[index]
        (lines[algorithm],) = panel.plot(SHARES * row["steps"], row[_COLUMNS], color=colors[algorithm], linewidth=1)
    for environment, panel in panels.items():
        panel.set(title=environment, xlabel="steps")
        panel.xaxis.set_major_formatter(lambda value, _: short_number(value))
    figure.axes[0].set_ylabel("last 100 training episodes")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, default=CURVES)
    parser.add_argument("--out", type=Path, default=CURVES.parent / "images" / "scores.png")
    arguments = parser.parse_args()
    table = pandas.read_csv(arguments.curves)
    draw(table[table["case"].str.startswith(("mujoco/", "atari/"))]).savefig(arguments.out, dpi=90)


if __name__ == "__main__":
    main()
