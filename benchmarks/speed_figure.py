"""Draw the README's figure of speed from the ratios in docs/benchmarks.md, which is where they are kept."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from baselines.common._curves import COLORS, styled

_DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    text = (_DOCS / "benchmarks.md").read_text().partition("\n## bfloat16")[0]
    rows = re.findall(r"^\| (\w+, [^|]+) \|.*\*\*([\d.]+)×\*\*", text, re.MULTILINE)
    names, ratios = zip(*sorted(((name, float(ratio)) for name, ratio in rows), key=lambda row: row[1]), strict=True)
    with styled():
        figure = Figure(figsize=(6.4, 3.4), layout="constrained")
        axes = figure.subplots()
        axes.bar_label(axes.barh(names, ratios, color=COLORS[0]), fmt="%.1f×", padding=6)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xlabel("our speed, over the faster of Stable-Baselines3 and SBX")
        axes.grid(False)
        figure.savefig(_DOCS / "images" / "speed.png", dpi=130)


if __name__ == "__main__":
    main()
