"""Build the manual as a site in build/site: python -m docs._tools.site

The manual links to source files, which the site shows as pages of its own, so it is built from a copy that has those.
A link whose text is a name in backticks must lead to a file that defines that name.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_DOCS = Path(__file__).resolve().parents[1]
_ROOT = _DOCS.parent
_COPY = _ROOT / "build" / "docs"
_LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#\s]+)\)")


def _redirected(page, link):
    """A link to a file outside the manual gives that file a page, and leads there."""
    path = (_DOCS / page).parent.joinpath(link[2]).resolve()
    if not path.is_file() or path.is_relative_to(_DOCS):
        return link[0]
    text, path = path.read_text(), path.relative_to(_ROOT)
    for name in re.findall(r"\w+", link[1]) if re.fullmatch(r"`[\w.]+`", link[1]) else []:
        if not re.search(rf"^ *(def|class) {name}\b", text, re.MULTILINE):
            sys.exit(f"{page} says that {path} defines {name}, and it does not.")
    shown = _COPY / f"source/{path}.md"
    shown.parent.mkdir(parents=True, exist_ok=True)
    shown.write_text(f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n````{path.suffix[1:]}\n{text}````\n")
    return f"[{link[1]}]({os.path.relpath(shown, (_COPY / page).parent)})"


def main():
    shutil.rmtree(_COPY, ignore_errors=True)
    shutil.copytree(_DOCS, _COPY, ignore=shutil.ignore_patterns("_tools"))
    menu = re.findall(r"- (\S+\.md)", (_ROOT / "mkdocs.yml").read_text())
    for page in sorted(path.relative_to(_COPY) for path in _COPY.rglob("*.md")):
        if str(page) not in menu:
            sys.exit(f"{page} is missing from the nav of mkdocs.yml.")
        (_COPY / page).write_text(_LINK.sub(functools.partial(_redirected, page), (_DOCS / page).read_text()))
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=_ROOT))


if __name__ == "__main__":
    main()
