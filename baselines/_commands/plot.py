"""The command behind `baselines.results_plotter`."""

from collections.abc import Iterable, Sequence

from tqdm import tqdm

from baselines.common._plotting.curves import CurveSettings, make_curves
from baselines.common._plotting.figures import require_outputs, save
from baselines.common._plotting.runs import Run, RunGroup, find_runs, group_runs, incidental_settings, require_settings
from baselines.common._system.files import expanded_path
from baselines.common.errors import UsageError
from baselines.common.logger import PathLike
from baselines.common.settings import Parser
from baselines.common.settings.fields import field_names

_LARGEST_PANEL = 20  # inches


def plot_from_command_line(argv: Sequence[str]) -> None:
    """Plot the runs that the flags name, and print their groups."""
    flags = _parser().read(argv)
    settings = CurveSettings(**{name: getattr(flags, name) for name in field_names(CurveSettings)})
    outputs = [expanded_path(name, "out") for name in flags.out or ["results.png"]]
    require_outputs(outputs)
    if flags.size and not all(1.5 <= inches <= _LARGEST_PANEL for inches in flags.size):
        raise UsageError(f"--size is a panel's width and height in inches, each from 1.5 to {_LARGEST_PANEL}.")

    runs = required_runs(flags.dirs or ["./log"])
    require_settings(runs, [*flags.ignore, *flags.separate])
    groups = group_runs(runs, [*incidental_settings(settings.yaxis), *flags.ignore], flags.separate)
    if flags.labels:
        groups = _relabelled(groups, flags.labels)
    with tqdm(groups, desc="Reading", unit="group", leave=False, disable=None) as reading:
        curves = make_curves(reading, settings)
    save(curves, settings, outputs, title=flags.task_name, ylabel=flags.ylabel, size=flags.size)
    for curve in curves:
        print(f"{curve.panel}{': ' if curve.panel else ''}{curve.caption}")
    print(f"Wrote {', '.join(map(str, outputs))}")


def required_runs(dirs: PathLike | Iterable[PathLike]) -> list[Run]:
    """The runs in or below the folders, of which there must be some."""
    if runs := find_runs(dirs):
        return runs
    raise UsageError("No progress.csv, progress.json or *monitor.csv is in or below those folders. Check their names.")


def _relabelled(groups: list[RunGroup], labels: list[str]) -> list[RunGroup]:
    old = list(dict.fromkeys(group.label for group in groups))
    if len(labels) != len(old) or len(set(labels)) != len(old):
        raise UsageError(f"--labels needs {len(old)} different names, in this order, for: {'; '.join(old)}.")
    return [group._replace(label=labels[old.index(group.label)]) for group in groups]


def _parser() -> Parser:
    parser = Parser("results_plotter", "Learning curves. Runs that differ only in their seed share a curve.")
    parser.add_list("--dirs", "DIR", "Runs, or folders that hold runs. Default: ./log.")
    parser.add_list("--out", "FILE", "Figures (.png, .pdf, .svg) and the plotted numbers (.csv). Default: results.png.")
    parser.add_settings(CurveSettings)
    parser.add_list("--ignore", "SETTING", "Pool runs that differ in these settings.")
    parser.add_list("--separate", "SETTING", "Also split by these, such as seed.")
    parser.add_list("--labels", "NAME", "Your own names for the curves, in order.")
    parser.add_argument("--task_name", "--title", metavar="TEXT", help="The title. Default: the environment.")
    parser.add_argument("--ylabel", metavar="TEXT", help="Your own name for the y axis.")
    parser.add_argument("--size", nargs=2, type=float, metavar=("W", "H"), help="A panel in inches. Default: 3.4 2.5.")
    return parser
