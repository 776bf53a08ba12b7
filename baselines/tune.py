"""Search for settings: python -m baselines.tune --trials=50 --out=DIR -- <run flags>. See --help."""

import sys
from collections.abc import Sequence

from baselines._commands.exits import printing_notes, reporting_errors
from baselines._commands.tune.command import tune_from_command_line

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> None:
    """Run the study that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        tune_from_command_line(sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
