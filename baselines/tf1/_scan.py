"""`--scan`: reading a project's Python files, and saying what stands between it and a run."""

import ast
import collections
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from baselines.common._system import switch
from baselines.common._system.files import expanded_path
from baselines.common.errors import UsageError
from baselines.tf1._findings import Finding, Need, Project, findings
from baselines.tf1._uses import Uses

_MOST_BYTES = 4 << 20
_ASYNC_AS_A_NAME = re.compile(rb"\basync\b(?!\s+(def|for|with)\b)")
_VERDICTS = {
    Need.EDIT: "It needs edits, at the lines marked edit.",
    Need.INSTALL: "It needs packages, at the lines marked install.",
    Need.SWITCH: f"It needs the switch. {switch.ADVICE}",
}


def scan(name: str) -> int:
    """Print the findings. The exit code is 1 if an edit or a package is needed, and otherwise 0."""
    root = expanded_path(name, "scan")
    paths = list(_python_files(root))
    if not paths:
        raise UsageError(f"There are no Python files in {name!r}. Give --scan a project's folder.")
    read = {path: _read(path) for path in paths}
    own_modules = {part for path in paths for part in (path.stem, *path.relative_to(root).parts[:-1])}
    project = Project(own_modules | {root.resolve().name}, [uses for uses, _ in read.values()])
    needs = set()
    for path, (uses, faults) in read.items():
        lines = collections.defaultdict(list)
        for finding in sorted({*faults, *findings(uses, project)}):
            lines[finding.need, finding.text].append(finding.line)
        for (need, text), (first, *others) in lines.items():
            more = f" (also line{'s' * (len(others) > 1)} {', '.join(map(str, others))})" if others else ""
            print(f"{path}:{first}: {need}: {text}{more}")
            needs.add(need)
    if (root / "baselines" / "__init__.py").exists():
        print(f"{root / 'baselines'} would hide this library from the scripts beside it. Remove or rename it.")
    verdicts = [verdict for need, verdict in _VERDICTS.items() if need in needs]
    verdicts += [] if Need.SWITCH in needs else ["It does not need the switch."]
    print(f"Read {len(paths)} file{'s' * (len(paths) > 1)}.", *verdicts)
    return int(bool(needs - {Need.SWITCH}))


def _python_files(root: Path) -> Iterator[Path]:
    """Leaves out hidden folders and the environments of venv and conda."""
    if root.is_file():
        yield root
    for parent, folders, files in os.walk(root):
        if parent != str(root) and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        yield from (path for file in sorted(files) if (path := Path(parent, file)).suffix == ".py" and path.is_file())


def _read(path: Path) -> tuple[Uses, list[Finding]]:
    faults = []
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it has more than {_MOST_BYTES:,} bytes")
        source = path.read_bytes()
        try:
            tree = _parsed(source)
        except SyntaxError as error:
            tree = _parsed(_ASYNC_AS_A_NAME.sub(b"async_", source))
            faults.append(Finding(error.lineno or 1, Need.EDIT, "async is a keyword now. Rename it throughout."))
        return Uses(tree), faults
    except (SyntaxError, ValueError, OSError, RecursionError, MemoryError) as error:
        version = ".".join(map(str, sys.version_info[:2]))
        text = f"Python {version} cannot read this file, so it was not scanned: {getattr(error, 'msg', error)}."
        return Uses(ast.parse("")), [Finding(getattr(error, "lineno", None) or 1, Need.EDIT, text)]


def _parsed(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # of escapes in strings, which stop nothing
        return ast.parse(source)
