"""A hook for MkDocs. The manual links to source files, which the site then shows as pages of its own.

A link whose text is a name in backticks must lead to a file that defines that name.
"""

import logging
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

_DOCS = Path(__file__).resolve().parents[1]
_ROOT = _DOCS.parent
_LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#\s]+)\)")
_log = logging.getLogger("mkdocs.source_pages")


def _source(page, link):
    """The file that a link names, from the root, if it is one outside the manual."""
    path = (_DOCS / page.src_uri).parent.joinpath(link[2]).resolve()
    return path.relative_to(_ROOT) if path.is_file() and not path.is_relative_to(_DOCS) else None


def on_files(files, config):
    sources = {}
    for page in files.documentation_pages():
        for link in _LINK.finditer(page.content_string):
            if path := _source(page, link):
                text = sources[path] = (_ROOT / path).read_text()
                for name in re.findall(r"\w+", link[1]) if re.fullmatch(r"`[\w.]+`", link[1]) else []:
                    if not re.search(rf"^ *(def|class) {name}\b", text, re.MULTILINE):
                        _log.warning("%s says that %s defines %s, and it does not.", page.src_uri, path, name)
    for path, text in sources.items():
        content = f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n````{path.suffix[1:]}\n{text}````\n"
        files.append(File.generated(config, f"source/{path}.md", content=content))


def on_page_markdown(markdown, page, **_):
    def redirected(link):
        if not (path := _source(page.file, link)):
            return link[0]
        return f"[{link[1]}]({os.path.relpath(f'source/{path}.md', Path(page.file.src_uri).parent)})"

    return _LINK.sub(redirected, markdown)
