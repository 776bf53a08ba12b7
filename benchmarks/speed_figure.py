"""The README's chart and sentence on speed, from the races of speed.py."""

from typing import NamedTuple

from matplotlib.figure import Figure

from baselines.common._curves import COLORS, styled
from benchmarks.pages import README, fill
from benchmarks.speed_cases import Case
from benchmarks.timing import Measurement


class Result(NamedTuple):
    case: Case
    ratio: float
    ours: Measurement
    peer: Measurement  # the faster one's
    cells: list[str]


def write_readme(results: list[Result]) -> None:
    """It leaves out the cases in which the sides differ in their environment's code or their arithmetic."""
    equal = [each for each in results if not (each.case.is_in_tensors or each.case.settings.get("bfloat16"))]
    equal.sort(key=lambda each: each.ratio)
    start = max(each.ours.start_seconds / each.peer.start_seconds for each in equal)
    memory = max(each.ours.peak_mebibytes / each.peer.peak_mebibytes for each in equal)
    text = f"Training runs at {equal[0].ratio:.1f} to {equal[-1].ratio:.1f} times the faster peer's speed. "
    text += f"It takes up to {start:.1f} times as long to start, and up to {memory:.1f} times as much memory."
    fill(README, "speed", text)
    with styled():
        figure = Figure(figsize=(6.4, 3.8), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh([each.case.title for each in equal], [each.ratio for each in equal], color=COLORS[0])
        axes.bar_label(bars, fmt="%.1f×", padding=6)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xlabel("our speed, over the faster of Stable-Baselines3 and SBX")
        axes.grid(False)
        figure.savefig("docs/images/speed.png", dpi=130)
