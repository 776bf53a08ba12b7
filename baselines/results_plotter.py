"""Learning curves: python -m baselines.results_plotter --dirs DIR... --out FILE.png. See --help."""

import sys
from collections.abc import Sequence

from baselines._commands.arguments import printing_notes
from baselines._commands.exits import reporting_errors
from baselines._commands.original_plots import (
    plot_curves,
    plot_results,
    rolling_window,
    split_by_task,
    ts2xy,
    window_func,
)
from baselines._commands.plot import plot_from_command_line
from baselines.common._plotting.curves import EPISODES_WINDOW
from baselines.common._plotting.style import COLORS

X_TIMESTEPS, X_EPISODES, X_WALLTIME = POSSIBLE_X_AXES = ["timesteps", "episodes", "walltime_hrs"]
Y_REWARD, Y_TIMESTEPS = "reward", "timesteps"

__all__ = [
    "COLORS",
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "Y_REWARD",
    "Y_TIMESTEPS",
    "main",
    "plot_curves",
    "plot_results",
    "rolling_window",
    "split_by_task",
    "ts2xy",
    "window_func",
]


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors(), printing_notes():
        plot_from_command_line(sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
