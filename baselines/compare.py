"""Tables and figures that compare experiments: python -m baselines.compare FOLDER --out table.md. See --help."""

import sys
from collections.abc import Sequence

from baselines._commands.compare.comparison import Comparison, final_scores
from baselines._commands.compare.outputs import as_csv, as_latex, as_markdown, as_text, write_figure
from baselines._commands.exits import printing_notes, reporting_errors
from baselines.common._plotting.figures import require_outputs
from baselines.common._plotting.runs import require_settings, required_runs
from baselines.common._system.files import expanded_path, replacing
from baselines.common.errors import UsageError
from baselines.common.logger import as_utf8
from baselines.common.settings import Parser

__all__ = ["main"]

_DOCUMENTS = {".md": as_markdown, ".tex": as_latex}
_FIGURES = (".png", ".pdf", ".svg")


def main(argv: Sequence[str] | None = None) -> None:
    """Compare the runs that the flags name. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        flags = _parser().read(sys.argv[1:] if argv is None else argv)
        paths = [expanded_path(name, "out") for name in flags.out]
        require_outputs(paths, (*_DOCUMENTS, ".csv", *_FIGURES))
        runs = required_runs(flags.folders)
        require_settings(runs, flags.ignore)
        comparison = Comparison(final_scores(runs, flags.metric, flags.ignore), flags.range, flags.minimize)
        print(as_utf8(as_text(comparison)), end="", flush=True)
        if not comparison.ranking and any(path.suffix.lower() in _FIGURES for path in paths):
            raise UsageError("No task has runs of every arm, so there is no figure to draw. Nothing was written.")
        for path in paths:
            with replacing(path) as file:
                if (suffix := path.suffix.lower()) in _FIGURES:
                    write_figure(comparison, file, suffix[1:])
                else:
                    file.write(
                        as_csv(comparison) if suffix == ".csv" else as_utf8(_DOCUMENTS[suffix](comparison)).encode()
                    )
            print(f"Wrote {path}")


def _parser() -> Parser:
    parser = Parser(
        "compare",
        "Give each arm's score on each task, and over tasks the interquartile mean, performance profiles and the "
        "probability of improvement, all with bootstrap intervals. An arm is a set of runs that differ only in "
        "their seed and their task.",
    )
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="Folders that hold runs, such as a sweep's.")
    parser.add_list("--out", "FILE", "Files to write, as .md, .tex, .csv, .png, .pdf or .svg.")
    parser.add_argument("--metric", help="A column of progress.csv. Default: evaluations, or else training scores.")
    parser.add_argument("--minimize", action="store_true", help="A lower score is better.")
    parser.add_list(
        "--range", "TASK=WORSE,BETTER", "The scores that count as 0 and 1 on a task. Default: its worst and best run."
    )
    parser.add_list("--ignore", "NAME", "Settings whose differences make no other arm.")
    return parser


if __name__ == "__main__":
    main()
