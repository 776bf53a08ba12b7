"""Many runs: python -m baselines.sweep --seeds 0 1 2 --grid lr=1e-3,3e-4 --out DIR -- <run flags>. See --help."""

import sys
from collections.abc import Sequence

from baselines._commands.exits import printing_notes, reporting_errors
from baselines._commands.sweep.command import sweep_from_command_line


def main(argv: Sequence[str] | None = None) -> None:
    """Run the sweep that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        sweep_from_command_line(sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
