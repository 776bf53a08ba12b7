"""Writing measurements into the manual, so that no figure is copied by hand."""

import re
import subprocess
from pathlib import Path

from benchmarks.machine import hardware

BENCHMARKS, README = Path("docs/benchmarks.md"), Path("README.md")


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def table(rows, *columns):
    return "\n".join(map(_line, (columns, ["---"] * len(columns), *rows)))


def captioned(text, caption):
    return f"{text}\n\n*{caption}*"


def fill(page, name, text):
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->`."""
    before, start, rest = re.split(f"(<!-- {re.escape(name)} -->)", page.read_text())
    page.write_text(f"{before}{start}\n\n{text}\n\n{rest[rest.index('<!-- end -->') :]}")


def origin():
    """The hardware, and the last commit that changed the library."""
    commit = subprocess.check_output(["git", "log", "-1", "--format=%h", "--", "baselines"], text=True).strip()
    is_edited = subprocess.check_output(["git", "status", "--porcelain", "--", "baselines"])
    return f"{hardware()}; commit {commit}{' with edits' if is_edited else ''}"


def publish(name, rows, *columns, is_whole=True):
    """Print each row as it is measured. If the table `is_whole`, it then replaces the manual's."""
    caption, measured = origin(), []
    print(caption, table([], *columns), sep="\n")
    for row in rows:
        measured.append(row)
        print(_line(row), flush=True)
    if is_whole:
        fill(BENCHMARKS, name, captioned(table(measured, *columns), caption))
