"""Writing measurements into the manual, so that no figure is copied by hand."""

import re
from pathlib import Path

BENCHMARKS, README = Path("docs/benchmarks.md"), Path("README.md")


def table(rows, *columns):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows))


def fill(page, name, text):
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->`."""
    before, start, rest = re.split(f"(<!-- {re.escape(name)} -->)", page.read_text())
    page.write_text(f"{before}{start}\n\n{text}\n\n{rest[rest.index('<!-- end -->') :]}")
